//! New NumPy arrays.
//!
//! The first write to fresh memory takes page faults, which cost as much as the scan. So a large
//! result is a view of a slab, and the slabs of recent results serve again once those are dropped.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::prelude::*;
use upsweep::Error;
use upsweep::raw::DType;

use crate::{Object, exception};

/// NumPy aligns to 16 bytes, which splits every vector over two cache lines.
const ALIGNMENT: usize = 64;

/// Results smaller than this are not worth a second Python object.
const SMALLEST_SLAB: usize = 1 << 16;

/// The most slabs that are remembered, and their most bytes.
const KEPT_SLABS: usize = 16;
const KEPT_BYTES: usize = 256 << 20;

/// Recent slabs, newest first. No Python code runs under the lock, so the GIL keeps it free.
static SLABS: Mutex<VecDeque<Py<PyUntypedArray>>> = Mutex::new(VecDeque::new());

/// An uninitialised C-ordered array, of the type of `like` if that is an array.
pub fn allocate<'py>(
    py: Python<'py>,
    like: Option<&Object<'py>>,
    element: DType,
    shape: &[usize],
) -> PyResult<Object<'py>> {
    let descr = match (like.map(Bound::cast::<PyUntypedArray>), element) {
        (Some(Ok(array)), _) => array.dtype(),
        (_, DType::Float16) => PyArrayDescr::new(py, "float16")?,
        (_, DType::BFloat16) => dtype::<u16>(py),
        (_, DType::Float32) => dtype::<f32>(py),
        (_, DType::Float64) => dtype::<f64>(py),
        (_, DType::Complex64) => dtype::<numpy::Complex32>(py),
        (_, DType::Complex128) => dtype::<numpy::Complex64>(py),
        (_, DType::Int64) => dtype::<i64>(py),
    };
    let bytes = shape.iter().fold(element.size(), |bytes, &len| bytes.saturating_mul(len));
    if bytes > isize::MAX as usize - ALIGNMENT {
        return Err(exception(Error::OutOfMemory { shape: shape.to_vec() }));
    }
    // SAFETY: NumPy allocates for a null address. The other lies in `base`, with room for the
    // shape, and `base` lives as long as the array that it is given to.
    unsafe {
        if bytes < SMALLEST_SLAB {
            return new_array(descr, shape, null_mut());
        }
        let base = slab(py, bytes + ALIGNMENT)?;
        let start = (*npyffi::_PyArray_GET_ITEM_DATA(base.as_ptr().cast())).data;
        let array = new_array(descr, shape, start.add(start.align_offset(ALIGNMENT)).cast())?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// An array of at least so many bytes, and at most an eighth more, that nothing else refers to.
/// NumPy's allocator asks for huge pages, and reports to `tracemalloc`.
fn slab(py: Python, bytes: usize) -> PyResult<Bound<PyUntypedArray>> {
    let mut slabs = std::mem::take(&mut *SLABS.lock().unwrap());
    let suits = |slab: &Py<PyUntypedArray>| {
        // SAFETY: the slab is alive, and the GIL is held.
        let is_idle = unsafe { pyo3::ffi::Py_REFCNT(slab.as_ptr()) } == 1;
        is_idle && (bytes..=bytes + bytes / 8).contains(&slab.bind(py).len())
    };
    let slab = match slabs.iter().position(suits).and_then(|index| slabs.remove(index)) {
        Some(slab) => slab.into_bound(py),
        None => {
            // Forgetting comes first, so that the allocator can reuse what it frees.
            let mut total = bytes;
            let kept = slabs.iter().take(KEPT_SLABS - 1).take_while(|slab| {
                total += slab.bind(py).len();
                total <= KEPT_BYTES
            });
            let kept = kept.count();
            slabs.truncate(kept);
            // SAFETY: NumPy allocates for a null address.
            unsafe { new_array(dtype::<u8>(py), &[bytes], null_mut()) }?.cast_into()?
        }
    };
    if bytes <= KEPT_BYTES {
        slabs.push_front(slab.clone().unbind());
    }
    std::mem::swap(&mut slabs, &mut SLABS.lock().unwrap());
    Ok(slab)
}

/// # Safety
///
/// `data` is null, or has room for the array and outlives it.
unsafe fn new_array<'py>(
    descr: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    data: *mut c_void,
) -> PyResult<Object<'py>> {
    let py = descr.py();
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: the caller's. NumPy only reads the shape, and takes over the descriptor.
    unsafe {
        let (class, dims) = (
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
        );
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            descr.into_dtype_ptr(),
            shape.len() as _,
            dims,
            null_mut(),
            data,
            flags,
            null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}
