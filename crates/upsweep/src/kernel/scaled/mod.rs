//! Products of matrices with a power of two taken out of each.
//!
//! The plain kernel tries a stretch of steps, and a second loop rescales the products that stayed in range.
//! A power of two changes no rounding, so where a stretch ends changes no result.

mod shift;
mod tiny;

use std::marker::PhantomData;

use fearless_simd::prelude::*;
pub use shift::rescale;
use shift::{halves, shift, shift_with};
pub use tiny::is_tiny;

use super::complex::{Conjugate, swapped};
use super::exponents::{exponent_of, rounding};
use super::gemm::{Product, Rows};
use super::lookahead::prefetch;
use super::simd::vectorized;
use super::vector::Real;
use super::{Lookahead, Packed, Tile, Tiles};
use crate::algebra::DType;
use crate::layout::{Block, Buffer, LINE};

/// Bytes of the products of one stretch. They stay in the first-level cache.
const STRETCH_BYTES: usize = 16 << 10;

type Matrices<'a, T> = Tile<'a, Packed<T>>;

/// A group and a step.
type Place = [usize; 2];

/// How a pass multiplies.
#[derive(Clone, Copy)]
pub struct Rescaling<T> {
    /// Rows, columns and parts of a state.
    shape: [usize; 3],
    /// Whether the tiles hold transposes.
    transposed: bool,
    exclusive: bool,
    rounding: i64,
    real: PhantomData<T>,
}

/// The running products of some lanes.
#[derive(Default)]
pub struct Running {
    mantissas: Buffer,
    /// `None` once a product is zero or not finite, as it then stays.
    pub exponents: Vec<Option<i64>>,
    /// No step has been taken from the identity.
    fresh: bool,
    /// How many steps are tried next.
    stretch: usize,
    trial: Buffer,
    /// Room for a factor.
    spare: Buffer,
}

impl<T: Real> Rescaling<T> {
    /// A stretch starts from a mantissa times 2 to this power, and ends before a product falls under 1. So small
    /// entries underflow no sooner than in a mantissa. The product of two such matrices cannot overflow.
    const BOOST: i64 = T::MAX_EXP as i64 / 2 - 12;

    /// The mantissas will be stored as `dtype`.
    pub fn new(shape: [usize; 3], transposed: bool, exclusive: bool, dtype: DType) -> Self {
        Self { shape, transposed, exclusive, rounding: rounding(dtype), real: PhantomData }
    }

