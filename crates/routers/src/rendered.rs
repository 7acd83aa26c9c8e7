//! The objects that a back end writes for a split.

use std::collections::BTreeMap;

use laneway_api::meta::ObjectId;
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
