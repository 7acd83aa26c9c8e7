//! Laying a split over a route: in place, or as an overlay beside it.

use laneway_api::{json::Json, matching::Method, problem::Invalid, rollout::Router, share::Share, table::Entry};
use serde_json::{Value, json};

use super::view::{GRPC_ROUTE, HTTP_ROUTE};
use super::{
    BACKENDS, Gateway,
    matches::{self, Match},
    mirror, rank, rules,
};
use crate::{
    backend::Backend,
    condition::{Condition, Subject, Test, implies, join},
    narrow,
    rendered::{Origin, Rendered},
    split::{Split, templated},
    tag::{Change, push},
    weights::Memo,
};

const MOST_RULES: usize = 16;
const MOST_MATCHES: usize = 128;
const MOST_MATCHES_IN_A_RULE: usize = 64;

struct Renderer<'a> {
    kind: Gateway,
    split: &'a Split,
    route: &'a Value,
    namespace: String,
    /// What the rules so far lead to, besides Services.
    services: Vec<Value>,
}

/// A managed route's match, with the user's match that it narrows.
#[derive(Clone)]
struct Derived<'a> {
    parent: &'a Match,
    conditions: Vec<Condition>,
}

pub fn render(kind: Gateway, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
    let mut renderer = Renderer { kind, split, route, namespace: route.key().namespace, services: Vec::new() };
    let covered = kind.covered(split, route);
    let weights = split.entries.iter().find(|entry| entry.name.is_none());
    let mut written = Vec::new();
    let mut memo = Memo::default();
    for (index, rule) in rules(route).iter().enumerate() {
        let on_rule =
            |invalid: Invalid| Invalid::new(format!("on rule {}, {}", index + 1, invalid.message), invalid.remedy);
        let mut own = rule.clone();
        if covered.contains(&index) {
            let derived = renderer.derive(rule).map_err(on_rule)?;
            written.extend(derived.into_iter().map(|(entry, rule)| (Origin { rule: index, entry: Some(entry) }, rule)));
            if let Some(entry) = weights {
                memo.note(index, BACKENDS.divide(split, &renderer.namespace, entry.canary, &mut own).map_err(on_rule)?);
            }
        }
        if !split.apart {
            written.push((Origin { rule: index, entry: None }, own));
        }
    }
    if split.apart && kind == Gateway::Http && split.routers.contains(&Router::Traefik) {
        pad(&mut written, rules(route).len());
    }
    for (number, (origin, rule)) in written.iter_mut().enumerate() {
        origin.entry.iter().for_each(|entry| rule.put(&["name"], split.rule_name(*entry, number, rule["name"].text())));
    }
    let (origins, written): (Vec<Origin>, Vec<Value>) = written.into_iter().unzip();
    check_size(&written)?;
    if written.is_empty() || written == rules(route) {
        return Ok(Rendered::default());
    }
    let beside = split.key_beside(&route.key());
    let mut result = if split.apart {
        (if kind == Gateway::Http { HTTP_ROUTE } else { GRPC_ROUTE }).object(&beside, route["spec"].clone())
    } else {
        route.clone()
    };
    result.put(&["spec", "rules"], written);
    let origins = origins.into_iter().enumerate().map(|(index, origin)| ((result.id(), index), origin)).collect();
    let mut rendered = Rendered { generated: renderer.services, origins, ..Rendered::default() };
    match split.apart {
        true => rendered.generated.push(result),
        false => rendered.edited = Some((result, memo)),
    }
    Ok(rendered)
}

/// Traefik gives a rule a point for each rule after it, so copies of the last one lift the others above the user's.
fn pad(overlay: &mut Vec<(Origin, Value)>, users: usize) {
    let needed = overlay.iter().enumerate().map(|(index, (origin, _))| index + users - origin.rule + 1).max();
    if let (Some(needed), Some((origin, mut last))) = (needed, overlay.last().cloned()) {
        last.put(&["matches"], Vec::from_iter(last["matches"].items().first().cloned()));
        overlay.resize(needed.max(overlay.len()), (origin, last));
    }
}

