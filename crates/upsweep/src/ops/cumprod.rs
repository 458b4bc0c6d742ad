//! `y[i] = y[i-1] * x[i]` for real numbers, right wherever the result fits its type.
//!
//! The forward pass carries an exponent of its own. The backward pass runs in plain `f64` and
//! watches for trouble; a lane that had any is done again on [`Scaled`] numbers.

use std::marker::PhantomData;

use super::layouts::{choose, in_layout};
use super::{SCRATCH_BUDGET, reset};
use crate::algebra::Scaled;
use crate::error::Result;
use crate::kernel::numbers::{Adjoints, FAINT_ADJOINT, Kernels, Products};
use crate::kernel::{Exponents, Lookahead, Real, Tile, Tiles};
use crate::layout::{Backward, Block, Forward, Operand, Region, Schedule, Scratch, Sweep};
use crate::schedule::{Algebra, Summarize};

pub fn forward<T: Real>(pass: &Forward) -> Result<()> {
    sweep::<T>(&pass.sweep(), None, Schedule::Auto)
}

/// `apart` is where the mantissa and the exponent of each whole product go.
pub fn sweep<T: Real>(sweep: &Sweep, apart: Option<[&Operand; 2]>, schedule: Schedule) -> Result<()> {
    let exclusive = sweep.course.exclusive;
    in_layout!(choose::<T>(sweep, schedule, true), sweep, schedule, Product { exclusive, apart })
}

pub fn backward<T: Real>(pass: &Backward) -> Result<()> {
    let (gradient, mut scratch) =
        (pass.factors_grad.as_ref().expect("a product has a gradient"), Scratch::default());
    let prefixes = match &pass.prefixes {
        Some(_) => {
            let (sweep, schedule) = (&pass.sweep(), Schedule::Auto);
            return in_layout!(choose::<T>(sweep, schedule, true), sweep, schedule, Gradient { pass });
        }
        // Each prefix waits where its gradient will go, unless that would round it.
        None if gradient.dtype() == T::DTYPE => gradient.clone(),
        None if gradient.lanes() * gradient.steps() <= SCRATCH_BUDGET => {
            scratch.like(pass.lead(), gradient.steps(), 1, T::DTYPE)?
        }
        None => {
            let Some(axis) = gradient.outer_axis() else {
                backward_scaled(pass, &Region::FIRST);
                return Ok(());
            };
            let len = gradient.axes()[axis].len;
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

/// Sets `products` to the product of each lane of `factors`.
fn multiply_out<L: Kernels>(products: &mut Vec<Products>, factors: Tile<L>, ahead: &mut Lookahead) {
    reset(products, factors.len(Block::GROUP), Products::ONE);
    L::forward(products, &Tiles::of_factors(factors), false, ahead);
}

struct Product<'a, L> {
    exclusive: bool,
    apart: Option<[&'a Operand<'a>; 2]>,
    layout: PhantomData<L>,
}

impl<L: Kernels> Algebra for Product<'_, L> {
    type Layout = L;
    type Carry = Vec<Products>;

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<L>>) {
        match first {
            Some(first) => multiply_out(carry, first, &mut Lookahead::default()),
            None => reset(carry, groups, Products::ONE),
        }
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        L::forward(carry, tiles, self.exclusive, ahead);
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<L>) {
        for (group, products) in carry.iter().enumerate() {
            (0..last.len(Block::LANE))
                .for_each(|lane| last.block().set(at(group, 0, lane), products.get(lane).to_f64()));
        }
    }

    fn review(&self, carry: &Self::Carry, region: &Region) {
        let Some([mantissas, exponents]) = self.apart.map(|both| both.map(|to| to.block(region))) else {
            return;
        };
        let exponents = Exponents::new(exponents, mantissas.dtype());
        for (group, products) in carry.iter().enumerate() {
            for lane in 0..region.lanes.len {
                mantissas.set(at(group, 0, lane), exponents.take([group, 0, lane], products.get(lane)));
            }
        }
    }
}

impl<L: Kernels> Summarize for Product<'_, L> {
    type Summary = Vec<Products>;

    fn summarize(&self, summary: &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        multiply_out(summary, tiles.factors(), ahead);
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

struct Gradient<'a, L> {
    pass: &'a Backward<'a>,
    layout: PhantomData<L>,
}

