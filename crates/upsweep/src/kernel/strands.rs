//! Four lanes of a tile that lie [`Apart`], in and out of vectors.

use std::marker::PhantomData;

use fearless_simd::{f64x4, prelude::*};

use super::carry::Carries;
use super::lookahead::{Stream, prefetch};
use super::shuffles::transpose;
use super::simd::vectorized;
use super::vector::{Real, load, store};
use super::{Apart, Numbers, Tile};
use crate::layout::{Axis, LINE};

/// A number of each lane, in `f64`. Real ones need only the first vector.
pub type Quad<S> = [f64x4<S>; 2];

/// Real numbers of each lane in a *stretch*, which is read at once. With half as many, lanes that are 4 KiB apart
/// took twice as long, since they evict each other from the cache.
pub const STRETCH: usize = 8;

/// Addresses so far apart share a set of the first-level cache.
const PAGE: usize = 4096;

/// One group of a tile.
#[derive(Clone, Copy)]
pub struct Strands<'a, T, const P: usize> {
    /// The first step of each lane. One that the tile lacks is the first lane again, which is written last.
    lanes: [*mut u8; 4],
    groups: Axis,
    stride: isize,
    /// The memory to ask for at the first step, and how much further that is at each.
    ahead: *const u8,
    pace: isize,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Real, const P: usize> Strands<'a, T, P> {
    /// Bytes in a number.
    pub const SIZE: isize = (P * size_of::<T>()) as isize;

    /// The first group of a tile of so many steps.
    #[inline(always)]
    pub fn of(tile: Tile<'a, Apart<T, P>>, steps: usize) -> Self {
        let (first, [groups, time, .., lanes]) = (tile.block().data(), *tile.block().axes());
        assert!(time.len == steps && steps > 0 && lanes.len > 0);
        // Lanes that follow each other end too soon for the processor to foresee, so they ask for later ones.
        let follow = groups.stride == lanes.stride.wrapping_mul(4)
            && lanes.stride.unsigned_abs() <= (steps + 1) * Self::SIZE.unsigned_abs();
        let later = Stream::by(groups.stride).bytes() - if time.stride < 0 { lanes.stride } else { 0 };
        Self {
            lanes: [0, 1, 2, 3]
                .map(|lane| first.wrapping_offset(if lane < lanes.len { lanes.offset(lane) } else { 0 })),
            groups,
            stride: time.stride,
            ahead: first.wrapping_offset(if follow { later } else { 0 }),
            pace: if follow { 4 * Self::SIZE } else { 0 },
            borrow: PhantomData,
        }
    }

    /// From the first group, another.
    #[inline(always)]
    pub fn group(self, group: usize) -> Self {
        let offset = self.groups.offset(group);
        let (lanes, ahead) =
            (self.lanes.map(|lane| lane.wrapping_offset(offset)), self.ahead.wrapping_offset(offset));
        Self { lanes, ahead, groups: Axis::UNIT, ..self }
    }

    /// The same lanes, each from a step of its own. One that has none is at `idle`.
    #[inline(always)]
    pub fn resumed(self, steps: [Option<usize>; 4], idle: *mut u8) -> Self {
        let lanes = [0, 1, 2, 3].map(|lane| steps[lane].map_or(idle, |step| self.at(lane, step)));
        let ahead = self.ahead.wrapping_offset(steps[3].unwrap_or(0) as isize * self.pace);
        Self { lanes, ahead, ..self }
    }

    /// That of time.
    #[inline(always)]
    pub fn stride(self) -> isize {
        self.stride
    }

    /// Whether it has four lanes that evict each other from the cache, since they lie at one place in their pages.
    #[inline(always)]
    pub fn is_crowded(self) -> bool {
        let apart = self.lanes[1].addr().abs_diff(self.lanes[0].addr());
        self.lanes[3] != self.lanes[0] && apart > LINE && (apart + LINE / 2) % PAGE <= LINE
    }

    #[inline(always)]
    fn at(self, lane: usize, step: usize) -> *mut u8 {
        self.lanes[lane].wrapping_offset(step as isize * self.stride)
    }

    /// # Safety
    ///
    /// It has the step.
    #[inline(always)]
    pub unsafe fn gather<S: Simd>(self, simd: S, step: usize) -> Quad<S> {
        // SAFETY: the caller's.
        let number = |index: usize| unsafe {
            self.at(index / P % 4, step).cast::<T>().add(index % P).read_unaligned()
        };
        T::widen_eight(T::Eight::from_fn(simd, number))
    }

    /// # Safety
    ///
    /// It has the step.
    #[inline(always)]
    pub unsafe fn scatter<S: Simd>(self, step: usize, quad: Quad<S>) {
        let (rounded, size) = (T::narrow_eight(quad), Self::SIZE.unsigned_abs());
        let from = rounded.as_slice().as_ptr().cast::<u8>();
        for lane in (0..4).rev() {
            // SAFETY: the caller's.
            unsafe { self.at(lane, step).copy_from_nonoverlapping(from.add(lane * size), size) };
        }
    }

    /// The steps of the stretch from `start`, in the order of memory.
    ///
    /// # Safety
    ///
    /// It has them, and they are contiguous in that direction or all in one place.
    #[inline(always)]
    pub unsafe fn load_stretch<S: Simd, const FALLS: bool>(
        self,
        simd: S,
        start: usize,
        steps: &mut [Quad<S>; STRETCH],
    ) {
        let (lanes, mut rows) = (self.stretch::<FALLS>(start), [T::Eight::splat(simd, T::zero()); 4]);
        // SAFETY: the caller's.
        unsafe {
            if self.stride == 0 {
                for (lane, row) in rows.iter_mut().enumerate() {
                    *row = T::Eight::from_fn(simd, |index| {
                        self.at(lane, 0).cast::<T>().add(index % P).read_unaligned()
                    });
                }
            } else {
                for (row, lane) in rows.iter_mut().zip(lanes) {
                    *row = load(simd, lane);
                }
            }
        }
        for (index, row) in Self::transposed(rows).into_iter().enumerate() {
            let (step, half) = (index % (4 / P), index / (4 / P));
            [steps[step][half], steps[step + 4 / P][half]] = T::widen_eight(row);
        }
    }

    /// # Safety
    ///
    /// It has those steps, and they are contiguous in that direction.
    #[inline(always)]
    pub unsafe fn store_stretch<S: Simd, const FALLS: bool>(self, start: usize, steps: &[Quad<S>; STRETCH]) {
        let mut rows = [T::Eight::splat(steps[0][0].token(), T::zero()); 4];
        for (index, row) in rows.iter_mut().enumerate() {
            let (step, half) = (index % (4 / P), index / (4 / P));
            *row = T::narrow_eight([steps[step][half], steps[step + 4 / P][half]]);
        }
        let (rows, lanes) = (Self::transposed(rows), self.stretch::<FALLS>(start));
        for lane in (0..4).rev() {
            // SAFETY: the caller's.
            unsafe { store(lanes[lane], rows[lane]) };
        }
    }

    /// The lowest address of each lane's stretch from `start`. It asks for as much memory ahead.
    #[inline(always)]
    fn stretch<const FALLS: bool>(self, start: usize) -> [*mut u8; 4] {
        let later = self.ahead.wrapping_offset(start as isize * self.pace);
        for line in 0..4 * STRETCH * size_of::<T>() / LINE {
            prefetch(later.wrapping_add(line * LINE));
        }
        let lowest = if FALLS { 1 - (start + STRETCH / P) as isize } else { start as isize };
        self.lanes.map(|lane| lane.wrapping_offset(lowest * Self::SIZE))
    }

    /// Transposes each square of numbers that fills one half of some `rows`.
    #[inline(always)]
    fn transposed<S: Simd>(mut rows: [T::Eight<S>; 4]) -> [T::Eight<S>; 4] {
        if P == 1 {
            transpose(&mut rows, 4, 1);
        } else {
            for pair in rows.as_chunks_mut::<2>().0 {
                transpose(pair, 2, 2);
            }
        }
        rows
    }
}

impl<T: Real, const P: usize> Carries for Apart<T, P> {
    fn read<'a>(tile: Tile<Self>, numbers: impl IntoIterator<Item = &'a mut Numbers>) {
        let strands = Strands::of(tile, 1);
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            // SAFETY: there is a step.
            numbers.set_quad(unsafe { strands.group(group).gather(simd, 0) });
        });
    }

    fn write<'a>(tile: Tile<Self>, numbers: impl IntoIterator<Item = &'a Numbers>) {
        let strands = Strands::of(tile, 1);
        vectorized!(simd => for (group, numbers) in numbers.into_iter().enumerate() {
            // SAFETY: there is a step.
            unsafe { strands.group(group).scatter(0, numbers.quad(simd)) };
        });
    }
}
