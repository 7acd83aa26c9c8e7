//! Laying the policies over routes and inbound ports. Operations that are treated alike share a route.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{
    matching::SERVICE,
    meta::{Key, ObjectId},
    operations::Operation,
    policy::{self, Mtls},
    problem::Problem,
    text::{OperationName, Token},
};

use super::{
    Clients, Issuer, Limit, Mesh, Policies, Refusal, RequiredToken, RoutePolicy, Scope,
    bindings::{Bound, Target, distinct},
    policies::unknown,
};
use crate::{
    conditions::{Conditions, PathRule},
    operations::Api,
    proxy::{
        Route, Upstream,
        services::{ServicePort, Services},
    },
};

/// Parts of a route's requests, each with what it must pass. The first that matches counts.
type Cases = Vec<(Conditions, RoutePolicy)>;

/// What a policy does to some operations.
enum Effect {
    /// They need not meet the required token of this index.
    Except(usize),
    Count(Arc<Limit>),
}

/// How a route treats the operations of one ApiSpec.
struct OperationRules<'a> {
    api: &'a Bound<Arc<Api>>,
    /// Whether a request that is none of the operations is refused.
    rejects: bool,
    effects: Vec<(&'a [OperationName], Effect)>,
}

/// The indexes of the effects on an operation, and its name if a proxy could not tell it otherwise.
type Class = (BTreeSet<usize>, Option<OperationName>);

impl OperationRules<'_> {
    /// Whether a request's operation decides what it must pass, rather than only how it is counted.
    fn is_enforced(&self) -> bool {
        self.rejects || !self.effects.is_empty()
    }

    /// Divides each case by the class of its operations.
    fn divide(&self, cases: Cases, route: Option<&Route>) -> Result<Cases, Problem> {
        let api = self.api.seen_through(route)?;
        let mut effects_on: BTreeMap<&OperationName, BTreeSet<usize>> = BTreeMap::new();
        for (index, (names, _)) in self.effects.iter().enumerate() {
            for name in names.iter().filter_map(|name| api.find(name)) {
                effects_on.entry(name).or_default().insert(index);
            }
        }
        let class_of = |Operation { name, path, .. }: &Operation| -> Class {
            (effects_on.get(name).cloned().unwrap_or_default(), path.template().is_none().then(|| name.clone()))
        };
        let mut divided = Vec::new();
        for (within, policy) in cases {
            if policy.refusal.is_some() {
                divided.push((within, policy));
                continue;
            }
            for (conditions, (effects, name)) in api.classes(&within, self.rejects, class_of) {
                let Some(both) = within.and(&conditions).map_err(unknown)? else { continue };
                let mut own = policy.clone();
                if name.is_some() && own.api.as_ref() == Some(&api) {
                    own.operation = name;
                }
                for (_, effect) in effects.into_iter().map(|index| &self.effects[index]) {
                    match effect {
                        Effect::Except(index) => own.tokens[*index].is_optional = true,
                        Effect::Count(limit) => push_new(&mut own.limits, limit),
                    }
                }
                divided.push((both, own));
            }
            let rest = if self.rejects { policy.refusing(Refusal::Unknown(api.id.clone())) } else { policy };
            divided.push((within, rest));
        }
        Ok(divided)
    }
}

/// Works out what the policies ask of the requests on a route or an inbound port.
#[derive(Clone, Copy)]
pub(in crate::proxy) struct PolicyBuilder<'a> {
    pub policies: &'a Policies,
    pub services: &'a Services,
    pub mesh: &'a Mesh,
}

impl<'a> PolicyBuilder<'a> {
    /// A gateway checks all that the sidecars behind it would. `scope` is that of the rule which the route derives from.
    pub fn for_gateway(&self, route: Route, scope: &Scope, problems: &mut Vec<Problem>) -> Vec<Route> {
        if route.targets.is_empty() || self.policies.is_empty() {
            return vec![route];
        }
        let scope = Scope {
            reached: self.with_ports_behind(route.targets.iter().map(|target| &target.upstream)),
            mirrored: self.with_ports_behind(route.behaviour.mirrors.iter().map(|mirror| &mirror.upstream)),
            ..scope.clone()
        };
        routes_of(&route, self.divide(&scope, &route.conditions, Some(&route), problems))
    }

