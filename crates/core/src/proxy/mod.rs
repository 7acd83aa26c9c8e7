//! The built-in router's model: Gateway API objects and route tables become sockets, hosts and ordered routes.
//!
//! `explain` reads this model and Envoy's configuration is written from it, so the two cannot drift apart.

mod behaviour;
mod build;
mod explain;
mod overlay;
mod rule;
mod topology;

use std::{fmt, net::SocketAddr, sync::Arc};

pub use behaviour::{Behaviour, Edits, PathEdit, Redirection};
pub use explain::{Destination, Explanation, explain};
use laneway_api::{
    meta::{Key, ObjectId},
    route::Scheme,
    share::Share,
    status::Version,
    table::Affinity,
    text::{Hostname, Name},
};
pub use overlay::Overlay;
pub use topology::{Topology, missing};

use crate::conditions::Conditions;

/// Everything that one Gateway's proxy does.
#[derive(Clone, Debug)]
pub struct Proxy {
    pub gateway: ObjectId,
    pub sockets: Vec<Socket>,
}

#[derive(Clone, Debug)]
pub struct Socket {
    pub address: SocketAddr,
    /// The field of the first listener on it.
    pub field: String,
    pub scheme: Scheme,
    /// One for plain HTTP; for HTTPS, one for each server name.
    pub chains: Vec<Chain>,
}

#[derive(Clone, Debug)]
pub struct Chain {
    pub server_name: Option<Hostname>,
    pub certificates: Vec<Certificate>,
    pub hosts: Vec<VirtualHost>,
}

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

#[derive(Clone, Debug, Hash)]
pub struct VirtualHost {
    /// A name, `*.suffix` or `*`. The most specific one that covers a request's host takes it.
    pub domain: String,
    /// The host belongs to another server name's connection, and gets 421.
    pub misdirected: bool,
    /// The first that matches wins.
    pub routes: Vec<Route>,
}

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
}

impl Route {
    pub fn all_mirrors(&self) -> impl Iterator<Item = &Mirror> {
        self.behaviour.mirrors.iter().chain(&self.mirrors)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.targets.iter().map(|target| &target.upstream).chain(self.all_mirrors().map(|mirror| &mirror.upstream))
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Origin {
    pub route: ObjectId,
    /// The index of the user's rule.
    pub rule: usize,
    /// The release that changed the rule, and the managed route if it has one.
    pub release: Option<(ObjectId, Option<Name>)>,
}

#[derive(Clone, Debug, Hash)]
pub struct Target {
    pub upstream: Upstream,
    /// Relative, and above zero.
    pub weight: u32,
    pub edits: Arc<Edits>,
}

#[derive(Clone, Debug, Hash)]
pub struct Mirror {
    pub upstream: Upstream,
    pub share: Share,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Upstream {
    pub service: Key,
    pub version: Version,
    pub purpose: Purpose,
    pub grpc: bool,
}

/// Traffic is counted apart by purpose, because only randomly split requests can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Direct,
    Judged,
    Mirrored,
}

impl Proxy {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.sockets
            .iter()
            .flat_map(|socket| &socket.chains)
            .flat_map(|chain| &chain.hosts)
            .flat_map(|host| &host.routes)
    }
}

/// Whether two sockets cannot both be bound.
pub fn overlap(one: SocketAddr, another: SocketAddr) -> bool {
    let everywhere = one.is_ipv4() == another.is_ipv4() && (one.ip().is_unspecified() || another.ip().is_unspecified());
    one.port() == another.port() && (one.ip() == another.ip() || everywhere)
}
