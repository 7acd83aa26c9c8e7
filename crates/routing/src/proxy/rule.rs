//! One rule of an HTTPRoute or GRPCRoute, read and checked.

use std::sync::Arc;

use laneway_api::{
    decode::{at_most, decode},
    gateway::GatewayRef,
    json::Json,
    meta::Key,
    problem::{Problem, Reason},
    route::{self, GrpcMatch, HttpMatch},
    text::Name,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Behaviour, Protocol, Target, Upstream, behaviour::Reader};
use crate::conditions::{Conditions, Path, Rank};

#[derive(Clone, Debug)]
pub(super) struct Rule {
    /// What a `routeTemplate` patches.
    pub written: Value,
    pub name: Option<Name>,
    pub matches: Vec<(Conditions, Rank)>,
    pub behaviour: Arc<Behaviour>,
    /// Those with any weight, in the smallest whole numbers.
    pub targets: Vec<Target>,
}

/// Finds the Service and port that a backend names.
pub(super) type Resolve<'a> = &'a dyn Fn(&GatewayRef) -> Result<(Key, u16), Problem>;

fn foreign_filters(rule: &Value) -> Vec<Problem> {
    let backends = rule["backendRefs"].items().iter().enumerate();
    let owners = backends.map(|(index, backend)| (format!("backendRefs[{index}]."), backend));
    let mut problems = Vec::new();
    for (owner, part) in owners.chain([(String::new(), rule)]) {
        for (index, filter) in part["filters"].items().iter().enumerate() {
            let found = ["extensionRef", "externalAuth"].into_iter().find(|field| filter.get(field).is_some());
            problems.extend(found.map(|field| {
                let message = "the built-in router does not carry this filter, so the rule can only answer 500";
                Problem::new(format!("{owner}filters[{index}].{field}"), message, "remove it")
                    .because(Reason::InvalidKind)
            }));
        }
    }
    problems
}

impl Rule {
    pub fn read(written: &Value, grpc: bool, resolve: Resolve<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
        // Such a filter may be what authenticates, so its requests must reach neither a backend nor another rule.
        let known = problems.len();
        let mut closed = json!({});
        problems.extend(foreign_filters(written));
        ["name", "matches"]
            .into_iter()
            .filter_map(|field| Some((field, written.get(field)?)))
            .for_each(|(field, value)| closed.put(&[field], value.clone()));
        let written = if problems.len() > known { &closed } else { written };
        if grpc {
            Self::read_as(written, true, resolve, problems, |one: &GrpcMatch| {
                Conditions::of_grpc(one).map_err(|invalid| invalid.at("method"))
            })
        } else {
            Self::read_as(written, false, resolve, problems, |one: &HttpMatch| {
                let conditions = Conditions::of_http(one);
                let rank = conditions.rank();
                Ok((conditions, rank))
            })
        }
    }

    fn read_as<Match: DeserializeOwned + Default>(
        written: &Value,
        grpc: bool,
        resolve: Resolve<'_>,
        problems: &mut Vec<Problem>,
        ranked: impl Fn(&Match) -> Result<(Conditions, Rank), Problem>,
    ) -> Option<Self> {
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
        let mut matches = Vec::new();
        for (index, one) in rule.matches.iter().enumerate() {
            matches.extend(ranked(one).map_err(|problem| problems.push(problem.under(&format!("matches[{index}]")))));
        }
        let one_prefix = matches!(&matches[..], [(Conditions { path: Path::Prefix(_), pattern: None, .. }, _)]);
        let mut reader = Reader { grpc, one_prefix, resolve, problems };
        let behaviour = reader.rule(&rule.filters, rule.timeouts, rule.retry);
        if behaviour.redirect.is_some() && !rule.backend_refs.is_empty() {
            reader.problems.push(Problem::new(
                "backendRefs",
                "a rule that redirects has no backend",
                "remove one of the two",
            ));
        }
        let mut targets = Vec::new();
        for (index, backend) in rule.backend_refs.iter().enumerate() {
            let field = format!("backendRefs[{index}]");
            let edits = Arc::new(reader.backend(&field, &backend.filters));
            let weight = backend.weight.unwrap_or(1);
            let resolved = resolve(&backend.target()).map_err(|problem| reader.problems.push(problem.under(&field)));
            let upstream =
                resolved.map_or(Upstream::unresolved(), |found| Upstream::new(found, Protocol::of_route(grpc)));
            if weight > 1_000_000 {
                let problem = Problem::new("weight", format!("{weight} is too large"), "use 0 to 1000000");
                reader.problems.push(problem.under(&field));
            } else if weight > 0 {
                targets.push(Target { upstream, weight, edits, tags: Vec::new() });
            }
        }
        let divisor = targets.iter().map(|target| target.weight).fold(0, num_integer::gcd);
        targets.iter_mut().for_each(|target| target.weight /= divisor);
        Some(Self { written: written.clone(), name: rule.name, matches, behaviour: Arc::new(behaviour), targets })
    }

    /// What a call does where no route is written.
    pub fn straight_to(upstream: Upstream) -> Self {
        let targets = vec![Target { upstream, weight: 1, edits: Arc::default(), tags: Vec::new() }];
        Self { written: json!({}), name: None, matches: Vec::new(), behaviour: Arc::default(), targets }
    }

    pub fn leads_to(&self, service: &Key) -> bool {
        self.targets.iter().any(|target| target.upstream.service == *service)
    }
}
