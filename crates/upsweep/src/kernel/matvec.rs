//! A state of one row against contiguous matrices, which are read once, as they lie.
//!
//! Depending on how a matrix is stored and on the direction of the pass, the product is a weighted
//! sum of the stored rows or a dot product with each of them. Neither needs a transposed copy.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::complex::{Conjugate, conjugated, swapped};
use super::lookahead::{Stream, prefetch};
use super::simd::vectorized;
use super::transpose::shuffle;
use super::vector::{Real, load, load_short, splat, store, store_short};
use super::{Packed, Tile, Tiles};
use crate::layout::{Axis, Block, Course};

/// Lanes that advance together, since a step is a chain of dependent instructions.
const TOGETHER: usize = 4;

/// The rows and columns of room for a state of `size` numbers: two copies, padded with zeros.
pub fn room<T: Real>(size: usize, parts: usize) -> [usize; 3] {
    [2, (size * parts).next_multiple_of(T::LANES) / parts, parts]
}

/// Either pass. Factors and their gradients are given as their transposes if `transposed`.
pub fn sweep<T: Real>(state: &Tile<Packed<T>>, tiles: &Tiles<Packed<T>>, course: Course, transposed: bool) {
    let (size, parts) = (tiles.factors().len(Block::COL), tiles.factors().len(Block::PART));
    let has = |tile: &Tile<Packed<T>>, steps, [rows, cols, parts]: [usize; 3]| {
        (0..5).all(|axis| tile.len(axis) == [tiles.groups, steps, rows, cols, parts][axis])
    };
    let all = |some: &[Option<Tile<Packed<T>>>], rows| {
        some.iter().flatten().all(|tile| has(tile, tiles.steps, [rows, size, parts]))
    };
    assert!(has(state, 1, room::<T>(size, parts)) && all(&[tiles.factors, tiles.gradients], size));
    assert!(all(&[tiles.addends, tiles.prefixes, tiles.states], 1));

    // Each is a function of its own, with all that it can know as constants.
    macro_rules! run {
        ($vector:ident, $parts:literal, $wide:literal, $size:expr) => {
            match (course.backward, transposed) {
                (false, false) => run!($vector, $parts, $wide, $size, false, false),
                (false, true) => run!($vector, $parts, $wide, $size, false, true),
                (true, false) => run!($vector, $parts, $wide, $size, true, true),
                (true, true) => run!($vector, $parts, $wide, $size, true, false),
            }
        };
        ($vector:ident, $parts:literal, $wide:literal, $size:expr, $backward:literal, $dots:literal) => {
            vectorized!(simd => {
                let course = Course { backward: $backward, ..course };
                let kernel = Kernel::<_, T::$vector<_>, $parts, $wide> { simd, size: $size, course, vector: PhantomData };
                assert!(kernel.fits());
                // SAFETY: the shapes were checked, and a row fits unless the kernel is wide.
                unsafe { kernel.run::<$dots>(state, tiles) }
            })
        };
    }
    match (size, parts, vectorized!(simd => native::<_, T>(simd))) {
        (_, 2, _) => run!(Native, 2, true, size),
        (4, _, 4..) => run!(Four, 1, false, 4),
        (..4, _, 4..) => run!(Four, 1, false, size),
        (..=8, _, 8..) => run!(Eight, 1, false, size),
        (16, _, 16) => run!(Line, 1, false, 16),
        _ => run!(Native, 1, true, size),
    }
}

/// Elements in a vector of the native width.
#[inline(always)]
fn native<S: Simd, T: Real>(_: S) -> usize {
    T::Native::<S>::LEN
}

/// For rows of `size` numbers of `P` parts. Unless `WIDE`, a row fits one vector `V`.
#[derive(Clone, Copy)]
struct Kernel<S, V, const P: usize, const WIDE: bool> {
    simd: S,
    size: usize,
    course: Course,
    vector: PhantomData<V>,
}

/// Where a tile is, its strides by group and by step, and how far ahead to ask for it.
#[derive(Clone, Copy)]
struct Places<T>(*mut T, isize, isize, Stream);

impl<T: Real> Places<T> {
    #[inline(always)]
    fn of(tile: Tile<Packed<T>>) -> Self {
        let [Axis { stride: group, .. }, Axis { stride: step, .. }, ..] = *tile.block().axes();
        Self(tile.block().data().cast(), group, step, Stream::by(step))
    }

    #[inline(always)]
    fn at(self, group: usize, step: usize) -> *mut T {
        self.0.wrapping_byte_offset(group as isize * self.1 + step as isize * self.2)
    }

