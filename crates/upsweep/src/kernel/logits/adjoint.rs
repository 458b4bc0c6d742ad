//! The adjoint of the prefixes of logits.
//!
//! Let a logit have the share `p` of the sum so far, and the earlier ones `q`. The log-sum `y` and the entropy
//! `H` then move as `dy = q dy' + p dz` and `dH = q dH' + slope (dz - dy')`, from those before the step.

use fearless_simd::{f64x8, prelude::*};

use super::across::{load_halves, store_halves};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::Real;
use crate::kernel::{Across, Lookahead, Tiles};

/// The gradients of the log-sum and of the entropy, for each lane of one group.
#[derive(Clone, Copy, Default)]
pub struct Adjoints {
    pub log_sum: [[f64; 8]; 2],
    pub entropy: [[f64; 8]; 2],
}

/// The factors are shares. If there are `prefixes` they are slopes, and the upstream gradient is the entropy's.
pub fn sweep<T: Real>(
    adjoints: &mut [Adjoints],
    tiles: &Tiles<Across<T>>,
    exclusive: bool,
    ahead: &mut Lookahead,
) {
    match tiles.prefixes {
        Some(_) => vectorized!(simd => pull_back::<_, T, true>(simd, adjoints, tiles, exclusive, ahead)),
        None => vectorized!(simd => pull_back::<_, T, false>(simd, adjoints, tiles, exclusive, ahead)),
    }
}

#[inline(always)]
fn pull_back<S: Simd, T: Real, const ENTROPY: bool>(
    simd: S,
    adjoints: &mut [Adjoints],
    tiles: &Tiles<Across<T>>,
    exclusive: bool,
    ahead: &mut Lookahead,
) {
    let zero = f64x8::splat(simd, 0.0);
    for (group, adjoints) in adjoints.iter_mut().enumerate() {
        let mut both = [load_halves(simd, adjoints.log_sum), load_halves(simd, adjoints.entropy)];
        tiles.for_each_step(
            group,
            0,
            #[inline(always)]
            |_, here| {
                ahead.fetch(4);
                let [shares, slopes, upstream] = [here.factors, here.prefixes, here.addends].map(
                    #[inline(always)]
                    |at| match at {
                        Some(at) => T::widen(at.load(simd)),
                        None => [zero; 2],
                    },
                );
                let mut gradients = [zero; 2];
                for half in 0..T::HALVES {
                    if !exclusive {
                        both[usize::from(ENTROPY)][half] += upstream[half];
                    }
                    let (of_sum, of_entropy) = (both[0][half], if ENTROPY { both[1][half] } else { zero });
                    let (is_flipped, lesser) = (shares[half].is_sign_negative(), shares[half].abs());
                    let greater = f64x8::splat(simd, 1.0) - lesser;
                    let (p, q) = (is_flipped.select(greater, lesser), is_flipped.select(lesser, greater));
                    gradients[half] = times(of_sum, p);
                    both[0][half] = times(of_sum, q);
                    if ENTROPY {
                        let direct = times(of_entropy, slopes[half]);
                        gradients[half] += direct;
                        both[0][half] -= direct;
                        both[1][half] = times(of_entropy, q);
                    }
                    if exclusive {
                        both[usize::from(ENTROPY)][half] += upstream[half];
                    }
                    gradients[half] = p.simd_eq(zero).select(zero, gradients[half]);
                }
                if let Some(out) = here.gradients {
                    out.store(T::narrow(gradients));
                }
            },
        );
        (adjoints.log_sum, adjoints.entropy) = (store_halves(both[0]), store_halves(both[1]));
    }
}

/// An adjoint of zero stays zero, even against NaN.
#[inline(always)]
fn times<S: Simd>(adjoint: f64x8<S>, factor: f64x8<S>) -> f64x8<S> {
    adjoint.simd_eq(0.0).select(adjoint, adjoint * factor)
}
