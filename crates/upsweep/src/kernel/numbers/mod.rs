//! Products of real numbers, in `f64`, behind range guards.

mod across;
mod along;
mod apart;

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::magnitudes::Magnitudes;
use super::vector::{Real, splat};
use super::{Carries, Layout, Lookahead, Numbers, Tiles};
use crate::algebra::{Scaled, power_of_two};
use crate::layout::Block;

/// The two passes, for one layout. Each takes the carry of every group across its tiles.
pub trait Kernels: Carries {
    /// `y[i] = y[i-1] * x[i]`
    fn forward(products: &mut [Products], tiles: &Tiles<Self>, exclusive: bool, ahead: &mut Lookahead);

    /// `grad[i] = y[i-1] * s[i]` and `s[i-1] = g[i-1] + s[i] * x[i]`
    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, exclusive: bool, ahead: &mut Lookahead);
}

/// A product with an exponent up to this stays in the range of `f64` across tame factors, so it can be kept whole.
const NEAR: i64 = 60;

/// The running products of one group of lanes. Each is a [`Scaled`], or else is whole, with an exponent of zero.
#[derive(Clone, Copy)]
pub struct Products {
    mantissas: Numbers,
    exponents: [[i64; 8]; 2],
}

impl Products {
    pub const ONE: Self = Self { mantissas: Numbers::splat(1.0), exponents: [[0; 8]; 2] };

    #[inline(always)]
    pub fn get(&self, lane: usize) -> Scaled {
        Scaled::new(self.mantissas[lane], self.exponents.as_flattened()[lane])
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, product: Scaled) {
        (self.mantissas[lane], self.exponents.as_flattened_mut()[lane]) = whole_if_near(product);
    }

    /// The rescue: the plain loop over some steps of one group, on numbers without a range.
    #[cold]
    #[inline(never)]
    fn multiply_scaled<L: Layout>(
        &mut self,
        tiles: &Tiles<L>,
        group: usize,
        steps: Range<usize>,
        exclusive: bool,
    ) {
        let (x, out) = (*tiles.factors().block(), tiles.states.map(|tile| *tile.block()));
        for step in steps {
            if tiles.marks(false).starts(step) {
                *self = Self::ONE;
            }
            for lane in 0..x.len(Block::LANE) {
                let (index, before) = ([group, step, 0, 0, 0, lane], self.get(lane));
                let after = before * x.get(index).into();
                self.set(lane, after);
                let shown = if exclusive { before } else { after };
                match (out, tiles.exponents) {
                    (Some(out), Some(exponents)) => {
                        out.set(index, exponents.take([group, step, lane], shown))
                    }
                    (Some(out), None) => out.set(index, shown.to_f64()),
                    _ => {}
                }
            }
        }
    }
}

#[inline(always)]
fn whole_if_near(Scaled { mantissa, exponent }: Scaled) -> (f64, i64) {
    if exponent.abs() <= NEAR { (mantissa * power_of_two(exponent), 0) } else { (mantissa, exponent) }
}

/// For exponents that are first clamped to `limit` and its negative. At -1023 the power is zero.
#[inline(always)]
fn powers_of_two<S: Simd, I, V>(exponents: I, limit: i64) -> V
where
    I: SimdInt<S, Element = i64>,
    V: SimdFloat<S, Element = f64, ByteVector = I::ByteVector>,
{
    ((exponents.max(-limit).min(limit) + 1023) << 52).bitcast()
}

/// An adjoint that is not below this can take a vector of factors that are not below [`FAINT_FACTOR`]
/// without underflow.
pub const FAINT_ADJOINT: f64 = power_of_two(-200);
const FAINT_FACTOR: f64 = power_of_two(-50);

/// The running adjoints of one group of lanes, and what there is to doubt about them.
#[derive(Clone, Copy, Default)]
pub struct Adjoints {
    pub values: Numbers,
    pub doubts: Doubts,
}

/// Three reasons to distrust a gradient, each with a bit for every lane.
#[derive(Clone, Copy, Default)]
pub struct Doubts {
    /// Something was not finite, or a prefix underflowed where its adjoint is large.
    pub broken: u64,
    /// An adjoint may have underflowed.
    pub faint: u64,
    /// Something might magnify that error.
    pub grows: u64,
}

impl Doubts {
    /// The lanes whose gradients cannot be trusted.
    pub fn lanes(self) -> u64 {
        self.broken | self.faint & self.grows
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.broken |= other.broken;
        self.faint |= other.faint;
        self.grows |= other.grows;
    }

    /// The doubts of any lane, all on the first.
    #[inline(always)]
    pub fn together(self) -> Self {
        Self {
            broken: (self.broken != 0).into(),
            faint: (self.faint != 0).into(),
            grows: (self.grows != 0).into(),
        }
    }
}

/// What a backward kernel on `T` has seen, in each element of its vectors: `W` for adjoints, and `V` for the rest.
struct Watch<S: Simd, T: Real, V = <T as Real>::Line<S>, W = f64x8<S>> {
    factors: Magnitudes<V>,
    adjoints: [Magnitudes<W>; 2],
    /// Here the least includes zero, which may be an underflow.
    prefixes: Magnitudes<V>,
    /// Zero, until a gradient is not finite.
    poison: V,
    types: PhantomData<(S, T)>,
}

impl<S: Simd, T: Real, V: SimdFloat<S, Element: Real>, W: SimdFloat<S, Element = f64>> Watch<S, T, V, W> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let (narrow, wide) = (Magnitudes::new(simd), Magnitudes::new(simd));
        Self {
            factors: narrow,
            adjoints: [wide; 2],
            prefixes: narrow,
            poison: splat(simd, 0.0),
            types: PhantomData,
        }
    }

    #[inline(always)]
    fn prefix(&mut self, prefix: V) {
        self.prefixes.least = prefix.abs().min(self.prefixes.least);
        self.prefixes.most = prefix.abs().max(self.prefixes.most);
    }

    #[inline(always)]
    fn gradient(&mut self, gradient: V) {
        self.poison = gradient.mul_add(splat::<S, V>(gradient.token(), 0.0), self.poison);
    }

    /// `merge` turns a bit for each element of a vector into a bit for each lane.
    #[inline(always)]
    fn doubts(&self, merge: impl Fn(u64) -> u64) -> Doubts {
        // A prefix that underflowed is off by one subnormal at most. Times an adjoint up to
        // `large`, that is still below the smallest normal number, which is allowed.
        let (large, number) = (0.5 / T::epsilon().into(), V::Element::from_f64);
        let [low, high] = self.adjoints;
        let s_large =
            merge(low.most.simd_gt(large).to_bitmask() | high.most.simd_gt(large).to_bitmask() << 8);
        let s_faint = low.least.simd_lt(FAINT_ADJOINT).to_bitmask()
            | high.least.simd_lt(FAINT_ADJOINT).to_bitmask() << 8;
        let y_lost = merge(self.prefixes.least.simd_lt(number(T::min_positive_value().into())).to_bitmask());
        // Each of N underflows is off by 2^-1075, so prefixes up to 2^12 leave room for N = 2^40.
        let grows = self.factors.most.simd_gt(number(1.0)) | self.prefixes.most.simd_gt(number(4096.0));
        Doubts {
            broken: merge(self.poison.is_nan().to_bitmask()) | y_lost & s_large,
            faint: merge(s_faint | self.factors.least.simd_lt(number(FAINT_FACTOR)).to_bitmask()),
            grows: merge(grows.to_bitmask()) | s_large,
        }
    }
}
