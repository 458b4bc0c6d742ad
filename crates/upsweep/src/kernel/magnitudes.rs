//! The range guards of the kernels that regroup numbers.

use std::marker::PhantomData;

use fearless_simd::{f64x8, i32x16, prelude::*, u8x32, u8x64, u32x8, u32x16, u64x4, u64x8};

use super::vector::{Real, splat};

/// A vector of bytes, and the vectors of wider integers that are as long.
pub trait Widths<S: Simd>: SimdBase<S, Element = u8, ByteVector = Self> {
    type Words: SimdInt<S, Element = u32, ByteVector = Self>;
    type Longs: SimdInt<S, Element = u64, ByteVector = Self>;
}

impl<S: Simd> Widths<S> for u8x32<S> {
    type Words = u32x8<S>;
    type Longs = u64x4<S>;
}

impl<S: Simd> Widths<S> for u8x64<S> {
    type Words = u32x16<S>;
    type Longs = u64x8<S>;
}

/// The least magnitude that is not zero, and the greatest, of 1 and all that was included.
#[derive(Clone, Copy)]
pub struct Magnitudes<V> {
    /// Just below the least, and right only in its high 32 bits: enough to compare with a power of two.
    pub least: V,
    pub most: V,
}

impl<V> Magnitudes<V> {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        Self { least: splat(simd, 1.0), most: splat(simd, 1.0) }
    }

    #[inline(always)]
    pub fn include<S: Simd, B: Widths<S>>(&mut self, value: V)
    where
        V: SimdFloat<S, Element: Real, ByteVector = B>,
    {
        // Magnitudes are ordered as their bits are, and taking one away sends zero to the top.
        let magnitude = value.abs();
        let below: B::Words = match size_of::<V::Element>() {
            4 => magnitude.bitcast::<B::Words>() - 1,
            _ => (magnitude.bitcast::<B::Longs>() - 1).bitcast(),
        };
        self.least = below.min(self.least.bitcast::<B::Words>()).bitcast();
        self.most = magnitude.max(self.most);
    }

    /// Whether no element's are further from 1 than `ratio`.
    #[inline(always)]
    pub fn are_within<S: Simd>(self, ratio: f64) -> bool
    where
        V: SimdFloat<S, Element: Real>,
    {
        let (floor, ceiling): (V, V) =
            (splat(self.most.token(), 1.0 / ratio), splat(self.most.token(), ratio));
        (self.least.simd_ge(floor) & self.most.simd_le(ceiling)).all_true()
    }
}

impl<S: Simd> Magnitudes<f64x8<S>> {
    /// Instead of [`Self::include`], bounds every product of some of the factors. That costs more, and lets a few
    /// extreme factors pass. A NaN counts as a large one.
    #[inline(always)]
    pub fn compound(&mut self, factors: f64x8<S>) {
        let (magnitude, one) = (factors.abs(), f64x8::splat(factors.token(), 1.0));
        self.least *= (magnitude.simd_gt(0.0) & magnitude.simd_lt(one)).select(magnitude, one);
        self.most *= magnitude.simd_le(one).select(one, magnitude);
    }
}

/// The sum of `|log₂|` over the magnitudes that were included, but for zero and NaN. It bounds every product of
/// some of them. An infinite `f32` counts as 128, which bounds nothing.
#[derive(Clone, Copy)]
pub struct Octaves<S: Simd, T>(i32x16<S>, PhantomData<T>);

impl<S: Simd, T: Real> Octaves<S, T> {
    /// The sum is kept in 256ths, in the high 32 bits of each element.
    const FRACTION: u32 = 8;

    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self(i32x16::splat(simd, 0), PhantomData)
    }

    #[inline(always)]
    pub fn include(&mut self, line: T::Line<S>) {
        // The bits of a magnitude are its logarithm, drawn straight between the powers of two.
        let (magnitude, one) = (line.abs(), splat::<S, T::Line<S>>(line.token(), 1.0));
        let counted = magnitude.simd_gt(T::zero()).select(magnitude, one);
        let distance = (counted.bitcast::<i32x16<S>>() - one.bitcast::<i32x16<S>>()).abs();
        let octave = if T::HALVES == 2 { 23 } else { 20 };
        self.0 += distance >> (octave - Self::FRACTION);
    }

    /// Whether it is surely at most `limit`, for up to 256 numbers.
    #[inline(always)]
    pub fn are_within(self, limit: i64) -> bool {
        let sum = match T::HALVES {
            2 => self.0.reduce_sum().into(),
            _ => (self.0.bitcast::<u64x8<S>>() >> 32).reduce_sum() as i64,
        };
        // Straight lines and rounding lose up to 0.094 of each term. A subnormal `f32` counts from 126, but is up to 149.
        let (lost, counted, actual) = (24, 126, 149);
        sum <= ((limit - lost) * counted / actual) << Self::FRACTION
    }
}
