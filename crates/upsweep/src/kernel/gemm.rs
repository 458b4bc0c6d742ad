//! Products of larger matrices, with vectors along their rows.
//!
//! Each entry is summed in index order, so how rows are shared out changes no bit.
//! A complex product is two real ones on interleaved parts: `a @ B = re(a) @ B + i (im(a) @ B)`.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::complex::Conjugate;
use super::simd::vectorized;
use super::vector::{Real, load, load_start, splat, store, store_start};
use super::{Lookahead, copy};
use crate::error::Result;
use crate::layout::{Axis, Block, Buffer, LINE};

/// Matrices with one lane in each group, each row of which is contiguous.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    block: Block<'a>,
    real: PhantomData<T>,
}

impl<'a, T: Real> Rows<'a, T> {
    /// `block` itself, if it has the layout.
    pub fn of(block: Block<'a>) -> Option<Self> {
        let [.., cols, parts, _] = *block.axes();
        let fits = block.dtype() == T::DTYPE && (cols.len == 1 || cols.continues(parts));
        fits.then_some(Self { block, real: PhantomData })
    }

    /// Room in `buffer`, with each row on lines of its own.
    pub fn new(buffer: &'a mut Buffer, [groups, steps, rows, cols, parts]: [usize; 5]) -> Result<Self> {
        // An odd number of lines spreads a tall column over all the cache's sets.
        let lines = (cols * parts).div_ceil(T::LANES);
        let lines = if lines > 4 { lines | 1 } else { lines };
        let data = buffer.try_items(&[groups, steps, rows, lines * T::LANES], size_of::<T>())?;
        let (row, size) = (lines * LINE, size_of::<T>());
        let axes = [
            (groups, steps * rows * row),
            (steps, rows * row),
            (rows, row),
            (cols, parts * size),
            (parts, size),
            (1, 0),
        ];
        let axes = axes.map(|(len, stride)| Axis::new(len, stride as isize));
        // SAFETY: the axes are packed into that many items.
        Ok(Self { block: unsafe { Block::from_raw(data, T::DTYPE, axes) }, real: PhantomData })
    }

    /// `like` itself if it has the layout, or else room for it in `buffer`.
    pub fn room_for(like: Block<'a>, buffer: &'a mut Buffer) -> Result<Self> {
        Self::of(like).map_or_else(|| Self::new(buffer, shape(&like)), Ok)
    }

    /// The contents of `from`, where they lie if possible.
    pub fn gather(from: Block<'a>, buffer: &'a mut Buffer) -> Result<Self> {
        Self::of(from).map_or_else(|| Self::copied(from, buffer), Ok)
    }

    pub fn copied(from: Block, buffer: &'a mut Buffer) -> Result<Self> {
        Self::new(buffer, shape(&from)).inspect(|room| copy(&room.block, &from))
    }

    pub fn scatter(&self, to: &Block) {
        if self.block.data() != to.data() {
            copy(to, &self.block);
        }
    }

    pub fn block(&self) -> Block<'a> {
        self.block
    }

    pub fn steps(self, range: Range<usize>) -> Self {
        Self { block: self.block.steps(range), ..self }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        Self { block: self.block.rows(range), ..self }
    }

    /// Whether the first row or column of each group's first matrix is finite.
    pub fn is_finite_along(&self, axis: usize) -> bool {
        let (groups, along) = (self.block.axes()[Block::GROUP], self.block.axes()[axis]);
        (0..groups.len).all(|group| {
            let first = self.block.address([group, 0, 0, 0, 0, 0]);
            // SAFETY: the index is checked. A complex product spoils both parts.
            let entry = |index| unsafe { first.offset(along.offset(index)).cast::<T>().read_unaligned() };
            (0..along.len).fold(true, |finite, index| finite & entry(index).is_finite())
        })
    }

    /// For each row of its own that is zero, sets that row of `to` to that of `from`, or to zero. A negative zero becomes
    /// positive, as it does in a [`Product`], so that no bit shows which rows were taken again.
    #[cold]
    pub fn where_zero(&self, to: Self, from: Option<Self>) {
        let [groups, steps, rows, cols, parts] = shape(&self.block);
        for index in 0..groups * steps * rows {
            let (group, step, row) = (index / rows / steps, index / rows % steps, index % rows);
            let entries = (0..cols * parts).map(|i| [group, step, row, i / parts, i % parts, 0]);
            if entries.clone().all(|at| self.block.get(at) == 0.0) {
                entries.for_each(|at| to.block.set(at, from.map_or(0.0, |from| from.block.get(at) + 0.0)));
            }
        }
    }
}

