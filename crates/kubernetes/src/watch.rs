//! Keeping a store filled by watches.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource,
    core::{ApiResource, PartialObjectMeta},
    runtime::watcher::{self, Config, Event},
};
use laneway_api::{json::Json, kind::Kind};
use laneway_routers::SECURITY_KINDS;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};

use crate::{
    cluster::{Cluster, Error, OF_ANY_VERSION, api_version, definition, resource, typed},
    model::in_place,
    names,
    store::{Access, Entry, IndexKey, Scope, Store},
    watched::Watched,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// Each kind holds a page in memory while it is listed.
const PAGE: u32 = 100;
/// A connection that dies in silence is noticed only when its watch should have ended, so watches are short.
const WATCH_SECONDS: u32 = 15;
/// An API server that has just started refuses everyone until it has read its roles, which can take some seconds.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(20);
/// The label by which Gateway API marks a kind of policy.
const POLICY: &str = "gateway.networking.k8s.io/policy";
/// Policies that are attached by name, and lack that label.
const UNMARKED_POLICIES: [&str; 6] = [
    "authorizationpolicies.security.istio.io",
    "requestauthentications.security.istio.io",
    "wasmplugins.extensions.istio.io",
    "securitypolicies.gateway.envoyproxy.io",
    "backendtrafficpolicies.gateway.envoyproxy.io",
    "envoyextensionpolicies.gateway.envoyproxy.io",
];

/// The kinds of route that need no definition.
const BUILT_IN: [Kind; 2] = [Kind::INGRESS, Kind::INGRESS_CLASS];

/// The watches end when this is dropped.
pub struct Watches {
    cluster: Cluster,
    store: Arc<Store>,
    tasks: JoinSet<()>,
}

impl Watches {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), store: Arc::default(), tasks: JoinSet::new() }
    }

    /// Everything that releases read, in these namespaces or in all.
    pub fn for_releases(cluster: &Cluster, namespaces: &[String]) -> Self {
        let mut watches = Self::new(cluster);
        let whole = [
            Kind::ROLLOUT,
            Kind::LANE,
            Kind::COMMAND,
            Kind::TEMPLATE,
            Kind::STRATEGY,
            Kind::SCHEDULE,
            Kind::DEPLOYMENT,
            Kind::STATEFUL_SET,
            Kind::DAEMON_SET,
            Kind::REPLICA_SET,
            Kind::AUTOSCALER,
            Kind::RESOURCE_QUOTA,
            Kind::SERVICE,
            Kind::ENDPOINT_SLICE,
            Kind::BUDGET,
            Kind::NETWORK_POLICY,
        ];
        let listed = namespaces.iter().map(|namespace| Some(namespace.as_str()));
        for namespace in listed.chain(namespaces.is_empty().then_some(None)) {
            for kind in whole.iter().chain(&Kind::STANDING) {
                watches.add(Scope::new(kind.clone(), namespace));
            }
            watches.add_metadata::<ConfigMap>(Scope::new(Kind::CONFIG_MAP_METADATA, namespace));
            watches.add_metadata::<Secret>(Scope::new(Kind::SECRET_METADATA, namespace));
            let generated = [Kind::CONFIG_MAP, Kind::JOB, Kind::ACCOUNT].map(|kind| (kind, names::GENERATED));
            for (kind, label) in generated.into_iter().chain([(Kind::POD, names::PROXY)]) {
                watches.spawn(Scope::new(kind.clone(), namespace), resource(&kind), Config::default().labels(label));
            }
        }
        watches.add(Scope::new(Kind::NAMESPACE, None));
        watches.add_named(Scope::new(Kind::WEBHOOKS, None), names::INSTALLATION);
        for kind in BUILT_IN.into_iter().chain(Kind::CLUSTER_WIDE) {
            watches.add(Scope::new(kind, None));
        }
        for kind in optional_kinds() {
            watches.store.set_access(&Scope::new(kind, None), Access::Loading);
        }
        watches.tasks.spawn(follow_definitions(Self { store: watches.store(), ..Self::new(cluster) }));
        watches.tasks.spawn(follow_in_place(Self { store: watches.store(), ..Self::new(cluster) }));
        watches
    }

    pub fn store(&self) -> Arc<Store> {
        self.store.clone()
    }

    pub fn add(&mut self, scope: Scope) {
        self.spawn(scope.clone(), resource(&scope.kind), Config::default());
    }

    pub fn add_named(&mut self, scope: Scope, name: &str) {
        self.add_where(scope, &format!("metadata.name={name}"));
    }

    pub fn add_where(&mut self, scope: Scope, fields: &str) {
        self.spawn(scope.clone(), resource(&scope.kind), Config::default().fields(fields));
    }

    /// The API server sends no `data`.
    fn add_metadata<K>(&mut self, scope: Scope)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Send + 'static,
    {
        self.store.set_access(&scope, Access::Loading);
        let api: Api<PartialObjectMeta<K>> = match &scope.namespace {
            Some(namespace) => Api::namespaced(self.cluster.client(), namespace),
            None => Api::all(self.cluster.client()),
        };
        let json = |found: PartialObjectMeta<K>| json!({"metadata": found.metadata});
        self.tasks.spawn(follow(api, Config::default(), api_version(&scope.kind), scope, self.store(), json));
    }

    fn spawn(&mut self, scope: Scope, resource: ApiResource, config: Config) -> AbortHandle {
        self.store.set_access(&scope, Access::Loading);
        let api: Api<Watched> = match &scope.namespace {
            Some(namespace) => Api::namespaced_with(self.cluster.client(), namespace, &resource),
            None => Api::all_with(self.cluster.client(), &resource),
        };
        self.tasks.spawn(follow(api, config, resource.api_version, scope, self.store(), |watched| watched.object))
    }
}

