//! A checked call, for any element type, and its way to the operation that serves it.

use super::{cumprod, integer, matmul};
use crate::algebra::DType;
use crate::error::Result;
use crate::kernel::{DefaultFloatMode, copy_operand};
use crate::layout::{Array, Checked, Forward, Operation, Options, Scratch, Shape};

/// An operation with its inputs and options, checked and ready to run in either direction.
#[derive(Debug)]
pub struct Call<'a>(Checked<'a>);

impl<'a> Call<'a> {
    /// Checks the inputs against each other. `initial` must have the input's type.
    pub fn new(
        operation: Operation,
        options: Options,
        input: Array<'a>,
        initial: Option<Array<'a>>,
    ) -> Result<Self> {
        Checked::new(operation, options, input, initial).map(Self)
    }

    /// The type of the inputs, the result and the gradients.
    pub fn dtype(&self) -> DType {
        self.0.input.dtype()
    }

    /// The shape of the input, and of its gradient.
    pub fn input_shape(&self) -> Shape {
        self.0.input.shape()
    }

    /// The shape of the result, and of its upstream gradient.
    pub fn output_shape(&self) -> Shape {
        self.0.output_shape()
    }

    /// The shape that `initial` is broadcast to, in which its gradient is given.
    pub fn state_shape(&self) -> &[usize] {
        &self.0.state_shape
    }

    /// Writes the result into `out`, which may overlap the inputs in any way.
    /// If it is the very same view as the input, the scan runs in place.
    pub fn forward(&self, out: &Array<'a>) -> Result<()> {
        let (mut saved, mut separate) = (Scratch::default(), Scratch::default());
        let mut forward: Forward = self.0.forward(out)?;
        if out.is_empty() {
            return Ok(());
        }
        let _mode = DefaultFloatMode::enter();
        if let (Some(array), Some(initial)) = (&self.0.initial, &mut forward.initial)
            && array.may_overlap(out)
        {
            let twin = saved.twin(initial)?;
            let original = std::mem::replace(initial, twin);
            copy_operand(initial, Some(&original));
        }
        let detour = out.may_overlap(&self.0.input) && !out.is_same_view(&self.0.input);
        let twin = detour.then(|| separate.twin(forward.out())).transpose()?;
        let destination = twin.map(|twin| std::mem::replace(forward.out(), twin));

        match out.dtype() {
            DType::Int64 => integer::forward(&forward, self.overwrites_an_input(out)),
            DType::Float64 if self.has_real_numbers() => cumprod::forward::<f64>(&forward),
            _ if self.has_real_numbers() => cumprod::forward::<f32>(&forward),
            DType::Float64 | DType::Complex128 => matmul::forward::<f64>(&forward),
            _ => matmul::forward::<f32>(&forward),
        }?;
        if let Some(destination) = destination {
            copy_operand(&destination, Some(forward.out()));
        }
        Ok(())
    }

    /// Writes the gradients for the upstream gradient `grad`. Complex gradients follow PyTorch's
    /// convention. `output`, the result of [`Self::forward`], saves computing that again.
    ///
    /// The values written are unspecified if the gradients overlap any other array of the call.
    pub fn backward(
        &self,
        grad: &Array<'a>,
        output: Option<&Array<'a>>,
        input_grad: &Array<'a>,
        initial_grad: Option<&Array<'a>>,
    ) -> Result<()> {
        let backward = self.0.backward(grad, output, input_grad, initial_grad)?;
        let _mode = DefaultFloatMode::enter();
        if grad.is_empty() {
            let gradients = backward.initial_grad.iter().chain([&backward.factors_grad]);
            gradients
                .filter(|g| g.steps() * g.entries() > 0)
                .for_each(|gradient| copy_operand(gradient, None));
            return Ok(());
        }
        match grad.dtype() {
            DType::Float64 if self.has_real_numbers() => cumprod::backward::<f64>(&backward),
            _ if self.has_real_numbers() => cumprod::backward::<f32>(&backward),
            DType::Float64 | DType::Complex128 => matmul::backward::<f64>(&backward),
            _ => matmul::backward::<f32>(&backward),
        }
    }

    fn overwrites_an_input(&self, out: &Array) -> bool {
        self.0.initial.iter().chain([&self.0.input]).any(|input| input.may_overlap(out))
    }

    /// Complex numbers are multiplied as 1×1 matrices.
    fn has_real_numbers(&self) -> bool {
        self.0.operation == Operation::Cumprod && self.0.input.dtype().parts() == 1
    }
}