fn check_size(rules: &[Value]) -> Result<(), Invalid> {
    let matches: usize = rules.iter().map(|rule| rule["matches"].items().len().max(1)).sum();
    for (count, most, what) in [(rules.len(), MOST_RULES, "rules"), (matches, MOST_MATCHES, "matches")] {
        if count > most {
            let message = format!("the route would need {count} {what}, and Gateway API allows {most}");
            return Err(Invalid::new(
                message,
                "move the Service's rules into a route of their own, or use fewer managed routes",
            ));
        }
    }
    Ok(())
}

impl Renderer<'_> {
    /// The rules that go directly above `rule`, each with the index of its entry.
    fn derive(&mut self, rule: &Value) -> Result<Vec<(usize, Value)>, Invalid> {
        let parents = matches::read(self.kind, rule, self.split.routers.contains(&Router::Traefik));
        let split = self.split;
        let managed = split.entries.iter().enumerate().filter(|(_, entry)| entry.name.is_some());
        let mut lower: Vec<(usize, &Entry, Vec<Derived<'_>>)> = Vec::new();
        for (index, entry) in managed.rev() {
            let mut own = self.narrow(&parents, entry)?;
            // Specificity ranks first and order second, so where a later route would win, this one matches as it does.
            for theirs in lower.iter().flat_map(|(.., theirs)| theirs) {
                for ours in own.clone().iter().filter(|ours| self.outranks(&theirs.conditions, &ours.conditions)) {
                    if let Ok(Some(conditions)) = join(&theirs.conditions, &ours.conditions)
                        && own.iter().all(|known| !is_same(&known.conditions, &conditions))
                    {
                        own.push(Derived { conditions, ..*theirs });
                    }
                }
                if own.len() > MOST_MATCHES {
                    return Err(Invalid::new("the managed routes overlap in too many ways", "give them fewer matches"));
                }
            }
            for (.., theirs) in &mut lower {
                theirs.retain(|theirs| !own.iter().any(|ours| is_same(&ours.conditions, &theirs.conditions)));
            }
            lower.insert(0, (index, entry, own));
        }
        let mut rules = Vec::new();
        for (index, entry, derived) in lower.into_iter().filter(|(.., derived)| !derived.is_empty()) {
            rules.extend(self.write(rule, entry, &derived)?.into_iter().map(|rule| (index, rule)));
        }
        Ok(rules)
    }

    fn outranks(&self, later: &[Condition], earlier: &[Condition]) -> bool {
        self.split.routers.iter().any(|&router| {
            let order = rank::points(self.kind, router, later).cmp(&rank::points(self.kind, router, earlier));
            order.is_gt() || order.is_eq() && (self.kind, router) == (Gateway::Grpc, Router::Traefik)
        })
    }

    fn narrow<'m>(&self, parents: &'m [Match], entry: &Entry) -> Result<Vec<Derived<'m>>, Invalid> {
        let mut alternatives = Vec::from_iter(entry.matches.is_empty().then(Vec::new));
        for written in &entry.matches {
            alternatives.extend(matches::of_step(self.kind, written)?);
        }
        let mut derived = Vec::new();
        for (parent, added) in parents.iter().flat_map(|parent| alternatives.iter().map(move |added| (parent, added))) {
            let Some(conditions) = join(&parent.conditions, added)? else { continue };
            // A newer route loses a tie, but naming every method outranks a match that names none.
            let by_age = self.split.apart && self.split.routers.iter().any(|router| *router != Router::Traefik);
            if !by_age || self.outranks(&conditions, &parent.conditions) {
                derived.push(Derived { parent, conditions });
            } else if self.kind == Gateway::Grpc || conditions.iter().any(|one| one.subject == Subject::Method) {
                let message = "an overlay cannot outrank a match that names a method, or one of a GRPCRoute";
                return Err(Invalid::new(message, "set `externallyManaged: true` on the canary route"));
            } else {
                let with = |method: &str| conditions.iter().cloned().chain([Condition::method(method)]).collect();
                derived.extend(Method::ALL.map(|method| Derived { parent, conditions: with(&method.to_string()) }));
            }
        }
        Ok(derived)
    }

    fn write(&mut self, parent: &Value, entry: &Entry, derived: &[Derived<'_>]) -> Result<Vec<Value>, Invalid> {
        let mut rule = templated(parent, entry);
        if entry.mirror != Share::NONE && self.split.routers.contains(&Router::Traefik) {
            let mut services = mirror::by_traefik(self.split, self.route, entry, &mut rule)?;
            services.retain(|service| !self.services.contains(service));
            self.services.extend(services);
        } else {
            if entry.mirror != Share::NONE {
                mirror::by_filter(self.split, &self.namespace, entry.mirror, &mut rule)?;
            }
            if entry.canary != Share::NONE {
                BACKENDS.divide(self.split, &self.namespace, entry.canary, &mut rule)?;
            }
        }
        if let Some(change) = self.split.change(entry) {
            BACKENDS.changing(self.split, entry, &mut rule).into_iter().for_each(|part| edit_headers(part, change));
        }
        // A rule that replaces a prefix may have one match only.
        let size = if prefix_rewrites(&mut rule).is_empty() { MOST_MATCHES_IN_A_RULE } else { 1 };
        let write = |chunk: &[Derived<'_>]| {
            let mut rule = rule.clone();
            let matches: Vec<Match> = chunk.iter().map(|one| one.parent.with(one.conditions.clone())).collect();
            for (one, narrowed) in chunk.iter().zip(&matches) {
                for rewrite in prefix_rewrites(&mut rule) {
                    *rewrite = rebased(rewrite["replacePrefixMatch"].text(), one.parent.path(), narrowed.path())?;
                }
            }
            rule.put(&["matches"], matches.iter().map(Match::write).collect::<Result<Vec<_>, _>>()?);
            Ok(rule)
        };
        derived.chunks(size).map(write).collect()
    }
}

