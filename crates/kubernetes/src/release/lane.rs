//! What only a lane needs of a cluster.

use laneway_api::{json::Json, kind::Kind, meta::ObjectId, problem::Problem, table::RouteTable};
use laneway_planner::{
    lane::{ahead, shared_tag, unrouted},
    stall::StallReason,
};
use laneway_routers::{Objects, unguarded};
use serde_json::Value;

use super::{
    Obstacle, ReleaseObject, ReleaseView, canary::service_like, deployment::DeploymentView, obstacles::obstacle,
};
use crate::{built_in::may_call, edit::unedited, names, store::IndexKey};

impl ReleaseView<'_> {
    /// Whether the member is being released, or will be. Without a status, each is taken to be.
    pub(super) fn has_changed(&self, name: &str) -> bool {
        let Some(member) = self.status.members.iter().find(|member| member.name == name) else { return true };
        let desired =
            self.workload(name).and_then(|workload| workload.deployment.as_ref()).map(|one| &one.desired.name);
        match self.status.release {
            Some(_) => !self.status.leaves_out(name),
            None => desired != member.stable.as_ref().map(|stable| &stable.name),
        }
    }

    /// What the Service that takes the table's share is named after.
    pub(super) fn revision_at(&self, workload: &DeploymentView, table: &RouteTable) -> Option<&str> {
        match table.entry().filter(|hop| hop.unchanged) {
            Some(_) => Some(&self.status.release.as_ref()?.revision),
            None => Some(&self.canary_revision(workload)?.name),
        }
    }

    /// Other routers tag by backend. So an entry without a canary gets a second Service, with the same pods.
    /// It comes with the name of the first.
    pub(super) fn entrance(&self, workload: &DeploymentView) -> Option<(Value, String)> {
        let table = self.status.traffic.tables.iter().find(|table| table.entry().is_some_and(|hop| hop.unchanged))?;
        let model = self
            .service(&table.service)
            .filter(|_| self.owns_table(workload, table) && !self.targets(table).is_empty())?;
        let name = names::canary_service(&table.service, self.revision_at(workload, table)?);
        Some((service_like(&model, &name, model["spec"]["selector"].clone()), model.key().name))
    }

    pub(super) fn lane_obstacles(&self) -> Vec<Obstacle> {
        let intent = &self.release_object.intent;
        let own = &self.release_object.object;
        let Some((_, entry)) = self.tables_after(0).into_iter().find(|(_, table)| table.entry().is_some()) else {
            return Vec::new();
        };
        let namespace = Some(intent.key.namespace.as_str());
        let age = |one: &Value| (one["metadata"]["creationTimestamp"].to_string(), one.key());
        let earlier = self.reader.list(&Kind::LANE, namespace).into_iter().filter(|other| age(other) < age(own));
        let earlier = Vec::from_iter(earlier.filter_map(ReleaseObject::read).map(|other| other.rollout));
        let mut obstacles =
            Vec::from_iter(shared_tag(intent, &earlier).map(|one| Obstacle::new(StallReason::TagTaken, one)));
        let is_outside = intent.members.iter().all(|member| *member.service() != entry.service);
        if is_outside && self.service(&entry.service).is_none() {
            let id = ObjectId::new(&Kind::SERVICE.name, &intent.key.sibling(&entry.service));
            obstacles.push(Obstacle::absent("spec.trafficRouting.serviceRef", &id));
        }
        if is_outside && !self.targets(&entry).is_empty() {
            let others = self.reader.releases(namespace, IndexKey::Splitting(entry.service.to_string())).into_iter();
            obstacles.extend(others.filter(|other| other.key() != intent.key).take(1).map(|other| {
                let message = format!(
                    "the {} splits {} too, and only Laneway's own router can serve both",
                    other.id(),
                    entry.service
                );
                obstacle(
                    StallReason::EntryTaken,
                    "spec.trafficRouting.serviceRef",
                    message,
                    "enter the lane at a Service of its own",
                )
            }));
        }
        if self.workloads.iter().all(|workload| workload.deployment.is_some()) {
            let unreached = unrouted(&self.release_object.rollout, |service| may_call(self.reader, service));
            obstacles.extend(unreached.into_iter().map(|problem| Obstacle::new(StallReason::NotRouted, problem)));
        }
        obstacles
    }

    pub(super) fn lane_ahead(&self) -> Option<String> {
        let key = Some(&self.release_object.intent.key).filter(|_| self.status.traffic.is_lane())?;
        let others = self.reader.find(
            &Kind::LANE,
            Some(&key.namespace),
            IndexKey::Splitting(self.release_object.intent.service.to_string()),
        );
        ahead(
            key,
            &self.status.traffic,
            &Vec::from_iter(others.into_iter().filter_map(ReleaseObject::read).map(ReleaseObject::with_status)),
        )
    }

    /// The entries at which a client could tag its own requests.
    pub(super) fn unstripped(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for (_, table) in self.release_object.intent.lane.iter().flat_map(|_| self.tables_after(0)) {
            let Some((workload, hop)) = self.owner_of_table(&table).zip(table.entry()) else { continue };
            for target in self.targets(&table) {
                let Ok(route) = self.route(workload, &table, &target) else { continue };
                let split = self.split(workload, &table, &target, &route);
                let gap = unguarded(target.backend, &split, &unedited(&route), self.reader);
                warnings.extend(gap.map(|gap| {
                    let message = format!("a client's own {} {gap}, so a client can enter the lane half-way", hop.tag);
                    Problem::new(&target.field, message, "remove that header before it gets there")
                }));
            }
        }
        warnings
    }
}
