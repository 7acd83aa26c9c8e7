//! A router's rules, flattened: one line for each place, host and match.

use std::cmp::Reverse;

use derive_more::Display;
use jiff::Timestamp;
use laneway_api::{json::Json, meta::ObjectId, route::Scheme};
use laneway_routing::{condition::Condition, hosts};
use serde_json::Value;

/// One match of one rule, on one host, with its rank among the lines that compete with it.
#[derive(Clone, Debug, Display)]
#[display("rule {} of {object}", rule + 1)]
pub struct Line {
    pub(crate) object: ObjectId,
    pub(crate) rule: usize,
    pub(crate) place: Place,
    /// A name, `*.suffix` or `*`.
    pub(crate) host: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) rank: Rank,
}

/// Where requests arrive, such as a Gateway's port. Only lines of one place compete.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub name: String,
    pub port: Option<u64>,
    pub scheme: Option<Scheme>,
}

/// A line's precedence. The greater wins. Between equals the router picks at random.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub points: Vec<i64>,
    pub name: Reverse<String>,
    pub position: Reverse<usize>,
}

/// Where a rule sends requests, and copies of them: each Service with its part of the whole.
#[derive(Clone, Debug, Default)]
pub struct Flow {
    pub(crate) backends: Vec<(String, f64)>,
    pub(crate) mirrors: Vec<(String, f64)>,
}

impl Place {
    const MESH: &str = "the mesh";

    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), port: None, scheme: None }
    }

    pub fn mesh() -> Self {
        Self::named(Self::MESH)
    }

    pub fn is_mesh(&self) -> bool {
        self.name == Self::MESH
    }

    /// In a mesh, a route without a port is for them all.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || *self == Self::mesh() && other.is_mesh()
    }
}

/// A Service's name in a mesh.
pub fn full_name(service: &str, namespace: &str) -> String {
    format!("{service}.{namespace}.svc.cluster.local")
}

impl Rank {
    pub fn of(points: impl IntoIterator<Item = i64>) -> Self {
        Self { points: points.into_iter().collect(), ..Self::default() }
    }
}

/// Greater for a more specific host.
pub fn host_points(host: &str) -> [i64; 2] {
    let (exact, length) = hosts::specificity(host);
    [exact.into(), length as i64]
}

/// Greater for an older object. What has not been created yet will be the newest.
pub fn age(object: &Value) -> i64 {
    -object.created().unwrap_or(Timestamp::MAX).as_second()
}

impl Flow {
    pub(crate) fn to(service: &str) -> Self {
        Self { backends: vec![(service.to_owned(), 1.0)], mirrors: Vec::new() }
    }

    /// By relative weights.
    pub(crate) fn divided(parts: impl IntoIterator<Item = (Self, f64)>) -> Self {
        let parts = Vec::from_iter(parts.into_iter().filter(|(_, weight)| *weight > 0.0));
        let total: f64 = parts.iter().map(|(_, weight)| weight).sum();
        let mut flow = Self::default();
        for (part, weight) in parts {
            let scaled = |(service, share): (String, f64)| (service, share * weight / total);
            flow.backends.extend(part.backends.into_iter().map(scaled));
            flow.mirrors.extend(part.mirrors.into_iter().map(scaled));
        }
        flow
    }
}