    /// A caller's sidecar checks what no sidecar on the other side will. `caller` is its namespace.
    pub fn for_call(&self, route: Route, called: ServicePort, caller: &str, problems: &mut Vec<Problem>) -> Vec<Route> {
        let targets = Vec::from_iter(route.targets.iter().map(|target| target.upstream.service_port()));
        let is_checked_later = targets.iter().all(|target| self.mesh.surely_behind(target).any(|port| *port == called));
        let scope = Scope {
            called: if is_checked_later { Vec::new() } else { vec![called.clone()] },
            counted_later: targets.iter().flat_map(|target| self.mesh.behind(target)).cloned().collect(),
            reached: targets.iter().filter(|to| self.mesh.surely_behind(to).next().is_none()).cloned().collect(),
            caller: Some(caller.to_owned()),
            ..Scope::default()
        };
        if !scope.called.is_empty() || !scope.reached.is_empty() {
            return routes_of(&route, self.divide(&scope, &route.conditions, Some(&route), problems));
        }
        // It is still the caller that counts requests by operation.
        let whole = Scope { called: vec![called], reached: targets, ..Scope::default() };
        let apis = self.policies.apis.winners(self.services, &whole);
        let Some(api) = apis.into_iter().find(|api| api.value.is_some()) else { return vec![route] };
        let policy = RoutePolicy { policies: vec![api.policy.clone()], api: api.value.clone(), ..Default::default() };
        let cases = vec![(route.conditions.clone(), policy)];
        let rules = OperationRules { api, rejects: false, effects: Vec::new() };
        routes_of(&route, rules.divide(cases.clone(), None).unwrap_or(cases))
    }

    /// The cases into which the policies divide the requests `within` a route. An inbound port has no `route`.
    pub fn divide(
        &self,
        scope: &Scope,
        within: &Conditions,
        route: Option<&Route>,
        problems: &mut Vec<Problem>,
    ) -> Cases {
        let (mut policy, by_operation) = self.requirements(scope);
        if let Some(refusal) = policy.refusal.clone() {
            return vec![(within.clone(), policy.refusing(refusal))];
        }
        policy.api = by_operation.first().and_then(|first| first.api.seen_through(route).ok());
        let mut cases = vec![(within.clone(), policy.clone())];
        for rules in &by_operation {
            match rules.divide(cases.clone(), route) {
                Ok(divided) => cases = divided,
                Err(why) => {
                    let id = &rules.api.policy;
                    let place = scope.rule.as_ref().map_or(String::new(), |(route, _)| format!("on {route}, "));
                    let problem = Problem::new("spec.rest", place + &why.message, why.remedy).of(id);
                    if rules.is_enforced() {
                        problems.push(problem);
                        return vec![(within.clone(), policy.refusing(Refusal::Closed(id.clone())))];
                    }
                    problems.push(problem.warning());
                }
            }
        }
        let mut all = Vec::new();
        // Only a gateway normalises paths.
        if scope.listener.is_none() && by_operation.iter().any(OperationRules::is_enforced) {
            all.push((within.with(PathRule::Odd), policy.refusing(Refusal::Ambiguous)));
        }
        for (conditions, mut own) in cases {
            // Some servers drop `;…` from a segment, or decode `%2F`, and would so find another operation. So an
            // exception holds only for paths that have neither.
            if own.tokens.iter().any(|required| required.is_optional) {
                all.push((conditions.with(PathRule::Plain).with(PathRule::NoEncodedSlash), own.clone()));
                for required in &mut own.tokens {
                    required.is_optional = false;
                }
            }
            all.push((conditions, own));
        }
        for (_, own) in &mut all {
            own.tokens = distinct(std::mem::take(&mut own.tokens), |ours, theirs| ours == theirs);
        }
        all
    }

