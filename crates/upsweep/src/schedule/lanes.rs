//! Threads take lanes, and go through each in order: gather a tile, sweep it, scatter it.

use std::ops::Range;

use super::Algebra;
use super::plan::Plan;
use crate::error::Result;
use crate::kernel::{Exponents, Layout, Lookahead, Tile, Tiles};
use crate::layout::{Buffer, Leg, Region, Sweep};

/// Runs `algebra` over `sweep`, which has at least one lane, without splitting time.
pub fn in_order<A: Algebra>(algebra: &A, sweep: &Sweep) -> Result<()> {
    let pass = Pass { algebra, sweep, plan: Plan::new::<A>(sweep, false) };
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
        let (algebra, sweep) = (self.algebra, self.sweep);
        self.plan.share(threads, |tasks| {
            let (mut carry, mut buffers, mut workspace): (_, Buffers, _) = Default::default();
            let lead = sweep.lead();
            for task in tasks {
                let at = self.plan.region(lead, task);
                let next = if self.plan.looks_ahead {
                    self.plan.region(lead, (task + 1) % self.plan.tasks)
                } else {
                    at
                };
                let first =
                    sweep.first.as_ref().map(|first| Tile::gather(&first.block(&at), &mut buffers[0]));
                algebra.start(&mut carry, at.groups.len, first);
                for leg in &sweep.legs {
                    let done = shortcut(leg, &at, &mut carry, &mut workspace)?;
                    self.tile_by_tile(leg, [&at, &next], done..leg.steps(), &mut carry, &mut buffers);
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

    pub fn look_ahead(&self, leg: &Leg, at: &Region) -> Lookahead {
        if self.plan.looks_ahead && at.steps > 0 { Lookahead::of(leg, at) } else { Lookahead::default() }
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
