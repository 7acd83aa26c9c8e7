//! Verifying tokens. Laneway sends the keys: Envoy would forget those that it had fetched at each change.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::{
    digest::digest,
    policy::{KeySet, Location},
};
use laneway_routing::{
    keys::Keys,
    proxy::{Issuer, RequiredToken, RoutePolicy},
};
use serde_json::json;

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

/// The tokens that some routes require, with the keys of each issuer in it.
#[derive(Hash)]
pub struct Requirement {
    pub required_tokens: Vec<RequiredToken>,
    keys: Vec<KeySet>,
}

pub type Requirements = BTreeMap<String, Arc<Requirement>>;

/// An edited policy gets a new name, so that a route's checks change all at once.
fn name(route_policy: &RoutePolicy) -> Option<String> {
    let names = |required: &RequiredToken| {
        (Vec::from_iter(required.issuers.iter().map(|issuer| issuer.name.clone())), required.is_optional)
    };
    (!route_policy.tokens.is_empty()).then(|| digest(&Vec::from_iter(route_policy.tokens.iter().map(names))))
}

fn issuers(required_tokens: &[RequiredToken]) -> impl Iterator<Item = &Issuer> {
    required_tokens.iter().flat_map(|required| required.issuers.iter())
}

pub fn requirements<'a>(route_policies: impl Iterator<Item = &'a RoutePolicy>, fetched: &Keys) -> Requirements {
    let mut all = Requirements::new();
    for route_policy in route_policies {
        let Some(name) = name(route_policy) else { continue };
        let keys = || issuers(&route_policy.tokens).map(|issuer| issuer.key_set(fetched)).collect();
        all.entry(name)
            .or_insert_with(|| Arc::new(Requirement { required_tokens: route_policy.tokens.clone(), keys: keys() }));
    }
    all
}

pub fn for_route(route_policy: &RoutePolicy) -> Option<PerRouteConfig> {
    Some(PerRouteConfig { requirement_specifier: Some(RequirementSpecifier::RequirementName(name(route_policy)?)) })
}

fn provider(issuer: &Issuer, keys: &KeySet) -> JwtProvider {
    let inert = json!({"kty": "OKP", "crv": "Ed25519", "kid": "laneway", "x": INERT_KEY});
    let keys = json!({"keys": Vec::from_iter(keys.keys().iter().chain([&inert]))});
    let in_header = |Location { header, prefix, .. }: &Location| {
        let value_prefix = prefix.as_deref().unwrap_or("").to_owned();
        Some(JwtHeader { name: header.as_ref()?.to_lowercase(), value_prefix })
    };
    let locations = || issuer.locations.iter();
    JwtProvider {
        issuer: issuer.issuer.to_string(),
        audiences: issuer.audiences.iter().map(ToString::to_string).collect(),
        jwks_source_specifier: Some(JwksSourceSpecifier::LocalJwks(inline(&keys.to_string()))),
        from_headers: locations().filter_map(in_header).collect(),
        from_params: locations().filter_map(|at| Some(at.query_param.as_ref()?.to_string())).collect(),
        from_cookies: locations().filter_map(|at| Some(at.cookie.as_ref()?.to_string())).collect(),
        forward: true,
        payload_in_metadata: issuer.name.clone(),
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

fn rule(required_tokens: &[RequiredToken]) -> JwtRequirement {
    let one_of = |required: &RequiredToken| {
        let named = required.issuers.iter().map(|issuer| RequiresType::ProviderName(issuer.name.clone()));
        let parts = named.chain(required.is_optional.then(|| RequiresType::AllowMissingOrFailed(Default::default())));
        joined(parts.collect(), |requirements| RequiresType::RequiresAny(JwtRequirementOrList { requirements }))
    };
    let all = |requirements| RequiresType::RequiresAll(JwtRequirementAndList { requirements });
    JwtRequirement { requires_type: Some(joined(required_tokens.iter().map(one_of).collect(), all)) }
}

/// Of an issuer that is in both, the `current` keys count.
pub fn filter(current: &Requirements, lingering: &Requirements) -> JwtAuthentication {
    let mut filter = JwtAuthentication::default();
    for (name, requirement) in lingering.iter().chain(current) {
        let Requirement { required_tokens, keys } = &**requirement;
        for (issuer, keys) in issuers(required_tokens).zip(keys) {
            filter.providers.insert(issuer.name.clone(), provider(issuer, keys));
        }
        filter.requirement_map.insert(name.clone(), rule(required_tokens));
    }
    filter
}
