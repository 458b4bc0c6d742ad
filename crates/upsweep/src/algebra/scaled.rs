//! A float with an exponent of its own, which neither overflows nor underflows.

use std::ops::{Add, Mul};

/// The number `mantissa · 2^exponent`. It rounds exactly as an `f64` of unbounded range would.
///
/// The mantissa's magnitude is in [0.5, 1), or it is zero, infinite or NaN, with exponent 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaled {
    pub mantissa: f64,
    pub exponent: i64,
}

impl Scaled {
    pub const ZERO: Self = Self { mantissa: 0.0, exponent: 0 };
    pub const ONE: Self = Self { mantissa: 0.5, exponent: 1 };

    /// The exponent field of an `f64`, and its value for a magnitude in [0.5, 1).
    pub const FIELD: u64 = 0x7ff << 52;
    pub const BIAS: i64 = 1022;

    /// `value · 2^exponent`.
    #[inline(always)]
    pub fn new(value: f64, exponent: i64) -> Self {
        let (value, exponent) = match value {
            _ if value.is_normal() => (value, exponent),
            _ if value.is_subnormal() => (value * power_of_two(64), exponent - 64),
            _ => return Self { mantissa: value, exponent: 0 },
        };
        let bits = value.to_bits();
        Self {
            mantissa: f64::from_bits(bits & !Self::FIELD | (Self::BIAS as u64) << 52),
            exponent: exponent + ((bits & Self::FIELD) >> 52) as i64 - Self::BIAS,
        }
    }

    /// The nearest `f64`: the first factor is exact, so this rounds once.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        let exponent = self.exponent.clamp(-1100, 1100);
        self.mantissa * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }
}

/// For exponents from -1022 to 1023. At -1023 it gives zero.
#[inline(always)]
pub const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl From<f64> for Scaled {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::new(value, 0)
    }
}

impl Mul for Scaled {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::new(self.mantissa * other.mantissa, self.exponent + other.exponent)
    }
}

impl Add for Scaled {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let leads = other.mantissa == 0.0 || (self.mantissa != 0.0 && self.exponent > other.exponent);
        let (large, small) = if leads { (self, other) } else { (other, self) };
        let shift = (small.exponent - large.exponent).clamp(-100, 0);
        Self::new(large.mantissa + small.mantissa * power_of_two(shift), large.exponent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUES: [f64; 10] =
        [0.0, 1.0, -1.0, 0.3, -7e12, 5e-324, 3e-310, 1e300, f64::INFINITY, f64::NEG_INFINITY];

    #[test]
    fn agrees_with_f64_wherever_that_is_in_range() {
        let same = |got: Scaled, expected: f64| {
            got.to_f64() == expected || (got.mantissa.is_nan() && expected.is_nan())
        };
        for (a, b) in VALUES.iter().flat_map(|&a| VALUES.map(|b| (a, b))) {
            assert!(same(Scaled::from(a) + b.into(), a + b), "{a} + {b}");
            assert!((a * b).is_subnormal() || same(Scaled::from(a) * b.into(), a * b), "{a} * {b}");
        }
    }

    #[test]
    fn comes_back_from_beyond_the_range() {
        let tiny = Scaled::new(3.0, -5000);
        assert_eq!(tiny.to_f64(), 0.0);
        assert_eq!(((tiny + tiny + Scaled::ZERO) * Scaled::new(1.0, 5000)).to_f64(), 6.0);
    }
}
