//! Gives each sink its own set of positions, among those in a store that several may share.

use offtake_core::text::printable;
use offtake_core::{FatalError, Partition, match_sets};

use crate::{Catalog, Outcome, PositionStore};

/// Selects a set in each store, and returns their numbers.
///
/// If no sink has a set, the first in each store gets what the pipeline has saved there for another
/// target. Reading it then refuses the run, until a reset accepts the new target.
pub fn select_sets(
    stores: &mut [&mut dyn PositionStore],
    known: &[Partition],
) -> Outcome<Vec<u32>> {
    let mut catalogs = Vec::new();
    for (index, store) in stores.iter_mut().enumerate() {
        let unshared = || Catalog {
            store: index.to_string(),
            target: Default::default(),
            sets: Default::default(),
        };
        catalogs.push(store.catalog(known)?.unwrap_or_else(unshared));
    }
    let sharing = |index: usize| -> Vec<usize> {
        (0..catalogs.len())
            .filter(|&other| catalogs[other].store == catalogs[index].store)
            .collect()
    };
    let mut numbers = vec![None; catalogs.len()];
    for (index, catalog) in catalogs.iter().enumerate() {
        let sharing = sharing(index);
        if sharing
            .iter()
            .any(|&other| other < index && catalogs[other].target.clashes_with(&catalog.target))
        {
            return Err(FatalError::usage(printable(&format!(
                "two sinks write to {} in the same place, so nothing tells their positions apart. \
                 Give each an `id`",
                catalog.target
            )))
            .into());
        }
        if sharing[0] == index {
            let targets: Vec<_> = sharing.iter().map(|&each| &catalogs[each].target).collect();
            sharing
                .iter()
                .zip(match_sets(&targets, &catalog.sets))
                .for_each(|(&each, number)| numbers[each] = number);
        }
    }
    let has_any_set = numbers.iter().any(Option::is_some);
    for (index, Catalog { sets, .. }) in catalogs.iter().enumerate() {
        if numbers[index].is_some() {
            continue;
        }
        let taken: Vec<_> = sharing(index)
            .into_iter()
            .filter_map(|other| numbers[other])
            .collect();
        // Without the first set, the others belong to pipelines whose names only look numbered.
        let is_retargeted = !has_any_set && taken.is_empty() && sets.contains_key(&1);
        numbers[index] = if is_retargeted {
            sets.iter()
                .rev()
                .max_by_key(|(_, set)| set.progress())
                .map(|(number, _)| *number)
        } else {
            (1..).find(|number| !sets.contains_key(number) && !taken.contains(number))
        };
    }
    let numbers: Vec<_> = numbers.into_iter().flatten().collect();
    stores
        .iter_mut()
        .zip(&numbers)
        .for_each(|(store, number)| store.select(*number));
    Ok(numbers)
}
