//! A Gateway's proxy: from listeners and rules to sockets, hosts and routes in Gateway API's order.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{
    meta::{Key, ObjectId},
    problem::Problem,
    route::Scheme,
};

use super::{
    Chain, Identity, Listener, Origin, Proxy, Route, Socket, VirtualHost,
    derive::RouteBuilder,
    policy::{PolicyBuilder, Scope},
};
use crate::hosts;

/// Builds the proxy of one Gateway.
pub(super) struct GatewayBuilder<'a> {
    pub gateway: ObjectId,
    pub listeners: &'a [Listener],
    pub routes: RouteBuilder<'a>,
    pub policies: PolicyBuilder<'a>,
}

impl GatewayBuilder<'_> {
    pub fn build(&self, problems: &mut Vec<Problem>) -> Proxy {
        let mut sockets = Vec::new();
        for sharing in self.listeners_by_port().values() {
            let first = sharing[0];
            let scheme = first.scheme();
            let mut chains = Vec::new();
            if scheme == Scheme::Http {
                let hosts = self.hosts(sharing, None, problems);
                chains.push(Chain { server_name: None, certificates: Vec::new(), clients: None, hosts });
            } else {
                chains.extend(sharing.iter().map(|listener| Chain {
                    server_name: listener.written.hostname.clone(),
                    certificates: listener.certificates.clone(),
                    clients: self.policies.clients_of(&(self.gateway.clone(), Some(listener.written.name.clone()))),
                    hosts: self.hosts(sharing, Some(listener), problems),
                }));
            }
            for &address in &first.addresses {
                sockets.push(Socket { address, field: first.field.clone(), scheme, chains: chains.clone() });
            }
        }
        let hosts = sockets.iter().flat_map(|socket| &socket.chains).flat_map(|chain| &chain.hosts);
        let strict = self.policies.strict_among(hosts.flat_map(|host| host.upstreams()));
        let identity = Identity::of_gateway(&self.gateway.key);
        Proxy { owner: self.gateway.clone(), identity, sockets, outbound: None, inbound: None, strict, has_ipv6: false }
    }

    /// Builds the routes of those hosts again that lead to the `changed` Services.
    pub fn rebuild_hosts(&self, proxy: &mut Proxy, changed: &BTreeSet<Key>, problems: &mut Vec<Problem>) {
        let by_port = self.listeners_by_port();
        for socket in &mut proxy.sockets {
            let Some(sharing) = by_port.get(&socket.address.port()) else { continue };
            for host in socket.chains.iter_mut().flat_map(|chain| &mut chain.hosts) {
                if host.misdirected || !host.upstreams().any(|upstream| changed.contains(&upstream.service)) {
                    continue;
                }
                let Some(owner) = hosts::best(sharing, |listener| listener.host(), &host.domain) else { continue };
                let routes = self.ordered_routes(owner, &host.domain, problems);
                Arc::make_mut(host).routes = routes;
                proxy.strict.extend(self.policies.strict_among(host.upstreams()));
            }
        }
    }

    fn listeners_by_port(&self) -> BTreeMap<u16, Vec<&Listener>> {
        let mut by_port: BTreeMap<u16, Vec<&Listener>> = BTreeMap::new();
        for listener in self.listeners.iter().filter(|listener| listener.is_sound) {
            by_port.entry(listener.written.port.get()).or_default().push(listener);
        }
        by_port
    }

    /// The hosts of the listeners that are `sharing` a port. A host belongs to the most specific listener, and sees that
    /// listener's routes alone. With TLS, a connection is for `only` one listener.
    fn hosts(
        &self,
        sharing: &[&Listener],
        only: Option<&Listener>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Arc<VirtualHost>> {
        let mut domains = BTreeSet::new();
        for listener in sharing {
            let own = listener.host();
            domains.insert(own);
            domains.extend(listener.attached.keys().filter_map(|pattern| hosts::intersection(pattern, own)));
        }
        // A tag that came by another host or route of the port would go down the lane just the same.
        let routes = BTreeSet::from_iter(sharing.iter().flat_map(|listener| listener.routes()));
        let entries = self.routes.overlays.values().flatten().filter(|overlay| {
            overlay.table.route_refs.iter().any(|reference| routes.contains(&overlay.route(reference)))
        });
        let tags = BTreeSet::from_iter(entries.filter_map(|overlay| Some(&overlay.table.entry()?.tag)));
        let host = |domain: &str| {
            let owner = hosts::best(sharing, |listener| listener.host(), domain)?;
            let misdirected = only.is_some_and(|only| only.field != owner.field);
            let routes = if misdirected { Vec::new() } else { self.ordered_routes(owner, domain, problems) };
            let strips = tags.iter().copied().cloned().collect();
            Some(Arc::new(VirtualHost { domain: domain.to_owned(), aliases: Vec::new(), misdirected, strips, routes }))
        };
        domains.into_iter().filter_map(host).collect()
    }

    fn ordered_routes(&self, listener: &Listener, domain: &str, problems: &mut Vec<Problem>) -> Vec<Route> {
        let mut specificities: BTreeMap<&ObjectId, (bool, usize)> = BTreeMap::new();
        for pattern in hosts::covering(domain) {
            for id in listener.attached.get(&pattern).into_iter().flatten() {
                let known = specificities.entry(id).or_default();
                *known = hosts::specificity(&pattern).max(*known);
            }
        }
        let mut matches = Vec::new();
        for (id, host) in specificities {
            let Some(route) = self.routes.resolver.routes.get(id) else { continue };
            // Files have no age, and a route without one is the newest.
            let age = (route.created.is_none(), route.created, String::from(id.key.clone()));
            for (index, rule) in route.rules.iter().enumerate() {
                for (conditions, rank) in &rule.matches {
                    matches.push(((Reverse(host), Reverse(*rank), age.clone(), index), id, rule, conditions));
                }
            }
        }
        matches.sort_by(|(ours, ..), (theirs, ..)| ours.cmp(theirs));
        let mut routes = Vec::new();
        for ((.., index), id, rule, conditions) in matches {
            let scope = Scope {
                listener: Some((self.gateway.clone(), Some(listener.written.name.clone()))),
                rule: Some((id.clone(), rule.name.clone())),
                called: rule.targets.iter().map(|target| target.upstream.service_port()).collect(),
                ..Scope::default()
            };
            for route in self.routes.derive(rule, rule.route(Origin::new(id, index), conditions), problems) {
                routes.extend(self.policies.for_gateway(route, &scope, problems));
            }
        }
        routes
    }
}
