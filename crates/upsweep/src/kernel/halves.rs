//! Moves planes of elements to and from half precision.

use std::mem::MaybeUninit;

use fearless_simd::prelude::*;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::moves::{Ends, Move};
use super::simd::vectorized;
use super::transpose::move_planes;
use crate::algebra::DType;

/// Numbers that are converted at once.
const EIGHT: usize = 8;

/// [`move_planes`], between `f32` and half precision.
///
/// # Safety
///
/// That of [`move_planes`].
pub unsafe fn convert_planes(ends: Ends, planes: [Move; 3], to: DType, from: DType) {
    let change = |ends, planes| {
        vectorized!(simd => {
            // SAFETY: `convert` gives valid runs, of these types.
            unsafe {
                match (to, from) {
                    (DType::Float16, _) => runs(ends, planes, #[inline(always)] |floats| to_halves(simd, floats)),
                    (_, DType::Float16) => runs(ends, planes, #[inline(always)] |halves| from_halves(simd, halves)),
                    (DType::BFloat16, _) => runs(ends, planes, |floats| floats.map(rounded)),
                    _ => runs(ends, planes, |halves| halves.map(|bits: u16| u32::from(bits) << 16)),
                }
            }
        })
    };
    // SAFETY: the caller's.
    unsafe { convert(ends, planes, [from, to].map(|dtype| dtype.size() as isize), &change) }
}

/// `half` makes a call for every eight numbers, which takes four times as long as the instruction alone.
#[inline(always)]
fn to_halves<S: Simd>(simd: S, floats: [f32; EIGHT]) -> [f16; EIGHT] {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        use std::arch::x86_64::*;
        // SAFETY: that level has F16C, and the array is a vector's size.
        return unsafe {
            let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(floats.as_ptr()));
            std::mem::transmute::<__m128i, [f16; EIGHT]>(halves)
        };
    }
    let (mut halves, _) = ([f16::ZERO; EIGHT], simd);
    halves.convert_from_f32_slice(&floats);
    halves
}

#[inline(always)]
fn from_halves<S: Simd>(simd: S, halves: [f16; EIGHT]) -> [f32; EIGHT] {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        use std::arch::x86_64::*;
        // SAFETY: that level has F16C, and the array is a vector's size.
        return unsafe {
            std::mem::transmute::<__m256, [f32; EIGHT]>(_mm256_cvtph_ps(_mm_loadu_si128(
                halves.as_ptr().cast(),
            )))
        };
    }
    let (mut floats, _) = ([0.0; EIGHT], simd);
    halves.convert_to_f32_slice(&mut floats);
    floats
}

/// The `bfloat16` nearest to an `f32`, as bits. Unlike that of `half`, this compiles to vectors.
#[inline(always)]
fn rounded(bits: u32) -> u16 {
    let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    ((if f32::from_bits(bits).is_nan() { bits | 1 << 22 } else { nearest }) >> 16) as u16
}

/// Changes planes whose innermost move is contiguous on both sides, for eight numbers or more.
///
/// # Safety
///
/// That of [`move_planes`], for those types.
#[inline(always)]
unsafe fn runs<A, B>(
    ends: Ends,
    [planes, outer, inner]: [Move; 3],
    change: impl Fn([A; EIGHT]) -> [B; EIGHT],
) {
    let last = inner.len.checked_sub(EIGHT).expect("there are so many");
    for plane in 0..planes.len {
        for i in 0..outer.len {
            let Ends { to, from } = ends.along(planes, plane).along(outer, i);
            for eight in 0..inner.len.div_ceil(EIGHT) {
                let first = (eight * EIGHT).min(last);
                // SAFETY: the caller's. The last eight overlap their neighbours to stay inside the run.
                unsafe {
                    let numbers = from.cast::<A>().add(first).cast::<[A; EIGHT]>().read_unaligned();
                    to.cast::<B>().add(first).cast::<[B; EIGHT]>().write_unaligned(change(numbers));
                }
            }
        }
    }
}

