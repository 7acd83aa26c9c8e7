//! Everything that one proxy is to have, encoded once.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use envoy_types::{
    pb::{
        envoy::config::{core::v3::TypedExtensionConfig, listener::v3::Listener, route::v3::RouteConfiguration},
        google::protobuf::Any,
    },
    util::pack_any,
};
use laneway_api::{
    meta::{Key, ObjectId},
    policy::Scope,
    route::Scheme,
    status::Version,
};
use laneway_core::{
    keys::Keys,
    proxy::{Chain, Identity, Inbound, Limit, Outbound, Proxy, Purpose, Socket, Upstream, VirtualHost},
};

use crate::{
    clusters::{self, Endpoint, Services},
    filters, listeners, mutual_tls,
    policy::{
        Side, limits, script,
        tokens::{self, Requirements},
    },
    routes, sidecar,
};

/// In the order in which changes are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Cluster,
    Endpoints,
    Secret,
    Filter,
    Listener,
    Routes,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Cluster, Self::Endpoints, Self::Secret, Self::Filter, Self::Listener, Self::Routes];

    pub fn type_url(self) -> &'static str {
        match self {
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::Secret => "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
            Self::Filter => "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Routes => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
        }
    }
}

pub(crate) struct Resource {
    pub encoded: Any,
    /// Of the model, because the encoding of a map has no fixed order.
    pub digest: u64,
    /// What each object contributed, so that a rejection can be traced to the ones that changed.
    pub parts: Parts,
    /// What it lets routes ask of tokens.
    pub requirements: Requirements,
}

type Parts = BTreeMap<ObjectId, u64>;

impl Resource {
    pub fn of(owner: Option<&ObjectId>, model: impl Hash, encoded: Any) -> Arc<Self> {
        let digest = hash(model);
        Self::new(encoded, digest, owner.map(|owner| (owner.clone(), digest)).into_iter().collect())
    }

    fn new(encoded: Any, digest: u64, parts: Parts) -> Arc<Self> {
        Arc::new(Self { encoded, digest, parts, requirements: Requirements::new() })
    }

    fn tokens(current: &Requirements, lingering: &Requirements) -> Arc<Self> {
        let (encoded, mut parts) =
            (filter(filters::TOKENS, pack_any(tokens::filter(current, lingering))), Parts::new());
        for (demand, requirement) in
            current.values().flat_map(|one| one.demands.iter().map(move |demand| (demand, one)))
        {
            mix(&mut parts, &demand.policy, hash(requirement));
        }
        let requirements = Requirements::from_iter(lingering.clone().into_iter().chain(current.clone()));
        Arc::new(Self { encoded, digest: hash(&requirements), parts, requirements })
    }

    pub fn cluster(name: &str) -> Arc<Self> {
        Self::of(None, name, pack_any(clusters::cluster(name)))
    }
}

pub(crate) type Resources = BTreeMap<String, Arc<Resource>>;

#[derive(Clone)]
pub struct Config {
    /// The Gateway or workload, whose calls are counted under this name.
    pub owner: ObjectId,
    /// Only a proxy that proves this gets it.
    pub identity: Identity,
    /// The names that its certificate has for the Services that it stands before.
    pub(crate) hosts: BTreeSet<String>,
    /// The Services that it routes to.
    pub services: Arc<BTreeSet<Key>>,
    /// Those that Laneway counts for it.
    pub(crate) global_limits: Arc<[Arc<Limit>]>,
    resources: [Arc<Resources>; Kind::ALL.len()],
}

