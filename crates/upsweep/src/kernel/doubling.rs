//! Scans inside a vector, for numbers that are contiguous in time.
//!
//! Each step is the map `s ↦ x * s + g`, and such maps compose. Three rounds of doubling give each element the map
//! of the eight steps that end with it. So a vector of states is one multiplication away from the vector before,
//! and nothing else waits for that.

use fearless_simd::{f64x8, prelude::*};

/// A map `s ↦ scale * s + addend` in each element.
#[derive(Clone, Copy)]
pub struct Maps<S: Simd> {
    pub scale: f64x8<S>,
    pub addend: f64x8<S>,
}

impl<S: Simd> Maps<S> {
    #[inline(always)]
    pub fn apply(self, states: f64x8<S>) -> f64x8<S> {
        states.mul_add(self.scale, self.addend)
    }
}

/// What each round has seen last. Vectors keep memory order, so with `REVERSE` time runs from their last element.
pub struct Doubling<S: Simd, const REVERSE: bool>([Maps<S>; 3]);

impl<S: Simd, const REVERSE: bool> Doubling<S, REVERSE> {
    /// Before the first step nothing happens, so the vector before the first holds the start in every element.
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        // Shifting in a positive zero compiles to an instruction that AMD's cores run in series.
        Self([Maps { scale: f64x8::splat(simd, 1.0), addend: f64x8::splat(simd, -0.0) }; 3])
    }

    /// From the maps of the next eight steps, those of the eight steps up to each.
    #[inline(always)]
    pub fn next(&mut self, mut maps: Maps<S>) -> Maps<S> {
        for round in 0..3 {
            let seen = std::mem::replace(&mut self.0[round], maps);
            maps.addend = maps.apply(Self::delay(1 << round, maps.addend, seen.addend));
            maps.scale *= Self::delay(1 << round, maps.scale, seen.scale);
        }
        maps
    }

    /// What each element's predecessor by 1, 2 or 4 holds, where `earlier` is the vector before `values`.
    #[inline(always)]
    pub fn delay(distance: usize, values: f64x8<S>, earlier: f64x8<S>) -> f64x8<S> {
        match (distance, REVERSE) {
            (1, true) => values.slide::<1>(earlier),
            (2, true) => values.slide::<2>(earlier),
            (_, true) => values.slide::<4>(earlier),
            (1, false) => earlier.slide::<7>(values),
            (2, false) => earlier.slide::<6>(values),
            (_, false) => earlier.slide::<4>(values),
        }
    }

    /// Replaces `states` with the `next`. Returns the state before each step of those, or else after it.
    #[inline(always)]
    pub fn advance(states: &mut f64x8<S>, next: f64x8<S>, shows_before: bool) -> f64x8<S> {
        let earlier = std::mem::replace(states, next);
        if shows_before { Self::delay(1, next, earlier) } else { next }
    }

    /// The latest element.
    #[inline(always)]
    pub fn last(values: f64x8<S>) -> f64 {
        values[if REVERSE { 0 } else { 7 }]
    }
}
