//! Tiles: blocks in a layout that a kernel can read as vectors.
//!
//! | layout | a vector holds | suits |
//! |---|---|---|
//! | [`Across`] | one entry of many lanes | anything, through a copy; numbers side by side, as they are |
//! | [`Along`] | consecutive steps of one lane | numbers that are contiguous in time |
//! | [`Apart`] | one step of four lanes | numbers at any strides, as they are |
//! | [`Packed`] | the entries of one matrix | small contiguous matrices; a few numbers side by side, as one row |
//!
//! A block that already has the layout is used where it lies. Any other goes through a buffer.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::copy;
use super::exponents::Exponents;
use super::lookahead::prefetch_stream;
use super::vector::{Real, load, load_padded, store};
use crate::layout::{Axis, Block, Buffer, LINE};

/// A way to lay out a block.
pub trait Layout: Copy + Sync {
    type Real: Real;
    /// Lanes in each group.
    const WIDTH: usize;
    /// Whether a block is as a rule used where it lies, however its lanes are placed.
    const SUITS_ANY_LANES: bool = Self::WIDTH == 1;

    /// Whether a block of `Real`s with these axes has the layout.
    fn fits(axes: &[Axis; 6]) -> bool;

    /// Gives `axes` the layout. Returns the bytes that it takes, and where index zero is in them.
    fn arrange(axes: &mut [Axis; 6]) -> (usize, isize);
}

/// A cache line of lanes for each entry. A scan is then its plain loop, on vectors.
///
/// With `P` = 2 the parts of a complex number share a line. With 1, each part has its own.
#[derive(Clone, Copy)]
pub struct Across<T, const P: usize = 1>(PhantomData<T>);

/// Each lane's numbers contiguous, at rising addresses or, if `REVERSE`, falling ones.
#[derive(Clone, Copy)]
pub struct Along<T, const REVERSE: bool>(PhantomData<T>);

/// Up to four lanes of numbers of `P` parts, at any strides.
#[derive(Clone, Copy)]
pub struct Apart<T, const P: usize = 1>(PhantomData<T>);

/// Each matrix contiguous, row by row.
#[derive(Clone, Copy)]
pub struct Packed<T>(PhantomData<T>);

impl<T: Real, const P: usize> Across<T, P> {
    /// Whether a number fills the narrowest register. Kernels then read each lane where it lies, however far apart.
    pub const MAY_LIE_APART: bool = P * size_of::<T>() == 16;
}

impl<T: Real, const P: usize> Layout for Across<T, P> {
    type Real = T;
    const WIDTH: usize = T::LANES / P;

    fn fits(axes: &[Axis; 6]) -> bool {
        let [_, steps, rows, cols, parts, lanes] = *axes;
        // A single step may be a state, which is read as a whole line.
        (rows.len, cols.len, parts.len, lanes.len) == (1, 1, P, Self::WIDTH)
            && (lanes.stride == (LINE / Self::WIDTH) as isize || (Self::MAY_LIE_APART && steps.len > 1))
    }

    fn arrange(axes: &mut [Axis; 6]) -> (usize, isize) {
        axes[Block::LANE] = Axis::new(Self::WIDTH, (LINE / Self::WIDTH) as isize);
        axes[Block::PART].stride = if P == 1 { LINE } else { size_of::<T>() } as isize;
        pack_in_own_order(
            axes,
            LINE * axes[Block::PART].len / P,
            [Block::COL, Block::ROW, Block::STEP, Block::GROUP],
        )
    }
}

impl<T: Real, const REVERSE: bool> Layout for Along<T, REVERSE> {
    type Real = T;
    const WIDTH: usize = 1;

    fn fits(axes: &[Axis; 6]) -> bool {
        let Axis { len, stride } = axes[Block::STEP];
        len == 1 || stride == if REVERSE { -1 } else { 1 } * size_of::<T>() as isize
    }

    fn arrange(axes: &mut [Axis; 6]) -> (usize, isize) {
        let bytes = pack(axes, size_of::<T>(), &[Block::STEP, Block::GROUP]);
        (bytes, if REVERSE { axes[Block::STEP].flip() } else { 0 })
    }
}

impl<T: Real, const P: usize> Layout for Apart<T, P> {
    type Real = T;
    const WIDTH: usize = 4;
    const SUITS_ANY_LANES: bool = true;

    fn fits(axes: &[Axis; 6]) -> bool {
        let [_, _, rows, cols, parts, _] = *axes;
        (rows.len, cols.len, parts.len, parts.stride) == (1, 1, P, size_of::<T>() as isize)
    }

