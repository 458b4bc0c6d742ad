//! Affine maps as a [`Monoid`]. Every built-in operation is a scan of them.

use std::marker::PhantomData;

use ndarray::Array2;
use num_complex::{Complex64, ComplexFloat};

use super::{Adjoint, Monoid};

/// A number or a matrix, in double precision.
pub trait Ring: Clone + Send + Sync {
    fn times(&self, other: &Self) -> Self;
    fn plus(&self, other: &Self) -> Self;
    /// The conjugate transpose.
    fn adjoint(&self) -> Self;
    /// From the part at each row, column and part.
    fn from_fn(shape: (usize, usize), part: impl Fn([usize; 3]) -> f64) -> Self;
    fn part(&self, index: [usize; 3]) -> f64;
}

impl Ring for f64 {
    #[inline]
    fn times(&self, other: &Self) -> Self {
        self * other
    }

    #[inline]
    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    #[inline]
    fn adjoint(&self) -> Self {
        *self
    }

    #[inline]
    fn from_fn(_: (usize, usize), part: impl Fn([usize; 3]) -> f64) -> Self {
        part([0; 3])
    }

    #[inline]
    fn part(&self, _: [usize; 3]) -> f64 {
        *self
    }
}

impl Ring for Complex64 {
    #[inline]
    fn times(&self, other: &Self) -> Self {
        self * other
    }

    #[inline]
    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    #[inline]
    fn adjoint(&self) -> Self {
        self.conj()
    }

    #[inline]
    fn from_fn(_: (usize, usize), part: impl Fn([usize; 3]) -> f64) -> Self {
        Self::new(part([0, 0, 0]), part([0, 0, 1]))
    }

    #[inline]
    fn part(&self, [.., part]: [usize; 3]) -> f64 {
        [self.re, self.im][part]
    }
}

impl<N: Ring + ComplexFloat + 'static> Ring for Array2<N> {
    fn times(&self, other: &Self) -> Self {
        self.dot(other)
    }

    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    fn adjoint(&self) -> Self {
        self.t().map(N::adjoint)
    }

    fn from_fn(shape: (usize, usize), part: impl Fn([usize; 3]) -> f64) -> Self {
        Self::from_shape_fn(shape, |(row, col)| N::from_fn((1, 1), |[.., which]| part([row, col, which])))
    }

    fn part(&self, index @ [row, col, _]: [usize; 3]) -> f64 {
        self[(row, col)].part(index)
    }
}

/// `X ↦ X @ scale + addend`. A missing scale is the identity, and a missing addend is zero.
/// As a gradient, whatever is missing is zero.
#[derive(Clone)]
pub struct Map<R> {
    pub scale: Option<R>,
    pub addend: Option<R>,
}

impl<R> Map<R> {
    pub const EMPTY: Self = Self { scale: None, addend: None };
}

/// The composition of [`Map`]s, each of which takes about `cost` nanoseconds.
pub struct Composition<R> {
    cost: usize,
    ring: PhantomData<fn() -> R>,
}

impl<R> Composition<R> {
    pub fn new(cost: usize) -> Self {
        Self { cost, ring: PhantomData }
    }
}

/// `x @ scale`, where a missing `x` stays so.
fn scaled<R: Ring>(x: &Option<R>, scale: &Option<R>) -> Option<R> {
    x.as_ref().map(|x| scale.as_ref().map_or_else(|| x.clone(), |scale| x.times(scale)))
}

fn sum<R: Ring>(a: Option<R>, b: &Option<R>) -> Option<R> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.plus(b)),
        (a, b) => a.or_else(|| b.clone()),
    }
}

impl<R: Ring> Monoid for Composition<R> {
    type Element = Map<R>;

    fn identity(&self) -> Map<R> {
        Map::EMPTY
    }

    fn combine(&self, earlier: &Map<R>, later: &Map<R>) -> Map<R> {
        Map {
            scale: scaled(&earlier.scale, &later.scale).or_else(|| later.scale.clone()),
            addend: sum(scaled(&earlier.addend, &later.scale), &later.addend),
        }
    }

    fn cost(&self) -> usize {
        self.cost
    }
}

impl<R: Ring> Adjoint for Composition<R> {
    type Gradient = Map<R>;

    fn pull_earlier(&self, _: &Map<R>, later: &Map<R>, grad: &Map<R>) -> Map<R> {
        let adjoint = later.scale.as_ref().map(R::adjoint);
        Map { scale: scaled(&grad.scale, &adjoint), addend: scaled(&grad.addend, &adjoint) }
    }

    fn pull_later(&self, earlier: &Map<R>, _: &Map<R>, grad: &Map<R>) -> Map<R> {
        let against = |x: &Option<R>, grad: &Option<R>| Some(x.as_ref()?.adjoint().times(grad.as_ref()?));
        let through_scale = against(&earlier.scale, &grad.scale).or_else(|| grad.scale.clone());
        Map {
            scale: sum(through_scale, &against(&earlier.addend, &grad.addend)),
            addend: grad.addend.clone(),
        }
    }

    fn add(&self, a: &Map<R>, b: &Map<R>) -> Map<R> {
        Map { scale: sum(a.scale.clone(), &b.scale), addend: sum(a.addend.clone(), &b.addend) }
    }

    fn zero(&self) -> Map<R> {
        Map::EMPTY
    }
}