    /// What every request in `scope` must pass, and what depends on its operation.
    fn requirements(&self, scope: &Scope) -> (RoutePolicy, Vec<OperationRules<'a>>) {
        let Self { policies, services, .. } = *self;
        let mut policy = RoutePolicy::default();
        let apis = distinct(policies.apis.winners(services, scope), |ours, theirs| ours.policy == theirs.policy);
        let mut by_operation = Vec::new();
        for &api in &apis {
            policy.note(api);
            let rejects = api.value.as_ref().is_some_and(|api| api.rejects);
            by_operation.push(OperationRules { api, rejects, effects: Vec::new() });
        }
        let mut effects = Vec::new();
        let with_mirrors = Scope { reached: [&scope.reached[..], &scope.mirrored].concat(), ..scope.clone() };
        for bound in policies.tokens.winners(services, &with_mirrors) {
            policy.note(bound);
            let Some(tokens) = bound.value.as_ref().filter(|tokens| !tokens.issuers.is_empty()) else { continue };
            let mut issuers = tokens.issuers.clone();
            if scope.caller.as_ref().is_some_and(|caller| *caller != bound.policy.key.namespace) {
                issuers = issuers.iter().map(|issuer| Issuer { public_keys_only: true, ..issuer.clone() }).collect();
            }
            // With several ApiSpecs, one Service's exception could be another's secret.
            if let [api] = self.apis_meant_by(bound, scope, &apis)[..] {
                effects.push((api, &tokens.except[..], Effect::Except(policy.tokens.len())));
            }
            policy.tokens.push(RequiredToken { policy: bound.policy.clone(), issuers, is_optional: false });
        }
        let later =
            policies.quotas.winners(services, &Scope { called: scope.counted_later.clone(), ..Scope::default() });
        for bound in policies.quotas.winners(services, scope) {
            policy.note(bound);
            let is_counted_later = later.iter().any(|other| other.policy == bound.policy);
            for (limit, names) in bound.value.iter().flat_map(|limits| limits.iter()) {
                let limit = if is_counted_later { for_one_proxy(limit) } else { limit.clone() };
                if names.is_empty() {
                    push_new(&mut policy.limits, &limit);
                }
                for api in self.apis_meant_by(bound, scope, &apis) {
                    effects.push((api, &names[..], Effect::Count(limit.clone())));
                }
            }
        }
        for (api, names, effect) in effects {
            if api.value.is_none() || names.is_empty() {
                continue;
            }
            policy.note(api);
            match by_operation.iter_mut().find(|known| known.api.policy == api.policy) {
                Some(known) => known.effects.push((names, effect)),
                None => by_operation.push(OperationRules { api, rejects: false, effects: vec![(names, effect)] }),
            }
        }
        if let Some(bound) = scope.listener.as_ref().and_then(|listener| policies.clients.at(listener)) {
            policy.note(bound);
            policy.certificate.clone_from(&bound.value);
        }
        for bound in policies.peers.winners(services, scope) {
            policy.note(bound);
        }
        policy.reserved = self.reserved_headers(with_mirrors, &policy.tokens);
        (policy, by_operation)
    }

    /// The ApiSpecs whose operations a policy's names mean: the one at its own target, or else those `in_force` that
    /// are its own tenant's.
    fn apis_meant_by<T>(
        &self,
        bound: &Bound<T>,
        scope: &Scope,
        in_force: &[&'a Bound<Arc<Api>>],
    ) -> Vec<&'a Bound<Arc<Api>>> {
        let ports = scope.called.iter().chain(&scope.reached).chain(&scope.mirrored);
        let mut sections = ports.map(|port| self.services.target_of(port)).chain(scope.rule.clone());
        let target = sections.find(|(id, _)| *id == bound.target).unwrap_or((bound.target.clone(), None));
        let is_of_same_tenant = |api: &&Bound<_>| api.policy.key.namespace == bound.policy.key.namespace;
        match self.policies.apis.at(&target) {
            Some(own) => vec![own],
            None if bound.target.kind == SERVICE => Vec::new(),
            None => in_force.iter().copied().filter(is_of_same_tenant).collect(),
        }
    }

