//! The default schedule: lanes in order if there are enough of them, or else time in chunks.
//!
//! A *window* is as many chunks as a tile has lanes. A thread summarizes a window, waits for the
//! carry from the window before, applies the summaries to find where each chunk starts, hands the
//! carry on, and sweeps. Memory is read once, and the workspace is a few tiles for each thread.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::lanes::{Buffers, Pass, gather};
use super::plan::Plan;
use super::{Summarize, pool};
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
        let relay = Relay { turn: AtomicUsize::new(0), carry: Mutex::new(carry) };
        let lane = Windows { pass: &pass, leg, at, chunk, relay };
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
        let Self { pass, leg, at, chunk, relay } = self;
        let width = A::Layout::WIDTH;
        for window in share {
            let turn = Turn { relay, window };
            let start = window * chunk * width;
            let len = ((at.steps - start) / width).min(*chunk);
            let mut chunks = at.during(start..start + len);
            chunks.lanes = Walk { axis: TIME, by: len, len: width };
            let tiles = gather(leg, &chunks, buffers);
            pass.algebra.summarize(summary, &tiles);
            let mut carry = turn.wait();
            if !pass.algebra.apply(summary, &mut carry, starts) {
                pass.tile_by_tile(leg, at, start..start + len * width, &mut carry, buffers);
            } else if leg.out.is_some() {
                drop((carry, turn));
                pass.sweep_and_scatter(leg, &chunks, starts, &tiles);
            }
        }
        pass.algebra.absorb(&mut relay.carry.lock().unwrap(), starts);
    }
}

/// A carry that passes from window to window. Tickets rise, so a thread only waits for a window
/// that another is already working on.
struct Relay<C> {
    turn: AtomicUsize,
    carry: Mutex<C>,
}

/// A window's place in a [`Relay`]. Dropping it lets the next window go, even in a panic.
struct Turn<'a, C> {
    relay: &'a Relay<C>,
    window: usize,
}

impl<'a, C> Turn<'a, C> {
    fn wait(&self) -> std::sync::MutexGuard<'a, C> {
        pool::wait_for(|| (self.relay.turn.load(Ordering::Acquire) >= self.window).then_some(()));
        self.relay.carry.lock().unwrap()
    }
}

impl<C> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        self.relay.turn.fetch_max(self.window + 1, Ordering::Release);
    }
}
