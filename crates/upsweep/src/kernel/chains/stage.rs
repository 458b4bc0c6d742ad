//! Some steps of one lane, as consecutive `f64`.

use std::ops::{Deref, DerefMut};

use crate::algebra::DType;
use crate::error::{Error, Result};
use crate::kernel::copy;
use crate::layout::{Axis, Block, LINE};

/// So many numbers follow the last step.
const SLACK: usize = 8;

/// One that was never filled has no numbers at any step.
#[derive(Default)]
pub struct Stage {
    numbers: Vec<f64>,
    /// Narrower types pass through here.
    narrow: Vec<f32>,
    /// The numbers of a step, and from one step to the next. That is zero if all steps are one.
    len: usize,
    stride: usize,
}

impl Stage {
    #[inline(always)]
    pub fn at(&self, step: usize) -> &[f64] {
        &self.numbers[step * self.stride..][..self.len]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, step: usize) -> &mut [f64] {
        &mut self.numbers[step * self.stride..][..self.len]
    }

    /// A step, and all that follows it.
    #[inline(always)]
    pub fn onward(&self, step: usize) -> &[f64] {
        &self.numbers[step * self.stride..]
    }

    #[inline(always)]
    pub fn onward_mut(&mut self, step: usize) -> &mut [f64] {
        &mut self.numbers[step * self.stride..]
    }

    /// Zeros in the shape of `like`.
    pub fn clear(&mut self, like: &Block) {
        self.numbers.clear();
        self.reshape(like);
    }

    pub fn read(&mut self, from: &Block) {
        self.reshape(from);
        copy(&self.packed(from), from);
        if from.dtype() != DType::Float64 {
            self.numbers.iter_mut().zip(&self.narrow).for_each(|(wide, &narrow)| *wide = narrow.into());
        }
    }

    /// `to` has the shape that it was given.
    pub fn write(&mut self, to: &Block) {
        let packed = self.packed(to);
        if to.dtype() != DType::Float64 {
            self.narrow.iter_mut().zip(&self.numbers).for_each(|(narrow, &wide)| *narrow = wide as f32);
        }
        copy(to, &packed);
    }

    fn reshape(&mut self, like: &Block) {
        let steps = like.axes()[Block::STEP];
        self.len = like.len(Block::ROW) * like.len(Block::COL) * like.len(Block::PART);
        self.stride = if steps.stride == 0 { 0 } else { self.len };
        self.numbers.resize(self.len + self.stride * steps.len.saturating_sub(1) + SLACK, 0.0);
    }

    /// Its own memory in the working type of `like`, until that is next borrowed.
    fn packed(&mut self, like: &Block) -> Block<'static> {
        let dtype = like.dtype().working();
        let [groups, steps, rows, cols, parts, lanes] = like.axes().map(|axis| axis.len);
        assert!(groups * lanes == 1 && rows * cols * parts == self.len);
        assert!(self.len + self.stride * steps.saturating_sub(1) <= self.numbers.len());
        let data = if dtype == DType::Float64 {
            self.numbers.as_mut_ptr().cast()
        } else {
            self.narrow.resize(self.numbers.len(), 0.0);
            self.narrow.as_mut_ptr().cast()
        };
        let axes = [(1, 0), (steps, self.stride), (rows, cols * parts), (cols, parts), (parts, 1), (1, 0)];
        // SAFETY: the axes were checked to lie in the vector.
        unsafe {
            Block::from_raw(
                data,
                dtype,
                axes.map(|(len, stride)| Axis::new(len, (stride * dtype.size()) as isize)),
            )
        }
    }
}

/// Numbers from the start of a cache line. A load that follows a store across two lines waits for the cache.
#[derive(Default)]
pub struct Aligned {
    numbers: Vec<f64>,
    first: usize,
}

impl Aligned {
    pub fn zeros(count: usize, len: usize) -> Result<Self> {
        let (mut numbers, total) = (Vec::<f64>::new(), count.saturating_mul(len));
        let reserved = numbers.try_reserve_exact(total.saturating_add(LINE / 8));
        reserved.map_err(|_| Error::OutOfMemory { shape: vec![count, len] })?;
        let first = numbers.as_ptr().addr().wrapping_neg() % LINE / 8;
        numbers.resize(first + total, 0.0);
        Ok(Self { numbers, first })
    }
}

impl Deref for Aligned {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.numbers[self.first..]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.numbers[self.first..]
    }
}
