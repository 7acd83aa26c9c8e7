//! A local lane, checked against its hops and against other lanes.

use laneway_api::{problem::Problem, rollout::Rollout};
use laneway_planner::{
    intent::Intent,
    lane::{shared_tag, unrouted},
    layout::Layout,
};
use laneway_routing::proxy::Overlay;

use super::{Setup, rollouts::Faulty};

impl Setup {
    pub(super) fn check_lane(&self, rollout: &Rollout, intent: &Intent, faulty: Faulty<'_>) -> Vec<Problem> {
        let earlier = self.manifests.rollouts.values().take_while(|other| other.key() != intent.key);
        let mut problems = Vec::from_iter(shared_tag(intent, earlier));
        problems.extend(unrouted(rollout, |service| self.sidecars().any(|sidecar| sidecar.may_call(service))));
        for table in
            Layout::default().promoted().tables(intent, "", &[], |_| true).into_iter().filter(|one| one.is_inner())
        {
            let index = intent.members.iter().position(|member| *member.service() == table.service).unwrap_or(0);
            let overlay = Overlay { release: rollout.id(), table };
            problems.extend(self.check_routes(&overlay, &rollout.spec.member_field(index, "routeRefs"), faulty));
        }
        problems
    }
}
