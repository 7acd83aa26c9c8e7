//! The built-in router's model: Gateway API objects and route tables become sockets, hosts and ordered routes.
//!
//! `explain` reads this model and Envoy's configuration is written from it, so the two cannot drift apart.

mod access;
mod behaviour;
mod build;
mod caller;
mod derive;
mod encoded_slashes;
mod explain;
mod gateways;
mod grants;
mod lookup;
mod overlay;
mod policy;
mod routes;
mod services;
mod sidecar;
mod splits;
#[cfg(test)]
mod tests;
mod topology;
mod trial;

use std::{collections::BTreeSet, fmt, net::SocketAddr, sync::Arc};

pub use access::{AccessRule, InboundPort, Permit};
pub use behaviour::{Behaviour, Edits, Redirection};
pub use caller::{Caller, Identity, Peer};
use derive_more::Display;
pub use encoded_slashes::ambiguous_paths;
pub use explain::{explain, explain_call};
pub use gateways::{Attachment, Listener};
use laneway_api::{
    meta::{Key, ObjectId},
    rollout::Tag,
    route::{HeaderEdits, Scheme},
    share::Share,
    span::Span,
    status::Version,
    table::Affinity,
    text::{Hostname, Name},
};
pub use lookup::missing;
pub use overlay::Overlay;
pub use policy::{Clients, Issuer, KeySource, Limit, Refusal, RequiredToken, RoutePolicy};
pub use services::{ANY_PORT, Port, ports_of};
pub use sidecar::Sidecar;
pub use splits::Split;
pub use topology::Topology;
pub use trial::{TrialOutcome, Trials};

use crate::conditions::Conditions;

/// Where the objects are meant to run.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Site {
    #[default]
    Local,
    /// With its DNS domain. There, an object with a fault is set aside alone.
    Cluster(String),
}

impl Site {
    pub const USUAL_DOMAIN: &str = "cluster.local";

    fn is_local(&self) -> bool {
        *self == Self::Local
    }
}

/// Everything that a Gateway's proxy, or a workload's sidecar, does.
#[derive(Clone, Debug)]
pub struct Proxy {
    /// The Gateway or the workload.
    pub owner: ObjectId,
    pub identity: Identity,
    pub sockets: Vec<Socket>,
    pub outbound: Option<Outbound>,
    pub inbound: Option<Inbound>,
    /// The ports of Services that it may reach by mutual TLS only.
    pub strict: BTreeSet<(Key, u16)>,
    /// Whether what listens on every IPv4 address listens on every IPv6 address too.
    pub has_ipv6: bool,
}

/// Where a sidecar takes its application's calls. Those for any other host pass through.
#[derive(Clone, Debug)]
pub struct Outbound {
    pub address: SocketAddr,
    pub hosts: Vec<Arc<VirtualHost>>,
}

/// Where a sidecar takes other proxies' calls to its application.
#[derive(Clone, Debug)]
pub struct Inbound {
    pub address: Address,
    pub inbound_ports: Vec<InboundPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(String),
}

/// One address on which a Gateway listens.
#[derive(Clone, Debug)]
pub struct Socket {
    pub address: SocketAddr,
    /// The field of the first listener on it.
    pub field: String,
    pub scheme: Scheme,
    /// One for plain HTTP; for HTTPS, one for each server name.
    pub chains: Vec<Chain>,
}

/// A filter chain: the connections to a socket that share a server name.
#[derive(Clone, Debug)]
pub struct Chain {
    pub server_name: Option<Hostname>,
    pub certificates: Vec<Certificate>,
    /// Whose certificates it asks for.
    pub clients: Option<Arc<Clients>>,
    pub hosts: Vec<Arc<VirtualHost>>,
}

/// A listener's certificate. Its `Debug` leaves out the key.
#[derive(Clone, Hash)]
pub struct Certificate {
    pub secret: ObjectId,
    pub chain: String,
    pub private_key: String,
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.secret.fmt(f)
    }
}

/// The routes of one host.
#[derive(Clone, Debug, Hash)]
pub struct VirtualHost {
    /// A name, `*.suffix` or `*`. The most specific one that covers a request's host takes it.
    pub domain: String,
    /// At a sidecar: the other ways in which a call can name the same port of the same Service.
    pub aliases: Vec<String>,
    /// The host belongs to another server name's connection, and gets 421.
    pub misdirected: bool,
    /// The lanes' tags that are taken off a request before it is matched.
    pub strips: Vec<Tag>,
    /// The first that matches wins.
    pub routes: Vec<Route>,
}

impl VirtualHost {
    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.routes.iter().flat_map(Route::upstreams)
    }
}

/// One route as Envoy gets it. A match of a user's rule may become several.
#[derive(Clone, Debug, Hash)]
pub struct Route {
    pub origin: Origin,
    pub conditions: Conditions,
    /// The prefix that the user's rule matched, which a rewrite replaces.
    pub prefix: String,
    pub behaviour: Arc<Behaviour>,
    /// None, and no redirect, means 500.
    pub targets: Vec<Target>,
    /// The release's mirrors; the user's own are in `behaviour`.
    pub mirrors: Vec<Mirror>,
    pub affinity: Option<Affinity>,
    pub route_policy: Arc<RoutePolicy>,
}

