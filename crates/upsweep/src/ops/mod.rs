//! The operations, each with its forward pass beside its backward pass.
//!
//! A [`Call`] is cut down to what its kernels take, and then sent to them:
//!
//! | module | takes away |
//! |---|---|
//! | [`ragged`] | offsets |
//! | [`single`] | scans of one step, which are copies |
//! | [`prefixes`] | the lack of the forward result |
//! | [`broadcast`] | gradients that are sums |
//! | [`method`] | the type and the schedule |
//! | [`layouts`] | the strides of numbers |

mod affine;
mod broadcast;
mod call;
mod chains;
mod cumprod;
mod integer;
mod layouts;
mod logits;
mod matmul;
mod method;
mod prefixes;
mod ragged;
mod scaled;
mod single;
mod trees;

pub use call::Call;

use crate::error::{Error, Result};

/// Bytes of scratch that a pass may take, whatever its length, before it works piece by piece.
const SCRATCH_BUDGET: usize = 4 << 20;

/// Leaves `value` in the `carry` of each of so many groups.
fn reset<C: Clone>(carry: &mut Vec<C>, groups: usize, value: C) {
    carry.clear();
    carry.resize(groups, value);
}

/// Whether so many `bytes`, for an array of `shape`, could be had.
fn expect_memory(bytes: usize, shape: &[usize]) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { shape: shape.to_vec() })?;
    std::hint::black_box(probe);
    Ok(())
}
