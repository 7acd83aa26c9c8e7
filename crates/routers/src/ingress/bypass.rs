//! What keeps a router from following a canary Ingress, and what a canary Ingress would escape.

use laneway_api::{
    json::Json,
    kind::Kind,
    problem::{Invalid, refuse},
    rollout::Router,
};
use serde_json::Value;

use super::{
    annotations::{self, get},
    view::{PluginRule, has_only_default_backend},
};
use crate::{objects::Objects, split::Split, view};

pub fn check(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    for &router in &split.routers {
        if router != Router::Nginx && has_only_default_backend(route) {
            let message = format!("{router} has no canary for a `defaultBackend`");
            return refuse(message, "write it as a rule with the path `/`");
        }
        if get(route, "ssl-passthrough") == "true" {
            let message = format!("with `ssl-passthrough`, {router} sends every connection to stable");
            return refuse(message, "end TLS at the Ingress, with `backend-protocol: HTTPS`");
        }
        match router {
            Router::Nginx => check_balancer(split, route)?,
            Router::Higress | Router::Mse => check_plugins(split, route, objects)?,
            _ => {}
        }
    }
    Ok(())
}

fn has_matches(split: &Split) -> bool {
    split.effective().iter().any(|(_, entry)| !entry.matches.is_empty())
}

fn check_balancer(split: &Split, route: &Value) -> Result<(), Invalid> {
    if !get(route, "upstream-hash-by").is_empty() && get(route, "upstream-hash-by-subset") == "true" {
        let message =
            "with `upstream-hash-by-subset`, ingress-nginx does not notice a canary or a change of its weight";
        return refuse(message, "remove that annotation; `upstream-hash-by` can stay");
    }
    let Some(cookie) = annotations::session_cookie(route) else { return Ok(()) };
    if has_matches(split) {
        let message = "with `affinity: cookie`, ingress-nginx keeps a user on stable whatever a header route says";
        return refuse(message, "release by `setWeight` alone, or remove the affinity");
    }
    if split.affinity.is_none() && split.has_partial_weight() {
        let message = "with `affinity: cookie`, ingress-nginx applies a weight to new users only";
        let remedy = format!("say so with `sticky: {{cookie: {cookie}}}`, or remove the affinity");
        return refuse(message, remedy);
    }
    Ok(())
}

/// Higress makes a canary with a match into a route of another name. A weighted canary stays in the user's route.
fn check_plugins(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    let key = route.key();
    let full_name = format!("{}/{}", key.namespace, key.name);
    let host = format!("{}.{}.svc.", split.service, key.namespace);
    for plugin in objects.list(&Kind::HIGRESS_PLUGIN, None) {
        // An Ingress in Higress's own namespace goes by its name alone.
        let is_ingress = |name: &&str| *name == full_name || *name == key.name && plugin.namespace() == key.namespace;
        let id = plugin.id();
        let rules: Vec<PluginRule<'_>> = view::read(&plugin["spec"]["matchRules"]);
        for rule in rules.iter().filter(|rule| !rule.config_disable) {
            if has_matches(split) && rule.ingress.iter().any(is_ingress) {
                let message = format!("{id} is bound to the Ingress by name, and a header route would escape it");
                return refuse(message, "bind it by `domain`, or release by `setWeight` alone");
            }
            if rule.service.iter().any(|service| service.starts_with(&host)) {
                let message = format!("{id} is bound to the Service by name, and the canary would escape it");
                return refuse(message, "bind it by `domain`");
            }
        }
    }
    Ok(())
}
