//! Trying every step beforehand, so that none is refused once traffic has moved.

use laneway_api::{
    json::Json,
    problem::Problem,
    rollout::Step,
    status::Stage,
    table::{Entry, RouteTable},
};
use laneway_planner::{
    layout::{Layout, mirror_warnings},
    stall::StallReason,
};
use laneway_routers::{Acceptance, is_implied};
use serde_json::Value;

use super::{Obstacle, ReleaseView, deployment::DeploymentView, obstacles::obstacle};

const ROUTING: &str = "spec.trafficRouting";

impl ReleaseView<'_> {
    /// The tables after so many steps, with the field that sets them. After one step more comes the promotion.
    pub fn tables_after(&self, count: usize) -> Vec<(String, RouteTable)> {
        let intent = &self.release_object.intent;
        let step = count.checked_sub(1).filter(|index| *index < intent.steps.len());
        let layout = Layout::after(&intent.steps, count);
        let layout = if count > intent.steps.len() { layout.promoted() } else { layout };
        let field = step.map_or(ROUTING.to_owned(), |index| self.release_object.rollout.spec.step_field(index));
        let changed = |name: &str| if self.status.release.is_none() { count > 0 } else { self.has_changed(name) };
        layout
            .tables(intent, "", &self.status.traffic.tables, changed)
            .into_iter()
            .map(|table| (field.clone(), table))
            .collect()
    }

    pub(super) fn tables_from(&self, first: usize) -> Vec<(String, RouteTable)> {
        let mut tables = Vec::from_iter(
            (first..=self.release_object.intent.steps.len() + 1).flat_map(|count| self.tables_after(count)),
        );
        tables.sort_by_key(|(_, table)| table.is_inner().then(|| table.service.clone()));
        tables.dedup_by(|(_, later), (_, earlier)| {
            (&later.service, &later.entries, &later.affinity) == (&earlier.service, &earlier.entries, &earlier.affinity)
        });
        tables
    }

    fn tables_ahead(&self) -> Vec<(String, RouteTable)> {
        self.tables_from(self.status.release.as_ref().map_or(0, |release| release.routed_steps as usize))
    }

    pub(super) fn route_obstacles(&self) -> Vec<Obstacle> {
        let tables = self.tables_ahead();
        let hops =
            tables.chunk_by(|(_, one), (_, next)| (one.is_inner(), &one.service) == (next.is_inner(), &next.service));
        hops.flat_map(|tables| self.hop_obstacles(tables)).collect()
    }

    /// `tables` are those that one hop will have, step after step.
    fn hop_obstacles(&self, tables: &[(String, RouteTable)]) -> Vec<Obstacle> {
        let Some((workload, first)) = tables.first().and_then(|(_, first)| Some((self.owner_of_table(first)?, first)))
        else {
            return Vec::new();
        };
        let targets = self.targets(first);
        let mut obstacles = self.built_in_obstacles(tables);
        obstacles.extend(self.subset_obstacle(workload, first));
        let told = self
            .release_object
            .intent
            .routing
            .as_ref()
            .and_then(|routing| routing.router)
            .filter(|_| !first.is_inner());
        let mut dialects = targets.iter().flat_map(|target| target.backend.dialects());
        if let Some(router) = told.filter(|told| dialects.all(|dialect| dialect.router != *told)) {
            let message = format!("{router} reads none of the kinds in `routeRefs`");
            obstacles.push(obstacle(
                StallReason::Unsupported,
                &format!("{ROUTING}.router"),
                message,
                "correct it, or leave it out",
            ));
        }
        for target in &targets {
            if let Ok(route) = self.route(workload, first, target) {
                obstacles.extend(self.routers(workload, target, &route).1);
                let generated = workload
                    .supporting_objects
                    .iter()
                    .chain(&workload.overlays)
                    .filter(|one| one["kind"] == route["kind"]);
                for object in generated.chain([&route]) {
                    if let Acceptance::Refused(why) = target.backend.acceptance(object, "", self.reader) {
                        obstacles.push(obstacle(
                            StallReason::RouteRefused,
                            &target.field,
                            why.trim_end(),
                            "correct that",
                        ));
                    }
                }
            }
            obstacles.extend(
                tables.iter().find_map(|(field, table)| self.render_route(workload, table, target, field).err()),
            );
        }
        obstacles
    }

    /// What any step needs beside the routes. It is there from the start, so that every proxy has it in time.
    pub(super) fn routers_supporting_objects(&self, workload: &DeploymentView) -> Vec<Value> {
        let planned = self.tables_from(0).into_iter().map(|(_, table)| table);
        let mut supporting_objects: Vec<Value> = Vec::new();
        for table in
            self.status.traffic.tables.iter().cloned().chain(planned).filter(|table| self.owns_table(workload, table))
        {
            let mut own = Vec::from_iter(
                self.targets(&table).iter().flat_map(|target| self.supporting_objects(workload, &table, target)),
            );
            own.extend(self.adopted(workload, &table).into_iter().flat_map(|result| result.supporting_objects));
            for supporting_object in own {
                if supporting_objects.iter().all(|known| known.id() != supporting_object.id()) {
                    supporting_objects.push(supporting_object);
                }
            }
        }
        supporting_objects
    }

    /// Each object as the release will write it, and whether it exists. Only the API server knows if it would take them.
    pub fn dry_runs(&self) -> Vec<(Value, bool)> {
        let is_starting = |workload: &DeploymentView| {
            workload.canary.is_none()
                && self.canary_revision(workload).is_some()
                && self.stage(workload).is_some_and(|stage| stage <= Stage::Promoting)
        };
        let tables = if self.workloads.iter().any(is_starting) { self.tables_ahead() } else { Vec::new() };
        let mut dry_runs = Vec::new();
        for result in tables.iter().flat_map(|(_, table)| self.picture(table, "").unwrap_or_default()) {
            let edited = result.rendered.edited.map(|(edited, _)| (edited, true));
            for one in edited.into_iter().chain(result.rendered.generated.into_iter().map(|object| (object, false))) {
                if !dry_runs.contains(&one) {
                    dry_runs.push(one);
                }
            }
        }
        dry_runs
    }

    /// What would be carried out as written, and is unlikely to be what was meant.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = [self.unstripped(), self.unsplit()].concat();
        warnings.extend(mirror_warnings(&self.release_object.intent, self.uses_built_in()));
        let intent = self.intent();
        warnings.extend(laneway_planner::gates::warnings(&self.release_object.rollout.spec, &intent));
        if intent.pods_only().is_some() {
            let message = "no request is counted, so a gate rests on the pods' restarts and readiness alone";
            warnings.push(Problem::new("spec", message, "give `compare.prometheus` or `templateRefs`"));
        }
        for (index, step) in self.release_object.intent.steps.iter().enumerate() {
            let Some((field, table)) = self.tables_after(index + 1).into_iter().next() else { break };
            let picture = self.picture(&table, &field).unwrap_or_default();
            let (name, share) = match step {
                Step::SetHeaderRoute(route) => (Some(&route.name), None),
                Step::SetMirrorRoute(route) => (Some(&route.name), Some(route.share())),
                Step::SetWeight(weight) => (None, Some(*weight)),
                _ => continue,
            };
            let set = table.entries.iter().position(|entry: &Entry| name.is_some() && entry.name.as_ref() == name);
            if set.is_some_and(|at| {
                !picture.is_empty() && picture.iter().all(|result| result.rendered.idle.contains(&at))
            }) {
                let message =
                    "this route can never match: no rule allows its conditions, or an earlier route takes its requests";
                warnings.push(Problem::new(&field, message, "widen its `match`, or move it up in `managedRoutes`"));
            }
            for result in &picture {
                let backend = laneway_routers::backend_of(&laneway_api::kind::Kind::of(&result.route));
                let dialects = backend.iter().flat_map(|backend| backend.dialects());
                let mut dialects = dialects.filter(|dialect| result.split.routers.contains(&dialect.router));
                warnings
                    .extend(dialects.find_map(|dialect| dialect.starvation(share?)).map(|invalid| invalid.at(&field)));
                if is_implied(&result.route) {
                    let message = format!(
                        "there is no {}, so each release makes one, for calls within the mesh",
                        result.route.id()
                    );
                    warnings.push(Problem::new(format!("{ROUTING}.routeRefs"), message, "add yours if you have one"));
                }
            }
        }
        warnings.into_iter().map(Problem::warning).collect()
    }
}
