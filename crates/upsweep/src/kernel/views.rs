//! Tiles of numbers, cut down to what an inner loop needs.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::lookahead::{prefetch, prefetch_stream};
use super::pairs::{Pairs, SPAN, Span, Spans, Steps, for_each_line};
use super::vector::{Real, load, load_padded, store, store_first};
use super::{Across, Along, Layout, Tile, Tiles};
use crate::layout::{Axis, Block};

/// One lane of a tile [`Along`] time.
#[derive(Clone, Copy)]
pub struct Run<'a, T, const REVERSE: bool> {
    first: *mut T,
    len: usize,
    borrow: PhantomData<&'a T>,
}

/// One lane of [`Tiles`].
#[derive(Clone, Copy)]
pub struct Runs<'a, T, const REVERSE: bool> {
    pub factors: Option<Run<'a, T, REVERSE>>,
    pub addends: Option<Run<'a, T, REVERSE>>,
    pub prefixes: Option<Run<'a, T, REVERSE>>,
    pub states: Option<Run<'a, T, REVERSE>>,
    pub gradients: Option<Run<'a, T, REVERSE>>,
    pub keep: Option<Run<'a, T, REVERSE>>,
}

impl<'a, T: Real, const REVERSE: bool> Tiles<'a, Along<T, REVERSE>> {
    #[inline(always)]
    pub fn runs(&self, group: usize) -> Runs<'a, T, REVERSE> {
        let steps = self.steps;
        let run = |tile: Tile<'a, _>| Run::of(tile.block(), group, steps);
        let keep =
            self.keep.filter(|keep| keep.dtype() == T::DTYPE && Along::<T, REVERSE>::fits(keep.axes()));
        assert!(keep.is_some() == self.keep.is_some());
        Runs {
            factors: self.factors.map(run),
            addends: self.addends.map(run),
            prefixes: self.prefixes.map(run),
            states: self.states.map(run),
            gradients: self.gradients.map(run),
            keep: keep.map(|keep| Run::of(&keep, group, steps)),
        }
    }
}

impl<T: Real, const REVERSE: bool> Runs<'_, T, REVERSE> {
    #[inline(always)]
    pub fn factors(&self) -> Run<'_, T, REVERSE> {
        self.factors.expect("a product has factors")
    }

    /// The factors and addends of some steps. At the start of a sequence the factor is multiplied by
    /// zero, and the addend is zero if it is `dropped`, or gains any seed.
    /// `watch` sees each line of factors.
    #[inline(always)]
    pub fn maps<S: Simd, const N: usize>(
        self,
        pairs: Pairs<S, REVERSE>,
        steps: Steps,
        dropped: bool,
        watch: impl FnMut(T::Line<S>),
    ) -> ([Span<S>; N], [Span<S>; N]) {
        let (zero, one) = (pairs.splat(0.0), pairs.splat(1.0));
        let (mut x, mut g) = ([(one, one); N], [(zero, zero); N]);
        if let Some(factors) = self.factors {
            let spans = factors.load(pairs.0, steps, T::one());
            for_each_line::<S, T, N>(spans, watch);
            x = pairs.split::<T, N>(spans);
        }
        if let Some(addends) = self.addends {
            let spans = addends.load(pairs.0, steps, T::zero());
            g = pairs.split::<T, N>(if dropped {
                self.restarted(pairs.0, steps, spans, T::zero())
            } else {
                spans
            });
        }
        if let Some(keep) = self.keep {
            let starts = pairs.zeros::<T, N>(keep.load(pairs.0, steps, T::one()));
            if let (Some(seeds), None) = (self.prefixes, self.gradients) {
                let seeds = pairs.split::<T, N>(seeds.load(pairs.0, steps, T::zero()));
                for (k, (first, second)) in starts.into_iter().enumerate() {
                    g[k].0 = first.select(seeds[k].0.mul_add(x[k].0, g[k].0), g[k].0);
                    g[k].1 = second.select(seeds[k].1.mul_add(x[k].1, g[k].1), g[k].1);
                }
            }
            for (x, (first, second)) in x.iter_mut().zip(starts) {
                *x = (first.select(x.0 * zero, x.0), second.select(x.1 * zero, x.1));
            }
        }
        (x, g)
    }

    /// The prefixes of some steps, which are `start` at the start of a sequence.
    #[inline(always)]
    pub fn prefixes<S: Simd, const N: usize>(self, simd: S, steps: Steps, start: T) -> Spans<S, T, N> {
        let y = self.prefixes.expect("a gradient has prefixes").load(simd, steps, T::one());
        self.restarted(simd, steps, y, start)
    }

    /// `spans`, but `start` at each step that starts a sequence.
    #[inline(always)]
    pub fn restarted<S: Simd, const N: usize>(
        self,
        simd: S,
        steps: Steps,
        mut spans: Spans<S, T, N>,
        start: T,
    ) -> Spans<S, T, N> {
        if let Some(keep) = self.keep {
            for (lines, keep) in spans.iter_mut().zip(keep.load::<S, N>(simd, steps, T::one())) {
                for line in 0..SPAN / T::LANES {
                    lines[line] =
                        keep[line].simd_eq(T::zero()).select(T::Line::splat(simd, start), lines[line]);
                }
            }
        }
        spans
    }
}

