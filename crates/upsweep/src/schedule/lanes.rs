//! Threads take lanes, and go through each in order: gather a tile, sweep it, scatter it.

use std::ops::Range;

use super::plan::Plan;
use super::{Algebra, pool};
use crate::error::Result;
use crate::kernel::{Layout, Tile, Tiles};
use crate::layout::{Buffer, Leg, Region, Sweep};

/// Runs `algebra` over `sweep`, which has at least one lane, without splitting time.
pub fn in_order<A: Algebra>(algebra: &A, sweep: &Sweep) -> Result<()> {
    let pass = Pass { algebra, sweep, plan: Plan::new::<A::Layout>(sweep, false) };
    pass.run(pass.plan.threads, |_, _, _, _, (): &mut ()| Ok(0))
}

/// Room for the four tiles of a leg.
pub type Buffers = [Buffer; 4];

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
        shortcut: impl Fn(&Leg, &Region, &mut A::Carry, &mut Buffers, &mut W) -> Result<usize> + Sync,
    ) -> Result<()> {
        let (algebra, sweep, tasks) = (self.algebra, self.sweep, self.plan.tasks);
        // Neighbouring tasks go out together, since small ones would contend for the tickets.
        let batch = (tasks / (16 * threads)).max(1);
        pool::share(threads, tasks.div_ceil(batch), &|tickets| {
            let (mut carry, mut buffers, mut workspace): (_, Buffers, _) = Default::default();
            for task in tickets.flat_map(|ticket| ticket * batch..tasks.min((ticket + 1) * batch)) {
                let at = self.plan.region(sweep.factors(), task);
                let first =
                    sweep.first.as_ref().map(|first| Tile::gather(&first.block(&at), &mut buffers[0]));
                algebra.start(&mut carry, at.groups.len, first);
                for leg in &sweep.legs {
                    let done = shortcut(leg, &at, &mut carry, &mut buffers, &mut workspace)?;
                    self.tile_by_tile(leg, &at, done..leg.factors.steps(), &mut carry, &mut buffers);
                }
                if let Some(last) = sweep.last.as_ref().map(|last| last.block(&at)) {
                    let tile = Tile::room_for(&last, &mut buffers[0]);
                    algebra.finish(&mut carry, tile);
                    tile.scatter(&last);
                }
                algebra.review(&carry, &at);
            }
            Ok(())
        })
    }

    pub fn tile_by_tile(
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

    pub fn sweep_and_scatter(&self, leg: &Leg, at: &Region, carry: &mut A::Carry, tiles: &Tiles<A::Layout>) {
        self.algebra.sweep(carry, tiles);
        if let (Some(tile), Some(out)) = (&tiles.out, &leg.out) {
            tile.scatter(&out.block(at));
        }
    }
}

pub fn gather<'a, L: Layout>(leg: &Leg<'a>, at: &Region, buffers: &'a mut Buffers) -> Tiles<'a, L> {
    let [factors, prefixes, upstream, out] = buffers;
    Tiles {
        factors: Tile::gather(&leg.factors.block(at), factors),
        prefixes: leg.prefixes.as_ref().map(|operand| Tile::gather(&operand.block(at), prefixes)),
        upstream: leg.upstream.as_ref().map(|operand| Tile::gather(&operand.block(at), upstream)),
        out: leg.out.as_ref().map(|operand| Tile::room_for(&operand.block(at), out)),
    }
}
