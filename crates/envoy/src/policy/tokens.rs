//! Verifying tokens. Laneway sends the keys: Envoy would forget those that it had fetched at each change.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::{digest::digest, meta::ObjectId, policy::Location, text::HeaderValue};
use laneway_routing::{
    keys::Keys,
    proxy::{Issuer, RequiredToken, RoutePolicy},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pb::http::jwt_authn::v3::{
    JwtAuthentication, JwtCacheConfig, JwtHeader, JwtProvider, JwtRequirement, JwtRequirementAndList,
    JwtRequirementOrList, PerRouteConfig, jwt_provider::JwksSourceSpecifier, jwt_requirement::RequiresType,
    per_route_config::RequirementSpecifier,
};
use crate::wire::inline;

/// Envoy refuses a set in which it can use no key, and with it every tenant's. This one is always usable, and nobody
/// has its private half: its bytes are a sentence.
const INERT_KEY: &str = "TGFuZXdheTogbm9ib2R5IGhhcyB0aGlzIHNlY3JldC4";
const CLOCK_SKEW_SECONDS: u32 = 5;

/// The tokens that some routes require. Each must be met.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Requirement(Vec<OneOf>);

/// What the JWT filter needs of a [`RequiredToken`].
#[derive(Clone, Hash, Serialize, Deserialize)]
struct OneOf {
    policy: ObjectId,
    providers: Vec<Provider>,
    is_optional: bool,
}

/// What the JWT filter needs of an [`Issuer`].
#[derive(Clone, Hash, Serialize, Deserialize)]
struct Provider {
    name: String,
    issuer: HeaderValue,
    audiences: Vec<HeaderValue>,
    locations: Vec<Location>,
    public_keys: Vec<Value>,
    /// These stay out of an xDS version, which Envoy shows in its statistics.
    #[serde(skip)]
    symmetric_keys: Vec<Value>,
}

pub type Requirements = BTreeMap<String, Arc<Requirement>>;

impl Requirement {
    fn new(required_tokens: &[RequiredToken], fetched: &Keys) -> Self {
        let one_of = |required: &RequiredToken| OneOf {
            policy: required.policy.clone(),
            providers: required.issuers.iter().map(|issuer| Provider::new(issuer, fetched)).collect(),
            is_optional: required.is_optional,
        };
        Self(required_tokens.iter().map(one_of).collect())
    }

    pub fn policies(&self) -> impl Iterator<Item = &ObjectId> {
        self.0.iter().map(|one_of| &one_of.policy)
    }
}

impl Provider {
    fn new(issuer: &Issuer, fetched: &Keys) -> Self {
        let keys = issuer.key_set(fetched);
        let public_keys = keys.public().keys().to_vec();
        Self {
            name: issuer.name.clone(),
            issuer: issuer.issuer.clone(),
            audiences: issuer.audiences.clone(),
            locations: issuer.locations.clone(),
            symmetric_keys: keys.keys().iter().filter(|key| !public_keys.contains(key)).cloned().collect(),
            public_keys,
        }
    }
}

/// The xDS version of a filter with these requirements. A proxy repeats it when it reconnects, which tells any
/// controller what the proxy's routes still name.
pub fn to_version(requirements: &Requirements) -> String {
    json!(requirements).to_string()
}

/// Gives the requirements from a proxy's version their symmetric keys, from the same policy and issuer in `current`.
pub fn with_symmetric_keys(mut held: Requirements, current: &Requirements) -> Requirements {
    let mut symmetric_keys = BTreeMap::new();
    for OneOf { policy, providers, .. } in current.values().flat_map(|requirement| &requirement.0) {
        for provider in providers {
            symmetric_keys.insert((policy, provider.issuer.as_str()), &provider.symmetric_keys);
        }
    }
    for OneOf { policy, providers, .. } in held.values_mut().flat_map(|requirement| &mut Arc::make_mut(requirement).0) {
        for provider in providers {
            if let Some(keys) = symmetric_keys.get(&(&*policy, provider.issuer.as_str())) {
                provider.symmetric_keys = keys.to_vec();
            }
        }
    }
    held
}

/// An edited policy gets a new name, so that a route's checks change all at once.
fn name(route_policy: &RoutePolicy) -> Option<String> {
    let names = |required: &RequiredToken| Vec::from_iter(required.issuers.iter().map(|issuer| issuer.name.clone()));
    let all = Vec::from_iter(route_policy.tokens.iter().map(|required| (names(required), required.is_optional)));
    (!all.is_empty()).then(|| digest(&all))
}

pub fn requirements<'a>(route_policies: impl Iterator<Item = &'a RoutePolicy>, fetched: &Keys) -> Requirements {
    let mut all = Requirements::new();
    for route_policy in route_policies {
        let Some(name) = name(route_policy) else { continue };
        all.entry(name).or_insert_with(|| Arc::new(Requirement::new(&route_policy.tokens, fetched)));
    }
    all
}

