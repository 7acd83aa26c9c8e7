//! Host names and wildcards. A pattern is a name, `*.suffix`, or `*` for every host.

use std::collections::BTreeSet;

pub const ANY: &str = "*";

/// Whether every host of `narrow` is also a host of `wide`.
pub fn covers(wide: &str, narrow: &str) -> bool {
    wide == narrow
        || wide.strip_prefix('*').is_some_and(|suffix| narrow.len() > suffix.len() && narrow.ends_with(suffix))
}

/// Every pattern that covers `narrow`.
pub fn covering(narrow: &str) -> BTreeSet<String> {
    let wider = narrow.match_indices('.').filter(|(at, _)| *at > 0).map(|(at, _)| format!("*{}", &narrow[at..]));
    wider.chain([narrow, ANY].map(str::to_owned)).collect()
}

pub fn intersection<'a>(first: &'a str, second: &'a str) -> Option<&'a str> {
    if covers(first, second) { Some(second) } else { covers(second, first).then_some(first) }
}

/// Among patterns that cover one host, the greatest is the most specific.
pub fn specificity(pattern: &str) -> (bool, usize) {
    (!pattern.starts_with('*'), pattern.len())
}

/// The most specific of `candidates` whose pattern covers `host`.
pub fn best<'a, T>(
    candidates: impl IntoIterator<Item = &'a T>,
    pattern: impl Fn(&'a T) -> &'a str,
    host: &str,
) -> Option<&'a T> {
    let covering = candidates.into_iter().filter(|candidate| covers(pattern(candidate), host));
    covering.max_by_key(|candidate| specificity(pattern(candidate)))
}
