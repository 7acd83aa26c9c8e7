//! What a release's checks need of a cluster: templates, variables and Jobs.

use laneway_api::{
    check::{AnalysisTemplate, TemplateSpec, job_spec},
    decode::decode,
    evidence::Finding,
    json::Json,
    kind::Kind,
    pattern::escape,
    share::Share,
    status::Stage,
    variables::Variables,
};
use laneway_manifest::as_declared;
use laneway_planner::{
    checks::{self, Measurement, Measurements, Probe, Probed, Resolved},
    intent::Intent,
    stall::StallReason,
};
use laneway_routers::{Dialect, Objects};
use serde_json::{Value, json};

use super::{
    Obstacle, ReleaseView,
    deployment::{DeploymentView, is_going},
    obstacles::obstacle,
};
use crate::{names, store::IndexKey, write::Write};

const JOB_SECONDS: u32 = 600;

pub fn template_spec(object: Value) -> Option<TemplateSpec> {
    decode::<AnalysisTemplate>(&as_declared(object)).ok().map(|template| template.spec)
}

/// A Job's name ends in its probe's id and serial.
fn probe_of(job: &Value) -> Option<(String, u32)> {
    let mut parts = job["metadata"]["name"].text().rsplit('-');
    let serial = parts.next()?.parse().ok()?;
    Some((parts.next()?.to_owned(), serial))
}

