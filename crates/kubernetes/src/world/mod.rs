//! One Rollout's part of a cluster: what the planner is told of it, and the writes that each action comes down to.
//!
//! Nothing here does any input or output. An action is asked again after each of its writes, until it has none.

mod analysis;
mod budgets;
mod built_in;
mod canary;
mod commands;
mod fleet;
mod generated;
mod hand_over;
mod lane;
mod obstacles;
mod past;
mod pins;
mod preflight;
mod removal;
mod routes;
mod subject;
mod subsets;
mod tend;
#[cfg(test)]
mod tests;
mod traffic;
mod unsplit;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

pub use analysis::template_spec;
use fleet::Fleet;
pub use fleet::{as_controller, controller_of, is_going, pod_labels};
pub use generated::remove_rest;
use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
    rollout::MemberSpec,
    selector::Selector,
    status::{Member, ReleaseStatus, Revision, Stage, Version},
    table::RouteTable,
};
use laneway_core::observed::{Action, Observed, Pods, Workload};
pub use obstacles::Obstacle;
pub use past::{SPEC, STABLE_REVISION, STABLE_SET, kept_stable, letting_go};
pub use routes::{Laid, caller};
use serde::Deserialize;
use serde_json::Value;
pub use subject::{Subject, workloads_of};

use crate::{
    names,
    store::{Reader, Term},
    write::Write,
};

/// Whether a Deployment's or a budget's selector takes in pods with these labels.
fn selects_pods(object: &Value, labels: &Labels) -> bool {
    Selector::deserialize(&object["spec"]["selector"]).is_ok_and(|selector| selector.matches(labels))
}

/// A ReplicaSet that has fewer available pods than it wants.
pub struct Short {
    pub member: String,
    pub version: Version,
    pub set: Key,
}

pub struct World<'a> {
    reader: &'a Reader<'a>,
    subject: &'a Subject,
    status: &'a ReleaseStatus,
    /// The Deployments that are this Rollout's to release, or to let go of.
    fleets: Vec<Fleet>,
    /// For each workload that another release object has, that one's name.
    rivals: BTreeMap<String, String>,
    /// Every step has a table, and all of one hop name the same routes.
    targets: RefCell<Vec<routes::Found>>,
}

impl<'a> World<'a> {
    pub fn read(reader: &'a Reader<'a>, subject: &'a Subject, status: &'a ReleaseStatus) -> Self {
        let key = &subject.intent.key;
        let labelled = |kind: &Kind| reader.find(kind, Some(&key.namespace), Term::Managed(key.name.clone()));
        let mut names = BTreeSet::from_iter(subject.intent.members.iter().map(|member| member.name().to_string()));
        names.extend(status.members.iter().map(|member| member.name.clone()));
        names.extend(labelled(&Kind::DEPLOYMENT).iter().map(|deployment| deployment.key().name));
        names.extend(labelled(&Kind::CONFIG_MAP).iter().map(|anchor| anchor["data"]["workload"].text().to_owned()));
        let (fleets, rivals, targets) = Default::default();
        let mut world = Self { reader, subject, status, fleets, rivals, targets };
        for name in names {
            let fleet = Fleet::read(reader, key.sibling(&name));
            match world.owner(&fleet).filter(|owner| *owner != key.name) {
                None => world.fleets.push(fleet),
                Some(other) => _ = world.rivals.insert(name, other),
            }
        }
        world
    }

    /// A Rollout keeps its workload until it lets go. Otherwise the oldest that names it gets it.
    fn owner(&self, fleet: &Fleet) -> Option<String> {
        let marked = fleet.deployment.iter().map(|deployment| &deployment.object).chain(&fleet.anchor);
        let mut labelled = marked.filter_map(|object| object.label(names::MANAGED));
        let exists = |name: &&str| self.reader.release(&fleet.key.sibling(name)).is_some();
        labelled.find(exists).map(str::to_owned).or_else(|| {
            let naming = self.reader.releases(Some(&fleet.key.namespace), Term::For(fleet.name().into()));
            let naming = naming.iter().filter(|rollout| workloads_of(rollout).any(|name| name == fleet.name()));
            Some(naming.min_by_key(|rollout| rollout["metadata"]["creationTimestamp"].text())?.key().name)
        })
    }

