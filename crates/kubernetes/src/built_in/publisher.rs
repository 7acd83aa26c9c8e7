//! Publishing each change to the proxies, and hearing their answers. The cluster is written to beside it, so that a
//! slow API server delays no abort.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use laneway_analysis::{Guard, Keyring};
use laneway_api::{
    json::Json,
    kind::Kind,
    meta::{Key, ObjectId},
    policy::EntryRef,
};
use laneway_envoy::{ProxyState, SnapshotCache};
use laneway_routers::Objects;
use laneway_routing::proxy::{Topology, Trials};
use serde_json::Value;
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep, sleep_until},
};

use super::{
    BuiltIn, Settings,
    attached::Attachments,
    compile::{Compiled, Inputs, compile},
    configs::Configs,
    envoy::SIDECAR_NODE,
    gather::{self, is_release},
    istio_security,
    pods::InboundPorts,
    policy_inputs::{PolicyInputs, stored_keys},
    sealed::Sealer,
    served::Changes,
    status,
    versions::{self, Version},
};
use crate::{
    cluster::resource,
    store::{Access, Scope, Stale},
    watch::Watches,
    write::Write,
    writer::{Writer, Written},
};

/// How long the proxies get to answer for one suspect, before the next is let in.
const TRIAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(5);

/// Why each object could not be written.
pub type Failures = BTreeMap<ObjectId, String>;

struct Publisher {
    router: Arc<BuiltIn>,
    writer: Writer,
    settings: Arc<Settings>,
    /// Of the TLS Secrets in the namespaces where Gateways need any.
    secrets: Watches,
    attachments: Attachments,
    policy_inputs: PolicyInputs,
    keyring: Keyring,
    trials: Trials<Version>,
    inbound_ports: InboundPorts,
    /// What was last published, unless something more than a Service has to be read again.
    compiled: Option<Compiled>,
    configs: Configs,
    number: u64,
    /// By the last full pass. Only those let a suspect in.
    published_at: Instant,
    /// The configurations of this publication that some stream has acknowledged, by their address.
    noted: BTreeSet<usize>,
    /// Why nothing can be published. It is empty while something is only being loaded.
    blind: Option<String>,
    /// The objects of the last pass, until there is another.
    last_declared: Option<BTreeMap<ObjectId, Value>>,
    /// The kinds that the last pass could not read.
    unreadable: BTreeSet<Kind>,
}

/// On a thread of its own, until it is dropped. A pass can take seconds, and each thread that made one would keep the
/// memory that it took.
pub async fn run(router: Arc<BuiltIn>, writer: Writer, settings: Arc<Settings>, guard: Guard) {
    let (_running, dropped) = oneshot::channel::<()>();
    let publishing = async move {
        tokio::select! {
            biased;
            _ = dropped => {}
            () = publish_each_change(router, writer, settings, guard) => {}
        }
    };
    let _ = spawn_blocking(move || Handle::current().block_on(publishing)).await;
}

