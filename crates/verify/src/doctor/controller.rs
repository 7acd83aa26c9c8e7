//! Whether the controller runs, and at which version.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_kubernetes::{Cluster, ClusterError, names::INSTALLATION, view};

use super::unchecked;
use crate::{
    installation::Controller,
    report::{Checked, Outcome},
};

/// In seconds. It is far longer than a lease, because this machine's clock may be off.
const STALE_LEASE: i64 = 120;

pub async fn leads(cluster: &Cluster, namespace: &str, controller: &Controller) -> Checked {
    let seen = format!("{} of {} replicas are ready", controller.ready_replicas, controller.replicas);
    let remedy = format!("see `kubectl -n {namespace} describe pods` and their logs");
    if controller.ready_replicas == 0 {
        return Err(Outcome::Failed.because(format!("{seen}; {remedy}")));
    }
    let lease = cluster.get(&Kind::LEASE, &Key::new(namespace, INSTALLATION)).await.map_err(unchecked)?;
    let lease = view::<Lease>(&lease.unwrap_or_default()).spec.unwrap_or_default();
    let is_fresh =
        lease.renew_time.is_some_and(|renewed| Timestamp::now().duration_since(renewed.0).as_secs() < STALE_LEASE);
    if !is_fresh || lease.holder_identity.is_none_or(|holder| holder.is_empty()) {
        return Err(Outcome::Failed.because(format!("{seen}, but none leads; {remedy}")));
    }
    if controller.ready_replicas < controller.replicas {
        return Err(Outcome::Warning.because(format!("{seen}; {remedy}")));
    }
    Ok(format!("{seen}, and one leads"))
}

pub async fn version(cluster: &Cluster, namespace: &str) -> Checked {
    let own = env!("CARGO_PKG_VERSION");
    let theirs = match cluster.page(&Key::new(namespace, format!("{INSTALLATION}:metrics")), "version", "").await {
        Ok(page) => page["version"].text().to_owned(),
        Err(ClusterError::NotFound) => "an older version".to_owned(),
        Err(error) => return Err(Outcome::Skipped.because(format!("the controller cannot be asked: {error}"))),
    };
    if theirs != own {
        let message = format!("this command is {own} and the controller is {theirs}; upgrade the older one");
        return Err(Outcome::Failed.because(message));
    }
    Ok(format!("this command and the controller are both {own}"))
}
