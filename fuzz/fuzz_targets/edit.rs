//! The webhook's edit of any object. The API server may ask twice about one write, and must get one answer.

#![no_main]
#![allow(dead_code, reason = "the controller uses the rest")]

// The rest of that crate would take ten minutes to instrument.
#[path = "../../crates/kubernetes/src/edit.rs"]
mod edit;
#[path = "../../crates/kubernetes/src/names.rs"]
mod names;
#[path = "../../crates/kubernetes/src/model/service.rs"]
mod service;
mod model {
    pub(crate) use crate::service;
}

use edit::{Edit, Record, unedited};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((edit, mut stored)) = serde_json::from_slice::<(Edit, Value)>(bytes) else { return };
    // The API server sends nothing else.
    if !["metadata", "spec"].iter().all(|part| stored[part].is_object()) {
        return;
    }
    Record::of(&stored).wanting("shop", Some(edit)).settle(&mut stored);
    let admitted = |sent: &Value| {
        let mut object = unedited(sent);
        Record::of(&stored).settle(&mut object);
        object
    };
    let once = admitted(&stored);
    assert_eq!(admitted(&once)["spec"], once["spec"]);
});
