//! Copies between blocks of any strides, and to and from half precision.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::transpose::{Ends, Move, move_planes};
use crate::algebra::DType;
use crate::layout::{Block, Operand, Region, Walk};

/// Copies between two blocks of one shape that do not overlap. They have the same type, or one is
/// `f32` and the other half precision. An axis on which `to` repeats is copied once.
pub fn copy(to: &Block, from: &Block) {
    assert!(to.dtype().working() == from.dtype().working());
    let mut ends = Ends { to: to.data(), from: from.data() };
    let (mut moves, mut count) = ([Move::ONCE; 7], 0);
    for (to, from) in to.axes().iter().zip(from.axes()) {
        assert!(to.len == from.len);
        let mut axis = Move { len: to.len, to: to.stride, from: from.stride };
        if axis.len == 0 {
            return;
        } else if axis.len == 1 || axis.to == 0 {
            continue;
        } else if axis.to < 0 {
            flip(&mut ends, &mut axis);
        }
        let mut position = count;
        while position > 0 && moves[position - 1].to > axis.to {
            moves[position] = moves[position - 1];
            position -= 1;
        }
        (moves[position], count) = (axis, count + 1);
    }

    // The moves now run from the destination's innermost axis outwards. Join those that can be.
    let mut kept = count.min(1);
    for index in 1..count {
        let (inner, outer) = (moves[kept - 1], std::mem::replace(&mut moves[index], Move::ONCE));
        if (outer.to, outer.from) == (inner.to * inner.len as isize, inner.from * inner.len as isize) {
            moves[kept - 1].len *= outer.len;
        } else {
            (moves[kept], kept) = (outer, kept + 1);
        }
    }

    // A contiguous pair, such as a complex number, moves as one element.
    let (mut moves, mut size) = (&mut moves[..], from.dtype().size() as isize);
    let converts = to.dtype() != from.dtype();
    if !converts && (moves[0].len, moves[0].to, moves[0].from) == (2, size, size) {
        (moves, size) = (&mut moves[1..], 2 * size);
    }
    // The plane's other axis is the one along which the source is contiguous, if there is one.
    if let Some(index) = moves[1..].iter().position(|axis| axis.from.abs() == size) {
        moves[1..=index + 1].rotate_right(1);
        if moves[1].from < 0 {
            flip(&mut ends, &mut moves[1]);
        }
    }

    let planes = [moves[2], moves[1], moves[0]];
    // SAFETY: the moves visit each index of the blocks, whose shapes were checked to agree.
    for_each_position(ends, &moves[3..], &|ends| unsafe {
        match (to.dtype(), from.dtype()) {
            _ if !converts => move_planes(ends, planes, size as usize),
            (DType::Float16, _) => {
                convert(ends, planes, |from, to: &mut [f16]| to.convert_from_f32_slice(from))
            }
            (DType::BFloat16, _) => {
                convert(ends, planes, |from, to: &mut [bf16]| to.convert_from_f32_slice(from))
            }
            (_, DType::Float16) => convert(ends, planes, <[f16]>::convert_to_f32_slice),
            _ => convert(ends, planes, <[bf16]>::convert_to_f32_slice),
        }
    });
}

fn flip(ends: &mut Ends, axis: &mut Move) {
    *ends = ends.along(*axis, axis.len - 1);
    (axis.to, axis.from) = (-axis.to, -axis.from);
}

fn for_each_position(ends: Ends, moves: &[Move], visit: &impl Fn(Ends)) {
    match moves.iter().rposition(|axis| axis.len > 1) {
        None => visit(ends),
        Some(last) => {
            for index in 0..moves[last].len {
                for_each_position(ends.along(moves[last], index), &moves[..last], visit);
            }
        }
    }
}

/// Moves planes piece by piece through a contiguous stage, where their type changes.
/// The stage has the order of the half-precision side, so that only `f32` is ever transposed.
unsafe fn convert<A: Copy + Default, B: Copy + Default>(
    ends: Ends,
    [planes, outer, inner]: [Move; 3],
    change: impl Fn(&[A], &mut [B]),
) {
    const STAGE: usize = 512;
    let (mut source, mut target) = ([A::default(); STAGE], [B::default(); STAGE]);
    let crossed = size_of::<A>() == 2 && outer.from == 2;
    let width = inner.len.min(if outer.len > 1 { 16 } else { STAGE });
    for plane in 0..planes.len {
        for j in (0..inner.len).step_by(width) {
            for i in (0..outer.len).step_by(STAGE / width) {
                let Ends { to, from } = ends.along(planes, plane).along(outer, i).along(inner, j);
                let lens = [(outer.len - i).min(STAGE / width), (inner.len - j).min(width)];
                let staged = if crossed { [1, lens[0] as isize] } else { [lens[1] as isize, 1] };
                let [a, b] = [size_of::<A>(), size_of::<B>()].map(|size| size as isize);
                let axes = [outer, inner];
                let mut inward = [0, 1].map(|k| Move { len: lens[k], to: staged[k] * a, from: axes[k].from });
                let outward = [0, 1].map(|k| Move { len: lens[k], to: axes[k].to, from: staged[k] * b });
                if crossed {
                    inward.reverse();
                }
                let used = ..lens[0] * lens[1];
                // SAFETY: the caller's, and the piece fits the stage.
                unsafe {
                    let stage = source.as_mut_ptr().cast();
                    move_planes(Ends { to: stage, from }, [Move::ONCE, inward[0], inward[1]], a as usize);
                    change(&source[used], &mut target[used]);
                    let stage = target.as_ptr().cast();
                    move_planes(Ends { to, from: stage }, [Move::ONCE, outward[0], outward[1]], b as usize);
                }
            }
        }
    }
}

/// Copies every lane of an operand. With no source, fills them with zeros.
pub fn copy_operand(to: &Operand, from: Option<&Operand>) {
    let axis = to.axes().len() - 1;
    let lanes = if axis == 0 { Walk::STAY } else { Walk::along(axis, to.axes()[axis].len) };
    for slab in 0..to.lanes().checked_div(lanes.len).unwrap_or(0) {
        let at = Region { slab, lanes, ..Region::FIRST };
        let to = to.lane(&at);
        copy(&to, &from.map_or(to.zeros(), |from| from.lane(&at)));
    }
}

/// Sets each group's one matrix to the identity.
pub fn fill_identity(matrices: &Block) {
    copy(matrices, &matrices.zeros());
    for group in 0..matrices.len(Block::GROUP) {
        (0..matrices.len(Block::ROW)).for_each(|row| matrices.set([group, 0, row, row, 0, 0], 1.0));
    }
}
