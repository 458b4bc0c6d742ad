//! Moves one plane of elements, by the fastest way that its strides allow.

use fearless_simd::prelude::*;

use super::lookahead::prefetch;
use super::moves::{Ends, Move};
use super::shuffles;
use super::simd::vectorized;
use super::vector::{Real, load, load_start, store, store_first, store_start};
use crate::layout::LINE;

/// Moves `planes` planes of `size`-byte elements. `inner` has the destination's smallest stride.
///
/// # Safety
///
/// No length is zero, every element is valid on both sides, and the sides do not overlap.
pub unsafe fn move_planes(ends: Ends, [planes, outer, inner]: [Move; 3], size: usize) {
    let unit = size as isize;
    let crossed = inner.to == unit && outer.from == unit;
    let spreads = inner.to == unit && inner.from == 0;
    // SAFETY: the caller's, and each arm has the strides that its callee needs.
    unsafe {
        match size {
            _ if inner.to == unit && inner.from == unit && (inner.len * size).is_multiple_of(4) => {
                vectorized!(simd => runs(simd, ends, planes, outer, inner.len * size))
            }
            4 if spreads => vectorized!(simd => spread::<_, f32>(simd, ends, planes, outer, inner.len)),
            8 if spreads => vectorized!(simd => spread::<_, f64>(simd, ends, planes, outer, inner.len)),
            4 if crossed => vectorized!(simd => transpose::<_, f32>(simd, ends, planes, outer, inner)),
            8 if crossed => vectorized!(simd => transpose::<_, f64>(simd, ends, planes, outer, inner)),
            2 => singly::<2>(ends, planes, outer, inner),
            4 => singly::<4>(ends, planes, outer, inner),
            8 => singly::<8>(ends, planes, outer, inner),
            _ => singly::<16>(ends, planes, outer, inner),
        }
    }
}

#[inline(never)]
unsafe fn singly<const SIZE: usize>(ends: Ends, planes: Move, outer: Move, inner: Move) {
    let (outer, inner) = if inner.len < 4 { (inner, outer) } else { (outer, inner) };
    for plane in 0..planes.len {
        for i in 0..outer.len {
            for j in 0..inner.len {
                let Ends { to, from } = ends.along(planes, plane).along(outer, i).along(inner, j);
                // SAFETY: the caller's.
                unsafe { to.copy_from_nonoverlapping(from, SIZE) };
            }
        }
    }
}

/// Moves `bytes` contiguous bytes, a multiple of 4, from each of `shifts` of `ends`.
///
/// # Safety
///
/// Each run is valid on both sides, and the sides do not overlap.
pub unsafe fn move_runs(ends: Ends, shifts: &[(isize, isize)], bytes: usize) {
    // No prefetcher can guess where the later runs are.
    let later = 1 + 1024 / bytes.max(LINE);
    vectorized!(simd => for (index, &shift) in shifts.iter().enumerate() {
        if let Some(Ends { to, from }) = shifts.get(index + later).map(|&shift| ends.shifted(shift)) {
            for offset in (0..bytes.min(2048) + LINE / 2).step_by(LINE) {
                prefetch(from.wrapping_add(offset));
                prefetch(to.wrapping_add(offset));
            }
        }
        // SAFETY: the caller's.
        unsafe { run(simd, ends.shifted(shift), bytes) }
    });
}

/// Both sides are contiguous for `bytes` at a time.
#[inline(always)]
unsafe fn runs<S: Simd>(simd: S, ends: Ends, planes: Move, outer: Move, bytes: usize) {
    for plane in 0..planes.len {
        for i in 0..outer.len {
            // SAFETY: the caller's.
            unsafe { run(simd, ends.along(planes, plane).along(outer, i), bytes) }
        }
    }
}

#[inline(always)]
unsafe fn run<S: Simd>(simd: S, Ends { to, from }: Ends, bytes: usize) {
    let width = S::u8s::LEN;
    // SAFETY: the caller's. The last vector overlaps its neighbour to stay inside the run.
    unsafe {
        if bytes < width {
            return store_start::<S, S::f32s>(to, load_start(simd, from, bytes), bytes);
        }
        for vector in 0..bytes.div_ceil(width) {
            let offset = (vector * width).min(bytes - width);
            store::<S, S::f32s>(to.add(offset), load(simd, from.add(offset)));
        }
    }
}

/// Each element of the source fills a contiguous run of `len` elements.
#[inline(always)]
unsafe fn spread<S: Simd, T: Real>(simd: S, ends: Ends, planes: Move, outer: Move, len: usize) {
    for plane in 0..planes.len {
        for i in 0..outer.len {
            let Ends { to, from } = ends.along(planes, plane).along(outer, i);
            // SAFETY: the caller's.
            unsafe {
                let line = T::Line::splat(simd, from.cast::<T>().read_unaligned());
                for start in (0..len).step_by(T::LANES) {
                    store_first::<S, T::Line<S>>(to.cast::<T>().add(start), line, T::LANES.min(len - start));
                }
            }
        }
    }
}

