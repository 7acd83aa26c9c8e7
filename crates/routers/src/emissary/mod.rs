//! Emissary's Mapping. Mappings with one match form a group, and each managed route is a group of its own above the user's.

mod view;

use laneway_api::{
    digest::digest,
    json::Json,
    kind::Kind,
    meta::Key,
    pattern::Pattern,
    problem::{Invalid, quoted},
    rollout::Router,
    share::Share,
    table::Entry,
};
use laneway_routing::hosts;
use serde_json::{Value, json};

use self::view::MAPPING;
use crate::{
    backend::{Backend, Descriptor},
    backend_list::{renamed, service_in},
    condition::{Condition, Subject, Test},
    dialect::{Dialect, PERCENT, Tagging},
    line::{Flow, Line, Place, Rank},
    narrow::{alternatives, narrowed, rebased},
    objects::{Around, Objects},
    rendered::{Origin, Rendered},
    split::{Split, check_templates, templated},
    tag::{Change, push},
};

pub const DESCRIPTOR: Descriptor = Descriptor { backends: &[&Mapping], resources: &[MAPPING] };

pub struct Mapping;

/// The fields that make a group, with `prefix_exact` and its kin.
const MATCH: [&str; 13] = [
    "prefix",
    "prefix_exact",
    "prefix_regex",
    "method",
    "method_regex",
    "headers",
    "regex_headers",
    "query_parameters",
    "regex_query_parameters",
    "host",
    "host_regex",
    "hostname",
    "precedence",
];

/// The scheme, if any, and what follows it.
fn address(spec: &Value) -> (&str, &str) {
    let service = spec["service"].text();
    service.split_at(service.find("://").map_or(0, |at| at + 3))
}

fn host(spec: &Value) -> Option<&str> {
    spec["hostname"].as_str().or(spec["host"].as_str())
}

fn host_pattern(spec: &Value) -> String {
    host(spec).filter(|_| spec["host_regex"] != true).unwrap_or(hosts::ANY).to_lowercase()
}

fn conditions(spec: &Value) -> Vec<Condition> {
    let test = |value: &str, regex: bool| if regex { Test::regex(value, false) } else { Test::Exact(value.to_owned()) };
    let prefix = spec["prefix"].text();
    let path = match (spec["prefix_regex"] == true, spec["prefix_exact"] == true) {
        (false, false) => Test::Prefix(prefix.to_owned()),
        (regex, _) => test(prefix, regex),
    };
    let folded = spec["case_sensitive"] == false && !matches!(path, Test::Regex(_));
    let mut conditions =
        vec![Condition::path(if folded { test(&format!("(?i){}", path.as_regex()), true) } else { path })];
    let method = spec["method"].as_str().map(|method| test(method, spec["method_regex"] == true));
    conditions.extend(method.map(|test| Condition { subject: Subject::Method, test }));
    let regex_host = host(spec).filter(|_| spec["host_regex"] == true);
    conditions.extend(regex_host.map(|host| Condition { subject: Subject::Host, test: test(host, true) }));
    for (field, regex) in [("headers", false), ("regex_headers", true)] {
        conditions.extend(spec[field].labels().iter().map(|(name, value)| Condition::header(name, test(value, regex))));
    }
    for (field, regex) in [("query_parameters", false), ("regex_query_parameters", true)] {
        let queries = spec[field].labels().into_iter();
        conditions.extend(
            queries.map(|(name, value)| Condition { subject: Subject::Query(name), test: test(&value, regex) }),
        );
    }
    conditions
}

/// Emissary goes by the lengths of conditions, and then by their text. Mappings of one rank are one group.
fn rank(spec: &Value) -> Rank {
    let listed = |exact: &str, regex: &str| {
        let each =
            |field: &str, regex: bool| spec[field].labels().into_iter().map(move |(name, value)| (name, value, regex));
        Vec::from_iter(each(exact, false).chain(each(regex, true)))
    };
    let mut headers = listed("headers", "regex_headers");
    let query = listed("query_parameters", "regex_query_parameters");
    headers.extend(host(spec).map(|host| (":authority".to_owned(), host.to_owned(), spec["host_regex"] == true)));
    headers.extend(
        spec["method"].as_str().map(|method| (":method".to_owned(), method.to_owned(), spec["method_regex"] == true)),
    );
    let length = |list: &[(String, String, bool)]| {
        list.iter().map(|(name, value, regex)| name.len() + value.len() + usize::from(*regex)).sum()
    };
    let prefix = spec["prefix"].text();
    let keys = headers.iter().chain(&query).map(|(name, value, _)| format!("{name}-{value}"));
    let text =
        Vec::from_iter([prefix, spec["method"].text_or("GET")].map(str::to_owned).into_iter().chain(keys)).join("\0");
    let lengths = [prefix.len(), length(&headers), length(&query)].map(|length| length as i64);
    Rank::of([spec["precedence"].as_i64().unwrap_or(0)].into_iter().chain(lengths).chain(text.bytes().map(i64::from)))
}

