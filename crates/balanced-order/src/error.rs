//! Everything that a call can get wrong.

use crate::{Sizes, Triple};

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("A, H and T have sizes {sizes:?}, whose product overflows: it must be at most {}", isize::MAX)]
    Overflow { sizes: Sizes },

    #[error("families is empty, but must hold at least one of 'ah', 'at' and 'ht'")]
    NoFamily,

    #[error("families holds {name:?}, but may hold only 'ah', 'at' and 'ht'")]
    UnknownFamily { name: String },

    #[error(
        "A, H and T make {triples} triples, but method '{method}' takes at most {limit}; \
         the closed form takes any number, and is optimal"
    )]
    TooManyTriples { method: &'static str, triples: usize, limit: usize },

    #[error(
        "the search ran out of its budget of {budget} steps on sizes {sizes:?}; \
         raise budget, or use the closed form, which is optimal"
    )]
    BudgetSpent { budget: u64, sizes: Sizes },

    #[error("the triple {triple:?} is out of range for tag sets of sizes {sizes:?}")]
    OutOfRange { triple: Triple, sizes: Sizes },

    #[error("the caller stopped the work")]
    Interrupted,
}
