//! Laying the policies over routes and inbound ports. Operations that are treated alike share a route.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use laneway_api::{
    gateway,
    matching::{RequestMatch, SERVICE},
    meta::{Key, ObjectId},
    operations::Operation,
    policy::{self, Mtls},
    problem::Problem,
    text::{Name, OperationName},
};

use super::{
    Clients, Issuer, Limit, Refusal, RequiredToken, RoutePolicy, Scope,
    bindings::Bound,
    mesh::ServicePort,
    read::{no_api, unknown},
};
use crate::{
    conditions::{Conditions, PathRule},
    operations::Api,
    proxy::{ANY_PORT, PathEdit, Route, Topology, Upstream},
};

/// The prefix that a rule matches, and what it makes of the path.
type Rewrite<'a> = (&'a str, Option<&'a PathEdit>);
pub type WithPolicies = Vec<(Conditions, Arc<RoutePolicy>)>;

/// What a policy does to some operations.
enum Effect {
    /// They need not meet the required token of this index.
    Except(usize),
    Count(Arc<Limit>),
}

/// One ApiSpec's say in a route.
struct Sorting<'a> {
    bound: &'a Bound<Arc<Api>>,
    rejects: bool,
    effects: Vec<(&'a [OperationName], Effect)>,
}

/// The indexes of the effects on an operation, and its name if a proxy could not tell it otherwise.
type Class = (BTreeSet<usize>, Option<OperationName>);

fn served(upstream: &Upstream) -> ServicePort {
    (upstream.service.clone(), upstream.port)
}

fn distinct<T, K: PartialEq>(all: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    all.into_iter().fold(Vec::new(), |mut kept, one| {
        if kept.iter().all(|known| key(known) != key(&one)) {
            kept.push(one);
        }
        kept
    })
}

/// A request must not use up a shared count twice.
fn for_one_proxy(limit: &Arc<Limit>) -> Arc<Limit> {
    let own = || Limit { name: format!("{}-caller", limit.name), scope: policy::Scope::Proxy, ..Limit::clone(limit) };
    if limit.scope == policy::Scope::Global { Arc::new(own()) } else { limit.clone() }
}

fn seen_through(bound: &Bound<Arc<Api>>, (prefix, edit): Rewrite<'_>) -> Result<Arc<Api>, Problem> {
    let api = bound.value.as_ref().ok_or_else(|| no_api(&bound.target))?;
    // A Service's ApiSpec has the paths that the Service gets.
    api.behind(prefix, edit.filter(|_| bound.target.kind == SERVICE)).map_err(unknown)
}

impl RoutePolicy {
    fn refusing(&self, refusal: Refusal) -> Self {
        Self { policies: self.policies.clone(), refusal: Some(refusal), api: self.api.clone(), ..Self::default() }
    }

    fn note<T>(&mut self, bound: &Bound<T>) {
        if !self.policies.contains(&bound.policy) {
            self.policies.push(bound.policy.clone());
        }
        if bound.value.is_none() {
            self.refusal = Some(Refusal::Closed(bound.policy.clone()));
        }
    }
}

impl Sorting<'_> {
    fn sort(
        &self,
        ways: Vec<(Conditions, RoutePolicy)>,
        rewrite: Rewrite<'_>,
    ) -> Result<Vec<(Conditions, RoutePolicy)>, Problem> {
        let api = seen_through(self.bound, rewrite)?;
        let mut marks: BTreeMap<&OperationName, BTreeSet<usize>> = BTreeMap::new();
        for (index, (names, _)) in self.effects.iter().enumerate() {
            names
                .iter()
                .filter_map(|name| api.find(name))
                .for_each(|name| _ = marks.entry(name).or_default().insert(index));
        }
        let class_of = |one: &Operation| -> Class {
            (marks.get(&one.name).cloned().unwrap_or_default(), one.path.template().is_none().then(|| one.name.clone()))
        };
        let mut sorted = Vec::new();
        for (within, route_policy) in ways {
            let classes =
                if route_policy.refusal.is_some() { Vec::new() } else { api.classes(&within, self.rejects, class_of) };
            for (conditions, (effects, name)) in classes {
                let mut own = route_policy.clone();
                own.operation = name.filter(|_| own.api.as_ref() == Some(&api)).or(own.operation);
                for (_, effect) in effects.into_iter().map(|index| &self.effects[index]) {
                    match effect {
                        Effect::Except(index) => own.tokens[*index].is_optional = true,
                        Effect::Count(limit) => own.limits.extend((!own.limits.contains(limit)).then(|| limit.clone())),
                    }
                }
                sorted.extend(within.and(&conditions).map_err(unknown)?.map(|conditions| (conditions, own)));
            }
            let rejected = (self.rejects && route_policy.refusal.is_none())
                .then(|| route_policy.refusing(Refusal::Unknown(api.id.clone())));
            sorted.push((within, rejected.unwrap_or(route_policy)));
        }
        Ok(sorted)
    }
}

