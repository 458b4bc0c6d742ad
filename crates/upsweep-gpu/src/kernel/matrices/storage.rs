//! Where a team keeps its matrices: in shared memory, or dealt to its members' registers.

use cubecl::prelude::*;

use super::Matrices;
use crate::kernel::Real;
use crate::kernel::wide::{Wide, real};

/// The entries of a `rows` by `cols` matrix are dealt to a team in their order in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Deal {
    rows: usize,
    cols: usize,
    by_columns: bool,
    members: usize,
}

impl Deal {
    /// For a tile of a factor.
    pub fn of_tile(matrices: Matrices) -> Self {
        Self::new(matrices.depth, matrices.by_columns[0], matrices)
    }

    /// For a band of a state.
    pub fn of_state(matrices: Matrices) -> Self {
        Self::new(matrices.band, matrices.by_columns[1], matrices)
    }

    pub fn of_gradient(matrices: Matrices) -> Self {
        Self::new(matrices.size, matrices.by_columns[2], matrices)
    }

    fn new(rows: usize, by_columns: bool, matrices: Matrices) -> Self {
        Self { rows, cols: matrices.size, by_columns, members: matrices.members }
    }

    pub fn share(self) -> usize {
        (self.rows * self.cols).div_ceil(self.members)
    }
}

/// The row and column of a member's entry, and whether there is one.
#[cube]
pub fn entry(rank: usize, index: usize, #[comptime] deal: Deal) -> (usize, usize, bool) {
    let count = comptime![deal.rows * deal.cols];
    let dealt = rank + index * deal.members;
    let is_even = comptime![count.is_multiple_of(deal.members)];
    let place = if is_even { dealt } else { min(dealt, count - 1) };
    let exists = if is_even { true.runtime() } else { dealt < count };
    if deal.by_columns {
        (place % deal.rows, place / deal.rows, exists)
    } else {
        (place / deal.cols, place % deal.cols, exists)
    }
}

/// A matrix for each team, in shared memory.
#[derive(CubeType)]
pub struct Board {
    mantissas: Shared<[Real]>,
    exponents: Shared<[i32]>,
    first: usize,
    #[cube(comptime)]
    matrices: Matrices,
}

#[cube]
impl Board {
    pub fn new(#[comptime] rows: usize, #[comptime] matrices: Matrices) -> Board {
        let room = comptime![(rows * matrices.pitch()) | 1];
        Board {
            mantissas: Shared::new_slice(comptime![room * matrices.teams]),
            exponents: Shared::new_slice(comptime![if matrices.is_wide() {
                room * matrices.teams
            } else {
                1
            }]),
            first: UNIT_POS as usize / matrices.members * room,
            matrices,
        }
    }

    pub fn put(&mut self, row: usize, col: usize, value: Wide) {
        let index = self.first + row * comptime![self.matrices.pitch()] + col;
        self.mantissas[index] = value.mantissa;
        if comptime![self.matrices.is_wide()] {
            self.exponents[index] = value.exponent;
        }
    }

    pub fn get(&self, row: usize, col: usize) -> Wide {
        let index = self.first + row * comptime![self.matrices.pitch()] + col;
        let exponent =
            if comptime![self.matrices.is_wide()] { self.exponents[index] } else { 0i32.runtime() };
        Wide { mantissa: self.mantissas[index], exponent }
    }
}

/// A member's entries of a matrix, in registers.
#[derive(CubeType)]
pub struct Hand {
    mantissas: Array<Real>,
    exponents: Array<i32>,
}

#[cube]
impl Hand {
    pub fn zeros(#[comptime] deal: Deal) -> Hand {
        let share = comptime![deal.share()];
        let mut hand = Hand { mantissas: Array::new(share), exponents: Array::new(share) };
        #[unroll]
        for index in 0..share {
            hand.set(index, Wide::plain(real(0.0)));
        }
        hand
    }

    pub fn get(&self, index: usize) -> Wide {
        Wide { mantissa: self.mantissas[index], exponent: self.exponents[index] }
    }

    pub fn set(&mut self, index: usize, value: Wide) {
        self.mantissas[index] = value.mantissa;
        self.exponents[index] = value.exponent;
    }
}
