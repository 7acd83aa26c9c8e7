//! What one release's requests are made with.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use laneway_api::{
    meta::{Key, Ref},
    problem::Invalid,
    text::Token,
    variables::{Landing, Variables},
};
use serde_json::Value;

use crate::{client::Client, credentials::Credentials};

/// Fetches a Secret, or says why it cannot.
pub type Secrets = Arc<dyn Fn(Key) -> BoxFuture<'static, Result<Value, String>> + Send + Sync>;

pub struct Requester {
    pub client: Client,
    pub variables: Variables,
    pub secrets: Secrets,
    pub release: Key,
}

/// A measurement's error is a reason in words, with no remedy.
pub fn message(invalid: Invalid) -> String {
    invalid.message
}

impl Requester {
    pub async fn credentials(&self, secret: Option<&Ref>) -> Result<Credentials, String> {
        let Some(secret) = secret else { return Ok(Credentials::default()) };
        Ok(Credentials::of(&(self.secrets)(self.release.sibling(&secret.name)).await?))
    }

    pub fn fill(&self, text: &str, landing: Landing) -> Result<String, String> {
        self.variables.fill(text, landing).map_err(message)
    }

    pub fn fill_headers(&self, headers: &BTreeMap<Token, String>) -> Result<Vec<(String, String)>, String> {
        headers.iter().map(|(name, value)| Ok((name.to_string(), self.fill(value, Landing::Text)?))).collect()
    }
}
