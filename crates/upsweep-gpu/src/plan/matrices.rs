//! Passes over lanes of matrices.

use upsweep::raw::{Axis, Role};

use super::{Operand, Planner, Work};
use crate::kernel::{Body, Matrices, Port, Sizes, WORDS};

/// The most rows of a factor. One of them, and one of the state, must fit a cube's shared memory.
pub const LARGEST_MATRIX: usize = 1024;

const MOST_MEMBERS: usize = 256;
const FEWEST_THREADS: usize = 128;

/// The most entries of a state that a team holds.
const LARGEST_BAND: usize = 1024;

/// The bytes of the factors' tiles in a cube.
const TILE_BYTES: usize = 16 << 10;

/// A sequence of fewer steps is not cut, and no chunk is shorter than the second.
const FEWEST_CHUNKED_STEPS: usize = 48;
const SHORTEST_CHUNK: usize = 12;

/// Chunks are cut to fill the device about so many times.
const WAVES: usize = 4;

/// One sweep, in the order in which it is taken.
#[derive(Clone)]
struct Sweep {
    factors: Operand,
    addends: Option<Operand>,
    initial: Option<Operand>,
    offsets: Option<Operand>,
    states: Option<Operand>,
    last: Option<Operand>,
    /// For the gradient of the factors: the forward states, their start, and where it goes.
    fused: [Option<Operand>; 3],
    /// Has the shape of a state for each step.
    model: Operand,
    /// All but the sizes.
    kind: Matrices,
}

impl Sweep {
    fn size(&self) -> usize {
        self.factors.matrix()[0].len
    }

