//! Laying a route table over one of the user's routes.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Ref,
    problem::{Invalid, refuse},
    rollout::{Router, Tag},
    status::Stage,
    table::Entry,
};
use laneway_planner::stall::StallReason;
use laneway_routers::{Rendered, Split, render_checked};
use serde_json::Value;

use super::{
    built_in, subsets,
    table::{TableView, shares_of},
};
use crate::{
    callers::caller,
    context::{Obstacle, Target, modelled_on, outline, service_like},
    edit::{Record, unedited},
    names,
    store::Access,
};

pub struct RenderedRoute {
    /// As it is stored, with any edits.
    pub route: Value,
    pub split: Split,
    pub rendered: Rendered,
    pub supporting_objects: Vec<Value>,
}

fn sources<'a>(view: TableView<'a>) -> impl Iterator<Item = &'a Ref> {
    view.table.entries.iter().flat_map(|entry| &entry.matches).flat_map(|written| &written.source_refs)
}

/// The table as a back end takes it.
pub fn split(view: TableView<'_>, target: &Target, route: &Value) -> Split {
    let TableView { table, release, .. } = view;
    let mut split = outline(release.namespace(), table, target);
    if target.backend.kind() == Kind::VIRTUAL_SERVICE {
        split.subsets = subsets::own_among_others(view);
    }
    if table.reaches_canary() {
        split.canary = names::canary_service(&table.service, view.revision().unwrap_or("canary"));
        if table.reaches_baseline() || release.intent.has_baseline() {
            split.baseline = names::baseline_service(&table.service, view.revision().unwrap_or("canary"));
        }
    }
    let resolved = |source: &Ref| Some((source.clone(), caller(release.reader, release.namespace(), source).ok()?));
    split.routers = view.routers(target, route).0;
    if target.backend.dialects().iter().any(|dialect| dialect.warms && split.routers.contains(&dialect.router)) {
        if let Some(canary) = existing_service(view, names::canary_service) {
            split.canary = canary;
        }
        split.warm = !split.canary.is_empty();
        if !table.reaches_baseline() {
            split.baseline = existing_service(view, names::baseline_service).unwrap_or_default();
        }
    }
    if split.needs_fixed_positions() {
        split.reserved = managed_routes(view, route);
    }
    Split {
        workload: view.member.name().to_owned(),
        entries: built_in::spelled_out(release, table).unwrap_or_else(|_| table.entries.clone()),
        affinity: table.affinity.clone(),
        apart: table.apart,
        in_place: table.in_place,
        callers: sources(view).filter_map(resolved).collect(),
        tag: table.entry().map(|hop| hop.tag.clone()),
        same_pods: view.is_unchanged_entry(),
        ..split
    }
    .with_sticky_entries(target.backend)
}

/// The name of the canary's or the baseline's Service, from when it exists until the canary is removed.
fn existing_service(view: TableView<'_>, name_of: fn(&str, &str) -> String) -> Option<String> {
    let name = name_of(&view.table.service, view.revision()?);
    let is_it = |object: &Value| Kind::of(object) == Kind::SERVICE && object.name() == name;
    let exists = view.member.generated.supporting.iter().any(is_it);
    (exists && view.member.is_no_further_than(Stage::Returning)).then_some(name)
}

/// Each form that a managed route has on `route` in any step, in order of precedence.
fn managed_routes(view: TableView<'_>, route: &Value) -> Vec<Entry> {
    let TableView { table, release, .. } = view;
    let mut entries = Vec::new();
    for (_, mut planned) in release.tables_from(0).into_iter().filter(|(_, other)| other.service == table.service) {
        if table.adopts(release.namespace(), &route.id()) {
            planned = shares_of(&planned);
        }
        for Entry { name, matches, template, .. } in built_in::spelled_out(release, &planned).unwrap_or_default() {
            let entry = Entry { name, matches, template, ..Entry::default() };
            if entry.name.is_some() && !entries.contains(&entry) {
                entries.push(entry);
            }
        }
    }
    let declared = release.intent.managed_routes().iter().map(|route| route.name.as_str());
    let order = Vec::from_iter([Tag::FORGED_ROUTE].into_iter().chain(declared).chain([Tag::LANE_ROUTE]));
    entries.sort_by_key(|entry| order.iter().position(|name| entry.name.as_deref() == Some(name)));
    entries
}

/// `field` is what a refusal is blamed on.
pub fn route(view: TableView<'_>, target: &Target, field: &str) -> Result<RenderedRoute, Obstacle> {
    let route = view.route(target)?;
    lay_over(view, target, split(view, target, &route), route, field)
}

/// Why that would fail, for less work.
pub fn refusal(view: TableView<'_>, target: &Target, field: &str) -> Option<Obstacle> {
    view.route(target).and_then(|route| render(view, target, &split(view, target, &route), &route, field)).err()
}

