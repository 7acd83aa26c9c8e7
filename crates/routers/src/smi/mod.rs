//! SMI's TrafficSplit, with an HTTPRouteGroup for matches. SMI puts splits in no order, so only one may take a request.

mod view;

use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Router, table::Entry};
use laneway_routing::condition::{Condition, Subject, Test, join};
use serde_json::{Value, json};

use self::view::{BACKENDS, GroupMatch, RouteGroupSpec, SMI_ROUTE_GROUP, SMI_SPLIT, SplitSpec};
use crate::{
    backend::{Backend, Descriptor},
    dialect::{Dialect, Feature, Tagging},
    edit::{items_mut, push, with},
    line::{Flow, Line, Place, Rank, full_name},
    narrow::alternatives,
    objects::{Around, Objects},
    rendered::{Origin, Rendered},
    rendering::{implied, is_implied},
    resource::Resource,
    split::Split,
    view::spec,
    weights::Memo,
};

pub const DESCRIPTOR: Descriptor = Descriptor { backends: &[&TrafficSplit], resources: &[SMI_SPLIT, SMI_ROUTE_GROUP] };

pub struct TrafficSplit;

impl Backend for TrafficSplit {
    fn kind(&self) -> Kind {
        Kind::SMI_SPLIT
    }

    fn dialects(&self) -> &'static [Dialect] {
        const SMI: Dialect = Dialect {
            matches: &[Feature::Path, Feature::Method, Feature::Header, Feature::Cookie, Feature::Several],
            templates: false,
            tags: Tagging::Never,
            ..Dialect::usual(Router::Smi, "Your split, or one of its own with an HTTPRouteGroup")
        };
        &[SMI]
    }

    fn implied(&self, key: &Key, service: &str, around: &Around<'_>) -> Option<Value> {
        let names_it = |other: &Value| {
            let other_spec: SplitSpec<'_> = spec(other);
            let leads_there = other_spec.backends.iter().any(|backend| backend.service == service);
            other_spec.service == service || leads_there && !around.named.contains(&other.id())
        };
        let plain = SMI_SPLIT.object(key, json!({"service": service, "backends": [{"service": service, "weight": 1}]}));
        if around.list(&self.kind(), Some(&key.namespace)).iter().any(names_it) { None } else { Some(implied(&plain)) }
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        vec![host(route)]
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        BACKENDS.services(route)
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        if BACKENDS.serving(split, "", BACKENDS.rule(route, 0)).is_empty() { Vec::new() } else { vec![0] }
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        let entries = split.effective();
        let Some(&(at, entry)) = entries.first() else { return Ok(Rendered::default()) };
        if spec::<SplitSpec<'_>>(route).backends.iter().any(|backend| !backend.weight.is_u64()) {
            return Err(Invalid::new("SMI's weights are whole numbers", "multiply yours until they are"));
        }
        let alike = entries.iter().all(|(_, other)| other.canary == entry.canary && !other.matches.is_empty());
        let is_alone = entry.matches.is_empty() || alike && is_implied(route);
        if !is_alone {
            let other = entries.get(1).map_or("your split".to_owned(), |(at, _)| split.describe(*at));
            let message = format!("SMI puts splits in no order, so {} would not outrank {other}", split.describe(at));
            let remedy = "use `removeRoute` before any weight, and name a TrafficSplit that does not exist";
            return Err(Invalid::new(message, remedy));
        }
        let mut spec = route["spec"].clone();
        let mut memo = Memo::default();
        memo.note(0, BACKENDS.divide(split, "", entry.canary, &mut spec)?);
        for backend in items_mut(&mut spec, BACKENDS.list) {
            // The Service that a split is for cannot be one of its backends.
            if is_implied(route) && BACKENDS.name_of(backend) == split.service {
                backend.put(BACKENDS.name, split.twin());
            }
        }
        let mut rendered = Rendered::default();
        if !entry.matches.is_empty() {
            let key = split.key_beside(&route.key());
            spec.put(&["matches"], json!([{"kind": Kind::SMI_ROUTE_GROUP.name, "name": key.name}]));
            rendered.generated.push(SMI_ROUTE_GROUP.object(&key, json!({"matches": matches(split, &entries)?})));
        }
        rendered.trace(route, vec![Origin { rule: 0, entry: None }]);
        Ok(Rendered { edited: Some((with(route, &["spec"], spec), memo)), ..rendered })
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        BACKENDS.strip(split, memo, route);
    }

    fn supporting_objects(&self, split: &Split, route: &Value, around: &Around<'_>) -> Vec<Value> {
        let has_service = around.get(&Kind::SERVICE, &route.key().sibling(&split.service)).is_some();
        let twin =
            Resource::read(Kind::SERVICE, "v1", "services").object(&route.key().sibling(&split.twin()), Value::Null);
        if has_service && is_implied(route) { vec![twin] } else { Vec::new() }
    }

    fn lines(&self, _: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        let groups = spec::<SplitSpec<'_>>(object).matches;
        let mut alternatives = if groups.is_empty() { vec![Vec::new()] } else { Vec::new() };
        for group in groups {
            let group = objects.get(&Kind::SMI_ROUTE_GROUP, &object.key().sibling(group.name)).unwrap_or_default();
            alternatives.extend(spec::<RouteGroupSpec<'_>>(&group).matches.iter().map(conditions));
        }
        let line = |conditions: Vec<Condition>| {
            let rank = Rank::of([i64::from(!is_implied(object))]);
            Line { object: object.id(), rule: 0, place: Place::mesh(), host: host(object), conditions, rank }
        };
        alternatives.into_iter().map(line).collect()
    }

    fn flow(&self, _: Router, object: &Value, _: usize, _: &dyn Objects) -> Flow {
        BACKENDS.flow(BACKENDS.rule(object, 0), |_| None)
    }
}

fn host(route: &Value) -> String {
    full_name(spec::<SplitSpec<'_>>(route).service, &route.key().namespace)
}

fn conditions(matched: &GroupMatch<'_>) -> Vec<Condition> {
    let mut conditions = Vec::new();
    if let Some(regex) = matched.path_regex {
        conditions.push(Condition::path(Test::regex(&format!("(?:{regex}).*"), false)));
    }
    if !matched.methods.is_empty() && !matched.methods.contains(&"*") {
        conditions.push(Condition { subject: Subject::Method, test: Test::regex(&matched.methods.join("|"), false) });
    }
    for (name, regex) in matched.headers.iter().flat_map(Json::labels) {
        conditions.push(Condition::header(&name, Test::regex(&regex, false)));
    }
    conditions
}

fn matches(split: &Split, entries: &[(usize, &Entry)]) -> Result<Vec<Value>, Invalid> {
    let mut matches = Vec::new();
    for (_, entry) in entries {
        for alternative in alternatives(split, entry)? {
            let Some(conditions) = join(&[], &alternative)? else { continue };
            let name = format!("{}-{}", entry.name.as_deref().unwrap_or("weights"), matches.len());
            let mut written = json!({"name": name, "methods": ["*"]});
            for Condition { subject, test } in conditions {
                match subject {
                    Subject::Header(name) => {
                        push(&mut written, &["headers"], json!({name.0.to_lowercase(): test.as_regex()}))
                    }
                    Subject::Method => written.put(&["methods"], json!([test.text()])),
                    _ => written.put(&["pathRegex"], test.as_regex()),
                }
            }
            matches.push(written);
        }
    }
    Ok(matches)
}
