//! From listeners and rules to sockets, hosts and routes in Gateway API's order.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use laneway_api::{
    gateway,
    meta::{Key, ObjectId},
    route::Scheme,
};

use super::{Chain, Origin, Overlay, Proxy, Route, Socket, Topology, VirtualHost, topology::Listener};
use crate::hosts;

/// The overlays that name each route.
type Overlays<'a> = BTreeMap<ObjectId, Vec<&'a Overlay>>;

impl Topology {
    /// One proxy for each Gateway. An entry that cannot be laid over a rule is left out, so check overlays first.
    pub fn proxies(&self, overlays: &[Overlay]) -> Vec<Proxy> {
        let mut by_route = Overlays::new();
        for overlay in overlays {
            let routes: BTreeSet<ObjectId> =
                overlay.table.route_refs.iter().map(|reference| overlay.route(reference)).collect();
            routes.into_iter().for_each(|route| by_route.entry(route).or_default().push(overlay));
        }
        self.gateways.iter().map(|(key, listeners)| self.proxy(key, listeners, &by_route)).collect()
    }

    fn proxy(&self, gateway: &Key, listeners: &[Listener], overlays: &Overlays<'_>) -> Proxy {
        let mut by_port: BTreeMap<u16, Vec<&Listener>> = BTreeMap::new();
        listeners.iter().for_each(|listener| by_port.entry(listener.written.port.get()).or_default().push(listener));
        let mut sockets = Vec::new();
        for sharing in by_port.values() {
            let first = sharing[0];
            let hosts = |only: Option<&Listener>| self.hosts(sharing, only, overlays);
            let chains: Vec<Chain> = match first.scheme() {
                Scheme::Http => vec![Chain { server_name: None, certificates: Vec::new(), hosts: hosts(None) }],
                Scheme::Https => (sharing.iter())
                    .map(|listener| Chain {
                        server_name: listener.written.hostname.clone(),
                        certificates: listener.certificates.clone(),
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
        Proxy { gateway: ObjectId::new(gateway::KIND, gateway), sockets }
    }

    /// A host belongs to the most specific listener on its port, and sees that listener's routes alone.
    fn hosts(&self, sharing: &[&Listener], only: Option<&Listener>, overlays: &Overlays<'_>) -> Vec<VirtualHost> {
        let mut domains: BTreeSet<&str> = sharing.iter().map(|listener| listener.host()).collect();
        for listener in sharing {
            domains.extend(
                listener.attached.iter().filter_map(|(_, pattern)| hosts::intersection(pattern, listener.host())),
            );
        }
        let host = |domain: &str| {
            let owner = hosts::best(sharing, |listener| listener.host(), domain)?;
            let misdirected = only.is_some_and(|only| only.field != owner.field);
            let routes = if misdirected { Vec::new() } else { self.ordered_routes(owner, domain, overlays) };
            Some(VirtualHost { domain: domain.to_owned(), misdirected, routes })
        };
        domains.into_iter().filter_map(host).collect()
    }

    fn ordered_routes(&self, listener: &Listener, domain: &str, overlays: &Overlays<'_>) -> Vec<Route> {
        let mut best: BTreeMap<&ObjectId, (bool, usize)> = BTreeMap::new();
        for (id, pattern) in listener.attached.iter().filter(|(_, pattern)| hosts::covers(pattern, domain)) {
            let known = best.entry(id).or_default();
            *known = hosts::specificity(pattern).max(*known);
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
            let origin = Origin { route: id.clone(), rule: index, release: None };
            routes.extend(self.derive(
                origin,
                rule,
                conditions,
                overlays.get(id).map_or(&[], Vec::as_slice),
                &mut Vec::new(),
            ));
        }
        routes
    }
}
