//! ReferenceGrants, without which a route may not name a Service of another namespace.

use laneway_api::{json::Json, kind::Kind, meta::Key};
use serde_json::{Value, json};

use super::{
    parents,
    view::{GRANT, GrantSpec, GrantTarget},
};
use crate::{objects::Objects, split::Split, view};

/// A mesh's routes need none.
pub fn is_needed(route: &Value, service: &Key) -> bool {
    route.namespace() != service.namespace && !parents::are_services(route)
}

fn grantee(route: &Value) -> Value {
    json!({"group": Kind::HTTP_ROUTE.group, "kind": route["kind"], "namespace": route.namespace()})
}

pub fn allow(route: &Value, service: &Key, objects: &dyn Objects) -> bool {
    let is_service = |to: &GrantTarget<'_>| {
        to.group.is_empty() && to.kind == Kind::SERVICE.name && to.name.is_none_or(|name| name == service.name)
    };
    objects.list(&Kind::GRANT, Some(&service.namespace)).iter().any(|grant| {
        let GrantSpec { from, to } = view::spec(grant);
        from.contains(&grantee(route)) && to.iter().any(is_service)
    })
}

/// A grant that names the Service does not cover the canary's.
pub fn for_canary(split: &Split, route: &Value, objects: &dyn Objects) -> Option<Value> {
    let service = split.service_key(route);
    let canary = service.sibling(&split.canary);
    if !is_needed(route, &service) || !allow(route, &service, objects) || allow(route, &canary, objects) {
        return None;
    }
    let name = split.name_beside(&format!("{}-{}", route.namespace(), route["kind"].text().to_lowercase()));
    let spec = json!({"from": [grantee(route)], "to": [{"group": "", "kind": "Service", "name": canary.name}]});
    Some(GRANT.object(&service.sibling(&name), spec))
}
