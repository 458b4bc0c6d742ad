//! Products as a mantissa and a power of two.
//!
//! Each mantissa is the one before it times its factor, times the power of two that the step took out.
//! So the mantissas are the plain products of rescaled factors, and have the backward pass of those.

use super::{cumprod, matmul};
use crate::algebra::DType;
use crate::error::Result;
use crate::kernel::scaled::{Rescaling, Running, rescale};
use crate::kernel::{Exponents, Lookahead, Packed, Real, Tile, Tiles};
use crate::layout::{Backward, Buffer, Job, Operand, Region, Role, Schedule, Scratch};
use crate::schedule::{self, Algebra, Plan, pool};

/// Real numbers in a tile that is rescaled.
const TILE_ENTRIES: usize = 4096;

pub fn forward<T: Real>(job: &Job, schedule: Schedule) -> Result<()> {
    let (mut sweep, exponents) = (job.forward().sweep(), job[Role::Exponents].clone());
    let factors = job[Role::Factors].as_ref().expect("a product has factors");
    let (stepwise, last) = if job.reduces { (None, exponents) } else { (exponents, None) };
    sweep.legs[0].exponents = stepwise.map(|exponents| (exponents, factors.dtype()));
    let shape @ [rows, ..] = sweep.state();
    if shape == [1; 3] && !job.reduces {
        return cumprod::sweep::<T>(&sweep, schedule);
    }

    let tiny = factors.by_columns().filter(|_| matmul::is_tiny::<T>(factors, rows));
    if tiny == Some(true) {
        sweep.operands().for_each(Operand::transpose);
    }
    schedule::in_order(
        &Matrices { kernel: Rescaling::<T>::new(shape, tiny, job.exclusive, factors.dtype()), last },
        &sweep,
    )
}

struct Matrices<'a, T> {
    kernel: Rescaling<T>,
    /// Where the exponent of a whole product goes.
    last: Option<Operand<'a>>,
}

impl<T: Real> Algebra for Matrices<'_, T> {
    type Layout = Packed<T>;
    type Carry = Running;

    fn start(&self, carry: &mut Running, groups: usize, first: Option<Tile<Packed<T>>>) {
        self.kernel.start(carry, groups, first);
    }

    fn sweep(&self, carry: &mut Running, tiles: &Tiles<Packed<T>>, _: &mut Lookahead) {
        self.kernel.sweep(carry, tiles);
    }

    fn finish(&self, carry: &mut Running, last: Tile<Packed<T>>) {
        last.fill(Some(&self.kernel.mantissas(carry)));
    }

    fn review(&self, carry: &Running, at: &Region) {
        let Some(last) = self.last.as_ref().map(|last| Exponents::new(last.block(at), T::DTYPE)) else {
            return;
        };
        for (group, exponent) in carry.exponents.iter().enumerate() {
            last.set([group, 0, 0], exponent.unwrap_or(0));
        }
    }
}

pub fn backward<T: Real>(
    job: &Job,
    schedule: Schedule,
    plain: &dyn Fn(&Backward) -> Result<()>,
) -> Result<()> {
    let [mut a, mut b, mut c, mut d, mut e]: [Scratch; 5] = Default::default();
    let (mut pass, lead): (Backward, _) = (job.backward(), job.lead());
    let (factors, steps) = (job[Role::Factors].as_ref().expect("a product has factors"), lead.steps());
    let dtype = factors.dtype().working();

    // An empty chain has one mantissa all the same: that of its start.
    let (empty, mut each) = (steps == 0, Job::new(steps == 0, job.exclusive));
    (each[Role::Factors], each[Role::Initial]) = (Some(factors.clone()), job[Role::Initial].clone());
    let (mantissas, exponents) = match (job[Role::Output].clone(), job[Role::Exponents].clone()) {
        (Some(mantissas), Some(exponents)) => (mantissas, exponents),
        _ => {
            let mantissas = a.like(lead, steps.max(1), job.state().0, dtype)?;
            let exponents = b.numbers(lead, steps.max(1), DType::Int64)?;
            (each[Role::Output], each[Role::Exponents]) = (Some(mantissas.clone()), Some(exponents.clone()));
            forward::<T>(&each, schedule)?;
            (mantissas, exponents)
        }
    };

    // The first exponent that is shown belongs to the start, or else to the first factor.
    let (shows_start, last) = (job.exclusive || empty, steps.saturating_sub(1));
    let rescale_steps = |to: &Operand, from: &Operand| {
        let rest = if shows_start { 0..last } else { 1..steps };
        let (before, after) = (exponents.during(0..last), exponents.during(1..last + 1));
        rescale_all::<T>(&to.during(rest.clone()), &from.during(rest), Some(&before), &after)?;
        // That leaves the first factor, or else the last, which no result has met.
        let (odd, before) = if shows_start { (last..steps, Some(&exponents)) } else { (0..1, None) };
        rescale_all::<T>(&to.during(odd.clone()), &from.during(odd), before, &exponents)
    };
    let rescaled = c.spread(lead, steps, factors)?;
    rescale_steps(&rescaled, factors)?;
    pass.forward.factors = Some(rescaled);
    pass.prefixes = Some(mantissas.during(0..if shows_start { steps } else { last }));
    let initial_grad = pass.initial_grad.clone().filter(|_| shows_start);
    if shows_start {
        pass.forward.initial = Some(mantissas.during(0..1));
    }
    if let Some(gradient) = &initial_grad {
        pass.initial_grad = Some(d.spread(lead, 1, gradient)?);
    }
    // Half precision is rounded once, after it is rescaled.
    let factors_grad = pass.factors_grad.clone().expect("a product has a gradient");
    if factors_grad.dtype() != dtype {
        pass.factors_grad = Some(e.spread(lead, steps, &factors_grad)?);
    }

    plain(&pass)?;
    if let Some((to, from)) = initial_grad.zip(pass.initial_grad) {
        rescale_all::<T>(&to, &from, None, &exponents)?;
    }
    pass.factors_grad.iter().try_for_each(|gradient| rescale_steps(&factors_grad, gradient))
}

/// [`rescale`] on whole operands. The exponents may have more steps.
fn rescale_all<T: Real>(
    to: &Operand,
    from: &Operand,
    before: Option<&Operand>,
    after: &Operand,
) -> Result<()> {
    let (mut to, mut from) = (to.clone(), from.clone());
    if from.by_columns() == Some(true) {
        [&mut to, &mut from].into_iter().for_each(Operand::transpose);
    }
    let (steps, room) = (to.steps(), (TILE_ENTRIES / to.entries()).max(1));
    let window = if to.inner_axis().is_some() { room.isqrt() } else { room.min(steps).max(1) };
    let threads = pool::threads_for(to.lanes().saturating_mul(steps) * (2 + to.entries() / 4));
    let (plan, windows) = (Plan::of_lanes(&to, room / window, 1), steps.div_ceil(window));
    pool::share(threads, plan.tasks * windows, &|tickets| {
        let [mut a, mut b]: [Buffer; 2] = Default::default();
        for (task, start) in tickets.map(|ticket| (ticket / windows, ticket % windows * window)) {
            let at = plan.region(&to, task).during(start..steps.min(start + window));
            let (target, source) = (to.block(&at), Tile::gather(&from.block(&at), &mut a));
            let tile = Tile::room_for(&target, &mut b);
            rescale::<T>(
                tile,
                source,
                before.map(|before| Exponents::new(before.block(&at), T::DTYPE)),
                Exponents::new(after.block(&at), T::DTYPE),
            );
            tile.scatter(&target);
        }
        Ok(())
    })
}
