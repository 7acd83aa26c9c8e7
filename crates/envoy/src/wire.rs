//! Small pieces of Envoy's protobufs.

use std::time::Duration;

use envoy_types::pb::{
    envoy::config::core::v3 as core,
    google::protobuf::{self, BoolValue, UInt32Value},
};
use laneway_core::proxy::Address;

/// The cluster in the bootstrap that leads back to Laneway.
pub const CONTROL_CLUSTER: &str = "laneway";

pub fn flag(value: bool) -> Option<BoolValue> {
    Some(BoolValue { value })
}

pub fn number(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

pub fn duration(duration: Duration) -> Option<protobuf::Duration> {
    Some(protobuf::Duration { seconds: duration.as_secs() as i64, nanos: duration.subsec_nanos() as i32 })
}

pub fn seconds(seconds: u64) -> Option<protobuf::Duration> {
    duration(Duration::from_secs(seconds))
}

pub fn inline(text: &str) -> core::DataSource {
    core::DataSource {
        specifier: Some(core::data_source::Specifier::InlineString(text.to_owned())),
        ..Default::default()
    }
}

/// The one stream. A resource is waited for without end, so that nothing serves half configured.
pub fn ads() -> Option<core::ConfigSource> {
    Some(core::ConfigSource {
        config_source_specifier: Some(core::config_source::ConfigSourceSpecifier::Ads(core::AggregatedConfigSource {})),
        resource_api_version: core::ApiVersion::V3.into(),
        initial_fetch_timeout: seconds(0),
        ..Default::default()
    })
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