pub fn for_route(route_policy: &RoutePolicy) -> Option<PerRouteConfig> {
    Some(PerRouteConfig { requirement_specifier: Some(RequirementSpecifier::RequirementName(name(route_policy)?)) })
}

fn jwt_provider(provider: &Provider) -> JwtProvider {
    let inert = json!({"kty": "OKP", "crv": "Ed25519", "kid": "laneway", "x": INERT_KEY});
    let keys = json!({"keys": ([&provider.public_keys[..], &provider.symmetric_keys, &[inert]].concat())});
    let in_header = |Location { header, prefix, .. }: &Location| {
        let value_prefix = prefix.as_deref().unwrap_or("").to_owned();
        Some(JwtHeader { name: header.as_ref()?.to_lowercase(), value_prefix })
    };
    let locations = || provider.locations.iter();
    JwtProvider {
        issuer: provider.issuer.to_string(),
        audiences: provider.audiences.iter().map(ToString::to_string).collect(),
        jwks_source_specifier: Some(JwksSourceSpecifier::LocalJwks(inline(&keys.to_string()))),
        from_headers: locations().filter_map(in_header).collect(),
        from_params: locations().filter_map(|at| Some(at.query_param.as_ref()?.to_string())).collect(),
        from_cookies: locations().filter_map(|at| Some(at.cookie.as_ref()?.to_string())).collect(),
        forward: true,
        payload_in_metadata: provider.name.clone(),
        clock_skew_seconds: CLOCK_SKEW_SECONDS,
        jwt_cache_config: Some(JwtCacheConfig { jwt_cache_size: 1000, ..Default::default() }),
        ..Default::default()
    }
}

/// Envoy takes no list of one.
fn joined(parts: Vec<RequiresType>, join: fn(Vec<JwtRequirement>) -> RequiresType) -> RequiresType {
    match <[RequiresType; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => join(parts.into_iter().map(|part| JwtRequirement { requires_type: Some(part) }).collect()),
    }
}

fn rule(requirement: &Requirement) -> JwtRequirement {
    let one_of = |required: &OneOf| {
        let named = required.providers.iter().map(|provider| RequiresType::ProviderName(provider.name.clone()));
        let parts = named.chain(required.is_optional.then(|| RequiresType::AllowMissingOrFailed(Default::default())));
        joined(parts.collect(), |requirements| RequiresType::RequiresAny(JwtRequirementOrList { requirements }))
    };
    let all = |requirements| RequiresType::RequiresAll(JwtRequirementAndList { requirements });
    JwtRequirement { requires_type: Some(joined(requirement.0.iter().map(one_of).collect(), all)) }
}

/// Of an issuer that is in both, the `current` keys count.
pub fn filter(current: &Requirements, lingering: &Requirements) -> JwtAuthentication {
    let mut filter = JwtAuthentication::default();
    for (name, requirement) in lingering.iter().chain(current) {
        for provider in requirement.0.iter().flat_map(|one_of| &one_of.providers) {
            filter.providers.insert(provider.name.clone(), jwt_provider(provider));
        }
        filter.requirement_map.insert(name.clone(), rule(requirement));
    }
    filter
}
