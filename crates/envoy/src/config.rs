//! Everything that one proxy is to have, encoded once.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use envoy_types::{pb::google::protobuf::Any, util::pack_any};
use laneway_api::{
    meta::{Key, ObjectId},
    status::Version,
    workload,
};
use laneway_core::proxy::{Chain, Proxy, Purpose, Socket, Upstream};

use crate::{
    clusters::{self, Services},
    listeners, routes,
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
    pub parts: BTreeMap<ObjectId, u64>,
}

impl Resource {
    fn of(owner: Option<&ObjectId>, model: impl Hash, encoded: Any) -> Arc<Self> {
        let digest = hash(model);
        Arc::new(Self { encoded, digest, parts: owner.map(|owner| (owner.clone(), digest)).into_iter().collect() })
    }

    pub fn cluster(name: &str) -> Arc<Self> {
        Self::of(None, name, pack_any(clusters::cluster(name)))
    }
}

pub(crate) type Resources = BTreeMap<String, Arc<Resource>>;

#[derive(Default)]
pub struct Config {
    resources: [Resources; Kind::ALL.len()],
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Config {
    pub fn new(proxy: &Proxy, services: &Services) -> Self {
        let mut config = Self::default();
        let mut names: BTreeMap<Upstream, String> = BTreeMap::new();
        for upstream in proxy.routes().flat_map(|route| route.upstreams()) {
            // The way home is always there, so that an abort is one change of routes.
            let home = Upstream { version: Version::Stable, purpose: Purpose::Direct, ..upstream.clone() };
            for upstream in [upstream.clone(), home] {
                names.entry(upstream).or_insert_with_key(|upstream| {
                    let pool = clusters::pool(services, upstream);
                    let name = clusters::name(upstream, pool);
                    config.add_cluster(&name, Some(&upstream.service), &pool.endpoints);
                    name
                });
            }
        }
        config.add_cluster(clusters::ANCHOR, None, &[]);
        for filter in listeners::discovered_filters() {
            config.add(Kind::Filter, filter.name.clone(), Resource::of(None, filter.name.clone(), pack_any(filter)));
        }
        for socket in &proxy.sockets {
            let shape = |chain: &Chain| {
                (chain.server_name.clone(), Vec::from_iter(chain.certificates.iter().map(listeners::secret_name)))
            };
            let model = (socket.address, socket.scheme, Vec::from_iter(socket.chains.iter().map(shape)));
            let listener = Resource::of(Some(&proxy.gateway), model, pack_any(listeners::listener(socket)));
            config.add(Kind::Listener, listeners::name(socket), listener);
            for chain in &socket.chains {
                config.add_routes(socket, chain, &names);
                for certificate in &chain.certificates {
                    let secret =
                        Resource::of(Some(&certificate.secret), certificate, pack_any(listeners::secret(certificate)));
                    config.add(Kind::Secret, listeners::secret_name(certificate), secret);
                }
            }
        }
        config
    }

    pub(crate) fn of(&self, kind: Kind) -> &Resources {
        &self.resources[kind as usize]
    }

    fn add(&mut self, kind: Kind, name: String, resource: Arc<Resource>) {
        self.resources[kind as usize].insert(name, resource);
    }

    fn add_cluster(&mut self, name: &str, service: Option<&Key>, endpoints: &[std::net::SocketAddr]) {
        let owner = service.map(|service| ObjectId::new(workload::KIND, service));
        self.add(Kind::Cluster, name.to_owned(), Resource::cluster(name));
        self.add(
            Kind::Endpoints,
            name.to_owned(),
            Resource::of(owner.as_ref(), endpoints, pack_any(clusters::assignment(name, endpoints))),
        );
    }

    fn add_routes(&mut self, socket: &Socket, chain: &Chain, names: &BTreeMap<Upstream, String>) {
        let cluster = |upstream: &Upstream| names.get(upstream).cloned().unwrap_or_default();
        let mut whole = DefaultHasher::new();
        let mut parts: BTreeMap<ObjectId, u64> = BTreeMap::new();
        for host in &chain.hosts {
            (&host.domain, host.misdirected, host.routes.len()).hash(&mut whole);
            for route in &host.routes {
                let digest = hash(route);
                (digest, Vec::from_iter(route.upstreams().map(|upstream| names.get(upstream)))).hash(&mut whole);
                let owner = route.origin.release.as_ref().map_or(&route.origin.route, |(release, _)| release);
                let part = parts.entry(owner.clone()).or_default();
                *part = hash((*part, digest));
            }
        }
        let name = listeners::routes_name(socket, chain);
        let encoded = pack_any(routes::configuration(name.clone(), socket, &chain.hosts, &cluster));
        self.add(Kind::Routes, name, Arc::new(Resource { encoded, digest: whole.finish(), parts }));
    }
}
