//! The default schedule: gather a tile, sweep it, scatter it.
//!
//! With enough lanes, each element of a vector is a lane, and threads take groups of them.
//!
//! With few, each element is a chunk of time. A *window* is one vector of chunks. A thread
//! summarizes a window, waits for the carry from the window before, applies the summaries to
//! find where each chunk starts, hands the carry on, and sweeps. Memory is read once, and the
//! workspace is a few tiles for each thread.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::plan::Plan;
use super::pool;
use crate::error::Result;
use crate::kernel::{Real, Tile, Tiles};
use crate::layout::{Buffer, Leg, Region, Sweep, TIME, Walk};

/// One pass of one operation, on tiles.
pub trait Algebra: Sync {
    /// What tiles hold.
    type Real: Real;
    /// The state of each lane of some groups.
    type Carry: Default + Send;
    /// What some steps would do to any state.
    type Summary: Default;

    /// Sets `carry` to the state before the first step.
    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<Self::Real>>);

    /// Takes `carry` across the steps of `tiles`, and writes what each yields.
    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<Self::Real>);

    /// Sets `summary` to that of the steps of `tiles`.
    fn summarize(&self, summary: &mut Self::Summary, tiles: &Tiles<Self::Real>);

    /// Takes the first lane of each group of `carry` across the lanes of `summary` in turn, and
    /// leaves the state before each in `starts`. Returns false, with `carry` unchanged, if that
    /// might have left the range where a sweep would not.
    fn apply(&self, summary: &mut Self::Summary, carry: &mut Self::Carry, starts: &mut Self::Carry) -> bool;

    /// Moves into `carry` whatever else was learned by sweeping from `starts`.
    fn absorb(&self, _carry: &mut Self::Carry, _starts: &mut Self::Carry) {}

    /// Writes the state after the last step.
    fn finish(&self, carry: &mut Self::Carry, last: Tile<Self::Real>);

    /// Has the last word on the lanes `at`, once all of their results are written.
    fn review(&self, _carry: &Self::Carry, _at: &Region) {}
}

/// Runs `algebra` over `sweep`, which has at least one lane.
pub fn run<A: Algebra>(algebra: &A, sweep: &Sweep) -> Result<()> {
    let factors = sweep.factors();
    let (size, _) = factors.matrix();
    let entries = factors.entries() / size * sweep.rows.max(size);
    let plan = Plan::new(factors, sweep.steps(), entries, A::Real::LANES);
    let pass = Pass { algebra, sweep, plan: &plan };
    let by_window =
        plan.chunk.is_some() && plan.tasks < 4 * plan.threads && !plan.tasks.is_multiple_of(plan.threads);
    let (threads, helpers) = if by_window { (1, plan.threads) } else { (plan.threads, 1) };
    // Neighbouring tasks go out together, since small ones would contend for the tickets.
    let batch = (plan.tasks / (16 * threads)).max(1);
    pool::share(threads, plan.tasks.div_ceil(batch), &|tickets| {
        let (mut carry, mut space) = Default::default();
        for task in tickets.flat_map(|ticket| ticket * batch..plan.tasks.min((ticket + 1) * batch)) {
            pass.task(&plan.region(factors, task), &mut carry, &mut space, helpers)?;
        }
        Ok(())
    })
}

/// Room for the four tiles of a leg.
type Buffers = [Buffer; 4];

/// What a thread reuses from one window to the next: a summary, its starts, and tiles.
type Workspace<A> = (<A as Algebra>::Summary, <A as Algebra>::Carry, Buffers);

struct Pass<'a, 'b, A> {
    algebra: &'a A,
    sweep: &'a Sweep<'b>,
    plan: &'a Plan,
}

