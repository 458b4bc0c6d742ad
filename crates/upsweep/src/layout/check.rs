//! The door: a call's arguments are checked, and its options become strides.

use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};

use super::{Array, Axis, Backward, Forward, Operand, Shape};
use crate::algebra::DType;
use crate::error::{Error, Result};

/// Which product is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Every prefix product of numbers.
    Cumprod,
    /// Every prefix product of matrices.
    Cummatmul,
    /// The whole product of matrices.
    ChainMatmul,
}

/// The side on which each new matrix multiplies the product so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// `Y[i] = Y[i-1] @ A[i]`
    #[default]
    Right,
    /// `Y[i] = A[i] @ Y[i-1]`
    Left,
}

/// The options of a call that are not arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The axis to scan. `None` is the only axis of 1-D numbers, or -3 for matrices.
    pub axis: Option<isize>,
    /// Has no effect on numbers.
    pub side: Side,
    /// Whether the scan starts from the far end.
    pub reverse: bool,
    /// Whether each position holds the state before its element. Has no effect on a whole product.
    pub exclusive: bool,
}

/// The inputs of a call, found to agree with each other.
#[derive(Debug)]
pub struct Checked<'a> {
    pub operation: Operation,
    options: Options,
    axis: usize,
    pub input: Array<'a>,
    pub initial: Option<Array<'a>>,
    pub state_shape: Shape,
}

impl<'a> Checked<'a> {
    pub fn new(
        operation: Operation,
        options: Options,
        input: Array<'a>,
        initial: Option<Array<'a>>,
    ) -> Result<Self> {
        let mut state_shape = input.shape();
        let axis = scan_axis(operation, options.axis, &state_shape)?;
        state_shape.remove(axis);
        let initial = initial.map(|initial| {
            expect_dtype("initial", &initial, input.dtype)?;
            let shape = initial.shape();
            if operation != Operation::Cumprod && shape.len() >= 2 {
                let (free, from_end) = (state_shape.len(), if options.side == Side::Right { 2 } else { 1 });
                state_shape[free - from_end] = shape[shape.len() - from_end];
            }
            let state = &state_shape;
            initial
                .broadcast(state)
                .ok_or_else(|| Error::Initial { shape: shape.to_vec(), state: state.to_vec() })
        });
        Ok(Self { operation, options, axis, initial: initial.transpose()?, input, state_shape })
    }

    pub fn output_shape(&self) -> Shape {
        let mut shape = Shape::from_slice(&self.state_shape);
        if self.scans() {
            shape.insert(self.axis, self.input.axes[self.axis].len);
        }
        shape
    }

    pub fn forward(&self, out: &Array<'a>) -> Result<Forward<'a>> {
        self.expect_writable("out", out, &self.output_shape())?;
        let mut factors = self.operand(&self.input);
        let mut operands = [self.initial.as_ref(), Some(out)].map(|array| array.map(|a| self.operand(a)));
        merge(&mut factors, &mut operands);
        let [initial, out] = operands;
        let (states, last) = if self.scans() { (out, None) } else { (None, out) };
        Ok(Forward { factors, initial, states, last, exclusive: self.options.exclusive })
    }

    pub fn backward(
        &self,
        grad: &Array<'a>,
        output: Option<&Array<'a>>,
        input_grad: &Array<'a>,
        initial_grad: Option<&Array<'a>>,
    ) -> Result<Backward<'a>> {
        if self.input.dtype == DType::Int64 {
            return Err(Error::IntegerGradient);
        }
        let shape = self.output_shape();
        self.expect("grad", grad, &shape)?;
        output.map_or(Ok(()), |output| self.expect("output", output, &shape))?;
        self.expect_writable("input_grad", input_grad, &self.input.shape())?;
        initial_grad
            .map_or(Ok(()), |array| self.expect_writable("initial_grad", array, &self.state_shape))?;

        // An output that was rounded to half precision would be rounded twice in the gradient.
        let output = output.filter(|_| self.scans() && self.input.dtype.working() == self.input.dtype);
        let arrays = [
            Some(input_grad),
            Some(grad),
            output,
            self.initial.as_ref(),
            initial_grad.filter(|_| self.initial.is_some()),
        ];
        let mut factors = self.operand(&self.input);
        let mut operands = arrays.map(|array| array.map(|array| self.operand(array)));
        merge(&mut factors, &mut operands);
        let [Some(factors_grad), grad, output, initial, initial_grad] = operands else { unreachable!() };

        let last = factors.steps().checked_sub(1);
        let (prefixes, upstream, terminal) = match last {
            _ if !self.scans() => (None, None, grad),
            Some(last) if !self.options.exclusive => {
                let earlier = |operand: &Operand<'a>| operand.during(0..last);
                let terminal = grad.as_ref().map(|grad| grad.during(last..last + 1));
                (output.as_ref().map(earlier), grad.as_ref().map(earlier), terminal)
            }
            _ => (output, grad, None),
        };
        Ok(Backward { factors, initial, prefixes, upstream, terminal, factors_grad, initial_grad })
    }

