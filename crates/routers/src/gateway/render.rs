//! Laying a split over a route: in place, or as an overlay beside it.

use laneway_api::{json::Json, matching::Method, problem::Invalid, rollout::Router, share::Share, table::Entry};
use laneway_routing::condition::{Condition, Subject, Test, implies, join};
use serde_json::{Value, json};

use super::{
    matches::{self, Match},
    mirror, rank,
    view::{BACKENDS, RouteKind},
};
use crate::{
    backend_list::rule_name,
    edit::{push, with},
    narrow,
    rendered::{Origin, Rendered, on_rule},
    split::{Split, templated},
    tag::Change,
    weights::Memo,
};

const MOST_RULES: usize = 16;
const MOST_MATCHES: usize = 128;
const MOST_MATCHES_IN_A_RULE: usize = 64;

struct Renderer<'a> {
    kind: RouteKind,
    split: &'a Split,
    route: &'a Value,
    namespace: String,
    /// Collects the TraefikServices that the rules so far lead to.
    rendered: Rendered,
}

/// A managed route's match, with the user's match that it narrows.
#[derive(Clone)]
struct Derived<'a> {
    parent: &'a Match,
    conditions: Vec<Condition>,
}

pub fn render(kind: RouteKind, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
    let mut renderer = Renderer { kind, split, route, namespace: route.key().namespace, rendered: Rendered::default() };
    let rules = BACKENDS.rules(route);
    let covered = BACKENDS.covered(split, route, |name| split.takes_in(name));
    let weights = split.entries.iter().find(|entry| entry.name.is_none());
    let mut written = Vec::new();
    let mut memo = Memo::default();
    for (index, rule) in rules.iter().enumerate() {
        let mut own = rule.clone();
        if covered.contains(&index) {
            let derived = renderer.derive(rule).map_err(on_rule(index))?;
            written.extend(derived.into_iter().map(|(entry, rule)| (Origin { rule: index, entry: Some(entry) }, rule)));
            if let Some(entry) = weights {
                let replaced = BACKENDS.divide(split, &renderer.namespace, entry.canary, &mut own);
                memo.note(index, replaced.map_err(on_rule(index))?);
            }
        }
        if !split.apart {
            written.push((Origin { rule: index, entry: None }, own));
        }
    }
    if split.apart && kind == RouteKind::Http && split.is_on(Router::Traefik) {
        pad(&mut written, rules.len());
    }
    for (number, (origin, rule)) in written.iter_mut().enumerate() {
        if let Some(entry) = origin.entry {
            rule.put(&["name"], split.rule_name(entry, number, rule_name(rule)));
        }
    }
    let (origins, written): (Vec<Origin>, Vec<Value>) = written.into_iter().unzip();
    check_size(&written)?;
    if written.is_empty() || written == rules {
        return Ok(Rendered::default());
    }
    let mut rendered = renderer.rendered;
    let spec = with(&route["spec"], &["rules"], written);
    if split.apart {
        let overlay = kind.resource().object(&split.key_beside(&route.key()), spec);
        rendered.trace(&overlay, origins);
        rendered.generated.push(overlay);
    } else {
        rendered.trace(route, origins);
        rendered.edited = Some((with(route, &["spec"], spec), memo));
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
            let remedy = "move the Service's rules into a route of their own, or use fewer managed routes";
            return Err(Invalid::new(message, remedy));
        }
    }
    Ok(())
}

impl Renderer<'_> {
    /// The rules that go directly above `rule`, each with the index of its entry.
    fn derive(&mut self, rule: &Value) -> Result<Vec<(usize, Value)>, Invalid> {
        let parents = matches::of_rule(self.kind, rule, self.split.is_on(Router::Traefik));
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
            order.is_gt() || order.is_eq() && (self.kind, router) == (RouteKind::Grpc, Router::Traefik)
        })
    }

    fn narrow<'m>(&self, parents: &'m [Match], entry: &Entry) -> Result<Vec<Derived<'m>>, Invalid> {
        let mut alternatives = if entry.matches.is_empty() { vec![Vec::new()] } else { Vec::new() };
        for written in &entry.matches {
            if let Some(conditions) = matches::of_step(self.kind, written)? {
                alternatives.push(conditions);
            }
        }
        let mut derived = Vec::new();
        for (parent, added) in parents.iter().flat_map(|parent| alternatives.iter().map(move |added| (parent, added))) {
            let Some(conditions) = join(&parent.conditions, added)? else { continue };
            // A newer route loses a tie, but naming every method outranks a match that names none.
            let by_age = self.split.apart && self.split.routers.iter().any(|router| *router != Router::Traefik);
            if !by_age || self.outranks(&conditions, &parent.conditions) {
                derived.push(Derived { parent, conditions });
            } else if self.kind == RouteKind::Grpc || conditions.iter().any(|each| each.subject == Subject::Method) {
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
        if entry.mirror != Share::NONE && self.split.is_on(Router::Traefik) {
            for service in mirror::by_traefik(self.split, self.route, entry, &mut rule)? {
                self.rendered.generate(service);
            }
        } else {
            if entry.mirror != Share::NONE {
                mirror::by_filter(self.split, &self.namespace, entry.mirror, &mut rule)?;
            }
            if entry.canary != Share::NONE {
                BACKENDS.divide(self.split, &self.namespace, entry.canary, &mut rule)?;
            }
        }
        if let Some(change) = self.split.change(entry) {
            for part in BACKENDS.changing(self.split, entry, &mut rule) {
                edit_headers(part, change);
            }
        }
        // A rule that replaces a prefix may have one match only.
        let size = if prefix_rewrites(&mut rule).is_empty() { MOST_MATCHES_IN_A_RULE } else { 1 };
        let write = |chunk: &[Derived<'_>]| {
            let mut rule = rule.clone();
            let matches: Vec<Match> = chunk.iter().map(|each| each.parent.with(each.conditions.clone())).collect();
            for (Derived { parent, .. }, narrowed) in chunk.iter().zip(&matches) {
                for rewrite in prefix_rewrites(&mut rule) {
                    *rewrite = rebased(rewrite["replacePrefixMatch"].text(), parent.path(), narrowed.path())?;
                }
            }
            rule.put(&["matches"], matches.iter().map(Match::write).collect::<Result<Vec<_>, _>>()?);
            Ok(rule)
        };
        derived.chunks(size).map(write).collect()
    }
}

/// Merges the change into the header filter of a rule or backend. There may be only one, which names a header once.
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
        for old in items.extract_if(.., |old| old["name"].text_or(old.text()).eq_ignore_ascii_case(&tag.name)) {
            if let Change::Add(_) = change {
                list = if own == "add" { list } else { "set" };
                if let Some(theirs) = old["value"].as_str() {
                    value = format!("{theirs},{value}");
                }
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
            let whole = extended(path);
            Ok(json!({"type": "ReplaceFullPath", "replaceFullPath": if whole.is_empty() { "/" } else { &whole }}))
        }
        Some(Test::Segments(_)) => {
            Ok(json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": extended(&stem(narrowed))}))
        }
        _ => Err(narrow::no_prefix()),
    }
}
