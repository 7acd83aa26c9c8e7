//! The Service Mesh Interface's splits, access rules and route groups, in every version.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use laneway_api::{json::Json, kind::Kind, matching::Method, meta::Key};
use serde_json::{Value, json};

use crate::{
    checks::name_of,
    field::{Field, Input, compact, plain},
    files::{Files, Tool, metadata, object},
    matches::{self, Anchoring},
    routes::service_of,
};

const TARGET: Kind = Kind::known("access.smi-spec.io", "TrafficTarget");
const TCP_ROUTE: Kind = Kind::known("specs.smi-spec.io", "TCPRoute");
const LARGEST_WEIGHT: f64 = 1e6;

pub const TOOL: Tool = Tool {
    owns: |kind| kind.group.ends_with(".smi-spec.io"),
    translate,
    known: &[("TCPRoute UDPRoute", "Laneway's sidecars carry HTTP and gRPC alone", "use a NetworkPolicy")],
};

/// For each group that was given, what has become of each of its matches: one for each method, or none.
type Groups<'a> = BTreeMap<&'a Key, BTreeMap<&'a str, Vec<String>>>;

fn translate(files: &mut Files<'_>) {
    let mut groups = Groups::new();
    for input in files.all_given(&Kind::SMI_ROUTE_GROUP) {
        groups.insert(&input.key, group(files, input));
    }
    for input in files.all_given(&Kind::SMI_SPLIT) {
        split(files, &groups, input);
    }
    for input in files.all_given(&TARGET) {
        target(files, &groups, input);
    }
}

/// For a split that belonged to another tool's release.
pub fn leave_out(files: &Files<'_>, split: &Key) {
    if let Some(root) = files.given(&Kind::SMI_SPLIT, split).map(Input::root).filter(|root| !root.is_taken()) {
        root.skip();
        root.note("it is left out, as it carried a release's weights", "delete it once you have switched");
    }
}

/// The first versions have no `spec`.
fn body(input: &Input) -> Field<'_> {
    input.spec().or(input.root())
}

fn group<'a>(files: &mut Files<'_>, input: &'a Input) -> BTreeMap<&'a str, Vec<String>> {
    let metadata = metadata(input);
    let mut all = Vec::new();
    let mut names = BTreeMap::new();
    for entry in body(input).get("matches").items() {
        let name = entry.name();
        let mut alternatives = matches::checked(&entry, conditions(&entry));
        let are_several = alternatives.len() > 1;
        for alternative in &mut alternatives {
            let Some(name) = name else { break };
            let method = alternative["method"].text();
            let new = if are_several { name_of(&format!("{name}-{method}")) } else { name_of(name) };
            alternative.put(&["name"], new.as_str());
            names.entry(name).or_insert_with(Vec::new).push(new);
        }
        all.extend(alternatives);
    }
    if all.is_empty() {
        input.root().differs("a group without a match is left out", "give it one");
    } else {
        files.add(input, object(&Kind::ROUTE_GROUP, metadata, json!({"matches": all})));
    }
    names
}

fn conditions(entry: &Field<'_>) -> Option<Vec<Value>> {
    let path = entry.get("pathRegex");
    let headers = entry.get("headers");
    let path = if path.exists() { Some(Anchoring::Start.read(&path)?.path()) } else { None };
    // The specification has a map, and its definitions a list of maps.
    let mut entries = headers.entries();
    entries.extend(headers.items().iter().flat_map(Field::entries));
    let named = entries.iter().map(|(name, regex)| Some(Anchoring::Whole.read(regex)?.named(name)));
    let headers: Option<Vec<Value>> = named.collect();
    let methods = entry.get("methods").texts().into_iter().map(str::to_uppercase);
    let mut methods = methods.sorted().dedup().collect_vec();
    let is_any = methods.is_empty() || methods.contains(&"*".to_owned());
    methods.truncate(Method::ALL.len() + 1);
    Some(matches::for_methods(&compact(json!({"path": path, "headers": headers?})), (!is_any).then_some(methods)))
}

