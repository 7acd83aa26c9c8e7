//! Whole releases, with the invariants checked after every change to any object.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jiff::{SignedDuration, Timestamp};
use laneway_api::{json::Json, kind::Kind};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Faults, Simulation,
    api_server::{ApiServer, Author},
    controllers::{self, endpoints, is_ready},
    start_controller, story,
};
use crate::names;

pub const REPLICAS: usize = 3;
const MANIFESTS: &str = "
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: laneway}}
- {apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {selector: {app: shop}, ports: [{port: 80}]}}
- apiVersion: gateway.networking.k8s.io/v1
  kind: HTTPRoute
  metadata: {name: shop}
  spec: {parentRefs: [{name: public}], rules: [{backendRefs: [{name: shop, port: 80}]}]}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: shop}
  spec:
    replicas: 3
    selector: {matchLabels: {app: shop}}
    template: {metadata: {labels: {app: shop}}, spec: {containers: [{name: shop, image: v1}]}}
- apiVersion: laneway.dev/v1alpha1
  kind: Rollout
  metadata: {name: shop}
  spec:
    workloadRef: {kind: Deployment, name: shop}
    trafficRouting: {routeRefs: [{name: shop}], router: GatewayAPI, settle: 0s, drain: 0s}
    steps: [{setWeight: 50}, {pause: {}}]
";

pub fn manifests() -> Vec<Value> {
    serde_saphyr::from_str(MANIFESTS).unwrap()
}

/// The images of the ready pods behind a Service.
pub fn images(server: &ApiServer, service: &str) -> Vec<String> {
    let pods = endpoints(server, &server.get(&Kind::SERVICE, service));
    pods.iter().map(|pod| pod["spec"]["containers"][0]["image"].text().to_owned()).collect()
}

pub fn check_capacity(server: &ApiServer) {
    let require = |holds: bool, what: &str| assert!(holds, "{what}\n{}", story(server));
    require(images(server, "shop").len() >= REPLICAS, "the Service has too few pods");
    let route = server.get(&Kind::HTTP_ROUTE, "shop");
    let backends = route["spec"]["rules"][0]["backendRefs"].items();
    let weight = |backend: &Value| backend["weight"].as_u64().unwrap_or(1) as usize;
    let total: usize = backends.iter().map(weight).sum();
    for backend in backends {
        let pods = images(server, backend["name"].text()).len();
        require(pods * total >= REPLICAS * weight(backend), "a backend has more traffic than pods");
    }
}

/// The same where the versions share `replicas` pods, with so many more and so many missing.
pub fn check_capacity_within(server: &ApiServer, replicas: usize, surge: usize, unavailable: usize) {
    let require = |holds: bool, what: &str| assert!(holds, "{what}\n{}", story(server));
    let pods = server.list(&Kind::POD);
    require(pods.iter().filter(|pod| is_ready(pod)).count() + unavailable >= replicas, "too few pods are ready");
    // The last old pod goes once the Deployment has the canary's, and may have started another.
    let is_handing_over = server.get(&Kind::ROLLOUT, "shop")["status"]["release"]["stage"] == "HandingOver";
    let sets = server.list(&Kind::REPLICA_SET);
    let wanted: u64 = sets.iter().filter_map(|set| set["spec"]["replicas"].as_u64()).sum();
    require(wanted as usize <= replicas + surge.max(is_handing_over.into()), "too many pods are asked for");
    require(!images(server, "shop").is_empty(), "the Service has no pod");
    let route = server.get(&Kind::HTTP_ROUTE, "shop");
    let backends = route["spec"]["rules"][0]["backendRefs"].items();
    let weight = |backend: &Value| backend["weight"].as_u64().unwrap_or(1) as usize;
    let total: usize = backends.iter().map(weight).sum();
    for backend in backends.iter().filter(|backend| weight(backend) > 0) {
        let pods = images(server, backend["name"].text()).len();
        require(
            pods > 0 && (pods + unavailable) * total >= replicas * weight(backend),
            "a backend has more traffic than pods",
        );
    }
}

