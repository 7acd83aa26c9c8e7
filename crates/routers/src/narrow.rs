//! Narrowing a user's rule by a managed route's match, for the routers whose path prefixes are plain strings.

use laneway_api::{problem::Invalid, table::Entry};
use laneway_routing::condition::{Condition, Subject, Test, implies, join};

use crate::split::Split;

/// The entry's matches, in terms that every router has. It has one without conditions if it matches every request.
pub fn alternatives(split: &Split, entry: &Entry) -> Result<Vec<Vec<Condition>>, Invalid> {
    if entry.matches.is_empty() {
        return Ok(vec![Vec::new()]);
    }
    let mut alternatives = Vec::new();
    for written in &entry.matches {
        let conditions = Condition::of(written)?;
        if written.source_refs.is_empty() {
            alternatives.extend(without_segments(conditions.clone()));
        }
        for source in &written.source_refs {
            alternatives.extend(without_segments([conditions.clone(), split.caller(source)?.conditions()].concat()));
        }
    }
    Ok(alternatives)
}

/// Replaces a prefix of whole segments with two alternatives: the exact path, and a plain prefix that ends in a slash.
fn without_segments(mut conditions: Vec<Condition>) -> Vec<Vec<Condition>> {
    conditions.retain(|condition| !condition.test.is_trivial());
    let Some(at) = conditions.iter().position(|condition| matches!(condition.test, Test::Segments(_))) else {
        return vec![conditions];
    };
    let stem = conditions.remove(at).test.text().trim_end_matches('/').to_owned();
    let with = |test: Test| [vec![Condition::path(test)], conditions.clone()].concat();
    vec![with(Test::Exact(stem.clone())), with(Test::Prefix(stem + "/"))]
}

/// The parent's conditions with each alternative that can be met, and that no other takes in.
pub fn narrowed(parent: &[Condition], alternatives: &[Vec<Condition>]) -> Result<Vec<Vec<Condition>>, Invalid> {
    let mut kept: Vec<Vec<Condition>> = Vec::new();
    for added in alternatives {
        let Some(both) = join(parent, added)? else { continue };
        if kept.iter().any(|wide| implies(&both, wide)) {
            continue;
        }
        kept.retain(|narrow| !implies(narrow, &both));
        kept.push(both);
    }
    Ok(kept)
}

pub fn path_of(conditions: &[Condition]) -> Option<&Test> {
    conditions.iter().find(|condition| condition.subject == Subject::Path).map(|path| &path.test)
}

/// Envoy replaces as much of a path as was matched. This is the replacement that gives the same path, now that more is.
pub fn rebased(replacement: &str, parent: &[Condition], narrowed: &[Condition]) -> Result<String, Invalid> {
    let parent = path_of(parent);
    let narrowed = path_of(narrowed);
    let prefix = match parent {
        Some(Test::Prefix(prefix)) if parent != narrowed => prefix,
        None if narrowed.is_some() => "/",
        _ => return Ok(replacement.to_owned()),
    };
    match narrowed {
        Some(Test::Exact(path) | Test::Prefix(path)) => {
            Ok(format!("{replacement}{}", path.strip_prefix(prefix).unwrap_or("")))
        }
        _ => Err(no_prefix()),
    }
}

pub fn no_prefix() -> Invalid {
    let message = "the rule replaces a prefix, which an expression does not have";
    Invalid::new(message, "give the step a `PathPrefix` or `Exact` path")
}
