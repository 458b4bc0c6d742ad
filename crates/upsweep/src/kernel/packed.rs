//! Products of tiny square matrices that are contiguous in memory, each held whole in registers.
//!
//! A product is `Σⱼ shuffle(X) * shuffle(Y)`. The shuffles are constants, so transposing, taking
//! the other side and pairing complex parts are all free. Memory is read once, in order.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::simd::vectorized;
use super::vector::{Real, forget_loads, splat};
use super::{Packed, Tile, Tiles};
use crate::layout::Block;

/// Whether matrices of `size`×`size` numbers of so many `parts` have a kernel here.
pub fn has_kernel<T: Real>(size: usize, parts: usize) -> bool {
    vectorized!(simd => is_quick::<_, T>(simd, size, parts))
}

/// Shuffles across many narrow registers are several times slower than [`small`](super::small).
#[inline(always)]
fn is_quick<S: Simd, T: Real>(_: S, size: usize, parts: usize) -> bool {
    match (size, parts) {
        (2..=4, 1) | (2, 2) => S::u8s::LEN >= 32,
        _ => false,
    }
}

/// Calls a method of [`Shape`], for the size and kind of `$factors`.
macro_rules! shaped {
    (Shape<$vector:ident, $d:literal, $p:literal, $left:literal>, $method:ident $arguments:tt) => {
        vectorized!(simd => {
            assert!(is_quick::<_, T>(simd, $d, $p));
            Shape::<_, T::$vector<_>, $d, $p, $left>(simd, PhantomData).$method $arguments
        })
    };
    ($factors:expr, $left:expr, $method:ident $arguments:tt) => {
        shaped!($factors, $left, $method $arguments for
            (2, 1, Four), (3, 1, Short), (4, 1, Native), (2, 2, Short))
    };
    ($factors:expr, $left:expr, $method:ident $arguments:tt for $(($d:literal, $p:literal, $vector:ident)),*) => {
        match ($factors.len(Block::COL), $factors.len(Block::PART), $left) {
            $(($d, $p, false) => shaped!(Shape<$vector, $d, $p, false>, $method $arguments),
            ($d, $p, true) => shaped!(Shape<$vector, $d, $p, true>, $method $arguments),)*
            _ => unreachable!("there is no such kernel"),
        }
    };
}

/// A loop of up to four turns whose index is a constant. A shuffle that is not one is thirty times as slow.
macro_rules! unrolled {
    ($index:ident < $len:expr => $body:block) => { unrolled!($index < $len => $body for 0 1 2 3) };
    ($index:ident < $len:expr => $body:block for $($value:literal)*) => {$({
        const $index: usize = $value;
        if const { $index < $len } $body
    })*};
}

/// `Y[i] = Y[i-1] @ A[i]`, on transposes if `left`.
/// If `fresh`, the state is the identity and the first product is a copy.
pub fn forward<T: Real>(
    state: &Tile<Packed<T>>,
    tiles: &Tiles<Packed<T>>,
    left: bool,
    exclusive: bool,
    fresh: bool,
) {
    shaped!(tiles.factors(), left, forward(*state, *tiles, exclusive, fresh));
}

/// `gradA[i] = Y[i-1]ᴴ @ S[i]` and `S[i-1] = G[i-1] + S[i] @ A[i]ᴴ`, on transposes if `left`.
///
/// An entry of `S` that is zero adds nothing, even against infinity or NaN.
pub fn backward<T: Real>(state: &Tile<Packed<T>>, tiles: &Tiles<Packed<T>>, left: bool, exclusive: bool) {
    shaped!(tiles.factors(), left, backward(*state, *tiles, exclusive));
}

/// `D`×`D` matrices of `P`-part numbers in vectors `V`, stored by columns if `TRANSPOSED`.
#[derive(Clone, Copy)]
struct Shape<S, V, const D: usize, const P: usize, const TRANSPOSED: bool>(S, PhantomData<V>);

/// A matrix in up to four vectors. The last overlaps the one before, to end where the matrix does.
type Matrix<V> = [V; 4];

