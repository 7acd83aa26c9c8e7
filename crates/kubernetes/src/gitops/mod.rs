//! The settings that make Argo CD and Flux show a release as it is.
//!
//! They are parts of objects, with no `kind`: applied as whole ones, they would wipe out the user's other settings.

mod argo_cd;
mod flux;

pub use argo_cd::argo_cd;
pub use flux::flux;
use laneway_api::problem::Invalid;
use serde_json::{Value, json};

pub struct Patch {
    /// What it is merged into.
    target: &'static str,
    /// For the person who merges it.
    comment: &'static str,
    yaml: String,
}

impl Patch {
    pub fn yaml(&self) -> String {
        format!("# Merge into {}.\n{}{}", self.target, prefixed("# ", self.comment), self.yaml)
    }

    pub fn json(&self) -> Result<Value, Invalid> {
        let broken = |error| format!("the built-in settings for {} are broken: {error}", self.target);
        let patch: Value =
            serde_saphyr::from_str(&self.yaml).map_err(|error| Invalid::new(broken(error), "report this as a bug"))?;
        Ok(json!({"target": self.target, "patch": patch}))
    }
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}
