//! What a softmax needs to know of some logits.

/// The largest of some logits, and two sums that are relative to it.
///
/// Every term of both is positive, and the largest logit's own 1 is kept out of `rest`. So nothing
/// cancels, even when that one outweighs all the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mass {
    pub max: f64,
    /// `Σ exp(z - max) - 1`
    pub rest: f64,
    /// `Σ (max - z) exp(z - max)`
    pub spread: f64,
}

impl Mass {
    /// No logits, or only masked ones.
    pub const EMPTY: Self = Self::of(f64::NEG_INFINITY);

    pub const fn of(logit: f64) -> Self {
        Self { max: logit, rest: 0.0, spread: 0.0 }
    }

    /// The logits of both. Those at infinity count as equal.
    pub fn merge(self, other: Self) -> Self {
        /// Any larger gap leaves no weight either, but would turn that zero into NaN.
        const WIDEST_GAP: f64 = 1000.0;
        let (high, low) = if other.max > self.max { (other, self) } else { (self, other) };
        let gap = match low.max {
            f64::NEG_INFINITY => WIDEST_GAP,
            max if max == high.max => 0.0,
            max => (high.max - max).clamp(0.0, WIDEST_GAP),
        };
        let (weight, total) = ((-gap).exp(), 1.0 + low.rest);
        Self {
            max: high.max,
            rest: high.rest + weight * total,
            spread: high.spread + weight * (low.spread + gap * total),
        }
    }

    /// That of their softmax, in nats.
    pub fn entropy(self) -> f64 {
        self.rest.ln_1p() + self.mean_gap()
    }

    /// How far a logit that is drawn from their softmax lies below the largest.
    pub fn mean_gap(self) -> f64 {
        self.spread / (1.0 + self.rest)
    }
}
