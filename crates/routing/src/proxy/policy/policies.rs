//! The policies that are in force, by feature and target.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use laneway_api::{
    gateway,
    json::Json,
    matching::{RequestMatch, SERVICE},
    meta::{Key, ObjectId, Ref},
    policy::{self, Mtls},
    problem::{Invalid, Problem, Reason},
    text::OperationName,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Clients, Issuer, Limit,
    bindings::{Bindings, Bound},
};
use crate::{
    keys::{KeyAddress, KeyFetch, Keys},
    operations::Api,
    proxy::Route,
};

#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub(super) apis: Bindings<Arc<Api>>,
    pub(super) tokens: Bindings<Arc<Tokens>>,
    pub(super) clients: Bindings<Arc<Clients>>,
    pub(super) peers: Bindings<Mtls>,
    pub(super) quotas: Bindings<Arc<[Counted]>>,
    pub(super) fetches: Vec<Fetch>,
}

/// The issuers whose tokens a policy accepts, and the operations that need no token.
#[derive(Debug)]
pub(super) struct Tokens {
    pub issuers: Arc<[Issuer]>,
    pub except: Vec<OperationName>,
}

/// A limit, with the operations that it counts; all, if there are none.
pub(super) type Counted = (Arc<Limit>, Vec<OperationName>);

/// Keys that are to be fetched, with the policy and the field that ask for them.
#[derive(Clone, Debug)]
pub(super) struct Fetch {
    pub address: KeyAddress,
    pub settings: KeyFetch,
    pub policy: ObjectId,
    pub field: String,
}

impl Policies {
    pub fn is_empty(&self) -> bool {
        let Self { apis, tokens, clients, peers, quotas, .. } = self;
        apis.is_empty() && tokens.is_empty() && clients.is_empty() && peers.is_empty() && quotas.is_empty()
    }

    /// The ApiSpec of the whole Service.
    pub fn api_of(&self, service: &Key) -> Result<&Arc<Api>, Problem> {
        let id = ObjectId::new(SERVICE, service);
        self.apis.at(&(id.clone(), None)).and_then(|bound| bound.value.as_ref()).ok_or_else(|| no_api(&id))
    }

    /// The same matches without operations, for a router that knows none.
    pub fn spelled_out(&self, matches: &[RequestMatch], service: &Key) -> Result<Vec<RequestMatch>, Problem> {
        let mut all = Vec::new();
        for written in matches {
            if written.operations.is_empty() {
                all.push(written.clone());
            } else {
                all.extend(self.api_of(service)?.spelled_out(written).map_err(unknown)?);
            }
        }
        Ok(all)
    }

    /// The keys that are to be fetched. Of several settings for one address, the most frequent counts.
    pub fn fetches(&self) -> BTreeMap<KeyAddress, KeyFetch> {
        let all = self.fetches.iter().sorted_by_key(|fetch| Reverse(fetch.settings.interval));
        all.map(|fetch| (fetch.address.clone(), fetch.settings.clone())).collect()
    }

    /// The policy that is the first to need these keys.
    pub fn fetcher_of(&self, address: &KeyAddress) -> Option<&ObjectId> {
        self.fetches.iter().find(|fetch| fetch.address == *address).map(|fetch| &fetch.policy)
    }

    /// An error for each issuer that has no keys, and a warning for each whose keys could not be refreshed.
    pub fn key_problems(&self, keys: &Keys) -> Vec<Problem> {
        self.fetches.iter().filter_map(|fetch| fetch.problem(keys)).collect()
    }

    /// Makes the targets of a policy that cannot be used refuse, unless an earlier version of it is bound there.
    /// The policy is read as raw JSON, because it may not decode.
    pub fn close_targets_of(&mut self, object: &Value) {
        let id = object.id();
        let spec = &object["spec"];
        let has_jwt = spec.get("jwt").is_some();
        for reference in spec["targetRefs"].items().iter().filter_map(|written| Ref::deserialize(written).ok()) {
            let target = (policy::target_of(&id.key, &reference), reference.section_name);
            if id.kind == policy::API_SPEC && spec["unknownOperations"].text_or("Allow") != "Allow" {
                self.apis.bind(&target, &id, None);
            } else if id.kind == policy::AUTHENTICATION && spec["router"] != "Istio" {
                let for_clients = spec.get("clientCertificates").is_some() && target.0.kind == gateway::KIND;
                let for_peers = self.peers.at(&target).is_some_and(|bound| bound.policy == id);
                if for_clients {
                    self.clients.bind(&target, &id, None);
                }
                if has_jwt || !for_clients && !for_peers {
                    self.tokens.bind(&target, &id, None);
                }
            }
        }
    }
}

impl Fetch {
    pub fn problem(&self, keys: &Keys) -> Option<Problem> {
        let fetched = keys.get(&self.address).cloned().unwrap_or_default();
        let failed =
            |message| Problem::new(&self.field, message, "check the address and its server; Laneway keeps trying");
        let problem = match (fetched.keys, fetched.failure) {
            (Some(_), None) => return None,
            (Some(_), Some(why)) => failed(format!("the last good keys stay, as no new ones came: {why}")).warning(),
            (None, Some(why)) => failed(format!("no keys came, so this version can pass no token: {why}")),
            (None, None) => Problem::new(&self.field, "its keys are being fetched", "wait a moment"),
        };
        Some(problem.because(Reason::KeysUnavailable).of(&self.policy))
    }
}

impl Bound<Arc<Api>> {
    /// The API as the clients of `route` see it, before the route rewrites their paths.
    pub(super) fn seen_through(&self, route: Option<&Route>) -> Result<Arc<Api>, Problem> {
        let api = self.value.as_ref().ok_or_else(|| no_api(&self.target))?;
        // A Service's ApiSpec has the paths that the Service gets. Any other has the clients' paths already.
        match route {
            Some(route) if self.target.kind == SERVICE => {
                api.behind(&route.prefix, route.behaviour.rewrite_path.as_ref()).map_err(unknown)
            }
            _ => Ok(api.clone()),
        }
    }
}

pub(super) fn no_api(target: &ObjectId) -> Problem {
    let message = format!("no ApiSpec that can be read gives the operations of {target}");
    Problem::general(message, "bind one to it, or correct the one that is").because(Reason::SourceNotFound)
}

pub(super) fn unknown(operation: Invalid) -> Problem {
    operation.at("").because(Reason::OperationNotFound)
}
