//! The `StaticWorkload` kind: a revision and its addresses.

use std::{net::SocketAddr, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    decode::repeats,
    is_default,
    meta::Object,
    problem::Problem,
    span::Span,
    text::{Callee, Endpoint, RequestTarget, RevisionName},
    validation::Field,
};

pub const KIND: &str = "StaticWorkload";

pub type StaticWorkload = Object<WorkloadSpec>;

/// A revision and its addresses, for local mode. It also stands for the Service of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkloadSpec {
    /// Changing it starts a release.
    pub revision: RevisionName,
    /// Where this revision listens.
    pub endpoints: Vec<Endpoint>,
    /// How an endpoint shows that it can take requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub readiness: Readiness,
    /// What the endpoints speak. A GRPCRoute always uses HTTP/2.
    #[serde(default, skip_serializing_if = "is_default")]
    pub app_protocol: AppProtocol,
    /// Gives the workload a proxy of its own. Other proxies then reach it through that, by mutual TLS.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sidecar: Option<SidecarSpec>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SidecarSpec {
    /// Where the application sends its calls, as its `http_proxy`.
    pub outbound: Option<SocketAddr>,
    /// Where other proxies reach it; a socket in the state folder by default.
    pub inbound: Option<SocketAddr>,
    /// The only Services that it is told of.
    pub calls: Option<Vec<Callee>>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Readiness {
    /// Must answer a GET with 200 to 399. Without it, the port must accept a connection.
    pub path: Option<RequestTarget>,
    /// The time between probes; 1s by default.
    pub interval: Option<Span>,
    /// How long a probe may take; 1s by default.
    pub timeout: Option<Span>,
    /// How many probes in a row a ready endpoint must fail; 2 by default.
    pub failure_threshold: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("enum" = ["http", "kubernetes.io/h2c", "h2c"]))]
pub enum AppProtocol {
    #[default]
    #[serde(rename = "http")]
    Http1,
    #[serde(rename = "kubernetes.io/h2c", alias = "h2c")]
    Http2,
}

impl WorkloadSpec {
    pub fn problems(&self) -> Vec<Problem> {
        let spec = Field::spec("");
        spec.at_most(1000, "endpoints", &self.endpoints);
        if self.endpoints.is_empty() {
            spec.refuse("endpoints", "the workload has no endpoint", "give at least one `host:port`");
        }
        for index in repeats(&self.endpoints) {
            spec.item("endpoints", index).refuse("", "this endpoint is listed twice", "remove one");
        }
        spec.at_least(Span::millis(10), "readiness.interval", self.readiness.interval);
        spec.at_least(Span::millis(10), "readiness.timeout", self.readiness.timeout);
        let SidecarSpec { outbound, inbound, .. } = self.sidecar.clone().unwrap_or_default();
        if outbound.is_some_and(|address| !address.ip().is_loopback()) {
            let message = "whoever reaches this address calls as this workload, and through it any host";
            spec.refuse("sidecar.outbound", message, "use a loopback address");
        }
        for (name, address) in [("sidecar.outbound", outbound), ("sidecar.inbound", inbound)] {
            if address.is_some_and(|address| address.port() == 0 || address.ip().is_unspecified()) {
                spec.refuse(name, "nobody can call this address", "give one such as `127.0.0.1:15001`");
            }
        }
        spec.into_problems()
    }
}
