//! One proxy's ADS stream: what to send next, in the order that loses no request.
//!
//! New clusters go first and must be acknowledged. Then come filters, and then routes. Old clusters go last, after a while,
//! because a request that is being retried still looks its cluster up by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use laneway_api::meta::ObjectId;
use laneway_planner::{observed::Blocker, stall::StallReason};
use laneway_routing::proxy::overlap;

use crate::pb::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use crate::{
    config::Config,
    filters,
    mutual_tls::OWN_SECRETS,
    policy::tokens::{self, Requirements},
    relay,
    resource::{Kind, Resource, Resources},
    wire::WEIGHTS,
};

/// How long a retired cluster stays after the proxy has acknowledged everything else.
const LINGER: Duration = Duration::from_secs(30);

/// Envoy's refusal of a change. It keeps what it had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// The objects whose part in the refused resources had changed.
    pub objects: Vec<ObjectId>,
    pub message: String,
}

impl Rejection {
    pub fn blocker(&self) -> Blocker {
        let objects = self.objects.iter().join(", ");
        let objects = if objects.is_empty() { "its configuration" } else { &objects };
        let message = format!("Envoy refuses {objects}: {}; correct it", self.message);
        Blocker { reason: StallReason::Rejected, message }
    }
}

/// What a proxy has asked for, been sent and accepted, of one kind of resource.
#[derive(Default)]
struct Subscription {
    names: BTreeSet<String>,
    sent: Resources,
    accepted: Resources,
    /// The nonce that awaits an answer, and the names that went with it.
    awaited: Option<(String, Vec<String>)>,
    rejected: BTreeMap<String, Rejection>,
    /// The proxy is known to have all of these, so they need not be compared one by one.
    held: Option<Arc<Resources>>,
}

#[derive(Default)]
pub(crate) struct Session {
    subscriptions: BTreeMap<Kind, Subscription>,
    /// The proxy has clusters from an earlier stream, which its live routes may use.
    resumed: bool,
    /// The proxy is starting, and asks for nothing else until it has its weights.
    awaits_weights: bool,
    /// The version of the filters that the proxy had from an earlier stream, and the JWT requirements that it lists.
    earlier_version: String,
    earlier_requirements: Requirements,
    retired: BTreeMap<String, Retired>,
    nonce: u64,
}

/// A cluster that no route needs any more.
#[derive(Default)]
struct Retired {
    expiry: Option<Instant>,
    /// The cluster may still be warming, and the proxy takes no other cluster until it has these endpoints.
    endpoints: Option<Arc<Resource>>,
}

fn same(known: Option<&Arc<Resource>>, wanted: &Resource) -> bool {
    known.is_some_and(|known| known.digest == wanted.digest)
}

