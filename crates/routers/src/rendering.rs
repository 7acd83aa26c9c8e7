//! Laying a split over a route: what the dialect lacks is refused, the rest is rendered, and that is read back.

use laneway_api::{json::Json, problem::Invalid};
use serde_json::{Value, json};

use crate::{
    backend::Backend,
    condition::{implies, overlap},
    line::Line,
    narrow,
    objects::Around,
    read_back,
    rendered::Rendered,
    split::Split,
};

/// The field that marks a route which is not there, and only stands for what a mesh does without one.
const IMPLIED: &str = "implied";

pub(crate) fn implied(mut route: Value) -> Value {
    route.put(&[IMPLIED], true);
    route
}

pub fn is_implied(route: &Value) -> bool {
    route[IMPLIED] == true
}

/// Renders a split, if every router would then do exactly what it says.
pub fn render_checked(
    backend: &dyn Backend,
    split: &Split,
    route: &Value,
    around: &Around<'_>,
) -> Result<Rendered, Invalid> {
    let mut dialects = backend.dialects().iter().filter(|dialect| split.routers.contains(&dialect.router));
    dialects.try_for_each(|dialect| dialect.check(&backend.kind(), split))?;
    if split.entries.is_empty() {
        return Ok(Rendered::default());
    }
    backend.admit(split, route, around)?;
    let read_back = |rendered: Rendered| {
        if rendered.origins.values().any(|origin| origin.entry.is_some()) {
            let rivals = backend.rivals(route, around);
            for &router in &split.routers {
                read_back::check(router, split, route, &rivals, &rendered, &|object| {
                    backend.lines(router, object, around)
                })?;
            }
        }
        Ok(rendered)
    };
    let otherwise = || read_back(backend.render_otherwise(split, route)?).ok();
    let mut rendered =
        read_back(backend.render(split, route)?).or_else(|refusal: Invalid| otherwise().ok_or(refusal))?;
    if let Some((edited, _)) = rendered.edited.take_if(|_| is_implied(route)) {
        let key = split.key_beside(&route.key());
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        let spec = &edited["spec"];
        let api_version = &route["apiVersion"];
        rendered
            .generated
            .push(json!({"apiVersion": api_version, "kind": route["kind"], "metadata": metadata, "spec": spec}));
    }
    rendered.idle = idle_entries(backend, split, route, around);
    Ok(rendered)
}

/// Those whose conditions exclude every rule's, or are all met by an earlier entry.
fn idle_entries(backend: &dyn Backend, split: &Split, route: &Value, around: &Around<'_>) -> Vec<usize> {
    let covered = backend.covered(split, route);
    let mut parents = Vec::from_iter(split.routers.iter().flat_map(|router| backend.lines(*router, route, around)));
    parents.retain(|line| covered.contains(&line.rule));
    let mut earlier = Vec::new();
    let mut idle = Vec::new();
    for (index, entry) in split.entries.iter().enumerate() {
        let own = narrow::alternatives(split, entry).unwrap_or_default();
        let is_reached = |one: &Vec<_>| {
            let taken =
                |line: &Line| earlier.iter().any(|wide: &Vec<_>| implies(line.conditions.iter().chain(one), wide));
            overlap(one, one) && parents.iter().any(|line| overlap(&line.conditions, one) && !taken(line))
        };
        if !parents.is_empty() && !own.iter().any(is_reached) {
            idle.push(index);
        }
        earlier.extend(own);
    }
    idle
}
