//! The monoids that numbers are scanned in. An element stands for some consecutive steps of
//! `x = a * x + b`, and a state is the element that ignores its `x`.

use cubecl::prelude::*;

use super::wide::{Wide, real};
use super::{Bits, Real};

/// Which [`Monoid`] a kernel scans in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algebra {
    Product,
    Sum,
    Affine,
    Mass,
}

/// The registers of an element. Those that its monoid has no use for are compiled away.
#[derive(CubeType, CubeTypeMut, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Element {
    pub scale: Wide,
    pub shift: Wide,
    pub spread: Real,
    /// Whether anything has been added yet. Until then no factor touches the shift, not even NaN.
    pub live: bool,
    /// Whether a sequence starts among its steps, so that all before them is ignored.
    pub restarts: bool,
}

impl DerefExpand for ElementExpand {
    type Target = Self;

    /// A copy, which a later assignment leaves alone.
    fn __expand_deref_method(&self, scope: &Scope) -> Self {
        self.clone_unchecked().into_mut(scope)
    }
}

/// Which registers a monoid uses.
pub trait Registers: Send + Sync + 'static {
    const SCALE: bool;
    const SHIFT: bool;
    /// Whether the shift has an exponent.
    const WIDE: bool;
    /// Whether it has a spread, and its scale is a plain number.
    const SPREAD: bool = false;
    /// Regrouped addends are multiplied by this. Their sum may be the difference of two states, and so
    /// twice the largest number.
    const SLACK: f32 = if Self::SHIFT && !Self::WIDE { 0.25 } else { 1.0 };
}

#[cube]
pub trait Monoid: Registers {
    /// The state that holds `value`.
    fn state(value: Real) -> Element;
    /// `x`, and then a multiplication.
    fn times(x: Element, factor: Real) -> Element;
    /// `x`, and then an addition.
    fn plus(x: Element, addend: Real) -> Element;
    /// `x`, and then `y`, in which no sequence starts.
    fn then(x: Element, y: Element) -> Element;
}

#[cube]
impl Element {
    /// No steps at all. As an adjoint state, one that no gradient has reached.
    pub fn identity() -> Element {
        let (scale, shift) = (Wide::plain(real(1.0)), Wide::plain(real(0.0)));
        Element { scale, shift, spread: real(0.0), live: false, restarts: false }
    }

    pub fn select(condition: bool, then: Element, otherwise: Element) -> Element {
        Element {
            scale: Wide::select(condition, then.scale, otherwise.scale),
            shift: Wide::select(condition, then.shift, otherwise.shift),
            spread: select(condition, then.spread, otherwise.spread),
            live: select(condition, then.live, otherwise.live),
            restarts: select(condition, then.restarts, otherwise.restarts),
        }
    }

    pub fn restarting(self) -> Element {
        Element { scale: self.scale, shift: self.shift, spread: self.spread, live: self.live, restarts: true }
    }

    fn with(self, scale: Wide, shift: Wide, live: bool) -> Element {
        Element { scale, shift, spread: self.spread, live, restarts: self.restarts }
    }

    /// The same state, with its shift multiplied by a power of two.
    pub fn magnified(self, #[comptime] by: f32) -> Element {
        self.with(self.scale, self.shift.times(Wide::plain(real(by))), self.live)
    }

    /// `moved` in place of the shift, if that is live.
    fn moving(self, moved: Wide) -> Wide {
        Wide::select(self.live, moved, self.shift)
    }
}

#[cube]
pub fn normal<M: Monoid>(x: Element) -> Element {
    let shift = if comptime![M::WIDE] { x.shift.normal() } else { x.shift };
    x.with(if comptime![M::SPREAD] { x.scale } else { x.scale.normal() }, shift, x.live)
}

/// The monoid's product, not yet normal. If `ragged`, nothing crosses the start of a sequence.
#[cube]
pub fn combine<M: Monoid>(x: Element, y: Element, #[comptime] ragged: bool) -> Element {
    let both = M::then(x, y);
    if ragged { Element::select(y.restarts, y, both) } else { both }
}

