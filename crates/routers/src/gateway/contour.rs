//! Contour drops a whole rule if one of its matches repeats a match of an earlier rule.

use laneway_api::{
    json::Json,
    kind::Kind,
    problem::{Invalid, refuse},
};
use serde_json::Value;

use super::{
    matches::{self, Match},
    render::is_same,
    view::{BACKENDS, RouteKind},
};
use crate::split::GENERATED;

/// The reason of the condition `PartiallyInvalid` by which Contour reports that.
pub const RULE_DROPPED: &str = "RuleMatchPartiallyConflict";

/// For each rule that repeats a match of a managed route above it: whether all its matches are such repeats.
fn repeats(route: &Value) -> Vec<bool> {
    let kind = if Kind::of(route) == Kind::GRPC_ROUTE { RouteKind::Grpc } else { RouteKind::Http };
    let mut managed: Vec<Match> = Vec::new();
    let mut repeats = Vec::new();
    for rule in BACKENDS.rules(route) {
        let own = matches::of_rule(kind, rule, false);
        let is_repeated = |own: &Match| managed.iter().any(|earlier| is_same(&earlier.conditions, &own.conditions));
        if own.iter().any(is_repeated) {
            repeats.push(own.iter().all(is_repeated));
        }
        if rule["name"].text().starts_with(GENERATED) {
            managed.extend(own);
        }
    }
    repeats
}

/// Whether Contour drops only rules whose requests all go to a managed route anyway.
pub fn drops_are_harmless(route: &Value) -> bool {
    let repeats = repeats(route);
    !repeats.is_empty() && !repeats.contains(&false)
}

/// Refuses a rendering in which the dropped rule has other matches too.
pub fn check(rendered: &Value) -> Result<(), Invalid> {
    if !repeats(rendered).contains(&false) {
        return Ok(());
    }
    let message =
        "a managed route would repeat one of a rule's matches, and Contour would then drop the rule's other matches";
    refuse(message, "give each match a rule of its own, or add a header to the step's match")
}
