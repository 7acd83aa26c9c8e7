//! `install --gitops`. Argo CD's scripts run in Lua 5.1, the version that it embeds.

use std::process::Command;

use laneway_api::{
    json::Json,
    kind::Kind,
    status::{Phase, ReleaseStatus},
};
use serde_json::{Value, json};

use crate::support::{Ran, laneway};

async fn install(arguments: &[&str]) -> Ran {
    let mut command = laneway();
    command.args(["install", "--gitops"]).args(arguments);
    Ran::of(command).await
}

async fn patches(tool: &str) -> Vec<Value> {
    let printed = install(&[tool, "-o", "json"]).await.json();
    printed["patches"].items().iter().map(|one| one["patch"].clone()).collect()
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => format!("{{{}}}", String::from_iter(items.iter().map(|item| literal(item) + ","))),
        Value::Object(fields) => {
            let each = fields.iter().map(|(name, field)| format!("[{name:?}]={},", literal(field)));
            format!("{{{}}}", String::from_iter(each))
        }
        scalar => scalar.to_string(),
    }
}

/// Of an object in its second generation. As in Argo CD, the script has no string library.
async fn health(settings: &Value, kind: &Kind, status: Value) -> String {
    let script = settings["data"][format!("resource.customizations.health.laneway.dev_{kind}")].text();
    let object = literal(&json!({"metadata": {"generation": 2}, "status": status}));
    let program = format!(
        "debug.setmetatable('', nil)
         local health = setfenv(function() {script} end, {{obj = {object}, ipairs = ipairs}})()
         io.write(health.status, ' / ', health.message)"
    );
    Command::new("lua5.1").arg("-v").output().expect("`make test` installs lua5.1");
    let mut lua = Command::new("lua5.1");
    lua.args(["-e", &program]);
    Ran::of(lua).await.expect(0, "").out
}

fn condition(name: &str, holds: bool, generation: u32) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": name, "status": status, "message": "why", "observedGeneration": generation})
}

#[tokio::test]
async fn argo_cd_shows_each_phase_of_a_release() {
    let settings = &patches("argocd").await[0];
    for kind in &Kind::RELEASES {
        for (phase, stalled, expected) in [
            (Phase::Healthy, false, "Healthy"),
            (Phase::Progressing, false, "Progressing"),
            (Phase::Paused, false, "Suspended"),
            (Phase::Promoting, false, "Progressing"),
            (Phase::Promoting, true, "Degraded"),
            // A revert in Git passes through this phase, and ends well.
            (Phase::Aborting, false, "Progressing"),
            (Phase::Aborting, true, "Degraded"),
            (Phase::Aborted, true, "Degraded"),
            (Phase::Blocked, true, "Degraded"),
        ] {
            let message = "why".to_owned();
            let mut status = json!(ReleaseStatus { phase, message, observed_generation: 2, ..Default::default() });
            let ready = condition("Ready", phase == Phase::Healthy, 2);
            status.put(&["conditions"], vec![ready, condition("Stalled", stalled, 2)]);
            assert_eq!(health(settings, kind, status.clone()).await, format!("{expected} / {phase}: why"));
            status.put(&["observedGeneration"], 1);
            assert!(health(settings, kind, status).await.starts_with("Progressing / Laneway has not seen"));
        }
    }
}

#[tokio::test]
async fn argo_cd_shows_whether_this_generation_of_a_standing_kind_is_accepted() {
    let settings = &patches("argocd").await[0];
    let unseen = "Progressing / Laneway has not seen this spec yet";
    for kind in &Kind::STANDING {
        for (conditions, expected) in [
            (vec![condition("Accepted", true, 2), condition("Enforced", true, 2)], "Healthy / why"),
            (vec![condition("Accepted", true, 2), condition("Enforced", false, 2)], "Healthy / Not enforced: why"),
            (vec![condition("Accepted", false, 2)], "Degraded / why"),
            (vec![condition("Accepted", true, 1)], unseen),
            (vec![condition("Accepted", false, 1)], unseen),
        ] {
            assert_eq!(health(settings, kind, json!({"conditions": conditions})).await, expected);
        }
    }
    for kind in Kind::RELEASES.iter().chain(&Kind::STANDING) {
        assert_eq!(health(settings, kind, Value::Null).await, unseen);
    }
}

#[tokio::test]
async fn flux_gets_a_check_for_every_kind_that_has_conditions() {
    let kinds = Vec::from_iter(Kind::RELEASES.iter().chain(&Kind::STANDING).map(Kind::to_string));
    for settings in &patches("flux").await[..2] {
        let checks = settings["spec"]["healthCheckExprs"].items();
        assert_eq!(Vec::from_iter(checks.iter().map(|check| check["kind"].text())), kinds);
        assert!(checks[0]["failed"].text().contains("c.type == 'Stalled' && c.status == 'True'"));
        assert_eq!(settings["spec"]["timeout"], "1h");
    }
}

#[tokio::test]
async fn the_settings_say_where_they_go_and_cannot_be_applied_over_whole_objects() {
    for tool in ["argocd", "flux"] {
        let text = install(&[tool]).await.expect(0, "").out;
        assert!(text.split("---\n").all(|document| document.starts_with("# Merge into ")));
        let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        assert_eq!(documents, patches(tool).await);
        assert!(documents.iter().all(|document| document["kind"].is_null()));
    }
    install(&["flux", "--image", "laneway:1"]).await.expect(2, "cannot be used with");
}
