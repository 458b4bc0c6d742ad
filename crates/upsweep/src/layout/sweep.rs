//! Both passes of every operation, reduced to one form: a state carried along legs.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::Operand;
use crate::algebra::DType;

/// Consecutive steps of a pass, each of which multiplies the state and adds to it.
/// Its operands all have the same length.
#[derive(Clone, Debug, Default)]
pub struct Leg<'a> {
    /// `None` is the identity.
    pub factors: Option<Operand<'a>>,
    /// `None` is zero. Going backward, these are upstream gradients.
    pub addends: Option<Operand<'a>>,
    /// The forward state before each step. Going forward, it is read only where a sequence starts.
    pub prefixes: Option<Operand<'a>>,
    /// Where the state at each step goes. Going backward, that is the gradient of its addend.
    pub states: Option<Operand<'a>>,
    /// Backward only: where the gradient of each factor goes.
    pub gradients: Option<Operand<'a>>,
    /// See [`Role::Keep`](super::Role::Keep).
    pub keep: Option<Operand<'a>>,
    /// Where the exponent of each state goes, if `states` takes mantissas, and the type that those are rounded to.
    pub exponents: Option<(Operand<'a>, DType)>,
}

impl<'a> Leg<'a> {
    /// All but `keep` and `exponents`.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = &Operand<'a>> + Clone {
        [&self.factors, &self.addends, &self.states, &self.gradients, &self.prefixes].into_iter().flatten()
    }

    pub fn steps(&self) -> usize {
        self.operands().next().map_or(0, Operand::steps)
    }
}

/// What a pass does at each step, beyond what its operands say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Course {
    /// Factors are conjugated and transposed, and a state of zero adds nothing, even against NaN.
    pub backward: bool,
    /// The forward pass shows the state before each step.
    pub exclusive: bool,
    /// A sequence of the forward pass starts from zero, and not from the identity.
    pub affine: bool,
}

impl Course {
    /// Whether `states` are those before each step of this pass.
    pub fn shows_before(self) -> bool {
        self.backward || self.exclusive
    }

    /// Whether this pass starts from the identity unless it is given a state, and not from zero.
    pub fn multiplies_out(self) -> bool {
        !self.backward && !self.affine
    }
}

/// One pass: the state starts as `first`, crosses each leg, and is left in `last`.
#[derive(Clone, Debug)]
pub struct Sweep<'a> {
    pub course: Course,
    pub first: Option<Operand<'a>>,
    pub legs: SmallVec<[Leg<'a>; 2]>,
    pub last: Option<Operand<'a>>,
    /// Rows of the state.
    pub rows: usize,
}

impl<'a> Sweep<'a> {
    /// A pass over numbers, for an algebra that knows its own course.
    pub fn of_numbers(first: Option<Operand<'a>>, legs: &[Leg<'a>], last: Option<Operand<'a>>) -> Self {
        Self { course: Course::default(), first, legs: legs.into(), last, rows: 1 }
    }

    /// An operand of the first leg that stands for the lanes, columns, type and memory order of all.
    pub fn lead(&self) -> &Operand<'a> {
        Operand::lead(self.legs[0].operands())
    }

    /// Rows, columns and parts of the state.
    pub fn state(&self) -> [usize; 3] {
        let lead = self.lead();
        [self.rows, lead.matrix().1, lead.dtype().parts()]
    }

    pub fn operands(&mut self) -> impl Iterator<Item = &mut Operand<'a>> {
        let legs =
            self.legs.iter_mut().flat_map(|Leg { factors, addends, prefixes, states, gradients, .. }| {
                [factors, addends, prefixes, states, gradients]
            });
        legs.chain([&mut self.first, &mut self.last]).flatten()
    }

    /// The same pass on `range` of one batch axis.
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let (mut sweep, narrow) =
            (self.clone(), |operand: &mut Operand| *operand = operand.narrow(axis, range.clone()));
        sweep.operands().for_each(narrow);
        sweep.legs.iter_mut().flat_map(|leg| &mut leg.keep).for_each(narrow);
        sweep
    }

    /// Makes the numbers along a batch axis the columns of one row.
    pub fn fold_into_columns(&mut self, axis: usize) {
        self.operands().for_each(|operand| operand.cols = operand.axes.remove(axis));
        self.legs.iter_mut().flat_map(|leg| &mut leg.keep).for_each(|keep| *keep = keep.without(axis));
    }

    pub fn steps(&self) -> usize {
        self.legs.iter().map(Leg::steps).sum()
    }

    /// Whether it runs through several sequences.
    pub fn restarts(&self) -> bool {
        self.legs[0].keep.is_some()
    }
}