fn check_unproven(server: &ApiServer) {
    assert!(images(server, "shop").iter().all(|image| image == "v1"), "the Service reaches v2\n{}", story(server));
}

struct Release {
    simulation: Simulation,
    is_promoted: Arc<AtomicBool>,
    /// The objects after each of Laneway's and the user's writes, until a promotion is asked for.
    backups: Arc<Mutex<Vec<Vec<Value>>>>,
}

impl Release {
    async fn at_its_gate(faults: Faults, promotion: &str) -> Self {
        let mut simulation = Simulation::new(faults);
        let mut objects = manifests();
        let mut rollout = objects.pop().unwrap();
        objects.into_iter().for_each(|object| simulation.apply(object));
        simulation.settle(|_| true).await;
        rollout.put(&["spec", "promotion"], promotion);
        simulation.apply(rollout);
        simulation.settle(|status| status["phase"] == "Healthy").await;

        let mut release = Self { simulation, is_promoted: Arc::default(), backups: Arc::default() };
        let (is_promoted, backups, saved) = (release.is_promoted.clone(), release.backups.clone(), Mutex::new(0));
        release.simulation.server.lock().check = Some(Box::new(move |server| {
            check_capacity(server);
            if !is_promoted.load(Relaxed) {
                check_unproven(server);
                if std::mem::replace(&mut *saved.lock(), server.log.len()) != server.log.len() {
                    backups.lock().push(server.objects.values().cloned().collect());
                }
            }
        }));
        release.deploy("v2");
        release.simulation.settle(|status| status["phase"] == "Paused").await;
        release
    }

    fn deploy(&self, image: &str) {
        let mut deployment = self.simulation.get(&Kind::DEPLOYMENT);
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        self.simulation.apply(deployment);
    }

    fn scale(&self, replicas: usize) {
        let mut deployment = self.simulation.get(&Kind::DEPLOYMENT);
        deployment["spec"]["replicas"] = replicas.into();
        self.simulation.apply(deployment);
    }

    fn command(&self, action: &str) {
        self.is_promoted.store(action == "Promote", Relaxed);
        self.simulation.command(json!({"action": action}));
    }

    fn pods(&self) -> BTreeSet<String> {
        self.simulation.server.lock().list(&Kind::POD).iter().map(|pod| pod.key().name).collect()
    }

    fn assert_only_serving(&self, image: &str) {
        let server = self.simulation.server.lock();
        assert_eq!(images(&server, "shop"), [image; REPLICAS], "{}", story(&server));
        assert_eq!(server.list(&Kind::POD).len(), REPLICAS);
        assert_eq!(server.list(&Kind::SERVICE).len(), 1);
        for declared in &manifests()[1..3] {
            assert_eq!(server.get(&Kind::of(declared), "shop")["spec"], declared["spec"]);
        }
    }
}

pub fn all_faults() -> impl Iterator<Item = Faults> {
    let seeds = std::env::var("LANEWAY_PLATFORM_SEEDS").map_or(12, |count| count.parse().unwrap());
    [Faults::None, Faults::CrashAfterEveryWrite].into_iter().chain((0..seeds).map(Faults::Seeded))
}

#[tokio::test]
async fn a_promotion_never_lacks_pods_and_a_swap_keeps_those_that_were_tested() {
    for (faults, promotion) in all_faults().flat_map(|faults| [(faults, "Swap"), (faults, "Rolling")]) {
        let mut release = Release::at_its_gate(faults, promotion).await;
        let at_the_gate = release.pods();
        release.command("Promote");
        release.simulation.settle(|status| status["phase"] == "Healthy").await;
        release.assert_only_serving("v2");
        let kept = release.pods().intersection(&at_the_gate).count();
        assert_eq!(kept, if promotion == "Swap" { 2 } else { 0 }, "{faults:?}");
        let server = release.simulation.server.lock();
        assert!(server.objects.values().all(|object| object.label(names::GENERATED).is_none()), "{faults:?}");
        assert!(server.get(&Kind::DEPLOYMENT, "shop")["spec"]["paused"].is_null(), "{faults:?}");
    }
}

