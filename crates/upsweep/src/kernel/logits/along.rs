//! The entropy of logits that are contiguous in memory. It shows no prefix.

use fearless_simd::prelude::*;

use super::{Kernels, Masses, Shown, Slope, scale_of};
use crate::algebra::Mass;
use crate::kernel::elementary::{Exp, UNLIFT, gap};
use crate::kernel::lookahead::prefetch;
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, load_padded, splat, store_first};
use crate::kernel::{Along, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// Lines that are read twice: for their largest logit, then from the first-level cache for their sums.
const BLOCK: usize = 128;

/// Independent sums, each of which rounds once for every so many lines.
const SUMS: usize = 4;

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
        vectorized!(simd => for (group, masses) in masses.iter().enumerate() {
            let (mass, from, to) = (masses.get(0), first(&logits, group), first(&out, group));
            let slope = Slope::<T::Line<_>> {
                max: splat(simd, mass.max),
                mean_gap: splat(simd, mass.mean_gap()),
                scale: splat(simd, scale_of(masses.upstream[0][0], mass)),
            };
            for_each_line::<T>(tiles.steps, #[inline(always)] |start, len| {
                prefetch(to.wrapping_add(start + BLOCK * T::LANES / 2).cast());
                // SAFETY: a lane of each tile is contiguous, and has so many steps.
                unsafe { store_first(to.add(start), slope.at(load_padded(simd, from.add(start), len, T::zero())), len) }
            });
        });
    }
}

/// `mass`, with `logits` taken in.
pub fn mass_of<T: Real>(mass: Mass, logits: &[T]) -> Mass {
    // SAFETY: it is a slice.
    unsafe { take_in(mass, logits.as_ptr(), logits.len()) }
}

fn first<T: Real>(tile: &Tile<Along<T, false>>, group: usize) -> *mut T {
    tile.block().address([group, 0, 0, 0, 0, 0]).cast()
}

/// Visits the start and length of each line of so many numbers. The usual call has a constant length.
#[inline(always)]
fn for_each_line<T: Real>(len: usize, mut visit: impl FnMut(usize, usize)) {
    let whole = len - len % T::LANES;
    for start in (0..whole).step_by(T::LANES) {
        visit(start, T::LANES);
    }
    if whole < len {
        visit(whole, len - whole);
    }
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
    macro_rules! load {
        ($start:expr, $len:expr) => {
            // SAFETY: the caller's, for lines that lie within `len`.
            unsafe { load_padded(simd, first.add($start), $len, T::neg_infinity()) }
        };
    }
    let (zero, one): (T::Line<S>, T::Line<S>) = (splat(simd, 0.0), splat(simd, 1.0));

    let mut most: [T::Line<S>; SUMS] = [splat(simd, f64::NEG_INFINITY); SUMS];
    for_each_line::<T>(
        len,
        #[inline(always)]
        |start, len| most = [most[1], most[2], most[3], most[0].max(load!(start, len))],
    );
    let max = most[0].max(most[1]).max(most[2].max(most[3])).reduce_max();

    // The logits that equal the largest are counted apart, so that their ones round nothing else away.
    let (mut ties, mut weights, mut spreads, top) =
        (zero, [zero; SUMS], [zero; SUMS], T::Line::splat(simd, max));
    macro_rules! sum {
        ($gap:expr) => {
            for_each_line::<T>(
                len,
                #[inline(always)]
                |start, len| {
                    prefetch(first.wrapping_add(start + BLOCK * T::LANES).cast());
                    let exp = Exp::falling($gap(top, load!(start, len)));
                    let (is_tie, weight) = (exp.gap.simd_eq(zero), exp.lifted());
                    ties = is_tie.select(ties + one, ties);
                    weights =
                        [weights[1], weights[2], weights[3], is_tie.select(weights[0], weights[0] + weight)];
                    spreads = [spreads[1], spreads[2], spreads[3], weight.mul_add(exp.gap, spreads[0])];
                },
            )
        };
    }
    if max.is_finite() {
        sum!(std::ops::Sub::sub)
    } else {
        sum!(gap)
    }

    let [weight, spread] = [weights, spreads].map(
        #[inline(always)]
        |[a, b, c, d]| ((a + b) + (c + d)).reduce_sum().into() * UNLIFT,
    );
    let rest = (ties.reduce_sum().into() - 1.0).max(0.0) + weight;
    mass.merge(Mass { max: max.into(), rest, spread })
}