async fn publish_each_change(router: Arc<BuiltIn>, writer: Writer, settings: Arc<Settings>, guard: Guard) {
    let changed = writer.store.router();
    let snapshots = router.sink.snapshots().clone();
    let mut states = snapshots.states();
    let mut authority = settings.certificates.authority.subscribe();
    let ((writes, due), (failed, failures), mut tasks) =
        (watch::channel(Vec::new()), watch::channel(Failures::new()), JoinSet::new());
    tasks.spawn(write(writer.clone(), due, failed));
    let (secrets, (trials, inbound_ports, configs, noted)) = (Watches::new(&writer.cluster), Default::default());
    let mut secrets_changed = secrets.store().changes();
    let keyring = Keyring::new(guard);
    let mut keys_changed = keyring.changes();
    let mut publisher = Publisher {
        attachments: Attachments::new(&writer.cluster, changed.clone()),
        policy_inputs: PolicyInputs::default(),
        keyring,
        router,
        writer,
        settings,
        secrets,
        trials,
        inbound_ports,
        compiled: None,
        configs,
        number: 0,
        published_at: Instant::now(),
        noted,
        blind: None,
        last_declared: None,
        unreadable: BTreeSet::new(),
    };
    loop {
        authority.borrow_and_update().iter().for_each(|authority| snapshots.trust(authority.clone()));
        if !matches!(changed.take(), Stale::Services(services) if publisher.follow(&services)) {
            // What changes from here on is either seen by this pass, or noted for the next.
            changed.take();
            let failures = failures.borrow().clone();
            publisher.pass(&failures).into_iter().for_each(|due| _ = writes.send_replace(due));
        }
        loop {
            let streams = states.borrow_and_update().clone();
            let is_news = publisher.hear(&streams);
            publisher.router.wake_unconfirmed();
            if is_news {
                changed.everything();
                // The pass that follows may never wait, and the lease may be lost meanwhile.
                tokio::task::yield_now().await;
                break;
            }
            let closing = publisher.inbound_ports.next_expiry().map(Instant::from);
            tokio::select! {
                () = changed.changed() => break,
                () = sleep_until(closing.unwrap_or_else(Instant::now)), if closing.is_some() => changed.everything(),
                _ = secrets_changed.changed() => changed.everything(),
                _ = keys_changed.changed() => changed.everything(),
                _ = authority.changed() => changed.everything(),
                _ = states.changed() => {}
                () = sleep_until(publisher.published_at + TRIAL), if publisher.trials.is_anything_waiting() && publisher.blind.is_none() => {}
            }
        }
    }
}

/// Carries out the newest writes that are due. What fails, or was out of date, is worked out again.
async fn write(writer: Writer, mut due: watch::Receiver<Vec<Write>>, failed: watch::Sender<Failures>) {
    loop {
        let writes = due.borrow_and_update().clone();
        let mut failures = Failures::new();
        let mut is_outdated = false;
        for write in &writes {
            match (writer.write(write).await, write.target()) {
                (Ok(written), _) => is_outdated |= matches!(written, Written::Outdated),
                (Err(blocker), target) => {
                    failures.extend(target.map(|(kind, key)| (ObjectId::new(&kind.name, &key), blocker.message)))
                }
            }
        }
        let is_progress = failures.len() < writes.len();
        let before = failed.send_replace(failures.clone());
        failures.values().filter(|why| !before.values().any(|old| old == *why)).for_each(|why| tracing::warn!("{why}"));
        if !writes.is_empty() {
            sleep(Duration::from_millis(if is_outdated || !failures.is_empty() { 200 } else { 20 })).await;
        }
        // Those that were worked out meanwhile may have been done just now, so they are worked out again.
        if before != failures || is_progress {
            due.mark_unchanged();
            writer.store.router().everything();
        }
        tokio::select! {
            _ = due.changed() => {}
            () = sleep(RETRY), if !failures.is_empty() => writer.store.router().everything(),
        }
    }
}

fn unreadable(gaps: BTreeMap<Kind, Access>) -> BTreeMap<Kind, String> {
    let with_reason =
        |(kind, access)| if let Access::Unreadable(why) = access { Some((kind, why.to_string())) } else { None };
    gaps.into_iter().filter_map(with_reason).collect()
}

/// Whether all else can go on without reading this kind, as its last good versions are kept or no proxy needs it.
fn is_dispensable(kind: &Kind) -> bool {
    let kept = [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE, Kind::GATEWAY, Kind::SPLIT, Kind::QUOTA];
    kept.contains(kind) || [Kind::GATEWAY_CLASS, Kind::NETWORK_POLICY].contains(kind)
}

