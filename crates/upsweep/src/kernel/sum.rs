//! The adjoint of broadcasting.

use fearless_simd::prelude::*;

use super::moves::{self, Ends, Move};
use super::simd::vectorized;
use super::vector::{Real, load_padded, store_first};
use crate::algebra::DType;
use crate::layout::{Block, Operand};

/// Adds `terms` to `total`, summed along each axis on which that repeats. They have one shape and
/// one working type. Halves of `terms` are added to each other in place, so rounding does not pile up.
pub fn sum_into(total: &Operand, terms: &Operand) {
    let (mut total, mut terms) = (total.clone(), terms.clone());
    let mut repeated: Vec<_> = total
        .all_axes()
        .zip(terms.all_axes())
        .enumerate()
        .filter(|(_, (total, _))| total.repeats())
        .collect();
    // The outermost first, which has the longest runs.
    repeated.sort_by_key(|(_, (_, terms))| terms.stride.unsigned_abs());
    for (axis, (_, along)) in repeated.into_iter().rev() {
        let mut len = along.len;
        while len > 1 {
            add(&terms.narrow(axis, 0..len / 2), &terms.narrow(axis, len.div_ceil(2)..len));
            len = len.div_ceil(2);
        }
        (total, terms) = (total.narrow(axis, 0..1), terms.narrow(axis, 0..1));
    }
    add(&total, &terms);
}

fn add(to: &Operand, from: &Operand) {
    for (to, from) in to.blocks().zip(from.blocks()) {
        if to.dtype() == DType::Float64 {
            add_blocks::<f64>(&to, &from)
        } else {
            add_blocks::<f32>(&to, &from)
        }
    }
}

fn add_blocks<T: Real>(to: &Block, from: &Block) {
    assert!(to.dtype() == T::DTYPE && from.dtype() == T::DTYPE);
    let Some((ends, moves)) = moves::between(to, from) else { return };
    // SAFETY: the moves visit each index of the blocks, whose shapes and types were checked.
    ends.for_each_position(&moves[2..], &|ends| unsafe {
        vectorized!(simd => add_plane::<_, T>(simd, ends, moves[1], moves[0]))
    });
}

#[inline(always)]
unsafe fn add_plane<S: Simd, T: Real>(simd: S, ends: Ends, outer: Move, inner: Move) {
    let size = size_of::<T>() as isize;
    let width = if (inner.to, inner.from) == (size, size) { T::LANES } else { 1 };
    for i in 0..outer.len {
        for j in (0..inner.len).step_by(width) {
            let Ends { to, from } = ends.along(outer, i).along(inner, j);
            let (to, from, len) = (to.cast::<T>(), from.cast::<T>(), width.min(inner.len - j));
            // SAFETY: the caller's, and `len` elements are contiguous on both sides.
            unsafe {
                if width == 1 {
                    to.write_unaligned(to.read_unaligned() + from.read_unaligned());
                } else {
                    let sum = load_padded(simd, to, len, T::zero()) + load_padded(simd, from, len, T::zero());
                    store_first::<S, T::Line<S>>(to, sum, len);
                }
            }
        }
    }
}
