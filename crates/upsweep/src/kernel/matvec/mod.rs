//! A state of one row against contiguous matrices, which are read once, as they lie.

mod short;
mod wide;

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use wide::Wide;

use super::complex::Conjugate;
use super::lookahead::{Lines, Stream};
use super::simd::vectorized;
use super::square::{LONGEST_ROW, fits_registers, with_square};
use super::vector::{Piece, Real, first_elements, load, load_first, splat, store, store_first};
use super::{Packed, Tile, Tiles};
use crate::layout::{Axis, Block, Course, LINE};

/// Lanes that advance together, since a step is a chain of dependent instructions.
const TOGETHER: usize = 4;

/// The rows and columns of room for a state of `size` numbers: two copies, padded with zeros.
pub fn room<T: Real>(size: usize, parts: usize) -> [usize; 3] {
    [2, (size * parts).next_multiple_of(T::LANES) / parts, parts]
}

/// Either pass. Factors and their gradients are given as their transposes if they lie `by_columns`.
pub fn sweep<T: Real>(state: &Tile<Packed<T>>, tiles: &Tiles<Packed<T>>, course: Course, by_columns: bool) {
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
    macro_rules! with_rows {
        ($simd:ident, $rows:ident => $body:expr) => {
            match (size, parts) {
                _ if fits_registers(size, parts) => with_square!($simd, T, (size, parts), $rows => $body),
                (_, 2) => with_rows!($simd, $rows = (size, 2) => $body),
                _ if const { T::LANES > LONGEST_ROW } && size == T::LANES => with_rows!($simd, $rows = (T::LANES, 1) => $body),
                _ => with_rows!($simd, $rows = (size, 1) => $body),
            }
        };
        ($simd:ident, $rows:ident = ($size:expr, $parts:literal) => $body:expr) => {
            vectorized!($simd => {
                let $rows = Wide::<_, T::Native<_>, $parts> { simd: $simd, size: $size, vector: PhantomData };
                $body
            })
        };
    }
    macro_rules! run {
        ($backward:literal, $by_columns:literal) => {
            with_rows!(simd, rows => {
                let course = Course { backward: $backward, ..course };
                // SAFETY: the shapes were checked, and `rows` has them.
                unsafe { Kernel { simd, rows, course }.run(state, tiles, $by_columns != $backward) }
            })
        };
    }
    match (course.backward, by_columns) {
        (false, false) => run!(false, false),
        (false, true) => run!(false, true),
        (true, false) => run!(true, false),
        (true, true) => run!(true, true),
    }
}

/// The products of rows of one length with matrices.
///
/// Each pointer that it is given leads to a whole row or matrix of that size, or to a padded state.
trait Rows<S: Simd, T: Real>: Copy {
    type Vector: SimdFloat<S, Element = T>;
    /// Whether a row may take several vectors.
    const IS_WIDE: bool;

    /// Visits each vector of a row.
    fn for_each_piece(self, visit: impl FnMut(Piece));

    /// A piece of the state `s` times a matrix, which may be transposed, and is conjugated going backward.
    /// What follows the piece in its vector means nothing.
    unsafe fn product(
        self,
        s: *const T,
        matrix: *const T,
        transposed_and_backward: [bool; 2],
        piece: Piece,
        later: &mut Lines,
    ) -> Self::Vector;

    /// Writes the second of two `states` times each number of the first, row by row. It is zero unless `live`.
    unsafe fn outer(self, to: *mut T, states: [*const T; 2], conjugate: Conjugate, live: bool, later: Lines);
}

