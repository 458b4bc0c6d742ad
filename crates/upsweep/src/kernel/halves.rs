//! Moves planes of elements to and from half precision.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::moves::{Ends, Move};
use super::simd::vectorized;
use super::transpose::move_planes;
use crate::algebra::DType;

/// [`move_planes`], between `f32` and half precision.
///
/// # Safety
///
/// That of [`move_planes`].
pub unsafe fn convert_planes(ends: Ends, planes: [Move; 3], to: DType, from: DType) {
    // SAFETY: the caller's.
    unsafe {
        match (to, from) {
            (DType::Float16, _) => {
                convert(ends, planes, |from, to: &mut [f16]| to.convert_from_f32_slice(from))
            }
            (_, DType::Float16) => convert(ends, planes, <[f16]>::convert_to_f32_slice),
            (DType::BFloat16, _) => convert(ends, planes, |from, to| each(from, to, rounded)),
            _ => convert(ends, planes, |from, to| each(from, to, |bits: u16| u32::from(bits) << 16)),
        }
    }
}

/// The `bfloat16` nearest to an `f32`, as bits. Unlike that of `half`, this compiles to vectors.
#[inline(always)]
fn rounded(bits: u32) -> u16 {
    let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    ((if f32::from_bits(bits).is_nan() { bits | 1 << 22 } else { nearest }) >> 16) as u16
}

fn each<A: Copy, B>(from: &[A], to: &mut [B], change: impl Fn(A) -> B) {
    vectorized!(_simd => {
        for (to, &from) in to.iter_mut().zip(from) {
            *to = change(from);
        }
    });
}

/// Changes contiguous runs where they lie. Other planes go piece by piece through a contiguous stage.
/// The stage has the order of the half-precision side, so that only `f32` is ever transposed.
unsafe fn convert<A: Copy + Default, B: Copy + Default>(
    ends: Ends,
    [planes, outer, inner]: [Move; 3],
    change: impl Fn(&[A], &mut [B]),
) {
    const STAGE: usize = 512;
    let [a, b] = [size_of::<A>(), size_of::<B>()].map(|size| size as isize);
    let is_aligned = |axis: &Move| axis.from % a == 0 && axis.to % b == 0;
    if (inner.from, inner.to) == (a, b)
        && ends.from.cast::<A>().is_aligned()
        && ends.to.cast::<B>().is_aligned()
        && [planes, outer].iter().all(is_aligned)
    {
        // SAFETY: the caller's, and each run is aligned.
        return ends.for_each_position(&[outer, planes], &|Ends { to, from }| unsafe {
            change(from_raw_parts(from.cast(), inner.len), from_raw_parts_mut(to.cast(), inner.len))
        });
    }
    let (mut source, mut target) = ([A::default(); STAGE], [B::default(); STAGE]);
    let crossed = size_of::<A>() == 2 && outer.from == 2;
    let width = inner.len.min(if outer.len > 1 { 16 } else { STAGE });
    for plane in 0..planes.len {
        for j in (0..inner.len).step_by(width) {
            for i in (0..outer.len).step_by(STAGE / width) {
                let Ends { to, from } = ends.along(planes, plane).along(outer, i).along(inner, j);
                let lens = [(outer.len - i).min(STAGE / width), (inner.len - j).min(width)];
                let staged = if crossed { [1, lens[0] as isize] } else { [lens[1] as isize, 1] };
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

#[cfg(test)]
mod tests {
    #[test]
    fn bfloat16_is_rounded_as_half_rounds_it() {
        for bits in
            (0..1 << 16).flat_map(|high| [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| high << 16 | low))
        {
            assert_eq!(super::rounded(bits), half::bf16::from_f32(f32::from_bits(bits)).to_bits());
        }
    }
}
