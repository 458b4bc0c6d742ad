//! Everything that a call can get wrong.

use crate::algebra::DType;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A wrong argument is reported before anything is written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("axis is required, since {argument} has {ndim} dimensions; only 1-D input may leave it out")]
    MissingAxis { argument: &'static str, ndim: usize },

    #[error("axis is {axis}, but {argument} of shape {shape:?} {valid}")]
    Axis { axis: isize, argument: &'static str, shape: Vec<usize>, valid: String },

    #[error("A has shape {shape:?}, but must hold square matrices, in the shape {expected}")]
    NotSquare { shape: Vec<usize>, expected: &'static str },

    #[error("b has shape {b:?}, but must have the shape {expected}, with the D of A of shape {a:?}")]
    StateSize { a: Vec<usize>, b: Vec<usize>, expected: &'static str },

    #[error("a has shape {a:?} and b has shape {b:?}, but their steps and lanes must broadcast together")]
    Broadcast { a: Vec<usize>, b: Vec<usize> },

    #[error("the result has shape {shape:?}, but the input's type gives it {ndim} axes; use `into_dyn`")]
    Rank { shape: Vec<usize>, ndim: usize },

    #[error("offsets {fault}, but must rise from 0 to {steps}, the length of the axis")]
    Offsets { fault: String, steps: usize },

    #[error("{argument} is missing, but this operation needs it")]
    Missing { argument: &'static str },

    #[error("{argument} was given, but this operation takes none")]
    Unexpected { argument: &'static str },

    #[error("initial has shape {shape:?}, but must broadcast to {state:?}, the shape of one state")]
    Initial { shape: Vec<usize>, state: Vec<usize> },

    #[error("{argument} has shape {shape:?}, but must have shape {expected:?}")]
    Shape { argument: &'static str, shape: Vec<usize>, expected: Vec<usize> },

    #[error("{argument} has dtype {dtype}, but must have dtype {expected}")]
    DType { argument: &'static str, dtype: DType, expected: DType },

    #[error("{argument} has dtype {dtype}, but must be {expected} for this operation")]
    Kind { argument: &'static str, dtype: DType, expected: &'static str },

    #[error("{argument} {fault}, but must be writable, with memory of its own for each element")]
    Unwritable { argument: &'static str, fault: &'static str },

    #[error("the input has dtype int64, which has no gradient; convert it to a floating-point type")]
    IntegerGradient,

    #[error("a result does not fit int64; convert the input to a floating-point type")]
    Overflow,

    #[error("there is not enough memory for an array of shape {shape:?}")]
    OutOfMemory { shape: Vec<usize> },

    #[error("the number of threads n is {n}, but must be from 1 to {limit}")]
    Threads { n: usize, limit: usize },

    #[error("the SIMD level is {level:?}, but this machine runs only {available:?}")]
    SimdLevel { level: String, available: Vec<&'static str> },
}
