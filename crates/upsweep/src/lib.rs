//! Differentiable scans: prefix products of numbers and matrices, with their backward passes.
//!
//! | operation | result |
//! |---|---|
//! | [`cumprod`] | `y[i] = y[i-1] * x[i]` |
//! | [`cummatmul`] | `Y[i] = Y[i-1] @ A[i]` |
//! | [`chain_matmul`] | the last `Y` alone |
//!
//! Each returns a [`Scan`], which takes options and is then applied to slices or [`ndarray`] arrays
//! of any [`Element`] type. [`Scan::record`] keeps a [`Tape`] to differentiate.
//!
//! ```
//! use upsweep::ndarray::{Array, array};
//!
//! let a = array![[[0.0, 0.0], [0.0, 0.0]], [[3.0, 0.0], [0.0, 3.0]]];
//! let tape = upsweep::cummatmul().record(&a)?;
//! let gradients = tape.backward(&Array::ones(tape.output().dim()))?;
//! assert_eq!(gradients.input[[0, 0, 0]], 4.0);
//! # Ok::<(), upsweep::Error>(())
//! ```
//!
//! Nothing divides by an input, so zeros and singular matrices are ordinary. A wrong argument is an
//! [`Error`], never a panic. SIMD is chosen at run time, large calls use [threads](num_threads),
//! and results have the same bits for any number of them.

mod algebra;
mod error;
mod kernel;
mod layout;
mod ops;
mod schedule;
mod typed;

pub use algebra::Element;
pub use error::{Error, Result};
pub use kernel::{set_simd_level, simd_level, simd_levels};
pub use layout::Side;
pub use schedule::pool::{num_threads, set_num_threads};
pub use typed::{Gradients, Output, Scan, Tape, chain_matmul, cummatmul, cumprod, kind};
pub use {half, ndarray, num_complex};

/// The same operations on arrays whose type and rank are known only at run time, for bindings.
pub mod raw {
    pub use crate::algebra::DType;
    pub use crate::layout::{Array, Axis, Operation, Options, Shape};
    pub use crate::ops::Call;
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
