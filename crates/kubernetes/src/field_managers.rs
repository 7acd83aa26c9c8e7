//! Changing a user's fields without becoming their manager, which would make the next server-side apply conflict.
//!
//! That takes two writes. The first labels the object, so that the second is made even after a crash between them.

use std::{convert::Infallible, time::Duration};

use laneway_api::{json::Json, kind::Kind};
use laneway_routers::backends;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{Error, MANAGER},
    names,
    store::IndexKey,
    write::Seen,
    writer::Writer,
};

const RETRY: Duration = Duration::from_secs(5);
const MOST_CONFLICTS: usize = 10;

/// Replaces an object, and gives the fields that have changed back to their managers.
pub async fn replace_unowned(writer: &Writer, before: &Value, mut after: Value) -> Result<Value, Error> {
    let Seen { kind, key, .. } = Seen::of(before);
    if managers(before).is_empty() {
        return writer.fenced()?.replace(&kind, &key, &after).await;
    }
    after.set_label(names::RESTORING_MANAGERS, "true");
    let mut object = writer.fenced()?.replace(&kind, &key, &after).await?;
    for _ in 0..MOST_CONFLICTS {
        match give_back(writer, managers(before), &object).await {
            Err(Error::Conflict) => object = writer.cluster.get(&kind, &key).await?.ok_or(Error::NotFound)?,
            done => return done,
        }
    }
    Ok(object)
}

/// The kinds whose objects may be replaced so.
pub fn kinds() -> impl Iterator<Item = Kind> {
    let others = [Kind::SERVICE, Kind::BUDGET, Kind::DESTINATION_RULE, Kind::AUTOSCALER];
    backends().map(|backend| backend.kind()).chain(others).chain(Kind::WORKLOADS)
}

/// Makes each second write that is missing, until it is dropped.
pub async fn finish_interrupted(writer: Writer) -> Infallible {
    loop {
        for kind in kinds() {
            let (_, labelled) = writer.store.read().glance(&kind, None, IndexKey::RestoringManagers);
            for object in labelled {
                if let Err(error) = finish(&writer, Seen::of(&object)).await {
                    tracing::warn!(object = %object.id(), "its fields cannot be given back yet: {error}");
                }
            }
        }
        sleep(RETRY).await;
    }
}

/// Makes the second write alone. The earlier managers are not known, so the fields are left without one.
pub async fn finish(writer: &Writer, Seen { kind, key, .. }: Seen) -> Result<(), Error> {
    let object = writer.cluster.get(&kind, &key).await?;
    let Some(object) = object.filter(|object| object.label(names::RESTORING_MANAGERS).is_some()) else { return Ok(()) };
    match give_back(writer, managers(&object), &object).await {
        // The conflict may be with a second write that knew them, which another try would undo.
        Ok(_) | Err(Error::Conflict) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn give_back(writer: &Writer, earlier: &[Value], object: &Value) -> Result<Value, Error> {
    let Seen { kind, key, version } = Seen::of(object);
    let metadata = json!({
        "resourceVersion": version,
        "labels": {names::RESTORING_MANAGERS: null},
        "managedFields": restored(earlier, managers(object)),
    });
    writer.fenced()?.patch(&kind, &key, &json!({"metadata": metadata})).await
}

fn managers(object: &Value) -> &[Value] {
    object["metadata"]["managedFields"].items()
}

/// The `earlier` managers, but for those who have written since. Laneway manages no part of the spec.
fn restored(earlier: &[Value], now: &[Value]) -> Vec<Value> {
    let same = |one: &Value, another: &Value| {
        ["manager", "operation", "subresource"].iter().all(|field| one[field] == another[field])
    };
    let has_written = |entry: &&Value| {
        entry["manager"] != MANAGER && !earlier.iter().any(|old| same(old, entry) && old["time"] == entry["time"])
    };
    let newer: Vec<&Value> = now.iter().filter(has_written).collect();
    let kept = earlier.iter().filter(|old| !newer.iter().any(|entry| same(old, entry)));
    let mut restored = Vec::from_iter(kept.chain(newer.iter().copied()).cloned());
    for own in restored.iter_mut().filter(|entry| entry["manager"] == MANAGER) {
        own.remove(&["fieldsV1", "f:spec"]);
    }
    restored
}

#[test]
fn no_field_of_the_spec_stays_laneways_after_an_earlier_write_was_interrupted() {
    let entry = |manager: &str, time: u32, fields: Value| json!({"manager": manager, "time": time, "fieldsV1": fields});
    let (spec, both) = (json!({"f:spec": {"f:a": {}}}), json!({"f:metadata": {}, "f:spec": {"f:b": {}}}));
    let earlier = [entry("helm", 1, spec.clone()), entry("kubectl", 1, json!({})), entry(MANAGER, 1, both.clone())];
    let now = [entry("helm", 1, json!({})), entry("kubectl", 2, spec.clone()), entry(MANAGER, 2, both)];
    let expected =
        [entry("helm", 1, spec.clone()), entry(MANAGER, 1, json!({"f:metadata": {}})), entry("kubectl", 2, spec)];
    assert_eq!(restored(&earlier, &now), expected);
}
