//! What a Secret gives a request: a login, headers and certificates.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use laneway_api::gateway::Secret;
use serde_json::Value;

/// The entries of a Secret.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, String>);

impl Credentials {
    pub fn of(secret: &Value) -> Self {
        // A file's last line break is no part of a token.
        let trimmed = |value: &str| value.trim_end_matches(['\r', '\n']).to_owned();
        Self(Secret::read(secret).entries().map(|(name, value)| (name.to_owned(), trimmed(value))).collect())
    }

    /// Only the authorities that a server's certificate must be from.
    pub fn trusting(pem: Option<&str>) -> Self {
        Self(pem.map(|pem| ("ca.crt".to_owned(), pem.to_owned())).into_iter().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn headers(&self) -> impl Iterator<Item = (String, String)> {
        let password = self.get("password").unwrap_or("");
        let basic = self.get("username").map(|user| format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))));
        let authorization = self.get("token").map(|token| format!("Bearer {token}")).or(basic);
        let more =
            self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("header.")?.to_owned(), value.clone())));
        authorization.map(|value| ("authorization".to_owned(), value)).into_iter().chain(more)
    }
}
