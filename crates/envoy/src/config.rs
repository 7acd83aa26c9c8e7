//! Everything that one proxy is to have, encoded once.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
};

use itertools::Itertools;
use laneway_api::{
    meta::{Key, ObjectId},
    policy::Scope,
    route::Scheme,
};
use laneway_routing::{
    keys::Keys,
    proxy::{Chain, Identity, Inbound, Limit, Outbound, Proxy, Socket, VirtualHost},
};

use crate::pb::{listener::Listener, pack_any, protobuf::Any, route as envoy};
use crate::{
    cluster_name::ClusterNames,
    clusters, filters, host, listeners, mutual_tls,
    policy::{Side, limits, script, tokens, tokens::Requirements},
    pools::{Endpoint, Pools, Services},
    relay,
    resource::{Cluster, Host, Kind, Parts, Resource, Resources, hash, mix},
    routes, sidecar,
    weights::Shares,
    wire::{WEIGHTS, authorities, extension, key_pair},
};

#[derive(Clone)]
pub struct Config {
    /// The Gateway or workload, whose calls are counted under this name.
    pub owner: ObjectId,
    /// Only a proxy that proves this identity gets the configuration.
    pub identity: Identity,
    /// The DNS names in the proxy's certificate: one for each Service that selects its pod.
    pub(crate) hosts: BTreeSet<String>,
    /// The Services that it routes to.
    pub services: Arc<BTreeSet<Key>>,
    has_ipv6: bool,
    /// The limits that Laneway counts for it.
    pub(crate) global_limits: Arc<[Arc<Limit>]>,
    resources: [Arc<Resources>; Kind::ALL.len()],
    /// The digest of all its clusters.
    clusters_digest: u64,
    /// The digest of all its clusters with their endpoints.
    endpoints_digest: u64,
}

fn token_filter(current: &Requirements, lingering: &Requirements) -> Arc<Resource> {
    let message = pack_any(extension(filters::TOKENS, pack_any(tokens::filter(current, lingering))));
    let mut own_parts = Parts::new();
    for requirement in current.values() {
        for policy in requirement.policies() {
            mix(&mut own_parts, policy, hash(requirement));
        }
    }
    let requirements = Requirements::from_iter(lingering.clone().into_iter().chain(current.clone()));
    Arc::new(Resource { message, digest: hash(&requirements), own_parts, requirements, ..Resource::default() })
}

/// What the hosts are made from.
#[derive(Clone, Copy)]
struct Sources<'a> {
    pools: Pools<'a>,
    earlier: Option<&'a Config>,
    /// The only Services whose pools have changed since `earlier`, if nothing else has but some hosts.
    moved: Option<&'a BTreeSet<Key>>,
}

