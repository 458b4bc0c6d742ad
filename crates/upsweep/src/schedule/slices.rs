//! Every schedule on a slice of any elements, with both parallel backward passes.

use std::sync::{Mutex, MutexGuard};

use super::chunked::{Chunked, chunked};
use super::pool;
use super::rounds::rounds;
use crate::algebra::Adjoint;
use crate::layout::{Route, Schedule};

/// Leaves each element with its inclusive prefix. One `combine` takes about `cost` nanoseconds.
pub fn scan<E: Clone + Send + Sync>(
    schedule: Schedule,
    elements: &mut [E],
    cost: usize,
    combine: impl Fn(&E, &E) -> E + Sync,
) {
    match schedule {
        Schedule::Sequential => sequential(elements, &combine),
        Schedule::Auto => {
            // About √N chunks of about √N, to keep both the serial part and each chunk short.
            let threads = pool::threads_for(elements.len().saturating_mul(cost));
            let pieces = elements.chunks_mut(4 * elements.len().isqrt().max(4)).map(Mutex::new).collect();
            let scan = Pieces { pieces, combine };
            chunked(&scan, scan.pieces.len(), threads, &mut None, &mut ()).expect("nothing here fails");
        }
        _ => {
            for round in rounds(schedule, elements.len()) {
                round.run(elements, cost, &combine);
            }
        }
    }
}

fn sequential<E>(elements: &mut [E], combine: &impl Fn(&E, &E) -> E) {
    for i in 1..elements.len() {
        elements[i] = combine(&elements[i - 1], &elements[i]);
    }
}

/// A chunk is summarized by scanning it alone. The carry then goes into each of its prefixes.
struct Pieces<'a, E, F> {
    pieces: Vec<Mutex<&'a mut [E]>>,
    combine: F,
}

impl<'a, E: Clone + Send + Sync, F: Fn(&E, &E) -> E + Sync> Chunked for Pieces<'a, E, F> {
    type Carry = Option<E>;
    type Workspace = ();
    type Chunk<'w>
        = (MutexGuard<'w, &'a mut [E]>, Option<E>)
    where
        Self: 'w;

    fn summarize<'w>(&'w self, index: usize, (): &mut ()) -> Self::Chunk<'w> {
        let mut piece = self.pieces[index].lock().unwrap();
        sequential(&mut piece, &self.combine);
        (piece, None)
    }

    fn apply<'w>(&'w self, (piece, start): &mut Self::Chunk<'w>, carry: &mut Option<E>) {
        let last = piece.last_mut().expect("a chunk has elements");
        if let Some(carry) = carry {
            *last = (self.combine)(carry, last);
        }
        *start = carry.replace(last.clone());
    }

    fn sweep<'w>(&'w self, (mut piece, start): Self::Chunk<'w>) {
        if let (Some(start), [earlier @ .., _]) = (start, &mut **piece) {
            earlier.iter_mut().for_each(|prefix| *prefix = (self.combine)(&start, prefix));
        }
    }
}

/// Turns the gradient of each inclusive prefix of `elements` into the gradient of each element.
pub fn pull_back<M: Adjoint>(
    monoid: &M,
    (schedule, route): (Schedule, Route),
    elements: &[M::Element],
    gradients: &mut [M::Gradient],
) {
    let mut prefixes = elements.to_vec();
    if schedule.is_tree() && route == Route::Layers {
        return through_layers(monoid, schedule, &mut prefixes, gradients);
    }
    scan(schedule, &mut prefixes, monoid.cost(), |a, b| monoid.combine(a, b));
    if schedule == Schedule::Sequential {
        for i in (1..elements.len()).rev() {
            let pulled = monoid.pull_earlier(&prefixes[i - 1], &elements[i], &gradients[i]);
            gradients[i - 1] = monoid.add(&gradients[i - 1], &pulled);
        }
    } else {
        by_recurrence(monoid, schedule, (elements, &prefixes), gradients);
    }
    // Each prefix has its whole gradient now, and passes it to its last element.
    let threads = pool::threads_for(elements.len().saturating_mul(monoid.cost()));
    let each = elements.len().div_ceil(4 * threads).max(1);
    pool::for_each(threads, gradients.chunks_mut(each).enumerate(), |(piece, gradients)| {
        for (i, gradient) in (piece * each..).zip(gradients).filter(|&(i, _)| i > 0) {
            *gradient = monoid.pull_later(&prefixes[i - 1], &elements[i], gradient);
        }
    });
}

/// Records what each round overwrites, then undoes the rounds and applies each combine's adjoint.
/// An element that a round only copied keeps its gradient, and gains that of any combine that read it.
fn through_layers<M: Adjoint>(
    monoid: &M,
    schedule: Schedule,
    x: &mut [M::Element],
    gradients: &mut [M::Gradient],
) {
    let combine = |a: &M::Element, b: &M::Element| monoid.combine(a, b);
    let tape: Vec<_> = rounds(schedule, x.len())
        .into_iter()
        .map(|round| (round, round.run(x, monoid.cost(), &combine)))
        .collect();
    for (round, mut overwritten) in tape.into_iter().rev() {
        round.visit(x, 0, &mut overwritten, std::mem::swap);
        let mut pulled = round.map(x.len(), 2 * monoid.cost(), |i| {
            let (earlier, later, grad) = (&x[i - round.distance], &x[i], &gradients[i]);
            (monoid.pull_earlier(earlier, later, grad), monoid.pull_later(earlier, later, grad))
        });
        round.visit(gradients, 0, &mut pulled, |gradient, (_, later)| std::mem::swap(gradient, later));
        round.visit(gradients, round.distance, &mut pulled, |sum, (earlier, _)| {
            *sum = monoid.add(sum, earlier)
        });
    }
}

/// The map `X ↦ addend + X @ M` from the gradient of one prefix to that of the earlier prefix `target`.
///
/// `M` is the Jacobian of `prefix ⊕ span` in the prefix. By associativity a product of such Jacobians
/// is that of the joined span, so the span stands for it. For matrix products it *is* the span's
/// conjugate transpose. The map at the far end has none: it is a constant.
#[derive(Clone)]
struct Pull<E, G> {
    target: usize,
    span: Option<E>,
    addend: G,
}

/// Adds to each prefix's gradient what the later prefixes owe it, by a scan of maps from the far end.
fn by_recurrence<M: Adjoint>(
    monoid: &M,
    schedule: Schedule,
    (elements, prefixes): (&[M::Element], &[M::Element]),
    gradients: &mut [M::Gradient],
) {
    let map = |(target, addend): (usize, &M::Gradient)| Pull {
        target,
        span: elements.get(target + 1).cloned(),
        addend: addend.clone(),
    };
    let mut maps: Vec<_> = gradients.iter().enumerate().rev().map(map).collect();
    scan(schedule, &mut maps, 2 * monoid.cost(), |first, second| {
        let span = second.span.as_ref().expect("only the first map is a constant");
        let pulled = monoid.pull_earlier(&prefixes[second.target], span, &first.addend);
        let span = first.span.as_ref().map(|further| monoid.combine(span, further));
        Pull { target: second.target, span, addend: monoid.add(&second.addend, &pulled) }
    });
    maps.into_iter().for_each(|map| gradients[map.target] = map.addend);
}
