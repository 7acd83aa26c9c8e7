//! The local platform: endpoints stand for pods, and the ledger for their ReplicaSets.

use jiff::Timestamp;
use laneway_api::{
    command,
    meta::{Key, ObjectId},
    problem::Problem,
    status::{Member, ReleaseStatus, Revision},
    text::Name,
};
use laneway_core::{
    intent::Intent,
    lane,
    observed::{Action, Blocker, Command, Observed, Pods, Routes, Workload},
};
use laneway_engine::{Platform, Recorded, Situation};
use laneway_envoy::Second;

use crate::{
    instance::{Local, State},
    ledger::{Canary, Ledger},
};

pub struct Context {
    edition: u64,
}

fn not_stored(problem: Problem) -> Blocker {
    Blocker { reason: "StateNotWritable", message: problem.to_string() }
}

impl State {
    fn workload(&self, ledger: &Ledger) -> Workload {
        let pods = |revision: &str| {
            let spec = ledger.revisions.get(revision);
            Pods {
                wanted: spec.map_or(0, |spec| spec.endpoints.len() as u32),
                ready: spec.map_or(0, |spec| self.prober.ready(spec)),
            }
        };
        let revision = |name: &str| Revision { name: name.to_owned(), images: Vec::new() };
        Workload {
            uid: ledger.created.to_string(),
            desired: revision(ledger.desired()),
            replicas: pods(ledger.canary.as_ref().map_or(ledger.desired(), |canary| &canary.revision)).wanted,
            stable: Some(revision(&ledger.stable)),
            stable_pods: pods(&ledger.stable),
            canary: ledger.canary.as_ref().map(|canary| Pods { wanted: canary.pods, ..pods(&canary.revision) }),
            ..Workload::default()
        }
    }

    fn commands_for(&self, release: &Key) -> Vec<Command> {
        let filed = self.stored.commands.iter();
        let filed =
            filed.filter(|(key, filed)| !filed.answered && key.sibling(&filed.spec.target_ref.name) == *release);
        let filed = filed.map(|(key, filed)| Command {
            id: filed.id(key),
            by: ObjectId::new(command::KIND, key).to_string(),
            spec: filed.spec.clone(),
        });
        let given =
            self.commands.iter().filter(|pending| pending.release == *release).map(|pending| pending.command.clone());
        filed.chain(given).collect()
    }
}

impl Local {
    /// Hands one second of traffic to the releases that it belongs to.
    pub fn sample(&self, second: &Second) {
        let state = &mut *self.state();
        for (key, rollout) in &state.stored.rollouts {
            for member in rollout.status.iter().flat_map(|status| &status.members) {
                if state.samples.add(key, member, &key.sibling(&member.name), second) {
                    self.waker.wake(key);
                }
            }
        }
    }

    fn change_ledger(
        &self,
        state: &mut State,
        release: &Key,
        member: Option<&Member>,
        change: impl FnOnce(&mut Ledger, &Member),
    ) -> Result<(), Problem> {
        self.store(state, |stored, _| {
            if let Some((ledger, member)) =
                member.and_then(|member| Some((stored.workloads.get_mut(&release.sibling(&member.name))?, member)))
            {
                change(ledger, member);
            }
        })?;
        self.refresh(state);
        Ok(())
    }

