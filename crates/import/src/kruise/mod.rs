//! Kruise Rollouts, in v1alpha1 and v1beta1.

mod lane;
mod traffic;

use std::collections::BTreeMap;

use laneway_api::{kind::Kind, meta::Key, share::Share, span::Span};
use serde_json::{Value, json};

use crate::{
    Tool,
    field::{Field, Input},
    files::{Files, metadata, object},
    release::{self, ImportedRelease, pod_metadata, workload_ref},
};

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

/// A Rollout of either version.
struct Rollout<'a> {
    input: &'a Input,
    metadata: Value,
    workload: &'a str,
    strategy: Field<'a>,
}

impl<'a> Rollout<'a> {
    fn read(input: &'a Input) -> Option<Self> {
        let metadata = metadata(input);
        let spec = input.spec();
        let workload = release::deployment(&spec.get("workloadRef").or(spec.get("objectRef").get("workloadRef")))?;
        let strategy = spec.get("strategy").get("canary").or(spec.get("strategy").get("blueGreen"));
        spec.get("disabled").is(false);
        spec.get("strategy").get("paused").is(false);
        // How Kruise came by its canary's pods and Service makes no difference here.
        spec.get("rolloutID").skip();
        strategy.get("enableExtraWorkloadForCanary").flag();
        strategy.get("disableGenerateCanaryService").flag();
        Some(Self { input, metadata, workload, strategy })
    }

    /// Where it names a TrafficRouting.
    fn shared(&self) -> Field<'a> {
        let annotation = self.input.root().get("metadata").get("annotations").get("rollouts.kruise.io/trafficrouting");
        self.strategy.get("trafficRoutingRef").or(annotation)
    }

    fn patch(&self) -> Value {
        pod_metadata(&self.strategy.get("patchPodTemplateMetadata"))
    }

    fn add(self, files: &mut Files<'_>) {
        let mut release = ImportedRelease::new(traffic::routing(files, &self.strategy.get("trafficRoutings")));
        let size = files.get(&Kind::DEPLOYMENT, &self.input.key.sibling(self.workload));
        let size = size.and_then(|deployment| deployment["spec"]["replicas"].as_u64());
        let steps = self.strategy.get("steps").items();
        for (index, step) in steps.iter().enumerate() {
            let field = step.get("replicas");
            let weight = traffic::weight(step);
            let is_routed = release.routing.is_some() && (weight.is_some() || !step.get("matches").items().is_empty());
            if is_routed {
                replicas(&field).into_iter().for_each(|replicas| release.set_scale(&field, replicas));
                traffic::steer(&mut release, step);
            } else {
                // The pods' number gave the share.
                let share = match replicas(&field) {
                    None => weight,
                    Some(Value::String(part)) => percentage(&part),
                    Some(count) => count.as_u64().zip(size).map(|(count, size)| Share::ratio(count, size)),
                };
                match share {
                    Some(share) => release.set_weight(step, share),
                    None => {
                        field.lose("this share is not known", "give a percentage, or add the Deployment with its size")
                    }
                }
                release.remove_route(traffic::ROUTE);
            }
            // Kruise does not wait once all the pods of a canary release are new.
            let is_full = *field.value == "100%" || !field.exists() && weight == Some(Share::ALL);
            let duration = pause(step);
            if !is_full || index + 1 < steps.len() || self.input.spec().value["strategy"]["canary"].is_null() {
                release.pause(duration);
            }
        }
        let spec = json!({"workloadRef": workload_ref(self.workload), "patchCanaryMetadata": self.patch()});
        files.add(self.input, object(&Kind::ROLLOUT, self.metadata, release.spec(spec)));
    }
}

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
    files.all_given(&LANE).into_iter().for_each(|input| _ = lane::of_proposal(files, input));
}

fn percentage(text: &str) -> Option<Share> {
    Share::from_percent(text.strip_suffix('%')?.parse().ok()?).ok()
}

/// A count or a percentage.
fn replicas(field: &Field<'_>) -> Option<Value> {
    field.whole().map(Value::from).or_else(|| field.read(|value| percentage(value.as_str()?).map(|_| value.clone())))
}

/// None if the step waits for a person.
fn pause(step: &Field<'_>) -> Option<Span> {
    step.get("pause").get("duration").span()
}
