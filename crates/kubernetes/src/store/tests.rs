use laneway_api::{json::Json, status::ReleaseStatus};
use laneway_engine::{Platform, Recorded, Situation};
use laneway_planner::observed::{Action, Blocker};
use laneway_routers::Objects;
use serde_json::json;

use super::*;

fn service(version: u64, app: &str) -> Value {
    let metadata = json!({"name": "shop", "namespace": "a", "resourceVersion": version.to_string()});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": app}}})
}

fn entry(version: u64, app: &str) -> Entry {
    Entry::new(&Kind::SERVICE, service(version, app))
}

fn watched() -> (Store, Scope, Key) {
    let (store, scope) = (Store::default(), Scope::new(Kind::SERVICE, None));
    store.listed(&scope, Vec::new());
    (store, scope, Key::new("a", "shop"))
}

fn selected(store: &Store) -> Option<String> {
    let found = store.read().get(&Kind::SERVICE, &Key::new("a", "shop"));
    found.map(|service| service["spec"]["selector"]["app"].text().to_owned())
}

#[test]
fn a_slow_watch_does_not_undo_a_write() {
    let (store, _, key) = watched();
    store.learn(&Kind::SERVICE, &key, Some(service(9, "new")));
    store.saw(&Kind::SERVICE, entry(7, "old"));
    store.saw_deleted(&Kind::SERVICE, &entry(8, "old"));
    assert_eq!(selected(&store).unwrap(), "new");
}

#[test]
fn a_slow_answer_does_not_bring_a_deleted_object_back() {
    let (store, _, key) = watched();
    store.saw(&Kind::SERVICE, entry(7, "old"));
    store.saw_deleted(&Kind::SERVICE, &entry(8, "old"));
    store.learn(&Kind::SERVICE, &key, Some(service(7, "old")));
    assert_eq!(selected(&store), None);
}

#[test]
fn a_new_list_makes_up_for_lost_events_and_keeps_what_was_written_meanwhile() {
    let (store, scope, key) = watched();
    store.begin_list(&scope);
    store.learn(&Kind::SERVICE, &key, Some(service(9, "new")));
    store.listed(&scope, Vec::new());
    assert_eq!(selected(&store).unwrap(), "new");
    store.begin_list(&scope);
    store.listed(&scope, vec![entry(3, "restored")]);
    assert_eq!(selected(&store).unwrap(), "restored");
    store.begin_list(&scope);
    store.listed(&scope, Vec::new());
    assert_eq!(selected(&store), None);
}

#[test]
fn an_object_is_found_by_its_present_terms_in_its_own_namespace() {
    let (store, ..) = watched();
    store.saw(&Kind::SERVICE, entry(1, "old"));
    store.saw(&Kind::SERVICE, entry(2, "new"));
    let count = |namespace, app: &str| {
        store.read().find(&Kind::SERVICE, Some(namespace), IndexKey::Selecting("app".into(), app.into())).len()
    };
    assert_eq!([count("a", "new"), count("a", "old"), count("b", "new")], [1, 0, 0]);
}

#[test]
fn what_cannot_be_read_is_not_taken_for_absent() {
    let (store, scope, key) = watched();
    let denied = Access::Unreadable(Error::Forbidden(kube::core::Status::failure("no role", "Forbidden").boxed()));
    store.set_access(&scope, denied.clone());
    let reader = store.read();
    assert_eq!(reader.get(&Kind::SERVICE, &key), None);
    assert_eq!(reader.gaps()[&Kind::SERVICE], denied);
}

#[test]
fn a_pin_makes_one_service_stale_and_a_new_port_everything() {
    let (store, _, key) = watched();
    store.saw(&Kind::SERVICE, entry(1, "shop"));
    let router = store.read_for_router();
    router.find(&Kind::SERVICE, Some("a"), IndexKey::Declared("shop".into()));
    store.router().take();
    router.for_part(Part::Service(key.clone()), |own| own.get(&Kind::SERVICE, &key));
    let pin = crate::edit::Edit::Pin { hash: "abc".into(), labels: [("app".into(), "shop".into())].into() };
    let mut pinned = service(2, "shop");
    crate::edit::Record::default().wanting("shop", Some(pin)).settle(&mut pinned);
    assert_eq!(pinned["spec"]["selector"][crate::names::HASH], "abc");
    store.saw(&Kind::SERVICE, Entry::new(&Kind::SERVICE, pinned.clone()));
    assert_eq!(store.router().take(), [Part::Service(key)].into());
    pinned.put(&["spec", "ports"], json!([{"port": 81}]));
    store.saw(&Kind::SERVICE, Entry::new(&Kind::SERVICE, pinned));
    assert!(store.router().has(&Part::All));
}

