//! Recurrences on four lanes that lie apart: the plain loop, with a lane in each element of a vector, or in each two.

use std::cell::Cell;

use fearless_simd::prelude::*;

use super::step::Step;
use super::{Kernels, Stepping};
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::walk::Walk;
use crate::kernel::{Apart, Lookahead, Numbers, Tiles};
use crate::layout::Course;

impl<T: Real, const P: usize> Kernels for Apart<T, P> {
    fn sweep(
        states: &mut [Numbers],
        scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Self>,
        how: Stepping,
        _: &mut Lookahead,
    ) {
        macro_rules! run {
            (backward $backward:literal, exclusive $exclusive:literal: $($usual:expr),*) => {
                specialized!(simd, tiles: $($usual),* => {
                    let course = Course { exclusive: $exclusive, ..how.course };
                    sweep::<_, T, P, $backward>(simd, states, scales, tiles, Stepping { course, ..how })
                })
            };
        }
        // Without factors, a backward pass is an exclusive forward one.
        let backward = how.course.backward && tiles.factors.is_some();
        match (backward, how.course.shows_before() && tiles.states.is_some()) {
            (true, _) if P == 1 => run!(backward true, exclusive false:
                FACTORS | ADDENDS, FACTORS | ADDENDS | PREFIXES | STATES | GRADIENTS),
            (true, _) => run!(backward true, exclusive false:
                FACTORS | ADDENDS | PREFIXES | GRADIENTS, FACTORS | ADDENDS | PREFIXES | STATES | GRADIENTS),
            (_, false) if P == 1 => run!(backward false, exclusive false:
                ADDENDS | STATES, FACTORS | ADDENDS, FACTORS | ADDENDS | STATES),
            (_, false) => run!(backward false, exclusive false:
                ADDENDS, ADDENDS | STATES, FACTORS | STATES, FACTORS | ADDENDS | STATES),
            (_, true) => run!(backward false, exclusive true: ADDENDS | STATES),
        }
    }
}

#[inline(always)]
fn sweep<S: Simd, T: Real, const P: usize, const BACKWARD: bool>(
    simd: S,
    states: &mut [Numbers],
    mut scales: Option<&mut [Numbers]>,
    tiles: &Tiles<Apart<T, P>>,
    Stepping { course, fresh, .. }: Stepping,
) {
    // A real product may as well start by multiplying 1.
    let fresh = fresh && P == 2 && !BACKWARD && tiles.addends.is_none();
    let (walk, zero) = (Walk::new(simd, tiles), [splat(simd, 0.0); 2]);
    let walk = if fresh { walk.in_step() } else { walk };
    for (group, state) in states.iter_mut().enumerate() {
        let mut scale = if let Some(scales) = &scales { scales[group].quad(simd) } else { zero };
        let s = walk.fold(
            group,
            state.quad(simd),
            #[inline(always)]
            |index, s, here| {
                let step = Step::<P, BACKWARD> { course, vectors: P, starts: fresh && index == 0 };
                scale = step.scale(scale, index, here, Cell::get);
                step.take(s, here, Cell::get, Cell::set)
            },
        );
        state.set_quad(s);
        if let Some(scales) = &mut scales {
            scales[group].set_quad(scale);
        }
    }
}
