//! The last good certificates and keys, for the next leader. They come from Secrets, so they are stored encrypted, under
//! a key that only Laneway's own Secret gives.

use std::collections::BTreeMap;

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use laneway_api::{digest::digest, json::Json, kind::Kind, meta::Key};
use laneway_routers::Objects;
use serde::Serialize;
use serde_json::{Value, json};

use super::generated;
use crate::{names, store::Reader, write::Write};

pub struct Sealer(RandomizedNonceKey);

/// The ConfigMap for what `source` names.
pub fn sealed_key(namespace: &str, source: &impl Serialize) -> Key {
    Key::new(namespace, format!("laneway-sealed-{}", digest(source)))
}

impl Sealer {
    pub fn new(secret: &[u8]) -> Option<Self> {
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"sealed ConfigMaps");
        RandomizedNonceKey::new(&AES_256_GCM, key.as_ref()).ok().map(Self)
    }

    /// The ConfigMap's name is part of the seal, so a copy elsewhere does not open.
    fn seal(&self, key: &Key, text: &str) -> Option<String> {
        let mut bytes = text.as_bytes().to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::from(String::from(key.clone())), &mut bytes).ok()?;
        Some(STANDARD.encode([nonce.as_ref().as_slice(), &bytes].concat()))
    }

    fn unseal(&self, map: &Value) -> Option<String> {
        let mut bytes = STANDARD.decode(map["data"]["sealed"].text()).ok()?;
        let (nonce, sealed) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let text = self.0.open_in_place(nonce, Aad::from(String::from(map.key())), sealed).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    pub fn open(&self, reader: &Reader<'_>, key: &Key) -> Option<String> {
        self.unseal(&reader.get(&Kind::CONFIG_MAP, key)?)
    }

    /// `wanted` has each text with the object that is to own it. A ConfigMap that has none there is left as it is.
    pub fn writes(&self, reader: &Reader<'_>, wanted: BTreeMap<Key, Option<(Value, String)>>) -> Vec<Write> {
        generated::sync_config_maps(reader, names::SEALED, wanted, |key, (owner, text), existing| {
            if existing.is_some_and(|map| self.unseal(map).as_ref() == Some(&text)) {
                return None;
            }
            let content = json!({"data": {"sealed": self.seal(key, &text)?}});
            Some(generated::write_config_map(key, names::SEALED, &owner, content, existing))
        })
    }
}

#[test]
fn a_sealed_text_opens_only_where_it_was_put_and_with_its_key() {
    let sealer = Sealer::new(b"one").unwrap();
    let key = Key::new("shop", "a");
    let sealed = sealer.seal(&key, "PRIVATE KEY").unwrap();
    let map = |namespace: &str| json!({"metadata": {"namespace": namespace, "name": "a"}, "data": {"sealed": sealed}});
    assert_eq!(sealer.unseal(&map("shop")).as_deref(), Some("PRIVATE KEY"));
    assert_eq!(sealer.unseal(&map("other")), None);
    assert_eq!(Sealer::new(b"another").unwrap().unseal(&map("shop")), None);
}
