//! A local Rollout, checked against what it names.

use std::collections::{BTreeMap, BTreeSet};

use laneway_api::{
    meta::{Key, ObjectId, Ref},
    problem::{Problem, Reason},
    rollout::{CanaryScale, MemberSpec, Replicas, Rollout, Step},
    route,
    share::Share,
    table::{Entry, unsplit_warning},
    workload,
};
use laneway_planner::{checks, intent::Intent, layout::Layout};
use laneway_routing::proxy::{Overlay, missing};

use super::Setup;

/// Whether an error is known in an object, under a field.
pub(super) type Faulty<'a> = &'a dyn Fn(&ObjectId, &str) -> bool;

impl Setup {
    pub(super) fn check_rollout(&self, rollout: &Rollout, claims: &mut Claims, known: &[Problem]) -> Vec<Problem> {
        let key = rollout.key();
        let spec = &rollout.spec;
        let mut problems = Vec::new();
        let faulty = |id: &ObjectId, field: &str| {
            known.iter().any(|problem| {
                problem.is_error() && problem.object.as_ref() == Some(id) && problem.field.starts_with(field)
            })
        };
        let vital = ["spec.workload", "spec.trafficRouting.routeRefs"];
        if vital.iter().any(|field| faulty(&rollout.id(), field)) || spec.members().is_empty() {
            return problems;
        }
        problems
            .extend(spec.members().iter().enumerate().flat_map(|member| self.check_member(rollout, member, claims)));
        if problems.iter().any(|problem| problem.reason == Reason::BackendNotFound) {
            return problems;
        }
        let for_clusters = [
            ("previewServiceRef", spec.preview_service_ref.is_some()),
            ("promotion", spec.promotion.is_some()),
            ("trafficRouting.router", spec.traffic_routing.as_ref().is_some_and(|routing| routing.router.is_some())),
        ];
        for (field, _) in for_clusters.into_iter().filter(|(_, given)| *given) {
            problems.push(Problem::new(format!("spec.{field}"), "this applies to Deployments only", "remove it"));
        }
        problems.extend(self.check_callers(rollout));
        problems.extend(self.check_analyses(rollout));
        let intent = Intent::of(rollout);
        let Some(table) = Layout::default().tables(&intent, "", &[], |_| true).pop() else {
            let message = "a StaticWorkload cannot be scaled, so only a router can split its traffic";
            problems.push(Problem::new("spec", message, "add `trafficRouting` with the routes that lead to it"));
            return problems;
        };
        let overlay = Overlay { release: rollout.id(), table };
        let refusals = self.check_routes(&overlay, "spec.trafficRouting.routeRefs", &faulty);
        for (index, reference) in overlay.table.route_refs.iter().enumerate().filter(|_| intent.is_sticky()) {
            for rule in self.topology.rules_through(&overlay, reference) {
                if let Some(other) = claims.sticky_rules.insert(rule, key.clone()).filter(|other| *other != key) {
                    let message = format!("the Rollout {other} is sticky on the same rule, which has one hash");
                    let field = format!("spec.trafficRouting.routeRefs[{index}]");
                    problems.push(Problem::new(field, message, "give each Service a rule of its own"));
                }
            }
        }
        if refusals.is_empty() && overlay.table.route_refs.iter().all(|one| !faulty(&overlay.route(one), "")) {
            problems.extend(self.check_entries(rollout, &intent, &overlay));
            problems.extend(laneway_planner::layout::mirror_warnings(&intent, true));
            let with_checks = Intent { checks: self.checks(rollout).checks, ..intent.clone() };
            problems.extend(laneway_planner::gates::warnings(spec, &with_checks));
            problems.extend(self.check_unsplit(rollout, &intent, &overlay, claims));
        }
        problems.extend(refusals.into_iter().chain(self.check_lane(rollout, &intent, &faulty)));
        let sizes =
            intent.members.iter().filter_map(|member| self.manifests.workloads.get(&key.sibling(member.name())));
        let listed = sizes.map(|workload| workload.spec.endpoints.len()).max().unwrap_or(usize::MAX);
        for (index, step) in spec.steps.iter().enumerate() {
            if matches!(step, Step::SetCanaryScale(CanaryScale { replicas: Replicas::Count(count) }) if *count as usize > listed)
            {
                let message = format!("the canary never outgrows its workload, which has {listed} endpoints");
                problems.push(Problem::new(spec.step_field(index), message, "ask for fewer").warning());
            }
        }
        problems
    }

