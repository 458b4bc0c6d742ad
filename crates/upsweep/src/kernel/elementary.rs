//! The exponential and the logarithm on vectors, for the arguments that a softmax has.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use fearless_simd::prelude::*;

use super::vector::{Real, splat};
use crate::algebra::power_of_two;

/// [`Exp::lifted`] is this power of two too large, so that no weight that matters is subnormal.
const LIFT: i64 = 56;
pub const UNLIFT: f64 = power_of_two(-LIFT);

/// The high part of ln 2, whose product with any exponent is exact, and the rest.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

const fn fraction_bits<T>() -> u32 {
    if size_of::<T>() == 8 { f64::MANTISSA_DIGITS - 1 } else { f32::MANTISSA_DIGITS - 1 }
}

/// `exp(-gap) = scale · (1 + excess) · UNLIFT`. Kept apart, the excess of a small gap is not rounded against 1.
#[derive(Clone, Copy)]
pub struct Exp<V> {
    /// The gap, but no more than where the scale reaches zero, so that their product is not NaN.
    pub gap: V,
    pub scale: V,
    pub excess: V,
}

impl<V> Exp<V> {
    /// For a `gap` from zero to infinity, or NaN.
    #[inline(always)]
    pub fn falling<S: Simd>(gap: V) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        let (simd, bits) = (gap.token(), fraction_bits::<V::Element>());
        let field = (i64::from(<V::Element as Real>::MAX_EXP) - 1 + LIFT) as f64;
        let widest: V = splat(simd, field * LN_2);
        let gap = gap.simd_gt(widest).select(widest, gap);

        // Adding this rounds to an integer, and leaves the scale's exponent field in the low bits.
        let shifter: V = splat(simd, 1.5 * power_of_two(bits.into()) + field);
        let shifted = gap.mul_add(splat::<S, V>(simd, -LOG2_E), shifter);
        let power = shifted - shifter;
        let reduced = power.mul_add(splat::<S, V>(simd, -LN_2_HIGH), -gap);
        let reduced = power.mul_add(splat::<S, V>(simd, -LN_2_LOW), reduced);

        // The terms of the series are paired, which halves its chain.
        let (pairs, square) = (if bits > 23 { 6 } else { 3 }, reduced * reduced);
        let mut series: V = splat(simd, 0.0);
        for pair in (1..=pairs).rev() {
            let [even, odd] = [INVERSE_FACTORIALS[2 * pair], INVERSE_FACTORIALS[2 * pair + 1]];
            let both = reduced.mul_add(splat::<S, V>(simd, odd), splat::<S, V>(simd, even));
            series = if pair == pairs { both } else { series.mul_add(square, both) };
        }
        Self { gap, scale: V::from_bits(shifted.to_bits() << bits), excess: series.mul_add(square, reduced) }
    }

    #[inline(always)]
    pub fn lifted<S: Simd>(self) -> V
    where
        V: SimdFloat<S, Element: Real>,
    {
        self.scale.mul_add(self.excess, self.scale)
    }

    #[inline(always)]
    pub fn value<S: Simd>(self) -> V
    where
        V: SimdFloat<S, Element: Real>,
    {
        self.lifted() * splat::<S, V>(self.gap.token(), UNLIFT)
    }
}

const INVERSE_FACTORIALS: [f64; 14] = {
    let (mut all, mut n) = ([1.0; 14], 2);
    while n < all.len() {
        all[n] = all[n - 1] / n as f64;
        n += 1;
    }
    all
};

/// `max - logit`, where equal infinities have no gap, and a masked logit an infinite one.
#[inline(always)]
pub fn gap<S: Simd, V: SimdFloat<S, Element: Real>>(max: V, logit: V) -> V {
    let simd = max.token();
    let gap = logit.simd_eq(max).select(splat(simd, 0.0), max - logit);
    logit.simd_eq(splat::<S, V>(simd, f64::NEG_INFINITY)).select(splat(simd, f64::INFINITY), gap)
}

/// `ln(1 + x)` for a finite `x` from zero up, or NaN.
#[inline(always)]
pub fn ln_1p<S: Simd, V: SimdFloat<S, Element: Real>>(x: V) -> V {
    let (simd, bits) = (x.token(), fraction_bits::<V::Element>());
    let (one, shifter): (V, V) = (splat(simd, 1.0), splat(simd, power_of_two(bits.into())));
    // `1 + x` is a power of two times `1 + near`, which is within a ratio of √2 of 1.
    let whole = (x + one).to_bits();
    let exponent = (whole - splat::<S, V>(simd, FRAC_1_SQRT_2).to_bits()) >> bits;
    let is_far = x.simd_gt(splat::<S, V>(simd, SQRT_2 - 1.0));
    let near = is_far.select(V::from_bits(whole - (exponent << bits)) - one, x);
    let power = is_far.select(V::from_bits(exponent | shifter.to_bits()) - shifter, splat(simd, 0.0));

    // The series of `2 artanh(ratio)`.
    let ratio = near / (near + splat::<S, V>(simd, 2.0));
    let (square, terms) = (ratio * ratio, if bits > 23 { 10 } else { 4 });
    let mut series: V = splat(simd, 2.0 / f64::from(2 * terms + 1));
    for term in (0..terms).rev() {
        series = series.mul_add(square, splat::<S, V>(simd, 2.0 / f64::from(2 * term + 1)));
    }
    power.mul_add(splat::<S, V>(simd, LN_2), series * ratio)
}
