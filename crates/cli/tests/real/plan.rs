//! `plan`, `explain` and `validate` for the routers of a cluster, from files.

use std::{fs, io::Write, process::Stdio};

use laneway_api::json::Json;
use serde_json::{Value, json};

use crate::{
    golden::{self, Router},
    support::{EXAMPLE, Ran, laneway},
};

pub fn run(arguments: &[&str], manifests: &str) -> Ran {
    let mut command = laneway();
    command.args(arguments).args(["-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(manifests.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn explained(step: usize, url: &str, options: &[&str], manifests: &str) -> Value {
    let step = step.to_string();
    let ran = run(&[&["explain", "-o", "json", "--step", &step, "GET", url], options].concat(), manifests);
    ran.expect(0, "").out.parse().unwrap()
}

fn share(destinations: &Value, service: &str, version: &str) -> f64 {
    let found = destinations.items().iter().find(|one| one["service"] == service && one["version"] == version);
    found.map_or(0.0, |one| one["weight"].as_f64().unwrap())
}

#[test]
fn every_release_is_planned_on_every_router_as_its_golden_file_says() {
    for router in Router::all() {
        let releases =
            golden::releases().into_iter().map(|release| (router.golden(&release), router.manifests(&release)));
        for (golden, manifests) in releases.chain(router.lanes()) {
            let ran = run(&["plan"], &manifests);
            // The place in the file is the same for all.
            let remarks = ran.err.lines().filter(|line| !line.contains("spring: spec.workloadList")).map(|line| {
                let (severity, rest) = line.split_once(": ").unwrap();
                let remark = rest.split_once("Rollout shop: ").or(rest.split_once("RolloutLane spring: "));
                format!("{severity}: {}\n", remark.map_or(rest, |(_, remark)| remark))
            });
            let said = remarks.collect::<String>() + &ran.out;
            if std::env::var_os("LANEWAY_WRITE_GENERATED").is_some() {
                fs::write(&golden, &said).unwrap();
            }
            assert_eq!(said, fs::read_to_string(&golden).unwrap(), "{}", golden.display());
            assert_eq!(ran.code, i32::from(said.lines().any(|line| line.starts_with("error: "))));
        }
    }
}

#[test]
fn every_router_that_takes_a_release_gives_its_requests_the_same_shares() {
    for router in Router::all() {
        for release in golden::releases().iter().filter(|release| router.refusal(release).is_none()) {
            let (manifests, last) = (router.manifests(release), release.steps.len());
            for expected in &release.requests {
                let headers = expected.headers.iter().flat_map(|header| ["-H", header]);
                let options = Vec::from_iter(headers.chain(expected.from.iter().flat_map(|from| ["--from", from])));
                let said =
                    explained(last, &format!("http://{}{}", router.host(), expected.path()), &options, &manifests);
                let shares = [("backends", "canary"), ("backends", "stable"), ("mirrors", "canary")];
                let shares = shares.map(|(list, version)| share(&said[list], "shop", version));
                let what = format!("{} on {}: {expected:?} gets {said:#}", release.name, router.name);
                assert_eq!(shares, [expected.canary, 100.0 - expected.canary, expected.mirror], "{what}");
            }
            for path in ["/other", "/shop/static/a"].iter().filter(|_| router.routes.contains("/shop/static")) {
                let headers = ["-H", "x-tester:yes", "-H", "x-copy:yes"];
                let said = explained(last, &format!("http://{}{path}", router.host()), &headers, &manifests);
                assert_eq!(
                    (share(&said["backends"], "web", "stable"), &said["mirrors"]),
                    (100.0, &json!([])),
                    "{said:#}"
                );
            }
        }
    }
}

fn suite(router: &str, release: &str) -> String {
    Router::named(router).manifests(golden::releases().iter().find(|one| one.name == release).unwrap())
}

#[test]
fn a_step_is_printed_as_manifests_and_explained_by_name() {
    let manifests = suite("istio", "header-and-weights");
    let printed = run(&["plan", "--step", "2"], &manifests).expect(0, "");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&printed.out).unwrap();
    assert_eq!(Vec::from_iter(objects.iter().map(|one| one["kind"].text())), ["VirtualService", "DestinationRule"]);
    let own: Vec<Value> = serde_saphyr::from_multiple(&Router::named("istio").routes).unwrap();
    let kept = objects[0]["spec"]["http"].items().iter().filter(|rule| !rule["name"].text().starts_with("laneway-"));
    assert!(kept.eq(own[0]["spec"]["http"].items()), "the user's routes stay as written");

    let said = explained(2, "http://shop.test/shop", &["-H", "X-Tester: yes"], &manifests);
    assert_eq!(
        (&said["route"], &said["object"], &said["rule"]),
        (&json!("testers"), &json!("VirtualService shop"), &json!(2))
    );
    let said = explained(2, "http://other.test/", &[], &manifests);
    assert_eq!((&said["route"], &said["backends"]), (&Value::Null, &json!([])));
    run(&["plan", "--step", "3"], &manifests).expect(2, "from 0 to 2");
    run(&["plan", "shpo"], &manifests).expect(1, "did you mean `shop`?");
}

#[test]
fn routes_of_several_routers_move_together_and_each_must_allow_a_step() {
    let with = |release: &str| {
        let refs = r#""routeRefs":[{"kind":"Mapping","name":"shop"},"#;
        format!(
            "{}\n---\n{}",
            suite("istio-mesh", release).replace(r#""routeRefs":["#, refs),
            Router::named("emissary").routes
        )
    };
    for url in ["http://shop.test/shop/cart", "http://shop/"] {
        assert_eq!(share(&explained(1, url, &[], &with("weights"))["backends"], "shop", "canary"), 10.0);
    }
    run(&["validate"], &with("fine-weights"))
        .expect(1, "spec.steps[0]: in Mapping shop, Emissary cannot give the canary 0.0003%");
}

#[test]
fn validate_warns_of_a_route_that_cannot_match_and_of_a_share_that_may_starve() {
    for router in ["istio", "traefik", "traefik-gateway", "emissary"] {
        let elsewhere = suite(router, "narrow").replace("/shop/cart", "/elsewhere");
        run(&["validate"], &elsewhere).expect(0, "can never match");
    }
    let shadowed = suite("istio", "mirror-above-header")
        .replace("x-copy", "x-tester")
        .replace(r#""steps":["#, r#""steps":[{"setMirrorRoute":{"name":"shadow"}},"#);
    run(&["validate"], &shadowed).expect(0, "an earlier route takes its requests");
    run(&["validate"], &suite("traefik", "fine-weights")).expect(0, "sends the canary none");
    assert_eq!(run(&["validate"], &suite("istio", "fine-weights")).expect(0, "valid").err, "");
}

#[test]
fn local_mode_refuses_what_only_other_routers_have() {
    let validate = |old: &str, new: &str| run(&["validate"], &EXAMPLE.replace(old, new));
    validate("{method: GET}", "{sourceRefs: [{name: a}]}").expect(0, "calls through no proxy");
    validate("kind: HTTPRoute, name: shop", "kind: Ingress, name: shop").expect(1, "reads no Ingress");
    run(&["plan"], EXAMPLE).expect(0, "the built-in router edits no object");
}
