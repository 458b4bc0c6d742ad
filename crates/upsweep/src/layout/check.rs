//! The door: a call's arguments are checked, and its options become strides.

use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};

use super::shapes::Shapes;
use super::{
    Array, Axis, Family, Inputs, Job, Operand, Operation, Options, Role, Semiring, Sequences, Shape, Side,
};
use crate::algebra::DType;
use crate::error::{Error, Result};

/// The inputs of a call, found to agree with each other.
#[derive(Debug)]
pub struct Checked<'a> {
    pub operation: Operation,
    pub options: Options<'a>,
    pub inputs: Inputs<Array<'a>>,
    /// Those of a scaled result.
    pub exponents: Option<Array<'a>>,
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
        expect_support(operation, &options, dtype, inputs.initial.is_some())?;
        let mut shapes = Shapes::new(operation, &options, &inputs)?;
        shapes.sequences = shapes.sequences.or(sequences);
        if let (Some(0), steps @ 1..) = (sequences, shapes.states()[shapes.axis]) {
            return Err(Error::Offsets { fault: "has one entry".to_owned(), steps });
        }
        if let Some(initial) =
            inputs.initial.as_ref().filter(|array| array.broadcast(&shapes.ends()).is_none())
        {
            return Err(Error::Initial { shape: initial.shape().to_vec(), state: shapes.ends().to_vec() });
        }
        Ok(Self { operation, options, dtype, inputs, exponents: None, shapes })
    }

    pub fn output_dtype(&self) -> DType {
        if self.operation == Operation::LogGrowth { self.dtype.real() } else { self.dtype }
    }

    pub fn output_shape(&self) -> Shape {
        self.result_shape(self.operation.result_rank())
    }

    pub fn exponents_shape(&self) -> Shape {
        self.result_shape(0)
    }

    /// With the first `rank` of each state's own axes.
    fn result_shape(&self, rank: usize) -> Shape {
        let mut shape =
            if self.options.reduces(self.operation) { self.shapes.ends() } else { self.shapes.states() };
        shape.truncate(shape.len() - self.operation.ranks()[1] + rank);
        shape
    }

    pub fn sequences(&self) -> Option<Sequences<'a>> {
        self.options.offsets.map(|offsets| Sequences::Ragged { offsets, reverse: self.options.reverse })
    }

    pub fn forward(&self, out: &Array<'a>) -> Result<Job<'a>> {
        expect_writable("out", out, &self.output_shape(), self.output_dtype())?;
        let mut job = self.job();
        job[Role::Output] = Some(self.operand(out, self.operation.result_rank()));
        if self.options.scaled {
            let exponents = self.exponents.as_ref().ok_or(Error::Missing { argument: "exponent" })?;
            expect_writable("exponent", exponents, &self.exponents_shape(), DType::Int64)?;
            job[Role::Exponents] = Some(self.operand(exponents, 0));
        }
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
        let (shape, dtype) = (self.output_shape(), self.output_dtype());
        expect("grad", grad, &shape, dtype)?;
        output.map_or(Ok(()), |output| expect("output", output, &shape, dtype))?;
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
        let serves =
            gradients.factors.is_some() && dtype.working() == dtype && !self.options.reduces(self.operation);
        let (mut job, rank) = (self.job(), self.operation.result_rank());
        job[Role::Grad] = Some(self.operand(grad, rank));
        match (output.filter(|_| serves), Family::of(self.operation, &self.options), &self.exponents) {
            (Some(output), Family::Linear, _) => job[Role::Output] = Some(self.operand(output, rank)),
            (Some(output), Family::Scaled, Some(exponents)) => {
                expect("exponent", exponents, &self.exponents_shape(), DType::Int64)?;
                job[Role::Output] = Some(self.operand(output, rank));
                job[Role::Exponents] = Some(self.operand(exponents, 0));
            }
            _ => {}
        }
        self.enter(&mut job, [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad], gradients);
        job.merge_batch_axes();
        Ok(job)
    }

    fn job(&self) -> Job<'a> {
        let reduces = self.options.reduces(self.operation);
        let mut job = Job::new(reduces, self.options.exclusive && !reduces);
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
        let left = self.options.side == Side::Left || matches!(self.operation, Operation::MatrixScan(_));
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

/// Not every operation has every type and option.
fn expect_support(operation: Operation, options: &Options, dtype: DType, has_initial: bool) -> Result<()> {
    use Operation::*;
    let (is_product, is_real) =
        (matches!(operation, Cummatmul | ChainMatmul), options.semiring == Semiring::Real);
    let refused = [
        ("a semiring", !is_real && (!is_product || options.scaled)),
        ("scaling", options.scaled && !is_product && operation != Cumprod),
        ("last", options.last && matches!(Family::of(operation, options), Family::Logits | Family::Chain)),
        ("initial", has_initial && matches!(operation, Cumentropy | Entropy | LogGrowth)),
    ];
    if let Some((argument, _)) = refused.into_iter().find(|&(_, is_refused)| is_refused) {
        return Err(Error::Unexpected { argument });
    }
    let expected = match Family::of(operation, options) {
        Family::Linear => return Ok(()),
        _ if dtype == DType::Int64 => "floating-point",
        _ if dtype.parts() == 2 && !options.scaled && operation != LogGrowth => "real",
        _ => return Ok(()),
    };
    let argument = operation.arguments().into_iter().flatten().next().expect("there is an input");
    Err(Error::Kind { argument, dtype, expected })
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
