//! Verifying tokens. Laneway sends the keys: Envoy would forget those that it had fetched at each change.

use std::{collections::BTreeMap, sync::Arc};

use envoy_types::pb::envoy::extensions::filters::http::jwt_authn::v3::{
    JwtAuthentication, JwtCacheConfig, JwtHeader, JwtProvider, JwtRequirement, JwtRequirementAndList,
    JwtRequirementOrList, PerRouteConfig, jwt_provider::JwksSourceSpecifier, jwt_requirement::RequiresType,
    per_route_config::RequirementSpecifier,
};
use laneway_api::policy::{KeySet, Location};
use laneway_core::{
    digest::digest,
    keys::Keys,
    proxy::{Demand, Issuer, Screen},
};
use serde_json::json;

use crate::wire::inline;

/// Envoy refuses a set in which it can use no key, and with it every tenant's. This one is always usable, and nobody
/// has its private half: its bytes are a sentence.
const INERT_KEY: &str = "TGFuZXdheTogbm9ib2R5IGhhcyB0aGlzIHNlY3JldC4";
const CLOCK_SKEW_SECONDS: u32 = 5;

/// What some routes ask for, with the keys of each issuer in it.
#[derive(Hash)]
pub struct Requirement {
    pub demands: Vec<Demand>,
    keys: Vec<KeySet>,
}

pub type Requirements = BTreeMap<String, Arc<Requirement>>;

/// An edited policy gets a new name, so that a route's checks change all at once.
fn name(screen: &Screen) -> Option<String> {
    let names =
        |demand: &Demand| (Vec::from_iter(demand.issuers.iter().map(|one| one.name.clone())), demand.is_optional);
    (!screen.tokens.is_empty()).then(|| digest(&Vec::from_iter(screen.tokens.iter().map(names))))
}

fn issuers(demands: &[Demand]) -> impl Iterator<Item = &Issuer> {
    demands.iter().flat_map(|demand| demand.issuers.iter())
}

pub fn requirements<'a>(screens: impl Iterator<Item = &'a Screen>, fetched: &Keys) -> Requirements {
    let mut all = Requirements::new();
    for (name, screen) in screens.filter_map(|screen| Some((name(screen)?, screen))) {
        let keys = || issuers(&screen.tokens).map(|issuer| issuer.key_set(fetched)).collect();
        all.entry(name).or_insert_with(|| Arc::new(Requirement { demands: screen.tokens.clone(), keys: keys() }));
    }
    all
}

pub fn for_route(screen: &Screen) -> Option<PerRouteConfig> {
    Some(PerRouteConfig { requirement_specifier: Some(RequirementSpecifier::RequirementName(name(screen)?)) })
}

fn provider(issuer: &Issuer, keys: &KeySet) -> JwtProvider {
    let inert = json!({"kty": "OKP", "crv": "Ed25519", "kid": "laneway", "x": INERT_KEY});
    let keys = json!({"keys": Vec::from_iter(keys.keys().iter().chain([&inert]))});
    let in_header = |Location { header, prefix, .. }: &Location| {
        Some(JwtHeader {
            name: header.as_ref()?.to_lowercase(),
            value_prefix: prefix.as_deref().unwrap_or("").to_owned(),
        })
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

fn rule(demands: &[Demand]) -> JwtRequirement {
    let one_of = |demand: &Demand| {
        let named = demand.issuers.iter().map(|issuer| RequiresType::ProviderName(issuer.name.clone()));
        let parts = named.chain(demand.is_optional.then(|| RequiresType::AllowMissingOrFailed(Default::default())));
        joined(parts.collect(), |requirements| RequiresType::RequiresAny(JwtRequirementOrList { requirements }))
    };
    let all = |requirements| RequiresType::RequiresAll(JwtRequirementAndList { requirements });
    JwtRequirement { requires_type: Some(joined(demands.iter().map(one_of).collect(), all)) }
}

/// Of an issuer that is in both, the `current` keys count.
pub fn filter(current: &Requirements, lingering: &Requirements) -> JwtAuthentication {
    let mut filter = JwtAuthentication::default();
    for (name, Requirement { demands, keys }) in lingering.iter().chain(current).map(|(name, one)| (name, &**one)) {
        filter
            .providers
            .extend(issuers(demands).zip(keys).map(|(issuer, keys)| (issuer.name.clone(), provider(issuer, keys))));
        filter.requirement_map.insert(name.clone(), rule(demands));
    }
    filter
}
