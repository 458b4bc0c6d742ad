//! An operand of a launch: where it lies, and its strides.

use std::cmp::Reverse;

use smallvec::SmallVec;
use upsweep::raw::{Axis, DType, Lanes, Role};

use crate::kernel::Element;

/// Memory that a plan uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An array of the call.
    Array(Role),
    /// The offsets, end to end.
    Offsets,
    /// A part of the workspace, which the launcher provides.
    Scratch(usize),
}

/// Its axes are time, the batch axes, rows and columns, with strides in elements.
#[derive(Clone, Debug)]
pub struct Operand {
    pub place: Place,
    pub element: Element,
    pub first: isize,
    pub axes: SmallVec<[Axis; 6]>,
}

impl Operand {
    pub fn new(place: Place, Lanes { dtype, first, axes }: Lanes) -> Self {
        let element = if dtype == DType::Int64 { Element::Int64 } else { Element::Float(dtype) };
        Self { place, element, first, axes }
    }

    /// `len` integers end to end, the same for every lane.
    pub fn list(place: Place, element: Element, len: usize) -> Self {
        Self {
            place,
            element,
            first: 0,
            axes: [Axis::new(len, 1), Axis::UNIT, Axis::UNIT].into_iter().collect(),
        }
    }

    pub fn time(&self) -> Axis {
        self.axes[0]
    }

    pub fn batch(&self) -> &[Axis] {
        &self.axes[1..self.axes.len() - 2]
    }

    pub fn matrix(&self) -> [Axis; 2] {
        [self.axes[self.axes.len() - 2], self.axes[self.axes.len() - 1]]
    }

    pub fn lanes(&self) -> usize {
        self.batch().iter().map(|axis| axis.len).product()
    }

    pub fn is_empty(&self) -> bool {
        self.axes.iter().any(|axis| axis.len == 0)
    }

    pub fn repeats(&self) -> bool {
        self.axes.iter().any(|axis| axis.repeats())
    }

    /// At least the distance from its nearest element to its farthest.
    pub fn span(&self) -> usize {
        self.axes.iter().map(|axis| axis.len * axis.stride.unsigned_abs()).sum()
    }

    /// Whether steps lie closer together than lanes.
    pub fn runs_along(&self) -> bool {
        self.batch()
            .last()
            .is_none_or(|lanes| self.time().stride.unsigned_abs() < lanes.stride.unsigned_abs())
    }

    pub fn by_columns(&self) -> bool {
        let [rows, cols] = self.matrix();
        rows.len > 1 && cols.len > 1 && rows.stride.unsigned_abs() < cols.stride.unsigned_abs()
    }

    /// With time running the other way.
    pub fn reversed(mut self) -> Self {
        self.first += self.axes[0].flip();
        self
    }

    pub fn transposed(mut self) -> Self {
        let rank = self.axes.len();
        self.axes.swap(rank - 2, rank - 1);
        self
    }

    /// Only `len` rows from `first`.
    pub fn rows(mut self, first: usize, len: usize) -> Self {
        let rows = self.axes.len() - 2;
        self.first += first.cast_signed() * self.axes[rows].stride;
        self.axes[rows].len = len;
        self
    }

    /// The same lanes, with so many steps, rows and columns. Only its shape and order mean anything.
    pub fn resized(&self, steps: usize, rows: usize, cols: usize) -> Self {
        let (mut resized, rank) = (self.clone(), self.axes.len());
        resized.axes[0].len = steps;
        resized.axes[rank - 2].len = rows;
        resized.axes[rank - 1].len = cols;
        resized
    }

    /// Its axes in the same order, with no gaps or repeats, and how many elements that makes.
    pub fn packed_axes(&self) -> (SmallVec<[Axis; 6]>, usize) {
        let (mut axes, mut size) = (self.axes.clone(), 1usize);
        let mut order: SmallVec<[usize; 6]> = (0..axes.len()).collect();
        let outer = axes.len() - 2;
        order[..outer].sort_by_key(|&axis| Reverse(axes[axis].stride.unsigned_abs()));
        if self.by_columns() {
            order.swap(outer, outer + 1);
        }
        for &axis in order.iter().rev() {
            axes[axis].stride = size.cast_signed();
            size = size.saturating_mul(axes[axis].len);
        }
        (axes, size)
    }
}
