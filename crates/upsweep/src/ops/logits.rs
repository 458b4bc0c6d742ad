//! `logcumsumexp`, `cumentropy` and `entropy`, which all scan a [`Mass`](crate::algebra::Mass).
//!
//! No backward pass reads the forward result, whose rounding would hide the weights of large logits.

use std::marker::PhantomData;

use super::layouts::runs_along;
use super::reset;
use crate::error::Result;
use crate::kernel::logits::adjoint::{self, Adjoints};
use crate::kernel::logits::{Kernels, Masses, Shown};
use crate::kernel::{Across, Along, Carries, Layout, Lookahead, Numbers, Real, Tile, Tiles};
use crate::layout::{Job, Leg, Operand, Operation, Region, Role, Schedule, Scratch, Sweep};
use crate::schedule::{Algebra, Summarize, in_windows};

pub fn run<T: Real>(job: &Job, operation: Operation, schedule: Schedule) -> Result<()> {
    let shown = if operation == Operation::Logcumsumexp { Shown::LogSum } else { Shown::Entropy };
    match &job[Role::Grad] {
        None => scan::<T>(&job.forward().sweep(), shown, job.exclusive, schedule),
        // The gradient follows while the logits are still in the cache.
        Some(grad) if job.reduces => {
            let (logits, gradients) = (job[Role::Addends].clone(), job[Role::AddendsGrad].clone());
            let legs = [
                Leg { addends: logits.clone(), ..Leg::default() },
                Leg { prefixes: logits, gradients, ..Leg::default() },
            ];
            let legs = &legs[..1 + usize::from(legs[1].gradients.is_some())];
            scan::<T>(&Sweep::of_numbers(Some(grad.clone()), legs, None), shown, false, schedule)
        }
        Some(grad) => pull_back::<T>(job, grad, shown, schedule),
    }
}

fn scan<T: Real>(sweep: &Sweep, shown: Shown, exclusive: bool, schedule: Schedule) -> Result<()> {
    let (lead, shows_steps) = (sweep.lead(), sweep.legs[0].states.is_some());
    if !shows_steps && runs_along::<T>(lead) {
        in_windows(&Logits::<Along<T, false>> { shown, exclusive, layout: PhantomData }, sweep, schedule)
    } else {
        in_windows(&Logits::<Across<T>> { shown, exclusive, layout: PhantomData }, sweep, schedule)
    }
}

/// Each share waits where its gradient will go, unless that would round it.
fn pull_back<T: Real>(job: &Job, grad: &Operand, shown: Shown, schedule: Schedule) -> Result<()> {
    let ([mut a, mut b], lead): ([Scratch; 2], _) = (Default::default(), job.lead());
    let place = job[Role::AddendsGrad].clone().filter(|place| place.dtype() == T::DTYPE);
    let shares = Some(place.map_or_else(|| a.numbers(lead, lead.steps(), T::DTYPE), Ok)?);
    let slopes = (shown == Shown::Entropy).then(|| b.numbers(lead, lead.steps(), T::DTYPE)).transpose()?;
    let leg = Leg {
        addends: job[Role::Addends].clone(),
        states: shares.clone(),
        gradients: slopes.clone(),
        ..Leg::default()
    };
    scan::<T>(&Sweep::of_numbers(job[Role::Initial].clone(), &[leg], None), Shown::Shares, false, schedule)?;

    let [factors, prefixes, addends, gradients] =
        [shares, slopes, Some(grad.clone()), job[Role::AddendsGrad].clone()]
            .map(|o| o.map(Operand::reversed));
    let leg = Leg { factors, prefixes, addends, gradients, ..Leg::default() };
    let sweep = Sweep::of_numbers(None, &[leg], job[Role::InitialGrad].clone());
    in_windows(&Gradient::<T> { job, shown, real: PhantomData }, &sweep, schedule)
}

struct Logits<L> {
    shown: Shown,
    exclusive: bool,
    layout: PhantomData<L>,
}

impl<L: Kernels> Algebra for Logits<L> {
    type Layout = L;
    type Carry = Vec<Masses>;
    const COST: usize = 5;

    /// An entropy has no initial state, and is given its upstream gradient instead.
    fn start(&self, carry: &mut Vec<Masses>, groups: usize, first: Option<Tile<L>>) {
        reset(carry, groups, Masses::EMPTY);
        let is_entropy = self.shown == Shown::Entropy;
        let given =
            carry.iter_mut().map(|masses| if is_entropy { &mut masses.upstream } else { &mut masses.max });
        first.inspect(|&first| L::read(first, given));
    }

    fn sweep(&self, carry: &mut Vec<Masses>, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        match tiles.addends {
            Some(_) => L::sweep(carry, tiles, self.shown, self.exclusive, ahead),
            None => L::gradients(carry, tiles, ahead),
        }
    }

