//! Passes over lanes of numbers.

use upsweep::raw::{Operation, Role};

use super::{Operand, Place, Planner, Work};
use crate::kernel::{Algebra, Body, Element, Numbers, Port, RECORD, Shown, Sizes, Team};

/// The threads of a cube.
const FEWEST_THREADS: usize = 128;
const MOST_THREADS: usize = 256;

/// Each thread goes through the totals of all its team's groups, and its share of all chunks.
const MOST_GROUPS: usize = 16;
const MOST_CHUNKS_EACH: usize = 16;

/// A lane of fewer tiles is not worth a second launch.
const FEWEST_CHUNKED_TILES: usize = 8;

/// A lane that is cut gives each multiprocessor about so many cubes.
const WAVES: usize = 8;

/// The bytes of a thread's run, in a pass that needs few registers for each step and in one that needs many.
const LIGHT_RUN: usize = 64;
const HEAVY_RUN: usize = 32;

/// Lanes of a cube that lie side by side: a cache line of them if there are plenty, or else a sector.
const WIDE_ROW: usize = 32;
const NARROW_ROW: usize = 8;

/// See [`Numbers`].
#[derive(Default)]
struct Pass {
    shown: Shown,
    backward: bool,
    recomputes: bool,
}

impl Planner<'_> {
    pub(super) fn forward_numbers(&mut self, output: &Operand) {
        let [factors, addends, powers] =
            [Role::Factors, Role::Addends, Role::Exponents].map(|role| self.operand(role));
        let read = [(Port::Factors, factors.as_ref()), (Port::Addends, addends.as_ref())];
        let shown = match self.outline.operation() {
            Operation::Entropy => return self.reduce_logits(Shown::LastEntropy, output),
            Operation::Cumentropy => Shown::Entropy,
            Operation::Logcumsumexp => Shown::LogSum,
            _ if powers.is_some() => Shown::Mantissa,
            _ => Shown::Value,
        };
        let written = [(Port::States, Some(output)), (Port::Powers, powers.as_ref())];
        self.scan_numbers(output, Pass { shown, ..Pass::default() }, &read, &written);
    }

    fn logits(&self) -> Operand {
        self.operand(Role::Addends).expect("there are logits")
    }

    fn reduce_logits(&mut self, shown: Shown, last: &Operand) {
        match self.logits() {
            logits if logits.is_empty() => self.clear(last),
            logits => {
                let pass = Pass { shown, ..Pass::default() };
                self.scan_numbers(
                    &logits,
                    pass,
                    &[(Port::Addends, Some(&logits))],
                    &[(Port::Last, Some(last))],
                );
            }
        }
    }

    pub(super) fn backward_entropy(&mut self, grad: &Operand) {
        let Some(out) = self.operand(Role::AddendsGrad).filter(|out| !out.is_empty()) else { return };
        let (logits, statistics) = (self.logits(), self.scratch(&out.resized(3, 1, 1), self.real()));
        self.reduce_logits(Shown::Statistics, &statistics);
        let rest =
            [(Port::Prefixes, Some(&statistics)), (Port::Grad, Some(grad)), (Port::States, Some(&out))];
        self.scan_numbers(
            &out,
            Pass { shown: Shown::Slopes, ..Pass::default() },
            &[(Port::Addends, Some(&logits))],
            &rest,
        );
    }

    /// A log-sum moves as a linear recurrence does, with these as its prefixes and its factors.
    fn shares(&mut self, lead: &Operand) -> [Option<Operand>; 2] {
        let (logits, shares) = (self.logits(), [(); 2].map(|()| Some(self.scratch(lead, self.real()))));
        let written = [(Port::States, shares[0].as_ref()), (Port::FactorsGrad, shares[1].as_ref())];
        self.scan_numbers(
            lead,
            Pass { shown: Shown::Shares, ..Pass::default() },
            &[(Port::Addends, Some(&logits))],
            &written,
        );
        shares
    }

    pub(super) fn backward_numbers(&mut self, grad: &Operand) {
        let [factors, addends, output] =
            [Role::Factors, Role::Addends, Role::Output].map(|role| self.operand(role));
        let whole = [Role::FactorsGrad, Role::AddendsGrad].into_iter().filter_map(|role| self.operand(role));
        let candidates = whole.chain(addends.clone()).chain(factors.clone());
        let lead = candidates.into_iter().find(|operand| !operand.repeats()).unwrap_or_else(|| grad.clone());
        let roles = [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad];
        let [factors_grad, addends_grad, initial_grad] = roles.map(|role| self.terms(role, &lead));
        if let (Some(gradient), Some(_)) = (&initial_grad, &self.offsets) {
            // No step writes that of an empty sequence.
            self.clear(gradient);
        }

        let (shown, [prefixes, factors], [of_factors, of_addends]) = match self.outline.operation() {
            Operation::Logcumsumexp => (Shown::Shares, self.shares(&lead), [&addends_grad, &None]),
            // A product's states may have left the range of its output.
            _ => (
                Shown::Value,
                [output.filter(|_| addends.is_some()), factors],
                [&factors_grad, &addends_grad],
            ),
        };
        let recomputes = of_factors.is_some() && prefixes.is_none();
        let read = [
            (Port::Factors, factors.as_ref()),
            (Port::Addends, addends.as_ref().filter(|_| recomputes)),
            (Port::Grad, Some(grad)),
        ];
        let rest = [
            (Port::Prefixes, prefixes.as_ref()),
            (Port::FactorsGrad, of_factors.as_ref()),
            (Port::States, of_addends.as_ref()),
            (Port::Last, initial_grad.as_ref()),
        ];
        self.scan_numbers(&lead, Pass { shown, backward: true, recomputes }, &read, &rest);
        for (role, terms) in roles.into_iter().zip([factors_grad, addends_grad, initial_grad]) {
            self.finish(role, terms);
        }
    }

    /// `summarized` are the operands that a chunk's summary depends on.
    fn scan_numbers(
        &mut self,
        lead: &Operand,
        Pass { shown, backward, recomputes }: Pass,
        summarized: &[(Port, Option<&Operand>)],
        rest: &[(Port, Option<&Operand>)],
    ) {
        let algebra = match self.outline.operation() {
            Operation::Cumprod => Algebra::Product,
            Operation::Cumsum => Algebra::Sum,
            Operation::LinearScan => Algebra::Affine,
            _ => Algebra::Mass,
        };
        let (lanes, steps) = (lead.lanes(), lead.time().len);
        let is_light = algebra == Algebra::Sum || (algebra == Algebra::Product && !backward);
        let team = self.team(lead, is_light, recomputes);
        let (tiles, cubes) = (steps.div_ceil(team.tile()), lanes.div_ceil(team.lanes));
        let chunks = self.chunks(team, tiles, cubes);

        let (marks, initial) = (self.marks(steps), self.operand(Role::Initial));
        let records = 2 * chunks + if recomputes { tiles } else { 0 };
        let keeps_records = chunks > 1 || (recomputes && tiles > 1);
        let [mantissas, exponents] =
            [(RECORD[0], self.real()), (RECORD[1], Element::Int32)].map(|(words, element)| {
                keeps_records.then(|| self.scratch(&lead.resized(records, 1, words), element))
            });
        let common = [
            (Port::Initial, initial.as_ref()),
            (Port::Marks, marks.as_ref()),
            (Port::Mantissas, mantissas.as_ref()),
            (Port::Exponents, exponents.as_ref()),
        ];

        let (exclusive, chunked) = (self.outline.options().exclusive, chunks > 1);
        for summarizes in [true, false].into_iter().skip(usize::from(!chunked || shown == Shown::Slopes)) {
            let body = Body::Numbers(Numbers {
                algebra,
                shown,
                team,
                backward,
                exclusive,
                recomputes,
                chunked,
                summarizes,
            });
            let sizes = Sizes { lanes, steps, chunks, ..Sizes::default() };
            let work =
                Work { body, threads: team.threads(), cubes: cubes * chunks, sizes, batch: lead.batch() };
            self.launch(work, &[summarized, &common, if summarizes { &[] } else { rest }].concat());
        }
    }

    /// A lane gets as few threads as fill the device and keep its loads coalesced. A light pass needs few registers.
    fn team(&self, lead: &Operand, is_light: bool, recomputes: bool) -> Team {
        let (plane, lanes, along) = (self.hardware.plane, lead.lanes(), lead.runs_along());
        let steps = lead.time().len.next_power_of_two();
        let longest_run = if is_light { LIGHT_RUN } else { HEAVY_RUN } / self.real().size();
        let run = longest_run.min(1 << (steps.ilog2() / 2));

        let side_by_side = match lanes.next_power_of_two() {
            _ if along => 1,
            lanes if lanes >= WIDE_ROW * self.hardware.units => WIDE_ROW,
            lanes => lanes.min(NARROW_ROW),
        };
        let group = (plane / side_by_side).max(1);
        let most = (MOST_THREADS / side_by_side).min(MOST_GROUPS * group).min(steps / run);
        let members = match self.hardware.threads().div_ceil(lanes).next_power_of_two() {
            _ if self.is_sequential(steps / run) => 1,
            // A lane of one tile is read once, and one of few is still in the cache the second time.
            _ if along && recomputes => most,
            filling => filling
                .max(group)
                .max((steps / run).div_ceil(self.hardware.longest_loop).next_power_of_two())
                .min(most),
        };
        let lanes = side_by_side.max((FEWEST_THREADS / members).min(lanes.next_power_of_two()));
        let group = members.min(if along { plane } else { (plane / lanes).max(1) });
        Team { lanes, members, group, run, along }
    }

    /// None of them is empty.
    fn chunks(&self, team: Team, tiles: usize, cubes: usize) -> usize {
        let units = self.hardware.units;
        let wanted = match team.members {
            1 => 1,
            _ if cubes * 4 < units * 3 && tiles >= FEWEST_CHUNKED_TILES => WAVES * units / cubes,
            _ => tiles.div_ceil(self.hardware.longest_loop),
        };
        tiles.div_ceil(tiles.div_ceil(wanted.min(MOST_CHUNKS_EACH * team.members)))
    }

    fn marks(&mut self, steps: usize) -> Option<Operand> {
        let offsets = self.offsets.clone()?;
        let element = if self.sequences() < 1 << 28 { Element::Int32 } else { Element::Int64 };
        let marks = self.scratch(&Operand::list(Place::Offsets, element, steps), element);
        let body = Body::Marks { mirrored: self.outline.options().reverse };
        let sizes = Sizes { lanes: 1, steps, sequences: self.sequences(), ..Sizes::default() };
        let work =
            Work { body, threads: MOST_THREADS, cubes: steps.div_ceil(MOST_THREADS), sizes, batch: &[] };
        self.launch(work, &[(Port::Offsets, Some(&offsets)), (Port::Marks, Some(&marks))]);
        Some(marks)
    }
}
