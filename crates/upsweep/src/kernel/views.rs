//! Tiles of numbers, cut down to what an inner loop needs.

use std::marker::PhantomData;

use fearless_simd::{f64x2, f64x8, prelude::*};

use super::lookahead::prefetch;
use super::roles::Roles;
use super::vector::{Real, forget_loads, load, store};
use super::{Across, Layout, Packed, Tile, Tiles};
use crate::layout::{Axis, Block};

/// One step of one group of a tile, on a walk through its steps or its groups.
#[derive(Clone, Copy)]
pub struct Cursor<'a, L> {
    line: *mut u8,
    stride: isize,
    /// How far away the line to ask for is.
    ahead: isize,
    /// How far each lane is from the last.
    apart: isize,
    /// Real numbers in each lane.
    entries: usize,
    borrow: PhantomData<(&'a [u8], L)>,
}

/// The same place in each of [`Tiles`].
pub type Cursors<'a, L> = Roles<Cursor<'a, L>>;

impl<'a, L: Layout> Tile<'a, L> {
    #[inline(always)]
    pub fn cursor(&self, group: usize, step: usize) -> Cursor<'a, L> {
        let (line, apart) =
            (self.block().address([group, step, 0, 0, 0, 0]), self.block().axes()[Block::LANE].stride);
        Cursor { line, stride: 0, ahead: 0, apart, entries: self.entries(), borrow: PhantomData }
    }

    /// A cursor for each of `len` steps of a group from `start`, which looks so many steps `ahead`.
    #[inline(always)]
    pub fn column(
        &self,
        [group, start, len]: [usize; 3],
        ahead: usize,
    ) -> impl Fn(usize) -> Cursor<'a, L> + Copy {
        let (first, steps) = (self.cursor(group, start), self.block().axes()[Block::STEP]);
        assert!(len <= steps.len - start);
        let (steps, ahead) = (Axis::new(len, steps.stride), ahead as isize * steps.stride);
        move |step| Cursor { line: first.line.wrapping_offset(steps.offset(step)), ahead, ..first }
    }
}

impl<'a, L: Layout> Tiles<'a, L> {
    /// Visits each step of one group in order. The cursors look so many steps `ahead`.
    #[inline(always)]
    pub fn for_each_step(&self, group: usize, ahead: usize, visit: impl FnMut(usize, Cursors<'a, L>)) {
        self.walk([group, 0], (Block::STEP, 1), ahead, self.steps, visit);
    }

    /// Visits each group at one step, in the direction that time has in memory.
    #[inline(always)]
    pub fn for_each_group(&self, step: usize, ahead: usize, mut visit: impl FnMut(usize, Cursors<'a, L>)) {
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
        mut visit: impl FnMut(usize, Cursors<'a, L>),
    ) {
        if len == 0 {
            return;
        }
        let mut cursors = self.roles().map(
            #[inline(always)]
            |_, tile| {
                let axes = tile.block().axes();
                assert!(axes[axis].len == len);
                let (stride, ahead) = (by * axes[axis].stride, ahead as isize * axes[Block::STEP].stride);
                Cursor { stride, ahead, ..tile.cursor(group, step) }
            },
        );
        for index in 0..len {
            visit(index, cursors);
            cursors.as_mut().map(
                #[inline(always)]
                |_, cursor| cursor.line = cursor.line.wrapping_offset(cursor.stride),
            );
        }
    }

    /// Whether the groups of one step are nearer each other in memory than the steps of one group.
    pub fn lie_by_steps(&self) -> bool {
        self.steps == 1
            || [&self.factors, &self.addends, &self.states].into_iter().flatten().any(|tile| {
                let [groups, steps, ..] = tile.block().axes();
                groups.stride.unsigned_abs() < steps.stride.unsigned_abs()
            })
    }
}

impl<T: Real, const P: usize> Cursor<'_, Across<T, P>> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S) -> T::Line<S> {
        prefetch(self.line.wrapping_offset(self.ahead));
        // SAFETY: a cursor is at a whole line, or at each of its quarters.
        unsafe {
            if !Across::<T, P>::MAY_LIE_APART {
                return load(simd, self.line);
            }
            let apart = self.apart;
            let low = load::<S, f64x2<S>>(simd, self.line)
                .combine(load::<S, f64x2<S>>(simd, self.line.offset(apart)));
            let high = load::<S, f64x2<S>>(simd, self.line.offset(2 * apart))
                .combine(load::<S, f64x2<S>>(simd, self.line.offset(3 * apart)));
            low.combine(high).bitcast()
        }
    }

    #[inline(always)]
    pub fn store<S: Simd>(self, line: T::Line<S>) {
        prefetch(self.line.wrapping_offset(self.ahead));
        // SAFETY: a cursor is at a whole line, or at each of its quarters.
        unsafe {
            if !Across::<T, P>::MAY_LIE_APART {
                return store(self.line, line);
            }
            let apart = self.apart;
            let (low, high) = line.bitcast::<f64x8<S>>().split();
            let ((first, second), (third, fourth)) = (low.split(), high.split());
            store(self.line, first);
            store(self.line.offset(apart), second);
            store(self.line.offset(2 * apart), third);
            store(self.line.offset(3 * apart), fourth);
        }
    }
}

impl<T: Real> Cursor<'_, Across<T>> {
    /// The line in `f64`, once it has been loaded as it is.
    #[inline(always)]
    pub fn widen<S: Simd>(self, simd: S) -> [f64x8<S>; 2] {
        if T::HALVES == 2 {
            forget_loads();
        }
        // SAFETY: a cursor is at a whole line.
        T::widen(unsafe { load(simd, self.line) })
    }
}

