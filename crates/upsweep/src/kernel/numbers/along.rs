//! Numbers that are contiguous in time, 16 steps at once.
//!
//! A *span* of 16 steps is taken as eight pairs. Each pair is combined, the pairs are scanned inside
//! one vector, and the state in the middle of each pair follows from the one before it. That is a
//! long chain of dependent instructions, so several spans go through it in lockstep.

use fearless_simd::{f64x8, prelude::*};

use super::{Adjoints, Kernels, Magnitudes, Products, Watch};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::simd::vectorized;
use crate::kernel::tile::Run;
use crate::kernel::vector::Real;
use crate::kernel::{Along, Lookahead, Tile, Tiles};
use crate::layout::Block;

const SPAN: usize = 16;

/// Factors are tame if they are zero, or so near 1 that those in lockstep multiply to within
/// 2 to this power or its negative.
const REACH: usize = 960;

/// A product with an exponent up to this stays in the range of `f64` across tame factors.
const NEAR: i64 = 60;

/// Spans in lockstep.
const LOCKSTEP: usize = 4;

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    fn forward(
        products: &mut [Products],
        x: &Tile<Self>,
        out: Option<&Tile<Self>>,
        exclusive: bool,
        _: &mut Lookahead,
    ) {
        match out {
            None => vectorized!(simd => Pairs(simd).forward::<T, false>(products, x, None)),
            Some(out) if exclusive => {
                vectorized!(simd => Pairs(simd).forward::<T, true>(products, x, Some(out)))
            }
            Some(out) => vectorized!(simd => Pairs(simd).forward::<T, false>(products, x, Some(out))),
        }
    }

    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, _: &mut Lookahead) {
        vectorized!(simd => Pairs(simd).backward(adjoints, tiles));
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

/// Factors, upstream gradients, and prefixes with the gradients that they make.
type Runs<'a, T, const R: bool> =
    (Run<'a, T, R>, Option<Run<'a, T, R>>, Option<(Run<'a, T, R>, Run<'a, T, R>)>);

/// Vectors keep memory order, so with `REVERSE` time runs from their last element to their first.
#[derive(Clone, Copy)]
struct Pairs<S, const REVERSE: bool>(S);

#[expect(clippy::needless_range_loop, reason = "each loop is one instruction of every span")]
impl<S: Simd, const REVERSE: bool> Pairs<S, REVERSE> {
    #[inline(always)]
    fn forward<T: Real, const EXCLUSIVE: bool>(
        self,
        products: &mut [Products],
        x: &Tile<Along<T, REVERSE>>,
        out: Option<&Tile<Along<T, REVERSE>>>,
    ) {
        const WHOLE: usize = LOCKSTEP * SPAN;
        let steps = x.len(Block::STEP);
        for group in Self::in_memory_order(products.len()) {
            let products = &mut products[group];
            let runs = (
                x.run(group),
                out.map(
                    #[inline(always)]
                    |out| out.run(group),
                ),
            );
            let (mut y, mut start) = (products.get(0), 0);
            while start < steps {
                let len = (steps - start).min(WHOLE);
                // The usual call has a constant length.
                let done = match len {
                    WHOLE => self.multiply::<T, EXCLUSIVE, LOCKSTEP>(&mut y, runs, start, WHOLE),
                    _ => len > SPAN && self.multiply::<T, EXCLUSIVE, LOCKSTEP>(&mut y, runs, start, len),
                };
                let end = start + len;
                start = if done { end } else { start };
                while start < end {
                    let len = (end - start).min(SPAN);
                    if !self.multiply::<T, EXCLUSIVE, 1>(&mut y, runs, start, len) {
                        products.set(0, y);
                        products.multiply_scaled(
                            x.block(),
                            out.map(Tile::block),
                            group,
                            start..start + len,
                            EXCLUSIVE,
                        );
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
    fn multiply<T: Real, const EXCLUSIVE: bool, const N: usize>(
        self,
        y: &mut Scaled,
        (x, out): (Run<T, REVERSE>, Option<Run<T, REVERSE>>),
        start: usize,
        len: usize,
    ) -> bool {
        let one = self.splat(1.0);
        let (mut first, mut local, mut range) = ([one; N], [one; N], Magnitudes::new(self.0));
        for k in 0..N {
            let lines = x.load(self.0, span(start, len, k), T::one());
            for line in 0..SPAN / T::LANES {
                range.include(lines[line]);
            }
            let (a, b) = self.split::<T>(lines);
            (first[k], local[k]) = (a, a * b);
        }
        if !range.are_within(power_of_two((REACH / (N * SPAN)) as i64)) {
            return false;
        }
        for distance in [1, 2, 4] {
            for k in 0..N {
                local[k] *= self.delay(distance, local[k], one);
            }
        }
        // What does not fit beside the factors is multiplied in last.
        let apart = if y.exponent.abs() <= NEAR { 0 } else { y.exponent };
        let mut total = self.splat(y.mantissa * power_of_two(y.exponent - apart));
        let mut outputs = [(one, one); N];
        for k in 0..N {
            let after = local[k] * total;
            let before = self.delay(1, after, total);
            outputs[k] = if EXCLUSIVE { (before, before * first[k]) } else { (before * first[k], after) };
            total = self.last(after);
        }
        if let Some(out) = out {
            if apart != 0 {
                // Two factors reach any exponent that can matter, and the first leaves the range
                // only if both do.
                let half = (apart / 2).clamp(-1023, 1023);
                let rest = self.splat(power_of_two((apart - half).clamp(-1023, 1023)));
                let half = self.splat(power_of_two(half));
                for k in 0..N {
                    outputs[k] = (outputs[k].0 * half * rest, outputs[k].1 * half * rest);
                }
            }
            for k in 0..N {
                out.store(span(start, len, k), narrow::<S, T>(self.join(outputs[k])));
            }
        }
        *y = Scaled::new(total[0], apart);
        true
    }

    #[inline(always)]
    fn backward<T: Real>(self, adjoints: &mut [Adjoints], tiles: &Tiles<Along<T, REVERSE>>) {
        const WHOLE: usize = LOCKSTEP * SPAN;
        let steps = tiles.factors.len(Block::STEP);
        for group in Self::in_memory_order(adjoints.len()) {
            let adjoints = &mut adjoints[group];
            let gradient = tiles.prefixes.zip(tiles.out).map(
                #[inline(always)]
                |(y, out)| (y.run(group), out.run(group)),
            );
            let runs = (
                tiles.factors.run(group),
                tiles.upstream.map(
                    #[inline(always)]
                    |g| g.run(group),
                ),
                gradient,
            );
            let (mut s, mut watch) = (self.splat(adjoints.values[0][0]), Watch::<S, T>::new(self.0));
            for whole in 0..steps / WHOLE {
                self.pull_back::<T, LOCKSTEP>(&mut s, &mut watch, runs, whole * WHOLE, WHOLE);
            }
            match steps % WHOLE {
                0 => {}
                rest @ ..=SPAN => self.pull_back::<T, 1>(&mut s, &mut watch, runs, steps - rest, rest),
                rest => self.pull_back::<T, LOCKSTEP>(&mut s, &mut watch, runs, steps - rest, rest),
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

    /// Crosses up to `N` spans. Each step is the map `s ↦ x * s + g`, and such maps compose.
    #[inline(always)]
    fn pull_back<T: Real, const N: usize>(
        self,
        s: &mut f64x8<S>,
        watch: &mut Watch<S, T>,
        (x, upstream, gradient): Runs<T, REVERSE>,
        start: usize,
        len: usize,
    ) {
        let (zero, one) = (self.splat(0.0), self.splat(1.0));
        let (mut first, mut scale, mut addend) = ([(one, zero); N], [one; N], [zero; N]);
        for k in 0..N {
            let lines = x.load(self.0, span(start, len, k), T::one());
            lines[..SPAN / T::LANES].iter().for_each(
                #[inline(always)]
                |&line| watch.factors.include(line),
            );
            let (x, mut g) = (self.split::<T>(lines), (zero, zero));
            if let Some(upstream) = upstream {
                g = self.split::<T>(upstream.load(self.0, span(start, len, k), T::zero()));
            }
            (first[k], scale[k], addend[k]) = ((x.0, g.0), x.0 * x.1, g.0.mul_add(x.1, g.1));
        }
        for distance in [1, 2, 4] {
            for k in 0..N {
                addend[k] = self.delay(distance, addend[k], zero).mul_add(scale[k], addend[k]);
                scale[k] *= self.delay(distance, scale[k], one);
            }
        }
        let mut adjoints = [(zero, zero); N];
        for k in 0..N {
            let before = self.delay(1, s.mul_add(scale[k], addend[k]), *s);
            adjoints[k] = (before, before.mul_add(first[k].0, first[k].1));
            *s = s.mul_add(self.last(scale[k]), self.last(addend[k]));
        }
        for k in 0..N {
            watch.adjoints[0].include(adjoints[k].0);
            watch.adjoints[1].include(adjoints[k].1);
        }
        let Some((prefixes, out)) = gradient else { return };
        for k in 0..N {
            let y = prefixes.load(self.0, span(start, len, k), T::one());
            let (wide, adjoints) = (widen::<S, T>(y), self.join(adjoints[k]));
            let gradients = narrow::<S, T>([wide[0] * adjoints[0], wide[1] * adjoints[1]]);
            for line in 0..SPAN / T::LANES {
                watch.gradient(y[line], gradients[line]);
            }
            out.store(span(start, len, k), gradients);
        }
    }

    /// The groups, in the direction in which each is read.
    #[inline(always)]
    fn in_memory_order(groups: usize) -> impl Iterator<Item = usize> {
        (0..groups).map(move |index| if REVERSE { groups - 1 - index } else { index })
    }

    #[inline(always)]
    fn splat(self, value: f64) -> f64x8<S> {
        f64x8::splat(self.0, value)
    }

    /// The first and the second step of each pair.
    #[inline(always)]
    fn split<T: Real>(self, lines: [T::Line<S>; 2]) -> (f64x8<S>, f64x8<S>) {
        let [low, high] = widen::<S, T>(lines);
        let (even, odd) = low.deinterleave(high);
        if REVERSE { (odd, even) } else { (even, odd) }
    }

    #[inline(always)]
    fn join(self, (first, second): (f64x8<S>, f64x8<S>)) -> [f64x8<S>; 2] {
        if REVERSE { second.interleave(first) } else { first.interleave(second) }.into()
    }

    /// What each element's predecessor by 1, 2 or 4 holds, and `start` for those that have none.
    #[inline(always)]
    fn delay(self, distance: usize, values: f64x8<S>, start: f64x8<S>) -> f64x8<S> {
        match (distance, REVERSE) {
            (1, true) => values.slide::<1>(start),
            (2, true) => values.slide::<2>(start),
            (_, true) => values.slide::<4>(start),
            (1, false) => start.slide::<7>(values),
            (2, false) => start.slide::<6>(values),
            (_, false) => start.slide::<4>(values),
        }
    }

    /// The latest element, everywhere.
    #[inline(always)]
    fn last(self, values: f64x8<S>) -> f64x8<S> {
        self.splat(values[if REVERSE { 0 } else { 7 }])
    }
}

/// The first step and the length of the `k`th span of `len` steps from `start`.
#[inline(always)]
fn span(start: usize, len: usize, k: usize) -> (usize, usize) {
    let skipped = len.min(k * SPAN);
    (start + skipped, (len - skipped).min(SPAN))
}

/// A span, from the one or two lines that hold it.
#[inline(always)]
fn widen<S: Simd, T: Real>([low, high]: [T::Line<S>; 2]) -> [f64x8<S>; 2] {
    if T::LANES == SPAN { T::widen(low) } else { [T::widen(low)[0], T::widen(high)[0]] }
}

#[inline(always)]
fn narrow<S: Simd, T: Real>([low, high]: [f64x8<S>; 2]) -> [T::Line<S>; 2] {
    [T::narrow([low, high]), T::narrow([high, high])]
}