/// The kinds that a cluster may lack. Routes of any namespace can compete for a request, so all are watched.
fn optional_kinds() -> impl Iterator<Item = Kind> {
    let of_routers = laneway_routers::resources().map(|(kind, ..)| kind);
    of_routers.filter(|kind| !BUILT_IN.contains(kind)).chain(SECURITY_KINDS).chain([Kind::VERTICAL_AUTOSCALER])
}

/// Watches the pods of StatefulSets and DaemonSets, and what goes with them, only where one is released.
async fn follow_in_place(mut watches: Watches) {
    let store = watches.store();
    let kinds = [Kind::RELEASES, in_place::KINDS].concat();
    let mut changes = store.changes();
    let mut running: BTreeMap<Scope, AbortHandle> = BTreeMap::new();
    loop {
        let mut wanted = Vec::new();
        for namespace in store.namespaces_with(&kinds, &IndexKey::InPlace) {
            wanted
                .extend([Kind::POD_METADATA, Kind::CONTROLLER_REVISION].map(|kind| Scope::new(kind, Some(&namespace))));
        }
        if !store.namespaces_with(&kinds, &IndexKey::OrderingNodes).is_empty() {
            wanted.push(Scope::new(Kind::NODE_METADATA, None));
        }
        for (scope, task) in running.extract_if(.., |scope, _| !wanted.contains(scope)) {
            task.abort();
            store.listed(&scope, Vec::new());
            store.set_access(&scope, Access::Missing);
        }
        for scope in wanted {
            let mut config = Config::default();
            if scope.kind == Kind::POD_METADATA {
                config = config.labels(in_place::REVISION_HASH);
            }
            running.entry(scope.clone()).or_insert_with(|| watches.spawn(scope.clone(), resource(&scope.kind), config));
        }
        while watches.tasks.try_join_next().is_some() {}
        sleep(FIRST_RETRY).await;
        let _ = changes.changed().await;
    }
}

