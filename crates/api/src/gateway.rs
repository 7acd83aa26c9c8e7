//! The parts of Gateway, ReferenceGrant and Secret that the built-in router carries.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16};

use base64::Engine;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::{
    json::{Json, Labels},
    meta::Key,
    problem::Invalid,
    selector::Selector,
    text::{Hostname, Name},
};

pub const KIND: &str = "Gateway";
pub const GRANT: &str = "ReferenceGrant";
pub const SECRET: &str = "Secret";
/// The class of the built-in router.
pub const CLASS: &str = "laneway";
pub const CONTROLLER: &str = "laneway.dev/gateway-controller";
pub const TRAEFIK: &str = "traefik.io/gateway-controller";
pub const ENVOY_GATEWAY: &str = "gateway.envoyproxy.io/gatewayclass-controller";
/// The annotation that says how a Gateway's Envoy is reached: a type of Service, or [`EXTERNAL`].
pub const EXPOSURE: &str = "laneway.dev/expose";
/// The user runs the Envoy.
pub const EXTERNAL: &str = "External";
pub const EXPOSURES: [&str; 4] = ["LoadBalancer", "NodePort", "ClusterIP", EXTERNAL];

/// Whether a Gateway is the built-in router's. One that names no class counts, so that the mistake is reported.
pub fn is_built_in(gateway: &Value) -> bool {
    gateway["spec"]["gatewayClassName"].text_or(CLASS) == CLASS
}

/// Whether a Gateway names Laneway's class, as it must in a cluster.
pub fn has_our_class(gateway: &Value) -> bool {
    gateway["spec"]["gatewayClassName"] == CLASS
}

/// A field that Gateway API has and the built-in router does not carry. Any value is refused.
#[derive(Clone, Debug, PartialEq)]
pub enum NotCarried {}

impl<'de> Deserialize<'de> for NotCarried {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(Invalid::new("the built-in router does not carry this field", "remove it")))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewaySpec {
    pub gateway_class_name: String,
    /// Left as written, because one that cannot be read leaves the others in force.
    pub listeners: Vec<Value>,
    #[serde(default)]
    pub addresses: Vec<Address>,
    pub infrastructure: Option<Infrastructure>,
    pub allowed_listeners: Option<NotCarried>,
    pub tls: Option<NotCarried>,
    pub default_scope: Option<NotCarried>,
}

/// For the objects that run a Gateway in a cluster.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Infrastructure {
    pub labels: Labels,
    pub annotations: Labels,
    pub parameters_ref: Option<NotCarried>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Address {
    pub r#type: Option<AddressType>,
    pub value: IpAddr,
}

#[derive(Clone, Debug, Deserialize)]
pub enum AddressType {
    #[serde(rename = "IPAddress")]
    Ip,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Listener {
    pub name: Name,
    pub hostname: Option<Hostname>,
    pub port: NonZeroU16,
    pub protocol: Protocol,
    pub tls: Option<ListenerTls>,
    #[serde(default)]
    pub allowed_routes: AllowedRoutes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Http,
    Https,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListenerTls {
    pub mode: Option<TlsMode>,
    pub certificate_refs: Vec<GatewayRef>,
    pub options: Option<NotCarried>,
}

#[derive(Clone, Debug, Deserialize)]
pub enum TlsMode {
    Terminate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AllowedRoutes {
    pub namespaces: RouteNamespaces,
    pub kinds: Vec<RouteKind>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RouteNamespaces {
    pub from: FromNamespaces,
    pub selector: Option<Selector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum FromNamespaces {
    #[default]
    Same,
    All,
    Selector,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteKind {
    pub group: Option<String>,
    pub kind: String,
}

/// Gateway API's reference to a Secret or a Service.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GatewayRef {
    #[serde(default)]
    pub group: String,
    pub kind: Option<String>,
    pub name: Name,
    pub namespace: Option<Name>,
    pub port: Option<NonZeroU16>,
}

impl GatewayRef {
    pub fn key(&self, referrer: &Key) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or(&referrer.namespace), self.name.as_str())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantSpec {
    pub from: Vec<GrantFrom>,
    pub to: Vec<GrantTo>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantFrom {
    pub group: String,
    pub kind: String,
    pub namespace: Name,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrantTo {
    pub group: String,
    pub kind: String,
    pub name: Option<Name>,
}

/// The entries of a Secret. It has no `Debug`, and its errors never quote a value.
pub struct Secret(BTreeMap<String, Option<String>>);

impl Secret {
    pub fn read(object: &Value) -> Self {
        Self::of(&object["data"], &object["stringData"])
    }

    /// From a map of entries in base64, and one of plain ones.
    pub(crate) fn of(encoded: &Value, plain: &Value) -> Self {
        let decode = |value: &Value| {
            let encoded: String = value.as_str()?.split_whitespace().collect();
            String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).ok()
        };
        let data = encoded.entries().map(|(name, value)| (name.clone(), decode(value)));
        let plain = plain.entries().map(|(name, value)| (name.clone(), value.as_str().map(str::to_owned)));
        Self(data.chain(plain).collect())
    }

    /// The entries that are text.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)))
    }

    /// The certificates and their key.
    pub fn key_pair(&self) -> Result<(String, String), Invalid> {
        Ok((self.pem("tls.crt", "CERTIFICATE")?.to_owned(), self.pem("tls.key", "PRIVATE KEY")?.to_owned()))
    }

    /// The entry `name`, which must hold a PEM block whose label ends in `label`.
    fn pem(&self, name: &str, label: &str) -> Result<&str, Invalid> {
        let text = self.0.get(name).and_then(Option::as_deref);
        text.filter(|text| text.contains("-----BEGIN ") && text.contains(&format!("{label}-----"))).ok_or_else(|| {
            Invalid::new(
                format!("`{name}` does not hold a PEM {}", label.to_lowercase()),
                "give it as text in `stringData`, or in base64 in `data`",
            )
        })
    }
}
