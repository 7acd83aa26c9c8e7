//! Asking the API server whose token a proxy has sent.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReviewStatus, UserInfo};
use laneway_api::{kind::Kind, meta::Key};
use laneway_envoy::{Proof, Verifier};
use laneway_routing::proxy::Identity;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{cluster::Cluster, model::view};

/// A token for the API server is no good here, and one for Laneway is no good there.
pub const AUDIENCE: &str = "laneway.dev";
/// However long a token lasts, its pod or account may go.
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

pub struct Reviewer {
    cluster: Cluster,
    turns: Semaphore,
}

impl Reviewer {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.within(Duration::from_secs(10)), turns: Semaphore::new(16) }
    }

    async fn review(&self, token: &str) -> Result<Proof, String> {
        // What a token says of itself is enough to refuse it, which spares the API server.
        let expiry = expiry(token).ok_or("this is not a ServiceAccount token that expires")?;
        let now = Timestamp::now();
        if expiry <= now {
            return Err("the token has expired".to_owned());
        }
        let _turn = self.turns.acquire().await;
        let spec = json!({"token": token, "audiences": [AUDIENCE]});
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": Kind::TOKEN_REVIEW.name, "spec": spec});
        let answer = self.cluster.create(&review).await.map_err(|error| format!("no token can be checked: {error}"))?;
        let status: TokenReviewStatus = view(&answer["status"]);
        let is_good =
            status.authenticated == Some(true) && status.audiences.iter().flatten().any(|name| name == AUDIENCE);
        let user = if is_good { status.user.unwrap_or_default() } else { UserInfo::default() };
        let account = user.username.as_deref().and_then(|name| name.strip_prefix("system:serviceaccount:"));
        let (namespace, name) = account
            .and_then(|account| account.split_once(':'))
            .ok_or(format!("the token is not valid for the audience {AUDIENCE}"))?;
        let pod = user.extra.as_ref().and_then(|extra| extra.get("authentication.kubernetes.io/pod-name")?.first());
        Ok(Proof {
            identity: Identity(Key::new(namespace, name)),
            pod: pod.map(|pod| Key::new(namespace, pod).into()),
            expiry: Some(expiry.min(now.saturating_add(LONGEST_STREAM).unwrap_or(now))),
        })
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

impl Verifier for Reviewer {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Proof, String>> {
        Box::pin(self.review(token))
    }
}