impl Publisher {
    /// Returns the writes that are due.
    ///
    /// While a kind cannot be read, its objects stay as they were last seen, and releases go on over them.
    fn pass(&mut self, failures: &Failures) -> Option<Vec<Write>> {
        if let Some(last) = self.compiled.take() {
            self.last_declared = Some(last.declared);
        }
        let store = self.writer.store.clone();
        let secrets = self.secrets.store();
        let settings = self.settings.clone();
        let reader = store.read_for_router();
        let secrets = secrets.read();
        let is_watched =
            |namespace: &str| settings.watched.is_empty() || settings.watched.iter().any(|one| one == namespace);
        let mut declared = gather::declared(&reader, is_watched);
        let unseen = unreadable(reader.gaps());
        if let Some(last) = self.last_declared.as_ref().filter(|_| !unseen.keys().all(is_dispensable)) {
            // A new route must not be served without a policy that cannot be seen.
            declared.clone_from(last);
        } else if !unseen.is_empty() {
            let kept = versions::all_kept(&reader).filter(|one| unseen.contains_key(&Kind::of(one)));
            kept.for_each(|one| _ = declared.entry(one.id()).or_insert(one));
        }
        let unwatched = std::cell::RefCell::new(BTreeSet::new());
        let secret = |key: &Key| {
            let found = secrets.get(&Kind::SECRET, Some(key).filter(|key| is_watched(&key.namespace))?);
            if secrets.glance(&Kind::SECRET, Some(&key.namespace), crate::store::IndexKey::Named(key.name.clone())).0
                == Access::Missing
            {
                unwatched.borrow_mut().insert(key.namespace.clone());
            }
            found
        };
        let attached = |kind: &Kind, namespace: &str, entry: &EntryRef| {
            self.attachments.get(kind, &Key::new(namespace, entry.name.as_str()))
        };
        let mut fetched = BTreeSet::new();
        let mut keys = |topology: &Topology| {
            // Two versions of a policy would take turns in starting a fetch afresh, and neither would end.
            for (address, how) in topology.fetches().into_iter().filter(|(address, _)| fetched.insert(address.clone()))
            {
                self.keyring.add(&address, &how, || stored_keys(&reader, &address));
            }
            Some(self.keyring.keys())
        };
        let sealer = settings.certificates.authority.borrow().as_ref().and_then(|own| Sealer::new(own.secret()));
        let inputs = Inputs {
            sealer: sealer.as_ref(),
            reader: &reader,
            declared,
            secret: &secret,
            attached: &attached,
            policy_inputs: &mut self.policy_inputs,
            keys: &mut keys,
            domain: &settings.domain,
            families: settings.families,
            inbound_ports: &mut self.inbound_ports,
        };
        let compiled = compile(inputs, &mut self.trials, self.number + 1, &|_| None);
        let unwatched = unwatched.into_inner();
        unwatched.iter().for_each(|namespace| {
            self.secrets.add_where(Scope::new(Kind::SECRET, Some(namespace)), "type=kubernetes.io/tls")
        });
        // Without the right to read Secrets, only the listeners that need one are lost.
        let unseen_secrets = secrets.gaps().into_iter().filter(|(_, access)| !access.is_denied());
        let gaps = BTreeMap::from_iter(reader.gaps().into_iter().chain(unseen_secrets));
        let is_loading = !unwatched.is_empty() || gaps.values().any(|access| *access == Access::Loading);
        let unseen = unreadable(gaps);
        for (kind, why) in unseen.iter().filter(|(kind, _)| !self.unreadable.contains(kind)) {
            tracing::warn!("no {kind} can be read, so the built-in router misses edits: {why}");
        }
        // What a first publication lacked, the proxies would drop.
        let is_needed = |kind: &Kind| *kind == Kind::SECRET || self.number == 0 && !is_dispensable(kind);
        let stop = unseen.iter().find(|(kind, _)| is_needed(kind)).map(|(kind, why)| {
            let remedy = format!("let the controller list and watch {}", resource(kind).plural);
            format!("the built-in router stands still, as no {kind} can be read: {why}; {remedy}")
        });
        self.unreadable = unseen.into_keys().collect();
        let is_in_doubt = !self.attachments.sweep();
        self.blind = stop.clone().or((is_loading || is_in_doubt).then(String::new));
        self.router.stands_still(stop);
        let Some(envoy) = settings.envoy().filter(|_| self.blind.is_none()) else {
            self.router.state().is_behind = true;
            return None;
        };
        self.keyring.retain(|address| fetched.contains(address));
        self.publish(&compiled, None);
        self.published_at = Instant::now();
        self.last_declared = None;
        if !self.unreadable.iter().all(is_dispensable) {
            // A status would speak of objects that may have changed.
            self.compiled = Some(compiled);
            return Some(Vec::new());
        }
        let stuck = self.router.state().stuck.clone();
        let ((on_istio, mut writes), screening) = (istio_security::render(&reader, &compiled), compiled.screening());
        // Istio says no more than that it has stored them.
        let stored = on_istio.iter().filter(|(id, outcome)| outcome.is_written && !screening.contains(id));
        if self.trials.accepted(self.number, stored.map(|(id, _)| id)) {
            store.router().everything();
        }
        let facts =
            status::Facts { reader: &reader, compiled: &compiled, failures, on_istio: &on_istio, stuck: &stuck };
        writes.extend(status::writes(&facts, &envoy));
        if let Some(sealer) = sealer {
            let mut wanted = versions::certificates(&compiled.choices);
            wanted.extend(self.policy_inputs.texts(&compiled.declared));
            writes.extend(sealer.writes(&reader, wanted));
        }
        writes.retain(|write| write.target().is_none_or(|(kind, _)| !self.unreadable.contains(&kind)));
        self.compiled = Some(compiled);
        Some(writes)
    }

