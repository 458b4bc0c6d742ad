//! The two tree schedules, as rounds of combines that do not depend on each other.

use std::iter::successors;

use super::pool;
use crate::layout::Schedule;

/// `x[i] = x[i - distance] ⊕ x[i]` for `i = first, first + stride, …`, all on the values from before it.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub first: usize,
    pub stride: usize,
    pub distance: usize,
}

/// The rounds that leave each of `len` elements with its inclusive prefix.
pub fn rounds(schedule: Schedule, len: usize) -> Vec<Round> {
    assert!(schedule.is_tree());
    let distances: Vec<usize> =
        successors(Some(1_usize), |d| d.checked_mul(2)).take_while(|&d| d < len).collect();
    let round = |first: fn(usize) -> usize, stride: fn(usize) -> usize| {
        move |&distance: &usize| Round { first: first(distance), stride: stride(distance), distance }
    };
    if schedule == Schedule::HillisSteele {
        return distances.iter().map(round(|d| d, |_| 1)).collect();
    }
    // The up-sweep totals blocks of 2, 4, … at their ends. The down-sweep passes each finished
    // prefix into the middle of the next block. Unlike the exclusive form, it needs no identity.
    let up = distances.iter().map(round(|d| 2 * d - 1, |d| 2 * d));
    let down = distances.iter().rev().map(round(|d| 3 * d - 1, |d| 2 * d));
    up.chain(down).filter(|round| round.first < len).collect()
}

/// A value for each target of a round, in the pieces that threads made them in.
pub struct Layer<V> {
    pieces: Vec<Vec<V>>,
    threads: usize,
}

impl Round {
    /// `value` of each target among `len` elements, on threads if so many nanoseconds each repay them.
    pub fn map<V: Send>(self, len: usize, cost: usize, value: impl Fn(usize) -> V + Sync) -> Layer<V> {
        let targets = (len - self.first).div_ceil(self.stride);
        let threads = pool::threads_for(targets.saturating_mul(cost));
        let each = targets.div_ceil(if threads == 1 { 1 } else { 4 * threads });
        let mut pieces: Vec<Vec<V>> = (0..targets.div_ceil(each)).map(|_| Vec::new()).collect();
        pool::for_each(threads, pieces.iter_mut().enumerate(), |(index, piece)| {
            piece.extend(
                (index * each..targets.min((index + 1) * each)).map(|k| value(self.first + k * self.stride)),
            );
        });
        Layer { pieces, threads }
    }

    /// Visits each value of `layer` with the element that is `back` places before its target.
    pub fn visit<E: Send, V: Send>(
        self,
        elements: &mut [E],
        back: usize,
        layer: &mut Layer<V>,
        visit: impl Fn(&mut E, &mut V) + Sync,
    ) {
        let stretches = elements[self.first - back..].chunks_mut(layer.pieces[0].len() * self.stride);
        pool::for_each(layer.threads, layer.pieces.iter_mut().zip(stretches), |(piece, stretch)| {
            stretch
                .iter_mut()
                .step_by(self.stride)
                .zip(piece)
                .for_each(|(element, value)| visit(element, value));
        });
    }

    /// Runs the round, and returns what it overwrote. Nothing is written until all has been read.
    pub fn run<E: Send + Sync>(
        self,
        elements: &mut [E],
        cost: usize,
        combine: &(impl Fn(&E, &E) -> E + Sync),
    ) -> Layer<E> {
        let mut layer =
            self.map(elements.len(), cost, |i| combine(&elements[i - self.distance], &elements[i]));
        self.visit(elements, 0, &mut layer, std::mem::swap);
        layer
    }
}
