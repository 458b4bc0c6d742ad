//! The choice of a layout for a pass over numbers. The limits here were measured.

use crate::kernel::{Real, has_whole_line_registers};
use crate::layout::{Operand, Schedule, Sweep, TIME};
use crate::schedule::Plan;

/// Lanes of fewer bytes than this are quicker to copy side by side than to visit four at a time. A backward pass
/// visits each twice, and needs twice as many.
const SHORTEST_APART: usize = 20;

/// Real lanes fill their groups of four from so many on, and leave threads enough of them.
const FEWEST_APART: usize = 8;

/// On lanes this long, the kernels along time catch up in a forward product, and in `f64`. They lead where a product
/// decays.
const LONG_LANE: usize = 500;

/// So many steps of a product repay a task for a few lanes that lie side by side.
const STEPS_WORTH_A_TASK: usize = 256;

/// Up to so many factors, more threads gain less than chunks of time cost.
const MOST_FOR_ONE_THREAD: usize = 1 << 17;

#[derive(Clone, Copy)]
pub enum Choice {
    Across,
    /// Whether time runs to falling addresses.
    Along(bool),
    Apart,
}

/// Whether lanes of numbers suit the kernels that run along time: they lie apart, and have enough steps.
pub fn runs_along<T: Real>(lead: &Operand) -> bool {
    // From there they were seen to beat the kernels across lanes, which are at their best on whole lines of `f32`.
    let enough = if T::HALVES == 2 && lead.lanes() >= T::LANES { 112 } else { 48 };
    lead.steps() >= enough && lead.inner_axis().is_none()
}

/// `is_guarded` says that it is a pass of a range-safe product.
pub fn choose<T: Real>(sweep: &Sweep, schedule: Schedule, is_guarded: bool) -> Choice {
    let (lead, leg) = (sweep.lead(), &sweep.legs[0]);
    // Only the other layouts restart a state or keep its exponent.
    let may_lie_apart = !sweep.restarts() && leg.exponents.is_none();
    if lead.inner_axis().is_some() {
        let pays = may_lie_apart && leaves_gaps::<T>(lead, is_guarded);
        return if pays { Choice::Apart } else { Choice::Across };
    }
    let may_run_along = lead.dtype().parts() == 1 && (sweep.restarts() || runs_along::<T>(lead));
    let shortest = SHORTEST_APART * if sweep.course.backward { 2 } else { 1 };
    if may_run_along && (!may_lie_apart || is_quicker_along::<T>(sweep, schedule, is_guarded)) {
        Choice::Along(leg.keep.as_ref().unwrap_or(lead).axes()[TIME].stride < 0)
    } else if may_lie_apart && lead.steps() >= shortest.div_ceil(lead.dtype().working().size()) {
        Choice::Apart
    } else {
        Choice::Across
    }
}

/// Whether lanes that lie side by side fill lines so badly that they are quicker four at a time.
fn leaves_gaps<T: Real>(lead: &Operand, is_guarded: bool) -> bool {
    let (row, steps) = (lead.abreast(), lead.steps());
    if lead.dtype() != T::DTYPE || steps < STEPS_WORTH_A_TASK {
        return false;
    }
    // Only chunks of time would let threads share a few long rows.
    let is_shared = lead.lanes() >= 4 * row || lead.lanes().saturating_mul(steps) <= MOST_FOR_ONE_THREAD;
    match row {
        2 => T::HALVES == 1 && Plan::splits_runs(lead),
        _ => is_guarded && is_shared && row < 2 * T::LANES && !row.is_multiple_of(T::LANES),
    }
}

/// Whether real lanes that lie apart are quicker one by one than four at a time.
fn is_quicker_along<T: Real>(sweep: &Sweep, schedule: Schedule, is_guarded: bool) -> bool {
    let lead = sweep.lead();
    let (lanes, is_long) =
        (lead.longest_axis(None).map_or(1, |axis| lead.axes()[axis].len), lead.steps() >= LONG_LANE);
    match schedule {
        Schedule::Sequential => lanes == 1,
        // Wider registers speed up only the kernels along time.
        _ if has_whole_line_registers() => true,
        _ if is_guarded && !sweep.course.backward && is_long => true,
        _ if Plan::splits_runs(lead) => sweep.legs[0].factors.is_none(),
        _ => lanes < FEWEST_APART || (T::HALVES == 1 && is_long),
    }
}

/// Runs `$algebra`, a struct with a `layout` to fill in, in the `$choice` of layout for the real type `T`.
macro_rules! in_layout {
    ($choice:expr, $sweep:expr, $schedule:expr, $algebra:ident { $($field:ident),* }) => {{
        use $crate::kernel::{Across, Along, Apart};
        use $crate::ops::layouts::Choice;
        use $crate::schedule::in_windows;
        match $choice {
            Choice::Across => in_windows(&$algebra::<Across<T>> { $($field,)* layout: std::marker::PhantomData }, $sweep, $schedule),
            Choice::Along(false) => in_windows(&$algebra::<Along<T, false>> { $($field,)* layout: std::marker::PhantomData }, $sweep, $schedule),
            Choice::Along(true) => in_windows(&$algebra::<Along<T, true>> { $($field,)* layout: std::marker::PhantomData }, $sweep, $schedule),
            Choice::Apart => in_windows(&$algebra::<Apart<T>> { $($field,)* layout: std::marker::PhantomData }, $sweep, $schedule),
        }
    }};
}
pub(super) use in_layout;
