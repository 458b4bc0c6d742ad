//! Sums along time: the gradients of broadcast inputs. One of no terms clears, and one of a single term copies.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, Port};
use super::monoid::is_nonzero;
use super::wide::real;

/// How many loads a thread has in flight. Their sum is written out for four.
const BATCH: usize = 4;

/// Writes to `States` a partial sum of `Addends` for each chunk, whose terms are interleaved with
/// those of the others. Each term that is not zero is first multiplied by `Factors`, if there are any.
#[cube]
pub fn sum(arguments: &Arguments, #[comptime] along: bool) {
    let thread = CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize;
    let (lanes, chunks) = (arguments.lanes, arguments.chunks);
    let lane = if along { thread / chunks } else { thread % lanes };
    let chunk = if along { thread % chunks } else { thread / lanes };
    if (lane < lanes) & (chunk < chunks) {
        let (factors, addends) = (arguments.view(Port::Factors, lane), arguments.view(Port::Addends, lane));
        let mut total = real(0.0);
        let mut first = chunk;
        while first < arguments.steps {
            let mut terms = Array::<Real>::new(BATCH);
            #[unroll]
            for index in 0..BATCH {
                let step = first + index * chunks;
                terms[index] = real(0.0);
                if step < arguments.steps {
                    let addend = addends.read(step);
                    terms[index] = if factors.exists() {
                        select(is_nonzero(addend), addend * factors.read(step), addend)
                    } else {
                        addend
                    };
                }
            }
            total += (terms[0] + terms[1]) + (terms[2] + terms[3]);
            first += BATCH * chunks;
        }
        let mut totals = arguments.view(Port::States, lane);
        totals.write(chunk, total);
    }
}
