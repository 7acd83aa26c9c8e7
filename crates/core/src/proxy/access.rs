//! TrafficTargets: who may send what through a sidecar to its application.

use std::net::SocketAddr;

use laneway_api::{
    manifest::Manifests,
    matching::{ACCOUNT, RequestMatch, SERVICE},
    meta::{Key, ObjectId},
    problem::Problem,
    standing::{self, TrafficTarget},
};

use super::{ANY_PORT, Identity, Peer, Topology, splits::rules};
use crate::{conditions::Conditions, request::Request};

/// One port of one Service that leads to a sidecar's application.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Door {
    pub service: Key,
    pub port: u16,
    /// In local mode one sidecar stands before every revision.
    pub revision: Option<String>,
    /// Where the application listens.
    pub endpoints: Vec<SocketAddr>,
    /// The TrafficTargets that guard it. With none, any proxy may call.
    pub guards: Vec<ObjectId>,
    pub permits: Vec<Permit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permit {
    pub by: ObjectId,
    pub peers: Vec<Peer>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug)]
pub(super) struct Guard {
    id: ObjectId,
    destination: ObjectId,
    port: Option<u16>,
    permits: Vec<Permit>,
}

impl Door {
    pub fn new(service: Key, port: u16, revision: Option<String>, endpoints: Vec<SocketAddr>) -> Self {
        Self { service, port, revision, endpoints, guards: Vec::new(), permits: Vec::new() }
    }

    pub fn permit(&self, identity: &Identity, request: &Request) -> Option<&Permit> {
        let normal = request.normalised();
        let holds = |permit: &Permit| match &normal {
            Some(normal) => permit.conditions.matches(normal),
            None => !permit.concerns_path() && permit.conditions.matches(request),
        };
        self.permits.iter().find(|permit| permit.peers.iter().any(|peer| peer.includes(identity)) && holds(permit))
    }
}

impl Permit {
    /// If so, it allows no encoded slash, which the application might read as another path.
    pub fn concerns_path(&self) -> bool {
        self.conditions.pattern.is_some() || self.conditions.path != Default::default()
    }
}

fn permits(manifests: &Manifests, target: &TrafficTarget) -> Result<Vec<Permit>, Problem> {
    let (key, spec) = (target.key(), &target.spec);
    let peers = Vec::from_iter(spec.source_refs.iter().filter_map(|source| Peer::of(source, &key.namespace, ACCOUNT)));
    let mut matches = rules(manifests, &key, &spec.rule_refs)?;
    matches.extend(spec.rule_refs.is_empty().then(RequestMatch::default));
    let permit = |one: &RequestMatch| {
        let named = one.source_refs.iter().map(|source| Peer::of(source, &key.namespace, SERVICE));
        let named: Vec<Peer> = named.collect::<Option<_>>().ok_or_else(|| {
            let kinds = standing::PROVEN.map(|(kind, _)| kind).join(", ");
            let message = "a match names a kind of caller that no certificate proves";
            Problem::new("spec.ruleRefs", message, format!("use only {kinds} in its `sourceRefs`"))
        })?;
        let both = peers.iter().flat_map(|peer| named.iter().filter_map(|other| peer.and(other)));
        let peers = if named.is_empty() { peers.clone() } else { both.collect() };
        Ok(Permit { by: target.id(), peers, conditions: one.into() })
    };
    matches.iter().map(permit).filter(|permit| !permit.as_ref().is_ok_and(|one| one.peers.is_empty())).collect()
}

impl Topology {
    /// One that has a fault still guards its destination, and allows nothing.
    pub(super) fn add_guards(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        for (key, target) in &manifests.targets {
            let (id, named) = (target.id(), &target.spec.destination_ref);
            let destination = ObjectId::new(named.kind.as_deref().unwrap_or(SERVICE), &key.sibling(&named.name));
            let mut port = named.port.map(u16::from);
            let found = match (destination.kind == SERVICE || self.is_local(), port) {
                (true, Some(_)) => self.port(&destination.key, port).map(drop),
                (true, None) => self.service(&destination.key).map(drop),
                (false, _) => Ok(()),
            };
            // A slip in the port must not leave the right one open.
            port = port.filter(|_| found.is_ok());
            let found = found.map_err(|problem| problem.under("spec.destinationRef"));
            let permits = found.and_then(|()| permits(manifests, target));
            let mut permits = permits.map_err(|problem| problems.push(problem.of(&id))).unwrap_or_default();
            permits.retain(|_| target.spec.problems(&key.namespace).is_empty());
            self.guards.push(Guard { id, destination, port, permits });
        }
    }

    /// Whether any TrafficTarget names the Service, or the account, of this name.
    pub(super) fn is_guarded(&self, key: &Key) -> bool {
        self.guards.iter().any(|guard| guard.destination.key == *key)
    }

    /// What guards a port of the application guards it under the name of every Service that leads there.
    pub(super) fn guarded(&self, identity: &Identity, doors: &[Door]) -> Vec<Door> {
        let names = |guard: &Guard, door: &Door| {
            let at = |port: u16| door.port == ANY_PORT || guard.port.is_none_or(|wanted| wanted == port);
            match guard.destination.kind.as_str() {
                ACCOUNT => {
                    guard.destination.key == identity.0
                        && (door.port == ANY_PORT || door.endpoints.iter().any(|one| at(one.port())))
                }
                _ => guard.destination.key == door.service && at(door.port),
            }
        };
        let guarded = |door: &Door| {
            let is_over = |guard: &&Guard| doors.iter().any(|one| one.endpoints == door.endpoints && names(guard, one));
            let guards = Vec::from_iter(self.guards.iter().filter(is_over));
            Door {
                guards: guards.iter().map(|guard| guard.id.clone()).collect(),
                permits: guards.iter().flat_map(|guard| guard.permits.clone()).collect(),
                ..door.clone()
            }
        };
        doors.iter().map(guarded).collect()
    }
}
