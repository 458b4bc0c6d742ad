//! `h[i] = a[i] * h[i-1] + b[i]` for real and complex numbers, and its adjoint.
//!
//! Without factors this is a running sum, and without addends a plain running product.

mod across;
mod along;
mod apart;
mod precision;
mod rows;
mod singly;
mod step;

use fearless_simd::prelude::*;

use super::{Carries, Lookahead, Numbers, Tiles};
use crate::layout::Course;

/// The passes, for one layout. Each takes the state of every group across its tiles.
pub trait Kernels: Carries {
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
}

/// Steps from one time that a scale is [`flushed`] to the next.
const FLUSHED_EVERY: usize = 32;

/// A summary's scales, with zero for those that have underflowed. Under factors above a half they would stay
/// subnormal for good, and Intel's cores multiply such numbers very slowly.
#[inline(always)]
fn flushed<S: Simd, V: SimdFloat<S, Element = f64>>(scales: V) -> V {
    scales.abs().simd_lt(f64::MIN_POSITIVE).select(V::splat(scales.token(), 0.0), scales)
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
