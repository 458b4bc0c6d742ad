//! Everything that a call can get wrong.

use burn::tensor::DType;

/// The result of a scan.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a scan was refused. Nothing has run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The shapes, types or options disagree.
    #[error(transparent)]
    Call(#[from] upsweep::Error),

    /// No kernel takes the call on this GPU.
    #[cfg(feature = "cubecl")]
    #[error(transparent)]
    Gpu(#[from] upsweep_gpu::Error),

    /// A tensor is quantized.
    #[error("an input has dtype {0:?}, but must be floating-point; dequantize it")]
    DType(DType),

    /// The factors of a recurrence would give the result more dimensions.
    #[error(
        "the result has shape {shape:?}, but must have the rank {rank} of the scanned tensor; unsqueeze that"
    )]
    #[expect(missing_docs, reason = "the message says what they are")]
    Rank { shape: Vec<usize>, rank: usize },

    /// The device's backend has no scans.
    #[error(
        "the inputs are on {0}, but must be on Flex, or on CubeCL with upsweep-burn's feature `wgpu` or `cubecl`"
    )]
    Backend(String),

    /// The tensors do not share a device.
    #[error("the inputs are on {0} and on {1}, but must be on one device")]
    Devices(String, String),
}
