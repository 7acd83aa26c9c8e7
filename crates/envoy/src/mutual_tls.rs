//! Mutual TLS between proxies, and the two secrets that each has for it.

use std::{collections::BTreeSet, sync::Arc};

use envoy_types::{
    pb::envoy::{
        config::core::v3::TransportSocket,
        extensions::transport_sockets::tls::v3::{
            self as tls, common_tls_context, downstream_tls_context::SessionTicketKeysType,
            subject_alt_name_matcher::SanType, tls_parameters::TlsProtocol,
        },
        r#type::matcher::v3::StringMatcher,
    },
    util::pack_any,
};
use jiff::Timestamp;
use laneway_api::{digest::digest, meta::Key, span::Span};
use laneway_routing::proxy::Identity;

use crate::{
    Authority, Config,
    listeners::{authorities, key_pair, tls_socket},
    matchers::{exactly, matching},
    resource::{Resource, Resources},
    wire::{ads, flag, number},
};

/// A Secret of the user's has a `/` in its name.
pub const OWN_SECRETS: [&str; 2] = ["identity", "trust"];

/// A sidecar's certificate has this name for each Service that selects its pod.
pub fn host(service: &Key) -> String {
    format!("{}.{}.svc", service.name, service.namespace)
}

/// The server name by which a proxy tells a sidecar which of its inbound ports it wants.
pub fn inbound_port_name(service: &Key, port: u16, revision: &str) -> String {
    format!("p{port}.s{}.r{}", digest(service), digest(&revision))
}

/// Without a revision, for that of any.
pub fn inbound_port_matcher(service: &Key, port: u16, revision: Option<&str>) -> StringMatcher {
    let any = || matching(&format!(r"p{port}\.s{}\.r\w+", digest(service)));
    revision.map_or_else(any, |revision| exactly(&inbound_port_name(service, port, revision)))
}

fn common(kind: SanType, name: StringMatcher) -> Option<tls::CommonTlsContext> {
    let [identity, trust] = OWN_SECRETS.map(|name| tls::SdsSecretConfig { name: name.to_owned(), sds_config: ads() });
    let names = vec![tls::SubjectAltNameMatcher { san_type: kind.into(), matcher: Some(name), ..Default::default() }];
    let validation = common_tls_context::CombinedCertificateValidationContext {
        default_validation_context: Some(tls::CertificateValidationContext {
            match_typed_subject_alt_names: names,
            ..Default::default()
        }),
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

/// One stream's own key and certificate.
pub struct Credentials {
    pub renewal: Timestamp,
    authority: Arc<Authority>,
    subject: (Identity, BTreeSet<String>),
    secrets: Resources,
}

impl Credentials {
    pub fn issue(config: &Config, authority: Arc<Authority>, lifetime: Span) -> Result<Self, rcgen::Error> {
        let (now, [identity, trust]) = (Timestamp::now(), OWN_SECRETS.map(str::to_owned));
        let pair = authority.issue(&config.identity, &config.hosts, now, lifetime)?;
        let bundle = authority.bundle();
        let trusted = authorities(trust.clone(), Some(&bundle));
        let own = key_pair(identity.clone(), &pair.certificate, &pair.key);
        let secrets = [
            (identity, Resource::of(None, &pair.certificate, pack_any(own))),
            (trust, Resource::of(None, bundle, pack_any(trusted))),
        ];
        let renewal = now.saturating_add(lifetime.duration() / 3).unwrap_or(now);
        Ok(Self {
            renewal,
            authority,
            subject: (config.identity.clone(), config.hosts.clone()),
            secrets: secrets.into(),
        })
    }

    pub fn are_current(&self, config: &Config, authority: &Authority) -> bool {
        (&self.subject.0, &self.subject.1) == (&config.identity, &config.hosts)
            && *self.authority == *authority
            && Timestamp::now() < self.renewal
    }

    pub(crate) fn secrets(&self) -> &Resources {
        &self.secrets
    }
}
