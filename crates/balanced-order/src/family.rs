//! The three ways to take a pair from a triple.

use std::str::FromStr;

use crate::{Error, Sizes, Triple};

/// All pairs of tags from two of the three sets.
///
/// ```
/// use balanced_order::Family;
///
/// assert_eq!("ht".parse(), Ok(Family::Ht));
/// assert_eq!(Family::ALL.map(Family::name), ["ah", "at", "ht"]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// The pairs `(a, h)`.
    Ah,
    /// The pairs `(a, t)`.
    At,
    /// The pairs `(h, t)`.
    Ht,
}

impl Family {
    /// Every family, in the order in which imbalances are reported.
    pub const ALL: [Self; 3] = [Self::Ah, Self::At, Self::Ht];

    /// `"ah"`, `"at"` or `"ht"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ah => "ah",
            Self::At => "at",
            Self::Ht => "ht",
        }
    }

    fn project(self, [a, h, t]: [usize; 3]) -> (usize, usize) {
        match self {
            Self::Ah => (a, h),
            Self::At => (a, t),
            Self::Ht => (h, t),
        }
    }

    /// How many pairs there are. It saturates only if the third set is empty, and then none is counted.
    pub(crate) fn pairs(self, sizes: Sizes) -> usize {
        let (rows, columns) = self.project(sizes);
        rows.saturating_mul(columns)
    }

    /// The number, below `pairs`, of a triple's pair.
    pub(crate) fn pair(self, triple: Triple, sizes: Sizes) -> usize {
        let (row, column) = self.project(triple);
        row * self.project(sizes).1 + column
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|family| family.name() == name);
        found.ok_or_else(|| Error::UnknownFamily { name: name.to_owned() })
    }
}
