//! `h[i] = a[i] * h[i-1] + b[i]` for real and complex numbers, and its adjoint.
//!
//! Without factors this is a running sum, and without addends a plain running product.

mod across;
mod along;
mod precision;
mod singly;

use super::{Layout, Lookahead, Tile, Tiles};
use crate::layout::Course;

/// The passes, for one layout. Each takes the state of every group across its tiles.
pub trait Kernels: Layout {
    /// Real numbers in one number.
    const PARTS: usize;

    fn sweep(states: &mut [Numbers], tiles: &Tiles<Self>, how: Stepping, ahead: &mut Lookahead);

    /// Also multiplies `scales` by the factors, and writes nothing.
    fn summarize(
        states: &mut [Numbers],
        scales: &mut [Numbers],
        tiles: &Tiles<Self>,
        course: Course,
        ahead: &mut Lookahead,
    ) {
        if tiles.addends.is_some() {
            Self::sweep(states, &tiles.inputs(), Stepping::in_order(course), ahead);
        }
        if tiles.factors.is_some() {
            Self::sweep(
                scales,
                &Tiles { addends: None, ..tiles.inputs() },
                Stepping::in_order(course),
                ahead,
            );
        }
    }

    /// Sets the states to a tile of one step.
    fn load(states: &mut [Numbers], from: &Tile<Self>);

    /// Rounds the states into a tile of one step.
    fn store(states: &[Numbers], to: &Tile<Self>);
}

/// How a sweep takes its steps.
#[derive(Clone, Copy)]
pub struct Stepping {
    pub course: Course,
    /// The first step starts a sequence of products, so it copies its factor.
    pub fresh: bool,
    /// Nothing may be regrouped.
    pub in_order: bool,
}

impl Stepping {
    fn in_order(course: Course) -> Self {
        Self { course, fresh: false, in_order: true }
    }
}

/// A number for each lane of one group, with the parts of a complex one side by side.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Numbers(pub [[f64; 8]; 2]);

impl Numbers {
    /// The real number `value` in every lane.
    pub fn splat(value: f64, parts: usize) -> Self {
        Self([std::array::from_fn(|index| if index % parts == 0 { value } else { 0.0 }); 2])
    }
}
