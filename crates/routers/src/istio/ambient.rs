//! Istio's ambient mode, in which only a waypoint reads HTTP.

use laneway_api::{
    json::Json,
    kind::Kind,
    meta::Key,
    problem::{Invalid, refuse},
};
use serde_json::Value;

use crate::{objects::Objects, split::Split};

const USE_WAYPOINT: &str = "istio.io/use-waypoint";

/// How Istio carries the calls to a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mesh {
    Outside,
    Sidecars,
    /// Ambient mode, without a waypoint.
    Tunnel,
    Waypoint,
}

impl Mesh {
    pub fn of(service: &Key, objects: &dyn Objects) -> Self {
        let namespace = objects.get(&Kind::NAMESPACE, &Key::new("", &service.namespace)).unwrap_or_default();
        let has_revision = namespace.label("istio.io/rev").is_some();
        let is_ambient = namespace.label("istio.io/dataplane-mode") == Some("ambient");
        if namespace.label("istio-injection").map_or(has_revision, |value| value == "enabled") {
            return Self::Sidecars;
        }
        if !is_ambient {
            return Self::Outside;
        }
        let service = objects.get(&Kind::SERVICE, service).unwrap_or_default();
        match service.label(USE_WAYPOINT).or(namespace.label(USE_WAYPOINT)) {
            None | Some("none") => Self::Tunnel,
            Some(_) => Self::Waypoint,
        }
    }
}

/// For a route that is for calls within the mesh.
pub fn check_waypoint(split: &Split, route: &Value, objects: &dyn Objects) -> Result<(), Invalid> {
    match Mesh::of(&split.service_key(route), objects) {
        Mesh::Tunnel => refuse(
            "in Istio's ambient mode only a waypoint follows routes, and the Service has none",
            format!("make one with `istioctl waypoint apply`, and label the Service `{USE_WAYPOINT}`"),
        ),
        Mesh::Waypoint if !split.callers.is_empty() => {
            refuse("a waypoint cannot match the caller", "match on a header")
        }
        _ => Ok(()),
    }
}
