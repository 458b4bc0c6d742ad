//! The plain loop over tiles that lie [`Apart`], four lanes at a time.
//!
//! Lanes that are contiguous in time are read a stretch at a time, and transposed in registers. Any others, and the
//! last few steps, are gathered number by number.

use std::cell::Cell;
use std::mem::MaybeUninit;

use fearless_simd::{f64x4, f64x8, mask64x8, prelude::*};

use super::roles::{INPUTS, ROLES, Roles};
use super::strands::{Quad, STRETCH, Strands};
use super::vector::Real;
use super::{Apart, Tiles};
use crate::layout::LINE;

/// The bytes by which each of some crowded lanes follows the one before, and so keeps out of its way in the cache.
/// That halved the time of a recurrence on lanes of 4096 steps.
const LAG: usize = 2 * LINE;

/// A lane must be so many times as long as that, to repay the steps for which it is idle.
const LAGS_IN_A_LANE: usize = 24;

/// Lanes may lag only if their steps are at most so many numbers apart.
const SPARSEST: usize = 4;

/// Room for the steps of a lag, in either direction from its middle.
type Idle<T> = [[T; SPARSEST * LAG / size_of::<f32>()]; 2];

/// One step: the inputs to get, and the outputs to set.
pub type Cells<'a, S> = Roles<&'a Cell<Quad<S>>>;

/// A way through each group of [`Tiles`]. The outputs of a step are written only after its inputs are read.
pub struct Walk<'a, S, T, const P: usize> {
    simd: S,
    strands: Roles<Strands<'a, T, P>>,
    steps: usize,
    /// Whether all lanes are contiguous, at rising addresses or at falling ones.
    rises: bool,
    falls: bool,
    /// The steps of a [`LAG`], if that pays.
    lag: usize,
}

impl<'a, S: Simd, T: Real, const P: usize> Walk<'a, S, T, P> {
    #[inline(always)]
    pub fn new(simd: S, tiles: &Tiles<'a, Apart<T, P>>) -> Self {
        assert!(tiles.keep.is_none() && tiles.exponents.is_none());
        let (steps, size) = (tiles.steps, Strands::<T, P>::SIZE);
        let (mut rises, mut falls, mut is_dense, mut is_crowded) = (true, true, true, false);
        let strands = tiles.roles().map(
            #[inline(always)]
            |role, tile| {
                let strands = Strands::of(tile, steps);
                let stands_still = role < INPUTS && strands.stride() == 0;
                rises &= strands.stride() == size || stands_still;
                falls &= strands.stride() == -size || stands_still;
                is_dense &= strands.stride().abs() <= SPARSEST as isize * size;
                is_crowded |= role >= INPUTS && strands.is_crowded();
                strands
            },
        );
        let lag = LAG / size.unsigned_abs();
        let pays = is_crowded && is_dense && steps >= LAGS_IN_A_LANE * lag;
        Self { simd, strands, steps, rises, falls, lag: if pays { lag } else { 0 } }
    }

    /// The same, with its lanes in step however they lie.
    #[inline(always)]
    pub fn in_step(self) -> Self {
        Self { lag: 0, ..self }
    }