#[derive(Clone, Copy)]
struct Kernel<S, R> {
    simd: S,
    rows: R,
    course: Course,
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

#[expect(unsafe_op_in_unsafe_fn, reason = "that of `Rows` covers them all")]
impl<S: Simd, R> Kernel<S, R> {
    /// Each state is multiplied by a stored matrix, or by its transpose if that is `transposed`.
    #[inline(always)]
    unsafe fn run<T: Real>(self, state: &Tile<Packed<T>>, tiles: &Tiles<Packed<T>>, transposed: bool)
    where
        R: Rows<S, T>,
    {
        let (marks, course, apart) =
            (tiles.marks(false), self.course, state.len(Block::COL) * state.len(Block::PART));
        let (state, factors) = (Places::of(*state), Places::of(tiles.factors()));
        let [addends, prefixes, states, gradients] =
            [tiles.addends, tiles.prefixes, tiles.states, tiles.gradients].map(|tile| tile.map(Places::of));
        let zero = splat::<S, R::Vector>(self.simd, 0.0);
        // A wide state takes turns between its two copies.
        let copies = |group, step: usize| {
            let turn = if R::IS_WIDE { step % 2 } else { 0 };
            (state.at(group, 0).add(turn * apart), state.at(group, 0).add((1 - turn) * apart))
        };
        for first in (0..tiles.groups).step_by(TOGETHER) {
            for step in 0..tiles.steps {
                let starts = marks.starts(step);
                for group in first..tiles.groups.min(first + TOGETHER) {
                    let ((s, spare), matrix) =
                        (copies(group, step), opaque(factors.at(group, step), R::IS_WIDE));
                    if starts && !course.backward {
                        self.pad(s, prefixes.map(|seeds| seeds.at(group, step)));
                    }
                    let live = !course.backward || (!starts && self.is_live(s));
                    if let (true, Some(prefixes), Some(gradients)) = (course.backward, prefixes, gradients) {
                        // The prefix may wait where its gradient goes.
                        self.pad(spare, Some(prefixes.row(group, step)));
                        let (pair, conjugate) = if transposed {
                            ([spare, s], Conjugate::Left)
                        } else {
                            ([s, spare], Conjugate::Right)
                        };
                        let to = opaque(gradients.at(group, step), R::IS_WIDE);
                        self.rows.outer(
                            to,
                            pair.map(<*mut T>::cast_const),
                            conjugate,
                            live,
                            gradients.later(group, step),
                        );
                    }
                    let addend = addends.filter(|_| !(starts && course.backward && course.exclusive));
                    let (addend, out) =
                        (addend.map(|g| g.row(group, step)), states.map(|out| out.row(group, step)));
                    let (next, mut later) = (if R::IS_WIDE { spare } else { s }, factors.later(group, step));
                    self.rows.for_each_piece(
                        #[inline(always)]
                        |piece| {
                            let before = padded(self.simd, s, piece);
                            let mut after = if let Some(addend) = addend {
                                load_piece(self.simd, addend, piece)
                            } else {
                                zero
                            };
                            if live {
                                let product = self.rows.product(
                                    s,
                                    matrix,
                                    [transposed, course.backward],
                                    piece,
                                    &mut later,
                                );
                                after += first_elements::<S, R::Vector>(self.simd, piece.len)
                                    .select(product, zero);
                            }
                            store(next.add(piece.first).cast(), after);
                            if let Some(out) = out {
                                store_piece(out, piece, if course.shows_before() { before } else { after });
                            }
                        },
                    );
                }
            }
        }
        for group in 0..if R::IS_WIDE && tiles.steps % 2 == 1 { tiles.groups } else { 0 } {
            self.pad(copies(group, 0).0, Some(copies(group, tiles.steps).0));
        }
    }

    #[inline(always)]
    unsafe fn is_live<T: Real>(self, s: *const T) -> bool
    where
        R: Rows<S, T>,
    {
        let mut is_live = false;
        self.rows.for_each_piece(
            #[inline(always)]
            |piece| {
                is_live =
                    is_live || !padded::<S, R::Vector>(self.simd, s, piece).simd_eq(T::zero()).all_true();
            },
        );
        is_live
    }

    /// Sets a padded state to a row, or to zero.
    #[inline(always)]
    unsafe fn pad<T: Real>(self, state: *mut T, row: Option<*mut T>)
    where
        R: Rows<S, T>,
    {
        self.rows.for_each_piece(
            #[inline(always)]
            |piece| {
                let vector: R::Vector = if let Some(row) = row {
                    load_piece(self.simd, row, piece)
                } else {
                    splat(self.simd, 0.0)
                };
                store(state.add(piece.first).cast(), vector);
            },
        );
    }
}

/// Hides where a wide `matrix` comes from. Otherwise the compiler keeps a pointer for each of its uses in memory, and
/// advances them all at each step.
#[inline(always)]
fn opaque<M>(matrix: M, is_wide: bool) -> M {
    if is_wide { std::hint::black_box(matrix) } else { matrix }
}

/// The product of `number`, which has `P` parts, with each number of `row`.
#[inline(always)]
unsafe fn times_number<S: Simd, V: SimdFloat<S, Element: Real>, const P: usize>(
    row: V,
    number: *const V::Element,
    conjugate: Conjugate,
) -> V {
    // SAFETY: the caller's: it is a number of a state.
    let (re, im) = unsafe { (V::splat(row.token(), *number), V::splat(row.token(), *number.add(P - 1))) };
    if P == 1 { re * row } else { conjugate.join(re * row, im * row) }
}

/// Asks for as much of a later matrix as so many vectors hold.
#[inline(always)]
fn fetch<S: Simd, V: SimdBase<S>>(later: &mut Lines, vectors: usize) {
    (0..(vectors * size_of::<V::Array>()).div_ceil(LINE)).for_each(|_| later.fetch());
}

#[inline(always)]
unsafe fn padded<S: Simd, V: SimdBase<S>>(simd: S, state: *const V::Element, piece: Piece) -> V {
    // SAFETY: the caller's: it is a piece of a padded state.
    unsafe { load(simd, state.add(piece.first).cast()) }
}

#[inline(always)]
unsafe fn load_piece<S: Simd, V: SimdBase<S>>(simd: S, row: *const V::Element, piece: Piece) -> V {
    // SAFETY: the caller's: it is a piece of the row.
    unsafe { load_first(simd, row.add(piece.first), piece.len) }
}

#[inline(always)]
unsafe fn store_piece<S: Simd, V: SimdBase<S>>(row: *mut V::Element, piece: Piece, vector: V) {
    // SAFETY: the caller's: it is a piece of the row.
    unsafe { store_first(row.add(piece.first), vector, piece.len) }
}
