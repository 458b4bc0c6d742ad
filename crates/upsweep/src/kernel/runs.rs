//! One lane of tiles [`Along`] time, a line at a time.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::{f64x8, prelude::*};

use super::doubling::{Doubling, Maps};
use super::lookahead::prefetch_stream;
use super::vector::{Real, forget_loads, load_padded, store_first};
use super::{Along, Layout, Tile, Tiles};
use crate::layout::Block;

/// The most steps in a *span*, which is checked for range as a whole.
pub const SPAN: usize = 256;

/// Room for the lines of a span.
pub type SpanLines<S, T> = [<T as Real>::Line<S>; SPAN / 8];

/// One lane of a tile.
#[derive(Clone, Copy)]
pub struct Run<'a, T, const REVERSE: bool> {
    first: *mut T,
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
    pub steps: usize,
}

/// Where a line of a span is, in each of the [`Runs`] that gave it.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its number in the span, in memory order.
    pub index: usize,
    /// Its first step in time, and how many it holds.
    pub start: usize,
    pub len: usize,
    /// Elements from the lane's first step to its lowest address.
    offset: isize,
    /// Whether it is the first of its span, and whether it is [`Self::earlier`] than a line.
    leads: bool,
    is_shifted: bool,
}

impl Place {
    /// The same line from one step earlier, unless that is outside the span. A short one is a step longer.
    #[inline(always)]
    pub fn earlier<T: Real, const REVERSE: bool>(self) -> Option<Self> {
        // With `REVERSE`, only the first line can be short.
        let (offset, len) =
            if REVERSE { (self.offset + 1, T::LANES) } else { (self.offset - 1, T::LANES.min(self.len + 1)) };
        if self.leads {
            None
        } else {
            Some(Self { start: self.start - 1, len, offset, is_shifted: true, ..self })
        }
    }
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
            steps,
        }
    }
}

/// The indices below `count`, in the direction that time has in memory.
#[inline(always)]
pub fn with_time<const REVERSE: bool>(count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |index| if REVERSE { count - 1 - index } else { index })
}

