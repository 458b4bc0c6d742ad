//! Scaled products of matrices whose rows have up to four real numbers, held in registers.
//!
//! A step is a chain of dependent instructions. Checking and rescaling its product fill the gaps in that.

use fearless_simd::prelude::*;

use super::{Matrices, Rescaling, carries};
use crate::algebra::power_of_two;
use crate::kernel::exponents::exponent_of;
use crate::kernel::lookahead::prefetch_stream;
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Packed, Tiles};
use crate::layout::Block;

/// Whether there is a kernel for a state of so many rows, columns and parts.
pub fn is_tiny([rows, size, parts]: [usize; 3]) -> bool {
    rows <= size && size * parts <= 4
}

/// `D` rows of `D` numbers with `P` parts each.
#[derive(Clone, Copy)]
struct Matrix<S: Simd, T: Real, const D: usize, const P: usize>([T::Four<S>; D]);

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
impl<S: Simd, T: Real, const D: usize, const P: usize> Matrix<S, T, D, P> {
    /// The rows that it lacks are zero.
    #[inline(always)]
    unsafe fn load(simd: S, from: *const T, rows: usize) -> Self {
        let mut matrix: [T::Four<S>; D] = [splat(simd, 0.0); D];
        for row in 0..D {
            if row < rows {
                let mut numbers = [T::zero(); 4];
                // SAFETY: the caller's: so many rows lie there.
                unsafe { numbers.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(from.add(row * D * P).cast(), D * P * size_of::<T>()) };
                matrix[row] = T::Four::from_slice(simd, &numbers);
            }
        }
        Self(matrix)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, rows: usize) {
        for row in 0..D {
            if row < rows {
                let numbers = self.0[row].to_array();
                // SAFETY: the caller's: so many rows lie there.
                unsafe { to.add(row * D * P).cast::<u8>().copy_from_nonoverlapping((&raw const numbers).cast(), D * P * size_of::<T>()) };
            }
        }
    }

    /// Even and odd terms have sums of their own, which halves the chain.
    #[inline(always)]
    fn times(mut self, other: Self) -> Self {
        let simd = self.0[0].token();
        for row in 0..D {
            let mut sums = [self.0[row]; 2];
            for term in 0..D * P {
                let (weight, mut next) = (T::Four::splat(simd, self.0[row][term]), other.0[term / P]);
                if term % P == 1 {
                    next = T::Four::from_slice(simd, &[-next[1], next[0], -next[3], next[2]]);
                }
                sums[term % 2] = if term < 2 { weight * next } else { weight.mul_add(next, sums[term % 2]) };
            }
            self.0[row] = if D * P > 1 { sums[0] + sums[1] } else { sums[0] };
        }
        self
    }

    #[inline(always)]
    fn shifted(mut self, by: i64) -> Self {
        for row in 0..D {
            self.0[row] *= T::from_f64(power_of_two(by));
        }
        self
    }

    /// Whether some entry is at least 1, and all are far enough from overflow to be rescaled by one factor.
    #[inline(always)]
    fn is_in_range(self) -> bool {
        let mut total = self.0[0].abs();
        for row in 1..D {
            total += self.0[row].abs();
        }
        let total = total.reduce_sum();
        total >= T::from_f64(16.0) && total < T::from_f64(power_of_two(i64::from(T::MAX_EXP) - 8))
    }

    /// That of a matrix that is in range.
    #[inline(always)]
    fn exponent(self, rounding: i64) -> i64 {
        let mut most = self.0[0].abs();
        for row in 1..D {
            most = most.max(self.0[row].abs());
        }
        let exponent = exponent_of(most.reduce_max().into(), rounding);
        let (parts, mut carry) = (self.shifted(-exponent), false);
        for index in 0..D * D * (P - 1) {
            let row = parts.0[index / D];
            carry |= carries(row[index % D * 2], row[index % D * 2 + 1]);
        }
        exponent + i64::from(carry)
    }
}

impl<T: Real> Rescaling<T> {
    /// Takes the state at the start of `trial`, whose exponent is `start`, across the steps of `tiles` from
    /// `first`. It stops at one that leaves the range by itself, and returns how many it took.
    pub(super) fn cross_tiny(&self, trial: Matrices<T>, start: &mut Option<i64>, tiles: &Tiles<Packed<T>>, first: [usize; 2]) -> usize {
        macro_rules! shapes {
            ($(($d:literal, $p:literal)),*) => {
                match (self.shape[1], self.shape[2]) {
                    $(($d, $p) => vectorized!(simd => self.cross::<_, $d, $p>(simd, trial, start, tiles, first)),)*
                    _ => unreachable!("it is not tiny"),
                }
            };
        }
        shapes!((1, 1), (2, 1), (3, 1), (4, 1), (1, 2), (2, 2))
    }

    #[inline(always)]
    fn cross<S: Simd, const D: usize, const P: usize>(
        &self,
        simd: S,
        trial: Matrices<T>,
        start: &mut Option<i64>,
        tiles: &Tiles<Packed<T>>,
        [group, first]: [usize; 2],
    ) -> usize {
        let (&Self { shape: [rows, ..], transposed, exclusive, rounding, .. }, steps) = (self, tiles.steps);
        let (factors, shown) = (tiles.factors(), tiles.states.zip(tiles.exponents));
        assert!(factors.entries() == D * D * P && trial.entries() == rows * D * P);
        assert!(shown.is_none_or(|(out, _)| out.entries() == rows * D * P));
        let walk = |block: &Block| {
            assert!(block.len(Block::STEP) == steps);
            let (first, stride) = (block.address([group, 0, 0, 0, 0, 0]), block.axes()[Block::STEP].stride);
            move |step: usize| first.wrapping_offset(step as isize * stride)
        };
        let (factor, state) = (walk(factors.block()), trial.block().data().cast::<T>());
        let shown = shown.map(|(out, exponents)| (walk(out.block()), walk(&exponents.block())));

        // SAFETY: the shapes and steps were just checked.
        unsafe {
            let (mut y, mut step, mut is_settled) = (Matrix::<S, T, D, P>::load(simd, state, rows), first, true);
            let (is_ordinary, mut base) = (start.is_some(), start.unwrap_or(0));
            while step < steps {
                prefetch_stream(factor(step), factor(1) as isize - factor(0) as isize);
                let a = Matrix::load(simd, factor(step).cast(), D);
                let next = if transposed { a.times(y) } else { y.times(a) };
                if is_ordinary && !next.is_in_range() {
                    if std::mem::replace(&mut is_settled, true) {
                        break;
                    }
                    let taken = y.exponent(rounding) - Self::BOOST;
                    (y, base) = (y.shifted(-taken), base + taken);
                    continue;
                }
                if let Some((out, exponents)) = shown {
                    let seen = if exclusive { y } else { next };
                    let taken = if is_ordinary { seen.exponent(rounding) } else { 0 };
                    seen.shifted(-taken).store(out(step).cast(), rows);
                    exponents(step).cast::<i64>().write_unaligned(base + taken);
                }
                (y, step, is_settled) = (next, step + 1, false);
            }
            y.store(state, rows);
            *start = start.and(Some(base));
            step - first
        }
    }
}
