//! Moves planes of elements to and from half precision.

use std::slice::{from_raw_parts, from_raw_parts_mut};

#[cfg(target_arch = "x86_64")]
use fearless_simd::Level;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::moves::{Ends, Move};
use super::simd::{level, vectorized};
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
            (DType::Float16, _) => convert(ends, planes, to_halves),
            (_, DType::Float16) => convert(ends, planes, from_halves),
            (DType::BFloat16, _) => convert(ends, planes, |from, to| each(from, to, rounded)),
            _ => convert(ends, planes, |from, to| each(from, to, |bits: u16| u32::from(bits) << 16)),
        }
    }
}

/// `half` makes a call for every eight numbers, which takes four times as long as the instruction alone.
fn to_halves(from: &[f32], to: &mut [f16]) {
    let done = match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: those levels have F16C.
        Level::Avx2(_) | Level::Avx512(_) => unsafe { f16c::to_halves(from, to) },
        _ => 0,
    };
    to[done..].convert_from_f32_slice(&from[done..]);
}

fn from_halves(from: &[f16], to: &mut [f32]) {
    let done = match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: those levels have F16C.
        Level::Avx2(_) | Level::Avx512(_) => unsafe { f16c::from_halves(from, to) },
        _ => 0,
    };
    from[done..].convert_to_f32_slice(&mut to[done..]);
}

/// Each converts all whole eights, and returns how many numbers those are.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::*;

    use half::f16;

    #[target_feature(enable = "f16c")]
    pub fn to_halves(from: &[f32], to: &mut [f16]) -> usize {
        for (from, to) in from.as_chunks::<8>().0.iter().zip(to.as_chunks_mut::<8>().0) {
            // SAFETY: each chunk is one vector.
            unsafe {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from.as_ptr()));
                _mm_storeu_si128(to.as_mut_ptr().cast(), halves);
            }
        }
        from.len() / 8 * 8
    }

    #[target_feature(enable = "f16c")]
    pub fn from_halves(from: &[f16], to: &mut [f32]) -> usize {
        for (from, to) in from.as_chunks::<8>().0.iter().zip(to.as_chunks_mut::<8>().0) {
            // SAFETY: each chunk is one vector.
            unsafe {
                _mm256_storeu_ps(to.as_mut_ptr(), _mm256_cvtph_ps(_mm_loadu_si128(from.as_ptr().cast())))
            };
        }
        from.len() / 8 * 8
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
    // A piece is as many whole lines wide as fill the stage.
    let width = inner.len.min((STAGE / outer.len / 16).max(1) * 16);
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
                let (inward, outward) = (Move::joined(inward), Move::joined(outward));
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
    use half::f16;

    #[test]
    fn float16_is_converted_as_half_converts_it() {
        let halves: Vec<_> = (3..=u16::MAX).map(f16::from_bits).collect();
        let mut floats = vec![0.0; halves.len()];
        super::from_halves(&halves, &mut floats);
        assert!(
            halves.iter().zip(&floats).all(|(half, float)| half.to_f32_const().to_bits() == float.to_bits())
        );
        for low in [0, 0xfff, 0x1000, 0x1001] {
            let floats: Vec<_> = floats.iter().map(|float| f32::from_bits(float.to_bits() | low)).collect();
            let mut halves = halves.clone();
            super::to_halves(&floats, &mut halves);
            assert!(
                halves
                    .iter()
                    .zip(floats)
                    .all(|(half, float)| half.to_bits() == f16::from_f32_const(float).to_bits())
            );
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
