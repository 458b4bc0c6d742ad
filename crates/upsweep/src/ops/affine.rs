//! `h[i] = a[i] * h[i-1] + b[i]` on numbers, and its adjoint, which is the same recurrence.

use std::marker::PhantomData;

use num_complex::Complex64;

use super::{in_best_layout, reset};
use crate::algebra::power_of_two;
use crate::error::Result;
use crate::kernel::affine::{Kernels, Stepping};
use crate::kernel::{Across, Lookahead, Numbers, Packed, Real, Tile, Tiles};
use crate::layout::{Course, Schedule, Sweep};
use crate::schedule::{self, Algebra, Summarize, in_windows};

/// A summary's scale starts from this. Then whatever underflows in it would have underflowed in a
/// state up to that size, too.
const HEADROOM: f64 = power_of_two(256);

pub fn run<T: Real>(sweep: &Sweep, schedule: Schedule) -> Result<()> {
    let (course, in_order) = (sweep.course, schedule == Schedule::Sequential);
    let is_complex = sweep.lead().dtype().parts() == 2;
    if is_complex && sweep.lead().lanes() <= 2 && (in_order || sweep.restarts()) {
        schedule::in_order(&Recurrence::<Packed<T>> { course, in_order, layout: PhantomData }, sweep)
    } else if is_complex {
        in_windows(&Recurrence::<Across<T, 2>> { course, in_order, layout: PhantomData }, sweep, schedule)
    } else {
        in_best_layout!(sweep, schedule, Recurrence { course, in_order })
    }
}

struct Recurrence<L> {
    course: Course,
    in_order: bool,
    layout: PhantomData<L>,
}

#[derive(Default)]
struct Carry {
    states: Vec<Numbers>,
    /// No step has been taken from the identity.
    fresh: bool,
}

impl<L: Kernels> Algebra for Recurrence<L> {
    type Layout = L;
    type Carry = Carry;

    fn start(&self, carry: &mut Carry, groups: usize, first: Option<Tile<L>>) {
        carry.fresh = first.is_none() && self.course.multiplies_out();
        reset(&mut carry.states, groups, L::splat(carry.fresh.into()));
        first.inspect(|first| first.read(&mut carry.states));
    }

    fn sweep(&self, carry: &mut Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        let how = Stepping {
            course: self.course,
            fresh: std::mem::take(&mut carry.fresh),
            in_order: self.in_order,
        };
        L::sweep(&mut carry.states, tiles, how, ahead);
    }

    fn finish(&self, carry: &mut Carry, last: Tile<L>) {
        last.write(&carry.states);
    }
}

impl<L: Kernels> Summarize for Recurrence<L> {
    /// The scales and addends of the maps `s ↦ scale * s + addend`.
    type Summary = (Vec<Numbers>, Vec<Numbers>);

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        reset(scales, tiles.groups, L::splat(HEADROOM));
        reset(addends, tiles.groups, L::splat(0.0));
        L::summarize(addends, scales, tiles, self.course, ahead);
    }

    fn apply(&self, (scales, addends): &mut Self::Summary, carry: &mut Carry, starts: &mut Carry) -> bool {
        let get = |numbers: &Numbers, lane: usize| {
            let parts = &numbers.0.as_flattened()[lane * L::PARTS..][..L::PARTS];
            Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0))
        };
        let set = |numbers: &mut Numbers, lane: usize, z: Complex64| {
            numbers.0.as_flattened_mut()[lane * L::PARTS..][..L::PARTS]
                .copy_from_slice(&[z.re, z.im][..L::PARTS]);
        };
        reset(&mut starts.states, scales.len(), L::splat(0.0));
        for (group, starts) in starts.states.iter_mut().enumerate() {
            let mut s = get(&carry.states[group], 0);
            for lane in 0..L::WIDTH {
                set(starts, lane, s);
                let within = s.l1_norm() <= HEADROOM;
                s = get(&scales[group], lane) * s / HEADROOM + get(&addends[group], lane);
                if !(within && s.is_finite()) {
                    return false;
                }
            }
            set(&mut addends[group], 0, s);
        }
        std::mem::swap(&mut carry.states, addends);
        carry.fresh = false;
        true
    }
}