/// The tile, group and step that a state goes to, and whether it is the one before that step.
type Shown<'a, T> = (Tile<'a, Packed<T>>, usize, usize, bool);

/// Which numbers of a [`Matrix`] make up a vector.
#[derive(Clone, Copy)]
struct Shuffle {
    /// The first and the last vector that they come from.
    sources: [usize; 2],
    /// Where each of their bytes is, counted from the first of those.
    bytes: [u8; 64],
}

/// Which factor of a product is conjugated and transposed. The other is then the adjoint.
const NEITHER: u8 = 0;
const FIRST: u8 = 1;
const SECOND: u8 = 2;

#[expect(clippy::needless_range_loop, reason = "indices are the mathematics")]
impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const D: usize, const P: usize, const TRANSPOSED: bool>
    Shape<S, V, D, P, TRANSPOSED>
{
    const NUMBERS: usize = D * D * P;
    /// The cap binds only on registers that have no kernel, whose tables must compile all the same.
    const VECTORS: usize = if Self::NUMBERS > 4 * V::LEN { 4 } else { Self::NUMBERS.div_ceil(V::LEN) };

    /// A step is a short chain of dependent instructions, so a few lanes advance together.
    #[inline(always)]
    fn forward(self, state: Tile<Packed<T>>, tiles: Tiles<Packed<T>>, exclusive: bool, fresh: bool) {
        let (mut group, groups) = (0, state.len(Block::GROUP));
        while group < groups {
            group += match groups - group {
                4.. if Self::VECTORS == 1 => self.multiply::<4>(state, tiles, group, exclusive, fresh),
                2.. if Self::VECTORS == 2 => self.multiply::<2>(state, tiles, group, exclusive, fresh),
                _ => self.multiply::<1>(state, tiles, group, exclusive, fresh),
            };
        }
    }

    /// Takes `LANES` lanes from `group` on across all steps. Returns `LANES`.
    #[inline(always)]
    fn multiply<const LANES: usize>(
        self,
        state: Tile<Packed<T>>,
        tiles: Tiles<Packed<T>>,
        group: usize,
        exclusive: bool,
        fresh: bool,
    ) -> usize {
        let mut y = [self.zero(); LANES];
        for lane in 0..LANES {
            y[lane] = self.load(state, group + lane, 0);
        }
        let (factors, out, marks) = (tiles.factors(), tiles.states, tiles.marks());
        for step in 0..tiles.steps {
            let starts = (fresh && step == 0) || marks.is_some_and(|marks| marks.starts(step));
            for lane in 0..LANES {
                let a = self.load(factors, group + lane, step);
                let shown = out.map(|out| (out, group + lane, step, exclusive));
                y[lane] = match tiles.prefixes {
                    _ if !starts => self.step(y[lane], a, shown),
                    Some(seeds) => self.step(self.load(seeds, group + lane, step), a, shown),
                    None => Self::show(self.identity(), a, shown),
                };
            }
        }
        for lane in 0..LANES {
            Self::store(state, group + lane, 0, y[lane]);
        }
        LANES
    }

    #[inline(always)]
    fn step(self, y: Matrix<V>, a: Matrix<V>, shown: Option<Shown<T>>) -> Matrix<V> {
        Self::show(y, self.product::<NEITHER, false>(y, a), shown)
    }

    /// Writes one of the states around a step, and returns the later.
    #[inline(always)]
    fn show(before: Matrix<V>, after: Matrix<V>, shown: Option<Shown<T>>) -> Matrix<V> {
        match shown {
            Some((out, group, step, true)) => Self::store(out, group, step, before),
            Some((out, group, step, false)) => Self::store(out, group, step, after),
            None => {}
        }
        after
    }

    #[inline(always)]
    fn backward(self, state: Tile<Packed<T>>, tiles: Tiles<Packed<T>>, exclusive: bool) {
        let (Some(prefixes), Some(out)) = (tiles.prefixes, tiles.gradients) else {
            unreachable!("a backward leg has both")
        };
        let (factors, marks) = (tiles.factors(), tiles.marks());
        // Against time, so that memory is read in one direction.
        for group in (0..state.len(Block::GROUP)).rev() {
            let mut s = self.load(state, group, 0);
            for step in 0..tiles.steps {
                let starts = marks.is_some_and(|marks| marks.starts(step));
                let (a, y) = (self.load(factors, group, step), self.load(prefixes, group, step));
                let (mut gradient, mut next) = self.pull_back::<false>(y, s, a);
                let mut finite = (gradient[0] + next[0]).is_finite();
                for v in 1..Self::VECTORS {
                    finite &= (gradient[v] + next[v]).is_finite();
                }
                if starts {
                    (gradient, next) = (s, self.zero());
                } else if !finite.all_true() {
                    // If it could share them, the usual way would keep all its shuffles in memory for this one.
                    forget_loads();
                    let (a, y) = (self.load(factors, group, step), self.load(prefixes, group, step));
                    for v in 0..Self::VECTORS {
                        s[v] = std::hint::black_box(s[v]);
                    }
                    (gradient, next) = self.pull_back::<true>(y, s, a);
                }
                s = next;
                if let Some(upstream) = tiles.addends.filter(|_| !(starts && exclusive)) {
                    let g = self.load(upstream, group, step);
                    for v in 0..Self::VECTORS {
                        s[v] += g[v];
                    }
                }
                Self::store(out, group, step, gradient);
            }
            Self::store(state, group, 0, s);
        }
    }

    /// The two adjoint rules of `Y @ A`: `Yᴴ @ S` and `S @ Aᴴ`.
    #[inline(always)]
    fn pull_back<const MASKED: bool>(
        self,
        y: Matrix<V>,
        s: Matrix<V>,
        a: Matrix<V>,
    ) -> (Matrix<V>, Matrix<V>) {
        (self.product::<FIRST, MASKED>(y, s), self.product::<SECOND, MASKED>(s, a))
    }

    /// `x @ y`, with one of them `ADJOINT`. If `MASKED`, zeros of the other drop their terms.
    #[inline(always)]
    fn product<const ADJOINT: u8, const MASKED: bool>(self, x: Matrix<V>, y: Matrix<V>) -> Matrix<V> {
        let mut product = self.zero();
        unrolled!(VECTOR < Self::VECTORS => {
            // Two sums, to halve the chain: over the real and imaginary parts of `x`, or else
            // over even and odd `j`.
            let mut sums = [product[VECTOR]; 2];
            unrolled!(TERM < D * P => {
                let [first, second] = const { &Self::SHUFFLES[ADJOINT as usize][VECTOR][TERM] };
                let (mut first, mut second) = (self.shuffle(x, first), self.shuffle(y, second));
                if MASKED && ADJOINT == FIRST {
                    first = second.simd_eq(T::zero()).select(second, first);
                } else if MASKED {
                    second = first.simd_eq(T::zero()).select(first, second);
                }
                sums[TERM % 2] =
                    if TERM < 2 { first * second } else { first.mul_add(second, sums[TERM % 2]) };
            });
            let conjugator = V::from_fn(
                self.0,
                #[inline(always)]
                |element| if element % 2 == 0 { T::one() } else { -T::one() },
            );
            product[VECTOR] = match ADJOINT {
                _ if P == 1 => sums[0] + sums[1],
                NEITHER => sums[1].mul_add(-conjugator, sums[0]),
                FIRST => sums[1].mul_add(conjugator, sums[0]),
                _ => sums[0].mul_add(conjugator, sums[1]),
            };
        });
        product
    }

    /// For each kind of product, vector of its result and term of the sum, the numbers of `x` and
    /// of `y` that meet.
    const SHUFFLES: [[[[Shuffle; 2]; 4]; 4]; 3] = {
        let mut shuffles = [[[[Shuffle { sources: [0; 2], bytes: [0; 64] }; 2]; 4]; 4]; 3];
        let (terms, mut index) = (D * P, 0);
        while index < 3 * Self::VECTORS * terms {
            let (term, v, adjoint) =
                (index % terms, index / terms % Self::VECTORS, index / terms / Self::VECTORS);
            let (mut firsts, mut seconds, mut element) = ([0; 16], [0; 16], 0);
            while element < V::LEN {
                let (number, j, half) = (Self::start(v) + element, term / P, term % P);
                let (major, minor, part) = (number / P / D, number / P % D, number % P);
                let (row, col) = if TRANSPOSED { (minor, major) } else { (major, minor) };
                firsts[element] =
                    Self::number(if adjoint == FIRST as usize { (j, row) } else { (row, j) }, half);
                seconds[element] =
                    Self::number(if adjoint == SECOND as usize { (col, j) } else { (j, col) }, part ^ half);
                element += 1;
            }
            shuffles[adjoint][v][term] = [Self::picking(firsts), Self::picking(seconds)];
            index += 1;
        }
        shuffles
    };

    /// Where one part of one entry is in a matrix.
    const fn number((row, col): (usize, usize), part: usize) -> usize {
        (if TRANSPOSED { col * D + row } else { row * D + col }) * P + part
    }

    /// The shuffle that picks these numbers, from the last vector if that has them all.
    const fn picking(numbers: [usize; 16]) -> Shuffle {
        let (last, mut in_last, mut element) = (Self::VECTORS - 1, true, 0);
        while element < V::LEN {
            in_last &= numbers[element] >= Self::start(last);
            element += 1;
        }
        let (mut places, mut sources) = ([0; 16], [last, 0]);
        while element > 0 {
            element -= 1;
            let v = if in_last { last } else { numbers[element] / V::LEN };
            places[element] = v * V::LEN + numbers[element] - Self::start(v);
            sources =
                [if v < sources[0] { v } else { sources[0] }, if v > sources[1] { v } else { sources[1] }];
        }
        let (size, mut bytes, mut byte) = (size_of::<T>(), [0; 64], 0);
        while byte < V::LEN * size {
            bytes[byte] = ((places[byte / size] - sources[0] * V::LEN) * size + byte % size) as u8;
            byte += 1;
        }
        Shuffle { sources, bytes }
    }

    /// The first number in a matrix's `v`th vector.
    #[inline(always)]
    const fn start(v: usize) -> usize {
        if (v + 1) * V::LEN > Self::NUMBERS { Self::NUMBERS - V::LEN } else { v * V::LEN }
    }

    #[inline(always)]
    fn shuffle(self, matrix: Matrix<V>, &Shuffle { sources: [first, last], ref bytes }: &Shuffle) -> V {
        if V::LEN <= 4 {
            let place = |element: usize| usize::from(bytes[element * size_of::<T>()]) / size_of::<T>();
            return V::from_fn(
                self.0,
                #[inline(always)]
                |element| matrix[first + place(element) / V::LEN][place(element) % V::LEN],
            );
        }
        // Longer vectors come in pairs at most, and the compiler would pick from them in twice the instructions.
        let bytes = V::ByteVector::from_slice(self.0, &bytes[..V::ByteVector::LEN]);
        if first == last {
            matrix[first].swizzle_dyn(bytes)
        } else {
            matrix[0].concat_swizzle_dyn(matrix[1], bytes)
        }
    }

    #[inline(always)]
    fn identity(self) -> Matrix<V> {
        let mut matrix = self.zero();
        for v in 0..Self::VECTORS {
            let on_diagonal = |element| (Self::start(v) + element) % ((D + 1) * P) == 0;
            matrix[v] = V::from_fn(
                self.0,
                #[inline(always)]
                |element| if on_diagonal(element) { T::one() } else { T::zero() },
            );
        }
        matrix
    }

    #[inline(always)]
    fn zero(self) -> Matrix<V> {
        [splat(self.0, 0.0); _]
    }

    #[inline(always)]
    fn load(self, tile: Tile<Packed<T>>, group: usize, step: usize) -> Matrix<V> {
        let mut matrix = self.zero();
        for v in 0..Self::VECTORS {
            matrix[v] = tile.load(self.0, group, step, Self::start(v));
        }
        matrix
    }

    #[inline(always)]
    fn store(tile: Tile<Packed<T>>, group: usize, step: usize, matrix: Matrix<V>) {
        for v in 0..Self::VECTORS {
            tile.store(group, step, Self::start(v), matrix[v]);
        }
    }
}
