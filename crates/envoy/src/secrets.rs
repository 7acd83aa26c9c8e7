//! Envoy's TLS secrets, which travel by SDS, and the transport socket that uses them.

use crate::pb::{core, pack_any, protobuf::Any, tls};
use crate::wire::{ads, inline};

pub fn tls_socket(context: Any) -> core::TransportSocket {
    let config_type = Some(core::transport_socket::ConfigType::TypedConfig(context));
    core::TransportSocket { name: "envoy.transport_sockets.tls".to_owned(), config_type }
}

/// A reference to the secret of that name.
pub fn sds(name: String) -> tls::SdsSecretConfig {
    tls::SdsSecretConfig { name, sds_config: ads() }
}

/// With no authority, no client is asked for a certificate.
pub fn authorities(name: String, pem: Option<&str>) -> Any {
    let trusted = tls::CertificateValidationContext { trusted_ca: pem.map(inline), ..Default::default() };
    pack_any(tls::Secret { name, r#type: Some(tls::secret::Type::ValidationContext(trusted)) })
}

pub fn key_pair(name: String, chain: &str, private_key: &str) -> Any {
    let certificate_chain = Some(inline(chain));
    let private_key = Some(inline(private_key));
    let pair = tls::TlsCertificate { certificate_chain, private_key, ..Default::default() };
    pack_any(tls::Secret { name, r#type: Some(tls::secret::Type::TlsCertificate(pair)) })
}
