//! A float with an exponent of its own, so that a regrouped product cannot leave the range.

use cubecl::prelude::*;

use super::{Bits, Real};

/// Exponents stop here, so that the sum of two fits.
const FARTHEST: i32 = 1 << 29;
/// The exponent that a zero counts as having, when it is added. The sum of two still fits.
const LOWEST: i32 = -FARTHEST * 2;

/// The number `mantissa · 2^exponent`.
///
/// A normal one has a mantissa that is at least 1 and under 4 in magnitude, or else zero, infinite or NaN.
/// Arithmetic does not restore that, so [`Self::normal`] must follow every few dozen operations.
#[derive(CubeType, CubeTypeMut, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Wide {
    pub mantissa: Real,
    pub exponent: i32,
}

#[cube]
pub fn real(#[comptime] value: f32) -> Real {
    Real::cast_from(value)
}

/// The bits of `Real` that lie below its exponent.
#[cube]
fn fraction_bits() -> comptime_type!(u32) {
    let size = Real::size();
    comptime![if size == 8 { f64::MANTISSA_DIGITS - 1 } else { f32::MANTISSA_DIGITS - 1 }]
}

#[cube]
fn bias() -> comptime_type!(i32) {
    let size = Real::size();
    comptime![if size == 8 { f64::MAX_EXP - 1 } else { f32::MAX_EXP - 1 }]
}

/// For an exponent that a normal `Real` can have.
#[cube]
fn power_of_two(exponent: i32) -> Real {
    Real::reinterpret(Bits::cast_from(u32::cast_from(exponent + bias())) << Bits::cast_from(fraction_bits()))
}

/// The exponent field without its bias, but no larger than one whose negation is normal.
#[cube]
fn exponent_of(value: Real) -> i32 {
    let bias = bias();
    let field = i32::cast_from(Bits::reinterpret(value) >> Bits::cast_from(fraction_bits()));
    min(field & comptime![2 * bias + 1], comptime![2 * bias - 1]) - bias
}

#[cube]
impl Wide {
    /// `value` as it is, not normal.
    pub fn plain(value: Real) -> Wide {
        Wide { mantissa: value, exponent: 0 }
    }

    pub fn new(value: Real) -> Wide {
        let bias = bias();
        let is_subnormal = Real::abs(value) < power_of_two(comptime![1 - bias].runtime());
        let lifted = value * select(is_subnormal, real(comptime![2f32.powi(64)]), real(1.0));
        let exponent = exponent_of(lifted);
        Wide {
            mantissa: lifted * power_of_two(-exponent),
            exponent: exponent - select(is_subnormal, 64i32, 0i32),
        }
    }

    pub fn normal(self) -> Wide {
        let exponent = exponent_of(self.mantissa);
        Wide {
            mantissa: self.mantissa * power_of_two(-exponent),
            exponent: clamp(self.exponent + exponent, -FARTHEST, FARTHEST),
        }
    }

    /// The nearest `Real`. The first factor is exact, so this rounds once.
    pub fn round(self) -> Real {
        let bias = bias();
        let exponent = clamp(self.exponent, comptime![2 - 2 * bias], comptime![2 * bias]);
        let half = exponent >> 1;
        self.mantissa * power_of_two(half) * power_of_two(exponent - half)
    }

    pub fn times(self, other: Wide) -> Wide {
        Wide { mantissa: self.mantissa * other.mantissa, exponent: self.exponent + other.exponent }
    }

    pub fn plus(self, other: Wide) -> Wide {
        self.ranked().at(max(self.rank(), other.rank())).plus_lesser(other.ranked())
    }

    /// The sum with one whose exponent is no larger.
    pub fn plus_lesser(self, other: Wide) -> Wide {
        Wide { mantissa: self.mantissa + other.at(self.exponent).mantissa, exponent: self.exponent }
    }

    /// The same number, with the lowest exponent if it is zero.
    pub fn ranked(self) -> Wide {
        Wide { mantissa: self.mantissa, exponent: self.rank() }
    }

    /// Whether a normal one is finite and not zero.
    pub fn is_ordinary(self) -> bool {
        exponent_of(self.mantissa) == 0
    }

    /// Of two normal ones, that of the larger magnitude, or one that is not finite.
    pub fn larger(self, other: Wide) -> Wide {
        let (own, others) = (Real::abs(self.mantissa), Real::abs(other.mantissa));
        let exceeds = (other.rank() > self.rank()) | ((other.rank() == self.rank()) & (others > own));
        let takes = (exponent_of(self.mantissa) <= 0) & (exceeds | (exponent_of(other.mantissa) > 0));
        Wide::select(takes, other, self)
    }

    pub fn rank(self) -> i32 {
        select(self.mantissa == real(0.0), LOWEST, self.exponent)
    }

    /// With an exponent that is no smaller. The scale never reaches zero, which would turn an infinity into NaN.
    pub fn at(self, exponent: i32) -> Wide {
        let bias = bias();
        let scale = power_of_two(max(self.exponent, exponent + comptime![1 - bias]) - exponent);
        Wide { mantissa: self.mantissa * scale, exponent }
    }

    pub fn select(condition: bool, then: Wide, otherwise: Wide) -> Wide {
        Wide {
            mantissa: select(condition, then.mantissa, otherwise.mantissa),
            exponent: select(condition, then.exponent, otherwise.exponent),
        }
    }
}