    fn take(&self, intent: &Intent, status: &ReleaseStatus, action: &Action) -> Result<(), Problem> {
        let (key, state) = (&intent.key, &mut *self.state());
        let named = |name: &String| status.members.iter().find(|member| member.name == *name);
        match action {
            Action::Route => {
                state.published.carry(key, &status.traffic);
                self.publish(state);
            }
            Action::Scale { member } => self.change_ledger(state, key, named(member), |ledger, member| {
                let known = member.canary.as_ref().filter(|canary| ledger.revisions.contains_key(&canary.name));
                ledger.canary = known.map(|canary| Canary { revision: canary.name.clone(), pods: member.canary_pods });
            })?,
            Action::HandOver { member } => self.change_ledger(state, key, named(member), |ledger, _| {
                ledger.stable = ledger.canary.take().map_or_else(|| ledger.stable.clone(), |canary| canary.revision);
            })?,
            Action::Remove { member } => {
                self.change_ledger(state, key, named(member), |ledger, _| ledger.canary = None)?
            }
            Action::Undo { member } => self.change_ledger(state, key, named(member), |ledger, member| {
                if let Some(undo) = member.undo.as_ref().filter(|undo| undo.from == ledger.desired()) {
                    ledger.undo(&undo.to);
                }
            })?,
            Action::Tend { .. } => {}
            Action::Measure(probe) => {
                self.analyst.measure(intent, probe, state.variables(key, probe.member(status)), state.secrets())
            }
            Action::Answer { command, answer } => {
                match state.commands.iter().position(|pending| pending.command.id == *command) {
                    Some(at) => _ = state.commands.remove(at).answer.send(answer.clone()),
                    None => {
                        tracing::info!(rollout = %key, "a command in the files was {}: {}", if answer.applied { "applied" } else { "refused" }, answer.message);
                        self.store(state, |stored, _| {
                            stored
                                .commands
                                .iter_mut()
                                .for_each(|(key, filed)| filed.answered |= filed.id(key) == *command)
                        })?;
                    }
                }
            }
            Action::Forget if state.setup.manifests.rollouts.contains_key(key) => {}
            Action::Forget => {
                self.store(state, |stored, _| {
                    stored.rollouts.remove(key);
                    for member in &status.members {
                        if let Some(ledger) = stored.workloads.get_mut(&key.sibling(&member.name)) {
                            ledger.held = (ledger.desired() != ledger.stable).then(|| ledger.declared.clone());
                        }
                    }
                })?;
                state.samples.spend(key, &state.samples.of(key));
                self.refresh(state);
            }
        }
        Ok(())
    }
}

impl Platform for Local {
    type Context = Context;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn observe(&self, key: &Key) -> Option<Situation<Context>> {
        let state = self.state();
        let rollout = state.stored.rollouts.get(key)?;
        let intent = Intent {
            deleting: !state.setup.manifests.rollouts.contains_key(key),
            checks: state.setup.checks(rollout).checks,
            ..Intent::of(rollout)
        };
        let status = rollout.status.clone().unwrap_or_default();
        let workload =
            |name: &Name| Some((name.to_string(), state.workload(state.stored.workloads.get(&key.sibling(name))?)));
        let routes = self.routes(&state, &intent, &status.traffic);
        let observed = Observed {
            workloads: intent.members.iter().filter_map(|member| workload(member.name())).collect(),
            routes: *routes.as_ref().unwrap_or(&Routes::Written),
            commands: state.commands_for(key),
            samples: state.samples.of(key),
            measurements: self.analyst.measurements(key),
            blocker: routes.err().map(|rejection| rejection.blocker()),
            ahead: lane::ahead(key, &status.traffic, state.stored.rollouts.values()),
            arrivals: self.sink.arrivals(key, &status),
            ..Observed::default()
        };
        // Until the files have been read, there are no proxies whose word could confirm anything.
        (state.setup.local).then(|| Situation { intent, status, observed, context: Context { edition: state.edition } })
    }

    async fn record(&self, seen: &Situation<Context>, status: &ReleaseStatus) -> Result<Recorded, Blocker> {
        let (key, state) = (&seen.intent.key, &mut *self.state());
        if state.edition != seen.context.edition {
            return Ok(Recorded::Conflict);
        }
        let written = self.store(state, |stored, _| {
            if let Some(rollout) = stored.rollouts.get_mut(key) {
                rollout.status = Some(status.clone());
            }
        });
        if let Err(problem) = &written {
            for pending in state.commands.extract_if(.., |pending| pending.release == *key) {
                let message = format!("it cannot be recorded, so nothing has changed: {problem}");
                let _ = pending.answer.send(command::CommandStatus { applied: false, message });
            }
        }
        written.map_err(not_stored)?;
        state.samples.spend(key, &seen.observed.samples);
        self.analyst.recorded(&seen.intent, (&seen.status, status), &state.secrets(), drop);
        Ok(Recorded::Written)
    }

    async fn act(&self, seen: &Situation<Context>, status: &ReleaseStatus, action: &Action) -> Result<(), Blocker> {
        self.take(&seen.intent, status, action).map_err(not_stored)
    }
}
