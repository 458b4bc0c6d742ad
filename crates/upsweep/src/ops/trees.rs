//! The built-in operations under the two tree schedules: each lane becomes a slice of affine maps,
//! and is scanned as a user's monoid would be.

use ndarray::Array2;
use num_complex::Complex64;

use super::expect_memory;
use crate::algebra::Monoid;
use crate::algebra::affine::{Composition, Map, Ring};
use crate::error::Result;
use crate::layout::{Backward, Block, Forward, Operand, Region, Route, Schedule};
use crate::schedule::{Plan, pool, slices};

/// Calls a function that is generic in the [`Ring`] of a forward pass.
macro_rules! in_ring {
    ($pass:expr, $function:ident $arguments:tt) => {
        match (($pass.rows(), $pass.lead().matrix().1), $pass.lead().dtype().parts()) {
            ((1, 1), 1) => $function::<f64> $arguments,
            ((1, 1), _) => $function::<Complex64> $arguments,
            (_, 1) => $function::<Array2<f64>> $arguments,
            _ => $function::<Array2<Complex64>> $arguments,
        }
    };
}

pub fn forward(pass: &Forward, schedule: Schedule) -> Result<()> {
    in_ring!(pass, scan(pass, schedule))
}

pub fn backward(pass: &Backward, how: (Schedule, Route)) -> Result<()> {
    in_ring!(pass.forward, pull_back(pass, how))
}

fn scan<R: Ring>(pass: &Forward, schedule: Schedule) -> Result<()> {
    each_lane::<R>(pass, 2, |monoid, lane, mut maps| {
        slices::scan(schedule, &mut maps, monoid.cost(), |a, b| monoid.combine(a, b));
        // The state after so many steps. Before any, it may be zero or the identity.
        let write = |to: &Block, step: usize, steps: usize| {
            let map = steps.checked_sub(usize::from(pass.initial.is_none())).map(|index| &maps[index]);
            let diagonal = if map.is_none() && pass.addends.is_none() { 1.0 } else { 0.0 };
            put(to, step, map.and_then(|map| state(pass, map).as_ref()), diagonal);
        };
        if let Some(states) = pass.states.as_ref().map(|states| states.lane(lane)) {
            (0..pass.steps()).for_each(|step| write(&states, step, step + usize::from(!pass.exclusive)));
        }
        pass.last.iter().for_each(|last| write(&last.lane(lane), 0, pass.steps()));
        Ok(())
    })
}

fn pull_back<R: Ring>(pass: &Backward, how: (Schedule, Route)) -> Result<()> {
    let (forward, steps) = (&pass.forward, pass.forward.steps());
    let layers =
        if how == (Schedule::HillisSteele, Route::Layers) { (steps + 1).ilog2() as usize } else { 0 };
    each_lane::<R>(forward, 8 + layers, |monoid, lane, maps| {
        let [upstream, terminal] = [&pass.upstream, &pass.terminal].map(|o| o.as_ref().map(|o| o.lane(lane)));
        // A gradient of zero is left out, so that it adds nothing even against NaN.
        let gradient = |taken: usize| match taken == steps {
            true => terminal.filter(|terminal| !is_zero(terminal, 0)).map(|terminal| get(&terminal, 0)),
            false => {
                let (upstream, step) = (upstream?, (taken + upstream?.len(Block::STEP)).checked_sub(steps)?);
                (!is_zero(&upstream, step)).then(|| get(&upstream, step))
            }
        };
        let first = steps + 1 - maps.len();
        let mut gradients: Vec<_> = (first..=steps).map(|taken| constant(forward, gradient(taken))).collect();
        slices::pull_back(monoid, how, &maps, &mut gradients);

        let (start, each) = gradients.split_at(gradients.len() - steps);
        let write = |to: &Option<Operand>, values: &mut dyn Iterator<Item = &Option<R>>| {
            let Some(to) = to.as_ref().map(|to| to.lane(lane)) else { return };
            values.enumerate().for_each(|(step, value)| put(&to, step, value.as_ref(), 0.0));
        };
        write(&pass.factors_grad, &mut each.iter().map(|map| &map.scale));
        write(&pass.addends_grad, &mut each.iter().map(|map| &map.addend));
        write(&pass.initial_grad, &mut start.iter().map(|map| state(forward, map)));
        Ok(())
    })
}

