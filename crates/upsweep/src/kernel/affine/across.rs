//! Recurrences with a lane in each element of a vector, or in each two: the plain loop, on vectors.

use std::marker::PhantomData;

use fearless_simd::{f64x8, prelude::*};

use super::precision::{Narrow, Precision, Wide};
use super::step::Step;
use super::{Kernels, Stepping};
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::Real;
use crate::kernel::views::Cursors;
use crate::kernel::{Across, Lookahead, Numbers, Tiles};
use crate::layout::Course;

/// With so many groups side by side in memory, it pays to read a whole step of them at a time.
const MANY_GROUPS: usize = 3;

/// How far ahead of itself that asks for memory.
const LINES_AHEAD: usize = 48;

impl<T: Real, const P: usize> Kernels for Across<T, P> {
    fn sweep(
        states: &mut [Numbers],
        scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Self>,
        how: Stepping,
        ahead: &mut Lookahead,
    ) {
        // There are no registers for both at once.
        if let Some(scales) = scales {
            if tiles.addends.is_some() {
                Self::sweep(states, None, tiles, how, ahead);
            }
            if tiles.factors.is_some() {
                Self::sweep(scales, None, &Tiles { addends: None, ..*tiles }, how, ahead);
            }
            return;
        }
        // Widening would double the time of a complex64 recurrence, whose rounding does not pile up
        // as that of a sum or a product does. A summary, which writes nothing, needs the range.
        let writes = tiles.states.is_some() || tiles.gradients.is_some();
        let narrow = P == 2 && T::HALVES == 2 && how.course.affine && tiles.factors.is_some() && writes;
        macro_rules! run {
            ($precision:ty, $backward:literal: $($usual:expr),*) => {
                specialized!(simd, tiles: $($usual),* =>
                    Lanes::<_, T, $precision, P, $backward>(simd, PhantomData).sweep(states, tiles, how, ahead))
            };
        }
        match (narrow, how.course.backward) {
            (true, false) => run!(Narrow, false: FACTORS | ADDENDS | STATES),
            (true, true) => run!(Narrow, true:),
            (false, false) => {
                run!(Wide, false: FACTORS | ADDENDS | STATES, ADDENDS | STATES, FACTORS | STATES)
            }
            (false, true) => run!(Wide, true: ADDENDS | STATES),
        }
    }
}

/// Numbers of `P` parts, in the precision `W`.
#[derive(Clone, Copy)]
struct Lanes<S, T, W, const P: usize, const BACKWARD: bool>(S, PhantomData<(T, W)>);

type Line<S, T, W> = [<W as Precision<S, T>>::Vector; 2];

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
impl<S: Simd, T: Real, W: Precision<S, T>, const P: usize, const BACKWARD: bool> Lanes<S, T, W, P, BACKWARD> {
    #[inline(always)]
    fn sweep(
        self,
        states: &mut [Numbers],
        tiles: &Tiles<Across<T, P>>,
        how: Stepping,
        ahead: &mut Lookahead,
    ) {
        let (marks, course, by_steps) = (tiles.marks(how.fresh), how.course, tiles.lie_by_steps());
        if tiles.groups >= MANY_GROUPS && by_steps {
            let steps_ahead = LINES_AHEAD.div_ceil(tiles.groups);
            for state in states.iter_mut().filter(|_| W::VECTORS < T::HALVES) {
                let line = self.load(state);
                Self::hold(state, line);
            }
            for step in 0..tiles.steps {
                let starts = marks.starts(step);
                tiles.for_each_group(
                    step,
                    steps_ahead,
                    #[inline(always)]
                    |group, here| {
                        let s = self.step(self.held(&states[group]), here, starts, course);
                        Self::hold(&mut states[group], s);
                    },
                );
            }
            for state in states.iter_mut().filter(|_| W::VECTORS < T::HALVES) {
                let line = self.held(state);
                *state = Numbers::of(W::to_f64(line));
            }
            return;
        }
        for (group, state) in states.iter_mut().enumerate() {
            let mut s = self.load(state);
            tiles.for_each_step(
                group,
                if by_steps { LINES_AHEAD } else { 0 },
                #[inline(always)]
                |step, here| {
                    if !by_steps && step % 4 == 0 {
                        ahead.fetch(if BACKWARD { 20 } else { 12 });
                    }
                    s = self.step(s, here, marks.starts(step), course);
                },
            );
            *state = Numbers::of(W::to_f64(s));
        }
    }

    #[inline(always)]
    fn step(
        self,
        s: Line<S, T, W>,
        here: Cursors<Across<T, P>>,
        starts: bool,
        course: Course,
    ) -> Line<S, T, W> {
        Step::<P, BACKWARD> { course, vectors: W::VECTORS, starts }.take(
            s,
            here,
            #[inline(always)]
            |from| W::unpack(from.load(self.0)),
            #[inline(always)]
            |to, line| to.store(W::pack(line)),
        )
    }

    /// Between steps a state waits in its own place, as the bits of its precision.
    #[inline(always)]
    fn hold(numbers: &mut Numbers, line: Line<S, T, W>) {
        for half in 0..W::VECTORS {
            numbers.0[half] = line[half].bitcast::<f64x8<S>>().to_array();
        }
    }

    #[inline(always)]
    fn held(self, numbers: &Numbers) -> Line<S, T, W> {
        let [low, high] = numbers.halves(self.0);
        [low.bitcast(), high.bitcast()]
    }

    #[inline(always)]
    fn load(self, numbers: &Numbers) -> Line<S, T, W> {
        W::from_f64(numbers.halves(self.0))
    }
}
