//! Taking one safeguard away at a time, to show that the simulator notices.

use std::panic::catch_unwind;

use laneway_api::{span::Span, status::Confirmation};
use laneway_planner::observed::{Past, Routes};

use super::{chaos::live_through, world::World};
use crate::Situation;

/// Each breaks the invariant of its number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    PodsCountAsReady = 1,
    NothingDrains,
    StatusIsNotStored,
    NoDeadline,
    HoldIsForgotten,
    RoutesCountAsLive,
    RefusalIsIgnored,
    InvalidEditIsTaken,
    LaneHasNoOrder,
    BackupKeepsNothing,
    HotfixGoesToTheCanary,
}

impl Sabotage {
    /// The planner is told what it would conclude without the safeguard.
    pub fn mislead(self, world: &World, Situation { intent, observed, status, .. }: &mut Situation<usize>) {
        let workloads = observed.workloads.values_mut();
        match self {
            Self::PodsCountAsReady => {
                workloads.flat_map(|one| &mut one.canary).for_each(|pods| pods.ready = pods.wanted)
            }
            Self::NothingDrains => intent.routing.iter_mut().for_each(|routing| routing.drain = Some(Span::ZERO)),
            Self::StatusIsNotStored => {}
            Self::NoDeadline => intent.deadline = Span::seconds(100_000),
            Self::HoldIsForgotten => {
                workloads.for_each(|one| one.needs_maintenance &= world.workloads.iter().any(|one| !one.labelled))
            }
            Self::RoutesCountAsLive if observed.routes == Routes::Written => {
                observed.routes = Routes::Confirmed(Confirmation::Acked);
            }
            Self::RoutesCountAsLive => {}
            Self::RefusalIsIgnored => (observed.blocker, intent.steps) = (None, world.intent.steps.clone()),
            Self::InvalidEditIsTaken => observed.blocker = None,
            Self::LaneHasNoOrder => intent.lane = None,
            Self::BackupKeepsNothing => workloads.for_each(|one| one.past = Past::default()),
            Self::HotfixGoesToTheCanary => {
                for command in observed.commands.iter_mut().filter(|command| command.spec.full) {
                    command.spec.revision = status.canary_revision.as_deref().unwrap_or("none").parse().unwrap();
                }
            }
        }
    }
}

#[test]
fn each_invariant_is_seen_to_break_without_its_safeguard() {
    use Sabotage::*;
    for sabotage in [
        PodsCountAsReady,
        NothingDrains,
        StatusIsNotStored,
        NoDeadline,
        HoldIsForgotten,
        RoutesCountAsLive,
        RefusalIsIgnored,
        InvalidEditIsTaken,
        LaneHasNoOrder,
        BackupKeepsNothing,
        HotfixGoesToTheCanary,
    ] {
        let complaint = |seed| catch_unwind(|| live_through(seed, Some(sabotage))).err()?.downcast::<String>().ok();
        let due = format!("broken: {}:", sabotage as u8);
        assert!((0..1000).filter_map(complaint).any(|said| said.starts_with(&due)), "{sabotage:?} went unnoticed");
    }
}
