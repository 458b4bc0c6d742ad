//! An array with its options spent: a batch of lanes, each a sequence of matrices.

use std::cmp::Reverse;
use std::marker::PhantomData;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Array, Axis, Block, LINE};
use crate::algebra::DType;

/// The position of time in [`Operand::axes`]. Batch axes follow it.
pub const TIME: usize = 0;

/// Lanes of matrices in scan order, to be multiplied on the right. A number is a 1×1 matrix.
///
/// An operand that holds one state for each lane, such as `initial`, has one step.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    pub(super) data: *mut u8,
    pub(super) dtype: DType,
    pub(super) axes: SmallVec<[Axis; 3]>,
    pub(super) rows: Axis,
    pub(super) cols: Axis,
    pub(super) borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the elements are plain numbers, and schedules give their threads disjoint regions.
unsafe impl Sync for Operand<'_> {}

/// Two operands are equal if they have the same element at every index.
impl PartialEq for Operand<'_> {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (Axis, Axis)| a.len == b.len && (a.len == 1 || a.stride == b.stride);
        self.data == other.data
            && self.axes.len() == other.axes.len()
            && self.all_axes().zip(other.all_axes()).all(same)
    }
}

/// `len` positions along one of an operand's axes, from `first` and `by` apart.
#[derive(Clone, Copy, Debug)]
pub struct Walk {
    pub axis: usize,
    pub first: usize,
    pub by: usize,
    pub len: usize,
}

impl Walk {
    pub const STAY: Self = Self::along(TIME, 1);

    /// The first `len` positions of `axis`.
    pub const fn along(axis: usize, len: usize) -> Self {
        Self { axis, first: 0, by: 1, len }
    }

    fn only(self, index: usize) -> Self {
        Self { first: self.first + index * self.by, len: 1, ..self }
    }
}

/// The same part of each operand of a call: some steps of some groups of lanes.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// Which of the positions of the axes that are not walked, counted in row-major order.
    pub slab: usize,
    pub start: usize,
    pub groups: Walk,
    pub lanes: Walk,
    pub steps: usize,
}

impl Region {
    /// The first step of the first lane.
    pub const FIRST: Self = Self { slab: 0, start: 0, groups: Walk::STAY, lanes: Walk::STAY, steps: 1 };

    /// The same lanes at other steps.
    pub fn during(&self, steps: Range<usize>) -> Self {
        Self { start: steps.start, steps: steps.len(), ..*self }
    }

    /// One of its lanes.
    pub fn lane(&self, group: usize, lane: usize) -> Self {
        Self { groups: self.groups.only(group), lanes: self.lanes.only(lane), ..*self }
    }
}

impl<'a> Operand<'a> {
    /// Every element of `array`, as lanes of one step.
    pub fn of_numbers(array: &Array<'a>) -> Self {
        let axes = std::iter::once(Axis::UNIT).chain(array.axes.iter().copied()).collect();
        Self {
            data: array.data,
            dtype: array.dtype,
            axes,
            rows: Axis::UNIT,
            cols: Axis::UNIT,
            borrow: PhantomData,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Time, then the batch axes from outermost to innermost.
    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn steps(&self) -> usize {
        self.axes[TIME].len
    }

    pub fn lanes(&self) -> usize {
        self.axes[TIME + 1..].iter().fold(1, |lanes, axis| lanes.saturating_mul(axis.len))
    }

    /// Rows and columns of each matrix.
    pub fn matrix(&self) -> (usize, usize) {
        (self.rows.len, self.cols.len)
    }

    /// Real numbers in each matrix.
    pub fn entries(&self) -> usize {
        self.rows.len * self.cols.len * self.dtype.parts()
    }

    /// The first of `operands` that is not broadcast, or else the first.
    pub fn lead<'b>(operands: impl IntoIterator<Item = &'b Self>) -> &'b Self {
        let mut first = None;
        let whole = operands.into_iter().find(|operand| {
            first = first.or(Some(*operand));
            !operand.axes.iter().any(|axis| axis.repeats())
        });
        whole.or(first).expect("there is an operand")
    }

