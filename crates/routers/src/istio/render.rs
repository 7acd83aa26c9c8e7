//! Deriving routes from each of the user's that leads to the Service.

use laneway_api::{json::Json, problem::Invalid, share::Share, table::Entry};
use serde_json::{Value, json};

use super::{DESTINATIONS, VirtualService, matches, rules};
use crate::{
    backend::Backend,
    narrow::{alternatives, narrowed, rebased},
    rendered::{Origin, Rendered},
    rendering::is_implied,
    split::{Split, templated},
    tag::{Change, push},
    weights::Memo,
};

pub fn render(split: &Split, route: &Value) -> Result<Rendered, Invalid> {
    let covered = VirtualService.covered(split, route);
    let namespace = route.key().namespace;
    let mut written = Vec::new();
    let mut memo = Memo::default();
    for (index, rule) in rules(route).iter().enumerate() {
        let on_rule =
            |invalid: Invalid| Invalid::new(format!("on rule {}, {}", index + 1, invalid.message), invalid.remedy);
        let mut own = rule.clone();
        for (at, entry) in split.entries.iter().enumerate().filter(|_| covered.contains(&index)) {
            if entry.name.is_none() && (split.in_place || is_implied(route)) {
                memo.note(index, DESTINATIONS.divide(split, &namespace, entry.canary, &mut own).map_err(on_rule)?);
                continue;
            }
            for mut derived in derive(split, &namespace, rule, (at, entry)).map_err(on_rule)? {
                derived.put(&["name"], split.rule_name(at, written.len(), rule["name"].text()));
                written.push((Origin { rule: index, entry: Some(at) }, derived));
            }
        }
        written.push((Origin { rule: index, entry: None }, own));
    }
    let (origins, written): (Vec<Origin>, Vec<Value>) = written.into_iter().unzip();
    if written == rules(route) {
        return Ok(Rendered::default());
    }
    let mut edited = route.clone();
    edited.put(&["spec", "http"], written);
    let origins = origins.into_iter().enumerate().map(|(index, origin)| ((route.id(), index), origin)).collect();
    Ok(Rendered { edited: Some((edited, memo)), origins, ..Rendered::default() })
}

/// One route, or one for each rewrite that its narrower paths need.
fn derive(split: &Split, namespace: &str, parent: &Value, (at, entry): (usize, &Entry)) -> Result<Vec<Value>, Invalid> {
    let mut rule = templated(parent, entry);
    split.parts.get(at).map_or(Ok(()), |parts| super::standing::redirect(split, namespace, parts, &mut rule))?;
    if entry.mirror != Share::NONE {
        mirror(split, namespace, entry.mirror, &mut rule)?;
    }
    if entry.canary != Share::NONE {
        DESTINATIONS.divide(split, namespace, entry.canary, &mut rule)?;
    }
    if let Some(change) = split.change(entry) {
        DESTINATIONS.changing(split, entry, &mut rule).into_iter().for_each(|part| edit_headers(part, change));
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
            if let Some(replacement) = rule["rewrite"]["uri"].as_str() {
                if outer["ignoreUriCase"] == true && matched["uri"] != outer["uri"] {
                    return Err(Invalid::new(
                        "the rule rewrites a path whose case it ignores",
                        "leave `path` out of the match",
                    ));
                }
                rule.put(&["rewrite", "uri"], rebased(replacement, &known, &conditions)?);
            }
            match derived.iter_mut().find(|(known, _)| *known == rule) {
                Some((_, matches)) => matches.push(matched),
                None => derived.push((rule, vec![matched])),
            }
        }
    }
    let whole = |(mut rule, matches): (Value, Vec<Value>)| {
        // Istio refuses a match without conditions.
        if !matches.contains(&json!({})) {
            rule.put(&["match"], matches);
        }
        rule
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
    if DESTINATIONS.of(rule).iter().any(|one| one["headers"].get("request").is_some()) {
        return Err(Invalid::new(
            "a mirror's copies would miss the destination's own headers",
            "move them to the route",
        ));
    }
    let destination = DESTINATIONS.as_canary(split, backend)["destination"].clone();
    // Istio cuts a percentage off at millionths, so one that a float falls just short of gets half a millionth more.
    let exact = (share.percent() * 1e4) as u32 == share.millionths();
    let percentage =
        json!({"value": if exact { json!(share) } else { json!((f64::from(share.millionths()) + 0.5) / 1e4) }});
    let theirs = mirrors(rule);
    for field in ["mirror", "mirrorPercentage", "mirrorPercent", "mirror_percent"] {
        rule.remove(&[field]);
    }
    if theirs.is_empty() {
        rule.put(&["mirror"], destination);
        rule.put(&["mirrorPercentage"], percentage);
    } else {
        rule.put(&["mirrors"], [theirs, vec![json!({"destination": destination, "percentage": percentage})]].concat());
    }
    Ok(())
}
