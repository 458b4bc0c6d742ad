//! What the kernels of numbers keep of each lane, from one tile to the next.

use std::ops::{Index, IndexMut};

use fearless_simd::{f64x4, f64x8, prelude::*};
use num_traits::zero;

use super::simd::vectorized;
use super::vector::{Real, load_padded, store_first};
use super::{Across, Along, Layout, Packed, Tile};

/// A number for each lane of one group, with the parts of a complex one side by side.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Numbers(pub [[f64; 8]; 2]);

impl Numbers {
    /// How many real numbers it holds.
    pub const LEN: usize = 16;

    /// `value` in every real lane.
    pub const fn splat(value: f64) -> Self {
        Self([[value; 8]; 2])
    }

    /// The real number `value` in every lane of numbers of so many `parts`.
    pub fn filled(value: f64, parts: usize) -> Self {
        Self([std::array::from_fn(|index| if index % parts == 0 { value } else { 0.0 }); 2])
    }

    #[inline(always)]
    pub fn of<S: Simd>([low, high]: [f64x8<S>; 2]) -> Self {
        Self([low.to_array(), high.to_array()])
    }

    #[inline(always)]
    pub fn halves<S: Simd>(&self, simd: S) -> [f64x8<S>; 2] {
        [f64x8::load_array(simd, self.0[0]), f64x8::load_array(simd, self.0[1])]
    }

    /// The first eight real numbers.
    #[inline(always)]
    pub fn quad<S: Simd>(&self, simd: S) -> [f64x4<S>; 2] {
        f64x8::load_array(simd, self.0[0]).split().into()
    }

    #[inline(always)]
    pub fn set_quad<S: Simd>(&mut self, [low, high]: [f64x4<S>; 2]) {
        self.0[0] = low.combine(high).to_array();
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

/// A layout whose tiles of one step can hold [`Numbers`]. Unless it says otherwise, those of a group are contiguous.
pub trait Carries: Layout {
    /// Sets `numbers` to those of each group.
    fn read<'a>(tile: Tile<Self>, numbers: impl IntoIterator<Item = &'a mut Numbers>) {
        let (line, len) = tile.lines();
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            for index in 0..len.div_ceil(Self::Real::LANES) {
                let (first, halves) = (index * Self::Real::LANES, Self::Real::HALVES);
                // SAFETY: the group is checked, and it has so many.
                let line = unsafe { load_padded(simd, line(group).add(first), Self::Real::LANES.min(len - first), zero()) };
                numbers.0[index..][..halves].copy_from_slice(&Numbers::of(Self::Real::widen(line)).0[..halves]);
            }
        });
    }

    /// Rounds `numbers` into each group.
    fn write<'a>(tile: Tile<Self>, numbers: impl IntoIterator<Item = &'a Numbers>) {
        let (line, len) = tile.lines();
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            for index in 0..len.div_ceil(Self::Real::LANES) {
                let (first, halves) = (index * Self::Real::LANES, numbers.halves(simd));
                let rounded = Self::Real::narrow([halves[index], halves[1]]);
                // SAFETY: the group is checked, and it has so many.
                unsafe { store_first(line(group).add(first), rounded, Self::Real::LANES.min(len - first)) }
            }
        });
    }
}

impl<T: Real, const P: usize> Carries for Across<T, P> {}
impl<T: Real, const REVERSE: bool> Carries for Along<T, REVERSE> {}
impl<T: Real> Carries for Packed<T> {}

impl<L: Layout> Tile<'_, L> {
    /// Where the real numbers of each group are, and how many.
    fn lines(&self) -> (impl Fn(usize) -> *mut L::Real, usize) {
        let len = L::WIDTH * self.entries();
        assert!(len <= Numbers::LEN);
        (move |group| self.block().address([group, 0, 0, 0, 0, 0]).cast(), len)
    }
}
