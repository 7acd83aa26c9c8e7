//! The difference between the recorded traffic and the cluster's routes, Services and budgets.

use std::collections::BTreeSet;

use laneway_api::{
    json::Json,
    kind::Kind,
    status::{Confirmation, Stage},
    table::RouteTable,
};
use laneway_planner::observed::Routes;
use laneway_routers::{Acceptance, backends};
use serde_json::Value;

use super::{ReleaseView, deployment::DeploymentView, routes::RenderedRoute};
use crate::{
    edit::{Edit, Record},
    store::IndexKey,
    write::{Seen, Write},
};

pub struct TrafficChanges {
    pub writes: Vec<Write>,
    pub state: Routes,
}

/// What one workload's release asks of the cluster.
#[derive(Default)]
struct Wanted {
    /// Routes come before pins, so that nothing delays an abort.
    edits: Vec<(Value, Edit)>,
    overlays: Vec<Value>,
}

impl ReleaseView<'_> {
    pub(super) fn traffic(&self) -> TrafficChanges {
        let mut writes = Vec::new();
        let mut state = Routes::Confirmed(Confirmation::Acked);
        for workload in &self.workloads {
            let mut wanted = Wanted::default();
            for table in self
                .status
                .traffic
                .tables
                .iter()
                .filter(|table| self.member(workload).is_some() && self.owns_table(workload, table))
            {
                state = state.max(self.want_table(workload, table, &mut wanted));
            }
            for pin in
                self.pins(workload).into_iter().chain(self.subset_pins(workload)).chain(self.budget_edits(workload))
            {
                state = state.max(if self.has_followed(&pin) { state } else { Routes::Written });
                wanted.edits.push((pin.object, pin.edit));
            }
            // With no table to say so, a router may still know of the canary.
            if self.status.traffic.tables.is_empty()
                && !workload.supporting_objects.is_empty()
                && self.status.traffic.routed
            {
                state = state.max(Routes::Confirmed(Confirmation::Assumed));
            }
            if self.stage(workload).is_some_and(|stage| stage <= Stage::Promoting)
                && self.create_supporting_objects(workload).is_some()
            {
                state = state.max(Routes::Written);
            }
            writes.extend(self.differences(workload, wanted));
        }
        TrafficChanges { state: if writes.is_empty() { state } else { Routes::Differ }, writes }
    }

    /// Returns how far the table has come, if all that it wants is written.
    fn want_table(&self, workload: &DeploymentView, table: &RouteTable, wanted: &mut Wanted) -> Routes {
        let reaches = table.reaches_canary();
        let mut worst = Acceptance::Accepted;
        let mut carried = self.built_in_carries(table);
        let targets = self.targets(table);
        let mut is_broken = false;
        for target in &targets {
            let Ok(route) = self.route(workload, table, target) else {
                worst = worst.max(if reaches { Acceptance::Pending } else { Acceptance::Silent });
                is_broken = true;
                continue;
            };
            let mut judged = vec![route];
            let mut canary = String::new();
            match (!table.entries.is_empty()).then(|| self.render_route(workload, table, target, "")) {
                Some(Ok(RenderedRoute { route, split, rendered, .. })) => {
                    (canary, carried) = (split.canary.clone(), true);
                    let is_made = |overlay: &&Value| rendered.generated.iter().any(|one| one.id() == overlay.id());
                    judged.extend(
                        workload.overlays.iter().filter(is_made).filter(|one| one["kind"] == route["kind"]).cloned(),
                    );
                    wanted.overlays.extend(rendered.generated);
                    wanted.edits.extend(rendered.edited.map(|_| (route, Edit::Split(split))));
                }
                Some(Err(_)) if reaches => (worst, is_broken) = (worst.max(Acceptance::Pending), true),
                // A router says nothing of an overlay that has gone.
                _ if table.apart => worst = worst.max(Acceptance::Silent),
                _ => {}
            }
            let verdicts = judged.iter().map(|object| target.backend.acceptance(object, &canary, self.reader));
            worst = verdicts.fold(worst, Acceptance::max);
        }
        // What a router says of another namespace's route must not hold the release up, so time stands in for it.
        let has_adopted = !self.to_adopt(table).is_empty();
        for RenderedRoute { route, split, rendered, .. } in self.adopted(workload, table) {
            wanted.edits.extend(rendered.edited.map(|_| (route, Edit::Split(split))));
        }
        if has_adopted {
            worst = worst.max(Acceptance::Silent);
        }
        match worst {
            _ if reaches && !carried => Routes::Dropped,
            // One hop that is not in force would mix a lane's versions.
            _ if reaches && table.hop.is_some() && (is_broken || matches!(worst, Acceptance::Refused(_))) => {
                Routes::Dropped
            }
            // The built-in router has its own say.
            _ if targets.is_empty() && !has_adopted => Routes::Confirmed(Confirmation::Acked),
            Acceptance::Accepted => Routes::Confirmed(Confirmation::Accepted),
            Acceptance::Pending => Routes::Written,
            Acceptance::Refused(_) if reaches => Routes::Written,
            // That the user's own route is refused must not hold an abort up.
            Acceptance::Silent | Acceptance::Refused(_) => Routes::Confirmed(Confirmation::Assumed),
        }
    }

    fn differences(&self, workload: &DeploymentView, wanted: Wanted) -> Vec<Write> {
        let edit = |object: &Value, edit| Write::Edit {
            object: Seen::of(object),
            workload: workload.name_in(&object.key().namespace),
            edit,
        };
        let provided = wanted
            .overlays
            .iter()
            .filter_map(|one| Some((one, self.provide(workload, one.clone(), &workload.overlays)?)));
        let unwanted =
            workload.overlays.iter().filter(|actual| wanted.overlays.iter().all(|one| one.id() != actual.id()));
        // A router's objects are safe only in their order, so each waits for the one before it.
        let mut routers = BTreeSet::new();
        let next = provided
            .chain(unwanted.map(|one| (one, Write::delete(one))))
            .filter(|(one, _)| routers.insert(Kind::of(one).group));
        let mut writes: Vec<Write> = next.map(|(_, write)| write).collect();
        for object in self.edited(workload) {
            if wanted.edits.iter().all(|(one, _)| one.id() != object.id()) {
                writes.push(edit(&object, None));
            }
        }
        for (object, wanted) in wanted.edits {
            let record = Record::of(&object).wanting(&workload.name_in(&object.key().namespace), Some(wanted.clone()));
            if !record.is_settled_in(&object) {
                writes.push(edit(&object, Some(Box::new(wanted))));
            }
        }
        writes.dedup();
        writes
    }

    fn edited(&self, workload: &DeploymentView) -> Vec<Value> {
        let routes = || backends().map(|backend| backend.kind());
        let home = Some(workload.key.namespace.as_str());
        let mut edited = Vec::new();
        for kind in routes().chain([Kind::SERVICE, Kind::BUDGET, Kind::DESTINATION_RULE]) {
            edited.extend(self.reader.glance(&kind, home, IndexKey::Edited(workload.name().to_owned())).1);
        }
        for kind in routes() {
            edited.extend(self.reader.glance(&kind, None, IndexKey::Edited(workload.name_elsewhere())).1);
        }
        edited
    }

    pub(super) fn has_edits(&self, workload: &DeploymentView) -> bool {
        !self.edited(workload).is_empty() || !workload.overlays.is_empty()
    }
}
