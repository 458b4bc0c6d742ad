//! Small matrices, with a lane or a chunk of time in each element of a vector.
//!
//! Either pass takes a state `X` to `X @ scale + addend` over any span of steps. The scale is the
//! same pass run from the identity, and the addend is that pass run from zero.

use std::marker::PhantomData;

use super::Direction;
use super::states::States;
use crate::error::Result;
use crate::kernel::{Across, Lookahead, Real, Tile, Tiles, small};
use crate::layout::{Block, Sweep};
use crate::schedule::{self, Algebra, Summarize};

pub fn run<T: Real>(direction: Direction, sweep: &Sweep) -> Result<()> {
    let shape = [sweep.rows, sweep.factors().matrix().1, sweep.factors().dtype().parts()];
    schedule::chunked(&Matrices::<T> { direction, shape, real: PhantomData }, sweep)
}

struct Matrices<T> {
    direction: Direction,
    /// Rows, columns and parts of a state.
    shape: [usize; 3],
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Matrices<T> {
    type Layout = Across<T>;
    type Carry = States;

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<Across<T>>>) {
        carry.start(self.direction, self.shape, groups, first);
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<Across<T>>, ahead: &mut Lookahead) {
        let fresh = std::mem::take(&mut carry.fresh);
        match self.direction {
            Direction::Forward { exclusive } => small::forward(&carry.tile(), tiles, exclusive, fresh, ahead),
            Direction::Backward => small::backward(&carry.tile(), tiles, ahead),
        }
    }

    fn finish(&self, carry: &mut States, last: Tile<Across<T>>) {
        last.fill(Some(&carry.tile()));
    }
}

impl<T: Real> Summarize for Matrices<T> {
    /// Scales and addends.
    type Summary = (States, States);

    fn summarize(
        &self,
        (scales, addends): &mut Self::Summary,
        tiles: &Tiles<Across<T>>,
        ahead: &mut Lookahead,
    ) {
        let (groups, [_, size, parts]) = (tiles.factors.len(Block::GROUP), self.shape);
        scales.reshape::<Across<T>>(groups, [size, size, parts]).fill_diagonal(small::headroom());
        self.sweep(scales, &Tiles { upstream: None, out: None, ..*tiles }, ahead);
        addends.reshape::<Across<T>>(groups, self.shape).fill(None);
        if tiles.upstream.is_some() {
            self.sweep(addends, &Tiles { out: None, ..*tiles }, ahead);
        }
    }

    fn apply(&self, (scales, addends): &mut Self::Summary, carry: &mut States, starts: &mut States) -> bool {
        let scales = scales.tile::<Across<T>>();
        let starts = starts.reshape(scales.len(Block::GROUP), self.shape);
        let safe = small::relay(&carry.tile(), &scales, &addends.tile(), &starts);
        if safe {
            std::mem::swap(carry, addends);
        }
        safe
    }
}
