//! TraefikServices: weights, sticky cookies and mirrors.

use laneway_api::{
    digest::digest, json::Json, kind::Kind, meta::Key, problem::Invalid, rollout::Sticky, share::Share, table::Entry,
};
use serde_json::{Value, json};

use super::view::{MIDDLEWARE, TRAEFIK_SERVICE};
use crate::{
    backend_list::{BackendList, one_by_default},
    dialect::PERCENT,
    line::Flow,
    objects::Objects,
    split::Split,
    tag::push,
    weights::{Weighed, divide},
};

pub const SERVICES: BackendList = BackendList {
    list: "services",
    name: &["name"],
    namespace: |backend, own| {
        let is_service = backend["kind"].text_or(&Kind::SERVICE.name) == Kind::SERVICE.name;
        is_service.then(|| backend["namespace"].text_or(own).to_owned())
    },
    weight: |backend, among| if among == 1 { 1 } else { one_by_default(backend, among) },
    largest_weight: 1_000_000_000,
    most: usize::MAX,
};
const DEEPEST: usize = 8;
/// As long as the built-in router's cookie lasts.
const COOKIE_SECONDS: u32 = 30 * 24 * 3600;

fn unweighted(backend: &Value) -> Value {
    let mut backend = backend.clone();
    backend.remove(&["weight"]);
    backend
}

/// Inside a TraefikService, Traefik has one set of options, and one name in a cookie, for each Service and port.
/// `sharing` are the other lists that end up in one.
pub fn check(split: &Split, namespace: &str, rules: &[&Value], sharing: &[Value]) -> Result<(), Invalid> {
    let serving = |rule| SERVICES.serving(split, namespace, rule).into_iter().map(unweighted);
    let all = rules.iter().copied().chain(sharing).flat_map(serving);
    let serving = rules.iter().copied().flat_map(serving);
    let all = Vec::from_iter(all);
    let serving = Vec::from_iter(serving);
    let options = |backend: &Value| {
        let mut options = backend.clone();
        ["kind", "namespace"].iter().for_each(|field| _ = options.remove(&[field]));
        options
    };
    if serving.iter().any(|one| all.iter().any(|other| one["port"] == other["port"] && options(one) != options(other)))
    {
        return Err(Invalid::new(
            "two rules give one port of the Service different options, which a split would mix up",
            "make them alike",
        ));
    }
    if let Some(Sticky::Cookie(name)) = split.affinity.as_ref().map(|affinity| &affinity.by)
        && serving.iter().any(|backend| backend["sticky"]["cookie"]["name"] == name.as_str())
    {
        return Err(Invalid::new(
            format!("the cookie `{name}` keeps a user on one pod already"),
            "give `sticky` another name",
        ));
    }
    let alone = rules.iter().all(|rule| SERVICES.of(rule).len() == 1)
        && serving.windows(2).all(|pair| pair[0]["port"] == pair[1]["port"]);
    if split.affinity.is_some() && !alone {
        return Err(Invalid::new(
            "Traefik's cookie names one Service and port",
            "lead every rule to that alone, or remove `sticky`",
        ));
    }
    Ok(())
}

