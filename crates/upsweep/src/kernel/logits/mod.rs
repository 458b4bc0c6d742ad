//! Sums of exponentials: their logarithm, the entropy of their terms, and the gradients of both.

mod across;
pub mod adjoint;
mod along;

pub use along::mass_of;
use fearless_simd::{f64x8, prelude::*};

use super::elementary::{Exp, gap};
use super::vector::{Real, splat};
use super::{Carries, Lookahead, Numbers, Tile, Tiles};
use crate::algebra::Mass;

/// What a sweep writes into `states`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    LogSum,
    Entropy,
    /// What each logit has of the sum so far, or with the sign bit what the earlier ones have, if that is less.
    /// `gradients` gets the derivative of the entropy so far in the log-odds of that share.
    Shares,
}

/// The passes, for one layout.
pub trait Kernels: Carries {
    /// Takes in the logits, which are the addends.
    fn sweep(
        masses: &mut [Masses],
        tiles: &Tiles<Self>,
        shown: Shown,
        exclusive: bool,
        ahead: &mut Lookahead,
    );

    /// Writes each entropy into a tile of one step.
    fn entropies(masses: &[Masses], to: &Tile<Self>);

    /// Writes the gradient of each entropy in some of its logits, which are the `prefixes`.
    fn gradients(masses: &[Masses], tiles: &Tiles<Self>, ahead: &mut Lookahead);
}

/// The [`Mass`] of each lane of one group.
#[derive(Clone, Copy)]
pub struct Masses {
    pub max: Numbers,
    rest: Numbers,
    spread: Numbers,
    /// The gradient of the entropy.
    pub upstream: Numbers,
}

impl Masses {
    pub const EMPTY: Self = Self {
        max: Numbers::splat(Mass::EMPTY.max),
        rest: Numbers::splat(0.0),
        spread: Numbers::splat(0.0),
        upstream: Numbers::splat(0.0),
    };

    #[inline(always)]
    pub fn get(&self, lane: usize) -> Mass {
        Mass { max: self.max[lane], rest: self.rest[lane], spread: self.spread[lane] }
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, mass: Mass) {
        (self.max[lane], self.rest[lane], self.spread[lane]) = (mass.max, mass.rest, mass.spread);
    }
}

/// Lines whose weights are summed apart from the others', so that no sum rounds too often.
const SUMMED: usize = 32;

/// The sums of a [`Mass`] in each element of a vector, for a maximum that is known. Weights are [lifted](Exp::lifted).
#[derive(Clone, Copy)]
struct Sums<V> {
    ties: V,
    weights: V,
    spreads: V,
}

impl<V> Sums<V> {
    #[inline(always)]
    fn new<S: Simd>(simd: S) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        Self { ties: splat(simd, 0.0), weights: splat(simd, 0.0), spreads: splat(simd, 0.0) }
    }

    #[inline(always)]
    fn plus<S: Simd>(self, other: Self) -> Self
    where
        V: SimdFloat<S>,
    {
        Self {
            ties: self.ties + other.ties,
            weights: self.weights + other.weights,
            spreads: self.spreads + other.spreads,
        }
    }

    /// If `max` may be one of the logits' `OWN`, it may be infinite, and those that equal it are only counted, so that
    /// their ones round nothing else away.
    #[inline(always)]
    fn include<S: Simd, const OWN: bool>(&mut self, max: V, logits: V)
    where
        V: SimdFloat<S, Element: Real>,
    {
        let (zero, one): (V, V) = (splat(max.token(), 0.0), splat(max.token(), 1.0));
        let exp = Exp::falling(if OWN { gap(max, logits) } else { max - logits });
        let mut weight = exp.lifted();
        if OWN {
            let is_tie = exp.gap.simd_eq(zero);
            (self.ties, weight) = (self.ties + is_tie.select(one, zero), is_tie.select(zero, weight));
        }
        (self.weights, self.spreads) = (self.weights + weight, weight.mul_add(exp.gap, self.spreads));
    }
}

/// What the gradient of an entropy needs to know of all its logits.
#[derive(Clone, Copy)]
struct Slope<V> {
    max: V,
    mean_gap: V,
    /// The upstream gradient over the sum of the weights.
    scale: V,
}

impl<V> Slope<V> {
    /// `-p (log p + H)`, which is `p (gap - mean gap)`. If `PLAIN`, all three are finite and the scale is not zero.
    #[inline(always)]
    fn at<S: Simd, const PLAIN: bool>(self, logits: V) -> V
    where
        V: SimdFloat<S, Element: Real>,
    {
        let exp = Exp::falling(if PLAIN { self.max - logits } else { gap(self.max, logits) });
        let (slope, zero) = (
            exp.value() * ((exp.gap - self.mean_gap) * self.scale),
            V::splat(logits.token(), num_traits::zero()),
        );
        if PLAIN {
            slope
        } else {
            (self.scale.simd_eq(zero) | logits.simd_eq(splat::<S, V>(logits.token(), f64::NEG_INFINITY)))
                .select(zero, slope)
        }
    }
}

/// The upstream gradient over the sum of the weights. One of zero stays zero, even against NaN.
#[inline(always)]
fn scales<S: Simd>(upstream: f64x8<S>, rest: f64x8<S>) -> f64x8<S> {
    let zero = f64x8::splat(upstream.token(), 0.0);
    upstream.simd_eq(zero).select(zero, upstream / (rest + 1.0))
}
