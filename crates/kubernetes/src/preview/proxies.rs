//! What the built-in router would make of the objects.

use laneway_api::{
    meta::{ObjectId, Ref},
    problem::{Problem, Reason},
};
use laneway_routing::{
    explanation::Explanation,
    proxy::{explain, explain_call},
    request::Request,
};

use super::{Preview, lacking_in_files};
use crate::built_in::{self, Compiled};

impl Preview {
    /// Without a step, each release is as its status has it.
    fn compiled(&self, step: Option<usize>) -> Compiled {
        let rollouts = self.rollouts();
        let after = |release: &ObjectId| {
            let (rollout, step) = rollouts.iter().find(|rollout| rollout.id() == *release).zip(step)?;
            let step = step.min(rollout.spec.all_steps().len());
            let tables = self.ask(&self.store, rollout, |view| view.release.tables_after(step))?;
            Some(tables.into_iter().map(|(_, table)| table).collect())
        };
        built_in::preview(&self.store.read(), &after)
    }

    /// Those of Gateways, routes, splits, access rules and policies.
    pub fn built_in_problems(&self) -> Vec<Problem> {
        let compiled = self.compiled(None);
        let uncarried = compiled.uncarried();
        let Compiled { problems, left_out, .. } = compiled;
        let soften = |problem: Problem| {
            let is_absence = problem.reason.is_absent_source()
                || matches!(problem.reason, Reason::BackendNotFound | Reason::RuleNotFound | Reason::TargetNotFound)
                || matches!(problem.reason, Reason::RefNotPermitted | Reason::NotAllowedByListeners);
            if is_absence && !self.live { lacking_in_files(problem) } else { problem }
        };
        problems.into_values().chain(left_out.into_values()).flatten().map(soften).chain(uncarried).collect()
    }

    /// Nothing, if no route of the built-in router takes the request.
    pub(super) fn explain_built_in(
        &self,
        request: &Request,
        from: Option<&Ref>,
        step: Option<usize>,
    ) -> Option<Explanation> {
        let compiled = self.compiled(step);
        if let Some(from) = from {
            let proxies = [compiled.gateways.as_slice(), &compiled.sidecars].concat();
            return explain_call(compiled.sidecar_of(&from.key_from(&self.namespace))?, &proxies, request);
        }
        // Each Gateway has an address of its own, so several can have the request's port.
        let at = |gateway| explain(&[std::slice::from_ref(gateway), &compiled.sidecars].concat(), request).ok();
        compiled.gateways.iter().filter_map(at).find(|explanation| explanation.route.is_some())
    }
}
