//! Passes over lanes of matrices.

use upsweep::raw::{Axis, Role};

use super::sweep::{FEWEST_THREADS, Sweep};
use super::{Operand, Planner, Work};
use crate::kernel::{Body, Matrices, Port, Sizes};

impl Planner<'_> {
    fn reduces(&self) -> bool {
        self.outline.options().reduces(self.outline.operation())
    }

    /// The forward sweep, which writes nothing yet. `result` is the output or its gradient.
    fn forward_sweep(&self, result: &Operand) -> Sweep {
        let [factors, addends, initial] =
            [Role::Factors, Role::Addends, Role::Initial].map(|role| self.operand(role));
        let factors = factors.expect("matrices have factors");
        let [rows, cols] = result.matrix();
        let order = if self.reduces() || result.repeats() { &factors } else { result };
        let kind = Matrices {
            mirrored: self.outline.options().reverse,
            from_identity: addends.is_none() && initial.is_none(),
            shows_before: self.outline.options().exclusive && !self.reduces(),
            ..Matrices::default()
        };
        Sweep {
            model: order.resized(factors.time().len, rows.len, cols.len),
            offsets: self.offsets.clone(),
            factors,
            addends,
            initial,
            states: None,
            last: None,
            fused: Default::default(),
            kind,
        }
    }

    pub(super) fn forward_matrices(&mut self, output: &Operand) {
        let mut sweep = self.forward_sweep(output);
        if let Some(powers) = self.operand(Role::Exponents) {
            let wide = self.wide_scratch(output);
            *(if self.reduces() { &mut sweep.last } else { &mut sweep.states }) = Some(wide.clone());
            sweep.kind.scaled = true;
            self.sweep(sweep);
            return self.split(&wide, output, &powers);
        }
        if self.reduces() {
            sweep.last = Some(output.clone());
            return self.sweep(sweep);
        }
        // One band would overwrite factors that another has yet to read.
        let detours = output.place == sweep.factors.place && !sweep.is_one_band();
        let states = if detours { self.scratch(output, self.real()) } else { output.clone() };
        sweep.states = Some(states.clone());
        self.sweep(sweep);
        if detours {
            self.sum(output, None, &states);
        }
    }

    pub(super) fn backward_matrices(&mut self, grad: &Operand) {
        let forward = self.forward_sweep(grad);
        let factors_grad = self.operand(Role::FactorsGrad);
        if let (Some(gradient), 0) = (&factors_grad, forward.model.time().len) {
            self.clear(gradient);
        }
        let factors_grad = factors_grad.filter(|gradient| !gradient.is_empty());
        let fuses =
            factors_grad.as_ref().is_some_and(|gradient| !gradient.repeats()) && forward.is_one_band();
        let saved = self.operand(Role::Output).filter(|_| fuses || forward.kind.shows_before);
        let prefixes_lag = saved.is_some() && !forward.kind.shows_before;
        let prefixes = saved.or_else(|| factors_grad.is_some().then(|| self.prefixes(&forward)));

        let addends_grad = self.terms(Role::AddendsGrad, &forward.model);
        let initial_grad = self.terms(Role::InitialGrad, &forward.model);
        let is_exact = |adjoints: &Operand| adjoints.element == self.real();
        let adjoints = match addends_grad.clone() {
            adjoints if fuses || factors_grad.is_none() || adjoints.as_ref().is_some_and(is_exact) => {
                adjoints
            }
            _ => Some(self.scratch(&forward.model, self.real())),
        };

        let against = |operand: &Option<Operand>| operand.clone().map(Operand::reversed);
        let (upstream, terminal) =
            if self.reduces() { (None, Some(grad.clone())) } else { (Some(grad.clone()), None) };
        self.sweep(Sweep {
            factors: forward.factors.clone().reversed().transposed(),
            addends: against(&upstream),
            initial: against(&terminal),
            offsets: forward.offsets.clone(),
            states: against(&adjoints),
            last: against(&initial_grad),
            fused: [&prefixes, &forward.initial, &factors_grad]
                .map(|operand| against(operand).filter(|_| fuses)),
            model: forward.model.clone(),
            kind: Matrices {
                mirrored: !forward.kind.mirrored,
                adds_first: !forward.kind.shows_before,
                shows_before: true,
                adjoint: true,
                prefixes_lag,
                prefixes_from_identity: forward.kind.from_identity,
                ..Matrices::default()
            },
        });

        if let (false, Some(gradient), Some(prefixes), Some(adjoints)) =
            (fuses, factors_grad, prefixes, &adjoints)
        {
            self.outer_products(gradient, prefixes, adjoints.clone());
        }
        if let Some((total, adjoints)) = self.operand(Role::AddendsGrad).zip(adjoints)
            && total.place != adjoints.place
        {
            self.sum(&total, None, &adjoints);
        }
        self.finish(Role::InitialGrad, initial_grad);
    }

    /// Finds the state before each step again.
    fn prefixes(&mut self, forward: &Sweep) -> Operand {
        let prefixes = self.scratch(&forward.model, self.real());
        let kind = Matrices { shows_before: true, ..forward.kind };
        self.sweep(Sweep { states: Some(prefixes.clone()), kind, ..forward.clone() });
        prefixes
    }

    /// `gradient[i, j] = Σ prefixes[r, i] · adjoints[r, j]`, summed too wherever the gradient repeats.
    fn outer_products(&mut self, mut gradient: Operand, mut prefixes: Operand, mut adjoints: Operand) {
        let (outer, [rows, cols]) = (gradient.axes.len() - 2, prefixes.matrix());
        gradient.axes.insert(outer, Axis::new(rows.len, 0));
        prefixes.axes.push(Axis::new(cols.len, 0));
        adjoints.axes.insert(outer + 1, Axis::new(cols.len, 0));
        self.sum(&gradient, Some(&prefixes), &adjoints);
    }

    /// Takes one power of two out of each matrix of `wide`.
    fn split(&mut self, wide: &Operand, output: &Operand, powers: &Operand) {
        let (lanes, steps, [rows, cols]) = (output.lanes(), output.time().len, output.matrix());
        let work = Work {
            body: Body::Mantissas,
            threads: FEWEST_THREADS,
            cubes: (lanes * steps).div_ceil(FEWEST_THREADS),
            sizes: Sizes { lanes, steps, rows: rows.len, cols: cols.len, ..Sizes::default() },
            batch: output.batch(),
        };
        self.launch(
            work,
            &[(Port::Factors, Some(wide)), (Port::States, Some(output)), (Port::Powers, Some(powers))],
        );
    }
}
