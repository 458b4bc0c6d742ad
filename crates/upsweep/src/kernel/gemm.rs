//! Products of larger matrices, with vectors along their rows.
//!
//! Each entry is one chain of multiply-adds in index order, so how rows are shared out changes
//! no bit. A complex product is a real one: `a @ B = re(a) @ B + im(a) @ iB`, on interleaved parts.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::simd::vectorized;
use super::vector::{Real, load, prefetch, splat, store};
use super::{Lookahead, copy};
use crate::error::Result;
use crate::layout::{Axis, Block, Buffer, LINE};

/// A stack of matrices in workspace, each row padded to whole lines.
///
/// A complex right factor has a second group, for the imaginary parts of the left one.
#[derive(Clone, Copy)]
pub struct Padded<'a, T> {
    block: Block<'a>,
    real: PhantomData<T>,
}

impl<'a, T: Real> Padded<'a, T> {
    pub fn new(buffer: &'a mut Buffer, [groups, steps, rows, cols, parts]: [usize; 5]) -> Result<Self> {
        // An odd number of lines spreads a tall column over all the cache's sets.
        let lines = (cols * parts).div_ceil(T::LANES);
        let lines = if lines > 4 { lines | 1 } else { lines };
        let data = buffer.try_items(&[steps, groups, rows, lines * T::LANES], size_of::<T>())?;
        let axis = |len, bytes: usize| Axis::new(len, bytes as isize);
        let (row, size) = (lines * LINE, size_of::<T>());
        let (groups, steps) = (axis(groups, rows * row), axis(steps, groups * rows * row));
        let axes = [groups, steps, axis(rows, row), axis(cols, parts * size), axis(parts, size), Axis::UNIT];
        // SAFETY: the axes are packed into that many items.
        Ok(Self { block: unsafe { Block::from_raw(data, T::DTYPE, axes) }, real: PhantomData })
    }

