//! The threads that share a lane of numbers, and the scan of one element from each.

use cubecl::prelude::*;

use super::Real;
use super::monoid::{Element, Monoid, combine, normal};
use super::wide::Wide;

/// How the threads of a cube divide a tile. All are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Team {
    /// The lanes of a cube.
    pub lanes: usize,
    /// The threads of each lane.
    pub members: usize,
    /// How many of those share a plane, and can shuffle.
    pub group: usize,
    /// The consecutive steps of each thread.
    pub run: usize,
    /// Whether neighbouring threads have one lane, or else one step.
    pub along: bool,
}

impl Team {
    pub fn threads(self) -> usize {
        self.lanes * self.members
    }

    /// The steps of a tile.
    pub fn tile(self) -> usize {
        self.members * self.run
    }

    /// From one thread of a lane to its next.
    pub fn stride(self) -> usize {
        if self.along { 1 } else { self.lanes }
    }

    fn groups(self) -> usize {
        self.members / self.group
    }
}

/// A thread's place in its team.
#[derive(CubeType)]
pub struct Member {
    /// Which of the cube's lanes it has.
    pub slot: usize,
    pub rank: usize,
    floats: Shared<[Real]>,
    integers: Shared<[i32]>,
    #[cube(comptime)]
    pub team: Team,
    #[cube(comptime)]
    ragged: bool,
}

#[cube]
impl Member {
    pub fn new(#[comptime] team: Team, #[comptime] ragged: bool) -> Member {
        let unit = UNIT_POS as usize;
        let totals = comptime![team.lanes * team.groups()];
        Member {
            slot: if team.along { unit / team.members } else { unit % team.lanes },
            rank: if team.along { unit % team.members } else { unit / team.lanes },
            floats: Shared::new_slice(3 * totals),
            integers: Shared::new_slice(3 * totals),
            team,
            ragged,
        }
    }

    /// Takes the element of each member, in order of rank or `descending`. Returns `carry` followed
    /// by those before this member's, and advances `carry` past them all. All of these are normal.
    ///
    /// Unless the elements are `long`, their exponents are far from the limit and may be added freely.
    pub fn scan<M: Monoid>(
        &mut self,
        own: Element,
        carry: &mut Element,
        #[comptime] descending: bool,
        #[comptime] long: bool,
    ) -> Element {
        let team = comptime![self.team];
        let (ragged, groups) = comptime![(self.ragged, team.groups())];
        let order = if descending { comptime![team.members - 1] - self.rank } else { self.rank };
        let (group, place) = (order / team.group, order % team.group);

        let mut upto = own;
        #[unroll]
        for round in 0..comptime![team.group.ilog2()] {
            let distance = comptime![1usize << round];
            let earlier = shuffle::<M>(upto, comptime![distance * team.stride()], descending, ragged);
            upto = Element::select(place >= distance, combine::<M>(earlier, upto, ragged), upto);
            if comptime![long || 2 * distance == team.group] {
                upto = normal::<M>(upto);
            }
        }

        self.sync();
        if place == comptime![team.group - 1] {
            self.put::<M>(group, upto);
        }
        self.sync();
        let mut before = *carry;
        #[unroll]
        for index in 0..groups {
            before = Element::select(index == group, *carry, before);
            *carry = combine::<M>(*carry, self.get::<M>(index), ragged);
            if comptime![long || index + 1 == groups] {
                *carry = normal::<M>(*carry);
            }
        }

        if comptime![team.group > 1] {
            let earlier = shuffle::<M>(upto, comptime![team.stride()], descending, ragged);
            before = Element::select(place > 0, combine::<M>(before, earlier, ragged), before);
        }
        normal::<M>(before)
    }

    fn sync(&self) {
        if comptime![self.team.groups() > 1] {
            sync_cube();
        } else if comptime![self.team.group > 1] {
            sync_plane();
        }
    }

    fn put<M: Monoid>(&mut self, group: usize, total: Element) {
        let (lanes, count) = comptime![(self.team.lanes, self.team.lanes * self.team.groups())];
        let index = group * lanes + self.slot;
        if comptime![M::SCALE] {
            self.floats[index] = total.scale.mantissa;
            self.integers[index] = total.scale.exponent;
        }
        if comptime![M::SHIFT] {
            self.floats[count + index] = total.shift.mantissa;
        }
        if comptime![M::SPREAD] {
            self.floats[2 * count + index] = total.spread;
        }
        if comptime![M::WIDE] {
            self.integers[count + index] = total.shift.exponent;
        }
        if comptime![has_flags::<M>(self.ragged)] {
            self.integers[2 * count + index] = flags(total);
        }
    }

    fn get<M: Monoid>(&self, group: usize) -> Element {
        let (lanes, count) = comptime![(self.team.lanes, self.team.lanes * self.team.groups())];
        let index = group * lanes + self.slot;
        let mut total = Element::identity();
        if comptime![M::SCALE] {
            total.scale = Wide { mantissa: self.floats[index], exponent: self.integers[index] };
        }
        if comptime![M::SHIFT] {
            total.shift.mantissa = self.floats[count + index];
        }
        if comptime![M::SPREAD] {
            total.spread = self.floats[2 * count + index];
        }
        if comptime![M::WIDE] {
            total.shift.exponent = self.integers[count + index];
        }
        if comptime![has_flags::<M>(self.ragged)] {
            total = with_flags(total.scale, total.shift, total.spread, self.integers[2 * count + index]);
        }
        total
    }
}

fn has_flags<M: Monoid>(ragged: bool) -> bool {
    ragged || (M::SCALE && M::SHIFT)
}

#[cube]
pub fn flags(x: Element) -> i32 {
    select(x.live, 1i32, 0i32) | select(x.restarts, 2i32, 0i32)
}

#[cube]
pub fn with_flags(scale: Wide, shift: Wide, spread: Real, flags: i32) -> Element {
    Element { scale, shift, spread, live: flags & 1 != 0, restarts: flags & 2 != 0 }
}

/// The element of the thread that is `distance` earlier.
#[cube]
fn shuffle<M: Monoid>(
    x: Element,
    #[comptime] distance: usize,
    #[comptime] descending: bool,
    #[comptime] ragged: bool,
) -> Element {
    let (scales, shifts, wide, flagged) = comptime![(M::SCALE, M::SHIFT, M::WIDE, has_flags::<M>(ragged))];
    let scale = Wide {
        mantissa: moved::<Real>(x.scale.mantissa, distance, descending, scales),
        exponent: moved::<i32>(x.scale.exponent, distance, descending, comptime![scales && !M::SPREAD]),
    };
    let shift = Wide {
        mantissa: moved::<Real>(x.shift.mantissa, distance, descending, shifts),
        exponent: moved::<i32>(x.shift.exponent, distance, descending, wide),
    };
    let spread = moved::<Real>(x.spread, distance, descending, comptime![M::SPREAD]);
    with_flags(scale, shift, spread, moved::<i32>(flags(x), distance, descending, flagged))
}

#[cube]
fn moved<T: Scalar>(
    word: T,
    #[comptime] distance: usize,
    #[comptime] descending: bool,
    #[comptime] is_used: bool,
) -> T {
    if comptime![!is_used] {
        word
    } else if descending {
        plane_shuffle_down(word, comptime![distance as u32])
    } else {
        plane_shuffle_up(word, comptime![distance as u32])
    }
}
