//! The user's HTTPRoutes and GRPCRoutes, with their rules read and checked.

use std::{collections::BTreeMap, sync::Arc};

use derive_more::Deref;
use jiff::Timestamp;
use laneway_api::{
    decode::{at_most, decode, repeated_names},
    json::Json,
    matching::SERVICE,
    meta::{Key, Object, ObjectId},
    problem::{Invalid, Problem, Reason, under},
    route::{self, RouteSpec},
    text::Name,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Behaviour, Origin, Protocol, Route, Target, Upstream,
    behaviour::Reader,
    grants::Grants,
    services::{BackendResolver, Services},
};
use crate::conditions::{Conditions, Path, Rank};

/// The routes that have no fault of their own. A reference that leads nowhere is no such fault.
#[derive(Clone, Debug, Default, Deref)]
pub(super) struct Routes(BTreeMap<ObjectId, UserRoute>);

#[derive(Clone, Debug)]
pub(super) struct UserRoute {
    pub created: Option<Timestamp>,
    pub rules: Vec<Rule>,
}

impl Routes {
    /// Adds the route, unless it has a fault of its own.
    pub fn add(&mut self, route: &Object<RouteSpec>, services: &Services, grants: &Grants) -> Vec<Problem> {
        let id = route.id();
        let written = route.spec.rules.clone().unwrap_or_else(|| vec![json!({})]);
        let mut problems = Vec::from_iter(at_most(16, "spec.hostnames", &route.spec.hostnames));
        let mut rules = Vec::with_capacity(written.len());
        for (index, rule) in written.iter().enumerate() {
            let mut found = Vec::new();
            if let Some(rule) = Rule::read(rule, BackendResolver { route: &id, services, grants }, &mut found) {
                rules.push(rule);
            }
            problems.extend(under(&format!("spec.rules[{index}]"), found));
        }
        let names = written.iter().enumerate().map(|(index, rule)| rule["name"].as_str().ok_or(index));
        problems.extend(repeated_names("spec.rules", "rule", names));
        if route.spec.parent_refs.is_empty() {
            problems.push(Problem::new("spec", "the route is attached to no Gateway", "add `parentRefs`"));
        }
        if problems.iter().all(|problem| !problem.is_error() || problem.reason.is_reference()) {
            self.0.insert(id, UserRoute { created: route.metadata.creation_timestamp, rules });
        }
        problems
    }

    pub fn remove(&mut self, id: &ObjectId) {
        self.0.remove(id);
    }

    /// The rules of a route. One that is not known has none.
    pub fn rules(&self, id: &ObjectId) -> &[Rule] {
        self.0.get(id).map_or(&[], |route| &route.rules)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// What a `routeTemplate` patches, as JSON. A tree would take more memory than all the rest.
    pub written: String,
    pub name: Option<Name>,
    pub matches: Vec<(Conditions, Rank)>,
    pub behaviour: Arc<Behaviour>,
    /// Those with any weight, in the smallest whole numbers.
    pub targets: Vec<Target>,
}

/// The problems of filters that another implementation of Gateway API would carry out.
fn foreign_filters(rule: &Value) -> Vec<Problem> {
    let backends = rule["backendRefs"].items().iter().enumerate();
    let owners = backends.map(|(index, backend)| (format!("backendRefs[{index}]."), backend));
    let mut problems = Vec::new();
    for (owner, part) in owners.chain([(String::new(), rule)]) {
        for (index, filter) in part["filters"].items().iter().enumerate() {
            if let Some(field) = ["extensionRef", "externalAuth"].iter().find(|field| filter.get(field).is_some()) {
                let message = "the built-in router does not carry this filter, so the rule can only answer 500";
                let problem = Problem::new(format!("{owner}filters[{index}].{field}"), message, "remove it");
                problems.push(problem.because(Reason::InvalidKind));
            }
        }
    }
    problems
}

impl Rule {
    pub fn read(written: &Value, backends: BackendResolver<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
        let foreign = foreign_filters(written);
        let mut closed = json!({});
        // Such a filter may be what authenticates, so its requests must reach neither a backend nor another rule.
        for field in ["name", "matches"] {
            if let Some(value) = written.get(field) {
                closed.put(&[field], value.clone());
            }
        }
        let written = if foreign.is_empty() { written } else { &closed };
        problems.extend(foreign);
        if backends.route.kind == route::GRPC {
            Self::read_as(written, backends, problems, Conditions::of_grpc)
        } else {
            Self::read_as(written, backends, problems, |written| {
                let conditions = Conditions::of_http(written);
                let rank = conditions.rank();
                Ok((conditions, rank))
            })
        }
    }

