//! Reading policies, and binding them to their targets.

use std::sync::Arc;

use laneway_api::{
    digest::digest,
    gateway,
    matching::SERVICE,
    meta::{ObjectId, Ref},
    policy::{self, ApiSpec, AuthenticationPolicy, KeySet, LimitSpec, Location, Quota},
    problem::{Problem, Reason, suggest},
    route,
    standing::Carrier,
    text::OperationName,
};
use laneway_manifest::Manifests;

use super::{
    Clients, Issuer, KeySource, Limit,
    bindings::{Bindings, Target},
    policies::{Counted, Fetch, Policies, Tokens, no_api, unknown},
};
use crate::{
    keys::KeyAddress,
    operations::Api,
    proxy::{gateways::Gateways, lookup::valid_by_age, routes::Routes, services::Services},
};

fn issuer(id: &ObjectId, written: &policy::Issuer) -> Issuer {
    // The scheme's name ignores case, and Envoy's prefixes do not.
    let usual = ["Bearer ", "bearer "].map(|prefix| Location {
        header: "authorization".parse().ok(),
        prefix: prefix.parse().ok(),
        ..Location::default()
    });
    let given = || written.jwks.inline.as_deref().and_then(|text| text.parse::<KeySet>().ok()).unwrap_or_default();
    let fetched = KeyAddress::of(&id.key.namespace, written).map(|(address, _)| KeySource::Fetched(address));
    Issuer {
        name: digest(&(id, policy::Issuer { jwks: Default::default(), ..written.clone() })),
        issuer: written.issuer.clone(),
        audiences: written.audiences.clone(),
        locations: if written.token_locations.is_empty() { usual.into() } else { written.token_locations.clone() },
        required: written.required_claims.clone(),
        copies: written.claims_to_headers.clone(),
        keys: fetched.unwrap_or_else(|| KeySource::Given(given())),
        public_keys_only: false,
    }
}

/// The targets of one policy that exist, each with the field that names it.
struct Targets {
    policy: ObjectId,
    all: Vec<(String, Target)>,
}

impl Targets {
    fn bind<T: Clone>(&self, bindings: &mut Bindings<T>, value: Option<T>, problems: &mut Vec<Problem>) {
        for (field, target) in &self.all {
            if let Some(first) = bindings.bind(target, &self.policy, value.clone()) {
                let message = format!("{first} is bound to {} for the same purpose, and comes first", target.0);
                let problem = Problem::new(field, message, "join the two, or bind this one more narrowly");
                problems.push(problem.because(Reason::Conflicted).of(&self.policy));
            }
        }
    }
}

/// Reads policies against the objects that they can target.
pub(in crate::proxy) struct PolicyReader<'a> {
    pub services: &'a Services,
    pub gateways: &'a Gateways,
    pub routes: &'a Routes,
    pub problems: &'a mut Vec<Problem>,
}