    fn rows(&self) -> usize {
        self.model.matrix()[0].len
    }
}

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
        let detours = output.place == sweep.factors.place && !self.is_one_band(&sweep);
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
            factors_grad.as_ref().is_some_and(|gradient| !gradient.repeats()) && self.is_one_band(&forward);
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

    /// Workspace for a wide number at each entry of `model`, row by row.
    fn wide_scratch(&mut self, model: &Operand) -> Operand {
        let (steps, [rows, cols]) = (model.time().len, model.matrix().map(|axis| axis.len));
        let mut wide = self.scratch(&model.resized(steps, 1, rows * cols * WORDS), self.real()).resized(
            steps,
            rows,
            cols * WORDS,
        );
        let outer = wide.axes.len() - 2;
        wide.axes[outer].stride = (cols * WORDS).cast_signed();
        wide
    }

    /// Takes one power of two out of each matrix of `wide`.
    fn split(&mut self, wide: &Operand, output: &Operand, powers: &Operand) {
        let (lanes, steps, [rows, cols]) = (output.lanes(), output.time().len, output.matrix());
        let work = Work {
            body: Body::Mantissas { size: cols.len },
            threads: FEWEST_THREADS,
            cubes: (lanes * steps).div_ceil(FEWEST_THREADS),
            sizes: Sizes { lanes, steps, rows: rows.len, ..Sizes::default() },
            batch: output.batch(),
        };
        self.launch(
            work,
            &[(Port::Factors, Some(wide)), (Port::States, Some(output)), (Port::Powers, Some(powers))],
        );
    }

    fn is_one_band(&self, sweep: &Sweep) -> bool {
        sweep.rows() == 1 || sweep.rows() * sweep.size() <= LARGEST_BAND
    }

    /// Summarizes chunks if that pays, sweeps their summaries for the state before each, and sweeps them.
    fn sweep(&mut self, sweep: Sweep) {
        let (size, rows, chunks) = (sweep.size(), sweep.rows(), self.sweep_chunks(&sweep));
        if chunks == 1 {
            return self.launch_sweep(&sweep, 1, None);
        }
        let (records, below) = (self.sequences() * chunks, if sweep.addends.is_some() { rows } else { 0 });
        let summaries = self.wide_scratch(&sweep.model.resized(records, size + below, size));
        let summarizing = Sweep {
            initial: None,
            states: None,
            last: Some(summaries.clone()),
            fused: Default::default(),
            model: sweep.model.resized(records, below, size),
            kind: Matrices { summarizes: true, from_identity: false, ..sweep.kind },
            ..sweep.clone()
        };
        self.launch_sweep(&summarizing, chunks, None);

        let model = sweep.model.resized(records, rows, size);
        let shows = sweep.states.is_some() || sweep.fused[0].is_some();
        let Matrices { from_identity, adjoint, scaled, .. } = sweep.kind;
        let carries =
            shows.then(|| if scaled { self.wide_scratch(&model) } else { self.scratch(&model, self.real()) });
        self.sweep(Sweep {
            factors: summaries.clone().rows(0, size),
            addends: (below > 0).then(|| summaries.rows(size, below)),
            initial: sweep.initial.clone(),
            offsets: None,
            states: carries.clone(),
            last: sweep.last.clone(),
            fused: Default::default(),
            model,
            kind: Matrices {
                from_identity,
                adjoint,
                scaled,
                shows_before: true,
                reads_summaries: true,
                ..Matrices::default()
            },
        });
        if shows {
            self.launch_sweep(&Sweep { last: None, ..sweep }, chunks, carries.as_ref());
        }
    }

    /// A summary costs whole products of wide numbers, which pays only while most of the device would idle.
    fn sweep_chunks(&self, sweep: &Sweep) -> usize {
        let (size, steps) = (sweep.size(), sweep.factors.time().len);
        let (typical, tasks) = (steps / self.sequences(), sweep.model.lanes() * self.sequences());
        let turns = steps * if size <= 32 { 1 } else { size * size / 8 };
        let products = tasks * (size + sweep.rows()) * size * (size + 8);
        let filling = WAVES * self.hardware.threads() / (tasks * size * size);
        let pays = typical >= FEWEST_CHUNKED_STEPS && products <= WAVES * self.hardware.threads();
        let wanted =
            if pays && !self.is_sequential(turns) { filling.min(typical / SHORTEST_CHUNK) } else { 1 };
        wanted.max(turns.div_ceil(self.hardware.longest_loop).min(steps / 2)).max(1)
    }

    fn launch_sweep(&mut self, sweep: &Sweep, chunks: usize, carries: Option<&Operand>) {
        let (size, lanes, sequences) = (sweep.size(), sweep.model.lanes(), self.sequences());
        let rows = sweep.rows() + if sweep.kind.summarizes { size } else { 0 };
        let bands = if self.is_one_band(sweep) && !sweep.kind.is_wide() {
            1
        } else {
            // More bands share out a long step, but each reads every factor.
            let filling = (2 * self.hardware.units).div_ceil(lanes * sequences * chunks);
            let entries = if sweep.kind.is_wide() { LARGEST_BAND / 2 } else { LARGEST_BAND };
            (rows * size).div_ceil(entries).max(filling.min(rows * size / MOST_MEMBERS)).min(rows)
        };
        let band = rows.div_ceil(bands);
        let members = (band * size).max(size * size / 8).next_power_of_two().min(MOST_MEMBERS);
        let teams = (FEWEST_THREADS / members).max(1);
        let entry_bytes = self.real().size() + if sweep.kind.is_wide() { 4 } else { 0 };
        let depth = size.div_ceil((teams * size * size * entry_bytes).div_ceil(TILE_BYTES).min(size));

        let [prefixes, origin, gradient] = sweep.fused.each_ref().map(Option::as_ref);
        let states = [sweep.states.as_ref(), prefixes, sweep.addends.as_ref()].into_iter().flatten().next();
        let by_columns =
            [Some(&sweep.factors), states, gradient].map(|operand| operand.is_some_and(Operand::by_columns));
        let in_plane = members <= self.hardware.plane;
        let mirrored = sweep.kind.mirrored && sweep.offsets.is_some();
        let kind =
            Matrices { size, band, depth, members, teams, in_plane, by_columns, mirrored, ..sweep.kind };
        let work = Work {
            body: Body::Matrices(kind),
            threads: members * teams,
            cubes: (lanes * sequences * chunks * rows.div_ceil(band)).div_ceil(teams),
            sizes: Sizes { lanes, steps: sweep.factors.time().len, chunks, sequences, rows: sweep.rows() },
            batch: sweep.model.batch(),
        };
        let operands = [
            (Port::Factors, Some(&sweep.factors)),
            (Port::Addends, sweep.addends.as_ref()),
            (Port::Initial, sweep.initial.as_ref()),
            (Port::Offsets, sweep.offsets.as_ref()),
            (Port::Carries, carries),
            (Port::States, sweep.states.as_ref()),
            (Port::Last, sweep.last.as_ref()),
            (Port::Prefixes, prefixes),
            (Port::Origin, origin),
            (Port::FactorsGrad, gradient),
        ];
        if operands[5..].iter().any(|(_, written)| written.is_some_and(|operand| !operand.is_empty())) {
            self.launch(work, &operands);
        }
    }
}
