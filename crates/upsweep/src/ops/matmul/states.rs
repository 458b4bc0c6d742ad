//! The carry of the algebras of matrices on tiles.

use num_traits::One;

use crate::kernel::{Layout, Tile};
use crate::layout::{Buffer, Course};

/// A matrix for each lane of some groups.
#[derive(Default)]
pub struct States {
    buffer: Buffer,
    groups: usize,
    /// Rows, columns and parts.
    shape: [usize; 3],
    /// No step has been taken from the identity.
    pub fresh: bool,
}

impl States {
    /// Sets them to `first`, or else to what the pass starts from.
    pub fn start<L: Layout>(
        &mut self,
        course: Course,
        shape: [usize; 3],
        groups: usize,
        first: Option<Tile<L>>,
    ) {
        let is_identity = first.is_none() && course.multiplies_out();
        let tile = self.reshape(groups, shape);
        if is_identity {
            tile.fill_diagonal(L::Real::one())
        } else {
            tile.fill(first.as_ref())
        }
        self.fresh = is_identity;
    }

    /// Room for other matrices. What it holds is left to the caller.
    pub fn reshape<L: Layout>(&mut self, groups: usize, shape: [usize; 3]) -> Tile<'_, L> {
        (self.groups, self.shape, self.fresh) = (groups, shape, false);
        self.tile()
    }

    pub fn tile<L: Layout>(&mut self) -> Tile<'_, L> {
        Tile::matrices(&mut self.buffer, self.groups, self.shape)
    }
}