impl PolicyReader<'_> {
    pub fn read(mut self, manifests: &Manifests) -> Policies {
        let mut policies = Policies::default();
        for written in valid_by_age(&manifests.api_specs, policy::ApiSpecSpec::problems) {
            self.add_api(&mut policies, written);
        }
        for written in valid_by_age(&manifests.authentications, policy::AuthenticationSpec::problems) {
            self.add_authentication(&mut policies, written);
        }
        for written in valid_by_age(&manifests.quotas, policy::QuotaSpec::problems) {
            self.add_quota(&mut policies, written);
        }
        policies
    }

    fn add_api(&mut self, policies: &mut Policies, written: &ApiSpec) {
        let Some(api) = Api::of(written) else { return };
        for (first, second) in api.twins().into_iter().take(10) {
            let message = format!("no request tells `{second}` from `{first}`, so each counts as the latter");
            let problem = Problem::new("spec", message, "give them different paths or methods");
            self.problems.push(problem.warning().of(&api.id));
        }
        self.targets(&api.id, &written.spec.target_refs).bind(&mut policies.apis, Some(Arc::new(api)), self.problems);
    }

    fn add_authentication(&mut self, policies: &mut Policies, written: &AuthenticationPolicy) {
        let id = written.id();
        let spec = &written.spec;
        let targets = self.targets(&id, &spec.target_refs);
        self.check_names(policies, &targets, "spec.exceptOperations", &spec.except_operations);
        for (index, issuer) in spec.issuers().iter().enumerate() {
            if let Some((address, settings)) = KeyAddress::of(&id.key.namespace, issuer) {
                let field = format!("spec.jwt[{index}].jwks");
                policies.fetches.push(Fetch { address, settings, policy: id.clone(), field });
            }
        }
        if spec.router == Some(Carrier::Istio) {
            if self.services.site.is_local() {
                self.problems.push(Problem::new("spec.router", "local mode has no Istio", "remove it").of(&id));
            }
            return;
        }
        if let Some(peers) = &spec.peers {
            targets.bind(&mut policies.peers, Some(peers.mtls), self.problems);
        }
        if let Some(issuers) = &spec.jwt {
            let issuers = issuers.iter().map(|written| issuer(&id, written)).collect();
            let tokens = Tokens { issuers, except: spec.except_operations.clone() };
            targets.bind(&mut policies.tokens, Some(Arc::new(tokens)), self.problems);
        }
        if let Some(wanted) = &spec.client_certificates {
            let names = wanted.names.clone();
            let subject_header = wanted.subject_to_header.clone();
            let clients = |authorities| Arc::new(Clients { policy: id, authorities, names, subject_header });
            targets.bind(&mut policies.clients, wanted.ca.inline.clone().map(clients), self.problems);
            self.warn_of_plain_listeners(&targets);
        }
    }

    fn warn_of_plain_listeners(&mut self, targets: &Targets) {
        for (field, (gateway, section)) in &targets.all {
            let all = self.gateways.listeners.get(&gateway.key).into_iter().flatten().map(|listener| &listener.written);
            let mut named = all.filter(|listener| section.as_ref().is_none_or(|name| *name == listener.name));
            if let Some(plain) = named.find(|listener| listener.tls.is_none()) {
                let message = format!("the listener `{}` has no TLS, so it will only redirect or refuse", plain.name);
                let problem = Problem::new(field, message, "name an HTTPS listener in `sectionName`");
                self.problems.push(problem.warning().of(&targets.policy));
            }
        }
    }

    fn add_quota(&mut self, policies: &mut Policies, written: &Quota) {
        let id = written.id();
        let mut limits = Vec::<Counted>::new();
        let targets = self.targets(&id, &written.spec.target_refs);
        for (index, spec) in written.spec.limits.iter().enumerate() {
            let LimitSpec { operations, requests, per, by, scope } = spec;
            let field = format!("spec.limits[{index}]");
            self.check_names(policies, &targets, &format!("{field}.operations"), operations);
            if by.as_ref().is_some_and(|by| by.claim.is_some()) && policies.tokens.is_empty() && !targets.all.is_empty()
            {
                let message = "no AuthenticationPolicy verifies a token, so all requests will share one count";
                let problem = Problem::new(format!("{field}.by.claim"), message, "add one with `jwt`");
                self.problems.push(problem.warning().of(&id));
            }
            let name = format!("{}/{}", String::from(id.key.clone()), digest(spec));
            let limit = Arc::new(Limit { name, requests: requests.get(), per: *per, by: by.clone(), scope: *scope });
            if limits.iter().all(|(known, _)| *known != limit) {
                limits.push((limit, operations.clone()));
            }
        }
        targets.bind(&mut policies.quotas, Some(limits.into()), self.problems);
    }

    fn targets(&mut self, policy: &ObjectId, references: &[Ref]) -> Targets {
        let mut all = Vec::new();
        for (index, reference) in references.iter().enumerate() {
            let field = format!("spec.targetRefs[{index}]");
            match self.target(policy, reference) {
                Ok(target) => all.push((field, target)),
                Err(problem) => self.problems.push(problem.because(Reason::TargetNotFound).under(&field).of(policy)),
            }
        }
        Targets { policy: policy.clone(), all }
    }

    fn target(&self, policy: &ObjectId, reference: &Ref) -> Result<Target, Problem> {
        let target = policy::target_of(&policy.key, reference);
        let sections = self.sections(&target).map_err(|mut problem| {
            let exists = |kind: &&str| self.sections(&ObjectId::new(kind, &target.key)).is_ok();
            if reference.kind.is_none()
                && let Some(kind) = [gateway::KIND, route::HTTP, route::GRPC].into_iter().find(exists)
            {
                problem.remedy = format!("add it, or add `kind: {kind}` if you mean that");
            }
            problem
        })?;
        if let Some(name) = &reference.section_name
            && !sections.contains(&name.as_str())
        {
            let remedy = suggest(name, sections, "leave it out");
            return Err(Problem::new("sectionName", format!("{target} has no part of that name"), remedy));
        }
        Ok((target, reference.section_name.clone()))
    }

    /// The names of an object's ports, listeners or rules.
    fn sections(&self, target: &ObjectId) -> Result<Vec<&str>, Problem> {
        let absent =
            || Problem::new("name", format!("the built-in router has no {target}"), "correct the name, or add it");
        Ok(match target.kind.as_str() {
            SERVICE => self.services.get(&target.key)?.ports.iter().flatten().map(|port| port.name.as_str()).collect(),
            gateway::KIND => {
                let listeners = self.gateways.listeners.get(&target.key).ok_or_else(absent)?;
                listeners.iter().map(|listener| listener.written.name.as_str()).collect()
            }
            _ => {
                let route = self.routes.get(target).ok_or_else(absent)?;
                route.rules.iter().filter_map(|rule| rule.name.as_deref()).collect()
            }
        })
    }

    /// Each name must be that of an operation at one of the targets.
    fn check_names(&mut self, policies: &Policies, targets: &Targets, field: &str, names: &[OperationName]) {
        let Some((_, (first_target, _))) = targets.all.first() else { return };
        let serves = |api: &ObjectId, target: &ObjectId| match target.kind.as_str() {
            _ if api == target => true,
            SERVICE => false,
            gateway::KIND => true,
            _ if api.kind == SERVICE => self.routes.rules(target).iter().any(|rule| rule.leads_to(&api.key)),
            _ => api.kind == gateway::KIND,
        };
        let near = policies.apis.all().filter(|api| {
            api.policy.key.namespace == targets.policy.key.namespace
                && targets.all.iter().any(|(_, (target, _))| serves(&api.target, target))
        });
        let apis = Vec::from_iter(near.filter_map(|bound| bound.value.as_ref()));
        for (index, name) in names.iter().enumerate() {
            if apis.iter().all(|api| api.find(name).is_none()) {
                let why = apis.first().and_then(|api| api.name(name).err());
                let problem = why.map_or_else(|| no_api(first_target), unknown);
                self.problems.push(problem.under(&format!("{field}[{index}]")).of(&targets.policy));
            }
        }
    }
}
