//! `y[i] = y[i-1] * x[i]` for real numbers, right wherever the result fits its type.
//!
//! The forward pass carries an exponent of its own. The backward pass runs in plain `f64` and
//! watches for trouble; a lane that had any is done again on [`Scaled`] numbers.

use std::marker::PhantomData;

use super::SCRATCH_BUDGET;
use crate::algebra::Scaled;
use crate::error::Result;
use crate::kernel::numbers::{self, Adjoints, FAINT, Products};
use crate::kernel::{Real, Tile, Tiles};
use crate::layout::{Backward, Block, Forward, Operand, Region, Scratch, TIME};
use crate::schedule::{self, Algebra};

pub fn forward<T: Real>(forward: &Forward) -> Result<()> {
    schedule::run(&Product::<T> { exclusive: forward.exclusive, real: PhantomData }, &forward.sweep())
}

pub fn backward<T: Real>(pass: &Backward) -> Result<()> {
    let (factors, mut scratch) = (&pass.factors, Scratch::default());
    let prefixes = match &pass.prefixes {
        Some(_) => return schedule::run(&Adjoint::<T> { pass, real: PhantomData }, &pass.sweep()),
        // Each prefix waits where its gradient will go, unless that would round it.
        None if factors.dtype() == T::DTYPE => pass.factors_grad.clone(),
        None if factors.lanes() * factors.steps() <= SCRATCH_BUDGET => {
            scratch.like(factors, factors.steps(), 1, T::DTYPE)?
        }
        None => {
            let Some(axis) = (TIME + 1..factors.axes().len()).find(|&axis| factors.axes()[axis].len > 1)
            else {
                backward_scaled(pass, &factors.locate(0, &[]));
                return Ok(());
            };
            let len = factors.axes()[axis].len;
            backward::<T>(&pass.narrow(axis, 0..len / 2))?;
            return backward::<T>(&pass.narrow(axis, len / 2..len));
        }
    };
    forward::<T>(&pass.recompute(&prefixes))?;
    backward::<T>(&Backward { prefixes: Some(prefixes), ..pass.clone() })
}

/// The index of one lane's number at one step.
fn at(group: usize, step: usize, lane: usize) -> [usize; 6] {
    [group, step, 0, 0, 0, lane]
}

/// Every group and lane of a tile.
fn lanes<T: Real>(tile: &Tile<T>) -> impl Iterator<Item = (usize, usize)> {
    (0..tile.len(Block::GROUP)).flat_map(|group| (0..T::LANES).map(move |lane| (group, lane)))
}

fn reset<C: Clone>(carry: &mut Vec<C>, groups: usize, value: C) {
    carry.clear();
    carry.resize(groups, value);
}

/// Sets `products` to the product of each lane of `factors`.
fn multiply_out<T: Real>(products: &mut Vec<Products>, factors: &Tile<T>) {
    reset(products, factors.len(Block::GROUP), Products::ONE);
    numbers::forward(products, factors, None, false);
}

struct Product<T> {
    exclusive: bool,
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Product<T> {
    type Real = T;
    type Carry = Vec<Products>;
    type Summary = Vec<Products>;

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<T>>) {
        match first {
            Some(first) => multiply_out(carry, &first),
            None => reset(carry, groups, Products::ONE),
        }
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<T>) {
        numbers::forward(carry, &tiles.factors, tiles.out.as_ref(), self.exclusive);
    }

    fn summarize(&self, summary: &mut Self::Summary, tiles: &Tiles<T>) {
        multiply_out(summary, &tiles.factors);
    }

    fn apply(&self, summary: &mut Self::Summary, carry: &mut Self::Carry, starts: &mut Self::Carry) -> bool {
        starts.resize(carry.len(), Products::ONE);
        for ((summary, carry), starts) in summary.iter().zip(carry).zip(starts) {
            let mut y = carry.get(0);
            for lane in 0..T::LANES {
                starts.set(lane, y);
                y = y * summary.get(lane);
            }
            carry.set(0, y);
        }
        true
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<T>) {
        lanes(&last)
            .for_each(|(group, lane)| last.block().set(at(group, 0, lane), carry[group].get(lane).to_f64()));
    }
}

