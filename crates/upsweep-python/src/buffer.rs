//! Views of NumPy arrays and DLPack capsules, and new NumPy arrays.

use std::ffi::c_void;
use std::ptr::null_mut;

use dlpark::ffi::{DLDataTypeCode, DLDeviceType, DLManagedTensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, dtype};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use upsweep::Error;
use upsweep::raw::{Array, Axis, DType};

use crate::{Object, exception};

/// NumPy aligns to 16 bytes, which splits every vector over two cache lines.
const ALIGNMENT: usize = 64;

/// Results smaller than this are not worth a second Python object to align them.
const SMALLEST_ALIGNED: usize = 1 << 16;

/// Views a NumPy array, or the tensor in an unused DLPack capsule, which keeps owning it.
pub fn view<'a>(object: &'a Object) -> PyResult<Array<'a>> {
    match object.cast::<PyUntypedArray>() {
        Ok(array) => view_array(array),
        Err(_) => view_capsule(object.cast()?),
    }
}

fn view_array<'a>(array: &'a Bound<PyUntypedArray>) -> PyResult<Array<'a>> {
    let descr = array.dtype();
    let dtype = match (descr.kind(), descr.itemsize()) {
        _ if descr.is_native_byteorder() == Some(false) => None,
        (b'f', 2) => Some(DType::Float16),
        (b'f', 4) => Some(DType::Float32),
        (b'f', 8) => Some(DType::Float64),
        (b'c', 8) => Some(DType::Complex64),
        (b'c', 16) => Some(DType::Complex128),
        (b'i', 8) => Some(DType::Int64),
        // NumPy has no bfloat16 of its own: it comes from `ml_dtypes`, or as bits from `allocate`.
        (b'V' | b'u', 2) => Some(DType::BFloat16),
        _ => None,
    };
    let dtype = dtype.ok_or_else(|| PyTypeError::new_err(format!("no kernel takes dtype {descr}")))?;
    let axes = array.shape().iter().zip(array.strides()).map(|(&len, &stride)| Axis::new(len, stride));
    // SAFETY: the array keeps its memory alive. As with NumPy's own functions, the user's other
    // threads must leave it alone during the call.
    unsafe {
        let raw = &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr());
        Ok(Array::from_raw(raw.data.cast(), dtype, axes, raw.flags & NPY_ARRAY_WRITEABLE != 0))
    }
}

fn view_capsule<'a>(capsule: &'a Bound<PyCapsule>) -> PyResult<Array<'a>> {
    // SAFETY: under this name a capsule holds a `DLManagedTensor` that nobody has taken from it.
    let tensor =
        unsafe { &capsule.pointer_checked(Some(c"dltensor"))?.cast::<DLManagedTensor>().as_ref().dl_tensor };
    let dtype = match (tensor.dtype.code, tensor.dtype.bits) {
        (DLDataTypeCode::FLOAT, 16) => DType::Float16,
        (DLDataTypeCode::FLOAT, 32) => DType::Float32,
        (DLDataTypeCode::FLOAT, 64) => DType::Float64,
        (DLDataTypeCode::BFLOAT, 16) => DType::BFloat16,
        (DLDataTypeCode::COMPLEX, 64) => DType::Complex64,
        (DLDataTypeCode::COMPLEX, 128) => DType::Complex128,
        (DLDataTypeCode::INT, 64) => DType::Int64,
        _ => return Err(PyTypeError::new_err(format!("no kernel takes dtype {:?}", tensor.dtype))),
    };
    let ndim = tensor.ndim as usize;
    // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
    let axis = |i| unsafe {
        Axis::new(*tensor.shape.add(i) as usize, *tensor.strides.add(i) as isize * dtype.size() as isize)
    };
    let has_strides = ndim == 0 || !tensor.strides.is_null();
    if tensor.device.device_type != DLDeviceType::CPU
        || !has_strides
        || (tensor.data.is_null() && (0..ndim).all(|i| axis(i).len > 0))
    {
        return Err(PyTypeError::new_err(
            "a tensor has no strided memory on the CPU; pass a plain dense tensor",
        ));
    }
    let data = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
    // SAFETY: the capsule keeps the tensor alive, and DLPack's strides count elements.
    Ok(unsafe { Array::from_raw(data, dtype, (0..ndim).map(axis), true) })
}

/// An uninitialised C-ordered array. NumPy's allocator asks for huge pages, which makes the
/// first write to a large result several times faster.
pub fn allocate<'py>(like: &Object<'py>, element: DType, shape: &[usize]) -> PyResult<Object<'py>> {
    let py = like.py();
    let descr = match (like.cast::<PyUntypedArray>(), element) {
        (Ok(array), _) => array.dtype(),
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
        if bytes < SMALLEST_ALIGNED {
            return new_array(descr, shape, null_mut());
        }
        let base = new_array(dtype::<u8>(py), &[bytes + ALIGNMENT], null_mut())?;
        let start = (*npyffi::_PyArray_GET_ITEM_DATA(base.as_ptr().cast())).data;
        let array = new_array(descr, shape, start.add(start.align_offset(ALIGNMENT)).cast())?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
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
