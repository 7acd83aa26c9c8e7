//! The webhook's certificates. Each is trusted for a whole period before it is served, and for one after.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use laneway_api::{json::Json, kind::Kind, meta::Key};
use laneway_routers::Objects;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Error},
    names,
    store::{Scope, Store},
    watch::Watches,
};

const PERIOD: SignedDuration = SignedDuration::from_hours(24 * 90);
/// The key in the Secret.
const FIELD: &str = "certificates.json";

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ring {
    rotated_at: Timestamp,
    previous: String,
    current: Pair,
    next: Pair,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pair {
    certificate: String,
    key: String,
}

impl Pair {
    fn issue(host: &str, now: Timestamp) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, format!("Laneway {}", now.as_nanosecond()));
        params.not_before = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
        params.not_after = params.not_before + PERIOD.unsigned_abs() * 5;
        // The API server's clock may be behind.
        params.not_before -= Duration::from_secs(24 * 3600);
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn load(&self) -> Option<CertifiedKey> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok()?;
        CertifiedKey::from_der(vec![certificate], key, &aws_lc_rs::default_provider()).ok()
    }
}

impl Ring {
    fn of(secret: &Value) -> Option<Self> {
        let ring: Self = serde_json::from_slice(&STANDARD.decode(secret["data"][FIELD].text()).ok()?).ok()?;
        ring.current.load().and(ring.next.load()).map(|_| ring)
    }

    /// The ring to replace `old`, if it is time.
    fn after(old: Option<&Self>, host: &str, now: Timestamp) -> Result<Option<Self>, rcgen::Error> {
        let age = |ring: &Self| now.duration_since(ring.rotated_at);
        let (previous, current) = match old {
            Some(ring) if age(ring) < PERIOD => return Ok(None),
            Some(ring) if age(ring) < PERIOD * 3 => (ring.current.certificate.clone(), ring.next.clone()),
            _ => (String::new(), Pair::issue(host, now - SignedDuration::from_secs(1))?),
        };
        Ok(Some(Self { rotated_at: now, previous, current, next: Pair::issue(host, now)? }))
    }

    fn bundle(&self) -> String {
        STANDARD.encode([self.previous.as_str(), &self.current.certificate, &self.next.certificate].concat())
    }
}

/// The certificate that is served now.
#[derive(Debug, Default)]
pub struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl Served {
    /// Whether the API server has been given a reason to trust this replica.
    pub fn is_ready(&self) -> bool {
        self.current().is_some()
    }

    fn current(&self) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current()
    }
}

/// Every replica does this. Their writes are conditional, so one wins and the others follow it.
pub async fn maintain(cluster: Cluster, namespace: String, served: Arc<Served>) {
    let mut watches = Watches::new(&cluster);
    watches.add_named(Scope::new(Kind::SECRET, Some(&namespace)), names::INSTALLATION);
    watches.add_named(Scope::new(Kind::WEBHOOKS, None), names::INSTALLATION);
    let store = watches.store();
    store.loaded().await;
    let mut changes = store.changes();
    loop {
        let pause = match renew(&cluster, &store, &namespace, &served).await {
            Ok(()) => 3600,
            Err(Error::Conflict) => 1,
            Err(error) => {
                tracing::warn!(
                    "the webhook's certificates cannot be kept in the Secret {}: {error}",
                    names::INSTALLATION
                );
                5
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(pause), changes.changed()).await;
    }
}

async fn renew(cluster: &Cluster, store: &Store, namespace: &str, served: &Served) -> Result<(), Error> {
    let key = Key::new(namespace, names::INSTALLATION);
    let known = store.read().get(&Kind::SECRET, &key);
    // A request says why the watch shows nothing.
    let secret = if known.is_some() { known } else { cluster.get(&Kind::SECRET, &key).await? };
    let secret = secret.ok_or(Error::NotFound)?;
    let (old, host) = (Ring::of(&secret), format!("{}.{namespace}.svc", names::INSTALLATION));
    let new = Ring::after(old.as_ref(), &host, Timestamp::now()).map_err(|error| Error::Refused(error.to_string()))?;
    if let Some(new) = &new {
        let version = &secret["metadata"]["resourceVersion"];
        let patch =
            json!({"metadata": {"resourceVersion": version}, "data": {FIELD: STANDARD.encode(json!(new).to_string())}});
        store.learn(&Kind::SECRET, &key, Some(cluster.patch(&Kind::SECRET, &key, &patch).await?));
        tracing::info!("the webhook has a new certificate");
    }
    let ring = new.or(old).ok_or(Error::NotFound)?;
    let key = Key::new("", names::INSTALLATION);
    let configuration = store.read().get(&Kind::WEBHOOKS, &key).unwrap_or_default();
    let is_stale = |(_, hook): &(usize, &Value)| {
        hook["clientConfig"]["service"]["namespace"] == namespace && hook["clientConfig"]["caBundle"] != ring.bundle()
    };
    let mut patch = Vec::from_iter(configuration["webhooks"].items().iter().enumerate().filter(is_stale).map(|(index, _)| {
        json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig/caBundle"), "value": ring.bundle()})
    }));
    if !patch.is_empty() {
        // The other watch may be behind, and an old bundle must not replace a newer one.
        let fresh = cluster.get(&Kind::SECRET, &Key::new(namespace, names::INSTALLATION)).await?;
        fresh.as_ref().and_then(Ring::of).filter(|fresh| fresh.bundle() == ring.bundle()).ok_or(Error::Conflict)?;
        let version = &configuration["metadata"]["resourceVersion"];
        patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        store.learn(&Kind::WEBHOOKS, &key, Some(cluster.patch(&Kind::WEBHOOKS, &key, &json!(patch)).await?));
    }
    *served.0.write().unwrap_or_else(PoisonError::into_inner) = ring.current.load().map(Arc::new);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_trusted_before_it_is_served_and_after() {
        let start = Timestamp::now();
        let after =
            |ring: Option<&Ring>, periods| Ring::after(ring, "laneway.a.svc", start + PERIOD * periods).unwrap();
        let trusts = |ring: &Ring, pair: &Pair| {
            String::from_utf8(STANDARD.decode(ring.bundle()).unwrap()).unwrap().contains(&pair.certificate)
        };
        let first = after(None, 0).unwrap();
        assert!(after(Some(&first), 0).is_none());
        let second = after(Some(&first), 1).unwrap();
        assert_ne!(first.current.key, second.current.key);
        assert!(trusts(&first, &second.current) && trusts(&second, &first.current));
        let long_after = after(Some(&second), 9).unwrap();
        assert!(!trusts(&second, &long_after.current), "an expired certificate is not served");
    }
}