impl<L: Kernels> Algebra for Gradient<'_, L> {
    type Layout = L;
    type Carry = Vec<Adjoints>;

    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<L>>) {
        reset(carry, groups, Adjoints::default());
        first.inspect(|&first| L::read(first, carry.iter_mut().map(|adjoints| &mut adjoints.values)));
    }

    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        L::backward(carry, tiles, self.pass.forward.exclusive, ahead);
    }

    fn finish(&self, carry: &mut Self::Carry, last: Tile<L>) {
        L::write(last, carry.iter().map(|adjoints| &adjoints.values));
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

impl<L: Kernels> Summarize for Gradient<'_, L> {
    /// The map `s ↦ scale * s + addend`.
    type Summary = (Vec<Products>, Vec<Adjoints>);

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        reset(addends, tiles.groups, Adjoints::default());
        L::backward(addends, &tiles.inputs(), false, ahead);
        multiply_out(scales, tiles.factors(), ahead);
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
            let mut s = carry.values[0];
            for lane in 0..L::WIDTH {
                starts[group].values[lane] = s;
                let scaled = scales[group].get(lane) * s.into();
                s = scaled.to_f64() + addends[group].values[lane];
                carry.doubts.faint |= u64::from(scaled.mantissa != 0.0 && s.abs() < FAINT_ADJOINT);
            }
            carry.doubts.broken |= u64::from(!s.is_finite());
            carry.values[0] = s;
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
    let Forward { factors, initial, keep, exclusive, .. } = &pass.forward;
    let [Some(x), Some(gradient), keep] =
        [factors, &pass.factors_grad, keep].map(|o| o.as_ref().map(|o| o.lane(lane)))
    else {
        unreachable!("a product has factors and their gradient")
    };
    let steps = pass.forward.steps();
    let get = |block: &Block, step: usize| Scaled::from(block.get(at(0, step, 0)));
    let state = |operand: &Option<Operand>| operand.as_ref().map(|operand| get(&operand.lane(lane), 0));
    let upstream = pass.upstream.as_ref().map(|upstream| (upstream.lane(lane), steps - upstream.steps()));
    let starts = |step: usize| keep.is_some_and(|keep| keep.get(at(0, step, 0)) == 0.0);
    // Takes `y` across a step, and returns the prefix of that step.
    let cross = |y: &mut Scaled, step: usize| {
        let prefix = if starts(step) { Scaled::ONE } else { *y };
        *y = prefix * get(&x, step);
        prefix
    };

    let mut y = state(initial).unwrap_or(Scaled::ONE);
    let mut checkpoints = vec![y];
    for end in (STRETCH..steps).step_by(STRETCH) {
        (end - STRETCH..end).for_each(|step| _ = cross(&mut y, step));
        checkpoints.push(y);
    }

    let mut s = state(&pass.terminal).unwrap_or(Scaled::ZERO);
    let mut prefixes = Vec::with_capacity(steps.min(STRETCH));
    // Until an upstream gradient is met, even an infinite or NaN factor adds nothing.
    let mut used = s.mantissa != 0.0;
    for (stretch, &checkpoint) in checkpoints.iter().enumerate().rev() {
        let range = stretch * STRETCH..steps.min((stretch + 1) * STRETCH);
        prefixes.clear();
        prefixes.extend(range.clone().scan(checkpoint, |y, step| Some(cross(y, step))));
        for (step, &prefix) in range.zip(&prefixes).rev() {
            gradient.set(at(0, step, 0), if used { (prefix * s).to_f64() } else { 0.0 });
            used &= !starts(step);
            s = if used { s * get(&x, step) } else { Scaled::ZERO };
            let counts = |(_, lacking): &&(_, usize)| step >= *lacking && !(*exclusive && starts(step));
            if let Some((upstream, lacking)) = upstream.as_ref().filter(counts) {
                s = s + get(upstream, step - lacking);
                used |= s.mantissa != 0.0;
            }
        }
    }
    if let Some(initial_grad) = &pass.initial_grad {
        initial_grad.lane(lane).set(at(0, 0, 0), s.to_f64());
    }
}
