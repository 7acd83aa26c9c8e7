//! The status of ApiSpecs, AuthenticationPolicies and Quotas.

use itertools::Itertools;
use laneway_api::{
    gateway::CLASS,
    json::Json,
    matching::SERVICE,
    meta::{ObjectId, Ref},
    policy,
    problem::{Problem, Reason},
};
use serde_json::Value;

use super::{
    bypass::{ENFORCED, add_sidecars},
    gather::targets_of,
    status::{Condition, Facts, in_own_status},
};
use crate::store::gateway_of;

impl Facts<'_> {
    /// `is_carried` says whether any route or inbound port of the built-in router has it.
    pub(super) fn policy(&self, object: &Value, is_carried: bool) -> Vec<Condition> {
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
        let route = self.compiled.declared.get(&target)?;
        let is_ours = |parent: &Value| {
            gateway_of(route, parent).is_some_and(|key| self.compiled.topology.listeners(&key).is_some())
        };
        let message =
            format!("{target} has a parent of another router, which does not carry this; give that its own policy");
        (!route["spec"]["parentRefs"].items().iter().all(is_ours))
            .then(|| Condition::unmet(ENFORCED, "Bypassable", message))
    }
}
