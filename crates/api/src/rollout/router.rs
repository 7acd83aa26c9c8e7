//! The routers that Laneway drives, other than its own.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Router {
    // Any that follows the specification.
    #[serde(rename = "GatewayAPI")]
    GatewayApi,
    Traefik,
}

impl fmt::Display for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GatewayApi => "Gateway API",
            Self::Traefik => "Traefik",
        })
    }
}