impl ReleaseView<'_> {
    pub fn checks(&self) -> Resolved {
        let template = |name: &str| {
            template_spec(self.reader.get(&Kind::TEMPLATE, &self.release_object.intent.key.sibling(name))?)
        };
        checks::resolve(&self.release_object.rollout, template)
    }

    /// The spec's, with what the cluster adds to it.
    pub fn intent(&self) -> Intent {
        let uncounted = self.uncounted();
        let counts_itself = self.uses_built_in();
        let finest_weight = if self.status.release.is_some() { self.finest_weight() } else { Share::NONE };
        Intent {
            checks: self.checks().checks,
            counts_itself,
            uncounted,
            finest_weight,
            ..self.release_object.intent.clone()
        }
    }

    /// The coarsest step of any router at which the traffic is split.
    fn finest_weight(&self) -> Share {
        let mut finest = Share::NONE;
        for table in self.status.traffic.tables.iter().filter(|table| !table.is_inner()) {
            let Some(workload) = self.owner_of_table(table) else { continue };
            for target in self.targets(table) {
                let Ok(route) = self.route(workload, table, &target) else { continue };
                let routers = self.routers(workload, &target, &route).0;
                let dialects = target.backend.dialects().iter().filter(|dialect| routers.contains(&dialect.router));
                finest = dialects.map(Dialect::finest_reliable).fold(finest, Share::max);
            }
        }
        finest
    }

    /// Each member whose pods are judged, with the canary's ReplicaSet and stable's.
    pub fn judged_sets(&self) -> Vec<(&str, Option<&Value>, Option<&Value>)> {
        let intent = &self.release_object.intent;
        let is_analysed = (0..=intent.steps.len()).any(|step| intent.is_analysed(step));
        let is_judged = |workload: &&DeploymentView| {
            let may_abort = self.stage(workload).is_some_and(|stage| stage <= Stage::Promoting);
            is_analysed && may_abort && self.canary_revision(workload).is_some()
        };
        let sets = self
            .workloads
            .iter()
            .filter(is_judged)
            .map(|workload| (workload, workload.canary.as_ref(), self.stable_set(workload)));
        sets.map(|(workload, canary, stable)| {
            (workload.name(), canary.map(|set| &set.object), stable.map(|set| &set.object))
        })
        .collect()
    }

    pub(super) fn analysis_obstacles(&self) -> Vec<Obstacle> {
        let (intent, Resolved { missing, problems, .. }) = (&self.release_object.intent, self.checks());
        let missing = missing.into_iter().map(|problem| Obstacle::new(StallReason::NotFound, problem));
        let mut obstacles = Vec::from_iter(
            missing.chain(problems.into_iter().map(|problem| Obstacle::new(StallReason::InvalidSpec, problem))),
        );
        for (_, field, analysis) in &checks::analyses(&self.release_object.rollout) {
            if intent.routing.is_none() && analysis.source().is_some_and(|source| source.preset.is_some()) {
                let message = "without `trafficRouting`, both versions are one Service to a router";
                obstacles.push(obstacle(
                    StallReason::Unsupported,
                    &format!("{field}.compare.prometheus.preset"),
                    message,
                    "give `queries` that go by pods",
                ));
            }
        }
        obstacles
    }

    pub fn variables(&self, probe: &Probe) -> Variables {
        let intent = &self.release_object.intent;
        let workload = probe.member(self.status).and_then(|member| self.workload(&member.name));
        let called = workload.map_or(&intent.service, |workload| self.service_of(workload));
        let ports = self.service(called).unwrap_or_default()["spec"]["ports"].take();
        let ports = ports
            .items()
            .iter()
            .flat_map(|port| port["name"].as_str().map(str::to_owned).into_iter().chain([port["port"].to_string()]));
        let own = [
            ("rollout.name", intent.key.name.clone()),
            ("rollout.namespace", intent.key.namespace.clone()),
            ("service.ports", Vec::from_iter(ports).join("|")),
        ];
        let mut variables = Variables(own.map(|(name, value)| (name.to_owned(), value)).into());
        if let Some((workload, member)) = workload.and_then(|workload| Some((workload, self.own_member(workload)?))) {
            let hash = self.canary_hash(workload).unwrap_or_default();
            let stable = self
                .retained_set(workload)
                .map(|set| (set.name().to_owned(), set.hash().to_owned()))
                .unwrap_or_default();
            let versions = [
                ("stable", &member.stable, stable),
                ("canary", &member.canary, (names::canary_set(workload.name(), &hash), hash)),
            ];
            for (version, revision, (set, hash)) in versions {
                let (revision, image) =
                    revision.as_ref().map(|one| (one.name.clone(), one.images.first().cloned())).unwrap_or_default();
                let apart = version == "canary" && intent.routing.is_some();
                let service = if apart { names::canary_service(called, &revision) } else { called.to_string() };
                let pods = format!("{}[a-z0-9]{{5}}", escape(&names::pod_prefix(&set)));
                let values = [
                    ("service", service),
                    ("revision", revision),
                    ("hash", hash),
                    ("image", image.unwrap_or_default()),
                    ("pods", pods),
                ];
                variables.0.extend(values.map(|(field, value)| (format!("{version}.{field}"), value)));
            }
        }
        variables
    }

    fn jobs(&self) -> Vec<Value> {
        let of = |name: &str| {
            self.reader
                .glance(
                    &Kind::JOB,
                    Some(&self.release_object.intent.key.namespace),
                    IndexKey::OwnedBy(names::config_map(name)),
                )
                .1
        };
        self.workloads.iter().flat_map(|workload| of(workload.name())).filter(|job| !is_going(job)).collect()
    }

    pub(super) fn job_results(&self) -> Measurements {
        let result = |job: &Value| {
            let holds = |name: &str| {
                job["status"]["conditions"].items().iter().find(|one| one["type"] == name && one["status"] == "True")
            };
            let failed = holds("Failed").map(|failed| {
                Measurement::new(Finding::Breach, format!("its Job failed ({})", failed["reason"].text()))
            });
            failed.or(holds("Complete").map(|_| Measurement::new(Finding::Pass, "its Job succeeded")))
        };
        let mut results = Vec::from_iter(
            self.jobs().iter().filter_map(|job| probe_of(job).map(|(id, serial)| (id, (serial, result(job))))),
        );
        results.sort_by_key(|(_, (serial, _))| *serial);
        results.into_iter().collect()
    }

    pub(super) fn start_job(&self, probe: &Probe) -> Option<Write> {
        let Probed::Check { planned, .. } = &probe.subject else { return None };
        let workload = self.workload(&probe.member(self.status)?.name)?;
        let mut spec =
            job_spec(planned.check.job.as_ref()?, &self.variables(probe).with_arguments(&planned.arguments)).ok()?;
        for (field, default) in [("backoffLimit", 0), ("activeDeadlineSeconds", JOB_SECONDS)] {
            let given = spec.remove(&[field]);
            spec.put(&[field], given.unwrap_or(default.into()));
        }
        // A pod that is evicted says nothing of the canary, so another takes its place. Kubernetes has such a rule
        // only for pods that are never restarted, so each retry within `backoffLimit` gets a new pod.
        spec.put(&["template", "spec", "restartPolicy"], "Never");
        let evicted = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        let given = spec["podFailurePolicy"]["rules"].items().iter().cloned();
        spec.put(&["podFailurePolicy", "rules"], Vec::from_iter([evicted].into_iter().chain(given)));
        // Its result must still be there when it is read.
        spec.remove(&["ttlSecondsAfterFinished"]);
        let name = names::job(&planned.check.name, &probe.id, probe.serial);
        let job = json!({"apiVersion": "batch/v1", "kind": Kind::JOB.name, "metadata": {"name": name}, "spec": spec});
        self.jobs().iter().all(|job| job.key().name != name).then(|| self.create(workload, job))
    }

    /// A Job goes once its result is recorded, or is no longer wanted.
    pub(super) fn tidy_jobs(&self) -> Option<Write> {
        let states = || self.status.release.iter().flat_map(|release| &release.checks);
        let is_awaited = |job: &Value| {
            probe_of(job).is_some_and(|(id, serial)| states().any(|state| state.id == id && state.taken <= serial))
        };
        self.jobs().iter().find(|job| !is_awaited(job)).map(Write::delete)
    }
}
