//! Products of numbers that are contiguous in time, eight steps at once.

use std::ops::Range;

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::{Adjoints, Kernels, NEAR, Products, Watch, whole_if_near};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::doubling::{Doubling, Maps};
use crate::kernel::magnitudes::Octaves;
use crate::kernel::runs::{Place, Run, Runs, SPAN, SpanLines, with_time};
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Along, Exponents, Lookahead, Tiles};
use crate::layout::Block;

/// The factors of a span are tame if any of them multiply to zero, or to within 2 to this power or its negative.
const REACH: i64 = 960;

/// A span that is not tame is taken again in quarters, down to this length.
const SHORTEST_SPAN: usize = 16;

/// A product as a `value` that is zero or near 1, and an exponent that is kept `apart`.
#[derive(Clone, Copy)]
struct Carry {
    value: f64,
    apart: i64,
    /// Two factors reach any exponent that can matter, and the first leaves the range only if both do.
    /// Below the normal range they are zero.
    powers: [f64; 2],
}

impl Carry {
    #[inline(always)]
    fn new(y: Scaled) -> Self {
        let (value, apart) = whole_if_near(y);
        let half = (apart / 2).clamp(-1023, 1023);
        Self { value, apart, powers: [power_of_two(half), power_of_two((apart - half).clamp(-1023, 1023))] }
    }

    #[inline(always)]
    fn with(self, value: f64) -> Self {
        match (power_of_two(-NEAR)..power_of_two(NEAR)).contains(&value.abs()) {
            true => Self { value, ..self },
            false => Self::new(Scaled::new(value, self.apart)),
        }
    }

    #[inline(always)]
    fn scaled(self) -> Scaled {
        Scaled::new(self.value, self.apart)
    }
}

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    fn forward(products: &mut [Products], tiles: &Tiles<Self>, exclusive: bool, _: &mut Lookahead) {
        match tiles.keep {
            _ if tiles.exponents.is_some() => {
                vectorized!(simd => multiply::<_, T, REVERSE, false, true>(simd, products, tiles, exclusive))
            }
            Some(_) => {
                vectorized!(simd => multiply::<_, T, REVERSE, true, false>(simd, products, tiles, exclusive))
            }
            None => {
                vectorized!(simd => multiply::<_, T, REVERSE, false, false>(simd, products, tiles, exclusive))
            }
        }
    }

    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, exclusive: bool, _: &mut Lookahead) {
        specialized!(simd, tiles: FACTORS | ADDENDS | PREFIXES | GRADIENTS, FACTORS | ADDENDS
            => pull_back(simd, adjoints, tiles, exclusive));
    }
}

#[inline(always)]
fn multiply<S: Simd, T: Real, const REVERSE: bool, const RESTARTS: bool, const SCALED: bool>(
    simd: S,
    products: &mut [Products],
    tiles: &Tiles<Along<T, REVERSE>>,
    exclusive: bool,
) {
    let mut lines = [splat(simd, 0.0); _];
    for group in with_time::<REVERSE>(tiles.groups) {
        let (products, runs) = (&mut products[group], tiles.runs(group));
        let lane = Lane::<S, T, REVERSE> {
            simd,
            runs: Runs {
                factors: Some(runs.factors.expect("a product has factors")),
                keep: runs.keep.filter(|_| RESTARTS),
                ..runs
            },
            exponents: tiles.exponents.filter(|_| SCALED).map(|exponents| (exponents, group)),
            exclusive,
        };
        let (mut y, mut start, mut longest) = (Carry::new(products.get(0)), 0, SPAN);
        while start < tiles.steps {
            let span = start..tiles.steps.min(start + longest);
            match lane.multiply::<RESTARTS>(y, &span, &mut lines) {
                Some(after) => (y, start) = (after, span.end),
                None if longest > SHORTEST_SPAN => {
                    longest /= 4;
                    continue;
                }
                None => {
                    products.set(0, y.scaled());
                    products.multiply_scaled(tiles, group, span.clone(), exclusive);
                    (y, start) = (Carry::new(products.get(0)), span.end);
                }
            }
            if start.is_multiple_of(SPAN) {
                longest = SPAN.min(4 * longest);
            }
        }
        products.set(0, y.scaled());
    }
}

#[derive(Clone, Copy)]
struct Lane<'a, S, T, const REVERSE: bool> {
    simd: S,
    runs: Runs<'a, T, REVERSE>,
    /// Those of a scaled product, and the lane's group in them.
    exponents: Option<(Exponents<'a>, usize)>,
    exclusive: bool,
}

