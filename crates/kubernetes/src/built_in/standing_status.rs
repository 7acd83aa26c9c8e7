//! The status of splits, access rules and their groups.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    json::Json,
    matching::ACCOUNT,
    meta::ObjectId,
    policy,
    problem::{Problem, Reason},
    standing,
};
use serde_json::Value;

use super::{
    bypass::{ENFORCED, add_sidecars},
    status::{Condition, Facts, write_conditions},
};
use crate::{names, write::Write};

impl Facts<'_> {
    /// `on_istio` has, for each split that Istio is to carry, the route that does or why none can.
    pub fn standing(&self, on_istio: &BTreeMap<ObjectId, Result<ObjectId, Problem>>) -> Vec<Write> {
        let routes = self.compiled.proxies().flat_map(|proxy| proxy.routes());
        let carried = BTreeSet::from_iter(routes.flat_map(|route| &route.origin.splits));
        let policies = self.compiled.carried_policies();
        let status = |(id, object): (&ObjectId, &Value)| {
            let wanted = match id.kind.as_str() {
                standing::SPLIT => self.split(id, carried.contains(id), on_istio.get(id)),
                standing::TARGET => self.target(id, object),
                standing::ROUTE_GROUP => vec![self.accepted(id, self.problems(id))],
                kind if policy::KINDS.contains(&kind) => self.policy(object, policies.contains(id)),
                _ => return None,
            };
            write_conditions(object, wanted)
        };
        self.compiled.declared.iter().filter_map(status).collect()
    }

    fn split(&self, id: &ObjectId, is_carried: bool, on_istio: Option<&Result<ObjectId, Problem>>) -> Vec<Condition> {
        let mut problems = Vec::from_iter(self.problems(id).cloned());
        match on_istio {
            Some(Ok(route)) => problems.extend(self.failure(route)),
            Some(Err(problem)) => problems.push(problem.clone()),
            None => {}
        }
        let route = on_istio.and_then(|outcome| outcome.as_ref().ok());
        let left_out = self.compiled.left_out.get(id);
        if problems.is_empty() && !is_carried && route.is_none() {
            let message = "none of its callers goes through Laneway's proxies or Istio, or an earlier split takes all \
                           its requests. No other router can carry a split";
            let remedy = format!("label the callers' pods `{}: \"true\"`, or set `spec.router: Istio`", names::SIDECAR);
            problems.extend(left_out.into_iter().flatten().cloned());
            problems.push(Problem::general(message, remedy).because(Reason::NoRouter));
        }
        let mut accepted = self.accepted(id, &problems);
        if let Some(route) = route
            && problems.is_empty()
        {
            accepted = accepted.saying(&format!("It is written into {route}"));
        }
        let is_accepted = accepted.holds;
        let mut conditions = vec![accepted];
        if is_carried {
            conditions.push(self.programmed(id, is_accepted));
        }
        if let Some(left_out) = left_out
            && is_accepted
        {
            conditions.push(Condition::unless("PartiallyInvalid", left_out).holding(true));
        }
        conditions
    }

    fn target(&self, id: &ObjectId, target: &Value) -> Vec<Condition> {
        let guarded = self.guarded(|inbound_port| inbound_port.guards.contains(id));
        let named = &target["spec"]["destinationRef"];
        let mut problems = Vec::from_iter(self.problems(id).cloned());
        if problems.is_empty() && guarded.is_empty() {
            let message = "no pod of the destination has Laneway's sidecar, and no other router can enforce this";
            problems.push(Problem::new("spec.destinationRef", message, add_sidecars()).because(Reason::NoRouter));
        }
        let closed = if problems.is_empty() || guarded.is_empty() { "" } else { "Until then it allows nothing" };
        let accepted = self.accepted(id, &problems).saying(closed);
        let key = id.key.sibling(named["name"].text());
        let is_account = named["kind"] == ACCOUNT;
        let ports = self.ports(&key, |port| named.get("port").is_none_or(|only| *only == port.number));
        let enforced = self.bypass(&guarded, (!is_account).then_some((&key, &ports))).unwrap_or_else(|| {
            if is_account {
                let message = "of an account's pods, Laneway sees only those with a sidecar; name a Service instead";
                Condition::unmet(ENFORCED, "Unverified", message)
            } else {
                Condition::met(ENFORCED).saying("NetworkPolicies close the way past the sidecars")
            }
        });
        let programmed = self.programmed(id, accepted.holds);
        vec![accepted, programmed, enforced]
    }
}
