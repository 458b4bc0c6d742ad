//! Under fusion each pass is one opaque operation, which runs on the inner backend when its turn comes.

use std::fmt;
use std::sync::Arc;

use burn::backend::fusion::custom::{CustomOpIr, HandleContainer, Operation, OperationIr, StreamId};
use burn::backend::fusion::{ExecutionError, Fusion, FusionBackend};
use burn::backend::ir::TensorIr;
use burn::backend::tensor::FloatTensor;
use burn::tensor::{DType, Shape};

use super::{Gradients, Listed, Pullback, Scans};
use crate::call::Call;

type Tensors<B> = Vec<FloatTensor<B>>;

struct Deferred<B: FusionBackend> {
    description: CustomOpIr,
    pass: Box<dyn Fn(Tensors<B>) -> Tensors<B> + Send + Sync>,
}

impl<B: FusionBackend> fmt::Debug for Deferred<B> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.description.fmt(f)
    }
}

impl<B: FusionBackend> Operation<B::FusionRuntime> for Deferred<B> {
    fn execute(&self, handles: &mut HandleContainer<B::Handle>) -> Result<(), ExecutionError> {
        let inputs =
            self.description.inputs.iter().map(|input| handles.get_float_tensor::<B>(input)).collect();
        for (output, tensor) in self.description.outputs.iter().zip((self.pass)(inputs)) {
            handles.register_float_tensor::<B>(&output.id, tensor);
        }
        Ok(())
    }
}

fn defer<B: FusionBackend>(
    name: &'static str,
    inputs: Tensors<Fusion<B>>,
    outputs: Vec<(Shape, DType)>,
    pass: impl Fn(Tensors<B>) -> Tensors<B> + Send + Sync + 'static,
) -> Tensors<Fusion<B>> {
    let client = inputs[0].client.clone();
    let inputs: Vec<_> = inputs.into_iter().map(|input| input.into_ir()).collect();
    let outputs: Vec<_> = outputs
        .into_iter()
        .map(|(shape, dtype)| TensorIr::uninit(client.create_empty_handle(), shape, dtype))
        .collect();
    let description = CustomOpIr::new(name, &inputs, &outputs);
    let operation = OperationIr::Custom(description.clone());
    client.register(StreamId::current(), operation, Deferred::<B> { description, pass: Box::new(pass) })
}

impl<B: FusionBackend + Scans> Scans for Fusion<B> {
    fn scan(inputs: Listed<Self>, call: Arc<Call>) -> FloatTensor<Self> {
        let outputs = vec![(call.shape.clone(), call.dtype)];
        let pass = move |inputs: Tensors<B>| vec![B::scan(Listed::new(inputs), call.clone())];
        defer::<B>("upsweep::scan", inputs.into_vec(), outputs, pass).remove(0)
    }
}

impl<B: FusionBackend + Gradients> Gradients for Fusion<B> {
    fn gradients(pullback: Pullback<FloatTensor<Self>>, call: Arc<Call>) -> Vec<Option<FloatTensor<Self>>> {
        let Pullback { grad, output, inputs, wanted } = pullback;
        let outputs = inputs.iter().zip(&wanted).filter(|(_, wanted)| **wanted);
        let outputs = outputs.map(|(input, _)| (input.shape.clone(), input.dtype)).collect();
        let (tensors, asked) = (inputs.into_iter().chain([grad]).chain(output).collect(), wanted.clone());
        let pass = move |tensors: Tensors<B>| {
            let mut tensors = tensors.into_iter();
            let inputs = tensors.by_ref().take(asked.len()).collect();
            let grad = tensors.next().expect("it follows the inputs");
            let pullback = Pullback { grad, output: tensors.next(), inputs, wanted: asked.clone() };
            B::gradients(pullback, call.clone()).into_iter().flatten().collect()
        };
        let mut gradients = defer::<B>("upsweep::gradients", tensors, outputs, pass).into_iter();
        wanted.into_iter().map(|wanted| wanted.then(|| gradients.next()).flatten()).collect()
    }
}
