//! Sequences that are packed along time.
//!
//! Threads take windows of consecutive sequences. A window is [`marked`] if the kernels can restart
//! their state, and otherwise [`sorted`]. A long sequence is a pass of its own.

mod marked;
mod sorted;

use std::ops::Range;

use super::method::Method;
use crate::error::Result;
use crate::layout::{Job, Role, Scratch, Sequences};
use crate::schedule::pool;

/// Bytes of each operand in a window that is marked.
const MARKED_BYTES: usize = 64 << 10;

/// So that such a window of very many lanes still fills its tiles.
const FEWEST_MARKED_STEPS: usize = 64;

/// Bytes of each operand in a batch of copies. All stay in the second-level cache.
const BATCH_BYTES: usize = 128 << 10;

pub fn run(method: &Method, job: &Job, sequences: Sequences) -> Result<()> {
    let (lead, (rows, cols)) = (job.lead(), job.state());
    let step_bytes = (lead.lanes() * rows.max(cols) * cols).saturating_mul(lead.dtype().size()).max(1);
    let (steps, count, marked) = (lead.steps(), sequences.count(), method.restarts(job));
    let mean = steps / count.max(1);
    // Sorting should find some dozens of sequences of each length.
    let sorted = (BATCH_BYTES / step_bytes).max(mean.saturating_mul(64 * mean.min(1 << 16)).min(steps / 8));
    let width = if marked { (MARKED_BYTES / step_bytes).max(FEWEST_MARKED_STEPS) } else { sorted.max(1) };
    let ragged = Ragged { method, job, sequences, step_bytes, marked };

    // A sequence belongs to the window that it starts in. So only a window's last can be longer than it.
    let windows = steps.div_ceil(width).max(1);
    let first = |window: usize| if window == windows { count } else { sequences.before(window * width) };
    let is_huge = |index: usize| sequences.steps(index..index + 1).len() > steps / 16;
    let is_long = |index: usize| sequences.steps(index..index + 1).len() > 4 * width;
    let split = |window: usize| {
        let Range { start, end } = first(window)..first(window + 1);
        let last = (start..end).rev().find(|&index| !sequences.steps(index..end).is_empty());
        (start..end, last.filter(|&index| is_long(index)))
    };
    // Sums are added up in order, so their windows take turns.
    let in_turn = method.sums != [false; 2];
    let threads = if in_turn { 1 } else { pool::threads_for(steps.saturating_mul(step_bytes) / 12) };
    pool::share(threads, windows, &|tickets| {
        let mut room = Room::default();
        for (all, long) in tickets.map(split) {
            ragged.window(all.start..long.unwrap_or(all.end), &mut room)?;
            if let Some(long) = long {
                ragged.window(long + 1..all.end, &mut room)?;
                if !is_huge(long) {
                    ragged.alone(long)?;
                }
            }
        }
        Ok(())
    })?;
    // These get all the threads.
    (0..windows)
        .filter_map(|window| split(window).1)
        .filter(|&index| is_huge(index))
        .try_for_each(|index| ragged.alone(index))
}

struct Ragged<'a, 'b> {
    method: &'a Method,
    job: &'a Job<'b>,
    sequences: Sequences<'a>,
    step_bytes: usize,
    marked: bool,
}

/// What a thread keeps from one window to the next.
#[derive(Default)]
struct Room {
    operands: [Scratch; Role::COUNT],
    marked: [Scratch; 3],
    by_length: Vec<Vec<usize>>,
}

impl Ragged<'_, '_> {
    fn window(&self, indices: Range<usize>, room: &mut Room) -> Result<()> {
        if self.marked { self.marked(indices, room) } else { self.sorted(indices, room) }
    }

    fn alone(&self, index: usize) -> Result<()> {
        self.method.run(&self.job.narrow(self.sequences, index..index + 1))
    }
}
