//! Scans of numbers, in any monoid.
//!
//! A team walks along a lane one tile at a time. Each thread composes its run of steps, the team scans
//! those, and each sweeps its run from the state before it. If lanes are few they are cut into chunks:
//! one launch summarizes each, and in a second each chunk starts from the summaries before it.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, ArgumentsExpand, Port};
use super::chunk::{Chunk, Run, step};
use super::entropy::{reduce, slopes};
use super::logits::{Mass, entropy, log_sum, shares};
use super::mantissas::{exponent_for, mantissa};
use super::monoid::{
    Affine, Algebra, Element, Monoid, Product, Sum, WideAffine, is_nonzero, normal, round, value,
};
use super::sequences::sequence_of;
use super::team::Team;
use super::wide::real;

/// What a pass writes of each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Shown {
    #[default]
    Value,
    /// That of a product, with its exponent in `Powers`.
    Mantissa,
    LogSum,
    Entropy,
    /// Each logit's share of the sum so far, and in `FactorsGrad` that of the earlier ones.
    /// Going backward they are `Prefixes` and `Factors`.
    Shares,
    /// Nothing, but `Last` gets the entropy of the last state.
    LastEntropy,
    /// The same with the three numbers of that state.
    Statistics,
    /// Given those as `Prefixes`, the gradient of their entropy. Nothing is scanned.
    Slopes,
}

impl Shown {
    /// Whether it depends on the order of the steps.
    pub fn is_ordered(self) -> bool {
        !matches!(self, Self::LastEntropy | Self::Statistics | Self::Slopes)
    }
}

/// A launch over lanes of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Numbers {
    pub algebra: Algebra,
    pub shown: Shown,
    pub team: Team,
    pub backward: bool,
    pub exclusive: bool,
    /// Whether the backward pass finds the forward states again, from one that it keeps for each tile.
    pub recomputes: bool,
    pub chunked: bool,
    /// Whether this is the first of the two launches of a chunked pass.
    pub summarizes: bool,
}

pub fn expand(scope: &Scope, arguments: &ArgumentsExpand, numbers: Numbers) {
    let kernel = match (numbers.algebra, numbers.backward) {
        _ if numbers.shown == Shown::Slopes => slopes::expand,
        _ if !numbers.shown.is_ordered() => reduce::expand,
        (Algebra::Mass, false) => forward::expand::<Mass>,
        (Algebra::Product, false) => forward::expand::<Product>,
        (Algebra::Sum, false) => forward::expand::<Sum>,
        (Algebra::Affine, false) => forward::expand::<Affine>,
        (Algebra::Product, true) => backward::expand::<Product, WideAffine>,
        (Algebra::Sum, true) => backward::expand::<Sum, Sum>,
        (Algebra::Affine | Algebra::Mass, true) => backward::expand::<Affine, Affine>,
    };
    kernel(scope, arguments, numbers);
}

#[cube]
fn forward<M: Monoid>(arguments: &Arguments, #[comptime] numbers: Numbers) {
    let mut chunk = Chunk::new(arguments, numbers);
    if numbers.summarizes {
        chunk.summarize::<M>(false);
    } else {
        let mut states = arguments.view(Port::States, chunk.lane);
        let mut others = arguments.view(Port::FactorsGrad, chunk.lane);
        let mut powers = arguments.view(Port::Powers, chunk.lane);
        let mut carry = chunk.carry::<M>(false);
        let mut ahead = chunk.fetch(chunk.first);
        for tile in chunk.first..chunk.end {
            let run = chunk.advance(&mut ahead, tile, tile + 1);
            let mut state = chunk.before::<M>(&run, &mut carry);
            let (mut shown, mut beside) = (Array::new(numbers.team.run), Array::new(numbers.team.run));
            #[unroll]
            for index in 0..numbers.team.run {
                let before = chunk.entering::<M>(state, &run, index, 1.0);
                state = step::<M>(before, &run, index, 1.0);
                let (seen, at) = (if numbers.exclusive { before } else { state }, run.first + index);
                match comptime![numbers.shown] {
                    Shown::Mantissa => {
                        let exponent = exponent_for(seen.scale.normal(), &states);
                        shown[index] = mantissa(seen.scale, exponent);
                        if at < chunk.tiles.steps {
                            powers.store::<i32>(at, 0, 0, exponent);
                        }
                    }
                    Shown::LogSum => shown[index] = log_sum(seen),
                    Shown::Entropy => shown[index] = entropy(seen),
                    Shown::Shares => {
                        let (own, earlier) = shares(state, run.addends[index]);
                        shown[index] = own;
                        beside[index] = earlier;
                    }
                    _ => shown[index] = round::<M>(value::<M>(seen)),
                }
            }
            chunk.tiles.write(&mut states, tile, &shown);
            chunk.tiles.write(&mut others, tile, &beside);
            chunk.hand_on::<M>(state, &mut carry);
        }
    }
}

