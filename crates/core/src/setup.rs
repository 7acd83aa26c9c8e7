//! A whole set of manifests, checked against each other. `validate`, `explain` and `up` all start here.

use std::collections::BTreeMap;

use laneway_api::{
    manifest::{Manifests, Source},
    meta::{Key, ObjectId},
    problem::Problem,
    rollout::{self, CanaryScale, Replicas, Rollout, Step},
    route,
    share::Share,
    table::Entry,
    workload,
};

use crate::{
    checks,
    intent::Intent,
    layout::Layout,
    proxy::{Overlay, Topology, missing},
};

#[derive(Clone, Default)]
pub struct Setup {
    pub manifests: Manifests,
    pub topology: Topology,
}

impl Setup {
    /// The problems come in the order of their files and lines. With an error among them, the set-up is not whole.
    pub fn read(sources: &[Source]) -> (Self, Vec<Problem>) {
        Self::read_with(sources, |_, _| {
            vec![Problem::new("spec.workloadRef", "local mode cannot release a Deployment", "name a StaticWorkload")]
        })
    }

    /// The same, where `on_cluster` checks each Rollout that is meant for a cluster.
    pub fn read_with(
        sources: &[Source],
        mut on_cluster: impl FnMut(&Manifests, &Rollout) -> Vec<Problem>,
    ) -> (Self, Vec<Problem>) {
        let (manifests, mut problems) = Manifests::read(sources);
        // What seems to be missing may be in a file that could not be parsed.
        if problems.iter().any(|problem| problem.object.is_none()) {
            return (Self::default(), problems);
        }
        let topology = Topology::read(&manifests, &mut problems);
        let setup = Self { manifests, topology };
        let mut claims = Claims::default();
        for rollout in setup.manifests.rollouts.values() {
            let faulty = |problem: &Problem| problem.is_error() && problem.object == Some(rollout.id());
            let found = match setup.is_local(rollout) {
                true => setup.check_rollout(rollout, &mut claims, &problems),
                false if problems.iter().any(faulty) => Vec::new(),
                false => on_cluster(&setup.manifests, rollout),
            };
            problems.extend(found.into_iter().map(|problem| problem.of(&rollout.id())));
        }
        for command in setup.manifests.commands.values() {
            let target = ObjectId::new(rollout::KIND, &command.key().sibling(&command.spec.target_ref.name));
            if !setup.manifests.has(&target) {
                problems.push(missing(&setup.manifests, &target).under("spec.targetRef").of(&command.id()));
            }
        }
        let mut problems: Vec<Problem> = problems.into_iter().map(|problem| setup.manifests.locate(problem)).collect();
        problems.sort();
        problems.dedup();
        (setup, problems)
    }

    /// A reference without a kind means a StaticWorkload in files that have one or a Gateway of the built-in router.
    pub fn is_local(&self, rollout: &Rollout) -> bool {
        match &rollout.spec.workload_ref.kind {
            Some(kind) => kind == workload::KIND,
            None => {
                self.manifests.ids().any(|id| id.kind == workload::KIND) || self.topology.gateways().next().is_some()
            }
        }
    }

    /// The table of every release after `step` of its steps, or all that it has.
    pub fn overlays_after(&self, step: usize) -> Vec<Overlay> {
        let overlay = |rollout: &Rollout| {
            let intent = Intent::of(rollout);
            Some(Overlay { release: rollout.id(), table: Layout::after(&intent.steps, step).table(&intent, "", &[])? })
        };
        self.manifests.rollouts.values().filter(|rollout| self.is_local(rollout)).filter_map(overlay).collect()
    }

