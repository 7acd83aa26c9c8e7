//! StatefulSets and DaemonSets.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

fn of_kind(turn: Turn, name: &str, kind: &str, weight: u32) -> Shop {
    let mut shop = Shop::in_turn(turn, name, weight);
    shop.deployment.put(&["kind"], kind);
    shop.deployment.put(&["spec", "updateStrategy", "type"], "RollingUpdate");
    shop.rollout.put(&["spec", "workloadRef", "kind"], kind);
    shop
}

pub fn stateful_set(turn: Turn, name: &str) -> Shop {
    let mut shop = of_kind(turn, name, "StatefulSet", 60);
    shop.deployment.put(&["spec", "replicas"], 3);
    shop.deployment.put(&["spec", "serviceName"], "peers");
    shop.deployment.put(&["spec", "updateStrategy", "rollingUpdate", "partition"], 0);
    let mut peers = service("peers", "shop");
    peers.put(&["spec", "clusterIP"], "None");
    shop.others.push(peers);
    shop
}

/// It runs on the lab's three nodes.
pub fn daemon_set(turn: Turn, name: &str) -> Shop {
    let mut shop = of_kind(turn, name, "DaemonSet", 30);
    shop.deployment.remove(&["spec", "replicas"]);
    shop.deployment.put(&["spec", "template", "spec", "tolerations"], json!([{"operator": "Exists"}]));
    shop.rollout.put(&["spec", "nodeOrder"], json!([{"matchLabels": {"kubernetes.io/hostname": "node-3"}}]));
    shop
}

/// The version of each ready pod, by its name in a StatefulSet and by its node in a DaemonSet.
fn versions(shop: &Shop) -> BTreeMap<String, String> {
    let entry = |pod: &Value| {
        let place = if shop.deployment["kind"] == "DaemonSet" { pod["spec"]["nodeName"].text() } else { pod.name() };
        (place.to_owned(), pod["spec"]["containers"][0]["env"][0]["value"].text().to_owned())
    };
    shop.list("pods").iter().filter(|pod| is_ready(pod)).map(entry).collect()
}

#[track_caller]
fn await_pods(shop: &Shop, expected: [&str; 3]) {
    until(&format!("{expected:?}"), || versions(shop), |found| found.values().eq(expected));
}

/// It fails if Laneway has come to own a field of the manifests.
#[track_caller]
fn apply(shop: &Shop) {
    shop.send("apply --server-side", &shop.manifests()).ok();
}

#[track_caller]
fn assert_no_drift(shop: &Shop) {
    assert_eq!(shop.send("diff --server-side", &shop.manifests()).ok().out, "");
    apply(shop);
}

#[test]
fn alone_a_stateful_set_and_a_daemon_set_are_aborted_and_promoted_while_the_controller_is_killed() {
    let mut shops = [stateful_set(Turn::alone(), "stateful"), daemon_set(Turn::Nested, "daemon")];
    shops.iter().for_each(apply);
    shops.iter().for_each(|shop| shop.await_rest("v1"));
    let loads = shops.each_ref().map(Shop::load);
    for shop in &mut shops {
        shop.set_version("v2");
        apply(shop);
    }
    shops[0].await_status("a first weight", |status| status["weight"].as_f64() > Some(0.0));
    kill_leader();
    for (shop, expected, percent) in [(&shops[0], ["v1", "v2", "v2"], 60), (&shops[1], ["v1", "v1", "v2"], 30)] {
        shop.await_phase("Paused");
        await_pods(shop, expected);
        await_share(&shop.routed("/"), "v2", percent);
        await_versions(&shop.direct("shop", 80), &["v1"]);
        assert_no_drift(shop);
    }
    assert_eq!(shops[0].get("services/peers")["spec"]["selector"], json!({"app": "shop"}));

    shops.iter().for_each(|shop| shop.give("Abort"));
    shops[0].await_phase("Aborting");
    kill_leader();
    for shop in &shops {
        shop.await_phase("Aborted");
        await_pods(shop, ["v1"; 3]);
        assert_no_drift(shop);
        let evicted = shop.pods("").pop_last().unwrap();
        shop.kubectl(&format!("delete pod {evicted}")).ok();
        await_pods(shop, ["v1"; 3]);
        shop.laneway("retry shop").ok();
    }
    for shop in &shops {
        shop.await_phase("Paused");
    }
    shops.iter().for_each(|shop| _ = shop.laneway("promote shop").ok());
    kill_leader();
    for shop in &shops {
        shop.laneway("status shop --wait --timeout 5m").ok();
        shop.await_rest("v2");
        assert_no_drift(shop);
    }
    loads.into_iter().for_each(|load| _ = load.end());
    await_controller();
}

