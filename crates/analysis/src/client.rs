//! One request to a tenant's URL. It connects to the very address that the guard allowed, and follows no redirect.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use laneway_api::{
    gateway::Secret,
    text::Token,
    variables::{Landing, Variables},
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    sync::OnceCell,
};

use crate::Guard;

const LARGEST_REPLY: usize = 8 << 20;

/// The entries of a Secret.
#[derive(Default)]
pub struct Credentials(BTreeMap<String, String>);

impl Credentials {
    pub fn of(secret: &Value) -> Self {
        // A file's last line break is no part of a token.
        Self(
            Secret::read(secret)
                .entries()
                .map(|(name, value)| (name.to_owned(), value.trim_end_matches(['\r', '\n']).to_owned()))
                .collect(),
        )
    }

    /// Only the authorities that a server's certificate must be from.
    pub fn trusting(pem: Option<&str>) -> Self {
        Self(pem.map(|pem| ("ca.crt".to_owned(), pem.to_owned())).into_iter().collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn headers(&self) -> impl Iterator<Item = (String, String)> {
        let basic = self
            .get("username")
            .map(|user| format!("Basic {}", STANDARD.encode(format!("{user}:{}", self.get("password").unwrap_or("")))));
        let authorization = self.get("token").map(|token| format!("Bearer {token}")).or(basic);
        let more =
            self.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("header.")?.to_owned(), value.clone())));
        authorization.map(|value| ("authorization".to_owned(), value)).into_iter().chain(more)
    }
}

pub struct Post<'a> {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub credentials: &'a Credentials,
    pub content_type: &'static str,
    pub body: String,
    pub timeout: Duration,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Result<Bytes, String>,
}

pub fn filled(headers: &BTreeMap<Token, String>, variables: &Variables) -> Result<Vec<(String, String)>, String> {
    let fill = |(name, value): (&Token, &String)| {
        Ok((name.to_string(), variables.fill(value, Landing::Text).map_err(|why| why.message)?))
    };
    headers.iter().map(fill).collect()
}

#[derive(Clone)]
pub struct Client {
    guard: Arc<Guard>,
    roots: Arc<OnceCell<Vec<CertificateDer<'static>>>>,
}

impl Client {
    pub fn new(guard: Guard) -> Self {
        Self { guard: Arc::new(guard), roots: Arc::default() }
    }

    pub async fn post(&self, post: Post<'_>) -> Result<Reply, String> {
        self.in_time(Method::POST, post).await
    }

    pub async fn get_json(&self, url: &str, credentials: &Credentials, timeout: Duration) -> Result<Reply, String> {
        let (content_type, body) = ("application/json", String::new());
        let headers = vec![("accept".to_owned(), "application/jwk-set+json, application/json".to_owned())];
        self.in_time(Method::GET, Post { url: url.to_owned(), headers, credentials, content_type, body, timeout }).await
    }

    async fn in_time(&self, method: Method, post: Post<'_>) -> Result<Reply, String> {
        let timeout = post.timeout;
        tokio::time::timeout(timeout, self.send(method, post)).await.map_err(|_| format!("no reply in {timeout:?}"))?
    }

    async fn send(&self, method: Method, post: Post<'_>) -> Result<Reply, String> {
        let uri: Uri = post.url.parse().map_err(|_| "the URL is not valid")?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme));
        let (secure, authority) =
            (scheme.ok_or("the URL is not an HTTP URL")? == "https", uri.authority().ok_or("the URL has no host")?);
        let host = authority.host().trim_matches(['[', ']']);
        let found = lookup_host((host, authority.port_u16().unwrap_or(if secure { 443 } else { 80 }))).await;
        let addresses = Vec::from_iter(
            found.map_err(|_| "its host is not known")?.filter(|address| self.guard.allows(address.ip())),
        );
        if addresses.is_empty() {
            return Err("its address is one that Laneway may not reach".to_owned());
        }
        let mut request = Request::builder()
            .method(method)
            .uri(uri.path_and_query().map_or("/", |path| path.as_str()))
            .body(Full::from(post.body))
            .map_err(|_| "the URL is not valid")?;
        let usual = [("host", authority.as_str()), ("content-type", post.content_type), ("user-agent", "laneway")];
        for (name, value) in usual
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into_iter()
            .chain(post.headers)
            .chain(post.credentials.headers())
        {
            let header = http::HeaderName::try_from(&name).ok().zip(http::HeaderValue::try_from(value).ok());
            let (name, value) = header.ok_or_else(|| format!("the header `{name}` is not valid"))?;
            request.headers_mut().insert(name, value);
        }
        let stream =
            TcpStream::connect(&addresses[..]).await.map_err(|error| format!("no connection: {}", error.kind()))?;
        if !secure {
            return exchange(stream, request).await;
        }
        let name = ServerName::try_from(host.to_owned()).map_err(|_| "its host is no name for TLS")?;
        let connector = tokio_rustls::TlsConnector::from(Arc::new(self.tls(post.credentials).await?));
        exchange(
            connector.connect(name, stream).await.map_err(|_| "TLS failed; check `ca.crt` and the host name")?,
            request,
        )
        .await
    }

    async fn tls(&self, credentials: &Credentials) -> Result<ClientConfig, String> {
        let certificates = |pem: &str| Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let system = async || {
            tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs).await.unwrap_or_default()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match credentials.get("ca.crt") {
            Some(own) => certificates(own),
            None => self.roots.get_or_init(system).await.clone(),
        });
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let builder = builder
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots);
        let Some(chain) = credentials.get("tls.crt") else { return Ok(builder.with_no_client_auth()) };
        let key = credentials.get("tls.key").and_then(|key| PrivateKeyDer::from_pem_slice(key.as_bytes()).ok());
        key.and_then(|key| builder.with_client_auth_cert(certificates(chain), key).ok())
            .ok_or_else(|| "`tls.crt` and `tls.key` are no pair".to_owned())
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    request: Request<Full<Bytes>>,
) -> Result<Reply, String> {
    let broken = |_| "the connection broke before a reply".to_owned();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    let reply = async {
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await.map(|body| body.to_bytes());
        Ok(Reply {
            status: head.status,
            body: body.map_err(|_| "the reply broke off, or is larger than 8 MiB".to_owned()),
        })
    };
    // The connection may end first, with the reply still to be read.
    let driven = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        reply = reply => reply,
        never = driven => never,
    }
}
