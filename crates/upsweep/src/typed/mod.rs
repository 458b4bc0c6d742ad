//! The interface for Rust users: `ndarray` in, `ndarray` out.

mod arrays;
pub mod kind;
mod scan;

pub use scan::{Gradients, Output, Scan, Tape, chain_matmul, cummatmul, cumprod};