impl<'a, T: Real, const REVERSE: bool> Run<'a, T, REVERSE> {
    /// `block` has the layout.
    #[inline(always)]
    fn of(block: &Block<'a>, group: usize, len: usize) -> Self {
        assert!(block.len(Block::STEP) == len);
        let first = block.data().wrapping_offset(block.axes()[Block::GROUP].offset(group)).cast();
        Self { first, len, borrow: PhantomData }
    }

    /// Some steps, a span at a time. Each span is in memory order, and then `padding`.
    #[inline(always)]
    pub fn load<S: Simd, const N: usize>(self, simd: S, steps: Steps, padding: T) -> Spans<S, T, N> {
        let mut spans = [[T::Line::splat(simd, padding); 2]; N];
        self.for_each_line::<N>(
            steps,
            #[inline(always)]
            |k, line, address, len| {
                // SAFETY: `len` elements follow the address.
                spans[k][line] = unsafe { load_padded(simd, address, len, padding) };
            },
        );
        spans
    }

    #[inline(always)]
    pub fn store<S: Simd, const N: usize>(self, steps: Steps, spans: Spans<S, T, N>) {
        // SAFETY: `len` elements follow the address.
        self.for_each_line::<N>(
            steps,
            #[inline(always)]
            |k, line, address, len| unsafe { store_first(address, spans[k][line], len) },
        );
    }

    /// Visits each line of each span with its address and how many of `steps` it holds.
    #[inline(always)]
    fn for_each_line<const N: usize>(
        self,
        (start, len): Steps,
        mut visit: impl FnMut(usize, usize, *mut T, usize),
    ) {
        assert!(len <= N * SPAN && len <= self.len && start <= self.len - len);
        for k in 0..N {
            let skipped = len.min(k * SPAN);
            let len = (len - skipped).min(SPAN);
            let lowest = self.lowest(start + skipped, len);
            for line in 0..SPAN / T::LANES {
                let address = lowest.wrapping_add(line * T::LANES);
                prefetch_stream(address.cast(), if REVERSE { -1 } else { 1 });
                visit(k, line, address, len.saturating_sub(line * T::LANES).min(T::LANES));
            }
        }
    }

    #[inline(always)]
    fn lowest(self, start: usize, len: usize) -> *mut T {
        if REVERSE {
            self.first.wrapping_add(1).wrapping_sub(start + len)
        } else {
            self.first.wrapping_add(start)
        }
    }
}

/// One line of a tile [`Across`] lanes, on a walk through its steps or its groups.
#[derive(Clone, Copy)]
pub struct Cursor<'a, T> {
    line: *mut u8,
    stride: isize,
    /// How far away the line to ask for is.
    ahead: isize,
    borrow: PhantomData<&'a T>,
}

/// The same place in each of [`Tiles`].
#[derive(Clone, Copy)]
pub struct Cursors<'a, T> {
    pub factors: Option<Cursor<'a, T>>,
    pub addends: Option<Cursor<'a, T>>,
    pub prefixes: Option<Cursor<'a, T>>,
    pub states: Option<Cursor<'a, T>>,
    pub gradients: Option<Cursor<'a, T>>,
}

impl<'a, T: Real, const P: usize> Tile<'a, Across<T, P>> {
    #[inline(always)]
    pub fn cursor(&self, group: usize, step: usize) -> Cursor<'a, T> {
        let line = self.block().address([group, step, 0, 0, 0, 0]);
        Cursor { line, stride: 0, ahead: 0, borrow: PhantomData }
    }

    /// A cursor for each of `len` steps of a group from `start`, which looks so many steps `ahead`.
    #[inline(always)]
    pub fn column(
        &self,
        [group, start, len]: [usize; 3],
        ahead: usize,
    ) -> impl Fn(usize) -> Cursor<'a, T> + Copy {
        let (first, steps) = (self.cursor(group, start), self.block().axes()[Block::STEP]);
        assert!(len <= steps.len - start);
        let (steps, ahead) = (Axis::new(len, steps.stride), ahead as isize * steps.stride);
        move |step| Cursor { line: first.line.wrapping_offset(steps.offset(step)), ahead, ..first }
    }
}

