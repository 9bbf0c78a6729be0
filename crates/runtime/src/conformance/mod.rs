//! Holds every sink to the contracts of `Sink` and `PositionStore`, on real servers and files.
//!
//! Each of the `cases` runs against each description in `offtake_testkit::sinks`, as the test
//! `conformance::SINK::CASE`. Kills need a process, and are in the binary's suite.

mod cases;
mod driver;
mod rig;

use std::sync::OnceLock;

use offtake_testkit::for_each_sink;
use offtake_testkit::sinks::{self, Describe, Network, Site};

use crate::sink_kinds::SINK_KINDS;

macro_rules! tests_of_sink {
    ($sink:ident: $($case:ident on $network:ident,)*) => {
        mod $sink {
            use super::{Network, cases, rig, sinks};
            $(
                #[test]
                fn $case() {
                    let test = concat!("conformance::", stringify!($sink), "::", stringify!($case));
                    rig::run(test, sinks::$sink, Network::$network, cases::$case);
                }
            )*
        }
    };
}

macro_rules! tests {
    ($($sink:ident)*) => {
        const DESCRIPTIONS: &[Describe] = &[$(sinks::$sink),*];
        $(
            tests_of_sink! { $sink:
                records_land_in_order_across_writes on Direct,
                nothing_shows_before_the_commit on Direct,
                a_commit_outlasts_its_instance on Direct,
                an_abort_leaves_nothing_and_the_sink_usable on Direct,
                lost_partitions_keep_their_positions on Direct,
                a_successor_redoes_a_write_that_was_never_committed on Direct,
                a_repeat_after_an_unknown_outcome_lands_once on Proxied,
                a_second_claim_fences_the_first_or_is_refused on Direct,
                a_reset_fences_a_running_instance_or_is_refused on Direct,
                a_bad_record_is_reported_and_its_neighbours_land on Direct,
                a_saved_position_outlasts_its_instance on Direct,
            }
        )*
    };
}

for_each_sink!(tests);

#[test]
fn every_kind_of_sink_is_described() {
    let mut described = Vec::new();
    for describe in DESCRIPTIONS {
        let folder = tempfile::tempdir().unwrap();
        let site = Site {
            folder: folder.path(),
            database: &OnceLock::new(),
            network: Network::Direct,
        };
        described.extend(describe(&site).sinks);
    }
    for kind in SINK_KINDS {
        let key = format!("kind: {}", kind.name);
        assert!(
            described
                .iter()
                .any(|sink| sink.split(", ").any(|each| each == key)),
            "no description has `{key}`. Add a function to crates/dev/testkit/src/sinks.rs, and \
             its name to `for_each_sink!` there"
        );
    }
}