    fn check_member(
        &self,
        rollout: &Rollout,
        (index, member): (usize, &MemberSpec),
        claims: &mut Claims,
    ) -> Vec<Problem> {
        let field = |name: &str| rollout.spec.member_field(index, name);
        let mut problems = Vec::new();
        let workload = ObjectId::new(workload::KIND, &rollout.key().sibling(member.name()));
        if member.workload_ref.kind_or(workload::KIND) != workload::KIND {
            problems.push(Problem::new(
                field("workloadRef"),
                "local mode cannot release a Deployment",
                "name a StaticWorkload",
            ));
        } else if !self.manifests.has(&workload) {
            problems.push(
                missing(&self.manifests, &workload).under(&field("workloadRef")).because(Reason::BackendNotFound),
            );
        } else if let Some(other) = claims.workloads.insert(workload.key.clone(), rollout.id()) {
            problems.push(Problem::new(
                field("workloadRef"),
                format!("the {other} releases {workload} too"),
                "keep one of them",
            ));
        }
        if member.service() != member.name() {
            let message = "a StaticWorkload stands for the Service of its own name";
            problems.push(Problem::new(field("serviceRef"), message, "leave it out"));
        }
        if member.patch_canary_metadata.is_some() {
            problems.push(Problem::new(field("patchCanaryMetadata"), "this applies to Deployments only", "remove it"));
        }
        problems
    }

    /// `list` is the field that has the overlay's `routeRefs`.
    pub(super) fn check_routes(&self, overlay: &Overlay, list: &str, faulty: Faulty<'_>) -> Vec<Problem> {
        let check = |(index, reference): (usize, &Ref)| {
            let field = format!("{list}[{index}]");
            let id = overlay.route(reference);
            if ![route::HTTP, route::GRPC].contains(&id.kind.as_str()) {
                let message = format!("the built-in router reads no {}", id.kind);
                Some(Problem::new(format!("{field}.kind"), message, "use HTTPRoute or GRPCRoute"))
            } else if !self.manifests.has(&id) {
                Some(missing(&self.manifests, &id).under(&field))
            } else if faulty(&id, "") {
                None
            } else if !self.topology.has_route(&id) {
                Some(Problem::new(
                    field,
                    format!("{id} is not on a Gateway of the class `laneway`"),
                    "attach it to one",
                ))
            } else {
                let named = reference.section_name.as_ref().map(|name| format!(" named `{name}`")).unwrap_or_default();
                let message = format!("no rule{named} of {id} leads to {}", overlay.table.service);
                let remedy = "add it to a rule's `backendRefs`, or name another route";
                self.topology.rules_through(overlay, reference).is_empty().then(|| Problem::new(field, message, remedy))
            }
        };
        overlay.table.route_refs.iter().enumerate().filter_map(check).collect()
    }

    fn check_callers(&self, rollout: &Rollout) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, step) in rollout.spec.steps.iter().enumerate() {
            let (action, matches) = match step {
                Step::SetHeaderRoute(route) => ("setHeaderRoute", &route.matches),
                Step::SetMirrorRoute(route) => ("setMirrorRoute", &route.matches),
                _ => continue,
            };
            for (at, one) in matches.iter().enumerate() {
                problems.extend(self.unheard(
                    &one.source_refs,
                    &rollout.id(),
                    &format!("spec.steps[{index}].{action}.match[{at}]"),
                ));
            }
        }
        if rollout.spec.traffic_routing.as_ref().is_some_and(|routing| routing.route_refs.is_empty())
            && self.sidecars().all(|sidecar| sidecar.outbound.is_none())
        {
            let message = "no route is named, and no workload calls through a sidecar";
            problems.push(Problem::new(
                "spec.trafficRouting.routeRefs",
                message,
                "name the route that leads to the Service",
            ));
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

    /// Warns of each route whose requests would go from stable to the new version without a step.
    fn check_unsplit(&self, rollout: &Rollout, intent: &Intent, empty: &Overlay, claims: &mut Claims) -> Vec<Problem> {
        let namespace = &intent.key.namespace;
        let by_service = claims.routes_by_service.get_or_insert_with(|| self.topology.routes_by_service());
        let mut overlay = empty.clone();
        overlay.table.entries = entries_of(rollout, intent).into_iter().map(|(_, entry)| entry).collect();
        // A lane's member may name a route to the entry's Service too.
        overlay.table.route_refs.extend(intent.members.iter().flat_map(|member| member.route_refs.clone()));
        let mut warnings = Vec::new();
        for route in by_service.get(&overlay.service()).into_iter().flatten() {
            if overlay.table.leaves_unsplit(namespace, route) {
                continue;
            }
            if let Some(why) = self.topology.why_unsplit(&overlay, route) {
                let cure =
                    if overlay.table.adopts(namespace, route) { "correct that" } else { "add it to `routeRefs`" };
                warnings.push(unsplit_warning(route, &why, cure));
            }
        }
        warnings
    }
}

/// Each entry that the release will set, with the field that sets it.
fn entries_of(rollout: &Rollout, intent: &Intent) -> Vec<(String, Entry)> {
    let table = |layout: Layout<'_>| {
        let first = layout.tables(intent, "", &[], |_| true).into_iter().take(1);
        Vec::from_iter(first.flat_map(|table| table.entries).filter(|entry| !entry.strips))
    };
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
pub(super) struct Claims {
    workloads: BTreeMap<Key, ObjectId>,
    sticky_rules: BTreeMap<(ObjectId, usize), Key>,
    /// Found once for all Rollouts.
    routes_by_service: Option<BTreeMap<Key, BTreeSet<ObjectId>>>,
}
