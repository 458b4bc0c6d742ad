//! The gradient of an input that is broadcast is a sum. Its terms are made a piece at a time in
//! scratch, and added up in an order that depends on the shape alone.

use super::SCRATCH_BUDGET;
use crate::error::Result;
use crate::kernel::sum_into;
use crate::layout::{Backward, Operand, Scratch};

/// With fewer steps than this in a piece, it is better to take fewer lanes.
const FEWEST_STEPS: usize = 64;

type Run<'a> = &'a dyn Fn(&Backward) -> Result<()>;

/// Runs `pass` in one piece. `sums` says which of its gradients of factors and of addends are sums.
pub fn whole(pass: &Backward, sums: [bool; 2], run: Run) -> Result<()> {
    summed(pass, sums, run, &mut Default::default())
}

/// The same in bounded scratch. The prefixes must be at hand, if they are needed.
pub fn in_pieces(pass: &Backward, sums: [bool; 2], run: Run) -> Result<()> {
    cut(pass, sums, run, &mut Default::default())
}

fn cut(pass: &Backward, sums: [bool; 2], run: Run, scratch: &mut [Scratch; 2]) -> Result<()> {
    let (lead, steps) = (pass.lead(), pass.forward.steps());
    let entries: usize = totals(pass, sums).into_iter().flatten().map(Operand::entries).sum();
    let step_bytes = lead.lanes().saturating_mul(entries * lead.dtype().working().real().size());
    let stretch = (SCRATCH_BUDGET / step_bytes).max(1);
    if let Some(axis) = lead.outer_axis().filter(|_| stretch < steps.min(FEWEST_STEPS)) {
        let len = lead.axes()[axis].len;
        cut(&pass.narrow(axis, 0..len / 2), sums, run, scratch)?;
        return cut(&pass.narrow(axis, len / 2..len), sums, run, scratch);
    }

    let (count, mut room) = (steps.div_ceil(stretch).max(1), Scratch::default());
    let adjoints = room.like(lead, (count - 1).min(2), pass.forward.rows(), lead.dtype().working())?;
    for index in (0..count).rev() {
        let range = index * stretch..steps.min((index + 1) * stretch);
        summed(&pass.onward(range, (&adjoints, index)), sums, run, scratch)?;
    }
    Ok(())
}

fn totals<'a, 'b>(pass: &'a Backward<'b>, sums: [bool; 2]) -> [Option<&'a Operand<'b>>; 2] {
    [pass.factors_grad.as_ref().filter(|_| sums[0]), pass.addends_grad.as_ref().filter(|_| sums[1])]
}

fn summed(pass: &Backward, sums: [bool; 2], run: Run, [a, b]: &mut [Scratch; 2]) -> Result<()> {
    let (totals, mut terms) = (totals(pass, sums), pass.clone());
    for (total, terms, scratch) in
        [(totals[0], &mut terms.factors_grad, a), (totals[1], &mut terms.addends_grad, b)]
    {
        if let Some(total) = total {
            *terms = Some(scratch.spread(pass.lead(), total.steps(), total)?);
        }
    }
    run(&terms)?;
    for (total, terms) in totals.into_iter().zip([terms.factors_grad, terms.addends_grad]) {
        if let (Some(total), Some(terms), 1..) = (total, terms, pass.forward.steps()) {
            sum_into(total, &terms);
        }
    }
    Ok(())
}