impl Route {
    pub fn all_mirrors(&self) -> impl Iterator<Item = &Mirror> {
        self.behaviour.mirrors.iter().chain(&self.mirrors)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        let targets = self.targets.iter().map(|target| &target.upstream).filter(|upstream| upstream.is_resolved());
        targets.chain(self.all_mirrors().map(|mirror| &mirror.upstream))
    }
}

/// The objects that a route comes from.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Origin {
    /// At a sidecar, the Service that is called.
    pub route: ObjectId,
    /// The index of the user's rule.
    pub rule: usize,
    /// The TrafficSplits that have taken the request, in order.
    pub splits: Vec<ObjectId>,
    /// The release that changed the rule, and the managed route if it has one.
    pub release: Option<(ObjectId, Option<Name>)>,
}

impl Origin {
    fn new(route: &ObjectId, rule: usize) -> Self {
        Self { route: route.clone(), rule, splits: Vec::new(), release: None }
    }

    /// Every object that has a say in the route.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectId> {
        self.splits.iter().chain([&self.route]).chain(self.release.iter().map(|(release, _)| release))
    }
}

/// One weighted backend of a route.
#[derive(Clone, Debug, Hash)]
pub struct Target {
    pub upstream: Upstream,
    /// Relative, and above zero.
    pub weight: u32,
    pub edits: Arc<Edits>,
    /// Those of the lanes that its requests enter.
    pub tags: Vec<Tag>,
}

/// A backend that gets copies of a route's requests.
#[derive(Clone, Debug, Hash)]
pub struct Mirror {
    pub upstream: Upstream,
    pub share: Share,
    /// The copies' own, where they do not have the request's.
    pub timeout: Option<Span>,
    pub edits: HeaderEdits,
}

/// One version behind one port of a Service. Each is an Envoy cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Upstream {
    pub service: Key,
    pub port: u16,
    pub version: Version,
    pub purpose: Purpose,
    pub protocol: Protocol,
}

impl Upstream {
    fn new((service, port): (Key, u16), protocol: Protocol) -> Self {
        Self { service, port, version: Version::Stable, purpose: Purpose::Direct, protocol }
    }

    /// Stands for a backend that is not there, or not permitted. Its share gets 500.
    fn unresolved() -> Self {
        Self::new((Key::new("", ""), ANY_PORT), Protocol::Declared)
    }

    fn service_port(&self) -> (Key, u16) {
        (self.service.clone(), self.port)
    }

    pub fn is_resolved(&self) -> bool {
        !self.service.name.is_empty()
    }
}

/// What is spoken to a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    /// What its port says.
    Declared,
    Http2,
    /// What the caller would have spoken without a sidecar.
    AsCaller,
}

/// Traffic is counted apart by purpose, because only randomly split requests can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Direct,
    Judged,
    Mirrored,
    /// Tagged for the lane with this mark, on the way to a Service that has no canary.
    Entering(u64),
}

impl Purpose {
    /// The mark of the lane that has this tag.
    pub fn mark_of(tag: &Tag) -> u64 {
        u64::from_str_radix(&laneway_api::digest::digest(tag), 16).unwrap_or(0)
    }
}

impl Proxy {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        let edge = self.sockets.iter().flat_map(|socket| &socket.chains).flat_map(|chain| &chain.hosts);
        edge.chain(self.outbound.iter().flat_map(|outbound| &outbound.hosts)).flat_map(|host| &host.routes)
    }

    pub fn inbound_ports(&self) -> impl Iterator<Item = &InboundPort> {
        self.inbound.iter().flat_map(|inbound| &inbound.inbound_ports)
    }

    /// The policies of its routes and of its inbound ports.
    pub fn route_policies(&self) -> impl Iterator<Item = &RoutePolicy> {
        let inbound = self.inbound_ports().flat_map(|port| &port.rules).map(|rule| &*rule.route_policy);
        self.routes().map(|route| &*route.route_policy).chain(inbound)
    }

    /// The ports that it listens on, each with the field that asks for it.
    pub fn addresses(&self) -> Vec<(String, SocketAddr)> {
        let mut all =
            Vec::from_iter(self.sockets.iter().map(|socket| (format!("{}.port", socket.field), socket.address)));
        if let Some(outbound) = &self.outbound {
            all.push(("spec.sidecar.outbound".to_owned(), outbound.address));
        }
        if let Some(Inbound { address: Address::Tcp(address), .. }) = self.inbound {
            all.push(("spec.sidecar.inbound".to_owned(), address));
        }
        all
    }
}

/// Whether two sockets cannot both be bound.
pub fn overlap(first: SocketAddr, second: SocketAddr) -> bool {
    let everywhere =
        first.is_ipv4() == second.is_ipv4() && (first.ip().is_unspecified() || second.ip().is_unspecified());
    first.port() == second.port() && (first.ip() == second.ip() || everywhere)
}