fn rule_refs(files: &Files<'_>, groups: &Groups<'_>, rule: &Field<'_>) -> Vec<Value> {
    let name = rule.name().unwrap_or("");
    let wanted = rule.get("matches");
    let key = rule.input.key.sibling(name);
    let lose = |field: &Field<'_>, why: &str| {
        field.lose(format!("{why}, so this rule takes no request"), "name an HTTPRouteGroup and its matches");
    };
    rule.get("apiGroup").skip();
    let known = groups.get(&key);
    if rule.get("kind").text().is_some_and(|kind| kind != "HTTPRouteGroup") || name.is_empty() {
        lose(rule, "only HTTP is matched");
        return Vec::new();
    } else if known.is_some() && files.get(&Kind::ROUTE_GROUP, &key).is_none() {
        lose(rule, "its group is left out");
        return Vec::new();
    } else if !wanted.exists() || *wanted.value == json!([]) {
        wanted.skip();
        return vec![json!({"name": name})];
    }
    let sections = wanted.items().into_iter().flat_map(|field| {
        let section = field.text_or("");
        let Some(known) = known else {
            field.note("its group is not in these files, and a match of several methods becomes several", "add it");
            return vec![name_of(section)];
        };
        known.get(section).cloned().unwrap_or_else(|| {
            lose(&field, "its group has no such match any more");
            Vec::new()
        })
    });
    sections.map(|section| json!({"name": name, "sectionName": section})).collect()
}

fn source_refs(sources: &Field<'_>, kinds: &[&str]) -> Vec<Value> {
    let source = |source: &Field<'_>| {
        let kind = source.get("kind").text_or(kinds[0]);
        let name = source.name();
        source.get("apiVersion").skip();
        if name.is_none() || !kinds.contains(&kind) {
            source.lose("Laneway does not know such a caller", format!("name a {}", kinds.join(" or a ")));
            return None;
        }
        Some(compact(json!({"kind": kind, "name": name, "namespace": source.get("namespace").text()})))
    };
    sources.items().iter().filter_map(source).collect()
}

/// In v1alpha1 a weight is a quantity, such as `500m`.
fn weight(value: &Value) -> Option<f64> {
    let text = plain(value)?;
    let weight = text.strip_suffix('m').map_or(text.parse(), |milli| milli.parse::<f64>().map(|milli| milli / 1000.0));
    weight.ok().filter(|weight| weight.is_finite() && *weight >= 0.0)
}

/// Whole numbers in the same proportion.
fn whole_weights(field: &Field<'_>, weights: &[f64]) -> Vec<u32> {
    let fits = |scale: &f64| {
        let mut scaled = weights.iter().map(|weight| weight * scale);
        scaled.all(|weight| (weight - weight.round()).abs() < 1e-9 && weight <= LARGEST_WEIGHT)
    };
    let scale = [1.0, 10.0, 100.0, 1000.0].into_iter().find(fits).unwrap_or_else(|| {
        field.differs("the weights are rounded to millionths of the largest", "use whole numbers up to 1000000");
        LARGEST_WEIGHT / weights.iter().copied().fold(0.0, f64::max)
    });
    weights.iter().map(|weight| (weight * scale).round() as u32).collect()
}

fn split(files: &mut Files<'_>, groups: &Groups<'_>, input: &Input) -> Option<()> {
    let metadata = metadata(input);
    let spec = input.spec();
    let leave_out = |field: &Field<'_>, why: &str, remedy: &str| {
        input.root().skip();
        field.lose(format!("{why}, so the split is left out"), remedy);
    };
    let service = |field: &Field<'_>| {
        let name = field.text().and_then(|host| service_of(host, &input.key.namespace)).map(str::to_owned);
        if name.is_none() {
            leave_out(field, "this is no Service of the split's namespace", "name one");
        }
        name
    };
    let destination = spec.get("destination");
    destination.get("kind").is("Service");
    let root = service(&spec.get("service").or(destination.get("name")))?;
    let list = spec.get("backends").or(destination.get("backends"));
    let mut names = Vec::new();
    let mut weights = Vec::new();
    for backend in list.items() {
        backend.get("kind").is("Service");
        names.push(service(&backend.get("service").or(backend.get("name")))?);
        weights.push(backend.get("weight").read(weight).unwrap_or(0.0));
    }
    let rules = spec.get("matches").or(spec.get("rules"));
    let sources = spec.get("sources");
    let rule_refs = rules.items().iter().flat_map(|rule| rule_refs(files, groups, rule)).collect_vec();
    let source_refs = source_refs(&sources, &["Service", "Deployment", "ServiceAccount", "Namespace"]);
    let is_emptied = |field: &Field<'_>, left: &[Value]| left.is_empty() && field.exists() && *field.value != json!([]);
    if names.contains(&root) {
        leave_out(&list, "a Service cannot be its own backend", "give that share a Service of its own");
    } else if weights.iter().all(|weight| *weight == 0.0) {
        leave_out(&list, "no backend has a weight", "give one a weight above 0");
    } else if is_emptied(&rules, &rule_refs) || is_emptied(&sources, &source_refs) {
        leave_out(&spec, "without its rules or sources it would take every request", "write them anew");
    } else {
        let weights = whole_weights(&list, &weights);
        let backends =
            names.iter().zip(weights).map(|(name, weight)| json!({"name": name, "weight": weight})).collect_vec();
        input.root().note("Laneway's sidecars or Istio carry a split, and no other mesh", "give its callers either");
        let spec = json!({"sourceRefs": source_refs, "ruleRefs": rule_refs, "destinationRef": {"name": root}, "backendRefs": backends});
        files.add(input, object(&Kind::SPLIT, metadata, spec));
    }
    Some(())
}

