//! The operations as types, which decide the options that a [`Scan`](crate::Scan) has and its result's rank.

use ndarray::Dimension;

/// An operation.
pub trait Kind {
    /// The dimension of the result, for an input of dimension `D`.
    type Output<D: Dimension>: Dimension;
}

/// An operation along an axis of its input.
pub trait Along: Kind {}

/// One that gives every prefix.
pub trait Prefixes: Along {}

/// A product of matrices.
pub trait Matrices: Along {}

macro_rules! kinds {
    ($($kind:ident, $function:ident: $output:ty $(, $class:ident)*;)*) => {$(
        #[doc = concat!("See [`", stringify!($function), "`](crate::", stringify!($function), ").")]
        #[derive(Clone, Copy, Debug)]
        pub struct $kind;

        impl Kind for $kind {
            type Output<D: Dimension> = $output;
        }

        $(impl $class for $kind {})*
    )*};
}

kinds! {
    Cumprod, cumprod: D, Along, Prefixes;
    Cumsum, cumsum: D, Along, Prefixes;
    LinearScan, linear_scan: D, Along, Prefixes;
    MatrixScan, matrix_scan: D, Along, Prefixes;
    Cummatmul, cummatmul: D, Along, Prefixes, Matrices;
    ChainMatmul, chain_matmul: D::Smaller, Along, Matrices;
    RaggedChainMatmul, chain_matmul: D, Along, Matrices;
    MatrixPowers, matrix_powers: D::Larger;
}
