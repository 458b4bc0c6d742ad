//! Tiny square matrices that are contiguous in memory, each lane in the order of the plain loop.

use std::marker::PhantomData;

use super::Direction;
use super::states::States;
use crate::error::Result;
use crate::kernel::{Lookahead, Packed, Real, Tile, Tiles, packed};
use crate::layout::{Operand, Sweep};
use crate::schedule::{self, Algebra};

/// Whether the kernels can read these factors where they lie, and hold a state of `rows` rows.
pub fn suits<T: Real>(factors: &Operand, rows: usize) -> bool {
    rows == factors.matrix().0
        && factors.by_columns().is_some()
        && packed::has_kernel::<T>(rows, factors.dtype().parts())
}

pub fn run<T: Real>(direction: Direction, mut sweep: Sweep) -> Result<()> {
    let transposed = sweep.factors().by_columns() == Some(true);
    if transposed {
        sweep.operands().for_each(Operand::transpose);
    }
    let shape = [sweep.rows, sweep.rows, sweep.factors().dtype().parts()];
    schedule::in_order(&Matrices::<T> { direction, transposed, shape, real: PhantomData }, &sweep)
}

struct Matrices<T> {
    direction: Direction,
    transposed: bool,
    shape: [usize; 3],
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Matrices<T> {
    type Layout = Packed<T>;
    type Carry = States;

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<Packed<T>>>) {
        carry.start(self.direction, self.shape, groups, first);
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<Packed<T>>, _: &mut Lookahead) {
        let fresh = std::mem::take(&mut carry.fresh);
        match self.direction {
            Direction::Forward { exclusive } => {
                packed::forward(&carry.tile(), tiles, self.transposed, exclusive, fresh)
            }
            Direction::Backward => packed::backward(&carry.tile(), tiles, self.transposed),
        }
    }

    fn finish(&self, carry: &mut States, last: Tile<Packed<T>>) {
        last.fill(Some(&carry.tile()));
    }
}
