//! The CPU core, on the tensors' own memory.

use std::sync::Arc;

use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::{Bytes, DType, Shape};
use upsweep::raw::{self, Array, Axis, Form, Inputs};

use super::{Gradients, Listed, Pullback, Scans};
use crate::call::{CHECKED, Call, element};

/// The element at index zero of a tensor, and its form.
struct Memory(*mut u8, Form);

impl Memory {
    fn of(tensor: &FlexTensor) -> Self {
        let (layout, dtype) = (tensor.layout(), element(tensor.dtype()).expect(CHECKED));
        let first = tensor.bytes().as_ptr().wrapping_add(layout.start_offset() * dtype.size());
        Self(first.cast_mut(), Form::new(dtype, layout.shape(), layout.strides().iter().copied()))
    }

    fn of_result(self, call: &Call) -> Self {
        Self(self.0, call.result(self.1))
    }

    /// # Safety
    ///
    /// What it was taken from must outlive the array, and be [`Fresh`] if the array is `writable`.
    unsafe fn array<'a>(&self, writable: bool) -> Array<'a> {
        let Self(first, Form { dtype, axes }) = self;
        let axes = axes.iter().map(|axis| Axis::new(axis.len, axis.stride * dtype.size().cast_signed()));
        // SAFETY: the caller's. Burn writes no tensor that is borrowed.
        unsafe { Array::from_raw(*first, *dtype, axes, writable) }
    }
}

/// A result that is still ours alone.
struct Fresh(Bytes, Shape, DType);

impl Fresh {
    fn new(shape: Shape, dtype: DType) -> Self {
        Self(Bytes::from_bytes_vec(vec![0; shape.num_elements() * dtype.size()]), shape, dtype)
    }

    fn memory(&mut self) -> Memory {
        Memory(self.0.as_mut_ptr(), Form::dense(element(self.2).expect(CHECKED), &self.1))
    }

    fn written(self) -> FlexTensor {
        FlexTensor::new(self.0, Layout::contiguous(self.1), self.2)
    }
}

fn by_role(call: &Call, listed: impl IntoIterator<Item = Option<Memory>>) -> Inputs<Memory> {
    call.inputs(listed, |memory| &mut memory.1)
}

fn on_core<'a>(call: &'a Call, inputs: &'a [FlexTensor]) -> raw::Call<'a> {
    let inputs = by_role(call, inputs.iter().map(Memory::of).map(Some));
    // SAFETY: the tensors are borrowed for as long.
    raw::Call::new(call.operation, call.options(), inputs.map(|input| unsafe { input.array(false) }))
        .expect(CHECKED)
}

impl Scans for Flex {
    fn scan(inputs: Listed<Self>, call: Arc<Call>) -> FlexTensor {
        let mut out = Fresh::new(call.shape.clone(), call.dtype);
        // SAFETY: `out` lives until the core has returned.
        let target = unsafe { out.memory().of_result(&call).array(true) };
        on_core(&call, &inputs.into_vec()).forward(&target).expect("there is memory for the workspace");
        out.written()
    }
}

impl Gradients for Flex {
    fn gradients(pullback: Pullback<FlexTensor>, call: Arc<Call>) -> Vec<Option<FlexTensor>> {
        let Pullback { grad, output, inputs, wanted } = &pullback;
        let fresh =
            |(input, wanted): (&FlexTensor, &bool)| wanted.then(|| Fresh::new(input.shape(), input.dtype()));
        let mut gradients: Vec<_> = inputs.iter().zip(wanted).map(fresh).collect();
        let targets =
            by_role(&call, gradients.iter_mut().map(|gradient| gradient.as_mut().map(Fresh::memory)));
        // SAFETY: all of them live until the core has returned.
        let (result, targets) = unsafe {
            (
                |tensor| Memory::of(tensor).of_result(&call).array(false),
                targets.map(|target| target.array(true)),
            )
        };
        on_core(&call, inputs)
            .backward(&result(grad), output.as_ref().map(result).as_ref(), &targets)
            .expect("there is memory for the workspace");
        gradients.into_iter().map(|gradient| gradient.map(Fresh::written)).collect()
    }
}
