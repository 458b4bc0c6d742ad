//! Both passes of a product, reduced to one form: a state carried along legs.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::Operand;

/// Consecutive steps of a pass. Its operands all have the same length.
#[derive(Clone, Debug)]
pub struct Leg<'a> {
    pub factors: Operand<'a>,
    /// Backward only: the forward state before each factor.
    pub prefixes: Option<Operand<'a>>,
    /// Backward only: the upstream gradient of that same state. `None` is zero.
    pub upstream: Option<Operand<'a>>,
    /// What each step yields: a state, or its factor's gradient.
    pub out: Option<Operand<'a>>,
}

/// One pass: the state starts as `first`, crosses each leg, and is left in `last`.
#[derive(Debug)]
pub struct Sweep<'a> {
    /// `None` is the identity in a forward pass, and zero in a backward one.
    pub first: Option<Operand<'a>>,
    pub legs: SmallVec<[Leg<'a>; 2]>,
    pub last: Option<Operand<'a>>,
    /// Rows of the state.
    pub rows: usize,
}

impl<'a> Sweep<'a> {
    /// The factors of the first leg, which stand for the lanes and type of them all.
    pub fn factors(&self) -> &Operand<'a> {
        &self.legs[0].factors
    }

    pub fn operands(&mut self) -> impl Iterator<Item = &mut Operand<'a>> {
        let legs = self.legs.iter_mut().flat_map(|Leg { factors, prefixes, upstream, out }| {
            [Some(factors), prefixes.as_mut(), upstream.as_mut(), out.as_mut()]
        });
        legs.chain([self.first.as_mut(), self.last.as_mut()]).flatten()
    }

    pub fn steps(&self) -> usize {
        self.legs.iter().map(|leg| leg.factors.steps()).sum()
    }
}

/// `Y[i] = Y[i-1] @ A[i]`, from `Y[-1] = initial`.
#[derive(Clone, Debug)]
pub struct Forward<'a> {
    pub factors: Operand<'a>,
    pub initial: Option<Operand<'a>>,
    /// Where each `Y[i]` goes, or `Y[i-1]` if `exclusive`.
    pub states: Option<Operand<'a>>,
    pub exclusive: bool,
    /// Where the final `Y` goes.
    pub last: Option<Operand<'a>>,
}

impl<'a> Forward<'a> {
    /// Rows of each `Y`.
    pub fn rows(&self) -> usize {
        self.initial.as_ref().unwrap_or(&self.factors).matrix().0
    }

    /// The one of `states` and `last` that a user's call has.
    pub fn out(&mut self) -> &mut Operand<'a> {
        self.states.as_mut().or(self.last.as_mut()).expect("a pass has a result")
    }

    pub fn sweep(&self) -> Sweep<'a> {
        let Self { factors, initial: first, states: out, last, .. } = self.clone();
        let legs = smallvec![Leg { factors, prefixes: None, upstream: None, out }];
        Sweep { first, legs, last, rows: self.rows() }
    }
}

/// The adjoint of [`Forward`]. With `S[i]` the gradient of `Y[i]`, from the far end:
///
/// ```text
/// gradA[i] = Y[i-1]ᴴ @ S[i]
/// S[i-1]   = G[i-1] + S[i] @ A[i]ᴴ
/// ```
#[derive(Clone, Debug)]
pub struct Backward<'a> {
    pub factors: Operand<'a>,
    pub initial: Option<Operand<'a>>,
    /// `Y[i-1]` for the last so many steps, if at hand. It may lack only the first, `initial`.
    pub prefixes: Option<Operand<'a>>,
    /// `G[i-1]` for the last so many steps. It may lack only the first.
    pub upstream: Option<Operand<'a>>,
    /// The gradient of the final `Y`.
    pub terminal: Option<Operand<'a>>,
    pub factors_grad: Operand<'a>,
    pub initial_grad: Option<Operand<'a>>,
}

impl<'a> Backward<'a> {
    /// Rows of each `Y` and `S`.
    pub fn rows(&self) -> usize {
        self.initial.as_ref().unwrap_or(&self.factors).matrix().0
    }

    /// The forward pass that leaves each `Y[i-1]` in `prefixes`.
    pub fn recompute(&self, prefixes: &Operand<'a>) -> Forward<'a> {
        let (factors, initial) = (self.factors.clone(), self.initial.clone());
        Forward { factors, initial, states: Some(prefixes.clone()), exclusive: true, last: None }
    }

    /// The same pass on `range` of one batch axis.
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let narrow = |operand: &Option<Operand<'a>>| operand.as_ref().map(|o| o.narrow(axis, range.clone()));
        Self {
            factors: self.factors.narrow(axis, range.clone()),
            initial: narrow(&self.initial),
            prefixes: narrow(&self.prefixes),
            upstream: narrow(&self.upstream),
            terminal: narrow(&self.terminal),
            factors_grad: self.factors_grad.narrow(axis, range.clone()),
            initial_grad: narrow(&self.initial_grad),
        }
    }

    /// The part of `operand`, which covers the last so many steps, that falls in `steps`.
    pub fn trailing(&self, operand: &Option<Operand<'a>>, steps: &Range<usize>) -> Option<Operand<'a>> {
        let operand = operand.as_ref()?;
        let lacking = self.factors.steps() - operand.steps();
        let range = steps.start.saturating_sub(lacking)..steps.end.saturating_sub(lacking);
        (!range.is_empty()).then(|| operand.during(range))
    }

    /// The first step is apart, since its prefix is `initial`. Without that, its gradient is
    /// simply the adjoint that reaches it.
    pub fn sweep(&self) -> Sweep<'a> {
        let leg = |steps: Range<usize>, prefixes: Option<Operand<'a>>| Leg {
            prefixes: prefixes.map(Operand::reversed),
            upstream: self.trailing(&self.upstream, &steps).map(Operand::reversed),
            factors: self.factors.during(steps.clone()).reversed(),
            out: Some(self.factors_grad.during(steps).reversed()),
        };
        let end = self.factors.steps();
        let (head, rest) = (0..end.min(1), end.min(1)..end);
        let rest = leg(rest.clone(), self.trailing(&self.prefixes, &rest));
        let (legs, last) = match &self.initial {
            Some(_) => (smallvec![rest, leg(head, self.initial.clone())], self.initial_grad.clone()),
            None => (smallvec![rest], (end > 0).then(|| self.factors_grad.during(head))),
        };
        Sweep { first: self.terminal.clone(), legs, last, rows: self.rows() }
    }
}
