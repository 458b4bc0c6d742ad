//! The handlers of XLA's foreign function interface. They run no Python.
//!
//! A call has two attributes: `scan`, and `slots`, which names its arguments and then its results.
//! It is a backward pass if one of them is `grad`.

mod abi;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use upsweep::raw::{Array, Axis, Call, DType, Form, Options, ask_for_huge_pages};
use upsweep_gpu::cuda::Device;

use crate::cuda::Planner;
use crate::{SLOTS, Scan};
use abi::{Frame, Refusal, Status};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The handlers for the CPU and for CUDA.
#[pyfunction]
pub fn xla_handlers(py: Python) -> PyResult<[Bound<PyCapsule>; 2]> {
    extern "C" fn cpu(frame: &Frame) -> Status {
        handle(frame, on_cpu)
    }
    extern "C" fn cuda(frame: &Frame) -> Status {
        handle(frame, |scan, slots| on_cuda(frame, scan, slots))
    }
    let capsule = |handler: extern "C" fn(&Frame) -> Status| {
        let pointer = NonNull::new(handler as *mut c_void).expect("a function has an address");
        // SAFETY: the function lives as long as the process, since Python unloads no module.
        unsafe { PyCapsule::new_with_pointer(py, pointer, c"xla._CUSTOM_CALL_TARGET") }
    };
    Ok([capsule(cpu)?, capsule(cuda)?])
}

struct Operand {
    form: Form,
    data: *mut u8,
    is_result: bool,
}

type Slots = [Option<Operand>; SLOTS.len()];

fn handle(frame: &Frame, run: impl Fn(&Scan, Slots) -> Outcome) -> Status {
    if frame.answers_query() {
        return Status::default();
    }
    match catch_unwind(AssertUnwindSafe(|| run(&frame.text("scan")?.parse()?, slots(frame)?))) {
        Ok(Ok(())) => Status::default(),
        Ok(Err(error)) => {
            error.downcast().map_or_else(|ours| frame.failure(&ours.to_string()), |own: Box<Refusal>| own.0)
        }
        Err(_) => frame.failure("upsweep panicked"),
    }
}

fn slots(frame: &Frame) -> Outcome<Slots> {
    let mut slots = Slots::default();
    for (name, (buffer, is_result)) in frame.text("slots")?.split(' ').zip(frame.buffers()) {
        let index = SLOTS.iter().position(|slot| *slot == name).ok_or("the call names an unknown slot")?;
        slots[index] = Some(Operand { form: buffer.form()?, data: buffer.data, is_result });
    }
    Ok(slots)
}

/// How many entries the offsets have.
fn offsets_len(offsets: &Operand) -> Outcome<usize> {
    match (offsets.form.dtype, &*offsets.form.axes) {
        (DType::Int64, &[Axis { len: len @ 1.., .. }]) => Ok(len),
        _ => Err("offsets must be a list of int64".into()),
    }
}

fn on_cpu(scan: &Scan, slots: Slots) -> Outcome {
    // SAFETY: XLA aligns its buffers, and these hold so many 64-bit integers.
    let read =
        |offsets: &Operand| offsets_len(offsets).map(|len| unsafe { abi::slice(offsets.data.cast(), len) });
    let options = Options { offsets: slots[3].as_ref().map(read).transpose()?, ..scan.options };
    let [x, b, initial, _, grad, output, exponents, gradients @ ..] = slots.map(|slot| slot.map(view));
    let mut call = Call::new(scan.operation, options, scan.by_role([x, b, initial]).into())?;
    if let Some(exponents) = exponents {
        call = call.with_exponents(exponents);
    }
    Ok(match grad {
        Some(grad) => call.backward(&grad, output.as_ref(), &scan.by_role(gradients).into()),
        None => call.forward(&output.ok_or("the call has no output")?),
    }?)
}

fn view<'a>(Operand { form, data, is_result }: Operand) -> Array<'a> {
    let size = form.dtype.size();
    if is_result {
        ask_for_huge_pages(data, size * form.shape().iter().product::<usize>());
    }
    let axes = form.axes.iter().map(|axis| Axis::new(axis.len, axis.stride * size.cast_signed()));
    // SAFETY: the buffer has that form, and is ours until the handler returns.
    unsafe { Array::from_raw(data, form.dtype, axes, is_result) }
}

fn on_cuda(frame: &Frame, scan: &Scan, slots: Slots) -> Outcome {
    let stream = frame.stream()?;
    let addresses =
        slots.each_ref().map(|slot| slot.as_ref().map_or(0, |operand| operand.data.addr() as u64));
    let sequences = slots[3].as_ref().map(offsets_len).transpose()?.map(|len| len - 1);
    let [x, b, initial, _, grad, output, _, gradients @ ..] =
        slots.map(|slot| slot.map(|operand| operand.form));
    let planner = Planner::new(scan, scan.options, sequences, [x, b, initial])?;
    // SAFETY: XLA gave the stream.
    let gpu = unsafe { Device::ordinal_of(stream) }?;
    let pass = match grad {
        Some(grad) => planner.backward(gpu, &grad, output.as_ref(), gradients.map(|form| form.is_some())),
        None => planner.forward(gpu, &output.ok_or("the call has no output")?, None),
    }?;
    // SAFETY: these are the buffers that were planned for, and XLA keeps them until its stream has passed the call.
    let launch = |workspace| unsafe { pass.launch(stream, workspace, addresses) };
    Ok(frame.with_workspace(pass.workspace(), launch)??)
}
