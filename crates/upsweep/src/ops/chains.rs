//! The semirings, `log_growth` and `hmm_log_likelihood`: each lane goes through a [`Chain`], a window at a time.
//!
//! The backward pass keeps the state before each window, and finds the others again.

use num_complex::Complex64;

use crate::error::Result;
use crate::kernel::chains::{Aligned, Chain, Growth, Markov, Paths, Stage, Window, receive};
use crate::kernel::sum_into;
use crate::layout::{Job, Operand, Operation, Region, Role, Scratch, Semiring, TIME};
use crate::schedule::{Plan, pool};

/// Numbers in the states and factors of a window, which then stay in the first-level cache.
const WINDOW_NUMBERS: usize = 3072;

const INPUTS: [Role; 2] = [Role::Factors, Role::Addends];
const GRADIENTS: [Role; 2] = [Role::FactorsGrad, Role::AddendsGrad];

/// `sums` says which of the gradients of the factors and of the addends are added to.
pub fn run(job: &Job, operation: Operation, semiring: Semiring, sums: [bool; 2]) -> Result<()> {
    let (mut rooms, mut terms): ([Scratch; 2], Job) = (Default::default(), job.clone());
    // One that is broadcast along time is summed as its lane goes.
    let totals = [0, 1].map(|index| job[GRADIENTS[index]].as_ref().filter(|_| sums[index]));
    let distinct =
        |total: &Operand| if total.axes()[TIME].stride == 0 { total.steps().min(1) } else { total.steps() };
    for ((total, room), role) in totals.into_iter().zip(&mut rooms).zip(GRADIENTS) {
        if let Some(total) = total {
            terms[role] = Some(room.spread(job.lead(), distinct(total), total)?.lasting(total.steps()));
        }
    }

    let ((rows, size), parts) =
        (job.state(), job[Role::Factors].as_ref().map_or(1, |factors| factors.dtype().parts()));
    match operation {
        Operation::LogGrowth if parts == 2 => each_lane(&terms, &Growth::<Complex64>::new(size)),
        Operation::LogGrowth => each_lane(&terms, &Growth::<f64>::new(size)),
        Operation::HmmLogLikelihood => match size {
            2 => each_lane(&terms, &Markov::<2>::new(size)),
            3 => each_lane(&terms, &Markov::<3>::new(size)),
            4 => each_lane(&terms, &Markov::<4>::new(size)),
            _ => each_lane(&terms, &Markov::<0>::new(size)),
        },
        _ => each_lane(&terms, &Paths::new(rows, size, semiring == Semiring::Max)),
    }?;

    for (total, role) in totals.into_iter().zip(GRADIENTS) {
        if let Some((total, terms)) = total.zip(terms[role].as_ref()).filter(|(total, _)| total.steps() > 0) {
            sum_into(&total.during(0..distinct(total)), &terms.during(0..distinct(total)));
        }
    }
    Ok(())
}

fn each_lane<C: Chain>(job: &Job, chain: &C) -> Result<()> {
    let (lead, (rows, size)) = (job.lead(), job.state());
    let work = [lead.lanes(), lead.steps() + 10, 10 + rows * size * size / 4]
        .into_iter()
        .fold(1, usize::saturating_mul);
    let plan = Plan::of_lanes(lead, 1, pool::threads_for(work));
    let varying = job[Role::Factors].as_ref().filter(|factors| !factors.axes()[TIME].repeats());
    let span = (WINDOW_NUMBERS / (chain.lens()[0] + varying.map_or(0, Operand::entries)).max(1)).max(8);
    let span = if job[Role::Grad].is_some() { span.max(lead.steps().isqrt()) } else { span }
        .min(lead.steps().max(1));
    plan.share(plan.threads, |tasks| {
        let mut lane = Lane {
            job,
            chain: chain.clone(),
            at: Region::FIRST,
            span,
            window: Window::default(),
            ends: Stage::default(),
        };
        lane.window.states = Aligned::zeros(span + 1, chain.lens()[0])?;
        for task in tasks {
            lane.at = plan.region(lead, task);
            if job[Role::Grad].is_some() { lane.backward()? } else { lane.forward() }
        }
        Ok(())
    })
}

struct Lane<'a, 'b, C> {
    job: &'a Job<'b>,
    chain: C,
    at: Region,
    /// The most steps in a window.
    span: usize,
    window: Window,
    /// What belongs to the whole lane: its initial state, its result, or their gradients.
    ends: Stage,
}

