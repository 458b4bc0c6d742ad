//! The plain loop, one lane and one step at a time, on real numbers where they lie.
//!
//! Its rules are those of [`Step`](super::step::Step), but a real product may start by multiplying 1.

use std::ops::Range;

use crate::kernel::runs::Runs;
use crate::kernel::vector::Real;
use crate::layout::Course;

/// Takes the state `s` of a lane across some steps.
/// If it writes no states, it multiplies `scale` by their factors.
#[inline(never)]
pub fn one_by_one<T: Real, const REVERSE: bool>(
    [mut s, mut scale]: [f64; 2],
    runs: Runs<T, REVERSE>,
    steps: Range<usize>,
    Course { backward, exclusive, affine }: Course,
) -> [f64; 2] {
    let start = if affine { 0.0 } else { 1.0 };
    for step in steps {
        let starts = runs.get(runs.keep, step) == Some(0.0);
        let [x, g, prefix] = [runs.factors, runs.addends, runs.prefixes].map(|run| runs.get(run, step));
        let before = if starts && !backward { prefix.unwrap_or(start) } else { s };
        if let (true, Some(prefix)) = (backward, prefix) {
            runs.set(
                runs.gradients,
                step,
                if s == 0.0 { s } else { s * if starts { start } else { prefix } },
            );
        }
        let carried = if backward && (starts || s == 0.0) { 0.0 } else { x.map_or(before, |x| x * before) };
        s = g.filter(|_| !(backward && starts && exclusive)).map_or(carried, |g| carried + g);
        runs.set(runs.states, step, if backward || exclusive { before } else { s });
        if runs.states.is_none() {
            scale *= x.unwrap_or(1.0);
        }
    }
    [s, scale]
}
