//! Larger matrices, one product at a time, in the order of the plain loop.
//!
//! Threads take lanes. With too few lanes they take rows, since row `r` of a state needs only
//! row `r` of the one before. `Yᴴ @ S` sums over rows, so threads take its steps instead.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::SCRATCH_BUDGET;
use crate::error::Result;
use crate::kernel::gemm::{Conjugate, Padded, multiply};
use crate::kernel::{Lookahead, Real, copy, copy_operand, fill_identity};
use crate::layout::{Block, Buffer, Forward, Leg, Operand, Region, Scratch, Sweep};
use crate::schedule::pool;

/// Bytes of factors that are packed at once. With as much again of states, they stay in L1.
const PACKED_BYTES: usize = 8 << 10;

/// Bytes of adjoints between the two halves of a shared backward pass. They stay in L2.
const SHARED_BYTES: usize = 512 << 10;

/// How one call's lanes and rows are shared out.
#[derive(Clone, Copy)]
struct Split {
    rows: usize,
    size: usize,
    parts: usize,
    threads: usize,
    /// Bands of rows in each lane.
    bands: usize,
    /// Steps that are packed at once.
    packed: usize,
}

impl Split {
    fn new<T: Real>(factors: &Operand, steps: usize, rows: usize) -> Self {
        let (size, parts, lanes) = (factors.matrix().0, factors.dtype().parts(), factors.lanes());
        let lines = (size * parts).div_ceil(T::LANES) * size * parts;
        let threads =
            pool::threads_for([lanes, steps, lines].into_iter().fold(rows + 4, usize::saturating_mul) / 6);
        let balanced = pool::is_balanced(lanes, threads);
        // A band repays packing each factor again if it has enough rows and enough work.
        let bands = if balanced { 1 } else { threads.min(rows / 4).min(rows * lines / 128).max(1) };
        let packed = (PACKED_BYTES / (lines * T::LANES * size_of::<T>())).clamp(1, steps.max(1));
        Self { rows, size, parts, threads, bands, packed }
    }

    fn band(&self, index: usize) -> Range<usize> {
        index * self.rows / self.bands..(index + 1) * self.rows / self.bands
    }

    fn matrices<'a, T: Real>(
        &self,
        buffer: &'a mut Buffer,
        steps: usize,
        rows: usize,
    ) -> Result<Padded<'a, T>> {
        Padded::new(buffer, [1, steps, rows, self.size, self.parts])
    }

    fn right_factors<'a, T: Real>(&self, buffer: &'a mut Buffer, rows: usize) -> Result<Padded<'a, T>> {
        Padded::new(buffer, [self.parts, self.packed, rows, self.size, self.parts])
    }
}

/// `range` in pieces of `len`.
fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// What `blocks` hold for as many steps again, after `steps`.
fn after<const N: usize>(steps: &Range<usize>, blocks: [Option<Block>; N]) -> Lookahead {
    let mut ahead = Lookahead::default();
    for block in blocks.into_iter().flatten() {
        let len = block.len(Block::STEP);
        ahead.add(&block.steps(steps.end.min(len)..(steps.end + steps.len()).min(len)));
    }
    ahead
}

pub fn forward<T: Real>(pass: &Forward) -> Result<()> {
    let factors = &pass.factors;
    let split = Split::new::<T>(factors, factors.steps(), pass.rows());
    if split.bands > 1 && pass.states.as_ref().is_some_and(|states| states.aliases(factors)) {
        return forward_from_copies::<T>(pass);
    }
    pool::share(split.threads, factors.lanes() * split.bands, &|mut tickets| {
        let mut buffers = Default::default();
        tickets.try_for_each(|task| {
            let lane = factors.locate(task / split.bands, &[]);
            forward_band::<T>(pass, &split, &lane, split.band(task % split.bands), &mut buffers)
        })
    })
}

fn forward_band<T: Real>(
    pass: &Forward,
    split: &Split,
    lane: &Region,
    rows: Range<usize>,
    [a, b]: &mut [Buffer; 2],
) -> Result<()> {
    let [initial, out, last] = [&pass.initial, &pass.states, &pass.last]
        .map(|operand| Some(operand.as_ref()?.lane(lane).rows(rows.clone())));
    let factors = pass.factors.lane(lane);
    let packed = split.right_factors::<T>(a, split.size)?;
    // The carry, then the states that follow from it.
    let mut states = split.matrices::<T>(b, split.packed + 1, rows.len())?;
    match initial {
        Some(initial) => copy(&states.block().step(0), &initial),
        None => fill_identity(&states.block().step(0), rows.start),
    }

    let copied = usize::from(pass.initial.is_none()).min(pass.factors.steps());
    for steps in pieces(0..copied, 1).chain(pieces(copied..pass.factors.steps(), split.packed)) {
        let len = steps.len();
        if steps.start < copied {
            copy(&states.block().step(1), &factors.step(0).rows(rows.clone()));
        } else {
            let right = packed.pack(&factors.steps(steps.clone()), Conjugate::Neither);
            let mut ahead = after(&steps, [out, Some(factors)]);
            multiply(&states.steps(1..len + 1), &states.block().steps(0..len), &right, false, &mut ahead);
        }
        if let Some(out) = out {
            copy(&out.steps(steps), &states.block().steps(if pass.exclusive { 0..len } else { 1..len + 1 }));
        }
        states = carry_over(states, len);
    }
    last.inspect(|last| copy(last, &states.block().step(0)));
    Ok(())
}

