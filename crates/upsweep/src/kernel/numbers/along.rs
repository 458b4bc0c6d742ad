//! Products of numbers that are contiguous in time, eight steps at once.

use std::ops::Range;

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::{Adjoints, Kernels, NEAR, Products, Watch, whole_if_near};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::doubling::{Doubling, Maps};
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::runs::{Place, Run, Runs, SPAN, with_time};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Along, Exponents, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// The factors of a span are tame if any of them multiply to zero, or to within 2 to this power or its negative.
const REACH: i64 = 960;
const SHORT_SPAN: usize = 16;

/// A product as a `value` that is zero or near 1, and an exponent that is kept `apart`.
#[derive(Clone, Copy)]
struct Carry {
    value: f64,
    apart: i64,
    /// Two factors reach any exponent that can matter, and the first leaves the range only if both do.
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
        match tiles.keep {
            Some(_) => {
                vectorized!(simd => pull_back::<_, T, REVERSE, true>(simd, adjoints, tiles, exclusive))
            }
            None => vectorized!(simd => pull_back::<_, T, REVERSE, false>(simd, adjoints, tiles, exclusive)),
        }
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

#[inline(always)]
fn multiply<S: Simd, T: Real, const REVERSE: bool, const RESTARTS: bool, const SCALED: bool>(
    simd: S,
    products: &mut [Products],
    tiles: &Tiles<Along<T, REVERSE>>,
    exclusive: bool,
) {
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
        let (mut y, mut start, mut careful) = (Carry::new(products.get(0)), 0, 0);
        while start < tiles.steps {
            // A span that is not tame is taken again in short ones, which allow more.
            let longest = if start < careful { SHORT_SPAN } else { SPAN };
            let span = start..tiles.steps.min(start + longest);
            let crossed = match span.len() {
                SPAN => lane.multiply::<true, RESTARTS>(y, &span),
                _ => lane.multiply::<false, RESTARTS>(y, &span),
            };
            (y, start) = match crossed {
                Some(after) => (after, span.end),
                None if span.len() > SHORT_SPAN => {
                    careful = span.end;
                    continue;
                }
                None => {
                    products.set(0, y.scaled());
                    products.multiply_scaled(tiles, group, span.clone(), exclusive);
                    (Carry::new(products.get(0)), span.end)
                }
            };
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
    fn multiply<const WHOLE: bool, const RESTARTS: bool>(
        self,
        y: Carry,
        span: &Range<usize>,
    ) -> Option<Carry> {
        let Self { simd, runs, exclusive, .. } = self;
        let (mut range, mut poison) = (Magnitudes::new(simd), splat::<S, T::Line<S>>(simd, y.value * 0.0));
        let mut signs = splat::<S, T::Line<S>>(simd, 0.0).to_bits();
        runs.inspect::<S, WHOLE>(
            simd,
            runs.factors,
            span,
            #[inline(always)]
            |line| {
                range.include(line);
                signs |= line.to_bits();
                poison = line.mul_add(T::zero(), poison);
            },
        );
        // A zero does not drop an infinity or NaN, as the start of a sequence must.
        if RESTARTS && poison.is_nan().any_true() {
            return None;
        }
        if !range.are_within(power_of_two(REACH / SPAN as i64)) {
            let mut extremes = Magnitudes::new(simd);
            runs.inspect::<S, WHOLE>(
                simd,
                runs.factors,
                span,
                #[inline(always)]
                |line| {
                    for half in 0..T::HALVES {
                        extremes.compound(T::widen(line)[half])
                    }
                },
            );
            if !extremes.are_together_within(power_of_two(REACH)) {
                return None;
            }
        }

        let Carry { value, apart, powers } = y;
        // A product that shows as zero goes on doing so, across factors from 0 to 1. Then only their total matters.
        let shown = T::from_f64(value * powers[0] * powers[1]);
        let stays_zero = shown.is_zero() && self.exponents.is_none() && {
            let sign = splat::<S, T::Line<S>>(simd, -0.0).to_bits();
            let signed_ones = T::Line::from_bits(signs & sign | splat::<S, T::Line<S>>(simd, 1.0).to_bits());
            range.most.simd_le(signed_ones).all_true()
        };
        if !RESTARTS && (stays_zero || runs.states.is_none()) {
            let total = value * self.total::<WHOLE>(span);
            let Some(out) = runs.states else { return Some(y.with(total)) };
            if !total.is_nan() {
                runs.for_each_line::<WHOLE>(
                    span,
                    #[inline(always)]
                    |at| out.store(at, T::Line::splat(simd, shown)),
                );
                return Some(y.with(total));
            }
        }
        // The first step of a sequence drops the product, and adds its factor to those that start `later`.
        let (mut doubling, zero) = (Doubling::<S, REVERSE>::new(simd), f64x8::splat(simd, 0.0));
        let (mut product, mut later) = (f64x8::splat(simd, value), zero);
        runs.for_each_line::<WHOLE>(
            span,
            #[inline(always)]
            |at| {
                let (x, keep) =
                    (Run::wide(runs.factors, simd, at, T::one()), Run::wide(runs.keep, simd, at, T::one()));
                let mut shown = x;
                for half in with_time::<REVERSE>(T::HALVES) {
                    let scale = x[half] * keep[half];
                    let maps = doubling.next(Maps { scale, addend: x[half] - scale });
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
                if let Some(out) = runs.states {
                    let shown = if exclusive { runs.restarted(simd, at, shown, 1.0) } else { shown };
                    out.store(at, T::narrow(self.take_exponents(at, shown, apart)));
                }
            },
        );
        Some(match Doubling::<S, REVERSE>::last(later) {
            0.0 => y.with(Doubling::<S, REVERSE>::last(product)),
            later => Carry::new(later.into()),
        })
    }

    /// The product of the tame factors of a span.
    #[inline(always)]
    fn total<const WHOLE: bool>(self, span: &Range<usize>) -> f64 {
        let mut totals = [f64x8::splat(self.simd, 1.0); 2];
        self.runs.for_each_line::<WHOLE>(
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
fn pull_back<S: Simd, T: Real, const REVERSE: bool, const RESTARTS: bool>(
    simd: S,
    adjoints: &mut [Adjoints],
    tiles: &Tiles<Along<T, REVERSE>>,
    exclusive: bool,
) {
    for group in with_time::<REVERSE>(tiles.groups) {
        let (adjoints, runs) = (&mut adjoints[group], tiles.runs(group));
        let runs = Runs { keep: runs.keep.filter(|_| RESTARTS), ..runs };
        let (mut s, mut watch) = (adjoints.values[0][0], Watch::<S, T>::new(simd));
        for start in (0..tiles.steps).step_by(SPAN) {
            let span = start..tiles.steps.min(start + SPAN);
            s = match span.len() {
                SPAN => pull_back_span::<S, T, REVERSE, true>(simd, s, &mut watch, runs, &span, exclusive),
                _ => pull_back_span::<S, T, REVERSE, false>(simd, s, &mut watch, runs, &span, exclusive),
            };
        }
        adjoints.values[0][0] = s;
        adjoints.doubts.add(watch.doubts(
            #[inline(always)]
            |elements| (elements != 0).into(),
        ));
        adjoints.doubts.broken |= u64::from(!s.is_finite());
    }
}

#[inline(always)]
fn pull_back_span<S: Simd, T: Real, const REVERSE: bool, const WHOLE: bool>(
    simd: S,
    adjoint: f64,
    watch: &mut Watch<S, T>,
    runs: Runs<T, REVERSE>,
    span: &Range<usize>,
    exclusive: bool,
) -> f64 {
    runs.inspect::<S, WHOLE>(
        simd,
        runs.factors,
        span,
        #[inline(always)]
        |line| watch.factors.include(line),
    );
    runs.inspect::<S, WHOLE>(
        simd,
        runs.prefixes,
        span,
        #[inline(always)]
        |line| watch.prefix(line),
    );
    let (mut doubling, mut s) = (Doubling::<S, REVERSE>::new(simd), f64x8::splat(simd, adjoint));
    runs.for_each_line::<WHOLE>(
        span,
        #[inline(always)]
        |at| {
            let (maps, mut adjoints) = (runs.maps(simd, at, exclusive), [s; 2]);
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
