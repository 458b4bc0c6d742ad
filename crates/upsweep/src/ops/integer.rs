//! Exact products of `i64` numbers and matrices.

use crate::error::{Error, Result};
use crate::layout::{Block, Forward, Region};
use crate::schedule::{Plan, pool};

/// Lanes that advance together if they are neighbours in memory.
const NEIGHBOURS: usize = 256;

/// The same for other lanes, to hide the multiplier's latency.
const STRANGERS: usize = 4;

/// If the result `overwrites` an input, a rehearsal finds any overflow before it is lost.
pub fn forward(pass: &Forward, overwrites: bool) -> Result<()> {
    let (factors, rows) = (&pass.factors, pass.rows());
    let work =
        [factors.steps(), factors.entries(), rows].into_iter().fold(factors.lanes(), usize::saturating_mul);
    let together =
        if factors.inner_axis().is_some() || factors.steps() < 16 { NEIGHBOURS } else { STRANGERS };
    let plan = Plan::of_lanes(factors, together.div_ceil(factors.entries()), pool::threads_for(work));
    let run = |writes: bool| {
        plan.share(plan.threads, |tasks| {
            let mut states = Vec::new();
            for at in tasks.map(|task| plan.region(factors, task)) {
                // Numbers get a copy of the loop that knows their shape.
                match (rows, factors.matrix().0) {
                    (1, 1) => multiply::<true>(pass, &at, &mut states, writes),
                    _ => multiply::<false>(pass, &at, &mut states, writes),
                }?;
            }
            Ok(())
        })
    };
    if overwrites {
        run(false)?;
    }
    run(true)
}

/// The plain loop. `room` takes each lane's state, and the next one.
fn multiply<const NUMBERS: bool>(
    pass: &Forward,
    at: &Region,
    room: &mut Vec<i64>,
    writes: bool,
) -> Result<()> {
    let (rows, size) = if NUMBERS { (1, 1) } else { (pass.rows(), pass.factors.matrix().0) };
    let (factors, lanes) = (pass.factors.lane(at), at.groups.len);
    let [initial, out, last] =
        [&pass.initial, &pass.states, &pass.last].map(|o| o.as_ref().map(|o| o.lane(at)));
    let [out, last] = [out, last].map(|block| block.filter(|_| writes));
    let len = (lanes + 1).saturating_mul(rows * size);
    room.clear();
    room.try_reserve(len).map_err(|_| Error::OutOfMemory { shape: vec![lanes + 1, rows, size] })?;
    room.resize(len, 0);
    let (next, states) = room.split_at_mut(rows * size);

    for (lane, state) in states.chunks_exact_mut(rows * size).enumerate() {
        for (index, entry) in state.iter_mut().enumerate() {
            let (row, col) = (index / size, index % size);
            *entry =
                initial.map_or((row == col).into(), |block| block.get_integer([lane, 0, row, col, 0, 0]));
        }
    }
    for step in 0..pass.factors.steps() {
        // An exclusive scan never shows its last product, which may therefore overflow.
        let shown = !pass.exclusive || pass.states.is_none() || step + 1 < pass.factors.steps();
        for (lane, state) in states.chunks_exact_mut(rows * size).enumerate() {
            for row in 0..if shown { rows } else { 0 } {
                for col in 0..size {
                    let factor = |j| i128::from(factors.get_integer([lane, step, j, col, 0, 0]));
                    let add = |sum: i128, j| sum.checked_add(i128::from(state[row * size + j]) * factor(j));
                    let Some(Ok(sum)) = (0..size).try_fold(0, add).map(i64::try_from) else {
                        return Err(Error::Overflow);
                    };
                    next[row * size + col] = sum;
                }
            }
            write(&out, [lane, step], if pass.exclusive { state } else { next }, size);
            state.copy_from_slice(next);
        }
    }
    states
        .chunks_exact(rows * size)
        .enumerate()
        .for_each(|(lane, state)| write(&last, [lane, 0], state, size));
    Ok(())
}

#[inline(always)]
fn write(to: &Option<Block>, [lane, step]: [usize; 2], state: &[i64], size: usize) {
    let Some(to) = to else { return };
    for (row, values) in state.chunks_exact(size).enumerate() {
        values
            .iter()
            .enumerate()
            .for_each(|(col, &value)| to.set_integer([lane, step, row, col, 0, 0], value));
    }
}