    /// Whether the output has the scan axis.
    fn scans(&self) -> bool {
        self.operation != Operation::ChainMatmul
    }

    /// Reverse is a negative stride. The left side is the right side on transposes.
    fn operand(&self, array: &Array<'a>) -> Operand<'a> {
        let (batch, rows, cols) = match (self.operation, &array.axes[..]) {
            (Operation::Cumprod, batch) => (batch, Axis::UNIT, Axis::UNIT),
            (_, [batch @ .., rows, cols]) if self.options.side == Side::Right => (batch, *rows, *cols),
            (_, [batch @ .., rows, cols]) => (batch, *cols, *rows),
            _ => unreachable!("the shape was checked"),
        };
        let time = (array.axes.len() == self.input.axes.len()).then_some(self.axis);
        let mut axes: SmallVec<_> = smallvec![time.map_or(Axis::UNIT, |axis| batch[axis])];
        axes.extend((0..batch.len()).filter(|&axis| Some(axis) != time).map(|axis| batch[axis]));
        let operand = Operand { data: array.data, dtype: array.dtype, axes, rows, cols, borrow: PhantomData };
        if self.options.reverse { operand.reversed() } else { operand }
    }

    fn expect(&self, argument: &'static str, array: &Array, shape: &[usize]) -> Result<()> {
        if !array.axes.iter().map(|axis| &axis.len).eq(shape) {
            return Err(Error::Shape { argument, shape: array.shape().to_vec(), expected: shape.to_vec() });
        }
        expect_dtype(argument, array, self.input.dtype)
    }

    fn expect_writable(&self, argument: &'static str, array: &Array, shape: &[usize]) -> Result<()> {
        match array {
            _ if !array.writable => Err(Error::Unwritable { argument, fault: "is read-only" }),
            _ if array.may_repeat() => Err(Error::Unwritable { argument, fault: "overlaps itself" }),
            _ => self.expect(argument, array, shape),
        }
    }
}

fn merge<'a>(factors: &mut Operand<'a>, others: &mut [Option<Operand<'a>>]) {
    let mut all: SmallVec<[_; 6]> = std::iter::once(factors).chain(others.iter_mut().flatten()).collect();
    Operand::merge_batch_axes(&mut all);
}

fn expect_dtype(argument: &'static str, array: &Array, expected: DType) -> Result<()> {
    if array.dtype == expected {
        Ok(())
    } else {
        Err(Error::DType { argument, dtype: array.dtype, expected })
    }
}

fn scan_axis(operation: Operation, axis: Option<isize>, shape: &[usize]) -> Result<usize> {
    let ndim = shape.len() as isize;
    let (argument, axis, choices) = match (operation, shape) {
        (Operation::Cumprod, _) if axis.is_none() && ndim > 1 => {
            return Err(Error::MissingAxis { ndim: shape.len() });
        }
        (Operation::Cumprod, _) => ("x", axis.unwrap_or(0), ndim),
        (_, [_, .., rows, cols]) if rows == cols => ("A", axis.unwrap_or(-3), ndim - 2),
        _ => return Err(Error::NotSquare { shape: shape.to_vec() }),
    };
    let index = if axis < 0 { axis + ndim } else { axis };
    if (0..choices).contains(&index) {
        return Ok(index as usize);
    }
    let valid = match choices {
        0 => "an axis, and it has none".to_owned(),
        1 => format!("axis 0 or {}", -ndim),
        _ => format!("axes 0 to {} or {} to {}", choices - 1, -ndim, choices - 1 - ndim),
    };
    Err(Error::Axis { axis, argument, shape: shape.to_vec(), valid })
}
