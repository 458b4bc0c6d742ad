//! Views of NumPy arrays and DLPack capsules.

use dlpark::ffi::{DLDataTypeCode, DLDeviceType, DLManagedTensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use upsweep::raw::{Array, Axis, DType};

use crate::Object;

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
    let dtype = match (tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes) {
        (DLDataTypeCode::FLOAT, 16, 1) => DType::Float16,
        (DLDataTypeCode::FLOAT, 32, 1) => DType::Float32,
        (DLDataTypeCode::FLOAT, 64, 1) => DType::Float64,
        (DLDataTypeCode::BFLOAT, 16, 1) => DType::BFloat16,
        (DLDataTypeCode::COMPLEX, 64, 1) => DType::Complex64,
        (DLDataTypeCode::COMPLEX, 128, 1) => DType::Complex128,
        (DLDataTypeCode::INT, 64, 1) => DType::Int64,
        _ => return Err(PyTypeError::new_err(format!("no kernel takes dtype {:?}", tensor.dtype))),
    };
    let ndim = tensor.ndim as usize;
    // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
    let axis = |i| unsafe {
        Axis::new(*tensor.shape.add(i) as usize, *tensor.strides.add(i) as isize * dtype.size() as isize)
    };
    let has_strides = ndim == 0 || !tensor.strides.is_null();
    if ![DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST]
        .contains(&tensor.device.device_type)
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