    fn read_as<Match: DeserializeOwned + Default>(
        written: &Value,
        backends: BackendResolver<'_>,
        problems: &mut Vec<Problem>,
        ranked: impl Fn(&Match) -> Result<(Conditions, Rank), Invalid>,
    ) -> Option<Self> {
        let grpc = backends.route.kind == route::GRPC;
        let mut rule: route::Rule<Match> = decode(written).map_err(|found| problems.extend(found)).ok()?;
        problems.extend(at_most(64, "matches", &rule.matches));
        problems.extend(at_most(16, "backendRefs", &rule.backend_refs));
        for (field, given) in [("timeouts", rule.timeouts.is_some()), ("retry", rule.retry.is_some())] {
            if grpc && given {
                problems.push(Problem::new(field, "a GRPCRoute has no such field", "remove it"));
            }
        }
        if rule.matches.is_empty() {
            rule.matches.push(Match::default());
        }
        let mut matches = Vec::with_capacity(rule.matches.len());
        for (index, written) in rule.matches.iter().enumerate() {
            match ranked(written) {
                Ok(read) => matches.push(read),
                Err(invalid) => problems.push(invalid.at(format!("matches[{index}].method"))),
            }
        }
        let one_prefix = matches!(&matches[..], [(Conditions { path: Path::Prefix(_), pattern: None, .. }, _)]);
        let mut reader = Reader { grpc, one_prefix, backends, problems };
        let behaviour = reader.rule(&rule.filters, rule.timeouts, rule.retry);
        if behaviour.redirect.is_some() && !rule.backend_refs.is_empty() {
            reader.refuse("backendRefs", "a rule that redirects has no backend", "remove one of the two");
        }
        let mut targets = Vec::with_capacity(rule.backend_refs.len());
        for (index, backend) in rule.backend_refs.iter().enumerate() {
            let field = format!("backendRefs[{index}]");
            let edits = Arc::new(reader.backend(&field, &backend.filters));
            let weight = backend.weight.unwrap_or(1);
            let upstream = reader.upstream(&field, &backend.target()).unwrap_or_else(Upstream::unresolved);
            if weight > 1_000_000 {
                reader.refuse(format!("{field}.weight"), format!("{weight} is too large"), "use 0 to 1000000");
            } else if weight > 0 {
                targets.push(Target { upstream, weight, edits, tags: Vec::new() });
            }
        }
        let divisor = targets.iter().map(|target| target.weight).fold(0, num_integer::gcd);
        for target in &mut targets {
            target.weight /= divisor;
        }
        Some(Self { written: written.to_string(), name: rule.name, matches, behaviour: Arc::new(behaviour), targets })
    }

    /// The rule and the route of a sidecar's calls to one port of a Service, for which the user writes neither.
    pub fn of_calls(service: &Key, port: u16) -> (Self, Route) {
        let upstream = Upstream::new((service.clone(), port), Protocol::AsCaller);
        let targets = vec![Target { upstream, weight: 1, edits: Arc::default(), tags: Vec::new() }];
        let rule =
            Self { written: "{}".to_owned(), name: None, matches: Vec::new(), behaviour: Arc::default(), targets };
        let route = rule.route(Origin::new(&ObjectId::new(SERVICE, service), 0), &Conditions::default());
        (rule, route)
    }

    /// The route for one of its matches, before any split, release or policy.
    pub fn route(&self, origin: Origin, conditions: &Conditions) -> Route {
        Route {
            origin,
            conditions: conditions.clone(),
            prefix: conditions.path.text().to_owned(),
            behaviour: self.behaviour.clone(),
            targets: self.targets.clone(),
            mirrors: Vec::new(),
            affinity: None,
            route_policy: Arc::default(),
        }
    }

    pub fn leads_to(&self, service: &Key) -> bool {
        self.targets.iter().any(|target| target.upstream.service == *service)
    }
}
