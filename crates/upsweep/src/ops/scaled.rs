//! Products as a mantissa and a power of two.
//!
//! Each mantissa is the one before it times its factor, times the power of two that the step took out.
//! So the mantissas are the plain products of rescaled factors, and have the backward pass of those.

use std::ops::Range;

use super::cumprod;
use crate::algebra::DType;
use crate::error::Result;
use crate::kernel::scaled::{Rescaling, Running, rescale};
use crate::kernel::{Exponents, Lookahead, Packed, Real, Tile, Tiles};
use crate::layout::{Backward, Buffer, Job, Leg, Operand, Region, Role, Schedule, Scratch, Sweep};
use crate::schedule::{self, Algebra, Plan, pool};

/// Real numbers in a tile that is rescaled.
const TILE_ENTRIES: usize = 16384;

/// Bytes of rescaled factors in a piece of a backward pass, unless that would have fewer steps than the second.
const PIECE_BYTES: usize = 1 << 20;
const FEWEST_STEPS: usize = 256;

pub fn forward<T: Real>(job: &Job, schedule: Schedule) -> Result<()> {
    let (mut sweep, exponents) = (job.forward().sweep(), job[Role::Exponents].clone());
    let (stepwise, last) = if job.reduces { (None, exponents) } else { (exponents, None) };
    sweep.legs[0].exponents = stepwise.map(|exponents| (exponents, factors(job).dtype()));
    multiply::<T>(sweep, last, schedule)
}

fn factors<'a, 'b>(job: &'a Job<'b>) -> &'a Operand<'b> {
    job[Role::Factors].as_ref().expect("a product has factors")
}

fn multiply<T: Real>(mut sweep: Sweep, last: Option<Operand>, schedule: Schedule) -> Result<()> {
    let (shape @ [rows, size, _], factors) =
        (sweep.state(), sweep.legs[0].factors.clone().expect("a product has them"));
    if shape == [1; 3] && sweep.steps() > 0 {
        let mantissas = sweep.last.take();
        return cumprod::sweep::<T>(&sweep, mantissas.as_ref().zip(last.as_ref()).map(Into::into), schedule);
    }
    let transposed = rows == size && factors.by_columns() == Some(true);
    if transposed {
        sweep.operands().for_each(Operand::transpose);
    }
    let kernel = Rescaling::<T>::new(shape, transposed, sweep.course.exclusive, factors.dtype());
    schedule::in_order(&Matrices { kernel, last }, &sweep)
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
    let [mut a, mut b, mut c, mut d, mut e, mut f]: [Scratch; 6] = Default::default();
    let (mut pass, lead): (Backward, _) = (job.backward(), job.lead());
    let (steps, rows, dtype) = (lead.steps(), job.state().0, factors(job).dtype().working());
    // An empty chain has one mantissa all the same: that of its start.
    let shows_start = job.exclusive || steps == 0;
    let shown = if shows_start { steps.max(1) } else { steps - 1 };
    let (prefixes, exponents) = match (job[Role::Output].as_ref(), job[Role::Exponents].clone()) {
        (Some(mantissas), Some(exponents)) if steps > 0 => (mantissas.during(0..shown), exponents),
        _ => {
            // Each waits where a gradient will go, if nothing reads it after that.
            let fits = |place: &&Operand| {
                !shows_start && place.dtype() == dtype && rows <= place.matrix().0 && place.entries() > 1
            };
            let place = pass.factors_grad.as_ref().filter(fits).map(|place| place.during(1..steps).top(rows));
            let prefixes = place.map_or_else(|| a.like(lead, shown, rows, dtype), Ok)?;
            let exponents = b.numbers(lead, steps.max(1), DType::Int64)?;
            find_again::<T>(job, &prefixes, &exponents, schedule)?;
            (prefixes, exponents)
        }
    };

    let initial_grad = pass.initial_grad.clone().filter(|_| shows_start);
    if shows_start {
        pass.forward.initial = Some(prefixes.during(0..1));
        pass.initial_grad = initial_grad.as_ref().map(|gradient| c.spread(lead, 1, gradient)).transpose()?;
    }
    pass.prefixes = Some(prefixes.during(0..shown.min(steps)));

    let step_bytes = lead.lanes().saturating_mul(factors(job).entries() * size_of::<T>());
    let stretch = (PIECE_BYTES / step_bytes.max(1)).max(FEWEST_STEPS);
    let (count, rescaled) =
        (steps.div_ceil(stretch).max(1), d.spread(lead, stretch.min(steps), factors(job))?);
    let adjoints = e.like(lead, (count - 1).min(2), rows, dtype)?;
    for index in (0..count).rev() {
        let range = index * stretch..steps.min((index + 1) * stretch);
        let mut piece = pass.onward(range.clone(), (&adjoints, index));
        let rescaled = rescaled.during(0..range.len());
        let given = piece.forward.factors.replace(rescaled.clone()).expect("a product has factors");
        rescale_steps::<T>(&rescaled, &given, &exponents, range.clone(), shows_start)?;
        // Half precision is rounded once, after it is rescaled.
        let to = piece.factors_grad.clone().expect("a product has a gradient");
        let from = if to.dtype() == dtype { to.clone() } else { f.spread(lead, range.len(), &to)? };
        plain(&Backward { factors_grad: Some(from.clone()), ..piece })?;
        rescale_steps::<T>(&to, &from, &exponents, range, shows_start)?;
    }
    if factors(job).entries() == 1 && job.state() == (1, 1) && shown > 0 {
        mend_zeros(job, &prefixes, plain)?;
    }
    let mut of_start = initial_grad.iter().zip(&pass.initial_grad);
    of_start.try_for_each(|(to, from)| rescale_all::<T>(to, from, None, &exponents))
}

