//! The shapes that each operation takes and gives.

use super::{Array, Inputs, Operation, Options, Shape, Side};
use crate::error::{Error, Result};

/// The shapes of a call whose inputs agree with each other.
#[derive(Debug)]
pub struct Shapes {
    /// Time and the batch axes, in the caller's order.
    outer: Shape,
    /// Where time is among them.
    pub axis: usize,
    /// The axes of one factor and of one state.
    pub factor: Shape,
    state: Shape,
    /// How many sequences are packed along time, if any are.
    pub sequences: Option<usize>,
}

impl Shapes {
    pub fn new(operation: Operation, options: &Options, inputs: &Inputs<Array>) -> Result<Self> {
        let [factor_rank, state_rank] = operation.ranks();
        let [factors, addends, initial] = inputs.each().map(|array| array.map(Array::shape));
        let (mut outer, factor) = split(factors.as_deref().unwrap_or_default(), factor_rank);
        let stacked =
            matches!(operation, Operation::Cummatmul | Operation::ChainMatmul | Operation::LogGrowth);
        if factor_rank > 0 && (factor.len() < 2 || factor[0] != factor[1] || (stacked && outer.is_empty())) {
            let expected = if stacked { "(..., N, D, D)" } else { "(..., D, D)" };
            return Err(Error::NotSquare { shape: factors.unwrap_or_default().to_vec(), expected });
        }

        let mut state = factor.clone();
        if let Some(addends) = &addends {
            let own;
            (own, state) = split(addends, state_rank);
            let (a, b) = (|| factors.clone().unwrap_or_default().to_vec(), || addends.to_vec());
            if state_rank > 0 && (own.is_empty() || state[0] != factor[0]) {
                let expected = if state_rank == 1 { "(..., N, D)" } else { "(..., N, D, K)" };
                return Err(Error::StateSize { a: a(), b: b(), expected });
            }
            outer = broadcast(&outer, &own).ok_or_else(|| Error::Broadcast { a: a(), b: b() })?;
        } else if let (2, Some([.., rows, cols])) = (factor_rank, initial.as_deref()) {
            state[usize::from(options.side == Side::Left)] =
                if options.side == Side::Left { *cols } else { *rows };
        }

        let axis = match (operation, &addends) {
            (Operation::MatrixPowers(n), _) => {
                outer.push(n);
                outer.len() - 1
            }
            (Operation::Cumentropy | Operation::Entropy, _) => {
                scan_axis("z", options.axis.unwrap_or(-1), &outer, 0)?
            }
            (_, Some(b)) if state_rank > 0 => {
                let default = -1 - state_rank.cast_signed();
                outer.len() + state_rank + scan_axis("b", options.axis.unwrap_or(default), b, state_rank)?
                    - b.len()
            }
            _ if stacked => scan_axis("A", options.axis.unwrap_or(-3), &[&outer[..], &factor].concat(), 2)?,
            _ => {
                let argument = if operation == Operation::LinearScan { "a * b" } else { "x" };
                if options.axis.is_none() && outer.len() > 1 {
                    return Err(Error::MissingAxis { argument, ndim: outer.len() });
                }
                scan_axis(argument, options.axis.unwrap_or(0), &outer, 0)?
            }
        };
        let sequences = options.offsets.map(|offsets| count_sequences(offsets, outer[axis])).transpose()?;
        Ok(Self { outer, axis, factor, state, sequences })
    }

    /// What the factors are broadcast to.
    pub fn factors(&self) -> Shape {
        self.outer.iter().chain(&self.factor).copied().collect()
    }

    /// A state for each step.
    pub fn states(&self) -> Shape {
        self.outer.iter().chain(&self.state).copied().collect()
    }

    /// A state for each sequence.
    pub fn ends(&self) -> Shape {
        let mut shape = self.states();
        match self.sequences {
            Some(count) => shape[self.axis] = count,
            None => drop(shape.remove(self.axis)),
        }
        shape
    }

    /// How many axes are time or batch axes.
    pub fn outer_rank(&self) -> usize {
        self.outer.len()
    }
}

/// The axes before the last `rank`, and those.
fn split(shape: &[usize], rank: usize) -> (Shape, Shape) {
    let (outer, own) = shape.split_at(shape.len().saturating_sub(rank));
    (Shape::from_slice(outer), Shape::from_slice(own))
}

fn broadcast(a: &[usize], b: &[usize]) -> Option<Shape> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from_slice(long);
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        match *len {
            1 => *len = other,
            _ if other == 1 || other == *len => {}
            _ => return None,
        }
    }
    Some(shape)
}

/// Where `axis` is in `shape`, whose last `rank` axes cannot be scanned.
fn scan_axis(argument: &'static str, axis: isize, shape: &[usize], rank: usize) -> Result<usize> {
    let (ndim, choices) = (shape.len() as isize, (shape.len() - rank) as isize);
    let index = if axis < 0 { axis + ndim } else { axis };
    if (0..choices).contains(&index) {
        return Ok(index as usize);
    }
    let valid = match choices {
        0 => "has no axis to scan".to_owned(),
        1 => format!("can only be scanned along axis 0 or {}", -ndim),
        _ => format!(
            "can only be scanned along axes 0 to {} or {} to {}",
            choices - 1,
            -ndim,
            choices - 1 - ndim
        ),
    };
    Err(Error::Axis { axis, argument, shape: shape.to_vec(), valid })
}

fn count_sequences(offsets: &[usize], steps: usize) -> Result<usize> {
    let pairs = || offsets.iter().zip(offsets.iter().skip(1));
    // A negative offset from a binding has wrapped around.
    let fault = match offsets {
        [] => "is empty".to_owned(),
        [first @ (1..), ..] => format!("starts at {}", first.cast_signed()),
        [.., last] if *last != steps => format!("ends at {}", last.cast_signed()),
        // In this form it compiles to vectors.
        _ if pairs().fold(0, |signs, (a, b)| signs | b | b.wrapping_sub(*a)).cast_signed() >= 0 => {
            return Ok(offsets.len() - 1);
        }
        _ => {
            let mut signed = pairs().map(|(a, b)| (a.cast_signed(), b.cast_signed()));
            let (a, b) = signed.find(|(a, b)| a > b).unwrap_or_default();
            format!("falls from {a} to {b}")
        }
    };
    Err(Error::Offsets { fault, steps })
}