/// The adjoint of the state is scanned from the far end, in the monoid `A`. `States` gets the gradient
/// of the addends, and `Last` that of the initial state.
#[cube]
fn backward<M: Monoid, A: Monoid>(arguments: &Arguments, #[comptime] numbers: Numbers) {
    let mut chunk = Chunk::new(arguments, numbers);
    let (len, lag) =
        comptime![(numbers.team.run, usize::from(!numbers.exclusive && numbers.shown != Shown::Shares))];
    let (grad, prefixes) =
        (arguments.view(Port::Grad, chunk.lane), arguments.view(Port::Prefixes, chunk.lane));
    let mut factors_grad = arguments.view(Port::FactorsGrad, chunk.lane);
    let mut addends_grad = arguments.view(Port::States, chunk.lane);
    let mut initial_grad = arguments.view(Port::Last, chunk.lane);

    let mut ahead = chunk.fetch(chunk.end - 1);
    let mut grad_ahead = chunk.tiles.fetch(&grad, chunk.end - 1, 0usize, real(0.0));
    let mut prefixes_ahead = chunk.tiles.fetch(&prefixes, chunk.end - 1, lag, real(0.0));
    if comptime![numbers.recomputes && (numbers.summarizes || !numbers.chunked)] {
        chunk.summarize::<M>(true);
        sync_storage();
    }
    let origin = chunk.carry::<M>(false);
    let mut carry = chunk.carry::<A>(true);
    for back in chunk.first..chunk.end {
        let tile = chunk.end - 1 - (back - chunk.first);
        let run = chunk.advance(&mut ahead, tile, tile - 1);
        let next = chunk.within(tile - 1);
        let upstream = chunk.tiles.advance(&mut grad_ahead, &grad, next, 0usize, real(0.0));
        let saved = chunk.tiles.advance(&mut prefixes_ahead, &prefixes, next, lag, real(0.0));

        let mut adjoint = carry;
        if comptime![numbers.team.members > 1] {
            let mut own = Element::identity();
            #[unroll]
            for index in 0..len {
                let index = comptime![len - 1 - index];
                let addend = upstream[index] * real(comptime![A::SLACK]);
                own = step_back::<A>(
                    chunk.leaving::<A>(own, &run, addend, index),
                    &run,
                    addend,
                    index,
                    numbers.exclusive,
                );
            }
            let before = chunk.member.scan::<A>(normal::<A>(own), &mut carry, true, false);
            adjoint = before.magnified(comptime![1.0 / A::SLACK]);
        }

        if comptime![!numbers.summarizes] {
            let states = chunk.states::<M>(&run, &saved, origin, tile);
            let (mut of_factors, mut of_addends) = (Array::new(len), Array::new(len));
            #[unroll]
            for index in 0..len {
                let index = comptime![len - 1 - index];
                let after = chunk.leaving::<A>(adjoint, &run, upstream[index], index);
                let product = round::<A>(states.index(index).times(after.shift));
                let is_masked = comptime![numbers.shown == Shown::Shares] & !is_nonzero(saved[index]);
                of_factors[index] = select(after.live & !is_masked, product, real(0.0));
                of_addends[index] = round::<A>(after.shift);
                adjoint = step_back::<A>(after, &run, upstream[index], index, numbers.exclusive);
                if chunk.starts(&run, index) {
                    initial_grad
                        .write(sequence_of(&chunk.marks, run.first + index), round::<A>(adjoint.shift));
                }
            }
            chunk.tiles.write(&mut factors_grad, tile, &of_factors);
            chunk.tiles.write(&mut addends_grad, tile, &of_addends);
            chunk.hand_on::<A>(adjoint, &mut carry);
        }
    }
    if numbers.summarizes {
        chunk.put(chunk.chunks + chunk.index, carry);
    }
}

/// From the adjoint of the state after a step to that of the state before it.
#[cube]
fn step_back<A: Monoid>(
    x: Element,
    run: &Run,
    upstream: Real,
    #[comptime] index: usize,
    #[comptime] exclusive: bool,
) -> Element {
    let moved = A::times(x, run.factors[index]);
    if exclusive { A::plus(moved, upstream) } else { moved }
}
