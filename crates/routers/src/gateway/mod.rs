//! Gateway API's HTTPRoute and GRPCRoute, on Gateways and in meshes.

mod grants;
mod matches;
mod mirror;
mod parents;
mod rank;
mod render;
mod support;
mod view;

use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Router};
use serde_json::Value;

use self::view::{GRANT, GRPC_ROUTE, HTTP_ROUTE};
use crate::{
    backend::{Acceptance, Backend, Descriptor, Unknown},
    backend_list::{BackendList, one_by_default},
    dialect::{Dialect, MILLIONTH, Tagging},
    istio,
    line::{Flow, Line},
    objects::{Around, Objects},
    policy,
    rendered::Rendered,
    resource::Resource,
    split::Split,
    traefik::services,
    weights::Memo,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    backends: &[&Gateway::Http, &Gateway::Grpc],
    resources: &[
        GRANT,
        Resource::read(Kind::GATEWAY_CLASS, "v1", "gatewayclasses"),
        Resource::read(Kind::GATEWAY, "v1", "gateways"),
        HTTP_ROUTE,
        GRPC_ROUTE,
        Resource::read(Kind::SERVICE_PROFILE, "v1alpha2", "serviceprofiles"),
    ],
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    Http,
    Grpc,
}

const WRITES: &str = "Your route; with `canaryRoute`, an overlay";
const SPECIFIED: Dialect = Dialect { finest_mirror: Some(MILLIONTH), ..Dialect::usual(Router::GatewayApi, WRITES) };
const TRAEFIK: Dialect = Dialect { starves: true, carried_traffic: true, ..Dialect::usual(Router::Traefik, WRITES) };
const ENVOY_GATEWAY: Dialect = Dialect { router: Router::EnvoyGateway, ..SPECIFIED };
const LINKERD: Dialect = Dialect::usual(Router::Linkerd, WRITES);

const BACKENDS: BackendList = BackendList {
    list: "backendRefs",
    name: &["name"],
    namespace: |backend, own| {
        let is_service = backend["kind"].text_or(&Kind::SERVICE.name) == Kind::SERVICE.name
            && ["", "core"].contains(&backend["group"].text());
        is_service.then(|| backend["namespace"].text_or(own).to_owned())
    },
    weight: one_by_default,
    largest_weight: 1_000_000,
    most: 16,
};

fn rules(route: &Value) -> &[Value] {
    route["spec"]["rules"].items()
}

impl Backend for Gateway {
    fn kind(&self) -> Kind {
        if *self == Self::Http { Kind::HTTP_ROUTE } else { Kind::GRPC_ROUTE }
    }

    fn dialects(&self) -> &'static [Dialect] {
        match self {
            Self::Http => &[SPECIFIED, ENVOY_GATEWAY, Dialect { finest_mirror: Some(MILLIONTH), ..TRAEFIK }, LINKERD],
            Self::Grpc => &[SPECIFIED, ENVOY_GATEWAY, Dialect { tags: Tagging::ByMatch, ..TRAEFIK }, LINKERD],
        }
    }

    fn routers(&self, route: &Value, objects: &dyn Objects) -> Result<Vec<Router>, Unknown> {
        let routers = parents::of(route).into_iter().map(|parent| parent.router(route, objects));
        let mut routers =
            routers.collect::<Result<Vec<_>, _>>().map_err(|missing| Unknown::Missing(missing, Router::GatewayApi))?;
        routers.sort();
        routers.dedup();
        Ok(if routers.is_empty() { vec![Router::GatewayApi] } else { routers })
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        parents::of(route).iter().flat_map(|parent| parent.hosts(route)).collect()
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        BACKENDS.services(&route.key().namespace, rules(route))
    }

    fn may_reach(&self, route: &Value, service: &Key, objects: &dyn Objects) -> bool {
        !grants::is_needed(route, service) || grants::allow(route, service, objects)
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        let namespace = route.key().namespace;
        let is_covered =
            |rule: &Value| split.takes_in(rule["name"].text()) && !BACKENDS.serving(split, &namespace, rule).is_empty();
        rules(route).iter().enumerate().filter(|(_, rule)| is_covered(rule)).map(|(index, _)| index).collect()
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        let covered: Vec<&Value> =
            self.covered(split, route).into_iter().filter_map(|at| rules(route).get(at)).collect();
        if parents::of(route).iter().all(parents::Parent::is_service) {
            istio::check_waypoint(split, route, around)?;
        }
        support::check(*self, split, route, &covered, around)?;
        policy::check(split, route, &Vec::from_iter(covered.iter().filter_map(|rule| rule["name"].as_str())), around)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(*self, split, route)
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        BACKENDS.strip(split, memo, route.pointer_mut("/spec/rules"));
    }

    fn supporting_objects(&self, split: &Split, route: &Value, around: &Around<'_>) -> Vec<Value> {
        let needed = split.routers.contains(&Router::Traefik) && split.mirrors().next().is_some();
        let mut supporting_objects = if needed { mirror::probe(split, route) } else { Vec::new() };
        supporting_objects.extend(grants::for_canary(split, route, around));
        supporting_objects
    }

    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        let mut lines = Vec::new();
        for (place, hosts) in parents::of(object).iter().flat_map(|parent| parent.places(object, objects)) {
            for (index, rule) in rules(object).iter().enumerate() {
                for matched in matches::read(*self, rule, router == Router::Traefik) {
                    lines.extend(hosts.iter().map(|host| {
                        let standing = rank::Standing { route: object, rule: index, host, hosts: &hosts };
                        Line {
                            object: object.id(),
                            rule: index,
                            place: place.clone(),
                            host: host.clone(),
                            rank: standing.rank(*self, router, &matched.conditions),
                            conditions: matched.conditions.clone(),
                        }
                    }));
                }
            }
        }
        lines
    }

    fn flow(&self, _: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow {
        let rule = &object["spec"]["rules"][rule];
        let mut flow = BACKENDS.flow(rule, |backend| services::follow(backend, &object.key().namespace, objects));
        for mirror in rule["filters"].items().iter().filter_map(|filter| filter.get("requestMirror")) {
            let fraction = &mirror["fraction"];
            let part = fraction["numerator"].as_f64().or(mirror["percent"].as_f64()).unwrap_or(100.0);
            let name = mirror["backendRef"]["name"].text().to_owned();
            flow.mirrors.push((name, part / fraction["denominator"].as_f64().unwrap_or(100.0)));
        }
        flow
    }

    fn acceptance(&self, object: &Value, canary: &str, objects: &dyn Objects) -> Acceptance {
        parents::acceptance(object, canary, objects)
    }
}
