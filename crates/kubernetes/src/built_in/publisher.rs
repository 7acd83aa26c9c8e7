//! Publishing each change to the proxies, and hearing their answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use laneway_analysis::Keyring;
use laneway_api::{
    kind::Kind,
    meta::{Key, ObjectId},
    policy::EntryRef,
};
use laneway_envoy::{ProxyState, SnapshotCache};
use laneway_routers::Objects;
use laneway_routing::proxy::Topology;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use super::{
    BuiltIn, Settings,
    attached::Attachments,
    background_writes::BackgroundWrites,
    compile::{Compiled, Compiler, Memory, Reading},
    configs::Configs,
    envoy::SIDECAR_NODE,
    follow::Followed,
    gather::{self, is_release, is_route},
    inputs::{self, Inputs},
    istio_security,
    policy_inputs::stored_keys,
    status::Facts,
    versions,
};
use crate::{
    cluster::{Error, cannot_read},
    store::{Access, IndexKey, Part, Reader, Scope},
    watch::Watches,
    write::Write,
    writer::Writer,
};

/// How long the proxies get to answer for one suspect, before the next is let in.
const TRIAL: Duration = Duration::from_secs(5);

struct Publisher {
    router: Arc<BuiltIn>,
    writer: Writer,
    settings: Arc<Settings>,
    /// Of the TLS Secrets in the namespaces where Gateways need any.
    secrets: Watches,
    attachments: Attachments,
    keyring: Keyring,
    memory: Memory,
    /// What was last published, unless everything has to be compiled again.
    compiled: Option<Compiled>,
    configs: Configs,
    writes: BackgroundWrites,
    number: u64,
    /// By the last full pass. Only those let a suspect in.
    published_at: Instant,
    /// The configurations of this publication that some stream has acknowledged, by their address.
    noted: BTreeSet<usize>,
    /// Nothing can be published, since something is being loaded or cannot be read.
    is_blind: bool,
    /// The objects of the last pass, until there is another.
    last_inputs: Option<Inputs>,
    /// The kinds that the last pass could not read.
    unreadable: BTreeSet<Kind>,
}

/// On a thread of its own, until it is dropped. A pass can take seconds, and each thread that made one would keep the
/// memory that it took.
pub async fn run(router: Arc<BuiltIn>, writer: Writer, settings: Arc<Settings>) {
    let (_running, dropped) = oneshot::channel::<()>();
    let publishing = async move {
        tokio::select! {
            biased;
            _ = dropped => {}
            () = publish_each_change(router, writer, settings) => {}
        }
    };
    let _ = spawn_blocking(move || Handle::current().block_on(publishing)).await;
}

async fn publish_each_change(router: Arc<BuiltIn>, writer: Writer, settings: Arc<Settings>) {
    let changed = writer.store.router();
    let snapshots = router.sink.snapshots().clone();
    let mut states = snapshots.states();
    let mut authority = settings.certificates.authority.subscribe();
    let secrets = Watches::new(&writer.cluster);
    let mut secrets_changed = secrets.store().changes();
    let keyring = Keyring::new(settings.options.guard());
    let mut keys_changed = keyring.changes();
    let mut publisher = Publisher {
        attachments: Attachments::new(&writer.cluster, changed.clone()),
        writes: BackgroundWrites::new(writer.clone()),
        keyring,
        router,
        writer,
        settings,
        secrets,
        memory: Memory::default(),
        compiled: None,
        configs: Configs::default(),
        number: 0,
        published_at: Instant::now(),
        noted: BTreeSet::new(),
        is_blind: false,
        last_inputs: None,
        unreadable: BTreeSet::new(),
    };
    loop {
        if let Some(authority) = authority.borrow_and_update().clone() {
            snapshots.trust(authority);
        }
        if !publisher.follow(&changed.take()) {
            // What changes from here on is either seen by this pass, or noted for the next.
            changed.take();
            publisher.pass();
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
            publisher.start_writes();
            let closing = publisher.memory.inbound_ports.next_expiry().map(Instant::from);
            tokio::select! {
                () = changed.changed() => break,
                () = publisher.writes.progress() => {}
                () = sleep_until(closing.unwrap_or_else(Instant::now)), if closing.is_some() => changed.everything(),
                _ = secrets_changed.changed() => changed.everything(),
                _ = keys_changed.changed() => changed.everything(),
                _ = authority.changed() => changed.everything(),
                _ = states.changed() => {}
                () = sleep_until(publisher.published_at + TRIAL), if publisher.memory.trials.is_anything_waiting() && !publisher.is_blind => {}
            }
        }
    }
}

