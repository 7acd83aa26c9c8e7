//! Required claims and client certificates. Unlike a script, these rules fail closed.

use laneway_api::{pattern::escape, policy::RequiredClaim};
use laneway_routing::proxy::{Clients, Issuer, RequiredToken, RoutePolicy};

use crate::pb::http::rbac::v3::{Rbac, RbacPerRoute};
use crate::pb::matcher::{
    DoubleMatcher, ListMatcher, OrMatcher, StringMatcher, ValueMatcher, double_matcher, list_matcher,
    value_matcher::MatchPattern,
};
use crate::pb::rbac::principal::{Authenticated, Identifier, Set};
use crate::pb::rbac::{self, Permission, Principal, permission};
use crate::{
    filters::TOKENS,
    matchers::{exactly, matching, metadata},
};

/// The claims that are lists with spaces between their items.
const SCOPES: [&str; 2] = ["scope", "scp"];

fn set(identifiers: impl IntoIterator<Item = Identifier>) -> Set {
    Set { ids: identifiers.into_iter().map(|one| Principal { identifier: Some(one) }).collect() }
}

fn value(pattern: MatchPattern) -> ValueMatcher {
    ValueMatcher { match_pattern: Some(pattern) }
}

fn claim(issuer: &Issuer, path: &[&str], pattern: MatchPattern) -> Identifier {
    let metadata_matcher = Some(metadata(TOKENS, &[&[issuer.name.as_str()], path].concat(), pattern));
    Identifier::SourcedMetadata(rbac::SourcedMetadata { metadata_matcher, ..Default::default() })
}

fn required(issuer: &Issuer, RequiredClaim { claim: name, values }: &RequiredClaim) -> Identifier {
    let mut patterns = Vec::new();
    for text in values {
        let listed = || matching(&format!("(?:.* )?{}(?: .*)?", escape(text)));
        patterns.push(MatchPattern::StringMatch(if SCOPES.contains(&name.as_str()) {
            listed()
        } else {
            exactly(text)
        }));
        patterns.extend(text.parse().map(MatchPattern::BoolMatch));
        let number = |number| DoubleMatcher { match_pattern: Some(double_matcher::MatchPattern::Exact(number)) };
        let parsed =
            text.parse::<f64>().ok().filter(|parsed| parsed.is_finite() && parsed.to_string() == text.as_str());
        patterns.extend(parsed.map(number).map(MatchPattern::DoubleMatch));
    }
    let in_list = |one: &MatchPattern| {
        let match_pattern = Some(list_matcher::MatchPattern::OneOf(Box::new(value(one.clone()))));
        MatchPattern::ListMatch(Box::new(ListMatcher { match_pattern }))
    };
    let value_matchers = Vec::from_iter(patterns.iter().flat_map(|one| [one.clone(), in_list(one)]).map(value));
    let any = if values.is_empty() {
        MatchPattern::PresentMatch(true)
    } else {
        MatchPattern::OrMatch(OrMatcher { value_matchers })
    };
    claim(issuer, &name.path(), any)
}

fn claims(token: &RequiredToken) -> Option<Identifier> {
    let of = |issuer: &Issuer| {
        let is_verified = claim(issuer, &["iss"], MatchPattern::PresentMatch(true));
        Identifier::AndIds(set(issuer.required.iter().map(|one| required(issuer, one)).chain([is_verified])))
    };
    let has_any = !token.is_optional && token.issuers.iter().any(|issuer| !issuer.required.is_empty());
    has_any.then(|| Identifier::OrIds(set(token.issuers.iter().map(of))))
}

/// A certificate that no authority has signed ends the handshake. Without a name to match, none at all would pass.
fn certificate(clients: &Clients) -> Identifier {
    let named = |name: StringMatcher| Identifier::Authenticated(Authenticated { principal_name: Some(name) });
    let names = clients.names.iter().map(|name| exactly(name)).chain(clients.names.is_empty().then(|| matching(".+")));
    Identifier::OrIds(set(names.map(named)))
}

fn allowing(policies: impl IntoIterator<Item = (String, rbac::Policy)>) -> RbacPerRoute {
    let rules = rbac::Rbac { policies: policies.into_iter().collect(), ..Default::default() };
    RbacPerRoute { rbac: Some(Rbac { rules: Some(rules), ..Default::default() }) }
}

pub fn for_nobody() -> RbacPerRoute {
    allowing([])
}

pub fn for_route(route_policy: &RoutePolicy) -> Option<RbacPerRoute> {
    let all =
        set(route_policy.tokens.iter().filter_map(claims).chain(route_policy.certificate.as_deref().map(certificate)));
    (!all.ids.is_empty()).then(|| {
        let permissions = vec![Permission { rule: Some(permission::Rule::Any(true)) }];
        allowing([(
            "policy".to_owned(),
            rbac::Policy { permissions, principals: set([Identifier::AndIds(all)]).ids, ..Default::default() },
        )])
    })
}
