//! SMI's TrafficSplit, with an HTTPRouteGroup for matches. SMI puts splits in no order, so only one may take a request.

mod view;

use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Router, table::Entry};
use serde_json::{Value, json};

use self::view::{SMI_ROUTE_GROUP, SMI_SPLIT};
use crate::{
    backend::{Backend, Descriptor},
    backend_list::BackendList,
    condition::{Condition, Subject, Test, join},
    dialect::{Dialect, Feature, Tagging},
    line::{Flow, Line, Place, Rank, full_name},
    narrow::alternatives,
    objects::{Around, Objects},
    rendered::{Origin, Rendered},
    rendering::{implied, is_implied},
    resource::Resource,
    split::Split,
    weights::Memo,
};

pub const DESCRIPTOR: Descriptor = Descriptor { backends: &[&TrafficSplit], resources: &[SMI_SPLIT, SMI_ROUTE_GROUP] };

pub struct TrafficSplit;

const BACKENDS: BackendList = BackendList {
    list: "backends",
    name: &["service"],
    namespace: |_, own| Some(own.to_owned()),
    weight: |backend, _| backend["weight"].as_f64().unwrap_or(0.0) as u64,
    largest_weight: 1_000_000_000,
    most: usize::MAX,
};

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
            let leads_there = BACKENDS.of(&other["spec"]).iter().any(|backend| backend["service"] == service);
            other["spec"]["service"] == service || leads_there && !around.named.contains(&other.id())
        };
        let spec = json!({"service": service, "backends": [{"service": service, "weight": 1}]});
        (!around.list(&self.kind(), Some(&key.namespace)).iter().any(names_it))
            .then(|| implied(SMI_SPLIT.object(key, spec)))
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        vec![full_name(route["spec"]["service"].text(), &route.key().namespace)]
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        BACKENDS.services(&route.key().namespace, std::slice::from_ref(&route["spec"]))
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        Vec::from_iter((!BACKENDS.serving(split, "", &route["spec"]).is_empty()).then_some(0))
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        let entries = split.effective();
        let Some(&(at, entry)) = entries.first() else { return Ok(Rendered::default()) };
        if BACKENDS.of(&route["spec"]).iter().any(|backend| !backend["weight"].is_u64()) {
            return Err(Invalid::new("SMI's weights are whole numbers", "multiply yours until they are"));
        }
        let alike = entries.iter().all(|(_, other)| other.canary == entry.canary && !other.matches.is_empty());
        let is_alone = entry.matches.is_empty() || alike && is_implied(route);
        if !is_alone {
            let other = entries.get(1).map_or("your split".to_owned(), |(at, _)| split.describe(*at));
            let message = format!("SMI puts splits in no order, so {} would not outrank {other}", split.describe(at));
            return Err(Invalid::new(
                message,
                "use `removeRoute` before any weight, and name a TrafficSplit that does not exist",
            ));
        }
        let mut spec = route["spec"].clone();
        let mut memo = Memo::default();
        memo.note(0, BACKENDS.divide(split, "", entry.canary, &mut spec)?);
        // The Service that a split is for cannot be one of its backends.
        let backends = spec.get_mut(BACKENDS.list).and_then(Value::as_array_mut).filter(|_| is_implied(route));
        for backend in backends.into_iter().flatten().filter(|backend| backend["service"] == split.service) {
            backend.put(BACKENDS.name, split.twin());
        }
        let mut rendered = Rendered::default();
        if !entry.matches.is_empty() {
            let key = split.key_beside(&route.key());
            spec.put(&["matches"], json!([{"kind": Kind::SMI_ROUTE_GROUP.name, "name": key.name}]));
            rendered.generated.push(SMI_ROUTE_GROUP.object(&key, json!({"matches": matches(split, &entries)?})));
        }
        let mut edited = route.clone();
        edited.put(&["spec"], spec);
        rendered.origins.insert((route.id(), 0), Origin { rule: 0, entry: None });
        Ok(Rendered { edited: Some((edited, memo)), ..rendered })
    }

    fn strip(&self, split: &Split, memo: &Memo, route: &mut Value) {
        route.get_mut("spec").into_iter().for_each(|spec| BACKENDS.reunite(split, memo, 0, spec));
    }

    fn supporting_objects(&self, split: &Split, route: &Value, around: &Around<'_>) -> Vec<Value> {
        let model = around.get(&Kind::SERVICE, &route.key().sibling(&split.service)).filter(|_| is_implied(route));
        Vec::from_iter(model.map(|_| {
            Resource::generated(Kind::SERVICE, "v1", "services")
                .object(&route.key().sibling(&split.twin()), Value::Null)
        }))
    }

    fn lines(&self, _: Router, object: &Value, objects: &dyn Objects) -> Vec<Line> {
        let key = object.key();
        let named = object["spec"]["matches"].items();
        let groups =
            named.iter().filter_map(|group| objects.get(&Kind::SMI_ROUTE_GROUP, &key.sibling(group["name"].text())));
        let mut alternatives = Vec::from_iter(named.is_empty().then(Vec::new));
        groups.for_each(|group| alternatives.extend(group["spec"]["matches"].items().iter().map(conditions)));
        let line = |conditions: Vec<Condition>| Line {
            object: object.id(),
            rule: 0,
            place: Place::mesh(),
            host: full_name(object["spec"]["service"].text(), &key.namespace),
            conditions,
            rank: Rank::of([i64::from(!is_implied(object))]),
        };
        alternatives.into_iter().map(line).collect()
    }

    fn flow(&self, _: Router, object: &Value, _: usize, _: &dyn Objects) -> Flow {
        BACKENDS.flow(&object["spec"], |_| None)
    }
}

fn conditions(written: &Value) -> Vec<Condition> {
    let path =
        written["pathRegex"].as_str().map(|regex| Condition::path(Test::regex(&format!("(?:{regex}).*"), false)));
    let methods = Vec::from_iter(written["methods"].items().iter().map(Json::text));
    let method = Condition { subject: Subject::Method, test: Test::regex(&methods.join("|"), false) };
    let headers = written["headers"].items().iter().flat_map(Json::labels);
    let headers = headers.map(|(name, regex)| Condition::header(&name, Test::regex(&regex, false)));
    path.into_iter().chain((!methods.is_empty() && !methods.contains(&"*")).then_some(method)).chain(headers).collect()
}

fn matches(split: &Split, entries: &[(usize, &Entry)]) -> Result<Vec<Value>, Invalid> {
    let mut matches = Vec::new();
    for (_, entry) in entries {
        for alternative in alternatives(split, entry)? {
            let Some(conditions) = join(&[], &alternative)? else { continue };
            let name = format!("{}-{}", entry.name.as_deref().unwrap_or("weights"), matches.len());
            let mut written = json!({"name": name, "methods": ["*"]});
            let mut headers = Vec::new();
            for Condition { subject, test } in conditions {
                match subject {
                    Subject::Header(name) => headers.push(json!({name.0.to_lowercase(): test.as_regex()})),
                    Subject::Method => written.put(&["methods"], json!([test.text()])),
                    _ => written.put(&["pathRegex"], test.as_regex()),
                }
            }
            (!headers.is_empty()).then(|| written.put(&["headers"], headers));
            matches.push(written);
        }
    }
    Ok(matches)
}
