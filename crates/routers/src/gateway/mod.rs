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

use self::view::{BACKENDS, GRANT, GRPC_ROUTE, HTTP_ROUTE, RouteKind, Rule};
use crate::{
    backend::{Acceptance, Backend, Descriptor, Unknown},
    dialect::{Dialect, MILLIONTH, Tagging},
    istio,
    line::{Flow, Line},
    objects::{Around, Objects},
    policy,
    rendered::Rendered,
    resource::Resource,
    split::Split,
    traefik::services,
    view::read,
    weights::Memo,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    backends: &[&RouteKind::Http, &RouteKind::Grpc],
    resources: &[
        GRANT,
        Resource::read(Kind::GATEWAY_CLASS, "v1", "gatewayclasses"),
        Resource::read(Kind::GATEWAY, "v1", "gateways"),
        HTTP_ROUTE,
        GRPC_ROUTE,
        Resource::read(Kind::SERVICE_PROFILE, "v1alpha2", "serviceprofiles"),
    ],
};

const WRITES: &str = "Your route; with `canaryRoute`, an overlay";
const SPECIFIED: Dialect = Dialect { finest_mirror: Some(MILLIONTH), ..Dialect::usual(Router::GatewayApi, WRITES) };
const TRAEFIK: Dialect = Dialect { starves: true, carried_traffic: true, ..Dialect::usual(Router::Traefik, WRITES) };
const ENVOY_GATEWAY: Dialect = Dialect { router: Router::EnvoyGateway, ..SPECIFIED };
const LINKERD: Dialect = Dialect::usual(Router::Linkerd, WRITES);

impl Backend for RouteKind {
    fn kind(&self) -> Kind {
        self.resource().kind
    }

    fn dialects(&self) -> &'static [Dialect] {
        match self {
            Self::Http => &[SPECIFIED, ENVOY_GATEWAY, Dialect { finest_mirror: Some(MILLIONTH), ..TRAEFIK }, LINKERD],
            Self::Grpc => &[SPECIFIED, ENVOY_GATEWAY, Dialect { tags: Tagging::ByMatch, ..TRAEFIK }, LINKERD],
        }
    }

    fn routers(&self, route: &Value, objects: &dyn Objects) -> Result<Vec<Router>, Unknown> {
        let routers = parents::of(route).into_iter().map(|parent| parent.router(objects));
        let mut routers =
            routers.collect::<Result<Vec<_>, _>>().map_err(|missing| Unknown::Missing(missing, Router::GatewayApi))?;
        routers.sort();
        routers.dedup();
        Ok(if routers.is_empty() { vec![Router::GatewayApi] } else { routers })
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        parents::of(route).iter().flat_map(parents::Parent::hosts).collect()
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        BACKENDS.services(route)
    }

    fn may_reach(&self, route: &Value, service: &Key, objects: &dyn Objects) -> bool {
        !grants::is_needed(route, service) || grants::allow(route, service, objects)
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        BACKENDS.covered(split, route, |name| split.takes_in(name))
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        let covered: Vec<Rule<'_>> =
            self.covered(split, route).iter().map(|at| read(BACKENDS.rule(route, *at))).collect();
        if parents::of(route).iter().all(parents::Parent::is_service) {
            istio::check_waypoint(split, route, around)?;
        }
        support::check(*self, split, route, &covered, around)?;
        policy::check(split, route, &Vec::from_iter(covered.iter().filter_map(|rule| rule.name)), around)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(*self, split, route)
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        BACKENDS.strip(split, memo, route);
    }

    fn supporting_objects(&self, split: &Split, route: &Value, around: &Around<'_>) -> Vec<Value> {
        let mut objects = if mirror::is_by_traefik(split) { mirror::probe(split, route) } else { Vec::new() };
        if let Some(grant) = grants::for_canary(split, route, around) {
            objects.push(grant);
        }
        objects
    }

    fn lines(&self, router: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        let mut lines = Vec::new();
        for (place, hosts) in parents::of(object).iter().flat_map(|parent| parent.places(objects)) {
            for (rule, written) in BACKENDS.rules(object).iter().enumerate() {
                for matched in matches::of_rule(*self, written, router == Router::Traefik) {
                    for host in &hosts {
                        let conditions = matched.conditions.clone();
                        let standing = rank::Standing { route: object, rule, host, hosts: &hosts };
                        let rank = standing.rank(*self, router, &conditions);
                        let host = host.clone();
                        lines.push(Line { object: object.id(), rule, place: place.clone(), host, conditions, rank });
                    }
                }
            }
        }
        lines
    }

    fn flow(&self, _: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow {
        let rule = BACKENDS.rule(object, rule);
        let mut flow = BACKENDS.flow(rule, |backend| services::follow(backend, &object.key().namespace, objects));
        for mirror in read::<Rule<'_>>(rule).filters.into_iter().filter_map(|filter| filter.request_mirror) {
            let part = mirror.numerator.or(mirror.percent).unwrap_or(100.0);
            flow.mirrors.push((mirror.service.to_owned(), part / mirror.denominator.unwrap_or(100.0)));
        }
        flow
    }

    fn acceptance(&self, object: &Value, canary: &str, objects: &dyn Objects) -> Acceptance {
        parents::of(object).iter().map(|parent| parent.acceptance(canary, objects)).max().unwrap_or(Acceptance::Silent)
    }
}
