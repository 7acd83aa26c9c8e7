//! `schema`.

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::support::{Ran, laneway};

async fn schema(kind: Option<&str>) -> Ran {
    let mut command = laneway();
    command.arg("schema").args(kind);
    Ran::of(command).await
}

#[tokio::test]
async fn every_kind_has_a_schema_that_stands_alone() {
    let all = schema(None).await.json();
    let kinds = all["then"]["properties"]["kind"]["enum"].items();
    assert!(kinds.contains(&json!("Rollout")) && kinds.contains(&json!("StaticWorkload")));
    for kind in kinds.iter().map(Value::as_str).chain([None]) {
        let printed = schema(kind).await;
        let whole = printed.json();
        for target in printed.out.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
            assert!(whole.pointer(target).is_some(), "{kind:?} lacks {target}");
        }
        assert!(!printed.out.contains("x-kubernetes-"), "{kind:?}");
    }
}

#[tokio::test]
async fn a_rollout_and_a_lane_each_refuse_the_fields_of_the_other() {
    for (kind, own, other) in
        [("rollout", "workloadRef", "workloadList"), ("RolloutLane", "workloadList", "workloadRef")]
    {
        let spec = &schema(Some(kind)).await.json()["properties"]["spec"];
        assert_eq!((&spec["required"], &spec["additionalProperties"]), (&json!([own]), &json!(false)));
        assert!(spec["properties"][other].is_null());
        let tag = &spec["properties"]["trafficRouting"]["properties"]["requestHeaderModifier"];
        assert_eq!(tag.is_object(), kind == "RolloutLane");
    }
    schema(Some("Rolout")).await.expect(2, "did you mean `Rollout`?");
}
