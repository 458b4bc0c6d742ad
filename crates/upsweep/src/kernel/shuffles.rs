//! Constant moves between the elements of vectors.

use fearless_simd::prelude::*;

/// Transposes the square of `size` numbers a side, up to eight, that starts `rows`. Its size, and their `parts`, are constants.
///
/// Most moves stay inside a half of a register, where they are cheapest.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdFloat<S>, const N: usize>(rows: &mut [V; N], size: usize, parts: usize) {
    swap_corners::<S, V, N, 1>(rows, size, parts);
    swap_corners::<S, V, N, 2>(rows, size, parts);
    swap_corners::<S, V, N, 4>(rows, size, parts);
}

/// In each block of twice so many numbers a side, swaps the upper right quarter with the lower left.
#[inline(always)]
fn swap_corners<S: Simd, V: SimdFloat<S>, const N: usize, const SIDE: usize>(
    rows: &mut [V; N],
    size: usize,
    parts: usize,
) {
    let width = SIDE * parts;
    let is_left = alternate_runs::<S, V>(rows[0].token(), width);
    for pair in 0..if SIDE < size { N.min(V::LEN / parts) / 2 } else { 0 } {
        let upper = pair / SIDE * 2 * SIDE + pair % SIDE;
        let (a, b) = (rows[upper], rows[upper + SIDE]);
        (rows[upper], rows[upper + SIDE]) =
            (is_left.select(a, exchanged(b, width)), is_left.select(exchanged(a, width), b));
    }
}

/// The vector that starts a constant number of elements into `first`, and runs on into `second`.
/// Picked one by one, they would be moved one by one.
#[inline(always)]
pub fn slid<S: Simd, V: SimdBase<S>>(first: V, second: V, by: usize) -> V {
    match by {
        0 => first,
        1 => first.slide::<1>(second),
        2 => first.slide::<2>(second),
        3 => first.slide::<3>(second),
        4 => first.slide::<4>(second),
        5 => first.slide::<5>(second),
        6 => first.slide::<6>(second),
        7 => first.slide::<7>(second),
        8 => first.slide::<8>(second),
        12 => first.slide::<12>(second),
        _ => unreachable!("no kernel slides so far"),
    }
}

/// Each run of a constant `width` of elements, in the place of its neighbour.
#[inline(always)]
pub fn exchanged<S: Simd, V: SimdFloat<S>>(vector: V, width: usize) -> V {
    let bytes = width * size_of::<V::Element>();
    if bytes < 16 {
        let source = |byte: usize| (byte ^ bytes) as u8 % 16;
        return vector.swizzle_dyn_within_blocks(V::ByteVector::from_fn(vector.token(), source));
    }
    let is_left = alternate_runs::<S, V>(vector.token(), width);
    is_left.select(slid(vector, vector, width), slid(vector, vector, V::LEN - width))
}

/// Selects the first of each two runs of `width` elements.
#[inline(always)]
pub fn alternate_runs<S: Simd, V: SimdBase<S>>(simd: S, width: usize) -> V::Mask {
    V::Mask::from_bitmask(simd, u64::MAX / ((1 << width) + 1))
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use fearless_simd::{f32x16, prelude::*};

    use crate::kernel::simd::vectorized;

    /// Only AVX-512 has kernels on vectors this long.
    #[test]
    fn runs_of_every_width_are_exchanged_in_a_whole_line() {
        for width in [1, 2, 4, 8] {
            let found = vectorized!(simd => super::exchanged(f32x16::from_fn(simd, |index| index as f32), width).to_array());
            assert_eq!(found, from_fn(|index| (index ^ width) as f32));
        }
    }
}
