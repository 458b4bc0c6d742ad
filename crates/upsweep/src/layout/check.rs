//! The door: a call's arguments are checked, and its options become strides.

use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};

use super::shapes::Shapes;
use super::{Array, Axis, Inputs, Job, Operand, Operation, Options, Role, Sequences, Shape, Side};
use crate::algebra::DType;
use crate::error::{Error, Result};

/// The inputs of a call, found to agree with each other.
#[derive(Debug)]
pub struct Checked<'a> {
    pub(super) operation: Operation,
    pub options: Options<'a>,
    pub inputs: Inputs<Array<'a>>,
    pub dtype: DType,
    pub(super) shapes: Shapes,
}

impl<'a> Checked<'a> {
    pub fn new(operation: Operation, options: Options<'a>, inputs: Inputs<Array<'a>>) -> Result<Self> {
        Self::with_sequences(operation, options, None, inputs)
    }

    /// `sequences` counts those of offsets that cannot be read.
    pub(super) fn with_sequences(
        operation: Operation,
        options: Options<'a>,
        sequences: Option<usize>,
        inputs: Inputs<Array<'a>>,
    ) -> Result<Self> {
        let (names, arrays) = (operation.arguments(), inputs.each());
        for (index, role) in ["factors", "addends"].into_iter().enumerate() {
            match (names[index], arrays[index]) {
                (Some(argument), None) => return Err(Error::Missing { argument }),
                (None, Some(_)) => return Err(Error::Unexpected { argument: role }),
                _ => {}
            }
        }
        let given = || arrays.into_iter().flatten();
        let dtype = given()
            .find(|array| !array.axes.is_empty())
            .or(given().next())
            .expect("one was checked for")
            .dtype;
        for (argument, array) in [names[0], names[1], Some("initial")].into_iter().zip(arrays) {
            // A discount of 0.999 would round to 1 in bfloat16.
            let is_wide = |array: &&Array| array.axes.is_empty() && array.dtype == dtype.working();
            if let (Some(argument), Some(array)) = (argument, array.filter(|array| !is_wide(array))) {
                expect_dtype(argument, array, dtype)?;
            }
        }
        let mut shapes = Shapes::new(operation, &options, &inputs)?;
        shapes.sequences = shapes.sequences.or(sequences);
        if let Some(initial) =
            inputs.initial.as_ref().filter(|array| array.broadcast(&shapes.ends()).is_none())
        {
            return Err(Error::Initial { shape: initial.shape().to_vec(), state: shapes.ends().to_vec() });
        }
        Ok(Self { operation, options, dtype, inputs, shapes })
    }

    pub fn output_shape(&self) -> Shape {
        if self.reduces() { self.shapes.ends() } else { self.shapes.states() }
    }

