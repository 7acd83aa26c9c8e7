//! TrafficSplits: reading them, putting them in order, and laying them over a route.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    gateway::GatewayRef,
    matching::{RequestMatch, SERVICE},
    meta::{Key, ObjectId, Ref},
    problem::{Problem, Reason},
    standing::{Backend, Carrier, SplitSpec, TrafficSplit},
};
use laneway_manifest::Manifests;

use super::{
    Caller, Route, Target, Upstream,
    grants::Grants,
    lookup::{named_matches, valid_by_age},
    policy::MatchResolver,
    routes::Rule,
    services::Services,
};

/// What splits may make of one match of one rule.
const MOST_ROUTES: usize = 1000;

/// A TrafficSplit that has no fault.
#[derive(Clone, Debug)]
pub struct Split {
    pub id: ObjectId,
    pub destination: Key,
    pub sources: Vec<Ref>,
    /// Alternatives; none means every request.
    pub matches: Vec<RequestMatch>,
    /// Those with any weight, with their port if it is given.
    pub backends: Vec<(Key, Option<u16>, u32)>,
    pub router: Option<Carrier>,
}

/// The splits of each Service, in the order in which they are tried.
#[derive(Clone, Debug, Default)]
pub(super) struct Splits(BTreeMap<Key, Vec<Split>>);

impl Splits {
    /// The oldest go first, so that a newer one that closes a loop is the one that is refused.
    pub fn read(
        manifests: &Manifests,
        grants: &Grants,
        resolver: MatchResolver<'_>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let mut splits = Self::default();
        for written in valid_by_age(&manifests.splits, SplitSpec::problems) {
            let split = splits.resolve(written, manifests, resolver.services, grants);
            if let Err(problem) = split.and_then(|split| splits.add(split, resolver)) {
                problems.push(problem.of(&written.id()));
            }
        }
        splits
    }

    fn resolve(
        &self,
        written: &TrafficSplit,
        manifests: &Manifests,
        services: &Services,
        grants: &Grants,
    ) -> Result<Split, Problem> {
        let id = written.id();
        let spec = &written.spec;
        let destination = id.key.sibling(&spec.destination_ref.name);
        let ports = services.get(&destination).map_err(|problem| problem.under("spec.destinationRef"))?.http_ports();
        if ports.is_empty() {
            let message = format!("the Service {destination} has no HTTP port");
            return Err(Problem::new("spec.destinationRef", message, "give one `appProtocol: http`"));
        }
        let mut backends = Vec::new();
        for (index, backend) in spec.backend_refs.iter().enumerate().filter(|(_, backend)| backend.weight() > 0) {
            let Backend { name, namespace, port, .. } = backend.clone();
            let at = |problem: Problem| problem.under(&format!("spec.backendRefs[{index}]"));
            let reference = GatewayRef { group: String::new(), kind: None, name, namespace, port };
            let key = grants.permitted(&id, &reference, SERVICE).map_err(at)?;
            let port = port.map(u16::from);
            for called in &ports {
                services.port(&key, port.or(Some(*called))).map_err(at)?;
            }
            if self.leads(&key, &destination) {
                let message = format!("other splits lead from {key} back to {destination}, which makes a loop");
                return Err(at(Problem::new("name", message, "remove one of them").because(Reason::Loop)));
            }
            backends.push((key, port, backend.weight()));
        }
        let matches = named_matches(manifests, &id.key, &spec.rule_refs)?;
        Ok(Split { id, destination, sources: spec.source_refs.clone(), matches, backends, router: spec.router })
    }

    /// Whether `from` is `to`, or splits lead from the one to the other.
    pub fn leads(&self, from: &Key, to: &Key) -> bool {
        let mut seen = BTreeSet::from([from]);
        let mut open = vec![from];
        while let Some(service) = open.pop() {
            let backends = self.0.get(service).into_iter().flatten().flat_map(|split| &split.backends);
            open.extend(backends.map(|(backend, ..)| backend).filter(|backend| seen.insert(backend)));
        }
        seen.contains(to)
    }

    /// Adds a split, and takes it out again if calls to its Service can then no longer be divided.
    fn add(&mut self, split: Split, resolver: MatchResolver<'_>) -> Result<(), Problem> {
        let id = split.id.clone();
        let destination = split.destination.clone();
        let splits = self.0.entry(destination.clone()).or_default();
        splits.push(split);
        splits.sort_by_key(|split| (split.sources.is_empty(), split.matches.is_empty()));
        let mut problems = Vec::new();
        if let Some(port) = resolver.services.get(&destination)?.http_ports().first() {
            let (_, calls) = Rule::of_calls(&destination, *port);
            self.divide(calls, &Caller::Anyone, resolver, &mut problems);
        }
        let Some(problem) = problems.into_iter().next() else { return Ok(()) };
        self.0.entry(destination).or_default().retain(|split| split.id != id);
        Err(Problem { object: None, ..problem })
    }