#[tokio::test]
async fn a_failed_promotion_can_still_be_aborted_after_an_outage_of_the_api_server() {
    let mut release = Release::at_its_gate(Faults::None, "Rolling").await;
    release.command("Promote");
    let simulation = &mut release.simulation;
    for _ in 0..100 {
        if simulation.status()["release"]["stage"] != "HandingOver" {
            simulation.step().await;
        }
    }
    simulation.server.lock().refuses_pods = true;
    let mut rollout = simulation.get(&Kind::ROLLOUT);
    rollout.put(&["spec", "progressDeadline"], "1ms");
    simulation.apply(rollout);
    simulation.settle(|status| status["message"].text().contains("the promotion failed")).await;

    simulation.platform.writer.store.note_routers_lag(Timestamp::now() + SignedDuration::from_hours(1));
    simulation.command(json!({"action": "Abort"}));
    simulation.settle(|status| status["release"]["ending"]["result"] == "Aborted").await;
}

#[tokio::test]
async fn after_an_abort_or_a_deletion_stable_has_the_pods_that_it_had() {
    for (faults, deletes) in all_faults().flat_map(|faults| [(faults, false), (faults, true)]) {
        let mut release = Release::at_its_gate(faults, "Swap").await;
        let at_the_gate = release.pods();
        if deletes {
            let rollout = release.simulation.get(&Kind::ROLLOUT);
            release.simulation.server.lock().delete(Author::User, &rollout);
        } else {
            release.command("Abort");
        }
        release.simulation.settle(|status| if deletes { status.is_null() } else { status["phase"] == "Aborted" }).await;
        release.assert_only_serving("v1");
        assert!(release.pods().is_subset(&at_the_gate), "{faults:?}");
        assert_eq!(release.simulation.get(&Kind::DEPLOYMENT)["spec"]["paused"], true, "{faults:?}");
    }
}

#[tokio::test]
async fn an_old_version_that_fills_from_zero_before_laneway_acts_does_not_become_stable() {
    for faults in all_faults().take(4) {
        let mut release = Release::at_its_gate(faults, "Swap").await;
        release.command("Promote");
        release.simulation.settle(|status| status["phase"] == "Healthy").await;
        release.simulation.server.lock().check = None;
        // After going back, v2 needs its steps again.
        release.deploy("v1");
        release.simulation.settle(|status| status["phase"] == "Healthy").await;
        let proven = release.simulation.status()["stableRevision"].take();
        release.scale(0);
        release.simulation.settle(|_| true).await;

        release.deploy("v2");
        release.scale(REPLICAS);
        for controller in controllers::ALL.iter().cycle().take(20) {
            controller(&mut release.simulation.server.lock());
        }
        assert_eq!(images(&release.simulation.server.lock(), "shop"), ["v2"; REPLICAS]);
        release.simulation.platform = start_controller(&release.simulation.server);
        let has_a_pod = |server: &ApiServer| assert!(!images(server, "shop").is_empty(), "{}", story(server));
        release.simulation.server.lock().check = Some(Box::new(has_a_pod));
        release.simulation.settle(|status| status["phase"] == "Paused").await;
        assert_eq!(release.simulation.status()["stableRevision"], proven);
        assert_eq!(images(&release.simulation.server.lock(), "shop"), ["v1"; REPLICAS], "{faults:?}");

        release.simulation.server.lock().check = Some(Box::new(check_capacity));
        release.command("Promote");
        release.simulation.settle(|status| status["phase"] == "Healthy").await;
        release.assert_only_serving("v2");
    }
}

