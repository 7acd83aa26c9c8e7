//! Issuing and rotating certificates. These are stored formats.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use laneway_api::{digest::digest, span::Span};
use laneway_routing::proxy::Identity;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, Error, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};
use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};

/// The lifetime of a proxy's certificate, which is renewed when a third of it has passed.
pub const USUAL_LIFETIME: Span = Span::seconds(24 * 3600);
/// What proxies call the xDS server, at whichever address they reach it.
pub(crate) const SERVER_NAME: &str = "xds.laneway.local";
const PERIOD: SignedDuration = SignedDuration::from_hours(24 * 90);
const IN_A_RING: Duration = Duration::from_secs(5 * PERIOD.as_secs() as u64);
const TEN_YEARS: Duration = Duration::from_secs(3653 * 24 * 3600);

/// A certificate and its private key, in PEM. It has no `Debug`, so that the key is never logged.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub(crate) key: String,
}

fn valid(mut params: CertificateParams, now: Timestamp, lifetime: Duration) -> CertificateParams {
    params.not_before = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
    params.not_after = params.not_before + lifetime;
    // Another machine's clock may be behind.
    params.not_before -= Duration::from_secs(24 * 3600);
    params
}

/// An authority is named after its key, so that it can sign again without its certificate being parsed.
fn as_authority(key: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Laneway {}", digest(&key.public_key_raw())));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Pair {
    /// One that is its own authority, for a [`Ring`].
    pub fn for_host(host: &str, now: Timestamp) -> Result<Self, Error> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        let key = KeyPair::generate()?;
        params.distinguished_name.push(DnType::CommonName, format!("Laneway {}", digest(&key.public_key_raw())));
        Ok(Self { certificate: valid(params, now, IN_A_RING).self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    fn authority(now: Timestamp, lifetime: Duration) -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        let certificate = valid(as_authority(&key), now, lifetime).self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem() })
    }

    fn sign(&self, mut params: CertificateParams) -> Result<Self, Error> {
        let own = KeyPair::from_pem(&self.key)?;
        let key = KeyPair::generate()?;
        params.distinguished_name.push(DnType::CommonName, "Laneway");
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.signed_by(&key, &Issuer::new(as_authority(&own), own))?.pem();
        Ok(Self { certificate, key: key.serialize_pem() })
    }

    pub(crate) fn load(&self) -> Option<CertifiedKey> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok()?;
        CertifiedKey::from_der(vec![certificate], key, &aws_lc_rs::default_provider()).ok()
    }
}

/// Certificates that take turns. Each is trusted for a whole period before it is used, and for one after.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ring {
    rotated_at: Timestamp,
    /// The last request for a rotation that was carried out.
    #[serde(default)]
    asked: String,
    previous: String,
    pub current: Pair,
    next: Pair,
}

impl Ring {
    pub fn is_whole(&self) -> bool {
        self.current.load().and(self.next.load()).is_some()
    }

    /// The ring to replace `old`, if it is time or `asked` is new.
    pub fn after(
        old: Option<&Self>,
        asked: Option<&str>,
        now: Timestamp,
        issue: impl Fn() -> Result<Pair, Error>,
    ) -> Result<Option<Self>, Error> {
        let age = |ring: &Self| now.duration_since(ring.rotated_at);
        let (previous, current) = match old {
            Some(ring) if age(ring) < PERIOD && asked.is_none_or(|asked| asked == ring.asked) => return Ok(None),
            Some(ring) if age(ring) < PERIOD * 3 => (ring.current.certificate.clone(), ring.next.clone()),
            _ => (String::new(), issue()?),
        };
        Ok(Some(Self { rotated_at: now, asked: asked.unwrap_or("").to_owned(), previous, current, next: issue()? }))
    }

    /// All that are trusted.
    pub fn bundle(&self) -> String {
        [self.previous.as_str(), &self.current.certificate, &self.next.certificate].concat()
    }
}

/// Laneway's certificate authorities.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// Vouches for the xDS server alone. Each proxy has it in its bootstrap, so it does not take turns.
    anchor: Pair,
    /// Vouches for the proxies.
    ring: Ring,
}

impl Authority {
    pub fn is_whole(&self) -> bool {
        self.anchor.load().is_some() && self.ring.is_whole()
    }

    /// The authority to replace `old`, if it is time or `asked` is new.
    pub fn after(old: Option<&Self>, asked: Option<&str>, now: Timestamp) -> Result<Option<Self>, Error> {
        let ring = Ring::after(old.map(|old| &old.ring), asked, now, || Pair::authority(now, IN_A_RING))?;
        let anchor = || old.map_or_else(|| Pair::authority(now, TEN_YEARS), |old| Ok(old.anchor.clone()));
        ring.map(|ring| Ok(Self { anchor: anchor()?, ring })).transpose()
    }

    pub fn anchor(&self) -> &str {
        &self.anchor.certificate
    }

    /// What only its holder knows, and what outlasts every rotation.
    pub fn secret(&self) -> &[u8] {
        self.anchor.key.as_bytes()
    }

    /// The xDS server's certificate. It outlasts the ring's next turn.
    pub fn server(&self, now: Timestamp) -> Result<Pair, Error> {
        self.anchor.sign(valid(CertificateParams::new([SERVER_NAME.to_owned()])?, now, IN_A_RING))
    }

    pub(crate) fn bundle(&self) -> String {
        self.ring.bundle()
    }

    /// `names` are those of the Services that the proxy answers for.
    pub(crate) fn issue(
        &self,
        identity: &Identity,
        names: &BTreeSet<String>,
        now: Timestamp,
        lifetime: Span,
    ) -> Result<Pair, Error> {
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().cloned()))?;
        params.subject_alt_names.push(SanType::URI(identity.to_string().try_into()?));
        self.ring.current.sign(valid(params, now, lifetime.duration()))
    }
}

#[test]
fn a_certificate_is_trusted_before_it_is_used_and_after() {
    let start = Timestamp::now();
    let after =
        |old: Option<&Authority>, asked, periods| Authority::after(old, asked, start + PERIOD * periods).unwrap();
    let trusts = |one: &Authority, another: &Authority| one.bundle().contains(&another.ring.current.certificate);
    let first = after(None, None, 0).unwrap();
    assert!(after(Some(&first), None, 0).is_none());
    for second in [after(Some(&first), None, 1).unwrap(), after(Some(&first), Some("now"), 0).unwrap()] {
        assert!(first.ring.current != second.ring.current && first.anchor == second.anchor);
        assert!(trusts(&first, &second) && trusts(&second, &first));
        assert!(!trusts(&second, &after(Some(&second), None, 9).unwrap()), "an expired certificate is not used");
    }
    assert!(after(after(Some(&first), Some("now"), 0).as_ref(), Some("now"), 0).is_none());
}
