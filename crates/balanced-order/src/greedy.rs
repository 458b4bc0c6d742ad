//! The greedy rule: always take the unused triple that best improves the balance.

use crate::meter::Tally;
use crate::{Error, Family, Result, Sizes, Triple, nested_loops};

pub(crate) fn greedy(
    sizes: Sizes,
    families: &[Family],
    stop: &mut dyn FnMut() -> bool,
) -> Result<Vec<Triple>> {
    let mut tallies: Vec<_> = families.iter().map(|&family| Tally::new(family, sizes)).collect();
    let mut unused = nested_loops(sizes);
    let mut order = Vec::with_capacity(unused.len());
    while !unused.is_empty() {
        if stop() {
            return Err(Error::Interrupted);
        }
        let triple = unused.remove(best(&unused, &tallies));
        tallies.iter_mut().for_each(|tally| tally.add(triple));
        order.push(triple);
    }
    Ok(order)
}

/// The first triple with the lowest largest imbalance, and among those the least-used pairs.
fn best(unused: &[Triple], tallies: &[Tally]) -> usize {
    let (mut best, mut lowest) = (0, (usize::MAX, usize::MAX));
    for (index, &triple) in unused.iter().enumerate() {
        let (largest, uses) = tallies.iter().fold((0, 0), |(largest, uses), tally| {
            let excess = tally.excess(triple);
            (tally.imbalance_after(excess).max(largest), uses + excess)
        });
        // Imbalance rises with excess, so nothing beats a triple made of rarest pairs.
        if uses == 0 {
            return index;
        }
        if (largest, uses) < lowest {
            (best, lowest) = (index, (largest, uses));
        }
    }
    best
}
