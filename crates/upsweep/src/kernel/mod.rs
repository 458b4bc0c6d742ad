//! Vector leaf loops, each written once for every instruction set.

pub mod affine;
mod carry;
pub mod chains;
pub mod complex;
mod copy;
mod doubling;
mod elementary;
mod environment;
mod exponents;
pub mod gemm;
mod halves;
pub mod logits;
mod lookahead;
mod magnitudes;
pub mod matvec;
mod moves;
pub mod numbers;
pub mod packed;
mod runs;
pub mod scaled;
mod simd;
pub mod small;
mod sum;
mod tile;
mod transpose;
mod vector;
mod views;

pub use carry::Numbers;
pub use copy::{clear, copy, copy_operand, copy_sequences, copy_steps, fill_identity, mark_starts};
pub use environment::DefaultFloatMode;
pub use exponents::Exponents;
pub use lookahead::Lookahead;
pub use simd::{set_simd_level, simd_level, simd_levels};
pub use sum::sum_into;
pub use tile::{Across, Along, Layout, Packed, Tile, Tiles};
pub use vector::Real;