fn filter(name: &str, settings: Any) -> Any {
    pack_any(TypedExtensionConfig { name: name.to_owned(), typed_config: Some(settings) })
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

type Names = BTreeMap<Upstream, String>;

impl Config {
    /// `leaving` is for a gateway's pod that is about to end.
    pub fn new(proxy: &Proxy, services: &Services, keys: &Keys, leaving: bool) -> Self {
        let upstreams = || proxy.routes().flat_map(|route| route.upstreams());
        let mut config = Self {
            owner: proxy.owner.clone(),
            identity: proxy.identity.clone(),
            hosts: proxy.doors().map(|door| mutual_tls::host(&door.service)).collect(),
            services: Arc::new(upstreams().map(|upstream| upstream.service.clone()).collect()),
            global_limits: Arc::default(),
            resources: Default::default(),
        };
        let mut names = Names::new();
        for upstream in upstreams() {
            // The way home is always there, so that an abort is one change of routes.
            let home = Upstream { version: Version::Stable, purpose: Purpose::Direct, ..upstream.clone() };
            for upstream in [upstream.clone(), home] {
                names.entry(upstream).or_insert_with_key(|upstream| {
                    let pool = clusters::pool(services, upstream);
                    let name = clusters::name(upstream, pool);
                    let is_strict = proxy.strict.contains(&(upstream.service.clone(), upstream.port));
                    let allowed = pool.endpoints.iter().filter(|one| !is_strict || matches!(one, Endpoint::Sidecar(_)));
                    config.add_cluster(&name, &Vec::from_iter(allowed.cloned()));
                    name
                });
            }
        }
        config.add_cluster(clusters::ANCHOR, &[]);
        proxy.sockets.iter().for_each(|socket| config.add_socket(socket, &names, leaving));
        proxy.outbound.iter().for_each(|outbound| config.add_outbound(outbound, &names));
        proxy.inbound.iter().for_each(|inbound| config.add_inbound(inbound));
        if !proxy.addresses().is_empty() || proxy.inbound.is_some() {
            config.add_filters(proxy, keys);
        }
        config
    }

    /// The objects that have a say in it.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.resources.iter().flat_map(|resources| resources.values()).flat_map(|resource| resource.parts.keys())
    }

    pub(crate) fn of(&self, kind: Kind) -> &Resources {
        &self.resources[kind as usize]
    }

    pub(crate) fn with_secrets(&self, secrets: &Resources) -> Self {
        let mut config = self.clone();
        secrets.iter().for_each(|(name, secret)| config.add(Kind::Secret, name.clone(), secret.clone()));
        config
    }

    /// With what `before` let routes ask of tokens, for as long as the proxy may still have those routes.
    pub(crate) fn with_lingering(mut self, before: &Resource) -> Self {
        let current = self.of(Kind::Filter).get(filters::TOKENS).map(|own| &own.requirements);
        if let Some(current) = current.filter(|own| before.requirements.keys().any(|name| !own.contains_key(name))) {
            self.add(Kind::Filter, filters::TOKENS.to_owned(), Resource::tokens(current, &before.requirements));
        }
        self
    }

    /// Each is resent, and so reset, only when its own settings change.
    fn add_filters(&mut self, proxy: &Proxy, keys: &Keys) {
        let requirements = tokens::requirements(proxy.screens(), keys);
        self.add(Kind::Filter, filters::TOKENS.to_owned(), Resource::tokens(&requirements, &Requirements::new()));
        let mut add = |name: &str, model: u64, settings: Any| {
            self.add(Kind::Filter, name.to_owned(), Resource::of(None, model, filter(name, settings)));
        };
        let apis =
            BTreeMap::from_iter(proxy.screens().filter_map(|one| one.api.as_deref()).map(|api| (api.digest(), api)));
        add(filters::SCRIPT, hash(&apis), pack_any(script::filter(&apis)));
        let all = BTreeMap::from_iter(proxy.screens().flat_map(|one| &one.limits).map(|limit| (&limit.name, limit)));
        for (name, scope) in [(filters::PROXY_QUOTA, Scope::Proxy), (filters::FALLBACK_QUOTA, Scope::Global)] {
            let own = Vec::from_iter(all.values().map(|limit| &***limit).filter(|limit| limit.scope == scope));
            let counts = proxy.screens().map(|one| one.limits.iter().filter(|limit| limit.scope == scope).count());
            // Rounded up, so that a new route seldom changes it.
            let most = counts.max().unwrap_or(0).next_multiple_of(16).min(own.len());
            add(name, hash((&own, most)), pack_any(limits::buckets(&own, scope, most)));
        }
        self.global_limits = all.into_values().filter(|limit| limit.scope == Scope::Global).cloned().collect();
    }

    fn add(&mut self, kind: Kind, name: String, resource: Arc<Resource>) {
        Arc::make_mut(&mut self.resources[kind as usize]).insert(name, resource);
    }

    fn add_cluster(&mut self, name: &str, endpoints: &[Endpoint]) {
        self.add(Kind::Cluster, name.to_owned(), Resource::cluster(name));
        let assignment = Resource::of(None, endpoints, pack_any(clusters::assignment(name, endpoints)));
        self.add(Kind::Endpoints, name.to_owned(), assignment);
    }

    /// `shape` is all that it depends on, besides its name.
    fn add_listener(&mut self, listener: Listener, shape: impl Hash) {
        let name = listener.name.clone();
        self.add(Kind::Listener, name.clone(), Resource::of(Some(&self.owner), (name, shape), pack_any(listener)));
    }

    fn add_socket(&mut self, socket: &Socket, names: &Names, leaving: bool) {
        let shape = |chain: &Chain| {
            (chain.server_name.clone(), Vec::from_iter(chain.certificates.iter().map(listeners::secret_name)))
        };
        let shapes = Vec::from_iter(socket.chains.iter().map(shape));
        self.add_listener(listeners::gateway(socket, leaving), (socket.scheme, shapes, leaving));
        for chain in &socket.chains {
            let arrival = (socket.scheme, socket.address.port());
            let hosts =
                chain.hosts.iter().map(|host| routes::virtual_host(host, arrival, Side::Gateway, &cluster_in(names)));
            let routes = routes::configuration(listeners::routes_name(socket, chain), hosts.collect());
            self.add_routes(
                RouteConfiguration { ignore_port_in_host_matching: true, ..routes },
                &chain.hosts,
                names,
                0,
            );
            if socket.scheme == Scheme::Https {
                let (name, clients) = (listeners::clients_name(socket, chain), chain.clients.as_deref());
                let pem = clients.map(|clients| clients.authorities.as_str());
                let secret = pack_any(listeners::authorities(name.clone(), pem));
                self.add(Kind::Secret, name, Resource::of(clients.map(|clients| &clients.policy), pem, secret));
            }
            for certificate in &chain.certificates {
                let name = listeners::secret_name(certificate);
                let pair = listeners::key_pair(name.clone(), &certificate.chain, &certificate.private_key);
                self.add(Kind::Secret, name, Resource::of(Some(&certificate.secret), certificate, pack_any(pair)));
            }
        }
    }

    fn add_outbound(&mut self, outbound: &Outbound, names: &Names) {
        for name in [sidecar::PASS_THROUGH, sidecar::TUNNEL] {
            self.add(Kind::Cluster, name.to_owned(), Resource::cluster(name));
        }
        self.add(
            Kind::Endpoints,
            sidecar::TUNNEL.to_owned(),
            Resource::of(None, (), pack_any(sidecar::tunnel_endpoint())),
        );
        sidecar::outbound_listeners(outbound)
            .into_iter()
            .for_each(|listener| self.add_listener(listener, sidecar::OUTBOUND));
        let routes = sidecar::outbound_routes(outbound, &self.identity, &cluster_in(names));
        self.add_routes(routes, &outbound.hosts, names, outbound.address.port());
    }

    fn add_inbound(&mut self, inbound: &Inbound) {
        self.add_listener(sidecar::inbound_listener(inbound), sidecar::INBOUND);
        let (mut parts, mut whole) = (Parts::new(), DefaultHasher::new());
        for door in &inbound.doors {
            self.add_cluster(
                &sidecar::cluster_of(door),
                &Vec::from_iter(door.endpoints.iter().copied().map(Endpoint::Plain)),
            );
            (sidecar::cluster_of(door), &door.ways).hash(&mut whole);
            for screen in door.ways.iter().map(|way| &way.screen) {
                screen.policies.iter().for_each(|policy| mix(&mut parts, policy, hash(screen)));
            }
            door.guards.iter().for_each(|guard| mix(&mut parts, guard, 0));
            door.permits.iter().for_each(|permit| mix(&mut parts, &permit.by, hash(permit)));
        }
        let resource = Resource::new(pack_any(sidecar::inbound_routes(inbound)), whole.finish(), parts);
        self.add(Kind::Routes, sidecar::INBOUND.to_owned(), resource);
    }

    /// `more` is what else it depends on.
    fn add_routes(&mut self, routes: RouteConfiguration, hosts: &[VirtualHost], names: &Names, more: u16) {
        let (mut parts, mut whole) = (Parts::new(), DefaultHasher::new());
        more.hash(&mut whole);
        for host in hosts {
            (&host.domain, &host.aliases, host.misdirected, &host.strips, host.routes.len()).hash(&mut whole);
            for route in &host.routes {
                let digest = hash(route);
                (digest, Vec::from_iter(route.upstreams().map(|upstream| names.get(upstream)))).hash(&mut whole);
                route.origin.objects().chain(&route.screen.policies).for_each(|object| mix(&mut parts, object, digest));
            }
        }
        self.add(Kind::Routes, routes.name.clone(), Resource::new(pack_any(routes), whole.finish(), parts));
    }
}

fn mix(parts: &mut Parts, object: &ObjectId, digest: u64) {
    let part = parts.entry(object.clone()).or_default();
    *part = hash((*part, digest));
}

/// A backend that is not there gets a name that no cluster has.
fn cluster_in(names: &Names) -> impl Fn(&Upstream) -> String {
    |upstream| names.get(upstream).map_or("unresolved", String::as_str).to_owned()
}
