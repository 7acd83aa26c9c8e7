//! Deriving routes from each of the user's that leads to the Service.

use laneway_api::{json::Json, problem::Invalid, share::Share, table::Entry};
use serde_json::{Value, json};

use super::{
    matches, standing,
    view::{DESTINATIONS, Destination, Match, Rule},
};
use crate::{
    backend_list::rule_name,
    edit::{push, with, without},
    narrow::{alternatives, narrowed, rebased},
    rendered::{Origin, Rendered, on_rule},
    rendering::is_implied,
    split::{Split, templated},
    tag::Change,
    view,
    weights::Memo,
};

pub fn render(split: &Split, route: &Value, covered: &[usize]) -> Result<Rendered, Invalid> {
    let namespace = route.key().namespace;
    let mut written = Vec::new();
    let mut memo = Memo::default();
    for (index, rule) in DESTINATIONS.rules(route).iter().enumerate() {
        let mut own = rule.clone();
        let entries = if covered.contains(&index) { &split.entries[..] } else { &[] };
        for (at, entry) in entries.iter().enumerate() {
            if entry.name.is_none() && (split.in_place || is_implied(route)) {
                let replaced = DESTINATIONS.divide(split, &namespace, entry.canary, &mut own);
                memo.note(index, replaced.map_err(on_rule(index))?);
                continue;
            }
            for mut derived in derive(split, &namespace, rule, (at, entry)).map_err(on_rule(index))? {
                derived.put(&["name"], split.rule_name(at, written.len(), rule_name(rule)));
                written.push((Origin { rule: index, entry: Some(at) }, derived));
            }
        }
        written.push((Origin { rule: index, entry: None }, own));
    }
    let (origins, written): (Vec<Origin>, Vec<Value>) = written.into_iter().unzip();
    let mut rendered = Rendered::default();
    if written != DESTINATIONS.rules(route) {
        rendered.trace(route, origins);
        rendered.edited = Some((with(route, &["spec", "http"], written), memo));
    }
    Ok(rendered)
}

/// One route, or one for each rewrite that its narrower paths need.
fn derive(split: &Split, namespace: &str, parent: &Value, (at, entry): (usize, &Entry)) -> Result<Vec<Value>, Invalid> {
    let mut rule = templated(parent, entry);
    if let Some(parts) = split.parts.get(at) {
        standing::redirect(split, namespace, parts, &mut rule)?;
    }
    if entry.mirror != Share::NONE {
        mirror(split, namespace, entry.mirror, &mut rule)?;
    }
    if entry.canary != Share::NONE {
        DESTINATIONS.divide(split, namespace, entry.canary, &mut rule)?;
    }
    if let Some(change) = split.change(entry) {
        for part in DESTINATIONS.changing(split, entry, &mut rule) {
            edit_headers(part, change);
        }
    }
    if entry.matches.is_empty() {
        return Ok(vec![rule]);
    }
    let alternatives = alternatives(split, entry)?;
    let mut derived = Vec::<(Value, Vec<Value>)>::new();
    for outer in matches::of(parent) {
        let known = matches::read(&outer);
        for conditions in narrowed(&known, &alternatives)? {
            let Some(matched) = matches::narrowed(&outer, &conditions)? else { continue };
            let mut rule = rule.clone();
            if let Some(replacement) = view::read::<Rule<'_>>(&rule).rewritten_uri() {
                let before: Match<'_> = view::read(&outer);
                if before.ignore_uri_case && before.uri != view::read::<Match<'_>>(&matched).uri {
                    let message = "the rule rewrites a path whose case it ignores";
                    return Err(Invalid::new(message, "leave `path` out of the match"));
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

fn edit_headers(part: &mut Value, change: Change<'_>) {
    match change {
        Change::Remove(tag) => push(part, &["headers", "request", "remove"], tag.name.as_str()),
        Change::Set(tag) => part.put(&["headers", "request", "set", &tag.name], tag.text()),
        Change::Add(tag) => {
            let theirs = part.remove(&["headers", "request", "add", &tag.name]);
            let theirs = theirs.map(|theirs| format!("{},", theirs.text())).unwrap_or_default();
            part.put(&["headers", "request", "add", &tag.name], theirs + &tag.text());
        }
    }
}

/// A rule's mirrors, however they are written.
pub fn mirrors(rule: &Value) -> Vec<Value> {
    let older = ["mirrorPercent", "mirror_percent"].iter().find_map(|field| rule.get(field));
    let percent = rule["mirrorPercentage"].get("value").or(older).cloned().unwrap_or(json!(100));
    let single =
        rule.get("mirror").map(|destination| json!({"destination": destination, "percentage": {"value": percent}}));
    single.into_iter().chain(rule["mirrors"].items().iter().cloned()).collect()
}

fn mirror(split: &Split, namespace: &str, share: Share, rule: &mut Value) -> Result<(), Invalid> {
    let backend = DESTINATIONS.mirrored(split, namespace, rule, "/destination/port")?;
    if DESTINATIONS.of(rule).iter().any(|backend| view::read::<Destination<'_>>(backend).request_headers.is_some()) {
        let message = "a mirror's copies would miss the destination's own headers";
        return Err(Invalid::new(message, "move them to the route"));
    }
    let destination = DESTINATIONS.as_canary(split, backend)["destination"].clone();
    // Istio cuts a percentage off at millionths, so one that a float falls just short of gets half a millionth more.
    let exact = (share.percent() * 1e4) as u32 == share.millionths();
    let percentage =
        json!({"value": if exact { json!(share) } else { json!((f64::from(share.millionths()) + 0.5) / 1e4) }});
    let theirs = mirrors(rule);
    *rule = without(rule, &["mirror", "mirrorPercentage", "mirrorPercent", "mirror_percent"]);
    if theirs.is_empty() {
        rule.put(&["mirror"], destination);
        rule.put(&["mirrorPercentage"], percentage);
    } else {
        rule.put(&["mirrors"], [theirs, vec![json!({"destination": destination, "percentage": percentage})]].concat());
    }
    Ok(())
}
