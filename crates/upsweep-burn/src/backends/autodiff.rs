//! A scan is one node of the graph. Its inputs are checkpointed, so Burn may drop them and find them again.

use std::sync::Arc;

use burn::backend::Autodiff;
use burn::backend::autodiff::NodeId;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use upsweep::raw::Operation;

use super::{Gradients, Listed, Pullback, Scans};
use crate::call::Call;

#[derive(Debug)]
struct Step;

impl<B: Gradients, const N: usize> Backward<B, N> for Step {
    /// The call, the inputs whose values matter, and the output if it serves.
    type State = (Arc<Call>, [Option<NodeId>; N], Option<FloatTensor<B>>);

    fn backward(
        self,
        ops: Ops<Self::State, N>,
        grads: &mut grads::Gradients,
        checkpointer: &mut Checkpointer,
    ) {
        let ((call, saved, output), grad) = (ops.state, grads.consume::<B>(&ops.node));
        // A sum's input has the shape of the upstream gradient, and nothing else of it matters.
        let inputs = saved
            .map(|id| id.map_or_else(|| grad.clone(), |id| checkpointer.retrieve_node_output(id)))
            .into();
        let mut wanted: Vec<_> = ops.parents.iter().map(Option::is_some).collect();
        // A product's pass always finds the gradient of its factors.
        wanted[0] |= call.operation.arguments()[1].is_none();
        let gradients = B::gradients(Pullback { grad, output, inputs, wanted }, call);
        for (parent, gradient) in ops.parents.into_iter().zip(gradients).filter_map(|(a, b)| a.zip(b)) {
            grads.register::<B>(parent.id, gradient);
        }
    }
}

impl<B: Gradients, C: CheckpointStrategy> Scans for Autodiff<B, C> {
    fn scan(inputs: Listed<Self>, call: Arc<Call>) -> FloatTensor<Self> {
        match inputs {
            Listed::One(a) => record::<B, C, 1>([a], call),
            Listed::Two(a, b) => record::<B, C, 2>([a, b], call),
            Listed::Three(a, b, c) => record::<B, C, 3>([a, b, c], call),
        }
    }
}

fn record<B: Gradients, C: CheckpointStrategy, const N: usize>(
    inputs: [FloatTensor<Autodiff<B, C>>; N],
    call: Arc<Call>,
) -> FloatTensor<Autodiff<B, C>> {
    let output = B::scan(Listed::new(inputs.iter().map(|input| input.primitive().clone())), call.clone());
    let nodes = std::array::from_fn(|index| inputs[index].node());
    match Backward::<B, N>::prepare::<C>(Step, nodes).compute_bound().stateful() {
        OpsKind::UnTracked(step) => step.finish(output),
        OpsKind::Tracked(mut step) => {
            let is_sum = call.operation == Operation::Cumsum;
            let saved =
                std::array::from_fn(|index| (index > 0 || !is_sum).then(|| step.checkpoint(&inputs[index])));
            let serves = !is_sum && call.operation != Operation::ChainMatmul;
            step.finish((call, saved, serves.then(|| output.clone())), output)
        }
    }
}