    /// Publishes what has changed for some Services. Returns whether that was enough.
    fn follow(&mut self, services: &BTreeSet<Key>) -> bool {
        let (store, Some(mut compiled)) = (self.writer.store.clone(), self.compiled.take()) else { return false };
        let reader = store.read();
        let changes = compiled.follow(&reader, services, (&mut self.trials, self.number + 1));
        // An endpoint may be of a pod whose sidecar is not known here yet.
        let Some(changes) = changes.filter(|_| reader.gaps().is_empty() && !store.router().is_everything()) else {
            self.last_declared = Some(compiled.declared);
            return false;
        };
        if !changes.is_empty() {
            self.publish(&compiled, Some(&changes));
        }
        self.compiled = Some(compiled);
        true
    }

    fn publish(&mut self, compiled: &Compiled, changes: Option<&Changes>) {
        self.configs = self.configs.after(compiled, changes);
        self.noted.clear();
        self.number = self.router.sink.snapshots().publish(self.configs.by_name.clone());
        let only = changes.map(|changes| &changes.releases);
        self.router.carry(only, (compiled, &self.trials), &self.configs.audiences, self.number);
    }

    /// Returns whether the answers change what is published, or what a status says.
    fn hear(&mut self, streams: &BTreeMap<u64, ProxyState>) -> bool {
        let mut is_news = false;
        let mut stuck = BTreeMap::new();
        let configs = &self.configs.by_name;
        for stream in streams.values() {
            let config = SnapshotCache::config_for(configs, &stream.proxy, stream.pod.as_deref());
            // An earlier publication may have had other objects in it.
            let config = config.filter(|_| stream.acknowledged == self.number);
            if let Some(config) = config.filter(|config| self.noted.insert(Arc::as_ptr(config).addr())) {
                // No status tells that a release's table is proven.
                self.trials.accepted(self.number, config.objects().filter(|id| is_release(id)));
                is_news |= self.trials.accepted(self.number, config.objects());
            }
            if let Some(rejection) = stream.rejection_since(self.number) {
                // A sidecar is its tenant's, and has no say in another's objects.
                let tenant =
                    stream.pod.as_ref().filter(|_| stream.proxy == SIDECAR_NODE).and_then(|pod| pod.split('/').next());
                let mut objects = rejection.objects.clone();
                objects.retain(|object| tenant.is_none_or(|tenant| object.key.namespace == tenant));
                is_news |= self.trials.refused(self.number, &objects, &rejection.message);
                if !is_news && stream.proxy != SIDECAR_NODE {
                    stuck.insert(stream.proxy.clone(), rejection.clone());
                }
            }
        }
        let is_settled = streams.values().all(|stream| stream.has_answered(self.number));
        if is_settled && !is_news {
            let state = &mut *self.router.state();
            if std::mem::replace(&mut state.stuck, stuck.clone()) != stuck {
                state.carried.iter().flatten().for_each(|(release, _)| self.router.waker.wake(release));
                is_news = true;
            }
        }
        let is_due = (is_settled || self.published_at.elapsed() >= TRIAL) && self.blind.is_none();
        is_news || is_due && self.trials.admit_next(self.number + 1)
    }
}
