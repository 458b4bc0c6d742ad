//! The plain loop, one lane and one step at a time, on numbers where they lie.

use std::marker::PhantomData;
use std::ops::Range;

use num_complex::{Complex64, ComplexFloat};

use super::{Kernels, Stepping};
use crate::algebra::affine::Ring;
use crate::kernel::vector::Real;
use crate::kernel::{Layout, Lookahead, Numbers, Packed, Tile, Tiles};
use crate::layout::{Axis, Block, Course};

/// For complex lanes that are too few to fill a vector, when their time cannot be split.
impl<T: Real> Kernels for Packed<T> {
    const PARTS: usize = 2;

    fn sweep(states: &mut [Numbers], tiles: &Tiles<Self>, how: Stepping, _: &mut Lookahead) {
        for (group, Numbers([[re, im, ..], _])) in states.iter_mut().enumerate() {
            let state = [Complex64::new(*re, *im), Complex64::ZERO];
            [Complex64 { re: *re, im: *im }, _] = one_by_one(state, tiles, group, 0..tiles.steps, how);
        }
    }
}

/// Takes the state `s` of one group across some steps.
/// If it writes no states, it multiplies `scale` by their factors.
#[inline(never)]
pub fn one_by_one<L: Layout, N: Ring + ComplexFloat>(
    [mut s, mut scale]: [N; 2],
    tiles: &Tiles<L>,
    group: usize,
    steps: Range<usize>,
    Stepping { course, fresh, .. }: Stepping,
) -> [N; 2] {
    let Course { backward, exclusive, affine } = course;
    let [factors, addends, prefixes, states, gradients] =
        [&tiles.factors, &tiles.addends, &tiles.prefixes, &tiles.states, &tiles.gradients]
            .map(|tile| tile.as_ref().map(|tile| Lane::<L::Real, N>::of(tile, group)));
    let (marks, start) = (tiles.marks(), if affine { N::zero() } else { N::one() });
    for step in steps {
        let starts = (fresh && step == 0) || marks.is_some_and(|marks| marks.starts(step));
        let (x, g) = (factors.map(|x| x.get(step)), addends.map(|g| g.get(step)));
        let before = if starts && !backward { prefixes.map_or(start, |seeds| seeds.get(step)) } else { s };
        if let (true, Some(prefixes), Some(gradients)) = (backward, prefixes, gradients) {
            let y = if starts { start } else { prefixes.get(step) };
            gradients.set(step, if s.is_zero() { s } else { y.conj() * s });
        }
        let carried = match x {
            _ if backward && (starts || s.is_zero()) => N::zero(),
            Some(x) if backward => x.conj() * s,
            Some(x) if starts && !affine && prefixes.is_none() => x,
            Some(x) => x * before,
            None => before,
        };
        s = g.filter(|_| !(backward && starts && exclusive)).map_or(carried, |g| carried + g);
        match states {
            Some(states) => states.set(step, if backward || exclusive { before } else { s }),
            None => scale = x.map_or(scale, |x| scale * x),
        }
    }
    [s, scale]
}

/// One group of a tile of `T`, as numbers `N`.
#[derive(Clone, Copy)]
struct Lane<'a, T, N> {
    first: *mut T,
    steps: Axis,
    borrow: PhantomData<&'a N>,
}

impl<'a, T: Real, N: Ring> Lane<'a, T, N> {
    const PARTS: usize = size_of::<N>() / size_of::<f64>();

    fn of<L: Layout<Real = T>>(tile: &Tile<'a, L>, group: usize) -> Self {
        let ([groups, steps, ..], parts) = (*tile.block().axes(), tile.block().axes()[Block::PART]);
        assert!(parts.len == Self::PARTS && (parts.len == 1 || parts.stride == size_of::<T>() as isize));
        Self {
            first: tile.block().data().wrapping_offset(groups.offset(group)).cast(),
            steps,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    fn get(self, step: usize) -> N {
        let number = self.first.wrapping_byte_offset(self.steps.offset(step));
        // SAFETY: the step is checked, and so are the parts.
        N::from_fn((1, 1), |[.., part]| unsafe { number.add(part).read_unaligned() }.into())
    }

    #[inline(always)]
    fn set(self, step: usize, value: N) {
        let number = self.first.wrapping_byte_offset(self.steps.offset(step));
        for part in 0..Self::PARTS {
            // SAFETY: the step is checked, and so are the parts.
            unsafe { number.add(part).write_unaligned(T::from_f64(value.part([0, 0, part]))) };
        }
    }
}
