//! The difference between the recorded traffic and the cluster's routes, Services and budgets.

use laneway_api::{
    json::Json,
    kind::Kind,
    status::Confirmation,
    table::{Entry, RouteTable},
};
use laneway_core::observed::Routes;
use laneway_routers::{Verdict, backends};
use serde_json::Value;

use super::{World, fleet::Fleet, generated::modelled_on, routes::Laid};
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
            for table in self.status.traffic.tables.iter().filter(|_| self.member(fleet).is_some()) {
                state = state.max(self.want_table(fleet, table, &mut wanted));
            }
            for pin in self.pins(fleet) {
                state = state.max(if self.has_followed(&pin) { state } else { Routes::Written });
                wanted.edits.push((pin.object, pin.edit));
            }
            // With no table to say so, a router may still know of the canary.
            if self.status.traffic.tables.is_empty() && !fleet.services.is_empty() && self.status.traffic.routed {
                state = state.max(Routes::Confirmed(Confirmation::Assumed));
            }
            writes.extend(self.differences(fleet, wanted));
        }
        Traffic { state: if writes.is_empty() { state } else { Routes::Differ }, writes }
    }

    /// Returns how far the table has come, if all that it wants is written.
    fn want_table(&self, fleet: &Fleet, table: &RouteTable, wanted: &mut Wanted) -> Routes {
        let reaches = table.entries.iter().any(Entry::reaches_canary);
        let overlays = self.overlays(fleet);
        let (mut worst, mut carried) = (Verdict::Accepted, false);
        for target in self.targets(table) {
            let Ok(route) = self.route(&target) else {
                worst = worst.max(if reaches { Verdict::Pending } else { Verdict::Silent });
                continue;
            };
            let mut judged = vec![route.clone()];
            let mut canary = String::new();
            match (!table.entries.is_empty()).then(|| self.lay(fleet, table, &target, "")) {
                Some(Ok(Laid { split, rendered })) => {
                    (canary, carried) = (split.canary.clone(), true);
                    let is_made = |overlay: &&Value| rendered.generated.iter().any(|one| one.id() == overlay.id());
                    judged.extend(overlays.iter().filter(is_made).cloned());
                    wanted.overlays.extend(rendered.generated.into_iter().map(|overlay| modelled_on(&route, overlay)));
                    wanted.edits.extend(rendered.edited.map(|_| (route, Edit::Split(split))));
                }
                Some(Err(_)) if reaches => worst = worst.max(Verdict::Pending),
                // A router says nothing of an overlay that has gone.
                _ if table.apart => worst = worst.max(Verdict::Silent),
                _ => {}
            }
            worst = judged.iter().map(|object| target.backend.verdict(object, &canary)).fold(worst, Verdict::max);
        }
        match worst {
            _ if reaches && !carried => Routes::Dropped,
            Verdict::Accepted => Routes::Confirmed(Confirmation::Accepted),
            Verdict::Pending => Routes::Written,
            Verdict::Refused(_) if reaches => Routes::Written,
            // That the user's own route is refused must not hold an abort up.
            Verdict::Silent | Verdict::Refused(_) => Routes::Confirmed(Confirmation::Assumed),
        }
    }

    fn differences(&self, fleet: &Fleet, wanted: Wanted) -> Vec<Write> {
        let edit = |object: &Value, edit| Write::Edit { object: Seen::of(object), workload: fleet.name().into(), edit };
        let overlays = self.overlays(fleet);
        let unwanted = overlays.iter().filter(|actual| wanted.overlays.iter().all(|one| one.id() != actual.id()));
        let mut writes: Vec<Write> = unwanted.map(Write::delete).collect();
        for object in self.edited(fleet) {
            writes.extend(wanted.edits.iter().all(|(one, _)| one.id() != object.id()).then(|| edit(&object, None)));
        }
        writes.extend(wanted.overlays.into_iter().filter_map(|overlay| self.provide(fleet, overlay, &overlays)));
        for (object, wanted) in wanted.edits {
            let record = Record::of(&object).wanting(fleet.name(), Some(wanted.clone()));
            writes.extend((!record.is_settled_in(&object)).then(|| edit(&object, Some(wanted))));
        }
        writes.dedup();
        writes
    }

    fn edited(&self, fleet: &Fleet) -> Vec<Value> {
        let kinds = backends().map(|backend| backend.kind()).chain([Kind::SERVICE, Kind::BUDGET]);
        kinds.flat_map(|kind| self.glance(&kind, Term::Edited(fleet.name().to_owned()))).collect()
    }

    pub(super) fn has_edits(&self, fleet: &Fleet) -> bool {
        !self.edited(fleet).is_empty() || !self.overlays(fleet).is_empty()
    }
}
