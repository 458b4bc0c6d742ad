//! Complex numbers whose parts lie side by side in a vector.

use fearless_simd::prelude::*;

use super::shuffles::exchanged;
use super::vector::Real;

/// Which factor of a complex product is conjugated.
#[derive(Clone, Copy)]
pub enum Conjugate {
    Neither,
    Left,
    Right,
}

impl Conjugate {
    /// A complex product, from those with the real and with the imaginary part of the left factor.
    #[inline(always)]
    pub fn join<S: Simd, V: SimdFloat<S, Element: Real>>(self, real: V, imaginary: V) -> V {
        let (crossed, signs) = (swapped(imaginary), signs::<S, V>(real.token()));
        match self {
            Self::Neither => crossed.mul_add(-signs, real),
            Self::Left => crossed.mul_add(signs, real),
            Self::Right => real.mul_add(signs, crossed),
        }
    }
}

#[inline(always)]
pub fn conjugated<S: Simd, V: SimdFloat<S, Element: Real>>(numbers: V) -> V {
    numbers * signs::<S, V>(numbers.token())
}

#[inline(always)]
pub fn swapped<S: Simd, V: SimdFloat<S, Element: Real>>(numbers: V) -> V {
    exchanged(numbers, 1)
}

/// One part of each number, twice.
#[inline(always)]
pub fn picked<S: Simd, V: SimdFloat<S, Element: Real>>(numbers: V, part: usize) -> V {
    let size = size_of::<V::Element>();
    let source = |byte: usize| (byte / (2 * size) * 2 * size + part * size + byte % size) as u8 % 16;
    numbers.swizzle_dyn_within_blocks(V::ByteVector::from_fn(numbers.token(), source))
}

/// 1 for each real part, and -1 for each imaginary one.
#[inline(always)]
fn signs<S: Simd, V: SimdFloat<S, Element: Real>>(simd: S) -> V {
    V::from_fn(
        simd,
        #[inline(always)]
        |index| Real::from_f64(if index % 2 == 0 { 1.0 } else { -1.0 }),
    )
}
