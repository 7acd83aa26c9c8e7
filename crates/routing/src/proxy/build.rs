//! A Gateway's proxy: from listeners and rules to sockets, hosts and routes in Gateway API's order.

use std::{
    cell::LazyCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use laneway_api::{
    meta::{Key, ObjectId},
    problem::Problem,
    rollout::Tag,
    route::Scheme,
};

use super::{
    Chain, Identity, Listener, Origin, Overlay, Proxy, Route, Socket, VirtualHost,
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

    /// Builds those hosts again that one of the `patterns` covers, or that lead to one of the `services`. Returns whether
    /// any has changed.
    pub fn rebuild_hosts(
        &self,
        proxy: &mut Proxy,
        patterns: &BTreeSet<&str>,
        services: &BTreeSet<Key>,
        problems: &mut Vec<Problem>,
    ) -> bool {
        let by_port = self.listeners_by_port();
        let wildcards = Vec::from_iter(patterns.iter().filter(|pattern| pattern.starts_with('*')));
        let mut has_changed = false;
        for socket in &mut proxy.sockets {
            let Some(sharing) = by_port.get(&socket.address.port()) else { continue };
            let strips = self.tags(sharing);
            let is_due = |host: &&Arc<VirtualHost>| {
                host.strips != strips
                    || wildcards.iter().any(|wildcard| hosts::covers(wildcard, &host.domain))
                    || !services.is_empty() && host.upstreams().any(|upstream| services.contains(&upstream.service))
            };
            // With TLS, each listener has a chain.
            for (chain, listener) in socket.chains.iter_mut().zip(sharing) {
                let only = (socket.scheme == Scheme::Https).then_some(*listener);
                let due = chain.hosts.iter().filter(is_due).map(|host| host.domain.clone());
                for domain in BTreeSet::from_iter(due.chain(patterns.iter().map(ToString::to_string))) {
                    let host = self.host(sharing, only, &domain, &strips, problems);
                    proxy.strict.extend(self.policies.strict_among(host.iter().flat_map(VirtualHost::upstreams)));
                    has_changed |= replace(&mut chain.hosts, &domain, host);
                }
            }
        }
        has_changed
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
    fn hosts<'l>(
        &self,
        sharing: &[&'l Listener],
        only: Option<&Listener>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Arc<VirtualHost>> {
        let of_listener =
            |listener: &'l Listener| listener.attached.keys().map(String::as_str).chain([listener.host()]);
        let domains = BTreeSet::from_iter(sharing.iter().copied().flat_map(of_listener));
        let strips = self.tags(sharing);
        let host = |domain: &str| self.host(sharing, only, domain, &strips, problems);
        domains.into_iter().filter_map(host).map(Arc::new).collect()
    }

    /// Nothing, unless a listener is for `domain`, or has a route that narrows its hosts to that.
    fn host(
        &self,
        sharing: &[&Listener],
        only: Option<&Listener>,
        domain: &str,
        strips: &[Tag],
        problems: &mut Vec<Problem>,
    ) -> Option<VirtualHost> {
        let asks_for_it = |listener: &&Listener| {
            listener.host() == domain
                || listener.attached.contains_key(domain) && hosts::covers(listener.host(), domain)
        };
        if !sharing.iter().any(asks_for_it) {
            return None;
        }
        let owner = hosts::best(sharing, |listener| listener.host(), domain)?;
        let misdirected = only.is_some_and(|only| only.field != owner.field);
        let mut routes = if misdirected { Vec::new() } else { self.ordered_routes(owner, domain, problems) };
        routes.shrink_to_fit();
        Some(VirtualHost {
            domain: domain.to_owned(),
            aliases: Vec::new(),
            misdirected,
            strips: strips.to_vec(),
            routes,
        })
    }

    /// Those of the lanes that enter by this port. A tag that came by another of its hosts or routes would go down the
    /// lane just the same.
    fn tags(&self, sharing: &[&Listener]) -> Vec<Tag> {
        let routes = LazyCell::new(|| BTreeSet::from_iter(sharing.iter().flat_map(|listener| listener.routes())));
        let tag = |overlay: &&Overlay| {
            let tag = &overlay.table.entry()?.tag;
            let is_here = overlay.table.route_refs.iter().any(|reference| routes.contains(&overlay.route(reference)));
            is_here.then(|| tag.clone())
        };
        BTreeSet::from_iter(self.routes.overlays.values().flatten().filter_map(tag)).into_iter().collect()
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

/// Gives `hosts`, which are in the order of their domains, `new` as that of `domain`. Returns whether that is a change.
fn replace(hosts: &mut Vec<Arc<VirtualHost>>, domain: &str, new: Option<VirtualHost>) -> bool {
    let hasher = RandomState::new();
    match (hosts.binary_search_by(|host| host.domain.as_str().cmp(domain)), new) {
        (Ok(at), Some(new)) if hasher.hash_one(&hosts[at]) == hasher.hash_one(&new) => return false,
        (Ok(at), Some(new)) => hosts[at] = Arc::new(new),
        (Ok(at), None) => _ = hosts.remove(at),
        (Err(at), Some(new)) => hosts.insert(at, Arc::new(new)),
        (Err(_), None) => return false,
    }
    true
}
