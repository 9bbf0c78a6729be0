//! What a run would find now, for the commands that show or move positions.
//!
//! It stands above `stores`, since looking for a replaced program's progress reads other stores in
//! turn.

use offtake_engine::Outcome;
use offtake_engine::start::Survey;

use crate::stores::Stores;
use crate::take_over::predecessor;

pub(crate) fn survey(stores: &mut Stores<'_>) -> Outcome<Survey> {
    stores.surveyor.set_predecessor(predecessor(stores.plan));
    let all = stores.source.partitions()?;
    stores
        .surveyor
        .survey(stores.source, &mut stores.each, &all, !stores.plan.resume)
}
