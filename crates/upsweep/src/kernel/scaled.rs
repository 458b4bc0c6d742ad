//! Products of matrices with a power of two taken out of each.
//!
//! The plain kernels try a stretch of steps, and a second loop rescales the products that stayed in range.
//! A power of two changes no rounding, so where a stretch ends changes no result.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::complex::Conjugate;
use super::exponents::{exponent_of, rounding};
use super::gemm::{Product, Rows};
use super::simd::vectorized;
use super::vector::{Real, splat};
use super::{Exponents, Lookahead, Packed, Tile, Tiles, packed};
use crate::algebra::{DType, power_of_two};
use crate::layout::{Block, Buffer};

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
    /// Whether the kernel for tiny matrices serves, and if so whether they lie by columns.
    tiny: Option<bool>,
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
    /// Room for a state, and for a factor.
    spare: [Buffer; 2],
}

impl<T: Real> Rescaling<T> {
    /// A stretch starts from a mantissa times 2 to this power, and ends before a product falls under 1. So small
    /// entries underflow no sooner than in a mantissa. The product of two such matrices cannot overflow.
    const BOOST: i64 = T::MAX_EXP as i64 / 2 - 12;

    /// The mantissas will be stored as `dtype`.
    pub fn new(shape: [usize; 3], tiny: Option<bool>, exclusive: bool, dtype: DType) -> Self {
        Self { shape, tiny, exclusive, rounding: rounding(dtype), real: PhantomData }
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
        let Running { mantissas, exponents, fresh, stretch, trial, spare: [state, factor] } = running;
        let (states, factors) = (Tile::matrices(mantissas, exponents.len(), self.shape), tiles.factors());
        let longest = (STRETCH_BYTES / (states.entries() * size_of::<T>())).max(4);
        let trial = Tile::sequence(trial, longest + 1, self.shape);
        let (state, [_, size, parts]) = (Tile::sequence(state, 1, self.shape), self.shape);
        let factor = Tile::sequence(factor, 1, [size, size, parts]);

        for (group, exponent) in exponents.iter_mut().enumerate() {
            let (own, factors, mut step) =
                ((states, [group, 0]), factors.narrow(Block::GROUP, group..group + 1), 0);
            while step < tiles.steps {
                let copies = *fresh && step == 0;
                let len = if copies { 0 } else { (*stretch).clamp(1, longest).min(tiles.steps - step) };
                shift((trial, [0, 0]), own, Self::BOOST);
                self.multiply(trial, factors.narrow(Block::STEP, step..step + len), state);
                let start = exponent.map(|exponent| exponent - Self::BOOST);
                let kept = vectorized!(simd => self.keep(simd, trial, len, start, tiles, [group, step]));
                if !copies {
                    *stretch = if kept < len { kept } else { (*stretch).max(len + len / 4 + 1) };
                }

                // A step that leaves the range by itself is taken with its factor rescaled too.
                let (mut last, mut start) = ((trial, [0, kept]), start);
                if copies {
                    (last, start) = ((factors, [0, 0]), Some(0));
                } else if kept == 0 {
                    let taken = self.normalize((factor, [0, 0]), (factors, [0, step]), Self::BOOST);
                    self.multiply(trial, factor, state);
                    (last.1, start) = ([0, 1], start.map(|start| start + taken.unwrap_or(0)));
                }
                if kept == 0 && self.exclusive {
                    show(tiles, [group, step], own, *exponent);
                }
                *exponent = self.normalize(own, last, 0).zip(start).map(|(taken, start)| taken + start);
                if kept == 0 && !self.exclusive {
                    show(tiles, [group, step], own, *exponent);
                }
                step += kept.max(1);
            }
        }
        *fresh = false;
    }

    /// Fills `trial` with the product of its first matrix and each prefix of `factors`.
    fn multiply(&self, trial: Matrices<T>, factors: Matrices<T>, state: Matrices<T>) {
        let len = factors.len(Block::STEP);
        let (earlier, later) = (trial.narrow(Block::STEP, 0..len), trial.narrow(Block::STEP, 1..len + 1));
        if let Some(by_columns) = self.tiny {
            shift((state, [0, 0]), (trial, [0, 0]), 0);
            let tiles = Tiles { states: Some(later), ..Tiles::of_factors(factors) };
            return packed::forward(&state, &tiles, by_columns, false, false);
        }
        let [out, right] =
            [later, factors].map(|tile| Rows::<T>::of(*tile.block()).expect("rows are packed"));
        Product { out, left: *earlier.block(), right, addend: None, conjugate: Conjugate::Neither }
            .run(&mut Lookahead::default());
    }