    pub fn mantissas<'a>(&self, running: &'a mut Running) -> Matrices<'a, T> {
        Tile::matrices(&mut running.mantissas, running.exponents.len(), self.shape)
    }

    pub fn start(&self, running: &mut Running, groups: usize, first: Option<Matrices<T>>) {
        running.exponents.clear();
        running.exponents.resize(groups, Some(1));
        running.fresh = first.is_none();
        let states = Tile::matrices(&mut running.mantissas, groups, self.shape);
        let Some(first) = first else { return states.fill_diagonal(T::from_f64(0.5)) };
        for (group, exponent) in running.exponents.iter_mut().enumerate() {
            *exponent = self.normalize((states, [group, 0]), (first, [group, 0]), 0);
        }
    }

    pub fn sweep(&self, running: &mut Running, tiles: &Tiles<Packed<T>>) {
        let Running { mantissas, exponents, fresh, stretch, trial, spare } = running;
        let (states, factors) = (Tile::matrices(mantissas, exponents.len(), self.shape), tiles.factors());
        let (longest, [_, size, parts]) =
            ((STRETCH_BYTES / (states.entries() * size_of::<T>())).max(4), self.shape);
        let (trial, factor) =
            (Tile::sequence(trial, longest + 1, self.shape), Tile::sequence(spare, 1, [size, size, parts]));

        for (group, exponent) in exponents.iter_mut().enumerate() {
            let (own, mut step) = ((states, [group, 0]), 0);
            while step < tiles.steps {
                // A product by the identity is a copy, so that an infinity meets no zero.
                let (at, copies) = ([group, step], *fresh && step == 0);
                let mut start = exponent.map(|exponent| exponent - Self::BOOST);
                shift((trial, [0, 0]), own, start.map_or(0, |_| Self::BOOST));
                let (kept, mut last) = if is_tiny(self.shape) {
                    (self.cross_tiny(trial, &mut start, tiles, at), (trial, [0, 0]))
                } else {
                    let len = (*stretch).clamp(1, longest).min(tiles.steps - step);
                    self.multiply(
                        trial,
                        factors.narrow(Block::GROUP, group..group + 1).narrow(Block::STEP, step..step + len),
                    );
                    let kept = vectorized!(simd => self.keep(simd, trial, len, start, tiles, at));
                    *stretch = if kept < len { kept } else { (*stretch).max(len + len / 4 + 1) };
                    (kept, (trial, [0, kept]))
                };

                // A step that leaves the range by itself is taken with its factor rescaled too.
                if kept == 0 && copies {
                    (last, start) = ((factors, at), Some(0));
                } else if kept == 0 {
                    let taken = self.normalize((factor, [0, 0]), (factors, at), Self::BOOST);
                    self.multiply(trial, factor);
                    (last.1, start) = ([0, 1], start.map(|start| start + taken.unwrap_or(0)));
                }
                if kept == 0 && self.exclusive {
                    show(tiles, at, own, *exponent);
                }
                *exponent = self.normalize(own, last, 0).zip(start).map(|(taken, start)| taken + start);
                if kept == 0 && !self.exclusive {
                    show(tiles, at, own, *exponent);
                }
                step += kept.max(1);
            }
        }
        *fresh = false;
    }

    /// Fills `trial` with the product of its first matrix and each prefix of `factors`.
    fn multiply(&self, trial: Matrices<T>, factors: Matrices<T>) {
        let len = factors.len(Block::STEP);
        let (earlier, later) = (trial.narrow(Block::STEP, 0..len), trial.narrow(Block::STEP, 1..len + 1));
        let (left, right) = if self.transposed { (factors, earlier) } else { (earlier, factors) };
        let [out, right] = [later, right].map(|tile| Rows::<T>::of(*tile.block()).expect("rows are packed"));
        Product { out, left: *left.block(), right, addend: None, conjugate: Conjugate::Neither }
            .run(&mut Lookahead::default());
    }

    /// Shows the steps of a trial until a product is out of range. Returns how many those are.
    /// Meanwhile it asks for the memory of the next trial.
    #[inline(always)]
    fn keep<S: Simd>(
        &self,
        simd: S,
        trial: Matrices<T>,
        len: usize,
        start: Option<i64>,
        tiles: &Tiles<Packed<T>>,
        [group, step]: Place,
    ) -> usize {
        let mut before = start.map_or(0, |_| Self::BOOST);
        // What is not finite stays so. A whole product then needs only one entry of each that is large enough.
        let may_skim = tiles.states.is_none() && largest(simd, (trial, [0, len])).is_finite();
        for index in 0..len {
            for tile in [tiles.factors, tiles.states].into_iter().flatten() {
                let (first, stride) = (
                    tile.block().address([group, step + index, 0, 0, 0, 0]),
                    tile.block().axes()[Block::STEP].stride,
                );
                let later = first.wrapping_offset(stride.wrapping_mul(len as isize));
                (0..tile.entries() * size_of::<T>())
                    .step_by(LINE)
                    .for_each(|offset| prefetch(later.wrapping_add(offset)));
            }
            if may_skim && trial.load_line(simd, [0, index + 1], 0).abs().simd_ge(T::one()).any_true() {
                continue;
            }
            let top = largest(simd, (trial, [0, index + 1]));
            if start.is_some() && !(1.0..f64::MAX).contains(&top) {
                return index;
            }
            if let Some((out, exponents)) = tiles.states.zip(tiles.exponents) {
                let after =
                    if start.is_some() { self.exponent(simd, (trial, [0, index + 1]), top) } else { 0 };
                let (shown, taken) = if self.exclusive { (index, before) } else { (index + 1, after) };
                shift_with(simd, (out, [group, step + index]), (trial, [0, shown]), -taken);
                exponents.set([group, step + index, 0], start.map_or(0, |start| start + taken));
                before = after;
            }
        }
        len
    }

    /// Leaves a mantissa times `2^boost` in `to`. Returns the exponent that was taken out, if there is one.
    fn normalize(&self, to: (Matrices<T>, Place), from: (Matrices<T>, Place), boost: i64) -> Option<i64> {
        let taken = vectorized!(simd => {
            let top = largest(simd, from);
            if top > 0.0 && top.is_finite() { Some(self.exponent(simd, from, top) - boost) } else { None }
        });
        shift(to, from, -taken.unwrap_or(0));
        taken
    }

    /// That of a matrix whose largest part is `top`, which is finite and not zero.
    #[inline(always)]
    fn exponent<S: Simd>(&self, simd: S, (tile, at): (Matrices<T>, Place), top: f64) -> i64 {
        let exponent = exponent_of(top, self.rounding);
        if self.shape[2] == 1 {
            return exponent;
        }
        // The modulus of an entry may reach 1 though its parts do not.
        let ([half, rest], mut most) =
            (halves::<T>(-exponent).map(T::from_f64), T::Line::splat(simd, T::zero()));
        for offset in offsets(tile) {
            let parts = tile.load_line(simd, at, offset) * half * rest;
            most = most.max(parts * parts + swapped(parts * parts));
        }
        exponent + i64::from(most.simd_ge(T::one()).any_true())
    }
}

fn show<T: Real>(tiles: &Tiles<Packed<T>>, at: Place, state: (Matrices<T>, Place), exponent: Option<i64>) {
    if let Some((out, exponents)) = tiles.states.zip(tiles.exponents) {
        shift((out, at), state, 0);
        exponents.set([at[0], at[1], 0], exponent.unwrap_or(0));
    }
}

/// Where each line of a matrix starts. The last overlaps the one before, if there is one.
#[inline(always)]
fn offsets<T: Real>(tile: Matrices<T>) -> impl Iterator<Item = usize> {
    let last = tile.entries().saturating_sub(T::LANES);
    (0..tile.entries()).step_by(T::LANES).map(move |offset| offset.min(last))
}

/// The largest magnitude of a part of an entry, or NaN if any is not finite.
#[inline(always)]
fn largest<S: Simd, T: Real>(simd: S, (tile, at): (Matrices<T>, Place)) -> f64 {
    let (mut most, mut poison) = (T::Line::splat(simd, T::zero()), T::Line::splat(simd, T::zero()));
    for offset in offsets(tile) {
        let sizes = tile.load_line(simd, at, offset).abs();
        (most, poison) = (most.max(sizes), sizes.mul_add(T::zero(), poison));
    }
    if poison.is_nan().any_true() { f64::NAN } else { most.reduce_max().into() }
}
