//! Gateway API's HTTPRoute and GRPCRoute.

mod backends;
mod matches;
mod parents;
mod rank;
mod render;
mod support;

use laneway_api::{json::Json, kind::Kind, meta::ObjectId, problem::Invalid, rollout::Router};
use serde_json::Value;

use crate::{Backend, Memo, Objects, Rendered, Split, Verdict, line::Line, policy, split::GENERATED};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gateway {
    Http,
    Grpc,
}

fn rules(route: &Value) -> &[Value] {
    route["spec"]["rules"].items()
}

impl Backend for Gateway {
    fn kind(&self) -> Kind {
        if *self == Self::Http { Kind::HTTP_ROUTE } else { Kind::GRPC_ROUTE }
    }

    fn routers(&self, route: &Value, objects: &dyn Objects) -> Result<Vec<Router>, ObjectId> {
        let mut routers = Vec::new();
        for parent in parents::of(route) {
            routers.push(parent.class(objects)?.map_or(Router::GatewayApi, |class| parents::router_of(&class)));
        }
        routers.sort();
        routers.dedup();
        Ok(if routers.is_empty() { vec![self.usual_router()] } else { routers })
    }

    fn usual_router(&self) -> Router {
        Router::GatewayApi
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        let namespace = route.key().namespace;
        let is_covered = |rule: &Value| {
            let name = rule["name"].text();
            // What another release derived from a named rule ends in that name.
            let name = name.split_once('.').filter(|_| name.starts_with(GENERATED)).map_or(name, |(_, parent)| parent);
            (split.sections.is_empty() || split.sections.iter().any(|section| section.as_str() == name))
                && backends::of(rule).iter().any(|backend| backends::serves(backend, &namespace, &split.service))
        };
        rules(route).iter().enumerate().filter(|(_, rule)| is_covered(rule)).map(|(index, _)| index).collect()
    }

    fn admit(&self, split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
        let covered: Vec<&Value> =
            self.covered(split, route).into_iter().filter_map(|at| rules(route).get(at)).collect();
        support::check(*self, split, route, &covered, objects)?;
        policy::check(split, route, &Vec::from_iter(covered.iter().filter_map(|rule| rule["name"].as_str())), objects)
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        render::render(*self, split, route)
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        let Some(rules) = route.pointer_mut("/spec/rules").and_then(Value::as_array_mut) else { return };
        let mark = split.mark();
        rules.retain(|rule| !rule["name"].text().starts_with(&mark));
        for (index, rule) in rules.iter_mut().enumerate() {
            backends::reunite(split, memo, index, rule);
        }
    }

    fn rivals(&self, _: &Value, objects: &dyn Objects) -> Vec<Value> {
        objects.list(&self.kind(), None)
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

    fn verdict(&self, object: &Value, canary: &str) -> Verdict {
        parents::verdict(object, canary)
    }
}
