//! Small pieces of Envoy's protobufs.

use std::time::Duration;

use laneway_api::share::Share;
use laneway_routing::proxy::Address;
use serde_json::{Map, Value};

use crate::pb::accesslog::{AccessLogFilter, ResponseFlagFilter, access_log_filter::FilterSpecifier};
use crate::pb::http::lua::v3::{LuaPerRoute, lua_per_route};
use crate::pb::protobuf::{self, Any, BoolValue, UInt32Value, UInt64Value, value::Kind};
use crate::pb::types::{FractionalPercent, fractional_percent::DenominatorType};
use crate::pb::{core, listener, pack_any, route, tls};

/// The cluster in the bootstrap that leads back to Laneway.
pub const CONTROL_CLUSTER: &str = "laneway";

/// The layer of Envoy's runtime that has the releases' weights.
pub const WEIGHTS: &str = "weights";

pub fn flag(value: bool) -> Option<BoolValue> {
    Some(BoolValue { value })
}

pub fn number(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

pub fn large_number(value: u64) -> Option<UInt64Value> {
    Some(UInt64Value { value })
}

pub fn duration(duration: Duration) -> Option<protobuf::Duration> {
    Some(protobuf::Duration { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 })
}

pub fn seconds(seconds: u64) -> Option<protobuf::Duration> {
    duration(Duration::from_secs(seconds))
}

pub fn fraction(share: Share) -> core::RuntimeFractionalPercent {
    let value = FractionalPercent { numerator: share.millionths(), denominator: DenominatorType::Million.into() };
    core::RuntimeFractionalPercent { default_value: Some(value), runtime_key: String::new() }
}

pub fn structure(fields: &Map<String, Value>) -> protobuf::Struct {
    fn value(json: &Value) -> protobuf::Value {
        let kind = match json {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(*flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
            Value::String(text) => Kind::StringValue(text.clone()),
            Value::Array(items) => Kind::ListValue(protobuf::ListValue { values: items.iter().map(value).collect() }),
            Value::Object(fields) => Kind::StructValue(structure(fields)),
        };
        protobuf::Value { kind: Some(kind) }
    }
    protobuf::Struct { fields: fields.iter().map(|(name, json)| (name.clone(), value(json))).collect() }
}

pub fn inline(text: &str) -> core::DataSource {
    let specifier = Some(core::data_source::Specifier::InlineString(text.to_owned()));
    core::DataSource { specifier, ..Default::default() }
}

pub fn extension(name: &str, config: Any) -> core::TypedExtensionConfig {
    core::TypedExtensionConfig { name: name.to_owned(), typed_config: Some(config) }
}

/// A filter chain with one network filter.
pub fn chain_of(name: &str, config: Any) -> listener::FilterChain {
    let config_type = Some(listener::filter::ConfigType::TypedConfig(config));
    let filter = listener::Filter { name: name.to_owned(), config_type };
    listener::FilterChain { filters: vec![filter], ..Default::default() }
}

/// The Lua filter's settings for a route or host that runs `code`.
pub fn lua_source(code: &str) -> Any {
    pack_any(LuaPerRoute { r#override: Some(lua_per_route::Override::SourceCode(inline(code))), ..Default::default() })
}

pub fn direct_response(status: u32) -> route::route::Action {
    route::route::Action::DirectResponse(route::DirectResponseAction { status, ..Default::default() })
}

pub fn log_filter(specifier: FilterSpecifier) -> AccessLogFilter {
    AccessLogFilter { filter_specifier: Some(specifier) }
}

/// Matches a response that has any of these response flags.
pub fn flagged(flags: &[&str]) -> AccessLogFilter {
    let flags = flags.iter().map(ToString::to_string).collect();
    log_filter(FilterSpecifier::ResponseFlagFilter(ResponseFlagFilter { flags }))
}

/// The ADS stream as a source. Envoy waits for a resource without a time-out, so that nothing serves half configured.
pub fn ads() -> Option<core::ConfigSource> {
    Some(core::ConfigSource {
        config_source_specifier: Some(core::config_source::ConfigSourceSpecifier::Ads(core::AggregatedConfigSource {})),
        resource_api_version: core::ApiVersion::V3.into(),
        initial_fetch_timeout: seconds(0),
        ..Default::default()
    })
}

/// `endpoint_id` tells several endpoints apart that lead to one listener.
pub fn internal_address(listener: &str, endpoint_id: String) -> Option<core::Address> {
    let name = core::envoy_internal_address::AddressNameSpecifier::ServerListenerName(listener.to_owned());
    let internal = core::EnvoyInternalAddress { address_name_specifier: Some(name), endpoint_id };
    Some(core::Address { address: Some(core::address::Address::EnvoyInternalAddress(internal)) })
}

pub fn address(address: &Address) -> Option<core::Address> {
    let address = match address {
        Address::Unix(path) => core::address::Address::Pipe(core::Pipe { path: path.clone(), mode: 0o600 }),
        Address::Tcp(address) => core::address::Address::SocketAddress(core::SocketAddress {
            address: address.ip().to_string(),
            port_specifier: Some(core::socket_address::PortSpecifier::PortValue(address.port().into())),
            ..Default::default()
        }),
    };
    Some(core::Address { address: Some(address) })
}

pub fn tls_socket(context: Any) -> core::TransportSocket {
    let config_type = Some(core::transport_socket::ConfigType::TypedConfig(context));
    core::TransportSocket { name: "envoy.transport_sockets.tls".to_owned(), config_type }
}

/// A reference to the secret of that name, which travels by SDS.
pub fn sds(name: String) -> tls::SdsSecretConfig {
    tls::SdsSecretConfig { name, sds_config: ads() }
}

/// The secret that lists trusted authorities. With none, no client is asked for a certificate.
pub fn authorities(name: &str, pem: Option<&str>) -> Any {
    let trusted = tls::CertificateValidationContext { trusted_ca: pem.map(inline), ..Default::default() };
    pack_any(tls::Secret { name: name.to_owned(), r#type: Some(tls::secret::Type::ValidationContext(trusted)) })
}

pub fn key_pair(name: &str, chain: &str, private_key: &str) -> Any {
    let certificate_chain = Some(inline(chain));
    let private_key = Some(inline(private_key));
    let pair = tls::TlsCertificate { certificate_chain, private_key, ..Default::default() };
    pack_any(tls::Secret { name: name.to_owned(), r#type: Some(tls::secret::Type::TlsCertificate(pair)) })
}
