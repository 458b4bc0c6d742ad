//! Real recurrences that are contiguous in time, eight steps at once.
//!
//! Steps are regrouped only where that stays in range. Elsewhere they are taken one by one.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::singly::{self, one_by_one};
use super::{Kernels, Numbers, Stepping};
use crate::algebra::power_of_two;
use crate::kernel::doubling::Doubling;
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::runs::{Runs, SPAN, with_time};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Along, Lookahead, Tile, Tiles};
use crate::layout::Course;

/// Eight factors that are zero or within this ratio of 1 multiply out without underflow.
const TAME: f64 = power_of_two(120);

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    const PARTS: usize = 1;

    fn sweep(states: &mut [Numbers], tiles: &Tiles<Self>, how: Stepping, _: &mut Lookahead) {
        if how.in_order {
            for (group, state) in states.iter_mut().enumerate() {
                state.0[0][0] = one_by_one([state.0[0][0], 0.0], tiles, group, 0..tiles.steps, how)[0];
            }
        } else if tiles.factors.is_some() || tiles.keep.is_some() {
            vectorized!(simd => Recurrence::<_, REVERSE, true>(simd, how.course).run(states, None, tiles));
        } else {
            vectorized!(simd => Recurrence::<_, REVERSE, false>(simd, how.course).run(states, None, tiles));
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
            vectorized!(simd => Recurrence::<_, REVERSE, true>(simd, course).run(states, Some(scales), &tiles.inputs()));
        } else {
            vectorized!(simd => Recurrence::<_, REVERSE, false>(simd, course).run(states, None, &tiles.inputs()));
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
struct Recurrence<S, const REVERSE: bool, const GATED: bool>(S, Course);

/// Where the states and the gradients of a span wait until they are known to be right.
type Results<S, T> = [[<T as Real>::Line<S>; SPAN / 8]; 2];

impl<S: Simd, const REVERSE: bool, const GATED: bool> Recurrence<S, REVERSE, GATED> {
    #[inline(always)]
    fn run<T: Real>(
        self,
        states: &mut [Numbers],
        mut scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Along<T, REVERSE>>,
    ) {
        let mut results = [[splat(self.0, 0.0); _]; _];
        for group in with_time::<REVERSE>(tiles.groups) {
            let runs = tiles.runs(group);
            let runs = if GATED { runs } else { Runs { factors: None, keep: None, gradients: None, ..runs } };
            let mut carry =
                [states[group].0[0][0], scales.as_ref().map_or(0.0, |scales| scales[group].0[0][0])];
            for start in (0..tiles.steps).step_by(SPAN) {
                let span = start..tiles.steps.min(start + SPAN);
                let crossed = match span.len() {
                    SPAN => self.cross::<T, true>(carry, runs, &span, &mut results),
                    _ => self.cross::<T, false>(carry, runs, &span, &mut results),
                };
                carry = crossed
                    .unwrap_or_else(|| one_by_one(carry, tiles, group, span, Stepping::in_order(self.1)));
            }
            states[group].0[0][0] = carry[0];
            if let Some(scales) = &mut scales {
                scales[group].0[0][0] = carry[1];
            }
        }
    }

    /// Takes a state across a span, and if no states are written, a scale too.
    /// Returns nothing, with nothing written, if that left the range.
    #[inline(always)]
    fn cross<T: Real, const WHOLE: bool>(
        self,
        carry: [f64; 2],
        runs: Runs<T, REVERSE>,
        span: &Range<usize>,
        [states, gradients]: &mut Results<S, T>,
    ) -> Option<[f64; 2]> {
        let (Self(simd, course), mut range) = (self, Magnitudes::new(self.0));
        runs.inspect::<S, WHOLE>(
            simd,
            runs.factors,
            span,
            #[inline(always)]
            |line| range.include(line),
        );
        if GATED && !range.are_within(TAME) {
            return None;
        }

        let (mut s, mut scale) = (f64x8::splat(simd, carry[0]), f64x8::splat(simd, carry[1]));
        let (mut doubling, mut poison) =
            (Doubling::<S, REVERSE>::new(simd), splat::<S, T::Line<S>>(simd, 0.0));
        runs.for_each_line::<WHOLE>(
            span,
            #[inline(always)]
            |at| {
                let (maps, mut shown) = (runs.maps(simd, at, course.backward && course.exclusive), [s; 2]);
                for half in with_time::<REVERSE>(T::HALVES) {
                    let maps = doubling.next(maps[half]);
                    let next = maps.apply(s);
                    shown[half] = Doubling::<S, REVERSE>::advance(&mut s, next, course.shows_before());
                    if runs.states.is_none() {
                        scale *= maps.scale;
                    }
                }
                if runs.gradients.is_some() {
                    gradients[at.index] = runs.times_prefixes(simd, at, shown, 0.0);
                    poison = gradients[at.index].mul_add(T::zero(), poison);
                }
                if runs.states.is_some() {
                    let restarts = course.exclusive && !course.backward;
                    states[at.index] =
                        T::narrow(if restarts { runs.restarted(simd, at, shown, 0.0) } else { shown });
                    if GATED && T::HALVES == 2 {
                        poison = states[at.index].mul_add(T::zero(), poison);
                    }
                }
            },
        );
        // A state that is not finite leaves none after it in its element that is.
        if !s.is_finite().all_true() || poison.is_nan().any_true() {
            return None;
        }
        for (out, lines) in [(runs.gradients, &*gradients), (runs.states, &*states)] {
            if let Some(out) = out {
                runs.for_each_line::<WHOLE>(
                    span,
                    #[inline(always)]
                    |at| out.store(at, lines[at.index]),
                );
            }
        }
        Some([Doubling::<S, REVERSE>::last(s), Doubling::<S, REVERSE>::last(scale)])
    }
}
