//! A router's rules, flattened: one line for each place, host and match.

use std::{cmp::Reverse, fmt};

use laneway_api::meta::ObjectId;

use crate::condition::Condition;

#[derive(Clone, Debug)]
pub struct Line {
    pub(crate) object: ObjectId,
    pub(crate) rule: usize,
    /// Lines compete only in one place, such as a Gateway's port.
    pub(crate) place: String,
    /// A name, `*.suffix` or `*`.
    pub(crate) host: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) rank: Rank,
}

/// The greater wins. Between equals the router picks at random.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub points: Vec<i64>,
    pub name: Reverse<String>,
    pub position: Reverse<usize>,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} of {}", self.rule + 1, self.object)
    }
}
