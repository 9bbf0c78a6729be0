//! Moves a row to another partition or segment by a DELETE and an INSERT, where the database's UPDATE would refuse.

use super::slots::Slot;
use super::statements::Statements;

/// What tells a stored row from every other while its table is locked, each with its column in the table of moved rows.
pub const ADDRESS: [(&str, &str, &str); 3] = [
    ("gp_segment_id", "\"offtake segment\"", "integer"),
    ("tableoid", "\"offtake table\"", "oid"),
    ("ctid", "\"offtake place\"", "tid"),
];

impl Statements<'_> {
    /// Holds for a stored row whose new values belong elsewhere. `None` if no row's can.
    pub(super) fn is_moving(&self) -> Option<String> {
        // Values that are equal may still be written differently, as 1.0 and 1.00 are.
        let differs = |slot: &Slot| {
            let old = format!("old.{}", slot.sql);
            let new = self.value(slot, &old);
            format!("{old} IS DISTINCT FROM {new} OR CAST({old} AS text) <> CAST({new} AS text)")
        };
        let tests: Vec<_> = self.written().filter(|slot| slot.is_updated && slot.is_placing).map(differs).collect();
        (!tests.is_empty()).then(|| format!("coalesce({}, false)", tests.join(" OR ")))
    }

    /// Follows the UPDATE of the rows that stay.
    pub(super) fn ranges(&self, net: &str, round: usize) -> Vec<String> {
        let (Some(moved), Some(is_moving)) = (&self.relations.moved, self.is_moving()) else { return Vec::new() };
        let target = &self.relations.target;
        let names: Vec<_> = self.slots.stored.iter().map(|(name, _)| name.as_str()).collect();
        let value = |name: &&str| {
            let old = format!("old.{name}");
            let updated = self.written().find(|slot| slot.is_updated && slot.sql == *name);
            updated.map_or(old.clone(), |slot| self.value(slot, &old))
        };
        let (values, names) = (names.iter().map(value).collect::<Vec<_>>().join(", "), names.join(", "));
        let address = ADDRESS.map(|(own, ..)| format!("old.{own}")).join(", ");
        let is_same_row = ADDRESS.map(|(own, kept, _)| format!("old.{own} = new.{kept}")).join(" AND ");
        let mut statements = Vec::from_iter((round > 1).then(|| format!("DELETE FROM {moved}")));
        statements.extend([
            format!(
                "INSERT INTO {moved} SELECT {values}, {address} FROM {target} AS old, {net} AS new WHERE {} AND {is_moving}",
                self.is_updated()
            ),
            format!("DELETE FROM {target} AS old USING {moved} AS new WHERE {} AND {is_same_row}", self.same_key()),
            format!("INSERT INTO {target} ({names}) SELECT {names} FROM {moved}"),
        ]);
        statements
    }
}
