//! A thread's way through its chunk of a lane of numbers.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, Port, View};
use super::monoid::{Element, Monoid, combine, normal, value};
use super::numbers::{Numbers, Shown};
use super::sequences::{ENDS, STARTS, flagged, sequence_of};
use super::team::{Member, flags, with_flags};
use super::tile::Tiles;
use super::wide::{Wide, real};

/// The floats and the integers of an element that is put aside.
pub const RECORD: [usize; 2] = [3, 3];

/// A thread's consecutive steps.
#[derive(CubeType)]
pub struct Run {
    pub first: usize,
    pub factors: Array<Real>,
    pub addends: Array<Real>,
    /// A bit for each step that starts a sequence, and for each that ends one.
    starts: u32,
    ends: u32,
}

/// The factors and addends of a tile, on their way from memory.
#[derive(CubeType)]
pub struct Ahead {
    factors: Array<Real>,
    addends: Array<Real>,
}

#[cube]
pub fn step<M: Monoid>(x: Element, run: &Run, #[comptime] index: usize, #[comptime] slack: f32) -> Element {
    M::plus(M::times(x, run.factors[index]), run.addends[index] * real(slack))
}

/// A thread's view of its chunk of its lane: the tiles from `first` to `end`.
///
/// Records hold the summary of each chunk, then that of each chunk's adjoint, then for each tile the
/// summary of those before it in its chunk.
#[derive(CubeType)]
pub struct Chunk {
    pub lane: usize,
    pub index: usize,
    pub chunks: usize,
    pub first: usize,
    pub end: usize,
    pub member: Member,
    pub tiles: Tiles,
    factors: View,
    addends: View,
    initial: View,
    pub marks: View,
    mantissas: View,
    exponents: View,
    #[cube(comptime)]
    numbers: Numbers,
}

#[cube]
impl Chunk {
    pub fn new(arguments: &Arguments, #[comptime] numbers: Numbers) -> Chunk {
        let marks = arguments.view(Port::Marks, 0);
        let member = Member::new(numbers.team, marks.exists());
        let chunks = if numbers.chunked { arguments.chunks } else { 1usize.runtime() };
        let (index, lane) = (CUBE_POS % chunks, CUBE_POS / chunks * numbers.team.lanes + member.slot);
        let count = arguments.steps.div_ceil(comptime![numbers.team.tile()]);
        let span = count.div_ceil(chunks);
        let steps = select(lane < arguments.lanes, arguments.steps, 0usize);
        let tiles = Tiles::new(&member, steps, comptime![numbers.shown.is_ordered()]);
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
    pub fn within(&self, tile: usize) -> usize {
        let beyond = self.tiles.steps / comptime![self.numbers.team.tile()] + 2;
        select(tile - self.first < self.end - self.first, tile, beyond)
    }

    pub fn fetch(&self, tile: usize) -> Ahead {
        Ahead {
            factors: self.tiles.fetch(&self.factors, tile, 0usize, real(1.0)),
            addends: self.tiles.fetch(&self.addends, tile, 0usize, real(0.0)),
        }
    }

    /// This thread's run of `tile`, which is in `ahead`. That then holds the tile `next`.
    pub fn advance(&mut self, ahead: &mut Ahead, tile: usize, next: usize) -> Run {
        let (first, next) = (self.tiles.run_start(tile), self.within(next));
        let len = comptime![self.numbers.team.run];
        Run {
            first,
            factors: self.tiles.advance(&mut ahead.factors, &self.factors, next, 0usize, real(1.0)),
            addends: self.tiles.advance(&mut ahead.addends, &self.addends, next, 0usize, real(0.0)),
            starts: flagged(&self.marks, first, self.tiles.steps, len, STARTS),
            ends: flagged(&self.marks, first, self.tiles.steps, len, ENDS),
        }
    }

    pub fn starts(&self, run: &Run, #[comptime] index: usize) -> bool {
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
        let is_given = self.initial.exists();
        if comptime![M::SPREAD && !is_given] {
            Element::identity()
        } else {
            M::state(if is_given { self.initial.read(sequence) } else { neutral }).magnified(slack)
        }
    }

    /// What a step is applied to: `x`, unless the step starts one of several sequences.
    pub fn entering<M: Monoid>(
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
    pub fn leaving<A: Monoid>(
        &self,
        x: Element,
        run: &Run,
        upstream: Real,
        #[comptime] index: usize,
    ) -> Element {
        let ends = run.ends & comptime![1u32 << index] != 0;
        let later =
            if self.marks.exists() { Element::select(ends, Element::identity().restarting(), x) } else { x };
        if comptime![self.numbers.exclusive] { later } else { A::plus(later, upstream) }
    }

    /// The state before this thread's run. It advances `carry` past the tile, unless the thread is alone.
    pub fn before<M: Monoid>(&mut self, run: &Run, carry: &mut Element) -> Element {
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
    pub fn hand_on<M: Monoid>(&self, state: Element, carry: &mut Element) {
        if comptime![self.numbers.team.members == 1] {
            *carry = normal::<M>(state);
        }
    }

    /// The state before the chunk, or if `descending` the adjoint after it.
    pub fn carry<M: Monoid>(&mut self, #[comptime] descending: bool) -> Element {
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
    pub fn summarize<M: Monoid>(&mut self, #[comptime] checkpoints: bool) {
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
    pub fn states<M: Monoid>(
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
            states.push(if comptime![numbers.shown == Shown::Shares] {
                Wide::plain(saved[index])
            } else {
                value::<M>(before)
            });
            state = step::<M>(before, run, index, 1.0);
        }
        states
    }

    /// Whether this thread writes what its whole team has found.
    pub fn leads(&self) -> bool {
        (self.member.rank == 0) & (self.tiles.steps > 0)
    }

    pub fn put(&mut self, record: usize, x: Element) {
        if self.leads() {
            self.mantissas.store::<Real>(record, 0, 0, x.scale.mantissa);
            self.mantissas.store::<Real>(record, 0, 1, x.shift.mantissa);
            self.mantissas.store::<Real>(record, 0, 2, x.spread);
            self.exponents.store::<i32>(record, 0, 0, x.scale.exponent);
            self.exponents.store::<i32>(record, 0, 1, x.shift.exponent);
            self.exponents.store::<i32>(record, 0, 2, flags(x));
        }
    }

    fn get(&self, record: usize) -> Element {
        let spread = self.mantissas.load::<Real>(record, 0, 2);
        with_flags(
            self.wide(record, 0),
            self.wide(record, 1),
            spread,
            self.exponents.load::<i32>(record, 0, 2),
        )
    }

    fn wide(&self, record: usize, part: usize) -> Wide {
        Wide {
            mantissa: self.mantissas.load::<Real>(record, 0, part),
            exponent: self.exponents.load::<i32>(record, 0, part),
        }
    }
}