/// Starts and ends the watches of kinds as their definitions come and go.
async fn follow_definitions(mut watches: Watches) {
    let definitions = Arc::<Store>::default();
    let scope = Scope::new(Kind::DEFINITION, None);
    definitions.set_access(&scope, Access::Loading);
    let api: Api<PartialObjectMeta<CustomResourceDefinition>> = Api::all(watches.cluster.client());
    let version = api_version(&scope.kind);
    watches.tasks.spawn(follow(api, Config::default(), version, scope, definitions.clone(), |found| json!(found)));
    definitions.loaded().await;
    let mut changes = definitions.changes();
    let mut running: BTreeMap<String, (Kind, AbortHandle)> = BTreeMap::new();
    loop {
        let (access, defined) = definitions.read().glance(&Kind::DEFINITION, None, IndexKey::All);
        let exists = |name: &str| access != Access::Ready || defined.iter().any(|found| found.name() == name);
        for (_, (kind, task)) in running.extract_if(.., |name, _| !exists(name)) {
            task.abort();
            watches.store.set_policy(&kind, false);
            watches.store.set_access(&Scope::new(kind, None), Access::Missing);
        }
        // Policies come first, so that the store does not count as loaded without them.
        let mut undiscovered = false;
        for name in defined.iter().filter(|found| is_policy(found)).map(|found| found.key().name) {
            if running.contains_key(&name) {
                continue;
            }
            let Some(resource) = watches.cluster.discover(&name).await else {
                undiscovered = true;
                continue;
            };
            let kind = Kind::new(&resource.group, &resource.kind);
            watches.cluster.remember(&kind, &resource);
            let task = watches.spawn(Scope::new(kind.clone(), None), resource, Config::default());
            watches.store.set_policy(&kind, true);
            running.insert(name, (kind, task));
        }
        let mut is_version_unknown = false;
        for kind in optional_kinds() {
            let name = definition(&kind);
            let scope = Scope::new(kind.clone(), None);
            if !exists(&name) {
                watches.store.set_access(&scope, Access::Missing);
            } else if OF_ANY_VERSION.contains(&kind) {
                let Some(served) = watches.cluster.discover(&name).await else {
                    is_version_unknown = true;
                    if !running.contains_key(&name) {
                        watches.store.set_access(&scope, Access::Missing);
                    }
                    continue;
                };
                // An upgrade of the definition may have ended the version that is watched.
                if !running.contains_key(&name) || watches.cluster.served(&kind) != served {
                    running.remove(&name).inspect(|(_, task)| task.abort());
                    watches.cluster.remember(&kind, &served);
                    running.insert(name, (kind, watches.spawn(scope, served, Config::default())));
                }
            } else if !(undiscovered && UNMARKED_POLICIES.contains(&name.as_str())) {
                let is_theirs_too = !SECURITY_KINDS.contains(&kind);
                let config = if is_theirs_too { Config::default() } else { Config::default().labels(names::GENERATED) };
                running.entry(name).or_insert_with(|| (kind.clone(), watches.spawn(scope, resource(&kind), config)));
            }
        }
        while watches.tasks.try_join_next().is_some() {}
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep(Duration::from_secs(1)), if undiscovered || is_version_unknown => {}
        }
    }
}

fn is_policy(definition: &Value) -> bool {
    definition.label(POLICY).is_some() || UNMARKED_POLICIES.contains(&definition.name())
}

