//! Which watches keep a store filled.

mod follow;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use follow::follow;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Resource,
    core::{ApiResource, PartialObjectMeta},
    runtime::watcher::Config,
};
use laneway_api::{json::Json, kind::Kind};
use laneway_routers::SECURITY_KINDS;
use serde_json::{Value, json};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

use crate::{
    cluster::{Cluster, OF_ANY_VERSION, api_version, definition, resource},
    model::in_place,
    names,
    store::{Access, IndexKey, Scope, Store},
    watched::Watched,
};

/// How often `follow_in_place` looks at the store, at most.
const IN_PLACE_INTERVAL: Duration = Duration::from_millis(200);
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
        sleep(IN_PLACE_INTERVAL).await;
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
