//! The Services that routes can lead to, and the names by which they are called.

use laneway_api::{json::Json, meta::Key};
use serde_json::Value;

/// A StaticWorkload has one port, whatever it is called as.
pub const ANY_PORT: u16 = 0;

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

#[derive(Clone, Debug, Default)]
pub(super) struct Service {
    /// None for a StaticWorkload.
    pub ports: Option<Vec<Port>>,
    pub addresses: Vec<String>,
}

/// The TCP ports of a Service. An `ExternalName` has no endpoints, and so none.
pub fn ports_of(service: &Value) -> Vec<Port> {
    let port = |written: &Value| {
        let number = u16::try_from(written["port"].as_u64()?).ok()?;
        let name = written["name"].text();
        let declared = written["appProtocol"].as_str();
        let said = declared.unwrap_or(name).to_lowercase();
        let word = said.trim_start_matches("kubernetes.io/").split('-').next().unwrap_or("");
        let http2 = ["h2c", "http2", "grpc"].contains(&word) && !said.starts_with("grpc-web");
        let other = declared.is_some() || number == 443 || ["https", "tls", "tcp", "wss"].contains(&word);
        let target = written.get("targetPort").cloned().unwrap_or(number.into());
        let http = http2 || ["http", "ws", "grpc"].contains(&word) || !other;
        (written["protocol"].text_or("TCP") == "TCP").then(|| Port {
            number,
            name: name.to_owned(),
            target,
            http,
            http2,
        })
    };
    let ports = service["spec"]["ports"].items().iter().filter(|_| service["spec"]["type"] != "ExternalName");
    ports.filter_map(port).collect()
}

impl Service {
    pub fn of(object: &Value) -> Self {
        let addresses = object["spec"]["clusterIPs"].items().iter().filter_map(|ip| ip.text().parse().ok());
        let written = |ip: std::net::IpAddr| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        Self { ports: Some(ports_of(object)), addresses: addresses.map(written).collect() }
    }

    /// The port that `number` stands for, if the Service has it.
    pub fn port(&self, number: Option<u16>) -> Option<u16> {
        let Some(ports) = &self.ports else { return Some(ANY_PORT) };
        number.filter(|number| ports.iter().any(|port| port.number == *number))
    }

    pub fn http_ports(&self) -> Vec<u16> {
        let Some(ports) = &self.ports else { return vec![ANY_PORT] };
        ports.iter().filter(|port| port.http).map(|port| port.number).collect()
    }

    /// Each host, with its port, under which a pod in `namespace` reaches `port`.
    pub fn hosts(&self, key: &Key, port: u16, namespace: &str, domain: &str) -> Vec<String> {
        let stem = format!("{}.{}", key.name, key.namespace);
        let short = (key.namespace == namespace).then(|| key.name.clone());
        let long = [format!("{stem}.svc"), format!("{stem}.svc.{domain}"), format!("{stem}.svc.{domain}."), stem];
        let spellings = |name: String| {
            let with_port = if port == ANY_PORT { format!("{name}:*") } else { format!("{name}:{port}") };
            [Some(with_port), [ANY_PORT, 80].contains(&port).then_some(name)]
        };
        short.into_iter().chain(long).chain(self.addresses.clone()).flat_map(spellings).flatten().collect()
    }
}
