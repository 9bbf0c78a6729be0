//! Finds the tables that a record's own fields choose.

use offtake_core::{Record, RecordError};
use offtake_formats::{Change, RowReader};

use super::TablePlan;
use crate::name::Name;
use crate::routing::Choice;

/// One worker's state for that.
pub struct Router<'a> {
    plan: &'a TablePlan,
    /// By [`FieldTarget`](crate::routing::FieldTarget).
    readers: Vec<RowReader<'a>>,
    /// Those of the latest record: each route, with the units of the record that go there.
    pub chosen: Vec<(usize, Vec<u32>)>,
    /// The names that have no route yet, each with its target. A name may repeat.
    pub new_tables: Vec<(usize, Name)>,
}

impl<'a> Router<'a> {
    pub fn new(plan: &'a TablePlan) -> Self {
        let targets = plan.routes.field_targets.iter();
        Self {
            plan,
            readers: targets
                .map(|target| RowReader::new(&target.fields.mapping))
                .collect(),
            chosen: Vec::new(),
            new_tables: Vec::new(),
        }
    }

    #[inline]
    pub fn choose(&mut self, record: &Record<'_>) -> Result<(), Box<RecordError>> {
        if self.readers.is_empty() {
            return Ok(());
        }
        self.chosen.clear();
        let known = self.new_tables.len();
        let mut targets = self.plan.routes.field_targets_by_slot[record.meta.slot as usize].iter();
        let chosen = targets.try_for_each(|&index| self.choose_for(index, record));
        chosen.inspect_err(|_| self.new_tables.truncate(known))
    }

    /// Those of `record` that go to `route`, if any do.
    pub fn units_for(&mut self, route: usize, record: &Record<'_>) -> Option<&[u32]> {
        self.choose(record).ok()?;
        let (_, units) = self.chosen.iter().find(|(chosen, _)| *chosen == route)?;
        Some(units)
    }

    fn choose_for(&mut self, index: usize, record: &Record<'_>) -> Result<(), Box<RecordError>> {
        let (plan, mut refusal) = (self.plan, None);
        let (target, partition) = (&plan.routes.field_targets[index], plan.partition(record));
        let first = self.chosen.len();
        let read = self.readers[index].read(partition, record, |row| {
            // An exploded record replaces its rows in each table that its elements have chosen.
            if row.change == Change::Replace {
                self.chosen[first..]
                    .iter_mut()
                    .for_each(|(_, units)| units.push(row.unit));
            }
            let Some(texts) = target.fields.texts(row)? else {
                return Ok(());
            };
            match target.choose(
                &plan.targets[target.target],
                plan.naming,
                plan.dead_letters.as_ref(),
                &plan.topics,
                &partition.topic,
                &texts,
            ) {
                Ok(Choice::Route(route)) => {
                    match self.chosen.iter_mut().find(|(known, _)| *known == route) {
                        Some((_, units)) if units.ends_with(&[row.unit]) => {}
                        Some((_, units)) => units.push(row.unit),
                        None => self.chosen.push((route, vec![row.unit])),
                    }
                }
                Ok(Choice::New(name)) => self.new_tables.push((target.target, name)),
                Err(error) => drop(refusal.get_or_insert(error)),
            }
            Ok(())
        });
        match (read, refusal) {
            (Err(error), _) => Err(Box::new(error.into())),
            (_, refusal) => refusal.map_or(Ok(()), |error| Err(Box::new(error))),
        }
    }
}
