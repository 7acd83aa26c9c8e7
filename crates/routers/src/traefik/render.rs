//! Writing the overlay: for each entry, a copy of the user's rule with a narrower match and a higher priority.

use laneway_api::{json::Json, problem::Invalid};
use laneway_routing::condition::overlap;
use serde_json::Value;

use super::{
    rule, services,
    view::{INGRESS_ROUTE, RouteSpec, Rule, SERVICES},
};
use crate::{
    edit::with,
    narrow::alternatives,
    rendered::{Origin, Rendered},
    split::{Split, templated},
    view,
};

pub fn render(split: &Split, route: &Value, covered: &[usize]) -> Result<Rendered, Invalid> {
    let rules = view::spec::<RouteSpec<'_>>(route).routes;
    let mut rendered = Rendered::default();
    let mut written: Vec<(Origin, Value)> = Vec::new();
    for (index, parent) in rules.iter().enumerate().filter(|(index, _)| covered.contains(index)) {
        let own = rule::read(parent.r#match);
        let meets_own = |conditions: &Vec<_>| own.iter().any(|own| overlap(own, conditions));
        let mut priority = parent.priority();
        for (at, entry) in split.entries.iter().enumerate().rev() {
            let mut added = alternatives(split, entry)?;
            added.retain(|added| overlap(added, added) && meets_own(added));
            if added.is_empty() {
                continue;
            }
            // The least that wins. A priority of zero would stand for none.
            priority = priority.saturating_add(if priority == -1 { 2 } else { 1 });
            let passed = rules
                .iter()
                .filter(|other| (parent.priority().saturating_add(1)..=priority).contains(&other.priority()));
            let overtaken = passed.filter(|other| rule::read(other.r#match).iter().any(meets_own));
            if overtaken.clone().any(|other| !reads_alike_in(parent, other)) {
                let message = format!("rule {} would overtake one in another rule syntax", index + 1);
                return Err(Invalid::new(message, "remove `syntax: v2`, or set their priorities further apart"));
            }
            let matched = rule::narrowed(parent.r#match, &added, overtaken.map(|other| other.r#match));
            let mut rule = templated(SERVICES.rule(route, index), entry);
            let (services, generated) = services::carry(split, route, entry, &mut rule)?;
            rule.put(&["match"], matched);
            rule.put(&["priority"], priority);
            rule.put(&[SERVICES.list], services);
            // Traefik knows a rule by its match, so of two that are alike only the higher may be written.
            let origin = Origin { rule: index, entry: Some(at) };
            match written.iter_mut().find(|(_, known)| known["match"] == rule["match"]) {
                Some(slot) => *slot = (origin, rule),
                None => written.push((origin, rule)),
            }
            for object in generated {
                rendered.generate(object);
            }
        }
    }
    let (origins, written): (Vec<Origin>, Vec<Value>) = written.into_iter().unzip();
    if !written.is_empty() {
        let overlay = INGRESS_ROUTE.object(&split.key_beside(&route.key()), with(&route["spec"], &["routes"], written));
        rendered.trace(&overlay, origins);
        rendered.generated.push(overlay);
    }
    Ok(rendered)
}

/// Whether the match of `other` can stand in that of `rule`.
fn reads_alike_in(rule: &Rule<'_>, other: &Rule<'_>) -> bool {
    const CHANGED_IN_V3: [&str; 5] = [",", "{", "Header", "Query", "Regexp"];
    rule.is_v2() == other.is_v2() || !CHANGED_IN_V3.iter().any(|part| other.r#match.contains(part))
}
