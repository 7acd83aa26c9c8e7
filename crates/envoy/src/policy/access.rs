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
    Set { ids: identifiers.into_iter().map(|id| Principal { identifier: Some(id) }).collect() }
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
        let is_list = SCOPES.contains(&name.as_str());
        let string = if is_list { matching(&format!("(?:.* )?{}(?: .*)?", escape(text))) } else { exactly(text) };
        patterns.push(MatchPattern::StringMatch(string));
        if let Ok(flag) = text.parse() {
            patterns.push(MatchPattern::BoolMatch(flag));
        }
        if let Ok(number) = text.parse::<f64>()
            && number.is_finite()
            && number.to_string() == text.as_str()
        {
            let match_pattern = Some(double_matcher::MatchPattern::Exact(number));
            patterns.push(MatchPattern::DoubleMatch(DoubleMatcher { match_pattern }));
        }
    }
    let alone_or_in_list = |pattern: MatchPattern| {
        let match_pattern = Some(list_matcher::MatchPattern::OneOf(Box::new(value(pattern.clone()))));
        [pattern, MatchPattern::ListMatch(Box::new(ListMatcher { match_pattern }))]
    };
    let value_matchers = Vec::from_iter(patterns.into_iter().flat_map(alone_or_in_list).map(value));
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
        Identifier::AndIds(set(issuer.required.iter().map(|wanted| required(issuer, wanted)).chain([is_verified])))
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
    if all.ids.is_empty() {
        return None;
    }
    let permissions = vec![Permission { rule: Some(permission::Rule::Any(true)) }];
    let policy = rbac::Policy { permissions, principals: set([Identifier::AndIds(all)]).ids, ..Default::default() };
    Some(allowing([("policy".to_owned(), policy)]))
}
