//! Products of numbers that are contiguous in time, 16 steps at once.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::{Adjoints, Kernels, Products, Watch};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::pairs::{LOCKSTEP, Maps, Pairs, SPAN, Span, Steps, WHOLE, for_each_line};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::Real;
use crate::kernel::views::Runs;
use crate::kernel::{Along, Exponents, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// Factors are tame if they are zero, or so near 1 that those in lockstep multiply to within
/// 2 to this power or its negative.
const REACH: usize = 960;

/// A product with an exponent up to this stays in the range of `f64` across tame factors.
const NEAR: i64 = 60;

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    fn forward(products: &mut [Products], tiles: &Tiles<Self>, exclusive: bool, _: &mut Lookahead) {
        match tiles.keep {
            _ if tiles.exponents.is_some() => {
                vectorized!(simd => Pairs(simd).forward::<T, false, true>(products, tiles, exclusive))
            }
            Some(_) => vectorized!(simd => Pairs(simd).forward::<T, true, false>(products, tiles, exclusive)),
            None if tiles.states.is_none() => {
                vectorized!(simd => Pairs(simd).forward::<T, false, false>(products, &Tiles { states: None, ..*tiles }, false))
            }
            None if exclusive => {
                vectorized!(simd => Pairs(simd).forward::<T, false, false>(products, tiles, true))
            }
            None => vectorized!(simd => Pairs(simd).forward::<T, false, false>(products, tiles, false)),
        }
    }

    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, exclusive: bool, _: &mut Lookahead) {
        vectorized!(simd => Pairs(simd).backward(adjoints, tiles, exclusive));
    }

    fn load(adjoints: &mut [Adjoints], from: &Tile<Self>) {
        for (group, adjoints) in adjoints.iter_mut().enumerate() {
            adjoints.values[0][0] = from.block().get([group, 0, 0, 0, 0, 0]);
        }
    }

    fn store(adjoints: &[Adjoints], to: &Tile<Self>) {
        for (group, adjoints) in adjoints.iter().enumerate() {
            to.block().set([group, 0, 0, 0, 0, 0], adjoints.values[0][0]);
        }
    }
}

#[expect(clippy::needless_range_loop, reason = "each loop is one instruction of every span")]
impl<S: Simd, const REVERSE: bool> Pairs<S, REVERSE> {
    #[inline(always)]
    fn forward<T: Real, const RESTARTS: bool, const SCALED: bool>(
        self,
        products: &mut [Products],
        tiles: &Tiles<Along<T, REVERSE>>,
        exclusive: bool,
    ) {
        let steps = tiles.steps;
        for group in self.in_memory_order(products.len()) {
            let (products, runs) = (&mut products[group], tiles.runs(group));
            let runs = (runs, tiles.exponents.filter(|_| SCALED).map(|exponents| (exponents, group)));
            let (mut y, mut start) = (products.get(0), 0);
            while start < steps {
                let len = (steps - start).min(WHOLE);
                // The usual call has a constant length.
                let done = match len {
                    WHOLE => self.multiply::<T, RESTARTS, LOCKSTEP>(&mut y, runs, (start, WHOLE), exclusive),
                    _ if RESTARTS || len <= SPAN => false,
                    _ => self.multiply::<T, RESTARTS, LOCKSTEP>(&mut y, runs, (start, len), exclusive),
                };
                let end = start + len;
                start = if done { end } else { start };
                while start < end {
                    let len = (end - start).min(SPAN);
                    if !self.multiply::<T, RESTARTS, 1>(&mut y, runs, (start, len), exclusive) {
                        products.set(0, y);
                        products.multiply_scaled(tiles, group, start..start + len, exclusive);
                        y = products.get(0);
                    }
                    start += len;
                }
            }
            products.set(0, y);
        }
    }

    /// Crosses up to `N` spans, or returns false, with nothing written, if that might leave the range.
    #[inline(always)]
    fn multiply<T: Real, const RESTARTS: bool, const N: usize>(
        self,
        y: &mut Scaled,
        (runs, exponents): (Runs<T, REVERSE>, Option<(Exponents, usize)>),
        steps: Steps,
        exclusive: bool,
    ) -> bool {
        let zero = self.splat(0.0);
        let (factors, mut range) =
            (runs.factors().load::<S, N>(self.0, steps, T::one()), Magnitudes::new(self.0));
        for_each_line::<S, T, N>(
            factors,
            #[inline(always)]
            |line| range.include(line),
        );
        let (mut x, mut own) = (self.split::<T, N>(factors), [(zero, zero); N]);
        // The first step of a sequence drops the state, and adds its factor instead.
        if let (true, Some(keep)) = (RESTARTS, runs.keep) {
            let starts = self.zeros::<T, N>(keep.load(self.0, steps, T::one()));
            for k in 0..N {
                let (first, second) = starts[k];
                own[k] = (first.select(x[k].0, zero), second.select(x[k].1, zero));
                x[k] = (first.select(zero, x[k].0), second.select(zero, x[k].1));
            }
        }
        if !range.are_within(power_of_two((REACH / (N * SPAN)) as i64)) {
            return false;
        }

        // What does not fit beside the factors is multiplied in last.
        let apart = if y.exponent.abs() <= NEAR { 0 } else { y.exponent };
        let mut total = self.splat(y.mantissa * power_of_two(y.exponent - apart));
        let (maps, mut outputs, mut later) = (self.compose(x, own), [(zero, zero); N], zero);
        if RESTARTS && apart == 0 {
            std::mem::swap(&mut total, &mut later);
        } else {
            outputs = self.products(&mut total, &maps, x, exclusive);
            if let Some((exponents, group)) = exponents {
                for k in 0..N {
                    outputs[k] = self.take_exponents(outputs[k], apart, (exponents, group), steps, k);
                }
            } else if apart != 0 && runs.states.is_some() {
                // Two factors reach any exponent that can matter, and the first leaves the range
                // only if both do.
                let half = (apart / 2).clamp(-1023, 1023);
                let rest = self.splat(power_of_two((apart - half).clamp(-1023, 1023)));
                let half = self.splat(power_of_two(half));
                for k in 0..N {
                    outputs[k] = (outputs[k].0 * half * rest, outputs[k].1 * half * rest);
                }
            }
        }
        if RESTARTS {
            let sums = self.states(&mut later, &maps, (x, own), exclusive);
            for k in 0..N {
                outputs[k] = (outputs[k].0 + sums[k].0, outputs[k].1 + sums[k].1);
            }
            // Zero does not drop an infinity or NaN.
            if !(total[0] + later[0]).is_finite() {
                return false;
            }
        }

        if let Some(out) = runs.states {
            let spans = self.join::<T, N>(outputs);
            out.store::<S, N>(
                steps,
                if RESTARTS && exclusive { runs.restarted(self.0, steps, spans, T::one()) } else { spans },
            );
        }
        let (value, exponent) = if later[0] == 0.0 { (total[0], apart) } else { (later[0], 0) };
        *y = Scaled::new(value, exponent);
        true
    }

