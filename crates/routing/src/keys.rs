//! The keys that are fetched for issuers.

use std::collections::BTreeMap;

use laneway_api::{
    policy::{Issuer, KeySet},
    span::Span,
};
use serde::{Deserialize, Serialize};

/// Where an issuer's keys are fetched from. It has the namespace, so that no tenant gets what another has fetched.
/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyAddress {
    pub namespace: String,
    pub url: String,
    /// If so, `url` is the issuer, whose OpenID configuration says where the keys are.
    #[serde(default)]
    pub discovers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyFetch {
    pub interval: Span,
    pub server_ca: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fetched {
    /// The last set that was good.
    pub keys: Option<KeySet>,
    /// Why the last attempt failed.
    pub failure: Option<String>,
}

pub type Keys = BTreeMap<KeyAddress, Fetched>;

impl KeyAddress {
    /// Nothing, if the issuer's keys are given.
    pub fn of(namespace: &str, issuer: &Issuer) -> Option<(Self, KeyFetch)> {
        let jwks = &issuer.jwks;
        if !jwks.is_fetched() {
            return None;
        }
        let url = jwks.uri.clone().unwrap_or_else(|| issuer.issuer.to_string());
        let interval = jwks.refresh_interval.unwrap_or(Span::seconds(60));
        let fetch = KeyFetch { interval, server_ca: jwks.server_ca.clone() };
        Some((Self { namespace: namespace.to_owned(), url, discovers: jwks.uri.is_none() }, fetch))
    }
}
