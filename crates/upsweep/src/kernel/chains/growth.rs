//! The growth of a product of matrices in each direction, by one LQ factorisation after another:
//! `Q[i-1] @ A[i] = L[i] @ Q[i]`. The result sums the logarithms on the diagonals of `L`.
//!
//! A state is `Q`, `L` and those sums. Its adjoint is the upper triangle `S`, which holds the upstream gradients
//! so far on its diagonal. With `X = L⁻ᴴ @ S`, the factor's gradient is `Q[i-1]ᴴ @ X @ Q[i]`, and the adjoint
//! before the step `X @ Lᴴ`.

use fearless_simd::prelude::*;
use num_complex::{Complex64, ComplexFloat};

use super::{Chain, Step};
use crate::algebra::{Scaled, power_of_two};

/// A real or a complex number, as one or two `f64`.
pub trait Number: ComplexFloat<Real = f64> + From<f64> + Sync + bytemuck::Pod {}
impl Number for f64 {}
impl Number for Complex64 {}

#[derive(Clone)]
pub struct Growth<N> {
    size: usize,
    /// Two matrices.
    spare: [Vec<N>; 2],
}

fn real<N: Number>(value: f64) -> N {
    <N as From<f64>>::from(value)
}

/// `to += weight * from`
#[inline(always)]
fn add<N: Number>(to: &mut [N], weight: N, from: &[N]) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = *to + weight * from);
}

/// `Σ a[k] conj(b[k])`, in four sums, which compile to a vector.
#[inline(always)]
fn dot<N: Number>(a: &[N], b: &[N]) -> N {
    let (mut sums, (a, a_rest), (b, b_rest)) = ([N::zero(); 4], a.as_chunks::<4>(), b.as_chunks::<4>());
    for (a, b) in a.iter().zip(b) {
        (0..4).for_each(|k| sums[k] = sums[k] + a[k] * b[k].conj());
    }
    let rest = a_rest.iter().zip(b_rest).fold(N::zero(), |sum, (&a, b)| sum + a * b.conj());
    (sums[0] + sums[1]) + (sums[2] + sums[3]) + rest
}

/// Multiplies `row` by `1 - vᴴv`, where `mirror` is `v`.
#[inline(always)]
fn reflect<N: Number>(row: &mut [N], mirror: &[N]) {
    add(row, -dot(row, mirror), mirror);
}

/// Turns `row` into the mirror that reflects it onto its first entry, and returns that entry.
#[inline(always)]
fn mirror_of<N: Number>(row: &mut [N]) -> N {
    // Squares leave the range long before their roots do.
    let largest = row.iter().fold(0.0, |most: f64, entry| most.max(entry.re().abs()).max(entry.im().abs()));
    let exponent = Scaled::from(largest).exponent.clamp(-1000, 1000);
    row.iter_mut().for_each(|entry| *entry = *entry * real(power_of_two(-exponent)));
    let (norm, head) = (dot(row, row).re().sqrt(), row[0].abs());
    if norm == 0.0 {
        return N::zero();
    }
    let image = if head == 0.0 { real(norm) } else { divided(row[0], head) * real(norm) };
    row[0] = row[0] + image;
    let scale = real((norm * (norm + head)).sqrt().recip());
    row.iter_mut().for_each(|entry| *entry = *entry * scale);
    -image * real(power_of_two(exponent))
}

impl<N: Number> Growth<N> {
    pub fn new(size: usize) -> Self {
        Self { size, spare: [vec![N::zero(); size * size], vec![N::zero(); size * size]] }
    }

    /// The real numbers of a matrix.
    fn entries(&self) -> usize {
        self.size * self.size * size_of::<N>() / size_of::<f64>()
    }

    /// `Q`, `L` and the sums.
    #[inline(always)]
    fn split<'a>(&self, state: &'a [f64]) -> (&'a [N], &'a [N], &'a [f64]) {
        let (matrices, sums) = state.split_at(2 * self.entries());
        let (q, l) = bytemuck::cast_slice(matrices).split_at(self.size * self.size);
        (q, l, sums)
    }
}

#[inline(always)]
fn fill_identity<N: Number>(matrix: &mut [N], size: usize) {
    matrix.fill(N::zero());
    matrix.iter_mut().step_by(size + 1).for_each(|entry| *entry = N::one());
}

