//! The status of Gateways and their routes, as Gateway API specifies.

use k8s_openapi::api::core::v1::LoadBalancerStatus;
use laneway_api::{
    GATEWAY_GROUP, gateway,
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    problem::{Problem, Reason},
};
use laneway_routing::proxy::Identity;
use serde_json::{Value, json};

use super::{
    Compiled, deploy,
    envoy::gateway_node,
    gather::{self, is_ours, listeners_of},
    status::{ACCEPTED, Condition, Facts, PROGRAMMED, conditions, write},
    versions::{Version, is_fault, keep_route, version},
};
use crate::{
    model::{deployment, service, view},
    store::gateway_of,
    write::Write,
};

impl Facts<'_> {
    pub fn gateways(&self) -> Vec<Write> {
        let gateways = self.compiled.declared.values().filter(|object| object["kind"] == gateway::KIND);
        gateways.filter_map(|gateway| write(gateway, self.gateway(gateway))).collect()
    }

    /// Keeps the last good version of a route, and gives it its status. One that has left its Gateway loses both.
    /// `watched` are the installation's namespaces.
    pub fn route_writes(&self, id: &ObjectId, watched: &[String]) -> Vec<Write> {
        let Compiled { declared, routes, choices, .. } = self.compiled;
        let live = gather::route(self.reader, id);
        let carried = live.as_ref().filter(|route| gather::is_carried(route, declared, watched));
        // An edit that has not been read yet gets its turn after that.
        if carried.map(|route| Version::new(&version(route, declared))).as_ref() != routes.latest(id) {
            return Vec::new();
        }
        let is_reported = |route: &Value| route["status"]["parents"].items().iter().any(is_ours);
        let route = live.as_ref().filter(|route| carried.is_some() || is_reported(route));
        let status = route.and_then(|route| write(route, self.route(route)));
        keep_route(self.reader, id, choices.get(id)).into_iter().chain(status).collect()
    }

    fn gateway(&self, gateway: &Value) -> Value {
        let id = gateway.id();
        let is_latest = self.compiled.choices.get(&id).is_some_and(|choice| choice.is_latest);
        let listeners = self.compiled.topology.listeners(&id.key).unwrap_or_default();
        let sound = listeners.iter().filter(|listener| listener.is_sound).count();
        let accepted = if self.problems(&id).any(|problem| !problem.field.starts_with("spec.listeners[")) {
            self.accepted(&id, self.problems(&id))
        } else if is_latest && sound == listeners_of(gateway).count() {
            Condition::met(ACCEPTED)
        } else {
            self.accepted(&id, self.problems(&id)).because("ListenersNotValid").holding(is_latest && sound > 0)
        };
        let addresses = self.addresses(gateway);
        let programmed = match self.not_running(gateway, &addresses) {
            Some(why) if accepted.holds => why,
            _ => self.programmed(&id, accepted.holds),
        };
        let status_of =
            |(field, listener): (String, &Value)| self.listener(gateway, &field, listener, programmed.holds);
        let mut status = json!({"listeners": Vec::from_iter(listeners_of(gateway).map(status_of))});
        status.put(&["conditions"], conditions(gateway, &gateway["status"], [accepted, programmed]));
        if !addresses.is_empty() {
            status.put(&["addresses"], addresses);
        }
        status
    }

    /// The load balancer's, or until there is one the Service's own.
    fn addresses(&self, gateway: &Value) -> Vec<Value> {
        let service = deploy::owned(self.reader, gateway, &Kind::SERVICE).unwrap_or_default();
        let address = |kind: &str, value: Option<&str>| Some(json!({"type": kind, "value": value?}));
        let balancer: LoadBalancerStatus = view(&service["status"]["loadBalancer"]);
        let outer = balancer.ingress.iter().flatten();
        let outer = outer
            .filter_map(|at| address("IPAddress", at.ip.as_deref()).or(address("Hostname", at.hostname.as_deref())));
        let outer = Vec::from_iter(outer.take(16));
        if outer.is_empty() { Vec::from_iter(address("IPAddress", service::spec(&service).cluster_ip)) } else { outer }
    }

    /// Why no Envoy serves it, if that is so.
    fn not_running(&self, gateway: &Value, addresses: &[Value]) -> Option<Condition> {
        let own = Identity::of_gateway(&gateway.key()).0;
        if let Some(why) = deploy::KINDS.iter().find_map(|kind| self.failures.get(&ObjectId::new(&kind.name, &own))) {
            return Some(Condition::unmet(PROGRAMMED, "NoResources", why));
        } else if let Some(rejection) = self.stuck.get(&gateway_node(&gateway.key())) {
            return Some(Condition::unmet(PROGRAMMED, "Invalid", rejection.blocker().message));
        }
        let deployment = deploy::owned(self.reader, gateway, &Kind::DEPLOYMENT).unwrap_or_default();
        let is_ready = deployment::status(&deployment).available_replicas > 0 && !addresses.is_empty();
        (!is_ready && deploy::exposure(gateway) != gateway::EXTERNAL)
            .then(|| Condition::unmet(PROGRAMMED, "Pending", format!("the Deployment {own} has no ready pod")))
    }

    fn listener(&self, gateway: &Value, field: &str, written: &Value, is_programmed: bool) -> Value {
        let id = gateway.id();
        let name = &written["name"];
        let topology = &self.compiled.topology;
        let own = || self.problems(&id).filter(|problem| problem.is_under(field));
        let listeners = topology.listeners(&id.key).unwrap_or_default();
        let read = listeners.iter().find(|listener| *name == listener.written.name.as_str());
        let conflict = own().find(|found| matches!(found.reason, Reason::ProtocolConflict | Reason::HostnameConflict));
        let conflicted = match conflict {
            Some(conflict) => Condition::unless("Conflicted", [conflict]).holding(true),
            None => Condition::unmet("Conflicted", "NoConflicts", ""),
        };
        let programmed = if read.is_none_or(|listener| !listener.is_sound) {
            Condition::unmet(PROGRAMMED, "Invalid", "it is not open")
        } else if is_programmed {
            Condition::met(PROGRAMMED)
        } else {
            Condition::unmet(PROGRAMMED, "Pending", "see the Gateway's conditions")
        };
        let accepted = Condition::unless(ACCEPTED, own().filter(|problem| is_fault(problem)));
        let before = gateway["status"]["listeners"].items().iter().find(|listener| listener["name"] == *name);
        let wanted = [accepted, programmed, resolved(own()), conflicted];
        let conditions = conditions(gateway, before.unwrap_or(&Value::Null), wanted);
        let kinds = read.into_iter().flat_map(|listener| listener.kinds());
        let kinds = Vec::from_iter(kinds.map(|kind| json!({"group": GATEWAY_GROUP, "kind": kind})));
        let routes = read.into_iter().flat_map(|listener| listener.routes());
        let attached = routes.filter(|route| topology.has_route(route)).count();
        json!({"name": name, "supportedKinds": kinds, "attachedRoutes": attached, "conditions": conditions})
    }

    /// Other controllers' entries stay as they are, and where they are.
    fn route(&self, route: &Value) -> Value {
        let id = route.id();
        let declared = &self.compiled.declared;
        let before = route["status"]["parents"].items();
        let mut ours = Vec::new();
        let parents =
            if self.compiled.routes.latest(&id).is_some() { route["spec"]["parentRefs"].items() } else { &[] };
        for (index, parent) in parents.iter().enumerate() {
            if let Some(key) = gateway_of(route, parent)
                && declared.contains_key(&ObjectId::new(gateway::KIND, &key))
            {
                let entry = before.iter().find(|entry| is_ours(entry) && entry["parentRef"] == *parent);
                let wanted = conditions(route, entry.unwrap_or(&Value::Null), self.parent(&id, index, &key));
                ours.push(json!({"parentRef": parent, "controllerName": gateway::CONTROLLER, "conditions": wanted}));
            }
        }
        let mut entries = Vec::new();
        for entry in before {
            if !is_ours(entry) {
                entries.push(entry.clone());
            } else if let Some(at) = ours.iter().position(|own| own["parentRef"] == entry["parentRef"]) {
                entries.push(ours.remove(at));
            }
        }
        json!({"parents": ([entries, ours].concat())})
    }

    fn parent(&self, route: &ObjectId, index: usize, gateway: &Key) -> [Condition; 3] {
        let field = format!("spec.parentRefs[{index}]");
        let unread = self.compiled.topology.listeners(gateway).is_none().then(|| {
            Problem::new(&field, format!("the Gateway {gateway} is not accepted"), "see its status")
                .because(Reason::NoMatchingParent)
        });
        let refuses =
            |problem: &&Problem| is_fault(problem) || problem.reason.is_attachment() && problem.is_under(&field);
        let accepted = self.accepted(route, self.problems(route).filter(refuses).chain(&unread));
        let programmed = self.programmed(route, accepted.holds);
        [accepted, resolved(self.problems(route)), programmed]
    }
}

fn resolved<'a>(problems: impl Iterator<Item = &'a Problem>) -> Condition {
    Condition::unless("ResolvedRefs", problems.filter(|problem| problem.reason.is_reference()))
}
