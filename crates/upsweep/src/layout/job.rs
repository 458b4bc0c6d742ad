//! The operands of a call, whole, so that they can be cut and moved without knowing their meaning.

use std::ops::{Index, IndexMut, Range};

use smallvec::SmallVec;

use super::{Axis, Backward, Forward, Operand, Sequences, TIME};

/// What an operand is to its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `A`
    Factors,
    /// `B`
    Addends,
    /// Written going forward. Going backward it is read, if it is there.
    Output,
    /// The gradient of `A`.
    FactorsGrad,
    /// The gradient of `B`.
    AddendsGrad,
    /// The upstream gradient, which makes a job a backward one.
    Grad,
    /// The state before the first step of each sequence.
    Initial,
    /// The gradient of that.
    InitialGrad,
    /// Zero at each step that starts a sequence, and one at the others. It is the same for all lanes.
    Keep,
    /// With that, the state before each step that starts a sequence. Elsewhere it holds anything.
    Seeds,
    /// The power of two that goes with each state of a scaled output.
    Exponents,
}

impl Role {
    /// How many there are.
    pub const COUNT: usize = 11;
}

const ROLES: [Role; Role::COUNT] = {
    use Role::*;
    [Factors, Addends, Output, FactorsGrad, AddendsGrad, Grad, Initial, InitialGrad, Keep, Seeds, Exponents]
};

/// Either pass of `X[i] = X[i-1] @ A[i] + B[i]`. Its operands have the same batch axes.
#[derive(Clone, Debug)]
pub struct Job<'a> {
    operands: [Option<Operand<'a>>; Role::COUNT],
    /// Whether the output is the last state alone.
    pub reduces: bool,
    pub exclusive: bool,
}

impl<'a> Index<Role> for Job<'a> {
    type Output = Option<Operand<'a>>;

    fn index(&self, role: Role) -> &Self::Output {
        &self.operands[role as usize]
    }
}

impl IndexMut<Role> for Job<'_> {
    fn index_mut(&mut self, role: Role) -> &mut Self::Output {
        &mut self.operands[role as usize]
    }
}

impl<'a> Job<'a> {
    pub fn new(reduces: bool, exclusive: bool) -> Self {
        Self { operands: Default::default(), reduces, exclusive }
    }

    pub fn operands(&self) -> impl Iterator<Item = (Role, &Operand<'a>)> {
        ROLES.into_iter().filter_map(|role| Some((role, self[role].as_ref()?)))
    }

