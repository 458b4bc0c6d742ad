//! The loops that visit each entry of two blocks together.

use crate::layout::Block;

/// One axis of a move: its length, and its stride in bytes on each side.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub len: usize,
    pub to: isize,
    pub from: isize,
}

impl Move {
    pub const ONCE: Self = Self { len: 1, to: 0, from: 0 };

    /// An outer and an inner move, as the inner alone if one continues the other on both sides.
    #[inline(always)]
    pub fn joined([outer, inner]: [Self; 2]) -> [Self; 2] {
        if (outer.to, outer.from) == (inner.to * inner.len as isize, inner.from * inner.len as isize) {
            [Self::ONCE, Self { len: inner.len * outer.len, ..inner }]
        } else {
            [outer, inner]
        }
    }

    /// Turns it round, and `ends` with it.
    #[inline(always)]
    pub fn flip(&mut self, ends: &mut Ends) {
        *ends = ends.along(*self, self.len - 1);
        (self.to, self.from) = (-self.to, -self.from);
    }
}

/// Where a move is on each side.
#[derive(Clone, Copy)]
pub struct Ends {
    pub to: *mut u8,
    pub from: *const u8,
}

impl Ends {
    #[inline(always)]
    pub fn along(self, axis: Move, index: usize) -> Self {
        Self {
            to: self.to.wrapping_offset(index as isize * axis.to),
            from: self.from.wrapping_offset(index as isize * axis.from),
        }
    }

    #[inline(always)]
    pub fn shifted(self, (to, from): (isize, isize)) -> Self {
        self.along(Move { len: 2, to, from }, 1)
    }

    /// Visits each position of `moves` from here.
    pub fn for_each_position(self, moves: &[Move], visit: &impl Fn(Self)) {
        match moves.iter().rposition(|axis| axis.len > 1) {
            None => visit(self),
            Some(last) => {
                for index in 0..moves[last].len {
                    self.along(moves[last], index).for_each_position(&moves[..last], visit);
                }
            }
        }
    }
}

/// The fewest moves that visit two blocks of one shape, from the destination's innermost axis
/// outwards, or `None` if they are empty. An axis on which `to` repeats is visited once.
#[inline(always)]
pub fn between(to: &Block, from: &Block) -> Option<(Ends, [Move; 7])> {
    let mut ends = Ends { to: to.data(), from: from.data() };
    let (mut moves, mut count) = ([Move::ONCE; 7], 0);
    for (to, from) in to.axes().iter().zip(from.axes()) {
        assert!(to.len == from.len);
        let mut axis = Move { len: to.len, to: to.stride, from: from.stride };
        if axis.len == 0 {
            return None;
        } else if axis.len == 1 || axis.to == 0 {
            continue;
        } else if axis.to < 0 {
            axis.flip(&mut ends);
        }
        let mut position = count;
        while position > 0 && moves[position - 1].to > axis.to {
            moves[position] = moves[position - 1];
            position -= 1;
        }
        (moves[position], count) = (axis, count + 1);
    }

    let mut kept = count.min(1);
    for index in 1..count {
        let outer = std::mem::replace(&mut moves[index], Move::ONCE);
        [moves[kept], moves[kept - 1]] = Move::joined([outer, moves[kept - 1]]);
        kept += usize::from(moves[kept].len > 1);
    }
    Some((ends, moves))
}
