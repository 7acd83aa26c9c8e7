//! The instance's authority, and the tokens by which its proxies prove who they are.

use std::{
    fs,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::future::BoxFuture;
use jiff::Timestamp;
use laneway_api::{meta::Key, problem::Problem};
use laneway_envoy::{Authority, Proof, ServedCertificate, Verifier};
use laneway_routing::proxy::Identity;

use crate::{
    folder::{Folder, create},
    state::Local,
};

pub const FILE: &str = "authority.json";

/// The one that is stored, after a rotation if that is due.
pub fn authority(folder: &Folder) -> Result<Authority, Problem> {
    let stored = folder.read::<Authority>(FILE)?;
    let damaged = || folder.damaged(FILE, "a key in it cannot be used");
    if stored.as_ref().is_some_and(|stored| !stored.is_whole()) {
        return Err(damaged());
    }
    let new = Authority::after(stored.as_ref(), None, Timestamp::now()).map_err(|_| damaged())?;
    let Some(new) = new else { return stored.ok_or_else(damaged) };
    folder.write(FILE, &new).map(|()| new)
}

pub async fn rotate(local: Arc<Local>, served: Arc<ServedCertificate>) {
    loop {
        match authority(&local.folder) {
            Ok(authority) => {
                if let Ok(pair) = &authority.server(Timestamp::now()) {
                    served.set(pair);
                }
                local.snapshots.trust(Arc::new(authority));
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
            create(&path)?.write_all(token.as_bytes())?;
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