    /// Writes the exponents of the `k`th span of `steps`, whose products lack `apart`. Returns the mantissas.
    #[inline(always)]
    fn take_exponents(
        self,
        (first, second): Span<S>,
        apart: i64,
        (exponents, group): (Exponents, usize),
        (start, len): Steps,
        k: usize,
    ) -> Span<S> {
        let apart = i64x8::splat(self.0, apart);
        let (first, second) = (exponents.split(first, apart), exponents.split(second, apart));
        let (low, high) = if REVERSE { second.1.interleave(first.1) } else { first.1.interleave(second.1) };
        // A span that falls lies at the start of its vectors all the same.
        let len = len.saturating_sub(k * SPAN).min(SPAN);
        exponents.store([group, start + k * SPAN, 0], (Block::STEP, REVERSE), len, [low, high]);
        (first.0, second.0)
    }

    /// Takes `total` across the spans of `maps`, as `states` would with no addends.
    #[inline(always)]
    fn products<const N: usize>(
        self,
        total: &mut f64x8<S>,
        maps: &Maps<S, N>,
        x: [Span<S>; N],
        exclusive: bool,
    ) -> [Span<S>; N] {
        let mut products = x;
        for k in 0..N {
            let after = maps.scale[k] * *total;
            let before = self.delay(1, after, *total);
            products[k] = if exclusive { (before, before * x[k].0) } else { (before * x[k].0, after) };
            *total *= self.last(maps.scale[k]);
        }
        products
    }

    #[inline(always)]
    fn backward<T: Real>(self, adjoints: &mut [Adjoints], tiles: &Tiles<Along<T, REVERSE>>, exclusive: bool) {
        let steps = tiles.steps;
        for group in self.in_memory_order(adjoints.len()) {
            let (adjoints, runs) = (&mut adjoints[group], tiles.runs(group));
            let (mut s, mut watch) = (self.splat(adjoints.values[0][0]), Watch::<S, T>::new(self.0));
            for whole in 0..steps / WHOLE {
                self.pull_back::<T, LOCKSTEP>(&mut s, &mut watch, runs, (whole * WHOLE, WHOLE), exclusive);
            }
            let rest = (steps - steps % WHOLE, steps % WHOLE);
            match rest.1 {
                0 => {}
                1..=SPAN => self.pull_back::<T, 1>(&mut s, &mut watch, runs, rest, exclusive),
                _ => self.pull_back::<T, LOCKSTEP>(&mut s, &mut watch, runs, rest, exclusive),
            }
            let s = s[0];
            adjoints.values[0][0] = s;
            adjoints.doubts.add(watch.doubts(
                #[inline(always)]
                |elements| (elements != 0).into(),
            ));
            adjoints.doubts.broken |= u64::from(!s.is_finite());
        }
    }

    /// Crosses up to `N` spans.
    #[inline(always)]
    fn pull_back<T: Real, const N: usize>(
        self,
        s: &mut f64x8<S>,
        watch: &mut Watch<S, T>,
        runs: Runs<T, REVERSE>,
        steps: Steps,
        exclusive: bool,
    ) {
        let (x, g) = runs.maps::<S, N>(
            self,
            steps,
            exclusive,
            #[inline(always)]
            |line| watch.factors.include(line),
        );
        let adjoints = self.states(s, &self.compose(x, g), (x, g), true);
        for k in 0..N {
            watch.adjoints[0].include(adjoints[k].0);
            watch.adjoints[1].include(adjoints[k].1);
        }
        let Some(out) = runs.gradients else { return };
        let y = runs.prefixes::<S, N>(self.0, steps, T::one());
        let gradients = self.times::<T, N>(y, adjoints);
        for k in 0..N {
            for line in 0..SPAN / T::LANES {
                watch.gradient(y[k][line], gradients[k][line]);
            }
        }
        out.store::<S, N>(steps, gradients);
    }
}