/// Groups, steps, rows, columns and parts.
fn shape(block: &Block) -> [usize; 5] {
    std::array::from_fn(|axis| block.len(axis))
}

/// `out[i] = left[i] @ right[i] + addend[i]`, for each step in order.
/// So `left` may be the step before `out`, which makes this a recurrence.
#[derive(Clone, Copy)]
pub struct Product<'a, T> {
    pub out: Rows<'a, T>,
    pub left: Block<'a>,
    pub right: Rows<'a, T>,
    pub addend: Option<Rows<'a, T>>,
    pub conjugate: Conjugate,
}

/// Where a patch is: its group and step, its first real row, and the offset of each of its vectors.
type Place<const WIDTH: usize> = ([usize; 2], usize, [usize; WIDTH]);

impl<T: Real> Product<'_, T> {
    pub fn run(&self, ahead: &mut Lookahead) {
        let ([groups, steps, rows, depth, parts], cols) = (shape(&self.left), self.out.block.len(Block::COL));
        let has_rows =
            |matrices: &Rows<T>, rows| shape(&matrices.block) == [groups, steps, rows, cols, parts];
        assert!(self.left.dtype() == T::DTYPE && has_rows(&self.right, depth));
        assert!(self.addend.iter().chain([&self.out]).all(|matrices| has_rows(matrices, rows)));
        vectorized!(simd => self.panels(simd, ahead));
    }

    #[inline(always)]
    fn row_bytes(&self) -> usize {
        self.out.block.len(Block::COL) * self.out.block.len(Block::PART) * size_of::<T>()
    }

    /// Cuts rows into panels of near-equal width, as wide as the registers allow.
    #[inline(always)]
    fn panels<S: Simd>(self, simd: S, ahead: &mut Lookahead) {
        let many_registers = S::u8s::LEN == 64 || cfg!(target_arch = "aarch64");
        let vectors = self.row_bytes().div_ceil(S::u8s::LEN);
        let panels = vectors.div_ceil(if many_registers { 4 } else { 2 });
        let (narrow, wider) = (vectors / panels, vectors % panels);
        let mut matrix = [0, 0];
        while matrix[1] < self.left.len(Block::STEP) {
            let mut first = 0;
            for panel in 0..panels {
                let width = narrow + usize::from(panel < wider);
                match width {
                    1 => self.panel::<S, 8, 1>(simd, matrix, first, ahead),
                    2 if many_registers => self.panel::<S, 8, 2>(simd, matrix, first, ahead),
                    3 if many_registers => self.panel::<S, 8, 3>(simd, matrix, first, ahead),
                    _ if many_registers => self.panel::<S, 6, 4>(simd, matrix, first, ahead),
                    _ => self.panel::<S, 6, 2>(simd, matrix, first, ahead),
                }
                first += width;
            }
            // Groups are independent, so their products overlap in the processor.
            let [group, step] = matrix;
            matrix = if group + 1 < self.left.len(Block::GROUP) { [group + 1, step] } else { [0, step + 1] };
        }
    }

    /// `WIDTH` vectors of each row, from the `first`. A row's last overlaps the one before.
    #[inline(always)]
    fn panel<S: Simd, const ROWS: usize, const WIDTH: usize>(
        self,
        simd: S,
        matrix: [usize; 2],
        first: usize,
        ahead: &mut Lookahead,
    ) {
        let mut offsets: [_; WIDTH] = std::array::from_fn(|v| (first + v) * S::u8s::LEN);
        offsets[WIDTH - 1] = offsets[WIDTH - 1].min(self.row_bytes().saturating_sub(S::u8s::LEN));
        let (mut row, rows) = (0, self.left.len(Block::ROW) * self.left.len(Block::PART));
        while row < rows {
            let place = (matrix, row, offsets);
            row += match rows - row {
                left if left >= ROWS && (left != 8 || ROWS == 8) => {
                    self.patch::<S, ROWS, WIDTH>(simd, place, ahead)
                }
                4.. => self.patch::<S, 4, WIDTH>(simd, place, ahead),
                2.. => self.patch::<S, 2, WIDTH>(simd, place, ahead),
                _ => self.patch::<S, 1, WIDTH>(simd, place, ahead),
            };
        }
    }

    /// `ROWS` real rows by `WIDTH` vectors of the result, summed in registers. Returns `ROWS`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
    fn patch<S: Simd, const ROWS: usize, const WIDTH: usize>(
        self,
        simd: S,
        (matrix, first, offsets): Place<WIDTH>,
        ahead: &mut Lookahead,
    ) -> usize {
        let [_, _, rows, depth, parts, _] = *self.left.axes();
        let complex = parts.len == 2;
        let first = if complex { first / 2 } else { first };
        // Real rows come in pairs: two rows, or the two parts of one.
        let (odd, pair) = if complex { (parts.stride, rows.stride) } else { (rows.stride, 2 * rows.stride) };
        let (mut left, mut right) = (row_of(&self.left, matrix, first), row_of(&self.right.block, matrix, 0));
        let part = Part::<S, WIDTH>(simd, self.row_bytes().min(S::u8s::LEN));

        let mut sums = [[splat::<S, T::Native<S>>(simd, 0.0); WIDTH]; ROWS];
        let (mut factors, mut wanted) = (sums[0], ahead.take(depth.len));
        // SAFETY: `run` checked the shapes, and `panel` keeps to the rows and columns.
        unsafe {
            for _ in 0..depth.len {
                wanted.fetch();
                for v in 0..WIDTH {
                    factors[v] = part.load(right.add(offsets[v]));
                }
                for r in 0..ROWS {
                    let weight = left.offset(r as isize / 2 * pair + r as isize % 2 * odd).cast::<T>();
                    let weight = T::Native::<S>::splat(simd, weight.read_unaligned());
                    for v in 0..WIDTH {
                        sums[r][v] = weight.mul_add(factors[v], sums[r][v]);
                    }
                }
                left = left.wrapping_offset(depth.stride);
                right = right.wrapping_offset(self.right.block.axes()[Block::ROW].stride);
            }
            if complex {
                for r in 0..ROWS / 2 {
                    for v in 0..WIDTH {
                        sums[r][v] = self.conjugate.join(sums[2 * r][v], sums[2 * r + 1][v]);
                    }
                }
            }
            for r in 0..ROWS {
                if complex && r == ROWS / 2 {
                    break;
                }
                for v in 0..WIDTH {
                    if let Some(addend) = &self.addend {
                        sums[r][v] += part
                            .load::<T::Native<S>>(row_of(&addend.block, matrix, first + r).add(offsets[v]));
                    }
                    part.store(row_of(&self.out.block, matrix, first + r).add(offsets[v]), sums[r][v]);
                }
            }
        }
        ROWS
    }
}

