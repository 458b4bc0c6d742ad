//! The scans on each of Burn's backends.

mod autodiff;
#[cfg(feature = "cubecl")]
mod cube;
mod flex;
#[cfg(feature = "fusion")]
mod fusion;

use std::sync::Arc;

use burn::backend::tensor::FloatTensor;
use burn::backend::{Backend, DispatchDevice, ExtensionType, backend_extension};
use upsweep::raw::Outline;

use crate::call::Call;
use crate::{Error, Result};

/// The forward pass, which Burn's dispatch routes to the backend of the inputs.
#[backend_extension(Flex, Cube: cfg(feature = "cubecl"), Autodiff)]
pub trait Scans: Backend {
    fn scan(#[extension_type] inputs: Listed<Self>, call: Arc<Call>) -> FloatTensor<Self>;
}

/// The inputs of a call. Burn's dispatch routes no `Vec`.
#[derive(ExtensionType)]
pub enum Listed<B: Backend> {
    One(FloatTensor<B>),
    Two(FloatTensor<B>, FloatTensor<B>),
    Three(FloatTensor<B>, FloatTensor<B>, FloatTensor<B>),
}

impl<B: Backend> Listed<B> {
    pub fn new(inputs: impl IntoIterator<Item = FloatTensor<B>>) -> Self {
        let mut inputs = inputs.into_iter();
        match [inputs.next(), inputs.next(), inputs.next()] {
            [Some(a), Some(b), Some(c)] => Self::Three(a, b, c),
            [Some(a), Some(b), None] => Self::Two(a, b),
            [a, ..] => Self::One(a.expect("a scan has an input")),
        }
    }

    fn into_vec(self) -> Vec<FloatTensor<B>> {
        match self {
            Self::One(a) => vec![a],
            Self::Two(a, b) => vec![a, b],
            Self::Three(a, b, c) => vec![a, b, c],
        }
    }
}

/// The arguments of a backward pass.
pub struct Pullback<T> {
    pub grad: T,
    /// The result of the forward pass, if it serves.
    pub output: Option<T>,
    pub inputs: Vec<T>,
    /// Which of the inputs need a gradient.
    pub wanted: Vec<bool>,
}

/// The backward pass, of a backend that has no autodiff of its own.
trait Gradients: Scans {
    /// One for each input that is wanted, and `None` for the others.
    fn gradients(pullback: Pullback<FloatTensor<Self>>, call: Arc<Call>) -> Vec<Option<FloatTensor<Self>>>;
}

/// Whether `device` can run the call, before a lazy backend puts it off.
pub fn check(device: &DispatchDevice, outline: &Outline) -> Result<()> {
    match device {
        DispatchDevice::Autodiff(device) => check(device, outline),
        #[cfg(feature = "cubecl")]
        DispatchDevice::Cube(_) => Ok(upsweep_gpu::Plan::check(outline)?),
        DispatchDevice::Flex(_) => Ok(()),
        #[allow(unreachable_patterns, reason = "the application chooses Burn's backends")]
        _ => Err(Error::Backend(format!("{device:?}"))),
    }
}
