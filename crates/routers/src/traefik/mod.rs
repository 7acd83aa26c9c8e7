//! Traefik's IngressRoute. A second one outranks the user's by `priority`, so theirs is never written.

mod render;
pub mod rule;
pub mod services;
pub mod view;

use laneway_api::{digest::digest, json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Router};
use laneway_routing::{
    condition::{Condition, Subject, Test},
    hosts,
};
use serde_json::Value;

use self::view::{INGRESS_ROUTE, MIDDLEWARE, RouteSpec, Rule, SERVICES, TRAEFIK_SERVICE, TraefikServiceSpec};
use crate::{
    backend::{Backend, Descriptor},
    dialect::{Dialect, MILLIONTH, Tagging},
    line::{Flow, Line, Place, Rank},
    objects::{Around, Objects},
    rendered::Rendered,
    split::{Split, check_templates},
    view::{read, spec},
};

pub const DESCRIPTOR: Descriptor =
    Descriptor { backends: &[&IngressRoute], resources: &[INGRESS_ROUTE, TRAEFIK_SERVICE, MIDDLEWARE] };

pub struct IngressRoute;

impl Backend for IngressRoute {
    fn kind(&self) -> Kind {
        Kind::INGRESS_ROUTE
    }

    fn dialects(&self) -> &'static [Dialect] {
        const TRAEFIK: Dialect = Dialect {
            finest_mirror: Some(MILLIONTH),
            sticky_cookie: true,
            in_place: false,
            tags: Tagging::NoBaggage,
            starves: true,
            carried_traffic: true,
            ..Dialect::usual(Router::Traefik, "An overlay, and TraefikServices")
        };
        &[TRAEFIK]
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        let named = |condition: Condition| match (condition.subject, condition.test) {
            (Subject::Host, Test::Exact(host)) => Some(host),
            _ => None,
        };
        let alternatives = spec::<RouteSpec<'_>>(route).routes.into_iter().flat_map(|rule| rule::read(rule.r#match));
        alternatives.map(|all| all.into_iter().find_map(named).unwrap_or_else(|| hosts::ANY.to_owned())).collect()
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        SERVICES.services(route)
    }

    /// Traefik's rules have no names.
    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        SERVICES.covered(split, route, |_| true)
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        check_templates(split, &["match", "services", "priority", "syntax"])?;
        let covered = Vec::from_iter(self.covered(split, route).into_iter().map(|at| SERVICES.rule(route, at)));
        let has_v2 = covered.iter().any(|rule| read::<Rule<'_>>(rule).is_v2());
        if has_v2 && split.entries.iter().any(|entry| !entry.matches.is_empty()) {
            let message = "a managed route is written in the rule syntax of Traefik 3";
            return Err(Invalid::new(message, "remove `syntax: v2`"));
        }
        let namespace = route.key().namespace;
        let mut sharing = Vec::new();
        for other in around.list(&self.kind(), Some(&namespace)) {
            let is_split = |rule: &&Value| around.named.contains(&other.id()) || SERVICES.of(rule).len() > 1;
            sharing.extend(SERVICES.rules(&other).iter().filter(is_split).cloned());
        }
        let services = around.list(&Kind::TRAEFIK_SERVICE, Some(&namespace));
        sharing.extend(services.iter().filter_map(|service| spec::<TraefikServiceSpec>(service).weighted));
        services::check(split, &namespace, &covered, &sharing)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(split, route, &self.covered(split, route))
    }

    fn lines(&self, _: Router, object: &Value, _: &dyn Objects) -> Vec<Line> {
        let spec: RouteSpec<'_> = spec(object);
        let place = match &spec.parent_refs {
            // Routers below a parent compete with each other alone.
            Some(parents) => Place::named(format!("Traefik, layer {}", digest(parents))),
            None => Place::named("Traefik"),
        };
        let entrances = entrances(&spec);
        let mut lines = Vec::new();
        for (index, rule) in spec.routes.iter().enumerate() {
            for conditions in rule::read(rule.r#match) {
                lines.extend(entrances.iter().map(|entrance| Line {
                    object: object.id(),
                    rule: index,
                    place: place.clone(),
                    host: hosts::ANY.to_owned(),
                    conditions: [&conditions[..], entrance].concat(),
                    rank: Rank::of([rule.priority()]),
                }));
            }
        }
        lines
    }

    fn flow(&self, _: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow {
        let namespace = object.key().namespace;
        SERVICES.flow(SERVICES.rule(object, rule), |backend| services::follow(backend, &namespace, objects))
    }
}

/// The ways by which a request can reach a route: each entry point, with the scheme if that is known.
fn entrances(spec: &RouteSpec<'_>) -> Vec<Vec<Condition>> {
    let mut scheme = Vec::new();
    if spec.tls.is_object() {
        scheme.push(Condition::exact(Subject::Scheme, "https"));
    } else if spec.entry_points.is_empty() && spec.parent_refs.is_none() {
        // Otherwise the entry point or the parent may have TLS of its own.
        scheme.push(Condition::exact(Subject::Scheme, "http"));
    }
    let by = |name: &&str| [&[Condition::exact(Subject::EntryPoint, name)], &scheme[..]].concat();
    if spec.entry_points.is_empty() { vec![scheme] } else { spec.entry_points.iter().map(by).collect() }
}
