//! `y[i] = y[i-1] * x[i]` for real numbers, right wherever the result fits its type.
//!
//! The forward pass carries an exponent of its own. The backward pass runs in plain `f64` and
//! watches for trouble; a lane that had any is done again on [`Scaled`] numbers.

use std::marker::PhantomData;

use super::SCRATCH_BUDGET;
use crate::algebra::Scaled;
use crate::error::Result;
use crate::kernel::numbers::{Adjoints, FAINT_ADJOINT, Kernels, Products};
use crate::kernel::{Across, Along, Lookahead, Real, Tile, Tiles};
use crate::layout::{Backward, Block, Forward, Operand, Region, Scratch, Sweep, TIME};
use crate::schedule::{self, Algebra, Summarize};

/// Shorter lanes are faster side by side, even at the cost of a transposition.
const SHORTEST_RUN: usize = 48;

/// Runs `$algebra`, an expression, in the layout that suits `$sweep`.
macro_rules! in_best_layout {
    ($sweep:expr, $algebra:ident { $field:ident }) => {{
        let sweep: Sweep = $sweep;
        let along = sweep.steps() >= SHORTEST_RUN && sweep.factors().inner_axis().is_none();
        match sweep.factors().axes()[TIME].stride < 0 {
            _ if !along => schedule::chunked(&$algebra::<Across<T>> { $field, layout: PhantomData }, &sweep),
            false => schedule::chunked(&$algebra::<Along<T, false>> { $field, layout: PhantomData }, &sweep),
            true => schedule::chunked(&$algebra::<Along<T, true>> { $field, layout: PhantomData }, &sweep),
        }
    }};
}

pub fn forward<T: Real>(pass: &Forward) -> Result<()> {
    let exclusive = pass.exclusive;
    in_best_layout!(pass.sweep(), Product { exclusive })
}

pub fn backward<T: Real>(pass: &Backward) -> Result<()> {
    let (factors, mut scratch) = (&pass.factors, Scratch::default());
    let prefixes = match &pass.prefixes {
        Some(_) => return in_best_layout!(pass.sweep(), Adjoint { pass }),
        // Each prefix waits where its gradient will go, unless that would round it.
        None if factors.dtype() == T::DTYPE => pass.factors_grad.clone(),
        None if factors.lanes() * factors.steps() <= SCRATCH_BUDGET => {
            scratch.like(factors, factors.steps(), 1, T::DTYPE)?
        }
        None => {
            let Some(axis) = (TIME + 1..factors.axes().len()).find(|&axis| factors.axes()[axis].len > 1)
            else {
                backward_scaled(pass, &Region::FIRST);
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

fn reset<C: Clone>(carry: &mut Vec<C>, groups: usize, value: C) {
    carry.clear();
    carry.resize(groups, value);
}

/// Sets `products` to the product of each lane of `factors`.
fn multiply_out<L: Kernels>(products: &mut Vec<Products>, factors: &Tile<L>, ahead: &mut Lookahead) {
    reset(products, factors.len(Block::GROUP), Products::ONE);
    L::forward(products, factors, None, false, ahead);
}

struct Product<L> {
    exclusive: bool,
    layout: PhantomData<L>,
}

impl<L: Kernels> Algebra for Product<L> {
    type Layout = L;
    type Carry = Vec<Products>;

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<L>>) {
        match first {
            Some(first) => multiply_out(carry, &first, &mut Lookahead::default()),
            None => reset(carry, groups, Products::ONE),
        }
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        L::forward(carry, &tiles.factors, tiles.out.as_ref(), self.exclusive, ahead);
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<L>) {
        for (group, products) in carry.iter().enumerate() {
            (0..L::WIDTH).for_each(|lane| last.block().set(at(group, 0, lane), products.get(lane).to_f64()));
        }
    }
}

impl<L: Kernels> Summarize for Product<L> {
    type Summary = Vec<Products>;

    fn summarize(&self, summary: &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        multiply_out(summary, &tiles.factors, ahead);
    }

    fn apply(&self, summary: &mut Self::Summary, carry: &mut Self::Carry, starts: &mut Self::Carry) -> bool {
        starts.resize(carry.len(), Products::ONE);
        for ((summary, carry), starts) in summary.iter().zip(carry).zip(starts) {
            let mut y = carry.get(0);
            for lane in 0..L::WIDTH {
                starts.set(lane, y);
                y = y * summary.get(lane);
            }
            carry.set(0, y);
        }
        true
    }
}

struct Adjoint<'a, L> {
    pass: &'a Backward<'a>,
    layout: PhantomData<L>,
}

impl<L: Kernels> Algebra for Adjoint<'_, L> {
    type Layout = L;
    type Carry = Vec<Adjoints>;

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<L>>) {
        reset(carry, groups, Adjoints::default());
        if let Some(first) = first {
            L::load(carry, &first);
        }
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        L::backward(carry, tiles, ahead);
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<L>) {
        L::store(carry, &last);
    }

    fn review(&self, carry: &Self::Carry, at: &Region) {
        for (group, adjoints) in carry.iter().enumerate() {
            let mut doubtful = adjoints.doubts.lanes() & ((1 << at.lanes.len) - 1);
            while doubtful != 0 {
                backward_scaled(self.pass, &at.lane(group, doubtful.trailing_zeros() as usize));
                doubtful &= doubtful - 1;
            }
        }
    }
}

impl<L: Kernels> Summarize for Adjoint<'_, L> {
    /// The map `s ↦ scale * s + addend`.
    type Summary = (Vec<Products>, Vec<Adjoints>);

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        reset(addends, tiles.factors.len(Block::GROUP), Adjoints::default());
        L::backward(addends, &Tiles { out: None, ..*tiles }, ahead);
        multiply_out(scales, &tiles.factors, ahead);
    }

    fn apply(
        &self,
        (scales, addends): &mut Self::Summary,
        carry: &mut Self::Carry,
        starts: &mut Self::Carry,
    ) -> bool {
        starts.resize(carry.len(), Adjoints::default());
        for (group, carry) in carry.iter_mut().enumerate() {
            carry.doubts.add(addends[group].doubts.together());
            let mut s = carry.values[0][0];
            for (lane, &addend) in addends[group].values.as_flattened()[..L::WIDTH].iter().enumerate() {
                starts[group].values.as_flattened_mut()[lane] = s;
                let scaled = scales[group].get(lane) * s.into();
                s = scaled.to_f64() + addend;
                carry.doubts.faint |= u64::from(scaled.mantissa != 0.0 && s.abs() < FAINT_ADJOINT);
            }
            carry.doubts.broken |= u64::from(!s.is_finite());
            carry.values[0][0] = s;
        }
        true
    }

    fn absorb(&self, carry: &mut Self::Carry, starts: &mut Self::Carry) {
        for (carry, starts) in carry.iter_mut().zip(starts.drain(..)) {
            carry.doubts.add(starts.doubts.together());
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
