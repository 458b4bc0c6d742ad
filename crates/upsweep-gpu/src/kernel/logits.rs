//! The monoid of a softmax's statistics, and what is read off them.
//!
//! An element holds the largest logit `m` as its scale, `Σ exp(z - m) - 1` as its shift, and `Σ (m - z) exp(z - m)`
//! as its spread. It is live once it has a logit that is not masked.

use cubecl::prelude::*;

use super::monoid::{Element, Monoid, Registers, is_nonzero};
use super::wide::{Wide, real};
use super::{Bits, Real};

/// Any larger gap leaves no weight either, but would turn that zero into NaN.
const WIDEST_GAP: f32 = 1000.0;

pub struct Mass;

impl Registers for Mass {
    const SCALE: bool = true;
    const SHIFT: bool = true;
    const WIDE: bool = false;
    const SPREAD: bool = true;
    const SLACK: f32 = 1.0;
}

#[cube]
impl Monoid for Mass {
    fn state(value: Real) -> Element {
        let is_masked = Bits::reinterpret(value) == Bits::reinterpret(minus_infinity());
        mass(value, select(value.is_nan(), value, real(0.0)), real(0.0), !is_masked)
    }

    fn times(x: Element, _factor: Real) -> Element {
        x
    }

    fn plus(x: Element, addend: Real) -> Element {
        Mass::then(x, Mass::state(addend))
    }

    fn then(x: Element, y: Element) -> Element {
        let rises = !x.live | (y.live & (y.scale.mantissa > x.scale.mantissa));
        let (high, low) = (Element::select(rises, y, x), Element::select(rises, x, y));
        let gap = select(low.live, gap(high.scale.mantissa, low.scale.mantissa), real(WIDEST_GAP));
        let (weight, total) = ((-gap).exp(), low.shift.mantissa + real(1.0));
        let spread = high.spread + weight * (low.spread + gap * total);
        let both = mass(high.scale.mantissa, high.shift.mantissa + weight * total, spread, high.live);
        Element::select(x.restarts, both.restarting(), both)
    }
}

#[cube]
pub fn mass(max: Real, rest: Real, spread: Real, live: bool) -> Element {
    Element { scale: Wide::plain(max), shift: Wide::plain(rest), spread, live, restarts: false }
}

/// That of `len` logits, with one exponential each and no test of which is larger.
#[cube]
pub fn mass_of(logits: &Array<Real>, #[comptime] len: usize) -> Element {
    let mut top = logits[0];
    #[unroll]
    for index in 0..len {
        top = max(top, logits[index]);
    }
    // The ones are counted apart, since they would round the small weights away.
    let alone = Mass::state(top);
    let (mut ones, mut rest, mut spread) = (real(0.0), alone.shift.mantissa, real(0.0));
    #[unroll]
    for index in 0..len {
        let gap = gap(top, logits[index]);
        let weight = (-gap).exp();
        ones += select(is_nonzero(gap), real(0.0), real(1.0));
        rest += select(is_nonzero(gap), weight, real(0.0));
        spread += gap * weight;
    }
    let live = alone.live | rest.is_nan();
    mass(top, select(live, rest + (ones - real(1.0)), real(0.0)), spread, live)
}

/// Not every shading language has a literal for it.
#[cube]
pub fn minus_infinity() -> Real {
    Real::cast_from(f32::reinterpret(f32::NEG_INFINITY.to_bits().runtime()))
}

/// Equal infinities have none.
#[cube]
fn gap(max: Real, logit: Real) -> Real {
    let gap = select(Bits::reinterpret(max) == Bits::reinterpret(logit), real(0.0), max - logit);
    select(gap > real(WIDEST_GAP), real(WIDEST_GAP), gap)
}

/// A shader's own may add 1 first, and lose a small `x`. The series is that of `2 artanh`.
#[cube]
fn ln_1p(x: Real) -> Real {
    let (ratio, size) = (x / (x + real(2.0)), Real::size());
    let mut series = real(0.0);
    #[unroll]
    for back in 0..comptime![size * 2] {
        series = series * ratio * ratio + real(2.0) / real(comptime![(4 * size - 2 * back - 1) as f32]);
    }
    select(x < real(1.0), series * ratio, (x + real(1.0)).ln())
}

#[cube]
pub fn log_sum(x: Element) -> Real {
    select(x.live, x.scale.mantissa + ln_1p(x.shift.mantissa), minus_infinity())
}

#[cube]
pub fn entropy(x: Element) -> Real {
    ln_1p(x.shift.mantissa) + x.spread / (x.shift.mantissa + real(1.0))
}

/// What `logit`, the latest in `x`, has of its sum, and what the earlier ones have.
#[cube]
pub fn shares(x: Element, logit: Real) -> (Real, Real) {
    let (gap, rest) = (gap(x.scale.mantissa, logit), x.shift.mantissa);
    let own = select(Mass::state(logit).live, (-gap).exp() / (rest + real(1.0)), real(0.0));
    (own, select(gap == real(0.0), rest / (rest + real(1.0)), select(x.live, real(1.0) - own, real(0.0))))
}

/// The gradient of the entropy of `x` in one of its logits.
#[cube]
pub fn slope(x: Element, logit: Real, upstream: Real) -> Real {
    let (gap, total) = (gap(x.scale.mantissa, logit), x.shift.mantissa + real(1.0));
    let slope = (-gap).exp() * (gap - x.spread / total) * (upstream / total);
    select(Mass::state(logit).live & is_nonzero(upstream), slope, real(0.0))
}
