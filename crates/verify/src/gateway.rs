//! Choosing the listener of a Gateway that the requests go to.

use itertools::Itertools;
use laneway_api::problem::{Invalid, refuse};
use laneway_kubernetes::view;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Gateway {
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub gateway_class_name: String,
    listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub port: u16,
    protocol: String,
    hostname: Option<String>,
    allowed_routes: AllowedRoutes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AllowedRoutes {
    namespaces: Namespaces,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespaces {
    from: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Deserialize)]
struct Address {
    value: String,
}

impl Gateway {
    pub fn read(object: &Value) -> Self {
        view(object)
    }

    /// A listener for HTTP is preferred, unless `wanted` names another. It must take the routes of any namespace if
    /// the run has a namespace of its own.
    pub fn listener(&self, wanted: Option<&str>, needs_any_namespace: bool) -> Result<&Listener, Invalid> {
        let mut listeners: Vec<&Listener> = self.spec.listeners.iter().collect();
        listeners.retain(|listener| ["HTTP", "HTTPS"].contains(&listener.protocol.as_str()));
        listeners.retain(|listener| wanted.is_none_or(|wanted| listener.name == wanted));
        if listeners.is_empty() {
            let named = wanted.map(|name| format!(" {name}")).unwrap_or_default();
            let all = self.spec.listeners.iter().map(|listener| &listener.name).join(", ");
            return refuse(format!("it has no listener{named} for HTTP or HTTPS"), format!("its listeners are {all}"));
        }
        listeners.retain(|listener| !needs_any_namespace || listener.allowed_routes.namespaces.from == "All");
        listeners.into_iter().min_by_key(|listener| listener.is_tls()).ok_or_else(|| {
            Invalid::new("it takes no routes from a new namespace", "give `-n` with a namespace whose routes it takes")
        })
    }

    /// Whether its router has yet to set it up.
    pub fn is_pending(&self) -> bool {
        !self.status.conditions.iter().any(|condition| condition.r#type == "Programmed" && condition.status == "True")
    }

    pub fn address(&self) -> Option<&str> {
        self.status.addresses.first().map(|address| address.value.as_str())
    }
}

impl Listener {
    pub fn is_tls(&self) -> bool {
        self.protocol == "HTTPS"
    }

    /// A host that it takes, if it does not take them all. `label` stands in for a wildcard.
    pub fn host(&self, label: &str) -> Option<String> {
        self.hostname.as_ref().map(|hostname| hostname.replace('*', label))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_listener_is_chosen_that_takes_the_route() {
        let open = json!({"namespaces": {"from": "All"}});
        let gateway = Gateway::read(&json!({"spec": {"listeners": [
            {"name": "tcp", "protocol": "TCP", "allowedRoutes": open},
            {"name": "secure", "protocol": "HTTPS", "hostname": "*.shop.example", "allowedRoutes": open},
            {"name": "web", "protocol": "HTTP"},
        ]}}));
        assert_eq!(gateway.listener(None, false).unwrap().name, "web");
        assert_eq!(gateway.listener(None, true).unwrap().host("run").unwrap(), "run.shop.example");
        assert!(gateway.listener(Some("web"), true).is_err_and(|invalid| invalid.remedy.contains("`-n`")));
        assert!(gateway.listener(Some("tcp"), false).is_err_and(|invalid| invalid.message.contains("no listener tcp")));
    }
}
