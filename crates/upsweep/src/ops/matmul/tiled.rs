//! Small matrices, with a lane or a chunk of time in each element of a vector.
//!
//! Either pass takes a state `X` to `X @ scale + addend` over any span of steps. The scale is the
//! same pass run from the identity, and the addend is that pass run from zero.

use std::marker::PhantomData;

use super::states::States;
use crate::error::Result;
use crate::kernel::{Across, Lookahead, Real, Tile, Tiles, small};
use crate::layout::{Block, Course, Schedule, Sweep};
use crate::schedule::{self, Algebra, Summarize};

pub fn run<T: Real>(sweep: &Sweep, schedule: Schedule) -> Result<()> {
    let algebra = Matrices::<T> { course: sweep.course, shape: sweep.state(), real: PhantomData };
    schedule::in_windows(&algebra, sweep, schedule)
}

struct Matrices<T> {
    course: Course,
    /// Rows, columns and parts of a state.
    shape: [usize; 3],
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Matrices<T> {
    type Layout = Across<T>;
    type Carry = States;

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<Across<T>>>) {
        carry.start(self.course, self.shape, groups, first);
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<Across<T>>, ahead: &mut Lookahead) {
        let fresh = std::mem::take(&mut carry.fresh);
        if self.course.backward {
            small::backward(&carry.tile(), tiles, ahead);
        } else {
            small::forward(&carry.tile(), tiles, self.course.exclusive, fresh, ahead);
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
        let (groups, [_, size, parts]) = (tiles.groups, self.shape);
        scales.reshape::<Across<T>>(groups, [size, size, parts]).fill_diagonal(small::headroom());
        self.sweep(scales, &Tiles { addends: None, ..tiles.inputs() }, ahead);
        addends.reshape::<Across<T>>(groups, self.shape).fill(None);
        if tiles.addends.is_some() {
            self.sweep(addends, &tiles.inputs(), ahead);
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
