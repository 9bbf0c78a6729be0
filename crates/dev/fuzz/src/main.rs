//! libFuzzer around the target that `FUZZ_TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use offtake_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .unwrap_or_else(|| {
            TARGETS
                .iter()
                .for_each(|target| println!("{}", target.name));
            std::process::exit(i32::from(!name.is_empty()))
        })
});

/// Into the corpus, which is the working folder.
fn write_seeds() {
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(format!("seed-{number}"), seed).expect("the working folder is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
