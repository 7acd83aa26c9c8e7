//! Deriving routes from each of the user's that leads to the Service.

use laneway_api::{
    json::Json,
    problem::{Invalid, refuse},
    rollout::Tag,
    share::Share,
    table::Entry,
};
use serde_json::{Value, json};

use super::{
    matches, standing,
    view::{DESTINATIONS, Destination, Match, Rule},
};
use crate::{
    backend_list::Splitter,
    edit::{push, with, without},
    narrow::{alternatives, narrowed, rebased},
    rendered::Rendered,
    rendering::is_implied,
    split::{Change, templated},
    view,
};

pub fn render(splitter: &Splitter<'_>) -> Result<Rendered, Invalid> {
    let Splitter { split, route, .. } = *splitter;
    let is_in_place = |entry: &Entry| entry.name.is_none() && (split.in_place || is_implied(route));
    let (mut rules, memo) = splitter.lay_over(split.entries.iter().find(|entry| is_in_place(entry)), |parent| {
        let mut derived = Vec::new();
        for (at, entry) in split.entries.iter().enumerate().filter(|(_, entry)| !is_in_place(entry)) {
            derived.extend(derive(splitter, parent, at, entry)?.into_iter().map(|rule| (at, rule)));
        }
        Ok(derived)
    })?;
    splitter.name_rules(&mut rules);
    let mut rendered = Rendered::default();
    rendered.edit(route, "http", rules, memo);
    Ok(rendered)
}

/// One route for the entry `at`, or one for each rewrite that its narrower paths need.
fn derive(splitter: &Splitter<'_>, parent: &Value, at: usize, entry: &Entry) -> Result<Vec<Value>, Invalid> {
    let mut rule = templated(parent, entry);
    if let Some(parts) = splitter.split.parts.get(at) {
        standing::redirect(splitter, parts, &mut rule)?;
    }
    if entry.mirror != Share::NONE {
        mirror(splitter, entry.mirror, &mut rule)?;
    }
    splitter.apply_share(entry, &mut rule)?;
    splitter.edit_headers(entry, &mut rule, edit_headers);
    splitter.set_cookies(entry, &mut rule, set_cookie);
    if entry.matches.is_empty() {
        return Ok(vec![rule]);
    }
    let alternatives = alternatives(splitter.split, entry)?;
    let mut derived = Vec::<(Value, Vec<Value>)>::new();
    for outer in matches::of(parent) {
        let known = matches::read(&outer);
        for conditions in narrowed(&known, &alternatives)? {
            let Some(matched) = matches::narrowed(&outer, &conditions)? else { continue };
            let mut rule = rule.clone();
            if let Some(replacement) = view::read::<Rule<'_>>(&rule).rewritten_uri {
                let before: Match<'_> = view::read(&outer);
                if before.ignore_uri_case && before.uri != view::read::<Match<'_>>(&matched).uri {
                    return refuse("the rule rewrites a path whose case it ignores", "leave `path` out of the match");
                }
                rule.put(&["rewrite", "uri"], rebased(replacement, &known, &conditions)?);
            }
            match derived.iter_mut().find(|(known, _)| *known == rule) {
                Some((_, matches)) => matches.push(matched),
                None => derived.push((rule, vec![matched])),
            }
        }
    }
    // Istio refuses a match without conditions.
    let whole = |(rule, matches): (Value, Vec<Value>)| {
        if matches.contains(&json!({})) { rule } else { with(&rule, &["match"], matches) }
    };
    Ok(derived.into_iter().map(whole).collect())
}

fn edit_headers(part: &mut Value, change: Change, tag: &Tag) {
    match change {
        Change::Remove => push(part, &["headers", "request", "remove"], tag.name.as_str()),
        Change::Set => part.put(&["headers", "request", "set", &tag.name], tag.text()),
        Change::Add => {
            let theirs = part.remove(&["headers", "request", "add", &tag.name]);
            let theirs = theirs.map(|theirs| format!("{},", theirs.text())).unwrap_or_default();
            part.put(&["headers", "request", "add", &tag.name], theirs + &tag.text());
        }
    }
}

/// Header names that differ in case are two entries to Istio, so a cookie of the user's own is still set.
fn set_cookie(destination: &mut Value, cookie: String) {
    let is_taken = destination["headers"]["response"]["add"]["set-cookie"].is_string();
    destination.put(&["headers", "response", "add", if is_taken { "Set-Cookie" } else { "set-cookie" }], cookie);
}

/// A rule's mirrors, however they are written.
pub fn mirrors(rule: &Value) -> Vec<Value> {
    let older = ["mirrorPercent", "mirror_percent"].iter().find_map(|field| rule.get(field));
    let percent = rule["mirrorPercentage"].get("value").or(older).cloned().unwrap_or(json!(100));
    let single =
        rule.get("mirror").map(|destination| json!({"destination": destination, "percentage": {"value": percent}}));
    single.into_iter().chain(rule["mirrors"].items().iter().cloned()).collect()
}

fn mirror(splitter: &Splitter<'_>, share: Share, rule: &mut Value) -> Result<(), Invalid> {
    let backend = splitter.mirrored(rule, "/destination/port")?;
    if DESTINATIONS.of(rule).iter().any(|backend| view::read::<Destination<'_>>(backend).request_headers.is_some()) {
        return refuse("a mirror's copies would miss the destination's own headers", "move them to the route");
    }
    let destination = splitter.as_canary(backend)["destination"].clone();
    // Istio cuts a percentage off at millionths, so one that a float falls just short of gets half a millionth more.
    let exact = (share.percent() * 1e4) as u32 == share.millionths();
    let percent = if exact { json!(share) } else { json!((f64::from(share.millionths()) + 0.5) / 1e4) };
    let theirs = mirrors(rule);
    *rule = without(rule, &["mirror", "mirrorPercentage", "mirrorPercent", "mirror_percent"]);
    if theirs.is_empty() {
        rule.put(&["mirror"], destination);
        rule.put(&["mirrorPercentage", "value"], percent);
    } else {
        rule.put(&["mirrors"], theirs);
        push(rule, &["mirrors"], json!({"destination": destination, "percentage": {"value": percent}}));
    }
    Ok(())
}
