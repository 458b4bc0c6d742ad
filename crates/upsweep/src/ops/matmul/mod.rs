//! `Y[i] = Y[i-1] @ A[i]` and its adjoint.
//!
//! | module | a vector holds | takes |
//! |---|---|---|
//! | [`streamed`] | a whole matrix | contiguous matrices up to 4×4, on wide registers |
//! | [`tiled`] | one entry of many lanes, or of many chunks of time | other small matrices |
//! | [`dense`] | part of a row | the rest |

mod dense;
mod states;
mod streamed;
mod tiled;

use super::SCRATCH_BUDGET;
use crate::error::Result;
use crate::kernel::{Real, small};
use crate::layout::{Backward, Forward, Operand, Scratch, Sweep};

/// Matrices larger than this cost more to move into tiles than tiles save, unless time must be split.
const SMALL_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward { exclusive: bool },
    Backward,
}

fn run<T: Real>(direction: Direction, sweep: Sweep) -> Result<()> {
    let (factors, rows) = (sweep.factors(), sweep.rows);
    let (size, parts, lanes) = (factors.matrix().0, factors.dtype().parts(), factors.lanes());
    let long = sweep.steps() >= 16 * T::LANES;
    let fills_vectors = 2 * lanes >= T::LANES || long;
    let is_small = rows.max(size) * size * parts * size_of::<T>() <= SMALL_BYTES || (long && lanes == 1);
    if streamed::suits::<T>(factors, rows) {
        streamed::run::<T>(direction, sweep)
    } else if size <= small::largest(parts) && rows <= 16 && is_small && (fills_vectors || size == 1) {
        tiled::run::<T>(direction, &sweep)
    } else {
        dense::run::<T>(direction, &sweep)
    }
}

pub fn forward<T: Real>(pass: &Forward) -> Result<()> {
    run::<T>(Direction::Forward { exclusive: pass.exclusive }, pass.sweep())
}

pub fn backward<T: Real>(pass: &Backward) -> Result<()> {
    let (factors, rows) = (&pass.factors, pass.rows());
    if pass.prefixes.is_some() || factors.steps() < 2 {
        run::<T>(Direction::Backward, pass.sweep())
    } else if rows <= factors.matrix().0 && factors.dtype() == factors.dtype().working() {
        // Each prefix waits where its gradient will go, and so takes no memory.
        with_prefixes_in::<T>(pass, pass.factors_grad.clone().top(rows))
    } else {
        from_checkpoints::<T>(pass)
    }
}

fn with_prefixes_in<'a, T: Real>(pass: &Backward<'a>, prefixes: Operand<'a>) -> Result<()> {
    forward::<T>(&pass.recompute(&prefixes))?;
    backward::<T>(&Backward { prefixes: Some(prefixes), ..pass.clone() })
}

/// For prefixes that do not fit the gradient. Past the scratch budget, keeps O(√N) of them:
/// one before each stretch of steps, and those of the stretch at hand.
fn from_checkpoints<T: Real>(pass: &Backward) -> Result<()> {
    let (factors, steps) = (&pass.factors, pass.factors.steps());
    let (rows, dtype) = (pass.rows(), factors.dtype().working());
    let step_bytes = factors.lanes() * rows * factors.matrix().1 * dtype.size();
    let stretch = (SCRATCH_BUDGET / step_bytes).max(steps.isqrt() + 1).min(steps);
    let count = steps.div_ceil(stretch);
    let range = |index: usize| index * stretch..steps.min((index + 1) * stretch);

    let [mut a, mut b, mut c]: [Scratch; 3] = Default::default();
    let prefixes = a.like(factors, stretch, rows, dtype)?;
    let checkpoints = b.like(factors, count - 1, rows, dtype)?;
    let adjoints = c.like(factors, (count - 1).min(2), rows, dtype)?;
    let state = |index: usize| {
        index.checked_sub(1).map_or(pass.initial.clone(), |i| Some(checkpoints.during(i..i + 1)))
    };
    let adjoint = |index: usize| match index {
        0 => pass.initial_grad.clone(),
        _ if index == count => pass.terminal.clone(),
        _ => Some(adjoints.during((index - 1) % 2..(index - 1) % 2 + 1)),
    };

    for index in 0..count - 1 {
        let (factors, initial, last) = (factors.during(range(index)), state(index), state(index + 1));
        forward::<T>(&Forward { factors, initial, states: None, exclusive: false, last })?;
    }
    for index in (0..count).rev() {
        let piece = Backward {
            factors: factors.during(range(index)),
            initial: state(index),
            prefixes: None,
            upstream: pass.trailing(&pass.upstream, &range(index)),
            terminal: adjoint(index + 1),
            factors_grad: pass.factors_grad.during(range(index)),
            initial_grad: adjoint(index),
        };
        with_prefixes_in::<T>(&piece, prefixes.during(0..range(index).len()))?;
    }
    Ok(())
}
