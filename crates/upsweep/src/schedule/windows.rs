//! The default for tiles: lanes in order if there are enough of them, or else time in chunks.
//!
//! A *window* is as many stretches of time as a tile has lanes, and is one chunk of the chunked
//! schedule. The workspace is a few tiles for each thread.

use super::chunked::{Chunked, chunked};
use super::lanes::{Buffers, Pass, gather};
use super::plan::Plan;
use super::{Summarize, pool};
use crate::error::Result;
use crate::kernel::{Layout, Lookahead, Tiles};
use crate::layout::{Leg, Region, Schedule, Sweep, TIME, Walk};

/// Runs `algebra` over `sweep`, which has at least one lane.
pub fn in_windows<A: Summarize>(algebra: &A, sweep: &Sweep, schedule: Schedule) -> Result<()> {
    let may_split_time = schedule == Schedule::Auto && !sweep.restarts();
    let pass = Pass { algebra, sweep, plan: Plan::new::<A>(sweep, may_split_time) };
    let (Plan { tasks, threads, chunk, .. }, width) = (pass.plan, A::Layout::WIDTH);
    let (outer, inner) =
        if chunk.is_none() || pool::is_balanced(tasks, threads) { (threads, 1) } else { (1, threads) };
    pass.run(outer, |leg, at, carry, workspace| {
        let steps = leg.steps() / width * width;
        let Some(stretch) = chunk.filter(|_| steps > 1) else { return Ok(0) };
        let lane = Windows { pass: &pass, leg, at: at.during(0..steps), stretch, threads: inner };
        chunked(&lane, steps.div_ceil(stretch * width), inner, carry, workspace).map(|()| steps)
    })
}

/// The windows of one leg of one task. The last has shorter stretches.
struct Windows<'a, 'b, 'c, A> {
    pass: &'a Pass<'a, 'b, A>,
    leg: &'a Leg<'c>,
    at: Region,
    stretch: usize,
    threads: usize,
}

struct Window<'w, A: Summarize> {
    stretches: Region,
    tiles: Tiles<'w, A::Layout>,
    ahead: Lookahead,
    summary: &'w mut A::Summary,
    /// The state before each stretch.
    starts: &'w mut A::Carry,
    swept: bool,
}

impl<A: Summarize> Chunked for Windows<'_, '_, '_, A> {
    type Carry = A::Carry;
    type Workspace = (Buffers, A::Summary, A::Carry);
    type Chunk<'w>
        = Window<'w, A>
    where
        Self: 'w;

    fn summarize<'w>(
        &'w self,
        index: usize,
        (buffers, summary, starts): &'w mut Self::Workspace,
    ) -> Window<'w, A> {
        let (Self { pass, leg, at, stretch, threads }, width) = (self, A::Layout::WIDTH);
        let start = index * stretch * width;
        let len = ((at.steps - start) / width).min(*stretch);
        let mut stretches = at.during(start..start + len);
        stretches.lanes = Walk { by: len, ..Walk::along(TIME, width) };
        let tiles = gather(leg, &stretches, buffers);
        let next = at.steps.min(start + threads * stretch * width);
        let mut ahead = pass.look_ahead(leg, &at.during(next..at.steps.min(next + stretch * width)));
        pass.algebra.summarize(summary, &tiles, &mut ahead);
        Window { stretches, tiles, ahead, summary, starts, swept: false }
    }

    fn apply<'w>(&'w self, window: &mut Window<'w, A>, carry: &mut A::Carry) {
        if !self.pass.algebra.apply(window.summary, carry, window.starts) {
            let Region { start, steps, .. } = window.stretches;
            let steps = start..start + steps * A::Layout::WIDTH;
            self.pass.tile_by_tile(self.leg, [&self.at; 2], steps, carry, &mut Buffers::default());
            window.swept = true;
        }
    }

    fn sweep<'w>(&'w self, mut window: Window<'w, A>) {
        if !window.swept && (self.leg.states.is_some() || self.leg.gradients.is_some()) {
            self.pass.sweep_and_scatter(
                self.leg,
                &window.stretches,
                window.starts,
                &window.tiles,
                &mut window.ahead,
            );
        }
    }

    fn absorb(&self, (_, _, starts): &mut Self::Workspace, carry: &mut A::Carry) {
        self.pass.algebra.absorb(carry, starts);
    }
}