    pub fn all(&self) -> impl Iterator<Item = &Split> {
        self.0.values().flatten()
    }

    /// The splits of a Service that the built-in router carries for this caller.
    pub fn of<'a>(&'a self, service: &Key, caller: &'a Caller) -> impl Iterator<Item = &'a Split> + use<'a> {
        let splits = self.0.get(service).into_iter().flatten();
        let carried = splits.filter(|split| split.router != Some(Carrier::Istio));
        carried.filter(|split| caller.is_among(&split.sources, &split.id.key.namespace))
    }

    /// The routes that splits derive from `route`, and then `route` itself.
    pub fn divide(
        &self,
        route: Route,
        caller: &Caller,
        resolver: MatchResolver<'_>,
        problems: &mut Vec<Problem>,
    ) -> Vec<Route> {
        let mut division = Division { splits: self, resolver, caller, routes: Vec::new(), problems };
        division.divide(route, BTreeSet::new());
        division.routes
    }
}

/// Follows one route through the splits, for one caller.
struct Division<'a> {
    splits: &'a Splits,
    resolver: MatchResolver<'a>,
    caller: &'a Caller,
    routes: Vec<Route>,
    problems: &'a mut Vec<Problem>,
}

impl Division<'_> {
    /// None of the splits of a `settled` Service takes these requests.
    fn divide(&mut self, route: Route, mut settled: BTreeSet<Key>) {
        for service in route.targets.iter().map(|target| &target.upstream.service) {
            if settled.contains(service) {
                continue;
            }
            for split in self.splits.of(service, self.caller) {
                match self.taken_by(split, &route) {
                    Ok(taken) => taken.into_iter().for_each(|route| self.divide(route, settled.clone())),
                    Err(problem) => self.problems.push(problem.of(&split.id)),
                }
            }
            settled.insert(service.clone());
        }
        self.routes.push(route);
    }

    /// The routes for those requests of `route` that the split takes.
    fn taken_by(&self, split: &Split, route: &Route) -> Result<Vec<Route>, Problem> {
        let Some(matches) = self.caller.narrow(&split.matches, &split.id.key.namespace) else { return Ok(Vec::new()) };
        let refuse = |field: &str, message: &str, remedy: &str| {
            Problem::new(field, format!("on the way from {}, {message}", route.origin.route), remedy)
        };
        if self.routes.len() >= MOST_ROUTES || route.origin.splits.len() >= 8 {
            let message = format!("splits make more than {MOST_ROUTES} routes, or lead through more than 8 Services");
            return Err(refuse("spec", &message, "use fewer splits or matches"));
        }
        let alternatives = self.resolver.narrowed(route, &matches, &split.destination);
        let alternatives =
            alternatives.map_err(|why| refuse("spec.ruleRefs", &why.message, &why.remedy).because(why.reason))?;
        let total: u64 = split.backends.iter().map(|(.., weight)| u64::from(*weight)).sum();
        let mut parts: Vec<(Target, u64)> = Vec::new();
        for target in &route.targets {
            let called = &target.upstream;
            let weight = u64::from(target.weight);
            if called.service != split.destination {
                parts.push((target.clone(), weight * total));
                continue;
            }
            for (service, port, share) in &split.backends {
                let port = self.resolver.services.port(service, port.or(Some(called.port)));
                let port = port.map_err(|problem| problem.under("spec.backendRefs"))?;
                let upstream = Upstream { service: service.clone(), port, ..called.clone() };
                parts.push((Target { upstream, ..target.clone() }, weight * u64::from(*share)));
            }
        }
        let divisor = parts.iter().map(|(_, weight)| *weight).fold(0, num_integer::gcd).max(1);
        let sum = parts.iter().fold(0_u64, |sum, (_, weight)| sum.saturating_add(weight / divisor));
        if u32::try_from(sum).is_err() || parts.len() > 256 {
            return Err(refuse("spec.backendRefs", "the shares become too many or too fine", "use smaller weights"));
        }
        let mut taken = route.clone();
        let weighed = |(target, weight): (Target, u64)| Target { weight: (weight / divisor) as u32, ..target };
        taken.targets = parts.into_iter().map(weighed).collect();
        taken.origin.splits.push(split.id.clone());
        Ok(alternatives.into_iter().map(|conditions| Route { conditions, ..taken.clone() }).collect())
    }
}