/// From a zero on, no exponent holds the product of the other numbers, which is that zero's gradient. But those
/// mantissas are the plain products, so the plain backward pass finds it.
fn mend_zeros(job: &Job, prefixes: &Operand, plain: &dyn Fn(&Backward) -> Result<()>) -> Result<()> {
    let (mut pass, mut room, x): (Backward, _, _) = (job.backward(), Scratch::default(), factors(job));
    let plan = Plan::of_lanes(job.lead(), 1, 1);
    let get = |operand: &Operand, lane: &Region, step: usize| operand.lane(lane).get([0, step, 0, 0, 0, 0]);
    let lanes = (0..plan.tasks).map(|task| plan.region(job.lead(), task));
    let lanes: Vec<_> = lanes.filter(|lane| get(prefixes, lane, prefixes.steps() - 1) == 0.0).collect();
    let (Some(to), false) = (pass.factors_grad.take(), lanes.is_empty()) else { return Ok(()) };
    let found = room.spread(job.lead(), x.steps(), x)?;
    (pass.prefixes, pass.factors_grad, pass.initial_grad) = (None, Some(found.clone()), None);
    plain(&pass)?;
    for lane in &lanes {
        let factors = x.lane(lane);
        if let Some(step) = (0..x.steps()).find(|&step| factors.get([0, step, 0, 0, 0, 0]) == 0.0) {
            to.lane(lane).set([0, step, 0, 0, 0, 0], get(&found, lane, step));
        }
    }
    Ok(())
}

/// Writes the first so many mantissas to `prefixes`, and every exponent.
fn find_again<T: Real>(job: &Job, prefixes: &Operand, exponents: &Operand, schedule: Schedule) -> Result<()> {
    let (mut sweep, steps, mut room): (Sweep, _, _) =
        (job.forward().sweep(), job.lead().steps(), Scratch::default());
    if steps == 0 {
        sweep.last = Some(prefixes.clone());
        return multiply::<T>(sweep, Some(exponents.clone()), schedule);
    }
    let rest = room.like(prefixes, steps - prefixes.steps(), job.state().0, prefixes.dtype())?;
    let parts = [(prefixes, 0..prefixes.steps()), (&rest, prefixes.steps()..steps)];
    let legs = parts.into_iter().filter(|(_, range)| !range.is_empty()).map(|(states, range)| Leg {
        factors: Some(factors(job).during(range.clone())),
        states: Some(states.clone()),
        exponents: Some((exponents.during(range), factors(job).dtype())),
        ..Leg::default()
    });
    multiply::<T>(
        Sweep { legs: legs.collect(), last: None, first: sweep.first.clone(), ..sweep },
        None,
        schedule,
    )
}

/// Multiplies what belongs to each of some `steps` by the power of two that it took out. The first of
/// `exponents` is that of the start if it `shows_start`, and else that of the first product.
fn rescale_steps<T: Real>(
    to: &Operand,
    from: &Operand,
    exponents: &Operand,
    steps: Range<usize>,
    shows_start: bool,
) -> Result<()> {
    let run = |part: Range<usize>, before: Option<usize>, after: usize| {
        if part.is_empty() {
            return Ok(());
        }
        let [to, from] =
            [to, from].map(|operand| operand.during(part.start - steps.start..part.end - steps.start));
        let onward = |first: usize| exponents.during(first..exponents.steps());
        rescale_all::<T>(&to, &from, before.map(onward).as_ref(), &onward(after))
    };
    if shows_start {
        // No result has met the last factor.
        let last = steps.end.min(exponents.steps() - 1);
        run(steps.start..last, Some(steps.start), steps.start + 1).and(run(last..steps.end, Some(last), last))
    } else {
        let second = steps.start.max(1);
        run(steps.start..second, None, 0).and(run(second..steps.end, Some(second - 1), second))
    }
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
    let threads = pool::threads_for(to.lanes().saturating_mul(steps) * (4 + to.entries()) / 8);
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
