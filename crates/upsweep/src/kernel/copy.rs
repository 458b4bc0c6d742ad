//! Copies between blocks of any strides.

use super::halves::convert_planes;
use super::moves;
use super::transpose::{move_planes, move_runs};
use super::vector::Real;
use crate::algebra::DType;
use crate::layout::{Axis, Block, Operand, Region, TIME};

/// Copies between two blocks of one shape that do not overlap. They have the same type, or one is
/// `f32` and the other half precision. An axis on which `to` repeats is copied once.
pub fn copy(to: &Block, from: &Block) {
    // SAFETY: there is no shift.
    unsafe { copy_shifted(to, from, &[(0, 0)]) }
}

/// Copies as often as there are `shifts`, by so many bytes of the destination and of the source.
///
/// # Safety
///
/// Each shifted block is valid.
#[inline(always)]
unsafe fn copy_shifted(to: &Block, from: &Block, shifts: &[(isize, isize)]) {
    assert!(to.dtype().working() == from.dtype().working());
    let Some((mut ends, mut moves)) = moves::between(to, from) else { return };

    // A contiguous pair, such as a complex number, moves as one element.
    let (mut moves, mut size) = (&mut moves[..], from.dtype().size() as isize);
    let converts = to.dtype() != from.dtype();
    if !converts && (moves[0].len, moves[0].to, moves[0].from) == (2, size, size) {
        (moves, size) = (&mut moves[1..], 2 * size);
    }
    let (is_run, bytes) =
        (moves[0].len == 1 || (moves[0].to, moves[0].from) == (size, size), moves[0].len * size as usize);
    if !converts && is_run && moves[1].len == 1 && bytes.is_multiple_of(4) {
        // SAFETY: each block is that many contiguous bytes.
        return unsafe { move_runs(ends, shifts, bytes) };
    }
    // The plane's other axis is the one along which the source is contiguous, if there is one.
    if let Some(index) = moves[1..].iter().position(|axis| axis.from.abs() == size) {
        moves[1..=index + 1].rotate_right(1);
        if moves[1].from < 0 {
            moves[1].flip(&mut ends);
        }
    }

    let planes = [moves[2], moves[1], moves[0]];
    for &shift in shifts {
        let ends = ends.shifted(shift);
        // SAFETY: the moves visit each index of the blocks, whose shapes were checked to agree.
        ends.for_each_position(&moves[3..], &|ends| unsafe {
            match (to.dtype(), from.dtype()) {
                _ if !converts => move_planes(ends, planes, size as usize),
                (to, from) => convert_planes(ends, planes, to, from),
            }
        });
    }
}

/// Copies every lane of an operand.
pub fn copy_operand(to: &Operand, from: &Operand) {
    to.blocks().zip(from.blocks()).for_each(|(to, from)| copy(&to, &from));
}

pub fn clear(operand: &Operand) {
    operand.blocks().for_each(|block| copy(&block, &block.zeros()));
}

/// Copies the sequences of `packed` from each of `starts` into the members of `batch`, which lie
/// along its first batch axis; or, unless `inward`, back.
pub fn copy_sequences(batch: &Operand, packed: &Operand, starts: &[usize], inward: bool) {
    let (members, time, len) = (batch.axes()[TIME + 1], packed.axes()[TIME], batch.steps());
    let shift = |(member, &start): (usize, &usize)| {
        assert!(start + len <= time.len);
        let (inside, outside) = (members.offset(member), start as isize * time.stride);
        if inward { (inside, outside) } else { (outside, inside) }
    };
    let count = if members.stride == 0 { 1 } else { members.len };
    let shifts: Vec<_> = starts[..count].iter().enumerate().map(shift).collect();
    for (inside, outside) in batch.without(TIME + 1).blocks().zip(packed.during(0..len).blocks()) {
        let (to, from) = if inward { (inside, outside) } else { (outside, inside) };
        // SAFETY: each member and each sequence is checked to lie in its operand.
        unsafe { copy_shifted(&to, &from, &shifts) };
    }
}

/// Copies single steps: for each of `steps`, to the first from the second.
pub fn copy_steps(to: &Operand, from: &Operand, steps: impl Iterator<Item = (usize, usize)>) {
    let shifts: Vec<_> =
        steps.map(|(a, b)| (to.axes()[TIME].offset(a), from.axes()[TIME].offset(b))).collect();
    for (to, from) in to.during(0..1).blocks().zip(from.during(0..1).blocks()) {
        // SAFETY: each step is checked to lie in its operand.
        unsafe { copy_shifted(&to, &from, &shifts) };
    }
}

/// Sets `keep` to zero at each of `starts`, and to one at its other steps.
pub fn mark_starts(keep: &Operand, starts: impl Iterator<Item = usize>) {
    let keep = keep.lane(&Region::FIRST);
    if keep.dtype() == DType::Float64 { mark::<f64>(&keep, starts) } else { mark::<f32>(&keep, starts) }
}

fn mark<T: Real>(keep: &Block, starts: impl Iterator<Item = usize>) {
    assert!(keep.dtype() == T::DTYPE);
    let (mut one, first, steps) = (T::one(), keep.data(), keep.axes()[Block::STEP]);
    let everywhere = keep.axes().map(|axis| Axis::new(axis.len, 0));
    // SAFETY: every index leads to `one`.
    copy(keep, &unsafe { Block::from_raw((&raw mut one).cast(), T::DTYPE, everywhere) });
    // SAFETY: the step and the type are checked.
    starts
        .for_each(|step| unsafe { first.offset(steps.offset(step)).cast::<T>().write_unaligned(T::zero()) });
}

/// Sets each group's one matrix to the identity.
pub fn fill_identity(matrices: &Block) {
    copy(matrices, &matrices.zeros());
    for group in 0..matrices.len(Block::GROUP) {
        (0..matrices.len(Block::ROW)).for_each(|row| matrices.set([group, 0, row, row, 0, 0], 1.0));
    }
}
