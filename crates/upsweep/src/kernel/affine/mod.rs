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

/// Either pass, for one layout.
pub trait Kernels: Carries {
    /// Takes the state of every group across its tiles. A summary writes nothing, and has `scales`, which it multiplies
    /// by the factors.
    fn sweep(
        states: &mut [Numbers],
        scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Self>,
        how: Stepping,
        ahead: &mut Lookahead,
    );
}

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
