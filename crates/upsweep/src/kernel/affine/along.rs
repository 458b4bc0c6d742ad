//! Real recurrences that are contiguous in time, 16 steps at once.
//!
//! Steps are regrouped only where that stays in range. Elsewhere they are taken one by one.

use fearless_simd::{f64x8, prelude::*};

use super::singly::{self, one_by_one};
use super::{Kernels, Numbers, Stepping};
use crate::algebra::power_of_two;
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::pairs::{LOCKSTEP, Pairs, SPAN, Spans, Steps, WHOLE, for_each_line};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::Real;
use crate::kernel::views::Runs;
use crate::kernel::{Along, Lookahead, Tile, Tiles};
use crate::layout::Course;

/// A span of factors that are zero or within this ratio of 1 multiplies out without underflow.
const TAME: f64 = power_of_two(60);

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    const PARTS: usize = 1;

    fn sweep(states: &mut [Numbers], tiles: &Tiles<Self>, how: Stepping, _: &mut Lookahead) {
        if how.in_order {
            for (group, state) in states.iter_mut().enumerate() {
                state.0[0][0] = one_by_one([state.0[0][0], 0.0], tiles, group, 0..tiles.steps, how)[0];
            }
        } else if tiles.factors.is_some() || tiles.keep.is_some() {
            vectorized!(simd => Recurrence::<_, REVERSE, true>(Pairs(simd), how.course).run(states, None, tiles));
        } else {
            vectorized!(simd => Recurrence::<_, REVERSE, false>(Pairs(simd), how.course).run(states, None, tiles));
        }
    }

    fn summarize(
        states: &mut [Numbers],
        scales: &mut [Numbers],
        tiles: &Tiles<Self>,
        course: Course,
        _: &mut Lookahead,
    ) {
        if tiles.factors.is_some() {
            vectorized!(simd => Recurrence::<_, REVERSE, true>(Pairs(simd), course).run(states, Some(scales), &tiles.inputs()));
        } else {
            vectorized!(simd => Recurrence::<_, REVERSE, false>(Pairs(simd), course).run(states, None, &tiles.inputs()));
        }
    }

    fn load(states: &mut [Numbers], from: &Tile<Self>) {
        singly::load(states, from);
    }

    fn store(states: &[Numbers], to: &Tile<Self>) {
        singly::store(states, to);
    }
}

/// Unless `GATED`, every factor is 1.
#[derive(Clone, Copy)]
struct Recurrence<S, const REVERSE: bool, const GATED: bool>(Pairs<S, REVERSE>, Course);

impl<S: Simd, const REVERSE: bool, const GATED: bool> Recurrence<S, REVERSE, GATED> {
    #[inline(always)]
    fn run<T: Real>(
        self,
        states: &mut [Numbers],
        mut scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Along<T, REVERSE>>,
    ) {
        let Self(pairs, course) = self;
        for group in pairs.in_memory_order(states.len()) {
            let (runs, mut s) = (tiles.runs(group), pairs.splat(states[group].0[0][0]));
            let mut scale = scales.as_ref().map_or(0.0, |scales| scales[group].0[0][0]);
            for start in (0..tiles.steps).step_by(WHOLE) {
                let len = (tiles.steps - start).min(WHOLE);
                // The usual call has a constant length.
                let done = match len {
                    WHOLE => self.cross::<T, LOCKSTEP>(&mut s, &mut scale, runs, (start, WHOLE)),
                    ..=SPAN => self.cross::<T, 1>(&mut s, &mut scale, runs, (start, len)),
                    _ => self.cross::<T, LOCKSTEP>(&mut s, &mut scale, runs, (start, len)),
                };
                if !done {
                    let after = one_by_one(
                        [s[0], scale],
                        tiles,
                        group,
                        start..start + len,
                        Stepping::in_order(course),
                    );
                    (s, scale) = (pairs.splat(after[0]), after[1]);
                }
            }
            states[group].0[0][0] = s[0];
            if let Some(scales) = &mut scales {
                scales[group].0[0][0] = scale;
            }
        }
    }

    /// Crosses up to `N` spans, or returns false, with nothing written, if that left the range.
    #[inline(always)]
    fn cross<T: Real, const N: usize>(
        self,
        state: &mut f64x8<S>,
        scale: &mut f64,
        runs: Runs<T, REVERSE>,
        steps: Steps,
    ) -> bool {
        let (Self(pairs, course), simd) = (self, self.0.0);
        let runs = if GATED { runs } else { Runs { factors: None, keep: None, gradients: None, ..runs } };
        let (mut range, dropped) = (Magnitudes::new(simd), course.backward && course.exclusive);
        let (x, g) = runs.maps::<S, N>(
            pairs,
            steps,
            dropped,
            #[inline(always)]
            |line| range.include(line),
        );
        let (maps, mut s) = (pairs.compose(x, g), *state);
        let states = pairs.states(&mut s, &maps, (x, g), course.shows_before());

        // A state that has left the range is not finite once it is rounded.
        let (spans, mut poison) = (pairs.join::<T, N>(states), T::narrow([s; 2]) * T::zero());
        spoil::<S, T, N>(&mut poison, spans);
        let mut gradients = spans;
        if runs.gradients.is_some() {
            gradients = pairs.times::<T, N>(runs.prefixes(simd, steps, T::zero()), states);
            spoil::<S, T, N>(&mut poison, gradients);
        }
        if poison.is_nan().any_true() || (GATED && !range.are_within(TAME)) {
            return false;
        }
        if let Some(out) = runs.gradients {
            out.store::<S, N>(steps, gradients);
        }
        if let Some(out) = runs.states {
            let restarts = course.exclusive && !course.backward;
            out.store::<S, N>(
                steps,
                if restarts { runs.restarted(simd, steps, spans, T::zero()) } else { spans },
            );
        } else {
            for k in 0..N {
                *scale *= pairs.last(maps.scale[k])[0];
            }
        }
        *state = s;
        true
    }
}

/// Makes `poison` NaN if any of `spans` is not finite.
#[inline(always)]
fn spoil<S: Simd, T: Real, const N: usize>(poison: &mut T::Line<S>, spans: Spans<S, T, N>) {
    for_each_line::<S, T, N>(
        spans,
        #[inline(always)]
        |line| *poison = line.mul_add(T::zero(), *poison),
    );
}
