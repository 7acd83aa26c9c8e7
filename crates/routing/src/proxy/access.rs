//! Who may send what through a sidecar to its application.

use std::{net::SocketAddr, sync::Arc};

use laneway_api::{
    matching::{ACCOUNT, RequestMatch, SERVICE},
    meta::{Key, ObjectId},
    problem::Problem,
    standing::{self, TrafficTarget},
};
use laneway_manifest::Manifests;

use super::{ANY_PORT, Identity, Peer, RoutePolicy, Topology, policy::Scope, splits::rules};
use crate::{
    conditions::{Conditions, PathRule},
    request::Request,
};

/// One port of one Service that leads to a sidecar's application.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InboundPort {
    pub service: Key,
    pub port: u16,
    /// In local mode one sidecar stands before every revision.
    pub revision: Option<String>,
    /// Where the application listens.
    pub endpoints: Vec<SocketAddr>,
    /// The TrafficTargets that guard it. With none, any proxy may call.
    pub guards: Vec<ObjectId>,
    pub permits: Vec<Permit>,
    /// The permits together with the policies. The first that matches counts, and a request that meets none gets 403.
    pub ways: Vec<AccessRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccessRule {
    /// Any proxy, if there are none.
    pub peers: Vec<Peer>,
    pub conditions: Conditions,
    pub route_policy: Arc<RoutePolicy>,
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

impl InboundPort {
    pub fn new(service: Key, port: u16, revision: Option<String>, endpoints: Vec<SocketAddr>) -> Self {
        Self { service, port, revision, endpoints, guards: Vec::new(), permits: Vec::new(), ways: Vec::new() }
    }

    pub(super) fn served(&self) -> (Key, u16) {
        (self.service.clone(), self.port)
    }

    /// Those of a sidecar's inbound ports that lead to the same port of its application.
    pub(super) fn alike<'a>(&'a self, inbound_ports: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        inbound_ports.iter().filter(|other| other.endpoints == self.endpoints)
    }

    pub fn access_rule(&self, identity: &Identity, request: &Request) -> Option<&AccessRule> {
        let is_for = |way: &AccessRule| way.peers.is_empty() || way.peers.iter().any(|peer| peer.includes(identity));
        self.ways.iter().find(|way| is_for(way) && way.conditions.matches(request))
    }

    pub fn permit(&self, identity: &Identity, request: &Request) -> Option<&Permit> {
        let holds = |permit: &Permit| permit.unambiguous().matches(request);
        self.permits.iter().find(|permit| permit.peers.iter().any(|peer| peer.includes(identity)) && holds(permit))
    }
}

impl Permit {
    /// Its conditions, for the paths that stay within them if the application decodes their slashes.
    fn unambiguous(&self) -> Conditions {
        let own = &self.conditions;
        if own.pattern.is_some() || !own.rules.is_empty() {
            own.with(PathRule::NoEncodedSlash)
        } else if own.path != Default::default() {
            own.with(PathRule::NoDotSegment)
        } else {
            own.clone()
        }
    }
}

fn permits(topology: &Topology, manifests: &Manifests, target: &TrafficTarget) -> Result<Vec<Permit>, Problem> {
    let key = target.key();
    let spec = &target.spec;
    let peers = Vec::from_iter(spec.source_refs.iter().filter_map(|source| Peer::of(source, &key.namespace, ACCOUNT)));
    let mut matches = rules(manifests, &key, &spec.rule_refs)?;
    if spec.rule_refs.is_empty() {
        matches.push(RequestMatch::default());
    }
    let permit = |one: &RequestMatch| {
        let named = one.source_refs.iter().map(|source| Peer::of(source, &key.namespace, SERVICE));
        let named: Vec<Peer> = named.collect::<Option<_>>().ok_or_else(|| {
            let kinds = standing::PROVEN.map(|(kind, _)| kind).join(", ");
            let message = "a match names a kind of caller that no certificate proves";
            Problem::new("spec.ruleRefs", message, format!("use only {kinds} in its `sourceRefs`"))
        })?;
        let both = peers.iter().flat_map(|peer| named.iter().filter_map(|other| peer.and(other)));
        let peers = if named.is_empty() { peers.clone() } else { both.collect() };
        let alternatives = topology.alternatives(one, &key.sibling(&spec.destination_ref.name), None);
        let each =
            alternatives.map_err(|problem| problem.under("spec.ruleRefs"))?.into_iter().filter(|_| !peers.is_empty());
        Ok(Vec::from_iter(each.map(|conditions| Permit { by: target.id(), peers: peers.clone(), conditions })))
    };
    matches.iter().map(permit).collect::<Result<Vec<_>, Problem>>().map(|all| all.concat())
}

