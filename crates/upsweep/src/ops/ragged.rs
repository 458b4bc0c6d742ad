//! Sequences that are packed along time.
//!
//! Threads take windows of consecutive sequences. Where the kernels can restart their state, a window
//! is one pass with its starts marked. Elsewhere its sequences are sorted by length, and those of
//! one length are copied side by side and run as lanes. A long sequence is a pass of its own.

use std::ops::Range;

use super::method::Method;
use crate::error::Result;
use crate::kernel::{Lookahead, clear, copy_sequences, mark_starts};
use crate::layout::{Job, Role, Scratch, Sequences, TIME};
use crate::schedule::pool;

/// Bytes of each operand in a window that is marked.
const MARKED_BYTES: usize = 64 << 10;

/// So that such a window of very many lanes still fills its tiles.
const FEWEST_MARKED_STEPS: usize = 64;

/// Bytes of each operand in a batch of copies. All stay in the second-level cache.
const BATCH_BYTES: usize = 128 << 10;

/// A sequence of this many bytes costs more to copy than to run by itself.
const LONG_BYTES: usize = 16 << 10;

pub fn run(method: &Method, job: &Job, sequences: Sequences) -> Result<()> {
    let (lead, (rows, cols)) = (job.lead(), job.state());
    let step_bytes = (lead.lanes() * rows.max(cols) * cols).saturating_mul(lead.dtype().size());
    let (steps, count, marked) = (lead.steps(), sequences.count(), method.restarts(job));
    let mean = steps / count.max(1);
    // Sorting should find some dozens of sequences of each length.
    let sorted = (BATCH_BYTES / step_bytes).max(mean.saturating_mul(64 * mean.min(1 << 16)).min(steps / 8));
    let width = if marked { (MARKED_BYTES / step_bytes).max(FEWEST_MARKED_STEPS) } else { sorted.max(1) };
    let ragged = Ragged { method, job, sequences, step_bytes, marked };

    // A sequence belongs to the window that it starts in. So only a window's last can be longer than it.
    let windows = steps.div_ceil(width).max(1);
    let first = |window: usize| if window == windows { count } else { sequences.before(window * width) };
    let is_huge = |index: usize| sequences.steps(index..index + 1).len() > (4 * width).max(steps / 16);
    let split = |window: usize| {
        let Range { start, end } = first(window)..first(window + 1);
        let huge = (start..end)
            .rev()
            .find(|&index| !sequences.steps(index..end).is_empty())
            .filter(|&index| is_huge(index));
        (start..end, huge)
    };
    // Sums are added up in order, so their windows take turns.
    let in_turn = method.sums != [false; 2];
    let threads = if in_turn { 1 } else { pool::threads_for(steps.saturating_mul(step_bytes) / 12) };
    pool::share(threads, windows, &|tickets| {
        let mut room = Room::default();
        for (all, huge) in tickets.map(split) {
            ragged.window(all.start..huge.unwrap_or(all.end), &mut room)?;
            huge.map_or(Ok(()), |huge| ragged.window(huge + 1..all.end, &mut room))?;
        }
        Ok(())
    })?;
    // These get all the threads.
    (0..windows).filter_map(|window| split(window).1).try_for_each(|index| ragged.alone(index))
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
    by_length: Vec<Vec<usize>>,
}

impl Ragged<'_, '_> {
    fn window(&self, indices: Range<usize>, room: &mut Room) -> Result<()> {
        let steps = self.sequences.steps(indices.clone());
        match self.marked {
            false => self.sorted(indices, room),
            true if steps.is_empty() => Ok(()),
            true => {
                let mut job = self.job.narrow(self.sequences, indices.clone());
                let keep = room.operands[0].marks(job.lead(), steps.len())?;
                let starts = indices.map(|index| self.sequences.start(index) - steps.start);
                mark_starts(&keep, starts.filter(|&start| start < steps.len()));
                job[Role::Keep] = Some(keep);
                self.method.run(&job)
            }
        }
    }

    fn alone(&self, index: usize) -> Result<()> {
        self.method.run(&self.job.narrow(self.sequences, index..index + 1))
    }

    fn sorted(&self, indices: Range<usize>, Room { operands, by_length }: &mut Room) -> Result<()> {
        let long = LONG_BYTES.div_ceil(self.step_bytes);
        by_length.iter_mut().for_each(Vec::clear);
        // Short sequences in sorted order would each wait for memory.
        if self.sequences.steps(indices.clone()).len() * self.step_bytes <= 4 * BATCH_BYTES {
            self.job
                .narrow(self.sequences, indices.clone())
                .operands()
                .for_each(|(_, operand)| Lookahead::fetch_all(operand));
        }
        for index in indices {
            match self.sequences.steps(index..index + 1).len() {
                len if len >= long => self.alone(index)?,
                len => {
                    by_length.resize_with(by_length.len().max(len + 1), Vec::new);
                    by_length[len].push(index);
                }
            }
        }
        // An empty sequence has nothing to write, unless it has a state of its own.
        let writes_empty =
            self.job.operands().any(|(role, _)| self.job.writes(role) && !self.job.has_steps(role));
        for (len, members) in by_length.iter().enumerate().skip(usize::from(!writes_empty)) {
            for members in
                members.chunks((BATCH_BYTES / (self.step_bytes * len.max(1))).max(1).next_multiple_of(16))
            {
                match *members {
                    [index] => self.alone(index),
                    _ => self.side_by_side(members, len, operands),
                }?;
            }
        }
        Ok(())
    }

    /// Runs sequences of `len` steps as the lanes of one job.
    fn side_by_side(&self, members: &[usize], len: usize, room: &mut [Scratch; Role::COUNT]) -> Result<()> {
        let (job, mut batch) = (self.job, Job::new(self.job.reduces, self.job.exclusive));
        let firsts: Vec<_> = members.iter().map(|&index| self.sequences.start(index)).collect();
        let starts = |role| if job.has_steps(role) { &firsts } else { members };
        let is_sum = |role| job.writes(role) && job[role].as_ref().is_some_and(|operand| operand.repeats());
        for ((role, packed), scratch) in job.operands().zip(room) {
            let copies = scratch.batch(packed, if job.has_steps(role) { len } else { 1 }, members.len())?;
            if !job.writes(role) || (is_sum(role) && packed.axes()[TIME].stride == 0) {
                copy_sequences(&copies, packed, starts(role), true);
            } else if is_sum(role) {
                clear(&copies);
            }
            batch[role] = Some(copies);
        }
        self.method.run(&batch)?;
        for ((role, packed), (_, copies)) in
            job.operands().zip(batch.operands()).filter(|((role, _), _)| job.writes(*role))
        {
            copy_sequences(copies, packed, starts(role), false);
        }
        Ok(())
    }
}
