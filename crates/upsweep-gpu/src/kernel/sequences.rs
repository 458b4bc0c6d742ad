//! Sequences that are packed along time. Their offsets lie on the device, where nobody has checked them.

use cubecl::prelude::*;

use super::arguments::{Arguments, Port, View};

/// A mark holds the sequence of its step, and these bits below that.
pub const STARTS: usize = 1;
pub const ENDS: usize = 2;
pub const PER_SEQUENCE: usize = 4;

/// The first step of `sequence`, within the lane whatever the offsets are.
#[cube]
pub fn boundary(arguments: &Arguments, offsets: &View, sequence: usize, #[comptime] mirrored: bool) -> usize {
    if offsets.exists() {
        let index = if mirrored { arguments.sequences - sequence } else { sequence };
        let given = min(offsets.load::<usize>(index, 0, 0), arguments.steps);
        let offset = select(index == 0, 0usize, select(index == arguments.sequences, arguments.steps, given));
        if mirrored { arguments.steps - offset } else { offset }
    } else {
        sequence * (arguments.steps / arguments.sequences)
    }
}

/// Marks each step, by bisection.
#[cube]
pub fn mark(arguments: &Arguments, #[comptime] mirrored: bool) {
    let offsets = arguments.view(Port::Offsets, 0);
    let mut marks = arguments.view(Port::Marks, 0);
    let step = CUBE_POS * CUBE_DIM as usize + UNIT_POS as usize;
    if step < arguments.steps {
        let mut low = 0usize;
        let mut high = arguments.sequences;
        while high - low > 1 {
            let middle = (low + high) / 2;
            if boundary(arguments, &offsets, middle, mirrored) <= step {
                low = middle;
            } else {
                high = middle;
            }
        }
        let starts = boundary(arguments, &offsets, low, mirrored) == step;
        let ends = boundary(arguments, &offsets, high, mirrored) == step + 1;
        let bits = select(starts, STARTS, 0usize) | select(ends, ENDS, 0usize);
        marks.store::<usize>(step, 0, 0, low * PER_SEQUENCE + bits);
    }
}

/// A bit for each of `run` steps from `first`, set if its mark has `flag`.
#[cube]
pub fn flagged(
    marks: &View,
    first: usize,
    steps: usize,
    #[comptime] run: usize,
    #[comptime] flag: usize,
) -> u32 {
    let mut bits = 0u32;
    if marks.exists() {
        #[unroll]
        for index in 0..run {
            if first + index < steps {
                bits |= select(
                    marks.load::<usize>(first + index, 0, 0) & flag != 0,
                    comptime![1u32 << index],
                    0u32,
                );
            }
        }
    } else if comptime![flag == STARTS] {
        bits = select((first == 0) & (steps > 0), 1u32, 0u32);
    }
    bits
}

#[cube]
pub fn sequence_of(marks: &View, step: usize) -> usize {
    marks.load::<usize>(step, 0, 0) / PER_SEQUENCE
}
