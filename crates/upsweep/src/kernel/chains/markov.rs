//! The forward algorithm of a hidden Markov model, `α[i] = (α[i-1] @ A[i]) * b[i]`, rescaled by powers of two.
//!
//! A state is `α` and then what it was before `b`, each padded to whole vectors, and then its exponent.

use std::f64::consts::LN_2;
use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::{Chain, Step, add_to, whole, within};
use crate::algebra::{Scaled, power_of_two};

/// A state is left alone while its sum is in this range, where its small entries have more room below them
/// than beside a sum of 1. Otherwise its largest entry is given that exponent.
const SETTLED: Range<f64> = 1.0..power_of_two(600);
const EXPONENT: i64 = 500;

/// `FIXED` is the number of states, or else zero. With few, loops of unknown length would take most of a step.
#[derive(Clone)]
pub struct Markov<const FIXED: usize> {
    size: usize,
    /// The adjoint of the state before its emission.
    pulled: Vec<f64>,
}

impl<const FIXED: usize> Markov<FIXED> {
    pub fn new(size: usize) -> Self {
        Self { size, pulled: vec![0.0; size.next_multiple_of(8)] }
    }

    #[inline(always)]
    fn size(&self) -> usize {
        if FIXED > 0 { FIXED } else { self.size }
    }

    #[inline(always)]
    fn padded(&self) -> usize {
        self.size().next_multiple_of(8)
    }

    /// Sets `state` to `moved * emitted`, with a power of two taken out. Returns its exponent.
    #[inline(never)]
    fn settle(&self, state: &mut [f64], moved: &[f64], emitted: impl Fn(usize) -> f64) -> f64 {
        let entry = |index: usize| Scaled::from(moved[index]) * emitted(index).into();
        let entries = (0..self.size()).map(entry).filter(|entry| entry.mantissa != 0.0);
        let taken = entries.map(|entry| entry.exponent - EXPONENT).max().unwrap_or(0);
        (0..self.size()).for_each(|index| state[index] = (entry(index) * Scaled::new(1.0, -taken)).to_f64());
        taken as f64
    }

    /// Takes `N` vectors of the state, from the entry `first`, across a step. Returns the sum of their magnitudes.
    #[inline(always)]
    fn cross<S: Simd, const N: usize>(
        &self,
        simd: S,
        step: Step,
        first: usize,
        after: &mut [f64],
    ) -> f64x8<S> {
        // Even and odd terms have sums of their own, which halves the chain.
        let zero = f64x8::splat(simd, 0.0);
        let (mut sums, mut total) = ([[zero; N]; 2], zero);
        for (index, &weight) in step.before[..self.size()].iter().enumerate() {
            let ([mut sum, other], row) = (sums, &step.factor[index * self.size() + first..][..8 * N]);
            for (vector, sum) in sum.iter_mut().enumerate() {
                *sum = whole(simd, row, 8 * vector).mul_add(weight, *sum);
            }
            sums = [other, sum];
        }
        for (vector, first) in (first..).step_by(8).take(N).enumerate() {
            let moved = if step.is_first {
                whole(simd, step.before, first)
            } else {
                sums[0][vector] + sums[1][vector]
            };
            let state =
                within(simd, first, self.size()).select(moved * whole(simd, step.addend, first), zero);
            moved.store_slice(&mut after[self.padded() + first..][..8]);
            state.store_slice(&mut after[first..][..8]);
            total += state.abs();
        }
        total
    }
}

/// The adjoint of a state that cannot be reached may overflow. It goes no further than a probability of zero.
#[inline(always)]
fn times<S: Simd>(adjoint: f64x8<S>, probability: f64x8<S>) -> f64x8<S> {
    probability.simd_eq(0.0).select(probability, adjoint * probability)
}

impl<const FIXED: usize> Chain for Markov<FIXED> {
    #[inline(always)]
    fn lens(&self) -> [usize; 2] {
        [2 * self.padded() + 8, self.padded()]
    }

    /// Without `initial`, every state is as likely.
    fn start(&mut self, state: &mut [f64], initial: Option<&[f64]>) {
        state.fill(0.0);
        match initial {
            Some(initial) => state[..self.size()].copy_from_slice(initial),
            None => state[..self.size()].fill(1.0 / self.size() as f64),
        }
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, step: Step, after: &mut [f64]) {
        let (mut total, mut first) = (f64x8::splat(simd, 0.0), 0);
        while first + 16 <= self.size() {
            (total, first) = (total + self.cross::<S, 2>(simd, step, first, after), first + 16);
        }
        while first < self.size() {
            (total, first) = (total + self.cross::<S, 1>(simd, step, first, after), first + 8);
        }
        let (state, rest) = after.split_at_mut(self.padded());
        let (moved, exponent) = rest.split_at_mut(self.padded());
        exponent[0] = step.before[2 * self.padded()];
        if !SETTLED.contains(&total.reduce_sum()) {
            exponent[0] += self.settle(state, moved, |index| step.addend[index]);
        }
    }

    fn show(&self, state: &[f64], out: &mut [f64]) {
        // The two exponents are added first, so that a likelihood near 1 keeps its digits.
        let total = Scaled::new(state[..self.size()].iter().sum(), state[2 * self.padded()] as i64);
        out[0] = (2.0 * total.mantissa).ln() + (total.exponent - 1) as f64 * LN_2;
    }

    fn receive(&self, state: &[f64], upstream: &[f64], adjoint: &mut [f64]) {
        let share = upstream[0] / state[..self.size()].iter().sum::<f64>();
        adjoint[..self.size()].iter_mut().for_each(|adjoint| *adjoint += share);
    }

    #[inline(always)]
    fn step_back<S: Simd>(
        &mut self,
        simd: S,
        step: Step,
        after: &[f64],
        adjoint: &mut [f64],
        [of_factor, of_addend]: [&mut [f64]; 2],
    ) {
        let (size, padded) = (self.size(), self.padded());
        // A power of two that does not fit one factor is shared between the adjoint and what it multiplies.
        let shift = ((step.before[2 * padded] - after[2 * padded]) as i64).clamp(-2000, 2000);
        let (half, rest) = (power_of_two(shift / 2), power_of_two(shift - shift / 2));
        let zero = f64x8::splat(simd, 0.0);
        for first in (0..size).step_by(8) {
            let (arriving, exists) = (whole(simd, adjoint, first) * half, within(simd, first, size));
            if !of_addend.is_empty() {
                let moved = exists.select(whole(simd, &after[padded..], first), zero);
                add_to(of_addend, first, times(arriving, moved) * rest);
            }
            let emitted = exists.select(whole(simd, step.addend, first) * rest, zero);
            times(arriving, emitted).store_slice(&mut self.pulled[first..first + 8]);
        }
        if step.is_first {
            return adjoint.copy_from_slice(&self.pulled);
        }
        for (index, &before) in step.before[..size].iter().enumerate() {
            let mut sum = zero;
            for first in (0..size).step_by(8) {
                let (pulled, exists) = (whole(simd, &self.pulled, first), within(simd, first, size));
                sum += times(pulled, exists.select(whole(simd, step.factor, index * size + first), zero));
                if !of_factor.is_empty() && before != 0.0 {
                    add_to(of_factor, index * size + first, exists.select(pulled * before, zero));
                }
            }
            adjoint[index] = sum.reduce_sum();
        }
    }
}
