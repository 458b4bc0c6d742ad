//! The choice of a layout for a pass over numbers. The limits here were measured.

use crate::kernel::{Real, has_whole_line_registers};
use crate::layout::{Operand, Schedule, Sweep, TIME};
use crate::schedule::Plan;

/// Lanes of fewer bytes than this are quicker to copy side by side than to visit four at a time. A backward pass
/// visits each twice, and needs twice as many.
const SHORTEST_APART: usize = 20;

/// Real lanes fill their groups of four from so many on, and leave threads enough of them.
const FEWEST_APART: usize = 8;

/// On lanes this long, a product along time is as quick as any, and quicker where it decays. So is any pass in `f64`.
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
    let (steps, is_real, has_factors) = (lead.steps(), lead.dtype().parts() == 1, leg.factors.is_some());
    let along = Choice::Along(leg.keep.as_ref().unwrap_or(lead).axes()[TIME].stride < 0);
    let suits_along = is_real && runs_along::<T>(lead);
    if sweep.restarts() || leg.exponents.is_some() {
        let is_one_run = is_real && sweep.restarts() && lead.inner_axis().is_none();
        return if suits_along || is_one_run { along } else { Choice::Across };
    }
    if lead.inner_axis().is_some() {
        let row = lead.abreast();
        let leaves_gaps = (3..2 * T::LANES).contains(&row) && !row.is_multiple_of(T::LANES);
        // Only chunks of time let threads share a few long rows.
        let is_shared = lead.lanes() >= 4 * row || lead.lanes().saturating_mul(steps) <= MOST_FOR_ONE_THREAD;
        let pays = is_guarded && lead.dtype() == T::DTYPE && steps >= STEPS_WORTH_A_TASK;
        return if leaves_gaps && is_shared && pays { Choice::Apart } else { Choice::Across };
    }
    let lanes = lead.longest_axis(None).map_or(1, |axis| lead.axes()[axis].len);
    let along_wins = match schedule {
        Schedule::Sequential => lanes == 1,
        // Their eight steps then take one instruction, as four lanes do.
        _ if has_whole_line_registers() => true,
        _ if is_guarded && !sweep.course.backward && steps >= LONG_LANE => true,
        _ if Plan::splits_runs(lead) => !has_factors,
        _ => lanes < FEWEST_APART || (T::HALVES == 1 && steps >= LONG_LANE),
    };
    match () {
        _ if suits_along && along_wins => along,
        _ if steps * lead.dtype().working().size() >= SHORTEST_APART << u32::from(sweep.course.backward) => {
            Choice::Apart
        }
        _ => Choice::Across,
    }
}

/// Runs `$algebra`, a struct with a `layout` to fill in, in the layout of real numbers that is the `$choice`.
macro_rules! in_layout {
    ($choice:expr, $sweep:expr, $schedule:expr, $algebra:ident { $($field:ident),* }) => {{
        use $crate::kernel::{Across, Along, Apart};
        use $crate::ops::layouts::Choice;
        use $crate::schedule::in_windows;
        match $choice {
            Choice::Across => in_windows(&$algebra::<Across<T>> { $($field,)* layout: PhantomData }, $sweep, $schedule),
            Choice::Along(false) => in_windows(&$algebra::<Along<T, false>> { $($field,)* layout: PhantomData }, $sweep, $schedule),
            Choice::Along(true) => in_windows(&$algebra::<Along<T, true>> { $($field,)* layout: PhantomData }, $sweep, $schedule),
            Choice::Apart => in_windows(&$algebra::<Apart<T>> { $($field,)* layout: PhantomData }, $sweep, $schedule),
        }
    }};
}
pub(super) use in_layout;
