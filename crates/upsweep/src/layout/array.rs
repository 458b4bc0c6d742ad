//! An array as its owner holds it.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;

use crate::algebra::DType;

/// The lengths of an array's axes.
pub type Shape = SmallVec<[usize; 6]>;

/// One axis of a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// How many positions it has.
    pub len: usize,
    /// Bytes from one position to the next, or elements where a view says so.
    pub stride: isize,
}

impl Axis {
    /// An axis of one position.
    pub const UNIT: Self = Self::new(1, 0);

    /// An axis of `len` positions, `stride` bytes apart.
    pub const fn new(len: usize, stride: isize) -> Self {
        Self { len, stride }
    }

    /// Bytes from the first position to `index`.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn offset(self, index: usize) -> isize {
        assert!(index < self.len);
        index as isize * self.stride
    }

    /// Keeps only `range`, and returns how far the first position moved.
    #[inline(always)]
    pub(super) fn narrow(&mut self, range: Range<usize>) -> isize {
        assert!(range.start <= range.end && range.end <= self.len);
        self.len = range.end - range.start;
        (range.start as isize).wrapping_mul(self.stride)
    }

    /// Reverses the direction, and returns how far the first position moved.
    #[inline(always)]
    pub fn flip(&mut self) -> isize {
        let last = self.len.saturating_sub(1) as isize * self.stride;
        self.stride = self.stride.wrapping_neg();
        last
    }

    /// Whether several positions are one in memory.
    pub fn repeats(self) -> bool {
        self.stride == 0 && self.len > 1
    }

    /// Whether each position of this axis starts where the whole of `inner` ends.
    #[inline(always)]
    pub(crate) fn continues(self, inner: Self) -> bool {
        self.stride == inner.stride.wrapping_mul(inner.len as isize)
    }
}

/// A borrowed array of any type, with any strides and alignment.
#[derive(Clone, Debug)]
pub struct Array<'a> {
    pub(super) data: *mut u8,
    pub(super) dtype: DType,
    pub(super) axes: SmallVec<[Axis; 6]>,
    pub(super) writable: bool,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: the elements are plain numbers, and `from_raw` rules out outside writes on any thread.
unsafe impl Send for Array<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Array<'_> {}

impl Array<'_> {
    /// Views the array whose element at index zero is at `data`.
    ///
    /// # Safety
    ///
    /// While the view lives, every element must be valid to read, and to write if `writable`.
    /// During a call, nothing else may write its arrays, or read those that it writes.
    /// Arrays passed to the same call may overlap.
    pub unsafe fn from_raw(
        data: *mut u8,
        dtype: DType,
        axes: impl IntoIterator<Item = Axis>,
        writable: bool,
    ) -> Self {
        Self { data, dtype, axes: axes.into_iter().collect(), writable, borrow: PhantomData }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.axes.iter().any(|axis| axis.len == 0)
    }

    /// Whether the spans of memory that the two arrays lie in meet.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        !self.is_empty() && !other.is_empty() && {
            let (a, b) = (self.span(), other.span());
            a.start < b.end && b.start < a.end
        }
    }

    pub(crate) fn may_overlap_slice<T>(&self, slice: &[T]) -> bool {
        let Range { start, end } = slice.as_ptr_range();
        !self.is_empty() && self.span().start < end.addr() && start.addr() < self.span().end
    }

    /// Whether two indices might lead to the same element.
    pub(super) fn may_repeat(&self) -> bool {
        let mut axes = self.axes.clone();
        axes.sort_unstable_by_key(|axis| axis.stride.unsigned_abs());
        let mut covered = self.dtype.size();
        !self.is_empty()
            && axes.iter().filter(|axis| axis.len > 1).any(|axis| {
                let repeats = axis.stride.unsigned_abs() < covered;
                covered += (axis.len - 1) * axis.stride.unsigned_abs();
                repeats
            })
    }

    /// NumPy's broadcasting: a missing or unit axis repeats, through a stride of zero.
    pub(super) fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let missing = shape.len().checked_sub(self.axes.len())?;
        let axes = std::iter::repeat_n(&Axis::UNIT, missing).chain(&self.axes).zip(shape);
        let axes = axes.map(|(&axis, &len)| match axis.len {
            1 => Some(Axis::new(len, 0)),
            _ => (axis.len == len).then_some(axis),
        });
        Some(Self { axes: axes.collect::<Option<_>>()?, writable: false, ..*self })
    }

    fn span(&self) -> Range<usize> {
        let mut span = self.data.addr()..self.data.addr() + self.dtype.size();
        for axis in &self.axes {
            let end = if axis.stride < 0 { &mut span.start } else { &mut span.end };
            *end = end.wrapping_add_signed(axis.offset(axis.len - 1));
        }
        span
    }
}
