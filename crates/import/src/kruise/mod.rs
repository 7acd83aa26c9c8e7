//! Kruise Rollouts, in v1alpha1 and v1beta1.

mod lane;
mod rollout;
mod traffic;

use std::collections::BTreeMap;

use laneway_api::{kind::Kind, meta::Key};

use crate::files::{Files, Tool};
use rollout::Rollout;

const GROUP: &str = "rollouts.kruise.io";
const ROLLOUT: Kind = Kind::known(GROUP, "Rollout");
const LANE: Kind = Kind::known(GROUP, "RolloutLane");
const TRAFFIC_ROUTING: Kind = Kind::known(GROUP, "TrafficRouting");

pub const TOOL: Tool = Tool {
    owns: |kind| kind.group == GROUP,
    translate,
    known: &[
        ("TrafficRouting", "no Rollout in these files uses it", "import them together"),
        ("paused", "a release is not paused by its manifest", "use `laneway pause`"),
        ("disabled", "a Rollout cannot be switched off", "leave it out until you want it"),
        ("failureThreshold", "a step waits for all the pods that it needs", "remove it"),
        ("requestHeaderModifier", "these headers are not changed", "give a managed route a `routeTemplate`"),
    ],
};

fn translate(files: &mut Files<'_>) {
    let mut lanes: BTreeMap<Key, Vec<Rollout<'_>>> = BTreeMap::new();
    for rollout in files.all_given(&ROLLOUT).into_iter().filter_map(Rollout::read) {
        match rollout.shared().text() {
            Some(name) => lanes.entry(rollout.input.key.sibling(name)).or_default().push(rollout),
            None => rollout.add(files),
        }
    }
    for (key, members) in lanes {
        let shared = files.given(&TRAFFIC_ROUTING, &key);
        if shared.and_then(|shared| lane::of_shared(files, shared, &members)).is_none() {
            for member in members {
                let remedy = "add a TrafficRouting to the files whose router can tag requests";
                member.shared().differs("there is no lane to join, so this is a Rollout of its own", remedy);
                member.add(files);
            }
        }
    }
    for input in files.all_given(&LANE) {
        lane::of_proposal(files, input);
    }
}
