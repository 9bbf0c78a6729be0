//! What the encoders tell the user, each thing once however often the tables are looked up again.

use std::collections::BTreeSet;
use std::sync::Mutex;

use offtake_formats::{Advice, Loss};

use crate::column::Column;
use crate::name::Name;

#[derive(Default)]
pub struct Notices {
    /// Each with its table and its subject.
    given: Mutex<BTreeSet<(Name, String)>>,
}

impl Notices {
    fn is_first(&self, table: &Name, subject: String) -> bool {
        let given = self.given.lock();
        given.is_ok_and(|mut given| given.insert((table.clone(), subject)))
    }

    pub fn advise(&self, table: &Name, advice: &Advice) {
        match advice {
            _ if !self.is_first(table, advice.subject().to_owned()) => {}
            Advice::PassedOver { .. } => tracing::info!("{advice}"),
            _ => tracing::warn!("for table {table}, {advice}"),
        }
    }

    pub fn warn_of_loss(&self, table: &Name, column: &Column, loss: Loss) {
        if !self.is_first(table, format!("{loss:?} {}", column.name)) {
            return;
        }
        let what = match loss {
            Loss::Rounded => {
                "rounds values that have more digits. `evolve: {widen: true}` widens it where it \
                 can, and `on_rounding` can reject them or accept that"
            }
            Loss::OtherDay => {
                "gets the day in UTC of a time that is written on another day. Say which is meant \
                 with `day: utc` or `day: written` under `columns`"
            }
            Loss::LeadingZeros => "gets its bits without leading zeros, since Debezium sends none",
        };
        tracing::warn!("column {} of table {table} {what}", column.described);
    }

    /// `start` is that of the partition's range.
    pub fn warn_of_blocked_partition(&self, table: &Name, start: i64, suffix: &str, why: &str) {
        if self.is_first(table, format!("partition {start}")) {
            tracing::warn!(
                "table {table} gets no partition {suffix} until the next start: {why}. Move those rows \
                 out of its default partition"
            );
        }
    }

    pub fn has_blocked_partition(&self, table: &Name, start: i64) -> bool {
        let subject = (table.clone(), format!("partition {start}"));
        self.given
            .lock()
            .is_ok_and(|given| given.contains(&subject))
    }

    pub fn warn_of_no_key(&self, table: &Name) {
        if self.is_first(table, "no key".into()) {
            tracing::warn!(
                "table {table} has no primary key, so it takes only inserts, and one that Debezium \
                 sends twice lands twice"
            );
        }
    }
}