    /// The headers that only a policy may set.
    fn reserved_headers(&self, mut scope: Scope, required: &[RequiredToken]) -> Vec<Token> {
        // The backend trusts its own policy's headers even where a route's policy has taken the place of that one.
        scope.rule = None;
        let trusted = self.policies.tokens.winners(self.services, &scope);
        let trusted = trusted.iter().filter_map(|bound| Some(&bound.value.as_ref()?.issuers));
        let issuers = trusted.chain(required.iter().map(|token| &token.issuers)).flat_map(|all| all.iter());
        let mut headers = BTreeSet::from_iter(issuers.flat_map(|issuer| &issuer.copies).map(|copy| &copy.header));
        // A backend cannot tell by which listener a request came.
        let gateway = scope.listener.as_ref().map(|(gateway, _)| gateway);
        let siblings = self.policies.clients.all().filter(|bound| Some(&bound.target) == gateway);
        headers.extend(siblings.filter_map(|bound| bound.value.as_ref()?.subject_header.as_ref()));
        headers.into_iter().cloned().collect()
    }

    /// The upstreams' ports, and those of other Services that lead to the same sidecars.
    fn with_ports_behind<'u>(&self, upstreams: impl Iterator<Item = &'u Upstream>) -> Vec<ServicePort> {
        let mut ports = BTreeSet::new();
        for port in upstreams.map(Upstream::service_port) {
            ports.extend(self.mesh.behind(&port).cloned());
            ports.insert(port);
        }
        ports.into_iter().collect()
    }

    /// Whether a call to the Service has anything to pass, an operation to be counted by, or a sidecar to reach.
    pub fn concern(&self, service: &Key) -> bool {
        let id = &ObjectId::new(SERVICE, service);
        let Policies { apis, tokens, peers, quotas, .. } = self.policies;
        apis.concern(id) || tokens.concern(id) || peers.concern(id) || quotas.concern(id) || self.mesh.has(service)
    }

    /// Whose certificates a listener asks for.
    pub fn clients_of(&self, listener: &Target) -> Option<Arc<Clients>> {
        self.policies.clients.at(listener)?.value.clone()
    }

    /// Whether the port takes nothing but mutual TLS.
    pub fn is_strict(&self, port: &ServicePort) -> bool {
        self.policies.peers.at(&self.services.target_of(port)).is_some_and(|bound| bound.value == Some(Mtls::Strict))
    }

    pub fn strict_among<'u>(&self, upstreams: impl Iterator<Item = &'u Upstream>) -> BTreeSet<ServicePort> {
        let mut ports = BTreeSet::from_iter(upstreams.map(Upstream::service_port));
        ports.retain(|port| self.is_strict(port));
        ports
    }
}

impl RoutePolicy {
    fn refusing(&self, refusal: Refusal) -> Self {
        Self { policies: self.policies.clone(), refusal: Some(refusal), api: self.api.clone(), ..Self::default() }
    }

    /// Records that a policy applies. One that cannot be used closes the route.
    fn note<T>(&mut self, bound: &Bound<T>) {
        push_new(&mut self.policies, &bound.policy);
        if bound.value.is_none() {
            self.refusal = Some(Refusal::Closed(bound.policy.clone()));
        }
    }
}

fn routes_of(route: &Route, cases: Cases) -> Vec<Route> {
    let with = |(conditions, policy)| Route { conditions, route_policy: Arc::new(policy), ..route.clone() };
    cases.into_iter().map(with).collect()
}

/// A global limit as one that each proxy counts by itself, so that no request uses up the shared count twice.
fn for_one_proxy(limit: &Arc<Limit>) -> Arc<Limit> {
    let own = || Limit { name: format!("{}-caller", limit.name), scope: policy::Scope::Proxy, ..Limit::clone(limit) };
    if limit.scope == policy::Scope::Global { Arc::new(own()) } else { limit.clone() }
}

fn push_new<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
    if !list.contains(item) {
        list.push(item.clone());
    }
}
