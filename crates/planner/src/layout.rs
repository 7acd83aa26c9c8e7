//! What the steps reached so far add up to: a route table, and a size for the canary.

use std::collections::BTreeMap;

use laneway_api::{
    digest::digest,
    json::Json,
    problem::Problem,
    rollout::{ManagedRoute, Replicas, Step, Tag},
    share::Share,
    table::{Affinity, Entry, Hop, RouteTable},
    text::Name,
};

use crate::intent::Intent;

#[derive(Clone, Debug, Default)]
pub struct Layout<'a> {
    pub weight: Share,
    /// For each managed route, the last step that set or removed it.
    routes: BTreeMap<&'a Name, &'a Step>,
    asked: Option<Replicas>,
}

impl<'a> Layout<'a> {
    /// After the first `count` steps.
    pub fn after(steps: &'a [Step], count: usize) -> Self {
        let mut layout = Self::default();
        for step in steps.iter().take(count) {
            match step {
                Step::SetWeight(weight) => layout.weight = *weight,
                Step::SetHeaderRoute(route) => _ = layout.routes.insert(&route.name, step),
                Step::SetMirrorRoute(route) => _ = layout.routes.insert(&route.name, step),
                Step::RemoveRoute(route) => _ = layout.routes.insert(&route.name, step),
                Step::SetCanaryScale(scale) => layout.asked = Some(scale.replicas),
                Step::Pause(_) | Step::Analysis(_) => {}
            }
        }
        layout
    }

    /// That weight, and no managed route.
    pub fn weight_alone(weight: Share) -> Self {
        Self { weight, ..Self::default() }
    }

    pub fn promoted(self) -> Self {
        Self { weight: Share::ALL, ..self }
    }

    /// The canary's pods, for a workload of `replicas`. It never outgrows the workload.
    pub fn pods(&self, replicas: u32, routed: bool) -> u32 {
        let most = replicas.max(1);
        if !routed {
            // Stable keeps its size, so c pods take c / (c + replicas) of the traffic.
            let distance = |pods: &u32| {
                let share = Share::ratio(u64::from(*pods), u64::from(*pods) + u64::from(replicas));
                share.millionths().abs_diff(self.weight.millionths())
            };
            let weight = u64::from(self.weight.millionths());
            let rest = u64::from(self.weight.rest().millionths());
            let below = (u64::from(replicas) * weight / rest.max(1)).clamp(1, u64::from(most)) as u32;
            let nearest = [below, (below + 1).min(most)].into_iter().min_by_key(distance).unwrap_or(below);
            return if self.weight == Share::NONE { 0 } else { nearest };
        }
        let mirrors = self.routes.values().filter_map(|step| match step {
            Step::SetMirrorRoute(route) => Some(route.share().of(replicas)),
            _ => None,
        });
        let asked = self.asked.map(|asked| asked.of(replicas));
        mirrors.chain(asked).fold(self.weight.of(replicas), u32::max).clamp(1, most)
    }

    /// The tables for releasing `revision` to the members that are `changed`. A lane's entry comes first.
    pub fn tables(
        &self,
        intent: &Intent,
        revision: &str,
        before: &[RouteTable],
        changed: impl Fn(&str) -> bool,
    ) -> Vec<RouteTable> {
        let mut tables = Vec::from_iter(self.table(intent, revision, before));
        let own = intent.members.iter().find(|member| *member.service() == intent.service);
        let (Some(lane), Some(entry), Some(keeper)) =
            (&intent.lane, tables.first_mut(), own.or(intent.members.first()))
        else {
            return tables;
        };
        let hop = |member: &Name| Hop {
            tag: lane.tag.clone(),
            member: member.to_string(),
            entry: false,
            unchanged: false,
            compared: self.weight.is_partial(),
        };
        entry.hop =
            Some(Hop { entry: true, unchanged: own.is_none_or(|own| !changed(own.name())), ..hop(keeper.name()) });
        // An application may follow a client's tag to a canary even while the entry is closed.
        if self.weight != Share::ALL && intent.members.iter().any(|member| changed(member.name())) {
            let name = Tag::FORGED_ROUTE.parse().ok();
            let matches = Vec::from_iter(lane.tag.claimed());
            entry.entries.insert(0, Entry { name, matches, strips: true, ..Entry::default() });
        }
        if !entry.reaches_canary() {
            return tables;
        }
        // The tag is set in a route of the lane's own, which can be taken out whole.
        entry
            .entries
            .iter_mut()
            .filter(|one| one.name.is_none())
            .for_each(|one| one.name = Tag::LANE_ROUTE.parse().ok());
        let name = Tag::LANE_ROUTE.parse().ok();
        let matches = Vec::from_iter(lane.tag.carried());
        let follow = Entry { name, matches, canary: Share::ALL, ..Entry::default() };
        let inner = intent.members.iter().filter(|member| member.is_routed() && changed(member.name()));
        tables.extend(inner.map(|member| RouteTable {
            service: member.service().clone(),
            route_refs: member.route_refs.clone(),
            unsplit_refs: intent.routing.iter().flat_map(|routing| routing.unsplit_refs.clone()).collect(),
            entries: vec![follow.clone()],
            affinity: None,
            apart: false,
            in_place: false,
            hop: Some(hop(member.name())),
        }));
        tables
    }

