//! A state of one row against contiguous matrices, which are read once, as they lie.
//!
//! Depending on how a matrix is stored and on the direction of the pass, the product is a weighted
//! sum of the stored rows or a dot product with each of them. Neither needs a transposed copy.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::complex::{Conjugate, conjugated, swapped};
use super::lookahead::{Lines, Stream};
use super::simd::vectorized;
use super::transpose::shuffle;
use super::vector::{Piece, Real, in_pieces, load, load_short, splat, store, store_short};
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
        self.later(group, step).fetch();
        self.at(group, step)
    }

    /// The memory of a step that is some way ahead.
    #[inline(always)]
    fn later(self, group: usize, step: usize) -> Lines {
        self.3.ahead(self.at(group, step).cast())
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
        let zero = splat::<S, V>(self.simd, 0.0);
        // A wide state takes turns between its two copies.
        let copies = |group, step: usize| {
            let turn = if WIDE { step % 2 } else { 0 };
            (state.at(group, 0).add(turn * padded), state.at(group, 0).add((1 - turn) * padded))
        };
        for first in (0..tiles.groups).step_by(TOGETHER) {
            for step in 0..tiles.steps {
                let starts = marks.is_some_and(|marks| marks.starts(step));
                for group in first..tiles.groups.min(first + TOGETHER) {
                    let ((s, spare), matrix) = (copies(group, step), Self::opaque(factors.at(group, step)));
                    if starts && !course.backward {
                        self.pad(s, prefixes.map(|seeds| seeds.at(group, step)));
                    }
                    let live = !course.backward || (!starts && self.is_live(s));
                    if let (true, Some(prefixes), Some(gradients)) = (course.backward, prefixes, gradients) {
                        // The prefix may wait where its gradient goes.
                        self.pad(spare, Some(prefixes.row(group, step)));
                        self.outer::<DOTS>(
                            Self::opaque(gradients.at(group, step)),
                            spare,
                            s,
                            live,
                            gradients.later(group, step),
                        );
                    }
                    let addend = addends.filter(|_| !(starts && course.backward && course.exclusive));
                    let (addend, out) =
                        (addend.map(|g| g.row(group, step)), states.map(|out| out.row(group, step)));
                    let (next, mut later) = (if WIDE { spare } else { s }, factors.later(group, step));
                    self.for_each_piece(
                        #[inline(always)]
                        |piece| {
                            let before = self.padded(s, piece);
                            let mut after =
                                if let Some(addend) = addend { self.load(addend, piece) } else { zero };
                            if live && DOTS {
                                after += self.dots(matrix, s, piece, &mut later);
                            } else if live {
                                after += self.weighted(matrix, s, piece, &mut later);
                            }
                            store(next.add(piece.first).cast(), after);
                            if let Some(out) = out {
                                self.store(out, piece, if course.shows_before() { before } else { after });
                            }
                        },
                    );
                }
            }
        }
        for group in 0..if WIDE { tiles.groups } else { 0 } {
            self.pad(copies(group, 0).0, Some(copies(group, tiles.steps).0));
        }
    }

    /// A piece of the dot products of `s` with each row.
    #[inline(always)]
    unsafe fn dots(self, matrix: *const T, s: *const T, piece: Piece, later: &mut Lines) -> V {
        if !WIDE && V::LEN <= 8 {
            return self.few_dots(matrix, s, piece, later);
        }
        let (mut sums, rows) = ([splat::<S, V>(self.simd, 0.0); 16], matrix.add(piece.first * self.size));
        self.for_each_piece(
            #[inline(always)]
            |column| {
                let s = self.padded(s, column);
                let weights = match (P, self.course.backward) {
                    (1, _) => [s, s],
                    (_, false) => [conjugated(s), swapped(s)],
                    (_, true) => [s, conjugated(swapped(s))],
                };
                Self::fetch(later, V::LEN / P);
                for k in 0..V::LEN {
                    if k < piece.len {
                        sums[k] = self
                            .load(rows.add(k / P * P * self.size), column)
                            .mul_add(weights[k % P], sums[k]);
                    }
                }
            },
        );
        fold::<S, V, 1>(&mut sums);
        fold::<S, V, 2>(&mut sums);
        fold::<S, V, 4>(&mut sums);
        fold::<S, V, 8>(&mut sums);
        sums[0]
    }

    /// So few rows are better transposed, which need not wait for the state as horizontal sums do.
    #[inline(always)]
    unsafe fn few_dots(self, matrix: *const T, s: *const T, row: Piece, later: &mut Lines) -> V {
        let mut vectors = [splat::<S, V>(self.simd, 0.0); 8];
        Self::fetch(later, V::LEN);
        for k in 0..V::LEN {
            if k < self.size {
                vectors[k] = self.load(matrix.add(k * self.size), row);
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

    /// A piece of the sum of the rows, each times its number of `s`.
    #[inline(always)]
    unsafe fn weighted(self, matrix: *const T, s: *const T, piece: Piece, later: &mut Lines) -> V {
        let (mut sums, reals) = ([splat::<S, V>(self.simd, 0.0); 4], self.size * P);
        self.in_fours(
            reals,
            #[inline(always)]
            |Piece { first, len }| {
                Self::fetch(later, 4 / P);
                for k in 0..4 {
                    if k < len {
                        let row = self.load(matrix.add((first / P + k / P) * reals), piece);
                        sums[k] = V::splat(self.simd, *s.add(first + k)).mul_add(row, sums[k]);
                    }
                }
            },
        );
        let conjugate = if self.course.backward { Conjugate::Right } else { Conjugate::Neither };
        let (even, odd) = (sums[0] + sums[2], sums[1] + sums[3]);
        let sum = if P == 1 { even + odd } else { conjugate.join(even, odd) };
        // An infinite weight must not spoil the padding.
        V::Mask::from_bitmask(self.simd, (1 << piece.len) - 1).select(sum, splat::<S, V>(self.simd, 0.0))
    }

    /// `yᴴ @ s`, or its transpose unless `BY_ROWS`. It is zero unless `live`.
    #[inline(always)]
    unsafe fn outer<const BY_ROWS: bool>(
        self,
        to: *mut T,
        y: *const T,
        s: *const T,
        live: bool,
        mut later: Lines,
    ) {
        let (weights, row, conjugate) =
            if BY_ROWS { (y, s, Conjugate::Left) } else { (s, y, Conjugate::Right) };
        self.in_fours(
            self.size,
            #[inline(always)]
            |rows| {
                self.for_each_piece(
                    #[inline(always)]
                    |piece| {
                        let row = self.padded(row, piece);
                        Self::fetch(&mut later, 4);
                        for k in 0..4 {
                            if k < rows.len {
                                let r = rows.first + k;
                                let [re, im] = [
                                    V::splat(self.simd, *weights.add(r * P)),
                                    V::splat(self.simd, *weights.add(r * P + P - 1)),
                                ];
                                let product =
                                    if P == 1 { re * row } else { conjugate.join(re * row, im * row) };
                                self.store(
                                    to.add(r * P * self.size),
                                    piece,
                                    if live { product } else { splat(self.simd, 0.0) },
                                );
                            }
                        }
                    },
                );
            },
        );
    }

    #[inline(always)]
    unsafe fn is_live(self, s: *const T) -> bool {
        (0..if WIDE { self.size * P } else { 1 }).step_by(V::LEN).any(
            #[inline(always)]
            |first| !load::<S, V>(self.simd, s.add(first).cast()).simd_eq(T::zero()).all_true(),
        )
    }

    /// Sets a padded state to a row, or to zero.
    #[inline(always)]
    unsafe fn pad(self, state: *mut T, row: Option<*mut T>) {
        self.for_each_piece(
            #[inline(always)]
            |piece| {
                let vector = if let Some(row) = row { self.load(row, piece) } else { splat(self.simd, 0.0) };
                store(state.add(piece.first).cast(), vector);
            },
        );
    }

    /// Asks for as much of a later matrix as so many vectors hold.
    #[inline(always)]
    fn fetch(later: &mut Lines, vectors: usize) {
        (0..(vectors * V::LEN).div_ceil(T::LANES)).for_each(|_| later.fetch());
    }

    /// Visits so many rows, or parts of rows, four at a time.
    #[inline(always)]
    fn in_fours(self, count: usize, mut visit: impl FnMut(Piece)) {
        if WIDE {
            return in_pieces(count, 4, visit);
        }
        for first in (0..V::LEN).step_by(4) {
            visit(Piece { first, len: count.saturating_sub(first).min(4) });
        }
    }

    /// Hides where `matrix` comes from. Otherwise the compiler keeps a pointer for each of its uses in memory, and
    /// advances them all at each step.
    #[inline(always)]
    fn opaque<M>(matrix: M) -> M {
        if WIDE { std::hint::black_box(matrix) } else { matrix }
    }

    /// Visits each vector of a row.
    #[inline(always)]
    fn for_each_piece(self, mut visit: impl FnMut(Piece)) {
        if WIDE { in_pieces(self.size * P, V::LEN, visit) } else { visit(Piece { first: 0, len: self.size }) }
    }

    #[inline(always)]
    unsafe fn padded(self, state: *const T, piece: Piece) -> V {
        load(self.simd, state.add(piece.first).cast())
    }

    #[inline(always)]
    unsafe fn load(self, row: *const T, piece: Piece) -> V {
        load_short(self.simd, row.add(piece.first), piece.len)
    }

    #[inline(always)]
    unsafe fn store(self, row: *mut T, piece: Piece, vector: V) {
        store_short(row.add(piece.first), vector, piece.len);
    }
}

/// One round of summing each vector into its own element: adds elements that lie `APART`, and merges vectors in pairs.
#[inline(always)]
fn fold<S: Simd, V: SimdFloat<S, Element: Real>, const APART: usize>(sums: &mut [V; 16]) {
    let (simd, bytes) = (sums[0].token(), APART * size_of::<V::Element>());
    let is_odd = V::Mask::from_bitmask(simd, const { (0xffff_ffff / ((1 << APART) + 1)) << APART });
    for k in 0..V::LEN / APART / 2 {
        let (even, odd) = (sums[2 * k], sums[2 * k + 1]);
        let others =
            is_odd.select(even, odd).swizzle_dyn(V::ByteVector::from_fn(simd, |byte| (byte ^ bytes) as u8));
        sums[k] = is_odd.select(odd, even) + others;
    }
}
