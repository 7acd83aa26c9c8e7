//! What the policies make of one request, in words.

use laneway_api::policy::{By, Location, Scope};

use super::{Limit, Refusal, RequiredToken, RoutePolicy};
use crate::request::Request;

/// The part of an explanation that comes from policies.
#[derive(Default)]
pub struct PolicyOutcome {
    pub operation: Option<String>,
    pub policies: Vec<String>,
    /// The refusal that the request is sure to get.
    pub status: Option<u16>,
    pub why: Vec<String>,
}

impl PolicyOutcome {
    /// `route_policies` are those that the request meets, in order.
    pub fn of(route_policies: &[&RoutePolicy], request: &Request) -> Self {
        let mut outcome = Self::default();
        for route_policy in route_policies {
            for policy in route_policy.policies.iter().map(ToString::to_string) {
                if !outcome.policies.contains(&policy) {
                    outcome.policies.push(policy);
                }
            }
            if outcome.operation.is_none()
                && let Some(api) = &route_policy.api
            {
                outcome.operation = api.identify(&request.method, &request.path).map(|found| found.name.to_string());
            }
            if let Some(refusal) = &route_policy.refusal {
                outcome.say(refused(refusal), Some(refusal.status()));
            }
            if let Some(clients) = &route_policy.certificate {
                outcome.say(format!("{} asks for a client certificate", clients.policy), None);
            }
            for required in &route_policy.tokens {
                outcome.required(required, request);
            }
            for limit in &route_policy.limits {
                outcome.say(counted(limit), None);
            }
        }
        outcome
    }

    fn say(&mut self, why: String, status: Option<u16>) {
        if !self.why.contains(&why) {
            self.why.push(why);
        }
        self.status = self.status.or(status);
    }

    fn required(&mut self, RequiredToken { policy, issuers, is_optional }: &RequiredToken, request: &Request) {
        let is_at = |Location { header, prefix, query_param, cookie }: &Location| {
            let begins = |value: &str| value.starts_with(prefix.as_deref().unwrap_or(""));
            header.as_ref().is_some_and(|name| request.headers(name).any(begins))
                || query_param.as_ref().is_some_and(|name| request.parameter(name).is_some())
                || cookie.as_ref().is_some_and(|name| request.cookie(name).is_some())
        };
        let from = Vec::from_iter(issuers.iter().map(|issuer| issuer.issuer.as_str())).join(" or ");
        if *is_optional {
            self.say(format!("{policy} asks no token of this operation"), None);
        } else if issuers.iter().flat_map(|issuer| &issuer.locations).any(is_at) {
            self.say(format!("{policy} asks for a token from {from}; the one given is not verified here"), None);
        } else {
            self.say(format!("{policy} asks for a token from {from}, and there is none"), Some(401));
        }
    }
}

fn refused(refusal: &Refusal) -> String {
    match refusal {
        Refusal::Closed(policy) => format!("{policy} cannot be used, so the route refuses"),
        Refusal::Unknown(api) => format!("it is none of the operations of {api}, which rejects all others"),
        Refusal::Ambiguous => "the path is not normalised, so its operation cannot be told".to_owned(),
    }
}

fn counted(limit: &Limit) -> String {
    let each = match &limit.by {
        None => String::new(),
        Some(By { claim: Some(claim), .. }) => format!(" for each value of the claim `{claim}`"),
        Some(By { header: Some(header), .. }) => format!(" for each value of the header `{header}`"),
        Some(_) => " for each caller".to_owned(),
    };
    let place = if limit.scope == Scope::Global { "over all proxies" } else { "at each proxy" };
    format!("a Quota admits {} in {}{each}, {place}", limit.requests, limit.per)
}