impl<T: Real, const REVERSE: bool> Runs<'_, T, REVERSE> {
    /// Visits the lines of a span in the order of time. Each is in memory order, so the one that is short is
    /// the last in memory.
    #[inline(always)]
    pub fn for_each_line(&self, span: &Range<usize>, mut visit: impl FnMut(Place)) {
        assert!(span.start <= span.end && span.end <= self.steps && span.len() <= SPAN);
        let (whole, rest) = (span.len() / T::LANES, span.len() % T::LANES);
        let line = |index: usize, len: usize, leads: bool| {
            let below = index * T::LANES;
            let start = if REVERSE { span.end - below - len } else { span.start + below };
            let offset = if REVERSE { 1 - (start + len) as isize } else { start as isize };
            Place { index, start, len, offset, leads, is_shifted: false }
        };
        if REVERSE && rest > 0 {
            visit(line(whole, rest, true));
        }
        for (count, index) in with_time::<REVERSE>(whole).enumerate() {
            visit(line(index, T::LANES, count == 0 && !(REVERSE && rest > 0)));
        }
        if !REVERSE && rest > 0 {
            visit(line(whole, rest, whole == 0));
        }
    }

    /// Shows `watch` each line of `run` in a span, in a pass of its own.
    #[inline(always)]
    pub fn inspect<S: Simd>(
        &self,
        simd: S,
        run: Option<Run<T, REVERSE>>,
        span: &Range<usize>,
        mut watch: impl FnMut(T::Line<S>),
    ) {
        if let Some(run) = run {
            self.for_each_line(
                span,
                #[inline(always)]
                |at| watch(run.load(simd, at, T::one())),
            );
            forget_loads();
        }
    }

    /// Stores the `lines` of a span in `run`.
    #[inline(always)]
    pub fn write<S: Simd>(&self, run: Option<Run<T, REVERSE>>, span: &Range<usize>, lines: &SpanLines<S, T>) {
        if let Some(run) = run {
            self.for_each_line(
                span,
                #[inline(always)]
                |at| run.store(at, lines[at.index]),
            );
        }
    }

    /// One step of `run`.
    #[inline(always)]
    pub fn get(&self, run: Option<Run<T, REVERSE>>, step: usize) -> Option<f64> {
        // SAFETY: the step is checked.
        Some(unsafe { self.address(run?, step).read_unaligned() }.into())
    }

    #[inline(always)]
    pub fn set(&self, run: Option<Run<T, REVERSE>>, step: usize, value: f64) {
        // SAFETY: the step is checked.
        run.inspect(|&run| unsafe { self.address(run, step).write_unaligned(T::from_f64(value)) });
    }

    #[inline(always)]
    fn address(&self, run: Run<T, REVERSE>, step: usize) -> *mut T {
        assert!(step < self.steps);
        if REVERSE { run.first.wrapping_sub(step) } else { run.first.wrapping_add(step) }
    }

    /// [`Doubling::pairs`] of [`Self::maps`].
    #[inline(always)]
    pub fn pairs<S: Simd>(&self, simd: S, at: Place, dropped: bool) -> [Maps<S>; 2] {
        Doubling::<S, REVERSE>::pairs::<T>(
            at,
            #[inline(always)]
            |at| self.maps(simd, at, dropped),
        )
    }

    /// The map of each step of a line. At the start of a sequence the factor is multiplied by zero, and the
    /// addend is zero if it is `dropped`, or gains any seed.
    #[inline(always)]
    fn maps<S: Simd>(&self, simd: S, at: Place, dropped: bool) -> [Maps<S>; 2] {
        let zero = f64x8::splat(simd, 0.0);
        let (x, g) =
            (Run::wide(self.factors, simd, at, T::one()), Run::wide(self.addends, simd, at, T::zero()));
        let mut maps = [Maps { scale: x[0], addend: g[0] }, Maps { scale: x[1], addend: g[1] }];
        if self.keep.is_some() {
            let keep = Run::wide(self.keep, simd, at, T::one());
            for half in 0..T::HALVES {
                let starts = keep[half].simd_eq(zero);
                if dropped {
                    maps[half].addend = starts.select(zero, g[half]);
                } else if self.prefixes.is_some() && self.gradients.is_none() {
                    let seeds = Run::wide(self.prefixes, simd, at, T::zero())[half];
                    maps[half].addend = starts.select(maps[half].apply(seeds), g[half]);
                }
                maps[half].scale *= keep[half];
            }
        }
        maps
    }

    /// `values`, but `start` at each step that starts a sequence.
    #[inline(always)]
    pub fn restarted<S: Simd>(
        &self,
        simd: S,
        at: Place,
        mut values: [f64x8<S>; 2],
        start: f64,
    ) -> [f64x8<S>; 2] {
        if self.keep.is_some() {
            let keep = Run::wide(self.keep, simd, at, T::one());
            for half in 0..T::HALVES {
                values[half] = keep[half].simd_eq(0.0).select(f64x8::splat(simd, start), values[half]);
            }
        }
        values
    }

    /// Each adjoint times its prefix, rounded once. That is `start` where a sequence starts.
    #[inline(always)]
    pub fn times_prefixes<S: Simd>(
        &self,
        simd: S,
        at: Place,
        adjoints: [f64x8<S>; 2],
        start: f64,
    ) -> T::Line<S> {
        let prefixes = self.restarted(simd, at, Run::wide(self.prefixes, simd, at, T::one()), start);
        T::narrow([prefixes[0] * adjoints[0], prefixes[1] * adjoints[1]])
    }
}

impl<'a, T: Real, const REVERSE: bool> Run<'a, T, REVERSE> {
    /// `block` has the layout.
    #[inline(always)]
    fn of(block: &Block<'a>, group: usize, steps: usize) -> Self {
        assert!(block.len(Block::STEP) == steps);
        let first = block.data().wrapping_offset(block.axes()[Block::GROUP].offset(group)).cast();
        Self { first, borrow: PhantomData }
    }

    /// A line in `f64`. It is `padding` past its steps, or everywhere if there is no run.
    #[inline(always)]
    pub fn wide<S: Simd>(run: Option<Self>, simd: S, at: Place, padding: T) -> [f64x8<S>; 2] {
        let Some(run) = run else { return [f64x8::splat(simd, padding.into()); 2] };
        if !at.is_shifted {
            run.prefetch(at);
        }
        T::widen(run.load(simd, at, padding))
    }

    #[inline(always)]
    pub fn store<S: Simd>(self, at: Place, line: T::Line<S>) {
        self.prefetch(at);
        // SAFETY: a place is checked to lie in the lane.
        unsafe { store_first::<S, T::Line<S>>(self.first.offset(at.offset), line, at.len) }
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, at: Place, padding: T) -> T::Line<S> {
        // SAFETY: a place is checked to lie in the lane.
        unsafe { load_padded(simd, self.first.offset(at.offset), at.len, padding) }
    }

    #[inline(always)]
    fn prefetch(self, at: Place) {
        prefetch_stream(self.first.wrapping_offset(at.offset).cast(), if REVERSE { -1 } else { 1 });
    }
}
