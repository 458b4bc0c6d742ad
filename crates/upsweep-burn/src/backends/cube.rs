//! The kernels, on any of CubeCL's runtimes.

use std::sync::Arc;

use burn::backend::TensorMetadata;
use burn::tensor::{DType, Shape};
use burn_cubecl::CubeBackend;
use burn_cubecl::kernel::untile;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use upsweep::raw::{Form, Role};
use upsweep_gpu::{Hardware, Offsets, Place, Plan};

use super::{Gradients, Listed, Pullback, Scans};
use crate::call::{CHECKED, Call, element};

fn form(tensor: &CubeTensor) -> Form {
    let strides = tensor.meta.strides().iter().map(|stride| stride.cast_signed());
    Form::new(element(tensor.dtype).expect(CHECKED), tensor.meta.shape(), strides)
}

fn empty(beside: &CubeTensor, shape: Shape, dtype: DType) -> CubeTensor {
    empty_device_contiguous_dtype(beside.client.clone(), beside.device.clone(), shape, dtype)
}

/// Not every device has integers of 64 bits.
fn width(call: &Call) -> Offsets {
    match call.options().offsets {
        Some(&[.., last]) if i32::try_from(last).is_err() => Offsets::Long,
        _ => Offsets::Short,
    }
}

/// `others` are the tensors that are not inputs.
fn launch(plan: &Plan, call: &Call, inputs: &[CubeTensor], others: &[(Role, Option<&CubeTensor>)]) {
    let client = &inputs[0].client;
    let offsets = call.options().offsets.map(|offsets| {
        let size = if width(call) == Offsets::Short { 4 } else { 8 };
        let bytes = offsets.iter().flat_map(|&offset| (offset as u64).to_le_bytes().into_iter().take(size));
        client.create_from_slice(&bytes.collect::<Vec<_>>())
    });
    let inputs = call.by_role(inputs.iter().map(Some));
    let inputs =
        [(Role::Factors, inputs.factors), (Role::Addends, inputs.addends), (Role::Initial, inputs.initial)];
    let memory = |place| {
        let tensor = inputs.iter().chain(others).find(|&&(role, _)| place == Place::Array(role));
        let handle = tensor.map_or(offsets.as_ref(), |(_, tensor)| tensor.map(|tensor| &tensor.handle));
        handle.expect("a plan uses only what it was made for").clone()
    };
    // SAFETY: the plan was made for the forms of these tensors.
    unsafe { plan.launch(client, memory) }
}

impl Scans for CubeBackend {
    fn scan(inputs: Listed<Self>, call: Arc<Call>) -> CubeTensor {
        let inputs: Vec<_> = inputs.into_vec().into_iter().map(untile).collect();
        let (out, hardware) =
            (empty(&inputs[0], call.shape.clone(), call.dtype), Hardware::of(inputs[0].client.properties()));
        let outline = call.outline(inputs.iter().map(form)).expect(CHECKED);
        let plan =
            Plan::forward(&outline, &call.result(form(&out)), None, width(&call), hardware).expect(CHECKED);
        launch(&plan, &call, &inputs, &[(Role::Output, Some(&out))]);
        out
    }
}

impl Gradients for CubeBackend {
    fn gradients(pullback: Pullback<CubeTensor>, call: Arc<Call>) -> Vec<Option<CubeTensor>> {
        let Pullback { grad, output, inputs, wanted } = pullback;
        let (grad, inputs): (_, Vec<_>) = (untile(grad), inputs.into_iter().map(untile).collect());
        let fresh =
            |(input, wanted): (&CubeTensor, bool)| wanted.then(|| empty(input, input.shape(), input.dtype));
        let gradients: Vec<_> = inputs.iter().zip(wanted).map(fresh).collect();

        let plan = Plan::backward(
            &call.outline(inputs.iter().map(form)).expect(CHECKED),
            &call.result(form(&grad)),
            output.as_ref().map(form).as_ref(),
            &call.inputs(gradients.iter().map(|gradient| gradient.as_ref().map(form)), |form| form),
            width(&call),
            Hardware::of(grad.client.properties()),
        );
        let targets = call.by_role(gradients.iter().map(Option::as_ref));
        let others = [
            (Role::Grad, Some(&grad)),
            (Role::Output, output.as_ref()),
            (Role::FactorsGrad, targets.factors),
            (Role::AddendsGrad, targets.addends),
            (Role::InitialGrad, targets.initial),
        ];
        launch(&plan.expect(CHECKED), &call, &inputs, &others);
        gradients
    }
}
