//! Products of four lanes that lie apart: the plain loop, with a lane in each element of a vector.
//!
//! The forward pass needs no look at the factors. It watches the product itself, and rescales it before it can leave
//! the range of `f64`.

use fearless_simd::{f64x4, i64x4, prelude::*};

use super::{Adjoints, Kernels, Products, Watch, powers_of_two};
use crate::algebra::power_of_two;
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::has::{FACTORS, STATES};
use crate::kernel::specialize::specialized;
use crate::kernel::vector::Real;
use crate::kernel::walk::Walk;
use crate::kernel::{Apart, Lookahead, Tiles};

/// A running product is rescaled once it is further from 1 than this.
const DRIFT: f64 = power_of_two(200);

/// From there, so many factors of `f32` cannot take it out of the range of `f64`.
const STEPS_IN_RANGE: usize = 4;

/// A product that is scaled by 2 to this power or its negative is outside the range of `f32`, whatever its drift
/// (200) and three more factors (149 each) do. That range ends at 2^128, which leaves 5 to spare.
const OUT_OF_SIGHT: i64 = 780;

impl<T: Real> Kernels for Apart<T> {
    fn forward(products: &mut [Products], tiles: &Tiles<Self>, exclusive: bool, _: &mut Lookahead) {
        match (tiles.states, exclusive) {
            (None, _) => vectorized!(simd => multiply(simd, products, &tiles.only(FACTORS), false)),
            (_, false) => vectorized!(simd => multiply(simd, products, &tiles.only(FACTORS | STATES), false)),
            (_, true) => vectorized!(simd => multiply(simd, products, &tiles.only(FACTORS | STATES), true)),
        }
    }

    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, _: bool, _: &mut Lookahead) {
        specialized!(simd, tiles: FACTORS | ADDENDS | PREFIXES | GRADIENTS, FACTORS | ADDENDS
            => pull_back(simd, adjoints, tiles));
    }
}

#[inline(always)]
fn multiply<S: Simd, T: Real>(simd: S, products: &mut [Products], tiles: &Tiles<Apart<T>>, exclusive: bool) {
    let (walk, span) = (Walk::new(simd, tiles).in_step(), if T::HALVES == 2 { STEPS_IN_RANGE } else { 1 });
    for (group, products) in products.iter_mut().enumerate() {
        let mut y = Running::<S>::new::<T>(simd, products);
        // The state is the product of the factors of this span, which does not wait for `y`, and the last output.
        let [local, _] = walk.fold(
            group,
            [f64x4::splat(simd, 1.0), y.shown],
            #[inline(always)]
            |step, [local, before], here| {
                let [x, _] = here.factors.expect("a product has factors").get();
                let local = if step % span == 0 { x } else { local * x };
                let shown = if step % span == span - 1 {
                    y = y.times::<T>(local, products);
                    y.shown
                } else {
                    y.shown * local
                };
                if let Some(out) = here.states {
                    out.set([if exclusive { before } else { shown }; 2]);
                }
                [local, shown]
            },
        );
        if !tiles.steps.is_multiple_of(span) {
            y = y.times::<T>(local, products);
        }
        products.mantissas.set_quad([y.values; 2]);
    }
}

/// [`Products`] in vectors, but for their exponents.
#[derive(Clone, Copy)]
struct Running<S: Simd> {
    values: f64x4<S>,
    /// The exponents, as far as they can matter. Only `f64` needs the second factor.
    powers: [f64x4<S>; 2],
    /// Each value times its powers.
    shown: f64x4<S>,
    /// The magnitudes that each value may drift to. Zero has no floor, and infinity no ceiling.
    floor: f64x4<S>,
    ceiling: f64x4<S>,
}

impl<S: Simd> Running<S> {
    #[inline(always)]
    fn new<T: Real>(simd: S, products: &Products) -> Self {
        let ([values, _], exponents) =
            (products.mantissas.quad(simd), i64x4::from_slice(simd, &products.exponents[0][..4]));
        let first = if T::HALVES == 2 { exponents } else { exponents >> 1 };
        let powers = [powers_of_two(first, OUT_OF_SIGHT), powers_of_two(exponents - first, OUT_OF_SIGHT)];
        let (floor, ceiling) = (values.abs().min(1.0 / DRIFT), values.abs().max(DRIFT));
        Self { values, powers, shown: values, floor, ceiling }.with::<T>(values)
    }

    #[inline(always)]
    fn with<T: Real>(self, values: f64x4<S>) -> Self {
        let shown = values * self.powers[0];
        Self { values, shown: if T::HALVES == 2 { shown } else { shown * self.powers[1] }, ..self }
    }

    /// `products` holds the exponents.
    #[inline(always)]
    fn times<T: Real>(self, factors: f64x4<S>, products: &mut Products) -> Self {
        let values = self.values * factors;
        if (values.abs().simd_lt(self.floor) | values.abs().simd_gt(self.ceiling)).any_true() {
            rescale(products, self.values.to_array(), factors.to_array());
            return Self::new::<T>(factors.token(), products);
        }
        self.with::<T>(values)
    }
}

/// Multiplies `values` by `factors` without a range, and leaves the results in `products`.
#[cold]
#[inline(never)]
fn rescale(products: &mut Products, values: [f64; 4], factors: [f64; 4]) {
    for (lane, (value, factor)) in values.into_iter().zip(factors).enumerate() {
        products.mantissas[lane] = value;
        products.set(lane, products.get(lane) * factor.into());
    }
}

#[inline(always)]
fn pull_back<S: Simd, T: Real>(simd: S, adjoints: &mut [Adjoints], tiles: &Tiles<Apart<T>>) {
    let (walk, zero) = (Walk::new(simd, tiles), f64x4::splat(simd, 0.0));
    for (group, adjoints) in adjoints.iter_mut().enumerate() {
        let mut watch = Watch::<S, T, f64x4<S>, f64x4<S>>::new(simd);
        let [s, _] = walk.fold(
            group,
            adjoints.values.quad(simd),
            #[inline(always)]
            |_, [s, _], here| {
                let [x, _] = here.factors.expect("a product has factors").get();
                let g = if let Some(upstream) = here.addends { upstream.get()[0] } else { zero };
                if let (Some(prefixes), Some(out)) = (here.prefixes, here.gradients) {
                    let [y, _] = prefixes.get();
                    watch.prefix(y);
                    watch.gradient(y * s);
                    out.set([y * s; 2]);
                }
                watch.factors.include(x);
                watch.adjoints[0].include(s);
                [s.mul_add(x, g), zero]
            },
        );
        adjoints.doubts.add(watch.doubts(
            #[inline(always)]
            |lanes| lanes,
        ));
        adjoints.values.set_quad([s, zero]);
        adjoints.doubts.broken |= (!s.is_finite()).to_bitmask();
    }
}
