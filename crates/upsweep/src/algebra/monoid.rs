//! What a scan needs to know of an operator.

/// An associative operator with an identity. It need not commute.
///
/// See [`associative_scan`](crate::associative_scan) for an example.
pub trait Monoid: Sync {
    /// What is combined.
    type Element: Clone + Send + Sync;

    /// The element that changes nothing. Only an exclusive scan asks for it.
    fn identity(&self) -> Self::Element;

    /// `earlier ⊕ later`, in the order of the scan.
    fn combine(&self, earlier: &Self::Element, later: &Self::Element) -> Self::Element;

    /// About how many nanoseconds a combine takes. It decides how many threads a scan uses, and
    /// never changes a result.
    fn cost(&self) -> usize {
        10
    }
}

/// The adjoint of one combine, which makes every scan of a [`Monoid`] differentiable.
///
/// Both rules take the gradient of `earlier ⊕ later`, and are linear in it.
pub trait Adjoint: Monoid {
    /// The gradient of one element.
    type Gradient: Clone + Send + Sync;

    /// The gradient of `earlier`. For `earlier @ later` it is `grad @ laterᴴ`.
    fn pull_earlier(
        &self,
        earlier: &Self::Element,
        later: &Self::Element,
        grad: &Self::Gradient,
    ) -> Self::Gradient;

    /// The gradient of `later`. For `earlier @ later` it is `earlierᴴ @ grad`.
    fn pull_later(
        &self,
        earlier: &Self::Element,
        later: &Self::Element,
        grad: &Self::Gradient,
    ) -> Self::Gradient;

    /// The sum of two gradients of one element.
    fn add(&self, a: &Self::Gradient, b: &Self::Gradient) -> Self::Gradient;

    /// The gradient of an element that nothing depends on.
    fn zero(&self) -> Self::Gradient;
}
