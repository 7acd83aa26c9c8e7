//! An object as the store keeps it: its JSON, compressed against the first object of its kind.
//!
//! Objects of one kind share their fields' names and most defaults, so little more than what sets one apart is left.

use std::{collections::BTreeMap, sync::Arc};

use laneway_api::kind::Kind;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use parking_lot::Mutex;
use serde_json::Value;

/// Compressing an object takes time for each byte of the dictionary too.
const LONGEST_DICTIONARY: usize = 4096;

/// Two of one kind are equal if their objects are.
#[derive(Clone)]
pub struct Packed {
    bytes: Arc<[u8]>,
    dictionary: Arc<[u8]>,
}

/// The dictionary of a kind is the start of the `json` with which it was first asked for.
fn dictionary(kind: &Kind, json: &[u8]) -> Arc<[u8]> {
    static DICTIONARIES: Mutex<BTreeMap<Kind, Arc<[u8]>>> = Mutex::new(BTreeMap::new());
    // A Secret must not outlive its deletion here.
    let length = if *kind == Kind::SECRET { 0 } else { json.len().min(LONGEST_DICTIONARY) };
    DICTIONARIES.lock().entry(kind.clone()).or_insert_with(|| json[..length].into()).clone()
}

impl Packed {
    pub fn new(kind: &Kind, object: &Value) -> Self {
        let json = serde_json::to_vec(object).unwrap_or_default();
        let dictionary = dictionary(kind, &json);
        Self { bytes: compress_prepend_size_with_dict(&json, &dictionary).into(), dictionary }
    }

    pub fn object(&self) -> Value {
        let json = decompress_size_prepended_with_dict(&self.bytes, &self.dictionary).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }
}

impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_object_comes_back_as_it_was(texts in vec(("\\PC{0,40}", 0..3000_usize), 0..6), is_secret: bool) {
            let kind = if is_secret { Kind::SECRET } else { Kind::CONFIG_MAP };
            let object = json!({"data": Vec::from_iter(texts.iter().map(|(text, times)| text.repeat(*times)))});
            prop_assert_eq!(&Packed::new(&kind, &object).object(), &object);
            prop_assert!(Packed::new(&kind, &object) == Packed::new(&kind, &object.clone()));
        }
    }
}
