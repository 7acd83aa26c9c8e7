//! TLS towards a tenant's server, with the roots and the client certificate of a Secret.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::OnceCell,
};
use tokio_rustls::TlsConnector;

use crate::credentials::Credentials;

/// A connection, with TLS or without.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone, Default)]
pub struct Tls {
    system_roots: Arc<OnceCell<Vec<CertificateDer<'static>>>>,
}

impl Tls {
    pub async fn secure(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
        credentials: &Credentials,
    ) -> Result<Box<dyn Stream>, String> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| "its host is no name for TLS")?;
        let connector = TlsConnector::from(Arc::new(self.config(credentials).await?));
        Ok(Box::new(connector.connect(name, stream).await.map_err(explain)?))
    }

    async fn config(&self, credentials: &Credentials) -> Result<ClientConfig, String> {
        let load = async || {
            tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs).await.unwrap_or_default()
        };
        let trusted = match credentials.get("ca.crt") {
            Some(pem) => certificates(pem),
            None => self.system_roots.get_or_init(load).await.clone(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.clone());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone())
            .build()
            .map_err(|_| "there is no certificate to trust; give one as `ca.crt`")?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { chains, trusted }));
        let Some(chain) = credentials.get("tls.crt") else { return Ok(builder.with_no_client_auth()) };
        let key = credentials.get("tls.key").and_then(|key| PrivateKeyDer::from_pem_slice(key.as_bytes()).ok());
        key.and_then(|key| builder.with_client_auth_cert(certificates(chain), key).ok())
            .ok_or_else(|| "`tls.crt` and `tls.key` are no pair".to_owned())
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
}

fn explain(error: io::Error) -> &'static str {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(Expired | ExpiredContext { .. })) => "TLS failed: its certificate has expired",
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "TLS failed: the host name is not among its certificate's subject alternative names"
        }
        _ => "TLS failed; check `ca.crt` and the host name",
    }
}

/// Also accepts a server whose own certificate is among the trusted ones, as Go does.
///
/// `openssl req -x509` marks a self-signed certificate as an authority, and webpki lets no server present such a one.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(end_entity, intermediates, name, ocsp, now) {
            // `Other` holds `CaUsedAsEndEntity`. webpki checks the dates before either, and the name after.
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.trusted.iter().any(|trusted| trusted.as_ref() == end_entity.as_ref()) =>
            {
                verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
