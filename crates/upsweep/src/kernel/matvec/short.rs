//! Rows that fit one vector. Their matrix is transposed in registers, which need not wait for the state.

use fearless_simd::prelude::*;

use super::{Rows, fetch, padded, times_number};
use crate::kernel::complex::Conjugate;
use crate::kernel::lookahead::Lines;
use crate::kernel::square::{Square, Stored};
use crate::kernel::vector::{Piece, Real};

#[expect(unsafe_op_in_unsafe_fn, reason = "the trait's one argument covers them all")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const D: usize, const P: usize> Rows<S, T>
    for Square<S, V, D, P>
{
    type Vector = V;
    const IS_WIDE: bool = false;

    #[inline(always)]
    fn for_each_piece(self, mut visit: impl FnMut(Piece)) {
        visit(Piece { first: 0, len: D * P });
    }

    #[inline(always)]
    unsafe fn product(
        self,
        s: *const T,
        matrix: *const T,
        [transposed, backward]: [bool; 2],
        _: Piece,
        later: &mut Lines,
    ) -> V {
        fetch::<S, V>(later, D);
        let stored = Self::load(self.token(), Stored::from_raw(matrix.cast_mut()));
        let conjugate = if backward { Conjugate::Right } else { Conjugate::Neither };
        if transposed { stored.transposed() } else { stored }.combined(
            2,
            conjugate,
            #[inline(always)]
            |row, part| *s.add(row * P + part),
        )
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
        fetch::<S, V>(&mut later, D);
        let row: V = padded(self.token(), row, Piece { first: 0, len: D * P });
        let mut product = Self::zero(self.token());
        for index in 0..if live { D } else { 0 } {
            product.0[index] = times_number::<S, V, P>(row, weights.add(index * P), conjugate);
        }
        product.store(Stored::from_raw(to));
    }
}
