//! A window of sequences as one lane, whose kernel restarts its state at each mark.

use std::ops::Range;

use super::{Ragged, Room};
use crate::error::Result;
use crate::kernel::{clear, copy_steps, mark_starts};
use crate::layout::{Job, Role, Scratch};

impl Ragged<'_, '_> {
    pub(super) fn marked(&self, indices: Range<usize>, room: &mut Room) -> Result<()> {
        let (sequences, steps) = (self.sequences, self.sequences.steps(indices.clone()));
        let (mut full, mut empty) = (Vec::new(), Vec::new());
        if self.job.reduces || self.job[Role::Initial].is_some() {
            (empty, full) = indices.clone().partition(|&index| sequences.steps(index..index + 1).is_empty());
        }
        self.side_by_side(self.job, &empty, 0, &mut room.operands)?;
        if steps.is_empty() {
            return Ok(());
        }

        let [a, b, c] = &mut room.marked;
        let mut job: Job = self.job.narrow(sequences, indices.clone());
        let (lead, keep) = (job.lead().clone(), a.marks(job.lead(), steps.len())?);
        let starts = indices.clone().map(|index| sequences.start(index) - steps.start);
        mark_starts(&keep, starts.filter(|&start| start < steps.len()));
        job[Role::Keep] = Some(keep);
        // Each sequence that has steps, beside its first one or its last.
        let at = |last: usize| {
            full.iter().map(move |&index| (index, sequences.start(index + last) - last - steps.start))
        };

        if let (Some(initial), Some(_)) = (&self.job[Role::Initial], job[Role::Initial].take()) {
            let seeds = b.spread(&lead, steps.len(), initial)?;
            copy_steps(&seeds, initial, at(0).map(|(index, step)| (step, index)));
            (job[Role::Seeds], job[Role::InitialGrad]) = (Some(seeds), None);
        }
        // A whole product is the last of all its prefixes.
        let result = if job[Role::Grad].is_some() { Role::Grad } else { Role::Output };
        let ends = self.job[result].as_ref().filter(|_| self.job.reduces);
        if let Some(ends) = ends {
            let all = job[result].insert(c.spread(&lead, steps.len(), ends)?);
            if result == Role::Grad {
                clear(all);
                copy_steps(all, ends, at(1).map(|(index, step)| (step, index)));
            }
            job.reduces = false;
        }
        self.method.run(&job)?;
        if let (Some(ends), Some(all), Role::Output) = (ends, &job[result], result) {
            copy_steps(ends, all, at(1));
        }
        if result == Role::Grad && self.job[Role::Initial].is_some() {
            self.first_steps(&full, &mut room.operands)?;
        }
        Ok(())
    }

    /// A marked pass leaves the adjoint of each first step as a gradient, as it would be without
    /// `initial`. This takes it across that step.
    fn first_steps(&self, members: &[usize], room: &mut [Scratch; Role::COUNT]) -> Result<()> {
        let mut job = self.job.clone();
        job[Role::Grad] = job[Role::AddendsGrad].take().or(job[Role::FactorsGrad].clone());
        (job[Role::Output], job.reduces) = (None, false);
        self.side_by_side(&job, members, 1, room)
    }
}
