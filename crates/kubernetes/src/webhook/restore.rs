//! Workloads that are made anew, by a restore or by `kubectl replace --force`, before a release has ended.

use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_routers::Objects;

use super::admission::{Answer, Request};
use crate::{
    model::deployment::{hold, kept_stable, template},
    names::{self, STABLE_REVISION},
    store::Reader,
};

pub fn restore(request: &Request, reader: &Reader<'_>) -> Answer {
    let mut answer = Answer::unchanged(request);
    let object = &request.object;
    if Kind::of(object) == Kind::REPLICA_SET {
        // The Services come back without their pins, so a canary's pods would get a full share of their callers.
        answer.object.put(&["spec", "replicas"], 0);
        return answer;
    }
    let key = Key::new(&request.namespace, names::config_map(&object.key().name));
    let Some(config_map) = reader.get(&Kind::CONFIG_MAP, &key) else { return answer };
    let rollout = config_map.label(names::MANAGED).filter(|name| reader.release(&key.sibling(name)).is_some());
    let is_new = config_map["data"][STABLE_REVISION] != names::revision(template(object)).name;
    if let Some(rollout) = rollout
        && is_new
        && kept_stable(&config_map, object).is_some()
    {
        hold(&mut answer.object);
        answer.object.set_label(names::MANAGED, rollout);
        answer.object.set_label(names::STABLE, config_map["data"][STABLE_REVISION].clone());
        answer.warnings.push(format!(
            "this template was never released, so the stable version starts in its place; see `laneway status {rollout}`"
        ));
    }
    answer
}
