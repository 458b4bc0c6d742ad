//! A block whose lanes lie side by side, a cache line of them for each entry.
//!
//! On tiles, a scan is its plain loop with a vector in place of each number.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::copy;
use super::vector::{Real, load, store};
use crate::layout::{Axis, Block, Buffer, LINE};

/// A block of `T::LANES` adjacent lanes of `T`.
#[derive(Clone, Copy)]
pub struct Tile<'a, T> {
    block: Block<'a>,
    real: PhantomData<T>,
}

/// The tiles of some steps of a [`Leg`](crate::layout::Leg).
#[derive(Clone, Copy)]
pub struct Tiles<'a, T> {
    pub factors: Tile<'a, T>,
    pub prefixes: Option<Tile<'a, T>>,
    pub upstream: Option<Tile<'a, T>>,
    pub out: Option<Tile<'a, T>>,
}

impl<'a, T: Real> Tile<'a, T> {
    /// Room for `like`, in the same memory order, so that copies between them see long runs.
    /// Numbers that already lie as a tile stay where they are.
    pub fn room_for(like: &Block<'a>, buffer: &'a mut Buffer) -> Self {
        let lanes = Axis::new(T::LANES, size_of::<T>() as isize);
        let numbers = [Block::ROW, Block::COL, Block::PART].iter().all(|&axis| like.len(axis) == 1);
        if numbers && like.dtype() == T::DTYPE && like.axes()[Block::LANE] == lanes {
            return Self { block: *like, real: PhantomData };
        }
        let mut axes = *like.axes();
        let mut order = [Block::COL, Block::ROW, Block::STEP, Block::GROUP];
        order.sort_by_key(|&axis| axes[axis].stride.unsigned_abs());
        (axes[Block::LANE], axes[Block::PART].stride) = (lanes, LINE as isize);
        let (mut bytes, mut start) = (LINE * like.len(Block::PART), 0);
        for axis in order {
            let axis = &mut axes[axis];
            let sign = std::mem::replace(&mut axis.stride, bytes as isize).signum();
            bytes *= if sign == 0 { 1 } else { axis.len };
            match sign {
                -1 => start += axis.flip(),
                _ => axis.stride *= sign,
            }
        }
        let data = buffer.lines(bytes / LINE).wrapping_offset(start);
        // SAFETY: the axes were just packed into that many bytes.
        Self { block: unsafe { Block::from_raw(data, T::DTYPE, axes) }, real: PhantomData }
    }

    /// `groups` matrices, of one step each.
    pub fn matrices(buffer: &'a mut Buffer, groups: usize, [rows, cols, parts]: [usize; 3]) -> Self {
        let axis = |len, lines| Axis::new(len, (lines * LINE) as isize);
        let (row, matrix) = (cols * parts, rows * cols * parts);
        let lanes = Axis::new(T::LANES, size_of::<T>() as isize);
        let axes =
            [axis(groups, matrix), Axis::UNIT, axis(rows, row), axis(cols, parts), axis(parts, 1), lanes];
        // SAFETY: the axes are packed into that many lines.
        let block = unsafe { Block::from_raw(buffer.lines(groups * matrix), T::DTYPE, axes) };
        Self { block, real: PhantomData }
    }

    /// The contents of `from`. Lanes that it lacks are zero.
    pub fn gather(from: &Block<'a>, buffer: &'a mut Buffer) -> Self {
        let tile = Self::room_for(from, buffer);
        if tile.block.data() != from.data() {
            let lanes = from.len(Block::LANE);
            if lanes < T::LANES {
                copy(&tile.block, &tile.block.zeros());
            }
            copy(&tile.block.narrow(Block::LANE, 0..lanes), from);
        }
        tile
    }

    /// Writes as many lanes as `to` has.
    pub fn scatter(&self, to: &Block) {
        if self.block.data() != to.data() {
            copy(to, &self.block.narrow(Block::LANE, 0..to.len(Block::LANE)));
        }
    }

    /// Sets every matrix to `value` times the identity.
    pub fn fill_diagonal(&self, value: T) {
        copy(&self.block, &self.block.zeros());
        for group in 0..self.len(Block::GROUP) {
            for row in 0..self.len(Block::ROW) {
                let line = self.address([group, 0, row, row, 0]).cast::<T>();
                // SAFETY: the index is checked, and a tile has a whole line at each.
                (0..T::LANES).for_each(|lane| unsafe { line.add(lane).write_unaligned(value) });
            }
        }
    }

    #[inline(always)]
    pub fn block(&self) -> &Block<'a> {
        &self.block
    }

    #[inline(always)]
    pub fn len(&self, axis: usize) -> usize {
        self.block.len(axis)
    }

    #[inline(always)]
    pub fn narrow(self, axis: usize, range: std::ops::Range<usize>) -> Self {
        assert!(axis != Block::LANE);
        Self { block: self.block.narrow(axis, range), ..self }
    }

    /// The line at a group, step, row, column and part.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, index: [usize; 5]) -> T::Line<S> {
        // SAFETY: the index is checked, and a tile has a whole line at each.
        unsafe { load(simd, self.address(index)) }
    }

    #[inline(always)]
    pub fn store<S: Simd>(&self, index: [usize; 5], line: T::Line<S>) {
        // SAFETY: the index is checked, and a tile has a whole line at each.
        unsafe { store(self.address(index), line) }
    }

    #[inline(always)]
    fn address(&self, [group, step, row, col, part]: [usize; 5]) -> *mut u8 {
        assert!(part < self.len(Block::PART));
        self.block.address([group, step, row, col, 0, 0]).wrapping_add(part * LINE)
    }
}
