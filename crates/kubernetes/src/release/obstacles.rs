//! Why a Rollout cannot be carried out.

use laneway_api::{
    json::{Json, Labels},
    kind::Kind,
    meta::{Key, ObjectId},
    problem::Problem,
    rollout::MemberSpec,
};
use laneway_planner::{observed::Blocker, stall::StallReason};
use laneway_routers::{Objects, backend_for};
use serde_json::Value;

use super::{
    ReleaseView,
    deployment::{Deployment, DeploymentView, pod_labels},
    pins::opts_out,
};
use crate::{
    cluster::resource,
    edit::{selects, unedited},
    names,
    store::Access,
};

/// A problem that blocks a release. `validate` prints all of them, and the status has the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: StallReason,
    pub problem: Problem,
}

impl Obstacle {
    pub(super) fn new(reason: StallReason, problem: Problem) -> Self {
        Self { reason, problem }
    }

    pub(super) fn absent(field: &str, id: &ObjectId) -> Self {
        Self::new(
            StallReason::NotFound,
            Problem::new(field, format!("there is no {id}"), "add it, or correct the name"),
        )
    }

    pub(super) fn blocker(&self) -> Blocker {
        Blocker { reason: self.reason, message: self.problem.to_string() }
    }
}

pub(super) fn obstacle(
    reason: StallReason,
    field: &str,
    message: impl Into<String>,
    remedy: impl Into<String>,
) -> Obstacle {
    Obstacle::new(reason, Problem::new(field, message, remedy))
}

