//! Whether a line is computed in `f64`, or in its own type.

use fearless_simd::{f64x8, prelude::*, u8x64};

use crate::kernel::vector::Real;

/// What a line is computed as.
pub trait Precision<S: Simd, T: Real>: Copy {
    type Vector: SimdFloat<S, Element: Real, ByteVector = u8x64<S>>;
    /// How many of the two vectors are used.
    const VECTORS: usize;

    fn unpack(line: T::Line<S>) -> [Self::Vector; 2];
    fn pack(vectors: [Self::Vector; 2]) -> T::Line<S>;
    fn from_f64(halves: [f64x8<S>; 2]) -> [Self::Vector; 2];
    fn to_f64(vectors: [Self::Vector; 2]) -> [f64x8<S>; 2];
}

#[derive(Clone, Copy)]
pub struct Wide;

impl<S: Simd, T: Real> Precision<S, T> for Wide {
    type Vector = f64x8<S>;
    const VECTORS: usize = T::HALVES;

    #[inline(always)]
    fn unpack(line: T::Line<S>) -> [f64x8<S>; 2] {
        T::widen(line)
    }

    #[inline(always)]
    fn pack(vectors: [f64x8<S>; 2]) -> T::Line<S> {
        T::narrow(vectors)
    }

    #[inline(always)]
    fn from_f64(halves: [f64x8<S>; 2]) -> [f64x8<S>; 2] {
        halves
    }

    #[inline(always)]
    fn to_f64(vectors: [f64x8<S>; 2]) -> [f64x8<S>; 2] {
        vectors
    }
}

#[derive(Clone, Copy)]
pub struct Narrow;

impl<S: Simd, T: Real> Precision<S, T> for Narrow {
    type Vector = T::Line<S>;
    const VECTORS: usize = 1;

    #[inline(always)]
    fn unpack(line: T::Line<S>) -> [T::Line<S>; 2] {
        [line; 2]
    }

    #[inline(always)]
    fn pack([line, _]: [T::Line<S>; 2]) -> T::Line<S> {
        line
    }

    #[inline(always)]
    fn from_f64(halves: [f64x8<S>; 2]) -> [T::Line<S>; 2] {
        [T::narrow(halves); 2]
    }

    #[inline(always)]
    fn to_f64([line, _]: [T::Line<S>; 2]) -> [f64x8<S>; 2] {
        T::widen(line)
    }
}