fn during<'a>(operand: &Option<Operand<'a>>, steps: &Range<usize>) -> Option<Operand<'a>> {
    operand.as_ref().map(|operand| operand.during(steps.clone()))
}

/// `X[i] = X[i-1] @ A[i] + B[i]`, from `X[-1] = initial`. It has factors, addends or both.
#[derive(Clone, Debug)]
pub struct Forward<'a> {
    pub factors: Option<Operand<'a>>,
    pub addends: Option<Operand<'a>>,
    pub initial: Option<Operand<'a>>,
    pub keep: Option<Operand<'a>>,
    pub seeds: Option<Operand<'a>>,
    /// Where each `X[i]` goes, or `X[i-1]` if `exclusive`.
    pub states: Option<Operand<'a>>,
    pub exclusive: bool,
    /// Where the final `X` goes.
    pub last: Option<Operand<'a>>,
}

impl<'a> Forward<'a> {
    pub fn lead(&self) -> &Operand<'a> {
        Operand::lead([&self.factors, &self.addends, &self.states].into_iter().flatten())
    }

    pub fn steps(&self) -> usize {
        self.lead().steps()
    }

    /// Rows of each `X`.
    pub fn rows(&self) -> usize {
        self.initial.as_ref().or(self.addends.as_ref()).unwrap_or(self.lead()).matrix().0
    }

    /// The inputs of some steps, which start from `initial`.
    pub fn piece(&self, steps: Range<usize>, initial: Option<Operand<'a>>) -> Self {
        let [factors, addends, keep, seeds] =
            [&self.factors, &self.addends, &self.keep, &self.seeds].map(|o| during(o, &steps));
        Self { factors, addends, initial, keep, seeds, states: None, exclusive: self.exclusive, last: None }
    }

    pub fn sweep(&self) -> Sweep<'a> {
        let Self { factors, addends, initial: first, keep, seeds: prefixes, states, last, .. } = self.clone();
        let legs = smallvec![Leg { factors, addends, prefixes, states, keep, ..Leg::default() }];
        Sweep { course: self.course(false), first, legs, last, rows: self.rows() }
    }

    fn course(&self, backward: bool) -> Course {
        Course { backward, exclusive: self.exclusive, affine: self.addends.is_some() }
    }
}

/// The adjoint of [`Forward`]. With `S[i]` the gradient of `X[i]`, from the far end:
///
/// ```text
/// gradA[i] = X[i-1]ᴴ @ S[i]
/// gradB[i] = S[i]
/// S[i-1]   = G[i-1] + S[i] @ A[i]ᴴ
/// ```
#[derive(Clone, Debug)]
pub struct Backward<'a> {
    /// The inputs.
    pub forward: Forward<'a>,
    /// `X[i-1]` for the last so many steps, if at hand. It may lack only the first, `initial`.
    pub prefixes: Option<Operand<'a>>,
    /// `G[i-1]` for the last so many steps. It may lack only the first.
    pub upstream: Option<Operand<'a>>,
    /// The gradient of the final `X`.
    pub terminal: Option<Operand<'a>>,
    pub factors_grad: Option<Operand<'a>>,
    pub addends_grad: Option<Operand<'a>>,
    pub initial_grad: Option<Operand<'a>>,
}

