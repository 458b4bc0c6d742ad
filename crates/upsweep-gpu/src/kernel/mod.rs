//! The kernels. Each is written once, and specialised to a [`Kernel`] when it is first launched.

#![expect(clippy::collapsible_if, reason = "the outer condition is known when a kernel is specialised")]
#![expect(clippy::manual_is_multiple_of, reason = "a kernel has no such method")]

mod arguments;
mod chunk;
mod entropy;
mod logits;
mod mantissas;
mod matrices;
mod monoid;
mod numbers;
mod sequences;
mod sums;
mod team;
mod tile;
mod wide;

use cubecl::ir::settings::{Dim3, ExecutionMode};
use cubecl::ir::{DeviceProperties, ElemType, FloatKind, IntKind, UIntKind};
use cubecl::prelude::*;
use upsweep::raw::DType;

pub use arguments::{Port, Sizes};
pub use chunk::RECORD;
pub use mantissas::WORDS;
pub use matrices::Matrices;
pub use monoid::Algebra;
pub use numbers::{Numbers, Shown};
pub use team::Team;

define_scalar!(pub Real);
define_scalar!(pub Bits);

/// The type of the elements in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Float(DType),
    Int32,
    Int64,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Float(dtype) => dtype.size(),
            Self::Int32 => 4,
            Self::Int64 => 8,
        }
    }

    pub fn in_cubecl(self) -> ElemType {
        match self {
            Self::Float(DType::Float16) => ElemType::Float(FloatKind::F16),
            Self::Float(DType::BFloat16) => ElemType::Float(FloatKind::BF16),
            Self::Float(DType::Float32) => ElemType::Float(FloatKind::F32),
            Self::Float(DType::Float64) => ElemType::Float(FloatKind::F64),
            Self::Float(other) => unreachable!("no plan is made for {other}"),
            Self::Int32 => ElemType::Int(IntKind::I32),
            Self::Int64 => ElemType::Int(IntKind::I64),
        }
    }
}

/// What a kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Body {
    Numbers(Numbers),
    Matrices(Matrices),
    /// Matrices get one exponent each.
    Mantissas,
    /// With `along`, neighbouring threads add up pieces of one sum.
    Sums {
        along: bool,
    },
    /// With `mirrored`, time runs against the offsets.
    Marks {
        mirrored: bool,
    },
}

/// All that a kernel's code depends on. Lengths and strides are arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub body: Body,
    pub threads: usize,
    /// The type that it computes in.
    pub real: DType,
    pub address: AddressType,
    /// How many batch axes each operand has.
    pub rank: usize,
    pub buffers: Vec<Element>,
    /// The buffer of each operand. Two share one when a scan runs in place.
    pub ports: Vec<(Port, usize)>,
}

impl Kernel {
    pub fn settings(&self) -> KernelSettings {
        let name = match self.body {
            Body::Numbers(_) => "upsweep_numbers",
            Body::Matrices(_) => "upsweep_matrices",
            Body::Mantissas => "upsweep_mantissas",
            Body::Sums { .. } => "upsweep_sums",
            Body::Marks { .. } => "upsweep_marks",
        };
        KernelSettings::new(Dim3::new_1d(self.threads as u32), ExecutionMode::Unchecked, self.address)
            .kernel_name(name)
    }

    pub fn define(&self, properties: &DeviceProperties) -> KernelDefinition {
        let mut builder = KernelBuilder::new(self.settings());
        builder.device_properties(properties);
        let bits = if self.real == DType::Float64 { UIntKind::U64 } else { UIntKind::U32 };
        builder.register_type::<Real>(Element::Float(self.real).in_cubecl());
        builder.register_type::<Bits>(ElemType::UInt(bits));
        let arguments = &arguments::declare(self, &mut builder);
        let scope = &builder.scope;
        match self.body {
            Body::Numbers(numbers) => numbers::expand(scope, arguments, numbers),
            Body::Matrices(matrices) => matrices::sweep::expand(scope, arguments, matrices),
            Body::Mantissas => mantissas::split::expand(scope, arguments),
            Body::Sums { along } => sums::sum::expand(scope, arguments, along),
            Body::Marks { mirrored } => sequences::mark::expand(scope, arguments, mirrored),
        }
        builder.build()
    }
}
