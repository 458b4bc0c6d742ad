//! Vector leaf loops, each written once for every instruction set.

mod copy;
mod environment;
pub mod gemm;
mod lookahead;
pub mod numbers;
pub mod packed;
mod simd;
pub mod small;
mod tile;
mod transpose;
mod vector;

pub use copy::{copy, copy_operand, fill_identity};
pub use environment::DefaultFloatMode;
pub use lookahead::Lookahead;
pub use simd::{set_simd_level, simd_level, simd_levels};
pub use tile::{Across, Along, Layout, Packed, Tile, Tiles};
pub use vector::Real;
