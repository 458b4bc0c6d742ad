//! A backward pass that was not given the forward result.

use super::SCRATCH_BUDGET;
use super::method::Method;
use crate::error::Result;
use crate::layout::{Backward, Forward, Operand, Scratch};

/// Each prefix waits where a gradient will go, and so takes no memory, if there is such a place.
pub fn find_again(method: &Method, pass: &Backward) -> Result<()> {
    let rows = pass.forward.rows();
    let places = [&pass.addends_grad, &pass.factors_grad].into_iter().zip([method.sums[1], method.sums[0]]);
    let place = places
        .filter_map(|(place, sums)| place.as_ref().filter(|_| !sums))
        .find(|place| rows <= place.matrix().0 && place.dtype() == place.dtype().working());
    match place {
        Some(place) => with_prefixes_in(method, pass, place.clone().top(rows)),
        None => from_checkpoints(method, pass),
    }
}

fn with_prefixes_in<'a>(method: &Method, pass: &Backward<'a>, prefixes: Operand<'a>) -> Result<()> {
    method.forward(&pass.recompute(&prefixes))?;
    method.backward(&Backward { prefixes: Some(prefixes), ..pass.clone() })
}

/// Past the scratch budget, keeps O(√N) prefixes: one before each stretch of steps, and those of
/// the stretch at hand.
fn from_checkpoints(method: &Method, pass: &Backward) -> Result<()> {
    let (lead, steps) = (pass.lead(), pass.forward.steps());
    let (rows, dtype) = (pass.forward.rows(), lead.dtype().working());
    let step_bytes = lead.lanes() * rows * lead.matrix().1 * dtype.size();
    let stretch = (SCRATCH_BUDGET / step_bytes).max(steps.isqrt() + 1).min(steps);
    let count = steps.div_ceil(stretch);
    let range = |index: usize| index * stretch..steps.min((index + 1) * stretch);

    let [mut a, mut b, mut c]: [Scratch; 3] = Default::default();
    let prefixes = a.like(lead, stretch, rows, dtype)?;
    let checkpoints = b.like(lead, count - 1, rows, dtype)?;
    let adjoints = c.like(lead, (count - 1).min(2), rows, dtype)?;
    let state = |index: usize| {
        index.checked_sub(1).map_or(pass.forward.initial.clone(), |i| Some(checkpoints.during(i..i + 1)))
    };
    for index in 0..count - 1 {
        method
            .forward(&Forward { last: state(index + 1), ..pass.forward.piece(range(index), state(index)) })?;
    }
    for index in (0..count).rev() {
        let piece = pass.piece(range(index), state(index), (&adjoints, index));
        with_prefixes_in(method, &piece, prefixes.during(0..range(index).len()))?;
    }
    Ok(())
}