/// The services with which `derived` does what `entry` says, and the objects that they need.
pub fn carry(
    split: &Split,
    route: &Value,
    entry: &Entry,
    derived: &mut Value,
) -> Result<(Vec<Value>, Vec<Value>), Invalid> {
    let key = route.key();
    let parent = &derived.clone();
    let mut rule = derived.clone();
    if entry.canary != Share::NONE {
        SERVICES.divide(split, &key.namespace, entry.canary, &mut rule)?;
    }
    let mut generated = Vec::from_iter(edit_headers(split, &key, entry, &mut rule));
    rule.get("middlewares").into_iter().for_each(|all| derived.put(&["middlewares"], all.clone()));
    // A name stays the same from step to step, so that a new weight is one write.
    let mut add = |role: &str, spec: Value| {
        let stem = &split.service[..split.service.floor_char_boundary(30)];
        let name =
            format!("{stem}-{role}-{}", digest(&(&split.workload, route.id(), &entry.name, SERVICES.of(parent))));
        generated.push(TRAEFIK_SERVICE.object(&key.sibling(&name), spec));
        json!({"kind": Kind::TRAEFIK_SERVICE.name, "name": name})
    };
    // With one cookie for both, each visit to the canary would cost a user their stable pod.
    let with_own_cookie = |mut backend: Value| {
        if let Some(name) = backend["sticky"]["cookie"]["name"].as_str().filter(|_| backend["name"] == split.canary) {
            backend.put(&["sticky", "cookie", "name"], format!("{name}-canary"));
        }
        backend
    };
    let mut services = Vec::from_iter(SERVICES.of(&rule).iter().cloned().map(with_own_cookie));
    if services.len() > 1 {
        let mut weighted = json!({"services": services});
        if let Some(Sticky::Cookie(name)) =
            split.affinity.as_ref().map(|affinity| &affinity.by).filter(|_| entry.weighted)
        {
            let cookie = json!({"name": name, "httpOnly": true, "sameSite": "lax", "maxAge": COOKIE_SECONDS});
            weighted.put(&["sticky", "cookie"], cookie);
        }
        services = vec![add("split", json!({"weighted": weighted}))];
    }
    let mut services = Vec::from_iter(services.iter().map(unweighted));
    if let (true, [main]) = (entry.mirror != Share::NONE, &services[..]) {
        let mut copy = with_own_cookie(unweighted(
            &SERVICES.as_canary(split, SERVICES.mirrored(split, &key.namespace, parent, "/port")?),
        ));
        // A mirror takes whole percentages. A finer share is a weighted branch that is mirrored whole.
        let whole = entry.mirror.millionths().is_multiple_of(PERCENT);
        copy.put(&["percent"], if whole { entry.mirror.millionths() / PERCENT } else { 100 });
        let mut mirroring = main.clone();
        mirroring.put(&["mirrors"], vec![copy]);
        let mut entrance = add("mirror", json!({"mirroring": mirroring}));
        if !whole {
            let mut branches = [main.clone(), entrance];
            let weights = divide(&[Weighed { weight: 1, split: true }], entry.mirror, SERVICES.largest_weight)?;
            let weights = weights.into_iter().flat_map(|(plain, mirrored)| [plain, mirrored]);
            branches.iter_mut().zip(weights).for_each(|(branch, weight)| branch.put(&["weight"], weight));
            entrance = add("branch", json!({"weighted": {"services": branches}}));
        }
        services = vec![entrance];
    }
    Ok((services, generated))
}

/// Returns the Middleware that the rule, or its canary, now names. An empty value removes a header.
fn edit_headers(split: &Split, route: &Key, entry: &Entry, rule: &mut Value) -> Option<Value> {
    let tag = split.change(entry).and(split.tag.as_ref())?;
    let (role, value) = if entry.strips { ("strip", String::new()) } else { ("tag", tag.text()) };
    let key = route.sibling(&format!("{}-{role}", split.name_beside(&route.name)));
    SERVICES
        .changing(split, entry, rule)
        .into_iter()
        .for_each(|part| push(part, &["middlewares"], json!({"name": key.name})));
    Some(MIDDLEWARE.object(&key, json!({"headers": {"customRequestHeaders": {tag.name.as_str(): value}}})))
}

/// Where a backend leads, if it is a TraefikService.
pub fn follow(backend: &Value, namespace: &str, objects: &dyn Objects) -> Option<Flow> {
    follow_within(DEEPEST, backend, namespace, objects)
}

fn follow_within(depth: usize, backend: &Value, namespace: &str, objects: &dyn Objects) -> Option<Flow> {
    let depth = depth.checked_sub(1)?;
    let namespace = backend["namespace"].text_or(namespace);
    let key = (backend["kind"] == *Kind::TRAEFIK_SERVICE.name).then(|| Key::new(namespace, backend["name"].text()))?;
    let spec = objects.get(&Kind::TRAEFIK_SERVICE, &key)?["spec"].take();
    let inner = |backend: &Value| follow_within(depth, backend, namespace, objects);
    let Some(mirroring) = spec.get("mirroring") else {
        return Some(SERVICES.flow(spec.get("weighted").or(spec.get("highestRandomWeight"))?, inner));
    };
    let mut flow = inner(mirroring).unwrap_or_else(|| Flow::to(mirroring["name"].text()));
    let copies = mirroring["mirrors"].items().iter();
    flow.mirrors
        .extend(copies.map(|copy| (copy["name"].text().to_owned(), copy["percent"].as_f64().unwrap_or(0.0) / 100.0)));
    Some(flow)
}
