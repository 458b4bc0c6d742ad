//! Logits with a lane in each element of a vector. Weights are found in the logits' type, and summed in `f64`.

use fearless_simd::{f64x8, prelude::*};

use super::{Kernels, Masses, SUMMED, Shown, Slope, Sums, scales};
use crate::kernel::elementary::{Exp, UNLIFT, gap, ln_1p};
use crate::kernel::simd::vectorized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::views::Cursor;
use crate::kernel::{Across, Lookahead, Numbers, Tile, Tiles};

impl<T: Real> Kernels for Across<T> {
    fn sweep(
        masses: &mut [Masses],
        tiles: &Tiles<Self>,
        shown: Shown,
        exclusive: bool,
        ahead: &mut Lookahead,
    ) {
        match shown {
            Shown::LogSum => vectorized!(simd => sweep(simd, masses, tiles, Shown::LogSum, exclusive, ahead)),
            Shown::Entropy if tiles.states.is_none() => {
                vectorized!(simd => reduce(simd, masses, tiles, ahead))
            }
            Shown::Entropy => {
                vectorized!(simd => sweep(simd, masses, tiles, Shown::Entropy, exclusive, ahead))
            }
            Shown::Shares => vectorized!(simd => sweep(simd, masses, tiles, Shown::Shares, false, ahead)),
        }
    }

    fn entropies(masses: &[Masses], to: &Tile<Self>) {
        vectorized!(simd => for (group, masses) in masses.iter().enumerate() {
            to.store([group, 0, 0, 0, 0], State::<_, T>::load(simd, masses).entropy());
        });
    }

    fn gradients(masses: &[Masses], tiles: &Tiles<Self>, ahead: &mut Lookahead) {
        vectorized!(simd => for (group, masses) in masses.iter().enumerate() {
            let state = State::<_, T>::load(simd, masses);
            let (upstream, rest) = (masses.upstream.halves(simd), state.rest);
            let scale = T::narrow([scales(upstream[0], rest[0]), scales(upstream[1], rest[1])]);
            let slope = Slope { max: state.max, mean_gap: state.mean_gap(), scale };
            tiles.for_each_step(group, 0, #[inline(always)] |_, here| {
                ahead.fetch(2);
                if let Some((logits, out)) = here.prefixes.zip(here.gradients) {
                    out.store(slope.at::<_, false>(logits.load(simd)));
                }
            });
        });
    }
}

/// [`Masses`] in registers.
#[derive(Clone, Copy)]
struct State<S: Simd, T: Real> {
    max: T::Line<S>,
    rest: [f64x8<S>; 2],
    spread: [f64x8<S>; 2],
}

impl<S: Simd, T: Real> State<S, T> {
    #[inline(always)]
    fn load(simd: S, masses: &Masses) -> Self {
        let (rest, spread) = (masses.rest.halves(simd), masses.spread.halves(simd));
        Self { max: T::narrow(masses.max.halves(simd)), rest, spread }
    }

    #[inline(always)]
    fn store(self, masses: &mut Masses) {
        (masses.max, masses.rest) = (Numbers::of(T::widen(self.max)), Numbers::of(self.rest));
        masses.spread = Numbers::of(self.spread);
    }

    /// Adds lifted weights and their products with their gaps.
    #[inline(always)]
    fn add(&mut self, weights: T::Line<S>, spreads: Option<T::Line<S>>) {
        for half in 0..T::HALVES {
            self.rest[half] = T::widen(weights)[half].mul_add(UNLIFT, self.rest[half]);
            if let Some(spreads) = spreads {
                self.spread[half] = T::widen(spreads)[half].mul_add(UNLIFT, self.spread[half]);
            }
        }
    }

    /// Moves the sums of the lanes that `rise` to a maximum that is higher by the gap of `exp`. The factor is
    /// formed in `f64`, or its rounding would pile up while the logits climb.
    #[inline(always)]
    fn rescale(&mut self, rise: <T::Line<S> as SimdBase<S>>::Mask, exp: Exp<T::Line<S>>) {
        let (zero, lift) = (splat(self.max.token(), 0.0), splat(self.max.token(), 1.0 / UNLIFT));
        let (gaps, scales) = (T::widen(rise.select(exp.gap, zero)), T::widen(rise.select(exp.scale, lift)));
        let excesses = T::widen(rise.select(exp.excess, zero));
        for half in 0..T::HALVES {
            let kept = scales[half].mul_add(excesses[half], scales[half]) * UNLIFT;
            self.spread[half] = gaps[half].mul_add(self.rest[half], self.spread[half]) * kept;
            self.rest[half] *= kept;
        }
    }

    #[inline(always)]
    fn mean_gap(self) -> T::Line<S> {
        T::narrow(self.spread) / (T::narrow(self.rest) + T::one())
    }

