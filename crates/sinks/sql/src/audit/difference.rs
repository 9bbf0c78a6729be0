//! Compares two sets of rows inside a database, which spills to disk as it needs.

use offtake_core::text::excerpt;
use offtake_core::{Discrepancy, DiscrepancyKind, Findings};
use offtake_engine::Outcome;

use crate::database::Database;

/// Of each kind.
const MAX_NAMED: usize = 20;

/// Two queries. Rows with the same `id` may be versions of each other, and rows with the same
/// `content` are equal.
pub struct Sides {
    /// Gives `id`, `content`, `place` and `copies`. A row with no copies says only that its `id`
    /// is known.
    pub expected: String,
    /// Gives `id` and `content`.
    pub found: String,
    /// What a row is whose `id` is known, and that stands in for no missing one. `None` leaves it
    /// unexplained.
    pub surplus: Option<DiscrepancyKind>,
}

/// Adds to `findings`, within the caller's transaction.
pub fn compare(database: &mut impl Database, sides: &Sides, findings: &mut Findings) -> Outcome {
    let Sides {
        expected,
        found,
        surplus,
    } = sides;
    let unequal = format!(
        "SELECT * FROM
           (SELECT id, sum(copies) AS wanted, sum(seen) AS seen, max(place) AS place, \
         max(max(place)) OVER (PARTITION BY id) AS known
            FROM (SELECT id, content, place, copies, 0 AS seen FROM ({expected}) AS side
                  UNION ALL SELECT id, content, NULL, 0, 1 FROM ({found}) AS side) AS sides GROUP \
         BY id, content) AS counted
         WHERE wanted <> seen"
    );
    let by_id = "SELECT id, max(known) AS known,
           sum(CASE WHEN wanted > seen THEN wanted - seen ELSE 0 END) AS lacking, sum(CASE WHEN \
                 wanted = 0 THEN seen ELSE 0 END) AS strange
         FROM offtake_unequal GROUP BY id";
    let ddl = database.ddl();
    database.run(&ddl.temporary_copy("offtake_unequal", &unequal))?;
    database.run(&ddl.temporary_copy("offtake_by_id", by_id))?;
    let has_surplus = format!(
        "strange > lacking AND known IS NOT NULL AND {}",
        surplus.is_some()
    );
    let counts = database.run(&format!(
        "SELECT sum(lacking), sum(strange), sum(CASE WHEN lacking < strange THEN lacking ELSE \
         strange END),
                sum(CASE WHEN {has_surplus} THEN strange - lacking END),
                (SELECT sum(seen - wanted) FROM offtake_unequal WHERE wanted > 0 AND seen > \
         wanted) FROM offtake_by_id"
    ))?;
    let counts: Vec<u64> = counts
        .concat()
        .iter()
        .map(|count| count.parse().unwrap_or(0))
        .collect();
    let [lacking, strange, changed, extra, doubled] = counts.try_into().unwrap_or_default();
    findings.missing += lacking - changed;
    findings.changed += changed
        + if *surplus == Some(DiscrepancyKind::Changed) {
            extra
        } else {
            0
        };
    findings.doubled += doubled
        + if *surplus == Some(DiscrepancyKind::Doubled) {
            extra
        } else {
            0
        };
    findings.unexplained += strange - changed - extra;

    let lacks = |condition| {
        format!(
            "SELECT place FROM offtake_unequal JOIN offtake_by_id USING (id) WHERE wanted > seen \
             AND {condition}"
        )
    };
    let kinds = [
        (DiscrepancyKind::Missing, lacks("strange = 0")),
        (
            DiscrepancyKind::Doubled,
            "SELECT place FROM offtake_unequal WHERE wanted > 0 AND seen > wanted".to_owned(),
        ),
        (DiscrepancyKind::Changed, lacks("strange > 0")),
    ];
    for (kind, mut query) in kinds {
        if *surplus == Some(kind) {
            query += &format!(" UNION SELECT known FROM offtake_by_id WHERE {has_surplus}");
        }
        for place in database
            .run(&format!("{query} ORDER BY 1 LIMIT {MAX_NAMED}"))?
            .concat()
        {
            let mut parts = place.rsplitn(3, ' ');
            let mut number = || {
                parts
                    .next()
                    .and_then(|number| number.parse().ok())
                    .unwrap_or(-1_i64)
            };
            let (offset, partition) = (number(), number() as i32);
            findings.records.push(Discrepancy {
                kind,
                topic: excerpt(parts.next().unwrap_or_default().as_bytes()),
                partition,
                offset,
            });
        }
    }
    database
        .run("DROP TABLE offtake_unequal; DROP TABLE offtake_by_id")
        .map(drop)
}
