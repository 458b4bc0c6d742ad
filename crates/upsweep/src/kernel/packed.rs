//! Products of square matrices that fit the registers, each lane in the order of the plain loop.
//!
//! A state is held as its columns, which the numbers of the next factor combine: `(Y @ A)ᵀ = Aᵀ @ Yᵀ`.
//! What is stored by rows is transposed on its way in or out, where the next step does not wait for it.

use fearless_simd::prelude::*;
use num_complex::Complex64;
use num_traits::Zero;

use super::complex::Conjugate;
use super::square::{Chain, LONGEST_ROW, Square, Stored, with_square};
use super::vector::Real;
use super::{Packed, Tile, Tiles};
use crate::layout::Block;

/// The states of some lanes, and some of their steps.
#[derive(Clone, Copy)]
pub struct Pass<'a, T: Real> {
    pub states: &'a Tile<'a, Packed<T>>,
    pub tiles: &'a Tiles<'a, Packed<T>>,
    /// Whether all tiles hold transposes.
    pub transposed: bool,
    pub exclusive: bool,
}

impl<'a, T: Real> Pass<'a, T> {
    /// `Y[i] = Y[i-1] @ A[i]`. If `fresh`, the state is the identity and the first product is a copy.
    pub fn forward(self, fresh: bool) {
        match self.transposed {
            false => {
                with_square!(simd, T, self.shape(), zero => Columns::<_, false>(zero).forward(self, fresh))
            }
            true => {
                with_square!(simd, T, self.shape(), zero => Columns::<_, true>(zero).forward(self, fresh))
            }
        }
    }

    /// `gradA[i] = Y[i-1]ᴴ @ S[i]` and `S[i-1] = G[i-1] + S[i] @ A[i]ᴴ`.
    ///
    /// An entry of `S` that is zero adds nothing, even against infinity or NaN.
    pub fn backward(self) {
        match self.transposed {
            false => with_square!(simd, T, self.shape(), zero => Columns::<_, false>(zero).backward(self)),
            true => with_square!(simd, T, self.shape(), zero => Columns::<_, true>(zero).backward(self)),
        }
    }

    fn shape(self) -> (usize, usize) {
        (self.states.len(Block::COL), self.states.len(Block::PART))
    }

    /// The rescue, for a step that met infinity or NaN: writes its gradient, and leaves `S @ Aᴴ` in place of `S`.
    #[cold]
    #[inline(never)]
    fn pull_back_sparsely(self, group: usize, step: usize) {
        let ((size, parts), tiles) = (self.shape(), self.tiles);
        let matrix = |tile: Option<Tile<'a, Packed<T>>>, step| {
            let block =
                tile.expect("a backward leg has it").block().at(Block::GROUP, group).at(Block::STEP, step);
            if self.transposed { block.transposed() } else { block }
        };
        let [a, y, out] = [tiles.factors, tiles.prefixes, tiles.gradients].map(|tile| matrix(tile, step));
        let s = matrix(Some(*self.states), 0);
        let get = |matrix: &Block, row, col| {
            let part = |part| if part < parts { matrix.get([0, 0, row, col, part, 0]) } else { 0.0 };
            Complex64::new(part(0), part(1))
        };
        let entries = || (0..size).flat_map(|row| (0..size).map(move |col| (row, col)));
        let [mut gradient, mut next] = [[[Complex64::ZERO; LONGEST_ROW]; LONGEST_ROW]; 2];
        for (row, col) in entries() {
            let adjoint = get(&s, row, col);
            for k in 0..if adjoint.is_zero() { 0 } else { size } {
                gradient[k][col] += get(&y, row, k).conj() * adjoint;
                next[row][k] += adjoint * get(&a, k, col).conj();
            }
        }
        for (row, col) in entries() {
            for (matrix, Complex64 { re, im }) in [(out, gradient[row][col]), (s, next[row][col])] {
                (0..parts).for_each(|part| matrix.set([0, 0, row, col, part, 0], [re, im][part]));
            }
        }
    }
}

/// The columns of a matrix that is stored by rows, or as they are if `TRANSPOSED`.
#[derive(Clone, Copy)]
struct Columns<M, const TRANSPOSED: bool>(M);

impl<S: Simd, T: Real, V: SimdFloat<S, Element = T>, const D: usize, const P: usize, const TRANSPOSED: bool>
    Columns<Square<S, V, D, P>, TRANSPOSED>
{
    #[inline(always)]
    fn forward(self, Pass { states, tiles, exclusive, .. }: Pass<T>, fresh: bool) {
        let (simd, marks) = (self.0.token(), tiles.marks(fresh));
        for group in 0..tiles.groups {
            let (state, factors) = (Chain::of(states, group).at(0), Chain::of(&tiles.factors(), group));
            let (out, seeds) = (Chain::of_any(&tiles.states, group), Chain::of_any(&tiles.prefixes, group));
            let mut y = Self::load(simd, state);
            for step in 0..tiles.steps {
                let starts = marks.starts(step);
                let a = factors.at(step);
                let before = match seeds {
                    _ if !starts => y,
                    Some(seeds) => Self::load(simd, seeds.at(step)),
                    None => Self(Square::identity(simd)),
                };
                y = match seeds {
                    None if starts => Self::load(simd, a),
                    _ => Self(before.0.after(a, !TRANSPOSED, Conjugate::Neither)),
                };
                if let Some(out) = out {
                    if exclusive { before } else { y }.store(out.at(step));
                }
            }
            y.store(state);
        }
    }

    #[inline(always)]
    fn backward(self, pass @ Pass { states, tiles, exclusive, .. }: Pass<T>) {
        let (simd, marks) = (self.0.token(), tiles.marks(false));
        // Against time, so that memory is read in one direction.
        for group in (0..tiles.groups).rev() {
            let (state, factors) = (Chain::of(states, group).at(0), Chain::of(&tiles.factors(), group));
            let (Some(prefixes), Some(out)) =
                (Chain::of_any(&tiles.prefixes, group), Chain::of_any(&tiles.gradients, group))
            else {
                unreachable!("a backward leg has both")
            };
            let (upstream, mut s) = (Chain::of_any(&tiles.addends, group), Self::load(simd, state));
            for step in 0..tiles.steps {
                let (starts, out) = (marks.starts(step), out.at(step));
                if starts {
                    // The prefix is the identity, and nothing passes to the sequence before.
                    s.store(out);
                    s = Self(Square::zero(simd));
                } else {
                    let gradient = s.0.transposed().after(prefixes.at(step), !TRANSPOSED, Conjugate::Left);
                    let next = s.0.after(factors.at(step), TRANSPOSED, Conjugate::Left);
                    // What follows the rows is checked too. At worst that costs a needless rescue.
                    if (gradient.total() + next.total()).is_finite().all_true() {
                        if TRANSPOSED { gradient.transposed() } else { gradient }.store(out);
                        s = Self(next);
                    } else {
                        s.store(state);
                        pass.pull_back_sparsely(group, step);
                        s = Self::load(simd, state);
                    }
                }
                if let Some(upstream) = upstream.filter(|_| !(starts && exclusive)) {
                    s = Self(s.0.plus(Self::load(simd, upstream.at(step)).0));
                }
            }
            s.store(state);
        }
    }

    #[inline(always)]
    fn load(simd: S, from: Stored<T, D, P>) -> Self {
        let stored = Square::load(simd, from);
        Self(if TRANSPOSED { stored } else { stored.transposed() })
    }

    #[inline(always)]
    fn store(self, to: Stored<T, D, P>) {
        if TRANSPOSED { self.0 } else { self.0.transposed() }.store(to);
    }
}
