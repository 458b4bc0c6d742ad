//! Trains a small gated linear RNN to recall the last marked value of a sequence.
//!
//! Its recurrence, `h[t] = g[t] * h[t-1] + (1 - g[t]) * v[t]`, is one `linear_scan` over all steps.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::sigmoid;
use burn::tensor::{Device, Tensor, TensorData};
use upsweep_burn::{Result, ScanExt};

const BATCH: usize = 16;
const STEPS: usize = 200;
const HIDDEN: usize = 8;

#[derive(Module, Debug)]
struct GatedRnn {
    gate: Linear,
    value: Linear,
    readout: Linear,
}

impl GatedRnn {
    fn new(device: &Device) -> Self {
        let layer = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        Self { gate: layer(2, HIDDEN), value: layer(2, HIDDEN), readout: layer(HIDDEN, 1) }
    }

    fn forward(&self, x: Tensor<3>) -> Result<Tensor<3>> {
        let gate = sigmoid(self.gate.forward(x.clone()));
        let update = (-gate.clone() + 1.0) * self.value.forward(x);
        Ok(self.readout.forward(update.scan(1).linear_scan(gate)?))
    }
}

/// Each input is a value and a mark. Each target is the last value that was marked.
fn batch(rng: &mut fastrand::Rng, device: &Device) -> (Tensor<3>, Tensor<3>) {
    let (mut inputs, mut targets, mut held) = (Vec::new(), Vec::new(), 0.0);
    for step in 0..BATCH * STEPS {
        let (value, marked) = (2.0 * rng.f32() - 1.0, step % STEPS == 0 || rng.usize(..20) == 0);
        held = if marked { value } else { held };
        inputs.extend([value, f32::from(marked)]);
        targets.push(held);
    }
    let tensor = |values, width| Tensor::from_data(TensorData::new(values, [BATCH, STEPS, width]), device);
    (tensor(inputs, 2), tensor(targets, 1))
}

fn main() -> Result<()> {
    let (device, mut rng) = (Device::flex().autodiff(), fastrand::Rng::with_seed(0));
    device.seed(0);
    let (mut model, mut optimizer) = (GatedRnn::new(&device), AdamConfig::new().init());
    let mut error = f32::NAN;
    for step in 0..=300 {
        let (inputs, targets) = batch(&mut rng, &device);
        let loss = (model.forward(inputs)? - targets).square().mean();
        error = loss.clone().into_scalar();
        if step % 50 == 0 {
            println!("step {step:3}: mean squared error {error:.5}");
        }
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.05, model, gradients);
    }
    assert!(error < 0.003, "a model without memory errs by a third");
    Ok(())
}
