//! Exact products of `i64` numbers and matrices.

use crate::error::{Error, Result};
use crate::layout::{Block, Forward, Region, Walk};
use crate::schedule::pool;

/// Lanes that advance together, so that neighbours in memory are read together.
const LANES: usize = 16;

/// If the result `overwrites` an input, a rehearsal finds any overflow before it is lost.
pub fn forward(pass: &Forward, overwrites: bool) -> Result<()> {
    let factors = &pass.factors;
    let axis = factors.axes().len() - 1;
    let len = if axis == 0 { 1 } else { factors.axes()[axis].len };
    let work =
        factors.lanes().saturating_mul(factors.steps()).saturating_mul(factors.entries() * pass.rows());
    let (threads, slabs) = (pool::threads_for(work), factors.lanes() / len);
    let width = len.div_ceil(threads.div_ceil(slabs)).min(LANES);
    let panels = len.div_ceil(width);
    let run = |writes: bool| {
        pool::share(threads, slabs * panels, &|mut tickets| {
            let mut states = Vec::new();
            tickets.try_for_each(|task| {
                let (mut at, first) = (factors.locate(task / panels, &[axis]), task % panels * width);
                at.origin[axis] = first;
                at.lanes = Walk { axis, by: 1, len: width.min(len - first) };
                multiply(pass, &at, &mut states, writes)
            })
        })
    };
    if overwrites {
        run(false)?;
    }
    run(true)
}

/// The plain loop. `states` has room for each lane's matrix, and for the next one.
fn multiply(pass: &Forward, at: &Region, states: &mut Vec<i64>, writes: bool) -> Result<()> {
    let (factors, rows) = (pass.factors.lane(at), pass.rows());
    let (steps, size, lanes) = (factors.len(Block::STEP), factors.len(Block::COL), at.lanes.len);
    let [initial, out, last] =
        [&pass.initial, &pass.states, &pass.last].map(|o| o.as_ref().map(|o| o.lane(at)));
    let [out, last] = [out, last].map(|block| block.filter(|_| writes));
    let indices =
        |step, lane| (0..rows).flat_map(move |row| (0..size).map(move |col| [0, step, row, col, 0, lane]));
    let write = |block: &Option<Block>, step, lane, state: &[i64]| {
        block.inspect(|block| {
            indices(step, lane).zip(state).for_each(|(i, &value)| block.set_integer(i, value))
        });
    };

    states.clear();
    let len = (lanes + 1).saturating_mul(rows * size);
    states.try_reserve(len).map_err(|_| Error::OutOfMemory { shape: vec![lanes + 1, rows, size] })?;
    let first =
        |index: [usize; 6]| initial.map_or((index[2] == index[3]).into(), |block| block.get_integer(index));
    states.extend((0..lanes).flat_map(|lane| indices(0, lane)).map(first));
    states.resize(len, 0);
    let (next, states) = {
        let (states, next) = states.split_at_mut(lanes * rows * size);
        (next, states)
    };

    for step in 0..steps {
        // An exclusive scan never shows its last product, which may therefore overflow.
        let shown = !pass.exclusive || pass.states.is_none() || step + 1 < steps;
        for (lane, state) in states.chunks_exact_mut(rows * size).enumerate() {
            for (entry, [_, _, row, col, ..]) in next.iter_mut().zip(indices(step, lane)).filter(|_| shown) {
                let term = |j| {
                    i128::from(state[row * size + j])
                        * i128::from(factors.get_integer([0, step, j, col, 0, lane]))
                };
                let sum = (0..size).try_fold(0_i128, |sum, j| sum.checked_add(term(j)));
                *entry = sum.and_then(|sum| sum.try_into().ok()).ok_or_else(|| Error::Overflow)?;
            }
            write(&out, step, lane, if pass.exclusive { state } else { next });
            state.copy_from_slice(next);
        }
    }
    states.chunks_exact(rows * size).enumerate().for_each(|(lane, state)| write(&last, 0, lane, state));
    Ok(())
}