    fn check_rollout(&self, rollout: &Rollout, claims: &mut Claims, known: &[Problem]) -> Vec<Problem> {
        let (key, spec) = (rollout.key(), &rollout.spec);
        let mut problems = Vec::new();
        let faulty = |id: &ObjectId, field: &str| {
            known.iter().any(|problem| {
                problem.is_error() && problem.object.as_ref() == Some(id) && problem.field.starts_with(field)
            })
        };
        if faulty(&rollout.id(), "spec.workloadRef") || faulty(&rollout.id(), "spec.trafficRouting.routeRefs") {
            return problems;
        }
        let workload = ObjectId::new(workload::KIND, &key.sibling(&spec.workload_ref.name));
        if !self.manifests.has(&workload) {
            return vec![missing(&self.manifests, &workload).under("spec.workloadRef")];
        }
        if let Some(other) = claims.workloads.insert(workload.key.clone(), key.clone()) {
            problems.push(Problem::new(
                "spec.workloadRef",
                format!("the Rollout {other} releases {workload} too"),
                "keep one of them",
            ));
        }
        if *spec.service() != spec.workload_ref.name {
            let message = "a StaticWorkload stands for the Service of its own name";
            problems.push(Problem::new("spec.trafficRouting.serviceRef", message, "leave it out"));
        }
        let for_clusters = [
            ("previewServiceRef", spec.preview_service_ref.is_some()),
            ("promotion", spec.promotion.is_some()),
            ("patchCanaryMetadata", spec.patch_canary_metadata.is_some()),
            ("trafficRouting.router", spec.traffic_routing.as_ref().is_some_and(|routing| routing.router.is_some())),
        ];
        for (field, _) in for_clusters.into_iter().filter(|(_, given)| *given) {
            problems.push(Problem::new(format!("spec.{field}"), "this applies to Deployments only", "remove it"));
        }
        problems.extend(for_other_routers(rollout));
        problems.extend(self.check_analyses(rollout));
        let intent = Intent::of(rollout);
        let Some(table) = Layout::default().table(&intent, "", &[]) else {
            let message = "a StaticWorkload cannot be scaled, so only a router can split its traffic";
            problems.push(Problem::new("spec", message, "add `trafficRouting` with the routes that lead to it"));
            return problems;
        };
        let overlay = Overlay { release: rollout.id(), table };
        let mut routes_are_sound = true;
        for (index, reference) in overlay.table.route_refs.iter().enumerate() {
            let (field, id) = (format!("spec.trafficRouting.routeRefs[{index}]"), overlay.route(reference));
            let rules = self.topology.rules_through(&overlay, reference);
            routes_are_sound &= !rules.is_empty() && !faulty(&id, "");
            if ![route::HTTP, route::GRPC].contains(&id.kind.as_str()) {
                let message = format!("the built-in router reads no {}", id.kind);
                problems.push(Problem::new(format!("{field}.kind"), message, "use HTTPRoute or GRPCRoute"));
            } else if !self.manifests.has(&id) {
                problems.push(missing(&self.manifests, &id).under(&field));
            } else if faulty(&id, "") {
                continue;
            } else if !self.topology.has_route(&id) {
                problems.push(Problem::new(
                    &field,
                    format!("{id} is not on a Gateway of the class `laneway`"),
                    "attach it to one",
                ));
            } else if rules.is_empty() {
                let named = reference.section_name.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
                let message = format!("no rule{named} of {id} leads to {}", intent.service);
                problems.push(Problem::new(&field, message, "add it to a rule's `backendRefs`, or name another route"));
            }
            for rule in rules {
                let other = claims.rules.insert(rule, (key.clone(), intent.is_sticky()));
                if let Some((other, _)) = other.filter(|(other, sticky)| *other != key && *sticky && intent.is_sticky())
                {
                    let message = format!("the Rollout {other} is sticky on the same rule, which has one hash");
                    problems.push(Problem::new(&field, message, "give each Service a rule of its own"));
                }
            }
        }
        if routes_are_sound {
            problems.extend(self.check_entries(rollout, &intent, &overlay));
        }
        let listed =
            self.manifests.workloads.get(&workload.key).map_or(usize::MAX, |workload| workload.spec.endpoints.len());
        for (index, step) in spec.steps.iter().enumerate() {
            if matches!(step, Step::SetCanaryScale(CanaryScale { replicas: Replicas::Count(count) }) if *count as usize > listed)
            {
                let message = format!("the canary never outgrows its workload, which has {listed} endpoints");
                problems.push(Problem::new(spec.step_field(index), message, "ask for fewer").warning());
            }
        }
        problems
    }