impl<N: Number> Chain for Growth<N> {
    fn lens(&self) -> [usize; 2] {
        [2 * self.entries() + self.size, self.entries()]
    }

    fn start(&mut self, state: &mut [f64], _: Option<&[f64]>) {
        state.fill(0.0);
        fill_identity::<N>(bytemuck::cast_slice_mut(&mut state[..self.entries()]), self.size);
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, _: S, step: Step, after: &mut [f64]) {
        let (size, (basis, _, earlier)) = (self.size, self.split(step.before));
        let (matrices, sums) = after.split_at_mut(2 * self.entries());
        let (q, l) = bytemuck::cast_slice_mut::<_, N>(matrices).split_at_mut(size * size);
        let (factor, mirrors): (&[N], _) =
            (bytemuck::cast_slice(&step.factor[..self.entries()]), &mut self.spare[0]);
        l.fill(N::zero());
        for (row, weights) in l.chunks_exact_mut(size).zip(basis.chunks_exact(size)) {
            weights.iter().zip(factor.chunks_exact(size)).for_each(|(&weight, from)| add(row, weight, from));
        }
        // Householder's reflections leave `Q` unitary even where the product is singular.
        for (j, mirror) in mirrors.chunks_exact_mut(size).enumerate() {
            let (row, below) = l[j * size..].split_at_mut(size);
            mirror[j..].copy_from_slice(&row[j..]);
            row[j] = mirror_of(&mut mirror[j..]);
            below.chunks_exact_mut(size).for_each(|row| reflect(&mut row[j..], &mirror[j..]));
            sums[j] = earlier[j] + row[j].abs().ln();
        }
        fill_identity(q, size);
        for (j, mirror) in mirrors.chunks_exact(size).enumerate().rev() {
            q.chunks_exact_mut(size).skip(j).for_each(|row| reflect(&mut row[j..], &mirror[j..]));
        }
    }

    fn show(&self, state: &[f64], out: &mut [f64]) {
        out.copy_from_slice(self.split(state).2);
    }

    fn receive(&self, _: &[f64], upstream: &[f64], adjoint: &mut [f64]) {
        let diagonal = bytemuck::cast_slice_mut::<_, N>(adjoint).iter_mut().step_by(self.size + 1);
        diagonal.zip(upstream).for_each(|(entry, &gradient)| *entry = *entry + real(gradient));
    }

    #[inline(always)]
    fn step_back<S: Simd>(
        &mut self,
        _: S,
        step: Step,
        after: &[f64],
        adjoint: &mut [f64],
        [gradient, _]: [&mut [f64]; 2],
    ) {
        let (size, (basis, ..), (q, l, _)) = (self.size, self.split(step.before), self.split(after));
        let (adjoint, gradient): (&mut [N], &mut [N]) =
            (bytemuck::cast_slice_mut(adjoint), bytemuck::cast_slice_mut(&mut gradient[..self.entries()]));
        let [x, turned] = &mut self.spare;
        x.copy_from_slice(adjoint);
        // A direction that no gradient has reached may have collapsed, and is left out.
        for j in (0..size).rev() {
            let (row, below) = x[j * size..].split_at_mut(size);
            for (k, later) in (j + 1..).zip(below.chunks_exact(size)) {
                add(&mut row[k..], -l[k * size + j].conj(), &later[k..]);
            }
            let pivot = l[j * size + j];
            let (phase, length) = (divided(pivot, pivot.abs()), pivot.abs());
            row.iter_mut()
                .filter(|entry| !entry.is_zero())
                .for_each(|entry| *entry = divided(*entry * phase, length));
        }
        turned.fill(N::zero());
        for (j, row) in x.chunks_exact(size).enumerate() {
            for k in j..size {
                add(&mut turned[j * size..][..size], row[k], &q[k * size..][..size]);
                if k > j {
                    adjoint[j * size + k] = dot(&row[j..=k], &l[k * size..][j..=k]);
                }
            }
            for (to, weight) in gradient.chunks_exact_mut(size).zip(&basis[j * size..][..size]) {
                add(to, weight.conj(), &turned[j * size..][..size]);
            }
        }
    }
}

/// Part by part, since a complex division squares its divisor.
#[inline(always)]
fn divided<N: Number>(mut number: N, by: f64) -> N {
    bytemuck::cast_slice_mut::<_, f64>(std::slice::from_mut(&mut number))
        .iter_mut()
        .for_each(|part| *part /= by);
    number
}
