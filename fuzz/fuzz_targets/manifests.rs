//! Any file is read, or refused with a remedy. What is read can be routed at every step.

#![no_main]

use laneway_manifest::Source;
use laneway_api::problem::Problem;
use laneway_validate::Setup;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = Source::from_bytes("a.yaml", bytes) else { return };
    let (setup, problems) = Setup::read(&[source]);
    assert!(problems.iter().all(|problem| !problem.remedy.is_empty()), "{problems:?}");
    if !problems.iter().any(Problem::is_error) {
        (0..8).for_each(|steps| _ = setup.proxies(&setup.overlays_after(steps), &mut Vec::new()));
    }
});
