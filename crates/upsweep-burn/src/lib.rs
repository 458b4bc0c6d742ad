//! Differentiable scans on [Burn](burn)'s tensors: prefix products, sums and linear recurrences.
//!
//! [`ScanExt::scan`] starts one along a dimension. It takes options, and ends with the operation.
//!
//! ```
//! use burn::tensor::{Device, Tensor};
//! use upsweep_burn::ScanExt;
//!
//! let x = Tensor::<1>::from_floats([2.0, 0.0, 3.0, 4.0], &Device::flex().autodiff()).require_grad();
//! let gradients = x.clone().scan(0).cumprod()?.sum().backward();
//! x.grad(&gradients).unwrap().into_data().assert_eq(&[1.0, 32.0, 0.0, 0.0].into(), false);
//! # Ok::<(), upsweep_burn::Error>(())
//! ```
//!
//! | backend | feature | runs |
//! |---|---|---|
//! | Flex | | [`upsweep`]'s CPU core, on the tensors' own memory |
//! | wgpu | `wgpu` | the kernels of `upsweep-gpu` |
//! | any other of CubeCL's that is enabled in `burn` | `cubecl` | the same kernels |
//!
//! Enable `fusion` here whenever `burn/fusion` is on, as it is among Burn's default features.

mod backends;
mod call;
mod error;
mod scan;

pub use error::{Error, Result};
pub use scan::{Scan, ScanExt};
pub use upsweep::{Schedule, Side, State};