/// A rule or backend has one such filter at most, and that names a header once.
fn edit_headers(part: &mut Value, change: Change<'_>) {
    const FILTER: &str = "RequestHeaderModifier";
    let mut filters = part["filters"].items().to_vec();
    let tag = change.tag();
    let at = filters.iter().position(|filter| filter["type"] == FILTER).unwrap_or(filters.len());
    let mut edits = filters.get(at).map_or(json!({}), |filter| filter["requestHeaderModifier"].clone());
    let mut list = if let Change::Set(_) = change { "set" } else { "add" };
    let mut value = tag.text();
    for own in ["set", "add", "remove"] {
        let Some(items) = edits.get_mut(own).and_then(Value::as_array_mut) else { continue };
        for old in items.extract_if(.., |one| one["name"].text_or(one.text()).eq_ignore_ascii_case(&tag.name)) {
            if let Change::Add(_) = change {
                list = if own == "add" { list } else { "set" };
                old["value"].as_str().into_iter().for_each(|theirs| value = format!("{theirs},{value}"));
            }
        }
    }
    match change {
        Change::Remove(_) => push(&mut edits, &["remove"], tag.name.as_str()),
        _ => push(&mut edits, &[list], json!({"name": tag.name, "value": value})),
    }
    filters.splice(at..filters.len().min(at + 1), [json!({"type": FILTER, "requestHeaderModifier": edits})]);
    part.put(&["filters"], filters);
}

fn is_same(one: &[Condition], another: &[Condition]) -> bool {
    implies(one, another) && implies(another, one)
}

/// The path modifiers of a rule and its backends that replace the matched prefix.
fn prefix_rewrites(node: &mut Value) -> Vec<&mut Value> {
    if node["type"] == "ReplacePrefixMatch" {
        return vec![node];
    }
    match node {
        Value::Array(items) => items.iter_mut().flat_map(prefix_rewrites).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(prefix_rewrites).collect(),
        _ => Vec::new(),
    }
}

/// The modifier that gives the same path, now that more of it is matched.
fn rebased(replacement: &str, parent: Option<&Test>, narrowed: Option<&Test>) -> Result<Value, Invalid> {
    let stem = |test: Option<&Test>| test.map_or("", Test::text).trim_end_matches('/').to_owned();
    let extended = |path: &str| match path.strip_prefix(&stem(parent)).unwrap_or("") {
        "" => replacement.to_owned(),
        rest => format!("{}{rest}", replacement.trim_end_matches('/')),
    };
    match narrowed {
        Some(Test::Exact(path)) => {
            let whole = Some(extended(path)).filter(|whole| !whole.is_empty());
            Ok(json!({"type": "ReplaceFullPath", "replaceFullPath": whole.as_deref().unwrap_or("/")}))
        }
        Some(Test::Segments(_)) => {
            Ok(json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": extended(&stem(narrowed))}))
        }
        _ => Err(narrow::no_prefix()),
    }
}