impl<C: Chain> Lane<'_, '_, C> {
    fn windows(&self) -> usize {
        self.job.lead().steps().div_ceil(self.span)
    }

    fn region(&self, window: usize) -> Region {
        self.at.during(window * self.span..self.job.lead().steps().min((window + 1) * self.span))
    }

    fn state(&mut self) -> &mut [f64] {
        &mut self.window.states[..self.chain.lens()[0]]
    }

    fn start(&mut self) {
        let initial =
            self.job[Role::Initial].as_ref().map(|initial| self.ends.read(&initial.block(&self.at)));
        let state = &mut self.window.states[..self.chain.lens()[0]];
        self.chain.start(state, initial.map(|()| self.ends.at(0)));
    }

    /// Finds the states of a window, from the first.
    fn cross(&mut self, window: usize) -> Region {
        let at = self.region(window);
        (self.window.steps, self.window.leads) = (at.steps, window == 0);
        for (stage, role) in self.window.inputs.iter_mut().zip(INPUTS) {
            self.job[role].iter().for_each(|input| stage.read(&input.block(&at)));
        }
        self.window.forward(&mut self.chain);
        at
    }

    /// Makes the window's last state the first.
    fn move_on(&mut self) {
        let (len, steps) = (self.chain.lens()[0], self.window.steps);
        self.window.states.copy_within(steps * len..(steps + 1) * len, 0);
    }

    fn forward(&mut self) {
        let out = self.job[Role::Output].as_ref().expect("a forward pass has an output");
        self.start();
        for window in 0..self.windows() {
            let at = self.cross(window);
            if !self.job.reduces {
                self.window.results.clear(&out.block(&at));
                self.window.show(&self.chain, self.job.exclusive);
                self.window.results.write(&out.block(&at));
            }
            self.move_on();
        }
        if self.job.reduces {
            self.ends.clear(&out.block(&self.at));
            self.chain.show(&self.window.states[..self.chain.lens()[0]], self.ends.at_mut(0));
            self.ends.write(&out.block(&self.at));
        }
    }

    fn backward(&mut self) -> Result<()> {
        let (job, [len, adjoint_len], windows) = (self.job, self.chain.lens(), self.windows());
        let grad = job[Role::Grad].as_ref().expect("a backward pass has a gradient");
        let (mut checkpoints, mut adjoint, mut live) =
            (Aligned::zeros(windows, len)?, Aligned::zeros(1, adjoint_len)?, false);
        self.start();
        self.window.steps = 0;
        for window in 0..windows {
            self.move_on();
            checkpoints[window * len..][..len].copy_from_slice(self.state());
            self.cross(window);
        }
        if job.reduces {
            self.ends.read(&grad.block(&self.at));
            live = receive(
                &self.chain,
                &self.window.states[self.window.steps * len..][..len],
                self.ends.at(0),
                &mut adjoint,
            );
        }

        for window in (0..windows).rev() {
            let (at, is_last) = (self.region(window), window + 1 == windows);
            if !is_last {
                self.state().copy_from_slice(&checkpoints[window * len..][..len]);
                self.cross(window);
            }
            if !job.reduces {
                self.window.results.read(&grad.block(&at));
            }
            // A gradient that repeats along time goes on adding up from window to window.
            let each =
                GRADIENTS.map(|role| job[role].as_ref().map(|to| (to.block(&at), to.axes()[TIME].repeats())));
            for (stage, to) in self.window.gradients.iter_mut().zip(&each) {
                to.filter(|(_, repeats)| is_last || !repeats).inspect(|(to, _)| stage.clear(to));
            }
            self.window.backward(&mut self.chain, &mut adjoint, &mut live, job.exclusive);
            for (stage, to) in self.window.gradients.iter_mut().zip(&each) {
                to.filter(|(_, repeats)| window == 0 || !repeats).inspect(|(to, _)| stage.write(to));
            }
        }
        if let Some(to) = job[Role::InitialGrad].as_ref().map(|to| to.block(&self.at)) {
            self.ends.clear(&to);
            self.ends.at_mut(0).iter_mut().zip(&*adjoint).for_each(|(to, adjoint)| *to = *adjoint);
            self.ends.write(&to);
        }
        Ok(())
    }
}
