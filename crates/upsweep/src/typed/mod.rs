//! The interface for Rust users.

mod arrays;
pub mod kind;
mod monoid;
mod operations;
mod scan;

pub use monoid::{AssociativeScan, associative_scan};
pub use operations::{chain_matmul, cummatmul, cumprod, cumsum, linear_scan, matrix_powers, matrix_scan};
pub use scan::{Gradients, Output, Scan, Tape};
