//! How many records one commit may hold while the sink times out on whole batches.

use std::time::Duration;

/// Doubling a commit is tried if it took less than this share of the time after which one has timed
/// out.
const ROOM_TO_DOUBLE: f64 = 0.4;

#[derive(Default)]
pub(crate) struct BatchLimit(Option<Shrunk>);

struct Shrunk {
    records: usize,
    timed_out_after: Duration,
}

impl BatchLimit {
    pub fn records(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |shrunk| shrunk.records)
    }

    /// By more than half, since each try costs a whole time-out.
    pub fn shrink(&mut self, records: usize, timed_out_after: Duration) {
        self.0 = Some(Shrunk {
            records: records.div_ceil(4),
            timed_out_after,
        });
    }

    /// Notes a commit that has passed. The limit is lifted once it has grown to `configured`.
    pub fn grow(&mut self, records: usize, taken: Duration, configured: usize) {
        let Some(shrunk) = &mut self.0 else { return };
        if records >= shrunk.records && taken < shrunk.timed_out_after.mul_f64(ROOM_TO_DOUBLE) {
            shrunk.records *= 2;
        }
        if shrunk.records >= configured {
            self.0 = None;
            tracing::info!("batches have their full size again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_below_the_time_out_and_lifts_once_the_sink_is_quick_again() {
        let (mut limit, time_out, mut time_outs) =
            (BatchLimit::default(), Duration::from_secs(2), 0);
        for _ in 0..100 {
            let records = limit.records().min(50_000);
            match Duration::from_millis(5) * records as u32 {
                taken if taken < time_out => {
                    limit.grow(records, taken, 50_000);
                    assert!(limit.records() < 50_000);
                }
                _ => {
                    time_outs += 1;
                    limit.shrink(records, time_out);
                }
            }
        }
        assert_eq!((time_outs, limit.records()), (4, 196));
        for _ in 0..10 {
            limit.grow(limit.records(), Duration::from_millis(20), 50_000);
        }
        assert_eq!(limit.records(), usize::MAX);
    }
}
