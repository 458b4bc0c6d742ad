//! The operations, each with its forward pass beside its backward pass.

mod call;
mod cumprod;
mod integer;
mod matmul;

pub use call::Call;

/// Bytes of scratch that a pass may take, whatever its length, before it works piece by piece.
const SCRATCH_BUDGET: usize = 4 << 20;