    pub fn sequences(&self) -> Option<Sequences<'a>> {
        self.options.offsets.map(|offsets| Sequences::Ragged { offsets, reverse: self.options.reverse })
    }

    pub fn forward(&self, out: &Array<'a>) -> Result<Job<'a>> {
        expect_writable("out", out, &self.output_shape(), self.dtype)?;
        let mut job = self.job();
        job[Role::Output] = Some(self.operand(out, self.operation.ranks()[1]));
        job.merge_batch_axes();
        Ok(job)
    }

    pub fn backward(
        &self,
        grad: &Array<'a>,
        output: Option<&Array<'a>>,
        gradients: &Inputs<Array<'a>>,
    ) -> Result<Job<'a>> {
        if self.dtype == DType::Int64 {
            return Err(Error::IntegerGradient);
        }
        let shape = self.output_shape();
        expect("grad", grad, &shape, self.dtype)?;
        output.map_or(Ok(()), |output| expect("output", output, &shape, self.dtype))?;
        for (gradient, input) in gradients.each().into_iter().zip(self.inputs.each()) {
            match (gradient, input) {
                (Some(gradient), Some(input)) => {
                    expect_writable("a gradient", gradient, &input.shape(), input.dtype)?
                }
                (Some(_), None) => {
                    return Err(Error::Unexpected { argument: "the gradient of a missing input" });
                }
                (None, _) => {}
            }
        }
        if self.inputs.addends.is_none() && gradients.factors.is_none() {
            return Err(Error::Missing { argument: "the gradient of the factors" });
        }

        // An output that was rounded to half precision would be rounded twice in the gradient.
        let serves = !self.reduces() && gradients.factors.is_some() && self.dtype.working() == self.dtype;
        let (mut job, rank) = (self.job(), self.operation.ranks()[1]);
        job[Role::Grad] = Some(self.operand(grad, rank));
        job[Role::Output] = output.filter(|_| serves).map(|output| self.operand(output, rank));
        self.enter(&mut job, [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad], gradients);
        job.merge_batch_axes();
        Ok(job)
    }

    /// Whether the output lacks the steps.
    fn reduces(&self) -> bool {
        self.operation == Operation::ChainMatmul
    }

    fn job(&self) -> Job<'a> {
        let mut job = Job::new(self.reduces(), self.options.exclusive && !self.reduces());
        self.enter(&mut job, [Role::Factors, Role::Addends, Role::Initial], &self.inputs);
        job
    }

    /// Broadcasts the inputs, or their gradients, into `job`.
    fn enter(&self, job: &mut Job<'a>, [factors, addends, initial]: [Role; 3], arrays: &Inputs<Array<'a>>) {
        let [factor_rank, state_rank] = self.operation.ranks();
        let spread = |array: &Array<'a>, shape: Shape, rank| {
            self.operand(&array.broadcast(&shape).expect("the shapes were checked"), rank)
        };
        job[factors] = arrays.factors.as_ref().map(|array| {
            let Operation::MatrixPowers(_) = self.operation else {
                return spread(array, self.shapes.factors(), factor_rank);
            };
            let mut repeated = array.clone();
            repeated.axes.insert(self.shapes.axis, Axis::UNIT);
            spread(&repeated, self.shapes.factors(), factor_rank)
        });
        job[addends] = arrays.addends.as_ref().map(|array| spread(array, self.shapes.states(), state_rank));
        job[initial] = arrays.initial.as_ref().map(|array| spread(array, self.shapes.ends(), state_rank));
    }

    /// Reverse is a negative stride. The left side is the right side on transposes.
    fn operand(&self, array: &Array<'a>, rank: usize) -> Operand<'a> {
        let (outer, own) = array.axes.split_at(array.axes.len() - rank);
        let left = self.options.side == Side::Left || self.inputs.addends.is_some();
        let (rows, cols) = match *own {
            [rows, cols] if left => (cols, rows),
            [rows, cols] => (rows, cols),
            [vector] => (Axis::UNIT, vector),
            _ => (Axis::UNIT, Axis::UNIT),
        };
        let time = (outer.len() == self.shapes.outer_rank()).then_some(self.shapes.axis);
        let mut axes: SmallVec<_> = smallvec![time.map_or(Axis::UNIT, |axis| outer[axis])];
        axes.extend((0..outer.len()).filter(|&axis| Some(axis) != time).map(|axis| outer[axis]));
        let operand = Operand { data: array.data, dtype: array.dtype, axes, rows, cols, borrow: PhantomData };
        if self.options.reverse { operand.reversed() } else { operand }
    }
}

fn expect(argument: &'static str, array: &Array, shape: &[usize], dtype: DType) -> Result<()> {
    if !array.axes.iter().map(|axis| &axis.len).eq(shape) {
        return Err(Error::Shape { argument, shape: array.shape().to_vec(), expected: shape.to_vec() });
    }
    expect_dtype(argument, array, dtype)
}

fn expect_writable(argument: &'static str, array: &Array, shape: &[usize], dtype: DType) -> Result<()> {
    match array {
        _ if !array.writable => Err(Error::Unwritable { argument, fault: "is read-only" }),
        _ if array.may_repeat() => Err(Error::Unwritable { argument, fault: "overlaps itself" }),
        _ => expect(argument, array, shape, dtype),
    }
}

fn expect_dtype(argument: &'static str, array: &Array, expected: DType) -> Result<()> {
    if array.dtype == expected {
        Ok(())
    } else {
        Err(Error::DType { argument, dtype: array.dtype, expected })
    }
}