/// The same stack with step `last` as its first. From the far end that needs no copy.
fn carry_over<T: Real>(states: Padded<T>, last: usize) -> Padded<T> {
    if last + 1 == states.block().len(Block::STEP) {
        return states.reversed();
    }
    copy(&states.block().step(0), &states.block().step(last));
    states
}

/// In place, a band would overwrite factors that another still needs. So they read copies.
fn forward_from_copies<T: Real>(pass: &Forward) -> Result<()> {
    let (factors, dtype) = (&pass.factors, pass.factors.dtype());
    let step_bytes = factors.lanes() * factors.entries() * dtype.real().size();
    let stretch = (SCRATCH_BUDGET / 4 / step_bytes).clamp(1, factors.steps());
    let [mut a, mut b]: [Scratch; 2] = Default::default();
    let copies = a.like(factors, stretch, pass.rows(), dtype)?;
    let carry = b.like(factors, 1, pass.rows(), dtype.working())?;
    for steps in pieces(0..factors.steps(), stretch) {
        let piece = Forward {
            factors: copies.during(0..steps.len()),
            initial: if steps.start == 0 { pass.initial.clone() } else { Some(carry.clone()) },
            states: pass.states.as_ref().map(|states| states.during(steps.clone())),
            exclusive: pass.exclusive,
            last: Some(carry.clone()),
        };
        copy_operand(&piece.factors, Some(&factors.during(steps)));
        forward::<T>(&piece)?;
    }
    Ok(())
}

pub fn backward<T: Real>(sweep: &Sweep) -> Result<()> {
    let split = Split::new::<T>(sweep.factors(), sweep.steps(), sweep.rows);
    let lanes = sweep.factors().lanes();
    let by_lane = pool::is_balanced(lanes, split.threads);
    pool::share(if by_lane { split.threads } else { 1 }, lanes, &|mut tickets| {
        let (mut adjoints, mut buffers) = Default::default();
        let wakes: Vec<_> = (0..split.rows).map(|_| AtomicUsize::new(0)).collect();
        let split = Split { threads: if by_lane { 1 } else { split.threads }, ..split };
        tickets.try_for_each(|lane| {
            backward_lane::<T>(
                sweep,
                &split,
                &sweep.factors().locate(lane, &[]),
                &wakes,
                &mut adjoints,
                &mut buffers,
            )
        })
    })
}

fn backward_lane<T: Real>(
    sweep: &Sweep,
    split: &Split,
    lane: &Region,
    wakes: &[AtomicUsize],
    adjoints: &mut Buffer,
    buffers: &mut [Buffer; 4],
) -> Result<()> {
    let matrix_bytes = split.rows * split.size * split.parts * size_of::<T>();
    let window =
        if split.threads == 1 { split.packed } else { (SHARED_BYTES / matrix_bytes).max(split.threads) };
    let window = window.min(sweep.steps()).max(1);
    let mut adjoints = split.matrices::<T>(adjoints, window + 1, split.rows)?;
    let first = adjoints.block().step(0);
    copy(&first, &sweep.first.as_ref().map_or(first.zeros(), |terminal| terminal.lane(lane)));
    wakes.iter().for_each(|wake| wake.store(ASLEEP, Relaxed));

    for leg in &sweep.legs {
        for steps in pieces(0..leg.factors.steps(), window) {
            let len = steps.len();
            let window = Window { split, leg, lane, steps, adjoints, wakes };
            if split.threads == 1 {
                window.pull_back(0..split.rows, buffers)?;
                window.gradients(0..len, buffers)?;
            } else {
                pool::share(split.threads, split.bands, &|mut tickets| {
                    let mut buffers = Default::default();
                    tickets.try_for_each(|band| window.pull_back(split.band(band), &mut buffers))
                })?;
                let share = len.div_ceil(4 * split.threads);
                pool::share(split.threads, len.div_ceil(share), &|mut tickets| {
                    let mut buffers = Default::default();
                    tickets
                        .try_for_each(|i| window.gradients(i * share..len.min((i + 1) * share), &mut buffers))
                })?;
            }
            adjoints = carry_over(adjoints, len);
            wakes.iter().filter(|wake| wake.load(Relaxed) != ASLEEP).for_each(|wake| wake.store(0, Relaxed));
        }
    }
    sweep.last.as_ref().inspect(|last| copy(&last.lane(lane), &adjoints.block().step(0)));
    Ok(())
}