#[test]
fn a_partition_is_given_back_although_the_write_for_that_was_lost() {
    let mut shop = stateful_set(Turn::shared(), "given-back");
    let name = shop.namespace.clone();
    let owns = "metadata.managedFields.exists(entry, entry.manager == 'laneway' && 'f:spec' in entry.fieldsV1)";
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["statefulsets"], "operations": ["UPDATE"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": format!("!dyn(oldObject).{owns} || dyn(object).{owns}")}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let losing = [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    });
    shop.send("apply", &losing).ok();
    apply(&shop);
    shop.await_rest("v1");
    shop.set_version("v2");
    apply(&shop);
    shop.await_phase("Paused");
    let sync = || shop.send("apply --server-side", &shop.manifests());
    sync().refused("conflict with \"laneway\"");

    shop.send("delete", &losing).ok();
    until("a sync", sync, |ran| ran.code == 0);
    assert_no_drift(&shop);
    assert_eq!(shop.workload().label("laneway.dev/restoring-managers"), None);
    await_pods(&shop, ["v1", "v2", "v2"]);
}

#[test]
fn an_abort_puts_back_a_pod_that_is_stuck_and_no_volume_is_touched() {
    let mut shop = stateful_set(Turn::shared(), "volumes");
    let (class, storage) = (shop.namespace.clone(), json!({"storage": "1Mi"}));
    let volume = |number: u32| {
        let path = json!({"path": format!("/run/{class}-{number}"), "type": "DirectoryOrCreate"});
        let spec =
            json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": storage, "hostPath": path});
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("{class}-{number}")}, "spec": spec})
    };
    let volumes = [0, 1, 2].map(volume);
    shop.send("apply", &volumes).ok();
    let claim =
        json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": storage}});
    shop.deployment.put(&["spec", "volumeClaimTemplates"], json!([{"metadata": {"name": "data"}, "spec": claim}]));
    shop.deployment["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
    shop.start();
    let claims = |shop: &Shop| {
        BTreeSet::from_iter(shop.list("persistentvolumeclaims").iter().map(|claim| claim["metadata"].to_string()))
    };
    let (before, load) = (claims(&shop), shop.load());
    shop.set_version("sick");
    shop.apply();
    shop.await_status("the cause", |status| status["message"].text().contains("Readiness probe failed"));
    assert!(shop.laneway("status shop").ok().out.contains("VERSION"));
    shop.give("Abort");
    shop.await_phase("Aborted");
    await_pods(&shop, ["v1"; 3]);
    shop.laneway("undo shop").ok();
    shop.await_rest("v1");
    assert_eq!((claims(&shop), before.len()), (before, 3));
    assert_eq!(load.end()[0].versions(), ["v1"]);
    shop.send("delete --wait=false", &volumes).ok();
}

#[test]
fn a_daemon_set_releases_its_config_map_and_is_restarted() {
    let mut shop = daemon_set(Turn::shared(), "daemon-config");
    crate::config::configure(&mut shop, crate::config::config_map("settings", "v1"));
    shop.apply();
    shop.await_rest("");
    let load = shop.load();
    shop.others[0] = crate::config::config_map("settings", "v2");
    shop.apply();
    shop.await_phase("Paused");
    await_versions(&shop.as_tester("/"), &["v2"]);
    await_versions(&shop.direct("shop", 80), &["v1"]);
    shop.promote("");
    await_versions(&shop.direct("shop", 80), &["v2"]);
    let (before, revision) = (shop.pods(""), shop.status()["stableRevision"].take());
    shop.kubectl("rollout restart daemonset/shop").ok();
    until("new pods", || shop.pods(""), |pods| pods.is_disjoint(&before) && pods.len() == 3);
    assert_eq!(shop.await_phase("Healthy")["stableRevision"], revision);
    load.end();
}

#[test]
fn a_missing_workload_is_reported_and_one_that_is_deleted_in_mid_release_comes_back_as_stable() {
    let mut shop = daemon_set(Turn::shared(), "daemon-gone");
    shop.send("apply", &shop.manifests()[1..]).ok();
    shop.await_blocked("NotFound", "there is no DaemonSet");
    shop.start();
    shop.release("v2");
    shop.kubectl("delete daemonset shop").ok();
    let status = shop.await_status("the end", |status| status["release"].is_null());
    assert!(status["history"].to_string().contains("was deleted or replaced"), "{status}");
    until("the pods to go", || shop.list("pods"), Vec::is_empty);
    shop.apply();
    await_pods(&shop, ["v1"; 3]);
    shop.await_phase("Aborted");
    shop.kubectl("delete rollout shop --timeout 2m").ok();
    shop.assert_traffic_is_theirs();
}
