//! The adjoint of the prefixes of logits.
//!
//! Let a logit have the share `p` of the sum so far, and the earlier ones `q`. The log-sum `y` and the entropy
//! `H` then move as `dy = q dy' + p dz` and `dH = q dH' + slope (dz - dy')`, from those before the step.

use fearless_simd::{f64x8, prelude::*};

use crate::kernel::simd::vectorized;
use crate::kernel::vector::Real;
use crate::kernel::views::Cursor;
use crate::kernel::{Across, Lookahead, Numbers, Tiles};

/// The gradients of the log-sum and of the entropy, for each lane of one group.
#[derive(Clone, Copy, Default)]
pub struct Adjoints {
    pub log_sum: Numbers,
    pub entropy: Numbers,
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
        let mut both = [adjoints.log_sum.halves(simd), adjoints.entropy.halves(simd)];
        tiles.for_each_step(
            group,
            0,
            #[inline(always)]
            |_, here| {
                ahead.fetch(4);
                let (shares, slopes) = (wide(simd, here.factors), wide(simd, here.prefixes));
                let upstream = wide(simd, here.addends);
                let mut gradients = [zero; 2];
                for half in 0..T::HALVES {
                    if !exclusive {
                        both[usize::from(ENTROPY)][half] += upstream[half];
                    }
                    let (is_flipped, lesser) = (shares[half].is_sign_negative(), shares[half].abs());
                    let (small, large) = parts(both[0][half], lesser);
                    (gradients[half], both[0][half]) =
                        (is_flipped.select(large, small), is_flipped.select(small, large));
                    if ENTROPY {
                        let is_idle = both[1][half].simd_eq(zero) | lesser.simd_eq(zero);
                        let (direct, (small, large)) = (
                            is_idle.select(zero, both[1][half] * slopes[half]),
                            parts(both[1][half], lesser),
                        );
                        gradients[half] += direct;
                        both[0][half] -= direct;
                        both[1][half] = is_flipped.select(small, large);
                    }
                    if exclusive {
                        both[usize::from(ENTROPY)][half] += upstream[half];
                    }
                }
                if let Some(out) = here.gradients {
                    out.store(T::narrow(gradients));
                }
            },
        );
        (adjoints.log_sum, adjoints.entropy) = (Numbers::of(both[0]), Numbers::of(both[1]));
    }
}

#[inline(always)]
fn wide<S: Simd, T: Real>(simd: S, at: Option<Cursor<Across<T>>>) -> [f64x8<S>; 2] {
    match at {
        Some(at) => T::widen(at.load(simd)),
        None => [f64x8::splat(simd, 0.0); 2],
    }
}

/// That `share` of an adjoint, and the rest. A zero on either side gives none, even against NaN.
#[inline(always)]
fn parts<S: Simd>(adjoint: f64x8<S>, share: f64x8<S>) -> (f64x8<S>, f64x8<S>) {
    let part = (adjoint.simd_eq(0.0) | share.simd_eq(0.0))
        .select(f64x8::splat(adjoint.token(), 0.0), adjoint * share);
    (part, adjoint - part)
}
