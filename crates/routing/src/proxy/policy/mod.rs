//! Policies, and what they make a proxy check before a request takes its route.

mod apply;
mod bindings;
mod matches;
mod mesh;
mod policies;
mod read;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use apply::PolicyBuilder;
pub(super) use bindings::Scope;
use laneway_api::{
    meta::ObjectId,
    policy::{self, By, ClaimToHeader, KeySet, Location, RequiredClaim},
    span::Span,
    text::{HeaderValue, OperationName, Token},
};
pub(super) use matches::MatchResolver;
pub(super) use mesh::Mesh;
pub use policies::Policies;
pub(super) use read::PolicyReader;

use crate::{
    keys::{KeyAddress, Keys},
    operations::Api,
};

/// All that a request on one route must pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RoutePolicy {
    pub policies: Vec<ObjectId>,
    pub refusal: Option<Refusal>,
    pub certificate: Option<Arc<Clients>>,
    /// Each must be met.
    pub tokens: Vec<RequiredToken>,
    /// Headers that only a policy may set.
    pub reserved: Vec<Token>,
    pub limits: Vec<Arc<Limit>>,
    /// What tells a request's operation, as this route's clients see it.
    pub api: Option<Arc<Api>>,
    /// Its operation, where the route itself says so.
    pub operation: Option<OperationName>,
}

/// Why a route refuses every request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// This policy cannot be used, and has no earlier version that can.
    Closed(ObjectId),
    /// It is none of this ApiSpec's operations.
    Unknown(ObjectId),
    /// The path is not normalised, so the application might take it for another operation than the proxy does.
    Ambiguous,
}

impl Refusal {
    pub fn status(&self) -> u16 {
        match self {
            Self::Closed(_) => 403,
            Self::Unknown(_) => 404,
            Self::Ambiguous => 400,
        }
    }
}

/// The client certificates that a listener accepts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Clients {
    pub policy: ObjectId,
    /// In PEM.
    pub authorities: String,
    pub names: Vec<HeaderValue>,
    pub subject_header: Option<Token>,
}

/// A token from one of the issuers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequiredToken {
    pub policy: ObjectId,
    pub issuers: Arc<[Issuer]>,
    /// A request passes without one. A good one still tells who the caller is.
    pub is_optional: bool,
}

/// An issuer of JWTs, and what a policy asks of its tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Issuer {
    /// A digest of everything but the keys, so that the keys can change without a change of routes.
    pub name: String,
    pub issuer: HeaderValue,
    pub audiences: Vec<HeaderValue>,
    /// There is at least one.
    pub locations: Vec<Location>,
    pub required: Vec<RequiredClaim>,
    pub copies: Vec<ClaimToHeader>,
    pub keys: KeySource,
    /// For another tenant's proxy, which must not learn a symmetric key.
    pub public_keys_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeySource {
    Given(KeySet),
    Fetched(KeyAddress),
}

impl Issuer {
    /// The issuer's keys. If there are none, no token of this issuer passes.
    pub fn key_set(&self, fetched: &Keys) -> KeySet {
        let keys = match &self.keys {
            KeySource::Given(keys) => keys.clone(),
            KeySource::Fetched(address) => {
                fetched.get(address).and_then(|fetched| fetched.keys.clone()).unwrap_or_default()
            }
        };
        if self.public_keys_only { keys.public() } else { keys }
    }
}

/// One limit of a Quota.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    /// Stands for the Quota and all that the limit says, so its counts last until it is itself edited.
    pub name: String,
    pub requests: u32,
    pub per: Span,
    pub by: Option<By>,
    pub scope: policy::Scope,
}
