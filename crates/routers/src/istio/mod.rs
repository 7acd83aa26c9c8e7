//! Istio's VirtualService. A second one cannot outrank the user's, so generated routes go into it, above theirs.

mod ambient;
mod authentication;
mod delegation;
mod destinations;
mod matches;
mod render;
mod standing;
mod subsets;
mod view;

use std::cmp::Reverse;

pub use ambient::{Mesh, check_waypoint};
pub use authentication::{Guarded, SECURITY_KINDS};
use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Router};
use serde_json::Value;
pub use standing::{mesh_routes, plain_route};
pub use subsets::{Subset, subsets_of, subsets_used};

use self::view::{DESTINATION_RULE, VIRTUAL_SERVICE};
use crate::{
    backend::{Backend, Descriptor},
    backend_list::{BackendList, service_in},
    dialect::{Dialect, Feature, MILLIONTH},
    line::{Flow, Line, Place, Rank, age, full_name, host_points},
    objects::{Around, Objects},
    rendered::Rendered,
    rendering::implied,
    split::{Split, check_templates},
    weights::Memo,
};

pub const DESCRIPTOR: Descriptor =
    Descriptor { backends: &[&VirtualService], resources: &[VIRTUAL_SERVICE, DESTINATION_RULE] };

pub struct VirtualService;

const MESH: &str = "mesh";
const DESTINATIONS: BackendList = BackendList {
    list: "route",
    name: &["destination", "host"],
    namespace: |backend, own| {
        let host = in_full(backend["destination"]["host"].text(), own);
        let namespace = host.split('.').nth(1)?;
        (host == full_name(service_in(&host), namespace)).then(|| namespace.to_owned())
    },
    // A lone destination gets everything, whatever its weight.
    weight: |backend, among| if among == 1 { 1 } else { backend["weight"].as_u64().unwrap_or(0) },
    largest_weight: 1_000_000_000,
    most: usize::MAX,
};

fn rules(route: &Value) -> &[Value] {
    route["spec"]["http"].items()
}

/// Only a name without a dot is short. A cluster's domain can be anything, so the usual one stands for it.
fn in_full(host: &str, namespace: &str) -> String {
    match host.splitn(4, '.').collect::<Vec<_>>()[..] {
        [name] if name != "*" => full_name(name, namespace),
        [name, namespace, "svc", _] => full_name(name, namespace),
        _ => host.to_lowercase(),
    }
}

/// That of a DestinationRule.
pub fn host_of(rule: &Value) -> String {
    in_full(rule["spec"]["host"].text(), &rule.key().namespace)
}

fn hosts(route: &Value) -> Vec<String> {
    route["spec"]["hosts"].items().iter().map(|host| in_full(host.text(), &route.key().namespace)).collect()
}

fn gateways(route: &Value) -> Vec<&str> {
    let listed = Vec::from_iter(route["spec"]["gateways"].items().iter().map(Json::text));
    if listed.is_empty() { vec![MESH] } else { listed }
}

fn place(gateway: &str, namespace: &str) -> Place {
    let (namespace, name) = match (gateway.split_once('/'), gateway.split_once('.')) {
        _ if gateway == MESH => return Place::mesh(),
        (Some((".", name)), _) => (namespace, name),
        (Some(both), _) => both,
        (None, Some((name, rest))) => (service_in(rest), name),
        (None, None) => (namespace, gateway),
    };
    Place::named(format!("Gateway {namespace}/{name}"))
}

fn is_exported_to(route: &Value, namespace: &str) -> bool {
    let listed = route["spec"]["exportTo"].items();
    listed.is_empty()
        || listed.iter().any(|to| to == "*" || to == namespace || to == "." && route.key().namespace == namespace)
}

fn is_for_mesh(route: &Value, host: &str) -> bool {
    gateways(route).contains(&MESH) && hosts(route).iter().any(|own| own == host)
}

impl Backend for VirtualService {
    fn kind(&self) -> Kind {
        Kind::VIRTUAL_SERVICE
    }