    /// Shows the steps of a trial until a product is out of range. Returns how many those are.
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
        for index in 0..len {
            let top = largest(simd, (trial, [0, index + 1]));
            if start.is_some() && !(1.0..f64::MAX).contains(&top) {
                return index;
            }
            if let Some((out, exponents)) = tiles.states.zip(tiles.exponents) {
                let after = start.map_or(0, |_| self.exponent((trial, [0, index + 1]), top));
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
        let top = vectorized!(simd => largest(simd, from));
        let taken = (top > 0.0 && top.is_finite()).then(|| self.exponent(from, top) - boost);
        shift(to, from, -taken.unwrap_or(0));
        taken
    }

    /// That of a matrix whose largest part is `top`, which is finite and not zero.
    #[inline(always)]
    fn exponent(&self, (tile, [group, step]): (Matrices<T>, Place), top: f64) -> i64 {
        let exponent = exponent_of(top, self.rounding);
        if self.shape[2] == 1 {
            return exponent;
        }
        let (half, mut most) = (power_of_two(-exponent / 2), 0.0_f64);
        let rest = power_of_two(-exponent - -exponent / 2);
        for row in 0..tile.len(Block::ROW) {
            for col in 0..tile.len(Block::COL) {
                let [re, im] =
                    [0, 1].map(|part| tile.block().get([group, step, row, col, part, 0]) * half * rest);
                most = most.max(re * re + im * im);
            }
        }
        exponent + exponent_of(most.sqrt(), self.rounding)
    }
}

fn show<T: Real>(tiles: &Tiles<Packed<T>>, at: Place, state: (Matrices<T>, Place), exponent: Option<i64>) {
    if let Some((out, exponents)) = tiles.states.zip(tiles.exponents) {
        shift((out, at), state, 0);
        exponents.set([at[0], at[1], 0], exponent.unwrap_or(0));
    }
}

/// The largest magnitude of a part of an entry, or NaN if there is one.
#[inline(always)]
fn largest<S: Simd, T: Real>(simd: S, (tile, at): (Matrices<T>, Place)) -> f64 {
    // Magnitudes are ordered as their bits are, with NaN at the top.
    let mut most = tile.load_line(simd, at, 0).abs().to_bits();
    for offset in (T::LANES..tile.entries()).step_by(T::LANES) {
        most = most.max(tile.load_line(simd, at, offset).abs().to_bits());
    }
    T::Line::<S>::from_bits(SimdBase::splat(simd, most.reduce_max()))[0].into()
}

fn shift<T: Real>(to: (Matrices<T>, Place), from: (Matrices<T>, Place), by: i64) {
    vectorized!(simd => shift_with(simd, to, from, by));
}

/// Multiplies a matrix by `2^by`. That takes two factors, since it may not fit the type itself.
#[inline(always)]
fn shift_with<S: Simd, T: Real>(
    simd: S,
    (to, at): (Matrices<T>, Place),
    from: (Matrices<T>, Place),
    by: i64,
) {
    let most = 2 * (i64::from(T::MAX_EXP) - 2);
    let by = by.clamp(-most, most);
    let half: T::Line<S> = splat(simd, power_of_two(by >> 1));
    let rest: T::Line<S> = splat(simd, power_of_two(by - (by >> 1)));
    for offset in (0..to.entries()).step_by(T::LANES) {
        to.store_line(at, offset, from.0.load_line(simd, from.1, offset) * half * rest);
    }
}

/// Multiplies each matrix by 2 to the power of its exponent `before`, or of zero, less that `after`.
pub fn rescale<T: Real>(to: Matrices<T>, from: Matrices<T>, before: Option<Exponents>, after: Exponents) {
    vectorized!(simd => for group in 0..to.len(Block::GROUP) {
        for step in 0..to.len(Block::STEP) {
            let (at, index) = ([group, step], [group, step, 0]);
            let by = before.map_or(0, |before| before.get(index)).saturating_sub(after.get(index));
            shift_with(simd, (to, at), (from, at), by);
        }
    });
}
