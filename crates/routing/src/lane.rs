//! Which version of each member of a lane a request meets.

use laneway_api::{rollout::Rollout, share::Share, status::Version};

use crate::{
    conditions::Conditions,
    explanation::{Destination, Explanation},
    request::Request,
};

/// The version at each member, for a request that enters the lane or is a call within it. Without a status, every
/// member is taken to have changed.
pub fn versions(lane: &Rollout, request: &Request, explained: &Explanation) -> Vec<Destination> {
    let Some(tag) = lane.spec.tag(&lane.metadata.name) else { return Vec::new() };
    let members = &lane.spec.workload_list;
    let mut entries = lane.spec.traffic_routing.iter().flat_map(|routing| &routing.route_refs);
    let route = explained.object.as_ref().map(|object| object.key.name.as_str());
    let is_entry = entries.any(|entry| Some(entry.name.as_str()) == route);
    let drawn = explained.tagged.iter().find(|(own, _)| is_entry && *own == tag).map(|(_, share)| *share);
    let is_member = |to: &Destination| members.iter().any(|member| member.service().as_str() == to.service);
    let carried = tag.carried().is_some_and(|carried| Conditions::from(&carried).matches(request));
    let followed = carried && explained.backends.iter().any(|to| is_member(to) && to.version == Version::Canary);
    let Some(tagged) = drawn.or(followed.then_some(Share::ALL)) else { return Vec::new() };
    let mut destinations = Vec::new();
    for member in members {
        let is_unchanged = lane.status.as_ref().is_some_and(|status| status.leaves_out(member.name()));
        let canary = if is_unchanged { Share::NONE } else { tagged };
        for (version, weight) in [(Version::Stable, canary.rest()), (Version::Canary, canary)] {
            if weight != Share::NONE {
                destinations.push(Destination { service: member.service().to_string(), version, weight });
            }
        }
    }
    destinations
}