#[test]
fn a_route_meets_those_of_its_host_of_a_wildcard_over_it_and_of_every_host() {
    let route = |(name, hosts): (&str, &[&str])| {
        let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": hosts});
        json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "metadata": {"name": name}, "spec": spec})
    };
    let all: [(&str, &[&str]); 4] =
        [("all", &[]), ("other", &["b.c.d"]), ("same", &["a.c.d", "*.d"]), ("wide", &["*.c.d"])];
    let store = Store::of(&all.map(route));
    let met = |host: &str| {
        Vec::from_iter(store.read().on_hosts(&Kind::HTTP_ROUTE, &[host.into()]).iter().map(|one| one.key().name))
    };
    assert_eq!(met("a.c.d"), ["all", "same", "wide"]);
    assert_eq!(met("*.c.d").len(), 4);
}

/// Tells which releases are looked at.
struct Onlooker(tokio::sync::mpsc::UnboundedSender<String>);

impl Platform for Onlooker {
    type Context = ();

    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH
    }

    fn observe(&self, key: &Key) -> Option<Situation<()>> {
        self.0.send(key.name.clone()).unwrap();
        None
    }

    async fn record(&self, _: &Situation<()>, _: &ReleaseStatus) -> Result<Recorded, Blocker> {
        unreachable!()
    }

    async fn act(&self, _: &Situation<()>, _: &ReleaseStatus, _: &Action) -> Result<(), Blocker> {
        unreachable!()
    }
}

#[tokio::test]
async fn a_release_under_way_is_looked_at_before_the_idle_ones() {
    let rollout = |at: usize| {
        let status = if at == 700 { json!({"release": {}}) } else { json!({}) };
        let metadata = json!({"name": at.to_string(), "namespace": "a"});
        json!({"apiVersion": "laneway.dev/v1alpha1", "kind": "Rollout", "metadata": metadata, "status": status})
    };
    let store = Store::of(&Vec::from_iter((0..1000).map(rollout)));
    let ((waker, wakeups), (sender, mut looks)) = (laneway_engine::waker(), tokio::sync::mpsc::unbounded_channel());
    tokio::spawn(laneway_engine::run(Arc::new(Onlooker(sender)), wakeups));
    let mut all_are_looked_at = async || {
        let mut names = std::collections::BTreeSet::from([looks.recv().await.unwrap()]);
        assert_eq!(names, ["700".to_owned()].into());
        while names.len() < 1000 {
            assert!(names.insert(looks.recv().await.unwrap()), "one was looked at twice");
        }
    };
    store.attach(Some(waker));
    all_are_looked_at().await;
    store.set_access(&Scope::new(Kind::SERVICE, None), Access::Ready);
    all_are_looked_at().await;
}

#[tokio::test]
async fn a_gateways_status_wakes_no_release_and_a_command_goes_before_all_that_its_edit_wakes() {
    let object = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "edge", "namespace": "a"}, "spec": spec});
    let mut gateway = object("gateway.networking.k8s.io/v1", "Gateway", json!({"gatewayClassName": "laneway"}));
    let command = object(laneway_api::API_VERSION, "RolloutCommand", json!({"targetRef": {"name": "999"}}));
    let store = Store::of([&gateway]);
    store.listed(&Scope::new(Kind::COMMAND, None), Vec::new());
    for name in (0..1000).map(|at| at.to_string()) {
        let reader = store.read_for(&Key::new("a", &name));
        reader.get(&Kind::GATEWAY, &gateway.key());
        reader.find(&Kind::COMMAND, Some("a"), IndexKey::For(name));
    }
    let see = |object: &Value| store.saw(&Kind::of(object), Entry::new(&Kind::of(object), object.clone()));
    let looks_after = |change: &dyn Fn()| {
        let ((waker, wakeups), (sender, looks)) = (laneway_engine::waker(), tokio::sync::mpsc::unbounded_channel());
        store.attach(Some(waker));
        change();
        tokio::spawn(laneway_engine::run(Arc::new(Onlooker(sender)), wakeups));
        looks
    };
    gateway.put(&["status", "listeners"], json!([{"attachedRoutes": 1}]));
    let reported = || {
        see(&gateway);
        see(
            &json!({"apiVersion": command["apiVersion"], "kind": "Rollout", "metadata": {"name": "999", "namespace": "a"}}),
        );
    };
    assert_eq!(looks_after(&reported).recv().await.unwrap(), "999");
    gateway.set_label("edited", "yes");
    let mut looks = looks_after(&|| [&gateway, &command].into_iter().for_each(see));
    assert_eq!(looks.recv().await.unwrap(), "999");
    assert_ne!(looks.recv().await.unwrap(), "999", "the edit wakes the others");
}
