//! Every triple `(a, h, t)` of three tag sets, once each, in an order that covers the pairs evenly
//! wherever a run is stopped.
//!
//! The *imbalance* of a [`Family`] of pairs, after a prefix, is its largest pair count minus its
//! smallest, over all its pairs, seen or not. [`Order::new`] keeps it at most 1 after every prefix,
//! for any sizes and for one, two or all three families. It stores no triples, and finds any of them
//! in constant time. [`imbalance`] measures anybody's order.
//!
//! Tags are numbered from 0, so a [`Triple`] indexes the caller's own lists.
//!
//! ```
//! use balanced_order::{Family, Order, imbalance};
//!
//! let (models, prompts, tasks) = (["small", "large"], ["terse", "chatty"], ["add", "sort", "rhyme"]);
//! let sizes = [models.len(), prompts.len(), tasks.len()];
//! let order = Order::new(sizes, &Family::ALL)?;
//! assert_eq!(imbalance(&order, sizes)?, [1, 1, 1]);
//!
//! let runs: Vec<_> = order.iter().map(|[a, h, t]| (models[a], prompts[h], tasks[t])).collect();
//! assert_eq!((runs.len(), runs[0]), (12, ("small", "terse", "add")));
//! # Ok::<(), balanced_order::Error>(())
//! ```

#![forbid(unsafe_code)]

mod closed_form;
mod error;
mod family;
mod greedy;
mod meter;
mod modular;
mod order;
mod search;

pub use error::{Error, Result};
pub use family::Family;
pub use meter::{Meter, imbalance};
pub use order::{Iter, Method, Order};

/// The numbers of tags in A, H and T.
pub type Sizes = [usize; 3];

/// One tag each of A, H and T, numbered from 0.
pub type Triple = [usize; 3];

/// How many triples there are. The limit is that of a slice, and of a Python sequence.
fn count_triples(sizes: Sizes) -> Result<usize> {
    let count = sizes.into_iter().fold(1, usize::saturating_mul);
    if count > isize::MAX as usize { Err(Error::Overflow { sizes }) } else { Ok(count) }
}

fn in_range(triple: Triple, sizes: Sizes) -> bool {
    triple.iter().zip(&sizes).all(|(tag, size)| tag < size)
}

/// All triples, as three nested loops list them.
fn nested_loops([a, h, t]: Sizes) -> Vec<Triple> {
    (0..a * h * t).map(|i| [i / (h * t), i / t % h, i % t]).collect()
}

/// Where [`nested_loops`] lists a triple.
fn nested_position([a, h, t]: Triple, sizes: Sizes) -> usize {
    (a * sizes[1] + h) * sizes[2] + t
}