impl Config {
    /// `leaving` is for a gateway's pod that is about to end. What has not changed since `earlier` is shared with it.
    pub fn new(proxy: &Proxy, services: &Services, keys: &Keys, leaving: bool, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.identity == proxy.identity);
        let pools = Pools { services, strict: &proxy.strict };
        Self::build(proxy, keys, leaving, Sources { pools, earlier, moved: None })
    }

    /// A quicker [`Self::new`], for when only some hosts and the pools of the `moved` Services have changed since this one.
    pub fn updated(
        &self,
        proxy: &Proxy,
        services: &Services,
        keys: &Keys,
        leaving: bool,
        moved: &BTreeSet<Key>,
    ) -> Self {
        let pools = Pools { services, strict: &proxy.strict };
        Self::build(proxy, keys, leaving, Sources { pools, earlier: Some(self), moved: Some(moved) })
    }

    fn build(proxy: &Proxy, keys: &Keys, leaving: bool, sources: Sources<'_>) -> Self {
        let mut config = Self {
            owner: proxy.owner.clone(),
            identity: proxy.identity.clone(),
            hosts: proxy.inbound_ports().map(|inbound_port| mutual_tls::host(&inbound_port.service)).collect(),
            services: Arc::default(),
            has_ipv6: proxy.has_ipv6,
            global_limits: Arc::default(),
            resources: Default::default(),
            clusters_digest: 0,
            endpoints_digest: 0,
        };
        config.add_cluster(Cluster::new(clusters::ANCHOR, &[]));
        for socket in &proxy.sockets {
            config.add_socket(socket, sources, leaving);
        }
        if let Some(outbound) = &proxy.outbound {
            config.add_outbound(outbound, sources);
        }
        if let Some(inbound) = &proxy.inbound {
            config.add_inbound(inbound);
        }
        let has_same_pools = |earlier: &Self| sources.moved.is_some_and(|moved| moved.is_disjoint(&earlier.services));
        match sources.earlier.filter(|earlier| has_same_pools(earlier) && earlier.shapes().eq(config.shapes())) {
            Some(earlier) => {
                let routes = config.of(Kind::Routes).clone();
                config = earlier.clone();
                config.resources[Kind::Routes as usize] = routes;
            }
            None => {
                if !proxy.addresses().is_empty() || proxy.inbound.is_some() {
                    config.add_filters(proxy, keys);
                }
                config.add_hosts_clusters(sources.earlier);
                config.add_relays(sources.earlier);
            }
        }
        let shares = config.of(Kind::Routes).values().flat_map(|routes| routes.shares());
        config.add(Kind::Weights, WEIGHTS, Resource::weights(shares.flat_map(Shares::weights).collect()));
        config
    }

    /// The digest of each route configuration. Where these are equal, routes differ in their weights alone.
    fn shapes(&self) -> impl Iterator<Item = (&String, u64)> {
        self.of(Kind::Routes).iter().map(|(name, routes)| (name, routes.digest))
    }

    /// It is the same for two that would send a proxy the same.
    pub fn digest(&self) -> u64 {
        let resources = self.resources.iter().flat_map(|resources| resources.iter());
        hash(resources.map(|(name, resource)| (name, resource.digest)).collect_vec())
    }

    /// The objects that it was made from.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        let resources = self.resources.iter().flat_map(|resources| resources.values());
        resources.flat_map(|resource| resource.each_part()).map(|(object, _)| object)
    }

    pub(crate) fn of(&self, kind: Kind) -> &Arc<Resources> {
        &self.resources[kind as usize]
    }

    pub(crate) fn with_secrets(&self, secrets: &Resources) -> Self {
        let mut config = self.clone();
        for (name, secret) in secrets {
            config.add(Kind::Secret, name, secret.clone());
        }
        config
    }

    /// Whether `cluster` is the relay of a canary that has since become stable. Its streams are not to be ended.
    pub(crate) fn has_promoted(&self, cluster: &str) -> bool {
        relay::successors(cluster).iter().any(|name| self.of(Kind::Cluster).contains_key(name))
    }

    pub(crate) fn requirements(&self) -> Option<&Requirements> {
        self.of(Kind::Filter).get(filters::TOKENS).map(|filter| &filter.requirements)
    }

    /// Keeps the JWT requirements `before`, for as long as the proxy may have routes that name them.
    pub(crate) fn with_lingering(mut self, before: &Requirements) -> Self {
        if let Some(current) = self.requirements()
            && before.keys().any(|name| !current.contains_key(name))
        {
            self.add(Kind::Filter, filters::TOKENS, token_filter(current, before));
        }
        self
    }

    /// The filters that travel by ECDS. Each is resent, and so reset, only when its own settings change.
    fn add_filters(&mut self, proxy: &Proxy, keys: &Keys) {
        let policies = || proxy.route_policies();
        let requirements = tokens::requirements(policies(), keys);
        self.add(Kind::Filter, filters::TOKENS, token_filter(&requirements, &Requirements::new()));
        let mut add = |name: &str, model: u64, settings: Any| {
            self.add(Kind::Filter, name, Resource::of(None, model, pack_any(extension(name, settings))));
        };
        let apis = policies().filter_map(|policy| policy.api.as_deref()).map(|api| (api.digest(), api)).collect();
        add(filters::SCRIPT, hash(&apis), pack_any(script::filter(&apis)));
        let all = BTreeMap::from_iter(policies().flat_map(|policy| &policy.limits).map(|limit| (&limit.name, limit)));
        for (name, scope) in [(filters::PROXY_QUOTA, Scope::Proxy), (filters::FALLBACK_QUOTA, Scope::Global)] {
            let own = all.values().map(|limit| &***limit).filter(|limit| limit.scope == scope).collect_vec();
            let counts = policies().map(|policy| policy.limits.iter().filter(|limit| limit.scope == scope).count());
            // Rounded up, so that a new route seldom changes it.
            let most = counts.max().unwrap_or(0).next_multiple_of(16).min(own.len());
            add(name, hash((&own, most)), pack_any(limits::buckets(&own, scope, most)));
        }
        self.global_limits = all.into_values().filter(|limit| limit.scope == Scope::Global).cloned().collect();
    }

    fn add(&mut self, kind: Kind, name: &str, resource: Arc<Resource>) {
        Arc::make_mut(&mut self.resources[kind as usize]).insert(name.to_owned(), resource);
    }

    fn add_cluster(&mut self, Cluster { name, settings, endpoints }: Cluster) {
        self.add(Kind::Cluster, &name, settings);
        self.add(Kind::Endpoints, &name, endpoints);
    }

    /// Adds the clusters and endpoints that the hosts need. An unchanged kind keeps the `Arc` of `earlier`, so that a
    /// stream can compare pointers.
    fn add_hosts_clusters(&mut self, earlier: Option<&Self>) {
        let tables = self.of(Kind::Routes).clone();
        let hosts = || tables.values().flat_map(|routes| &routes.hosts);
        let clusters = || hosts().flat_map(|host| &host.clusters);
        let settings = clusters().map(|cluster| (&cluster.name, &cluster.settings)).collect_vec();
        let endpoints = clusters().map(|cluster| (&cluster.name, &cluster.endpoints)).collect_vec();
        let digests = |kind, added: &[(&String, &Arc<Resource>)]| {
            self.of(kind).iter().chain(added.iter().copied()).map(|(_, resource)| resource.digest).collect_vec()
        };
        let clusters_digest = hash(digests(Kind::Cluster, &settings));
        self.endpoints_digest = hash((clusters_digest, digests(Kind::Endpoints, &endpoints)));
        self.clusters_digest = clusters_digest;
        let same_clusters = earlier.filter(|earlier| earlier.clusters_digest == self.clusters_digest);
        let same_endpoints = earlier.filter(|earlier| earlier.endpoints_digest == self.endpoints_digest);
        for (kind, added, same) in
            [(Kind::Cluster, settings, same_clusters), (Kind::Endpoints, endpoints, same_endpoints)]
        {
            let all = self.of(kind).iter().chain(added).map(|(name, resource)| (name.clone(), resource.clone()));
            self.resources[kind as usize] = same.map_or_else(|| Arc::new(all.collect()), |same| same.of(kind).clone());
        }
        let upstreams = hosts().flat_map(|host| host.model.upstreams());
        self.services = match same_clusters {
            Some(earlier) => earlier.services.clone(),
            None => Arc::new(upstreams.map(|upstream| upstream.service.clone()).collect()),
        };
    }

    fn add_relays(&mut self, earlier: Option<&Self>) {
        let clusters = self.of(Kind::Cluster).clone();
        for name in relay::among(&clusters) {
            let known = earlier.and_then(|earlier| earlier.of(Kind::Listener).get(name));
            self.add(Kind::Listener, name, known.cloned().unwrap_or_else(|| Resource::relay(name)));
        }
    }

    /// `shape` is all that the listener depends on, besides its name.
    fn add_listener(&mut self, listener: Listener, shape: impl Hash) {
        let twin = if self.has_ipv6 { listeners::on_ipv6(&listener) } else { None };
        for listener in twin.into_iter().chain([listener]) {
            let name = listener.name.clone();
            self.add(Kind::Listener, &name, Resource::of(Some(&self.owner), (&name, &shape), pack_any(listener)));
        }
    }

    fn add_socket(&mut self, socket: &Socket, sources: Sources<'_>, leaving: bool) {
        let secrets = |chain: &Chain| chain.certificates.iter().map(listeners::secret_name).collect_vec();
        let shapes = socket.chains.iter().map(|chain| (&chain.server_name, secrets(chain))).collect_vec();
        self.add_listener(listeners::gateway(socket, leaving), (socket.scheme, shapes, leaving));
        for chain in &socket.chains {
            let arrival = (socket.scheme, socket.address.port());
            let frame = routes::configuration(listeners::routes_name(socket, chain), Vec::new());
            let frame = envoy::RouteConfiguration { ignore_port_in_host_matching: true, ..frame };
            self.add_routes(frame, 0, &chain.hosts, sources, |host, clusters| {
                routes::virtual_host(host, arrival, Side::Gateway, clusters)
            });
            if socket.scheme == Scheme::Https {
                let name = listeners::clients_name(socket, chain);
                let clients = chain.clients.as_deref();
                let pem = clients.map(|clients| clients.authorities.as_str());
                let policy = clients.map(|clients| &clients.policy);
                self.add(Kind::Secret, &name, Resource::of(policy, pem, authorities(&name, pem)));
            }
            for certificate in &chain.certificates {
                let name = listeners::secret_name(certificate);
                let pair = key_pair(&name, &certificate.chain, &certificate.private_key);
                self.add(Kind::Secret, &name, Resource::of(Some(&certificate.secret), certificate, pair));
            }
        }
    }

    fn add_outbound(&mut self, outbound: &Outbound, sources: Sources<'_>) {
        for name in [clusters::PASS_THROUGH, sidecar::TUNNEL] {
            self.add(Kind::Cluster, name, Resource::cluster(name));
        }
        self.add(Kind::Endpoints, sidecar::TUNNEL, Resource::of(None, (), pack_any(sidecar::tunnel_endpoint())));
        for listener in sidecar::outbound_listeners(outbound) {
            self.add_listener(listener, sidecar::OUTBOUND);
        }
        let caller = self.identity.clone();
        let render = |host: &VirtualHost, clusters: ClusterNames<'_>| sidecar::known_host(host, &caller, clusters);
        self.add_routes(sidecar::outbound_routes(outbound), outbound.address.port(), &outbound.hosts, sources, render);
    }

    fn add_inbound(&mut self, inbound: &Inbound) {
        self.add_listener(sidecar::inbound_listener(inbound), sidecar::INBOUND);
        let mut own_parts = Parts::new();
        for port in &inbound.inbound_ports {
            let endpoints = port.endpoints.iter().copied().map(Endpoint::Plain).collect_vec();
            self.add_cluster(Cluster::new(&sidecar::cluster_of(port), &endpoints));
            for route_policy in port.rules.iter().map(|rule| &rule.route_policy) {
                for policy in &route_policy.policies {
                    mix(&mut own_parts, policy, hash(route_policy));
                }
            }
            for guard in &port.guards {
                mix(&mut own_parts, guard, 0);
            }
            for permit in &port.permits {
                mix(&mut own_parts, &permit.by, hash(permit));
            }
        }
        let message = pack_any(sidecar::inbound_routes(inbound));
        let rules = inbound.inbound_ports.iter().map(|port| (sidecar::cluster_of(port), &port.rules));
        let routes = Resource { message, digest: hash(Vec::from_iter(rules)), own_parts, ..Resource::default() };
        self.add(Kind::Routes, sidecar::INBOUND, Arc::new(routes));
    }

    /// `frame` is the route configuration without `hosts`. `port` is all that it depends on, besides its name.
    fn add_routes(
        &mut self,
        frame: envoy::RouteConfiguration,
        port: u16,
        hosts: &[Arc<VirtualHost>],
        Sources { pools, earlier, moved }: Sources<'_>,
        render: impl Fn(&VirtualHost, ClusterNames<'_>) -> envoy::VirtualHost,
    ) {
        let name = frame.name.clone();
        let known = earlier.and_then(|earlier| earlier.of(Kind::Routes).get(&name));
        let known = known.map_or(&[][..], |routes| &routes.hosts);
        let by_domain: LazyCell<HashMap<&str, &Arc<Host>>, _> =
            LazyCell::new(|| known.iter().map(|host| (host.model.domain.as_str(), host)).collect());
        let encoded = |(at, model): (usize, &Arc<VirtualHost>)| {
            let is_in_place = |host: &&Arc<Host>| Arc::ptr_eq(&host.model, model) || host.model.domain == model.domain;
            let known = known.get(at).filter(is_in_place).or_else(|| by_domain.get(model.domain.as_str()).copied());
            if let Some((host, moved)) = known.zip(moved)
                && Arc::ptr_eq(&host.model, model)
                && (moved.is_empty() || host.pools.iter().all(|(upstream, ..)| !moved.contains(&upstream.service)))
            {
                return host.clone();
            }
            let new = || host::encode(model, pools, |clusters| render(model, clusters));
            known.and_then(|host| host::reuse(host, model, pools)).unwrap_or_else(new)
        };
        let hosts = hosts.iter().enumerate().map(encoded).collect_vec();
        let digest = hash((port, hosts.iter().map(|host| host.shape).collect_vec()));
        let routes = Resource { message: pack_any(frame), digest, hosts, ..Resource::default() };
        self.add(Kind::Routes, &name, Arc::new(routes));
    }
}