/// What is lost of a target allows less, and never more.
fn target(files: &mut Files<'_>, groups: &Groups<'_>, input: &Input) {
    let metadata = metadata(input);
    let spec = body(input);
    let destination = spec.get("destination");
    let rules = spec.get("rules").or(spec.get("specs"));
    let mut sources = source_refs(&spec.get("sources"), &["ServiceAccount"]);
    let (tcp, http): (Vec<_>, Vec<_>) = rules.items().into_iter().partition(|rule| rule.value["kind"] == "TCPRoute");
    let references = http.iter().flat_map(|rule| rule_refs(files, groups, rule)).collect_vec();
    let allows_all = !tcp.is_empty() && http.iter().all(|rule| rule.value["kind"] == "UDPRoute");
    if references.is_empty() && !allows_all {
        rules.differs("without a rule, the target allows no caller", "give it an HTTPRouteGroup");
        sources.clear();
    }
    if allows_all {
        for rule in &tcp {
            rule.lose("of all that this allowed, HTTP and gRPC are left", "use a NetworkPolicy for the rest");
        }
    }
    let port = only_port(files, &destination.get("port"), &tcp).unwrap_or_else(|field| {
        let message = "this gives no single port by its number, so the target allows no caller";
        field.lose(message, "write a target for each port, and add its TCPRoute to the files");
        sources.clear();
        None
    });
    let destination = compact(json!({
        "kind": destination.get("kind").text_or("ServiceAccount"),
        "name": destination.name(),
        "namespace": destination.get("namespace").text(),
        "port": port,
    }));
    let message = "only Laneway's sidecars enforce it, and a destination that no target names is open";
    input.root().note(message, "give the pods sidecars, and each destination a target");
    let spec = json!({"sourceRefs": sources, "ruleRefs": references, "destinationRef": destination});
    files.add(input, object(&Kind::TARGET, metadata, spec));
}

/// The port that a destination and its TCPRoutes leave open, or the field that says something else.
fn only_port<'a>(files: &Files<'_>, own: &Field<'a>, rules: &[Field<'a>]) -> Result<Option<u16>, Field<'a>> {
    let number = |port: &Value| plain(port)?.parse::<u16>().ok();
    rules.iter().for_each(Field::skip);
    let own = if own.exists() { Some(own.read(number).ok_or_else(|| own.clone())?) } else { None };
    let mut open = BTreeSet::new();
    for rule in rules {
        let route = files.given(&TCP_ROUTE, &rule.input.key.sibling(rule.value["name"].text()));
        match route.ok_or_else(|| rule.clone())?.root().value["spec"]["matches"]["ports"].items() {
            [] => return Ok(own),
            ports => open.extend(ports.iter().map(number).filter(|port| own.is_none() || *port == own)),
        }
    }
    match (rules.first(), &Vec::from_iter(open)[..]) {
        (None, _) => Ok(own),
        (_, [Some(port)]) => Ok(Some(*port)),
        (Some(rule), _) => Err(rule.clone()),
    }
}
