//! The entropy of logits that are contiguous in memory. It shows no prefix.

use fearless_simd::prelude::*;

use super::{Kernels, Masses, SUMMED, Shown, Slope, Sums, scales};
use crate::algebra::Mass;
use crate::kernel::elementary::UNLIFT;
use crate::kernel::lookahead::prefetch;
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Piece, Real, in_pieces, load_padded, splat, store_first};
use crate::kernel::{Along, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// Lines that are read twice: for their largest logit, then from the first-level cache for their sums.
const BLOCK: usize = 128;

impl<T: Real> Kernels for Along<T, false> {
    fn sweep(masses: &mut [Masses], tiles: &Tiles<Self>, _: Shown, _: bool, _: &mut Lookahead) {
        let logits = tiles.addends.expect("there are logits");
        for (group, masses) in masses.iter_mut().enumerate() {
            // SAFETY: a lane of the tile is contiguous.
            masses.set(0, unsafe { take_in(masses.get(0), first(&logits, group), tiles.steps) });
        }
    }

    fn entropies(masses: &[Masses], to: &Tile<Self>) {
        for (group, masses) in masses.iter().enumerate() {
            to.block().set([group, 0, 0, 0, 0, 0], masses.get(0).entropy());
        }
    }

    fn gradients(masses: &[Masses], tiles: &Tiles<Self>, _: &mut Lookahead) {
        let (logits, out) = tiles.prefixes.zip(tiles.gradients).expect("a gradient has both");
        assert!(logits.len(Block::STEP) == tiles.steps && out.len(Block::STEP) == tiles.steps);
        for (group, masses) in masses.iter().enumerate() {
            let (mass, ends) = (masses.get(0), (first(&out, group), first(&logits, group)));
            // SAFETY: a lane of each tile is contiguous, and has so many steps.
            vectorized!(simd => unsafe {
                let scale = scales(masses.upstream.halves(simd)[0], masses.rest.halves(simd)[0])[0];
                if scale != 0.0 && (scale + mass.max).is_finite() {
                    write_slopes::<_, T, true>(simd, mass, scale, ends, tiles.steps);
                } else {
                    write_slopes::<_, T, false>(simd, mass, scale, ends, tiles.steps);
                }
            });
        }
    }
}

#[inline(always)]
unsafe fn write_slopes<S: Simd, T: Real, const PLAIN: bool>(
    simd: S,
    mass: Mass,
    scale: f64,
    (to, from): (*mut T, *mut T),
    len: usize,
) {
    let slope = Slope::<T::Line<S>> {
        max: splat(simd, mass.max),
        mean_gap: splat(simd, mass.mean_gap()),
        scale: splat(simd, scale),
    };
    in_pieces(
        len,
        T::LANES,
        #[inline(always)]
        |Piece { first: start, len }| {
            prefetch(to.wrapping_add(start + BLOCK * T::LANES / 2).cast());
            // SAFETY: the caller's: `len` numbers lie at both.
            unsafe {
                store_first(
                    to.add(start),
                    slope.at::<S, PLAIN>(load_padded(simd, from.add(start), len, T::zero())),
                    len,
                )
            }
        },
    );
}

/// `mass`, with `logits` taken in.
pub fn mass_of<T: Real>(mass: Mass, logits: &[T]) -> Mass {
    // SAFETY: it is a slice.
    unsafe { take_in(mass, logits.as_ptr(), logits.len()) }
}

fn first<T: Real>(tile: &Tile<Along<T, false>>, group: usize) -> *mut T {
    tile.block().address([group, 0, 0, 0, 0, 0]).cast()
}

/// # Safety
///
/// `len` logits must be readable at `first`, at any alignment.
unsafe fn take_in<T: Real>(mass: Mass, first: *const T, len: usize) -> Mass {
    (0..len).step_by(BLOCK * T::LANES).fold(mass, |mass, start| {
        let len = (len - start).min(BLOCK * T::LANES);
        // SAFETY: the caller's.
        vectorized!(simd => unsafe { take_in_block(simd, mass, first.add(start), len) })
    })
}

#[inline(always)]
unsafe fn take_in_block<S: Simd, T: Real>(simd: S, mass: Mass, first: *const T, len: usize) -> Mass {
    let mut most: [T::Line<S>; 2] = [splat(simd, f64::NEG_INFINITY); 2];
    in_pieces(
        len,
        T::LANES,
        #[inline(always)]
        |Piece { first: start, len }| {
            // SAFETY: the caller's.
            let logits = unsafe { load_padded(simd, first.add(start), len, T::neg_infinity()) };
            most = [most[1], most[0].max(logits)];
        },
    );
    let max = most[0].max(most[1]).reduce_max().into();
    // SAFETY: the caller's.
    unsafe {
        // Usually no logit passes the earlier ones, and so there is nothing to rescale or to set apart.
        if max <= mass.max && mass.max.is_finite() {
            let [_, rest, spread] = sums::<S, T, false>(simd, mass.max, first, len);
            return Mass { max: mass.max, rest: mass.rest + rest, spread: mass.spread + spread };
        }
        let [ties, rest, spread] = sums::<S, T, true>(simd, max, first, len);
        mass.merge(Mass { max, rest: (ties - 1.0).max(0.0) + rest, spread })
    }
}

/// The totals of [`Sums`]: ties, weights and spreads.
#[inline(always)]
unsafe fn sums<S: Simd, T: Real, const OWN: bool>(
    simd: S,
    max: f64,
    first: *const T,
    len: usize,
) -> [f64; 3] {
    let max: T::Line<S> = splat(simd, max);
    let mut totals = Sums::new(simd);
    for part in (0..len).step_by(SUMMED * T::LANES) {
        let (mut sums, first) = (Sums::new(simd), first.wrapping_add(part));
        in_pieces(
            (len - part).min(SUMMED * T::LANES),
            T::LANES,
            #[inline(always)]
            |Piece { first: start, len }| {
                prefetch(first.wrapping_add(start + BLOCK * T::LANES).cast());
                // SAFETY: the caller's.
                let logits = unsafe { load_padded(simd, first.add(start), len, T::neg_infinity()) };
                sums.include::<S, OWN>(max, logits);
            },
        );
        totals = totals.plus(sums);
    }
    let Sums { ties, weights, spreads } = totals;
    [ties.reduce_sum().into(), weights.reduce_sum().into() * UNLIFT, spreads.reduce_sum().into() * UNLIFT]
}
