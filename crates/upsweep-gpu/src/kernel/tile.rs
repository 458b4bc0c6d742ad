//! Moves a tile of numbers between memory, where neighbouring threads take neighbouring steps, and
//! registers, where each has a run of consecutive ones.

use cubecl::prelude::*;

use super::Real;
use super::arguments::View;
use super::team::{Member, Team};

/// So many lanes side by side fill a sector of memory, so their runs need no shuffling.
const COALESCED_LANES: usize = 8;

/// How many threads take turns along memory.
fn stripes(team: Team) -> usize {
    if !team.along && team.lanes >= COALESCED_LANES { 1 } else { team.group }
}

#[derive(CubeType)]
pub struct Tiles {
    /// The steps of the lane, or none if the thread has no lane.
    pub steps: usize,
    rank: usize,
    staging: Shared<[Real]>,
    #[cube(comptime)]
    team: Team,
    /// Whether stripes differ from runs, and the order of steps matters.
    #[cube(comptime)]
    is_staged: bool,
}

#[cube]
impl Tiles {
    pub fn new(member: &Member, steps: usize, #[comptime] is_ordered: bool) -> Tiles {
        let team = comptime![member.team];
        let is_staged = comptime![is_ordered && stripes(team) > 1];
        let room = comptime![if is_staged { team.threads() * (team.run + 1) } else { 1 }];
        Tiles { steps, rank: member.rank, staging: Shared::new_slice(room), team, is_staged }
    }

    /// The first step of this thread's run.
    pub fn run_start(&self, tile: usize) -> usize {
        tile * comptime![self.team.tile()] + self.rank * comptime![self.team.run]
    }

    fn stripe_start(&self, tile: usize) -> usize {
        self.run_start(tile) - self.rank % comptime![stripes(self.team)] * comptime![self.team.run - 1]
    }

    /// This thread's stripe of a tile, `lag` steps late, with `fill` where the lane has no step.
    pub fn fetch(&self, view: &View, tile: usize, #[comptime] lag: usize, fill: Real) -> Array<Real> {
        let (run, stripes) = comptime![(self.team.run, stripes(self.team))];
        let first = self.stripe_start(tile) - lag;
        let mut values = Array::new(run);
        #[unroll]
        for index in 0..run {
            values[index] = fill;
        }
        if view.exists() {
            if self.is_whole(first) {
                #[unroll]
                for index in 0..run {
                    values[index] = view.read(first + index * stripes);
                }
            } else if first + lag < self.steps {
                #[unroll]
                for index in 0..run {
                    if first + index * stripes < self.steps {
                        values[index] = view.read(first + index * stripes);
                    }
                }
            }
        }
        values
    }

    /// Returns the run of the stripe in `ahead`, which then holds that of the tile `next`. Its loads are
    /// in flight while the run is worked on.
    pub fn advance(
        &mut self,
        ahead: &mut Array<Real>,
        view: &View,
        next: usize,
        #[comptime] lag: usize,
        fill: Real,
    ) -> Array<Real> {
        let run = self.exchange(&*ahead, view.exists(), true);
        let fetched = self.fetch(view, next, lag, fill);
        #[unroll]
        for index in 0..comptime![self.team.run] {
            ahead[index] = fetched[index];
        }
        run
    }

    pub fn write(&mut self, view: &mut View, tile: usize, run: &Array<Real>) {
        if view.exists() {
            let stripe = self.exchange(run, true, false);
            let first = self.stripe_start(tile);
            let (run, stripes) = comptime![(self.team.run, stripes(self.team))];
            if self.is_whole(first) {
                #[unroll]
                for index in 0..run {
                    view.write(first + index * stripes, stripe[index]);
                }
            } else {
                #[unroll]
                for index in 0..run {
                    if first + index * stripes < self.steps {
                        view.write(first + index * stripes, stripe[index]);
                    }
                }
            }
        }
    }

    /// Whether the lane has every step of the stripe from `first`, so that none needs a guard.
    fn is_whole(&self, first: usize) -> bool {
        max(first, first + comptime![(self.team.run - 1) * stripes(self.team)]) < self.steps
    }

    /// From a stripe to a run, or back.
    fn exchange(
        &mut self,
        values: &Array<Real>,
        #[comptime] needed: bool,
        #[comptime] to_run: bool,
    ) -> Array<Real> {
        let run = comptime![self.team.run];
        let staged = comptime![needed && self.is_staged];
        if staged {
            sync_plane();
            #[unroll]
            for index in 0..run {
                let cell = self.cell(index, to_run);
                self.staging[cell] = values[index];
            }
            sync_plane();
        }
        let mut exchanged = Array::new(run);
        #[unroll]
        for index in 0..run {
            exchanged[index] =
                if staged { self.staging[self.cell(index, comptime![!to_run])] } else { values[index] };
        }
        exchanged
    }

    /// Each thread has a row of cells for its run. An odd length keeps the rows in different banks.
    fn cell(&self, #[comptime] index: usize, #[comptime] striped: bool) -> usize {
        let (run, stripes, stride) = comptime![(self.team.run, stripes(self.team), self.team.stride())];
        let unit = UNIT_POS as usize;
        if striped {
            let turn = self.rank % stripes;
            let base = (unit - turn * stride + turn / run * stride) * (run + 1) + turn % run;
            base + comptime![index * stripes / run * stride * (run + 1) + index * stripes % run]
        } else {
            unit * (run + 1) + index
        }
    }
}
