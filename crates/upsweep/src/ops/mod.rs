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

mod affine;
mod broadcast;
mod call;
mod chains;
mod cumprod;
mod integer;
mod logits;
mod matmul;
mod method;
mod prefixes;
mod ragged;
mod scaled;
mod single;
mod trees;

pub use call::Call;

use crate::algebra::DType;
use crate::error::{Error, Result};
use crate::kernel::Real;
use crate::layout::Operand;

/// Bytes of scratch that a pass may take, whatever its length, before it works piece by piece.
const SCRATCH_BUDGET: usize = 4 << 20;

/// Whether lanes of numbers suit the kernels that run along time: they lie apart, and have enough `steps`.
fn runs_along<T: Real>(lead: &Operand, steps: usize) -> bool {
    // From there they were seen to beat the kernels across lanes, which are at their best on whole lines of `f32`.
    let enough = if T::DTYPE == DType::Float32 && lead.lanes() >= T::LANES { 112 } else { 48 };
    steps >= enough && lead.inner_axis().is_none()
}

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

/// Runs `$algebra`, a struct with a `layout` to fill in, in the layout of real numbers that suits `$sweep`.
macro_rules! in_best_layout {
    ($sweep:expr, $schedule:expr, $algebra:ident { $($field:ident),* }) => {{
        use $crate::kernel::{Across, Along};
        use $crate::schedule::in_windows;
        let sweep = $sweep;
        let lead = sweep.lead();
        let along = super::runs_along::<T>(lead, if sweep.restarts() { usize::MAX } else { sweep.steps() });
        let falls = sweep.legs[0].keep.as_ref().unwrap_or(lead).axes()[$crate::layout::TIME].stride < 0;
        match (along, falls) {
            (false, _) => in_windows(&$algebra::<Across<T>> { $($field,)* layout: PhantomData }, sweep, $schedule),
            (_, false) => in_windows(&$algebra::<Along<T, false>> { $($field,)* layout: PhantomData }, sweep, $schedule),
            (_, true) => in_windows(&$algebra::<Along<T, true>> { $($field,)* layout: PhantomData }, sweep, $schedule),
        }
    }};
}
use in_best_layout;
