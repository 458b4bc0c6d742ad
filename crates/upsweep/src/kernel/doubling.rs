//! Scans inside a vector, for numbers that are contiguous in time.
//!
//! Each step is the map `s ↦ x * s + g`, and such maps compose. Three rounds of doubling give each element the map
//! of the eight steps that end with it. So a vector of states is one multiplication away from the vector before,
//! and nothing else waits for that.

use fearless_simd::{f64x8, prelude::*};

use super::runs::{Place, with_time};
use super::vector::Real;

/// A map `s ↦ scale * s + addend` in each element.
#[derive(Clone, Copy)]
pub struct Maps<S: Simd> {
    pub scale: f64x8<S>,
    pub addend: f64x8<S>,
}

impl<S: Simd> Maps<S> {
    #[inline(always)]
    fn identity(simd: S) -> Self {
        // Shifting in a positive zero compiles to an instruction that AMD's cores run in series.
        Self { scale: f64x8::splat(simd, 1.0), addend: f64x8::splat(simd, -0.0) }
    }

    #[inline(always)]
    fn after(self, earlier: Self) -> Self {
        Self { scale: self.scale * earlier.scale, addend: self.apply(earlier.addend) }
    }

    #[inline(always)]
    pub fn apply(self, states: f64x8<S>) -> f64x8<S> {
        states.mul_add(self.scale, self.addend)
    }
}

/// What the second and third rounds have just seen. Vectors keep memory order, so with `REVERSE` time runs from
/// their last element.
pub struct Doubling<S: Simd, const REVERSE: bool>([Maps<S>; 2]);

impl<S: Simd, const REVERSE: bool> Doubling<S, REVERSE> {
    /// Before the first step nothing happens, so the vector before the first holds the start in every element.
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self([Maps::identity(simd); 2])
    }

    /// For each step of a line, the map of the two steps up to it. `read` gives the maps of any place.
    ///
    /// It reads the line again from one step earlier. Shifting it instead made a scan up to twice as slow on AVX2.
    #[inline(always)]
    pub fn pairs<T: Real>(at: Place, read: impl Fn(Place) -> [Maps<S>; 2]) -> [Maps<S>; 2] {
        let mut maps = read(at);
        let earlier = match at.earlier::<T, REVERSE>() {
            Some(earlier) => read(earlier),
            None => {
                let (mut earlier, mut seen) = (maps, Maps::identity(maps[0].scale.token()));
                for half in with_time::<REVERSE>(T::HALVES) {
                    (earlier[half], seen) = (Self::delayed(1, maps[half], seen), maps[half]);
                }
                earlier
            }
        };
        for half in 0..T::HALVES {
            maps[half] = maps[half].after(earlier[half]);
        }
        maps
    }

    /// From the [`Self::pairs`] of the next eight steps, the maps of the eight steps up to each.
    #[inline(always)]
    pub fn next(&mut self, mut maps: Maps<S>) -> Maps<S> {
        for round in 0..2 {
            let seen = std::mem::replace(&mut self.0[round], maps);
            maps = maps.after(Self::delayed(2 << round, maps, seen));
        }
        maps
    }

    #[inline(always)]
    fn delayed(distance: usize, maps: Maps<S>, earlier: Maps<S>) -> Maps<S> {
        Maps {
            scale: Self::delay(distance, maps.scale, earlier.scale),
            addend: Self::delay(distance, maps.addend, earlier.addend),
        }
    }

    /// What each element's predecessor by 1, 2 or 4 holds, where `earlier` is the vector before `values`.
    #[inline(always)]
    fn delay(distance: usize, values: f64x8<S>, earlier: f64x8<S>) -> f64x8<S> {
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
