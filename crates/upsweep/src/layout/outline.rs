//! A call on arrays that this process cannot read, such as those on a GPU. It is checked like any
//! other, and its options become strides in the same way.

use smallvec::SmallVec;

use super::{Array, Axis, Checked, Inputs, Job, Operand, Operation, Options, Role, Shape};
use crate::algebra::DType;
use crate::error::Result;

/// An array without its memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Form {
    /// The type of its elements.
    pub dtype: DType,
    /// Its axes, with strides in elements.
    pub axes: SmallVec<[Axis; 6]>,
}

impl Form {
    /// An array of `shape` with `strides` in elements.
    pub fn new(dtype: DType, shape: &[usize], strides: impl IntoIterator<Item = isize>) -> Self {
        Self { dtype, axes: shape.iter().zip(strides).map(|(&len, stride)| Axis::new(len, stride)).collect() }
    }

    /// An array in row-major order.
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        let after =
            |axis: usize| shape[axis + 1..].iter().fold(1, |size: usize, &len| size.wrapping_mul(len));
        Self::new(dtype, shape, (0..shape.len()).map(|axis| after(axis).cast_signed()))
    }

    /// The length of each axis.
    pub fn shape(&self) -> Shape {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    fn at_null(&self) -> Array<'static> {
        let size = self.dtype.size().cast_signed();
        let axes = self.axes.iter().map(|axis| Axis::new(axis.len, axis.stride.wrapping_mul(size)));
        // SAFETY: the view stays in an `Outline`, which follows no pointer.
        unsafe { Array::from_raw(std::ptr::null_mut(), self.dtype, axes, true) }
    }
}

/// An array as lanes of matrices in scan order, to be multiplied on the right. It counts in elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lanes {
    /// The type of its elements.
    pub dtype: DType,
    /// From the array's element at index zero to that of the first step.
    pub first: isize,
    /// Time, the batch axes from outermost to innermost, rows and columns.
    pub axes: SmallVec<[Axis; 6]>,
}

/// The operands of either pass of `X[i] = X[i-1] @ A[i] + B[i]`. All have the same batch axes.
#[derive(Debug)]
pub struct Operands(Job<'static>);

impl Operands {
    /// The operand in `role`, if the pass has one. A gradient that repeats is a sum.
    pub fn get(&self, role: Role) -> Option<Lanes> {
        self.0[role].as_ref().map(|operand @ &Operand { data, dtype, .. }| {
            let size = dtype.size().cast_signed();
            let axes = operand.all_axes().map(|axis| Axis::new(axis.len, axis.stride / size)).collect();
            Lanes { dtype, first: data.addr().cast_signed() / size, axes }
        })
    }
}

/// An operation with its options and the forms of its inputs, found to agree with each other.
#[derive(Debug)]
pub struct Outline(Checked<'static>);

impl Outline {
    /// Checks the inputs as [`Call::new`](crate::raw::Call::new) does. Offsets that cannot be read are left
    /// out of `options`, and `sequences` says how many they delimit.
    pub fn new(
        operation: Operation,
        options: Options,
        sequences: Option<usize>,
        inputs: &Inputs<Form>,
    ) -> Result<Self> {
        let Checked { dtype, shapes, .. } =
            Checked::with_sequences(operation, options, sequences, inputs.map(Form::at_null))?;
        let (options, inputs) = (Options { offsets: None, ..options }, inputs.map(Form::at_null));
        let mut checked = Checked { operation, options, inputs, exponents: None, dtype, shapes };
        checked.exponents =
            options.scaled.then(|| Form::dense(DType::Int64, &checked.exponents_shape()).at_null());
        Ok(Self(checked))
    }

    /// Which scan is taken.
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    /// The options, without offsets.
    pub fn options(&self) -> &Options<'static> {
        &self.0.options
    }

    /// Where time is among the axes of a state for each step.
    pub fn axis(&self) -> usize {
        self.0.shapes.axis
    }

    /// How many sequences are packed along time, if any are.
    pub fn sequences(&self) -> Option<usize> {
        self.0.shapes.sequences
    }

    /// The type of the result, and of its upstream gradient.
    pub fn dtype(&self) -> DType {
        self.0.output_dtype()
    }

    /// The shape of the result, and of its upstream gradient.
    pub fn output_shape(&self) -> Shape {
        self.0.output_shape()
    }

    /// That of a scaled result's exponents, which are dense.
    pub fn exponents_shape(&self) -> Shape {
        self.0.exponents_shape()
    }

    /// The shape of a state for each step.
    pub fn states_shape(&self) -> Shape {
        self.0.shapes.states()
    }

    /// The rows of a factor, which is 1 for a number.
    pub fn factor_size(&self) -> usize {
        self.0.shapes.factor.first().map_or(1, |&size| size)
    }

    /// The forward pass into `out`.
    pub fn forward(&self, out: &Form) -> Result<Operands> {
        self.0.forward(&out.at_null()).map(Operands)
    }

    /// The backward pass, with the arguments of [`Call::backward`](crate::raw::Call::backward).
    pub fn backward(&self, grad: &Form, output: Option<&Form>, gradients: &Inputs<Form>) -> Result<Operands> {
        let (output, gradients) = (output.map(Form::at_null), gradients.map(Form::at_null));
        self.0.backward(&grad.at_null(), output.as_ref(), &gradients).map(Operands)
    }
}
