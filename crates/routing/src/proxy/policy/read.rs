//! Reading policies, and binding them to their targets.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::{
    digest::digest,
    gateway,
    json::Json,
    matching::{RequestMatch, SERVICE},
    meta::{Key, ObjectId, Ref},
    policy::{self, AuthenticationPolicy, KeySet, LimitSpec, Location, Mtls, Quota},
    problem::{Invalid, Problem, Reason, suggest},
    route,
    standing::Carrier,
    text::OperationName,
};
use laneway_manifest::Manifests;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Clients, Issuer, KeySource, Limit,
    bindings::{Bindings, Target},
};
use crate::{
    keys::{KeyAddress, KeyFetch, Keys},
    operations::Api,
    proxy::{Topology, topology::by_age},
};

#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub(super) apis: Bindings<Arc<Api>>,
    pub(super) tokens: Bindings<Arc<Tokens>>,
    pub(super) clients: Bindings<Arc<Clients>>,
    pub(super) peers: Bindings<Mtls>,
    pub(super) quotas: Bindings<Arc<[Counted]>>,
    /// Each with the policy and the field that ask for it.
    fetches: Vec<(KeyAddress, KeyFetch, ObjectId, String)>,
}

#[derive(Debug)]
pub(super) struct Tokens {
    pub issuers: Arc<[Issuer]>,
    pub except: Vec<OperationName>,
}

/// A limit, with the operations that it counts; all, if there are none.
pub(super) type Counted = (Arc<Limit>, Vec<OperationName>);

impl Policies {
    pub fn is_empty(&self) -> bool {
        let Self { apis, tokens, clients, peers, quotas, .. } = self;
        apis.is_empty() && tokens.is_empty() && clients.is_empty() && peers.is_empty() && quotas.is_empty()
    }

    /// Whether a request to this object has anything to pass, or an operation to be counted by.
    pub fn concern(&self, id: &ObjectId) -> bool {
        self.apis.concern(id) || self.tokens.concern(id) || self.peers.concern(id) || self.quotas.concern(id)
    }
}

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
        is_abroad: false,
    }
}

/// One policy's targets, each with its field.
type Targets = Vec<(String, Target)>;

fn bind<T: Clone>(
    bindings: &mut Bindings<T>,
    (id, targets): (&ObjectId, &Targets),
    value: Option<T>,
    problems: &mut Vec<Problem>,
) {
    for (field, target) in targets {
        problems.extend(bindings.bind(target, id, value.clone()).map(|first| {
            let message = format!("{first} is bound to {} for the same purpose, and comes first", target.0);
            Problem::new(field, message, "join the two, or bind this one more narrowly")
                .because(Reason::Conflicted)
                .of(id)
        }));
    }
}

impl Topology {
    pub fn add_policies(&mut self, manifests: &Manifests, problems: &mut Vec<Problem>) {
        let mut policies = Policies::default();
        for written in by_age(&manifests.api_specs, policy::ApiSpecSpec::problems) {
            let (id, Some(api)) = (written.id(), Api::of(written)) else { continue };
            problems.extend(api.twins().into_iter().take(10).map(|(first, second)| {
                let message = format!("no request tells `{second}` from `{first}`, so each counts as the latter");
                Problem::new("spec", message, "give them different paths or methods").warning().of(&id)
            }));
            let targets = self.targets(&id, &written.spec.target_refs, problems);
            bind(&mut policies.apis, (&id, &targets), Some(Arc::new(api)), problems);
        }
        for written in by_age(&manifests.authentications, policy::AuthenticationSpec::problems) {
            self.add_authentication(&mut policies, written, problems);
        }
        for written in by_age(&manifests.quotas, policy::QuotaSpec::problems) {
            self.add_quota(&mut policies, written, problems);
        }
        self.policies = policies;
    }

    fn add_authentication(&self, policies: &mut Policies, written: &AuthenticationPolicy, problems: &mut Vec<Problem>) {
        let id = written.id();
        let spec = &written.spec;
        let mut targets = self.targets(&id, &spec.target_refs, problems);
        self.check_names(policies, (&id, &targets), "spec.exceptOperations", &spec.except_operations, problems);
        for (index, issuer) in spec.issuers().iter().enumerate() {
            let fetch = KeyAddress::of(&id.key.namespace, issuer);
            policies.fetches.extend(fetch.map(|(at, how)| (at, how, id.clone(), format!("spec.jwt[{index}].jwks"))));
        }
        if spec.router == Some(Carrier::Istio) {
            if self.is_local() {
                problems.push(Problem::new("spec.router", "local mode has no Istio", "remove it").of(&id));
            }
            targets.clear();
        }
        if let Some(peers) = &spec.peers {
            bind(&mut policies.peers, (&id, &targets), Some(peers.mtls), problems);
        }
        if let Some(issuers) = &spec.jwt {
            let issuers = issuers.iter().map(|one| issuer(&id, one)).collect();
            let tokens = Tokens { issuers, except: spec.except_operations.clone() };
            bind(&mut policies.tokens, (&id, &targets), Some(Arc::new(tokens)), problems);
        }
        if let Some(wanted) = &spec.client_certificates {
            let policy = id.clone();
            let names = wanted.names.clone();
            let subject_header = wanted.subject_to_header.clone();
            let clients =
                wanted.ca.inline.clone().map(|authorities| Clients { policy, authorities, names, subject_header });
            bind(&mut policies.clients, (&id, &targets), clients.map(Arc::new), problems);
            for (field, (gateway, section)) in &targets {
                let listeners = self.gateways.get(&gateway.key).into_iter().flatten().map(|one| &one.written);
                let mut plain =
                    listeners.filter(|one| one.tls.is_none() && section.as_ref().is_none_or(|name| *name == one.name));
                problems.extend(plain.next().map(|listener| {
                    let message =
                        format!("the listener `{}` has no TLS, so it will only redirect or refuse", listener.name);
                    Problem::new(field, message, "name an HTTPS listener in `sectionName`").warning().of(&id)
                }));
            }
        }
    }

