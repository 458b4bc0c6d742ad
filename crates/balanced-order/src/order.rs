//! An order as a sequence, whichever method made it.

use std::iter::FusedIterator;
use std::ops::Range;

use crate::closed_form::ClosedForm;
use crate::greedy::greedy;
use crate::search::search;
use crate::{Error, Family, Result, Sizes, Triple, count_triples, in_range, nested_position};

/// How an order is found. Each method gives the same order every time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Method {
    /// A formula: optimal for all sizes and families, in constant time and memory.
    #[default]
    ClosedForm,
    /// Repeatedly takes the unused triple that leaves the lowest largest imbalance, then that with the
    /// least sum of pair counts, then the first in nested loops. It often misses the optimum, and takes
    /// quadratic time.
    Greedy,
    /// Backtracks to an optimal order.
    Search {
        /// How many times in all it may try a triple in a place.
        budget: u64,
    },
}

impl Method {
    /// The most triples that [`Method::Greedy`] takes.
    pub const GREEDY_LIMIT: usize = 100_000;
    /// The most triples that [`Method::Search`] takes.
    pub const SEARCH_LIMIT: usize = 1_000;
    /// A budget that is ample for every size up to 4 × 4 × 4.
    pub const DEFAULT_BUDGET: u64 = 1_000_000;
}

/// Every triple of three tag sets, once each.
///
/// ```
/// use balanced_order::{Family, Order};
///
/// let order = Order::new([100_000; 3], &[Family::Ah, Family::At])?;
/// assert_eq!(order.len(), 10_usize.pow(15));
///
/// // The share of worker 3 of 8, resumed far along. Skipping takes constant time.
/// let start = 10_usize.pow(14) + 3;
/// let share = order.iter().skip(start).step_by(8).take(2);
/// assert!(share.map(|triple| order.position(triple)).eq([Some(start), Some(start + 8)]));
/// # Ok::<(), balanced_order::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Order {
    sizes: Sizes,
    len: usize,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Formula(ClosedForm),
    /// `positions` inverts `triples`, and is indexed as nested loops are.
    Table {
        triples: Vec<Triple>,
        positions: Vec<usize>,
    },
}

impl Order {
    /// The closed form, which keeps the imbalance of each of `families` at most 1 after every prefix.
    ///
    /// With one or two families, the counts of the single tags of each set stay within 1 too.
    ///
    /// # Errors
    ///
    /// [`Error::NoFamily`], or [`Error::Overflow`] if there are more than `isize::MAX` triples.
    pub fn new(sizes: Sizes, families: &[Family]) -> Result<Self> {
        Self::with_method(sizes, families, Method::ClosedForm)
    }

    /// The order that `method` finds.
    ///
    /// ```
    /// use balanced_order::{Family, Method, Order, imbalance};
    ///
    /// let search = Method::Search { budget: Method::DEFAULT_BUDGET };
    /// let order = Order::with_method([3, 4, 4], &Family::ALL, search)?;
    /// assert_eq!(imbalance(&order, order.sizes())?, [1, 1, 1]);
    /// # Ok::<(), balanced_order::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Order::new`], [`Error::TooManyTriples`] beyond the method's limit, and
    /// [`Error::BudgetSpent`].
    pub fn with_method(sizes: Sizes, families: &[Family], method: Method) -> Result<Self> {
        Self::interruptible(sizes, families, method, || false)
    }

    /// [`Order::with_method`], which asks `stop` before each greedy or search step whether to give up.
    ///
    /// # Errors
    ///
    /// Those of [`Order::with_method`], and [`Error::Interrupted`] once `stop` returns true.
    pub fn interruptible(
        sizes: Sizes,
        families: &[Family],
        method: Method,
        mut stop: impl FnMut() -> bool,
    ) -> Result<Self> {
        let families: Vec<_> = Family::ALL.into_iter().filter(|family| families.contains(family)).collect();
        if families.is_empty() {
            return Err(Error::NoFamily);
        }
        let len = count_triples(sizes)?;
        let within = |method, limit| {
            if len <= limit { Ok(()) } else { Err(Error::TooManyTriples { method, triples: len, limit }) }
        };
        let source = match method {
            _ if len == 0 => Source::table(Vec::new(), sizes),
            Method::ClosedForm => Source::Formula(ClosedForm::new(sizes, &families)),
            Method::Greedy => {
                within("greedy", Method::GREEDY_LIMIT)?;
                Source::table(greedy(sizes, &families, &mut stop)?, sizes)
            }
            Method::Search { budget } => {
                within("search", Method::SEARCH_LIMIT)?;
                Source::table(search(sizes, &families, budget, &mut stop)?, sizes)
            }
        };
        Ok(Self { sizes, len, source })
    }

    /// The numbers of tags in A, H and T.
    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// The number of triples.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether a tag set is empty.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The triple at `position`, in constant time, or `None` past the end.
    pub fn get(&self, position: usize) -> Option<Triple> {
        (position < self.len).then(|| match &self.source {
            Source::Formula(formula) => formula.triple(position),
            Source::Table { triples, .. } => triples[position],
        })
    }

    /// Where `triple` stands, in constant time, or `None` if a tag is out of range.
    pub fn position(&self, triple: Triple) -> Option<usize> {
        in_range(triple, self.sizes).then(|| match &self.source {
            Source::Formula(formula) => formula.position(triple),
            Source::Table { positions, .. } => positions[nested_position(triple, self.sizes)],
        })
    }

    /// The triples in order.
    pub fn iter(&self) -> Iter<'_> {
        Iter { order: self, positions: 0..self.len }
    }
}

impl Source {
    fn table(triples: Vec<Triple>, sizes: Sizes) -> Self {
        let mut positions = vec![0; triples.len()];
        for (position, &triple) in triples.iter().enumerate() {
            positions[nested_position(triple, sizes)] = position;
        }
        Self::Table { triples, positions }
    }
}

impl<'a> IntoIterator for &'a Order {
    type Item = Triple;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

/// The triples of an [`Order`]. It skips in constant time, from either end.
#[derive(Clone, Debug)]
pub struct Iter<'a> {
    order: &'a Order,
    positions: Range<usize>,
}

impl Iterator for Iter<'_> {
    type Item = Triple;

    fn next(&mut self) -> Option<Triple> {
        self.order.get(self.positions.next()?)
    }

    fn nth(&mut self, n: usize) -> Option<Triple> {
        self.order.get(self.positions.nth(n)?)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }

    fn count(self) -> usize {
        self.len()
    }

    fn last(mut self) -> Option<Triple> {
        self.next_back()
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Triple> {
        self.order.get(self.positions.next_back()?)
    }

    fn nth_back(&mut self, n: usize) -> Option<Triple> {
        self.order.get(self.positions.nth_back(n)?)
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl FusedIterator for Iter<'_> {}
