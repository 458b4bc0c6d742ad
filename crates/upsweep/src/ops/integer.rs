//! Exact scans of `i64` numbers and matrices.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::layout::{Block, Forward, Region};
use crate::schedule::{Plan, pool};

/// Lanes that advance together if they are neighbours in memory.
const NEIGHBOURS: usize = 256;

pub fn forward(pass: &Forward) -> Result<()> {
    let (lead, rows, size) = (pass.lead(), pass.rows(), pass.lead().matrix().1);
    let work = [pass.steps(), rows, size, size].into_iter().fold(lead.lanes(), usize::saturating_mul);
    let together = if lead.inner_axis().is_some() || pass.steps() < 64 { NEIGHBOURS } else { 1 };
    let plan = Plan::of_lanes(lead, together.div_ceil(size * size), pool::threads_for(work));
    plan.share(plan.threads, |tasks| {
        let mut room = Vec::new();
        tasks.map(|task| plan.region(lead, task)).try_for_each(|at| {
            let [factors, addends, initial, states, last] =
                [&pass.factors, &pass.addends, &pass.initial, &pass.states, &pass.last]
                    .map(|o| o.as_ref().map(|o| o.lane(&at)));
            let lanes = Lanes { factors, addends, initial, states, last, exclusive: pass.exclusive };
            if (rows, size) == (1, 1) {
                lanes.numbers(pass, &at)
            } else {
                lanes.matrices(pass, &at, &mut room)
            }
        })
    })
}

/// The operands of some lanes.
#[derive(Clone, Copy)]
struct Lanes<'a> {
    factors: Option<Block<'a>>,
    addends: Option<Block<'a>>,
    initial: Option<Block<'a>>,
    states: Option<Block<'a>>,
    last: Option<Block<'a>>,
    /// An exclusive scan never shows its last state, which may therefore overflow.
    exclusive: bool,
}

#[inline(always)]
fn get(block: &Option<Block>, [lane, step, row, col]: [usize; 4], default: i64) -> i64 {
    block.as_ref().map_or(default, |block| block.integers([lane, row, col]).get(step))
}

#[inline(always)]
fn set(block: &Option<Block>, [lane, step, row, col]: [usize; 4], value: i64) {
    if let Some(block) = block {
        block.integers([lane, row, col]).set(step, value);
    }
}

impl<'a> Lanes<'a> {
    #[inline(always)]
    fn start(&self, [lane, row, col]: [usize; 3]) -> i64 {
        get(&self.initial, [lane, 0, row, col], (row == col && self.addends.is_none()).into())
    }

    fn numbers(self, pass: &Forward, at: &Region) -> Result<()> {
        // Lanes that are neighbours take turns after a few steps, while their lines are in cache.
        let (steps, mut states) = (pass.steps(), [0; NEIGHBOURS]);
        let (states, turn) =
            (&mut states[..at.groups.len], if pass.lead().inner_axis().is_some() { 8 } else { steps });
        states.iter_mut().enumerate().for_each(|(lane, state)| *state = self.start([lane, 0, 0]));
        for start in (0..steps).step_by(turn.max(1)) {
            for (lane, state) in states.iter_mut().enumerate() {
                let turn = start..steps.min(start + turn);
                // Sums and products each get a copy of the loop that knows what it lacks.
                *state = match (self.factors.is_some(), self.addends.is_some()) {
                    (false, _) => self.cross::<false, true>(lane, *state, turn, steps),
                    (_, false) => self.cross::<true, false>(lane, *state, turn, steps),
                    _ => self.cross::<true, true>(lane, *state, turn, steps),
                }
                .ok_or(Error::Overflow)?;
            }
        }
        states.iter().enumerate().for_each(|(lane, &state)| set(&self.last, [lane, 0, 0, 0], state));
        Ok(())
    }

    /// Takes the number `h` across some of a lane's `len` steps, unless it overflows.
    #[inline(always)]
    fn cross<const FACTORS: bool, const ADDENDS: bool>(
        &self,
        lane: usize,
        mut h: i64,
        steps: Range<usize>,
        len: usize,
    ) -> Option<i64> {
        let of = |block: &Option<Block<'a>>| block.as_ref().map(|block| block.integers([lane, 0, 0]));
        let (factors, addends, states, exclusive) =
            (of(&self.factors), of(&self.addends), of(&self.states), self.exclusive);
        for step in steps {
            let a = if FACTORS { factors?.get(step) } else { 1 };
            let (before, b) = (h, if ADDENDS { addends?.get(step) } else { 0 });
            h = match h.checked_mul(a).and_then(|product| product.checked_add(b)) {
                Some(after) => after,
                None if exclusive && step + 1 == len => 0,
                None => (i128::from(a) * i128::from(h) + i128::from(b)).try_into().ok()?,
            };
            states.inspect(|states| states.set(step, if exclusive { before } else { h }));
        }
        Some(h)
    }

    /// `room` takes a state, and the next one.
    fn matrices(self, pass: &Forward, at: &Region, room: &mut Vec<i64>) -> Result<()> {
        let (steps, rows, size) = (pass.steps(), pass.rows(), pass.lead().matrix().1);
        room.clear();
        room.try_reserve((rows * size).saturating_mul(2))
            .map_err(|_| Error::OutOfMemory { shape: vec![2, rows, size] })?;
        room.resize(2 * rows * size, 0);
        let (mut state, mut next) = room.split_at_mut(rows * size);
        let entries = || (0..rows).flat_map(|row| (0..size).map(move |col| (row, col)));
        let write = |to: &Option<Block>, lane, step, state: &[i64]| {
            entries().for_each(|(row, col)| set(to, [lane, step, row, col], state[row * size + col]));
        };
        for lane in 0..at.groups.len {
            entries().for_each(|(row, col)| state[row * size + col] = self.start([lane, row, col]));
            for step in 0..steps {
                for (row, col) in entries().filter(|_| !self.exclusive || step + 1 < steps) {
                    let term = |j| {
                        i128::from(state[row * size + j])
                            * i128::from(get(&self.factors, [lane, step, j, col], 0))
                    };
                    let addend = get(&self.addends, [lane, step, row, col], 0).into();
                    let sum = (0..size).try_fold(addend, |sum: i128, j| sum.checked_add(term(j)));
                    let Some(Ok(sum)) = sum.map(i64::try_from) else { return Err(Error::Overflow) };
                    next[row * size + col] = sum;
                }
                write(&self.states, lane, step, if self.exclusive { state } else { next });
                std::mem::swap(&mut state, &mut next);
            }
            write(&self.last, lane, 0, state);
        }
        Ok(())
    }
}