    /// Time, the batch axes, rows and columns.
    pub fn all_axes(&self) -> impl Iterator<Item = Axis> {
        self.axes.iter().copied().chain([self.rows, self.cols])
    }

    pub(super) fn axis_mut(&mut self, axis: usize) -> &mut Axis {
        match axis.checked_sub(self.axes.len()) {
            None => &mut self.axes[axis],
            Some(0) => &mut self.rows,
            Some(_) => &mut self.cols,
        }
    }

    /// Whether it is broadcast along any axis.
    pub fn repeats(&self) -> bool {
        self.all_axes().any(Axis::repeats)
    }

    /// An operand of the same shape and type, only to be read, that is zero everywhere.
    pub fn zeros(mut self) -> Self {
        (0..self.axes.len() + 2).for_each(|axis| self.axis_mut(axis).stride = 0);
        Self { data: super::block::zero(), ..self }
    }

    /// The first batch axis that has several positions.
    pub fn outer_axis(&self) -> Option<usize> {
        (TIME + 1..self.axes.len()).find(|&axis| self.axes[axis].len > 1)
    }

    /// The longest batch axis but `skipped`.
    pub fn longest_axis(&self, skipped: Option<usize>) -> Option<usize> {
        (TIME + 1..self.axes.len())
            .filter(|&axis| Some(axis) != skipped)
            .max_by_key(|&axis| self.axes[axis].len)
    }

    /// The last batch axis, if it lies inside time in memory, as all do if there is one step.
    pub fn inner_axis(&self) -> Option<usize> {
        let last = self.axes.len() - 1;
        let inside = self.axes[last].stride.unsigned_abs() < self.axes[TIME].stride.unsigned_abs();
        (inside || (last != TIME && self.steps() == 1)).then_some(last)
    }

    /// The batch axis along which it is contiguous, if it is a line long or more.
    pub fn contiguous_axis(&self) -> Option<usize> {
        let size = self.dtype.size();
        (TIME + 1..self.axes.len())
            .find(|&axis| self.axes[axis].stride.unsigned_abs() == size && self.axes[axis].len * size >= LINE)
    }

    /// How many lanes lie side by side, along the [`Self::inner_axis`].
    pub fn abreast(&self) -> usize {
        self.inner_axis().map_or(1, |axis| self.axes[axis].len)
    }

    /// How many matrices should be copied together, since they share cache lines, as in Fortran's order.
    /// Room for them is bounded, and must serve a few times.
    pub fn interleaved(&self) -> usize {
        const MOST_BYTES: usize = 2 << 20;
        let strides = self
            .axes
            .iter()
            .filter(|axis| axis.len > 1 && axis.stride != 0)
            .map(|axis| axis.stride.unsigned_abs());
        let most = MOST_BYTES / self.entries().saturating_mul(self.dtype.real().size()).max(1);
        strides.min().map_or(1, |stride| {
            (LINE / stride).min(most).min(self.lanes().saturating_mul(self.steps()) / 4).max(1)
        })
    }

    /// Whether each matrix is stored by columns or by rows, if it is contiguous at all.
    pub fn by_columns(&self) -> Option<bool> {
        let packs =
            |outer: Axis, inner: Axis| inner.stride == self.dtype.size() as isize && outer.continues(inner);
        if packs(self.rows, self.cols) { Some(false) } else { packs(self.cols, self.rows).then_some(true) }
    }

    pub fn transpose(&mut self) {
        std::mem::swap(&mut self.rows, &mut self.cols);
    }

    /// Whether it starts where `other` does. After overlaps are resolved, that means in place.
    pub fn aliases(&self, other: &Self) -> bool {
        self.data == other.data
    }

