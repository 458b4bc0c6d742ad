//! The types that an array can hold.

use std::fmt;

use half::{bf16, f16};
use num_complex::Complex;
use num_traits::Zero;

/// An element type, known at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are NumPy's")]
pub enum DType {
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
    Int64,
}

impl DType {
    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Float16 | Self::BFloat16 => 2,
            Self::Float32 => 4,
            Self::Float64 | Self::Complex64 | Self::Int64 => 8,
            Self::Complex128 => 16,
        }
    }

    /// Real numbers in one element.
    pub(crate) const fn parts(self) -> usize {
        if matches!(self, Self::Complex64 | Self::Complex128) { 2 } else { 1 }
    }

    /// The type of each of those parts.
    pub(crate) const fn real(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            real => real,
        }
    }

    /// The type that kernels read this one as.
    pub const fn working(self) -> Self {
        if matches!(self, Self::Float16 | Self::BFloat16) { Self::Float32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A type that can be scanned: `f32`, `f64`, their [`Complex`] forms, [`f16`], [`bf16`] and `i64`.
///
/// [`f16`]: struct@f16
pub trait Element: Copy + fmt::Debug + Zero + Send + Sync + sealed::Sealed + 'static {
    /// This type at run time.
    const DTYPE: DType;
}

mod sealed {
    /// Kernels trust `DTYPE` to describe the bytes, and all-zero bytes to be zero.
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    Complex<f32> => Complex64, Complex<f64> => Complex128, i64 => Int64
}
