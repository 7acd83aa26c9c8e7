//! The objects that a back end writes for a split.

use std::collections::BTreeMap;

use laneway_api::{json::Json, meta::ObjectId, problem::Invalid};
use serde_json::Value;

use crate::weights::Memo;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rendered {
    /// The user's route, if it changes, with what [`crate::Backend::strip`] needs.
    pub edited: Option<(Value, Memo)>,
    /// Objects of the release's own, in the order in which it is safe to make them.
    pub generated: Vec<Value>,
    /// The entries that no request can reach.
    pub idle: Vec<usize>,
    /// Where each rule of those objects came from, by object and index.
    pub(crate) origins: BTreeMap<(ObjectId, usize), Origin>,
}

/// What a rendered rule stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The index of the user's rule.
    pub rule: usize,
    /// The index of the table's entry; none for the user's rule itself.
    pub entry: Option<usize>,
}

impl Rendered {
    /// Records where each rule of `object` came from, in order.
    pub(crate) fn trace(&mut self, object: &Value, origins: Vec<Origin>) {
        self.origins.extend(origins.into_iter().enumerate().map(|(index, origin)| ((object.id(), index), origin)));
    }

    /// Adds an object, unless it is there already.
    pub(crate) fn generate(&mut self, object: Value) {
        if !self.generated.contains(&object) {
            self.generated.push(object);
        }
    }
}

/// For `map_err`: says which of the user's rules a refusal is about.
pub(crate) fn on_rule(index: usize) -> impl Fn(Invalid) -> Invalid {
    move |invalid| Invalid::new(format!("on rule {}, {}", index + 1, invalid.message), invalid.remedy)
}
