//! A full disk, a clock that jumps, and a state folder from the first release.

use std::{fs, os::unix::fs::symlink};

use serde_json::Value;

use crate::support::{Load, Ran, Site, until};

#[tokio::test(flavor = "multi_thread")]
async fn with_a_full_disk_traffic_stays_as_it_is_and_a_command_says_why() {
    let (site, _v1, _v2) = Site::releasing("", "steps: [{setWeight: 50}, {pause: {}}]").await;
    let load = Load::start(&site.http, "GET", "/checkout", &[]);
    site.deploy(2);
    let (paused, stored) = (site.reach("Paused", Some(2)).await, fs::read(site.path("state/state.json")).unwrap());
    // Each write goes to this name first.
    symlink("/dev/full", site.path("state/.state.json.new")).unwrap();
    site.run("abort checkout").await.expect(1, "No space left on device");
    site.deploy(3);
    assert!(site.settle().await["problems"].to_string().contains("No space left on device"));
    for version in ["v1", "v2"] {
        load.reaches(version).await;
    }
    assert_eq!((site.status().await, fs::read(site.path("state/state.json")).unwrap()), (paused, stored));

    site.deploy(2);
    site.settle().await;
    fs::remove_file(site.path("state/.state.json.new")).unwrap();
    site.run("abort checkout").await.expect(0, "taken back");
    site.reach("Aborted", None).await;
    assert_eq!(load.failures(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clock_that_jumps_fails_no_request_and_holds_up_no_abort() {
    let mut site = Site::new();
    site.write_release("", "steps: [{setWeight: 50}, {pause: {duration: 1h}}, {pause: {}}]");
    let mut faketime = std::process::Command::new("faketime");
    faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
    let offset = site.path("offset");
    site.environment = vec![
        ("LD_PRELOAD", Ran::of(faketime).await.out.trim().to_owned()),
        ("FAKETIME_TIMESTAMP_FILE", offset.display().to_string()),
        ("FAKETIME_NO_CACHE", "1".to_owned()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
    ];
    let jump = |to: &str| {
        fs::write(offset.with_extension("new"), to).unwrap();
        fs::rename(offset.with_extension("new"), &offset).unwrap();
    };
    jump("+0");
    // Envoy's allocator hangs under that library. Another process writes the script, so that no fork holds it open.
    let mut install = std::process::Command::new("sh");
    let script = r"printf '#!/bin/sh\nunset LD_PRELOAD\nexec envoy \042$@\042\n' >plain-envoy && chmod +x plain-envoy";
    install.current_dir(site.folder.path()).args(["-c", script]);
    Ran::of(install).await.expect(0, "");
    site.options = format!("--envoy {}", site.path("plain-envoy").display());
    let _backends = (site.backend("v1", 9001).await, site.backend("v2", 9002).await);
    site.start().await;
    site.reach("Healthy", None).await;
    let load = Load::start(&site.http, "GET", "/checkout", &[]);
    site.deploy(2);
    site.reach("Paused", Some(2)).await;

    // A timed pause goes by the time of day. Any command has it looked at, as a minute's wait would.
    jump("+2d");
    site.run("resume checkout").await;
    site.reach("Paused", Some(3)).await;
    load.reaches("v2").await;
    jump("-2d");
    site.run("abort checkout").await.expect(0, "taken back");
    site.reach("Aborted", None).await;
    site.run("retry checkout").await.expect(0, "");
    load.reaches("v2").await;
    site.run("promote checkout --full").await.expect(0, "");
    site.reach("Healthy", None).await;
    assert_eq!(load.failures(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_folder_of_format_one_resumes_in_the_middle_of_its_release() {
    let mut site = Site::new();
    let here = |text: &str| text.replace("127.0.0.1", &site.ip.to_string());
    let (state, manifests) = (include_str!("../stored/1/state.json"), include_str!("../stored/1/manifests.json"));
    fs::create_dir(site.path("state")).unwrap();
    fs::write(site.path("state/state.json"), here(state)).unwrap();
    fs::write(site.path("state/manifests.json"), here(manifests)).unwrap();
    site.write("shop.yaml", manifests.parse::<Value>().unwrap()["sources"][0]["text"].as_str().unwrap());
    let mut backends = Vec::new();
    for number in 2..=3 {
        backends.push(site.backend(&format!("v{number}"), 9000 + number).await);
    }
    site.start().await;

    let stored = &state.parse::<Value>().unwrap()["rollouts"]["default/checkout"]["status"];
    let status = site.reach("Paused", stored["step"].as_u64()).await;
    for field in ["release", "members", "traffic", "history", "commands"] {
        assert!(laneway_api::json::Json::is_within(&stored[field], &status[field]), "{field}: {status}");
    }
    assert_eq!(site.http.send("GET", "/checkout", &[("user-agent", "firefox1")]).await.backend(), "v3");
    let load = Load::start(&site.http, "GET", "/checkout", &[]);
    until("both versions serve", async || load.backends() == ["v2", "v3"]).await;
    site.run("promote checkout --full").await.expect(0, "");
    assert_eq!(site.reach("Healthy", None).await["stableRevision"], "v3");
    assert_eq!(load.failures(), []);
}
