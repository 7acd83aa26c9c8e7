//! How a proxy shows who it is. The name that it gives itself is only a claim.

use futures::future::BoxFuture;
use jiff::Timestamp;
use laneway_core::proxy::Identity;
use tonic::{Status, metadata::MetadataMap};

const LONGEST_TOKEN: usize = 16 << 10;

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

impl Proof {
    pub(crate) async fn of(metadata: &MetadataMap, verifier: &dyn Verifier) -> Result<Self, Status> {
        let header = metadata.get("authorization").and_then(|value| value.to_str().ok()).unwrap_or("");
        let token = header.strip_prefix("Bearer ").unwrap_or(header).trim();
        if token.is_empty() || token.len() > LONGEST_TOKEN {
            return Err(Status::unauthenticated("no token was sent; `laneway bootstrap` prints how to send one"));
        }
        let proof = verifier.verify(token).await.map_err(Status::unauthenticated)?;
        match proof.expiry {
            Some(expiry) if expiry <= Timestamp::now() => Err(Status::unauthenticated("the token has expired")),
            _ => Ok(proof),
        }
    }

    pub(crate) async fn expired(&self) {
        match self.expiry {
            Some(expiry) => until(expiry).await,
            None => std::future::pending().await,
        }
    }
}

/// By the time of day, which goes on while a machine is suspended.
pub(crate) async fn until(time: Timestamp) {
    while let Ok(left) = std::time::Duration::try_from(time.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(std::time::Duration::from_secs(60))).await;
    }
}
