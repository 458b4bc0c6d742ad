//! Scans inside a vector, for numbers that are contiguous in time.
//!
//! A *span* of 16 steps is taken as eight pairs. Each pair is combined, the pairs are scanned inside
//! one vector, and the state in the middle of each pair follows from the one before it. That is a
//! long chain of dependent instructions, so several spans go through it in lockstep.

use fearless_simd::{f64x8, mask64x8, prelude::*, u64x8};

use super::vector::Real;

pub const SPAN: usize = 16;

/// Spans in lockstep, and their steps.
pub const LOCKSTEP: usize = 4;
pub const WHOLE: usize = LOCKSTEP * SPAN;

/// A span: the first and the second step of each pair.
pub type Span<S> = (f64x8<S>, f64x8<S>);

/// A span as it is stored, in one or two lines.
type Lines<S, T> = [<T as Real>::Line<S>; 2];

pub type Spans<S, T, const N: usize> = [Lines<S, T>; N];

/// The first of some steps, and how many they are.
pub type Steps = (usize, usize);

/// Vectors keep memory order, so with `REVERSE` time runs from their last element to their first.
#[derive(Clone, Copy)]
pub struct Pairs<S, const REVERSE: bool>(pub S);

/// For some spans, the maps `s ↦ scale * s + addend` from each one's start to the end of each pair.
pub struct Maps<S: Simd, const N: usize> {
    pub scale: [f64x8<S>; N],
    pub addend: [f64x8<S>; N],
}

impl<S: Simd, const REVERSE: bool> Pairs<S, REVERSE> {
    /// Each step is the map `s ↦ x * s + g`, and such maps compose.
    #[inline(always)]
    pub fn compose<const N: usize>(self, x: [Span<S>; N], g: [Span<S>; N]) -> Maps<S, N> {
        // Shifting in a positive zero compiles to an instruction that AMD's cores run in series.
        let (zero, one) = (self.splat(-0.0), self.splat(1.0));
        let (mut scale, mut addend) = ([one; N], [zero; N]);
        for k in 0..N {
            (scale[k], addend[k]) = (x[k].0 * x[k].1, g[k].0.mul_add(x[k].1, g[k].1));
        }
        for distance in [1, 2, 4] {
            for k in 0..N {
                addend[k] = self.delay(distance, addend[k], zero).mul_add(scale[k], addend[k]);
                scale[k] *= self.delay(distance, scale[k], one);
            }
        }
        Maps { scale, addend }
    }

    /// Takes `s` across the spans of `maps`. Returns the state before each step, or else after it.
    #[inline(always)]
    pub fn states<const N: usize>(
        self,
        s: &mut f64x8<S>,
        maps: &Maps<S, N>,
        (x, g): ([Span<S>; N], [Span<S>; N]),
        shows_before: bool,
    ) -> [Span<S>; N] {
        let (mut before, mut after) = ([*s; N], [*s; N]);
        for k in 0..N {
            after[k] = s.mul_add(maps.scale[k], maps.addend[k]);
            before[k] = self.delay(1, after[k], *s);
            *s = s.mul_add(self.last(maps.scale[k]), self.last(maps.addend[k]));
        }
        let mut states = g;
        for k in 0..N {
            states[k] = (before[k].mul_add(x[k].0, g[k].0), after[k]);
        }
        if shows_before {
            for k in 0..N {
                states[k] = (before[k], states[k].0);
            }
        }
        states
    }

    /// The groups, in the direction in which each is read.
    #[inline(always)]
    pub fn in_memory_order(self, groups: usize) -> impl Iterator<Item = usize> {
        (0..groups).map(move |index| if REVERSE { groups - 1 - index } else { index })
    }

    #[inline(always)]
    pub fn splat(self, value: f64) -> f64x8<S> {
        f64x8::splat(self.0, value)
    }

    #[inline(always)]
    pub fn split<T: Real, const N: usize>(self, spans: Spans<S, T, N>) -> [Span<S>; N] {
        let mut pairs = [(self.splat(0.0), self.splat(0.0)); N];
        for k in 0..N {
            let (even, odd) = T::unzip(spans[k]);
            pairs[k] = if REVERSE { (odd, even) } else { (even, odd) };
        }
        pairs
    }

    /// Which of the first and of the second steps of each pair are all zero bits.
    #[inline(always)]
    pub fn zeros<T: Real, const N: usize>(self, spans: Spans<S, T, N>) -> [(mask64x8<S>, mask64x8<S>); N] {
        let mut masks = [(mask64x8::splat(self.0, false), mask64x8::splat(self.0, false)); N];
        for k in 0..N {
            let [low, high]: [u64x8<S>; 2] = [spans[k][0].bitcast(), spans[k][1].bitcast()];
            // A pair of `f32` is one word, and needs no shuffle.
            let (even, odd) = if T::LANES == SPAN { (low << 32, low >> 32) } else { low.deinterleave(high) };
            let (even, odd) = (even.simd_eq(0), odd.simd_eq(0));
            masks[k] = if REVERSE { (odd, even) } else { (even, odd) };
        }
        masks
    }

    /// The inverse of `split`.
    #[inline(always)]
    pub fn join<T: Real, const N: usize>(self, pairs: [Span<S>; N]) -> Spans<S, T, N> {
        let mut spans = [[T::Line::splat(self.0, T::zero()); 2]; N];
        for k in 0..N {
            let (first, second) = pairs[k];
            spans[k] = if REVERSE { T::zip(second, first) } else { T::zip(first, second) };
        }
        spans
    }

    /// Each of `spans` times its step of `pairs`, rounded once.
    #[inline(always)]
    pub fn times<T: Real, const N: usize>(
        self,
        mut spans: Spans<S, T, N>,
        pairs: [Span<S>; N],
    ) -> Spans<S, T, N> {
        for k in 0..N {
            let (a, b) = (widen::<S, T>(spans[k]), self.woven(pairs[k]));
            spans[k] = narrow::<S, T>([a[0] * b[0], a[1] * b[1]]);
        }
        spans
    }

    #[inline(always)]
    fn woven(self, (first, second): Span<S>) -> [f64x8<S>; 2] {
        if REVERSE { second.interleave(first) } else { first.interleave(second) }.into()
    }

    /// What each element's predecessor by 1, 2 or 4 holds, and `start` for those that have none.
    #[inline(always)]
    pub fn delay(self, distance: usize, values: f64x8<S>, start: f64x8<S>) -> f64x8<S> {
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
    pub fn last(self, values: f64x8<S>) -> f64x8<S> {
        self.splat(values[if REVERSE { 0 } else { 7 }])
    }
}

/// Visits each line that `spans` use.
#[inline(always)]
pub fn for_each_line<S: Simd, T: Real, const N: usize>(
    spans: Spans<S, T, N>,
    mut visit: impl FnMut(T::Line<S>),
) {
    for lines in spans {
        for &line in &lines[..SPAN / T::LANES] {
            visit(line);
        }
    }
}

#[inline(always)]
fn widen<S: Simd, T: Real>([low, high]: Lines<S, T>) -> [f64x8<S>; 2] {
    if T::LANES == SPAN { T::widen(low) } else { [T::widen(low)[0], T::widen(high)[0]] }
}

#[inline(always)]
fn narrow<S: Simd, T: Real>([low, high]: [f64x8<S>; 2]) -> Lines<S, T> {
    [T::narrow([low, high]), T::narrow([high, high])]
}
