//! The status of the class, its Gateways and their routes, as Gateway API specifies.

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
    deploy,
    envoy::gateway_node,
    gather::ROUTES,
    status::{ACCEPTED, Condition, Facts, PROGRAMMED, RESOLVED, conditions, write},
    versions::is_fault,
};
use crate::{
    cluster::resource,
    model::deployment,
    names,
    store::{Access, IndexKey, gateway_of},
    write::Write,
};

impl Facts<'_> {
    /// It is made once its definition exists.
    pub fn class(&self) -> Option<Write> {
        let (access, mut found) =
            self.reader.glance(&Kind::GATEWAY_CLASS, Some(""), IndexKey::Named(gateway::CLASS.to_owned()));
        let Some(class) = found.pop() else {
            let metadata = json!({"name": gateway::CLASS, "labels": {names::INSTALLED: "true"}});
            let version = resource(&Kind::GATEWAY_CLASS).api_version;
            let spec = json!({"controllerName": gateway::CONTROLLER});
            let class =
                json!({"apiVersion": version, "kind": Kind::GATEWAY_CLASS.name, "metadata": metadata, "spec": spec});
            return (access == Access::Ready).then_some(Write::Create(class));
        };
        if class["spec"]["controllerName"] != gateway::CONTROLLER {
            return None;
        }
        let accepted = if class["spec"]["parametersRef"].is_null() {
            Condition::unless(ACCEPTED, [])
        } else {
            Condition::new(ACCEPTED, false, "InvalidParameters", "spec.parametersRef: it takes none; remove it")
        };
        let status = json!({"conditions": conditions(&class, &class["status"], [accepted])});
        write(&class, status)
    }

    pub fn gateways_and_routes(&self) -> Vec<Write> {
        let declared = &self.compiled.declared;
        // A route that has left its Gateway still has a status to lose.
        let reported = ROUTES.into_iter().flat_map(|kind| self.reader.each(&kind, None, IndexKey::BuiltIn));
        let left = reported.filter(|route| !declared.contains_key(&route.id()));
        let gateways = declared.values().filter(|object| object["kind"] == gateway::KIND);
        let routes = declared.values().filter(|object| ROUTES.contains(&Kind::of(object)));
        let of_route = |route: &Value| write(route, self.route(route));
        let gateways = gateways.filter_map(|gateway| write(gateway, self.gateway(gateway)));
        gateways.chain(routes.filter_map(of_route)).chain(left.filter_map(|route| of_route(&route))).collect()
    }

    fn gateway(&self, gateway: &Value) -> Value {
        let id = gateway.id();
        let before = &gateway["status"];
        let is_latest = self.compiled.choices.get(&id).is_some_and(|choice| choice.is_latest);
        let listeners = self.compiled.topology.listeners(&id.key).unwrap_or_default();
        let sound = listeners.iter().filter(|listener| listener.is_sound).count();
        let accepted = match self.problems(&id).find(|one| !one.field.starts_with("spec.listeners[")) {
            Some(_) => self.accepted(&id, self.problems(&id)),
            None if sound == gateway["spec"]["listeners"].items().len() && is_latest => Condition::unless(ACCEPTED, []),
            None => {
                let mut partly = self.accepted(&id, self.problems(&id)).because("ListenersNotValid");
                partly.holds = is_latest && sound > 0;
                partly
            }
        };
        let addresses = self.addresses(gateway);
        let programmed = match self.not_running(gateway, &addresses) {
            Some(why) if accepted.holds => why,
            _ => self.programmed(&id, accepted.holds),
        };
        let each = gateway["spec"]["listeners"].items().iter().enumerate();
        let each = Vec::from_iter(
            each.map(|(index, listener)| self.listener(gateway, index, &listener["name"], programmed.holds)),
        );
        let mut status = json!({"conditions": conditions(gateway, before, [accepted, programmed]), "listeners": each});
        if !addresses.is_empty() {
            status.put(&["addresses"], addresses);
        }
        status
    }

    /// The load balancer's, or until there is one the Service's own.
    fn addresses(&self, gateway: &Value) -> Vec<Value> {
        let service = deploy::owned(self.reader, gateway, &Kind::SERVICE).unwrap_or_default();
        let address = |kind: &str, value: &Value| Some(json!({"type": kind, "value": value.as_str()?}));
        let outer = service["status"]["loadBalancer"]["ingress"].items().iter();
        let outer = Vec::from_iter(
            outer.filter_map(|one| address("IPAddress", &one["ip"]).or(address("Hostname", &one["hostname"]))).take(16),
        );
        if outer.is_empty() { Vec::from_iter(address("IPAddress", &service["spec"]["clusterIP"])) } else { outer }
    }

    /// Why no Envoy serves it, if that is so.
    fn not_running(&self, gateway: &Value, addresses: &[Value]) -> Option<Condition> {
        let own = Identity::of_gateway(&gateway.key()).0;
        let not = |reason: &str, why: String| Condition::new(PROGRAMMED, false, reason, why);
        if let Some(failure) = deploy::KINDS.iter().find_map(|kind| self.failures.get(&ObjectId::new(&kind.name, &own)))
        {
            return Some(not("NoResources", failure.clone()));
        } else if let Some(rejection) = self.stuck.get(&gateway_node(&gateway.key())) {
            return Some(not("Invalid", rejection.blocker().message));
        }
        let deployment = deploy::owned(self.reader, gateway, &Kind::DEPLOYMENT).unwrap_or_default();
        let is_ready = deployment::status(&deployment).available_replicas > 0 && !addresses.is_empty();
        (!is_ready && deploy::exposure(gateway) != gateway::EXTERNAL)
            .then(|| not("Pending", format!("the Deployment {own} has no ready pod")))
    }

    fn listener(&self, gateway: &Value, index: usize, name: &Value, is_programmed: bool) -> Value {
        let id = gateway.id();
        let field = format!("spec.listeners[{index}]");
        let topology = &self.compiled.topology;
        let own = || self.problems(&id).filter(|problem| problem.is_under(&field));
        let read =
            topology.listeners(&id.key).unwrap_or_default().iter().find(|one| *name == one.written.name.as_str());
        let conflict = own().find(|one| [Reason::ProtocolConflict, Reason::HostnameConflict].contains(&one.reason));
        let mut conflicted = Condition::unless("Conflicted", conflict);
        conflicted.holds = conflict.is_some();
        let programmed = if read.is_none_or(|listener| !listener.is_sound) {
            Condition::new(PROGRAMMED, false, "Invalid", "it is not open")
        } else if is_programmed {
            Condition::unless(PROGRAMMED, [])
        } else {
            Condition::new(PROGRAMMED, false, "Pending", "see the Gateway's conditions")
        };
        let wanted = [
            Condition::unless(ACCEPTED, own().filter(|problem| is_fault(problem))),
            programmed,
            Condition::unless(RESOLVED, own().filter(|problem| problem.reason.is_reference())),
            if conflict.is_some() { conflicted } else { conflicted.because("NoConflicts") },
        ];
        let before =
            gateway["status"]["listeners"].items().iter().find(|one| one["name"] == *name).unwrap_or(&Value::Null);
        let kinds = read
            .into_iter()
            .flat_map(|listener| listener.kinds())
            .map(|kind| json!({"group": GATEWAY_GROUP, "kind": kind}));
        let attached =
            read.map_or(0, |listener| listener.routes().into_iter().filter(|route| topology.has_route(route)).count());
        json!({"name": name, "supportedKinds": Vec::from_iter(kinds), "attachedRoutes": attached, "conditions": conditions(gateway, before, wanted)})
    }

    /// Other controllers' entries stay as they are, and where they are.
    fn route(&self, route: &Value) -> Value {
        let id = route.id();
        let declared = &self.compiled.declared;
        let mut entries = route["status"]["parents"].items().to_vec();
        let is_ours = |one: &Value| one["controllerName"] == gateway::CONTROLLER;
        let mut ours = Vec::new();
        let parents = if declared.contains_key(&id) { route["spec"]["parentRefs"].items() } else { &[] };
        for (index, parent) in parents.iter().enumerate() {
            let Some(key) =
                gateway_of(route, parent).filter(|key| declared.contains_key(&ObjectId::new(gateway::KIND, key)))
            else {
                continue;
            };
            let before = entries.iter().find(|one| is_ours(one) && one["parentRef"] == *parent).unwrap_or(&Value::Null);
            let wanted = conditions(route, before, self.parent(&id, index, &key));
            ours.push(json!({"parentRef": parent, "controllerName": gateway::CONTROLLER, "conditions": wanted}));
        }
        entries.retain_mut(|entry| {
            if !is_ours(entry) {
                return true;
            }
            let Some(at) = ours.iter().position(|own| own["parentRef"] == entry["parentRef"]) else { return false };
            *entry = ours.remove(at);
            true
        });
        json!({"parents": ([entries, ours].concat())})
    }

    fn parent(&self, route: &ObjectId, index: usize, gateway: &Key) -> [Condition; 3] {
        let field = format!("spec.parentRefs[{index}]");
        let unread = self.compiled.topology.listeners(gateway).is_none().then(|| {
            Problem::new(&field, format!("the Gateway {gateway} is not accepted"), "see its status")
                .because(Reason::NoMatchingParent)
        });
        let refusals =
            self.problems(route).filter(|one| is_fault(one) || one.reason.is_attachment() && one.is_under(&field));
        let accepted = self.accepted(route, refusals.chain(&unread));
        let programmed = self.programmed(route, accepted.holds);
        [
            accepted,
            Condition::unless(RESOLVED, self.problems(route).filter(|problem| problem.reason.is_reference())),
            programmed,
        ]
    }
}
