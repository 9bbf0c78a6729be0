//! Keeps track of the tables that records choose by a field.

use offtake_engine::{ConnectorError, Outcome, WriteRequest};

use super::TableSink;
use crate::database::Database;
use crate::encoder::{TablePlan, TableRows};
use crate::name::Name;
use crate::routing::existing_tables;

pub fn new_tables<'a>(request: &WriteRequest<'a, TableRows>) -> Vec<&'a (usize, Name)> {
    let parts = request.parts.iter();
    parts.flat_map(|part| &part.output.new_tables).collect()
}

impl<D: Database> TableSink<D> {
    /// Fails with `SchemaChanged` if there are any, so that they get routes. Each has its target.
    pub(crate) fn admit_tables(&mut self, plan: &TablePlan, new: &[&(usize, Name)]) -> Outcome {
        for field_target in &plan.routes.field_targets {
            let own = new
                .iter()
                .filter(|(target, _)| *target == field_target.target);
            let settings = &mut self.settings.targets[field_target.target];
            field_target.admit(settings, own.map(|(_, name)| name), D::DIALECT.naming);
        }
        if new.is_empty() {
            Ok(())
        } else {
            Err(ConnectorError::SchemaChanged)
        }
    }

    /// After a commit, forgets the names that have got no table, if those fill the limit.
    pub(super) fn free_unused_names(&mut self, plan: &TablePlan) {
        for full in plan.routes.full_field_targets() {
            let routes = plan.routes.routes.iter();
            for unused in
                routes.filter(|route| route.target == full.target && route.bound.is_none())
            {
                self.settings.targets[full.target]
                    .chosen
                    .retain(|name| *name != unused.name);
                self.plan.mark_outdated();
            }
        }
    }

    /// Fails with `SchemaChanged` if a record that has found no table might find one now.
    pub(super) fn check_existing_tables(&mut self, plan: &TablePlan) -> Outcome {
        for full in plan.routes.full_field_targets() {
            let settings = &plan.targets[full.target];
            if self
                .database
                .read(|database| existing_tables(database, settings))?
                != full.existing
            {
                return Err(ConnectorError::SchemaChanged);
            }
        }
        Ok(())
    }
}
