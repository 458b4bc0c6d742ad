//! The part of an operand that one kernel call works on.

use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};

use super::Axis;
use crate::algebra::DType;

/// The address of a zero of any type, which must not be written.
pub(super) fn zero() -> *mut u8 {
    static ZERO: [u64; 2] = [0; 2];
    (&raw const ZERO).cast_mut().cast()
}

/// Real numbers indexed by group, step, row, column, part (real, imaginary) and lane.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    data: *mut u8,
    dtype: DType,
    axes: [Axis; 6],
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the elements are plain numbers, and schedules give their threads disjoint parts.
unsafe impl Sync for Block<'_> {}
// SAFETY: as for `Sync`.
unsafe impl Send for Block<'_> {}

impl<'a> Block<'a> {
    pub const GROUP: usize = 0;
    pub const STEP: usize = 1;
    pub const ROW: usize = 2;
    pub const COL: usize = 3;
    pub const PART: usize = 4;
    pub const LANE: usize = 5;

    /// # Safety
    ///
    /// Every index must lead to a `dtype` that stays valid while the block lives.
    #[inline(always)]
    pub unsafe fn from_raw(data: *mut u8, dtype: DType, axes: [Axis; 6]) -> Self {
        Self { data, dtype, axes, borrow: PhantomData }
    }

    /// A block of the same shape and type, only to be read, that is zero everywhere.
    pub fn zeros(&self) -> Block<'static> {
        let axes = self.axes.map(|axis| Axis::new(axis.len, 0));
        // SAFETY: every index leads to a zero of any type.
        unsafe { Block::from_raw(zero(), self.dtype, axes) }
    }

    #[inline(always)]
    pub fn data(&self) -> *mut u8 {
        self.data
    }

    #[inline(always)]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline(always)]
    pub fn axes(&self) -> &[Axis; 6] {
        &self.axes
    }

    #[inline(always)]
    pub fn len(&self, axis: usize) -> usize {
        self.axes[axis].len
    }

    #[inline(always)]
    pub fn narrow(mut self, axis: usize, range: Range<usize>) -> Self {
        self.data = self.data.wrapping_offset(self.axes[axis].narrow(range));
        self
    }

    #[inline(always)]
    pub fn at(self, axis: usize, index: usize) -> Self {
        self.narrow(axis, index..index + 1)
    }

    #[inline(always)]
    pub fn steps(self, range: Range<usize>) -> Self {
        self.narrow(Self::STEP, range)
    }

    #[inline(always)]
    pub fn rows(self, range: Range<usize>) -> Self {
        self.narrow(Self::ROW, range)
    }

    pub fn transposed(mut self) -> Self {
        self.axes.swap(Self::ROW, Self::COL);
        self
    }

    #[inline(always)]
    pub fn address(&self, index: [usize; 6]) -> *mut u8 {
        self.data.wrapping_offset((0..6).map(|axis| self.axes[axis].offset(index[axis])).sum())
    }

    /// One entry of a block of floats.
    #[inline(always)]
    pub fn get(&self, index: [usize; 6]) -> f64 {
        let address = self.address(index);
        // SAFETY: the index is checked, and the address holds a `dtype`.
        unsafe {
            match self.dtype {
                DType::Float16 => address.cast::<f16>().read_unaligned().to_f64(),
                DType::BFloat16 => address.cast::<bf16>().read_unaligned().to_f64(),
                DType::Float32 => address.cast::<f32>().read_unaligned().into(),
                _ => address.cast::<f64>().read_unaligned(),
            }
        }
    }

    /// Rounds `value` into one entry of a block of floats.
    #[inline(always)]
    pub fn set(&self, index: [usize; 6], value: f64) {
        let address = self.address(index);
        // SAFETY: the index is checked, and the address holds a `dtype`.
        unsafe {
            match self.dtype {
                DType::Float16 => address.cast::<f16>().write_unaligned(f16::from_f64(value)),
                DType::BFloat16 => address.cast::<bf16>().write_unaligned(bf16::from_f64(value)),
                DType::Float32 => address.cast::<f32>().write_unaligned(value as f32),
                _ => address.cast::<f64>().write_unaligned(value),
            }
        }
    }

    /// One entry of a block of integers, through all the steps of one group.
    #[inline(always)]
    pub fn integers(&self, [group, row, col]: [usize; 3]) -> Integers<'a> {
        assert!(self.dtype == DType::Int64);
        let [groups, steps, rows, cols, ..] = self.axes;
        let first = self.data.wrapping_offset(groups.offset(group) + rows.offset(row) + cols.offset(col));
        Integers { first, steps, borrow: PhantomData }
    }
}

/// An integer for each step.
#[derive(Clone, Copy)]
pub struct Integers<'a> {
    first: *mut u8,
    steps: Axis,
    borrow: PhantomData<&'a [u8]>,
}

impl Integers<'_> {
    #[inline(always)]
    pub fn get(self, step: usize) -> i64 {
        // SAFETY: the index and the type are checked.
        unsafe { self.first.offset(self.steps.offset(step)).cast::<i64>().read_unaligned() }
    }

    #[inline(always)]
    pub fn set(self, step: usize, value: i64) {
        // SAFETY: the index and the type are checked.
        unsafe { self.first.offset(self.steps.offset(step)).cast::<i64>().write_unaligned(value) }
    }
}
