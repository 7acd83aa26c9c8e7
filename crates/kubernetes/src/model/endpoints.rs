//! EndpointSlices, in the short form that the store keeps.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::api::discovery::v1 as discovery;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::view;

#[derive(Default, Serialize, Deserialize)]
pub struct Endpoints {
    /// By name.
    pub ports: BTreeMap<String, u16>,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Serialize, Deserialize)]
pub struct Endpoint {
    pub ip: Option<IpAddr>,
    pub pod: Option<String>,
    pub ready: bool,
    /// It is terminating, and still serves.
    pub leaving: bool,
}

impl Endpoints {
    /// Of a slice as the API server has it.
    pub fn shorten(slice: &Value) -> Self {
        // Kubernetes does not keep loopback and link-local addresses out of a slice of names.
        let has_ips = slice["addressType"] != "FQDN";
        let endpoint = |whole: discovery::Endpoint| {
            let is = whole.conditions.unwrap_or_default();
            let target = whole.target_ref.filter(|target| target.kind.as_deref() == Some("Pod"));
            Endpoint {
                ip: if has_ips { whole.addresses.first().and_then(|address| address.parse().ok()) } else { None },
                pod: target.and_then(|pod| pod.name),
                ready: is.ready != Some(false),
                leaving: is.terminating == Some(true) && is.serving != Some(false),
            }
        };
        let port = |port: discovery::EndpointPort| Some((port.name.unwrap_or_default(), port.port?.try_into().ok()?));
        Self {
            ports: view::<Vec<_>>(&slice["ports"]).into_iter().filter_map(port).collect(),
            endpoints: view::<Vec<_>>(&slice["endpoints"]).into_iter().map(endpoint).collect(),
        }
    }

    /// Of a slice from the store.
    pub fn of(slice: &Value) -> Self {
        view(slice)
    }

    pub fn pods_where(self, holds: fn(&Endpoint) -> bool) -> impl Iterator<Item = String> {
        self.endpoints.into_iter().filter(holds).filter_map(|endpoint| endpoint.pod)
    }
}

#[test]
fn a_name_that_looks_like_an_address_is_no_endpoint() {
    let ip = |address_type: &str| {
        let slice = serde_json::json!({"addressType": address_type, "endpoints": [{"addresses": ["10.0.0.1"]}]});
        Endpoints::shorten(&slice).endpoints[0].ip
    };
    assert_eq!((ip("IPv4"), ip("FQDN")), ("10.0.0.1".parse().ok(), None));
}
