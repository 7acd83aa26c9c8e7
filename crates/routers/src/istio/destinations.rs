//! The Service's DestinationRules, which go by its name and so would miss the canary.

use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid};
use serde_json::Value;

use super::host_of;
use super::view::DESTINATION_RULE;
use crate::{backend_list::renamed, line::full_name, objects::Objects, split::Split};

pub fn of_service(service: &Key, objects: &dyn Objects) -> Vec<Value> {
    let host = [full_name(&service.name, &service.namespace)];
    objects.on_hosts(&Kind::DESTINATION_RULE, &host).into_iter().filter(|rule| host_of(rule) == host[0]).collect()
}

/// A standing split has no canary to carry them to.
pub fn check(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    let service = split.service_key(&route.key().namespace);
    let namespace = &service.namespace;
    if !split.parts.is_empty() {
        return Ok(());
    }
    of_service(&service, objects).iter().find(|rule| rule.key().namespace != *namespace).map_or(Ok(()), |rule| {
        let message =
            format!("{} is for the Service, and cannot be carried to the canary from another namespace", rule.id());
        Err(Invalid::new(message, format!("move it to `{namespace}`, or give it a wildcard `host`")))
    })
}

/// A subset keeps its name and policy. It loses its labels, if the canary's Service has chosen the pods already.
pub fn for_canary(split: &Split, route: &Value, objects: &dyn Objects) -> Vec<Value> {
    let copy = |rule: &Value| {
        let mut spec = rule["spec"].clone();
        spec.put(&["host"], renamed(spec["host"].text(), &split.canary));
        let subsets = spec.get_mut("subsets").and_then(Value::as_array_mut).into_iter().flatten();
        subsets.filter(|_| !split.same_pods).for_each(|subset| _ = subset.remove(&["labels"]));
        DESTINATION_RULE.object(&split.key_beside(&rule.key()), spec)
    };
    let rules = of_service(&split.service_key(&route.key().namespace), objects);
    rules.iter().filter(|_| !split.canary.is_empty()).map(copy).collect()
}
