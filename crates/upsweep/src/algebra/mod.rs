//! Number types, and the operators that are scanned.

pub mod affine;
mod element;
mod mass;
mod monoid;
mod scaled;

pub use element::{DType, Element};
pub use mass::Mass;
pub use monoid::{Adjoint, Monoid};
pub use scaled::{Scaled, power_of_two};