impl<A: Algebra> Pass<'_, '_, A> {
    /// The whole pass for the lanes `at`, with `threads` to share its windows.
    fn task(
        &self,
        at: &Region,
        carry: &mut A::Carry,
        space: &mut Workspace<A>,
        threads: usize,
    ) -> Result<()> {
        let width = A::Real::LANES;
        let first = self.sweep.first.as_ref().map(|first| Tile::gather(&first.block(at), &mut space.2[0]));
        self.algebra.start(carry, at.groups.len, first);
        for leg in &self.sweep.legs {
            let (steps, mut chunked) = (leg.factors.steps(), 0);
            if let Some(chunk) = self.plan.chunk.filter(|_| steps >= width) {
                chunked = steps - steps % width;
                let (at, windows) = (at.during(0..chunked), chunked.div_ceil(chunk * width));
                let relay = Relay { turn: AtomicUsize::new(0), carry: Mutex::new(&mut *carry) };
                if threads == 1 {
                    self.windows(leg, &at, chunk, &relay, 0..windows, space);
                } else {
                    pool::share(threads, windows, &|tickets| {
                        self.windows(leg, &at, chunk, &relay, tickets, &mut Default::default());
                        Ok(())
                    })?;
                }
            }
            self.in_order(leg, at, chunked..steps, carry, &mut space.2);
        }
        if let Some(last) = &self.sweep.last {
            let last = last.block(at);
            let tile = Tile::room_for(&last, &mut space.2[0]);
            self.algebra.finish(carry, tile);
            tile.scatter(&last);
        }
        self.algebra.review(carry, at);
        Ok(())
    }

    /// Sweeps `steps`, one tile after another.
    fn in_order(
        &self,
        leg: &Leg,
        at: &Region,
        steps: Range<usize>,
        carry: &mut A::Carry,
        buffers: &mut Buffers,
    ) {
        for start in steps.clone().step_by(self.plan.steps) {
            let at = at.during(start..steps.end.min(start + self.plan.steps));
            self.sweep_and_scatter(leg, &at, carry, &gather(leg, &at, buffers));
        }
    }

    /// Sweeps one thread's share of the windows of `at`, which is a whole number of vectors long.
    fn windows(
        &self,
        leg: &Leg,
        at: &Region,
        chunk: usize,
        relay: &Relay<&mut A::Carry>,
        windows: impl Iterator<Item = usize>,
        (summary, starts, buffers): &mut Workspace<A>,
    ) {
        let width = A::Real::LANES;
        for window in windows {
            let turn = Turn { relay, window };
            let start = window * chunk * width;
            let len = chunk.min((at.steps - start) / width);
            let mut chunks = at.during(start..start + len);
            chunks.lanes = Walk { axis: TIME, by: len, len: width };
            let tiles = gather(leg, &chunks, buffers);
            self.algebra.summarize(summary, &tiles);
            let mut carry = turn.wait();
            if !self.algebra.apply(summary, &mut carry, starts) {
                self.in_order(leg, at, start..start + len * width, &mut carry, buffers);
            } else if leg.out.is_some() {
                drop((carry, turn));
                self.sweep_and_scatter(leg, &chunks, starts, &tiles);
            }
        }
        self.algebra.absorb(&mut relay.carry.lock().unwrap(), starts);
    }

    fn sweep_and_scatter(&self, leg: &Leg, at: &Region, carry: &mut A::Carry, tiles: &Tiles<A::Real>) {
        self.algebra.sweep(carry, tiles);
        if let (Some(tile), Some(out)) = (&tiles.out, &leg.out) {
            tile.scatter(&out.block(at));
        }
    }
}

fn gather<'a, T: Real>(leg: &Leg<'a>, at: &Region, buffers: &'a mut Buffers) -> Tiles<'a, T> {
    let [factors, prefixes, upstream, out] = buffers;
    Tiles {
        factors: Tile::gather(&leg.factors.block(at), factors),
        prefixes: leg.prefixes.as_ref().map(|operand| Tile::gather(&operand.block(at), prefixes)),
        upstream: leg.upstream.as_ref().map(|operand| Tile::gather(&operand.block(at), upstream)),
        out: leg.out.as_ref().map(|operand| Tile::room_for(&operand.block(at), out)),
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