    fn finish(&self, carry: &mut Vec<Masses>, last: Tile<L>) {
        L::entropies(carry, &last);
    }
}

impl<L: Kernels> Summarize for Logits<L> {
    type Summary = Vec<Masses>;

    fn summarize(&self, summary: &mut Vec<Masses>, tiles: &Tiles<L>, ahead: &mut Lookahead) {
        self.start(summary, tiles.groups, None);
        if tiles.addends.is_some() {
            self.sweep(summary, &tiles.inputs(), ahead);
        }
    }

    fn apply(&self, summary: &mut Vec<Masses>, carry: &mut Vec<Masses>, starts: &mut Vec<Masses>) -> bool {
        starts.resize(carry.len(), Masses::EMPTY);
        for ((summary, carry), starts) in summary.iter().zip(carry).zip(starts) {
            starts.upstream = Numbers::splat(carry.upstream[0]);
            for lane in 0..L::WIDTH {
                starts.set(lane, carry.get(0));
                carry.set(0, carry.get(0).merge(summary.get(lane)));
            }
        }
        true
    }
}

struct Gradient<'a, T> {
    job: &'a Job<'a>,
    shown: Shown,
    real: PhantomData<T>,
}

impl<T: Real> Algebra for Gradient<'_, T> {
    type Layout = Across<T>;
    type Carry = Vec<Adjoints>;
    const COST: usize = 3;

    fn start(&self, carry: &mut Vec<Adjoints>, groups: usize, _: Option<Tile<Across<T>>>) {
        reset(carry, groups, Adjoints::default());
    }

    fn sweep(&self, carry: &mut Vec<Adjoints>, tiles: &Tiles<Across<T>>, ahead: &mut Lookahead) {
        adjoint::sweep(carry, tiles, self.job.exclusive, ahead);
    }

    fn finish(&self, carry: &mut Vec<Adjoints>, last: Tile<Across<T>>) {
        Across::write(last, carry.iter().map(|adjoints| &adjoints.log_sum));
    }

    /// An initial logit may be masked too.
    fn review(&self, _: &Vec<Adjoints>, region: &Region) {
        let Some(pair) = self.job[Role::Initial].as_ref().zip(self.job[Role::InitialGrad].as_ref()) else {
            return;
        };
        let (initial, gradient) = (pair.0.block(region), pair.1.block(region));
        let all = (0..region.groups.len)
            .flat_map(|group| (0..region.lanes.len).map(move |lane| [group, 0, 0, 0, 0, lane]));
        all.filter(|&index| initial.get(index) == f64::NEG_INFINITY)
            .for_each(|index| gradient.set(index, 0.0));
    }
}

impl<T: Real> Summarize for Gradient<'_, T> {
    /// What becomes of a gradient of 1 for the result, and what the upstream gradients add.
    type Summary = [Vec<Adjoints>; 2];

    fn summarize(
        &self,
        [scales, addends]: &mut Self::Summary,
        tiles: &Tiles<Across<T>>,
        ahead: &mut Lookahead,
    ) {
        let (inputs, mut unit) = (Tiles { gradients: None, ..*tiles }, Adjoints::default());
        *(if self.shown == Shown::Entropy { &mut unit.entropy } else { &mut unit.log_sum }) =
            Numbers::splat(1.0);
        (*scales, *addends) = (vec![unit; tiles.groups], vec![Adjoints::default(); tiles.groups]);
        self.sweep(scales, &Tiles { addends: None, ..inputs }, ahead);
        self.sweep(addends, &inputs, ahead);
    }

    fn apply(
        &self,
        [scales, addends]: &mut Self::Summary,
        carry: &mut Vec<Adjoints>,
        starts: &mut Vec<Adjoints>,
    ) -> bool {
        let get = |all: &Adjoints, lane: usize| [all.log_sum[lane], all.entropy[lane]];
        let set = |all: &mut Adjoints, lane: usize, [log_sum, entropy]: [f64; 2]| {
            (all.log_sum[lane], all.entropy[lane]) = (log_sum, entropy);
        };
        let times = |adjoint: f64, factor: f64| if adjoint == 0.0 { 0.0 } else { adjoint * factor };
        starts.resize(carry.len(), Adjoints::default());
        for (group, (carry, starts)) in carry.iter_mut().zip(starts).enumerate() {
            for lane in 0..Across::<T>::WIDTH {
                let ([sum, entropy], scale, added) =
                    (get(carry, 0), get(&scales[group], lane), get(&addends[group], lane));
                set(starts, lane, [sum, entropy]);
                // Both fade at one rate.
                let rate = scale[usize::from(self.shown == Shown::Entropy)];
                let sum = added[0] + times(sum, rate) + times(entropy, scale[0]);
                set(carry, 0, [sum, added[1] + times(entropy, rate)]);
            }
        }
        true
    }
}
