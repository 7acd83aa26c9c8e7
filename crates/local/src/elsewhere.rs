//! The configuration of an Envoy that the user runs.

use std::path::Path;

use laneway_api::{gateway, meta::ObjectId, problem::Problem};
use laneway_envoy::{Authority, Control, Elsewhere};
use laneway_routing::proxy::Identity;
use laneway_validate::Setup;
use serde_json::Value;

use crate::{
    Refusal,
    folder::{Folder, failed},
    identity::{FILE, Tokens},
    proxies, stored,
};

/// Its configuration, and the file that has its token.
pub fn bootstrap(state: &Path, elsewhere: &Elsewhere<'_>) -> Result<(Value, String), Refusal> {
    let folder = Folder::existing(&std::path::absolute(state).map_err(failed(state))?)?;
    let id = ObjectId::new(gateway::KIND, &elsewhere.gateway);
    if !Setup::read(&stored::load_sources(&folder)?).0.is_external(&id) {
        let remedy = format!("annotate it `{}: {}`", gateway::EXPOSURE, gateway::EXTERNAL);
        return Err(Problem::general(format!("the instance has no {id} whose Envoy runs elsewhere"), remedy).into());
    }
    let authority = folder.read::<Authority>(FILE)?.ok_or_else(|| folder.damaged(FILE, "the file is missing"))?;
    let node = proxies::name(&id);
    let token = Tokens::new(&authority).write(&folder, &node, &Identity::of_gateway(&id.key));
    let path = |name: &str| folder.run().join(name).display().to_string();
    let token = path(&token.map_err(failed(&folder.run()))?);
    let socket = path(proxies::XDS_SOCKET);
    let secured = elsewhere.address.map(|(host, port)| Control::Tls { host, port, anchor: authority.anchor() });
    let control = secured.unwrap_or(Control::Socket(&socket));
    Ok((elsewhere.bootstrap(&node, control, &token), token))
}
