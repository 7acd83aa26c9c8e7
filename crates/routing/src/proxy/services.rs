//! The Services that routes can lead to, and the names by which they are called.

use std::{collections::BTreeMap, net::IpAddr};

use laneway_api::{
    gateway::GatewayRef,
    json::Json,
    kind::Kind,
    matching::SERVICE,
    meta::{Key, ObjectId},
    problem::{Problem, Reason, suggest},
    text::Name,
    workload,
};
use laneway_manifest::Manifests;
use serde_json::Value;

use super::{Site, grants::Grants};

/// A StaticWorkload has one port, whatever it is called as.
pub const ANY_PORT: u16 = 0;

/// A Service, and the number of one of its ports.
pub(super) type ServicePort = (Key, u16);

/// A TCP port of a Service.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub number: u16,
    pub name: String,
    /// A number, or the name of a container's port.
    pub target: Value,
    /// Whether it is taken to speak plain HTTP.
    pub http: bool,
    pub http2: bool,
}

impl Port {
    fn read(written: &Value) -> Option<Self> {
        if written["protocol"].text_or("TCP") != "TCP" {
            return None;
        }
        let number = u16::try_from(written["port"].as_u64()?).ok()?;
        let name = written["name"].text();
        let app_protocol = written["appProtocol"].as_str();
        let hint = app_protocol.unwrap_or(name).to_lowercase();
        let protocol = hint.trim_start_matches("kubernetes.io/").split('-').next().unwrap_or("");
        let http2 = ["h2c", "http2", "grpc"].contains(&protocol) && !hint.starts_with("grpc-web");
        let is_other = app_protocol.is_some() || number == 443 || ["https", "tls", "tcp", "wss"].contains(&protocol);
        let http = http2 || ["http", "ws", "grpc"].contains(&protocol) || !is_other;
        let target = written.get("targetPort").cloned().unwrap_or(number.into());
        Some(Self { number, name: name.to_owned(), target, http, http2 })
    }
}

/// The TCP ports of a Service. An `ExternalName` has no endpoints, and so none.
pub fn ports_of(service: &Value) -> Vec<Port> {
    let spec = &service["spec"];
    if spec["type"] == "ExternalName" {
        return Vec::new();
    }
    spec["ports"].items().iter().filter_map(Port::read).collect()
}

/// A Service, or a StaticWorkload that stands for one.
#[derive(Clone, Debug, Default)]
pub(super) struct Service {
    /// None for a StaticWorkload.
    pub ports: Option<Vec<Port>>,
    addresses: Vec<String>,
}

impl Service {
    fn read(object: &Value) -> Self {
        let addresses = object["spec"]["clusterIPs"].items().iter().filter_map(|ip| ip.text().parse().ok());
        let written = |ip: IpAddr| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        Self { ports: Some(ports_of(object)), addresses: addresses.map(written).collect() }
    }

    pub fn http_ports(&self) -> Vec<u16> {
        let Some(ports) = &self.ports else { return vec![ANY_PORT] };
        ports.iter().filter(|port| port.http).map(|port| port.number).collect()
    }

    /// Each host, with its port, under which a pod in `namespace` reaches `port`.
    pub fn hosts(&self, key: &Key, port: u16, namespace: &str, domain: &str) -> Vec<String> {
        let stem = format!("{}.{}", key.name, key.namespace);
        let mut names = if key.namespace == namespace { vec![key.name.clone()] } else { Vec::new() };
        names.extend([format!("{stem}.svc"), format!("{stem}.svc.{domain}"), format!("{stem}.svc.{domain}."), stem]);
        names.extend_from_slice(&self.addresses);
        let mut hosts = Vec::new();
        for name in names {
            hosts.push(if port == ANY_PORT { format!("{name}:*") } else { format!("{name}:{port}") });
            if port == ANY_PORT || port == 80 {
                hosts.push(name);
            }
        }
        hosts
    }
}

/// Every Service that routes can lead to. The site says what kind of object a Service is, and its DNS domain.
#[derive(Clone, Debug, Default)]
pub(super) struct Services {
    pub site: Site,
    pub by_key: BTreeMap<Key, Service>,
}

impl Services {
    pub fn read(manifests: &Manifests, site: Site) -> Self {
        let workloads = manifests.ids().filter(|id| id.kind == workload::KIND);
        let mut by_key = BTreeMap::from_iter(workloads.map(|id| (id.key.clone(), Service::default())));
        if !site.is_local() {
            let services = manifests.others().filter(|object| Kind::of(object) == Kind::SERVICE);
            by_key.extend(services.map(|object| (object.key(), Service::read(object))));
        }
        Self { site, by_key }
    }

    pub fn get(&self, key: &Key) -> Result<&Service, Problem> {
        self.by_key.get(key).ok_or_else(|| {
            let (kind, remedy) = if self.site.is_local() {
                let siblings = self.by_key.keys().filter(|known| known.namespace == key.namespace);
                (workload::KIND, suggest(&key.name, siblings.map(|known| known.name.as_str()), "add it"))
            } else {
                // In a cluster, only the Services that something names are known here, so none is suggested.
                (SERVICE, "add it".to_owned())
            };
            Problem::new("name", format!("there is no {kind} {key}"), remedy).because(Reason::BackendNotFound)
        })
    }

    /// The port of a Service that `number` stands for.
    pub fn port(&self, key: &Key, number: Option<u16>) -> Result<u16, Problem> {
        let Some(ports) = &self.get(key)?.ports else { return Ok(ANY_PORT) };
        if let Some(port) = ports.iter().find(|port| Some(port.number) == number) {
            return Ok(port.number);
        }
        let message = match number {
            Some(number) => format!("the Service {key} has no TCP port {number}"),
            None => format!("no port of the Service {key} is given"),
        };
        Err(Problem::new("port", message, "give one of its ports").because(Reason::BackendNotFound))
    }

    /// A port as a policy's `targetRefs` name it: by its Service and its name.
    pub fn target_of(&self, (service, number): &ServicePort) -> (ObjectId, Option<Name>) {
        let mut ports = self.by_key.get(service).into_iter().flat_map(|service| service.ports.iter().flatten());
        let name = ports.find(|port| port.number == *number).and_then(|port| port.name.parse().ok());
        (ObjectId::new(SERVICE, service), name)
    }
}

/// Resolves the `backendRefs` of one route.
#[derive(Clone, Copy)]
pub(super) struct BackendResolver<'a> {
    pub route: &'a ObjectId,
    pub services: &'a Services,
    pub grants: &'a Grants,
}

impl BackendResolver<'_> {
    pub fn resolve(&self, reference: &GatewayRef) -> Result<ServicePort, Problem> {
        let key = self.grants.permitted(self.route, reference, SERVICE)?;
        let port = self.services.port(&key, reference.port.map(u16::from))?;
        Ok((key, port))
    }
}
