//! One Rollout's part of a cluster: what the planner is told of it, and the writes that each action comes down to.
//!
//! Nothing here does any input or output. An action is asked again after each of its writes, until it has none.

mod analysis;
mod budgets;
mod built_in;
mod canary;
mod commands;
mod deployment;
mod generated;
mod hand_over;
mod lane;
mod maintenance;
mod object;
mod obstacles;
mod past;
mod pins;
mod preflight;
mod removal;
mod routes;
mod subsets;
#[cfg(test)]
mod tests;
mod traffic;
mod unsplit;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use deployment::DeploymentView;
use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::Key,
    rollout::MemberSpec,
    selector::Selector,
    status::{Member, ReleaseStatus, Revision, Stage, Version},
    table::RouteTable,
};
use laneway_planner::observed::{Action, Observed, Pods, Workload};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    names,
    store::{IndexKey, Reader},
    write::Write,
};

pub use analysis::template_spec;
pub use deployment::{as_controller, controller_of, is_going, pod_labels};
pub use generated::remove_rest;
pub use object::{ReleaseObject, workloads_of};
pub use obstacles::Obstacle;
pub use past::{SPEC, STABLE_REVISION, STABLE_SET, kept_stable, letting_go};
pub use routes::{RenderedRoute, caller};

/// Whether a Deployment's or a budget's selector takes in pods with these labels.
fn selects_pods(object: &Value, labels: &Labels) -> bool {
    Selector::deserialize(&object["spec"]["selector"]).is_ok_and(|selector| selector.matches(labels))
}

/// A ReplicaSet that has fewer available pods than it wants.
pub struct UnreadyReplicaSet {
    pub member: String,
    pub version: Version,
    pub set: Key,
}

/// A Rollout or lane, its status, and the objects in the store that it concerns.
pub struct ReleaseView<'a> {
    reader: &'a Reader<'a>,
    release_object: &'a ReleaseObject,
    status: &'a ReleaseStatus,
    /// The Deployments that are this Rollout's to release, or to let go of.
    workloads: Vec<DeploymentView>,
    /// For each workload that another release object has, that one's name.
    rivals: BTreeMap<String, String>,
    /// Every step has a table, and all of one hop name the same routes.
    targets: RefCell<Vec<routes::Found>>,
}

impl<'a> ReleaseView<'a> {
    pub fn read(reader: &'a Reader<'a>, release_object: &'a ReleaseObject, status: &'a ReleaseStatus) -> Self {
        let key = &release_object.intent.key;
        let labelled = |kind: &Kind| reader.find(kind, Some(&key.namespace), IndexKey::Managed(key.name.clone()));
        let mut names =
            BTreeSet::from_iter(release_object.intent.members.iter().map(|member| member.name().to_string()));
        names.extend(status.members.iter().map(|member| member.name.clone()));
        names.extend(labelled(&Kind::DEPLOYMENT).iter().map(|deployment| deployment.key().name));
        names.extend(
            labelled(&Kind::CONFIG_MAP).iter().map(|config_map| config_map["data"]["workload"].text().to_owned()),
        );
        let mut view = Self {
            reader,
            release_object,
            status,
            workloads: Vec::new(),
            rivals: BTreeMap::new(),
            targets: RefCell::default(),
        };
        for name in names {
            let workload = DeploymentView::read(reader, key.sibling(&name));
            match view.owner(&workload).filter(|owner| *owner != key.name) {
                None => view.workloads.push(workload),
                Some(other) => _ = view.rivals.insert(name, other),
            }
        }
        view
    }

    /// A Rollout keeps its workload until it lets go. Otherwise the oldest that names it gets it.
    fn owner(&self, workload: &DeploymentView) -> Option<String> {
        let marked = workload.deployment.iter().map(|deployment| &deployment.object).chain(&workload.config_map);
        let mut labelled = marked.filter_map(|object| object.label(names::MANAGED));
        let exists = |name: &&str| self.reader.release(&workload.key.sibling(name)).is_some();
        labelled.find(exists).map(str::to_owned).or_else(|| {
            let naming = self.reader.releases(Some(&workload.key.namespace), IndexKey::For(workload.name().into()));
            let naming = naming.iter().filter(|rollout| workloads_of(rollout).any(|name| name == workload.name()));
            Some(naming.min_by_key(|rollout| rollout["metadata"]["creationTimestamp"].text())?.key().name)
        })
    }