    /// The matrices themselves.
    pub fn block(&self) -> Block<'a> {
        self.block.at(Block::GROUP, 0)
    }

    pub fn steps(self, range: Range<usize>) -> Self {
        Self { block: self.block.steps(range), ..self }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        Self { block: self.block.rows(range), ..self }
    }

    pub fn reversed(self) -> Self {
        Self { block: self.block.reversed(), ..self }
    }

    pub fn is_zero(&self, step: usize, row: usize) -> bool {
        let start = self.block.address([0, step, row, 0, 0, 0]).cast::<T>();
        // SAFETY: a row is contiguous and aligned, and only its own thread writes it.
        let row = unsafe { std::slice::from_raw_parts(start, self.row_bytes() / size_of::<T>()) };
        row.iter().all(T::is_zero)
    }

    /// Takes in `from` as a right factor, for a product with the given conjugation.
    pub fn pack(self, from: &Block, conjugate: Conjugate) -> Self {
        let packed = self.steps(0..from.len(Block::STEP));
        copy(&packed.block(), from);
        if from.len(Block::PART) == 2 {
            vectorized!(simd => packed.add_imaginary_group(simd, conjugate));
        }
        packed
    }

    #[inline(always)]
    fn add_imaginary_group<S: Simd>(self, simd: S, conjugate: Conjugate) {
        let size = size_of::<T>();
        let swap = Bytes::to_bytes(T::Native::<S>::splat(simd, T::zero()));
        let swap = from_fn_like(swap, simd, |byte| ((byte ^ size) % 16) as u8);
        let signs = |[real, imaginary]: [f64; 2]| {
            T::Native::<S>::from_fn(simd, |lane| T::from_f64(if lane % 2 == 0 { real } else { imaginary }))
        };
        let (first, second) = match conjugate {
            Conjugate::Neither => ([1.0, 1.0], [-1.0, 1.0]),
            Conjugate::Left => ([1.0, 1.0], [1.0, -1.0]),
            Conjugate::Right => ([1.0, -1.0], [1.0, 1.0]),
        };
        let (first, second) = (signs(first), signs(second));
        for step in 0..self.block.len(Block::STEP) {
            for row in 0..self.block.len(Block::ROW) {
                let rows = [
                    self.block.address([0, step, row, 0, 0, 0]),
                    self.block.address([1, step, row, 0, 0, 0]),
                ];
                for offset in (0..self.row_bytes()).step_by(S::u8s::LEN) {
                    // SAFETY: rows are padded to whole vectors.
                    unsafe {
                        let vector: T::Native<S> = load(simd, rows[0].add(offset));
                        store(rows[0].add(offset), vector * first);
                        store(rows[1].add(offset), vector.swizzle_dyn_within_blocks(swap) * second);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn row_bytes(&self) -> usize {
        self.block.len(Block::COL) * self.block.len(Block::PART) * size_of::<T>()
    }
}

#[inline(always)]
fn from_fn_like<S: Simd, V: SimdBase<S>>(_: V, simd: S, element: impl FnMut(usize) -> V::Element) -> V {
    V::from_fn(simd, element)
}

/// Which factor of a complex product is conjugated.
#[derive(Clone, Copy)]
pub enum Conjugate {
    Neither,
    Left,
    Right,
}

/// `out[i] = left[i] @ right[i]`, or `+=` if `accumulate`, for each step in order.
/// So `left` may be the step before `out`, which makes this a recurrence.
pub fn multiply<T: Real>(
    out: &Padded<T>,
    left: &Block,
    right: &Padded<T>,
    accumulate: bool,
    ahead: &mut Lookahead,
) {
    let [_, steps, rows, depth, parts, _] = left.axes().map(|axis| axis.len);
    let cols = out.block.len(Block::COL);
    assert!(left.dtype() == T::DTYPE);
    assert!(out.block().axes().map(|axis| axis.len) == [1, steps, rows, cols, parts, 1]);
    assert!(right.block.axes().map(|axis| axis.len) == [parts, steps, depth, cols, parts, 1]);
    let product = Product { out: *out, left: *left, right: *right, accumulate };
    vectorized!(simd => product.run(simd, ahead));
}

#[derive(Clone, Copy)]
struct Product<'a, T> {
    out: Padded<'a, T>,
    left: Block<'a>,
    right: Padded<'a, T>,
    accumulate: bool,
}

impl<T: Real> Product<'_, T> {
    /// Cuts rows into panels of near-equal width, as wide as the registers allow.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S, ahead: &mut Lookahead) {
        let many_registers = S::u8s::LEN == 64 || cfg!(target_arch = "aarch64");
        let vectors = self.out.row_bytes().div_ceil(S::u8s::LEN);
        let panels = vectors.div_ceil(if many_registers { 4 } else { 2 });
        let (narrow, wider) = (vectors / panels, vectors % panels);
        for step in 0..self.left.len(Block::STEP) {
            let mut start = 0;
            for panel in 0..panels {
                let width = narrow + usize::from(panel < wider);
                let offset = start * S::u8s::LEN;
                match width {
                    1 => self.panel::<S, 8, 1>(simd, step, offset, ahead),
                    2 if many_registers => self.panel::<S, 8, 2>(simd, step, offset, ahead),
                    3 if many_registers => self.panel::<S, 8, 3>(simd, step, offset, ahead),
                    _ if many_registers => self.panel::<S, 6, 4>(simd, step, offset, ahead),
                    _ => self.panel::<S, 6, 2>(simd, step, offset, ahead),
                }
                start += width;
            }
        }
    }

    #[inline(always)]
    fn panel<S: Simd, const ROWS: usize, const WIDTH: usize>(
        self,
        simd: S,
        step: usize,
        offset: usize,
        ahead: &mut Lookahead,
    ) {
        let (mut row, rows) = (0, self.left.len(Block::ROW));
        while row < rows {
            row += match rows - row {
                left if left >= ROWS && left != 8 => {
                    self.patch::<S, ROWS, WIDTH>(simd, step, row, offset, ahead)
                }
                8 if ROWS == 8 => self.patch::<S, ROWS, WIDTH>(simd, step, row, offset, ahead),
                4.. => self.patch::<S, 4, WIDTH>(simd, step, row, offset, ahead),
                2.. => self.patch::<S, 2, WIDTH>(simd, step, row, offset, ahead),
                _ => self.patch::<S, 1, WIDTH>(simd, step, row, offset, ahead),
            };
        }
    }

    /// `ROWS` rows by `WIDTH` vectors of the result, summed in registers. Returns `ROWS`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
    fn patch<S: Simd, const ROWS: usize, const WIDTH: usize>(
        self,
        simd: S,
        step: usize,
        row: usize,
        offset: usize,
        ahead: &mut Lookahead,
    ) -> usize {
        let [_, left_steps, left_rows, depth, parts, _] = *self.left.axes();
        let [right_groups, right_steps, right_rows, ..] = *self.right.block.axes();
        let [_, out_steps, out_rows, ..] = *self.out.block.axes();
        let at = |base: *mut u8, axis: Axis, index: usize| base.wrapping_offset(index as isize * axis.stride);
        let left = at(at(self.left.data(), left_steps, step), left_rows, row);
        let right = at(self.right.block.data(), right_steps, step).wrapping_add(offset);
        let out = at(at(self.out.block.data(), out_steps, step), out_rows, row).wrapping_add(offset);

        let mut sums = [[splat::<S, T::Native<S>>(simd, 0.0); WIDTH]; ROWS];
        let mut factors = sums[0];
        // SAFETY: `multiply` checked the shapes, `panel` keeps to the rows, and rows are padded.
        unsafe {
            if self.accumulate {
                for r in 0..ROWS {
                    for v in 0..WIDTH {
                        sums[r][v] = load(simd, at(out, out_rows, r).add(v * S::u8s::LEN));
                    }
                }
            }
            for part in 0..parts.len {
                let (left, right) = (at(left, parts, part), at(right, right_groups, part));
                let (wanted, _) = ahead.take(depth.len);
                for k in 0..depth.len {
                    prefetch(if wanted.is_null() { right } else { wanted }.wrapping_add(k * LINE));
                    for v in 0..WIDTH {
                        factors[v] = load(simd, at(right, right_rows, k).add(v * S::u8s::LEN));
                    }
                    for r in 0..ROWS {
                        let weight = at(at(left, depth, k), left_rows, r).cast::<T>().read_unaligned();
                        let weight = T::Native::<S>::splat(simd, weight);
                        for v in 0..WIDTH {
                            sums[r][v] = weight.mul_add(factors[v], sums[r][v]);
                        }
                    }
                }
            }
            for r in 0..ROWS {
                for v in 0..WIDTH {
                    store(at(out, out_rows, r).add(v * S::u8s::LEN), sums[r][v]);
                }
            }
        }
        ROWS
    }
}