    pub fn observe(&self) -> Observed {
        let workloads = self.fleets.iter().filter_map(|fleet| Some((fleet.name().to_owned(), self.workload(fleet)?)));
        let mut observed = Observed {
            workloads: workloads.collect(),
            routes: self.traffic().state,
            commands: self.commands(),
            measurements: self.job_results(),
            ahead: self.lane_ahead(),
            warnings: self.unstripped().iter().chain(&self.unsplit()).map(ToString::to_string).collect(),
            blocker: self.obstacles().first().map(Obstacle::blocker),
            ..Observed::default()
        };
        if let Some((blocker, blind)) = self.gap() {
            (observed.blocker, observed.blind) = (Some(blocker), blind);
        }
        observed
    }

    /// The next writes, which do not depend on each other.
    pub fn writes(&self, action: &Action) -> Vec<Write> {
        let of = |member: &str, next: fn(&Self, &Fleet) -> Option<Write>| next(self, self.fleet(member)?);
        Vec::from_iter(match action {
            Action::Route => return self.traffic().writes,
            Action::Scale { member } => of(member, Self::scale),
            Action::HandOver { member } => of(member, Self::hand_over),
            Action::Remove { member } => of(member, Self::remove),
            Action::Tend { member } => {
                let mut writes = Vec::from_iter(of(member, Self::tend).into_iter().chain(self.chores()));
                writes.dedup();
                return writes;
            }
            Action::Undo { member } => of(member, Self::undo),
            Action::Measure(probe) => self.start_job(probe),
            Action::Answer { command, answer } => self.answer(command, answer),
            Action::Forget => self.chores().or_else(|| self.subject.without_finalizer()),
        })
    }

    pub fn short_sets(&self) -> Vec<Short> {
        let mut short = Vec::new();
        for fleet in &self.fleets {
            let own = fleet.own.iter().map(|set| (Version::Stable, set));
            let sets = own.chain(fleet.canary.iter().map(|set| (Version::Canary, set)));
            for (version, set) in sets.filter(|(_, set)| set.available < set.wanted) {
                short.push(Short { member: fleet.name().to_owned(), version, set: set.object.key() });
            }
        }
        short
    }

    /// Whether deleting the release object would leave more behind than labels. At rest it has no finalizer, so that it
    /// holds up no namespace's deletion while Laneway is away.
    pub fn needs_finalizer(&self) -> bool {
        let is_in_use = |fleet: &Fleet| {
            fleet.anchor.is_some()
                || fleet.canary.is_some()
                || !fleet.companions.is_empty()
                || fleet.deployment.as_ref().is_some_and(fleet::Deployment::is_held)
                || self.has_edits(fleet)
        };
        let ReleaseStatus { release, traffic, unsent, .. } = self.status;
        release.is_some() || !traffic.tables.is_empty() || !unsent.is_empty() || self.fleets.iter().any(is_in_use)
    }

    fn tidy_finalizer(&self) -> Option<Write> {
        if self.needs_finalizer() {
            self.subject.with_finalizer()
        } else {
            self.subject.without_finalizer().filter(|_| !self.subject.intent.deleting)
        }
    }

    /// The Deployments that it holds.
    pub fn held(&self) -> Vec<Key> {
        let is_held =
            |deployment: &&fleet::Deployment| deployment.is_held() && deployment.object.label(names::MANAGED).is_some();
        self.fleets
            .iter()
            .filter_map(|fleet| fleet.deployment.as_ref())
            .filter(is_held)
            .map(|one| one.object.key())
            .collect()
    }

    /// What no member's own actions see to.
    fn chores(&self) -> Option<Write> {
        let mut strays = self.fleets.iter().filter(|fleet| self.member(fleet).is_none());
        strays
            .find_map(|fleet| self.remove(fleet).or_else(|| self.tend(fleet)))
            .or_else(|| self.tidy_commands())
            .or_else(|| self.tidy_jobs())
            .or_else(|| self.tidy_finalizer())
    }

