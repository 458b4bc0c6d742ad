//! Threads take lanes, and go through each in order: gather a tile, sweep it, scatter it.

use std::ops::Range;

use super::plan::Plan;
use super::{Algebra, Relay, pool};
use crate::error::Result;
use crate::kernel::{Exponents, Layout, Lookahead, Tile, Tiles};
use crate::layout::{Buffer, Leg, Region, Sweep};

/// Runs `algebra` over `sweep`, which has at least one lane, without splitting time.
pub fn in_order<A: Algebra>(algebra: &A, sweep: &Sweep) -> Result<()> {
    let pass = Pass { algebra, sweep, plan: Plan::new::<A::Layout>(sweep, false) };
    pass.run(pass.plan.threads, |_, _, _, (): &mut ()| Ok(0))
}

/// Room for the tiles of a leg.
pub type Buffers = [Buffer; 5];

pub struct Pass<'a, 'b, A> {
    pub algebra: &'a A,
    pub sweep: &'a Sweep<'b>,
    pub plan: Plan,
}

impl<A: Algebra> Pass<'_, '_, A> {
    /// Runs every task. `shortcut` may take the carry across the start of each leg in a way of
    /// its own, with workspace `W`, and returns how many steps it took.
    pub fn run<W: Default>(
        &self,
        threads: usize,
        shortcut: impl Fn(&Leg, &Region, &mut A::Carry, &mut W) -> Result<usize> + Sync,
    ) -> Result<()> {
        if let Some(window) = self.plan.wavefront {
            return self.as_wavefront(window);
        }
        self.plan.share(threads, |tasks| {
            let (mut carry, mut buffers, mut workspace): (_, Buffers, _) = Default::default();
            for task in tasks {
                let [at, next] = [task, task + 1].map(|task| self.region(task));
                self.start(&mut carry, &at, &mut buffers);
                for leg in &self.sweep.legs {
                    let done = shortcut(leg, &at, &mut carry, &mut workspace)?;
                    self.tile_by_tile(leg, [&at, &next], done..leg.steps(), &mut carry, &mut buffers);
                }
                self.finish(&mut carry, &at, &mut buffers);
            }
            Ok(())
        })
    }

    /// Each thread takes a `window` of steps, and crosses it with one task after another.
    fn as_wavefront(&self, window: usize) -> Result<()> {
        let mut buffers = Buffers::default();
        let mut tasks: Vec<_> =
            (0..self.plan.tasks).map(|task| (self.region(task), A::Carry::default())).collect();
        tasks.iter_mut().for_each(|(at, carry)| self.start(carry, at, &mut buffers));
        for leg in &self.sweep.legs {
            let relays: Vec<_> = tasks.iter_mut().map(Relay::new).collect();
            pool::share(self.plan.threads, leg.steps().div_ceil(window), &|tickets| {
                let mut buffers = Buffers::default();
                for number in tickets {
                    let steps = number * window..leg.steps().min((number + 1) * window);
                    for turn in relays.iter().map(|relay| relay.turn(number)).collect::<Vec<_>>() {
                        let (at, carry) = &mut **turn.wait();
                        self.tile_by_tile(leg, [at; 2], steps.clone(), carry, &mut buffers);
                    }
                }
                Ok(())
            })?;
        }
        tasks.iter_mut().for_each(|(at, carry)| self.finish(carry, at, &mut buffers));
        Ok(())
    }

    fn region(&self, task: usize) -> Region {
        self.plan.region(self.sweep.lead(), task % self.plan.tasks)
    }

    fn start(&self, carry: &mut A::Carry, at: &Region, [buffer, ..]: &mut Buffers) {
        let first = self.sweep.first.as_ref().map(|first| Tile::gather(&first.block(at), buffer));
        self.algebra.start(carry, at.groups.len, first);
    }

    fn finish(&self, carry: &mut A::Carry, at: &Region, [buffer, ..]: &mut Buffers) {
        if let Some(last) = self.sweep.last.as_ref().map(|last| last.block(at)) {
            let tile = Tile::room_for(&last, buffer);
            self.algebra.finish(carry, tile);
            tile.scatter(&last);
        }
        self.algebra.review(carry, at);
    }

    /// Takes `carry` across `steps` of `lanes`. The same steps of the `next` lanes are likely to follow.
    pub fn tile_by_tile(
        &self,
        leg: &Leg,
        [lanes, next]: [&Region; 2],
        steps: Range<usize>,
        carry: &mut A::Carry,
        buffers: &mut Buffers,
    ) {
        let tile = |lanes: &Region, start: usize| lanes.during(start..steps.end.min(start + self.plan.steps));
        for start in steps.clone().step_by(self.plan.steps) {
            let (at, end) = (tile(lanes, start), start + self.plan.steps);
            let after = if end < steps.end { tile(lanes, end) } else { tile(next, steps.start) };
            self.sweep_and_scatter(
                leg,
                &at,
                carry,
                &gather(leg, &at, buffers),
                &mut self.look_ahead(leg, &after),
            );
        }
    }

    /// Kernels of single lanes stream through memory, and prefetch as they go.
    pub fn look_ahead(&self, leg: &Leg, at: &Region) -> Lookahead {
        if A::Layout::WIDTH > 1 && at.steps > 0 { Lookahead::of(leg, at) } else { Lookahead::default() }
    }

    pub fn sweep_and_scatter(
        &self,
        leg: &Leg,
        at: &Region,
        carry: &mut A::Carry,
        tiles: &Tiles<A::Layout>,
        ahead: &mut Lookahead,
    ) {
        self.algebra.sweep(carry, tiles, ahead);
        for (tile, out) in [(&tiles.states, &leg.states), (&tiles.gradients, &leg.gradients)] {
            if let (Some(tile), Some(out)) = (tile, out) {
                tile.scatter(&out.block(at));
            }
        }
    }
}

pub fn gather<'a, L: Layout>(leg: &Leg<'a>, at: &Region, buffers: &'a mut Buffers) -> Tiles<'a, L> {
    let [factors, addends, prefixes, states, gradients] = buffers;
    Tiles {
        factors: leg.factors.as_ref().map(|operand| Tile::gather(&operand.block(at), factors)),
        addends: leg.addends.as_ref().map(|operand| Tile::gather(&operand.block(at), addends)),
        prefixes: leg.prefixes.as_ref().map(|operand| Tile::gather(&operand.block(at), prefixes)),
        states: leg.states.as_ref().map(|operand| Tile::room_for(&operand.block(at), states)),
        gradients: leg.gradients.as_ref().map(|operand| Tile::room_for(&operand.block(at), gradients)),
        keep: leg.keep.as_ref().map(|operand| operand.block(at)),
        exponents: leg.exponents.as_ref().map(|(to, dtype)| Exponents::new(to.block(at), *dtype)),
        groups: at.groups.len,
        steps: at.steps,
    }
}