/// A row of the adjoint that has been zero so far. It adds nothing, even against infinity or NaN.
const ASLEEP: usize = usize::MAX;

/// Some steps of one lane's backward pass.
struct Window<'a, T> {
    split: &'a Split,
    leg: &'a Leg<'a>,
    lane: &'a Region,
    steps: Range<usize>,
    /// The adjoint that meets each step, and the one that leaves the last.
    adjoints: Padded<'a, T>,
    /// For each row, the step of the window at which it is first not zero.
    wakes: &'a [AtomicUsize],
}

impl<T: Real> Window<'_, T> {
    /// `S[i-1] = G[i-1] + S[i] @ A[i]ᴴ` for some rows.
    fn pull_back(&self, rows: Range<usize>, [buffer, ..]: &mut [Buffer; 4]) -> Result<()> {
        let factors = self.onwards(&self.leg.factors).transposed();
        let upstream = self.leg.upstream.as_ref().map(|upstream| self.onwards(upstream).rows(rows.clone()));
        let packed = self.split.right_factors::<T>(buffer, self.split.size)?;
        let mut start = 0;
        while start < self.steps.len() {
            let all_awake = self.wake(rows.clone(), start);
            let steps = start..self.steps.len().min(start + if all_awake { self.split.packed } else { 1 });
            let next = self.adjoints.steps(steps.start + 1..steps.end + 1);
            let accumulate = upstream.is_some() || !all_awake;
            if accumulate {
                let next = next.block().rows(rows.clone());
                copy(&next, &upstream.map_or(next.zeros(), |upstream| upstream.steps(steps.clone())));
            }
            let right = packed.pack(&factors.steps(steps.clone()), Conjugate::Right);
            let mut ahead = after(&steps, [upstream, Some(factors)]);
            for run in self.awake(rows.clone(), start) {
                let left = self.adjoints.block().steps(steps.clone()).rows(run.clone());
                multiply(&next.rows(run), &left, &right, accumulate, &mut ahead);
            }
            start = steps.end;
        }
        Ok(())
    }

    /// `gradA[i] = Y[i-1]ᴴ @ S[i]` for some steps.
    fn gradients(&self, steps: Range<usize>, [_, a, b, c]: &mut [Buffer; 4]) -> Result<()> {
        let (split, rows) = (self.split, 0..self.split.rows);
        let (Some(prefixes), Some(out)) = (&self.leg.prefixes, &self.leg.out) else { return Ok(()) };
        let (prefixes, out) = (self.onwards(prefixes), self.onwards(out));
        let products = split.matrices::<T>(a, split.packed, split.size)?;
        let all_awake = self.wakes.iter().all(|wake| wake.load(Relaxed) <= steps.start);
        for steps in pieces(steps, if all_awake { split.packed } else { 1 }) {
            let (mut left, mut right) = (prefixes.steps(steps.clone()), self.adjoints.steps(steps.clone()));
            if left.dtype() != T::DTYPE {
                let widened = split.matrices::<T>(b, steps.len(), split.rows)?.block();
                copy(&widened, &left);
                left = widened;
            }
            if split.parts == 2 {
                right = split.right_factors(c, split.rows)?.pack(&right.block(), Conjugate::Left);
            }
            let products = products.steps(0..steps.len());
            if !all_awake {
                copy(&products.block(), &products.block().zeros());
            }
            let mut ahead = after(&steps, [Some(out), Some(prefixes)]);
            for run in self.awake(rows.clone(), steps.start) {
                multiply(
                    &products,
                    &left.rows(run.clone()).transposed(),
                    &right.rows(run),
                    !all_awake,
                    &mut ahead,
                );
            }
            copy(&out.steps(steps), &products.block());
        }
        Ok(())
    }

    /// This lane of `operand`, from the start of the window to the end of the leg.
    fn onwards<'a>(&self, operand: &Operand<'a>) -> Block<'a> {
        operand.block(&self.lane.during(self.steps.start..operand.steps()))
    }

    /// Wakes those of `rows` that are not zero at `step`. Returns whether all are awake.
    fn wake(&self, rows: Range<usize>, step: usize) -> bool {
        let mut all_awake = true;
        for row in rows.filter(|&row| self.wakes[row].load(Relaxed) == ASLEEP) {
            if self.adjoints.is_zero(step, row) {
                all_awake = false;
            } else {
                self.wakes[row].store(step, Relaxed);
            }
        }
        all_awake
    }

    /// The runs of `rows` that are awake at `step`.
    fn awake(&self, mut rows: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
        let is_awake = move |row: &usize| self.wakes[*row].load(Relaxed) <= step;
        std::iter::from_fn(move || {
            let start = rows.find(is_awake)?;
            Some(start..rows.find(|row| !is_awake(row)).unwrap_or(rows.end))
        })
    }
}
