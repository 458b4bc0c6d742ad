//! The operations as types, which decide the options that a [`Scan`](crate::Scan) has and its result's rank.

use ndarray::Dimension;

use crate::layout::Operation;

/// An operation.
pub trait Kind {
    /// The same at run time.
    const OPERATION: Operation;
    /// The dimension of the result, for an input of dimension `D`.
    type Output<D: Dimension>: Dimension;
}

/// An operation that gives every prefix.
pub trait Prefixes: Kind {}

/// An operation on matrices.
pub trait Matrices: Kind {}

/// See [`cumprod`](crate::cumprod).
#[derive(Clone, Copy, Debug)]
pub struct Cumprod;

/// See [`cummatmul`](crate::cummatmul).
#[derive(Clone, Copy, Debug)]
pub struct Cummatmul;

/// See [`chain_matmul`](crate::chain_matmul).
#[derive(Clone, Copy, Debug)]
pub struct ChainMatmul;

impl Kind for Cumprod {
    const OPERATION: Operation = Operation::Cumprod;
    type Output<D: Dimension> = D;
}

impl Kind for Cummatmul {
    const OPERATION: Operation = Operation::Cummatmul;
    type Output<D: Dimension> = D;
}

impl Kind for ChainMatmul {
    const OPERATION: Operation = Operation::ChainMatmul;
    type Output<D: Dimension> = D::Smaller;
}

impl Prefixes for Cumprod {}
impl Prefixes for Cummatmul {}
impl Matrices for Cummatmul {}
impl Matrices for ChainMatmul {}