    /// The same, for a row that is about to be used.
    #[inline(always)]
    fn row(self, group: usize, step: usize) -> *mut T {
        prefetch(self.3.ahead(self.at(group, step).cast()));
        self.at(group, step)
    }
}

// Each pointer below leads to a whole row or matrix of the kernel's size, or to a padded state.
#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
#[expect(unsafe_op_in_unsafe_fn, reason = "one argument covers them all")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const P: usize, const WIDE: bool> Kernel<S, V, P, WIDE> {
    /// Whether it can run here. Where it cannot, it compiles to nothing.
    #[inline(always)]
    fn fits(self) -> bool {
        V::LEN <= T::Native::<S>::LEN && (WIDE || self.size <= V::LEN)
    }

    #[inline(always)]
    unsafe fn run<const DOTS: bool>(self, state: &Tile<Packed<T>>, tiles: &Tiles<Packed<T>>) {
        let (marks, course, padded) = (tiles.marks(), self.course, state.len(Block::COL) * P);
        let (state, factors) = (Places::of(*state), Places::of(tiles.factors()));
        let [addends, prefixes, states, gradients] =
            [tiles.addends, tiles.prefixes, tiles.states, tiles.gradients].map(|tile| tile.map(Places::of));
        let (zero, stream) = (splat::<S, V>(self.simd, 0.0), factors.3);
        for first in (0..tiles.groups).step_by(TOGETHER) {
            for step in 0..tiles.steps {
                let starts = marks.is_some_and(|marks| marks.starts(step));
                for group in first..tiles.groups.min(first + TOGETHER) {
                    let (s, matrix) = (state.at(group, 0), factors.at(group, step));
                    let next = if WIDE { s.add(padded) } else { s };
                    for v in 0..if starts && !course.backward { self.vectors() } else { 0 } {
                        let seed = if let Some(seeds) = prefixes {
                            self.load(seeds.at(group, step), v)
                        } else {
                            zero
                        };
                        store(s.add(v * V::LEN).cast(), seed);
                    }
                    let live = !course.backward || (!starts && self.is_live(s));
                    if let (Some(prefixes), Some(gradients)) = (prefixes, gradients) {
                        // The prefix may wait where its gradient goes.
                        let y = s.add(padded);
                        for v in 0..self.vectors() {
                            store(y.add(v * V::LEN).cast(), self.load(prefixes.row(group, step), v));
                        }
                        self.outer::<DOTS>(gradients.at(group, step), y, s, live, stream);
                    }
                    for v in 0..self.vectors() {
                        let before = self.padded(s, v);
                        let mut after = match addends {
                            Some(addends) if !(starts && course.backward && course.exclusive) => {
                                self.load(addends.row(group, step), v)
                            }
                            _ => zero,
                        };
                        if live {
                            after += if DOTS {
                                self.dots(matrix, s, v, stream)
                            } else {
                                self.weighted(matrix, s, v, stream)
                            };
                        }
                        store(next.add(v * V::LEN).cast(), after);
                        if let Some(states) = states {
                            self.store(
                                states.row(group, step),
                                v,
                                if course.shows_before() { before } else { after },
                            );
                        }
                    }
                    for v in 0..if WIDE { self.vectors() } else { 0 } {
                        store(s.add(v * V::LEN).cast(), self.padded(next, v));
                    }
                }
            }
        }
    }

    /// The `v`th vector of the dot products of `s` with each row.
    #[inline(always)]
    unsafe fn dots(self, matrix: *const T, s: *const T, v: usize, stream: Stream) -> V {
        if !WIDE && V::LEN <= 8 {
            return self.few_dots(matrix, s, stream);
        }
        let (mut sums, len) = ([splat::<S, V>(self.simd, 0.0); 16], self.len(v));
        let rows = matrix.add(v * V::LEN * self.size);
        for column in 0..self.vectors() {
            let s = self.padded(s, column);
            let weights = match (P, self.course.backward) {
                (1, _) => [s, s],
                (_, false) => [conjugated(s), swapped(s)],
                (_, true) => [s, conjugated(swapped(s))],
            };
            for k in 0..V::LEN {
                if k < len {
                    let row = rows.add(k / P * P * self.size);
                    self.prefetch(row, k / P, column, stream);
                    sums[k] = self.load(row, column).mul_add(weights[k % P], sums[k]);
                }
            }
        }
        for level in 1..=V::LEN.ilog2() {
            for k in 0..V::LEN >> level {
                let (even, odd) = sums[2 * k].deinterleave(sums[2 * k + 1]);
                sums[k] = even + odd;
            }
        }
        sums[0]
    }

    /// So few rows are better transposed, which need not wait for the state as horizontal sums do.
    #[inline(always)]
    unsafe fn few_dots(self, matrix: *const T, s: *const T, stream: Stream) -> V {
        let mut vectors = [splat::<S, V>(self.simd, 0.0); 8];
        for k in 0..V::LEN {
            if k < self.size {
                self.prefetch(matrix.add(k * self.size), k, 0, stream);
                vectors[k] = self.load(matrix.add(k * self.size), 0);
            }
        }
        shuffle::<S, V, 8, true>(&mut vectors, V::LEN);
        for k in 0..4 {
            if k < self.size {
                vectors[k] *= V::splat(self.simd, *s.add(k));
            }
            if V::LEN == 8 && k + 4 < self.size {
                vectors[k] = vectors[k + 4].mul_add(V::splat(self.simd, *s.add(k + 4)), vectors[k]);
            }
        }
        (vectors[0] + vectors[1]) + (vectors[2] + vectors[3])
    }

    /// The `v`th vector of the sum of the rows, each times its number of `s`.
    #[inline(always)]
    unsafe fn weighted(self, matrix: *const T, s: *const T, v: usize, stream: Stream) -> V {
        let (mut sums, reals) = ([splat::<S, V>(self.simd, 0.0); 4], self.size * P);
        for first in (0..if WIDE { reals } else { V::LEN }).step_by(4) {
            for k in 0..4 {
                if first + k < reals {
                    let row = matrix.add((first + k) / P * reals);
                    self.prefetch(row, first + k, v, stream);
                    sums[k] = V::splat(self.simd, *s.add(first + k)).mul_add(self.load(row, v), sums[k]);
                }
            }
        }
        let conjugate = if self.course.backward { Conjugate::Right } else { Conjugate::Neither };
        let (even, odd) = (sums[0] + sums[2], sums[1] + sums[3]);
        let sum = if P == 1 { even + odd } else { conjugate.join(even, odd) };
        // An infinite weight must not spoil the padding.
        V::Mask::from_bitmask(self.simd, (1 << self.len(v)) - 1).select(sum, splat::<S, V>(self.simd, 0.0))
    }

    /// `yᴴ @ s`, or its transpose unless `BY_ROWS`. It is zero unless `live`.
    #[inline(always)]
    unsafe fn outer<const BY_ROWS: bool>(
        self,
        to: *mut T,
        y: *const T,
        s: *const T,
        live: bool,
        stream: Stream,
    ) {
        let (weights, row, conjugate) =
            if BY_ROWS { (y, s, Conjugate::Left) } else { (s, y, Conjugate::Right) };
        for r in 0..if WIDE { self.size } else { V::LEN } {
            if r < self.size {
                let weight = |part| V::splat(self.simd, weights.add(r * P + part).read_unaligned());
                let to = to.add(r * P * self.size);
                for v in 0..self.vectors() {
                    let row = self.padded(row, v);
                    let product = if P == 1 {
                        weight(0) * row
                    } else {
                        conjugate.join(weight(0) * row, weight(1) * row)
                    };
                    self.prefetch(to, r, v, stream);
                    self.store(to, v, if live { product } else { splat(self.simd, 0.0) });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn is_live(self, s: *const T) -> bool {
        (0..self.vectors()).any(
            #[inline(always)]
            |v| !self.padded(s, v).simd_eq(T::zero()).all_true(),
        )
    }

    /// Asks for the same place in a later matrix, about once for each line.
    #[inline(always)]
    fn prefetch(self, row: *const T, index: usize, v: usize, stream: Stream) {
        if WIDE || index.is_multiple_of((T::LANES / V::LEN).max(1)) {
            prefetch(stream.ahead(row.wrapping_add(v * V::LEN).cast()));
        }
    }

    #[inline(always)]
    fn vectors(self) -> usize {
        if WIDE { (self.size * P).div_ceil(V::LEN) } else { 1 }
    }

    /// Real numbers in the `v`th vector of a row.
    #[inline(always)]
    fn len(self, v: usize) -> usize {
        (self.size * P - v * V::LEN).min(V::LEN)
    }

    #[inline(always)]
    unsafe fn padded(self, state: *const T, v: usize) -> V {
        load(self.simd, state.add(v * V::LEN).cast())
    }

    #[inline(always)]
    unsafe fn load(self, row: *const T, v: usize) -> V {
        load_short(self.simd, row.add(v * V::LEN), self.len(v))
    }

    #[inline(always)]
    unsafe fn store(self, row: *mut T, v: usize, vector: V) {
        store_short(row.add(v * V::LEN), vector, self.len(v));
    }
}
