//! One xDS resource, encoded once for every stream that is sent it.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use envoy_types::{pb::google::protobuf::Any, util::pack_any};
use laneway_api::meta::ObjectId;

use crate::{
    clusters,
    host::Host,
    policy::tokens::Requirements,
    relay,
    weights::{Shares, Weights},
};

/// In the order in which changes are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Endpoints,
    Secret,
    Filter,
    Listener,
    Weights,
    Routes,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Cluster, Self::Endpoints, Self::Secret, Self::Filter, Self::Listener, Self::Weights, Self::Routes];

    pub fn type_url(self) -> &'static str {
        match self {
            Self::Cluster => "type.googleapis.com/envoy.config.cluster.v3.Cluster",
            Self::Endpoints => "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
            Self::Secret => "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
            Self::Filter => "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig",
            Self::Listener => "type.googleapis.com/envoy.config.listener.v3.Listener",
            Self::Routes => "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
            Self::Weights => "type.googleapis.com/envoy.service.runtime.v3.Runtime",
        }
    }
}

pub type Resources = BTreeMap<String, Arc<Resource>>;
/// What each object contributed, so that a rejection can be traced to the ones that changed.
pub type Parts = BTreeMap<ObjectId, u64>;

#[derive(Clone)]
pub struct Resource {
    /// Without its hosts.
    encoded: Any,
    /// Of the model, because the encoding of a map has no fixed order.
    pub digest: u64,
    parts: Parts,
    pub hosts: Vec<Arc<Host>>,
    /// What it lets routes ask of tokens.
    pub requirements: Requirements,
    /// What it sets in Envoy's runtime.
    pub layer: Weights,
}

impl Resource {
    pub fn new(encoded: Any, digest: u64, parts: Parts) -> Self {
        Self { encoded, digest, parts, hosts: Vec::new(), requirements: Requirements::new(), layer: Weights::new() }
    }

    pub fn of(owner: Option<&ObjectId>, model: impl Hash, encoded: Any) -> Arc<Self> {
        let digest = hash(model);
        Arc::new(Self::new(encoded, digest, owner.map(|owner| (owner.clone(), digest)).into_iter().collect()))
    }

    pub fn cluster(name: &str) -> Arc<Self> {
        Self::of(None, name, pack_any(clusters::cluster(name)))
    }

    pub fn relay(name: &str) -> Arc<Self> {
        Self::of(None, name, pack_any(relay::listener(name)))
    }

    /// `more` is all that `frame` depends on, besides its name.
    pub fn routes(frame: Any, more: u16, hosts: Vec<Arc<Host>>) -> Arc<Self> {
        let digest = hash((more, Vec::from_iter(hosts.iter().map(|host| host.shape))));
        Arc::new(Self { hosts, ..Self::new(frame, digest, Parts::new()) })
    }

    pub fn with_requirements(self, requirements: Requirements) -> Arc<Self> {
        Arc::new(Self { requirements, ..self })
    }

    pub fn with_layer(self, layer: Weights) -> Arc<Self> {
        Arc::new(Self { layer, ..self })
    }

    pub fn shares(&self) -> impl Iterator<Item = &Shares> {
        self.hosts.iter().flat_map(|host| &host.shares)
    }

    /// Protocol Buffers that follow each other are read as one message.
    pub fn encoded(&self) -> Any {
        let hosts = self.hosts.iter().map(|host| host.encoded.as_slice());
        let value = Vec::from_iter([self.encoded.value.as_slice()].into_iter().chain(hosts)).concat();
        Any { type_url: self.encoded.type_url.clone(), value }
    }

    fn each_part(&self) -> impl Iterator<Item = (&ObjectId, u64)> {
        let of_hosts = self.hosts.iter().flat_map(|host| &host.parts).map(|(object, digest)| (object, *digest));
        self.parts.iter().map(|(object, digest)| (object, *digest)).chain(of_hosts)
    }

    /// Some of them several times.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.each_part().map(|(object, _)| object)
    }

    pub fn parts(&self) -> Parts {
        let mut parts = Parts::new();
        self.each_part().for_each(|(object, digest)| mix(&mut parts, object, digest));
        parts
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn mix(parts: &mut Parts, object: &ObjectId, digest: u64) {
    let part = parts.entry(object.clone()).or_default();
    *part = hash((*part, digest));
}
