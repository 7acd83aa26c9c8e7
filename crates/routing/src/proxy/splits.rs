//! TrafficSplits: reading them, putting them in order, and laying them over a route.

use std::collections::BTreeSet;

use laneway_api::{
    gateway::GatewayRef,
    matching::{RequestMatch, SERVICE},
    meta::{Key, ObjectId, Ref},
    problem::{Problem, Reason, suggest},
    standing::{self, Carrier, SplitSpec, TrafficSplit},
};
use laneway_manifest::Manifests;

use super::{Caller, Route, Target, Topology, Upstream, missing, topology::by_age};
use crate::conditions::Conditions;

/// What splits may make of one match of one rule.
const MOST_ROUTES: usize = 1000;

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

/// The matches that `ruleRefs` name.
pub(super) fn rules(manifests: &Manifests, referrer: &Key, references: &[Ref]) -> Result<Vec<RequestMatch>, Problem> {
    let mut all = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        let key = referrer.sibling(&reference.name);
        let section = reference.section_name.as_ref();
        let refuse = |problem: Problem| problem.because(Reason::RuleNotFound).under(&format!("spec.ruleRefs[{index}]"));
        let id = ObjectId::new(standing::ROUTE_GROUP, &key);
        let matches = &manifests.groups.get(&key).ok_or_else(|| refuse(missing(manifests, &id)))?.spec.matches;
        let named = Vec::from_iter(matches.iter().filter(|one| section.is_none() || one.name.as_ref() == section));
        if named.is_empty() {
            let names = matches.iter().filter_map(|one| one.name.as_deref());
            let remedy = suggest(section.map_or("", |name| name), names, "add it");
            return Err(refuse(Problem::new("sectionName", format!("{id} has no such match"), remedy)));
        }
        all.extend(named.iter().map(|one| one.conditions()));
    }
    Ok(all)
}

/// One way through the splits, for one caller.
struct Division<'a> {
    caller: &'a Caller,
    routes: Vec<Route>,
    problems: &'a mut Vec<Problem>,
}

