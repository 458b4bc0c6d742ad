//! A state of one row, each lane in the order of the plain loop.

use std::marker::PhantomData;

use super::states::States;
use crate::error::Result;
use crate::kernel::{Lookahead, Packed, Real, Tile, Tiles, matvec};
use crate::layout::{Block, Course, Sweep};
use crate::schedule::{self, Algebra};

pub fn run<T: Real>(mut sweep: Sweep) -> Result<()> {
    let ([_, size, parts], course) = (sweep.state(), sweep.course);
    let transposed = sweep.legs[0].factors.as_ref().is_some_and(|factors| factors.by_columns() == Some(true));
    for leg in sweep.legs.iter_mut().filter(|_| transposed) {
        leg.factors.iter_mut().chain(&mut leg.gradients).for_each(|operand| operand.transpose());
    }
    schedule::in_order(&Vectors::<T> { course, transposed, size, parts, real: PhantomData }, &sweep)
}

struct Vectors<T> {
    course: Course,
    transposed: bool,
    size: usize,
    parts: usize,
    real: PhantomData<T>,
}

impl<T: Real> Vectors<T> {
    /// The state, without its padding.
    fn state<'a>(&self, carry: &'a mut States) -> Tile<'a, Packed<T>> {
        carry.tile().narrow(Block::ROW, 0..1).narrow(Block::COL, 0..self.size)
    }
}

impl<T: Real> Algebra for Vectors<T> {
    type Layout = Packed<T>;
    type Carry = States;

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<Packed<T>>>) {
        carry.reshape::<Packed<T>>(groups, matvec::room::<T>(self.size, self.parts)).fill(None);
        first.inspect(|first| self.state(carry).fill(Some(first)));
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<Packed<T>>, _: &mut Lookahead) {
        matvec::sweep(&carry.tile(), tiles, self.course, self.transposed);
    }

    fn finish(&self, carry: &mut States, last: Tile<Packed<T>>) {
        last.fill(Some(&self.state(carry)));
    }
}