async fn follow<K>(api: Api<K>, config: Config, version: String, scope: Scope, store: Arc<Store>, json: fn(K) -> Value)
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let entry = |object: K| Entry::new(&scope.kind, typed(&scope.kind, &version, json(object)));
    let mut retry = FIRST_RETRY;
    let mut was_listed = false;
    let mut refused_since = None;
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone().page_size(PAGE).timeout(WATCH_SECONDS)).boxed();
        let mut listed = Vec::new();
        loop {
            let asked = Instant::now();
            let Some(event) = events.next().await else { break };
            let error = match event {
                Ok(event) => {
                    was_listed |= matches!(event, Event::InitDone);
                    if matches!(event, Event::Apply(_) | Event::Delete(_)) {
                        (retry, refused_since) = (FIRST_RETRY, None);
                    }
                    match event {
                        Event::Init => {
                            listed.clear();
                            store.begin_list(&scope);
                        }
                        Event::InitApply(object) => listed.push(entry(object)),
                        Event::InitDone => store.listed(&scope, std::mem::take(&mut listed)),
                        Event::Apply(object) => store.saw(&scope.kind, entry(object)),
                        Event::Delete(object) => store.saw_deleted(&scope.kind, &entry(object)),
                    }
                    continue;
                }
                Err(watcher::Error::InitialListFailed(error))
                | Err(watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error)) => error.into(),
                Err(watcher::Error::WatchError(status)) => Error::from(kube::Error::Api(status)),
                Err(other) => Error::Unavailable(other.to_string()),
            };
            // Where nothing changes, a watch shows only by its length that it has worked.
            if asked.elapsed() >= Duration::from_secs(WATCH_SECONDS.into()) {
                (retry, refused_since) = (FIRST_RETRY, None);
            }
            let is_refused = matches!(error, Error::Unauthorized(_) | Error::Forbidden(_));
            refused_since = is_refused.then(|| refused_since.unwrap_or_else(Instant::now));
            let stays_refused = refused_since.is_some_and(|since| since.elapsed() >= REFUSAL_PATIENCE);
            // While the API server is away or starting, nothing can be written either, so what was listed is good enough.
            let lost = !was_listed || stays_refused || error == Error::NotFound;
            let access = if error == Error::NotFound { Access::Missing } else { Access::Unreadable(error.clone()) };
            if lost && store.set_access(&scope, access) {
                tracing::warn!(kind = %scope.kind, namespace = scope.namespace, "cannot be watched: {error}");
            } else {
                tracing::debug!(kind = %scope.kind, "the watch was interrupted: {error}");
            }
            sleep(retry).await;
            retry = (retry * 2).min(LAST_RETRY);
            if lost {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use axum::{Json, Router, extract::Request, http::StatusCode, response::IntoResponse};

    use super::*;

    /// The seconds at which Services count as unreadable, when the API server refuses during those of `refusals`.
    async fn unreadable(code: StatusCode, refusals: &'static [Range<u64>]) -> Vec<u64> {
        let began = Instant::now();
        let answer = async move |request: Request| {
            if refusals.iter().any(|seconds| seconds.contains(&began.elapsed().as_secs())) {
                return (code, Json(json!({"kind": "Status", "code": code.as_u16()}))).into_response();
            }
            if !request.uri().query().unwrap().contains("watch=true") {
                return Json(json!({"metadata": {"resourceVersion": "1"}, "items": []})).into_response();
            }
            sleep(Duration::from_secs(WATCH_SECONDS.into())).await;
            ().into_response()
        };
        let mut watches = Watches::new(&Cluster::served_by(Router::new().fallback(answer)));
        watches.add(Scope::new(Kind::SERVICE, None));
        let mut seconds = Vec::new();
        for second in 1..200 {
            sleep(Duration::from_secs(1)).await;
            let (access, _) = watches.store.read().glance(&Kind::SERVICE, None, IndexKey::All);
            seconds.extend((access != Access::Ready).then_some(second));
        }
        seconds
    }

    #[tokio::test(start_paused = true)]
    async fn the_refusals_of_a_starting_api_server_stall_nothing() {
        for code in [StatusCode::FORBIDDEN, StatusCode::UNAUTHORIZED] {
            assert_eq!(unreadable(code, &[10..30, 60..80, 110..130]).await, [0; 0]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_lasting_refusal_counts_until_it_ends() {
        let seconds = unreadable(StatusCode::FORBIDDEN, &[0..5, 10..100]).await;
        assert!((1..5).chain(55..100).all(|second| seconds.contains(&second)), "{seconds:?}");
        assert!(seconds.last() <= Some(&110), "{seconds:?}");
    }
}
