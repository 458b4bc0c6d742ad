//! The entropy of whole lanes, and its gradient. Neither depends on the order of the logits, so each thread keeps
//! those that it loads.

use cubecl::prelude::*;

use super::arguments::{Arguments, Port};
use super::chunk::Chunk;
use super::logits::{Mass, entropy, mass, mass_of, minus_infinity, slope};
use super::monoid::{Element, Monoid};
use super::numbers::{Numbers, Shown};

/// Of several chunks, the last takes up the summaries of the others.
#[cube]
pub fn reduce(arguments: &Arguments, #[comptime] numbers: Numbers) {
    let mut chunk = Chunk::new(arguments, numbers);
    let (logits, mut last) =
        (arguments.view(Port::Addends, chunk.lane), arguments.view(Port::Last, chunk.lane));
    if comptime![numbers.summarizes] | (chunk.index + 1 == chunk.chunks) {
        let mut all = chunk.carry::<Mass>(false);
        let mut own = Element::identity();
        let mut ahead = chunk.tiles.fetch(&logits, chunk.first, 0usize, minus_infinity());
        for tile in chunk.first..chunk.end {
            let next = chunk.within(tile + 1);
            let stripe = chunk.tiles.advance(&mut ahead, &logits, next, 0usize, minus_infinity());
            own = Mass::then(own, mass_of(&stripe, numbers.team.run));
        }
        chunk.member.scan::<Mass>(own, &mut all, false, false);
        if numbers.summarizes {
            chunk.put(chunk.index, all);
        } else if chunk.leads() {
            if comptime![numbers.shown == Shown::Statistics] {
                last.write(0, all.scale.mantissa);
                last.write(1, all.shift.mantissa);
                last.write(2, all.spread);
            } else {
                last.write(0, entropy(all));
            }
        }
    }
}

#[cube]
pub fn slopes(arguments: &Arguments, #[comptime] numbers: Numbers) {
    let mut chunk = Chunk::new(arguments, numbers);
    let (logits, mut out) =
        (arguments.view(Port::Addends, chunk.lane), arguments.view(Port::States, chunk.lane));
    let statistics = arguments.view(Port::Prefixes, chunk.lane);
    let all = mass(statistics.read(0), statistics.read(1), statistics.read(2), true);
    let upstream = arguments.view(Port::Grad, chunk.lane).read(0);
    let mut ahead = chunk.tiles.fetch(&logits, chunk.first, 0usize, minus_infinity());
    for tile in chunk.first..chunk.end {
        let next = chunk.within(tile + 1);
        let mut stripe = chunk.tiles.advance(&mut ahead, &logits, next, 0usize, minus_infinity());
        #[unroll]
        for index in 0..numbers.team.run {
            stripe[index] = slope(all, stripe[index], upstream);
        }
        chunk.tiles.write(&mut out, tile, &stripe);
    }
}
