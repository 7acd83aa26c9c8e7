//! The status of splits, access rules and their groups.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    json::Json,
    kind::Kind,
    matching::{ACCOUNT, SERVICE},
    meta::ObjectId,
    problem::{Problem, Reason},
    selector::Selector,
    standing,
};
use laneway_core::proxy::ports_of;
use laneway_routers::Objects;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    pools,
    status::{Condition, Facts, conditions, write},
};
use crate::{names, store::PORTS, write::Write};

const ENFORCED: &str = "Enforced";

impl Facts<'_> {
    /// `on_istio` has, for each split that Istio is to carry, the route that does or why none can.
    pub fn standing(&self, on_istio: &BTreeMap<ObjectId, Result<ObjectId, Problem>>) -> Vec<Write> {
        let proxies = self.compiled.gateways.iter().chain(&self.compiled.sidecars);
        let carried =
            BTreeSet::from_iter(proxies.flat_map(|proxy| proxy.routes()).flat_map(|route| &route.origin.splits));
        let status = |(id, object): (&ObjectId, &Value)| {
            let wanted = match id.kind.as_str() {
                standing::SPLIT => self.split(id, carried.contains(id), on_istio.get(id)),
                standing::TARGET => self.target(id, object),
                standing::ROUTE_GROUP => vec![self.accepted(id, self.problems(id))],
                _ => return None,
            };
            write(object, json!({"conditions": conditions(object, &object["status"], wanted)}))
        };
        self.compiled.declared.iter().filter_map(status).collect()
    }

    fn split(&self, id: &ObjectId, is_carried: bool, on_istio: Option<&Result<ObjectId, Problem>>) -> Vec<Condition> {
        let mut problems =
            Vec::from_iter(self.problems(id).chain(on_istio.and_then(|outcome| outcome.as_ref().err())).cloned());
        let (route, left_out) = (on_istio.and_then(|outcome| outcome.as_ref().ok()), self.compiled.left_out.get(id));
        problems.extend(
            route
                .and_then(|route| self.failures.get(route))
                .map(|why| Problem::new("", why, "see the controller's log")),
        );
        if problems.is_empty() && !is_carried && route.is_none() {
            let message = "none of its callers goes through Laneway's proxies or Istio, or an earlier split takes all \
                           its requests. No other router can carry a split";
            let remedy = format!("label the callers' pods `{}: \"true\"`, or set `spec.router: Istio`", names::SIDECAR);
            problems.extend(left_out.into_iter().flatten().cloned());
            problems.push(Problem::new("", message, remedy).because(Reason::NoRouter));
        }
        let by = route.filter(|_| problems.is_empty()).map(|route| format!("It is written into {route}"));
        let accepted = self.accepted(id, &problems).saying(&by.unwrap_or_default());
        let programmed = is_carried.then(|| self.programmed(id, accepted.holds));
        let partly = left_out.filter(|_| accepted.holds).map(|problems| {
            let mut partly = Condition::unless("PartiallyInvalid", problems);
            partly.holds = true;
            partly
        });
        [accepted].into_iter().chain(programmed).chain(partly).collect()
    }

    fn target(&self, id: &ObjectId, target: &Value) -> Vec<Condition> {
        let mut guarded = Vec::new();
        for (proxy, (_, pods)) in self.compiled.sidecars.iter().zip(&self.compiled.pods.sidecars) {
            let doors = proxy.inbound.iter().flat_map(|inbound| &inbound.doors).filter(|door| door.guards.contains(id));
            guarded
                .extend(doors.flat_map(|door| &door.endpoints).flat_map(|at| pods.iter().map(|pod| (pod, at.port()))));
        }
        let mut problems = Vec::from_iter(self.problems(id).cloned());
        let label = format!("label its pods `{}: \"true\"`", names::SIDECAR);
        if problems.is_empty() && guarded.is_empty() {
            let message = "no pod of the destination has Laneway's sidecar, and no other router can enforce this";
            problems.push(Problem::new("spec.destinationRef", message, &label).because(Reason::NoRouter));
        }
        let closed = if problems.is_empty() || guarded.is_empty() { "" } else { "Until then it allows nothing" };
        let accepted = self.accepted(id, &problems).saying(closed);
        let open = guarded.iter().find(|(pod, port)| self.is_open(pod, *port));
        let enforced = match (self.bare_pod(target), open) {
            _ if guarded.is_empty() => Condition::new(ENFORCED, false, "NoSidecar", label),
            (Some(pod), _) => {
                Condition::new(ENFORCED, false, "NoSidecar", format!("the pod {pod} has no sidecar; {label}"))
            }
            (None, Some((_, port))) => {
                let message = format!(
                    "a caller can pass the sidecar by, straight to port {port}; add a NetworkPolicy that admits only 15006"
                );
                Condition::new(ENFORCED, false, "Bypassable", message)
            }
            (None, None) if target["spec"]["destinationRef"]["kind"] == ACCOUNT => {
                let message = "of an account's pods, Laneway sees only those with a sidecar; name a Service instead";
                Condition::new(ENFORCED, false, "Unverified", message)
            }
            (None, None) => Condition::new(ENFORCED, true, ENFORCED, "NetworkPolicies close the way past the sidecars"),
        };
        let programmed = self.programmed(id, accepted.holds);
        vec![accepted, programmed, enforced]
    }

    /// An endpoint of the destination Service that has no sidecar.
    fn bare_pod(&self, target: &Value) -> Option<String> {
        let named = &target["spec"]["destinationRef"];
        let key =
            Some(target.key().sibling(named["name"].text())).filter(|_| named["kind"].text_or(SERVICE) == SERVICE)?;
        let mut ports = ports_of(&self.reader.get(&Kind::SERVICE, &key)?)
            .into_iter()
            .filter(|port| named.get("port").is_none_or(|only| *only == port.number));
        ports.find_map(|port| {
            let mut all = pools::addresses(self.reader, &key, &port).into_iter();
            all.find(|(.., pod)| !self.compiled.pods.has_door(pod, &key, port.number)).map(|(.., pod)| pod)
        })
    }

    /// Whether the NetworkPolicies let anyone reach the application's own port.
    fn is_open(&self, pod: &Value, port: u16) -> bool {
        let isolates = |policy: &Value| {
            let (spec, labels) = (&policy["spec"], pod["metadata"]["labels"].labels());
            let selector = spec.get("podSelector").map_or(Ok(Selector::default()), Selector::deserialize);
            spec["policyTypes"].items().iter().any(|one| one == "Ingress")
                && selector.is_ok_and(|one| one.matches(&labels))
        };
        let covers = |allowed: &Value| {
            let first = allowed["port"].as_str().map_or(&allowed["port"], |name| &pod[PORTS][name]).as_u64();
            let within = first
                .is_some_and(|first| (first..=allowed["endPort"].as_u64().unwrap_or(first)).contains(&port.into()));
            allowed["protocol"].text_or("TCP") == "TCP" && (allowed["port"].is_null() || within)
        };
        let policies = Vec::from_iter(
            self.reader.list(&Kind::NETWORK_POLICY, Some(&pod.key().namespace)).into_iter().filter(isolates),
        );
        let mut rules = policies.iter().flat_map(|policy| policy["spec"]["ingress"].items());
        policies.is_empty()
            || rules.any(|rule| rule["ports"].items().is_empty() || rule["ports"].items().iter().any(covers))
    }
}