    fn add_quota(&self, policies: &mut Policies, written: &Quota, problems: &mut Vec<Problem>) {
        let id = written.id();
        let mut limits = Vec::<Counted>::new();
        let targets = self.targets(&id, &written.spec.target_refs, problems);
        for (index, spec @ LimitSpec { operations, requests, per, by, scope }) in written.spec.limits.iter().enumerate()
        {
            let field = format!("spec.limits[{index}]");
            self.check_names(policies, (&id, &targets), &format!("{field}.operations"), operations, problems);
            if by.as_ref().is_some_and(|by| by.claim.is_some()) && policies.tokens.is_empty() && !targets.is_empty() {
                let message = "no AuthenticationPolicy verifies a token, so all requests will share one count";
                problems
                    .push(Problem::new(format!("{field}.by.claim"), message, "add one with `jwt`").warning().of(&id));
            }
            let name = format!("{}/{}", String::from(id.key.clone()), digest(spec));
            let limit = Arc::new(Limit { name, requests: requests.get(), per: *per, by: by.clone(), scope: *scope });
            if limits.iter().all(|(known, _)| *known != limit) {
                limits.push((limit, operations.clone()));
            }
        }
        bind(&mut policies.quotas, (&id, &targets), Some(limits.into()), problems);
    }

    /// Those that exist.
    fn targets(&self, id: &ObjectId, references: &[Ref], problems: &mut Vec<Problem>) -> Targets {
        let mut targets = Targets::new();
        for (index, reference) in references.iter().enumerate() {
            let field = format!("spec.targetRefs[{index}]");
            let target = policy::target_of(&id.key, reference);
            let found = self.sections(&target).and_then(|sections| match &reference.section_name {
                Some(name) if !sections.contains(&name.as_str()) => {
                    let remedy = suggest(name, sections, "leave it out");
                    Err(Problem::new("sectionName", format!("{target} has no part of that name"), remedy))
                }
                _ => Ok(()),
            });
            match found {
                Ok(()) => targets.push((field, (target, reference.section_name.clone()))),
                Err(mut problem) => {
                    let is_there = |kind: &&str| self.sections(&ObjectId::new(kind, &target.key)).is_ok();
                    let other = [gateway::KIND, route::HTTP, route::GRPC].into_iter().find(is_there);
                    if let Some(kind) = other.filter(|_| reference.kind.is_none() && problem.field == "name") {
                        problem.remedy = format!("add it, or add `kind: {kind}` if you mean that");
                    }
                    problems.push(problem.because(Reason::TargetNotFound).under(&field).of(id));
                }
            }
        }
        targets
    }

    fn sections(&self, target: &ObjectId) -> Result<Vec<&str>, Problem> {
        let found = match target.kind.as_str() {
            SERVICE => Some(self.service(&target.key)?.ports.iter().flatten().map(|port| port.name.as_str()).collect()),
            gateway::KIND => {
                self.gateways.get(&target.key).map(|all| all.iter().map(|one| one.written.name.as_str()).collect())
            }
            _ => self
                .routes
                .get(target)
                .map(|route| route.rules.iter().filter_map(|rule| rule.name.as_deref()).collect()),
        };
        found.ok_or_else(|| {
            Problem::new("name", format!("the built-in router has no {target}"), "correct the name, or add it")
        })
    }

