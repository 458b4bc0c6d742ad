//! GPU kernels of [`upsweep`]'s scans, written once in [CubeCL](cubecl).
//!
//! This crate serves bindings. Burn users want `upsweep-burn`, and PyTorch users the Python package.
//!
//! A pass takes three steps. [`upsweep::raw::Outline`] checks a call without its memory. A [`Plan`] lists the
//! launches that it takes on some [`Hardware`], from shapes and strides alone. A launcher then binds
//! memory to the plan's [`Place`]s:
//!
//! | launcher | memory |
//! |---|---|
//! | [`Plan::launch`] | buffers of a CubeCL client, on any of its runtimes |
//! | `cuda::Device::launch`, with the feature `cuda` | another framework's pointers and stream |
//!
//! Nothing is read back to the host, and the same plan gives the same bits every time.

mod client;
#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
mod hardware;
mod kernel;
mod plan;

pub use error::{Error, Result};
pub use hardware::Hardware;
pub use plan::{LARGEST_MATRIX, Offsets, Place, Plan};