    #[inline(always)]
    fn entropy(self) -> T::Line<S> {
        ln_1p(T::narrow(self.rest)) + self.mean_gap()
    }
}

/// Where `beside + ln(1 + rest)` goes, and those two.
type Pending<'a, S, T> = (Cursor<'a, Across<T>>, [<T as Real>::Line<S>; 2]);

#[inline(always)]
fn settle<S: Simd, T: Real>(pending: Option<Pending<S, T>>) {
    if let Some((out, [beside, rest])) = pending {
        out.store(beside + ln_1p(rest));
    }
}

#[inline(always)]
fn sweep<S: Simd, T: Real>(
    simd: S,
    masses: &mut [Masses],
    tiles: &Tiles<Across<T>>,
    shown: Shown,
    exclusive: bool,
    ahead: &mut Lookahead,
) {
    let one = T::Line::splat(simd, T::one());
    for (group, masses) in masses.iter_mut().enumerate() {
        // A logarithm waits for the next step's exponential, so that their long chains run side by side.
        let (mut state, mut pending) = (State::<S, T>::load(simd, masses), None);
        tiles.for_each_step(
            group,
            0,
            #[inline(always)]
            |_, here| {
                ahead.fetch(2);
                let (before, logits) = (state, here.addends.expect("there are logits").load(simd));
                // Usually every logit lies below its lane's largest.
                let is_below = logits.simd_lt(state.max).all_true();
                let below = if is_below { state.max - logits } else { gap(state.max, logits) };
                let (rises, exp) = (below.simd_lt(T::zero()), Exp::falling(below.abs()));

                // This is `Mass::merge`. The weight is that of the new logit, or else of all the earlier ones.
                if !is_below {
                    state.rescale(rises, exp);
                    state.max = rises.select(logits, state.max);
                }
                state.add(exp.lifted(), (shown != Shown::LogSum).then_some(exp.lifted() * exp.gap));

                let Some(out) = here.states else { return };
                let seen = if exclusive { before } else { state };
                match shown {
                    Shown::LogSum | Shown::Entropy => {
                        let beside = if shown == Shown::LogSum { seen.max } else { seen.mean_gap() };
                        settle::<S, T>(pending.replace((out, [beside, T::narrow(seen.rest)])));
                    }
                    Shown::Shares => {
                        let rest = T::narrow(state.rest);
                        let lesser =
                            (rises & rest.simd_lt(one)).select(-rest, rises.select(one, exp.value()));
                        // A masked logit has no share even of NaN.
                        let share =
                            (exp.scale.simd_eq(T::zero()) & !rises).select(lesser, lesser / (rest + one));
                        out.store(share);
                        if let Some(slopes) = here.gradients {
                            slopes.store(
                                share.abs()
                                    * (one - share.abs())
                                    * (exp.gap.copysign(below) - before.mean_gap()),
                            );
                        }
                    }
                }
            },
        );
        settle::<S, T>(pending);
        state.store(masses);
    }
}

/// With no prefix to show, the largest logit of a tile is found first. Then the sums are rescaled only once.
#[inline(always)]
fn reduce<S: Simd, T: Real>(simd: S, masses: &mut [Masses], tiles: &Tiles<Across<T>>, ahead: &mut Lookahead) {
    let (zero, one): (T::Line<S>, T::Line<S>) = (splat(simd, 0.0), splat(simd, 1.0));
    for (group, masses) in masses.iter_mut().enumerate() {
        let logits = tiles.addends.as_ref().expect("there are logits").column([group, 0, tiles.steps], 0);
        let mut state = State::<S, T>::load(simd, masses);
        let mut max = state.max;
        for step in 0..tiles.steps {
            let logits = logits(step).load(simd);
            max = logits.simd_gt(max).select(logits, max);
        }

        // The earlier maximum becomes an ordinary term.
        let rises = max.simd_gt(state.max);
        if rises.any_true() {
            let exp = Exp::falling(gap(max, state.max));
            let weight = rises.select(exp.lifted(), zero);
            state.rescale(rises, exp);
            state.add(weight, Some(weight * rises.select(exp.gap, zero)));
            state.max = max;
        }
        // Where it rose, one tie is the maximum itself.
        let mut ties = rises.select(-one, zero);
        for start in (0..tiles.steps).step_by(SUMMED) {
            let mut sums = Sums { ties, ..Sums::new(simd) };
            for step in start..tiles.steps.min(start + SUMMED) {
                ahead.fetch(2);
                sums.include::<S, true>(max, logits(step).load(simd));
            }
            state.add(sums.weights, Some(sums.spreads));
            ties = sums.ties;
        }
        // Each has the weight 1, lifted.
        state.add(ties * splat::<S, T::Line<S>>(simd, 1.0 / UNLIFT), None);
        state.store(masses);
    }
}
