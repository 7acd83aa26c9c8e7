//! Copying a rule's requests to the canary: by a filter, or on Traefik, where that fails the rule, by a TraefikService.

use laneway_api::{
    digest::digest,
    json::Json,
    kind::Kind,
    problem::{Invalid, refuse},
    rollout::Router,
    share::Share,
    table::Entry,
};
use serde_json::{Value, json};

use super::view::{BACKENDS, HTTP_ROUTE, Rule};
use crate::{
    backend_list::Splitter,
    edit::{push, with},
    rendered::Rendered,
    split::Split,
    traefik::{
        services,
        view::{SERVICES, TRAEFIK_SERVICE},
    },
    view,
};

const MOST_FILTERS: usize = 16;

pub fn is_by_traefik(split: &Split) -> bool {
    split.is_on(Router::Traefik) && split.mirrors().next().is_some()
}

fn port<'a>(splitter: &Splitter<'_>, rule: &'a Value) -> Result<&'a Value, Invalid> {
    if view::read::<Rule<'_>>(rule).backend_refs.iter().any(|backend| !backend.filters.is_empty()) {
        return refuse("a mirror's copies would miss the backend's own filters", "move them to the rule");
    }
    Ok(&splitter.mirrored(rule, "/port")?["port"])
}

pub fn by_filter(splitter: &Splitter<'_>, share: Share, rule: &mut Value) -> Result<(), Invalid> {
    let split = splitter.split;
    let port = port(splitter, rule)?;
    let mut mirror = json!({"backendRef": {"group": "", "kind": "Service", "name": split.canary, "port": port}});
    if let Some(home) = &split.namespace {
        mirror.put(&["backendRef", "namespace"], home.as_str());
    }
    if share != Share::ALL {
        mirror.put(&["fraction"], json!({"numerator": share.millionths(), "denominator": Share::ALL.millionths()}));
    }
    if view::read::<Rule<'_>>(rule).filters.len() >= MOST_FILTERS {
        return refuse(format!("the rule would have more than {MOST_FILTERS} filters"), "give it fewer");
    }
    push(rule, &["filters"], json!({"type": "RequestMirror", "requestMirror": mirror}));
    Ok(())
}

/// Leads the rule to TraefikServices, which carry the entry's weights too, and adds those to `out`.
pub fn by_traefik(splitter: &Splitter<'_>, entry: &Entry, rule: &mut Value, out: &mut Rendered) -> Result<(), Invalid> {
    let mut carrier = json!({"services": [{"name": splitter.split.service, "port": port(splitter, rule)?}]});
    services::carry(&SERVICES.splitter(splitter.split, splitter.route), entry, &mut carrier, out)?;
    rule.put(&[BACKENDS.list], Vec::from_iter(SERVICES.of(&carrier).iter().map(|service| backend(&service["name"]))));
    Ok(())
}

fn backend(name: &Value) -> Value {
    json!({"group": Kind::TRAEFIK_SERVICE.group, "kind": Kind::TRAEFIK_SERVICE.name, "name": name, "weight": 1})
}

/// A route that serves nothing, and whose status tells whether Traefik has its CRD provider on. Without that provider,
/// a rule that names a TraefikService answers 500.
pub fn probe(split: &Split, route: &Value) -> Vec<Value> {
    let mark = digest(&(&split.workload, route.id()));
    let key = route.key().sibling(&format!("laneway-probe-{mark}"));
    let nothing = json!({"weighted": {"services": [{"kind": Kind::TRAEFIK_SERVICE.name, "name": "noop@internal"}]}});
    let matched = json!({
        "path": {"type": "Exact", "value": format!("/{}", key.name)},
        "headers": [{"type": "Exact", "name": "laneway-probe", "value": mark}],
    });
    let rules = json!([{"matches": [matched], "backendRefs": [backend(&json!(key.name))]}]);
    let spec = with(&route["spec"], &["rules"], rules);
    vec![TRAEFIK_SERVICE.object(&key, nothing), HTTP_ROUTE.object(&key, spec)]
}
