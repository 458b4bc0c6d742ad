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
        None => in_scratch(method, pass),
    }
}

fn with_prefixes_in<'a>(method: &Method, pass: &Backward<'a>, prefixes: Operand<'a>) -> Result<()> {
    method.forward(&pass.recompute(&prefixes))?;
    method.backward(&Backward { prefixes: Some(prefixes), ..pass.clone() })
}

/// Takes as many whole lanes at a time as the scratch budget allows, if they lie apart from the others.
fn in_scratch(method: &Method, pass: &Backward) -> Result<()> {
    let (lead, scratch) = (pass.lead(), &mut Default::default());
    let Some(axis) = lead.outer_axis().filter(|&axis| Some(axis) != lead.inner_axis()) else {
        return from_checkpoints(method, pass, scratch);
    };
    let len = lead.axes()[axis].len;
    match SCRATCH_BUDGET / (step_bytes(pass) / len).saturating_mul(pass.forward.steps()) {
        0 => from_checkpoints(method, pass, scratch),
        most => (0..len).step_by(most).try_for_each(|first| {
            from_checkpoints(method, &pass.narrow(axis, first..len.min(first + most)), scratch)
        }),
    }
}

/// Those of a prefix for each lane.
fn step_bytes(pass: &Backward) -> usize {
    let lead = pass.lead();
    lead.lanes() * pass.forward.rows() * lead.matrix().1 * lead.dtype().working().size()
}

/// Past the scratch budget, keeps O(√N) prefixes: one before each stretch of steps, and those of
/// the stretch at hand.
fn from_checkpoints(method: &Method, pass: &Backward, [a, b, c]: &mut [Scratch; 3]) -> Result<()> {
    let (lead, steps) = (pass.lead(), pass.forward.steps());
    let (rows, dtype) = (pass.forward.rows(), lead.dtype().working());
    let stretch = (SCRATCH_BUDGET / step_bytes(pass)).max(steps.isqrt() + 1).min(steps);
    let count = steps.div_ceil(stretch);
    let range = |index: usize| index * stretch..steps.min((index + 1) * stretch);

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
