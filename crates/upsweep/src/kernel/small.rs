//! Products of small matrices on tiles: `D` columns of `P` parts, and a different lane in each
//! element of a vector. A state is a tile of one step, which is updated row by row.

use fearless_simd::prelude::*;

use super::simd::vectorized;
use super::vector::{Real, splat};
use super::{Across, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// The largest `D` that has a kernel here, for numbers of so many parts.
pub const fn largest(parts: usize) -> usize {
    if parts == 1 { 8 } else { 4 }
}

/// Calls `$kernel::<_, T, D, P>` for the size and kind of `$factors`.
macro_rules! sized {
    ($factors:expr, $kernel:ident $arguments:tt) => {
        sized!($factors, $kernel $arguments for (1, 1), (2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (7, 1), (8, 1),
            (1, 2), (2, 2), (3, 2), (4, 2))
    };
    ($factors:expr, $kernel:ident $arguments:tt for $(($d:literal, $p:literal)),*) => {
        match ($factors.len(Block::COL), $factors.len(Block::PART)) {
            $(($d, $p) => vectorized!(simd => Size::<_, T, $d, $p>(simd, Default::default()).$kernel $arguments),)*
            _ => unreachable!("beyond `largest`"),
        }
    };
}

/// `Y[i] = Y[i-1] @ A[i] + B[i]`. If `fresh`, the state is the identity and the first product is a copy.
pub fn forward<T: Real>(
    state: &Tile<Across<T>>,
    tiles: &Tiles<Across<T>>,
    exclusive: bool,
    fresh: bool,
    ahead: &mut Lookahead,
) {
    sized!(tiles.factors(), forward(*state, *tiles, exclusive, fresh, ahead));
}

/// `gradA[i] = Y[i-1]ᴴ @ S[i]` and `S[i-1] = G[i-1] + S[i] @ A[i]ᴴ`.
///
/// A row of `S` that is zero adds nothing, even against infinity or NaN.
pub fn backward<T: Real>(state: &Tile<Across<T>>, tiles: &Tiles<Across<T>>, ahead: &mut Lookahead) {
    sized!(tiles.factors(), backward(*state, *tiles, ahead));
}

/// A summary starts from the identity times 2 to this power. Then whatever underflows in it
/// would have underflowed in a state up to that size, too.
pub fn headroom<T: Real>() -> T {
    T::from_f64(2.0).powi(T::MAX_EXP / 4)
}

/// Takes the first lane of `carry` through `X ↦ X @ scales[lane] + addends[lane]` for each lane
/// in turn. Leaves the state before each in `starts`, and the last in the first lane of `addends`.
/// Returns whether every state was finite and within the headroom.
pub fn relay<T: Real>(
    carry: &Tile<Across<T>>,
    scales: &Tile<Across<T>>,
    addends: &Tile<Across<T>>,
    starts: &Tile<Across<T>>,
) -> bool {
    sized!(scales, relay(*carry, *scales, *addends, *starts))
}

#[derive(Clone, Copy)]
struct Size<S, T, const D: usize, const P: usize>(S, std::marker::PhantomData<T>);

/// A real or complex number in each lane.
type Number<S, T, const P: usize> = [<T as Real>::Line<S>; P];

type Mask<S, T> = <<T as Real>::Line<S> as SimdBase<S>>::Mask;

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
impl<S: Simd, T: Real, const D: usize, const P: usize> Size<S, T, D, P> {
    #[inline(always)]
    fn forward(
        self,
        state: Tile<Across<T>>,
        tiles @ Tiles { addends, states: out, .. }: Tiles<Across<T>>,
        exclusive: bool,
        fresh: bool,
        ahead: &mut Lookahead,
    ) {
        let (state, factors) = (Self::sized(state), Self::sized(tiles.factors()).narrow(Block::ROW, 0..D));
        for group in 0..state.len(Block::GROUP) {
            for step in 0..factors.len(Block::STEP) {
                for row in 0..state.len(Block::ROW) {
                    ahead.fetch(2 * D * P);
                    let before = self.load_row(state, group, 0, row);
                    let after = if fresh && step == 0 {
                        self.load_row(factors, group, 0, row)
                    } else {
                        self.times(before, factors, [group, step], self.addend(addends, group, step, row))
                    };
                    Self::store_row(state, group, 0, row, after);
                    match out {
                        Some(out) if exclusive => Self::store_row(Self::sized(out), group, step, row, before),
                        Some(out) => Self::store_row(Self::sized(out), group, step, row, after),
                        None => {}
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn backward(self, state: Tile<Across<T>>, tiles: Tiles<Across<T>>, ahead: &mut Lookahead) {
        let (state, factors) = (Self::sized(state), Self::sized(tiles.factors()).narrow(Block::ROW, 0..D));
        for group in 0..state.len(Block::GROUP) {
            for step in 0..factors.len(Block::STEP) {
                if let (Some(prefixes), Some(out)) = (tiles.prefixes, tiles.gradients) {
                    self.gradient(state, prefixes, out, group, step);
                }
                for row in 0..state.len(Block::ROW) {
                    ahead.fetch(4 * D * P);
                    let adjoint = self.load_row(state, group, 0, row);
                    let addend = self.addend(tiles.addends, group, step, row);
                    if let Some(states) = tiles.states {
                        Self::store_row(Self::sized(states), group, step, row, adjoint);
                    }
                    let (mut next, live) = (addend, self.is_live(adjoint));
                    for j in 0..D {
                        let factor = self.load_row(factors, group, step, j);
                        for col in 0..D {
                            next[j] = Self::mul_add::<true>(factor[col], adjoint[col], next[j]);
                        }
                        next[j] = Self::select(live, next[j], addend[j]);
                    }
                    Self::store_row(state, group, 0, row, next);
                }
            }
        }
    }

    #[inline(always)]
    fn relay(
        self,
        carry: Tile<Across<T>>,
        scales: Tile<Across<T>>,
        addends: Tile<Across<T>>,
        starts: Tile<Across<T>>,
    ) -> bool {
        let [carry, addends, starts] = [Self::sized(carry), Self::sized(addends), Self::sized(starts)];
        let scales = Self::sized(scales).narrow(Block::ROW, 0..D);
        let (limit, shrink) = (headroom::<T>(), headroom::<T>().recip());
        let mut safe = true;
        for group in 0..carry.len(Block::GROUP) {
            for row in 0..carry.len(Block::ROW) {
                let (first, addend) =
                    (self.load_row(carry, group, 0, row), self.load_row(addends, group, 0, row));
                let (mut states, mut ends) = (first, first);
                // Each round makes one more lane right.
                for _ in 0..T::LANES {
                    for col in 0..D {
                        for part in 0..P {
                            states[col][part] =
                                ends[col][part].shift_elements_right::<1>(first[col][part][0]);
                        }
                    }
                    ends = self.times(states, scales, [group, 0], [self.zero(); D]);
                    for col in 0..D {
                        for part in 0..P {
                            ends[col][part] = ends[col][part].mul_add(shrink, addend[col][part]);
                        }
                    }
                }
                for col in 0..D {
                    for part in 0..P {
                        safe &=
                            (states[col][part].abs().simd_le(limit) & ends[col][part].is_finite()).all_true();
                        ends[col][part] = ends[col][part].reverse();
                    }
                }
                Self::store_row(starts, group, 0, row, states);
                Self::store_row(addends, group, 0, row, ends);
            }
        }
        safe
    }

    #[inline(always)]
    fn addend(
        self,
        addends: Option<Tile<Across<T>>>,
        group: usize,
        step: usize,
        row: usize,
    ) -> [Number<S, T, P>; D] {
        match addends {
            Some(addends) => self.load_row(Self::sized(addends), group, step, row),
            None => [self.zero(); D],
        }
    }

    /// One row times one step's matrix, added to `product`.
    #[inline(always)]
    fn times(
        self,
        row: [Number<S, T, P>; D],
        factors: Tile<Across<T>>,
        [group, step]: [usize; 2],
        mut product: [Number<S, T, P>; D],
    ) -> [Number<S, T, P>; D] {
        for j in 0..D {
            let factor = self.load_row(factors, group, step, j);
            for col in 0..D {
                product[col] = Self::mul_add::<false>(row[j], factor[col], product[col]);
            }
        }
        product
    }

    /// One step's `Yᴴ @ S`, a row at a time.
    #[inline(always)]
    fn gradient(
        self,
        state: Tile<Across<T>>,
        prefixes: Tile<Across<T>>,
        out: Tile<Across<T>>,
        group: usize,
        step: usize,
    ) {
        let mut sum = [[self.zero(); D]; D];
        for row in 0..state.len(Block::ROW) {
            let adjoint = self.load_row(state, group, 0, row);
            let (prefix, live) =
                (self.load_row(Self::sized(prefixes), group, step, row), self.is_live(adjoint));
            for j in 0..D {
                let weight = Self::select(live, prefix[j], self.zero());
                for col in 0..D {
                    sum[j][col] = Self::mul_add::<true>(weight, adjoint[col], sum[j][col]);
                }
            }
        }
        for j in 0..D {
            Self::store_row(Self::sized(out), group, step, j, sum[j]);
        }
    }

    /// The same tile, with lengths that the compiler knows.
    #[inline(always)]
    fn sized(tile: Tile<Across<T>>) -> Tile<Across<T>> {
        tile.narrow(Block::COL, 0..D).narrow(Block::PART, 0..P)
    }

    #[inline(always)]
    fn load_row(self, tile: Tile<Across<T>>, group: usize, step: usize, row: usize) -> [Number<S, T, P>; D] {
        let mut numbers = [self.zero(); D];
        for col in 0..D {
            for part in 0..P {
                numbers[col][part] = tile.load(self.0, [group, step, row, col, part]);
            }
        }
        numbers
    }

    #[inline(always)]
    fn store_row(
        tile: Tile<Across<T>>,
        group: usize,
        step: usize,
        row: usize,
        numbers: [Number<S, T, P>; D],
    ) {
        for col in 0..D {
            for part in 0..P {
                tile.store([group, step, row, col, part], numbers[col][part]);
            }
        }
    }

    #[inline(always)]
    fn zero(self) -> Number<S, T, P> {
        [splat(self.0, 0.0); P]
    }

    /// `a * b + sum`, with `a` conjugated if `CONJUGATE`.
    #[inline(always)]
    fn mul_add<const CONJUGATE: bool>(
        a: Number<S, T, P>,
        b: Number<S, T, P>,
        mut sum: Number<S, T, P>,
    ) -> Number<S, T, P> {
        for part in 0..P {
            sum[part] = a[0].mul_add(b[part], sum[part]);
            if P == 2 {
                let imaginary = if (part == 0) == CONJUGATE { a[P - 1] } else { -a[P - 1] };
                sum[part] = imaginary.mul_add(b[P - 1 - part], sum[part]);
            }
        }
        sum
    }

    #[inline(always)]
    fn is_live(self, row: [Number<S, T, P>; D]) -> Mask<S, T> {
        let mut dead = Mask::<S, T>::splat(self.0, true);
        for col in 0..D {
            for part in 0..P {
                dead &= row[col][part].simd_eq(T::zero());
            }
        }
        !dead
    }

    #[inline(always)]
    fn select(mask: Mask<S, T>, mut chosen: Number<S, T, P>, otherwise: Number<S, T, P>) -> Number<S, T, P> {
        for part in 0..P {
            chosen[part] = mask.select(chosen[part], otherwise[part]);
        }
        chosen
    }
}
