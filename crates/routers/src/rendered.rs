//! The objects that a back end writes for a split.

use std::collections::BTreeMap;

use laneway_api::{json::Json, meta::ObjectId};
use serde_json::Value;

use crate::{edit::with, weights::Memo};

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
pub struct Origin {
    /// The index of the user's rule.
    pub rule: usize,
    /// The index of the table's entry; none for the user's rule itself.
    pub entry: Option<usize>,
}

/// The rules of a rendered route, in order.
pub type Rules = Vec<(Origin, Value)>;

impl Rendered {
    /// Puts `rules` in the place of the user's, which are in that `field` of the spec, unless they are the same.
    pub(crate) fn edit(&mut self, route: &Value, field: &str, rules: Rules, memo: Memo) {
        if rules.iter().map(|(_, rule)| rule).ne(route["spec"][field].items()) {
            self.edited = Some((self.with_rules(route, field, rules), memo));
        }
    }

    /// Adds a route of the release's own with `rules` in that `field` of its spec, unless there are none.
    pub(crate) fn overlay(&mut self, route: &Value, field: &str, rules: Rules) {
        if !rules.is_empty() {
            let overlay = self.with_rules(route, field, rules);
            self.generated.push(overlay);
        }
    }

    fn with_rules(&mut self, route: &Value, field: &str, rules: Rules) -> Value {
        self.origins.extend(rules.iter().enumerate().map(|(index, (origin, _))| ((route.id(), index), *origin)));
        with(route, &["spec", field], Vec::from_iter(rules.into_iter().map(|(_, rule)| rule)))
    }

    /// Adds an object, unless it is there already.
    pub(crate) fn generate(&mut self, object: Value) {
        if !self.generated.contains(&object) {
            self.generated.push(object);
        }
    }
}
