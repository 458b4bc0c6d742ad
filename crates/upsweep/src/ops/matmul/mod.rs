//! `X[i] = X[i-1] @ A[i] + B[i]` on matrices, and its adjoint.
//!
//! | module | a vector holds | takes |
//! |---|---|---|
//! | [`streamed`] | a column | products of square matrices whose rows have up to eight real numbers |
//! | [`vector`] | a row, or part of one | a state of one row |
//! | [`tiled`] | one entry of many lanes, or of many chunks of time | other small matrices |
//! | [`dense`] | part of a row | the rest |

mod dense;
mod states;
mod streamed;
mod tiled;
mod vector;

use crate::error::Result;
use crate::kernel::{Real, small};
use crate::layout::{Job, Role, Schedule, Sweep};

/// Matrices larger than this cost more to move into tiles than tiles save. A lone lane has more to gain.
const SMALL_BYTES: usize = 200;
const SMALL_BYTES_ALONE: usize = 300;

/// A state of one row is quicker in tiles only up to this size, and so many bytes.
const TILED_ROW: usize = 3;
const TILED_ROW_BYTES: usize = 16;

/// So many steps for each number of a factor repay the room that chunks of time take.
const STEPS_WORTH_SPLITTING: usize = 100;

pub fn run<T: Real>(sweep: Sweep, schedule: Schedule) -> Result<()> {
    let ([rows, size, parts], lanes) = (sweep.state(), sweep.lead().lanes());
    let factors = sweep.legs[0].factors.as_ref().expect("matrices have factors");
    let long = sweep.steps() / STEPS_WORTH_SPLITTING >= factors.entries() && schedule == Schedule::Auto;
    let fills_vectors = 2 * lanes >= T::LANES || long;
    let is_small = rows.max(size) * size * parts * size_of::<T>()
        <= if lanes == 1 { SMALL_BYTES_ALONE } else { SMALL_BYTES };
    let tiles = size <= small::largest(parts) && rows <= 16 && is_small && (fills_vectors || size == 1);
    let is_short = size <= TILED_ROW && size * parts * size_of::<T>() <= TILED_ROW_BYTES;
    if !sweep.course.affine && streamed::suits(factors, rows) {
        streamed::run::<T>(sweep)
    } else if rows == 1 && (!tiles || !is_short || sweep.restarts()) {
        vector::run::<T>(sweep)
    } else if tiles {
        tiled::run::<T>(&sweep, schedule)
    } else {
        dense::run::<T>(&sweep)
    }
}

/// Whether the kernels that serve `job` can start each of its sequences afresh.
pub fn restarts(job: &Job) -> bool {
    let (rows, _) = job.state();
    match (&job[Role::Factors], &job[Role::Addends]) {
        (Some(factors), None) => streamed::suits(factors, rows),
        _ => rows == 1,
    }
}
