//! Recurrences on a few lanes that lie side by side, where they lie: the plain loop, a row of them at a time.
//!
//! A row of `N` to `2 N` real numbers is held as its first `N` and its last `N`. Where those overlap they agree,
//! so nothing is masked.

use std::marker::PhantomData;

use fearless_simd::{f64x4, f64x8, prelude::*};

use super::step::Step;
use super::{Kernels, Stepping};
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::views::Cursor;
use crate::kernel::{Lookahead, Numbers, Packed, Tiles};
use crate::layout::Block;

/// How many steps ahead of itself a kernel asks for memory. They take longer than a miss does.
const STEPS_AHEAD: usize = 128;

impl<T: Real> Kernels for Packed<T> {
    fn sweep(
        states: &mut [Numbers],
        scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Self>,
        how: Stepping,
        _: &mut Lookahead,
    ) {
        let Some(any) = tiles.factors.or(tiles.addends).or(tiles.states) else { return };
        let len = any.entries();
        macro_rules! with_ends {
            ($n:literal, $vector:ident) => {
                // A sum has no factors, and takes the parts of complex numbers as real ones.
                match (tiles.factors.map_or(1, |factors| factors.len(Block::PART)), how.course.backward) {
                    (1, false) => with_ends!($n, $vector, 1, false: ADDENDS, ADDENDS | STATES, FACTORS | ADDENDS, FACTORS | ADDENDS | STATES),
                    (1, true) => with_ends!($n, $vector, 1, true: ADDENDS, ADDENDS | STATES, FACTORS | ADDENDS, FACTORS | ADDENDS | PREFIXES | STATES | GRADIENTS),
                    (_, false) => with_ends!($n, $vector, 2, false: FACTORS | ADDENDS, FACTORS | ADDENDS | STATES),
                    (_, true) => with_ends!($n, $vector, 2, true: FACTORS | ADDENDS, FACTORS | ADDENDS | PREFIXES | STATES | GRADIENTS),
                }
            };
            ($n:literal, $vector:ident, $parts:literal, $backward:literal: $($usual:expr),*) => {
                specialized!(simd, tiles: $($usual),* =>
                    Ends::<_, $vector<_>, $n> { simd, len, vector: PhantomData }.sweep::<T, $parts, $backward>(states, scales, tiles, how))
            };
        }
        match len {
            ..2 => unreachable!("a row has two ends"),
            2..=4 => with_ends!(2, f64x4),
            5..=8 => with_ends!(4, f64x8),
            _ => with_ends!(8, f64x8),
        }
    }
}

/// Both ends of rows of `len` real numbers, in one vector `V` or in two.
#[derive(Clone, Copy)]
struct Ends<S, V, const N: usize> {
    simd: S,
    len: usize,
    vector: PhantomData<V>,
}

impl<S: Simd, V: SimdFloat<S, Element = f64>, const N: usize> Ends<S, V, N> {
    const VECTORS: usize = 2 * N / V::LEN;

    #[inline(always)]
    fn sweep<T: Real, const P: usize, const BACKWARD: bool>(
        self,
        states: &mut [Numbers],
        mut scales: Option<&mut [Numbers]>,
        tiles: &Tiles<Packed<T>>,
        Stepping { course, fresh, .. }: Stepping,
    ) {
        let (marks, zero) = (tiles.marks(fresh), [splat::<S, V>(self.simd, 0.0); 2]);
        for (group, state) in states.iter_mut().enumerate() {
            let mut s = self.resume(state);
            let mut scale = if let Some(scales) = &scales { self.resume(&scales[group]) } else { zero };
            tiles.for_each_step(
                group,
                STEPS_AHEAD,
                #[inline(always)]
                |index, here| {
                    let step =
                        Step::<P, BACKWARD> { course, vectors: Self::VECTORS, starts: marks.starts(index) };
                    scale = step.scale(
                        scale,
                        index,
                        here,
                        #[inline(always)]
                        |from| self.load(from),
                    );
                    s = step.take(
                        s,
                        here,
                        #[inline(always)]
                        |from| self.load(from),
                        #[inline(always)]
                        |to, row| to.store_ends(Self::split(row)),
                    );
                },
            );
            self.suspend(s, state);
            if let Some(scales) = &mut scales {
                self.suspend(scale, &mut scales[group]);
            }
        }
    }

    #[inline(always)]
    fn load<T: Real>(self, from: Cursor<Packed<T>>) -> [V; 2] {
        self.join(from.load_ends())
    }

    #[inline(always)]
    fn resume(self, numbers: &Numbers) -> [V; 2] {
        let row = &numbers.0.as_flattened()[..self.len];
        self.join([row.first_chunk(), row.last_chunk()].map(|end| *end.expect("there are so many")))
    }

    #[inline(always)]
    fn suspend(self, vectors: [V; 2], numbers: &mut Numbers) {
        let (row, [first, last]) = (numbers.0.as_flattened_mut(), Self::split(vectors));
        row[..N].copy_from_slice(&first);
        row[self.len - N..self.len].copy_from_slice(&last);
    }

    #[inline(always)]
    fn join<T: Real>(self, ends: [[T; N]; 2]) -> [V; 2] {
        let mut vectors = [splat(self.simd, 0.0); 2];
        for (vector, numbers) in vectors.iter_mut().zip(ends.as_flattened().chunks_exact(V::LEN)) {
            *vector = V::from_fn(
                self.simd,
                #[inline(always)]
                |index| numbers[index].into(),
            );
        }
        vectors
    }

    #[inline(always)]
    fn split<T: Real>(vectors: [V; 2]) -> [[T; N]; 2] {
        let mut ends = [[T::zero(); N]; 2];
        for (index, number) in ends.as_flattened_mut().iter_mut().enumerate() {
            *number = T::from_f64(vectors[index / V::LEN][index % V::LEN]);
        }
        ends
    }
}