/// The number that a state holds.
#[cube]
pub fn value<M: Monoid>(x: Element) -> Wide {
    if comptime![M::SHIFT] { x.shift } else { x.scale }
}

/// A number of this monoid, as a `Real`.
#[cube]
pub fn round<M: Monoid>(number: Wide) -> Real {
    if comptime![M::SHIFT && !M::WIDE] { number.mantissa } else { number.round() }
}

/// `x = a * x`, whatever the range of `x`.
pub struct Product;

impl Registers for Product {
    const SCALE: bool = true;
    const SHIFT: bool = false;
    const WIDE: bool = false;
}

#[cube]
impl Monoid for Product {
    fn state(value: Real) -> Element {
        Product::times(Element::identity(), value)
    }

    fn times(x: Element, factor: Real) -> Element {
        x.with(x.scale.times(Wide::new(factor)), x.shift, x.live)
    }

    fn plus(x: Element, _addend: Real) -> Element {
        x
    }

    fn then(x: Element, y: Element) -> Element {
        x.with(x.scale.times(y.scale), x.shift, x.live)
    }
}

/// `x = x + b`
pub struct Sum;

impl Registers for Sum {
    const SCALE: bool = false;
    const SHIFT: bool = true;
    const WIDE: bool = false;
}

#[cube]
impl Monoid for Sum {
    fn state(value: Real) -> Element {
        let x = Element::identity();
        x.with(x.scale, Wide::plain(value), true)
    }

    fn times(x: Element, _factor: Real) -> Element {
        x
    }

    fn plus(x: Element, addend: Real) -> Element {
        x.with(x.scale, Wide::plain(x.shift.mantissa + addend), true)
    }

    fn then(x: Element, y: Element) -> Element {
        Sum::plus(x, y.shift.mantissa)
    }
}

/// `x = a * x + b`. The state is a plain number, but composed factors may have any range.
pub struct Affine;

impl Registers for Affine {
    const SCALE: bool = true;
    const SHIFT: bool = true;
    const WIDE: bool = false;
}

#[cube]
impl Monoid for Affine {
    fn state(value: Real) -> Element {
        Sum::state(value)
    }

    fn times(x: Element, factor: Real) -> Element {
        let shift = x.moving(Wide::plain(x.shift.mantissa * factor));
        x.with(x.scale.times(Wide::new(factor)), shift, x.live)
    }

    fn plus(x: Element, addend: Real) -> Element {
        x.with(x.scale, Wide::plain(x.shift.mantissa + addend), x.live | is_nonzero(addend))
    }

    fn then(x: Element, y: Element) -> Element {
        let moved = x.moving(Wide::plain(Wide::new(x.shift.mantissa).times(y.scale).round()));
        x.with(x.scale.times(y.scale), Wide::plain(moved.mantissa + y.shift.mantissa), x.live | y.live)
    }
}

/// The same, whatever the range of `x`. It is the adjoint of a [`Product`].
pub struct WideAffine;

impl Registers for WideAffine {
    const SCALE: bool = true;
    const SHIFT: bool = true;
    const WIDE: bool = true;
}

#[cube]
impl Monoid for WideAffine {
    fn state(value: Real) -> Element {
        let x = Element::identity();
        x.with(x.scale, Wide::new(value), true)
    }

    fn times(x: Element, factor: Real) -> Element {
        let factor = Wide::new(factor);
        x.with(x.scale.times(factor), x.moving(x.shift.times(factor)), x.live)
    }

    fn plus(x: Element, addend: Real) -> Element {
        x.with(x.scale, x.shift.plus(Wide::new(addend)), x.live | is_nonzero(addend))
    }

    fn then(x: Element, y: Element) -> Element {
        x.with(x.scale.times(y.scale), x.moving(x.shift.times(y.scale)).plus(y.shift), x.live | y.live)
    }
}

/// On the bits, since a shader compiler may assume that nothing is NaN.
#[cube]
pub fn is_nonzero(value: Real) -> bool {
    Bits::reinterpret(value) << Bits::cast_from(1u32) != Bits::cast_from(0u32)
}
