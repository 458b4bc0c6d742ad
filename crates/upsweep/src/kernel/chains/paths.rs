//! Products of matrices of scores: the log-sum-exp over all paths, or the best path.
//!
//! Each entry of a product is shifted by its own largest term, so entries may lie any distance apart.

use fearless_simd::{f64x8, prelude::*};

use super::{Chain, Step, add_to, whole, within};
use crate::kernel::elementary::{Exp, gap, ln_1p};

const FORBIDDEN: f64 = f64::NEG_INFINITY;

#[derive(Clone)]
pub struct Paths {
    rows: usize,
    size: usize,
    /// Whether only the best path counts.
    best: bool,
    /// For eight entries of the product, the score and then the weight of each term.
    terms: Vec<[f64; 8]>,
    /// For a row, the adjoint of each entry, yet to be summed over a vector.
    pulled: Vec<[f64; 8]>,
}

impl Paths {
    pub fn new(rows: usize, size: usize, best: bool) -> Self {
        Self { rows, size, best, terms: vec![[0.0; 8]; size], pulled: vec![[0.0; 8]; size] }
    }

    /// Notes the terms of the entries of `row ⊗ factor` from `first`. Returns the largest of each, or NaN.
    #[inline(always)]
    fn scores<S: Simd>(&mut self, simd: S, row: &[f64], factor: &[f64], first: usize) -> f64x8<S> {
        let forbidden = f64x8::splat(simd, FORBIDDEN);
        let (mut most, mut is_nan) = (forbidden, forbidden.is_nan());
        let exists = within(simd, first, self.size);
        for (index, (&score, term)) in row.iter().zip(&mut self.terms).enumerate() {
            let onward = exists.select(whole(simd, factor, index * self.size + first), forbidden);
            let both = if score == FORBIDDEN {
                forbidden
            } else {
                onward.simd_eq(forbidden).select(forbidden, onward + score)
            };
            (*term, most, is_nan) = (both.to_array(), most.max(both), is_nan | both.is_nan());
        }
        is_nan.select(f64x8::splat(simd, f64::NAN), most)
    }

    /// Turns the terms into weights. The first of the largest has 1, and the sum of the others is returned.
    #[inline(always)]
    fn weigh<S: Simd>(&mut self, simd: S, most: f64x8<S>) -> f64x8<S> {
        let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        let (mut rest, mut is_open) = (zero, most.simd_gt(FORBIDDEN));
        for term in &mut self.terms {
            let score = f64x8::load_array(simd, *term);
            let leads = is_open & score.simd_eq(most);
            let weight = if self.best {
                most.is_nan().select(most, zero)
            } else {
                Exp::falling(gap(most, score)).value()
            };
            (is_open, rest) = (is_open & !leads, leads.select(rest, rest + weight));
            *term = leads.select(one, weight).to_array();
        }
        rest
    }
}

impl Chain for Paths {
    fn lens(&self) -> [usize; 2] {
        [self.rows * self.size; 2]
    }

    fn start(&mut self, state: &mut [f64], initial: Option<&[f64]>) {
        let Some(initial) = initial else {
            state.fill(FORBIDDEN);
            return state.iter_mut().step_by(self.size + 1).for_each(|entry| *entry = 0.0);
        };
        state.copy_from_slice(initial);
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, step: Step, after: &mut [f64]) {
        for (row, out) in step.before.chunks_exact(self.size).zip(after.chunks_exact_mut(self.size)) {
            for first in (0..self.size).step_by(8) {
                let most = self.scores(simd, row, step.factor, first);
                let entries = if self.best { most } else { most + ln_1p(self.weigh(simd, most)) };
                out[first..].iter_mut().zip(entries.to_array()).for_each(|(out, entry)| *out = entry);
            }
        }
    }

    fn show(&self, state: &[f64], out: &mut [f64]) {
        out.copy_from_slice(state);
    }

    #[inline(always)]
    fn receive(&self, state: &[f64], upstream: &[f64], adjoint: &mut [f64]) {
        for ((adjoint, &score), gradient) in adjoint.iter_mut().zip(state).zip(upstream) {
            *adjoint += if score == FORBIDDEN { 0.0 } else { *gradient };
        }
    }

    #[inline(always)]
    fn step_back<S: Simd>(
        &mut self,
        simd: S,
        step: Step,
        _: &[f64],
        adjoint: &mut [f64],
        [gradient, _]: [&mut [f64]; 2],
    ) {
        let (size, zero) = (self.size, f64x8::splat(simd, 0.0));
        for (row, adjoint) in step.before.chunks_exact(size).zip(adjoint.chunks_exact_mut(size)) {
            self.pulled.fill([0.0; 8]);
            for first in (0..size).step_by(8) {
                let arriving =
                    f64x8::from_fn(simd, |index| adjoint.get(first + index).copied().unwrap_or(0.0));
                let is_unused = arriving.simd_eq(zero);
                if is_unused.all_true() {
                    continue;
                }
                let most = self.scores(simd, row, step.factor, first);
                let scale = arriving / (self.weigh(simd, most) + 1.0);
                for (index, (term, pulled)) in self.terms.iter().zip(&mut self.pulled).enumerate() {
                    let weight = f64x8::load_array(simd, *term);
                    let marginal = (is_unused | weight.simd_eq(zero)).select(zero, weight * scale);
                    *pulled = (f64x8::load_array(simd, *pulled) + marginal).to_array();
                    add_to(gradient, index * size + first, marginal);
                }
            }
            for (adjoint, pulled) in adjoint.iter_mut().zip(&self.pulled) {
                *adjoint = f64x8::load_array(simd, *pulled).reduce_sum();
            }
        }
    }
}
