//! An AuthenticationPolicy as the specs of Istio's three kinds.
//!
//! The AuthorizationPolicy only denies. One that allowed would widen what the user's own allow.

use std::collections::BTreeSet;

use itertools::Itertools;
use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    matching::Method,
    operations::Operation,
    policy::{AuthenticationSpec, Claim, Issuer, KeySet, Location},
    problem::{Invalid, Problem, quoted, refuse},
};
use laneway_routing::operations::Api;
use serde_json::{Value, json};

pub const SECURITY_KINDS: [Kind; 3] =
    [Kind::REQUEST_AUTHENTICATION, Kind::AUTHORIZATION_POLICY, Kind::PEER_AUTHENTICATION];

/// The pods of one Service.
pub struct Guarded<'a> {
    pub selector: Labels,
    /// The pods' own ports. A rule without any would also deny what is not HTTP.
    pub ports: Vec<u16>,
    /// Whether those are only a part of the Service's.
    pub is_narrowed: bool,
    pub api: Option<&'a Api>,
}

/// Removes the fields that are null or an empty list, which Istio takes for a mistake.
fn tidy(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    object
}

/// Refuses a `*` at either end of a value, which Istio reads as a wildcard.
fn literal(text: &str) -> Result<&str, Invalid> {
    if text.trim_matches('*') == text {
        return Ok(text);
    }
    refuse(format!("Istio would read the `*` in {} as a wildcard", quoted(text)), "use another value")
}

fn claim_key(claim: &Claim) -> Result<String, Invalid> {
    if claim.contains(['[', ']']) {
        return refuse(format!("Istio cannot name the claim {}", quoted(claim)), "use one without brackets");
    }
    let keys = claim.path().into_iter().map(|key| format!("[{key}]"));
    Ok(format!("request.auth.claims{}", String::from_iter(keys)))
}

fn paths(operation: &Operation) -> Result<Vec<String>, Invalid> {
    let is_whole = |parts: &[Vec<u8>]| parts.len() == 1 || parts.len() == 2 && parts.concat().is_empty();
    let template = operation.path.template().filter(|own| own.segments().iter().all(|each| is_whole(each.parts())));
    let template = template.ok_or_else(|| {
        let message = format!("Istio has only parameters that fill a segment, so it cannot tell `{}`", operation.name);
        Invalid::new(message, "leave it, and what it overlaps, out of the exceptions")
    })?;
    let text = template.to_string();
    let below = format!("{}/{}", text.trim_end_matches('/'), if template.is_prefix() { "{**}" } else { "" });
    Ok(BTreeSet::from([text, below]).into_iter().collect())
}

