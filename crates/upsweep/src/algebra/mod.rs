//! Number types: those that arrays hold, and the one that cannot leave its range.

mod element;
mod scaled;

pub use element::{DType, Element};
pub use scaled::{Scaled, power_of_two};
