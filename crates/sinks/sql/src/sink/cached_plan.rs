//! The plan that records are encoded by, and how far it still holds.

use std::sync::Arc;

use offtake_engine::{ConnectorError, Outcome};

use crate::encoder::TablePlan;

#[derive(Default)]
pub struct CachedPlan {
    plan: Option<Arc<TablePlan>>,
    /// False once anything has gone wrong since its tables were looked up.
    is_trusted: bool,
    /// Whether it has names that are forgotten.
    is_outdated: bool,
}

impl CachedPlan {
    pub fn get(&self) -> Option<&Arc<TablePlan>> {
        self.plan.as_ref()
    }

    /// Without one, the engine is to open the sink again.
    pub fn require(&self) -> Outcome<Arc<TablePlan>> {
        self.plan.clone().ok_or(ConnectorError::SchemaChanged)
    }

    /// As [`Self::require`], for a write that begins a transaction.
    pub fn require_current(&self) -> Outcome<Arc<TablePlan>> {
        if self.is_outdated {
            return Err(ConnectorError::SchemaChanged);
        }
        self.require()
    }

    /// If the next plan may take over its tables without looking them up.
    pub fn trusted(&self) -> Option<Arc<TablePlan>> {
        self.plan.clone().filter(|_| self.is_trusted)
    }

    /// With a plan whose tables have just been looked up.
    pub fn replace(&mut self, plan: TablePlan) -> Arc<TablePlan> {
        (self.is_trusted, self.is_outdated) = (true, false);
        self.plan.insert(Arc::new(plan)).clone()
    }

    pub fn distrust(&mut self) {
        self.is_trusted = false;
    }

    pub fn mark_outdated(&mut self) {
        self.is_outdated = true;
    }
}
