//! Taking in an edit: checked, tried on the proxies, and only then remembered and shown to the releases.

use std::{net::TcpListener, sync::Arc, time::Duration};

use jiff::Timestamp;
use laneway_api::{manifest::Source, meta::ObjectId, problem::Problem, rollout::Rollout};
use laneway_core::{proxy::overlap, setup::Setup};

use crate::{
    Refusal,
    instance::{Local, State, Tried},
    ledger::Ledger,
    probe::Prober,
    proxies,
    stored::{self, Filed, Stored},
};

/// How long a proxy may take to start and to answer.
const LONGEST_TRIAL: Duration = Duration::from_secs(20);

/// A whole set-up, and its warnings.
pub fn parse(sources: &[Source]) -> Result<(Setup, Vec<Problem>), Refusal> {
    let (setup, mut problems) = tokio::task::block_in_place(|| Setup::read(sources));
    if setup.owners().is_empty() && !problems.iter().any(Problem::is_error) {
        let problem = Problem::new(
            "",
            "there is no Gateway of the class `laneway`, and no sidecar",
            "add one; `laneway down` stops serving",
        );
        problems.push(Problem { file: sources.first().map(|source| source.name.clone()), ..problem });
    }
    if problems.iter().any(Problem::is_error) { Err(problems) } else { Ok((setup, problems)) }
}

impl Local {
    pub async fn apply(&self, sources: &Result<Vec<Source>, Refusal>) -> Result<(), Refusal> {
        let sources = sources.as_ref().map_err(Clone::clone)?;
        let (setup, warnings) = parse(sources)?;
        let setup = Arc::new(setup);
        let outcome = self.try_out(&setup).await;
        let mut state = self.state();
        state.candidate = None;
        let outcome = outcome.and_then(|()| self.commit(&mut state, &setup, sources).map_err(|problem| vec![problem]));
        self.refresh(&mut state);
        outcome
            .map_err(|problems| Vec::from_iter(problems.into_iter().map(|problem| setup.manifests.locate(problem))))?;
        warnings.iter().chain(&state.key_problems()).for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }

    /// Says why the files are not in force.
    pub fn refuse(&self, problems: Refusal) {
        problems.iter().for_each(|problem| tracing::error!("{problem}"));
        tracing::warn!("the edit is refused, and the last good configuration keeps serving");
        self.state().problems = problems;
        self.announce();
    }

    async fn try_out(&self, setup: &Arc<Setup>) -> Result<(), Refusal> {
        {
            let mut state = self.state();
            let problems = [busy_ports(setup, &state.setup), conflicts(&state, setup)].concat();
            if !problems.is_empty() {
                return Err(problems);
            }
            state.candidate = Some((setup.clone(), Tried::Nowhere));
        }
        self.probe().await;
        self.await_keys(setup).await?;
        let sidecars = self.state().new_sidecars(setup);
        self.try_on(setup, Tried::OnNewSidecars, sidecars).await?;
        self.try_on(setup, Tried::Everywhere, setup.owners().into_iter().map(|(id, _)| id).collect()).await
    }

    async fn try_on(&self, setup: &Arc<Setup>, tried: Tried, owners: Vec<ObjectId>) -> Result<(), Refusal> {
        let number = {
            let mut state = self.state();
            state.candidate = Some((setup.clone(), tried));
            self.publish(&mut state);
            state.published.number
        };
        let deadline = tokio::time::Instant::now() + LONGEST_TRIAL;
        for id in owners {
            let (name, mut states) = (proxies::name(&id), self.hub.states());
            let answered = states.wait_for(|states| {
                let mut streams = states.values().filter(|stream| stream.proxy == name).peekable();
                (streams.peek().is_some() || setup.is_external(&id))
                    && streams.all(|one| {
                        one.acknowledged >= number
                            || one.rejection.as_ref().is_some_and(|(refused, _)| *refused >= number)
                    })
            });
            if tokio::time::timeout_at(deadline, answered).await.is_err() {
                let remedy = format!("see {}", proxies::log(&self.folder, &name).display());
                return Err(vec![Problem::new("", "its Envoy did not answer in time", remedy).of(&id)]);
            };
            if let Some((_, rejection)) = self.hub.streams(&name).into_iter().find_map(|stream| stream.rejection) {
                let objects = if rejection.objects.is_empty() { vec![id] } else { rejection.objects };
                let problem =
                    Problem::new("", format!("Envoy refuses this: {}", rejection.message), "correct the object");
                return Err(objects.iter().map(|object| problem.clone().of(object)).collect());
            }
        }
        Ok(())
    }

