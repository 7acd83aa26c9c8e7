//! `install`, the chart, the roles and `uninstall`.

use crate::{
    in_place::{daemon_set, stateful_set},
    support::*,
};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/laneway");

#[test]
fn the_chart_and_install_give_the_same_objects() {
    let objects = |line: &str| {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&run(line, "").ok().out).unwrap();
        objects.retain(|object| object["kind"] != "Namespace");
        objects.sort_by_key(Json::id);
        objects
    };
    let cases = [
        ("", "-n laneway-system"),
        (
            "--dashboard-url https://a.test/b --oidc-issuer https://c.test --oidc-client-id d",
            "-n laneway-system --set dashboard.url=https://a.test/b,dashboard.issuer=https://c.test,dashboard.clientId=d",
        ),
        (
            "-n 123 --image a/b:1 --proxy-image c:2 --watch-namespace no,b --allow-network 10.0.0.0/8",
            "-n 123 --set image=a/b:1 --set proxyImage=c:2 --set namespaces={b,no} --set allowedNetworks={10.0.0.0/8}",
        ),
    ];
    for (ours, helms) in cases {
        let installed = objects(&format!("laneway install {ours}"));
        assert!(installed.len() > 15 && installed == objects(&format!("helm template laneway {CHART} {helms}")));
    }
    run(&format!("helm lint --strict {CHART}"), "").ok();
    let version = run(&format!("helm show chart {CHART}"), "").ok().out;
    assert!(version.contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"))));
    assert!(run("laneway install", "").out.contains(concat!("laneway:", env!("CARGO_PKG_VERSION"))));
}

#[test]
fn the_controller_is_restricted_and_each_role_can_do_its_part_alone() {
    let mut shop = Shop::new("roles", 50);
    let strict =
        kubectl(&format!("label --dry-run=server namespace {SYSTEM} pod-security.kubernetes.io/enforce=restricted"));
    assert_eq!(strict.ok().err, "");
    let as_controller = format!("--as system:serviceaccount:{SYSTEM}:laneway");
    shop.kubectl("create secret generic theirs").ok();
    let metadata = json!({
        "name": "token.laneway-0123456789",
        "labels": {"laneway.dev/copy": "true"},
        "annotations": {"kubernetes.io/service-account.name": "default"},
    });
    let token = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": metadata});
    shop.send(&format!("create {as_controller}"), &[token]).refused("no Secret but its own");
    for write in ["create secret generic new", "label secret theirs laneway.dev/copy=true", "delete secret theirs"] {
        shop.kubectl(&format!("{write} {as_controller}")).refused("no Secret but its own");
    }
    for forbidden in ["create pods", "create serviceaccounts --subresource token", "update rollouts.laneway.dev"] {
        let answer = shop.kubectl(&format!("auth can-i {forbidden} {as_controller}"));
        assert_eq!(answer.out.trim(), "no", "{forbidden}");
    }

    shop.start();
    shop.release("v2");
    let folder = tempfile::tempdir().unwrap();
    let [viewer, approver, editor] = ["viewer", "approver", "editor"].map(|role| {
        shop.kubectl(&format!("create rolebinding {role} --clusterrole laneway-{role} --user {role}")).ok();
        let mut config: Value = kubectl("config view --minify --flatten -o json").ok().out.parse().unwrap();
        config["users"][0].put(&["user", "as"], role);
        config["contexts"][0].put(&["context", "namespace"], shop.namespace.as_str());
        let file = folder.path().join(role);
        std::fs::write(&file, config.to_string()).unwrap();
        move |program: &str, line: &str| run(&format!("{program} {line} --kubeconfig {}", file.display()), "")
    });
    assert!(viewer("laneway", "status").ok().out.contains("Paused"));
    viewer("laneway", "status -A").refused("cannot read Rollouts");
    viewer("laneway", "abort shop").refused("ask for that permission");
    approver("kubectl", "delete rollout shop").refused("forbidden");
    approver("laneway", "pause shop").ok();
    editor("laneway", "resume shop").ok();
    editor("kubectl", "annotate rollout shop note=mine").ok();

    // Nobody gives a command in another's name, or changes one afterwards.
    let spec = json!({"targetRef": {"name": "shop"}, "action": "Abort", "revision": "another"});
    let metadata = json!({"name": "forged", "annotations": {"laneway.dev/given-by": "somebody"}});
    let forged =
        json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "RolloutCommand", "metadata": metadata, "spec": spec});
    shop.send("create --as approver", &[forged]).ok();
    editor("kubectl", "annotate --overwrite lrc forged laneway.dev/given-by=somebody").ok();
    editor("kubectl", r#"patch lrc forged --type merge -p {"spec":{"action":"Promote"}}"#).refused("cannot be changed");
    let answered = until("an answer", || shop.get("rolloutcommands/forged"), |command| command["status"].is_object());
    assert_eq!(
        (&answered["status"]["applied"], &answered["metadata"]["annotations"]["laneway.dev/given-by"]),
        (&json!(false), &json!("approver"))
    );
    let givers = Vec::from_iter(shop.status()["commands"].items().iter().map(|command| command["by"].clone()));
    assert_eq!(givers, ["approver", "editor", "approver"]);
}

