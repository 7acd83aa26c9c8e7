//! The Service's DestinationRules, which go by its name and so would miss the canary.

use laneway_api::{json::Json, kind::Kind, meta::Key, problem::Invalid};
use serde_json::Value;

use super::view::{DESTINATION_RULE, DestinationRuleSpec, host_of};
use crate::{
    backend_list::renamed,
    edit::{items_mut, with},
    line::full_name,
    objects::Objects,
    split::Split,
    view,
};

pub fn of_service(service: &Key, objects: &dyn Objects) -> Vec<Value> {
    let host = [full_name(&service.name, &service.namespace)];
    objects.on_hosts(&Kind::DESTINATION_RULE, &host).into_iter().filter(|rule| host_of(rule) == host[0]).collect()
}

/// Refuses a DestinationRule that cannot be copied for the canary. A standing split has no canary, and needs no copy.
pub fn check(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    if !split.parts.is_empty() {
        return Ok(());
    }
    let service = split.service_key(&route.key().namespace);
    let rules = of_service(&service, objects);
    let Some(rule) = rules.iter().find(|rule| rule.key().namespace != service.namespace) else { return Ok(()) };
    let id = rule.id();
    let message = format!("{id} is for the Service, and cannot be carried to the canary from another namespace");
    Err(Invalid::new(message, format!("move it to `{}`, or give it a wildcard `host`", service.namespace)))
}

/// Copies of them for the canary. A subset loses its labels, if the canary's Service has chosen the pods already.
pub fn for_canary(split: &Split, route: &Value, objects: &dyn Objects) -> Vec<Value> {
    let copy = |rule: &Value| {
        let host = renamed(view::spec::<DestinationRuleSpec<'_>>(rule).host, &split.canary);
        let mut spec = with(&rule["spec"], &["host"], host);
        if !split.same_pods {
            for subset in items_mut(&mut spec, "subsets") {
                subset.remove(&["labels"]);
            }
        }
        DESTINATION_RULE.object(&split.key_beside(&rule.key()), spec)
    };
    let rules = of_service(&split.service_key(&route.key().namespace), objects);
    if split.canary.is_empty() { Vec::new() } else { rules.iter().map(copy).collect() }
}
