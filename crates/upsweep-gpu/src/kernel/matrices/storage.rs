//! Where a team keeps its matrices: in shared memory, or dealt to its members' registers.

use cubecl::prelude::*;

use super::Matrices;
use crate::kernel::Real;
use crate::kernel::wide::{Wide, real};

/// The bytes that a thread can read from shared memory at once.
const WIDEST_READ: usize = 16;

/// How the entries of a matrix are dealt to a team. Its *lines* are its rows or its columns, as it lies in memory.
/// Neighbouring members take neighbouring places in a line, and each takes its place in several lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Deal {
    lines: usize,
    width: usize,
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
        let (lines, width) = if by_columns { (matrices.size, rows) } else { (rows, matrices.size) };
        Self { lines, width, by_columns, members: matrices.members }
    }

    /// The members that share a line.
    fn across(self) -> usize {
        self.width.min(self.members)
    }

    /// The lines of each member.
    fn tall(self) -> usize {
        self.lines.div_ceil(self.members / self.across())
    }

    pub fn share(self) -> usize {
        self.tall() * self.width.div_ceil(self.across())
    }

    /// From one line to the next in shared memory. Padding spreads the lines over its banks, and keeps them aligned.
    fn pitch(self) -> usize {
        self.width + if self.width.is_multiple_of(16) { 4 } else { 0 }
    }

    fn room(self) -> usize {
        self.lines * self.pitch()
    }
}

/// The row and column of a member's entry, and whether there is one. If not, they are those of some other.
#[cube]
pub fn entry(rank: usize, index: usize, #[comptime] deal: Deal) -> (usize, usize, bool) {
    let (across, tall) = comptime![(deal.across(), deal.tall())];
    let (line, has_line) = within(
        rank / across * tall + index % tall,
        deal.lines,
        comptime![deal.members.div_ceil(across) * tall],
    );
    let (place, has_place) = within(
        rank % across + index / tall * across,
        deal.width,
        comptime![deal.width.next_multiple_of(across)],
    );
    if deal.by_columns { (place, line, has_line & has_place) } else { (line, place, has_line & has_place) }
}

/// The nearest index below `len` to one that is below `reach`, and whether that is the same.
#[cube]
pub fn within(index: usize, #[comptime] len: usize, #[comptime] reach: usize) -> (usize, bool) {
    if comptime![reach == len] { (index, true.runtime()) } else { (min(index, len - 1), index < len) }
}

/// Some matrices for each team, in shared memory. It shows one of them at a time. Wide entries are [`Wide::ranked`].
#[derive(CubeType)]
pub struct Board {
    mantissas: Shared<[Real]>,
    exponents: Shared<[i32]>,
    first: usize,
    shown: usize,
    #[cube(comptime)]
    count: usize,
    #[cube(comptime)]
    deal: Deal,
    #[cube(comptime)]
    is_wide: bool,
}

#[cube]
impl Board {
    pub fn new(#[comptime] count: usize, #[comptime] deal: Deal, #[comptime] matrices: Matrices) -> Board {
        // The teams of a plane start in different banks.
        let apart = comptime![matrices.members.min(16)];
        let room = comptime![((count * deal.room()).div_ceil(apart) | 1) * apart];
        let (all, is_wide) = comptime![(room * matrices.teams, matrices.is_wide())];
        Board {
            mantissas: Shared::new_aligned_slice(all, WIDEST_READ),
            exponents: Shared::new_aligned_slice(comptime![if is_wide { all } else { 1 }], WIDEST_READ),
            first: UNIT_POS as usize / matrices.members * room,
            shown: 0usize.runtime(),
            count,
            deal,
            is_wide,
        }
    }

    pub fn show(&mut self, index: usize) {
        self.shown = index;
    }

    fn cell(&self, matrix: usize, row: usize, col: usize) -> usize {
        let (line, place) = if comptime![self.deal.by_columns] { (col, row) } else { (row, col) };
        self.first + matrix * comptime![self.deal.room()] + line * comptime![self.deal.pitch()] + place
    }

    pub fn get(&self, row: usize, col: usize) -> Wide {
        let cell = self.cell(self.shown, row, col);
        let exponent = if comptime![self.is_wide] { self.exponents[cell] } else { 0i32.runtime() };
        Wide { mantissa: self.mantissas[cell], exponent }
    }

    /// Puts this member's entries of all its matrices, which follow each other in `hand`.
    pub fn put(&mut self, hand: &Hand, rank: usize) {
        let (count, deal) = comptime![(self.count, self.deal)];
        #[unroll]
        for index in 0..comptime![deal.share()] {
            let (row, col, exists) = entry(rank, index, deal);
            if exists {
                #[unroll]
                for matrix in 0..count {
                    let cell = self.cell(matrix, row, col);
                    let value = hand.get(comptime![matrix * deal.share() + index]);
                    self.mantissas[cell] = value.mantissa;
                    if comptime![self.is_wide] {
                        self.exponents[cell] = value.rank();
                    }
                }
            }
        }
    }
}

/// A member's entries of some matrices, in registers.
#[derive(CubeType)]
pub struct Hand {
    mantissas: Array<Real>,
    exponents: Array<i32>,
    #[cube(comptime)]
    pub len: usize,
}

#[cube]
impl Hand {
    pub fn zeros(#[comptime] len: usize) -> Hand {
        let mut hand = Hand { mantissas: Array::new(len), exponents: Array::new(len), len };
        #[unroll]
        for index in 0..len {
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

    pub fn copy(&mut self, other: &Hand) {
        #[unroll]
        for index in 0..comptime![self.len] {
            self.set(index, other.get(index));
        }
    }

    /// Takes out the first `count` entries, and moves the others up.
    pub fn pop(&mut self, #[comptime] count: usize) -> Hand {
        let mut first = Hand::zeros(count);
        #[unroll]
        for index in 0..comptime![self.len] {
            let value = self.get(index);
            if comptime![index < count] {
                first.set(index, value);
            } else {
                self.set(comptime![index - count], value);
            }
        }
        first
    }
}
