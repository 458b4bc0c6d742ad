//! Larger matrices, one product at a time, in the order of the plain loop.
//!
//! Threads take lanes. With too few lanes, a *crew* forms a wavefront over one. Row `r` of a state needs
//! only row `r` of the one before, so a thread takes a window of steps and crosses it with one
//! band of rows after another, handing each band on to the thread with the next window. Going
//! backward it then forms its window's gradients, which wait for nobody. Each factor is read by
//! one thread. With too few steps as well, a *team* shares the rows of each product.
//!
//! The order of every sum stays the same.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use crate::error::Result;
use crate::kernel::complex::Conjugate;
use crate::kernel::gemm::{Product, Rows};
use crate::kernel::{Lookahead, Real, copy, fill_identity};
use crate::layout::{Block, Buffer, Leg, Operand, Region, Sweep};
use crate::schedule::{Plan, Relay, pool};

/// Bytes of factors in a window of a thread that works alone. They stay in the first-level cache.
const WINDOW_BYTES: usize = 16 << 10;

/// The same in a wavefront, where each window pays for a hand-over. They stay in the second.
const SHARED_WINDOW_BYTES: usize = 128 << 10;

/// So many rows use a factor often enough to repay an aligned copy of it.
const ROWS_WORTH_A_COPY: usize = 96;

/// A team's threads all read each factor, so they count as so many times dearer than others. With this, a second
/// joins near 120×120 in `f32`. At 184×184 it made a chain 1.7 times as fast.
const TEAM_COST: usize = 2;

/// The fewest rows for a thread of a team: two patches of the kernel.
const FEWEST_ROWS: usize = 12;

pub fn run<T: Real>(sweep: &Sweep) -> Result<()> {
    let pass = Pass::<T>::new(sweep);
    pass.plan.share(pass.plan.threads, |tasks| {
        let (mut carry, mut buffers) = Default::default();
        for task in tasks {
            pass.task(task, &mut carry, &mut buffers)?;
        }
        Ok(())
    })
}

fn factors<'a, 'b>(leg: &'a Leg<'b>) -> &'a Operand<'b> {
    leg.factors.as_ref().expect("matrices have factors")
}

/// Room for a window's factors, states, addends, prefixes and gradients.
type Buffers = [Buffer; 5];

struct Pass<'a, 'b, T> {
    sweep: &'a Sweep<'b>,
    plan: Plan,
    /// Threads on each task. If there are several, tasks take turns.
    crew: usize,
    bands: usize,
    /// Threads on each product, if the crew is one.
    team: usize,
    /// Steps in a window.
    window: usize,
    real: PhantomData<T>,
}

impl<'a, 'b, T: Real> Pass<'a, 'b, T> {
    fn new(sweep: &'a Sweep<'b>) -> Self {
        let (lead, rows) = (sweep.lead(), sweep.rows);
        let (size, parts, lanes) = (lead.matrix().1, lead.dtype().parts(), lead.lanes());
        let products = if sweep.legs[0].gradients.is_some() { 2 } else { 1 };
        let lines = (size * parts).div_ceil(T::LANES) * size;
        let each = lines.saturating_mul(parts).saturating_mul(rows + 4).div_ceil(5);
        let nanoseconds = [lanes, sweep.steps(), products].into_iter().fold(each, usize::saturating_mul);
        let threads = pool::threads_for(nanoseconds);
        let steps_in =
            |bytes: usize| (bytes / (lines * T::LANES * size_of::<T>()).max(1)).max(lead.interleaved());
        let shared_window = steps_in(SHARED_WINDOW_BYTES).min(sweep.steps() / (8 * threads)).max(2);
        // A band needs eight sums to keep the multipliers busy.
        let sums = rows * parts * lines / size;
        let bands = threads.div_ceil(products).min(sums / 8).min(rows / 2).max(1);
        let crew = threads.min(bands * products).min(sweep.steps() / (2 * shared_window));
        let team = pool::threads_for(each / TEAM_COST).min(rows / FEWEST_ROWS);
        let (plan, crew, bands, team, window) = if lanes.max(crew) <= team / 2 {
            (Plan::of_lanes(lead, 1, 1), 1, 1, team, lead.interleaved())
        } else if lanes < crew {
            (Plan::of_lanes(lead, 1, 1), crew, bands, 1, shared_window)
        } else {
            // A window is cut from whichever of time and lanes is contiguous.
            let room = steps_in(WINDOW_BYTES);
            let window =
                if lead.inner_axis().is_some() { room / lanes } else { sweep.steps() }.clamp(1, room);
            (Plan::of_lanes(lead, room / window, threads), 1, 1, 1, window)
        };
        Self { sweep, plan, crew, bands, team, window, real: PhantomData }
    }

