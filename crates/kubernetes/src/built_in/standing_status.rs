//! The status of the standing kinds: splits, access rules, their groups, and policies.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use laneway_api::{
    gateway::CLASS,
    json::Json,
    matching::{ACCOUNT, SERVICE},
    meta::{ObjectId, Ref},
    policy,
    problem::{Problem, Reason},
    standing,
};
use serde_json::Value;

use super::{
    bypass::{ENFORCED, add_sidecars},
    gather::{self, targets_of},
    status::{Condition, Facts, in_own_status, write_conditions},
};
use crate::{names, store::gateway_of, write::Write};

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

    /// `is_carried` says whether any route or inbound port of the built-in router has it.
    fn policy(&self, object: &Value, is_carried: bool) -> Vec<Condition> {
        let id = object.id();
        let on_istio = self.on_istio.get(&id);
        let written = on_istio.map_or(&[][..], |outcome| &outcome.objects);
        let mut problems = self.problems(&id).cloned().collect_vec();
        problems.extend(on_istio.into_iter().flat_map(|outcome| outcome.problems.clone()));
        problems.extend(written.iter().filter_map(|made| self.failure(made)));
        // Other routers' releases can name an ApiSpec's operations, though nothing enforces it.
        let needs_proxy = id.kind != policy::API_SPEC || object["spec"]["unknownOperations"] == "Reject";
        let is_for_services = targets_of(object).all(|(_, target)| policy::target_of(&id.key, &target).kind == SERVICE);
        if problems.is_empty() && needs_proxy && is_for_services && !is_carried && written.is_empty() {
            let istio = if id.kind == policy::AUTHENTICATION { " or Istio" } else { "" };
            let message = format!(
                "no request reaches its targets through Laneway's proxies{istio}, or more specific policies take them \
                 all. No other router can carry it"
            );
            let remedy = format!("route to them from a Gateway of the class `{CLASS}`, or {}", add_sidecars());
            problems.push(Problem::new("spec.targetRefs", message, remedy).because(Reason::NoRouter));
        }
        let choice = self.compiled.choices.get(&id);
        let is_set_aside = choice.is_none_or(|choice| choice.in_force.is_none());
        let mut accepted = self.accepted(&id, &problems);
        if is_set_aside && (is_carried || on_istio.is_some()) {
            accepted = accepted.saying("Until then its targets refuse");
        }
        let warnings = self.compiled.problems.get(&id).into_iter().flatten().filter(|problem| !problem.is_error());
        let warnings = warnings.chain(self.compiled.left_out.get(&id).into_iter().flatten());
        let accepted = accepted.saying(&warnings.map(in_own_status).join(". "));
        let programmed = self.programmed(&id, accepted.holds);
        let enforced = if is_set_aside {
            Condition::unmet(ENFORCED, "Invalid", "no version of it can be used")
        } else if !is_carried && !written.is_empty() {
            let message = format!("Istio does not report whether it enforces {}", written.iter().join(", "));
            Condition::unmet(ENFORCED, "Unverified", message)
        } else if !is_carried {
            Condition::unmet(ENFORCED, "NoTraffic", "no route or sidecar of Laneway's has it")
        } else if !choice.is_some_and(|choice| choice.is_proven || choice.fallback().is_some()) {
            Condition::unmet(ENFORCED, "Pending", "no proxy has taken it yet")
        } else {
            targets_of(object).find_map(|(_, target)| self.way_past(&id, &target)).unwrap_or(Condition::met(ENFORCED))
        };
        vec![accepted, programmed, enforced]
    }

    fn way_past(&self, policy: &ObjectId, reference: &Ref) -> Option<Condition> {
        let target = policy::target_of(&policy.key, reference);
        if target.kind == SERVICE {
            let section = reference.section_name.as_deref();
            let ports = self.ports(&target.key, |port| section.is_none_or(|name| name == port.name));
            let guarded = self.guarded(|inbound| {
                inbound.service == target.key && ports.iter().any(|port| port.number == inbound.port)
            });
            return self.bypass(&guarded, Some((&target.key, &ports)));
        }
        self.compiled.routes.latest(&target)?;
        let route = &gather::route(self.reader, &target)?;
        let is_ours = |parent: &Value| {
            gateway_of(route, parent).is_some_and(|key| self.compiled.topology.listeners(&key).is_some())
        };
        let message =
            format!("{target} has a parent of another router, which does not carry this; give that its own policy");
        (!route["spec"]["parentRefs"].items().iter().all(is_ours))
            .then(|| Condition::unmet(ENFORCED, "Bypassable", message))
    }
}
