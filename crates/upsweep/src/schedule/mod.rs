//! How a pass is cut up and shared between threads.
//!
//! Whatever changes rounding depends on the shape alone, so results have the same bits for any
//! number of threads.

mod chunked;
mod plan;
pub mod pool;

pub use chunked::{Algebra, run};