/// Visits each lane with its maps: that of `initial` if there is one, then one for each step.
/// Threads take lanes if there are enough, and otherwise share each round. A visit keeps up to so
/// many `copies` of them.
fn each_lane<R: Ring>(
    pass: &Forward,
    copies: usize,
    visit: impl Fn(&Composition<R>, &Region, Vec<Map<R>>) -> Result<()> + Sync,
) -> Result<()> {
    let (lead, size) = (pass.lead(), pass.lead().matrix().1);
    let cost = if lead.entries() <= 2 { 3 } else { 200 + lead.entries() * size.max(pass.rows()) / 8 };
    let threads =
        pool::threads_for([lead.lanes(), pass.steps(), cost].into_iter().fold(4, usize::saturating_mul));
    let plan = Plan::of_lanes(lead, 1, if pool::is_balanced(lead.lanes(), threads) { threads } else { 1 });
    let monoid = Composition::new(cost);
    check_memory::<R>(pass, copies * plan.threads)?;
    plan.share(plan.threads, |tasks| {
        for lane in tasks.map(|task| plan.region(lead, task)) {
            let [factors, addends, initial] =
                [&pass.factors, &pass.addends, &pass.initial].map(|o| o.as_ref().map(|o| o.lane(&lane)));
            let map = |index: usize| match index.checked_sub(usize::from(initial.is_some())) {
                Some(step) => {
                    Map { scale: factors.map(|a| get(&a, step)), addend: addends.map(|b| get(&b, step)) }
                }
                None => constant(pass, initial.map(|initial| get(&initial, 0))),
            };
            let mut maps: Vec<_> = (0..pass.steps() + usize::from(initial.is_some())).map(map).collect();
            // A recurrence starts from zero, which an infinite gate turns into NaN, as in the plain loop.
            if let (None, Some(b), Some(first)) = (initial, addends, maps.first_mut()) {
                *first = monoid.combine(&constant(pass, Some(get(&b.zeros(), 0))), first);
            }
            visit(&monoid, &lane, maps)?;
        }
        Ok(())
    })
}

/// The half of a prefix that is its state.
fn state<'a, R>(pass: &Forward, map: &'a Map<R>) -> &'a Option<R> {
    if pass.addends.is_some() { &map.addend } else { &map.scale }
}

/// A map with nothing but that half.
fn constant<R>(pass: &Forward, state: Option<R>) -> Map<R> {
    if pass.addends.is_some() {
        Map { scale: None, addend: state }
    } else {
        Map { scale: state, addend: None }
    }
}

/// Fails early unless there is memory for so many copies of a lane's maps. The schedules
/// themselves cannot fail, as a user's monoid cannot.
fn check_memory<R>(pass: &Forward, copies: usize) -> Result<()> {
    let (size, rows) = (pass.lead().matrix().1, pass.rows());
    let map_bytes = size_of::<Map<R>>() + if size * rows > 1 { 16 * size * (size + rows) } else { 0 };
    let bytes = (pass.steps() + 1).saturating_mul(map_bytes).saturating_mul(copies);
    expect_memory(bytes, &[copies, pass.steps(), rows, size])
}

/// The row, column and part of each entry of a matrix.
fn entries(block: &Block) -> impl Iterator<Item = [usize; 3]> {
    let [rows, cols, parts] = [Block::ROW, Block::COL, Block::PART].map(|axis| block.len(axis));
    (0..rows).flat_map(move |row| (0..cols).flat_map(move |col| (0..parts).map(move |part| [row, col, part])))
}

fn is_zero(block: &Block, step: usize) -> bool {
    entries(block).all(|[row, col, part]| block.get([0, step, row, col, part, 0]) == 0.0)
}

fn get<R: Ring>(block: &Block, step: usize) -> R {
    let shape = (block.len(Block::ROW), block.len(Block::COL));
    R::from_fn(shape, |[row, col, part]| block.get([0, step, row, col, part, 0]))
}

/// Writes `value`, or else `diagonal` times the identity.
fn put<R: Ring>(block: &Block, step: usize, value: Option<&R>, diagonal: f64) {
    entries(block).for_each(|index @ [row, col, part]| {
        let default = if row == col && part == 0 { diagonal } else { 0.0 };
        block.set([0, step, row, col, part, 0], value.map_or(default, |value| value.part(index)));
    });
}