#[test]
fn alone_uninstall_takes_releases_back_first_and_helm_installs_for_some_namespaces() {
    let mut shop = Shop::in_turn(Turn::alone(), "uninstall", 50);
    let mut in_place = [stateful_set(Turn::Nested, "uninstall-stateful"), daemon_set(Turn::Nested, "uninstall-daemon")];
    in_place.iter().for_each(Shop::apply);
    shop.start();
    for other in &mut in_place {
        other.await_rest("v1");
        other.set_version("v2");
        other.apply();
    }
    let (load, stable) = (shop.load(), shop.pods("v1"));
    shop.release("v2");
    in_place.iter().for_each(|other| _ = other.await_phase("Paused"));
    let _reinstall = Reinstall;
    let left = run("laneway uninstall", "").ok();
    for other in in_place {
        other.send("apply", std::slice::from_ref(&other.deployment)).refused("Laneway held this template back");
        until("stable alone", || other.pods("v1").len(), |pods| *pods == 3);
        let resumed = other.workload();
        assert!(other.deployment["spec"]["updateStrategy"].is_within(&resumed["spec"]["updateStrategy"]), "{resumed}");
    }
    assert!(left.err.contains(&format!("Deployment {}/shop has its stable template", shop.namespace)), "{left:?}");
    shop.send("apply", std::slice::from_ref(&shop.deployment)).refused("Laneway held this template back");
    let mut next = shop.deployment.clone();
    next.put(&["spec", "template", "metadata", "annotations", "next"], "yes");
    let rolled = shop.send("apply --dry-run=server -o json", &[next]).ok().out;
    assert!(!rolled.contains("paused") && !rolled.contains("laneway"), "{rolled}");
    shop.assert_traffic_is_theirs();
    assert_eq!(shop.pods(""), stable);
    let kinds = "crds,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,roles,leases,secrets,deployments";
    until("nothing to be left", || kubectl(&format!("get {kinds} -A -o name")).out, |names| !names.contains("laneway"));
    assert!(
        !kubectl("get validatingadmissionpolicies,validatingadmissionpolicybindings")
            .ok()
            .out
            .contains("laneway-secrets")
    );
    shop.kubectl("label service shop laneway.dev/restoring-managers=true").ok();
    assert!(run("laneway uninstall", "").ok().out.contains("removed 0 objects"));
    assert_eq!(shop.get("services/shop").label("laneway.dev/restoring-managers"), None);
    shop.laneway("status").refused("laneway install");

    let values = format!("--set image={} --set namespaces={{{}}}", image(), shop.namespace);
    run(&format!("helm install laneway {CHART} -n {SYSTEM} {values} --wait"), "").ok();
    await_controller();
    let elsewhere = Shop::in_turn(Turn::Nested, "unwatched", 50);
    elsewhere.send("create", std::slice::from_ref(&elsewhere.rollout)).ok();
    shop.set_version("v1");
    shop.start();
    shop.release("v2");
    shop.promote("v2");
    assert!(elsewhere.status().is_null());
    let answer = elsewhere.kubectl(&format!("auth can-i list deployments --as system:serviceaccount:{SYSTEM}:laneway"));
    assert_eq!(answer.out.trim(), "no");
    load.end();
    run("laneway uninstall", "").ok();
    run(&format!("helm uninstall laneway -n {SYSTEM}"), "").ok();
}
