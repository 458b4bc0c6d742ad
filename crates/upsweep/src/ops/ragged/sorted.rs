//! Sequences of one length, copied side by side and run as lanes.

use std::ops::Range;

use super::{BATCH_BYTES, Ragged, Room};
use crate::error::Result;
use crate::kernel::{Lookahead, clear, copy_sequences};
use crate::layout::{Job, Role, Scratch, TIME};

/// A sequence of this many bytes costs more to copy than to run by itself.
const LONG_BYTES: usize = 16 << 10;

impl Ragged<'_, '_> {
    pub(super) fn sorted(
        &self,
        indices: Range<usize>,
        Room { operands, by_length, .. }: &mut Room,
    ) -> Result<()> {
        // Short sequences in sorted order would each wait for memory.
        if self.sequences.steps(indices.clone()).len().saturating_mul(self.step_bytes) <= 4 * BATCH_BYTES {
            let window = self.job.narrow(self.sequences, indices.clone());
            window.operands().for_each(|(_, operand)| Lookahead::fetch_all(operand));
        }
        let long = LONG_BYTES.div_ceil(self.step_bytes);
        by_length.iter_mut().for_each(Vec::clear);
        for index in indices {
            match self.sequences.steps(index..index + 1).len() {
                len if len >= long => self.alone(index)?,
                len => {
                    by_length.resize_with(by_length.len().max(len + 1), Vec::new);
                    by_length[len].push(index);
                }
            }
        }
        by_length.iter().enumerate().try_for_each(|(len, members)| match **members {
            [index] if len > 0 => self.alone(index),
            _ => self.side_by_side(self.job, members, len, operands),
        })
    }

    /// Runs the first `len` steps of some sequences of `job`, a batch at a time.
    pub(super) fn side_by_side(
        &self,
        job: &Job,
        members: &[usize],
        len: usize,
        room: &mut [Scratch; Role::COUNT],
    ) -> Result<()> {
        // An empty sequence has nothing to write, unless it has a state of its own.
        if len == 0 && job.operands().all(|(role, _)| !job.writes(role) || job.has_steps(role)) {
            return Ok(());
        }
        // Whole vectors of lanes, unless they would take far more room than a batch has.
        let most = (BATCH_BYTES / (self.step_bytes * len.max(1))).max(1);
        let most = if most < 8 { most } else { most.next_multiple_of(16) };
        members.chunks(most).try_for_each(|members| self.batch(job, members, len, room))
    }

    fn batch(
        &self,
        job: &Job,
        members: &[usize],
        len: usize,
        room: &mut [Scratch; Role::COUNT],
    ) -> Result<()> {
        let mut batch = Job::new(job.reduces, job.exclusive);
        let firsts: Vec<_> = members.iter().map(|&index| self.sequences.start(index)).collect();
        let starts = |role| if job.has_steps(role) { &firsts } else { members };
        for ((role, packed), scratch) in job.operands().zip(room) {
            let copies = scratch.batch(packed, if job.has_steps(role) { len } else { 1 }, members.len())?;
            if !job.writes(role) || packed.axes()[TIME].repeats() {
                copy_sequences(&copies, packed, starts(role), true);
            } else if packed.repeats() {
                clear(&copies);
            }
            batch[role] = Some(copies);
        }
        self.method.run(&batch)?;
        for ((role, packed), (_, copies)) in job.operands().zip(batch.operands()) {
            if job.writes(role) {
                copy_sequences(copies, packed, starts(role), false);
            }
        }
        Ok(())
    }
}
