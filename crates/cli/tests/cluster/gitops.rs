//! The tools that write the user's objects, in the middle of a release.

use std::fs;

use crate::support::*;

/// An edit in Git to each object that a release touches.
fn edit(shop: &mut Shop, mark: &str) {
    let modifier = json!({"set": [{"name": "x-edit", "value": mark}]});
    let filters = json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": modifier}]);
    shop.route["spec"]["rules"][0].put(&["filters"], filters);
    shop.service.put(&["metadata", "annotations", "edit"], mark);
    shop.deployment.put(&["metadata", "labels", "edit"], mark);
}

#[track_caller]
fn assert_split_and_edited(shop: &Shop, mark: &str) {
    let rules = shop.get("httproutes/shop")["spec"]["rules"].items().to_vec();
    let marks = rules.iter().map(|rule| rule["filters"][0]["requestHeaderModifier"]["set"][0]["value"].text());
    assert_eq!(Vec::from_iter(marks), [mark, mark], "the managed rule follows the user's");
    let weights = rules[1]["backendRefs"].items().iter().map(|backend| backend["weight"].clone());
    assert_eq!(Vec::from_iter(weights), [70, 30]);
    let (service, deployment) = (shop.get("services/shop"), shop.get("deployments/shop"));
    assert!(service["spec"]["selector"][HASH].is_string() && service["metadata"]["annotations"]["edit"] == mark);
    assert_eq!([MANAGED, HELD, "edit"].map(|label| deployment.label(label)), [Some("shop"), Some("true"), Some(mark)]);
    assert_eq!(deployment["spec"]["paused"], true);
}

fn release_under(name: &str, verb: &str, diff: &str) {
    let mut shop = Shop::new(name, 30);
    if verb != "apply" {
        shop.deployment.put(&["spec", "paused"], false);
    }
    let sync = |shop: &Shop| assert_eq!(shop.send(verb, &shop.manifests()).ok().err, "");
    let assert_no_drift = |shop: &Shop| assert_eq!(shop.send(diff, &shop.manifests()).ok().out, "");
    sync(&shop);
    shop.await_rest("v1");
    let (load, direct) = (shop.load(), Load::on(name, &[shop.direct("shop", 80)]));
    shop.set_version("v2");
    sync(&shop);
    let status = shop.await_phase("Paused");
    assert_no_drift(&shop);

    for mark in ["one", "two"] {
        edit(&mut shop, mark);
        sync(&shop);
        assert_split_and_edited(&shop, mark);
        assert_no_drift(&shop);
    }
    let generation = shop.get("httproutes/shop")["metadata"]["generation"].clone();
    (0..3).for_each(|_| sync(&shop));
    assert_eq!(shop.get("httproutes/shop")["metadata"]["generation"], generation, "a sync changes nothing");
    assert_eq!(shop.status()["traffic"], status["traffic"], "the controller had nothing to mend");
    assert_eq!(direct.end()[0].versions(), ["v1"]);

    // Self-heal goes on through the whole promotion.
    shop.laneway("promote shop").ok();
    eventually("the end", || {
        sync(&shop);
        shop.status()["phase"] == "Healthy"
    });
    shop.await_rest("v2");
    assert_no_drift(&shop);
    let pods = shop.pods("v2");
    edit(&mut shop, "three");
    sync(&shop);
    shop.assert_nothing_is_left();
    assert_eq!(shop.pods("v2"), pods);
    load.end();
}

#[test]
fn client_side_apply_keeps_the_split_and_lands_its_edits() {
    release_under("client-side", "apply", "diff");
}

#[test]
fn server_side_apply_keeps_the_split_and_meets_no_conflict() {
    release_under("server-side", "apply --server-side", "diff --server-side");
}

#[test]
fn replace_keeps_the_split_the_hold_and_the_label() {
    let mut shop = Shop::new("replace", 30);
    shop.start();
    let load = shop.load();
    shop.set_version("v2");
    // The controller writes to these too, and `replace` gives up if that comes between its read and its write.
    let replace = |shop: &Shop| until("replace", || shop.send("replace", &shop.manifests()), |ran| ran.code == 0);
    replace(&shop);
    shop.await_phase("Paused");
    edit(&mut shop, "one");
    replace(&shop);
    assert_split_and_edited(&shop, "one");
    eventually("the finalizer", || !shop.get("rollouts/shop")["metadata"]["finalizers"].items().is_empty());

    // What was exported in mid-release has the edits in it, and applying it later brings none back.
    let mut exported = [shop.get("httproutes/shop"), shop.get("services/shop")];
    exported.iter_mut().for_each(|object| _ = object.remove(&["metadata", "resourceVersion"]));
    exported.iter_mut().for_each(|object| _ = object.remove(&["metadata", "managedFields"]));
    shop.promote("v2");
    shop.send("replace", &exported).ok();
    assert!(shop.route["spec"].is_within(&shop.get("httproutes/shop")["spec"]));
    assert_eq!(shop.get("services/shop")["spec"]["selector"], shop.service["spec"]["selector"]);
    load.end();
}

