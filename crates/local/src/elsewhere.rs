//! The configuration of an Envoy that the user runs.

use std::path::Path;

use laneway_api::{
    gateway,
    meta::{Key, ObjectId},
    problem::Problem,
};
use laneway_envoy::{Authority, Bootstrap, Control};
use laneway_routing::proxy::Identity;
use laneway_validate::Setup;
use serde_json::Value;

use crate::{
    folder::{Folder, failed},
    identity::{FILE, Tokens},
    proxies, stored,
};

/// An Envoy that the user runs.
pub struct Elsewhere<'a> {
    pub gateway: Key,
    /// Where it reaches `--xds-address`; without one it uses the state folder's socket.
    pub address: Option<(&'a str, u16)>,
    /// Where it finds a copy of its token.
    pub token_file: Option<&'a str>,
    pub token_source: Option<&'a str>,
}

/// Its configuration, and the file that has its token.
pub fn bootstrap(state: &Path, elsewhere: &Elsewhere<'_>) -> Result<(Value, String), Problem> {
    let folder = Folder::existing(&std::path::absolute(state).map_err(failed(state))?)?;
    let id = ObjectId::new(gateway::KIND, &elsewhere.gateway);
    if !Setup::read(&stored::load_sources(&folder)?).0.is_external(&id) {
        let remedy = format!("annotate it `{}: {}`", gateway::EXPOSURE, gateway::EXTERNAL);
        return Err(Problem::general(format!("the instance has no {id} whose Envoy runs elsewhere"), remedy));
    }
    let authority = folder.read::<Authority>(FILE)?.ok_or_else(|| folder.damaged(FILE, "the file is missing"))?;
    let node = proxies::name(&id);
    let token = Tokens::new(&authority).write(&folder, &node, &Identity::of_gateway(&id.key));
    let path = |name: &str| folder.run().join(name).display().to_string();
    let token = path(&token.map_err(failed(&folder.run()))?);
    let socket = path(proxies::XDS_SOCKET);
    let secured = elsewhere.address.map(|(host, port)| Control::Tls { host, port, anchor: authority.anchor() });
    let control = secured.unwrap_or(Control::Socket(&socket));
    let token_file = elsewhere.token_file.unwrap_or(&token);
    let token_source = elsewhere.token_source;
    let bootstrap = Bootstrap { node: &node, control, token_file, token_source, admin_socket: None, status: None };
    Ok((bootstrap.json(), token))
}