/// Changes contiguous runs where they lie. Other planes go piece by piece through a contiguous stage.
/// The stage has the order of the half-precision side, so that only `f32` is ever transposed.
///
/// # Safety
///
/// That of [`move_planes`], from numbers of `a` bytes to numbers of `b`.
unsafe fn convert(
    ends: Ends,
    [planes, outer, inner]: [Move; 3],
    [a, b]: [isize; 2],
    change_runs: &dyn Fn(Ends, [Move; 3]),
) {
    const STAGE: usize = 1024;
    if (inner.from, inner.to) == (a, b) && inner.len >= EIGHT {
        return change_runs(ends, [planes, outer, inner]);
    }
    let mut stages = [[MaybeUninit::<u32>::uninit(); STAGE]; 2];
    // So many are converted, however few a piece has.
    stages[0][..EIGHT].fill(MaybeUninit::new(0));
    let [source, target] = stages.each_mut().map(|stage| stage.as_mut_ptr().cast::<u8>());
    let crossed = a == 2 && outer.from == 2;
    // A piece is as many whole lines wide as fill the stage. Small planes share one.
    let width = inner.len.min((STAGE / outer.len / 16).max(1) * 16);
    let height = outer.len.min(STAGE / width);
    let depth = STAGE / (height * width);
    for plane in (0..planes.len).step_by(depth) {
        for j in (0..inner.len).step_by(width) {
            for i in (0..outer.len).step_by(height) {
                let Ends { to, from } = ends.along(planes, plane).along(outer, i).along(inner, j);
                let lens =
                    [depth.min(planes.len - plane), height.min(outer.len - i), width.min(inner.len - j)];
                let area = lens[1] * lens[2];
                let staged =
                    if crossed { [area, 1, lens[1]] } else { [area, lens[2], 1] }.map(|by| by as isize);
                let axes = [planes, outer, inner];
                let mut inward =
                    [0, 1, 2].map(|k| Move { len: lens[k], to: staged[k] * a, from: axes[k].from });
                let outward = [0, 1, 2].map(|k| Move { len: lens[k], to: axes[k].to, from: staged[k] * b });
                if crossed {
                    inward.swap(1, 2);
                }
                let used = Move { len: EIGHT.max(lens[0] * area), to: b, from: a };
                // SAFETY: the caller's, and the piece fits the stage.
                unsafe {
                    move_planes(Ends { to: source, from }, joined(inward), a as usize);
                    change_runs(Ends { to: target, from: source }, [Move::ONCE, Move::ONCE, used]);
                    move_planes(Ends { to, from: target }, joined(outward), b as usize);
                }
            }
        }
    }
}

/// The same moves, with the innermost as long as it can be.
fn joined([planes, outer, inner]: [Move; 3]) -> [Move; 3] {
    match Move::joined([outer, inner]) {
        [Move { len: 1, .. }, inner] => {
            let [planes, inner] = Move::joined([planes, inner]);
            [Move::ONCE, planes, inner]
        }
        [outer, inner] => [planes, outer, inner],
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use crate::kernel::simd::vectorized;

    #[test]
    fn float16_is_converted_as_half_converts_it() {
        for first in (0..=u16::MAX).step_by(8) {
            let halves = std::array::from_fn(|index| f16::from_bits(first + index as u16));
            let floats = vectorized!(simd => super::from_halves(simd, halves));
            assert_eq!(floats.map(f32::to_bits), halves.map(|half| half.to_f32_const().to_bits()));
            for low in [0, 0xfff, 0x1000, 0x1001] {
                let floats = floats.map(|float| f32::from_bits(float.to_bits() | low));
                let halves = vectorized!(simd => super::to_halves(simd, floats));
                assert_eq!(
                    halves.map(f16::to_bits),
                    floats.map(|float| f16::from_f32_const(float).to_bits())
                );
            }
        }
    }

    #[test]
    fn bfloat16_is_rounded_as_half_rounds_it() {
        for bits in
            (0..1 << 16).flat_map(|high| [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| high << 16 | low))
        {
            assert_eq!(super::rounded(bits), half::bf16::from_f32(f32::from_bits(bits)).to_bits());
        }
    }
}