impl<T: Real> Cursor<'_, Packed<T>> {
    /// Where the first `N` numbers are, and the last `N`.
    #[inline(always)]
    fn ends<const N: usize>(self) -> [*mut [T; N]; 2] {
        prefetch(self.line.wrapping_offset(self.ahead));
        let last = self.entries.checked_sub(N).expect("there are so many");
        [self.line.cast(), self.line.cast::<T>().wrapping_add(last).cast()]
    }

    #[inline(always)]
    pub fn load_ends<const N: usize>(self) -> [[T; N]; 2] {
        let [first, last] = self.ends();
        // SAFETY: both are checked to lie in the matrix.
        unsafe { [first.read_unaligned(), last.read_unaligned()] }
    }

    #[inline(always)]
    pub fn store_ends<const N: usize>(self, numbers: [[T; N]; 2]) {
        let [first, last] = self.ends();
        // SAFETY: both are checked to lie in the matrix.
        unsafe { (first.write_unaligned(numbers[0]), last.write_unaligned(numbers[1])) };
    }
}

/// Which steps of a tile start a sequence.
#[derive(Clone, Copy)]
pub struct Marks<'a, T> {
    keep: Option<(*const u8, Axis)>,
    fresh: bool,
    borrow: PhantomData<&'a T>,
}

impl<'a, L: Layout> Tiles<'a, L> {
    /// Those that `keep` marks, and the first if it is `fresh`.
    #[inline(always)]
    pub fn marks(&self, fresh: bool) -> Marks<'a, L::Real> {
        assert!(self.keep.is_none_or(|keep| keep.dtype() == <L::Real as crate::Element>::DTYPE));
        let keep = self.keep.map(|keep| (keep.data().cast_const(), keep.axes()[Block::STEP]));
        Marks { keep, fresh, borrow: PhantomData }
    }
}

impl<T: Real> Marks<'_, T> {
    #[inline(always)]
    pub fn starts(self, step: usize) -> bool {
        // SAFETY: the step and the type are checked.
        let is_marked = |(first, steps): (*const u8, Axis)| unsafe {
            first.offset(steps.offset(step)).cast::<T>().read_unaligned().is_zero()
        };
        (self.fresh && step == 0) || self.keep.is_some_and(is_marked)
    }
}
