//! Differentiable scans: prefix products and linear recurrences, with their backward passes.
//!
//! | operation | result |
//! |---|---|
//! | [`cumprod`] | `y[i] = y[i-1] * x[i]` |
//! | [`cummatmul`] | `Y[i] = Y[i-1] @ A[i]` |
//! | [`chain_matmul`] | the last `Y` alone |
//! | [`matrix_powers`] | `A, A², …, Aⁿ` |
//! | [`cumsum`] | `y[i] = y[i-1] + x[i]` |
//! | [`linear_scan`] | `h[i] = a[i] * h[i-1] + b[i]` |
//! | [`matrix_scan`] | `h[i] = A[i] @ h[i-1] + b[i]` |
//! | [`logcumsumexp`] | `log(cumsum(exp(x)))` |
//! | [`entropy`], [`cumentropy`] | the entropy of `softmax(z)`, and of every prefix. See also [`StreamingEntropy`] |
//! | [`log_growth`] | how each prefix of a product of matrices stretches each direction |
//! | [`hmm_log_likelihood`] | the forward algorithm of a hidden Markov model |
//!
//! Each returns a [`Scan`], which takes options and is then applied to slices or [`ndarray`] arrays
//! of any [`Element`] type. [`Scan::record`] keeps a [`Tape`] to differentiate. Products that are too long
//! for their type have [`Scan::apply_scaled`] and [`Scan::semiring`].
//! [`associative_scan`] runs the same [`Schedule`]s on a [`Monoid`] of your own.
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

pub use algebra::{Adjoint, Element, Monoid};
pub use error::{Error, Result};
pub use kernel::{set_simd_level, simd_level, simd_levels};
pub use layout::{Route, Schedule, Semiring, Side, State};
pub use schedule::pool::{num_threads, set_num_threads};
pub use typed::{
    AssociativeScan, Gradients, Output, ScaledProduct, Scan, StreamingEntropy, Tape, associative_scan,
    chain_matmul, cumentropy, cummatmul, cumprod, cumsum, entropy, hmm_log_likelihood, kind, linear_scan,
    log_growth, logcumsumexp, matrix_powers, matrix_scan,
};
pub use {half, ndarray, num_complex};

/// The same operations on arrays whose type and rank are known only at run time, for bindings.
pub mod raw {
    pub use crate::algebra::DType;
    pub use crate::layout::{
        Array, Axis, Family, Form, Inputs, Lanes, Operands, Operation, Options, Outline, Role, Shape,
        ask_for_huge_pages,
    };
    pub use crate::ops::Call;
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