    fn arrange(axes: &mut [Axis; 6]) -> (usize, isize) {
        let number = pack(axes, size_of::<T>(), &[Block::PART]);
        pack_in_own_order(axes, number, [Block::STEP, Block::LANE, Block::GROUP])
    }
}

impl<T: Real> Layout for Packed<T> {
    type Real = T;
    const WIDTH: usize = 1;

    fn fits(axes: &[Axis; 6]) -> bool {
        let [_, _, rows, cols, parts, _] = *axes;
        (rows.len, cols.len) == (1, 1) || ((rows.len == 1 || rows.continues(cols)) && cols.continues(parts))
    }

    fn arrange(axes: &mut [Axis; 6]) -> (usize, isize) {
        let matrix = pack(axes, size_of::<T>(), &[Block::PART, Block::COL, Block::ROW]);
        pack_in_own_order(axes, matrix, [Block::STEP, Block::GROUP])
    }
}

/// Makes the axes in `order` contiguous, from items of `bytes` outwards. Returns the total.
fn pack(axes: &mut [Axis; 6], bytes: usize, order: &[usize]) -> usize {
    order.iter().fold(bytes, |bytes, &axis| {
        axes[axis].stride = bytes as isize;
        bytes * axes[axis].len
    })
}

/// The same for `some` axes, which keep their order and direction in memory so that a copy sees long runs.
/// One that repeats goes on doing so. Also returns where index zero is.
fn pack_in_own_order<const N: usize>(
    axes: &mut [Axis; 6],
    mut bytes: usize,
    mut some: [usize; N],
) -> (usize, isize) {
    some.sort_unstable_by_key(|&axis| axes[axis].stride.unsigned_abs());
    let mut start = 0;
    for axis in some {
        let axis = &mut axes[axis];
        if axis.stride != 0 {
            let falls = std::mem::replace(&mut axis.stride, bytes as isize) < 0;
            bytes *= axis.len;
            start += if falls { axis.flip() } else { 0 };
        }
    }
    (bytes, start)
}

/// A block that has the layout `L`.
#[derive(Clone, Copy)]
pub struct Tile<'a, L> {
    block: Block<'a>,
    layout: PhantomData<L>,
}

/// The tiles of some steps of a [`Leg`](crate::layout::Leg).
#[derive(Clone, Copy)]
pub struct Tiles<'a, L> {
    pub factors: Option<Tile<'a, L>>,
    pub addends: Option<Tile<'a, L>>,
    pub prefixes: Option<Tile<'a, L>>,
    pub states: Option<Tile<'a, L>>,
    pub gradients: Option<Tile<'a, L>>,
    /// These are used where they lie.
    pub keep: Option<Block<'a>>,
    pub exponents: Option<Exponents<'a>>,
    pub groups: usize,
    pub steps: usize,
}

impl<'a, L: Layout> Tiles<'a, L> {
    pub fn of_factors(factors: Tile<'a, L>) -> Self {
        let (groups, steps, factors) = (factors.len(Block::GROUP), factors.len(Block::STEP), Some(factors));
        Self {
            factors,
            addends: None,
            prefixes: None,
            states: None,
            gradients: None,
            keep: None,
            exponents: None,
            groups,
            steps,
        }
    }

    #[inline(always)]
    pub fn factors(&self) -> Tile<'a, L> {
        self.factors.expect("only a sum of numbers has no factors")
    }

    /// The same steps of one sequence, with nothing to write.
    #[inline(always)]
    pub fn inputs(&self) -> Self {
        Self { prefixes: None, states: None, gradients: None, keep: None, exponents: None, ..*self }
    }
}

impl<'a, L: Layout> Tile<'a, L> {
    /// `like` itself if it has the layout, or else room for it in `buffer`.
    #[inline]
    pub fn room_for(like: &Block<'a>, buffer: &'a mut Buffer) -> Self {
        if like.dtype() == <L::Real as crate::Element>::DTYPE && L::fits(like.axes()) {
            return Self { block: *like, layout: PhantomData };
        }
        Self::arranged(*like.axes(), buffer)
    }

    /// Room for one step of `groups` matrices.
    pub fn matrices(buffer: &'a mut Buffer, groups: usize, [rows, cols, parts]: [usize; 3]) -> Self {
        let mut axes = [groups, 1, rows, cols, parts, 1].map(|len| Axis::new(len, 0));
        pack(&mut axes, 1, &[Block::PART, Block::COL, Block::ROW, Block::GROUP]);
        Self::arranged(axes, buffer)
    }

