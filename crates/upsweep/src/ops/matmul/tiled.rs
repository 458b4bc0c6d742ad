//! Small matrices, as an algebra for the chunked schedule.
//!
//! Either pass takes a state `X` to `X @ scale + addend` over any span of steps. The scale is the
//! same pass run from the identity, and the addend is that pass run from zero.

use std::marker::PhantomData;

use crate::error::Result;
use crate::kernel::{Real, Tile, Tiles, copy, small};
use crate::layout::{Block, Buffer, Forward, Sweep};
use crate::schedule::{self, Algebra};

pub fn forward<T: Real>(pass: &Forward) -> Result<()> {
    run::<T>(Direction::Forward { exclusive: pass.exclusive }, &pass.sweep())
}

pub fn backward<T: Real>(sweep: &Sweep) -> Result<()> {
    run::<T>(Direction::Backward, sweep)
}

fn run<T: Real>(direction: Direction, sweep: &Sweep) -> Result<()> {
    let shape = [sweep.rows, sweep.factors().matrix().1, sweep.factors().dtype().parts()];
    schedule::run(&Matrices::<T> { direction, shape, real: PhantomData }, sweep)
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward { exclusive: bool },
    Backward,
}

struct Matrices<T> {
    direction: Direction,
    /// Rows, columns and parts of a state.
    shape: [usize; 3],
    real: PhantomData<T>,
}

#[derive(Default)]
struct States {
    buffer: Buffer,
    groups: usize,
    /// No step has been taken from the identity.
    fresh: bool,
}

impl<T: Real> Matrices<T> {
    fn states<'a>(&self, states: &'a mut States) -> Tile<'a, T> {
        Tile::matrices(&mut states.buffer, states.groups, self.shape)
    }

    fn scales<'a>(&self, buffer: &'a mut Buffer, groups: usize) -> Tile<'a, T> {
        let [_, size, parts] = self.shape;
        Tile::matrices(buffer, groups, [size, size, parts])
    }

    fn step(&self, state: &Tile<T>, tiles: &Tiles<T>, fresh: bool) {
        match self.direction {
            Direction::Forward { exclusive } => {
                small::forward(state, &tiles.factors, tiles.out.as_ref(), exclusive, fresh)
            }
            Direction::Backward => small::backward(state, tiles),
        }
    }
}

impl<T: Real> Algebra for Matrices<T> {
    type Real = T;
    type Carry = States;
    /// Scales and addends.
    type Summary = (Buffer, States);

    fn start(&self, carry: &mut States, groups: usize, first: Option<Tile<T>>) {
        (carry.groups, carry.fresh) = (groups, first.is_none());
        let state = self.states(carry);
        match first {
            None if self.direction != Direction::Backward => state.fill_diagonal(T::one()),
            _ => copy(state.block(), &first.map_or(state.block().zeros(), |first| *first.block())),
        }
    }

    fn sweep(&self, carry: &mut States, tiles: &Tiles<T>) {
        let fresh = std::mem::take(&mut carry.fresh);
        self.step(&self.states(carry), tiles, fresh);
    }

    fn summarize(&self, (scales, addends): &mut Self::Summary, tiles: &Tiles<T>) {
        addends.groups = tiles.factors.len(Block::GROUP);
        let (scales, addends) = (self.scales(scales, addends.groups), self.states(addends));
        small::empty_summary(&scales);
        self.step(&scales, &Tiles { upstream: None, out: None, ..*tiles }, false);
        copy(addends.block(), &addends.block().zeros());
        if tiles.upstream.is_some() {
            self.step(&addends, &Tiles { out: None, ..*tiles }, false);
        }
    }

    fn apply(&self, (scales, addends): &mut Self::Summary, carry: &mut States, starts: &mut States) -> bool {
        starts.groups = carry.groups;
        let (scales, ends) = (self.scales(scales, carry.groups), self.states(addends));
        let safe = small::relay(&self.states(carry), &scales, &ends, &self.states(starts));
        if safe {
            std::mem::swap(carry, addends);
            carry.fresh = false;
        }
        safe
    }

    fn finish(&self, carry: &mut States, last: Tile<T>) {
        copy(last.block(), self.states(carry).block());
    }
}