    fn dialects(&self) -> &'static [Dialect] {
        use Feature::{Caller, Cookie, Header, Method, Path, Query, Several};
        const ISTIO: Dialect = Dialect {
            finest_mirror: Some(MILLIONTH),
            matches: &[Path, Method, Header, Query, Cookie, Caller, Several],
            ..Dialect::usual(Router::Istio, "Routes above your own, and a DestinationRule")
        };
        &[ISTIO]
    }

    /// With any other that leads to the Service, a missing one is more likely a slip in its name.
    fn implied(&self, key: &Key, service: &str, around: &Around<'_>) -> Option<Value> {
        let host = full_name(service, &key.namespace);
        let split = Split { service: service.to_owned(), ..Split::default() };
        let leads_there =
            |other: &Value| other.key().namespace == key.namespace && !self.covered(&split, other).is_empty();
        let is_named = |other: &Value| around.named.contains(&other.id());
        let taken = |other: &Value| {
            is_for_mesh(other, &host) && is_exported_to(other, &key.namespace) || leads_there(other) && !is_named(other)
        };
        let spec = plain_route(&key.sibling(service))["spec"].take();
        let near = [
            around.on_hosts(&self.kind(), std::slice::from_ref(&host)),
            around.list(&self.kind(), Some(&key.namespace)),
        ];
        (!near.iter().flatten().any(taken)).then(|| implied(VIRTUAL_SERVICE.object(key, spec)))
    }

    fn delegates(&self, route: &Value) -> Vec<Key> {
        rules(route).iter().filter_map(|rule| delegation::delegate_of(route, rule)).collect()
    }

    /// A delegate has those of whichever route names it.
    fn hosts(&self, route: &Value) -> Vec<String> {
        Some(hosts(route)).filter(|own| !own.is_empty()).unwrap_or_else(|| vec![laneway_routing::hosts::ANY.to_owned()])
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        DESTINATIONS.services(&route.key().namespace, rules(route))
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        let namespace = route.key().namespace;
        let is_covered = |rule: &Value| {
            split.takes_in(rule["name"].text()) && !DESTINATIONS.serving(split, &namespace, rule).is_empty()
        };
        rules(route).iter().enumerate().filter(|(_, rule)| is_covered(rule)).map(|(index, _)| index).collect()
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        check_templates(split, &["match", "route", "delegate", "redirect", "directResponse"])?;
        destinations::check(split, route, around)?;
        if gateways(route) == [MESH] && !hosts(route).is_empty() || !split.callers.is_empty() {
            check_waypoint(split, route, around)?;
        }
        let others = self.rivals(route, around);
        let visible = Vec::from_iter(others.iter().filter(|other| is_exported_to(other, &route.key().namespace)));
        // A standing split is for the Service's own name alone.
        let is_meant = |host: &str| split.parts.is_empty() || host == full_name(&split.service, &route.key().namespace);
        for host in hosts(route).iter().filter(|host| is_for_mesh(route, host) && is_meant(host)) {
            if let Some(older) =
                visible.iter().find(|other| is_for_mesh(other, host) && seniority(other) > seniority(route))
            {
                let message = format!("Istio's sidecars go by the older {} for {host}", older.id());
                return Err(Invalid::new(message, "name that one in `routeRefs`, or keep one of the two"));
            }
        }
        let roots = delegation::roots(route, &others);
        let in_mesh = |route: &Value| gateways(route).contains(&MESH);
        let has_callers =
            if hosts(route).is_empty() { roots.iter().any(|(root, _)| in_mesh(root)) } else { in_mesh(route) };
        if !split.callers.is_empty() && !has_callers {
            return Err(Invalid::new(
                "at a gateway, Istio does not know the caller",
                "match on a header, or add `mesh` to `gateways`",
            ));
        }
        delegation::check(split, &self.render(split, route)?, route, &roots)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(split, route)
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        DESTINATIONS.strip(split, memo, route.pointer_mut("/spec/http"));
    }

    fn supporting_objects(&self, split: &Split, route: &Value, around: &Around<'_>) -> Vec<Value> {
        destinations::for_canary(split, route, around)
    }

    fn lines(&self, _: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        let all = if hosts(object).is_empty() { objects.list(&self.kind(), None) } else { Vec::new() };
        let mut roots = Vec::from_iter(delegation::roots(object, &all).into_iter().map(|(root, at)| (root, Some(at))));
        if all.is_empty() {
            roots.push((object, None));
        }
        roots.into_iter().flat_map(|(root, at)| lines_under(root, at, object)).collect()
    }

    fn flow(&self, _: Router, object: &Value, rule: usize, _: &dyn Objects) -> Flow {
        let rule = &object["spec"]["http"][rule];
        let mirror = |mirror: &Value| {
            // Istio cuts a percentage off at millionths.
            let millionths = (mirror["percentage"]["value"].as_f64().unwrap_or(100.0) * 1e4).floor();
            (service_in(mirror["destination"]["host"].text()).to_owned(), millionths / 1e6)
        };
        Flow { mirrors: render::mirrors(rule).iter().map(mirror).collect(), ..DESTINATIONS.flow(rule, |_| None) }
    }
}

/// The lines of `object`, which is `root` itself or the delegate of its rule `at`.
fn lines_under(root: &Value, at: Option<usize>, object: &Value) -> Vec<Line> {
    let outer = matches::of(at.map_or(&Value::Null, |at| &root["spec"]["http"][at]));
    let mut lines: Vec<Line> = Vec::new();
    let mut closed: Vec<Place> = Vec::new();
    for (index, rule) in rules(object).iter().enumerate().filter(|(_, rule)| rule["delegate"].is_null()) {
        let mut ends = Vec::new();
        for (outer, inner) in
            outer.iter().flat_map(|outer| matches::of(rule).into_iter().map(move |inner| (outer, inner)))
        {
            let conditions = [matches::read(outer), matches::read(&inner)].concat();
            let listed =
                [&inner, outer].into_iter().map(|one| one["gateways"].items()).find(|listed| !listed.is_empty());
            for gateway in listed.map_or_else(|| gateways(root), |listed| listed.iter().map(Json::text).collect()) {
                let place = place(gateway, &root.key().namespace);
                let catch_all = matches::is_catch_all(&conditions);
                if closed.contains(&place) {
                    continue;
                }
                // A sidecar takes the oldest object whole. A gateway joins them all, and puts each catch-all last.
                let joined = i64::from(place.is_mesh() || !catch_all);
                lines.extend(hosts(root).into_iter().map(|host| {
                    let points = host_points(&host).into_iter().chain([joined, age(root)]).collect();
                    let position = Reverse(at.map_or(index << 16, |at| (at << 16) + index));
                    let rank = Rank { points, name: Reverse(root.key().into()), position };
                    Line {
                        object: object.id(),
                        rule: index,
                        place: place.clone(),
                        host,
                        conditions: conditions.clone(),
                        rank,
                    }
                }));
                if catch_all {
                    ends.push(place);
                }
            }
        }
        closed.extend(ends);
    }
    lines
}

/// Greater for the one that sidecars go by. Times are whole seconds, and within one Istio goes by name.
fn seniority(route: &Value) -> (i64, Reverse<(String, String)>) {
    let key = route.key();
    (age(route), Reverse((key.name, key.namespace)))
}
