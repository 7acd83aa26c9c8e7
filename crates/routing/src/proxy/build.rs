//! From listeners and rules to sockets, hosts and routes in Gateway API's order.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{
    gateway,
    meta::{Key, ObjectId},
    problem::Problem,
    route::Scheme,
};

use super::{
    Caller, Chain, Identity, Listener, Origin, Overlay, Proxy, Route, Socket, Topology, VirtualHost,
    overlay::{Overlays, by_service},
    policy::Scope,
};
use crate::hosts;

struct Building<'a> {
    gateway: &'a Key,
    caller: Caller,
    overlays: &'a Overlays<'a>,
    problems: &'a mut Vec<Problem>,
}

impl Topology {
    /// One proxy for each Gateway. What cannot be laid over a rule is left out, and is a problem.
    pub fn proxies(&self, overlays: &[Overlay], problems: &mut Vec<Problem>) -> Vec<Proxy> {
        let overlays = &by_service(overlays);
        let proxy = |(key, listeners): (&Key, &Vec<Listener>)| {
            self.proxy(
                key,
                listeners,
                &mut Building { gateway: key, caller: Caller::of_gateway(key), overlays, problems },
            )
        };
        self.gateways.iter().map(proxy).collect()
    }

    /// Lays `overlays` afresh over those of a gateway's hosts that lead to the `changed` Services. The lanes that enter by
    /// the gateway must be the same as before.
    pub fn rebuild_hosts(
        &self,
        proxy: &mut Proxy,
        overlays: &[Overlay],
        changed: &BTreeSet<Key>,
        problems: &mut Vec<Problem>,
    ) {
        let gateway = &proxy.owner.key;
        let overlays = &by_service(overlays);
        let building = &mut Building { gateway, caller: Caller::of_gateway(gateway), overlays, problems };
        let is_changed = |host: &&mut Arc<VirtualHost>| {
            !host.misdirected && host.upstreams().any(|upstream| changed.contains(&upstream.service))
        };
        for socket in &mut proxy.sockets {
            let listeners = self.listeners(gateway).unwrap_or_default().iter();
            let sharing =
                Vec::from_iter(listeners.filter(|one| one.is_sound && one.written.port.get() == socket.address.port()));
            for host in socket.chains.iter_mut().flat_map(|chain| &mut chain.hosts).filter(is_changed) {
                let Some(owner) = hosts::best(&sharing, |listener| listener.host(), &host.domain) else { continue };
                let routes = self.ordered_routes(owner, &host.domain, building);
                let host = Arc::make_mut(host);
                host.routes = routes;
                proxy.strict.extend(self.strict_among(host.upstreams()));
            }
        }
    }

    fn proxy(&self, gateway: &Key, listeners: &[Listener], building: &mut Building<'_>) -> Proxy {
        let mut by_port: BTreeMap<u16, Vec<&Listener>> = BTreeMap::new();
        for listener in listeners.iter().filter(|listener| listener.is_sound) {
            by_port.entry(listener.written.port.get()).or_default().push(listener);
        }
        let mut sockets = Vec::new();
        for sharing in by_port.values() {
            let first = sharing[0];
            let mut hosts = |only: Option<&Listener>| self.hosts(sharing, only, building);
            let chains: Vec<Chain> = match first.scheme() {
                Scheme::Http => {
                    vec![Chain { server_name: None, certificates: Vec::new(), clients: None, hosts: hosts(None) }]
                }
                Scheme::Https => (sharing.iter())
                    .map(|listener| Chain {
                        server_name: listener.written.hostname.clone(),
                        certificates: listener.certificates.clone(),
                        clients: self.clients_of(gateway, &listener.written.name),
                        hosts: hosts(Some(listener)),
                    })
                    .collect(),
            };
            let socket = |&address| Socket {
                address,
                field: first.field.clone(),
                scheme: first.scheme(),
                chains: chains.clone(),
            };
            sockets.extend(first.addresses.iter().map(socket));
        }
        let owner = ObjectId::new(gateway::KIND, gateway);
        let identity = Identity::of_gateway(gateway);
        self.with_strict(Proxy {
            owner,
            identity,
            sockets,
            outbound: None,
            inbound: None,
            strict: BTreeSet::new(),
            has_ipv6: false,
        })
    }

    /// A host belongs to the most specific listener on its port, and sees that listener's routes alone.
    fn hosts(
        &self,
        sharing: &[&Listener],
        only: Option<&Listener>,
        building: &mut Building<'_>,
    ) -> Vec<Arc<VirtualHost>> {
        let mut domains: BTreeSet<&str> = sharing.iter().map(|listener| listener.host()).collect();
        for listener in sharing {
            domains
                .extend(listener.attached.keys().filter_map(|pattern| hosts::intersection(pattern, listener.host())));
        }
        // A tag that came by another host or route of the port would go down the lane just the same.
        let routes = BTreeSet::from_iter(sharing.iter().flat_map(|listener| listener.routes()));
        let entries = building.overlays.values().flatten().filter(|overlay| {
            overlay.table.route_refs.iter().any(|reference| routes.contains(&overlay.route(reference)))
        });
        let strips = BTreeSet::from_iter(entries.filter_map(|overlay| Some(overlay.table.entry()?.tag.clone())));
        let strips = Vec::from_iter(strips);
        let host = |domain: &str| {
            let owner = hosts::best(sharing, |listener| listener.host(), domain)?;
            let misdirected = only.is_some_and(|only| only.field != owner.field);
            let routes = if misdirected { Vec::new() } else { self.ordered_routes(owner, domain, building) };
            Some(Arc::new(VirtualHost {
                domain: domain.to_owned(),
                aliases: Vec::new(),
                misdirected,
                strips: strips.clone(),
                routes,
            }))
        };
        domains.into_iter().filter_map(host).collect()
    }

    fn ordered_routes(&self, listener: &Listener, domain: &str, building: &mut Building<'_>) -> Vec<Route> {
        let mut best: BTreeMap<&ObjectId, (bool, usize)> = BTreeMap::new();
        for pattern in hosts::covering(domain) {
            for id in listener.attached.get(&pattern).into_iter().flatten() {
                let known = best.entry(id).or_default();
                *known = hosts::specificity(&pattern).max(*known);
            }
        }
        let mut matches = Vec::new();
        for (id, host) in best {
            let Some(route) = self.routes.get(id) else { continue };
            // Files have no age, and a route without one is the newest.
            let age = (route.created.is_none(), route.created, String::from(id.key.clone()));
            for (index, rule) in route.rules.iter().enumerate() {
                for (conditions, rank) in &rule.matches {
                    matches.push(((Reverse(host), Reverse(*rank), age.clone(), index), id, rule, conditions));
                }
            }
        }
        matches.sort_by(|one, another| one.0.cmp(&another.0));
        let mut routes = Vec::new();
        for ((.., index), id, rule, conditions) in matches {
            let Building { gateway, caller, overlays, problems } = building;
            let scope = Scope {
                listener: Some(((*gateway).clone(), listener.written.name.clone())),
                rule: Some((id.clone(), rule.name.clone())),
                called: rule.targets.iter().map(|one| (one.upstream.service.clone(), one.upstream.port)).collect(),
                ..Scope::default()
            };
            for route in self.derive(Origin::new(id, index), rule, conditions, caller, overlays, problems) {
                routes.extend(self.gateway_routes_with_policies(route, &scope, problems));
            }
        }
        routes
    }
}