impl Topology {
    /// One that has a fault still guards its destination, and allows nothing.
    pub(super) fn add_guards(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        for (key, target) in &manifests.targets {
            let id = target.id();
            let named = &target.spec.destination_ref;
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
            let permits = found.and_then(|()| permits(self, manifests, target));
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
    pub(super) fn guarded(
        &self,
        identity: &Identity,
        inbound_ports: &[InboundPort],
        problems: &mut Vec<Problem>,
    ) -> Vec<InboundPort> {
        let names = |guard: &Guard, inbound_port: &InboundPort| {
            let at = |port: u16| inbound_port.port == ANY_PORT || guard.port.is_none_or(|wanted| wanted == port);
            match guard.destination.kind.as_str() {
                ACCOUNT => {
                    guard.destination.key == identity.0
                        && (inbound_port.port == ANY_PORT || inbound_port.endpoints.iter().any(|one| at(one.port())))
                }
                _ => guard.destination.key == inbound_port.service && at(inbound_port.port),
            }
        };
        let guarded = |inbound_port: &InboundPort| {
            let is_over = |guard: &&Guard| inbound_port.alike(inbound_ports).any(|one| names(guard, one));
            let guards = Vec::from_iter(self.guards.iter().filter(is_over));
            let inbound_port = InboundPort {
                guards: guards.iter().map(|guard| guard.id.clone()).collect(),
                permits: guards.iter().flat_map(|guard| guard.permits.clone()).collect(),
                ..inbound_port.clone()
            };
            InboundPort { ways: self.ways(&inbound_port, inbound_ports, problems), ..inbound_port }
        };
        inbound_ports.iter().map(guarded).collect()
    }

    fn ways(
        &self,
        inbound_port: &InboundPort,
        inbound_ports: &[InboundPort],
        problems: &mut Vec<Problem>,
    ) -> Vec<AccessRule> {
        let permitted = inbound_port.permits.iter().map(|permit| (permit.peers.clone(), permit.unambiguous()));
        let permitted = Vec::from_iter(permitted.chain(inbound_port.guards.is_empty().then(Default::default)));
        let scope =
            Scope { called: inbound_port.alike(inbound_ports).map(InboundPort::served).collect(), ..Scope::default() };
        let mut ways = Vec::new();
        for (peers, within) in &permitted {
            ways.extend(self.with_policies(&scope, within, ("", None), problems).into_iter().map(
                |(conditions, route_policy)| {
                    // It is the caller that counts requests by operation.
                    let route_policy =
                        Arc::new(RoutePolicy { api: None, operation: None, ..Arc::unwrap_or_clone(route_policy) });
                    AccessRule { peers: peers.clone(), conditions, route_policy }
                },
            ));
        }
        // A gateway has checked the request already, perhaps by a more specific policy, and has counted it.
        let gateways = if ways.iter().all(|way| way.route_policy.policies.is_empty()) {
            Vec::new()
        } else {
            self.gateways_to(&inbound_port.service)
        };
        let unchecked = permitted.into_iter().filter_map(|(peers, conditions)| {
            let is_permitted =
                |gateway: &&Peer| peers.is_empty() || peers.iter().any(|peer| peer.and(gateway).is_some());
            let peers = Vec::from_iter(gateways.iter().filter(is_permitted).cloned());
            (!peers.is_empty()).then(|| AccessRule { peers, conditions, route_policy: Arc::default() })
        });
        unchecked.chain(ways).collect()
    }

    /// Those that have a route to the Service, which only its owner can allow.
    fn gateways_to(&self, service: &Key) -> Vec<Peer> {
        let leads_there = |id: &ObjectId| {
            let rules = self.routes.get(id).into_iter().flat_map(|route| &route.rules);
            rules.flat_map(|rule| &rule.targets).any(|target| self.leads(&target.upstream.service, service))
        };
        let routing = self.gateways.iter().filter(|(_, all)| all.iter().flat_map(|one| one.routes()).any(leads_there));
        routing.map(|(key, _)| Peer::Account(Identity::of_gateway(key))).collect()
    }
}
