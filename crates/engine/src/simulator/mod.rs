//! A third platform, made of numbers: pods that take time to start, a slow router, stale reads and crashes.
//!
//! It runs the real loop, and checks the invariants of `docs/internals/architecture.md` at every write.

mod baseline;
mod chaos;
mod invariants;
mod judging;
mod lanes;
mod outages;
mod platform;
mod promises;
mod records;
mod sabotage;
mod scenarios;
mod schedules;
mod shrinking;
mod world;

use std::sync::{Mutex, MutexGuard};

use laneway_api::{
    command::{CommandSpec, Verb},
    meta::Ref,
    status::{Phase, ReleaseStatus},
};
use laneway_planner::observed::Command;
use world::World;

use crate::{Next, Urgency, reconcile};

struct Simulator {
    world: Mutex<World>,
}

/// The controller's memory, which a crash wipes.
struct Run {
    simulator: Simulator,
    next: Next,
}

impl Run {
    fn new(world: World) -> Self {
        let mut run = Self { simulator: Simulator { world: Mutex::new(world) }, next: Next::default() };
        run.until(|status| status.phase == Phase::Healthy);
        run
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.simulator.world.lock().unwrap()
    }

    fn status(&self) -> ReleaseStatus {
        self.world().status().clone()
    }

    /// One second. The controller runs only if a change or its own wake-up calls for it, so a lost one shows.
    fn tick(&mut self) {
        let woken = self.world().advance();
        let due = self.next.wake.is_some_and(|wake| wake <= self.world().time());
        if self.world().is_down() || !(woken || due || self.next.urgency != Urgency::Idle) {
            return;
        }
        let key = self.world().intent.key.clone();
        for _ in 0..100 {
            self.next = futures::executor::block_on(reconcile(&self.simulator, &key, self.next.failure.take()));
            if self.world().is_down() {
                self.next = Next { urgency: Urgency::Now, ..Next::default() };
                return;
            }
            if self.next.urgency != Urgency::Now {
                return self.world().check_deadline();
            }
        }
        panic!("the controller never comes to rest\n{}", self.world().story());
    }

    fn wait(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    fn until(&mut self, reached: impl Fn(&ReleaseStatus) -> bool) -> ReleaseStatus {
        for _ in 0..2000 {
            self.tick();
            if reached(&self.status()) {
                return self.status();
            }
        }
        panic!("stuck\n{}", self.world().story());
    }

    /// Gives a command for the revision and step that the status shows now.
    fn command(&mut self, action: Verb, full: bool) -> String {
        let status = self.status();
        let spec = CommandSpec {
            target_ref: Ref::to("Rollout", "shop".parse().unwrap()),
            action,
            full,
            revision: status.revision_for(action, full).map_or("none", String::as_str).parse().unwrap(),
            attempt: None,
            step: status.step.filter(|_| action == Verb::Promote && !full).and_then(|step| step.try_into().ok()),
            before_start: action == Verb::Promote && !full && status.release.is_none(),
            reason: (action == Verb::Override).then(|| "it cannot wait".parse().unwrap()),
        };
        let mut world = self.world();
        world.commands_given += 1;
        let id = format!("command-{}", world.commands_given);
        world.note(format!("{action} (full: {full})"));
        world.commands.push(Command { id: id.clone(), by: "tester".into(), spec });
        id
    }
}