impl<'a, T: Real, const P: usize> Tiles<'a, Across<T, P>> {
    /// Visits each step of one group in order. The cursors look so many steps `ahead`.
    #[inline(always)]
    pub fn for_each_step(&self, group: usize, ahead: usize, visit: impl FnMut(usize, Cursors<'a, T>)) {
        self.walk([group, 0], (Block::STEP, 1), ahead, self.steps, visit);
    }

    /// Visits each group at one step, in the direction that time has in memory.
    #[inline(always)]
    pub fn for_each_group(&self, step: usize, ahead: usize, mut visit: impl FnMut(usize, Cursors<'a, T>)) {
        let falls =
            self.states.or(self.factors).is_some_and(|tile| tile.block().axes()[Block::STEP].stride < 0);
        let (first, by) = if falls { (self.groups - 1, -1) } else { (0, 1) };
        self.walk(
            [first, step],
            (Block::GROUP, by),
            ahead,
            self.groups,
            #[inline(always)]
            |index, cursors| visit(first.wrapping_add_signed(by * index as isize), cursors),
        );
    }

    /// Visits all `len` positions of an axis from one end of it.
    #[inline(always)]
    fn walk(
        &self,
        [group, step]: [usize; 2],
        (axis, by): (usize, isize),
        ahead: usize,
        len: usize,
        mut visit: impl FnMut(usize, Cursors<'a, T>),
    ) {
        if len == 0 {
            return;
        }
        macro_rules! walk {
            ($($role:ident),*) => {
                let mut cursors = Cursors {$(
                    $role: self.$role.as_ref().map(#[inline(always)] |tile| {
                        let axes = tile.block().axes();
                        assert!(axes[axis].len == len);
                        let (stride, ahead) = (by * axes[axis].stride, ahead as isize * axes[Block::STEP].stride);
                        Cursor { stride, ahead, ..tile.cursor(group, step) }
                    })
                ),*};
                for index in 0..len {
                    visit(index, cursors);
                    $(if let Some(cursor) = &mut cursors.$role {
                        cursor.line = cursor.line.wrapping_offset(cursor.stride);
                    })*
                }
            };
        }
        walk!(factors, addends, prefixes, states, gradients);
    }

    /// Whether the groups of one step are nearer each other in memory than the steps of one group.
    pub fn lie_by_steps(&self) -> bool {
        [&self.factors, &self.addends, &self.states].into_iter().flatten().any(|tile| {
            let [groups, steps, ..] = tile.block().axes();
            groups.stride.unsigned_abs() < steps.stride.unsigned_abs()
        })
    }
}

impl<T: Real> Cursor<'_, T> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S) -> T::Line<S> {
        prefetch(self.line.wrapping_offset(self.ahead));
        // SAFETY: a cursor is at a whole line.
        unsafe { load(simd, self.line) }
    }

    #[inline(always)]
    pub fn store<S: Simd>(self, line: T::Line<S>) {
        prefetch(self.line.wrapping_offset(self.ahead));
        // SAFETY: a cursor is at a whole line.
        unsafe { store(self.line, line) }
    }
}

/// Which steps of a tile start a sequence.
#[derive(Clone, Copy)]
pub struct Marks<'a, T> {
    first: *const u8,
    steps: Axis,
    borrow: PhantomData<&'a T>,
}

impl<'a, L: Layout> Tiles<'a, L> {
    #[inline(always)]
    pub fn marks(&self) -> Option<Marks<'a, L::Real>> {
        let keep = self.keep?;
        assert!(keep.dtype() == <L::Real as crate::Element>::DTYPE);
        Some(Marks { first: keep.data(), steps: keep.axes()[Block::STEP], borrow: PhantomData })
    }
}

impl<T: Real> Marks<'_, T> {
    #[inline(always)]
    pub fn starts(self, step: usize) -> bool {
        // SAFETY: the step and the type are checked.
        unsafe { self.first.offset(self.steps.offset(step)).cast::<T>().read_unaligned() }.is_zero()
    }
}