    /// Room for so many steps of one group.
    pub fn sequence(buffer: &'a mut Buffer, steps: usize, [rows, cols, parts]: [usize; 3]) -> Self {
        let mut axes = [1, steps, rows, cols, parts, 1].map(|len| Axis::new(len, 0));
        pack(&mut axes, 1, &[Block::PART, Block::COL, Block::ROW, Block::STEP]);
        Self::arranged(axes, buffer)
    }

    fn arranged(mut axes: [Axis; 6], buffer: &'a mut Buffer) -> Self {
        let (bytes, start) = L::arrange(&mut axes);
        let data = buffer.lines(bytes.div_ceil(LINE)).wrapping_offset(start);
        // SAFETY: the axes were just arranged in that many bytes.
        let block = unsafe { Block::from_raw(data, <L::Real as crate::Element>::DTYPE, axes) };
        Self { block, layout: PhantomData }
    }

    /// The contents of `from`. Any more lanes that the tile has are zero.
    #[inline]
    pub fn gather(from: &Block<'a>, buffer: &'a mut Buffer) -> Self {
        let tile = Self::room_for(from, buffer);
        if tile.block.data() != from.data() {
            let lanes = from.len(Block::LANE);
            if lanes < tile.len(Block::LANE) {
                tile.fill(None);
            }
            copy(&tile.block.narrow(Block::LANE, 0..lanes), from);
        }
        tile
    }

    /// Writes as many lanes as `to` has.
    #[inline]
    pub fn scatter(&self, to: &Block) {
        if self.block.data() != to.data() {
            copy(to, &self.block.narrow(Block::LANE, 0..to.len(Block::LANE)));
        }
    }

    /// Sets this tile to another, or to zero.
    pub fn fill(&self, from: Option<&Self>) {
        copy(&self.block, &from.map_or_else(|| self.block.zeros(), |from| from.block));
    }

    /// Sets every matrix of a tile of one step to `value` times the identity.
    pub fn fill_diagonal(&self, value: L::Real) {
        let lanes = self.block.axes()[Block::LANE];
        assert!(lanes.len == 1 || lanes.stride == size_of::<L::Real>() as isize);
        self.fill(None);
        for group in 0..self.len(Block::GROUP) {
            for row in 0..self.len(Block::ROW) {
                let first = self.block.address([group, 0, row, row, 0, 0]).cast::<L::Real>();
                // SAFETY: the index is checked, and so many lanes follow it.
                (0..lanes.len).for_each(|lane| unsafe { first.add(lane).write_unaligned(value) });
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

    /// How many real numbers a matrix has.
    #[inline(always)]
    pub fn entries(&self) -> usize {
        self.len(Block::ROW) * self.len(Block::COL) * self.len(Block::PART)
    }

    #[inline(always)]
    pub fn narrow(self, axis: usize, range: Range<usize>) -> Self {
        assert!(axis != Block::LANE);
        Self { block: self.block.narrow(axis, range), ..self }
    }
}

impl<T: Real> Tile<'_, Across<T>> {
    /// The line at a group, step, row, column and part.
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S, index: [usize; 5]) -> T::Line<S> {
        // SAFETY: the index is checked, and there is a whole line at each.
        unsafe { load(simd, self.address(index)) }
    }

    #[inline(always)]
    pub fn store<S: Simd>(&self, index: [usize; 5], line: T::Line<S>) {
        // SAFETY: the index is checked, and there is a whole line at each.
        unsafe { store(self.address(index), line) }
    }

    #[inline(always)]
    fn address(&self, [group, step, row, col, part]: [usize; 5]) -> *mut u8 {
        let [groups, steps, rows, cols, parts, _] = *self.block.axes();
        let parts = Axis::new(parts.len, LINE as isize);
        let matrix = groups.offset(group) + steps.offset(step);
        self.block.data().wrapping_offset(matrix + rows.offset(row) + cols.offset(col) + parts.offset(part))
    }
}

impl<T: Real> Tile<'_, Packed<T>> {
    /// A line of one matrix's numbers from the `offset`th on, with zeros past its end.
    #[inline(always)]
    pub fn load_line<S: Simd>(&self, simd: S, [group, step]: [usize; 2], offset: usize) -> T::Line<S> {
        let first = self.block.address([group, step, 0, 0, 0, 0]).cast::<T>().wrapping_add(offset);
        prefetch_stream(first.cast(), self.block.axes()[Block::STEP].stride);
        let left = self.entries().checked_sub(offset).expect("the offset is in the matrix");
        // SAFETY: so many numbers are checked to lie in the matrix.
        unsafe { load_padded(simd, first, T::LANES.min(left), T::zero()) }
    }
}