impl Topology {
    /// What every request must pass, whatever its operation, and what depends on that.
    fn required_tokens(&self, scope: &Scope) -> (RoutePolicy, Vec<Sorting<'_>>) {
        let policies = &self.policies;
        let mut route_policy = RoutePolicy::default();
        let apis = distinct(policies.apis.winners(self, scope), |bound| bound.policy.clone());
        apis.iter().for_each(|bound| route_policy.note(bound));
        let rejects = |bound: &Bound<Arc<Api>>| bound.value.as_ref().is_some_and(|api| api.rejects);
        let mut sortings =
            Vec::from_iter(apis.iter().map(|bound| Sorting { bound, rejects: rejects(bound), effects: Vec::new() }));
        // A policy's names mean what its own tenant says they mean.
        let apis_of = |policy: &ObjectId, target: &ObjectId| {
            let mut sections =
                scope.called.iter().chain(&scope.reached).chain(&scope.mirrored).map(|one| self.target_of(one));
            let at = sections.find(|(id, _)| id == target).or(scope.rule.clone().filter(|(id, _)| id == target));
            let own = policies.apis.at(&at.unwrap_or((target.clone(), None)));
            let others = apis
                .iter()
                .copied()
                .filter(|api| target.kind != SERVICE && api.policy.key.namespace == policy.key.namespace);
            own.map_or_else(|| Vec::from_iter(others), |own| vec![own])
        };
        let mut effects = Vec::new();
        let copied = Scope { reached: [&scope.reached[..], &scope.mirrored].concat(), ..scope.clone() };
        for bound in policies.tokens.winners(self, &copied) {
            route_policy.note(bound);
            let Some(tokens) = bound.value.as_ref().filter(|tokens| !tokens.issuers.is_empty()) else { continue };
            let issuers = match scope.caller.as_ref().is_some_and(|caller| *caller != bound.policy.key.namespace) {
                true => tokens.issuers.iter().map(|one| Issuer { is_abroad: true, ..one.clone() }).collect(),
                false => tokens.issuers.clone(),
            };
            let index = route_policy.tokens.len();
            let apis = apis_of(&bound.policy, &bound.target);
            route_policy.tokens.push(RequiredToken { policy: bound.policy.clone(), issuers, is_optional: false });
            // With several ApiSpecs, one Service's exception could be another's secret.
            effects.extend(
                apis.iter().filter(|_| apis.len() == 1).map(|api| (*api, &tokens.except[..], Effect::Except(index))),
            );
        }
        let later = policies.quotas.winners(self, &Scope { called: scope.counted_later.clone(), ..Scope::default() });
        for bound in policies.quotas.winners(self, scope) {
            route_policy.note(bound);
            let is_counted_later = later.iter().any(|one| one.policy == bound.policy);
            for (limit, names) in bound.value.iter().flat_map(|limits| limits.iter()) {
                let limit = if is_counted_later { for_one_proxy(limit) } else { limit.clone() };
                if names.is_empty() && !route_policy.limits.contains(&limit) {
                    route_policy.limits.push(limit.clone());
                }
                let apis = apis_of(&bound.policy, &bound.target).into_iter();
                effects.extend(apis.map(|api| (api, &names[..], Effect::Count(limit.clone()))));
            }
        }
        for (bound, names, effect) in
            effects.into_iter().filter(|(api, names, _)| api.value.is_some() && !names.is_empty())
        {
            route_policy.note(bound);
            match sortings.iter_mut().find(|known| known.bound.policy == bound.policy) {
                Some(known) => known.effects.push((names, effect)),
                None => sortings.push(Sorting { bound, rejects: false, effects: vec![(names, effect)] }),
            }
        }
        if let Some(bound) = scope.listener.as_ref().and_then(|(gateway, name)| self.clients_at(gateway, name)) {
            route_policy.note(bound);
            route_policy.certificate.clone_from(&bound.value);
        }
        policies.peers.winners(self, scope).into_iter().for_each(|bound| route_policy.note(bound));
        // The backend trusts these headers even where a more specific policy has taken the place of its own.
        let trusting = policies.tokens.winners(self, &Scope { rule: None, ..copied });
        let issuers = trusting.iter().filter_map(|bound| Some(&bound.value.as_ref()?.issuers));
        let issuers =
            issuers.chain(route_policy.tokens.iter().map(|required| &required.issuers)).flat_map(|all| all.iter());
        let mut headers =
            BTreeSet::from_iter(issuers.flat_map(|issuer| &issuer.copies).map(|copy| copy.header.clone()));
        // A backend cannot tell by which listener a request came.
        let gateway = scope.listener.as_ref().map(|(key, _)| ObjectId::new(gateway::KIND, key));
        let siblings = policies.clients.all().filter(|bound| Some(&bound.target) == gateway.as_ref());
        headers.extend(siblings.filter_map(|bound| bound.value.as_ref()?.subject_header.clone()));
        route_policy.reserved = headers.into_iter().collect();
        (route_policy, sortings)
    }

