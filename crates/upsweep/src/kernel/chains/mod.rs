//! Recurrences with a matrix at each step that are not linear in their state, in `f64` and in the order of
//! the plain loop. A [`Chain`] says what one step does in each direction.

mod growth;
mod markov;
mod paths;
mod stage;

use fearless_simd::{f64x8, mask64x8, prelude::*};
pub use growth::Growth;
pub use markov::Markov;
pub use paths::Paths;
pub use stage::{Aligned, Stage};

use super::simd::vectorized;

/// One step, and its adjoint. Each thread has a clone, as its workspace.
///
/// Matrices are by rows. An input of a step, and its gradient, is followed by at least a vector of other numbers,
/// since a masked load or store costs some processors a dozen whole ones.
pub trait Chain: Clone + Sync {
    /// The numbers that it keeps of a state, and of an adjoint. That of `initial` is the start of the latter.
    fn lens(&self) -> [usize; 2];

    fn start(&mut self, state: &mut [f64], initial: Option<&[f64]>);

    fn step<S: Simd>(&mut self, simd: S, step: Step, after: &mut [f64]);

    /// The result that `state` stands for.
    fn show(&self, state: &[f64], out: &mut [f64]);

    /// Adds to the adjoint of `state` what the gradient of that result gives it.
    fn receive(&self, state: &[f64], upstream: &[f64], adjoint: &mut [f64]);

    /// Takes `adjoint` from the state `after` a step to the one before, and adds to the gradients of its inputs.
    fn step_back<S: Simd>(
        &mut self,
        simd: S,
        step: Step,
        after: &[f64],
        adjoint: &mut [f64],
        gradients: [&mut [f64]; 2],
    );
}

/// What a step reads.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    before: &'a [f64],
    factor: &'a [f64],
    addend: &'a [f64],
    is_first: bool,
}

/// Some consecutive steps of a lane.
#[derive(Default)]
pub struct Window {
    pub steps: usize,
    /// Whether they are the first.
    pub leads: bool,
    /// The state before the first, then that after each.
    pub states: Aligned,
    /// Factors and addends, and their gradients.
    pub inputs: [Stage; 2],
    pub gradients: [Stage; 2],
    /// The result at each step, or its gradient.
    pub results: Stage,
}

#[inline(always)]
fn step<'a>(inputs: &'a [Stage; 2], leads: bool, before: &'a [f64], index: usize) -> Step<'a> {
    Step {
        before,
        factor: inputs[0].onward(index),
        addend: inputs[1].onward(index),
        is_first: leads && index == 0,
    }
}

impl Window {
    /// Finds every state from the first.
    pub fn forward<C: Chain>(&mut self, chain: &mut C) {
        vectorized!(simd => self.steps_forward(simd, chain));
    }

    #[inline(always)]
    fn steps_forward<S: Simd, C: Chain>(&mut self, simd: S, chain: &mut C) {
        let (len, states) = (chain.lens()[0], &mut *self.states);
        for index in 0..self.steps {
            let (before, after) = states[index * len..][..2 * len].split_at_mut(len);
            chain.step(simd, step(&self.inputs, self.leads, before, index), after);
        }
    }

    pub fn show<C: Chain>(&mut self, chain: &C, exclusive: bool) {
        let states = self.states.chunks(chain.lens()[0]).skip(usize::from(!exclusive));
        states
            .take(self.steps)
            .enumerate()
            .for_each(|(index, state)| chain.show(state, self.results.at_mut(index)));
    }

    /// Until an upstream gradient has made the adjoint `live`, no step adds anything, whatever it holds.
    pub fn backward<C: Chain>(
        &mut self,
        chain: &mut C,
        adjoint: &mut [f64],
        live: &mut bool,
        exclusive: bool,
    ) {
        let [len, _] = chain.lens();
        vectorized!(simd => for index in (0..self.steps).rev() {
            let (before, after) = self.states[index * len..][..2 * len].split_at(len);
            if !exclusive {
                *live |= receive(chain, after, self.results.at(index), adjoint);
            }
            if *live {
                let [of_factors, of_addends] = &mut self.gradients;
                let gradients = [of_factors.onward_mut(index), of_addends.onward_mut(index)];
                chain.step_back(simd, step(&self.inputs, self.leads, before, index), after, adjoint, gradients);
            }
            if exclusive {
                *live |= receive(chain, before, self.results.at(index), adjoint);
            }
        });
    }
}

/// [`Chain::receive`], if the upstream gradient is not zero. Returns whether it was.
#[inline(always)]
pub fn receive<C: Chain>(chain: &C, state: &[f64], upstream: &[f64], adjoint: &mut [f64]) -> bool {
    let is_used = upstream.iter().any(|&gradient| gradient != 0.0);
    if is_used {
        chain.receive(state, upstream, adjoint);
    }
    is_used
}

/// The vector of `numbers` from `first`.
#[inline(always)]
fn whole<S: Simd>(simd: S, numbers: &[f64], first: usize) -> f64x8<S> {
    f64x8::from_slice(simd, &numbers[first..first + 8])
}

/// Which elements of the vector from `first` lie in a row of `size`.
#[inline(always)]
fn within<S: Simd>(simd: S, first: usize, size: usize) -> mask64x8<S> {
    f64x8::from_slice(simd, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).simd_lt((size - first) as f64)
}

/// Adds to the vector of `numbers` from `first`.
#[inline(always)]
fn add_to<S: Simd>(numbers: &mut [f64], first: usize, terms: f64x8<S>) {
    (whole(terms.token(), numbers, first) + terms).store_slice(&mut numbers[first..first + 8]);
}
