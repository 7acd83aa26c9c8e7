//! The simulated world, seen and changed as a platform would.

use jiff::Timestamp;
use laneway_api::{
    meta::Key,
    status::{Confirmation, ReleaseStatus, Revision},
};
use laneway_planner::{
    observed::{self, Action, Blocker, Observed, Past, Pods, Routes},
    stall::StallReason,
};
use rand::RngExt;

use super::{
    Simulator,
    sabotage::Sabotage,
    world::{SETTLE, STALEST, View, Workload, World},
};
use crate::{Platform, Recorded, Situation};

fn revision(name: &str) -> Revision {
    Revision { name: name.into(), images: vec![format!("shop:{name}")] }
}

fn lets_go(workload: &Workload, status: &ReleaseStatus) -> bool {
    workload.held && status.release.is_none() && workload.desired == workload.stable
}

fn grows_back(workload: &Workload, status: &ReleaseStatus) -> bool {
    workload.is_shrunk && status.member(&workload.name).is_none_or(|member| member.stable_pods.is_none())
}

/// What the workload's labels should say.
pub fn past(workload: &Workload, status: &ReleaseStatus) -> Past {
    let Some(member) = status.members.iter().find(|member| member.name == workload.name) else {
        return workload.past.clone();
    };
    let is_barred = status.aborted.is_some() && status.next_revision.is_none();
    let aborted = is_barred && workload.desired != workload.stable;
    Past { previous: member.previous.clone(), unchecked: member.unchecked, aborted }
}

impl World {
    /// A cache never goes back, so what is older than the view that was read is dropped.
    fn read(&mut self) -> View {
        let behind = if self.faults.stale_reads { self.random.random_range(0..=STALEST as usize) } else { 0 };
        let fresh = self.view();
        let at = self.views.len().saturating_sub(behind);
        let view = self.views.get(at).cloned().unwrap_or(fresh);
        self.views.iter_mut().take(at).for_each(|older| *older = view.clone());
        view
    }

    fn count_write(&mut self) -> Result<(), Blocker> {
        if self.is_down() {
            return Err(Blocker { reason: StallReason::Retrying, message: "the controller is dead".into() });
        }
        self.writes += 1;
        self.faults.crash_after = match self.faults.crash_after {
            Some(0) => {
                self.note("the controller dies after this write");
                self.down_until = self.now + 2;
                self.samples.clear();
                self.filings = Default::default();
                self.inspected = None;
                None
            }
            left => left.map(|left| left - 1),
        };
        Ok(())
    }

    fn take(&mut self, status: &ReleaseStatus, action: &Action) -> Result<(), Blocker> {
        let find = |name: &String| self.workloads.iter().position(|workload| workload.name == *name).unwrap();
        match action {
            Action::Route if self.faults.route_writes_fail => {
                return Err(Blocker { reason: StallReason::Retrying, message: "the route cannot be written".into() });
            }
            Action::Route if self.written.serial == status.traffic.serial => {}
            Action::Route => {
                self.check_route(&status.traffic);
                self.check_baseline_route(&status.traffic);
                self.written = status.traffic.clone();
                self.check_versions();
                self.live_at = self.now
                    + if self.router_acks { self.faults.router_lag } else { self.faults.router_lag.min(SETTLE) };
                self.apply_routes();
            }
            Action::Scale { member } => {
                let index = find(member);
                let wanted = &status.members[index];
                self.check_scale(index, wanted.canary_pods);
                self.scale_baseline(index, wanted.baseline_pods);
                wanted.stable_pods.inspect(|&size| self.scale_stable(index, size));
                let mut pods = self.workloads[index].canary.take().map(|(_, pods)| pods).unwrap_or_default();
                pods.sort_by_key(|pod| pod.ready_at);
                pods.resize_with(wanted.canary_pods as usize, || self.new_pod());
                if !pods.is_empty() {
                    self.workloads[index].canary = Some((wanted.canary.clone().unwrap().name, pods));
                }
            }
            Action::HandOver { member } => {
                let index = find(member);
                self.check_hand_over();
                let mut pod = self.new_pod();
                pod.last_ready = None;
                let workload = &mut self.workloads[index];
                let (revision, pods) = workload.canary.as_mut().unwrap();
                workload.ran_before = Some(workload.stable.clone());
                (workload.stable, workload.stable_pods) = (revision.clone(), std::mem::take(pods));
                workload.stable_pods.resize(workload.replicas as usize, pod);
                workload.is_shrunk = false;
            }
            Action::Remove { member } => {
                let index = find(member);
                self.check_removal(index);
                self.scale_baseline(index, 0);
                self.workloads[index].canary = None;
            }
            Action::Maintain { member } => {
                let index = find(member);
                let workload = &mut self.workloads[index];
                workload.held &= !lets_go(workload, status);
                workload.labelled = !self.intent.deleting;
                workload.past = past(workload, status);
                if grows_back(workload, status) {
                    self.grow_stable_back(index);
                }
            }
            Action::Undo { member } => {
                let index = find(member);
                let undo = status.members[index].undo.clone().unwrap();
                if self.workloads[index].desired == undo.from {
                    self.deploy(index, &undo.to);
                }
            }
            Action::Answer { command, .. } => self.commands.retain(|pending| pending.id != *command),
            Action::Inspect => self.inspected = status.release.as_ref().map(|release| release.started_at),
            Action::File { record: id } => {
                let outcome = if self.faults.filing_fails { Err("the disk is full".to_owned()) } else { Ok(()) };
                if outcome.is_ok() && self.records.iter().all(|known| known.id != *id) {
                    self.records.extend(status.unfiled.iter().find(|record| record.id == *id).cloned());
                }
                let now = self.time();
                self.filings.note(&self.intent.key, id, outcome, now);
            }
            Action::Measure(_) => panic!("no simulated release has a check"),
            Action::Forget => self.forgotten = true,
        }
        Ok(())
    }
}

