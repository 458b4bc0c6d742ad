//! Scans of numbers, in any monoid.
//!
//! A team walks along a lane one tile at a time. Each thread composes its run of steps, the team scans
//! those, and each sweeps its run from the state before it. If lanes are few they are cut into chunks:
//! one launch summarizes each, and in a second each chunk starts from the summaries before it.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, ArgumentsExpand, Port, View};
use super::monoid::{
    Affine, Algebra, Element, Monoid, Product, Sum, WideAffine, combine, normal, round, value,
};
use super::sequences::{ENDS, STARTS, flagged, sequence_of};
use super::team::{Member, Team, flags, with_flags};
use super::tile::Tiles;
use super::wide::{Wide, real};

/// The floats and the integers of an element that is put aside.
pub const RECORD: [usize; 2] = [2, 3];

/// A launch over lanes of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Numbers {
    pub algebra: Algebra,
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
        (Algebra::Product, false) => forward::expand::<Product>,
        (Algebra::Sum, false) => forward::expand::<Sum>,
        (Algebra::Affine, false) => forward::expand::<Affine>,
        (Algebra::Product, true) => backward::expand::<Product, WideAffine>,
        (Algebra::Sum, true) => backward::expand::<Sum, Sum>,
        (Algebra::Affine, true) => backward::expand::<Affine, Affine>,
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
        let mut carry = chunk.carry::<M>(false);
        let mut ahead = chunk.fetch(chunk.first);
        for tile in chunk.first..chunk.end {
            let run = chunk.advance(&mut ahead, tile, tile + 1);
            let mut state = chunk.before::<M>(&run, &mut carry);
            let mut shown = Array::new(numbers.team.run);
            #[unroll]
            for index in 0..numbers.team.run {
                let before = chunk.entering::<M>(state, &run, index, 1.0);
                state = step::<M>(before, &run, index, 1.0);
                shown[index] = round::<M>(value::<M>(if numbers.exclusive { before } else { state }));
            }
            chunk.tiles.write(&mut states, tile, &shown);
            chunk.hand_on::<M>(state, &mut carry);
        }
    }
}