impl<'a> Backward<'a> {
    /// An operand with the lanes, columns, type and memory order of all, though maybe not their steps.
    pub fn lead(&self) -> &Operand<'a> {
        let Forward { factors, addends, .. } = &self.forward;
        Operand::lead([factors, addends, &self.prefixes, &self.upstream].into_iter().flatten())
    }

    /// Whether it needs prefixes that are not at hand.
    pub fn lacks_prefixes(&self) -> bool {
        self.factors_grad.is_some() && self.prefixes.is_none() && self.forward.steps() > 1
    }

    /// The forward pass that leaves each `X[i-1]` in `prefixes`.
    pub fn recompute(&self, prefixes: &Operand<'a>) -> Forward<'a> {
        Forward { states: Some(prefixes.clone()), exclusive: true, ..self.forward.clone() }
    }

    /// The same pass on `range` of one batch axis.
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Self {
        let mut pass = self.clone();
        let Self { forward, prefixes, upstream, terminal, factors_grad, addends_grad, initial_grad } =
            &mut pass;
        let inputs = [
            &mut forward.factors,
            &mut forward.addends,
            &mut forward.initial,
            &mut forward.keep,
            &mut forward.seeds,
        ];
        let others = [prefixes, upstream, terminal, factors_grad, addends_grad, initial_grad];
        for operand in inputs.into_iter().chain(others).flatten() {
            *operand = operand.narrow(axis, range.clone());
        }
        pass
    }

    /// The same pass on some steps, which start from `initial`. It is the `index`th such piece, and
    /// they hand the adjoint on through two steps of `adjoints` in turn.
    pub fn piece(
        &self,
        steps: Range<usize>,
        initial: Option<Operand<'a>>,
        (adjoints, index): (&Operand<'a>, usize),
    ) -> Self {
        let between = |index: usize| Some(adjoints.during(index % 2..index % 2 + 1));
        let terminal = if steps.end == self.forward.steps() { self.terminal.clone() } else { between(index) };
        let initial_grad = index.checked_sub(1).map_or(self.initial_grad.clone(), between);
        Self {
            prefixes: self.trailing(&self.prefixes, &steps),
            upstream: self.trailing(&self.upstream, &steps),
            factors_grad: during(&self.factors_grad, &steps),
            addends_grad: during(&self.addends_grad, &steps),
            forward: self.forward.piece(steps, initial),
            terminal,
            initial_grad,
        }
    }

    /// The same for a pass whose prefixes are at hand, so that each piece starts from one of them.
    pub fn onward(&self, steps: Range<usize>, (adjoints, index): (&Operand<'a>, usize)) -> Self {
        let prefixes = self.trailing(&self.prefixes, &(steps.start..self.forward.steps()));
        let initial =
            if index == 0 { self.forward.initial.clone() } else { prefixes.map(|all| all.during(0..1)) };
        self.piece(steps, initial, (adjoints, index))
    }

    /// The part of `operand`, which covers the last so many steps, that falls in `steps`.
    pub fn trailing(&self, operand: &Option<Operand<'a>>, steps: &Range<usize>) -> Option<Operand<'a>> {
        let operand = operand.as_ref()?;
        let lacking = self.forward.steps() - operand.steps();
        let range = steps.start.saturating_sub(lacking)..steps.end.saturating_sub(lacking);
        (!range.is_empty()).then(|| operand.during(range))
    }

    /// The first step is apart, since its prefix is `initial`. If that is the identity, its gradient
    /// is simply the adjoint that reaches it.
    pub fn sweep(&self) -> Sweep<'a> {
        let Forward { factors, addends, initial, keep, .. } = &self.forward;
        let leg = |steps: Range<usize>, prefixes: Option<Operand<'a>>| {
            let [factors, states, gradients, keep] = [factors, &self.addends_grad, &self.factors_grad, keep]
                .map(|o| during(o, &steps).map(Operand::reversed));
            let prefixes = prefixes.filter(|_| gradients.is_some()).map(Operand::reversed);
            let addends = self.trailing(&self.upstream, &steps).map(Operand::reversed);
            // A sum's first step may have no operand at all, yet its length must be known.
            let unknown = factors.is_none() && states.is_none() && addends.is_none();
            let zeros = self.forward.addends.as_ref().filter(|_| unknown).map(|b| b.during(steps).zeros());
            Leg { factors, addends: addends.or(zeros), prefixes, states, gradients, keep, exponents: None }
        };
        let end = self.forward.steps();
        let (head, rest) = (0..end.min(1), end.min(1)..end);
        let rest = leg(rest.clone(), self.trailing(&self.prefixes, &rest));
        let start = initial.clone().or_else(|| during(addends, &head).map(Operand::zeros));
        let (legs, last) = match start {
            Some(_) => (smallvec![rest, leg(head, start)], self.initial_grad.clone()),
            None => (smallvec![rest], during(&self.factors_grad, &head).filter(|_| end > 0)),
        };
        let (course, rows) = (self.forward.course(true), self.forward.rows());
        Sweep { course, first: self.terminal.clone(), legs, last, rows }
    }
}