fn instances(spec: &Value) -> Vec<&str> {
    let listed = Vec::from_iter(spec["ambassador_id"].items().iter().map(Json::text));
    if listed.is_empty() { vec!["default"] } else { listed }
}

fn group(mapping: &Value, objects: &dyn Objects) -> Vec<Value> {
    let own = instances(&mapping["spec"]);
    let rank_of_own = rank(&mapping["spec"]);
    let is_member = |other: &Value| {
        rank(&other["spec"]) == rank_of_own && instances(&other["spec"]).iter().any(|id| own.contains(id))
    };
    Mapping.rivals(mapping, objects).into_iter().filter(is_member).collect()
}

impl Backend for Mapping {
    fn kind(&self) -> Kind {
        Kind::MAPPING
    }

    fn dialects(&self) -> &'static [Dialect] {
        const EMISSARY: Dialect = Dialect {
            finest: PERCENT,
            finest_mirror: Some(PERCENT),
            in_place: false,
            tags: Tagging::ByMatch,
            ..Dialect::usual(Router::Emissary, "An overlay of Mappings")
        };
        &[EMISSARY]
    }

    fn hosts(&self, route: &Value) -> Vec<String> {
        vec![host_pattern(&route["spec"])]
    }

    fn services(&self, route: &Value) -> Vec<Key> {
        let spec = &route["spec"];
        let namespace = route.key().namespace;
        let mut labels = address(spec).1.split(':').next().unwrap_or("").split('.');
        let name = labels.next().unwrap_or("");
        let namespace = labels.next().unwrap_or(&namespace);
        let is_service = labels.next().is_none_or(|label| label == "svc");
        let serves = is_service && spec["shadow"] != true && spec["host_redirect"] != true;
        Vec::from_iter(serves.then(|| Key::new(namespace, name)))
    }

    fn covered(&self, split: &Split, route: &Value) -> Vec<usize> {
        Vec::from_iter(self.services(route).contains(&split.service_key(&route.key().namespace)).then_some(0))
    }

    fn admit(&self, split: &Split, route: &Value, around: &Around<'_>) -> Result<(), Invalid> {
        check_templates(split, &[&MATCH[..], &["service", "weight", "shadow"]].concat())?;
        let is_partial = |entry: &Entry| entry.canary.is_partial();
        if route["spec"]["add_linkerd_headers"] == true && split.entries.iter().any(is_partial) {
            let message = "with `add_linkerd_headers`, Emissary names one Service to Linkerd for both versions";
            return Err(Invalid::new(message, "split on Linkerd's route instead"));
        }
        group(route, around).iter().find(|other| other.id() != route.id()).map_or(Ok(()), |other| {
            let message = format!("Emissary groups it with {}, which an overlay would pass over", other.id());
            Err(Invalid::new(message, "keep one Mapping for that match"))
        })
    }

    fn render(&self, split: &Split, route: &Value) -> Result<Rendered, Invalid> {
        // Emissary's own probes and diagnostics are Mappings too, of precedence 0 and for every host.
        let spec = &route["spec"];
        let built_in = Condition::path(Test::Prefix("/ambassador/v0/".to_owned()));
        let for_every_host = host(spec).is_none_or(|host| host == hosts::ANY) && rank(spec).points[0] <= 0;
        render(split, route, for_every_host && conditions(spec).iter().all(|own| built_in.implies(own)))
    }

    /// A higher precedence outranks every longer prefix too. So this keeps the user's, and wins by its headers' length.
    fn render_otherwise(&self, split: &Split, route: &Value) -> Option<Rendered> {
        render(split, route, true).ok()
    }

    fn lines(&self, _: Router, object: &Value, _: &dyn Objects) -> Vec<Line> {
        let spec = &object["spec"];
        let line = |instance: &str| Line {
            object: object.id(),
            rule: 0,
            place: Place::named(format!("Emissary {instance}")),
            host: host_pattern(spec),
            conditions: conditions(spec),
            rank: rank(spec),
        };
        instances(spec).into_iter().filter(|_| spec["shadow"] != true).map(line).collect()
    }

    fn flow(&self, _: Router, object: &Value, _: usize, objects: &dyn Objects) -> Flow {
        let members = group(object, objects).into_iter().map(|mut member| member["spec"].take());
        let (shadows, serving): (Vec<Value>, Vec<Value>) = members.partition(|spec| spec["shadow"] == true);
        let given: f64 = serving.iter().filter_map(|spec| spec["weight"].as_f64()).sum();
        let rest = (100.0 - given) / serving.iter().filter(|spec| spec["weight"].is_null()).count().max(1) as f64;
        let weight = |spec: &Value| if serving.len() == 1 { 1.0 } else { spec["weight"].as_f64().unwrap_or(rest) };
        let name = |spec: &Value| service_in(address(spec).1).to_owned();
        let mirrors =
            shadows.iter().map(|spec| (name(spec), spec["weight"].as_f64().unwrap_or(100.0) / 100.0)).collect();
        Flow { mirrors, ..Flow::divided(serving.iter().map(|spec| (Flow::to(&name(spec)), weight(spec)))) }
    }
}

