//! The instance's authority, and the tokens by which its proxies prove who they are.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::BoxFuture;
use jiff::Timestamp;
use laneway_api::{
    gateway,
    meta::{Key, ObjectId},
    problem::Problem,
};
use laneway_envoy::{Authority, Bootstrap, Control, Proof, ServedCertificate, SnapshotCache, Verifier};
use laneway_routing::proxy::Identity;
use laneway_validate::Setup;
use serde_json::Value;

use crate::{
    Refusal,
    folder::{Folder, failed},
    proxies, stored,
};

const FILE: &str = "authority.json";

/// The one that is stored, after a rotation if that is due.
pub fn authority(folder: &Folder) -> Result<Authority, Problem> {
    let stored = folder.read::<Authority>(FILE)?;
    let damaged = || folder.damaged(FILE, "a key in it cannot be used");
    if stored.as_ref().is_some_and(|stored| !stored.is_whole()) {
        return Err(damaged());
    }
    let new = Authority::after(stored.as_ref(), None, Timestamp::now()).map_err(|_| damaged())?;
    new.iter().try_for_each(|new| folder.write(FILE, new))?;
    new.or(stored).ok_or_else(damaged)
}

pub async fn rotate(folder: Folder, snapshots: SnapshotCache, served: Arc<ServedCertificate>) {
    loop {
        match authority(&folder) {
            Ok(authority) => {
                authority.server(Timestamp::now()).iter().for_each(|pair| served.set(pair));
                snapshots.trust(Arc::new(authority));
            }
            Err(problem) => tracing::error!("{problem}"),
        }
        tokio::time::sleep(Duration::from_secs(3600)).await;
    }
}

/// A token is an account's name, signed. So none needs to be remembered.
#[derive(Clone)]
pub struct Tokens(hmac::Key);

impl Tokens {
    pub fn new(authority: &Authority) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, authority.secret()))
    }

    /// Returns the file's name in the folder of sockets.
    pub fn write(&self, folder: &Folder, proxy: &str, identity: &Identity) -> io::Result<String> {
        let account = String::from(identity.0.clone());
        let name = format!("{proxy}.token");
        let token = format!("{account}:{}", URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, account.as_bytes())));
        let path = folder.run().join(&name);
        if fs::read_to_string(&path).ok().is_none_or(|written| written != token) {
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(path)?
                .write_all(token.as_bytes())?;
        }
        Ok(name)
    }

    fn account(&self, token: &str) -> Option<Key> {
        let (account, signature) = token.split_once(':')?;
        hmac::verify(&self.0, account.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        Some(account.to_owned().into())
    }
}

impl Verifier for Tokens {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Proof, String>> {
        let proof = self.account(token).map(|account| Proof { identity: Identity(account), pod: None, expiry: None });
        Box::pin(async { proof.ok_or_else(|| "the token is not from this state folder".to_owned()) })
    }
}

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
pub fn bootstrap(state: &Path, elsewhere: &Elsewhere<'_>) -> Result<(Value, String), Refusal> {
    crate::Client::open(state)?;
    let make = || {
        let folder = Folder::new(&std::path::absolute(state).map_err(|error| failed(state, &error))?);
        let id = ObjectId::new(gateway::KIND, &elsewhere.gateway);
        if !Setup::read(&stored::load_sources(&folder)?).0.is_external(&id) {
            let remedy = format!("annotate it `{}: {}`", gateway::EXPOSURE, gateway::EXTERNAL);
            return Err(Problem::new("", format!("the instance has no {id} whose Envoy runs elsewhere"), remedy));
        }
        let authority = folder.read::<Authority>(FILE)?.ok_or_else(|| folder.damaged(FILE, "the file is missing"))?;
        let node = proxies::name(&id);
        let token = Tokens::new(&authority).write(&folder, &node, &Identity::of_gateway(&id.key));
        let path = |name: &str| folder.run().join(name).display().to_string();
        let token = path(&token.map_err(|error| failed(&folder.run(), &error))?);
        let socket = path(proxies::XDS_SOCKET);
        let secured = elsewhere.address.map(|(host, port)| Control::Tls { host, port, anchor: authority.anchor() });
        let control = secured.unwrap_or(Control::Socket(&socket));
        let token_file = elsewhere.token_file.unwrap_or(&token);
        let token_source = elsewhere.token_source;
        Ok((
            Bootstrap { node: &node, control, token_file, token_source, admin_socket: None, status: None }.json(),
            token,
        ))
    };
    make().map_err(|problem| vec![problem])
}
