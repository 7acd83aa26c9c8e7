//! How a proxy shows who it is. The name that it gives itself is only a claim.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use laneway_routing::proxy::Identity;
use parking_lot::Mutex;
use tonic::{Result, Status, metadata::MetadataMap};

const LONGEST_TOKEN: usize = 16 << 10;
const MOST_KNOWN: usize = 10_000;

/// What a token proves.
#[derive(Clone, Debug)]
pub struct Proof {
    pub identity: Identity,
    /// The pod that it is bound to.
    pub pod: Option<String>,
    /// Its streams end then.
    pub expiry: Option<Timestamp>,
}

pub trait Verifier: Send + Sync + 'static {
    /// The error says why the token proves nothing, and never quotes it.
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Proof, String>>;
}

/// The tokens that have proved something.
pub(crate) struct Proofs {
    verifier: Arc<dyn Verifier>,
    known: Mutex<HashMap<String, Proof>>,
}

fn token_in(metadata: &MetadataMap) -> &str {
    let header = metadata.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or("");
    header.strip_prefix("Bearer ").unwrap_or(header).trim()
}

impl Proofs {
    pub fn new(verifier: Arc<dyn Verifier>) -> Self {
        Self { verifier, known: Mutex::default() }
    }

    /// Verifies the token, even if it is known.
    pub async fn prove(&self, metadata: &MetadataMap) -> Result<Proof> {
        let token = token_in(metadata);
        if token.is_empty() || token.len() > LONGEST_TOKEN {
            return Err(Status::unauthenticated("no token was sent; `laneway bootstrap` prints how to send one"));
        }
        let proof = self.verifier.verify(token).await.map_err(Status::unauthenticated)?;
        if !proof.is_live() {
            return Err(Status::unauthenticated("the token has expired"));
        }
        let mut known = self.known.lock();
        if known.len() >= MOST_KNOWN {
            known.clear();
        }
        known.insert(token.to_owned(), proof.clone());
        Ok(proof)
    }

    /// For calls that come with every request, and cannot each wait for a verification.
    pub async fn cached_identity(self: Arc<Self>, metadata: MetadataMap) -> Result<Identity> {
        if let Some(proof) = self.known.lock().get(token_in(&metadata))
            && proof.is_live()
        {
            return Ok(proof.identity.clone());
        }
        // In a task of its own, so that the next call gains by it even if this one is given up.
        let proved = tokio::spawn(async move { self.prove(&metadata).await }).await;
        Ok(proved.map_err(|error| Status::internal(error.to_string()))??.identity)
    }
}

impl Proof {
    fn is_live(&self) -> bool {
        self.expiry.is_none_or(|expiry| Timestamp::now() < expiry)
    }
}

/// Sleeps until `time` by the wall clock, which goes on while a machine is suspended.
pub(crate) async fn until(time: Timestamp) {
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(Duration::from_secs(60))).await;
    }
}