impl<S: Simd, T: Real, const REVERSE: bool> Lane<'_, S, T, REVERSE> {
    /// Takes `y` across a span. Returns nothing, with nothing written, if that might leave the range.
    #[inline(always)]
    fn multiply<const RESTARTS: bool>(
        self,
        y: Carry,
        span: &Range<usize>,
        lines: &mut SpanLines<S, T>,
    ) -> Option<Carry> {
        let (simd, runs) = (self.simd, self.runs);
        // Infinity and NaN must not meet the zero that starts a sequence, or one that stands for a very small power.
        if !self.are_tame(span, RESTARTS || y.apart != 0) || (RESTARTS && !y.value.is_finite()) {
            return None;
        }
        // A product that shows as zero goes on doing so, across factors from 0 to 1. Then only their total matters.
        let shown = T::from_f64(y.value * y.powers[0] * y.powers[1]);
        let shows_zero = shown.is_zero() && self.exponents.is_none();
        if !RESTARTS && (runs.states.is_none() || (shows_zero && self.are_fractions(span))) {
            let total = y.value * self.total(span);
            if let Some(out) = runs.states {
                runs.for_each_line(
                    span,
                    #[inline(always)]
                    |at| out.store(at, T::Line::splat(simd, shown)),
                );
            }
            return Some(y.with(total));
        }
        // The usual calls have nothing to decide at each line.
        Some(match (y.apart, self.exclusive) {
            (0, false) => {
                Self { exclusive: false, ..self }.sweep::<RESTARTS>(Carry { apart: 0, ..y }, span, lines)
            }
            (0, true) => {
                Self { exclusive: true, ..self }.sweep::<RESTARTS>(Carry { apart: 0, ..y }, span, lines)
            }
            _ => self.sweep::<RESTARTS>(y, span, lines),
        })
    }

    /// Whether the factors of a span are tame and, if they must be, `finite`.
    #[inline(always)]
    fn are_tame(self, span: &Range<usize>, finite: bool) -> bool {
        let Self { simd, runs, .. } = self;
        let (mut octaves, mut poison) = (Octaves::<S, T>::new(simd), splat::<S, T::Line<S>>(simd, 0.0));
        runs.inspect::<S>(
            simd,
            runs.factors,
            span,
            #[inline(always)]
            |line| {
                octaves.include(line);
                poison = line.mul_add(T::zero(), poison);
            },
        );
        octaves.are_within(REACH) && !(finite && poison.is_nan().any_true())
    }

    /// Whether the factors of a span are all from +0 to 1. Only those have bits up to that of 1.
    #[inline(always)]
    fn are_fractions(self, span: &Range<usize>) -> bool {
        let Self { simd, runs, .. } = self;
        let one = splat::<S, T::Line<S>>(simd, 1.0).to_bits();
        let mut most = one;
        runs.inspect::<S>(
            simd,
            runs.factors,
            span,
            #[inline(always)]
            |line| most = most.max(line.to_bits()),
        );
        most.simd_eq(one).all_true()
    }

    /// Takes `y` across a span of tame factors, and writes each product. Those wait in `lines`, since in place
    /// they would overwrite a factor that is read again.
    #[inline(always)]
    fn sweep<const RESTARTS: bool>(
        self,
        y: Carry,
        span: &Range<usize>,
        lines: &mut SpanLines<S, T>,
    ) -> Carry {
        let (Self { simd, runs, exclusive, .. }, Carry { value, apart, powers }) = (self, y);
        let (mut doubling, zero) = (Doubling::<S, REVERSE>::new(simd), f64x8::splat(simd, 0.0));
        let (mut product, mut later) = (f64x8::splat(simd, value), zero);
        runs.for_each_line(
            span,
            #[inline(always)]
            |at| {
                let pairs = Doubling::<S, REVERSE>::pairs::<T>(
                    at,
                    #[inline(always)]
                    |at| self.maps(at),
                );
                let mut shown = [zero; 2];
                for half in with_time::<REVERSE>(T::HALVES) {
                    let maps = doubling.next(pairs[half]);
                    let next = product * maps.scale;
                    shown[half] = Doubling::<S, REVERSE>::advance(&mut product, next, exclusive);
                    if apart != 0 && self.exponents.is_none() {
                        shown[half] = shown[half] * powers[0] * powers[1];
                    }
                    if RESTARTS {
                        let next = maps.apply(later);
                        shown[half] += Doubling::<S, REVERSE>::advance(&mut later, next, exclusive);
                    }
                }
                let shown = if exclusive { runs.restarted(simd, at, shown, 1.0) } else { shown };
                lines[at.index] = T::narrow(self.take_exponents(at, shown, apart));
            },
        );
        runs.write::<S>(runs.states, span, lines);
        match Doubling::<S, REVERSE>::last(later) {
            0.0 => y.with(Doubling::<S, REVERSE>::last(product)),
            later => Carry::new(later.into()),
        }
    }

    /// The first step of a sequence drops the product, and adds its factor to those that start later.
    #[inline(always)]
    fn maps(self, at: Place) -> [Maps<S>; 2] {
        let (x, keep) = (
            Run::wide(self.runs.factors, self.simd, at, T::one()),
            Run::wide(self.runs.keep, self.simd, at, T::one()),
        );
        let [low, high] = [x[0] * keep[0], x[1] * keep[1]];
        [Maps { scale: low, addend: x[0] - low }, Maps { scale: high, addend: x[1] - high }]
    }

    /// The product of the tame factors of a span.
    #[inline(always)]
    fn total(self, span: &Range<usize>) -> f64 {
        let mut totals = [f64x8::splat(self.simd, 1.0); 2];
        self.runs.for_each_line(
            span,
            #[inline(always)]
            |at| {
                let x = Run::wide(self.runs.factors, self.simd, at, T::one());
                totals = [totals[0] * x[0], totals[1] * x[1]];
            },
        );
        if T::HALVES == 2 { totals[0] * totals[1] } else { totals[0] }.reduce_product()
    }

    /// Writes any exponents of a line, whose products lack `apart`. Returns the mantissas.
    #[inline(always)]
    fn take_exponents(self, at: Place, products: [f64x8<S>; 2], apart: i64) -> [f64x8<S>; 2] {
        let Some((exponents, group)) = self.exponents else { return products };
        let apart = i64x8::splat(self.simd, apart);
        let (low, high) = (exponents.split(products[0], apart), exponents.split(products[1], apart));
        exponents.store([group, at.start, 0], (Block::STEP, REVERSE), at.len, [low.1, high.1]);
        [low.0, high.0]
    }
}

