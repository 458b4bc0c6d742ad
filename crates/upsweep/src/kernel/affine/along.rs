//! Real recurrences that are contiguous in time, eight steps at once.
//!
//! Steps are regrouped only where that stays in range. Elsewhere they are taken one by one.

use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::singly::one_by_one;
use super::{Kernels, Stepping, flushed};
use crate::algebra::power_of_two;
use crate::kernel::doubling::Doubling;
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::runs::{Runs, SPAN, SpanLines, with_time};
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Along, Lookahead, Numbers, Tiles};
use crate::layout::Course;

/// Eight factors that are zero or within this ratio of 1 multiply out without underflow.
const TAME: f64 = power_of_two(120);

impl<T: Real, const REVERSE: bool> Kernels for Along<T, REVERSE> {
    fn sweep(
        states: &mut [Numbers],
        scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Self>,
        how: Stepping,
        _: &mut Lookahead,
    ) {
        let course = how.course;
        if how.in_order {
            for (group, state) in states.iter_mut().enumerate() {
                state[0] = one_by_one([state[0], 0.0], tiles.runs(group), 0..tiles.steps, course)[0];
            }
            return;
        }
        specialized!(simd, tiles:
            ADDENDS, ADDENDS | STATES, FACTORS | ADDENDS, FACTORS | ADDENDS | STATES,
            FACTORS | ADDENDS | PREFIXES | STATES | GRADIENTS
            => Recurrence::<_, REVERSE>(simd, course).run(states, scales, tiles));
    }
}

#[derive(Clone, Copy)]
struct Recurrence<S, const REVERSE: bool>(S, Course);

/// Where the states and the gradients of a span wait until they are known to be right.
type Results<S, T> = [SpanLines<S, T>; 2];

impl<S: Simd, const REVERSE: bool> Recurrence<S, REVERSE> {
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
            let mut carry = [states[group][0], scales.as_ref().map_or(0.0, |scales| scales[group][0])];
            for start in (0..tiles.steps).step_by(SPAN) {
                let span = start..tiles.steps.min(start + SPAN);
                let crossed = match self.1.shows_before() {
                    true => self.cross::<T, true>(carry, runs, &span, &mut results),
                    false => self.cross::<T, false>(carry, runs, &span, &mut results),
                };
                carry = crossed.unwrap_or_else(|| one_by_one(carry, runs, span, self.1));
            }
            states[group][0] = carry[0];
            if let Some(scales) = &mut scales {
                scales[group][0] = carry[1];
            }
        }
    }

    /// Takes a state across a span, and if no states are written, a scale too.
    /// Returns nothing, with nothing written, if that left the range.
    #[inline(always)]
    fn cross<T: Real, const BEFORE: bool>(
        self,
        carry: [f64; 2],
        runs: Runs<T, REVERSE>,
        span: &Range<usize>,
        [states, gradients]: &mut Results<S, T>,
    ) -> Option<[f64; 2]> {
        let (Self(simd, course), mut range) = (self, Magnitudes::new(self.0));
        runs.inspect::<S>(
            simd,
            runs.factors,
            span,
            #[inline(always)]
            |line| range.include(line),
        );
        if !range.are_within(TAME) {
            return None;
        }

        let (mut s, mut scale) = (f64x8::splat(simd, carry[0]), f64x8::splat(simd, carry[1]));
        let (mut doubling, mut poison) =
            (Doubling::<S, REVERSE>::new(simd), splat::<S, T::Line<S>>(simd, 0.0));
        runs.for_each_line(
            span,
            #[inline(always)]
            |at| {
                let (maps, mut shown) = (runs.pairs(simd, at, course.backward && course.exclusive), [s; 2]);
                for half in with_time::<REVERSE>(T::HALVES) {
                    let maps = doubling.next(maps[half]);
                    let next = maps.apply(s);
                    shown[half] = Doubling::<S, REVERSE>::advance(&mut s, next, BEFORE);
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
                    if runs.factors.is_some() && T::HALVES == 2 {
                        poison = states[at.index].mul_add(T::zero(), poison);
                    }
                }
            },
        );
        // A state that is not finite leaves none after it in its element that is.
        if !s.is_finite().all_true() || poison.is_nan().any_true() {
            return None;
        }
        runs.write::<S>(runs.gradients, span, gradients);
        runs.write::<S>(runs.states, span, states);
        Some([Doubling::<S, REVERSE>::last(s), Doubling::<S, REVERSE>::last(flushed(scale))])
    }
}