impl Session {
    pub fn receive(&mut self, request: DiscoveryRequest) {
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.type_url() == request.type_url) else { return };
        let first = !self.subscriptions.contains_key(&kind);
        self.resumed |= first && kind == Kind::Cluster && !request.version_info.is_empty();
        self.awaits_weights |= first && kind == Kind::Weights && request.version_info.is_empty();
        if first && kind == Kind::Filter {
            self.earlier_requirements = serde_json::from_str(&request.version_info).unwrap_or_default();
            self.earlier_version = request.version_info;
        }
        if first && kind == Kind::Endpoints {
            for name in &request.resource_names {
                self.retired.entry(name.clone()).or_default();
            }
        }
        let subscription = self.subscriptions.entry(kind).or_default();
        subscription.held = None;
        if let Some((_, names)) = subscription.awaited.take_if(|(nonce, _)| *nonce == request.response_nonce) {
            subscription.answer(kind, names, request.error_detail.map(|status| status.message));
        }
        if !matches!(kind, Kind::Cluster | Kind::Listener) {
            subscription.names = request.resource_names.into_iter().collect();
            subscription.sent.retain(|name, _| subscription.names.contains(name));
            subscription.accepted.retain(|name, _| subscription.names.contains(name));
        }
    }

    /// What this proxy is to have, given what it has.
    pub fn adapted(&self, config: Config) -> Config {
        // A route whose requirement the filter lacks refuses every request, so an old one goes only after its routes.
        if self.has(&config, &[Kind::Routes]) {
            return config;
        }
        if let Some(filter) = self.accepted_jwt_filter() {
            return config.with_lingering(&filter.requirements);
        }
        let Some(current) = config.requirements() else { return config };
        let earlier = tokens::with_symmetric_keys(self.earlier_requirements.clone(), current);
        config.with_lingering(&earlier)
    }

    fn accepted_jwt_filter(&self) -> Option<&Arc<Resource>> {
        self.subscriptions.get(&Kind::Filter)?.accepted.get(filters::TOKENS)
    }

    /// All filters share one version. It lists the JWT requirements that the proxy has once it takes `resources`.
    fn filters_version(&self, resources: &Resources) -> String {
        match resources.get(filters::TOKENS).or(self.accepted_jwt_filter()) {
            Some(filter) => tokens::to_version(&filter.requirements),
            None => self.earlier_version.clone(),
        }
    }

    /// What can be sent now.
    pub fn responses(&mut self, config: &Config, now: Instant) -> Vec<DiscoveryResponse> {
        for kind in Kind::ALL {
            let held = self.has(config, &[kind]).then(|| config.of(kind).clone());
            self.subscriptions.entry(kind).and_modify(|subscription| subscription.held = held);
        }
        let settled = self.has(config, &Kind::ALL);
        self.retired.retain(|name, Retired { expiry, .. }| {
            // A relay's cluster stays with its listener. A proxy that reconnects names only the former.
            *expiry = if config.has_promoted(name) { None } else { expiry.or(settled.then(|| now + LINGER)) };
            !config.of(Kind::Cluster).contains_key(name) && expiry.is_none_or(|expiry| now < expiry)
        });
        Kind::ALL.into_iter().filter_map(|kind| self.response(kind, config)).collect()
    }

    /// When a retired cluster may go.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.retired.values().filter_map(|retired| retired.expiry).min()
    }

    /// Whether the proxy has acknowledged all of `config`, or why it will not.
    pub fn progress(&self, config: &Config) -> Result<bool, Rejection> {
        for (kind, Subscription { sent, rejected, .. }) in &self.subscriptions {
            let is_current = |name| config.of(*kind).get(name).is_some_and(|wanted| same(sent.get(name), wanted));
            if let Some((_, rejection)) = rejected.iter().find(|(name, _)| is_current(*name)) {
                return Err(rejection.clone());
            }
        }
        let listeners = self.subscriptions.get(&Kind::Listener).map_or(0, |subscription| subscription.accepted.len());
        let promoted = self.promoted_relays(config).count();
        Ok(self.has(config, &Kind::ALL) && listeners == config.of(Kind::Listener).len() + promoted)
    }

    /// The relays that the proxy keeps, although `config` no longer has them.
    fn promoted_relays(&self, config: &Config) -> impl Iterator<Item = &String> {
        relay::among(&self.retired).filter(|name| config.has_promoted(name))
    }

    /// A route that came before its relay would fail requests.
    fn was_sent_relays(&self, config: &Config) -> bool {
        let listeners = self.subscriptions.get(&Kind::Listener);
        relay::among(config.of(Kind::Listener)).all(|name| listeners.is_some_and(|all| all.sent.contains_key(name)))
    }

    fn holds(&self, config: &Config, kind: Kind) -> bool {
        let held = self.subscriptions.get(&kind).and_then(|subscription| subscription.held.as_ref());
        held.is_some_and(|held| Arc::ptr_eq(held, config.of(kind)))
    }

    /// Whether the proxy has accepted all that `config` has of these kinds.
    fn has(&self, config: &Config, kinds: &[Kind]) -> bool {
        let has_all = |kind| config.of(kind).iter().all(|(name, wanted)| self.has_resource(kind, name, wanted));
        kinds.iter().all(|&kind| self.holds(config, kind) || has_all(kind))
    }

    fn has_resource(&self, kind: Kind, name: &str, wanted: &Resource) -> bool {
        // A proxy asks for its own certificate only once it has a use for it.
        let is_optional = kind == Kind::Secret && OWN_SECRETS.contains(&name);
        let Some(Subscription { names, accepted, sent, .. }) = self.subscriptions.get(&kind) else {
            return is_optional;
        };
        is_optional && !names.contains(name) || same(accepted.get(name), wanted) && same(sent.get(name), wanted)
    }

    fn response(&mut self, kind: Kind, config: &Config) -> Option<DiscoveryResponse> {
        let subscription = self.subscriptions.get(&kind)?;
        // Without their keys, the routes that it still has would go back to the weights that they came with.
        if kind == Kind::Weights && !self.awaits_weights && !self.has(config, &[Kind::Routes]) {
            return self.abort_weights(config);
        }
        // A cluster is only acknowledged once it has its endpoints, so those never wait.
        if subscription.awaited.is_some() && kind != Kind::Endpoints {
            return None;
        }
        let wanted = if self.holds(config, kind) { Default::default() } else { config.of(kind).iter() };
        let asked_for = |(name, resource): (&String, &Arc<Resource>)| {
            let due = subscription.names.contains(name) && !same(subscription.sent.get(name), resource);
            due.then(|| (name.clone(), resource.clone()))
        };
        let retired = self.retired.iter().filter_map(|(name, retired)| Some((name, retired.endpoints.as_ref()?)));
        let resources: Resources = match kind {
            Kind::Cluster => return self.clusters(config),
            Kind::Listener | Kind::Routes if !self.has_warm_clusters(config) => return None,
            Kind::Routes if !self.has(config, &[Kind::Filter]) || !self.was_sent_relays(config) => return None,
            Kind::Listener => return self.send(kind, self.listeners(config, subscription)?),
            Kind::Endpoints => wanted.chain(retired).filter_map(asked_for).collect(),
            // One at a time, so that a refusal names its resource and holds up no other.
            _ => wanted.filter_map(asked_for).take(1).collect(),
        };
        if resources.is_empty() { None } else { self.send(kind, resources) }
    }

    /// Empties the canaries that the routes to come no longer have, so that an abort does not wait for those routes.
    fn abort_weights(&mut self, config: &Config) -> Option<DiscoveryResponse> {
        let before = &self.subscriptions.get(&Kind::Weights)?.sent.get(WEIGHTS)?.layer;
        let Subscription { sent, accepted, .. } = self.subscriptions.get(&Kind::Routes)?;
        let mut layer = before.clone();
        for shares in accepted.values().chain(sent.values()).flat_map(|routes| routes.shares()) {
            shares.return_to_stable(config.of(Kind::Cluster), &mut layer);
        }
        if layer == *before {
            return None;
        }
        self.send(Kind::Weights, [(WEIGHTS.to_owned(), Resource::weights(layer))].into())
    }

    fn has_warm_clusters(&self, config: &Config) -> bool {
        let endpoints = self.subscriptions.get(&Kind::Endpoints);
        let warm = |name: &String| endpoints.is_some_and(|endpoints| endpoints.accepted.contains_key(name));
        self.has(config, &[Kind::Cluster])
            && self.has_own_secrets()
            && (self.holds(config, Kind::Endpoints) || config.of(Kind::Endpoints).keys().all(warm))
    }

    /// A cluster that leads to sidecars warms until it has these too.
    fn has_own_secrets(&self) -> bool {
        let Some(secrets) = self.subscriptions.get(&Kind::Secret) else { return true };
        OWN_SECRETS.iter().all(|name| !secrets.names.contains(*name) || secrets.accepted.contains_key(*name))
    }

    /// An old listener closes only once all that replaces it is accepted, unless it is in the way.
    fn listeners(&self, config: &Config, Subscription { sent, accepted, .. }: &Subscription) -> Option<Resources> {
        let wanted = config.of(Kind::Listener);
        let mut listeners = Resources::clone(wanted);
        for name in self.promoted_relays(config) {
            listeners.insert(name.clone(), sent.get(name).cloned().unwrap_or_else(|| Resource::relay(name)));
        }
        if !self.has(config, &Kind::ALL) {
            let is_in_the_way = |old: &str| {
                let Ok(old) = old.parse() else { return false };
                wanted.keys().any(|new| new.parse().is_ok_and(|new| overlap(old, new)))
            };
            let kept = accepted.iter().filter(|(old, _)| !wanted.contains_key(*old) && !is_in_the_way(old));
            listeners.extend(kept.map(|(name, listener)| (name.clone(), listener.clone())));
        }
        let unchanged =
            listeners.len() == sent.len() && listeners.iter().all(|(name, listener)| same(sent.get(name), listener));
        (!unchanged).then_some(listeners)
    }

    fn clusters(&mut self, config: &Config) -> Option<DiscoveryResponse> {
        if self.resumed && !self.subscriptions.contains_key(&Kind::Endpoints) {
            return None;
        }
        let sent = &self.subscriptions.get(&Kind::Cluster)?.sent;
        let has_no_others = sent.len() == config.of(Kind::Cluster).len() + self.retired.len();
        let has_retired = self.retired.keys().all(|name| sent.contains_key(name));
        if self.holds(config, Kind::Cluster) && has_no_others && has_retired {
            return None;
        }
        let mut resources = Resources::clone(config.of(Kind::Cluster));
        for name in self.retired.keys() {
            resources.insert(name.clone(), sent.get(name).cloned().unwrap_or_else(|| Resource::cluster(name)));
        }
        if resources.keys().eq(sent.keys()) {
            return None;
        }
        // A cluster that is new or was written by another version warms until it hears of its endpoints again.
        let added: Vec<String> = resources.keys().filter(|name| !sent.contains_key(*name)).cloned().collect();
        if let Some(endpoints) = self.subscriptions.get_mut(&Kind::Endpoints) {
            for name in &added {
                endpoints.sent.remove(name);
            }
            endpoints.held = None;
        }
        self.send(Kind::Cluster, resources)
    }

    /// Keeps the clusters that `before` had and `after` lacks.
    pub fn retire(&mut self, before: &Config, after: &Config) {
        if Arc::ptr_eq(before.of(Kind::Cluster), after.of(Kind::Cluster)) {
            return;
        }
        let Some(Subscription { sent, .. }) = self.subscriptions.get(&Kind::Cluster) else { return };
        let gone = before.of(Kind::Cluster).keys().filter(|name| !after.of(Kind::Cluster).contains_key(*name));
        for name in gone.filter(|name| sent.contains_key(*name)) {
            let endpoints = before.of(Kind::Endpoints).get(name).cloned();
            self.retired.insert(name.clone(), Retired { expiry: None, endpoints });
        }
    }

    fn send(&mut self, kind: Kind, resources: Resources) -> Option<DiscoveryResponse> {
        self.nonce += 1;
        let nonce = self.nonce.to_string();
        let version_info = if kind == Kind::Filter { self.filters_version(&resources) } else { nonce.clone() };
        self.awaits_weights &= kind != Kind::Weights;
        let subscription = self.subscriptions.get_mut(&kind)?;
        subscription.held = None;
        let encoded = resources.values().map(|resource| resource.encoded()).collect();
        // An answer to the newest response stands for those before it.
        let mut names = subscription.awaited.take().map(|(_, names)| names).unwrap_or_default();
        names.extend(resources.keys().cloned());
        subscription.rejected.retain(|name, _| !resources.contains_key(name));
        subscription.awaited = Some((nonce.clone(), names));
        if matches!(kind, Kind::Cluster | Kind::Listener) {
            subscription.sent.clear();
        }
        subscription.sent.extend(resources);
        let type_url = kind.type_url().to_owned();
        Some(DiscoveryResponse { version_info, resources: encoded, type_url, nonce, ..Default::default() })
    }
}

impl Subscription {
    fn answer(&mut self, kind: Kind, names: Vec<String>, error: Option<String>) {
        let answered = names.into_iter().filter_map(|name| self.sent.get(&name).map(|sent| (name, sent.clone())));
        let Some(message) = error else {
            if matches!(kind, Kind::Cluster | Kind::Listener) {
                self.accepted.clear();
            }
            return self.accepted.extend(answered);
        };
        for (name, resource) in answered.filter(|(name, resource)| !same(self.accepted.get(name), resource)) {
            let before = self.accepted.get(&name).map(|accepted| accepted.parts()).unwrap_or_default();
            let changed = resource.parts().into_iter().filter(|(object, digest)| before.get(object) != Some(digest));
            let objects = changed.map(|(object, _)| object).collect();
            self.rejected.insert(name, Rejection { objects, message: message.trim().chars().take(500).collect() });
        }
    }
}