    /// Takes the `state` of one group across its steps.
    ///
    /// Lanes that are written may start and end one after another, unless they are [`Self::in_step`]. Then the index
    /// that `step` is given starts from zero several times, and it also sees ones in the lanes that are idle. Their
    /// state is kept.
    #[inline(always)]
    pub fn fold(
        &self,
        group: usize,
        mut state: Quad<S>,
        mut step: impl FnMut(usize, Quad<S>, Cells<S>) -> Quad<S>,
    ) -> Quad<S> {
        let strands = self.strands.map(
            #[inline(always)]
            |_, first| first.group(group),
        );
        let (lag, mut time, mut idle) = (self.lag, 0, MaybeUninit::<[Idle<T>; 2]>::uninit());
        if lag > 0 {
            idle.write([[[T::one(); _]; _]; _]);
        }
        // An idle lane reads ones from the first, and writes to the second.
        let middles = [0, 1].map(|index| {
            idle.as_mut_ptr()
                .cast::<Idle<T>>()
                .wrapping_add(index)
                .cast::<u8>()
                .wrapping_add(size_of::<Idle<T>>() / 2)
        });
        while time < self.steps + 3 * lag {
            let (together, before) = ((3 * lag..self.steps).contains(&time), state);
            let (len, mut here) = (if together { self.steps - time } else { lag }, strands);
            let step_of = |lane: usize| time.checked_sub(lane * lag).filter(|&step| step < self.steps);
            if lag > 0 {
                here = strands.map(
                    #[inline(always)]
                    |role, strands| {
                        strands.resumed([0, 1, 2, 3].map(step_of), middles[usize::from(role >= INPUTS)])
                    },
                );
            }
            self.cross(
                here,
                len,
                #[inline(always)]
                |index, cells| state = step(index, state, cells),
            );
            if !together {
                let busy = (0..4 * P).map(|index| u64::from(step_of(index / P).is_some()) << index).sum();
                let [after, before]: [f64x8<S>; 2] =
                    [state[0].combine(state[1]), before[0].combine(before[1])];
                state = mask64x8::from_bitmask(self.simd, busy).select(after, before).split().into();
            }
            time += len;
        }
        state
    }

    /// Visits the first `steps` of some strands, which have so many.
    #[inline(always)]
    fn cross(&self, strands: Roles<Strands<T, P>>, steps: usize, mut visit: impl FnMut(usize, Cells<S>)) {
        let done = match (self.rises, self.falls) {
            // With the checks of a debug build, stretches more than double the time that this crate takes to compile.
            _ if cfg!(debug_assertions) => 0,
            (true, _) => self.by_stretches::<false>(strands, steps, &mut visit),
            (_, true) => self.by_stretches::<true>(strands, steps, &mut visit),
            _ => 0,
        };
        let cells = [[f64x4::splat(self.simd, 0.0); 2]; ROLES].map(Cell::new);
        for step in done..steps {
            // SAFETY: each has the step.
            unsafe {
                strands.inputs().map(
                    #[inline(always)]
                    |role, from| cells[role].set(from.gather(self.simd, step)),
                );
                visit(step, strands.map(|role, _| &cells[role]));
                strands.outputs().map(
                    #[inline(always)]
                    |role, to| to.scatter(step, cells[role].get()),
                );
            }
        }
    }

    /// Visits the whole stretches in so many `steps`, and returns where they end.
    #[inline(always)]
    fn by_stretches<const FALLS: bool>(
        &self,
        strands: Roles<Strands<T, P>>,
        steps: usize,
        visit: &mut impl FnMut(usize, Cells<S>),
    ) -> usize {
        let (len, mut room) = (STRETCH / P, [[[f64x4::splat(self.simd, 0.0); 2]; STRETCH]; ROLES]);
        for start in (0..steps / len).map(|stretch| stretch * len) {
            // SAFETY: each has the stretch, and runs this way.
            unsafe {
                strands.inputs().map(
                    #[inline(always)]
                    |role, from| from.load_stretch::<S, FALLS>(self.simd, start, &mut room[role]),
                );
                let cells = Cell::from_mut(&mut room).as_array_of_cells();
                unrolled(
                    len,
                    #[inline(always)]
                    |step| {
                        let index = if FALLS { len - 1 - step } else { step };
                        visit(start + step, strands.map(|role, _| &cells[role].as_array_of_cells()[index]));
                    },
                );
                strands.outputs().map(
                    #[inline(always)]
                    |role, to| to.store_stretch::<S, FALLS>(start, &room[role]),
                );
            }
        }
        steps / len * len
    }
}

/// Visits the first four or eight indices. The compiler would not unroll such a loop, and so would keep a stretch
/// in memory.
#[inline(always)]
fn unrolled(count: usize, mut visit: impl FnMut(usize)) {
    let _ = [visit(0), visit(1), visit(2), visit(3)];
    if count > 4 {
        let _ = [visit(4), visit(5), visit(6), visit(7)];
    }
}