    /// The ways into which the policies divide the requests `within` a route. The first that matches counts.
    pub(in crate::proxy) fn with_policies(
        &self,
        scope: &Scope,
        within: &Conditions,
        rewrite: Rewrite<'_>,
        problems: &mut Vec<Problem>,
    ) -> WithPolicies {
        let (mut route_policy, sortings) = self.required_tokens(scope);
        if let Some(refusal) = route_policy.refusal.clone() {
            return vec![(within.clone(), Arc::new(route_policy.refusing(refusal)))];
        }
        route_policy.api = sortings.first().and_then(|first| seen_through(first.bound, rewrite).ok());
        let mut ways = vec![(within.clone(), route_policy.clone())];
        for sorting in &sortings {
            let id = &sorting.bound.policy;
            let is_vital = sorting.rejects || !sorting.effects.is_empty();
            match sorting.sort(ways.clone(), rewrite) {
                Ok(sorted) => ways = sorted,
                Err(why) => {
                    let place = scope.rule.as_ref().map_or(String::new(), |(route, _)| format!("on {route}, "));
                    let problem = Problem::new("spec.rest", place + &why.message, why.remedy).of(id);
                    problems.push(if is_vital { problem } else { problem.warning() });
                    if is_vital {
                        return vec![(within.clone(), Arc::new(route_policy.refusing(Refusal::Closed(id.clone()))))];
                    }
                }
            }
        }
        // Only a gateway normalises paths.
        let is_open_to_spelling =
            scope.listener.is_none() && sortings.iter().any(|one| one.rejects || !one.effects.is_empty());
        let odd = is_open_to_spelling.then(|| (within.with(PathRule::Odd), route_policy.refusing(Refusal::Ambiguous)));
        let each = odd.into_iter().chain(ways).flat_map(|(conditions, own)| {
            // Some servers drop `;…` from a segment, or decode `%2F`, and would so find another operation.
            let lenient = own
                .tokens
                .iter()
                .any(|required| required.is_optional)
                .then(|| (conditions.with(PathRule::Plain).with(PathRule::NoEncodedSlash), own.clone()));
            let tokens =
                own.tokens.iter().map(|required| RequiredToken { is_optional: false, ..required.clone() }).collect();
            lenient.into_iter().chain([(conditions, RoutePolicy { tokens, ..own })])
        });
        let tidy = |own: RoutePolicy| RoutePolicy { tokens: distinct(own.tokens, RequiredToken::clone), ..own };
        each.map(|(conditions, own)| (conditions, Arc::new(tidy(own)))).collect()
    }

    fn route_with_policies(&self, route: Route, scope: &Scope, problems: &mut Vec<Problem>) -> Vec<Route> {
        let rewrite = (route.prefix.as_str(), route.behaviour.rewrite_path.as_ref());
        let ways = self.with_policies(scope, &route.conditions, rewrite, problems).into_iter();
        ways.map(|(conditions, route_policy)| Route { conditions, route_policy, ..route.clone() }).collect()
    }

    fn and_behind(&self, upstreams: impl Iterator<Item = ServicePort>) -> Vec<ServicePort> {
        let each = upstreams.flat_map(|one| Vec::from_iter(self.mesh.behind(&one).cloned()).into_iter().chain([one]));
        BTreeSet::from_iter(each).into_iter().collect()
    }

    /// A gateway checks all that the sidecars behind it would. `scope` is that of the rule which the route derives from.
    pub(in crate::proxy) fn gateway_routes_with_policies(
        &self,
        route: Route,
        scope: &Scope,
        problems: &mut Vec<Problem>,
    ) -> Vec<Route> {
        if route.targets.is_empty() || self.policies.is_empty() {
            return vec![route];
        }
        let scope = Scope {
            reached: self.and_behind(route.targets.iter().map(|target| served(&target.upstream))),
            mirrored: self.and_behind(route.behaviour.mirrors.iter().map(|mirror| served(&mirror.upstream))),
            ..scope.clone()
        };
        self.route_with_policies(route, &scope, problems)
    }