    /// Runs `work` on so many `rows`, which a team shares out.
    fn share_rows(
        &self,
        rows: usize,
        ahead: &mut Lookahead,
        work: impl Fn(Range<usize>, &mut Lookahead) + Sync,
    ) {
        if self.team == 1 {
            return work(0..rows, ahead);
        }
        pool::for_each_part(self.team, rows, |rows| work(rows, &mut Lookahead::default()));
    }

    fn band(&self, index: usize) -> Range<usize> {
        index * self.sweep.rows / self.bands..(index + 1) * self.sweep.rows / self.bands
    }

    fn states<'c>(&self, buffer: &'c mut Buffer, at: &Region) -> Result<Rows<'c, T>> {
        let [rows, size, parts] = self.sweep.state();
        Rows::new(buffer, [at.groups.len, at.steps, rows, size, parts])
    }

    fn task(&self, task: usize, carry: &mut Buffer, buffers: &mut Buffers) -> Result<()> {
        let (sweep, region) = (self.sweep, |task| self.plan.region(self.sweep.lead(), task));
        let (lanes, next) = (region(task), region((task + 1) % self.plan.tasks));
        let carry = self.states(carry, &lanes)?;
        let mut start = 0;
        match &sweep.first {
            Some(first) => copy(&carry.block(), &first.lane(&lanes)),
            None if !sweep.course.multiplies_out() => copy(&carry.block(), &carry.block().zeros()),
            None if sweep.steps() == 0 => fill_identity(&carry.block()),
            // The first product is a copy, since the identity would turn infinity into NaN.
            None => {
                copy(&carry.block(), &factors(&sweep.legs[0]).block(&lanes));
                match sweep.legs[0].states.as_ref().map(|out| out.block(&lanes)) {
                    Some(out) if sweep.course.exclusive => fill_identity(&out),
                    Some(out) => copy(&out, &carry.block()),
                    None => {}
                }
                start = 1;
            }
        }
        for leg in &sweep.legs {
            self.leg(leg, [&lanes, &next], start, carry, buffers)?;
        }
        sweep.last.as_ref().inspect(|last| copy(&last.lane(&lanes), &carry.block()));
        Ok(())
    }

    /// Takes `carry` across a leg of `lanes` from step `start`, and meanwhile asks for the `next` lanes.
    fn leg(
        &self,
        leg: &Leg,
        [lanes, next]: [&Region; 2],
        start: usize,
        carry: Rows<T>,
        buffers: &mut Buffers,
    ) -> Result<()> {
        let end = leg.steps();
        let relays: SmallVec<[_; 1]> =
            (0..self.bands).map(|band| Relay::new(carry.rows(self.band(band)))).collect();
        let windows = (end - start).div_ceil(self.window);
        let at = |window: usize| {
            let start = start + window % windows * self.window;
            if window < windows { lanes } else { next }.during(start..end.min(start + self.window))
        };
        let cross = |window: usize, buffers: &mut Buffers| {
            self.window(
                leg,
                &at(window),
                (&relays, window),
                Lookahead::of(leg, &at(window + self.crew)),
                buffers,
            )
        };
        if self.crew == 1 {
            return (0..windows).try_for_each(|window| cross(window, buffers));
        }
        pool::share(self.crew, windows, &|mut tickets| {
            let mut buffers = Default::default();
            tickets.try_for_each(|window| cross(window, &mut buffers))
        })
    }

    /// Going forward `Y[i] = Y[i-1] @ A[i] + B[i]`.
    /// Going backward `S[i-1] = G[i-1] + S[i] @ A[i]ᴴ`, then `gradA[i] = Y[i-1]ᴴ @ S[i]`.
    fn window(
        &self,
        leg: &Leg,
        at: &Region,
        (relays, number): (&[Relay<Rows<T>>], usize),
        mut ahead: Lookahead,
        [a, b, c, d, e]: &mut Buffers,
    ) -> Result<()> {
        let turns: SmallVec<[_; 2]> = relays.iter().map(|relay| relay.turn(number)).collect();
        let backward = self.sweep.course.backward;
        let overwritten =
            |operand: &Operand| leg.states.iter().chain(&leg.gradients).any(|out| out.aliases(operand));
        let gather = |operand: &Operand, block, buffer, copied| {
            if copied || overwritten(operand) {
                Rows::<T>::copied(block, buffer)
            } else {
                Rows::gather(block, buffer)
            }
        };
        let out = leg.states.as_ref().map(|out| out.block(at));

        let block = if backward { factors(leg).block(at).transposed() } else { factors(leg).block(at) };
        let factors = gather(factors(leg), block, a, self.sweep.rows >= ROWS_WORTH_A_COPY)?;
        let states = match out {
            Some(out) if !backward => Rows::room_for(out, b)?,
            _ => self.states(b, at)?,
        };
        let addends =
            leg.addends.as_ref().map(|addends| gather(addends, addends.block(at), c, false)).transpose()?;
        for (band, turn) in turns.into_iter().enumerate() {
            let (states, addends) = (states.rows(self.band(band)), addends.map(|g| g.rows(self.band(band))));
            let carry = *turn.wait();
            self.share_rows(self.band(band).len(), &mut ahead, |rows, ahead| {
                let addends = addends.map(|g| g.rows(rows.clone()));
                self.cross(carry.rows(rows.clone()), factors, addends, states.rows(rows), ahead);
            });
        }

        if let (Some(out), Some(prefixes)) = (leg.gradients.as_ref().map(|out| out.block(at)), &leg.prefixes)
        {
            let (mut left, gradients) = (prefixes.block(at), Rows::room_for(out, e)?);
            // The copy of the factors has served by now.
            if overwritten(prefixes) || left.dtype() != T::DTYPE {
                left = Rows::<T>::copied(left, a)?.block();
            }
            let product = Product {
                out: gradients,
                left: left.transposed(),
                right: states,
                addend: None,
                conjugate: Conjugate::Left,
            };
            self.share_rows(out.len(Block::ROW), &mut ahead, |rows, ahead| {
                Product { out: gradients.rows(rows.clone()), left: product.left.rows(rows), ..product }
                    .run(ahead);
            });
            // What is not finite in any prefix is so in the latest, which is the first here.
            if !gradients.is_finite_along(Block::ROW) {
                let left = Rows::<T>::copied(left, d)?;
                states.where_zero(left, None);
                Product { left: left.block().transposed(), ..product }.run(&mut ahead);
            }
            gradients.scatter(&out);
        }
        out.inspect(|out| states.scatter(out));
        Ok(())
    }

    /// Takes `carry` across `factors`, and leaves in `states` what it is before each step, or after
    /// each in an inclusive scan.
    fn cross(
        &self,
        carry: Rows<T>,
        factors: Rows<T>,
        addends: Option<Rows<T>>,
        states: Rows<T>,
        ahead: &mut Lookahead,
    ) {
        let conjugate = if self.sweep.course.backward { Conjugate::Right } else { Conjugate::Neither };
        let mut multiply = |out: Rows<T>, left: Rows<T>, steps: Range<usize>| {
            let (right, addend) = (factors.steps(steps.clone()), addends.map(|g| g.steps(steps)));
            Product { out, left: left.block(), right, addend, conjugate }.run(ahead);
        };
        let len = states.block().len(Block::STEP);
        let (first, last) = (states.steps(0..1), states.steps(len - 1..len));
        let (earlier, later) = (states.steps(0..len - 1), states.steps(1..len));
        if !self.sweep.course.shows_before() {
            multiply(first, carry, 0..1);
            multiply(later, earlier, 1..len);
            copy(&carry.block(), &last.block());
        } else {
            copy(&first.block(), &carry.block());
            multiply(later, earlier, 0..len - 1);
            multiply(carry, last, len - 1..len);
        }
        // A row of an adjoint that is zero adds nothing, even against infinity or NaN. Such a factor
        // shows in every row, so the steps are taken again only if it was met.
        if self.sweep.course.backward && !carry.is_finite_along(Block::COL) {
            for step in 0..len {
                let before = states.steps(step..step + 1);
                let after = if step + 1 < len { states.steps(step + 1..step + 2) } else { carry };
                multiply(after, before, step..step + 1);
                before.where_zero(after, addends.map(|g| g.steps(step..step + 1)));
            }
        }
    }
}