#[test]
fn helm_upgrades_and_rolls_back_in_mid_release() {
    let mut shop = Shop::new("helm", 30);
    let chart = tempfile::tempdir().unwrap();
    fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    fs::create_dir(chart.path().join("templates")).unwrap();
    let upgrade = |shop: &Shop| {
        for object in shop.manifests() {
            let file = chart.path().join(format!("templates/{}.yaml", object["kind"].text()));
            fs::write(file, serde_saphyr::to_string(&object).unwrap()).unwrap();
        }
        run(&format!("helm upgrade --install shop {} -n {}", chart.path().display(), shop.namespace), "").ok();
    };
    upgrade(&shop);
    shop.await_rest("v1");
    let load = shop.load();
    shop.set_version("v2");
    upgrade(&shop);
    assert_eq!(shop.laneway("status shop --wait --timeout 1s").code, 3, "Helm is done, and the release is not");
    shop.await_phase("Paused");
    edit(&mut shop, "one");
    upgrade(&shop);
    assert_split_and_edited(&shop, "one");
    shop.promote("v2");

    // After `undo` too, every field is still Helm's to change.
    shop.laneway("undo shop").ok();
    shop.await_rest("v1");
    shop.set_version("v3");
    edit(&mut shop, "two");
    upgrade(&shop);
    shop.await_phase("Paused");
    let stable = shop.pods("v1");
    run(&format!("helm rollback shop 1 -n {}", shop.namespace), "").ok();
    shop.route["spec"]["rules"][0].remove(&["filters"]);
    shop.await_rest("v1");
    assert_eq!(shop.pods("v1"), stable);
    load.end();
}

#[test]
fn pruning_does_not_take_what_a_release_generated() {
    let mut shop = Shop::new("prune", 30);
    shop.start();
    shop.release("v2");
    let canary = shop.get(&format!("services/shop-{}", shop.status()["canaryRevision"].text()));
    assert_eq!((canary.label("team"), canary.label("app.kubernetes.io/instance")), (Some("pay"), None));
    let pruned = shop.send("apply --prune -l team=pay --prune-allowlist core/v1/Service", &shop.manifests()).ok();
    assert!(!pruned.out.contains("pruned"), "{pruned:?}");
}

#[test]
fn alone_with_the_webhook_down_nothing_slips_through_and_an_abort_still_works() {
    let mut shop = Shop::in_turn(Turn::alone(), "webhook-down", 30);
    let sync = |shop: &Shop| shop.send("apply --server-side", &shop.manifests());
    sync(&shop).ok();
    shop.await_rest("v1");
    let load = shop.load();
    shop.set_version("v2");
    sync(&shop).ok();
    shop.await_phase("Paused");

    let reinstall = Reinstall;
    let elsewhere = r#"[{"op":"replace","path":"/spec/ports/0/targetPort","value":1}]"#;
    kubectl(&format!("-n {SYSTEM} patch service laneway --type json -p {elsewhere}")).ok();
    // The API server keeps its connections, so the pods behind them go too.
    kubectl(&format!("-n {SYSTEM} delete pods --all")).ok();
    leader();
    for object in [&shop.service, &shop.route] {
        shop.send("apply --server-side", std::slice::from_ref(object)).refused("edit.laneway.dev");
    }
    shop.kubectl("set env deployment/shop VERSION=v3").refused("hold.laneway.dev");
    shop.kubectl("rollout resume deployment/shop").refused("hold.laneway.dev");
    shop.kubectl("annotate deployment/shop note=fine").ok();
    shop.kubectl("scale deployment/shop --replicas 2").ok();
    shop.send("create", &[service("unrelated", "other")]).ok();
    shop.kubectl("delete service unrelated").ok();

    shop.laneway("promote shop").refused("commands.laneway.dev");
    shop.laneway("abort shop").ok();
    shop.await_phase("Aborted");
    shop.assert_traffic_is_theirs();
    drop(reinstall);
    edit(&mut shop, "after");
    shop.service.put(&["spec", "selector", "tier"], "web");
    assert_eq!(shop.send("apply --server-side --dry-run=server", &shop.manifests()).ok().err, "");
    assert_eq!(load.end()[1].versions(), ["v1"]);
}