/// As Velero does it: no UIDs, owners or status, and the Rollout last.
pub async fn restored(backup: &[Value], faults: Faults) -> Simulation {
    let mut simulation = Simulation::new(faults);
    let order =
        [Kind::WEBHOOKS, Kind::CONFIG_MAP, Kind::REPLICA_SET, Kind::DEPLOYMENT, Kind::SERVICE, Kind::HTTP_ROUTE];
    for kinds in [&order[..], &[Kind::COMMAND, Kind::ROLLOUT]] {
        for mut object in
            kinds.iter().flat_map(|kind| backup.iter().filter(|object| Kind::of(object) == *kind)).cloned()
        {
            object.remove(&["metadata", "ownerReferences"]);
            simulation.apply(object);
        }
        simulation.server.lock().check = Some(Box::new(check_unproven));
        simulation.settle(|status| status.is_null() || ["Paused", "Aborted"].contains(&status["phase"].text())).await;
    }
    simulation
}

#[tokio::test]
async fn a_backup_from_any_moment_promotes_nothing_and_keeps_an_abort() {
    let mut release = Release::at_its_gate(Faults::None, "Swap").await;
    release.command("Abort");
    release.simulation.settle(|status| status["phase"] == "Aborted").await;
    let backups = release.backups.lock().clone();
    assert!(backups.len() > 30, "{}", backups.len());
    for (seed, backup) in (0..).zip(&backups) {
        let simulation = restored(backup, Faults::Seeded(seed)).await;
        let saved = &backup.iter().find(|object| object["kind"] == "Rollout").unwrap()["status"];
        // `laneway abort` returns once the routes are confirmed. A backup from before that may have either.
        let expected: &[&str] = match saved["phase"].text() {
            "Aborting" if saved["traffic"]["confirmedAt"].is_null() => &["Paused", "Aborted"],
            "Aborting" | "Aborted" => &["Aborted"],
            // The command is restored too, and has not been answered.
            _ if backup.iter().any(|object| Kind::of(object) == Kind::COMMAND) => &["Paused", "Aborted"],
            _ => &["Paused"],
        };
        let (phase, server) = (simulation.status()["phase"].take(), simulation.server.lock());
        assert_eq!(images(&server, "shop"), ["v1"; REPLICAS], "backup {seed}\n{}", story(&server));
        assert!(expected.contains(&phase.text()), "backup {seed} is {phase}\n{}", story(&server));
    }
}

#[tokio::test]
async fn on_envoy_gateway_rules_come_before_the_canary_and_go_after_it() {
    let steps = "[{setHeaderRoute: {name: a, match: [{headers: [{name: x-a, value: a}]}]}}, {pause: {}}]";
    for (faults, action) in all_faults().take(5).flat_map(|faults| [(faults, "Promote"), (faults, "Abort")]) {
        let mut simulation = Simulation::new(faults);
        let mut objects = manifests();
        objects[4].put(&["spec", "trafficRouting", "router"], "EnvoyGateway");
        objects[4].put(&["spec", "trafficRouting", "managedRoutes"], json!([{"name": "a"}]));
        objects[4].put(&["spec", "steps"], serde_saphyr::from_str::<Value>(steps).unwrap());
        objects.into_iter().for_each(|object| simulation.apply(object));
        simulation.settle(|status| status["phase"] == "Healthy").await;
        simulation.server.lock().check = Some(Box::new(|server| {
            let rules = server.get(&Kind::HTTP_ROUTE, "shop")["spec"]["rules"].items().len();
            assert!(rules == 2 || server.list(&Kind::SERVICE).len() == 1, "{}", story(server));
        }));
        let mut release = Release { simulation, is_promoted: Arc::default(), backups: Arc::default() };
        release.deploy("v2");
        release.simulation.settle(|status| status["phase"] == "Paused").await;
        release.command(action);
        release.simulation.settle(|status| ["Healthy", "Aborted"].contains(&status["phase"].text())).await;
        release.assert_only_serving(if action == "Abort" { "v1" } else { "v2" });
    }
}
