//! A small square matrix in registers, and the same in memory.
//!
//! A product scales whole vectors by numbers that are read straight from memory. It moves nothing between the
//! elements of a vector, so a chain of products waits for arithmetic alone.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::complex::Conjugate;
use super::lookahead::{onward, prefetch};
use super::shuffles::{slid, transpose};
use super::vector::{Real, load, splat, store};
use super::{Packed, Tile};
use crate::layout::{Axis, LINE};

/// The most real numbers in a row.
pub const LONGEST_ROW: usize = 8;

/// Whether matrices of `size`×`size` numbers of so many `parts` are held so.
pub fn fits_registers(size: usize, parts: usize) -> bool {
    size > 1 && size * parts <= LONGEST_ROW
}

/// Evaluates an expression in which `$zero` is the [`Square`] of zeros of type `$T`, for a `$shape`: its size and parts.
/// It is compiled for the instruction set in use.
macro_rules! with_square {
    ($simd:ident, $T:ident, $shape:expr, $zero:ident => $body:expr) => {
        with_square!($simd, $T, $shape, $zero => $body;
            (2, 1, Least), (3, 1, Four), (4, 1, Four), (5, 1, Eight), (6, 1, Eight), (7, 1, Eight), (8, 1, Eight),
            (2, 2, Four), (3, 2, Eight), (4, 2, Eight))
    };
    ($simd:ident, $T:ident, $shape:expr, $zero:ident => $body:expr; $(($d:literal, $p:literal, $vector:ident)),*) => {
        match $shape {
            $(($d, $p) => $crate::kernel::simd::vectorized!($simd => {
                let $zero = $crate::kernel::square::Square::<_, $T::$vector<_>, $d, $p>::zero($simd);
                $body
            }),)*
            _ => unreachable!("no vector holds such a row"),
        }
    };
}
pub(super) use with_square;

/// The rows of a `D`×`D` matrix of `P`-part numbers, or else its columns. What follows each in its vector means nothing.
#[derive(Clone, Copy)]
pub struct Square<S, V, const D: usize, const P: usize>(pub [V; D], PhantomData<S>);

impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const D: usize, const P: usize> Square<S, V, D, P> {
    /// Real numbers in a row.
    const ROW: usize = D * P;
    /// How many more a vector holds. It is a row at most, so only the last row's vector would leave the matrix.
    const SPARE: usize = {
        assert!(Self::ROW <= V::LEN && V::LEN <= 2 * Self::ROW);
        V::LEN - Self::ROW
    };

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self([splat(simd, 0.0); D], PhantomData)
    }

    #[inline(always)]
    pub fn token(self) -> S {
        self.0[0].token()
    }

    #[inline(always)]
    pub fn identity(simd: S) -> Self {
        // Set element by element, it would make the compiler take every state apart.
        let mut matrix = Self::zero(simd);
        for row in 0..D {
            matrix.0[row] =
                V::Mask::from_bitmask(simd, 1 << (row * P)).select(splat(simd, 1.0), matrix.0[row]);
        }
        matrix
    }

    #[inline(always)]
    pub fn load(simd: S, from: Stored<T, D, P>) -> Self {
        let mut matrix = Self::zero(simd);
        for row in 0..D {
            // SAFETY: each vector lies in the matrix.
            matrix.0[row] = unsafe { load(simd, from.0.add(Self::start(row)).cast()) };
        }
        matrix.0[D - 1] = slid(matrix.0[D - 1], matrix.0[D - 1], Self::SPARE);
        matrix
    }

    #[inline(always)]
    pub fn store(mut self, to: Stored<T, D, P>) {
        let earlier = slid(self.0[D - 2], self.0[D - 2], Self::ROW);
        self.0[D - 1] = slid(earlier, self.0[D - 1], V::LEN - Self::SPARE);
        for row in 0..D {
            // SAFETY: each vector lies in the matrix. Whatever follows a row is overwritten by the next.
            unsafe { store(to.0.add(Self::start(row)).cast(), self.0[row]) }
        }
    }

    /// Where the vector of a row lies in memory. The last ends with the matrix.
    #[inline(always)]
    fn start(row: usize) -> usize {
        row * Self::ROW - if row == D - 1 { Self::SPARE } else { 0 }
    }

    #[inline(always)]
    pub fn transposed(mut self) -> Self {
        let mut rows = [splat(self.token(), 0.0); LONGEST_ROW];
        rows[..D].copy_from_slice(&self.0);
        transpose::<S, V, _>(&mut rows, D, P);
        self.0.copy_from_slice(&rows[..D]);
        self
    }

    #[inline(always)]
    pub fn plus(mut self, other: Self) -> Self {
        for row in 0..D {
            self.0[row] += other.0[row];
        }
        self
    }

    /// The sum of its vectors.
    #[inline(always)]
    pub fn total(self) -> V {
        let mut total = self.0[0];
        for row in 1..D {
            total += self.0[row];
        }
        total
    }

    /// The rows of `left @ self`, where `left` may be `transposed` and conjugated.
    #[inline(always)]
    pub fn after(self, left: Stored<T, D, P>, transposed: bool, conjugate: Conjugate) -> Self {
        let mut product = self;
        for row in 0..D {
            // Sums of their own for even and odd terms shorten the chain, which longer rows do not wait for.
            product.0[row] = self.combined(
                if D == 4 { 2 } else { P },
                conjugate,
                #[inline(always)]
                |col, part| left.get(if transposed { [col, row, part] } else { [row, col, part] }),
            );
        }
        product
    }

    /// The sum of its rows, each times the number whose parts `weight` gives. The terms take turns between one or two
    /// `chains` of sums, and the parts of complex numbers need two.
    #[inline(always)]
    pub fn combined(self, chains: usize, conjugate: Conjugate, weight: impl Fn(usize, usize) -> T) -> V {
        let mut sums = [self.0[0]; 2];
        for term in 0..Self::ROW {
            let (weight, row) = (V::splat(self.token(), weight(term / P, term % P)), self.0[term / P]);
            sums[term % chains] =
                if term < chains { weight * row } else { weight.mul_add(row, sums[term % chains]) };
        }
        match (P, chains) {
            (2, _) => conjugate.join(sums[0], sums[1]),
            (_, 2) => sums[0] + sums[1],
            _ => sums[0],
        }
    }
}

