//! What the fetcher reads from brokers.

use offtake_fetch::{is_valid_response, is_valid_scram_challenge, unpack_for_fuzzing};
use offtake_wire::batch::HEADER_BYTES;

use crate::Target;
use crate::broker::{batch_seeds, sealed};

/// Two bytes that choose the request and its version, and then its response.
pub const RESPONSE: Target = Target {
    name: "response",
    run: is_valid_response,
    seeds: response_seeds,
};

/// A partition's share of a fetch.
pub const FETCHED_BATCH: Target = Target {
    name: "fetched-batch",
    run: |input| {
        unpack_for_fuzzing(input);
        input.len() >= HEADER_BYTES && unpack_for_fuzzing(&sealed(input)).is_some()
    },
    seeds: batch_seeds,
};

pub const SCRAM: Target = Target {
    name: "scram",
    run: is_valid_scram_challenge,
    seeds: || crate::texts(&["r=abcdef,s=c2FsdA==,i=4096\nv=c2lnbmF0dXJl"]),
};

/// The shortest of each that repeats a pattern. Some patterns give every list one entry.
fn response_seeds() -> Vec<Vec<u8>> {
    let patterns: [&[u8]; 4] = [&[0], &[0, 1], &[0, 0, 0, 1], &[2, 0]];
    let mut seeds = Vec::new();
    for (api, version) in (0..8).flat_map(|api| (0..14).map(move |version| (api, version))) {
        for pattern in patterns {
            let body = |length| pattern.iter().copied().cycle().take(length);
            let mut inputs = (0..200).map(|length| [api, version].into_iter().chain(body(length)));
            seeds.extend(
                inputs.find_map(|it| Some(Vec::from_iter(it)).filter(|it| is_valid_response(it))),
            );
        }
    }
    seeds
}
