//! Any bytes, as OpenAPI, as `.proto` source and as a descriptor set, give operations or a problem.

#![no_main]

use base64::{Engine, engine::general_purpose::STANDARD};
use laneway_manifest::Manifests;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = json!({"inline": String::from_utf8_lossy(bytes)});
    let set = json!({"descriptorSet": {"inline": STANDARD.encode(bytes)}});
    for (field, document) in [("openApi", &text), ("grpc", &text), ("grpc", &set)] {
        let mut spec: laneway_api::policy::ApiSpecSpec =
            serde_json::from_value(json!({"targetRefs": [{"name": "a"}], field: document})).unwrap();
        let problems = spec.resolve(&Nothing);
        assert_eq!(problems.is_empty(), spec.rest.is_some(), "{problems:?}");
        // The operations are stored in this form, and must be read back.
        let stored =
            json!({"apiVersion": laneway_api::API_VERSION, "kind": "ApiSpec", "metadata": {"name": "a"}, "spec": spec});
        if spec.rest.is_some() {
            assert_eq!(Manifests::of([stored]).1, []);
        }
    }
});

struct Nothing;

impl laneway_api::policy::Supplier for Nothing {
    fn object(&self, _: &laneway_api::kind::Kind, _: &laneway_api::policy::EntryRef) -> Option<serde_json::Value> {
        None
    }
}
