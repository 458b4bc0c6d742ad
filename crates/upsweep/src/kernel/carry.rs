//! What the kernels of numbers keep of each lane, from one tile to the next.

use std::ops::{Index, IndexMut};

use fearless_simd::{f64x8, prelude::*};
use num_traits::zero;

use super::simd::vectorized;
use super::vector::{Real, load_padded, store_first};
use super::{Layout, Tile};
use crate::layout::Block;

/// A number for each lane of one group, with the parts of a complex one side by side.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Numbers(pub [[f64; 8]; 2]);

impl Numbers {
    /// `value` in every real lane.
    pub const fn splat(value: f64) -> Self {
        Self([[value; 8]; 2])
    }

    #[inline(always)]
    pub fn of<S: Simd>([low, high]: [f64x8<S>; 2]) -> Self {
        Self([low.to_array(), high.to_array()])
    }

    #[inline(always)]
    pub fn halves<S: Simd>(&self, simd: S) -> [f64x8<S>; 2] {
        [f64x8::load_array(simd, self.0[0]), f64x8::load_array(simd, self.0[1])]
    }
}

impl Index<usize> for Numbers {
    type Output = f64;

    #[inline(always)]
    fn index(&self, index: usize) -> &f64 {
        &self.0.as_flattened()[index]
    }
}

impl IndexMut<usize> for Numbers {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut f64 {
        &mut self.0.as_flattened_mut()[index]
    }
}

impl<L: Layout> Tile<'_, L> {
    /// Sets `numbers` to those of each group, at the first step.
    pub fn read<'a>(&self, numbers: impl IntoIterator<Item = &'a mut Numbers>) {
        let (line, len) = self.lines();
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            // SAFETY: the group is checked, and it has so many.
            *numbers = Numbers::of(L::Real::widen(unsafe { load_padded(simd, line(group), len, zero()) }));
        });
    }

    /// Rounds `numbers` into each group, at the first step.
    pub fn write<'a>(&self, numbers: impl IntoIterator<Item = &'a Numbers>) {
        let (line, len) = self.lines();
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            // SAFETY: the group is checked, and it has so many.
            unsafe { store_first(line(group), L::Real::narrow(numbers.halves(simd)), len) }
        });
    }

    /// Where the real numbers of each group are, and how many.
    fn lines(&self) -> (impl Fn(usize) -> *mut L::Real, usize) {
        let len = L::WIDTH * self.len(Block::PART);
        assert!(len <= L::Real::LANES);
        (move |group| self.block().address([group, 0, 0, 0, 0, 0]).cast(), len)
    }
}
