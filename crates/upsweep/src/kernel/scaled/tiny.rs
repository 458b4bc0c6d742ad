//! Scaled products of matrices whose rows have up to eight real numbers, held in registers.
//!
//! A step is a chain of dependent instructions. Checking and rescaling its product fill the gaps in that.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::{Matrices, Rescaling};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::exponents::{self, exponent_of};
use crate::kernel::lookahead::prefetch_stream;
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Packed, Tiles};
use crate::layout::Block;

/// Whether there is a kernel for a state of so many rows, columns and parts.
pub fn is_tiny([rows, size, parts]: [usize; 3]) -> bool {
    rows <= size && size * parts <= 8
}

/// `D` rows of `D` numbers with `P` parts each.
#[derive(Clone, Copy)]
struct Matrix<S, V, const D: usize, const P: usize>([V; D], PhantomData<S>);

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const D: usize, const P: usize> Matrix<S, V, D, P> {
    /// The rows that it lacks are zero.
    #[inline(always)]
    unsafe fn load(simd: S, from: *const T, rows: usize) -> Self {
        let mut matrix: [V; D] = [splat(simd, 0.0); D];
        for row in 0..D {
            if row < rows {
                let mut numbers = [T::zero(); 8];
                // SAFETY: the caller's: so many rows lie there.
                unsafe {
                    numbers
                        .as_mut_ptr()
                        .cast::<u8>()
                        .copy_from_nonoverlapping(from.add(row * D * P).cast(), D * P * size_of::<T>())
                };
                matrix[row] = V::from_slice(simd, &numbers[..V::LEN]);
            }
        }
        Self(matrix, PhantomData)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T, rows: usize) {
        for row in 0..D {
            if row < rows {
                let numbers = self.0[row].to_array();
                // SAFETY: the caller's: so many rows lie there.
                unsafe {
                    to.add(row * D * P)
                        .cast::<u8>()
                        .copy_from_nonoverlapping((&raw const numbers).cast(), D * P * size_of::<T>())
                };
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
                let (weight, mut next) = (V::splat(simd, self.0[row][term]), other.0[term / P]);
                if term % P == 1 {
                    next = V::from_fn(
                        simd,
                        #[inline(always)]
                        |index| if index % 2 == 0 { -next[index + 1] } else { next[index - 1] },
                    );
                }
                sums[term % 2] = if term < 2 { weight * next } else { weight.mul_add(next, sums[term % 2]) };
            }
            self.0[row] = if D * P > 1 { sums[0] + sums[1] } else { sums[0] };
        }
        self
    }

    #[inline(always)]
    fn scaled(mut self, by: T) -> Self {
        for row in 0..D {
            self.0[row] *= by;
        }
        self
    }

    /// The largest part, rounded down to a power of two. If any is not finite, that is infinity.
    #[inline(always)]
    fn floor(self) -> T {
        let field = V::splat(self.0[0].token(), T::infinity()).to_bits();
        let mut most = V::from_bits(self.0[0].to_bits() & field);
        for row in 1..D {
            most = most.max(V::from_bits(self.0[row].to_bits() & field));
        }
        most.reduce_max()
    }

    /// Whether the mantissa that goes with `floor` would reach 1, by its modulus or by rounding to half precision.
    #[inline(always)]
    fn carries(self, floor: T, rounding: i64) -> bool {
        let (mut carry, parts) = (false, self.scaled(T::from_f64(0.5) / floor));
        for row in 0..D {
            carry |= P == 1 && exponent_of(parts.0[row].abs().reduce_max().into(), rounding) > 0;
            for col in 0..D * (P - 1) {
                let (re, im) = (parts.0[row][2 * col], parts.0[row][2 * col + 1]);
                carry |= re * re + im * im >= T::one();
            }
        }
        carry
    }
}

/// That of a number whose mantissa is a half.
#[inline(always)]
fn exponent<T: Real>(power: T) -> i64 {
    (power.into().to_bits() >> 52).cast_signed() - Scaled::BIAS
}

impl<T: Real> Rescaling<T> {
    /// Takes the state at the start of `trial`, whose exponent is `start`, across the steps of `tiles` from
    /// `first`. It stops at one that leaves the range by itself, and returns how many it took.
    pub(super) fn cross_tiny(
        &self,
        trial: Matrices<T>,
        start: &mut Option<i64>,
        tiles: &Tiles<Packed<T>>,
        first: [usize; 2],
    ) -> usize {
        macro_rules! shapes {
            ($(($d:literal, $p:literal, $vector:ident)),*) => {
                match (self.shape[1], self.shape[2]) {
                    $(($d, $p) => vectorized!(simd => self.cross::<_, T::$vector<_>, $d, $p>(simd, trial, start, tiles, first)),)*
                    _ => unreachable!("it is not tiny"),
                }
            };
        }
        shapes! {
            (1, 1, Four), (2, 1, Four), (3, 1, Four), (4, 1, Four), (1, 2, Four), (2, 2, Four),
            (5, 1, Eight), (6, 1, Eight), (7, 1, Eight), (8, 1, Eight), (3, 2, Eight), (4, 2, Eight)
        }
    }

    #[inline(always)]
    fn cross<S: Simd, V: SimdFloat<S, Element = T>, const D: usize, const P: usize>(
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
            let (mut y, mut step, mut is_settled) =
                (Matrix::<S, V, D, P>::load(simd, state, rows), first, true);
            let (is_ordinary, mut base) = (start.is_some(), start.unwrap_or(0));
            let (mut floor, may_carry) = (y.floor(), P == 2 || rounding > exponents::rounding(T::DTYPE));
            // Under the ceiling, one factor of the type rescales a product.
            let [boost, ceiling] =
                [Self::BOOST, i64::from(T::MAX_EXP) - 8].map(|power| T::from_f64(power_of_two(power)));
            while step < steps {
                prefetch_stream(factor(step), factor(1) as isize - factor(0) as isize);
                let a = Matrix::load(simd, factor(step).cast(), D);
                let (left, right) = if transposed { (a, y) } else { (y, a) };
                let next = left.times(right);
                let next_floor = next.floor();
                if is_ordinary && !(next_floor >= T::one() && next_floor < ceiling) {
                    if std::mem::replace(&mut is_settled, true) {
                        break;
                    }
                    (y, base, floor) =
                        (y.scaled(boost / floor), base + exponent(floor) - exponent(boost), boost);
                    continue;
                }
                if let Some((out, exponents)) = shown {
                    prefetch_stream(out(step), out(1) as isize - out(0) as isize);
                    let (seen, mut floor) = if exclusive { (y, floor) } else { (next, next_floor) };
                    if !is_ordinary {
                        floor = T::from_f64(0.5);
                    } else if may_carry && seen.carries(floor, rounding) {
                        floor = floor + floor;
                    }
                    seen.scaled(T::from_f64(0.5) / floor).store(out(step).cast(), rows);
                    exponents(step).cast::<i64>().write_unaligned(base + exponent(floor));
                }
                (y, floor, step, is_settled) = (next, next_floor, step + 1, false);
            }
            y.store(state, rows);
            *start = start.and(Some(base));
            step - first
        }
    }
}