    fn workload(&self, fleet: &Fleet) -> Option<Workload> {
        let untended = self.tend(fleet).or_else(|| self.chores()).is_some();
        let canary = self.canary_pods(fleet);
        let Some(deployment) = &fleet.deployment else {
            // What a deleted Deployment leaves behind still has to be removed.
            return (untended || canary.is_some()).then(|| Workload {
                uid: "gone".to_owned(),
                canary,
                untended,
                previous_is_gone: true,
                ..Workload::default()
            });
        };
        let ready = match deployment.paused {
            true => self.keeper(fleet).map_or(0, |keeper| keeper.available),
            false => fleet.own.iter().map(|set| set.available).sum(),
        };
        let previous = self.own_member(fleet).and_then(|member| member.previous.as_ref());
        let is_handing_over = self.stage(fleet) == Some(Stage::HandingOver);
        let stable = if is_handing_over { self.handed_over(fleet) } else { self.stable(fleet) };
        Some(Workload {
            uid: deployment.uid().to_owned(),
            desired: deployment.desired.clone(),
            replicas: deployment.replicas,
            past: self.past(fleet, deployment, stable.as_ref()),
            stable,
            stable_pods: Pods { wanted: deployment.replicas, ready },
            canary,
            untended,
            rolls: self.rolls(fleet),
            cannot_hand_over: self.cannot_hand_over(fleet),
            previous_is_gone: previous.is_some_and(|previous| fleet.set_of(&previous.name).is_none()),
            fewest_canary_pods: self.fewest_canary_pods(fleet),
            stable_trouble: fleet.own.iter().find_map(fleet::Set::failure),
            canary_trouble: fleet.canary.as_ref().and_then(fleet::Set::failure),
            faults: None,
        })
    }

    /// What the Deployment's pods run, unless it is a mixture that nobody has vouched for.
    fn stable(&self, fleet: &Fleet) -> Option<Revision> {
        let deployment = fleet.deployment.as_ref()?;
        if let Some(old) = self.being_replaced(fleet) {
            return Some(old.revision.clone());
        }
        let revision = if deployment.paused { &self.keeper(fleet)?.revision } else { &deployment.desired };
        let vouched = deployment.paused && self.known_stable(fleet) == Some(&revision.name);
        (vouched || fleet.active().all(|set| set.revision.name == revision.name)).then(|| revision.clone())
    }

    fn keeper<'f>(&self, fleet: &'f Fleet) -> Option<&'f fleet::Set> {
        fleet.keeper(self.known_stable(fleet))
    }

    fn fleet(&self, name: &str) -> Option<&Fleet> {
        self.fleets.iter().find(|fleet| fleet.name() == name)
    }

    /// Of a workload that the spec still names.
    fn spec(&self, fleet: &Fleet) -> Option<&'a MemberSpec> {
        self.subject.intent.member(fleet.name())
    }

    /// The workload that answers for what a table generates.
    fn keeper_of(&self, table: &RouteTable) -> Option<&Fleet> {
        let only = self.status.members.first().map(|member| member.name.as_str());
        let only = only.or(self.subject.intent.members.first().map(|member| member.name().as_str()));
        self.fleet(table.hop.as_ref().map(|hop| hop.member.as_str()).or(only)?)
    }

    fn keeps(&self, fleet: &Fleet, table: &RouteTable) -> bool {
        self.keeper_of(table).is_some_and(|keeper| keeper.key == fleet.key)
    }

    fn member(&self, fleet: &Fleet) -> Option<&'a Member> {
        self.status.members.iter().find(|member| member.name == fleet.name())
    }

    /// The member, unless it stands for an earlier Deployment of that name.
    fn own_member(&self, fleet: &Fleet) -> Option<&'a Member> {
        self.member(fleet).filter(|member| fleet.deployment.as_ref().is_some_and(|one| one.uid() == member.uid))
    }

    /// The stage of the release that this very Deployment is in.
    fn stage(&self, fleet: &Fleet) -> Option<Stage> {
        self.own_member(fleet).and(self.status.release.as_ref()).map(|release| release.stage)
    }
}