struct Adjoint<'a, T> {
    pass: &'a Backward<'a>,
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Adjoint<'_, T> {
    type Real = T;
    type Carry = Vec<Adjoints>;
    /// The map `s ↦ scale * s + addend`.
    type Summary = (Vec<Products>, Vec<Adjoints>);

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<T>>) {
        reset(carry, groups, Adjoints::default());
        if let Some(first) = first {
            numbers::load_adjoints(carry, &first);
        }
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<T>) {
        numbers::backward(carry, tiles);
    }

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<T>) {
        multiply_out(scales, &tiles.factors);
        reset(addends, scales.len(), Adjoints::default());
        numbers::backward(addends, &Tiles { out: None, ..*tiles });
    }

    fn apply(
        &self,
        (scales, addends): &mut Self::Summary,
        carry: &mut Self::Carry,
        starts: &mut Self::Carry,
    ) -> bool {
        starts.resize(carry.len(), Adjoints::default());
        for (group, carry) in carry.iter_mut().enumerate() {
            carry.add_doubts_of_any_lane(&addends[group]);
            let mut s = carry.values[0][0];
            for (lane, &addend) in addends[group].values.as_flattened()[..T::LANES].iter().enumerate() {
                starts[group].values.as_flattened_mut()[lane] = s;
                let scaled = scales[group].get(lane) * s.into();
                s = scaled.to_f64() + addend;
                carry.faint |= u64::from(scaled.mantissa != 0.0 && s.abs() < FAINT);
            }
            carry.broken |= u64::from(!s.is_finite());
            carry.values[0][0] = s;
        }
        true
    }

    fn absorb(&self, carry: &mut Self::Carry, starts: &mut Self::Carry) {
        carry
            .iter_mut()
            .zip(starts.drain(..))
            .for_each(|(carry, starts)| carry.add_doubts_of_any_lane(&starts));
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<T>) {
        for (group, lane) in lanes(&last) {
            last.block().set(at(group, 0, lane), carry[group].values.as_flattened()[lane]);
        }
    }

    fn review(&self, carry: &Self::Carry, at: &Region) {
        for (group, adjoints) in carry.iter().enumerate() {
            let mut doubtful = adjoints.doubtful() & ((1 << at.lanes.len) - 1);
            while doubtful != 0 {
                backward_scaled(self.pass, &at.lane(group, doubtful.trailing_zeros() as usize));
                doubtful &= doubtful - 1;
            }
        }
    }
}

/// The rescue: one lane's backward pass as the plain loop, on numbers without a range.
/// It finds the prefixes again a stretch at a time, from a checkpoint for each.
#[cold]
fn backward_scaled(pass: &Backward, lane: &Region) {
    const STRETCH: usize = 4096;
    let (x, gradient, steps) = (pass.factors.lane(lane), pass.factors_grad.lane(lane), pass.factors.steps());
    let get = |block: &Block, step: usize| Scaled::from(block.get(at(0, step, 0)));
    let state = |operand: &Option<Operand>| operand.as_ref().map(|operand| get(&operand.lane(lane), 0));
    let upstream = pass.upstream.as_ref().map(|upstream| (upstream.lane(lane), steps - upstream.steps()));

    let mut checkpoints = vec![state(&pass.initial).unwrap_or(Scaled::ONE)];
    for end in (STRETCH..steps).step_by(STRETCH) {
        checkpoints
            .push((end - STRETCH..end).fold(checkpoints[end / STRETCH - 1], |y, step| y * get(&x, step)));
    }

    let mut s = state(&pass.terminal).unwrap_or(Scaled::ZERO);
    let mut prefixes = Vec::with_capacity(steps.min(STRETCH));
    // Until an upstream gradient is met, even an infinite or NaN factor adds nothing.
    let mut used = s.mantissa != 0.0;
    for (stretch, &checkpoint) in checkpoints.iter().enumerate().rev() {
        let range = stretch * STRETCH..steps.min((stretch + 1) * STRETCH);
        prefixes.clear();
        prefixes
            .extend(range.clone().scan(checkpoint, |y, step| Some(std::mem::replace(y, *y * get(&x, step)))));
        for (step, &prefix) in range.zip(&prefixes).rev() {
            gradient.set(at(0, step, 0), if used { (prefix * s).to_f64() } else { 0.0 });
            if used {
                s = s * get(&x, step);
            }
            if let Some((upstream, lacking)) = upstream.as_ref().filter(|(_, lacking)| step >= *lacking) {
                s = s + get(upstream, step - lacking);
                used |= s.mantissa != 0.0;
            }
        }
    }
    if let Some(initial_grad) = &pass.initial_grad {
        initial_grad.lane(lane).set(at(0, 0, 0), s.to_f64());
    }
}
