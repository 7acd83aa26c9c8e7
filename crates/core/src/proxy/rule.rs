//! One rule of an HTTPRoute or GRPCRoute, read and checked.

use std::sync::Arc;

use laneway_api::{
    decode::{at_most, decode},
    gateway::GatewayRef,
    meta::Key,
    problem::Problem,
    route::{self, GrpcMatch, HttpMatch},
    text::Name,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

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

impl Rule {
    pub fn read(written: &Value, grpc: bool, resolve: Resolve<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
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
            problems.extend((grpc && given).then(|| Problem::new(field, "a GRPCRoute has no such field", "remove it")));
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
                targets.push(Target { upstream, weight, edits });
            }
        }
        let divisor = targets.iter().map(|target| target.weight).fold(0, num_integer::gcd);
        targets.iter_mut().for_each(|target| target.weight /= divisor);
        Some(Self { written: written.clone(), name: rule.name, matches, behaviour: Arc::new(behaviour), targets })
    }

    /// What a call does where no route is written.
    pub fn straight_to(upstream: Upstream) -> Self {
        let targets = vec![Target { upstream, weight: 1, edits: Arc::default() }];
        Self { written: serde_json::json!({}), name: None, matches: Vec::new(), behaviour: Arc::default(), targets }
    }

    pub fn leads_to(&self, service: &Key) -> bool {
        self.targets.iter().any(|target| target.upstream.service == *service)
    }
}
