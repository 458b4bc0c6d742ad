//! How a sweep over matrices is cut into chunks of time, bands of rows and teams of threads.

use super::{Operand, Planner, Work};
use crate::kernel::{Body, Matrices, Port, Sizes, WORDS};

/// The most rows of a factor. One of them, and one of the state, must fit a cube's shared memory.
pub const LARGEST_MATRIX: usize = 1024;

const MOST_MEMBERS: usize = 256;
pub const FEWEST_THREADS: usize = 128;

/// The threads of a cube, if there are too few tasks to give each multiprocessor a larger one.
const PLANE: usize = 32;

/// If the device is full, a member takes about so many entries of a state, which share what they read of a factor.
const LARGEST_SHARE: usize = 4;

/// The most entries of a state that a team holds.
const LARGEST_BAND: usize = 1024;

/// The bytes of the factors' tiles in a cube.
const TILE_BYTES: usize = 16 << 10;

/// A stretch is at most so many steps, whose loads fit those bytes.
const LONGEST_STRETCH: usize = 8;

/// A sequence of fewer steps is not cut, and no chunk is shorter than the second.
const FEWEST_CHUNKED_STEPS: usize = 48;
const SHORTEST_CHUNK: usize = 12;

/// Chunks are cut to fill the device about so many times.
const WAVES: usize = 4;

/// One sweep, in the order in which it is taken.
#[derive(Clone)]
pub struct Sweep {
    pub factors: Operand,
    pub addends: Option<Operand>,
    pub initial: Option<Operand>,
    pub offsets: Option<Operand>,
    pub states: Option<Operand>,
    pub last: Option<Operand>,
    /// For the gradient of the factors: the forward states, their start, and where it goes.
    pub fused: [Option<Operand>; 3],
    /// Has the shape of a state for each step.
    pub model: Operand,
    /// All but the sizes.
    pub kind: Matrices,
}

impl Sweep {
    fn size(&self) -> usize {
        self.factors.matrix()[0].len
    }

    fn rows(&self) -> usize {
        self.model.matrix()[0].len
    }

    /// Whether one team can hold its whole state.
    pub fn is_one_band(&self) -> bool {
        self.rows() == 1 || self.rows() * self.size() <= LARGEST_BAND
    }

    /// Whether one team must, since it overwrites the factors or sums over all rows for their gradient.
    fn needs_one_band(&self) -> bool {
        self.fused[0].is_some()
            || self.states.as_ref().is_some_and(|states| states.place == self.factors.place)
    }
}

impl Planner<'_> {
    /// Workspace for a wide number at each entry of `model`, row by row.
    pub(super) fn wide_scratch(&mut self, model: &Operand) -> Operand {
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

    /// Summarizes chunks if that pays, sweeps their summaries for the state before each, and sweeps them.
    pub(super) fn sweep(&mut self, sweep: Sweep) {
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
        let (size, steps, threads) = (sweep.size(), sweep.factors.time().len, self.hardware.threads());
        let (typical, tasks) = (steps / self.sequences(), sweep.model.lanes() * self.sequences());
        let longest = if sweep.offsets.is_some() { steps } else { typical };
        // An adjoint goes over a sum again, term by term, if it is NaN.
        let again = if sweep.kind.adjoint { 4 * size } else { 0 };
        let turns = longest * (again + if size <= 32 { 1 } else { size * size / 8 });
        let rows = size + if sweep.addends.is_some() { sweep.rows() } else { 0 };
        // So many multiplications of each thread take as long as a step in order.
        let affordable = 3 + size.min(64).pow(2) / 512;
        let pays =
            typical >= FEWEST_CHUNKED_STEPS && tasks * rows * size * (size + 8) <= affordable * threads;
        let filling = WAVES * threads / (tasks * size * size);
        let wanted =
            if pays && !self.is_sequential(turns) { filling.min(typical / SHORTEST_CHUNK) } else { 1 };
        wanted.max(turns.div_ceil(self.hardware.longest_loop).min(longest / 2)).max(1)
    }

    /// The kernel for so many `pieces`, each a chunk of a sequence of a lane, and how many tasks they make.
    fn divided(&self, sweep: &Sweep, pieces: usize) -> (Matrices, usize) {
        let (size, is_wide) = (sweep.size(), sweep.kind.is_wide());
        let rows = sweep.rows() + if sweep.kind.summarizes { size } else { 0 };
        // More bands share out a long step, but each reads every factor.
        let filling = (2 * self.hardware.units).div_ceil(pieces).min(rows * size / MOST_MEMBERS);
        let bands =
            (rows * size).div_ceil(if is_wide { LARGEST_BAND / 2 } else { LARGEST_BAND }).max(filling);
        let band = if sweep.needs_one_band() { rows } else { rows.div_ceil(bands) };
        let (tasks, entries) = (pieces * rows.div_ceil(band), band * size);

        let share = (tasks * entries / self.hardware.threads()).clamp(1, LARGEST_SHARE);
        let members = (entries / (share + share / 2)).max(PLANE.min(entries)).max(size * size / 8);
        let members = members.next_power_of_two().min(MOST_MEMBERS);
        let is_sparse = tasks * members < self.hardware.units * FEWEST_THREADS;
        let teams = (if is_sparse { PLANE } else { FEWEST_THREADS } / members).max(1);

        let [prefixes, _, gradient] = sweep.fused.each_ref().map(Option::as_ref);
        let row_bytes = teams * size * (self.real().size() + if is_wide { 4 } else { 0 });
        let loaded = size + band * [sweep.addends.as_ref(), prefixes].iter().flatten().count();
        let states = sweep.states.as_ref().or(prefixes).or(sweep.addends.as_ref());
        let kind = Matrices {
            size,
            band,
            depth: size.div_ceil(size.div_ceil((TILE_BYTES / row_bytes).max(1))),
            stretch: 1 << (TILE_BYTES / (loaded * row_bytes)).clamp(1, LONGEST_STRETCH).ilog2(),
            members,
            teams,
            in_plane: members <= self.hardware.plane,
            by_columns: [Some(&sweep.factors), states, gradient].map(|o| o.is_some_and(Operand::by_columns)),
            mirrored: sweep.kind.mirrored && sweep.offsets.is_some(),
            ..sweep.kind
        };
        (kind, tasks)
    }

    fn launch_sweep(&mut self, sweep: &Sweep, chunks: usize, carries: Option<&Operand>) {
        let (lanes, steps, sequences) = (sweep.model.lanes(), sweep.factors.time().len, self.sequences());
        let (kind, tasks) = self.divided(sweep, lanes * sequences * chunks);
        let work = Work {
            body: Body::Matrices(kind),
            threads: kind.members * kind.teams,
            cubes: tasks.div_ceil(kind.teams),
            sizes: Sizes { lanes, steps, chunks, sequences, rows: sweep.rows(), cols: kind.size },
            batch: sweep.model.batch(),
        };
        let [prefixes, origin, gradient] = sweep.fused.each_ref().map(Option::as_ref);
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
