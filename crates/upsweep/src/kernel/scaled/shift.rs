//! Multiplies matrices by powers of two.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::{Matrices, Place};
use crate::algebra::power_of_two;
use crate::kernel::Exponents;
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, load, splat, store};
use crate::layout::Block;

/// A shift may not fit the type, so it is taken in two halves. Together they cross its range.
#[inline(always)]
fn farthest<T: Real>() -> i64 {
    2 * (i64::from(T::MAX_EXP) - 2)
}

#[inline(always)]
pub fn halves<T: Real>(by: i64) -> [f64; 2] {
    let by = by.clamp(-farthest::<T>(), farthest::<T>());
    [power_of_two(by >> 1), power_of_two(by - (by >> 1))]
}

#[inline(always)]
fn address<T: Real>((tile, [group, step]): (Matrices<T>, Place)) -> *mut T {
    tile.block().address([group, step, 0, 0, 0, 0]).cast()
}

pub fn shift<T: Real>(to: (Matrices<T>, Place), from: (Matrices<T>, Place), by: i64) {
    vectorized!(simd => shift_with(simd, to, from, by));
}

/// Multiplies a matrix by `2^by`, in place or not.
#[inline(always)]
pub fn shift_with<S: Simd, T: Real>(simd: S, to: (Matrices<T>, Place), from: (Matrices<T>, Place), by: i64) {
    assert!(to.0.entries() == from.0.entries());
    // SAFETY: each is a packed matrix of so many entries.
    unsafe { shift_numbers(simd, address(to), address(from), to.0.entries(), by) }
}

/// A masked store costs some processors a dozen others, so the last vector overlaps the one before.
#[inline(always)]
unsafe fn shift_numbers<S: Simd, T: Real>(simd: S, to: *mut T, from: *const T, len: usize, by: i64) {
    #[inline(always)]
    unsafe fn by_vectors<S: Simd, V: SimdFloat<S, Element: Real>>(
        simd: S,
        to: *mut V::Element,
        from: *const V::Element,
        len: usize,
        [half, rest]: [f64; 2],
    ) {
        let (half, rest, end): (V, V, _) = (splat(simd, half), splat(simd, rest), len - V::LEN);
        // SAFETY: the caller's, and there is at least a vector.
        unsafe {
            let (last, mut offset) = (load::<S, V>(simd, from.add(end).cast()), 0);
            while offset < end {
                store(to.add(offset).cast(), load::<S, V>(simd, from.add(offset).cast()) * half * rest);
                offset += V::LEN;
            }
            store(to.add(end).cast(), last * half * rest);
        }
    }

    let halves @ [half, rest] = halves::<T>(by);
    // SAFETY: the caller's: `len` numbers lie at both.
    unsafe {
        match len {
            _ if len >= T::LANES => by_vectors::<S, T::Line<S>>(simd, to, from, len, halves),
            4.. => by_vectors::<S, T::Four<S>>(simd, to, from, len, halves),
            _ => (0..len).for_each(|index| {
                to.add(index).write_unaligned(
                    from.add(index).read_unaligned() * T::from_f64(half) * T::from_f64(rest),
                );
            }),
        }
    }
}

/// Multiplies each matrix by 2 to the power of its exponent `before`, or of zero, less that `after`.
pub fn rescale<T: Real>(to: Matrices<T>, from: Matrices<T>, before: Option<Exponents>, after: Exponents) {
    static ZERO: i64 = 0;
    let blocks = [Some(*to.block()), Some(*from.block()), before.map(Exponents::block), Some(after.block())];
    let strides = |axis: usize| blocks.map(|block| block.map_or(0, |block| block.axes()[axis].stride));
    let nearest =
        |axis: &usize| if to.len(*axis) > 1 { strides(*axis)[0].unsigned_abs() } else { usize::MAX };
    let mut axes = [Block::GROUP, Block::STEP];
    axes.sort_by_key(nearest);
    let ([inner, outer], len) = (axes, to.entries());
    let (count, strides) = (to.len(inner), strides(inner));
    assert!(from.entries() == len && blocks.iter().flatten().all(|block| block.len(inner) == count));

    for position in 0..if count == 0 { 0 } else { to.len(outer) } {
        // Elements are independent, so they are taken at rising addresses.
        let (mut index, sign) = ([0; 6], strides[0].signum());
        (index[outer], index[inner]) = (position, if sign < 0 { count - 1 } else { 0 });
        let first = blocks
            .map(|block| block.map_or((&raw const ZERO).cast_mut().cast(), |block| block.address(index)));
        let strides = strides.map(|stride| if sign < 0 { -stride } else { stride });
        // SAFETY: each block has `count` positions along that axis, and the matrices `len` entries.
        vectorized!(simd => unsafe { rescale_run::<_, T>(simd, first, strides, count, len) });
    }
}

#[inline(always)]
unsafe fn rescale_run<S: Simd, T: Real>(
    simd: S,
    first: [*mut u8; 4],
    strides: [isize; 4],
    count: usize,
    len: usize,
) {
    let at = |operand: usize, index: usize| first[operand].wrapping_offset(index as isize * strides[operand]);
    let size = size_of::<T>() as isize;
    let whole = if len == 1 && strides == [size, size, 8, 8] { count - count % T::LANES } else { 0 };
    // SAFETY: the caller's.
    unsafe {
        for index in (0..whole).step_by(T::LANES) {
            let mut numbers = T::widen(load(simd, at(1, index)));
            for (half, numbers) in numbers[..T::HALVES].iter_mut().enumerate() {
                let by = load::<S, i64x8<S>>(simd, at(2, index + 8 * half))
                    - load::<S, i64x8<S>>(simd, at(3, index + 8 * half));
                let doubled = by.max(-farthest::<T>()).min(farthest::<T>()) + 2 * 1023;
                let low: i64x8<S> = (doubled.bitcast::<fearless_simd::u64x8<S>>() >> 1).bitcast();
                *numbers = *numbers
                    * (low << 52).bitcast::<f64x8<S>>()
                    * ((doubled - low) << 52).bitcast::<f64x8<S>>();
            }
            store(at(0, index), T::narrow(numbers));
        }
        for index in whole..count {
            let by = at(2, index)
                .cast::<i64>()
                .read_unaligned()
                .wrapping_sub(at(3, index).cast::<i64>().read_unaligned());
            shift_numbers::<S, T>(simd, at(0, index).cast(), at(1, index).cast(), len, by);
        }
    }
}