fn render(split: &Split, route: &Value, by_length: bool) -> Result<Rendered, Invalid> {
    let parent = &route["spec"];
    let known = conditions(parent);
    let mut rendered = Rendered::default();
    // The precedence of the entry below, and the length of its headers.
    let mut precedence = rank(parent).points[0];
    let mut length = rank(parent).points[2];
    for (at, entry) in split.entries.iter().enumerate().rev() {
        let mut specs = Vec::new();
        for conditions in narrowed(&known, &alternatives(split, entry)?)? {
            specs.push(narrowed_spec(templated(parent, entry), &known, &conditions)?);
        }
        precedence += i64::from(!by_length && !specs.is_empty());
        for spec in &mut specs {
            let mut padding = String::new();
            while by_length && rank(spec).points[2] <= length {
                padding += ".*";
                spec.put(&["regex_headers", ":path"], padding.as_str());
            }
            if !by_length {
                spec.put(&["precedence"], precedence);
            }
        }
        length = specs.iter().map(|spec| rank(spec).points[2]).fold(length, i64::max);
        for mapping in specs.iter().flat_map(|spec| members(split, route, entry, spec)) {
            rendered.origins.insert((mapping.id(), 0), Origin { rule: 0, entry: Some(at) });
            rendered.generated.push(mapping);
        }
    }
    Ok(rendered)
}

/// Envoy refuses a larger expression, and with it every later change to Emissary's configuration.
fn check_size(expression: &str) -> Result<(), Invalid> {
    const LARGEST_PROGRAM: usize = 200;
    let size = expression.parse::<Pattern>().map_or(usize::MAX, |pattern| pattern.re2_program_size());
    if size <= LARGEST_PROGRAM {
        return Ok(());
    }
    let message = format!("{} is above Emissary's limit, an RE2 program size of {LARGEST_PROGRAM}", quoted(expression));
    Err(Invalid::new(
        message,
        "shorten it, as with `+` in place of a count, or give each alternative a match of its own",
    ))
}

fn narrowed_spec(mut spec: Value, known: &[Condition], conditions: &[Condition]) -> Result<Value, Invalid> {
    spec.remove(&["weight"]);
    for Condition { subject, test } in conditions.iter().filter(|condition| !known.contains(condition)) {
        let regex = matches!(test, Test::Regex(_));
        if regex {
            check_size(test.text())?;
        }
        let mut named = |field: &str, name: &str| {
            let field = if regex { format!("regex_{field}") } else { field.to_owned() };
            spec.put(&[&field, name], test.text());
        };
        match subject {
            Subject::Header(name) => named("headers", &name.0.to_lowercase()),
            Subject::Query(name) => named("query_parameters", name),
            Subject::Path if spec["case_sensitive"] == false => {
                return Err(Invalid::new("the Mapping ignores the case of paths", "leave `path` out of the match"));
            }
            Subject::Path => {
                let replacement = spec["rewrite"].text_or("/");
                if !replacement.is_empty() && spec["regex_rewrite"].is_null() {
                    // Putting back what was matched is no rewrite, whatever the match.
                    let same = known.contains(&Condition::path(Test::Prefix(replacement.to_owned())));
                    spec.put(&["rewrite"], if same { String::new() } else { rebased(replacement, known, conditions)? });
                }
                spec.put(&["prefix"], test.text());
                for (flag, set) in [("prefix_regex", regex), ("prefix_exact", matches!(test, Test::Exact(_)))] {
                    spec.remove(&[flag]);
                    set.then(|| spec.put(&[flag], true));
                }
            }
            _ => {
                spec.remove(&["method_regex"]);
                spec.put(&["method"], test.text());
            }
        }
    }
    Ok(spec)
}

/// A Mapping that is alone in its group gets everything. So stable's comes first, and its name sorts last for deletion.
/// The names follow from the match, so that no group is ever changed in place, one Mapping at a time.
fn members(split: &Split, route: &Value, entry: &Entry, spec: &Value) -> Vec<Value> {
    let stem = format!("{}-{}", split.name_beside(&route.key().name), digest(&MATCH.map(|field| &spec[field])));
    let member = |role: &str, share: Share| {
        let mut spec = spec.clone();
        match split.change(entry) {
            Some(Change::Remove(tag)) => push(&mut spec, &["remove_request_headers"], tag.name.as_str()),
            Some(change @ (Change::Set(tag) | Change::Add(tag))) => {
                spec.put(
                    &["add_request_headers", &tag.name],
                    json!({"value": tag.text(), "append": change == Change::Add(tag)}),
                );
            }
            None => {}
        }
        if role != "stable" {
            let (scheme, host) = address(&spec);
            spec.put(&["service"], format!("{scheme}{}", renamed(host, &split.canary)));
            spec.put(&["weight"], share.millionths() / PERCENT);
            (role == "shadow").then(|| spec.put(&["shadow"], true));
        }
        (share != Share::NONE).then(|| MAPPING.object(&route.key().sibling(&format!("{stem}-{role}")), spec))
    };
    [member("stable", entry.canary.rest()), member("canary", entry.canary), member("shadow", entry.mirror)]
        .into_iter()
        .flatten()
        .collect()
}
