//! The configuration of an Envoy that the user runs.

use laneway_api::{gateway, json::Json, kind::Kind, problem::Problem};
use laneway_envoy::{Control, Elsewhere};
use laneway_routing::proxy::Identity;
use serde_json::Value;

use super::{
    deploy::{ADDRESS, ANCHOR},
    envoy::{XDS_PORT, gateway_node},
    tokens::AUDIENCE,
};
use crate::Cluster;

/// Where that Envoy finds its token, unless the user says otherwise.
pub const TOKEN_FILE: &str = "/run/laneway/token";

/// With the command that prints a token for it.
pub async fn bootstrap(cluster: &Cluster, elsewhere: &Elsewhere<'_>) -> Result<(Value, String), Vec<Problem>> {
    let Elsewhere { gateway, address, .. } = elsewhere;
    let key = Identity::of_gateway(gateway).0;
    let account = cluster.get(&Kind::ACCOUNT, &key).await;
    let account = account.map_err(|error| error.problems(&format!("read the ServiceAccount {key}")))?;
    let account = account.unwrap_or_default();
    let anchor = account.annotation(ANCHOR).ok_or_else(|| {
        let message = format!("Laneway has accepted no Gateway {gateway}");
        Problem::general(message, format!("apply one of the class `{}`, and see its status", gateway::CLASS))
    })?;
    let in_cluster = account.annotation(ADDRESS).and_then(|address| address.split(':').next());
    let (host, port) = address.unwrap_or((in_cluster.unwrap_or(""), XDS_PORT));
    let bootstrap = elsewhere.bootstrap(&gateway_node(gateway), Control::Tls { host, port, anchor }, TOKEN_FILE);
    let command = format!("kubectl create token {} --namespace {} --audience {AUDIENCE}", key.name, key.namespace);
    Ok((bootstrap, command))
}