    /// The same job on other operands.
    pub fn map<'b>(&self, mut change: impl FnMut(Role, &Operand<'a>) -> Operand<'b>) -> Job<'b> {
        let mut job = Job::new(self.reduces, self.exclusive);
        self.operands().for_each(|(role, operand)| job[role] = Some(change(role, operand)));
        job
    }

    /// Whether an operand has an entry for each step, and not one for each sequence.
    pub fn has_steps(&self, role: Role) -> bool {
        match role {
            Role::Initial | Role::InitialGrad => false,
            Role::Output | Role::Grad | Role::Exponents => !self.reduces,
            _ => true,
        }
    }

    pub fn writes(&self, role: Role) -> bool {
        matches!(role, Role::FactorsGrad | Role::AddendsGrad | Role::InitialGrad)
            || (matches!(role, Role::Output | Role::Exponents) && self[Role::Grad].is_none())
    }

    /// The operand that stands for the steps, lanes and memory order of all.
    pub fn lead(&self) -> &Operand<'a> {
        Operand::lead(self.operands().filter(|&(role, _)| self.has_steps(role)).map(|(_, operand)| operand))
    }

    /// Rows and columns of a state.
    pub fn state(&self) -> (usize, usize) {
        let mut states = [Role::Initial, Role::Addends, Role::Factors].into_iter();
        states.find_map(|role| self[role].as_ref()).expect("a job has an input").matrix()
    }

    /// Some consecutive sequences.
    pub fn narrow(&self, sequences: Sequences, indices: Range<usize>) -> Self {
        let steps = sequences.steps(indices.clone());
        self.map(|role, operand| operand.during(if self.has_steps(role) { &steps } else { &indices }.clone()))
    }

    /// Makes `count` sequences of `len` steps the lanes of a new batch axis.
    pub fn unpack(&mut self, count: usize, len: usize) {
        *self = self.map(|role, operand| {
            let (mut operand, len) = (operand.clone(), if self.has_steps(role) { len } else { 1 });
            operand.axes[TIME].len = len;
            let mut lanes = Axis::new(count, operand.axes[TIME].stride * len as isize);
            // Lanes keep the caller's order, whichever way time runs.
            operand.data = operand.data.wrapping_offset(if self.lead().axes[TIME].stride < 0 {
                lanes.flip()
            } else {
                0
            });
            operand.axes.insert(TIME + 1, lanes);
            operand
        });
        self.merge_batch_axes();
    }

    /// The same job with the lanes of one batch axis as sequences of one lane, if they lie end to end.
    pub fn end_to_end(&self) -> Option<(Self, Sequences<'static>)> {
        let lead = self.lead().axes();
        let (len, falls) = (lead[TIME].len, lead[TIME].stride < 0);
        let joins = |&axis: &usize| {
            self.operands().all(|(role, operand)| {
                let stride = if falls { -operand.axes[TIME].stride } else { operand.axes[TIME].stride };
                self.has_steps(role) && operand.axes[axis].continues(Axis::new(len, stride))
            })
        };
        let axis = (TIME + 1..lead.len()).find(joins).filter(|_| len > 0)?;
        let joined = self.map(|_, operand| {
            let mut operand = operand.clone();
            let mut lanes = operand.axes.remove(axis);
            operand.data = operand.data.wrapping_offset(if falls { lanes.flip() } else { 0 });
            operand.axes[TIME].len *= lanes.len;
            operand
        });
        Some((joined, Sequences::Equal { count: lead[axis].len, len }))
    }

    /// Makes lanes that share their factors the rows of one state, if it had one row.
    pub fn fold_lanes_into_rows(&mut self, fewest: usize) {
        let on_factors = |role| matches!(role, Role::Factors | Role::FactorsGrad);
        let shared = |&axis: &usize| {
            let stays =
                |(role, operand): (Role, &Operand)| !on_factors(role) || operand.axes[axis].stride == 0;
            self.lead().axes[axis].len >= fewest && self.operands().all(stays)
        };
        let axes = (TIME + 1..self.lead().axes.len()).filter(shared);
        if let (1, Some(axis)) = (self.state().0, axes.max_by_key(|&axis| self.lead().axes[axis].len)) {
            *self = self.map(|role, operand| {
                let mut operand = operand.clone();
                let lanes = operand.axes.remove(axis);
                operand.rows = if on_factors(role) { operand.rows } else { lanes };
                operand
            });
        }
    }

    pub(super) fn merge_batch_axes(&mut self) {
        let lead = self.lead().clone();
        let mut all: SmallVec<[_; Role::COUNT]> = self.operands.iter_mut().flatten().collect();
        Operand::merge_batch_axes(&lead, &mut all);
    }

    pub fn forward(&self) -> Forward<'a> {
        let [factors, addends, initial, keep, seeds, out] =
            [Role::Factors, Role::Addends, Role::Initial, Role::Keep, Role::Seeds, Role::Output]
                .map(|role| self[role].clone());
        let (states, last) = if self.reduces { (None, out) } else { (out, None) };
        Forward { factors, addends, initial, keep, seeds, states, last, exclusive: self.exclusive }
    }

    pub fn backward(&self) -> Backward<'a> {
        let (output, grad) = (self[Role::Output].as_ref(), self[Role::Grad].as_ref());
        let (prefixes, upstream, terminal) = match self.lead().steps().checked_sub(1) {
            _ if self.reduces => (None, None, grad.cloned()),
            Some(last) if !self.exclusive => {
                let earlier = |operand: &Operand<'a>| operand.during(0..last);
                (output.map(earlier), grad.map(earlier), grad.map(|grad| grad.during(last..last + 1)))
            }
            _ => (output.cloned(), grad.cloned(), None),
        };
        let [factors_grad, addends_grad, initial_grad] =
            [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad].map(|role| self[role].clone());
        let forward = Forward { states: None, last: None, ..self.forward() };
        Backward { forward, prefixes, upstream, terminal, factors_grad, addends_grad, initial_grad }
    }
}
