//! The check of a lane's tag. In a mesh the lane has three services, of which the first and the last change.

use laneway_api::{kind::Kind, status::Phase};
use serde_json::{Value, json};

use super::Run;
use crate::{
    expectation::is_near,
    manifests::{BACK, FRONT},
    pod::protocol::{Answer, TAG, Tally},
    release::Release,
    report::Checked,
};

const NEW: &str = "v3";
const WEIGHT: f64 = 30.0;
const REQUESTS: u32 = 400;

/// Whether a request had the tag without meeting every new version, or met one without the tag.
fn is_mixed(answer: &Answer) -> bool {
    let mut changed = [&answer.version].into_iter().chain(answer.behind.last());
    changed.any(|version| (version == NEW) != answer.has_tag)
}

fn judge(tally: &Tally) -> Result<String, String> {
    let tagged = tally.count(|answer| answer.has_tag);
    let mixed = tally.count(is_mixed);
    let seen = format!("{tagged} of {REQUESTS} requests were tagged, and {mixed} met a wrong version");
    if mixed == 0 && is_near(tagged, REQUESTS, WEIGHT) { Ok(seen) } else { Err(seen) }
}

impl Run<'_> {
    pub async fn lane(self) -> Checked {
        let suite = self.suite;
        self.rollout.delete().await?;
        let member = |role: &&str| {
            let routes = if *role == FRONT { Vec::new() } else { suite.route_refs(role) };
            json!({"workloadRef": suite.workload_ref(role), "routeRefs": routes})
        };
        let members: Vec<Value> = suite.chain().iter().map(member).collect();
        let mut routing = suite.traffic_routing();
        routing["requestHeaderModifier"] = json!({"set": [{"name": TAG, "value": "verify"}]});
        let spec = json!({
            "workloadList": members,
            "trafficRouting": routing,
            "start": {"quietPeriod": "3s"},
            "steps": [{"setWeight": WEIGHT}, {"pause": {}}],
        });
        let lane = Release::create(suite.scratch, Kind::LANE, spec, suite.patience()).await?;
        if suite.is_mesh() {
            suite.deploy(BACK, NEW).await?;
        }
        suite.deploy(FRONT, NEW).await?;
        lane.reach(Phase::Paused).await?;
        self.sampler.expect_that(&self.sampler.chain_batch(REQUESTS), judge).await
    }
}