impl Topology {
    /// Those that have no fault, for each destination in the order in which they are tried.
    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        self.splits.values().flatten()
    }

    /// The oldest go first, so that a newer one that closes a loop is the one that is refused.
    pub(super) fn add_splits(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        for written in by_age(&manifests.splits, SplitSpec::problems) {
            let refusal = self.read_split(manifests, written).and_then(|split| self.add_split(split)).err();
            problems.extend(refusal.map(|problem| problem.of(&written.id())));
        }
    }

    fn read_split(&self, manifests: &Manifests, written: &TrafficSplit) -> Result<Split, Problem> {
        let id = written.id();
        let spec = &written.spec;
        let destination = id.key.sibling(&spec.destination_ref.name);
        let ports = self.service(&destination).map_err(|problem| problem.under("spec.destinationRef"))?.http_ports();
        if ports.is_empty() {
            let message = format!("the Service {destination} has no HTTP port");
            return Err(Problem::new("spec.destinationRef", message, "give one `appProtocol: http`"));
        }
        let mut backends = Vec::new();
        for (index, backend) in spec.backend_refs.iter().enumerate().filter(|(_, backend)| backend.weight() > 0) {
            let name = backend.name.clone();
            let namespace = backend.namespace.clone();
            let port = backend.port;
            let at = |problem: Problem| problem.under(&format!("spec.backendRefs[{index}]"));
            let reference = GatewayRef { group: String::new(), kind: None, name, namespace, port };
            let key = self.permitted(&id, &reference, SERVICE).map_err(at)?;
            let port = port.map(u16::from);
            ports.iter().try_for_each(|called| self.port(&key, port.or(Some(*called))).map(drop)).map_err(at)?;
            if self.leads(&key, &destination) {
                let message = format!("other splits lead from {key} back to {destination}, which makes a loop");
                return Err(at(Problem::new("name", message, "remove one of them").because(Reason::Loop)));
            }
            backends.push((key, port, backend.weight()));
        }
        let matches = rules(manifests, &id.key, &spec.rule_refs)?;
        Ok(Split { id, destination, sources: spec.source_refs.clone(), matches, backends, router: spec.router })
    }

    pub(super) fn leads(&self, from: &Key, to: &Key) -> bool {
        let mut seen = BTreeSet::from([from]);
        let mut open = vec![from];
        while let Some(service) = open.pop() {
            let backends = self.splits.get(service).into_iter().flatten().flat_map(|split| &split.backends);
            open.extend(backends.map(|(backend, ..)| backend).filter(|backend| seen.insert(backend)));
        }
        seen.contains(to)
    }

    fn add_split(&mut self, split: Split) -> Result<(), Problem> {
        let id = split.id.clone();
        let destination = split.destination.clone();
        let splits = self.splits.entry(destination.clone()).or_default();
        splits.push(split);
        splits.sort_by_key(|split| (split.sources.is_empty(), split.matches.is_empty()));
        let mut problems = Vec::new();
        for port in self.service(&destination)?.http_ports().into_iter().take(1) {
            self.calls(&destination, port, &Caller::Anyone, &Default::default(), &mut problems);
        }
        let Some(problem) = problems.into_iter().next() else { return Ok(()) };
        self.splits.entry(destination).or_default().retain(|split| split.id != id);
        Err(Problem { object: None, ..problem })
    }

    /// The splits of a Service that the built-in router carries for this caller.
    pub(super) fn splits_for<'a>(&'a self, service: &Key, caller: &'a Caller) -> impl Iterator<Item = &'a Split> {
        let splits = self.splits.get(service).into_iter().flatten();
        splits.filter(|split| {
            split.router != Some(Carrier::Istio) && caller.is_among(&split.sources, &split.id.key.namespace)
        })
    }

    /// The routes that splits derive from `route`, and then `route` itself.
    pub(super) fn divide(&self, route: Route, caller: &Caller, problems: &mut Vec<Problem>) -> Vec<Route> {
        let mut division = Division { caller, routes: Vec::new(), problems };
        self.divide_into(route, BTreeSet::new(), &mut division);
        division.routes
    }

    /// None of the splits of a `settled` Service takes these requests.
    fn divide_into(&self, route: Route, mut settled: BTreeSet<Key>, division: &mut Division<'_>) {
        let caller = division.caller;
        for service in route.targets.iter().map(|target| &target.upstream.service) {
            for split in self.splits_for(service, caller).filter(|_| !settled.contains(service)) {
                match self.taken_by(split, &route, division) {
                    Ok(taken) => taken.into_iter().for_each(|one| self.divide_into(one, settled.clone(), division)),
                    Err(problem) => division.problems.push(problem.of(&split.id)),
                }
            }
            settled.insert(service.clone());
        }
        division.routes.push(route);
    }

    fn taken_by(&self, split: &Split, route: &Route, division: &Division<'_>) -> Result<Vec<Route>, Problem> {
        let Some(matches) = division.caller.narrow(&split.matches, &split.id.key.namespace) else {
            return Ok(Vec::new());
        };
        let refuse = |field: &str, message: &str, remedy: &str| {
            Problem::new(field, format!("on the way from {}, {message}", route.origin.route), remedy)
        };
        if division.routes.len() >= MOST_ROUTES || route.origin.splits.len() >= 8 {
            let message = format!("splits make more than {MOST_ROUTES} routes, or lead through more than 8 Services");
            return Err(refuse("spec", &message, "use fewer splits or matches"));
        }
        let alternatives = self.narrowed(route, &matches, &split.destination);
        let alternatives =
            alternatives.map_err(|one| refuse("spec.ruleRefs", &one.message, &one.remedy).because(one.reason))?;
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
                let port =
                    self.port(service, port.or(Some(called.port))).map_err(|one| one.under("spec.backendRefs"))?;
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
        Ok(alternatives.into_iter().map(|conditions: Conditions| Route { conditions, ..taken.clone() }).collect())
    }
}
