//! The default schedule: lanes in order if there are enough of them, or else time in chunks.
//!
//! A *window* is as many chunks as a tile has lanes. A thread summarizes a window, waits for the
//! carry from the window before, applies the summaries to find where each chunk starts, hands the
//! carry on, and sweeps. Memory is read once, and the workspace is a few tiles for each thread.

use super::lanes::{Buffers, Pass, gather};
use super::plan::Plan;
use super::{Relay, Summarize, pool};
use crate::error::Result;
use crate::kernel::Layout;
use crate::layout::{Leg, Region, Sweep, TIME, Walk};

/// Runs `algebra` over `sweep`, which has at least one lane.
pub fn chunked<A: Summarize>(algebra: &A, sweep: &Sweep) -> Result<()> {
    let pass = Pass { algebra, sweep, plan: Plan::new::<A::Layout>(sweep, true) };
    let (Plan { tasks, threads, chunk, .. }, width) = (pass.plan, A::Layout::WIDTH);
    let by_task = chunk.is_none() || pool::is_balanced(tasks, threads);
    pass.run(if by_task { threads } else { 1 }, |leg, at, carry, buffers, workspace| {
        let steps = leg.factors.steps() / width * width;
        let Some(chunk) = chunk.filter(|_| steps > 1) else { return Ok(0) };
        let (at, windows) = (at.during(0..steps), steps.div_ceil(chunk * width));
        let relay = Relay::new(carry);
        let lane = Windows { pass: &pass, leg, at, chunk, threads: if by_task { 1 } else { threads }, relay };
        if by_task {
            lane.sweep(0..windows, buffers, workspace);
            return Ok(steps);
        }
        pool::share(threads, windows, &|tickets| {
            lane.sweep(tickets, &mut Default::default(), &mut Default::default());
            Ok(())
        })?;
        Ok(steps)
    })
}

/// The windows of one leg of one task. The last has shorter chunks.
struct Windows<'a, 'b, 'c, A: Summarize> {
    pass: &'a Pass<'a, 'b, A>,
    leg: &'a Leg<'c>,
    at: Region,
    chunk: usize,
    threads: usize,
    relay: Relay<&'a mut A::Carry>,
}

impl<A: Summarize> Windows<'_, '_, '_, A> {
    /// Does one thread's share of them.
    fn sweep(
        &self,
        share: impl Iterator<Item = usize>,
        buffers: &mut Buffers,
        (summary, starts): &mut (A::Summary, A::Carry),
    ) {
        let Self { pass, leg, at, chunk, threads, relay } = self;
        let width = A::Layout::WIDTH;
        for window in share {
            let turn = relay.turn(window);
            let start = window * chunk * width;
            let len = ((at.steps - start) / width).min(*chunk);
            let mut chunks = at.during(start..start + len);
            chunks.lanes = Walk { by: len, ..Walk::along(TIME, width) };
            let tiles = gather(leg, &chunks, buffers);
            let next = at.steps.min(start + threads * chunk * width);
            let mut ahead = pass.look_ahead(leg, &at.during(next..at.steps.min(next + chunk * width)));
            pass.algebra.summarize(summary, &tiles, &mut ahead);
            let mut carry = turn.wait();
            if !pass.algebra.apply(summary, &mut carry, starts) {
                pass.tile_by_tile(leg, [at, at], start..start + len * width, &mut carry, buffers);
            } else if leg.out.is_some() {
                drop((carry, turn));
                pass.sweep_and_scatter(leg, &chunks, starts, &tiles, &mut ahead);
            }
        }
        pass.algebra.absorb(&mut relay.lock(), starts);
    }
}
