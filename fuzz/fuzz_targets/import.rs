//! Whatever `import` prints is read back as the objects that it meant.

#![no_main]

use laneway_manifest::{Document, Source};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = Source::from_bytes("a.yaml", bytes) else { return };
    let Ok(printed) = laneway_import::import(&[source]).result else { return };
    let read = Document::all(&[Source { text: printed.yaml, ..Source::default() }]).unwrap();
    assert_eq!(Vec::from_iter(read.into_iter().map(|document| document.value)), printed.objects);
});