fn unreadable(gaps: BTreeMap<Kind, Access>) -> BTreeMap<Kind, Error> {
    let with_reason = |(kind, access)| if let Access::Unreadable(why) = access { Some((kind, why)) } else { None };
    gaps.into_iter().filter_map(with_reason).collect()
}

/// Whether all else can go on without reading this kind, as its last good versions are kept or no proxy needs it.
fn is_dispensable(kind: &Kind) -> bool {
    let kept = [Kind::HTTP_ROUTE, Kind::GRPC_ROUTE, Kind::GATEWAY, Kind::SPLIT, Kind::QUOTA];
    kept.contains(kind) || [Kind::GATEWAY_CLASS, Kind::NETWORK_POLICY].contains(kind)
}

impl Publisher {
    /// Compiles everything.
    fn pass(&mut self) {
        if let Some(last) = self.compiled.take() {
            self.last_inputs = Some(last.into_inputs());
        }
        let store = self.writer.store.clone();
        let secrets = self.secrets.store();
        let settings = self.settings.clone();
        let reader = store.read_for_router();
        let secrets = secrets.read();
        let watched = &settings.options.watched;
        let inputs = self.with_unreadable(&reader, Inputs::read(&reader, watched));
        let unwatched = std::cell::RefCell::new(BTreeSet::new());
        let secret = |key: &Key| {
            if !gather::is_watched(&key.namespace, watched) {
                return None;
            }
            let found = secrets.get(&Kind::SECRET, key);
            let (access, _) = secrets.look_up(&Kind::SECRET, key);
            if access == Access::Missing {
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
            for (address, how) in topology.policies.fetches() {
                if fetched.insert(address.clone()) {
                    self.keyring.add(&address, &how, || stored_keys(&reader, &address));
                }
            }
            Some(self.keyring.keys())
        };
        let sealer = settings.sealer();
        let number = self.number + 1;
        let compiler = Compiler {
            reading: Reading {
                reader: &reader,
                memory: &mut self.memory,
                number,
                watched,
                families: settings.families,
            },
            secret: &secret,
            attached: &attached,
            keys: &mut keys,
            domain: &settings.domain,
            sealer: sealer.as_ref(),
        };
        let compiled = compiler.compile(inputs, &|_| None);
        let unwatched = unwatched.into_inner();
        for namespace in &unwatched {
            self.secrets.add_where(Scope::new(Kind::SECRET, Some(namespace)), "type=kubernetes.io/tls");
        }
        // Without the right to read Secrets, only the listeners that need one are lost.
        let unseen_secrets = secrets.gaps().into_iter().filter(|(_, access)| !access.is_denied());
        let gaps = BTreeMap::from_iter(reader.gaps().into_iter().chain(unseen_secrets));
        let is_loading = !unwatched.is_empty() || gaps.values().any(|access| *access == Access::Loading);
        let standstill = self.note_unreadable(unreadable(gaps));
        let is_in_doubt = !self.attachments.sweep();
        self.is_blind = standstill.is_some() || is_loading || is_in_doubt;
        self.router.stands_still(standstill);
        if self.is_blind || settings.envoy().is_none() {
            self.router.state().is_current = false;
            return;
        }
        self.keyring.retain(|address| fetched.contains(address));
        self.publish(&compiled, None);
        self.published_at = Instant::now();
        self.last_inputs = None;
        // A route that has left its Gateway still has a status and a last good version to lose.
        let reported = inputs::routes(&reader, &IndexKey::BuiltIn).into_keys();
        let kept = versions::kept_routes_besides(&store.read(), compiled.routes.ids());
        let routes = compiled.routes.ids().cloned().chain(reported).chain(kept);
        self.writes.add(routes.map(Part::Route).chain([Part::Writes]));
        self.compiled = Some(compiled);
    }

    /// While a kind cannot be read, its objects stay as they were last seen, and releases go on over them.
    fn with_unreadable(&self, reader: &Reader<'_>, mut inputs: Inputs) -> Inputs {
        let unseen = unreadable(reader.gaps());
        match &self.last_inputs {
            _ if unseen.is_empty() => {}
            // A new route must not be served without a policy that cannot be seen.
            Some(last) if !unseen.keys().all(is_dispensable) => inputs.clone_from(last),
            _ => inputs.add_kept(reader, &unseen.into_keys().collect()),
        }
        inputs
    }

    /// Returns why nothing can be published until someone acts, if that is so.
    fn note_unreadable(&mut self, unseen: BTreeMap<Kind, Error>) -> Option<String> {
        for (kind, why) in unseen.iter().filter(|(kind, _)| !self.unreadable.contains(kind)) {
            tracing::warn!("no {kind} can be read, so the built-in router misses edits: {why}");
        }
        self.unreadable = unseen.keys().cloned().collect();
        // What a first publication lacked, the proxies would drop.
        let is_needed = |kind: &Kind| *kind == Kind::SECRET || self.number == 0 && !is_dispensable(kind);
        let (kind, why) = unseen.iter().find(|(kind, _)| is_needed(kind))?;
        Some(format!("the built-in router stands still, as {}", cannot_read(kind, why)))
    }

    /// Works out the next few writes that are due.
    fn start_writes(&mut self) {
        // Otherwise a status would speak of objects that may have changed.
        let Some(compiled) = self.compiled.as_ref().filter(|_| self.unreadable.iter().all(is_dispensable)) else {
            return;
        };
        let store = self.writer.store.clone();
        let reader = store.read();
        let mut parts = Vec::new();
        for part in self.writes.take_due() {
            let mut writes = if let Part::Route(id) = &part {
                Facts::of_routes(&reader, compiled).route_writes(id, &self.settings.options.watched)
            } else {
                let (writes, stored) = reader.for_part(Part::Writes, |reader| self.other_writes(reader, compiled));
                // Istio says no more than that it has stored them.
                if !self.memory.trials.accepted(self.number, &stored).is_empty() {
                    store.router().everything();
                }
                writes
            };
            writes.retain(|write| write.target().is_none_or(|(kind, _)| !self.unreadable.contains(&kind)));
            parts.push((part, writes));
        }
        self.writes.start(parts);
    }

    /// Statuses, the objects for Istio and for Gateways' pods, and what the next leader needs. Also returns the policies
    /// that Istio alone carries, and has stored.
    fn other_writes(&self, reader: &Reader<'_>, compiled: &Compiled) -> (Vec<Write>, Vec<ObjectId>) {
        let Some(envoy) = self.settings.envoy() else { return Default::default() };
        let stuck = self.router.state().stuck.clone();
        let (on_istio, mut writes) = istio_security::render(reader, compiled);
        let carried = compiled.carried_policies();
        let stored = on_istio.iter().filter(|(id, outcome)| outcome.is_written && !carried.contains(id));
        let stored = stored.map(|(id, _)| id.clone()).collect();
        writes.extend(Facts { reader, compiled, failures: self.writes.failures(), on_istio, stuck }.writes(&envoy));
        if let Some(sealer) = self.settings.sealer() {
            let mut wanted = versions::certificates(&compiled.choices);
            wanted.extend(self.memory.policy_inputs.texts(&compiled.declared));
            writes.extend(sealer.writes(reader, wanted));
        }
        (writes, stored)
    }

    /// Publishes what has changed in these parts. Returns whether that was enough.
    fn follow(&mut self, stale: &BTreeSet<Part>) -> bool {
        // Only a whole pass knows what stands in for the objects that cannot be read.
        let is_declaration = |part: &Part| matches!(part, Part::Declared | Part::Route(_));
        if !self.unreadable.is_empty() && stale.iter().any(is_declaration) {
            return false;
        }
        let Some(mut compiled) = self.compiled.take() else { return false };
        let store = self.writer.store.clone();
        let reader = store.read();
        let Settings { options, families, .. } = &*self.settings;
        let number = self.number + 1;
        let mut reading = Reading {
            reader: &reader,
            memory: &mut self.memory,
            number,
            watched: &options.watched,
            families: *families,
        };
        let followed = reading.follow(&mut compiled, stale, &store.router());
        let is_current = reader.gaps().values().all(|access| *access == Access::Missing);
        let Some(followed) = followed.filter(|_| is_current) else {
            self.last_inputs = Some(compiled.into_inputs());
            return false;
        };
        if !followed.is_empty() {
            self.publish(&compiled, Some(&followed));
        }
        let concerns_statuses = followed.has_other_routes
            || followed.has_other_pods
            || followed.has_read_attachments
            || stale.contains(&Part::Declared)
            || stale.contains(&Part::Writes);
        let routes = stale.iter().filter(|part| matches!(part, Part::Route(_))).cloned();
        self.writes.add(routes.chain(concerns_statuses.then_some(Part::Writes)));
        self.compiled = Some(compiled);
        true
    }

    fn publish(&mut self, compiled: &Compiled, followed: Option<&Followed>) {
        self.configs = self.configs.after(compiled, followed);
        self.noted.clear();
        self.number = self.router.sink.snapshots().publish(self.configs.by_name.clone());
        // An edit or a pod may give any release other proxies to wait for.
        let is_narrow = |followed: &&Followed| !followed.has_other_routes && !followed.has_other_pods;
        let only = followed.filter(is_narrow).map(|followed| &followed.services.releases);
        self.router.carry(only, compiled, &self.memory.trials, &self.configs.audiences, self.number);
    }

    /// Returns whether the answers change what is published, or what a status says.
    fn hear(&mut self, streams: &BTreeMap<u64, ProxyState>) -> bool {
        let mut is_news = false;
        let mut stuck = BTreeMap::new();
        let configs = &self.configs.by_name;
        for stream in streams.values() {
            let config = SnapshotCache::config_for(configs, &stream.proxy, stream.pod.as_deref());
            // An earlier publication may have had other objects in it.
            if let Some(config) = config
                && stream.acknowledged == self.number
                && self.noted.insert(Arc::as_ptr(config).addr())
            {
                for id in self.memory.trials.accepted(self.number, config.objects()) {
                    if is_route(&id) {
                        self.writer.store.router().mark(Part::Route(id));
                    } else {
                        // No status tells that a release's table is proven.
                        is_news |= !is_release(&id);
                    }
                }
            }
            if let Some(rejection) = stream.rejection_since(self.number) {
                // A sidecar is its tenant's, and has no say in another's objects.
                let mut objects = rejection.objects.clone();
                if let Some(pod) = &stream.pod
                    && stream.proxy == SIDECAR_NODE
                {
                    let tenant = Key::from(pod.clone()).namespace;
                    objects.retain(|object| object.key.namespace == tenant);
                }
                is_news |= self.memory.trials.refused(self.number, &objects, &rejection.message);
                if !is_news && stream.proxy != SIDECAR_NODE {
                    stuck.insert(stream.proxy.clone(), rejection.clone());
                }
            }
        }
        let is_settled = streams.values().all(|stream| stream.has_answered(self.number));
        if is_settled && !is_news {
            let state = &mut *self.router.state();
            if state.stuck != stuck {
                state.stuck = stuck;
                for release in state.carried.keys() {
                    self.router.waker.wake(release);
                }
                is_news = true;
            }
        }
        let is_due = (is_settled || self.published_at.elapsed() >= TRIAL) && !self.is_blind;
        is_news || is_due && self.memory.trials.admit_next(self.number + 1)
    }
}
