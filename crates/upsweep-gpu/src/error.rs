//! Why a pass cannot run on a GPU.

use upsweep::raw::DType;

use crate::LARGEST_MATRIX;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pass was not planned or launched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call is wrong on any device.
    #[error(transparent)]
    Call(#[from] upsweep::Error),

    /// There is no kernel for this operation.
    #[error("the operation has no kernel on a GPU")]
    Operation,

    /// There is no kernel for this type.
    #[error("the input has dtype {0}, but on a GPU must be real and floating-point")]
    DType(DType),

    /// There is no kernel for factors of this size.
    #[error("A holds {0}×{0} matrices, but on a GPU they must be at most {LARGEST_MATRIX}×{LARGEST_MATRIX}")]
    TooLarge(usize),

    /// A compiler or the driver failed.
    #[error("CUDA could not {action}: {cause}")]
    Cuda {
        /// What was tried.
        action: &'static str,
        /// What went wrong.
        cause: String,
    },
}