    fn commit(&self, state: &mut State, setup: &Arc<Setup>, sources: &[Source]) -> Result<(), Problem> {
        let manifests = &setup.manifests;
        // The state goes first, so that stored manifests always have one beside them. A refused edit may have been
        // saved just before the disk was full.
        if state.sources != sources || !state.problems.is_empty() {
            state.stored.save(&self.folder)?;
            stored::save_sources(&self.folder, sources)?;
        }
        let before = std::mem::replace(&mut state.setup, setup.clone());
        let stored = self.store(state, |stored, state| {
            for (key, declared) in &manifests.rollouts {
                let known = stored.rollouts.remove(key);
                let mut rollout = declared.clone();
                let generation =
                    known.as_ref().map(|known| known.metadata.generation + i64::from(known.spec != declared.spec));
                (rollout.metadata.generation, rollout.status) =
                    (generation.unwrap_or(1), known.and_then(|known| known.status));
                stored.rollouts.insert(key.clone(), rollout);
            }
            stored.workloads.retain(|key, _| manifests.workloads.contains_key(key));
            for (key, workload) in &manifests.workloads {
                stored.workloads.entry(key.clone()).or_insert_with(|| Ledger::new(&workload.spec, Timestamp::now()));
            }
            stored
                .commands
                .retain(|key, filed| manifests.commands.get(key).is_some_and(|command| command.spec == filed.spec));
            for (key, command) in &manifests.commands {
                let filed = || Filed { spec: command.spec.clone(), since: Timestamp::now(), answered: false };
                stored.commands.entry(key.clone()).or_insert_with(filed);
            }
            follow_workloads(stored, setup, &state.prober);
        });
        if stored.is_err() {
            state.setup = before;
            return stored;
        }
        state.sources = sources.to_vec();
        state.problems.clear();
        state.edition += 1;
        self.announce();
        Ok(())
    }
}

/// Brings each ledger up to date with its StaticWorkload.
pub fn follow_workloads(stored: &mut Stored, setup: &Setup, prober: &Prober) {
    let releases = stored::releases(&stored.rollouts);
    for (key, workload) in &setup.manifests.workloads {
        let release = releases.get(key);
        let members =
            release.and_then(|rollout| rollout.status.as_ref()).into_iter().flat_map(|status| &status.members);
        let named = members.flat_map(|member| [&member.stable, &member.previous, &member.canary]).flatten();
        let (remembered, released) = (Vec::from_iter(named.map(|revision| revision.name.clone())), release.is_some());
        if let Some(ledger) = stored.workloads.get_mut(key) {
            ledger.follow(&workload.spec, released, |spec| prober.ready(spec) > 0);
            ledger.prune(remembered.iter().map(String::as_str));
        }
    }
}

fn busy_ports(wanted: &Setup, serving: &Setup) -> Vec<Problem> {
    let serving = serving.proxies(&[], &mut Vec::new());
    let mut problems = Vec::new();
    for proxy in wanted.proxies(&[], &mut Vec::new()).into_iter().filter(|proxy| !wanted.is_external(&proxy.owner)) {
        for (field, address) in proxy.addresses() {
            let holder = serving.iter().find(|old| old.addresses().iter().any(|(_, held)| overlap(*held, address)));
            if holder.is_some_and(|holder| holder.owner == proxy.owner) {
                continue;
            }
            let Err(error) = TcpListener::bind(address) else { continue };
            let (why, remedy) = match (error.kind(), holder) {
                (std::io::ErrorKind::AddrInUse, Some(holder)) => (
                    format!("the Envoy of {} serves there", holder.owner),
                    "keep the port there, or accept a gap: `laneway down`, then `laneway up`",
                ),
                (std::io::ErrorKind::AddrInUse, None) => {
                    ("the port is in use".to_owned(), "stop what listens there, or choose another port")
                }
                (std::io::ErrorKind::PermissionDenied, _) => (error.to_string(), "choose a port above 1023"),
                _ => (error.to_string(), "give an address of this machine"),
            };
            problems
                .push(Problem::new(field, format!("Envoy cannot listen on {address}: {why}"), remedy).of(&proxy.owner));
        }
    }
    problems
}

/// What is sound in itself, but not with the releases that are under way.
fn conflicts(state: &State, setup: &Setup) -> Vec<Problem> {
    let mut problems = Vec::new();
    let names =
        |rollout: &Rollout| Vec::from_iter(rollout.spec.members().iter().map(|member| member.name().to_string()));
    let busy = |rollout: &&Rollout| rollout.status.as_ref().is_some_and(|status| status.release.is_some());
    let releases = stored::releases(&state.stored.rollouts);
    for (key, rollout) in &setup.manifests.rollouts {
        let is_other = |known: &&Rollout| (&known.kind, names(known)) != (&rollout.kind, names(rollout));
        let moved = state.stored.rollouts.get(key).filter(busy).filter(is_other);
        let holders = names(rollout).into_iter().filter_map(|name| releases.get(&key.sibling(&name)).copied());
        if let Some(other) = moved.or(holders.filter(busy).find(|other| other.key() != *key)) {
            let message = format!("{} is in the middle of releasing {}", other.id(), names(other).join(", "));
            let field = if rollout.spec.is_lane() { "spec.workloadList" } else { "spec.workloadRef" };
            problems.push(
                Problem::new(field, message, "let that release end, or abort it, and save again").of(&rollout.id()),
            );
        }
    }
    problems
}
