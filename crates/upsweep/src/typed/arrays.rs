//! Between `ndarray`'s arrays and the untyped ones that calls take.

use std::mem::MaybeUninit;

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use crate::algebra::Element;
use crate::error::{Error, Result};
use crate::layout::{Array, Axis, ask_for_huge_pages};

pub fn read<'a, T: Element, D: Dimension>(view: &ArrayView<'a, T, D>) -> Array<'a> {
    // SAFETY: the view borrows these elements for `'a`, so nothing writes them.
    unsafe { untyped(view.as_ptr().cast_mut(), view.shape(), view.strides(), false) }
}

pub fn write<'a, T: Element, D: Dimension>(view: &'a mut ArrayViewMut<T, D>) -> Array<'a> {
    // SAFETY: these elements are borrowed exclusively for `'a`.
    unsafe { untyped(view.as_mut_ptr(), view.shape(), view.strides(), true) }
}

/// # Safety
///
/// As for [`Array::from_raw`], with strides that count elements.
unsafe fn untyped<'a, T: Element>(
    data: *mut T,
    shape: &[usize],
    strides: &[isize],
    writable: bool,
) -> Array<'a> {
    let bytes = |stride: isize| stride.wrapping_mul(size_of::<T>() as isize);
    let axes = shape.iter().zip(strides).map(|(&len, &stride)| Axis::new(len, bytes(stride)));
    // SAFETY: the caller's.
    unsafe { Array::from_raw(data.cast(), T::DTYPE, axes, writable) }
}

/// A result that has not been written yet. Zeroing it first would cost as much as the scan.
pub struct Fresh<T, D: Dimension>(ndarray::Array<MaybeUninit<T>, D>);

impl<T: Element, D: Dimension> Fresh<T, D> {
    pub fn new(shape: &[usize]) -> Result<Self> {
        if let Some(ndim) = D::NDIM.filter(|&ndim| ndim != shape.len()) {
            return Err(Error::Rank { shape: shape.to_vec(), ndim });
        }
        let too_large = || Error::OutOfMemory { shape: shape.to_vec() };
        let len = shape.iter().fold(1, |len: usize, &n| len.saturating_mul(n));
        let mut elements = Vec::<MaybeUninit<T>>::new();
        elements.try_reserve_exact(len).map_err(|_| too_large())?;
        // SAFETY: there is room for `len` elements, which need no initialising.
        unsafe { elements.set_len(len) };
        ask_for_huge_pages(elements.as_mut_ptr().cast(), len * size_of::<T>());
        let mut dimension = D::zeros(shape.len());
        dimension.slice_mut().copy_from_slice(shape);
        ndarray::Array::from_shape_vec(dimension, elements).map(Self).map_err(|_| too_large())
    }

    pub fn raw(&mut self) -> Array<'_> {
        // SAFETY: these elements are borrowed exclusively, and calls write a result before they read it.
        unsafe { untyped(self.0.as_mut_ptr().cast::<T>(), self.0.shape(), self.0.strides(), true) }
    }

    /// # Safety
    ///
    /// Every element has been written.
    pub unsafe fn written(self) -> ndarray::Array<T, D> {
        // SAFETY: the caller's.
        unsafe { self.0.assume_init() }
    }
}
