//! Memory of our own.

use std::cell::RefCell;
use std::marker::PhantomData;

use smallvec::SmallVec;

use super::{Axis, Operand, Shape, TIME, ask_for_huge_pages};
use crate::algebra::DType;
use crate::error::{Error, Result};

/// Bytes in a cache line, and in the widest vector.
pub const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "read through views")] [u8; LINE]);

/// The most buffers that a thread keeps for its next call, and the most lines in each.
const KEPT_BUFFERS: usize = 12;
const KEPT_LINES: usize = 4096;

thread_local! {
    /// Allocating and clearing them afresh took a third of a call on some thousands of numbers.
    static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) };
}

/// Visits this thread's spare buffers, unless it is ending.
fn with_spare<R>(visit: impl FnOnce(&mut Vec<Vec<Line>>) -> R) -> Option<R> {
    SPARE.try_with(|spare| visit(&mut spare.borrow_mut())).ok()
}

/// Aligned workspace that grows on demand. It starts with any contents.
#[derive(Default)]
pub struct Buffer(Vec<Line>);

impl Drop for Buffer {
    fn drop(&mut self) {
        if (1..=KEPT_LINES).contains(&self.0.capacity()) {
            with_spare(|spare| {
                spare.insert(0, std::mem::take(&mut self.0));
                spare.truncate(KEPT_BUFFERS);
            });
        }
    }
}

impl Buffer {
    /// The address of at least `lines` lines. For sizes that a schedule bounds by a constant.
    #[inline]
    pub fn lines(&mut self, lines: usize) -> *mut u8 {
        if self.0.len() < lines {
            self.reuse(lines);
        }
        self.grown(lines)
    }

    #[inline]
    fn grown(&mut self, lines: usize) -> *mut u8 {
        if self.0.len() < lines {
            self.0.resize(lines, Line([0; LINE]));
        }
        self.0.as_mut_ptr().cast()
    }

    /// If it is new, takes the smallest spare buffer that has so many lines.
    fn reuse(&mut self, lines: usize) {
        if self.0.is_empty() && lines > 0 {
            let found = with_spare(|spare| {
                let fits = (0..spare.len()).filter(|&index| spare[index].len() >= lines);
                fits.min_by_key(|&index| spare[index].len()).map(|index| spare.remove(index))
            });
            self.0 = found.flatten().unwrap_or_default();
        }
    }

    /// The address of room for `shape` items of `size` bytes. For sizes that the caller controls.
    pub fn try_items(&mut self, shape: &[usize], size: usize) -> Result<*mut u8> {
        let lines = shape.iter().fold(size, |bytes, &len| bytes.saturating_mul(len)).div_ceil(LINE);
        self.reuse(lines);
        let missing = lines.saturating_sub(self.0.len());
        self.0.try_reserve_exact(missing).map_err(|_| Error::OutOfMemory { shape: shape.to_vec() })?;
        let room = self.0.spare_capacity_mut();
        ask_for_huge_pages(room.as_mut_ptr().cast(), missing * LINE);
        Ok(self.grown(lines))
    }
}

/// A temporary operand.
#[derive(Default)]
pub struct Scratch(Buffer);

impl Scratch {
    /// An operand with the lanes and memory order of `like`, and the given steps, rows and type.
    pub fn like(&mut self, like: &Operand, steps: usize, rows: usize, dtype: DType) -> Result<Operand<'_>> {
        let mut model = Operand { dtype, ..like.clone() };
        (model.axes[TIME].len, model.rows.len) = (steps, rows);
        self.pack(model, false)
    }

    /// An operand with the steps, lanes and memory order of `like`, and the matrices of `matrices`.
    pub fn spread(&mut self, like: &Operand, steps: usize, matrices: &Operand) -> Result<Operand<'_>> {
        let mut model = Operand { axes: like.axes.clone(), dtype: matrices.dtype.working(), ..*matrices };
        model.axes[TIME].len = steps;
        self.pack(model, false)
    }

    /// One number for each of so many steps, with the lanes and memory order of `like`.
    pub fn numbers(&mut self, like: &Operand, steps: usize, dtype: DType) -> Result<Operand<'_>> {
        self.like(&Operand { cols: Axis::UNIT, ..like.clone() }, steps, 1, dtype)
    }

    /// An operand with the shape and memory order of `like`, which repeats where that does.
    pub fn twin(&mut self, like: &Operand, dtype: DType) -> Result<Operand<'_>> {
        self.pack(Operand { dtype, ..like.clone() }, true)
    }

    /// So many twins of `steps` steps of `like`, along a new first batch axis.
    pub fn batch(&mut self, like: &Operand, steps: usize, count: usize) -> Result<Operand<'_>> {
        let mut model = like.clone();
        model.axes[TIME].len = steps;
        model
            .axes
            .insert(TIME + 1, Axis::new(count, if like.axes[TIME].stride == 0 { 0 } else { isize::MAX }));
        self.pack(model, true)
    }

    /// One real number for each of so many steps, shared by the lanes of `like`.
    pub fn marks(&mut self, like: &Operand, steps: usize) -> Result<Operand<'_>> {
        let (dtype, zeros) = (like.dtype.working().real(), like.clone().zeros());
        let mut model = Operand { dtype, rows: Axis::UNIT, cols: Axis::UNIT, ..zeros };
        model.axes[TIME] = Axis::new(steps, like.axes[TIME].stride | 1);
        self.pack(model, true)
    }

    /// Gives `model` memory, with its axes in the order and direction of their strides, but each
    /// matrix in one piece. An axis with a stride of zero keeps it if it `repeats`.
    fn pack(&mut self, model: Operand, repeats: bool) -> Result<Operand<'_>> {
        let outer = model.axes.len();
        let key =
            |(index, axis): &(usize, Axis)| (*index < outer, axis.stride.unsigned_abs().wrapping_sub(1));
        let mut order: SmallVec<[_; 8]> =
            model.all_axes().enumerate().filter(|(_, axis)| !repeats || axis.stride != 0).collect();
        order.reverse();
        order.sort_by_key(key);
        let shape: Shape = order.iter().rev().map(|(_, axis)| axis.len).collect();
        let mut size = model.dtype.size();
        let data = self.0.try_items(&shape, size)?;
        let Operand { dtype, axes, rows, cols, .. } = model;
        let mut operand = Operand { data, dtype, axes, rows, cols, borrow: PhantomData };
        for (index, Axis { len, stride }) in order {
            let axis = operand.axis_mut(index);
            axis.stride = size as isize;
            let start = if stride < 0 && index < outer { axis.flip() } else { 0 };
            operand.data = operand.data.wrapping_offset(start);
            size *= len;
        }
        Ok(operand)
    }
}