/// The adjoint of the state is scanned from the far end, in the monoid `A`. `States` gets the gradient
/// of the addends, and `Last` that of the initial state.
#[cube]
fn backward<M: Monoid, A: Monoid>(arguments: &Arguments, #[comptime] numbers: Numbers) {
    let mut chunk = Chunk::new(arguments, numbers);
    let (len, lag) = comptime![(numbers.team.run, usize::from(!numbers.exclusive))];
    let (grad, prefixes) =
        (arguments.view(Port::Grad, chunk.lane), arguments.view(Port::Prefixes, chunk.lane));
    let mut factors_grad = arguments.view(Port::FactorsGrad, chunk.lane);
    let mut addends_grad = arguments.view(Port::States, chunk.lane);
    let mut initial_grad = arguments.view(Port::Last, chunk.lane);

    let mut ahead = chunk.fetch(chunk.end - 1);
    let mut grad_ahead = chunk.tiles.fetch(&grad, chunk.end - 1, 0usize, 0.0f32);
    let mut prefixes_ahead = chunk.tiles.fetch(&prefixes, chunk.end - 1, lag, 0.0f32);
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
        let upstream = chunk.tiles.advance(&mut grad_ahead, &grad, next, 0usize, 0.0f32);
        let saved = chunk.tiles.advance(&mut prefixes_ahead, &prefixes, next, lag, 0.0f32);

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
                of_factors[index] = select(after.live, product, real(0.0));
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

/// A thread's consecutive steps.
#[derive(CubeType)]
struct Run {
    first: usize,
    factors: Array<Real>,
    addends: Array<Real>,
    /// A bit for each step that starts a sequence, and for each that ends one.
    starts: u32,
    ends: u32,
}

/// The factors and addends of a tile, on their way from memory.
#[derive(CubeType)]
struct Ahead {
    factors: Array<Real>,
    addends: Array<Real>,
}

#[cube]
fn step<M: Monoid>(x: Element, run: &Run, #[comptime] index: usize, #[comptime] slack: f32) -> Element {
    M::plus(M::times(x, run.factors[index]), run.addends[index] * real(slack))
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

/// A thread's view of its chunk of its lane: the tiles from `first` to `end`.
///
/// Records hold the summary of each chunk, then that of each chunk's adjoint, then for each tile the
/// summary of those before it in its chunk.
#[derive(CubeType)]
struct Chunk {
    lane: usize,
    index: usize,
    chunks: usize,
    first: usize,
    end: usize,
    member: Member,
    tiles: Tiles,
    factors: View,
    addends: View,
    initial: View,
    marks: View,
    mantissas: View,
    exponents: View,
    #[cube(comptime)]
    numbers: Numbers,
}

#[cube]
impl Chunk {
    fn new(arguments: &Arguments, #[comptime] numbers: Numbers) -> Chunk {
        let marks = arguments.view(Port::Marks, 0);
        let member = Member::new(numbers.team, marks.exists());
        let chunks = if numbers.chunked { arguments.chunks } else { 1usize.runtime() };
        let (index, lane) = (CUBE_POS % chunks, CUBE_POS / chunks * numbers.team.lanes + member.slot);
        let count = arguments.steps.div_ceil(comptime![numbers.team.tile()]);
        let span = count.div_ceil(chunks);
        let tiles = Tiles::new(&member, select(lane < arguments.lanes, arguments.steps, 0usize));
        let lane = min(lane, arguments.lanes - 1);
        Chunk {
            lane,
            index,
            chunks,
            first: index * span,
            end: min(count, (index + 1) * span),
            member,
            tiles,
            factors: arguments.view(Port::Factors, lane),
            addends: arguments.view(Port::Addends, lane),
            initial: arguments.view(Port::Initial, lane),
            marks,
            mantissas: arguments.view(Port::Mantissas, lane),
            exponents: arguments.view(Port::Exponents, lane),
            numbers,
        }
    }

    /// `tile`, or if the chunk lacks it, one that has no steps to load.
    fn within(&self, tile: usize) -> usize {
        let beyond = self.tiles.steps / comptime![self.numbers.team.tile()] + 2;
        select(tile - self.first < self.end - self.first, tile, beyond)
    }

    fn fetch(&self, tile: usize) -> Ahead {
        Ahead {
            factors: self.tiles.fetch(&self.factors, tile, 0usize, 1.0f32),
            addends: self.tiles.fetch(&self.addends, tile, 0usize, 0.0f32),
        }
    }

    /// This thread's run of `tile`, which is in `ahead`. That then holds the tile `next`.
    fn advance(&mut self, ahead: &mut Ahead, tile: usize, next: usize) -> Run {
        let (first, next) = (self.tiles.run_start(tile), self.within(next));
        let len = comptime![self.numbers.team.run];
        Run {
            first,
            factors: self.tiles.advance(&mut ahead.factors, &self.factors, next, 0usize, 1.0f32),
            addends: self.tiles.advance(&mut ahead.addends, &self.addends, next, 0usize, 0.0f32),
            starts: flagged(&self.marks, first, self.tiles.steps, len, STARTS),
            ends: flagged(&self.marks, first, self.tiles.steps, len, ENDS),
        }
    }

    fn starts(&self, run: &Run, #[comptime] index: usize) -> bool {
        let ragged = self.marks.exists();
        if comptime![ragged || index == 0] {
            run.starts & comptime![1u32 << index] != 0
        } else {
            false.runtime()
        }
    }

    /// The state before the first step of `sequence`.
    fn start<M: Monoid>(&self, sequence: usize, #[comptime] slack: f32) -> Element {
        let neutral = real(comptime![if M::SHIFT { 0.0 } else { 1.0 }]);
        M::state(if self.initial.exists() { self.initial.read(sequence) } else { neutral }).magnified(slack)
    }

    /// What a step is applied to: `x`, unless the step starts one of several sequences.
    fn entering<M: Monoid>(
        &self,
        x: Element,
        run: &Run,
        #[comptime] index: usize,
        #[comptime] slack: f32,
    ) -> Element {
        let mut entering = x;
        if self.marks.exists() {
            if self.starts(run, index) {
                entering = self.start::<M>(sequence_of(&self.marks, run.first + index), slack).restarting();
            }
        }
        entering
    }

    /// The adjoint of the state after a step, from that of the state before the next.
    fn leaving<A: Monoid>(&self, x: Element, run: &Run, upstream: Real, #[comptime] index: usize) -> Element {
        let ends = run.ends & comptime![1u32 << index] != 0;
        let later =
            if self.marks.exists() { Element::select(ends, Element::identity().restarting(), x) } else { x };
        if comptime![self.numbers.exclusive] { later } else { A::plus(later, upstream) }
    }

    /// The state before this thread's run. It advances `carry` past the tile, unless the thread is alone.
    fn before<M: Monoid>(&mut self, run: &Run, carry: &mut Element) -> Element {
        if comptime![self.numbers.team.members > 1] {
            let mut own = Element::identity();
            #[unroll]
            for index in 0..comptime![self.numbers.team.run] {
                own = step::<M>(
                    self.entering::<M>(own, run, index, comptime![M::SLACK]),
                    run,
                    index,
                    comptime![M::SLACK],
                );
            }
            self.member.scan::<M>(normal::<M>(own), carry, false, false).magnified(comptime![1.0 / M::SLACK])
        } else {
            *carry
        }
    }

    /// A thread that is alone regroups nothing: it goes on from the state after its run.
    fn hand_on<M: Monoid>(&self, state: Element, carry: &mut Element) {
        if comptime![self.numbers.team.members == 1] {
            *carry = normal::<M>(state);
        }
    }

    /// The state before the chunk, or if `descending` the adjoint after it.
    fn carry<M: Monoid>(&mut self, #[comptime] descending: bool) -> Element {
        let numbers = comptime![self.numbers];
        let members = comptime![numbers.team.members];
        let mut carry = Element::identity();
        if comptime![!descending && !numbers.summarizes] {
            carry = self.start::<M>(0, comptime![if members > 1 { M::SLACK } else { 1.0 }]);
        }
        if comptime![
            numbers.chunked && !numbers.summarizes && (descending || numbers.recomputes || !numbers.backward)
        ] {
            let count = if descending { self.chunks - 1 - self.index } else { self.index };
            let share = count.div_ceil(members);
            let mut own = Element::identity();
            for passed in self.member.rank * share..min(count, (self.member.rank + 1) * share) {
                let record = if descending { 2 * self.chunks - 1 - passed } else { passed };
                own = normal::<M>(combine::<M>(own, self.get(record), self.marks.exists()));
            }
            self.member.scan::<M>(own, &mut carry, false, true);
        }
        carry
    }

    /// Records the summary of the chunk if it is one of several, and with `checkpoints` of its beginnings.
    fn summarize<M: Monoid>(&mut self, #[comptime] checkpoints: bool) {
        let numbers = comptime![self.numbers];
        let end = if numbers.chunked { self.end } else { self.end - 1 };
        let mut carry = if numbers.chunked { Element::identity() } else { self.carry::<M>(false) };
        let mut ahead = self.fetch(self.within(select(self.first < end, self.first, self.end)));
        for tile in self.first..end {
            let run = self.advance(&mut ahead, tile, select(tile + 1 < end, tile + 1, self.end));
            let mut state = self.before::<M>(&run, &mut carry);
            #[unroll]
            for index in 0..comptime![numbers.team.run] {
                state = step::<M>(self.entering::<M>(state, &run, index, 1.0), &run, index, 1.0);
            }
            self.hand_on::<M>(state, &mut carry);
            if checkpoints {
                self.put(2 * self.chunks + tile, carry);
            }
        }
        if numbers.chunked {
            self.put(self.index, carry);
        }
    }

    /// The forward state before each step of a run, from those that were `saved` or else from the one
    /// before the chunk.
    fn states<M: Monoid>(
        &mut self,
        run: &Run,
        saved: &Array<Real>,
        origin: Element,
        tile: usize,
    ) -> Sequence<Wide> {
        let numbers = comptime![self.numbers];
        let mut state = origin;
        if numbers.recomputes {
            let mut carry = origin;
            if tile > self.first {
                let earlier = self.get(2 * self.chunks + tile - 1);
                carry = if numbers.chunked {
                    normal::<M>(combine::<M>(origin, earlier, self.marks.exists()))
                } else {
                    earlier
                };
            }
            state = self.before::<M>(run, &mut carry);
        }
        let mut states = Sequence::new();
        #[unroll]
        for index in 0..comptime![numbers.team.run] {
            if comptime![!numbers.recomputes] {
                state = M::state(saved[index]);
                if self.starts(run, index) {
                    state = self.start::<M>(0, 1.0);
                }
            }
            let before = self.entering::<M>(state, run, index, 1.0);
            states.push(value::<M>(before));
            state = step::<M>(before, run, index, 1.0);
        }
        states
    }

    fn put(&mut self, record: usize, x: Element) {
        if (self.member.rank == 0) & (self.tiles.steps > 0) {
            self.mantissas.store::<Real>(record, 0, 0, x.scale.mantissa);
            self.mantissas.store::<Real>(record, 0, 1, x.shift.mantissa);
            self.exponents.store::<i32>(record, 0, 0, x.scale.exponent);
            self.exponents.store::<i32>(record, 0, 1, x.shift.exponent);
            self.exponents.store::<i32>(record, 0, 2, flags(x));
        }
    }

    fn get(&self, record: usize) -> Element {
        with_flags(self.wide(record, 0), self.wide(record, 1), self.exponents.load::<i32>(record, 0, 2))
    }

    fn wide(&self, record: usize, part: usize) -> Wide {
        Wide {
            mantissa: self.mantissas.load::<Real>(record, 0, part),
            exponent: self.exponents.load::<i32>(record, 0, part),
        }
    }
}
