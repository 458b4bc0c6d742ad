//! Memory of our own.

use std::marker::PhantomData;

use super::{Axis, Operand, TIME};
use crate::algebra::DType;
use crate::error::{Error, Result};

/// Bytes in a cache line, and in the widest vector.
pub const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "read through views")] [u8; LINE]);

/// Aligned workspace that grows on demand. New lines are zero.
#[derive(Default)]
pub struct Buffer(Vec<Line>);

impl Buffer {
    /// The address of at least `lines` lines. For sizes that a schedule bounds by a constant.
    #[inline]
    pub fn lines(&mut self, lines: usize) -> *mut u8 {
        if self.0.len() < lines {
            self.0.resize(lines, Line([0; LINE]));
        }
        self.0.as_mut_ptr().cast()
    }

    /// The address of room for `shape` items of `size` bytes. For sizes that the caller controls.
    pub fn try_items(&mut self, shape: &[usize], size: usize) -> Result<*mut u8> {
        let lines = shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)).div_ceil(LINE);
        let missing = lines.saturating_sub(self.0.len());
        self.0.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory { shape: shape.to_vec() })?;
        Ok(self.lines(lines))
    }
}

/// A temporary operand.
#[derive(Default)]
pub struct Scratch(Buffer);

impl Scratch {
    /// An operand with the lanes of `like`, and the given steps, rows and type.
    pub fn like(&mut self, like: &Operand, steps: usize, rows: usize, dtype: DType) -> Result<Operand<'_>> {
        let cols = like.cols.len;
        let data = self.0.try_items(&[like.lanes(), steps, rows, cols], dtype.size())?;
        let mut size = dtype.size();
        let mut pack = |len: usize| {
            let axis = Axis::new(len, size as isize);
            size *= len;
            axis
        };
        let (cols, rows) = (pack(cols), pack(rows));
        let mut axes = like.axes.clone();
        axes[TIME] = pack(steps);
        axes[TIME + 1..].iter_mut().rev().for_each(|axis| *axis = pack(axis.len));
        Ok(Operand { data, dtype, axes, rows, cols, borrow: PhantomData })
    }

    /// An operand with the shape and type of `like`.
    pub fn twin(&mut self, like: &Operand) -> Result<Operand<'_>> {
        self.like(like, like.steps(), like.rows.len, like.dtype)
    }
}
