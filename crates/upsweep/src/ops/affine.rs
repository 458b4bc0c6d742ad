//! `h[i] = a[i] * h[i-1] + b[i]` on numbers, and its adjoint, which is the same recurrence.

use std::marker::PhantomData;

use num_complex::Complex64;

use super::layouts::{Choice, choose, in_layout};
use super::reset;
use crate::algebra::power_of_two;
use crate::error::Result;
use crate::kernel::affine::{Kernels, Stepping};
use crate::kernel::{Across, Apart, Lookahead, Numbers, Packed, Real, Tile, Tiles};
use crate::layout::{Course, Schedule, Sweep};
use crate::schedule::{Algebra, Plan, Summarize, in_windows};

/// A summary's scale starts from this. Then whatever underflows in it would have underflowed in a
/// state up to that size, too.
const HEADROOM: f64 = power_of_two(256);

/// So many steps repay a second pass, for the lanes that do not fill a vector. On 64 steps of 20 lanes it
/// gained an eighth.
const STEPS_WORTH_A_PASS: usize = 64;

pub fn run<T: Real>(sweep: Sweep, schedule: Schedule) -> Result<()> {
    let lead = sweep.lead();
    let (lanes, parts) = (lead.abreast(), lead.dtype().parts());
    let whole = lanes - lanes % (T::LANES / parts);
    if fit_one_row(lanes, parts, sweep.legs[0].factors.is_some()) || is_lone_pair(&sweep, schedule) {
        as_rows::<T>(sweep, schedule)
    } else if let Some(axis) = lead.inner_axis()
        && whole > 0
        && (lanes - whole) * parts > 1
        && sweep.steps() >= STEPS_WORTH_A_PASS
    {
        // What is left over is less than a line, and so fits a row.
        as_lanes::<T>(&sweep.narrow(axis, 0..whole), schedule)?;
        as_rows::<T>(sweep.narrow(axis, whole..lanes), schedule)
    } else {
        as_lanes::<T>(&sweep, schedule)
    }
}

/// Whether so many `lanes` side by side are quickest as the row of one.
pub fn fit_one_row(lanes: usize, parts: usize, has_factors: bool) -> bool {
    // A step of complex products waits twice as long for the one before, which two lanes do not repay.
    // Eight fill a line of `complex64`, which is not widened there.
    let reals = if parts == 2 && has_factors { 6..=14 } else { 3..=Numbers::LEN };
    reals.contains(&lanes.saturating_mul(parts))
}

/// Whether it is one or two rows of two real lanes, which could fill a vector only with chunks of time, and those
/// are barred or do not pay. So is one complex lane that restarts.
fn is_lone_pair(sweep: &Sweep, schedule: Schedule) -> bool {
    let (lead, parts) = (sweep.lead(), sweep.lead().dtype().parts());
    let is_barred = schedule == Schedule::Sequential || sweep.restarts();
    let pays = Plan::splits_runs(lead) || parts == 2;
    lead.abreast() * parts == 2 && lead.lanes() <= 2 * lead.abreast() && (is_barred || !pays)
}

fn as_rows<T: Real>(mut sweep: Sweep, schedule: Schedule) -> Result<()> {
    if let Some(axis) = sweep.lead().inner_axis() {
        sweep.fold_into_columns(axis);
    }
    let how = How::new(&sweep, schedule);
    in_windows(&Recurrence::<Packed<T>> { how, layout: PhantomData }, &sweep, schedule)
}

fn as_lanes<T: Real>(sweep: &Sweep, schedule: Schedule) -> Result<()> {
    let how = How::new(sweep, schedule);
    match (how.parts, choose::<T>(sweep, schedule, false)) {
        (1, choice) => in_layout!(choice, sweep, schedule, Recurrence { how }),
        (_, Choice::Apart) => {
            in_windows(&Recurrence::<Apart<T, 2>> { how, layout: PhantomData }, sweep, schedule)
        }
        _ => in_windows(&Recurrence::<Across<T, 2>> { how, layout: PhantomData }, sweep, schedule),
    }
}

/// What a pass is in any layout.
#[derive(Clone, Copy)]
struct How {
    course: Course,
    in_order: bool,
    /// Numbers in each lane, and real numbers in each of those.
    columns: usize,
    parts: usize,
}

impl How {
    fn new(sweep: &Sweep, schedule: Schedule) -> Self {
        let [_, columns, parts] = sweep.state();
        Self { course: sweep.course, in_order: schedule == Schedule::Sequential, columns, parts }
    }
}

struct Recurrence<L> {
    how: How,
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
        carry.fresh = first.is_none() && self.how.course.multiplies_out();
        match carry.fresh {
            true => reset(&mut carry.states, groups, Numbers::filled(1.0, self.how.parts)),
            // Zeros that the compiler knows of save a fifth of a scan of one step.
            false => reset(&mut carry.states, groups, Numbers::default()),
        }
        first.inspect(|&first| L::read(first, &mut carry.states));
    }

    fn sweep(&self, carry: &mut Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        let how = Stepping {
            course: self.how.course,
            fresh: std::mem::take(&mut carry.fresh),
            in_order: self.how.in_order,
        };
        L::sweep(&mut carry.states, None, tiles, how, ahead);
    }

    fn finish(&self, carry: &mut Carry, last: Tile<L>) {
        L::write(last, &carry.states);
    }
}

impl<L: Kernels> Summarize for Recurrence<L> {
    /// The scales and addends of the maps `s ↦ scale * s + addend`.
    type Summary = (Vec<Numbers>, Vec<Numbers>);

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        reset(scales, tiles.groups, Numbers::filled(HEADROOM, self.how.parts));
        reset(addends, tiles.groups, Numbers::default());
        let how = Stepping { course: self.how.course, fresh: false, in_order: false };
        L::sweep(addends, Some(scales), &tiles.inputs(), how, ahead);
    }

    fn apply(&self, (scales, addends): &mut Self::Summary, carry: &mut Carry, starts: &mut Carry) -> bool {
        let get = |numbers: &Numbers, index: usize| {
            let parts = &numbers.0.as_flattened()[index * self.how.parts..][..self.how.parts];
            Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0))
        };
        let set = |numbers: &mut Numbers, index: usize, z: Complex64| {
            numbers.0.as_flattened_mut()[index * self.how.parts..][..self.how.parts]
                .copy_from_slice(&[z.re, z.im][..self.how.parts]);
        };
        reset(&mut starts.states, scales.len(), Numbers::default());
        for (group, starts) in starts.states.iter_mut().enumerate() {
            for column in 0..self.how.columns {
                let mut s = get(&carry.states[group], column);
                for index in (0..L::WIDTH).map(|lane| lane * self.how.columns + column) {
                    set(starts, index, s);
                    let within = s.l1_norm() <= HEADROOM;
                    s = get(&scales[group], index) * s / HEADROOM + get(&addends[group], index);
                    if !(within && s.is_finite()) {
                        return false;
                    }
                }
                set(&mut addends[group], column, s);
            }
        }
        std::mem::swap(&mut carry.states, addends);
        carry.fresh = false;
        true
    }
}
