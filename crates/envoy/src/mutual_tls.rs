//! Mutual TLS between proxies.

use laneway_api::{digest::digest, meta::Key};

use crate::pb::tls::{
    self, common_tls_context, downstream_tls_context::SessionTicketKeysType, subject_alt_name_matcher::SanType,
    tls_parameters::TlsProtocol,
};
use crate::pb::{core::TransportSocket, matcher::StringMatcher, pack_any};
use crate::{
    matchers::{exactly, matching},
    wire::{flag, number, sds, tls_socket},
};

/// The secrets that every proxy has for this. A user's Secret has a `/` in its name, so none can clash with them.
pub const OWN_SECRETS: [&str; 2] = ["identity", "trust"];

/// A sidecar's certificate has this name for each Service that selects its pod.
pub fn host(service: &Key) -> String {
    format!("{}.{}.svc", service.name, service.namespace)
}

/// The server name by which a proxy tells a sidecar which of its inbound ports it wants.
fn inbound_port_name(service: &Key, port: u16, revision: &str) -> String {
    format!("p{port}.s{}.r{}", digest(service), digest(&revision))
}

/// Matches [`inbound_port_name`]. Without a revision, it matches that of any.
pub fn inbound_port_matcher(service: &Key, port: u16, revision: Option<&str>) -> StringMatcher {
    let any = || matching(&format!(r"p{port}\.s{}\.r\w+", digest(service)));
    revision.map_or_else(any, |revision| exactly(&inbound_port_name(service, port, revision)))
}

fn common(kind: SanType, name: StringMatcher) -> Option<tls::CommonTlsContext> {
    let [identity, trust] = OWN_SECRETS.map(|name| sds(name.to_owned()));
    let names = vec![tls::SubjectAltNameMatcher { san_type: kind.into(), matcher: Some(name), ..Default::default() }];
    let named = tls::CertificateValidationContext { match_typed_subject_alt_names: names, ..Default::default() };
    let validation = common_tls_context::CombinedCertificateValidationContext {
        default_validation_context: Some(named),
        validation_context_sds_secret_config: Some(trust),
        ..Default::default()
    };
    let version = TlsProtocol::TlSv13.into();
    Some(tls::CommonTlsContext {
        tls_params: Some(tls::TlsParameters {
            tls_minimum_protocol_version: version,
            tls_maximum_protocol_version: version,
            ..Default::default()
        }),
        tls_certificate_sds_secret_configs: vec![identity],
        validation_context_type: Some(common_tls_context::ValidationContextType::CombinedValidationContext(validation)),
        ..Default::default()
    })
}

pub fn to_sidecar(service: &Key, port: u16, revision: &str) -> TransportSocket {
    tls_socket(pack_any(tls::UpstreamTlsContext {
        common_tls_context: common(SanType::Dns, exactly(&host(service))),
        sni: inbound_port_name(service, port, revision),
        max_session_keys: number(0),
        ..Default::default()
    }))
}

/// No session is resumed, as that would outlast a certificate.
pub fn from_proxies() -> TransportSocket {
    tls_socket(pack_any(tls::DownstreamTlsContext {
        common_tls_context: common(SanType::Uri, matching("spiffe://.+")),
        require_client_certificate: flag(true),
        session_ticket_keys_type: Some(SessionTicketKeysType::DisableStatelessSessionResumption(true)),
        disable_stateful_session_resumption: true,
        ..Default::default()
    }))
}