    pub fn checks(&self, rollout: &Rollout) -> checks::Resolved {
        checks::resolve(rollout, |name| Some(self.manifests.templates.get(&rollout.key().sibling(name))?.spec.clone()))
    }

    fn check_analyses(&self, rollout: &Rollout) -> Vec<Problem> {
        let checks::Resolved { checks, missing, problems } = self.checks(rollout);
        let jobs = checks.iter().filter(|planned| planned.check.job.is_some());
        let jobs = jobs.map(|planned| {
            Problem::new(
                "spec",
                format!("the check {} is a Job, which needs a cluster", planned.name),
                "use a `webhook`",
            )
        });
        let presets = checks::analyses(rollout)
            .into_iter()
            .filter(|(.., analysis)| analysis.source().is_some_and(|source| source.preset.is_some()));
        let presets = presets.map(|(_, field, _)| {
            Problem::new(
                format!("{field}.compare.prometheus.preset"),
                "the presets go by a cluster's Services",
                "give `queries`, or no source",
            )
        });
        missing.into_iter().chain(problems).chain(jobs).chain(presets).collect()
    }

    /// Tries each route that the release will ever set, so that none is refused once traffic has moved.
    fn check_entries(&self, rollout: &Rollout, intent: &Intent, empty: &Overlay) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (field, entry) in entries_of(rollout, intent) {
            let managed = intent.managed_routes().iter().position(|route| Some(&route.name) == entry.name.as_ref());
            let mut overlay = empty.clone();
            overlay.table.entries = vec![entry];
            match self.topology.try_overlay(&overlay) {
                Ok(true) => {}
                Ok(false) => {
                    let message = "this route can never match, because its conditions exclude those of every rule";
                    problems.push(Problem::new(field, message, "widen its `match`").warning());
                }
                Err(found) => problems.extend(found.into_iter().map(|problem| match managed {
                    Some(index) if !problem.field.is_empty() => {
                        problem.under(&format!("spec.trafficRouting.managedRoutes[{index}]"))
                    }
                    _ => problem.under(&field),
                })),
            }
        }
        problems
    }
}

fn for_other_routers(rollout: &Rollout) -> impl Iterator<Item = Problem> {
    rollout.spec.steps.iter().enumerate().filter_map(|(index, step)| {
        let (action, matches) = match step {
            Step::SetHeaderRoute(route) => ("setHeaderRoute", &route.matches),
            Step::SetMirrorRoute(route) => ("setMirrorRoute", &route.matches),
            _ => return None,
        };
        let at = matches.iter().position(|one| !one.source_refs.is_empty())?;
        let field = format!("spec.steps[{index}].{action}.match[{at}].sourceRefs");
        Some(Problem::new(
            field,
            "the built-in router cannot match by caller",
            "match on a header that the caller sets",
        ))
    })
}

/// Each entry that the release will set, with the field that sets it.
fn entries_of(rollout: &Rollout, intent: &Intent) -> Vec<(String, Entry)> {
    let table = |layout: Layout<'_>| layout.table(intent, "", &[]).map(|table| table.entries).unwrap_or_default();
    let mut entries = Vec::new();
    for (index, step) in intent.steps.iter().enumerate() {
        if matches!(step, Step::SetHeaderRoute(_) | Step::SetMirrorRoute(_)) {
            let set = table(Layout::after(&intent.steps[index..], 1));
            entries.extend(set.into_iter().map(|entry| (rollout.spec.step_field(index), entry)));
        }
    }
    let weights = table(Layout::after(&[Step::SetWeight(Share::ratio(1, 2))], 1));
    entries.extend(weights.into_iter().map(|entry| ("spec.trafficRouting".to_owned(), entry)));
    entries
}

/// What earlier Rollouts have taken.
#[derive(Default)]
struct Claims {
    workloads: BTreeMap<Key, Key>,
    /// With whether that Rollout is sticky.
    rules: BTreeMap<(ObjectId, usize), (Key, bool)>,
}
