//! Tiny square matrices that are contiguous in memory, each lane in the order of the plain loop.

use std::marker::PhantomData;

use super::states::States;
use crate::error::Result;
use crate::kernel::{Lookahead, Packed, Real, Tile, Tiles, packed};
use crate::layout::{Course, Operand, Sweep};
use crate::schedule::{self, Algebra};

/// Whether the kernels can read these factors where they lie, and hold a state of `rows` rows.
pub fn suits<T: Real>(factors: &Operand, rows: usize) -> bool {
    rows == factors.matrix().0
        && factors.by_columns().is_some()
        && packed::has_kernel::<T>(rows, factors.dtype().parts())
}

pub fn run<T: Real>(mut sweep: Sweep) -> Result<()> {
    let transposed = sweep.legs[0].factors.as_ref().is_some_and(|factors| factors.by_columns() == Some(true));
    if transposed {
        sweep.operands().for_each(Operand::transpose);
    }
    let (course, shape) = (sweep.course, sweep.state());
    schedule::in_order(&Matrices::<T> { course, transposed, shape, real: PhantomData }, &sweep)
}

struct Matrices<T> {
    course: Course,
    transposed: bool,
    shape: [usize; 3],
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Matrices<T> {
    type Layout = Packed<T>;
    type Carry = States;

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<Packed<T>>>) {
        carry.start(self.course, self.shape, groups, first);
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<Packed<T>>, _: &mut Lookahead) {
        let fresh = std::mem::take(&mut carry.fresh);
        if self.course.backward {
            packed::backward(&carry.tile(), tiles, self.transposed, self.course.exclusive);
        } else {
            packed::forward(&carry.tile(), tiles, self.transposed, self.course.exclusive, fresh);
        }
    }

    fn finish(&self, carry: &mut States, last: Tile<Packed<T>>) {
        last.fill(Some(&carry.tile()));
    }
}
