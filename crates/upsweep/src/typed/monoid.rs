//! Scans of a user's own operator.

use crate::algebra::{Adjoint, Monoid};
use crate::error::{Error, Result};
use crate::layout::{Route, Schedule};
use crate::schedule::slices;

/// Every prefix of a [`Monoid`]: `y[i] = y[i-1] ⊕ x[i]`. With [`Adjoint`] it is differentiable.
///
/// ```
/// use upsweep::{Monoid, Schedule, associative_scan};
///
/// struct Join;
///
/// impl Monoid for Join {
///     type Element = String;
///     fn identity(&self) -> String { String::new() }
///     fn combine(&self, earlier: &String, later: &String) -> String { format!("{earlier}{later}") }
/// }
///
/// let words = ["up", "swe", "ep"].map(String::from);
/// assert_eq!(associative_scan(Join).schedule(Schedule::Blelloch).apply(&words), ["up", "upswe", "upsweep"]);
/// assert_eq!(associative_scan(Join).reverse(true).exclusive(true).apply(&words), ["epswe", "ep", ""]);
/// ```
pub fn associative_scan<M: Monoid>(monoid: M) -> AssociativeScan<M> {
    AssociativeScan {
        monoid,
        schedule: Schedule::Auto,
        route: Route::Recurrence,
        reverse: false,
        exclusive: false,
    }
}

/// A scan of the monoid `M`, with its options. A panic in the monoid reaches the caller.
#[derive(Clone, Debug)]
#[must_use = "a scan does nothing until it is applied"]
pub struct AssociativeScan<M> {
    monoid: M,
    schedule: Schedule,
    route: Route,
    reverse: bool,
    exclusive: bool,
}

impl<M: Monoid> AssociativeScan<M> {
    /// The order in which elements are combined.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// How a tree schedule is differentiated.
    pub fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// Whether to scan from the far end, which is then the earlier one. The result stays in index order.
    pub fn reverse(self, reverse: bool) -> Self {
        Self { reverse, ..self }
    }

    /// Whether each position holds the prefix before its element, the first being the identity.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// The result, in a new vector.
    pub fn apply(&self, input: &[M::Element]) -> Vec<M::Element> {
        let mut prefixes = input.to_vec();
        self.apply_in_place(&mut prefixes);
        prefixes
    }

    /// Replaces the input by the result. Only the tree schedules take workspace in proportion to it.
    pub fn apply_in_place(&self, data: &mut [M::Element]) {
        self.orient(data);
        let shown = self.shown(data.len());
        slices::scan(self.schedule, &mut data[..shown], self.monoid.cost(), |a, b| self.monoid.combine(a, b));
        if shown < data.len() {
            data[shown] = self.monoid.identity();
            data.rotate_right(1);
        }
        self.orient(data);
    }

    /// The gradient of each element, for the upstream gradient `grad` of each prefix.
    pub fn backward(&self, grad: &[M::Gradient], input: &[M::Element]) -> Result<Vec<M::Gradient>>
    where
        M: Adjoint,
    {
        if grad.len() != input.len() {
            return Err(Error::Shape {
                argument: "grad",
                shape: vec![grad.len()],
                expected: vec![input.len()],
            });
        }
        let (mut gradients, mut elements, shown) = (grad.to_vec(), input.to_vec(), self.shown(input.len()));
        self.orient(&mut gradients);
        self.orient(&mut elements);
        if shown < gradients.len() {
            gradients.rotate_left(1);
            gradients[shown] = self.monoid.zero();
        }
        slices::pull_back(
            &self.monoid,
            (self.schedule, self.route),
            &elements[..shown],
            &mut gradients[..shown],
        );
        self.orient(&mut gradients);
        Ok(gradients)
    }

    /// How many of so many elements reach the result.
    fn shown(&self, len: usize) -> usize {
        len.saturating_sub(self.exclusive.into())
    }

    fn orient<T>(&self, items: &mut [T]) {
        if self.reverse {
            items.reverse();
        }
    }
}