impl Guarded<'_> {
    fn spec(&self, mut fields: Value) -> Value {
        fields.put(&["selector", "matchLabels"], json!(self.selector));
        tidy(fields)
    }

    fn operation(&self, mut fields: Value) -> Value {
        fields.put(&["ports"], self.ports.iter().map(u16::to_string).collect_vec());
        json!({"operation": tidy(fields)})
    }

    /// Alternatives that cover every request to the ports. An empty list stands for all ports.
    fn everything(&self) -> Vec<Value> {
        if self.ports.is_empty() { Vec::new() } else { vec![self.operation(json!({}))] }
    }

    /// Alternatives that cover every request but those of the excepted operations. An empty list stands for all.
    fn protected(&self, spec: &AuthenticationSpec) -> Result<Vec<Value>, Invalid> {
        let api = match self.api {
            Some(api) if !spec.except_operations.is_empty() => api,
            _ => return Ok(self.everything()),
        };
        let names = BTreeSet::from_iter(spec.except_operations.iter().flat_map(|name| api.name(name)));
        let is_excepted = |operation: &Operation| names.contains(&operation.name);
        let takes = |operation: &Operation, method| operation.method.is_none() || operation.method == method;
        let open = |method: Option<Method>, among: &[Operation]| {
            let own = among.iter().filter(|operation| is_excepted(operation) && takes(operation, method));
            own.map(paths).flatten_ok().collect::<Result<Vec<_>, _>>()
        };
        let excepted = api.with_rivals(is_excepted);
        let rivals = excepted.iter().flat_map(|(_, rivals)| rivals.iter().copied()).collect_vec();
        let involved = excepted.iter().map(|(operation, _)| operation).chain(&rivals);
        let methods = BTreeSet::from_iter(involved.filter_map(|operation| operation.method));
        let mut all = Vec::new();
        for method in methods.iter().copied().map(Some).chain([None]) {
            let others = if method.is_none() { Vec::from_iter(&methods) } else { Vec::new() };
            let mut add = |paths: Vec<String>, but: Vec<String>| {
                let to = json!({"methods": method.as_slice(), "notMethods": others, "paths": paths, "notPaths": but});
                all.push(self.operation(to));
            };
            add(Vec::new(), open(method, api.operations())?);
            for (index, operation) in api.operations().iter().enumerate() {
                if rivals.contains(&operation) && takes(operation, method) {
                    add(paths(operation)?, open(method, &api.operations()[..index])?);
                }
            }
        }
        Ok(if all.contains(&json!({"operation": {}})) { Vec::new() } else { all })
    }

    fn denials(&self, spec: &AuthenticationSpec) -> Result<Vec<Value>, Problem> {
        const ISSUER: &str = "request.auth.claims[iss]";
        let to = self.protected(spec).map_err(|invalid| invalid.at("spec.exceptOperations"))?;
        let mut issuers = Vec::new();
        let mut rules = Vec::new();
        for (index, issuer) in spec.issuers().iter().enumerate() {
            let at = |invalid: Invalid| invalid.at(format!("spec.jwt[{index}]"));
            issuers.push(literal(&issuer.issuer).map_err(at)?);
            for required in &issuer.required_claims {
                let values: Vec<_> = required.values.iter().map(|value| literal(value)).try_collect().map_err(at)?;
                let values = if values.is_empty() { vec!["*"] } else { values };
                let lacks = json!({"key": claim_key(&required.claim).map_err(at)?, "notValues": values});
                rules.push(json!({"to": to, "when": [{"key": ISSUER, "values": [issuer.issuer]}, lacks]}));
            }
        }
        // Another RequestAuthentication of these pods may take this issuer's tokens for any audience.
        for (index, issuer) in spec.issuers().iter().enumerate().filter(|(_, issuer)| !issuer.audiences.is_empty()) {
            let at = |invalid: Invalid| invalid.at(format!("spec.jwt[{index}].audiences"));
            let audiences: Vec<_> = issuer.audiences.iter().map(|value| literal(value)).try_collect().map_err(at)?;
            let lacks = json!({"key": "request.auth.claims[aud]", "notValues": audiences});
            rules.push(json!({"to": to, "when": [{"key": ISSUER, "values": [issuer.issuer]}, lacks]}));
        }
        let unknown = json!({"to": to, "when": [{"key": ISSUER, "notValues": issuers}]});
        Ok([unknown].into_iter().chain(rules).map(tidy).collect())
    }

    /// What stands in for a policy that cannot be used.
    pub fn closed(&self) -> (Kind, Value) {
        let to = self.everything();
        (Kind::AUTHORIZATION_POLICY, self.spec(json!({"action": "DENY", "rules": [tidy(json!({"to": to}))]})))
    }

    /// An issuer for which there are no `keys` yet is left out, so that its tokens are refused.
    pub fn render(
        &self,
        spec: &AuthenticationSpec,
        keys: impl Fn(&Issuer) -> KeySet,
    ) -> Result<Vec<(Kind, Value)>, Problem> {
        let mut specs = Vec::new();
        if !spec.issuers().is_empty() {
            let mut rules = Vec::new();
            for (index, issuer) in spec.issuers().iter().enumerate() {
                let keys = keys(issuer);
                if keys.public() != keys {
                    let message = "Istio would get a symmetric key in an object that is no Secret";
                    let field = format!("spec.jwt[{index}].jwks");
                    return Err(Problem::new(field, message, "sign with RSA, EC or Ed25519"));
                }
                if !keys.keys().is_empty() {
                    rules.push(jwt_rule(issuer, keys));
                }
            }
            specs.push((Kind::REQUEST_AUTHENTICATION, self.spec(json!({"jwtRules": rules}))));
            let denials = self.denials(spec)?;
            specs.push((Kind::AUTHORIZATION_POLICY, self.spec(json!({"action": "DENY", "rules": denials}))));
        }
        if let Some(peers) = &spec.peers {
            let mode = json!({"mode": format!("{:?}", peers.mtls).to_uppercase()});
            let by_port = Value::from_iter(self.ports.iter().map(|port| (port.to_string(), mode.clone())));
            let is_by_port = self.is_narrowed && !self.ports.is_empty();
            let fields = if is_by_port { json!({"portLevelMtls": by_port}) } else { json!({"mtls": mode}) };
            specs.push((Kind::PEER_AUTHENTICATION, self.spec(fields)));
        }
        Ok(specs)
    }
}

fn jwt_rule(issuer: &Issuer, keys: KeySet) -> Value {
    let locations = || issuer.token_locations.iter();
    let header = |at: &Location| Some(tidy(json!({"name": at.header.as_ref()?, "prefix": at.prefix})));
    let usual = issuer.token_locations.is_empty().then(|| json!({"name": "Authorization", "prefix": "Bearer "}));
    let needs_scp = issuer.required_claims.iter().any(|required| required.claim.to_string() == "scp");
    tidy(json!({
        "issuer": issuer.issuer,
        "audiences": issuer.audiences,
        "jwks": String::from(keys),
        "forwardOriginalToken": true,
        "fromHeaders": locations().filter_map(header).chain(usual).collect_vec(),
        "fromParams": locations().filter_map(|at| at.query_param.as_ref()).collect_vec(),
        "fromCookies": locations().filter_map(|at| at.cookie.as_ref()).collect_vec(),
        // Of its own accord Istio splits only `scope` and `permission`.
        "spaceDelimitedClaims": Vec::from_iter(needs_scp.then_some("scp")),
        "outputClaimToHeaders": issuer.claims_to_headers,
    }))
}
