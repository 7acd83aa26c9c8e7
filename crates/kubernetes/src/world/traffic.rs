//! The difference between the recorded traffic and the cluster's routes, Services and budgets.

use std::collections::BTreeSet;

use laneway_api::{
    json::Json,
    kind::Kind,
    status::{Confirmation, Stage},
    table::RouteTable,
};
use laneway_core::observed::Routes;
use laneway_routers::{Verdict, backends};
use serde_json::Value;

use super::{World, fleet::Fleet, routes::Laid};
use crate::{
    edit::{Edit, Record},
    store::Term,
    write::{Seen, Write},
};

pub struct Traffic {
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

impl World<'_> {
    pub(super) fn traffic(&self) -> Traffic {
        let (mut writes, mut state) = (Vec::new(), Routes::Confirmed(Confirmation::Acked));
        for fleet in &self.fleets {
            let mut wanted = Wanted::default();
            for table in self
                .status
                .traffic
                .tables
                .iter()
                .filter(|table| self.member(fleet).is_some() && self.keeps(fleet, table))
            {
                state = state.max(self.want_table(fleet, table, &mut wanted));
            }
            for pin in self.pins(fleet).into_iter().chain(self.subset_pins(fleet)).chain(self.budget_edits(fleet)) {
                state = state.max(if self.has_followed(&pin) { state } else { Routes::Written });
                wanted.edits.push((pin.object, pin.edit));
            }
            // With no table to say so, a router may still know of the canary.
            if self.status.traffic.tables.is_empty() && !fleet.companions.is_empty() && self.status.traffic.routed {
                state = state.max(Routes::Confirmed(Confirmation::Assumed));
            }
            if self.stage(fleet).is_some_and(|stage| stage <= Stage::Promoting)
                && self.provide_companions(fleet).is_some()
            {
                state = state.max(Routes::Written);
            }
            writes.extend(self.differences(fleet, wanted));
        }
        Traffic { state: if writes.is_empty() { state } else { Routes::Differ }, writes }
    }

    /// Returns how far the table has come, if all that it wants is written.
    fn want_table(&self, fleet: &Fleet, table: &RouteTable, wanted: &mut Wanted) -> Routes {
        let reaches = table.reaches_canary();
        let (mut worst, mut carried) = (Verdict::Accepted, self.built_in_carries(table));
        let (targets, mut is_broken) = (self.targets(table), false);
        for target in &targets {
            let Ok(route) = self.route(fleet, table, target) else {
                worst = worst.max(if reaches { Verdict::Pending } else { Verdict::Silent });
                is_broken = true;
                continue;
            };
            let (mut judged, mut canary) = (vec![route], String::new());
            match (!table.entries.is_empty()).then(|| self.lay(fleet, table, target, "")) {
                Some(Ok(Laid { route, split, rendered, .. })) => {
                    (canary, carried) = (split.canary.clone(), true);
                    let is_made = |overlay: &&Value| rendered.generated.iter().any(|one| one.id() == overlay.id());
                    judged.extend(
                        fleet.overlays.iter().filter(is_made).filter(|one| one["kind"] == route["kind"]).cloned(),
                    );
                    wanted.overlays.extend(rendered.generated);
                    wanted.edits.extend(rendered.edited.map(|_| (route, Edit::Split(split))));
                }
                Some(Err(_)) if reaches => (worst, is_broken) = (worst.max(Verdict::Pending), true),
                // A router says nothing of an overlay that has gone.
                _ if table.apart => worst = worst.max(Verdict::Silent),
                _ => {}
            }
            let verdicts = judged.iter().map(|object| target.backend.verdict(object, &canary, self.reader));
            worst = verdicts.fold(worst, Verdict::max);
        }
        // What a router says of another namespace's route must not hold the release up, so time stands in for it.
        let has_adopted = !self.to_adopt(table).is_empty();
        for Laid { route, split, rendered, .. } in self.adopted(fleet, table) {
            wanted.edits.extend(rendered.edited.map(|_| (route, Edit::Split(split))));
        }
        if has_adopted {
            worst = worst.max(Verdict::Silent);
        }
        match worst {
            _ if reaches && !carried => Routes::Dropped,
            // One hop that is not in force would mix a lane's versions.
            _ if reaches && table.hop.is_some() && (is_broken || matches!(worst, Verdict::Refused(_))) => {
                Routes::Dropped
            }
            // The built-in router has its own say.
            _ if targets.is_empty() && !has_adopted => Routes::Confirmed(Confirmation::Acked),
            Verdict::Accepted => Routes::Confirmed(Confirmation::Accepted),
            Verdict::Pending => Routes::Written,
            Verdict::Refused(_) if reaches => Routes::Written,
            // That the user's own route is refused must not hold an abort up.
            Verdict::Silent | Verdict::Refused(_) => Routes::Confirmed(Confirmation::Assumed),
        }
    }

    fn differences(&self, fleet: &Fleet, wanted: Wanted) -> Vec<Write> {
        let edit = |object: &Value, edit| Write::Edit {
            object: Seen::of(object),
            workload: fleet.name_in(&object.key().namespace),
            edit,
        };
        let provided =
            wanted.overlays.iter().filter_map(|one| Some((one, self.provide(fleet, one.clone(), &fleet.overlays)?)));
        let unwanted = fleet.overlays.iter().filter(|actual| wanted.overlays.iter().all(|one| one.id() != actual.id()));
        // A router's objects are safe only in their order, so each waits for the one before it.
        let mut routers = BTreeSet::new();
        let next = provided
            .chain(unwanted.map(|one| (one, Write::delete(one))))
            .filter(|(one, _)| routers.insert(Kind::of(one).group));
        let mut writes: Vec<Write> = next.map(|(_, write)| write).collect();
        for object in self.edited(fleet) {
            writes.extend(wanted.edits.iter().all(|(one, _)| one.id() != object.id()).then(|| edit(&object, None)));
        }
        for (object, wanted) in wanted.edits {
            let record = Record::of(&object).wanting(&fleet.name_in(&object.key().namespace), Some(wanted.clone()));
            writes.extend((!record.is_settled_in(&object)).then(|| edit(&object, Some(Box::new(wanted)))));
        }
        writes.dedup();
        writes
    }

    fn edited(&self, fleet: &Fleet) -> Vec<Value> {
        let routes = || backends().map(|backend| backend.kind());
        let (home, mut edited) = (Some(fleet.key.namespace.as_str()), Vec::new());
        for kind in routes().chain([Kind::SERVICE, Kind::BUDGET, Kind::DESTINATION_RULE]) {
            edited.extend(self.reader.glance(&kind, home, Term::Edited(fleet.name().to_owned())).1);
        }
        for kind in routes() {
            edited.extend(self.reader.glance(&kind, None, Term::Edited(fleet.name_elsewhere())).1);
        }
        edited
    }

    pub(super) fn has_edits(&self, fleet: &Fleet) -> bool {
        !self.edited(fleet).is_empty() || !fleet.overlays.is_empty()
    }
}