    /// `before` has the last table, whose lasting routes carry over.
    fn table(&self, intent: &Intent, revision: &str, before: &[RouteTable]) -> Option<RouteTable> {
        let routing = intent.routing.as_ref()?;
        let weighted = self.weight != Share::NONE;
        let plain = Entry { canary: self.weight, weighted, ..Entry::default() };
        let mut entries: Vec<Entry> = Vec::new();
        for route in routing.managed_routes.iter().filter(|route| !route.externally_managed) {
            let named =
                Entry { name: Some(route.name.clone()), template: route.route_template.clone(), ..plain.clone() };
            let entry = match self.routes.get(&route.name) {
                Some(Step::SetHeaderRoute(step)) => {
                    Some(Entry { matches: step.matches.clone(), canary: Share::ALL, weighted: false, ..named })
                }
                Some(Step::SetMirrorRoute(step)) => {
                    // A canary that serves everything would get each request twice.
                    let mirror = if self.weight == Share::ALL { Share::NONE } else { step.share() };
                    // Its callers are served as they would be without it.
                    let weighted_route = routing.managed_routes.iter().find(|route| route.canary_route && weighted);
                    Some(Entry {
                        matches: step.matches.clone(),
                        mirror,
                        template: weighted_route.and_then(|route| route.route_template.clone()),
                        mirror_template: route.route_template.clone(),
                        ..named
                    })
                }
                Some(_) => None,
                None if route.canary_route && weighted => Some(named),
                None if intent
                    .steps
                    .iter()
                    .any(|step| matches!(step, Step::SetHeaderRoute(set) if set.name == route.name)) =>
                {
                    lasting(route, before).map(|matches| Entry {
                        matches,
                        canary: Share::NONE,
                        weighted: false,
                        ..named
                    })
                }
                // Any other may match every request, and must not swallow the weights.
                None => lasting(route, before).map(|matches| Entry { matches, ..named }),
            };
            entries.extend(entry.map(|entry| fully_shifted(entry, self.weight)));
        }
        let carried = routing.managed_routes.iter().any(|route| route.canary_route && !route.externally_managed);
        if weighted && !carried {
            entries.push(plain);
        }
        let affinity = routing.sticky.clone().filter(|_| weighted && self.weight != Share::ALL);
        Some(RouteTable {
            service: intent.service.clone(),
            route_refs: routing.route_refs.clone(),
            unsplit_refs: routing.unsplit_refs.clone(),
            entries,
            affinity: affinity.map(|by| Affinity { by, salt: digest(&(&intent.key, revision)) }),
            apart: carried,
            in_place: routing.managed_routes.iter().any(|route| route.externally_managed),
            hop: None,
        })
    }
}

/// Warns of what a mirror's template asks of its copies, and the router cannot give them without touching the callers.
pub fn mirror_warnings(intent: &Intent, is_built_in: bool) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (index, route) in intent.routing.iter().flat_map(|routing| &routing.managed_routes).enumerate() {
        let mirrors = |step: &Step| matches!(step, Step::SetMirrorRoute(set) if set.name == route.name);
        let Some(template) = route.route_template.as_ref().filter(|_| intent.steps.iter().any(mirrors)) else {
            continue;
        };
        for (field, value) in &template.0 {
            let edits_requests = || value.items().iter().all(|filter| filter["type"] == "RequestHeaderModifier");
            let is_applied = is_built_in && (field == "timeouts" || field == "filters" && edits_requests());
            if !is_applied {
                let message = "a mirror's template is for its copies alone, and this router cannot give them this";
                let field = format!("spec.trafficRouting.managedRoutes[{index}].routeTemplate.{field}");
                warnings.push(Problem::new(field, message, "remove it").warning());
            }
        }
    }
    warnings
}

/// The matches of a route that outlived an earlier release.
fn lasting(route: &ManagedRoute, before: &[RouteTable]) -> Option<Vec<laneway_api::matching::RequestMatch>> {
    let mut entries = before.iter().flat_map(|table| &table.entries).filter(|_| route.stays());
    let entry = entries.find(|entry| entry.name.as_ref() == Some(&route.name))?;
    (entry.matches.is_empty() || !route.canary_route).then(|| entry.matches.clone())
}

/// At 100% the old pods are about to go, so not even a lasting route leads to them.
fn fully_shifted(entry: Entry, weight: Share) -> Entry {
    if weight == Share::ALL { Entry { canary: Share::ALL, ..entry } } else { entry }
}

/// Whether `next` sends the canary any request that `now` does not.
pub fn exposes_more(next: &[RouteTable], now: &[RouteTable]) -> bool {
    let covered = |table: &RouteTable, entry: &Entry| {
        let same = now.iter().filter(|old| old.service == table.service && old.route_refs == table.route_refs);
        same.flat_map(|old| &old.entries).any(|old| {
            (&old.name, &old.matches) == (&entry.name, &entry.matches)
                && old.canary >= entry.canary
                && old.mirror >= entry.mirror
        })
    };
    next.iter().any(|table| table.entries.iter().any(|entry| entry.reaches_canary() && !covered(table, entry)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_canary_carries_its_weight_and_never_outgrows_the_workload() {
        for replicas in 1..=100 {
            for millionths in [1, 100, 10_000, 150_000, 333_333, 500_000, 999_999, 1_000_000] {
                let layout = Layout { weight: Share::ratio(millionths, 1_000_000), ..Layout::default() };
                let pods = layout.pods(replicas, true);
                assert!(u64::from(pods) * 1_000_000 >= millionths * u64::from(replicas) && pods <= replicas);
                assert!((1..=replicas).contains(&layout.pods(replicas, false)));
            }
        }
    }

    #[test]
    fn without_a_router_the_pod_count_comes_nearest_to_the_weight() {
        let pods = |percent, replicas| {
            Layout { weight: Share::from_percent(percent).unwrap(), ..Layout::default() }.pods(replicas, false)
        };
        assert_eq!(
            [pods(0.0, 9), pods(1.0, 9), pods(10.0, 9), pods(25.0, 9), pods(30.0, 9), pods(80.0, 9)],
            [0, 1, 1, 3, 4, 9]
        );
    }
}
