//! Rows of any length, a vector at a time.
//!
//! Depending on how a matrix is stored and on the direction of the pass, the product is a weighted
//! sum of the stored rows or a dot product with each of them. Neither needs a transposed copy.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::{Rows, fetch, load_piece, padded, store_piece, times_number};
use crate::kernel::complex::{Conjugate, conjugated, swapped};
use crate::kernel::lookahead::Lines;
use crate::kernel::shuffles::{alternate_runs, exchanged};
use crate::kernel::vector::{Piece, Real, in_pieces, splat};

/// For rows of `size` numbers of `P` parts, in vectors `V` of the native width.
#[derive(Clone, Copy)]
pub struct Wide<S, V, const P: usize> {
    pub simd: S,
    pub size: usize,
    pub vector: PhantomData<V>,
}

#[expect(unsafe_op_in_unsafe_fn, reason = "the trait's one argument covers them all")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const P: usize> Rows<S, T> for Wide<S, V, P> {
    type Vector = V;
    const IS_WIDE: bool = true;

    #[inline(always)]
    fn for_each_piece(self, visit: impl FnMut(Piece)) {
        in_pieces(self.size * P, V::LEN, visit);
    }

    #[inline(always)]
    unsafe fn product(
        self,
        s: *const T,
        matrix: *const T,
        [transposed, backward]: [bool; 2],
        piece: Piece,
        later: &mut Lines,
    ) -> V {
        if transposed {
            self.dots(matrix, s, piece, backward, later)
        } else {
            self.weighted(matrix, s, piece, backward, later)
        }
    }

    #[inline(always)]
    unsafe fn outer(
        self,
        to: *mut T,
        [weights, row]: [*const T; 2],
        conjugate: Conjugate,
        live: bool,
        mut later: Lines,
    ) {
        in_pieces(
            self.size,
            4,
            #[inline(always)]
            |rows| {
                self.for_each_piece(
                    #[inline(always)]
                    |piece| {
                        let row = padded::<S, V>(self.simd, row, piece);
                        fetch::<S, V>(&mut later, 4);
                        for k in 0..4 {
                            if k < rows.len {
                                let r = rows.first + k;
                                let product = times_number::<S, V, P>(row, weights.add(r * P), conjugate);
                                store_piece::<S, V>(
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
}

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
#[expect(unsafe_op_in_unsafe_fn, reason = "that of `Rows` covers them all")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const P: usize> Wide<S, V, P> {
    /// A piece of the dot products of `s` with each row.
    #[inline(always)]
    unsafe fn dots(
        self,
        matrix: *const T,
        s: *const T,
        piece: Piece,
        backward: bool,
        later: &mut Lines,
    ) -> V {
        let (mut sums, rows) = ([splat::<S, V>(self.simd, 0.0); 16], matrix.add(piece.first * self.size));
        self.for_each_piece(
            #[inline(always)]
            |column| {
                let s = padded::<S, V>(self.simd, s, column);
                let weights = match (P, backward) {
                    (1, _) => [s, s],
                    (_, false) => [conjugated(s), swapped(s)],
                    (_, true) => [s, conjugated(swapped(s))],
                };
                fetch::<S, V>(later, V::LEN / P);
                for k in 0..V::LEN {
                    if k < piece.len {
                        sums[k] = load_piece::<S, V>(self.simd, rows.add(k / P * P * self.size), column)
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

    /// A piece of the sum of the rows, each times its number of `s`.
    #[inline(always)]
    unsafe fn weighted(
        self,
        matrix: *const T,
        s: *const T,
        piece: Piece,
        backward: bool,
        later: &mut Lines,
    ) -> V {
        let (mut sums, reals) = ([splat::<S, V>(self.simd, 0.0); 4], self.size * P);
        in_pieces(
            reals,
            4,
            #[inline(always)]
            |Piece { first, len }| {
                fetch::<S, V>(later, 4 / P);
                for k in 0..4 {
                    if k < len {
                        let row =
                            load_piece::<S, V>(self.simd, matrix.add((first / P + k / P) * reals), piece);
                        sums[k] = V::splat(self.simd, *s.add(first + k)).mul_add(row, sums[k]);
                    }
                }
            },
        );
        let conjugate = if backward { Conjugate::Right } else { Conjugate::Neither };
        let (even, odd) = (sums[0] + sums[2], sums[1] + sums[3]);
        if P == 1 { even + odd } else { conjugate.join(even, odd) }
    }
}

/// One round of summing each vector into its own element: adds elements that lie `APART`, and merges vectors in pairs.
#[inline(always)]
fn fold<S: Simd, V: SimdFloat<S, Element: Real>, const APART: usize>(sums: &mut [V; 16]) {
    let is_even = alternate_runs::<S, V>(sums[0].token(), APART);
    for k in 0..V::LEN / APART / 2 {
        let (even, odd) = (sums[2 * k], sums[2 * k + 1]);
        sums[k] = is_even.select(even, odd) + exchanged(is_even.select(odd, even), APART);
    }
}