#[inline(always)]
fn pull_back<S: Simd, T: Real, const REVERSE: bool>(
    simd: S,
    adjoints: &mut [Adjoints],
    tiles: &Tiles<Along<T, REVERSE>>,
    exclusive: bool,
) {
    for group in with_time::<REVERSE>(tiles.groups) {
        let (adjoints, runs) = (&mut adjoints[group], tiles.runs(group));
        let (mut s, mut watch) = (adjoints.values[0], Watch::<S, T>::new(simd));
        for start in (0..tiles.steps).step_by(SPAN) {
            let span = start..tiles.steps.min(start + SPAN);
            s = pull_back_span(simd, s, &mut watch, runs, &span, exclusive);
        }
        adjoints.values[0] = s;
        adjoints.doubts.add(watch.doubts(
            #[inline(always)]
            |elements| (elements != 0).into(),
        ));
        adjoints.doubts.broken |= u64::from(!s.is_finite());
    }
}

#[inline(always)]
fn pull_back_span<S: Simd, T: Real, const REVERSE: bool>(
    simd: S,
    adjoint: f64,
    watch: &mut Watch<S, T>,
    runs: Runs<T, REVERSE>,
    span: &Range<usize>,
    exclusive: bool,
) -> f64 {
    runs.inspect::<S>(
        simd,
        runs.factors,
        span,
        #[inline(always)]
        |line| watch.factors.include(line),
    );
    runs.inspect::<S>(
        simd,
        runs.prefixes,
        span,
        #[inline(always)]
        |line| watch.prefix(line),
    );
    let (mut doubling, mut s) = (Doubling::<S, REVERSE>::new(simd), f64x8::splat(simd, adjoint));
    runs.for_each_line(
        span,
        #[inline(always)]
        |at| {
            let (maps, mut adjoints) = (runs.pairs(simd, at, exclusive), [s; 2]);
            for half in with_time::<REVERSE>(T::HALVES) {
                let next = doubling.next(maps[half]).apply(s);
                adjoints[half] = Doubling::<S, REVERSE>::advance(&mut s, next, true);
                watch.adjoints[0].include(adjoints[half]);
            }
            if let Some(out) = runs.gradients {
                let gradients = runs.times_prefixes(simd, at, adjoints, 1.0);
                watch.gradient(gradients);
                out.store(at, gradients);
            }
        },
    );
    Doubling::<S, REVERSE>::last(s)
}
