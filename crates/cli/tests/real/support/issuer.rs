//! An issuer of tokens, with a server for its keys.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use axum::{Json, Router, http::StatusCode, routing::get};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

pub const ISSUER: &str = "https://login.example.com";

pub struct Signer(EcdsaKeyPair);

impl Signer {
    pub fn new() -> Self {
        Self(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    /// The key set of these signers.
    pub fn keys(signers: &[&Self]) -> Value {
        let key = |signer: &&Self| {
            let (x, y) = signer.0.public_key().as_ref()[1..].split_at(32);
            json!({"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)})
        };
        json!({"keys": Vec::from_iter(signers.iter().map(key))})
    }

    /// One that the example's policy takes, but for what `changes` says.
    pub fn token(&self, changes: Value) -> String {
        let mut claims =
            json!({"iss": ISSUER, "aud": "shop", "sub": "ann", "exp": jiff::Timestamp::now().as_second() + 3600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({"alg": "ES256"}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(self.0.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }

    pub fn bearer(&self, changes: Value) -> String {
        format!("Bearer {}", self.token(changes))
    }

    /// Values of `Authorization` that must be refused.
    pub fn bad_bearers(&self) -> [String; 5] {
        let expired = json!({"exp": jiff::Timestamp::now().as_second() - 30});
        let [expired, issuer, audience] =
            [expired, json!({"iss": "https://other.example.com"}), json!({"aud": "other"})].map(|one| self.bearer(one));
        [String::new(), expired, issuer, audience, Self::new().bearer(json!({}))]
    }
}

pub struct KeyServer {
    pub origin: String,
    /// Null makes it fail.
    keys: Arc<Mutex<Value>>,
    _server: JoinSet<()>,
}

impl KeyServer {
    pub async fn start(ip: IpAddr, signers: &[&Signer]) -> Self {
        let listener = TcpListener::bind(SocketAddr::new(ip, 0)).await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (keys, mut server) = (Arc::new(Mutex::new(Signer::keys(signers))), JoinSet::new());
        let (shared, found) = (keys.clone(), json!({"issuer": origin, "jwks_uri": format!("{origin}/keys")}));
        let serve = async move || {
            Some(shared.lock().unwrap().clone()).filter(Value::is_object).map(Json).ok_or(StatusCode::BAD_GATEWAY)
        };
        let routes =
            Router::new().route("/keys", get(serve)).route("/.well-known/openid-configuration", get(Json(found)));
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { origin, keys, _server: server }
    }

    pub fn serve(&self, keys: Value) {
        *self.keys.lock().unwrap() = keys;
    }

    /// `examples/policy.yaml`, with its keys from here.
    pub fn example(&self) -> String {
        let own = format!("\"{}/keys\", refreshInterval: 1s", self.origin);
        include_str!("../../../../../examples/policy.yaml").replace("\"https://login.example.com/keys\"", &own)
    }
}
