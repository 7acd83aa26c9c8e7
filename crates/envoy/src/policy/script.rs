//! What is told to `screen.lua`, which copies claims, finds quotas' keys and names the operation for the metrics.
//! Users' text reaches it as data, or escaped down to letters and digits.

use std::collections::BTreeMap;

use itertools::Itertools;
use laneway_api::{
    operations::{Operation, Segment},
    policy::By,
};
use laneway_routing::{
    operations::Api,
    proxy::{Identity, RoutePolicy},
};
use serde_json::{Value, json};

use super::limits::slots;
use crate::pb::http::lua::v3::{Lua, LuaPerRoute, lua_per_route::Override};
use crate::{
    cluster_name::escaped,
    headers::PEER,
    matchers::header_name,
    wire::{flag, inline, structure},
};

const NAME: &str = "screen";
/// The key in the request's metadata under which the script names its operation.
pub const OPERATION: &str = "operation";

/// Which kind of listener a request is on. That decides how its caller is known.
#[derive(Clone, Copy)]
pub enum Side<'a> {
    Gateway,
    /// At the sidecar of this caller.
    Outbound(&'a Identity),
    Inbound,
}

fn line(operation: &Operation) -> Option<String> {
    let template = operation.path.template()?;
    let segment = |segment: &Segment| format!("/{}", segment.parts().iter().map(escaped).join("*"));
    let name = escaped(operation.name.as_str());
    let path = String::from_iter(template.segments().iter().map(segment));
    let method = operation.method.map_or("*".to_owned(), |method| method.to_string());
    Some(format!("{name} {method} {} {path};", if template.is_prefix() { "prefix" } else { "exact" }))
}

/// `apis` are by their digest.
pub fn filter(apis: &BTreeMap<u64, &Api>) -> Lua {
    let entry = |(digest, api): (&u64, &&Api)| {
        format!("[\"{digest}\"] = \"{}\",", String::from_iter(api.operations().iter().filter_map(line)))
    };
    let code = format!("local operations = {{{}}}\n{}", apis.iter().map(entry).join(""), include_str!("screen.lua"));
    let source_codes = [(NAME.to_owned(), inline(&code))].into();
    Lua { source_codes, clear_route_cache: flag(false), ..Default::default() }
}

pub fn for_route(route_policy: &RoutePolicy, side: Side<'_>) -> Option<LuaPerRoute> {
    let issuers = route_policy.tokens.iter().flat_map(|required| required.issuers.iter()).collect_vec();
    let issuer_names = issuers.iter().map(|issuer| &issuer.name).collect_vec();
    let mut copies = Vec::new();
    for issuer in &issuers {
        for copy in &issuer.copies {
            copies.push(json!({"issuer": issuer.name, "claim": copy.claim.path(), "header": copy.header}));
        }
    }
    let key = |(slot, by): (String, &By)| {
        let mut key = match (by, side) {
            (By { claim: Some(claim), .. }, _) => json!({"claim": claim.path(), "issuers": issuer_names}),
            (By { header: Some(header), .. }, _) => json!({"header": header_name(header)}),
            (_, Side::Gateway) => json!({"address": true}),
            (_, Side::Inbound) => json!({"header": PEER}),
            (_, Side::Outbound(caller)) => json!({"text": caller.to_string()}),
        };
        key["note"] = slot.into();
        key
    };
    let keyed = slots(route_policy).filter_map(|(slot, limit)| Some((slot, limit.by.as_ref()?)));
    let keys = keyed.map(key).collect_vec();
    let has_claims = !copies.is_empty() || keys.iter().any(|key| key.get("claim").is_some());
    let has_both_scopes = !route_policy.limits.iter().map(|limit| limit.scope).all_equal();
    let context = [
        ("reserved", json!(route_policy.reserved)),
        ("claims", json!(has_claims.then_some(true))),
        ("copies", json!(copies)),
        ("subject", json!(route_policy.certificate.as_ref().and_then(|clients| clients.subject_header.as_ref()))),
        ("keys", json!(keys)),
        ("api", json!(route_policy.api.as_ref().map(|api| api.digest().to_string()))),
        (OPERATION, json!(route_policy.operation.as_deref().map(escaped))),
    ];
    let given = context.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([]));
    let context = serde_json::Map::<String, Value>::from_iter(given.map(|(name, value)| (name.to_owned(), value)));
    (!context.is_empty() || has_both_scopes).then(|| LuaPerRoute {
        r#override: Some(Override::Name(NAME.to_owned())),
        filter_context: Some(structure(&context)),
        ..Default::default()
    })
}