impl Platform for Simulator {
    type Context = usize;

    fn now(&self) -> Timestamp {
        self.world.lock().unwrap().time()
    }

    fn observe(&self, _: &Key) -> Option<Situation<usize>> {
        let mut world = self.world.lock().unwrap();
        let view = world.read();
        let status = world.statuses[view.version].clone();
        let workload =
            |(workload, (desired, replicas, stable, had, canary)): (&Workload, &(String, u32, u32, u32, u32))| {
                // Readiness says nothing about pods that were asked for later.
                let pods = |wanted: u32| Pods {
                    wanted,
                    ready: if *had == wanted {
                        *canary
                    } else {
                        (*canary).min(wanted).min(super::world::ready(&workload.canary.as_ref().unwrap().1, world.now))
                    },
                };
                let wanted = if workload.is_shrunk { workload.stable_pods.len() as u32 } else { *replicas };
                let seen = observed::Workload {
                    uid: "uid".into(),
                    faults: Some(world.pod_faults.clone()),
                    desired: revision(desired),
                    replicas: *replicas,
                    stable: Some(revision(&workload.stable)),
                    stable_pods: Pods { wanted, ready: (*stable).min(wanted) },
                    shrinks: workload.limits(*replicas),
                    canary: workload.canary.as_ref().map(|(_, all)| {
                        let seen = pods(all.len() as u32);
                        Pods {
                            ready: seen.ready.min(all.iter().filter(|pod| pod.last_ready.is_some()).count() as u32),
                            ..seen
                        }
                    }),
                    baseline: Pods {
                        wanted: workload.baseline.len() as u32,
                        ready: view
                            .baseline
                            .min(workload.baseline.iter().filter(|pod| pod.last_ready.is_some()).count() as u32),
                    },
                    rolls: workload.name == "member-2",
                    needs_maintenance: workload.labelled == world.intent.deleting
                        || lets_go(workload, &status)
                        || grows_back(workload, &status)
                        || workload.past != past(workload, &status),
                    past: workload.past.clone(),
                    ..observed::Workload::default()
                };
                (workload.name.clone(), seen)
            };
        let routes = match status.traffic.serial {
            serial if serial != view.written => Routes::Differ,
            _ if !world.router_acks => Routes::Confirmed(Confirmation::Assumed),
            serial if serial == view.live => Routes::Confirmed(Confirmation::Acked),
            _ => Routes::Written,
        };
        let observed = Observed {
            workloads: world.workloads.iter().zip(&view.members).map(workload).collect(),
            routes,
            commands: world.commands.clone(),
            samples: world.samples.clone(),
            filings: world.filings.of(&world.intent.key),
            inspected: (status.release.as_ref())
                .filter(|release| world.inspected == Some(release.started_at))
                .map(|_| observed::Inspected::Done(Default::default())),
            undo_edits_workloads: true,
            routers_lag_until: world.routers_lag_until,
            blocker: world
                .faults
                .invalid_spec
                .then(|| Blocker { reason: StallReason::InvalidSpec, message: "the spec is invalid".into() }),
            ..Observed::default()
        };
        let mut intent = world.intent.clone();
        if world.faults.invalid_spec {
            intent.steps = super::world::intent(1, serde_json::json!({"steps": [{"setWeight": 100}]})).steps;
        }
        let mut situation = Situation { intent, status, observed, context: view.version };
        world.sabotage.inspect(|sabotage| sabotage.mislead(&world, &mut situation));
        (!world.forgotten).then_some(situation)
    }

    async fn record(&self, seen: &Situation<usize>, status: &ReleaseStatus) -> Result<Recorded, Blocker> {
        let mut world = self.world.lock().unwrap();
        if seen.context + 1 != world.statuses.len() {
            return Ok(Recorded::Conflict);
        }
        world.count_write()?;
        world.samples.clear();
        world.filings.recorded(&seen.intent.key, status);
        if status != world.status() && world.sabotage != Some(Sabotage::StatusIsNotStored) {
            if status.message != world.status().message || status.traffic.serial != world.status().traffic.serial {
                let traffic = &status.traffic;
                world.note(format!(
                    "{} {:?}: {} [#{} {} {:?}]",
                    status.phase, status.step, status.message, traffic.serial, traffic.weight, traffic.pin
                ));
            }
            world.check_record(seen, status);
            world.check_promises(seen, status);
            world.note_progress(status);
            // As it would come back from storage.
            world.statuses.push(serde_json::from_str(&serde_json::to_string(status).unwrap()).unwrap());
        }
        Ok(Recorded::Written)
    }

    async fn act(&self, _: &Situation<usize>, status: &ReleaseStatus, action: &Action) -> Result<(), Blocker> {
        let mut world = self.world.lock().unwrap();
        world.count_write()?;
        world.note(format!("{action:?}"));
        world.check_recorded(status);
        world.take(status, action).inspect(|()| world.check_versions())
    }
}