/// The source is contiguous along `outer`, and the destination along `inner`.
#[inline(always)]
unsafe fn transpose<S: Simd, T: Real>(simd: S, ends: Ends, planes: Move, outer: Move, inner: Move) {
    let (n, few, size) = (T::Native::<S>::LEN, T::Least::<S>::LEN, size_of::<T>());
    let unzips = |len| outer.len == len && inner.from == (len * size) as isize && inner.len >= n;
    let zips = |len| inner.len == len && outer.to == (len * size) as isize && outer.len >= n;
    let moves = [planes, outer, inner];
    // SAFETY: the caller's, and each arm has the lengths that its callee needs.
    unsafe {
        match (outer.len, inner.len) {
            (a, b) if a.min(b) >= n => squares::<S, T::Native<S>>(simd, ends, moves, [n, n]),
            _ if unzips(2) => packed::<S, T::Native<S>, 2, false>(simd, ends, planes, inner, outer.to),
            _ if zips(2) => packed::<S, T::Native<S>, 2, true>(simd, ends, planes, outer, inner.from),
            _ if unzips(4) && n > 4 => {
                packed::<S, T::Native<S>, 4, false>(simd, ends, planes, inner, outer.to)
            }
            _ if zips(4) && n > 4 => {
                packed::<S, T::Native<S>, 4, true>(simd, ends, planes, outer, inner.from)
            }
            _ if unzips(8) && n > 8 => {
                packed::<S, T::Native<S>, 8, false>(simd, ends, planes, inner, outer.to)
            }
            _ if zips(8) && n > 8 => {
                packed::<S, T::Native<S>, 8, true>(simd, ends, planes, outer, inner.from)
            }
            (a, b) if a.min(b) >= few => squares::<S, T::Least<S>>(simd, ends, moves, [few, few]),
            (3, 4..) if few == 4 => squares::<S, T::Least<S>>(simd, ends, moves, [3, 4]),
            (4.., 3) if few == 4 => squares::<S, T::Least<S>>(simd, ends, moves, [4, 3]),
            (3, 3) if few == 4 => squares::<S, T::Least<S>>(simd, ends, moves, [3, 3]),
            _ if size == 4 => singly::<4>(ends, planes, outer, inner),
            _ => singly::<8>(ends, planes, outer, inner),
        }
    }
}

/// Transposes in registers, `read` by `written` elements at a time: constants, up to the length of a vector.
/// The last square overlaps its neighbour.
#[inline(always)]
unsafe fn squares<S: Simd, V: SimdFloat<S>>(
    simd: S,
    ends: Ends,
    [planes, outer, inner]: [Move; 3],
    [read, written]: [usize; 2],
) {
    let size = size_of::<V::Element>();
    let outer = (Move { to: outer.to, from: size as isize, len: outer.len }, read);
    let inner = (Move { to: size as isize, from: inner.from, len: inner.len }, written);
    // The innermost loop is the longer.
    let ((slow, tall), (fast, wide)) =
        if outer.0.len < inner.0.len { (outer, inner) } else { (inner, outer) };
    for plane in 0..planes.len {
        for j in 0..slow.len.div_ceil(tall) {
            let strip = ends.along(planes, plane).along(slow, (j * tall).min(slow.len - tall));
            for i in 0..fast.len.div_ceil(wide) {
                let square = strip.along(fast, (i * wide).min(fast.len - wide));
                let mut vectors = [V::splat(simd, Default::default()); 16];
                for (k, vector) in vectors[..written].iter_mut().enumerate() {
                    let to = vector.as_mut_slice().as_mut_ptr().cast::<u8>();
                    // SAFETY: `read` elements follow in this row of the source.
                    unsafe { to.copy_from_nonoverlapping(square.along(inner.0, k).from, read * size) };
                }
                // A riffle is one instruction for each vector, but on AVX2 it is two.
                match size_of::<V::Array>() {
                    32 => shuffles::transpose(&mut vectors, V::LEN, 1),
                    _ => riffle::<S, V, 16, true>(&mut vectors, V::LEN),
                }
                for (k, vector) in vectors[..read].iter().enumerate() {
                    let from = vector.as_slice().as_ptr().cast::<u8>();
                    // SAFETY: `written` elements follow in this row of the destination.
                    unsafe { from.copy_to_nonoverlapping(square.along(outer.0, k).to, written * size) };
                }
            }
        }
    }
}

/// One side is a packed sequence of `N`-tuples; the other has a row, `stride` apart, for each member.
#[inline(always)]
unsafe fn packed<S: Simd, V: SimdBase<S>, const N: usize, const ZIP: bool>(
    simd: S,
    ends: Ends,
    planes: Move,
    tuples: Move,
    stride: isize,
) {
    let width = size_of::<V::Array>() as isize;
    let (to, from) = if ZIP { (width, stride) } else { (stride, width) };
    let members = Move { len: N, to, from };
    for plane in 0..planes.len {
        for i in 0..tuples.len.div_ceil(V::LEN) {
            let ends = ends.along(planes, plane).along(tuples, (i * V::LEN).min(tuples.len - V::LEN));
            let mut vectors = [V::splat(simd, Default::default()); N];
            for (k, vector) in vectors.iter_mut().enumerate() {
                // SAFETY: a vector's worth of tuples follows.
                *vector = unsafe { load(simd, ends.along(members, k).from) };
            }
            riffle::<S, V, N, ZIP>(&mut vectors, N);
            for (k, &vector) in vectors.iter().enumerate() {
                // SAFETY: a vector's worth of tuples follows.
                unsafe { store(ends.along(members, k).to, vector) };
            }
        }
    }
}

/// Riffles the first `n` vectors log₂ n times, which turns rows into tuples; or the inverse.
#[inline(always)]
fn riffle<S: Simd, V: SimdBase<S>, const N: usize, const ZIP: bool>(vectors: &mut [V; N], n: usize) {
    for _ in 0..n.ilog2() {
        let old = *vectors;
        for i in 0..n / 2 {
            if ZIP {
                (vectors[2 * i], vectors[2 * i + 1]) = old[i].interleave(old[i + n / 2]);
            } else {
                (vectors[i], vectors[i + n / 2]) = old[2 * i].deinterleave(old[2 * i + 1]);
            }
        }
    }
}
