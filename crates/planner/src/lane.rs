//! What every platform asks of a lane.

use laneway_api::{
    meta::Key,
    problem::Problem,
    rollout::{MemberSpec, Rollout},
    share::Share,
    status::{Traffic, Version},
};

use crate::intent::Intent;

/// Refuses a tag that an `earlier` lane of its namespace has.
pub fn shared_tag<'a>(intent: &Intent, earlier: impl IntoIterator<Item = &'a Rollout>) -> Option<Problem> {
    let tag = &intent.lane.as_ref()?.tag;
    let has_it = |other: &&Rollout| {
        other.key().namespace == intent.key.namespace && other.spec.tag(&other.metadata.name).as_ref() == Some(tag)
    };
    let message = format!("the {} has the tag {tag} too", earlier.into_iter().find(has_it)?.id());
    Some(Problem::new("spec.trafficRouting.requestHeaderModifier", message, "give each lane its own"))
}

/// Another lane that gets every request of this one's entry, and leaves no room in the header for this one's tag.
pub fn ahead<'a>(lane: &Key, own: &Traffic, others: impl IntoIterator<Item = &'a Rollout>) -> Option<String> {
    let entry = |traffic: &Traffic| {
        traffic.tables.iter().find_map(|table| Some((table.service.clone(), table.entry()?.tag.name.clone())))
    };
    let shared = if own.pin == Some(Version::Stable) { entry(own)? } else { return None };
    let is_ahead = |other: &&Rollout| {
        let theirs = other.status.as_ref().map(|status| &status.traffic).filter(|theirs| theirs.weight == Share::ALL);
        other.key().namespace == lane.namespace
            && theirs.and_then(entry).as_ref() == Some(&shared)
            && (own.weight != Share::ALL || other.key() < *lane)
    };
    others.into_iter().find(is_ahead).map(|other| other.key().name)
}

/// The members whose canaries no request could reach. `is_called` says whether a sidecar may call a Service.
pub fn unrouted(lane: &Rollout, is_called: impl Fn(&Key) -> bool) -> Vec<Problem> {
    let is_reached = |member: &MemberSpec| {
        let is_led_to = Some(member.service()) == lane.spec.service() || !member.route_refs.is_empty();
        is_led_to || !member.is_routed() || is_called(&lane.key().sibling(member.service()))
    };
    let problem = |(index, member): (usize, &MemberSpec)| {
        let message = format!("nothing routes tagged requests to {}", member.name());
        let remedy = "give its callers sidecars, give it `routeRefs`, or set `routing: Application`";
        Problem::new(format!("spec.workloadList[{index}]"), message, remedy)
    };
    lane.spec.workload_list.iter().enumerate().filter(|(_, member)| !is_reached(member)).map(problem).collect()
}
