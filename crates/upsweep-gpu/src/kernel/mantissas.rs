//! From numbers with an exponent each to mantissas that share one.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, Port, View};
use super::wide::{Wide, real};

/// The floats of a wide number in memory: its mantissa, and two halves of its exponent, which any `Real` holds.
pub const WORDS: usize = 3;
const HALF: i32 = 15;

#[cube]
pub fn load_wide(view: &View, step: usize, row: usize, col: usize) -> Wide {
    let (high, low) =
        (view.load::<i32>(step, row, WORDS * col + 1), view.load::<i32>(step, row, WORDS * col + 2));
    Wide { mantissa: view.load::<Real>(step, row, WORDS * col), exponent: (high << HALF) + low }
}

#[cube]
pub fn store_wide(view: &mut View, step: usize, row: usize, col: usize, value: Wide) {
    view.store::<Real>(step, row, WORDS * col, value.mantissa);
    view.store::<i32>(step, row, WORDS * col + 1, value.exponent >> HALF);
    view.store::<i32>(step, row, WORDS * col + 2, value.exponent & comptime![(1 << HALF) - 1]);
}

/// The power of two that leaves a normal `top` in [0.5, 1) once `out` has rounded it, or 0 if there is none.
#[cube]
pub fn exponent_for(top: Wide, out: &View) -> i32 {
    let carries = out.rounded(Real::abs(top.mantissa) * real(0.5)) == real(1.0);
    select(top.is_ordinary(), top.exponent + select(carries, 2i32, 1i32), 0i32)
}

#[cube]
pub fn mantissa(value: Wide, exponent: i32) -> Real {
    Wide { mantissa: value.mantissa, exponent: value.exponent - exponent }.round()
}

/// A thread takes one matrix of wide `Factors` to `States` and `Powers`.
#[cube]
pub fn split(arguments: &Arguments) {
    let thread = CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize;
    let (lane, step) = (thread / arguments.steps, thread % arguments.steps);
    if lane < arguments.lanes {
        let wide = arguments.view(Port::Factors, lane);
        let (mut out, mut powers) = (arguments.view(Port::States, lane), arguments.view(Port::Powers, lane));
        let mut top = Wide::plain(real(0.0));
        for row in 0..arguments.rows {
            for col in 0..arguments.cols {
                top = top.larger(load_wide(&wide, step, row, col).normal());
            }
        }
        let exponent = exponent_for(top, &out);
        powers.store::<i32>(step, 0, 0, exponent);
        for row in 0..arguments.rows {
            for col in 0..arguments.cols {
                out.store::<Real>(step, row, col, mantissa(load_wide(&wide, step, row, col), exponent));
            }
        }
    }
}
