//! The status of ApiSpecs, AuthenticationPolicies and Quotas.

use laneway_api::{
    gateway,
    json::Json,
    matching::SERVICE,
    meta::{ObjectId, Ref},
    policy,
    problem::{Problem, Reason},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    bypass::{ENFORCED, add_sidecars},
    istio_security::OnIstio,
    status::{Condition, Facts},
};
use crate::store::gateway_of;

impl Facts<'_> {
    /// `is_carried` says whether any route or inbound port of the built-in router has it.
    pub(super) fn policy(&self, object: &Value, is_carried: bool, on_istio: Option<&OnIstio>) -> Vec<Condition> {
        let id = object.id();
        let spec = &object["spec"];
        let references = Vec::from_iter(spec["targetRefs"].items().iter().filter_map(|one| Ref::deserialize(one).ok()));
        let written = on_istio.map_or(&[][..], |outcome| &outcome.objects);
        let mut problems =
            Vec::from_iter(self.problems(&id).chain(on_istio.into_iter().flat_map(|one| &one.problems)).cloned());
        let unwritten = written.iter().filter_map(|object| self.failures.get(object));
        problems.extend(unwritten.map(|why| Problem::new("", why, "see the controller's log")));
        // Other routers' releases can name an ApiSpec's operations, though nothing enforces it.
        let needs_proxy = id.kind != policy::API_SPEC || spec["unknownOperations"] == "Reject";
        let is_for_services = references.iter().all(|one| policy::target_of(&id.key, one).kind == SERVICE);
        if problems.is_empty() && needs_proxy && is_for_services && !is_carried && written.is_empty() {
            let istio = if id.kind == policy::AUTHENTICATION { " or Istio" } else { "" };
            let message = format!(
                "no request reaches its targets through Laneway's proxies{istio}, or more specific policies take them \
                 all. No other router can carry it"
            );
            let remedy =
                format!("route to them from a Gateway of the class `{}`, or {}", gateway::CLASS, add_sidecars());
            problems.push(Problem::new("spec.targetRefs", message, remedy).because(Reason::NoRouter));
        }
        let is_set_aside = self.compiled.choices.get(&id).is_none_or(|choice| choice.in_force.is_none());
        let is_closed = is_set_aside && (is_carried || on_istio.is_some());
        let warnings = self.compiled.problems.get(&id).into_iter().flatten().filter(|one| !one.is_error());
        let warnings = warnings.chain(self.compiled.left_out.get(&id).into_iter().flatten());
        let accepted =
            self.accepted(&id, &problems).saying(if is_closed { "Until then its targets refuse" } else { "" });
        let accepted =
            warnings.fold(accepted, |so_far, one| so_far.saying(&Problem { object: None, ..one.clone() }.to_string()));
        let programmed = self.programmed(&id, accepted.holds);
        let is_taken =
            self.compiled.choices.get(&id).is_some_and(|choice| choice.is_proven || choice.fallback().is_some());
        let unenforced = |reason: &str, message: &str| Condition::new(ENFORCED, false, reason, message);
        let enforced = if is_set_aside {
            unenforced("Invalid", "no version of it can be used")
        } else if !is_carried && !written.is_empty() {
            let objects = Vec::from_iter(written.iter().map(ToString::to_string)).join(", ");
            unenforced("Unverified", &format!("Istio does not report whether it enforces {objects}"))
        } else if !is_carried {
            unenforced("NoTraffic", "no route or sidecar of Laneway's has it")
        } else if !is_taken {
            unenforced("Pending", "no proxy has taken it yet")
        } else {
            let past = references.iter().find_map(|reference| self.way_past(&id, reference));
            past.unwrap_or_else(|| Condition::new(ENFORCED, true, ENFORCED, ""))
        };
        vec![accepted, programmed, enforced]
    }

    fn way_past(&self, policy: &ObjectId, reference: &Ref) -> Option<Condition> {
        let target = policy::target_of(&policy.key, reference);
        if target.kind == SERVICE {
            let is_it = |port: &laneway_routing::proxy::Port| {
                reference.section_name.as_deref().is_none_or(|name| name == port.name)
            };
            let ports = self.ports(&target.key, is_it);
            let guarded = self.guarded(|inbound_port| {
                inbound_port.service == target.key && ports.iter().any(|port| port.number == inbound_port.port)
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
            .then(|| Condition::new(ENFORCED, false, "Bypassable", message))
    }
}