#[inline(always)]
fn row_of(block: &Block, [group, step]: [usize; 2], row: usize) -> *mut u8 {
    let [groups, steps, rows, ..] = block.axes();
    let offset = group as isize * groups.stride + step as isize * steps.stride + row as isize * rows.stride;
    block.data().wrapping_offset(offset)
}

/// The bytes of a vector that are in a row. Only a panel one vector wide can lack any.
#[derive(Clone, Copy)]
struct Part<S, const WIDTH: usize>(S, usize);

impl<S: Simd, const WIDTH: usize> Part<S, WIDTH> {
    #[inline(always)]
    fn is_whole(self) -> bool {
        WIDTH > 1 || self.1 == S::u8s::LEN
    }

    #[inline(always)]
    unsafe fn load<V: SimdBase<S>>(self, from: *const u8) -> V {
        // SAFETY: the caller has that many bytes at `from`.
        unsafe { if self.is_whole() { load(self.0, from) } else { load_start(self.0, from, self.1) } }
    }

    #[inline(always)]
    unsafe fn store<V: SimdBase<S>>(self, to: *mut u8, vector: V) {
        // SAFETY: the caller has that many bytes at `to`.
        unsafe { if self.is_whole() { store(to, vector) } else { store_start(to, vector, self.1) } }
    }
}
