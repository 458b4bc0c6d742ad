//! Square matrices that fit the registers, each lane in the order of the plain loop.

use std::marker::PhantomData;

use super::states::States;
use crate::error::Result;
use crate::kernel::{Lookahead, Packed, Real, Tile, Tiles, fits_registers, packed};
use crate::layout::{Course, Operand, Sweep};
use crate::schedule::{self, Algebra};

/// Whether the kernels take these factors, and a state of `rows` rows.
pub fn suits(factors: &Operand, rows: usize) -> bool {
    // Four scattered entries are quicker to move into vectors of lanes than into matrices.
    rows == factors.matrix().0
        && (factors.entries() > 4 || factors.by_columns().is_some())
        && fits_registers(rows, factors.dtype().parts())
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
        let (transposed, exclusive) = (self.transposed, self.course.exclusive);
        let pass = packed::Pass { states: &carry.tile(), tiles, transposed, exclusive };
        if self.course.backward { pass.backward() } else { pass.forward(fresh) }
    }

    fn finish(&self, carry: &mut States, last: Tile<Packed<T>>) {
        last.fill(Some(&carry.tile()));
    }
}