    /// Only `range` of one of [`Self::all_axes`].
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let mut view = self.clone();
        view.data = view.data.wrapping_offset(view.axis_mut(axis).narrow(range));
        view
    }

    /// Only the first position of a batch axis, which it then lacks.
    pub fn without(&self, axis: usize) -> Self {
        let mut view = self.clone();
        assert!(axis != TIME && view.axes.remove(axis).len > 0);
        view
    }

    pub fn during(&self, steps: Range<usize>) -> Self {
        self.narrow(TIME, steps)
    }

    /// Only the first `rows` rows of each matrix.
    pub fn top(mut self, rows: usize) -> Self {
        self.rows.narrow(0..rows);
        self
    }

    /// With so many steps, which repeat its own if it has only one.
    pub fn lasting(mut self, steps: usize) -> Self {
        if self.steps() != steps {
            assert!(self.steps() == 1);
            self.axes[TIME] = Axis::new(steps, 0);
        }
        self
    }

    /// With time running the other way.
    pub fn reversed(mut self) -> Self {
        self.data = self.data.wrapping_offset(self.axes[TIME].flip());
        self
    }

    /// Every step of one lane.
    pub fn lane(&self, at: &Region) -> Block<'a> {
        self.block(&at.during(0..self.steps()))
    }

    pub fn block(&self, at: &Region) -> Block<'a> {
        let walks = [at.groups, Walk { first: at.start, ..Walk::along(TIME, at.steps) }, at.lanes];
        let (mut data, mut slab) = (self.data, at.slab);
        for (index, axis) in self.axes.iter().enumerate().rev() {
            let (mut origin, mut reach) = (0, 0);
            if index != TIME && index != at.groups.axis && index != at.lanes.axis {
                (origin, slab) = (slab % axis.len, slab / axis.len);
            }
            for walk in walks.iter().filter(|walk| walk.axis == index) {
                (origin, reach) = (origin + walk.first, reach + walk.by * walk.len.saturating_sub(1));
            }
            assert!(origin + reach < axis.len || at.steps == 0);
            data = data.wrapping_offset(origin as isize * axis.stride);
        }
        let [groups, steps, lanes] =
            walks.map(|walk| Axis::new(walk.len, self.axes[walk.axis].stride.wrapping_mul(walk.by as isize)));
        let real = self.dtype.real();
        let parts = Axis::new(self.dtype.parts(), real.size() as isize);
        // SAFETY: the region was just checked to lie inside this operand.
        unsafe { Block::from_raw(data, real, [groups, steps, self.rows, self.cols, parts, lanes]) }
    }

    /// Blocks that together hold every step of every lane.
    pub fn blocks(&self) -> impl Iterator<Item = Block<'a>> {
        let walk = |inward: usize| match self.axes.len().saturating_sub(inward) {
            TIME => Walk::STAY,
            axis => Walk::along(axis, self.axes[axis].len),
        };
        let (groups, lanes) = (walk(2), walk(1));
        let slabs = self.lanes().checked_div(groups.len * lanes.len).unwrap_or(0);
        (0..slabs).map(move |slab| self.lane(&Region { slab, groups, lanes, ..Region::FIRST }))
    }

    /// Leaves all `operands` with the same, fewest batch axes, in the memory order of `lead`.
    pub(super) fn merge_batch_axes(lead: &Self, operands: &mut [&mut Self]) {
        let first = &lead.axes;
        let mut order: SmallVec<[usize; 4]> =
            (TIME + 1..first.len()).filter(|&axis| first[axis].len != 1).collect();
        order.sort_by_key(|&axis| Reverse(first[axis].stride.unsigned_abs()));
        let joins = |pair: &[usize]| operands.iter().all(|o| o.axes[pair[0]].continues(o.axes[pair[1]]));
        let joined: SmallVec<[bool; 4]> = order.windows(2).map(joins).collect();
        for operand in operands {
            let mut axes: SmallVec<_> = smallvec![operand.axes[TIME]];
            for (position, &axis) in order.iter().enumerate() {
                let mut axis = operand.axes[axis];
                if position > 0 && joined[position - 1] {
                    axis.len *= axes.pop().map_or(1, |outer: Axis| outer.len);
                }
                axes.push(axis);
            }
            operand.axes = axes;
        }
    }
}
