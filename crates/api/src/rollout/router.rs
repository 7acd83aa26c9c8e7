//! The routers that Laneway drives, other than its own.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kind::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Router {
    // Any that follows the specification.
    #[serde(rename = "GatewayAPI")]
    GatewayApi,
    Traefik,
    Linkerd,
    Istio,
    Emissary,
    // ingress-nginx.
    #[serde(rename = "NGINX")]
    Nginx,
    Higress,
    #[serde(rename = "MSE")]
    Mse,
    #[serde(rename = "SMI")]
    Smi,
    EnvoyGateway,
}

/// What `routeRefs` can name.
pub const ROUTE_KINDS: [Kind; 7] = [
    Kind::HTTP_ROUTE,
    Kind::GRPC_ROUTE,
    Kind::VIRTUAL_SERVICE,
    Kind::INGRESS_ROUTE,
    Kind::MAPPING,
    Kind::INGRESS,
    Kind::SMI_SPLIT,
];

impl fmt::Display for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GatewayApi => "Gateway API",
            Self::Traefik => "Traefik",
            Self::Linkerd => "Linkerd",
            Self::Istio => "Istio",
            Self::Emissary => "Emissary",
            Self::Nginx => "ingress-nginx",
            Self::Higress => "Higress",
            Self::Mse => "MSE",
            Self::Smi => "SMI",
            Self::EnvoyGateway => "Envoy Gateway",
        })
    }
}
