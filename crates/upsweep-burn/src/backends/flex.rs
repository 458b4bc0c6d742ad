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

/// A result that has not been written yet. Burn's own `empty` zeroes and then copies, which costs more than the scan.
struct Fresh(Room, Shape, DType);

enum Room {
    Half(Vec<u16>),
    Single(Vec<u32>),
    Double(Vec<u64>),
}

macro_rules! with_elements {
    ($room:expr, $elements:pat => $body:expr) => {
        match $room {
            Room::Half($elements) => $body,
            Room::Single($elements) => $body,
            Room::Double($elements) => $body,
        }
    };
}

impl Fresh {
    fn new(shape: Shape, dtype: DType) -> Self {
        let room = match (dtype.size(), shape.num_elements()) {
            (2, len) => Room::Half(Vec::with_capacity(len)),
            (4, len) => Room::Single(Vec::with_capacity(len)),
            (_, len) => Room::Double(Vec::with_capacity(len)),
        };
        let (bytes, mut fresh) = (shape.num_elements() * dtype.size(), Self(room, shape, dtype));
        raw::ask_for_huge_pages(fresh.memory().0, bytes);
        fresh
    }

    fn memory(&mut self) -> Memory {
        let first = with_elements!(&mut self.0, elements => elements.as_mut_ptr().cast());
        Memory(first, Form::dense(element(self.2).expect(CHECKED), &self.1))
    }

    /// # Safety
    ///
    /// Every element has been written.
    unsafe fn written(self) -> FlexTensor {
        let bytes = with_elements!(self.0, mut elements => {
            // SAFETY: the caller's, and there is room for so many.
            unsafe { elements.set_len(self.1.num_elements()) };
            Bytes::from_elems(elements)
        });
        FlexTensor::new(bytes, Layout::contiguous(self.1), self.2)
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
        // SAFETY: a pass that succeeds has written every element.
        unsafe { out.written() }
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
        // SAFETY: a pass that succeeds has written every element.
        gradients.into_iter().map(|gradient| gradient.map(|fresh| unsafe { fresh.written() })).collect()
    }
}
