//! Traefik's IngressRoute. A second one outranks the user's by `priority`, so theirs is never written.

pub mod rule;
pub mod services;
pub mod view;

use laneway_api::{digest::digest, json::Json, kind::Kind, problem::Invalid, rollout::Router};
use laneway_routing::hosts;
use serde_json::Value;
use services::SERVICES;

use self::view::{INGRESS_ROUTE, MIDDLEWARE, TRAEFIK_SERVICE};
use crate::{
    backend::{Backend, Descriptor},
    condition::{Condition, Subject, Test, overlap},
    dialect::{Dialect, MILLIONTH, Tagging},
    line::{Flow, Line, Place, Rank},
    narrow::alternatives,
    objects::{Around, Objects},
    rendered::{Origin, Rendered},
    split::{Split, check_templates, templated},
};

pub const DESCRIPTOR: Descriptor =
    Descriptor { backends: &[&IngressRoute], resources: &[INGRESS_ROUTE, TRAEFIK_SERVICE, MIDDLEWARE] };

pub struct IngressRoute;

fn rules(route: &Value) -> &[Value] {
    route["spec"]["routes"].items()
}

fn priority(rule: &Value) -> i64 {
    rule["priority"].as_i64().filter(|priority| *priority != 0).unwrap_or(rule["match"].text().len() as i64)
}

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
        let alternatives = rules(route).iter().flat_map(|rule| rule::read(rule["match"].text()));
        alternatives.map(|one| one.into_iter().find_map(named).unwrap_or_else(|| hosts::ANY.to_owned())).collect()
    }

    fn services(&self, route: &Value) -> Vec<laneway_api::meta::Key> {
        SERVICES.services(&route.key().namespace, rules(route))
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        let is_covered = |rule: &Value| !SERVICES.serving(split, &route.key().namespace, rule).is_empty();
        rules(route).iter().enumerate().filter(|(_, rule)| is_covered(rule)).map(|(index, _)| index).collect()
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        check_templates(split, &["match", "services", "priority", "syntax"])?;
        let covered = Vec::from_iter(self.covered(split, route).into_iter().filter_map(|at| rules(route).get(at)));
        if split.entries.iter().any(|entry| !entry.matches.is_empty())
            && covered.iter().any(|rule| rule["syntax"] == "v2")
        {
            return Err(Invalid::new(
                "a managed route is written in the rule syntax of Traefik 3",
                "remove `syntax: v2`",
            ));
        }
        let namespace = route.key().namespace;
        let mut sharing = Vec::new();
        for other in around.list(&self.kind(), Some(&namespace)) {
            let is_split = |rule: &&Value| around.named.contains(&other.id()) || SERVICES.of(rule).len() > 1;
            sharing.extend(rules(&other).iter().filter(is_split).cloned());
        }
        sharing.extend(
            around.list(&Kind::TRAEFIK_SERVICE, Some(&namespace)).iter().map(|one| one["spec"]["weighted"].clone()),
        );
        services::check(split, &namespace, &covered, &sharing)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        let key = split.key_beside(&route.key());
        let mut rendered = Rendered::default();
        let mut written = Vec::<Value>::new();
        let id = INGRESS_ROUTE.object(&key, Value::Null).id();
        for (index, parent) in self.covered(split, route).into_iter().filter_map(|at| Some((at, rules(route).get(at)?)))
        {
            let own = rule::read(parent["match"].text());
            let mut rank = priority(parent);
            for (at, entry) in split.entries.iter().enumerate().rev() {
                let mut added = alternatives(split, entry)?;
                added.retain(|added| overlap(added, added) && own.iter().any(|own| overlap(own, added)));
                if added.is_empty() {
                    continue;
                }
                // The least that wins. A priority of zero would stand for none.
                rank += if rank == -1 { 2 } else { 1 };
                let overtaken = rules(route).iter().filter(|other| {
                    let theirs = || rule::read(other["match"].text());
                    (priority(parent) + 1..=rank).contains(&priority(other))
                        && theirs().iter().any(|theirs| own.iter().any(|own| overlap(own, theirs)))
                });
                if overtaken.clone().any(|other| !reads_alike_in(parent, other)) {
                    let message = format!("rule {} would overtake one in another rule syntax", index + 1);
                    return Err(Invalid::new(message, "remove `syntax: v2`, or set their priorities further apart"));
                }
                let matched =
                    rule::narrowed(parent["match"].text(), &added, overtaken.map(|other| other["match"].text()));
                let mut rule = templated(parent, entry);
                let (services, generated) = services::carry(split, route, entry, &mut rule)?;
                rule.put(&["match"], matched);
                rule.put(&["priority"], rank);
                rule.put(&[SERVICES.list], services);
                // Traefik knows a rule by its match, so of two that are alike only the higher may be written.
                let slot = written.iter().position(|known| known["match"] == rule["match"]).unwrap_or(written.len());
                written.splice(slot..(slot + 1).min(written.len()), [rule]);
                rendered.origins.insert((id.clone(), slot), Origin { rule: index, entry: Some(at) });
                let new = Vec::from_iter(generated.into_iter().filter(|service| !rendered.generated.contains(service)));
                rendered.generated.extend(new);
            }
        }
        if !written.is_empty() {
            let mut spec = route["spec"].clone();
            spec.put(&["routes"], written);
            rendered.generated.push(INGRESS_ROUTE.object(&key, spec));
        }
        Ok(rendered)
    }

    fn lines(&self, _: Router, object: &Value, _: &dyn Objects) -> Vec<Line> {
        let spec = &object["spec"];
        // Routers below a parent compete with each other alone.
        let place = Place::named(
            spec.get("parentRefs")
                .map_or("Traefik".to_owned(), |parents| format!("Traefik, layer {}", digest(parents))),
        );
        // An entry point may have TLS of its own.
        let is_plain = spec["entryPoints"].items().is_empty() && spec["parentRefs"].is_null();
        let scheme = if spec["tls"].is_object() { Some("https") } else { is_plain.then_some("http") };
        let scheme = scheme.map(|scheme| Condition::exact(Subject::Scheme, scheme));
        let entrances =
            spec["entryPoints"].items().iter().map(|name| Some(Condition::exact(Subject::EntryPoint, name.text())));
        let entrances = Vec::from_iter(entrances.chain(spec["entryPoints"].items().is_empty().then_some(None)));
        let mut lines = Vec::new();
        for (index, rule) in rules(object).iter().enumerate() {
            for conditions in rule::read(rule["match"].text()) {
                lines.extend(entrances.iter().map(|entrance| Line {
                    object: object.id(),
                    rule: index,
                    place: place.clone(),
                    host: hosts::ANY.to_owned(),
                    conditions: conditions.iter().chain(entrance).chain(&scheme).cloned().collect(),
                    rank: Rank::of([priority(rule)]),
                }));
            }
        }
        lines
    }

    fn flow(&self, _: Router, object: &Value, rule: usize, objects: &dyn Objects) -> Flow {
        SERVICES.flow(&object["spec"]["routes"][rule], |backend| {
            services::follow(backend, &object.key().namespace, objects)
        })
    }
}

/// Whether the match of `other` can stand in that of `rule`.
fn reads_alike_in(rule: &Value, other: &Value) -> bool {
    const CHANGED_IN_V3: [&str; 5] = [",", "{", "Header", "Query", "Regexp"];
    (rule["syntax"] == "v2") == (other["syntax"] == "v2")
        || !CHANGED_IN_V3.iter().any(|part| other["match"].text().contains(part))
}