    /// A caller's sidecar checks what no sidecar on the other side will.
    pub(in crate::proxy) fn call_with_policies(
        &self,
        mut route: Route,
        called: ServicePort,
        caller: &Key,
        problems: &mut Vec<Problem>,
    ) -> Vec<Route> {
        let targets = Vec::from_iter(route.targets.iter().map(|target| served(&target.upstream)));
        let is_checked = targets.iter().all(|target| self.mesh.surely_behind(target).any(|one| *one == called));
        let whole = Scope { called: vec![called], reached: targets.clone(), ..Scope::default() };
        let scope = Scope {
            called: whole.called.iter().filter(|_| !is_checked).cloned().collect(),
            counted_later: targets.iter().flat_map(|target| self.mesh.behind(target)).cloned().collect(),
            reached: targets.into_iter().filter(|target| self.mesh.surely_behind(target).next().is_none()).collect(),
            caller: Some(caller.namespace.clone()),
            ..Scope::default()
        };
        if !scope.called.is_empty() || !scope.reached.is_empty() {
            return self.route_with_policies(route, &scope, problems);
        }
        // It is still the caller that counts requests by operation.
        let Some(bound) = self.policies.apis.winners(self, &whole).into_iter().find(|bound| bound.value.is_some())
        else {
            return vec![route];
        };
        let route_policy =
            RoutePolicy { policies: vec![bound.policy.clone()], api: bound.value.clone(), ..RoutePolicy::default() };
        let ways = vec![(std::mem::take(&mut route.conditions), route_policy)];
        let sorted =
            Sorting { bound, rejects: false, effects: Vec::new() }.sort(ways.clone(), ("", None)).unwrap_or(ways);
        sorted
            .into_iter()
            .map(|(conditions, own)| Route { conditions, route_policy: Arc::new(own), ..route.clone() })
            .collect()
    }

    fn clients_at(&self, gateway: &Key, listener: &Name) -> Option<&Bound<Arc<Clients>>> {
        self.policies.clients.at(&(ObjectId::new(gateway::KIND, gateway), Some(listener.clone())))
    }

    /// Whose certificates a listener asks for.
    pub(in crate::proxy) fn clients_of(&self, gateway: &Key, listener: &Name) -> Option<Arc<Clients>> {
        self.clients_at(gateway, listener)?.value.clone()
    }

    /// Whether it takes nothing but mutual TLS.
    pub(in crate::proxy) fn is_strict(&self, served: &ServicePort) -> bool {
        self.policies.peers.at(&self.target_of(served)).is_some_and(|bound| bound.value == Some(Mtls::Strict))
    }

    /// The conditions that a match stands for, on a route to `service`, or else at that Service's sidecar.
    pub(in crate::proxy) fn alternatives(
        &self,
        written: &RequestMatch,
        service: &Key,
        route: Option<&Route>,
    ) -> Result<Vec<Conditions>, Problem> {
        let own = Conditions::from(written);
        if written.operations.is_empty() {
            return Ok(vec![own]);
        }
        let mut targets = route.iter().flat_map(|route| &route.targets).map(|target| served(&target.upstream));
        let target = self.target_of(&targets.find(|(key, _)| key == service).unwrap_or((service.clone(), ANY_PORT)));
        let rule = route.map(|route| {
            let rule = self.routes.get(&route.origin.route).and_then(|user| user.rules.get(route.origin.rule));
            (route.origin.route.clone(), rule.and_then(|rule| rule.name.clone()))
        });
        let bound = [Some(&target), rule.as_ref()].into_iter().flatten().find_map(|one| self.policies.apis.at(one));
        let rewrite = route.map_or(("", None), |route| (route.prefix.as_str(), route.behaviour.rewrite_path.as_ref()));
        let api = bound.ok_or_else(|| no_api(&target.0)).and_then(|bound| seen_through(bound, rewrite));
        let named = api?.conditions(&written.operations).map_err(unknown)?;
        named.iter().filter_map(|one| one.and(&own).map_err(unknown).transpose()).collect()
    }

    /// A route's conditions together with each of `matches`; alone if there are none.
    pub(in crate::proxy) fn narrowed(
        &self,
        route: &Route,
        matches: &[RequestMatch],
        service: &Key,
    ) -> Result<Vec<Conditions>, Problem> {
        let mut all = Vec::from_iter(matches.is_empty().then(|| route.conditions.clone()));
        for written in matches {
            for alternative in self.alternatives(written, service, Some(route))? {
                all.extend(route.conditions.and(&alternative).map_err(|invalid| invalid.at(""))?);
            }
        }
        Ok(all)
    }
}
