//! One step of a recurrence on vectors, however they are loaded.

use fearless_simd::prelude::*;

use super::flushed;
use crate::kernel::complex::{Conjugate, picked, swapped};
use crate::kernel::roles::Roles;
use crate::kernel::vector::{Real, splat};
use crate::layout::Course;

/// Steps from one time that a scale is [`flushed`] to the next.
const FLUSHED_EVERY: usize = 32;

/// A step on numbers of `P` parts.
#[derive(Clone, Copy)]
pub struct Step<const P: usize, const BACKWARD: bool> {
    pub course: Course,
    /// How many of the two vectors of a state are used.
    pub vectors: usize,
    /// Whether it starts a sequence.
    pub starts: bool,
}

impl<const P: usize, const BACKWARD: bool> Step<P, BACKWARD> {
    /// Returns the state that follows `s`. Everything is read before it is written.
    #[inline(always)]
    pub fn take<S: Simd, V: SimdFloat<S, Element: Real>, C: Copy>(
        self,
        mut s: [V; 2],
        here: Roles<C>,
        load: impl Fn(C) -> [V; 2],
        store: impl Fn(C, [V; 2]),
    ) -> [V; 2] {
        let (Self { course, starts, .. }, simd) = (self, s[0].token());
        let zero = [splat::<S, V>(simd, 0.0); 2];
        let one = V::from_fn(
            simd,
            #[inline(always)]
            |index| Real::from_f64((index % P == 0).into()),
        );
        let start = if course.affine { zero } else { [one; 2] };
        if starts && !BACKWARD {
            s = if let Some(seeds) = here.prefixes { load(seeds) } else { start };
        }
        // Adding a positive zero would take the sign from a product that is a negative one.
        let nothing = if BACKWARD { zero } else { [-zero[0]; 2] };
        let (mut next, g) = (s, if let Some(addends) = here.addends { load(addends) } else { nothing });
        match here.factors {
            _ if BACKWARD && starts => next = if course.exclusive { zero } else { g },
            Some(factors) if starts && !course.affine && here.prefixes.is_none() => next = load(factors),
            Some(factors) => next = self.mul_add(load(factors), s, g),
            None => (0..self.vectors).for_each(
                #[inline(always)]
                |half| next[half] += g[half],
            ),
        }
        if let (true, Some(prefixes), Some(gradients)) = (BACKWARD, here.prefixes, here.gradients) {
            // Dropping the prefix costs less than dropping the product, once that is narrowed.
            let mut prefixes = if starts { start } else { load(prefixes) };
            for half in 0..self.vectors {
                prefixes[half] =
                    Self::product(Self::are_zero(s[half]).select(zero[0], prefixes[half]), s[half], zero[0]);
            }
            store(gradients, prefixes);
        }
        if let Some(states) = here.states {
            store(states, if BACKWARD || course.exclusive { s } else { next });
        }
        next
    }

    /// Takes the `scale` of a summary across the step with this `index`. A pass that writes has none.
    #[inline(always)]
    pub fn scale<S: Simd, V: SimdFloat<S, Element = f64>, C: Copy>(
        self,
        scale: [V; 2],
        index: usize,
        here: Roles<C>,
        load: impl Fn(C) -> [V; 2],
    ) -> [V; 2] {
        let (Some(factors), None, None) = (here.factors, here.states, here.gradients) else { return scale };
        let scale =
            if index.is_multiple_of(FLUSHED_EVERY) { [flushed(scale[0]), flushed(scale[1])] } else { scale };
        self.mul_add(load(factors), scale, [splat(scale[0].token(), 0.0); 2])
    }

    /// `x * s + g`. Going backward that adds nothing where `s` is zero.
    #[inline(always)]
    fn mul_add<S: Simd, V: SimdFloat<S, Element: Real>>(self, x: [V; 2], s: [V; 2], g: [V; 2]) -> [V; 2] {
        let mut sum = g;
        for half in 0..self.vectors {
            let (x, s, g) = (x[half], s[half], g[half]);
            sum[half] = Self::product(x, s, g);
            if BACKWARD {
                sum[half] = Self::are_zero(s).select(g, sum[half]);
            }
        }
        sum
    }

    /// `x * s + g`. Going backward `x` is conjugated.
    #[inline(always)]
    fn product<S: Simd, V: SimdFloat<S, Element: Real>>(x: V, s: V, g: V) -> V {
        let conjugate = if BACKWARD { Conjugate::Left } else { Conjugate::Neither };
        if P == 1 { x.mul_add(s, g) } else { conjugate.join(picked(x, 0).mul_add(s, g), picked(x, 1) * s) }
    }

    #[inline(always)]
    fn are_zero<S: Simd, V: SimdFloat<S, Element: Real>>(s: V) -> V::Mask {
        let zero: V = splat(s.token(), 0.0);
        if P == 1 { s.simd_eq(zero) } else { s.simd_eq(zero) & swapped(s).simd_eq(zero) }
    }
}