    /// Each name must be that of an operation at one of the targets.
    fn check_names(
        &self,
        policies: &Policies,
        (id, targets): (&ObjectId, &Targets),
        field: &str,
        names: &[OperationName],
        problems: &mut Vec<Problem>,
    ) {
        let serves = |api: &ObjectId, target: &ObjectId| match target.kind.as_str() {
            _ if api == target => true,
            SERVICE => false,
            gateway::KIND => true,
            _ => {
                let mut rules = self.routes.get(target).into_iter().flat_map(|route| &route.rules);
                api.kind == gateway::KIND || api.kind == SERVICE && rules.any(|rule| rule.leads_to(&api.key))
            }
        };
        let near = policies.apis.all().filter(|api| {
            api.policy.key.namespace == id.key.namespace
                && targets.iter().any(|(_, (target, _))| serves(&api.target, target))
        });
        let apis = Vec::from_iter(near.filter_map(|bound| bound.value.as_ref()));
        for (index, name) in names.iter().enumerate().filter(|_| !targets.is_empty()) {
            if apis.iter().all(|api| api.find(name).is_none()) {
                let problem =
                    apis.first().and_then(|api| api.name(name).err()).map_or_else(|| no_api(&targets[0].1.0), unknown);
                problems.push(problem.under(&format!("{field}[{index}]")).of(id));
            }
        }
    }

    /// Makes the targets of a policy that cannot be used refuse, unless an earlier version of it is bound there.
    pub fn close_targets_of(&mut self, object: &Value) {
        let id = object.id();
        let spec = &object["spec"];
        let policies = &mut self.policies;
        for reference in spec["targetRefs"].items().iter().filter_map(|one| Ref::deserialize(one).ok()) {
            let target = (policy::target_of(&id.key, &reference), reference.section_name);
            let for_clients = spec.get("clientCertificates").is_some() && target.0.kind == gateway::KIND;
            if id.kind == policy::API_SPEC && spec["unknownOperations"].text_or("Allow") != "Allow" {
                policies.apis.bind(&target, &id, None);
            } else if id.kind == policy::AUTHENTICATION && spec["router"] != "Istio" {
                for_clients.then(|| policies.clients.bind(&target, &id, None));
                let is_in_force =
                    policies.peers.at(&target).is_some_and(|bound| bound.policy == id) && spec.get("jwt").is_none();
                (spec.get("jwt").is_some() || !for_clients && !is_in_force)
                    .then(|| policies.tokens.bind(&target, &id, None));
            }
        }
    }

    /// The keys that are to be fetched. Of several settings for one address, the most frequent counts.
    pub fn fetches(&self) -> BTreeMap<KeyAddress, KeyFetch> {
        let mut all = Vec::from_iter(self.policies.fetches.iter().map(|(at, how, ..)| (at.clone(), how.clone())));
        all.sort_by_key(|(_, how)| std::cmp::Reverse(how.interval));
        all.into_iter().collect()
    }

    /// The policy that is the first to need these keys.
    pub fn fetcher_of(&self, address: &KeyAddress) -> Option<&ObjectId> {
        self.policies.fetches.iter().find(|(at, ..)| at == address).map(|(_, _, policy, _)| policy)
    }

    /// The same matches without operations, for a router that knows none.
    pub fn spelled_out(&self, matches: &[RequestMatch], service: &Key) -> Result<Vec<RequestMatch>, Problem> {
        let spell = |one: &RequestMatch| match one.operations.is_empty() {
            true => Ok(vec![one.clone()]),
            false => self.api_of(service)?.spelled_out(one).map_err(unknown),
        };
        matches.iter().map(spell).collect::<Result<Vec<_>, _>>().map(|all| all.concat())
    }

    /// An error for each issuer that has no keys, and a warning for each whose keys could not be refreshed.
    pub fn key_problems(&self, keys: &Keys) -> Vec<Problem> {
        let problem = |(address, _, id, field): &(KeyAddress, KeyFetch, ObjectId, String)| {
            let fetched = keys.get(address).cloned().unwrap_or_default();
            let remedy = "check the address and its server; Laneway keeps trying";
            let problem = match (fetched.keys, fetched.failure) {
                (Some(_), None) => return None,
                (Some(_), Some(why)) => {
                    Problem::new(field, format!("the last good keys stay, as no new ones came: {why}"), remedy)
                        .warning()
                }
                (None, Some(why)) => {
                    Problem::new(field, format!("no keys came, so this version can pass no token: {why}"), remedy)
                }
                (None, None) => Problem::new(field, "its keys are being fetched", "wait a moment"),
            };
            Some(problem.because(Reason::KeysUnavailable).of(id))
        };
        self.policies.fetches.iter().filter_map(problem).collect()
    }

    /// The ApiSpec of the whole Service.
    pub fn api_of(&self, service: &Key) -> Result<&Arc<Api>, Problem> {
        let id = ObjectId::new(SERVICE, service);
        self.policies.apis.at(&(id.clone(), None)).and_then(|bound| bound.value.as_ref()).ok_or_else(|| no_api(&id))
    }
}

pub(super) fn no_api(target: &ObjectId) -> Problem {
    let message = format!("no ApiSpec that can be read gives the operations of {target}");
    Problem::new("", message, "bind one to it, or correct the one that is").because(Reason::SourceNotFound)
}

pub(super) fn unknown(operation: Invalid) -> Problem {
    operation.at("").because(Reason::OperationNotFound)
}
