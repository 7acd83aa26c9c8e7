//! The manual's commands for a cluster, run as they are written.

use std::{fs, path::Path};

use crate::{
    manual::{blocks, root, script},
    support::*,
};

/// In the shop's namespace.
fn shell(shop: &Shop, folder: &Path, commands: &str) -> Ran {
    let within = |name: &str| format!("{name}() {{ command {name} -n {} \"$@\"; }}\n", shop.namespace);
    run("bash -e", &format!("cd '{}'\n{}{}{commands}", folder.display(), within("kubectl"), within("laneway")))
}

#[test]
fn the_first_release_goes_as_written() {
    let ran = shell(&Shop::new("first", 50), &root(), &script("docs/guides/first-release.md")).ok();
    assert!(ran.out.contains("kind: Rollout") && ran.out.contains("checkout (canary) 100%"), "{}", ran.out);
}

#[test]
fn alone_with_the_controller_down_traffic_is_taken_back_and_a_fix_is_shipped_by_hand() {
    let _turn = Turn::alone();
    let [mut back, mut fixed] = ["back", "fixed"].map(|name| Shop::in_turn(Turn::Nested, name, 50));
    let (folder, pages) = (tempfile::tempdir().unwrap(), blocks("docs/guides/emergencies.md", "sh"));
    let [taking, shipping] = [1, 2].map(|index| pages[index].1.replace("checkout", "shop"));
    let (abort, by_hand) = taking.split_once('\n').unwrap();
    [&back, &fixed].iter().for_each(|shop| shop.start());
    let loads = [back.load(), fixed.load()];
    [&mut back, &mut fixed].into_iter().for_each(|shop| shop.release("v2"));
    let reinstall = Reinstall;
    kubectl(&format!("-n {SYSTEM} scale deployment/laneway --replicas 0")).ok();
    eventually("the controller to go", || controller_pods().is_empty());

    assert_eq!(shell(&back, folder.path(), abort).code, 3);
    for (shop, commands) in [(&back, by_hand), (&fixed, by_hand.split_once('\n').unwrap().1)] {
        fs::write(folder.path().join("route.yaml"), shop.route.to_string()).unwrap();
        shell(shop, folder.path(), commands).ok();
        await_versions(&shop.routed("/"), &["v1"]);
        await_versions(&shop.as_tester("/"), &["v1"]);
    }
    fixed.set_version("v3");
    fs::write(folder.path().join("deployment.yaml"), fixed.deployment.to_string()).unwrap();
    shell(&fixed, folder.path(), &shipping).ok();
    fixed.kubectl("rollout status deployment/shop --timeout 2m").ok();
    await_versions(&fixed.routed("/"), &["v3"]);
    drop(reinstall);
    back.await_phase("Aborted");
    back.assert_traffic_is_theirs();
    fixed.await_phase("Healthy");
    await_versions(&fixed.routed("/"), &["v3"]);
    loads.into_iter().for_each(|load| _ = load.end());
}
