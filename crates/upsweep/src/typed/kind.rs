//! The operations as types, which decide the options that a [`Scan`](crate::Scan) has and its result's rank.

use ndarray::Dimension;

/// An operation.
pub trait Kind {
    /// The dimension of the result, for an input of dimension `D`.
    type Output<D: Dimension>: Dimension;
}

/// An operation along an axis of its input.
pub trait Along: Kind {}

/// One that can start from a state of the caller's.
pub trait Seeded: Along {}

/// One that gives a result for every prefix.
pub trait Prefixes: Along {}

/// A product.
pub trait Products: Seeded {}

/// An operation on a product of matrices.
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
    Cumprod, cumprod: D, Along, Seeded, Prefixes, Products;
    Cumsum, cumsum: D, Along, Seeded, Prefixes;
    LinearScan, linear_scan: D, Along, Seeded, Prefixes;
    MatrixScan, matrix_scan: D, Along, Seeded, Prefixes;
    Cummatmul, cummatmul: D, Along, Seeded, Prefixes, Products, Matrices;
    ChainMatmul, chain_matmul: D::Smaller, Along, Seeded, Products, Matrices;
    RaggedChainMatmul, chain_matmul: D, Along, Seeded, Products, Matrices;
    Logcumsumexp, logcumsumexp: D, Along, Seeded, Prefixes;
    Cumentropy, cumentropy: D, Along, Prefixes;
    Entropy, entropy: D::Smaller, Along;
    LogGrowth, log_growth: D::Smaller, Along, Matrices;
    HmmLogLikelihood, hmm_log_likelihood: <D::Smaller as Dimension>::Smaller, Along, Seeded;
    RaggedHmmLogLikelihood, hmm_log_likelihood: D::Smaller, Along, Seeded;
    MatrixPowers, matrix_powers: D::Larger;
}
