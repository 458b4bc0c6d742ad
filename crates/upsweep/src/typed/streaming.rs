//! Entropy, one logit at a time.

use crate::algebra::Mass;
use crate::kernel::DefaultFloatMode;
use crate::kernel::logits::mass_of;

/// The entropy of the softmax of all the logits so far, in constant time and space for each.
///
/// ```
/// use upsweep::StreamingEntropy;
///
/// let mut head: StreamingEntropy = [7.0, f64::NEG_INFINITY].into_iter().collect();
/// assert_eq!(head.value(), 0.0);
/// head.merge(StreamingEntropy::from(&[7.0_f32; 3][..]));
/// assert!((head.value() - 4.0_f64.ln()).abs() < 1e-15);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StreamingEntropy(Mass);

impl StreamingEntropy {
    /// No logits yet.
    pub const fn new() -> Self {
        Self(Mass::EMPTY)
    }

    /// Takes in one logit. One of `-∞` is masked.
    pub fn push(&mut self, logit: f64) {
        self.0 = self.0.merge(Mass::of(logit));
    }

    /// Takes in all the logits of `other`.
    pub fn merge(&mut self, other: Self) {
        self.0 = self.0.merge(other.0);
    }

    /// The entropy in nats, which is zero while all logits are masked.
    pub fn value(&self) -> f64 {
        self.0.entropy()
    }

    /// Its whole state, to be stored: the largest logit `m`, `Σ exp(z - m) - 1` and `Σ (m - z) exp(z - m)`.
    pub const fn to_parts(self) -> [f64; 3] {
        [self.0.max, self.0.rest, self.0.spread]
    }

    /// The inverse of [`Self::to_parts`].
    pub const fn from_parts([max, rest, spread]: [f64; 3]) -> Self {
        Self(Mass { max, rest, spread })
    }
}

impl Default for StreamingEntropy {
    fn default() -> Self {
        Self::new()
    }
}

impl Extend<f64> for StreamingEntropy {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, logits: I) {
        logits.into_iter().for_each(|logit| self.push(logit));
    }
}

impl FromIterator<f64> for StreamingEntropy {
    fn from_iter<I: IntoIterator<Item = f64>>(logits: I) -> Self {
        let mut all = Self::new();
        all.extend(logits);
        all
    }
}

macro_rules! from_slices {
    ($($real:ty),*) => {$(
        impl From<&[$real]> for StreamingEntropy {
            /// With vectors, in the precision of the logits.
            fn from(logits: &[$real]) -> Self {
                let _mode = DefaultFloatMode::enter();
                Self(mass_of(Mass::EMPTY, logits))
            }
        }
    )*};
}

from_slices!(f32, f64);