/// One matrix of a [`Packed`] tile.
#[derive(Clone, Copy)]
pub struct Stored<'a, T, const D: usize, const P: usize>(*mut T, PhantomData<&'a T>);

impl<T: Real, const D: usize, const P: usize> Stored<'_, T, D, P> {
    /// # Safety
    ///
    /// The whole matrix lies there, while this lives.
    #[inline(always)]
    pub unsafe fn from_raw(first: *mut T) -> Self {
        Self(first, PhantomData)
    }

    #[inline(always)]
    fn get(self, [row, col, part]: [usize; 3]) -> T {
        assert!(row < D && col < D && part < P);
        // SAFETY: the index is checked.
        unsafe { self.0.add((row * D + col) * P + part).read_unaligned() }
    }
}

/// The matrices of one group of a [`Packed`] tile.
#[derive(Clone, Copy)]
pub struct Chain<'a, T, const D: usize, const P: usize> {
    first: Stored<'a, T, D, P>,
    steps: Axis,
    /// How far away the memory to ask for is.
    ahead: isize,
}

impl<'a, T: Real, const D: usize, const P: usize> Chain<'a, T, D, P> {
    #[inline(always)]
    pub fn of(tile: &Tile<'a, Packed<T>>, group: usize) -> Self {
        let [groups, steps, rows, cols, parts, _] = *tile.block().axes();
        assert!((rows.len, cols.len, parts.len) == (D, D, P));
        let first = Stored(tile.block().data().wrapping_offset(groups.offset(group)).cast(), PhantomData);
        // Lanes that lie inside time go on in the next tile.
        let is_inside = groups.len > 1 && groups.stride.unsigned_abs() < steps.stride.unsigned_abs();
        let ahead =
            if is_inside { steps.stride.wrapping_mul(steps.len as isize) } else { onward(steps.stride) };
        Self { first, steps, ahead }
    }

    #[inline(always)]
    pub fn of_any(tile: &Option<Tile<'a, Packed<T>>>, group: usize) -> Option<Self> {
        Some(Self::of(tile.as_ref()?, group))
    }

    /// It also asks for the memory of a later step.
    #[inline(always)]
    pub fn at(self, step: usize) -> Stored<'a, T, D, P> {
        let matrix = self.first.0.wrapping_byte_offset(self.steps.offset(step));
        for line in 0..(D * D * P * size_of::<T>()).div_ceil(LINE) {
            prefetch(matrix.cast::<u8>().wrapping_add(line * LINE).wrapping_offset(self.ahead));
        }
        Stored(matrix, PhantomData)
    }
}
