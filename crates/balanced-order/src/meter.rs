//! Measures the imbalance of any order, in constant time a triple.

use std::collections::{HashMap, VecDeque};

use crate::{Error, Family, Result, Sizes, Triple, count_triples, in_range};

/// The worst imbalance of `(a, h)`, `(a, t)` and `(h, t)` over all prefixes of `order`.
///
/// The order may be incomplete, and may repeat triples. Time is linear in its length.
///
/// ```
/// let nested_loops = (0..8).map(|i| [i / 4, i / 2 % 2, i % 2]);
/// assert_eq!(balanced_order::imbalance(nested_loops, [2, 2, 2]), Ok([2, 2, 1]));
/// ```
///
/// # Errors
///
/// [`Error::OutOfRange`] for a triple that does not fit `sizes`, and [`Error::Overflow`].
pub fn imbalance(order: impl IntoIterator<Item = Triple>, sizes: Sizes) -> Result<[usize; 3]> {
    let mut meter = Meter::new(sizes)?;
    order.into_iter().try_for_each(|triple| meter.push(triple))?;
    Ok(meter.worst())
}

/// [`imbalance`] for triples that arrive one at a time.
///
/// ```
/// let mut meter = balanced_order::Meter::new([1, 2, 2])?;
/// meter.push([0, 0, 0])?;
/// meter.push([0, 1, 0])?;
/// assert_eq!((meter.current(), meter.worst()), ([0, 2, 1], [1, 2, 1]));
/// # Ok::<(), balanced_order::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Meter {
    sizes: Sizes,
    tallies: [Tally; 3],
    worst: [usize; 3],
}

impl Meter {
    /// A meter that has seen nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`] if there are more than `isize::MAX` triples.
    pub fn new(sizes: Sizes) -> Result<Self> {
        count_triples(sizes)?;
        Ok(Self { sizes, tallies: Family::ALL.map(|family| Tally::new(family, sizes)), worst: [0; 3] })
    }

    /// Counts one more triple.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if it does not fit the sizes. Nothing is counted then.
    pub fn push(&mut self, triple: Triple) -> Result<()> {
        if !in_range(triple, self.sizes) {
            return Err(Error::OutOfRange { triple, sizes: self.sizes });
        }
        for (tally, worst) in self.tallies.iter_mut().zip(&mut self.worst) {
            tally.add(triple);
            *worst = tally.imbalance().max(*worst);
        }
        Ok(())
    }

    /// The imbalance of each of [`Family::ALL`] now.
    pub fn current(&self) -> [usize; 3] {
        self.tallies.each_ref().map(Tally::imbalance)
    }

    /// The largest imbalance that each of [`Family::ALL`] has had.
    pub fn worst(&self) -> [usize; 3] {
        self.worst
    }
}

/// Up to this many pairs are counted in an array, of 8 MiB at most. Beyond, memory follows the pairs seen.
const DENSE_PAIRS: usize = 1 << 20;

#[derive(Clone, Debug)]
enum Counts {
    Dense(Vec<usize>),
    Sparse(HashMap<usize, usize>),
}

/// The pair counts of one family.
#[derive(Clone, Debug)]
pub(crate) struct Tally {
    family: Family,
    sizes: Sizes,
    counts: Counts,
    least: usize,
    /// How many pairs have the count `least`, `least + 1`, and so on up to the largest.
    histogram: VecDeque<usize>,
}

impl Tally {
    pub(crate) fn new(family: Family, sizes: Sizes) -> Self {
        let pairs = family.pairs(sizes);
        let counts =
            if pairs <= DENSE_PAIRS { Counts::Dense(vec![0; pairs]) } else { Counts::Sparse(HashMap::new()) };
        Self { family, sizes, counts, least: 0, histogram: VecDeque::from([pairs]) }
    }

    pub(crate) fn imbalance(&self) -> usize {
        self.histogram.len() - 1
    }

    /// How much more often the triple's pair has been seen than the rarest pair.
    pub(crate) fn excess(&self, triple: Triple) -> usize {
        let pair = self.family.pair(triple, self.sizes);
        let count = match &self.counts {
            Counts::Dense(counts) => counts[pair],
            Counts::Sparse(counts) => counts.get(&pair).copied().unwrap_or(0),
        };
        count - self.least
    }

    /// What the imbalance would be after adding a pair with this excess.
    pub(crate) fn imbalance_after(&self, excess: usize) -> usize {
        self.imbalance().max(excess + 1) - usize::from(excess == 0 && self.histogram[0] == 1)
    }

    pub(crate) fn add(&mut self, triple: Triple) {
        let pair = self.family.pair(triple, self.sizes);
        let count = match &mut self.counts {
            Counts::Dense(counts) => &mut counts[pair],
            Counts::Sparse(counts) => counts.entry(pair).or_insert(0),
        };
        let excess = *count - self.least;
        *count += 1;
        if excess == self.imbalance() {
            self.histogram.push_back(0);
        }
        self.histogram[excess] -= 1;
        self.histogram[excess + 1] += 1;
        if self.histogram[0] == 0 {
            self.histogram.pop_front();
            self.least += 1;
        }
    }
}