impl ReleaseView<'_> {
    pub fn obstacles(&self) -> Vec<Obstacle> {
        if !self.release_object.problems.is_empty() {
            return self
                .release_object
                .problems
                .iter()
                .map(|problem| Obstacle::new(StallReason::InvalidSpec, problem.clone()))
                .collect();
        }
        if self.release_object.intent.key.name.len() > names::LONGEST_LABEL {
            return vec![obstacle(
                StallReason::InvalidSpec,
                "metadata.name",
                "the name becomes a label",
                "use at most 63 characters",
            )];
        }
        let mut obstacles = Vec::new();
        for (index, member) in self.release_object.rollout.spec.members().iter().enumerate() {
            let name = member.name().as_str();
            let field = self.release_object.rollout.spec.member_field(index, "workloadRef");
            let workload = match (self.release_object.intent.member(name), self.workload(name)) {
                (None, _) => {
                    return vec![obstacle(
                        StallReason::Unsupported,
                        &field,
                        "a cluster releases Deployments only",
                        "name one",
                    )];
                }
                (Some(_), Some(workload)) => workload,
                (Some(_), None) => {
                    let rival = self
                        .rivals
                        .get(name)
                        .and_then(|rival| self.reader.release(&self.release_object.intent.key.sibling(rival)));
                    let rival = rival.unwrap_or_default();
                    let message =
                        format!("the {} {} releases the Deployment {name}", rival["kind"].text(), rival.key().name);
                    return vec![obstacle(StallReason::WorkloadTaken, &field, message, "keep one of the two")];
                }
            };
            obstacles.extend(match &workload.deployment {
                Some(deployment) => self.workload_obstacles(workload, deployment),
                None => vec![Obstacle::absent(&field, &ObjectId::new(&Kind::DEPLOYMENT.name, &workload.key))],
            });
            obstacles.extend(self.service_obstacles(workload));
        }
        obstacles.extend(self.route_obstacles());
        obstacles.extend(self.lane_obstacles());
        obstacles.extend(self.analysis_obstacles());
        obstacles
    }

    /// Where a field of the workload's is written.
    fn field(&self, workload: &DeploymentView, name: &str) -> String {
        let index =
            self.release_object.intent.members.iter().position(|member| member.name().as_str() == workload.name());
        self.release_object.rollout.spec.member_field(index.unwrap_or(0), name)
    }

    /// A kind that cannot be read, and whether that leaves the release unable to act at all.
    pub(super) fn gap(&self) -> Option<(Blocker, bool)> {
        let webhook = self.reader.get(&Kind::WEBHOOKS, &Key::new("", names::INSTALLATION));
        let tables = self.status.traffic.tables.iter().flat_map(|table| &table.route_refs);
        let mut vital =
            vec![Kind::DEPLOYMENT, Kind::REPLICA_SET, Kind::SERVICE, Kind::CONFIG_MAP, Kind::ENDPOINT_SLICE];
        vital.extend(tables.filter_map(backend_for).map(|backend| backend.kind()));
        let unreadable = self.reader.gaps().into_iter().filter_map(|(kind, access)| {
            let Access::Unreadable(why) = access else { return None };
            let remedy = format!("let the controller list and watch {}", resource(&kind).plural);
            let message = format!("no {kind} can be read: {why}; {remedy}, as the roles of `laneway install` do");
            Some((Blocker { reason: StallReason::Forbidden, message }, vital.contains(&kind)))
        });
        unreadable.max_by_key(|(_, blind)| *blind).or_else(|| {
            let message = "the admission webhook is not registered, so no new template would be held; \
                           apply `laneway install` again";
            webhook.is_none().then(|| (Blocker { reason: StallReason::NoWebhook, message: message.to_owned() }, false))
        })
    }

    fn workload_obstacles(&self, workload: &DeploymentView, deployment: &Deployment) -> Vec<Obstacle> {
        let id = deployment.object.id();
        let spec = &deployment.object["spec"];
        let workload_field = &self.field(workload, "workloadRef");
        let mut obstacles = Vec::new();
        if spec["revisionHistoryLimit"] == 0 {
            let message = format!("{id} has `revisionHistoryLimit: 0`, so it would delete stable on scaling to zero");
            obstacles.push(obstacle(StallReason::Unsupported, workload_field, message, "set it to 1 or more"));
        }
        if deployment.recreates() {
            let message = format!("{id} has `strategy.type: Recreate`, and a release runs two versions at once");
            let remedy = "use `RollingUpdate` if they may, and otherwise delete this Rollout";
            obstacles.push(obstacle(StallReason::Unsupported, workload_field, message, remedy));
        }
        if deployment.paused && !deployment.is_held() && self.stage(workload).is_none() {
            let remedy = format!("resume it: `kubectl rollout resume deployment/{}`", workload.name());
            obstacles.push(obstacle(
                StallReason::PausedByUser,
                workload_field,
                format!("{id} is paused, and not by Laneway"),
                remedy,
            ));
        }
        let is_lost =
            deployment.is_held() && workload.own.is_empty() && self.recreate_stable(workload, deployment).is_none();
        if is_lost && self.status.aborted.is_some() && self.stage(workload).is_none() {
            let message = format!("{id} has lost its stable ReplicaSet, and asks for a revision that was aborted");
            obstacles.push(obstacle(
                StallReason::StableLost,
                workload_field,
                message,
                "give it a good template, which starts at once",
            ));
        }
        let patched = self.canary_metadata(workload).into_iter().flat_map(|patch| patch.labels.keys());
        for label in patched.map(|label| label.as_str()) {
            if deployment.selects_by(label) {
                let message = format!("{id} selects its pods by `{label}`");
                obstacles.push(obstacle(
                    StallReason::Unsupported,
                    &self.field(workload, "patchCanaryMetadata.labels"),
                    message,
                    "use another label",
                ));
            }
        }
        obstacles
    }

    /// The obstacle of a Service that does reach the workload's pods, by a label that their template lacks.
    fn selects_at_run_time(
        &self,
        workload: &DeploymentView,
        service: &Value,
        stable: &Labels,
        field: &str,
    ) -> Option<Obstacle> {
        let label = service["spec"]["selector"].labels().into_keys().find(|name| !stable.contains_key(name))?;
        let pods = self.ready_pods(&service.key().name);
        pods.iter().find(|pod| workload.sets().any(|set| names::is_pod_of(set.name(), pod)))?;
        let message = format!(
            "{} selects by `{label}`, which pods get at run time, so it is not known which of a canary's would serve",
            service.id()
        );
        let remedy = "select by the template's labels and let a readiness probe decide, or leave `trafficRouting` out";
        Some(obstacle(StallReason::SelectorMismatch, field, message, remedy))
    }

    fn service_obstacles(&self, workload: &DeploymentView) -> Vec<Obstacle> {
        let intent = &self.release_object.intent;
        let spec = &self.release_object.rollout.spec;
        let routed = intent.routing.is_some() && self.spec(workload).is_some_and(MemberSpec::is_routed);
        let preview = self.users_preview();
        let service = self.service(self.service_of(workload));
        let workload_field = &self.field(workload, "workloadRef");
        let named = &self.field(workload, "serviceRef");
        let mut obstacles = Vec::new();
        if service.is_none() && (routed || spec.preview_service_ref.is_some() && preview.is_none()) {
            let field = if routed { named } else { "spec.previewServiceRef" };
            obstacles.push(Obstacle::absent(
                field,
                &ObjectId::new(&Kind::SERVICE.name, &intent.key.sibling(self.service_of(workload))),
            ));
        }
        let (Some(deployment), Some(canary)) = (&workload.deployment, self.canary_labels(workload)) else {
            return obstacles;
        };
        let stable =
            pod_labels(self.retained_set(workload).map_or(&deployment.object, |retained_set| &retained_set.object));
        let misses = |service: &Value, field: &str, whose: &str| {
            let message = format!("{} does not select the pods of {whose}", service.id());
            obstacle(StallReason::SelectorMismatch, field, message, "select by labels that every version has")
        };
        if let Some(preview) = preview.filter(|preview| !selects(&unedited(preview), &canary)) {
            obstacles.push(misses(&preview, "spec.previewServiceRef", "the canary"));
        }
        if let Some(service) = service.map(|service| unedited(&service)) {
            let serves = selects(&service, &stable);
            if routed && !serves {
                let at_run_time = self.selects_at_run_time(workload, &service, &stable, named);
                obstacles.push(at_run_time.unwrap_or_else(|| misses(&service, named, "the stable version")));
            } else if serves
                && !selects(&service, &if routed { pod_labels(&deployment.object) } else { canary.clone() })
            {
                obstacles.push(misses(&service, if routed { named } else { workload_field }, "the new version"));
            } else if routed && opts_out(&service) && !self.is_parted_by_subsets(workload, &service) {
                let message =
                    format!("{} asks not to be pinned, so stable's share would reach the canary too", service.id());
                obstacles.push(obstacle(StallReason::Unsupported, named, message, format!("remove `{}`", names::PIN)));
            }
        }
        for service in self.services_to_pin([&stable, &canary]).iter().filter(|_| intent.routing.is_some()) {
            let stranger = self.stranger(workload, service).filter(|_| !self.is_parted_by_subsets(workload, service));
            obstacles.extend(stranger.map(|pod| {
                let message = format!("{} also leads to the pod {pod}, which pinning it would cut off", service.id());
                let remedy = if routed && service.key().name == self.service_of(workload).as_str() {
                    "give this Deployment a Service of its own, or on Istio route to a subset for each Deployment"
                        .to_owned()
                } else {
                    format!(
                        "narrow its selector, or annotate it `{}: \"false\"` to let it reach the canary",
                        names::PIN
                    )
                };
                obstacle(StallReason::SharedService, workload_field, message, remedy)
            }));
        }
        obstacles
    }
}
