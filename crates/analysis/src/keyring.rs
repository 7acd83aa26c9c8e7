//! Fetching issuers' keys again and again. A set stays until a good one replaces it.

use std::{collections::BTreeMap, time::Duration};

use laneway_api::policy::KeySet;
use laneway_routing::keys::{Fetched, KeyAddress, KeyFetch, Keys};
use serde_json::Value;
use tokio::{sync::watch, task::JoinSet};

use crate::{Guard, client::Client, credentials::Credentials, requester::message};

const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(15);

/// Its fetches end when it is dropped.
pub struct Keyring {
    client: Client,
    keys: watch::Sender<Keys>,
    tasks: BTreeMap<KeyAddress, (KeyFetch, JoinSet<()>)>,
}

impl Keyring {
    pub fn new(guard: Guard) -> Self {
        Self { client: Client::new(guard), keys: watch::Sender::default(), tasks: BTreeMap::new() }
    }

    pub fn keys(&self) -> Keys {
        self.keys.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Keys> {
        self.keys.subscribe()
    }

    /// Begins to fetch from an address, unless it does so already. Until the first answer, what was `stored` counts.
    pub fn add(&mut self, address: &KeyAddress, how: &KeyFetch, stored: impl FnOnce() -> Option<KeySet>) {
        if self.tasks.get(address).is_some_and(|(known, _)| known == how) {
            return;
        }
        self.keys.send_if_modified(|keys| {
            keys.entry(address.clone()).or_insert_with(|| Fetched { keys: stored(), failure: None });
            false
        });
        let mut task = JoinSet::new();
        task.spawn(follow(self.client.clone(), address.clone(), how.clone(), self.keys.clone()));
        self.tasks.insert(address.clone(), (how.clone(), task));
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&KeyAddress) -> bool) {
        self.tasks.retain(|address, _| is_wanted(address));
        self.keys.send_if_modified(|keys| {
            keys.retain(|address, _| is_wanted(address));
            false
        });
    }
}

async fn follow(client: Client, address: KeyAddress, how: KeyFetch, keys: watch::Sender<Keys>) {
    let credentials = Credentials::trusting(how.server_ca.as_deref());
    let mut retry = FIRST_RETRY;
    loop {
        let outcome = fetch(&client, &address, &credentials).await;
        let pause = if outcome.is_ok() { how.interval.duration() } else { retry.min(how.interval.duration()) };
        retry = if outcome.is_ok() { FIRST_RETRY } else { (retry * 2).min(LAST_RETRY) };
        keys.send_if_modified(|keys| {
            let Some(known) = keys.get_mut(&address) else { return false };
            let next = Fetched { keys: outcome.clone().ok().or(known.keys.clone()), failure: outcome.err() };
            std::mem::replace(known, next.clone()) != next
        });
        tokio::time::sleep(pause).await;
    }
}

/// An error has nothing of the reply in it.
async fn fetch(client: &Client, address: &KeyAddress, credentials: &Credentials) -> Result<KeySet, String> {
    let get = async |url: &str| {
        let reply = client.get_json(url, credentials, PATIENCE).await;
        let reply = reply.map_err(|why| why.replace("`ca.crt`", "`serverCa`"))?;
        if !reply.status.is_success() {
            return Err(format!("the server answered {}", reply.status.as_u16()));
        }
        Ok(String::from_utf8_lossy(&reply.body?).into_owned())
    };
    let mut url = address.url.clone();
    if address.discovers {
        let found = get(&format!("{}/.well-known/openid-configuration", url.trim_end_matches('/'))).await;
        let found: Value = serde_json::from_str(&found?).unwrap_or_default();
        let is_as_safe = |named: &&str| named.starts_with("https:") || !url.starts_with("https:");
        if found["issuer"] != url {
            return Err("its OpenID configuration does not spell `issuer` the same, to the last `/`".to_owned());
        }
        let named = found["jwks_uri"].as_str().filter(is_as_safe);
        url = named.ok_or("its OpenID configuration has no `jwks_uri` that is as secure")?.to_owned();
    }
    get(&url).await?.parse().map_err(message)
}