    pub fn observe(&self) -> Observed {
        let observations = self
            .workloads
            .iter()
            .filter_map(|workload| Some((workload.name().to_owned(), self.observe_workload(workload)?)));
        let mut observed = Observed {
            workloads: observations.collect(),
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
        let of = |member: &str, next: fn(&Self, &DeploymentView) -> Option<Write>| next(self, self.workload(member)?);
        Vec::from_iter(match action {
            Action::Route => return self.traffic().writes,
            Action::Scale { member } => of(member, Self::scale),
            Action::HandOver { member } => of(member, Self::hand_over),
            Action::Remove { member } => of(member, Self::remove),
            Action::Maintain { member } => {
                let mut writes = Vec::from_iter(of(member, Self::maintain).into_iter().chain(self.housekeeping()));
                writes.dedup();
                return writes;
            }
            Action::Undo { member } => of(member, Self::undo),
            Action::Measure(probe) => self.start_job(probe),
            Action::Answer { command, answer } => self.answer(command, answer),
            Action::Forget => self.housekeeping().or_else(|| self.release_object.without_finalizer()),
        })
    }

    pub fn unready_sets(&self) -> Vec<UnreadyReplicaSet> {
        let mut short = Vec::new();
        for workload in &self.workloads {
            let own = workload.own.iter().map(|set| (Version::Stable, set));
            let sets = own.chain(workload.canary.iter().map(|set| (Version::Canary, set)));
            for (version, set) in sets.filter(|(_, set)| set.available < set.wanted) {
                short.push(UnreadyReplicaSet { member: workload.name().to_owned(), version, set: set.object.key() });
            }
        }
        short
    }

    /// Whether deleting the release object would leave more behind than labels. At rest it has no finalizer, so that it
    /// holds up no namespace's deletion while Laneway is away.
    pub fn needs_finalizer(&self) -> bool {
        let is_in_use = |workload: &DeploymentView| {
            workload.config_map.is_some()
                || workload.canary.is_some()
                || !workload.supporting_objects.is_empty()
                || workload.deployment.as_ref().is_some_and(deployment::Deployment::is_held)
                || self.has_edits(workload)
        };
        let ReleaseStatus { release, traffic, unsent, .. } = self.status;
        release.is_some() || !traffic.tables.is_empty() || !unsent.is_empty() || self.workloads.iter().any(is_in_use)
    }

    fn tidy_finalizer(&self) -> Option<Write> {
        if self.needs_finalizer() {
            self.release_object.with_finalizer()
        } else {
            self.release_object.without_finalizer().filter(|_| !self.release_object.intent.deleting)
        }
    }

    /// The Deployments that it holds.
    pub fn held(&self) -> Vec<Key> {
        let is_held = |deployment: &&deployment::Deployment| {
            deployment.is_held() && deployment.object.label(names::MANAGED).is_some()
        };
        self.workloads
            .iter()
            .filter_map(|workload| workload.deployment.as_ref())
            .filter(is_held)
            .map(|one| one.object.key())
            .collect()
    }

    /// What no member's own actions see to.
    fn housekeeping(&self) -> Option<Write> {
        let mut strays = self.workloads.iter().filter(|workload| self.member(workload).is_none());
        strays
            .find_map(|workload| self.remove(workload).or_else(|| self.maintain(workload)))
            .or_else(|| self.tidy_commands())
            .or_else(|| self.tidy_jobs())
            .or_else(|| self.tidy_finalizer())
    }

    fn observe_workload(&self, workload: &DeploymentView) -> Option<Workload> {
        let needs_maintenance = self.maintain(workload).or_else(|| self.housekeeping()).is_some();
        let canary = self.canary_pods(workload);
        let Some(deployment) = &workload.deployment else {
            // What a deleted Deployment leaves behind still has to be removed.
            return (needs_maintenance || canary.is_some()).then(|| Workload {
                uid: "gone".to_owned(),
                canary,
                needs_maintenance,
                previous_is_gone: true,
                ..Workload::default()
            });
        };
        let ready = match deployment.paused {
            true => self.retained_set(workload).map_or(0, |set| set.available),
            false => workload.own.iter().map(|set| set.available).sum(),
        };
        let previous = self.own_member(workload).and_then(|member| member.previous.as_ref());
        let is_handing_over = self.stage(workload) == Some(Stage::HandingOver);
        let stable = if is_handing_over { self.handed_over(workload) } else { self.stable(workload) };
        Some(Workload {
            uid: deployment.uid().to_owned(),
            desired: deployment.desired.clone(),
            replicas: deployment.replicas,
            past: self.past(workload, deployment, stable.as_ref()),
            stable,
            stable_pods: Pods { wanted: deployment.replicas, ready },
            canary,
            needs_maintenance,
            rolls: self.rolls(workload),
            cannot_hand_over: self.cannot_hand_over(workload),
            previous_is_gone: previous.is_some_and(|previous| workload.set_of(&previous.name).is_none()),
            fewest_canary_pods: self.fewest_canary_pods(workload),
            stable_trouble: workload.own.iter().find_map(deployment::ReplicaSet::failure),
            canary_trouble: workload.canary.as_ref().and_then(deployment::ReplicaSet::failure),
            faults: None,
        })
    }

    /// What the Deployment's pods run, unless it is a mixture that nobody has vouched for.
    fn stable(&self, workload: &DeploymentView) -> Option<Revision> {
        let deployment = workload.deployment.as_ref()?;
        if let Some(old) = self.being_replaced(workload) {
            return Some(old.revision.clone());
        }
        let revision = if deployment.paused { &self.retained_set(workload)?.revision } else { &deployment.desired };
        let vouched = deployment.paused && self.known_stable(workload) == Some(&revision.name);
        (vouched || workload.active().all(|set| set.revision.name == revision.name)).then(|| revision.clone())
    }

    fn retained_set<'f>(&self, workload: &'f DeploymentView) -> Option<&'f deployment::ReplicaSet> {
        workload.retained_set(self.known_stable(workload))
    }

    fn workload(&self, name: &str) -> Option<&DeploymentView> {
        self.workloads.iter().find(|workload| workload.name() == name)
    }

    /// Of a workload that the spec still names.
    fn spec(&self, workload: &DeploymentView) -> Option<&'a MemberSpec> {
        self.release_object.intent.member(workload.name())
    }

    /// The workload that answers for what a table generates.
    fn owner_of_table(&self, table: &RouteTable) -> Option<&DeploymentView> {
        let only = self.status.members.first().map(|member| member.name.as_str());
        let only = only.or(self.release_object.intent.members.first().map(|member| member.name().as_str()));
        self.workload(table.hop.as_ref().map(|hop| hop.member.as_str()).or(only)?)
    }

    fn owns_table(&self, workload: &DeploymentView, table: &RouteTable) -> bool {
        self.owner_of_table(table).is_some_and(|owner| owner.key == workload.key)
    }

    fn member(&self, workload: &DeploymentView) -> Option<&'a Member> {
        self.status.members.iter().find(|member| member.name == workload.name())
    }

    /// The member, unless it stands for an earlier Deployment of that name.
    fn own_member(&self, workload: &DeploymentView) -> Option<&'a Member> {
        self.member(workload).filter(|member| workload.deployment.as_ref().is_some_and(|one| one.uid() == member.uid))
    }

    /// The stage of the release that this very Deployment is in.
    fn stage(&self, workload: &DeploymentView) -> Option<Stage> {
        self.own_member(workload).and(self.status.release.as_ref()).map(|release| release.stage)
    }
}