/// Like [`route`] for the recorded table, which stays in force even if another step's rules cannot be reserved.
pub fn in_force(view: TableView<'_>, target: &Target) -> Result<RenderedRoute, Obstacle> {
    route(view, target, "").or_else(|_| {
        let route = view.route(target)?;
        lay_over(view, target, Split { reserved: Vec::new(), ..split(view, target, &route) }, route, "")
    })
}

/// For a recorded table that a route cannot take. The router still keeps the canary's Service, or the first requests of
/// the next table would fail.
pub fn warm_alone(view: TableView<'_>, target: &Target) -> Option<RenderedRoute> {
    let route = view.route(target).ok()?;
    let whole = split(view, target, &route);
    if !whole.warm || existing_service(view, names::canary_service).is_none() {
        return None;
    }
    let split = Split { entries: Vec::new(), affinity: None, tag: None, in_place: false, ..whole };
    lay_over(view, target, split, route, "").ok()
}

fn lay_over(
    view: TableView<'_>,
    target: &Target,
    split: Split,
    route: Value,
    field: &str,
) -> Result<RenderedRoute, Obstacle> {
    let rendered = render(view, target, &split, &route, field)?;
    Ok(RenderedRoute { supporting_objects: supporting_objects(view, target), route, split, rendered })
}

fn render(
    view: TableView<'_>,
    target: &Target,
    split: &Split,
    route: &Value,
    field: &str,
) -> Result<Rendered, Obstacle> {
    let release = view.release;
    built_in::spelled_out(release, view.table).map_err(|problem| built_in::refusal(problem.under(field)))?;
    // Other releases' edits stay.
    let mut base = route.clone();
    Record::of(route).wanting(&view.member.name_in(&target.key.namespace), None).settle(&mut base);
    if let Some(obstacle) = target.leads_nowhere(split, &base) {
        return Err(obstacle);
    }
    if split.routers == [Router::Istio] {
        for source in sources(view) {
            caller(release.reader, release.namespace(), source)
                .map_err(|invalid| Obstacle::new(StallReason::NotFound, invalid.at(field)))?;
        }
    }
    let refused = |invalid: Invalid| {
        Obstacle::unsupported(field, format!("in {}, {}", route.id(), invalid.message), invalid.remedy)
    };
    let mut rendered = view.around(|around| render_checked(target.backend, split, &base, around)).map_err(refused)?;
    if split.namespace.is_some() {
        check_other_namespace(view, target, &base, &rendered)
            .map_err(|invalid| Obstacle::new(StallReason::Unsupported, invalid.at(field)))?;
    }
    for object in &mut rendered.generated {
        view.require_kind(&Kind::of(object), field)?;
        *object = modelled_on(route, object.take());
        object.set_label(names::GENERATED, names::ROUTE);
    }
    Ok(rendered)
}

/// The ConfigMap can own nothing in another namespace, so a route there is split in place or not at all.
fn check_other_namespace(
    view: TableView<'_>,
    target: &Target,
    route: &Value,
    rendered: &Rendered,
) -> Result<(), Invalid> {
    let reader = view.release.reader;
    let id = route.id();
    let service = view.release.key(&view.table.service);
    let namespace = &id.key.namespace;
    if reader.look_up(&Kind::DEPLOYMENT, &id.key.sibling("")).0 != Access::Ready {
        let remedy = format!("add `{namespace}` to the installation's `namespaces`");
        return refuse(format!("Laneway may not write {id}"), remedy);
    }
    if !target.backend.may_reach(route, &service, reader) {
        return refuse(format!("no ReferenceGrant lets {id} lead to {service}"), "add one");
    }
    let Some(kind) = rendered.generated.first().map(Kind::of) else { return Ok(()) };
    let message = format!("{id} needs a {kind} beside it, which a release makes only in its own namespace");
    refuse(message, format!("move the route into `{}`", service.namespace))
}

/// What the router needs beside the route, before it is split.
pub fn supporting_objects(view: TableView<'_>, target: &Target) -> Vec<Value> {
    let Ok(route) = view.route(target) else { return Vec::new() };
    let split = split(view, target, &route);
    let of = |split: &Split| view.around(|around| target.backend.supporting_objects(split, &unedited(&route), around));
    let mut objects = of(&split);
    objects.extend(split.for_baseline().iter().flat_map(of));
    objects.retain(|object| !split.canary.is_empty() && object.namespace() == view.release.namespace());
    let completed = |object: Value| match view.release.service(&view.table.service) {
        Some(model) if Kind::of(&object) == Kind::SERVICE => {
            let mut twin = service_like(&model, object.name(), model["spec"]["selector"].clone());
            twin.put(&["metadata", "namespace"], object.namespace());
            twin
        }
        _ => modelled_on(&route, object),
    };
    objects.into_iter().map(completed).collect()
}
