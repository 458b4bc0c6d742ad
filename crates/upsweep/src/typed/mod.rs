//! The interface for Rust users.

mod arrays;
pub mod kind;
mod monoid;
mod operations;
mod scaled;
mod scan;
mod streaming;

pub use monoid::{AssociativeScan, associative_scan};
pub use operations::{
    chain_matmul, cumentropy, cummatmul, cumprod, cumsum, entropy, hmm_log_likelihood, linear_scan,
    log_growth, logcumsumexp, matrix_powers, matrix_scan,
};
pub use scaled::ScaledProduct;
pub use scan::{Gradients, Output, Scan, Tape};
pub use streaming::StreamingEntropy;
