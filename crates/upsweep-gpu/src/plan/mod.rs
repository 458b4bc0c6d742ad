//! From a checked call to launches. A plan depends on shapes, strides and the hardware, never on data.

mod launch;
mod matrices;
mod numbers;
mod operand;
mod sums;
mod sweep;

use upsweep::Schedule;
use upsweep::raw::{DType, Family, Form, Inputs, Operands, Operation, Outline, Role};

pub(crate) use launch::Launch;
use launch::Work;
use operand::Operand;
pub use operand::Place;
pub use sweep::LARGEST_MATRIX;

use crate::kernel::{Element, Port};
use crate::{Error, Hardware, Result};

/// The type of a call's offsets on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offsets {
    /// 32 bits each.
    Short,
    /// 64 bits each.
    Long,
}

/// The launches of one pass, in order.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(crate) launches: Vec<Launch>,
    /// The bytes of each part of the workspace.
    pub(crate) scratch: Vec<usize>,
}

impl Plan {
    /// Whether there are kernels for the call.
    pub fn check(outline: &Outline) -> Result<()> {
        match (outline.dtype().working(), outline.factor_size()) {
            _ if Family::of(outline.operation(), outline.options()) == Family::Chain => Err(Error::Operation),
            _ if outline.options().last => Err(Error::Operation),
            _ if outline.operation() == Operation::Entropy && outline.sequences().is_some() => {
                Err(Error::Operation)
            }
            (DType::Float32 | DType::Float64, ..=LARGEST_MATRIX) => Ok(()),
            (DType::Float32 | DType::Float64, size) => Err(Error::TooLarge(size)),
            _ => Err(Error::DType(outline.dtype())),
        }
    }

    /// The forward pass into `out`, at [`Role::Output`]. That overlaps no input, unless it is the very
    /// same view as the one `in_place`. A scaled product also fills dense [`Role::Exponents`].
    pub fn forward(
        outline: &Outline,
        out: &Form,
        in_place: Option<Role>,
        offsets: Offsets,
        hardware: Hardware,
    ) -> Result<Self> {
        let mut planner = Planner::new(outline, outline.forward(out)?, offsets, hardware)?;
        let mut output = planner.operand(Role::Output).expect("a forward pass has an output");
        output.place = Place::Array(in_place.unwrap_or(Role::Output));
        match output {
            _ if output.is_empty() => {}
            _ if planner.has_matrices() => planner.forward_matrices(&output),
            _ => planner.forward_numbers(&output),
        }
        Ok(planner.plan)
    }

    /// The backward pass, with the arguments of [`upsweep::raw::Call::backward`]. `Cumentropy` has none, and that
    /// of a scaled product is the plain one on rescaled factors, which is left to the caller.
    pub fn backward(
        outline: &Outline,
        grad: &Form,
        output: Option<&Form>,
        gradients: &Inputs<Form>,
        offsets: Offsets,
        hardware: Hardware,
    ) -> Result<Self> {
        let mut planner =
            Planner::new(outline, outline.backward(grad, output, gradients)?, offsets, hardware)?;
        match planner.operand(Role::Grad).expect("a backward pass has a gradient") {
            _ if outline.options().scaled || outline.operation() == Operation::Cumentropy => {
                return Err(Error::Operation);
            }
            grad if grad.is_empty() => {
                let roles = [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad];
                for (role, form) in roles.into_iter().zip(gradients.each()) {
                    form.inspect(|form| planner.clear(&sums::numbers_of(Place::Array(role), form)));
                }
            }
            grad if planner.has_matrices() => planner.backward_matrices(&grad),
            grad if outline.operation() == Operation::Entropy => planner.backward_entropy(&grad),
            grad => planner.backward_numbers(&grad),
        }
        Ok(planner.plan)
    }

    /// How many kernels it launches.
    pub fn launch_count(&self) -> usize {
        self.launches.len()
    }
}

/// A plan in the making.
struct Planner<'a> {
    outline: &'a Outline,
    operands: Operands,
    offsets: Option<Operand>,
    hardware: Hardware,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(outline: &'a Outline, operands: Operands, offsets: Offsets, hardware: Hardware) -> Result<Self> {
        Plan::check(outline)?;
        let element = if offsets == Offsets::Short { Element::Int32 } else { Element::Int64 };
        let offsets = outline.sequences().map(|count| Operand::list(Place::Offsets, element, count + 1));
        Ok(Self { outline, operands, offsets, hardware, plan: Plan::default() })
    }

    fn operand(&self, role: Role) -> Option<Operand> {
        self.operands.get(role).map(|lanes| Operand::new(Place::Array(role), lanes))
    }

    fn has_matrices(&self) -> bool {
        self.outline.operation().ranks()[0] > 0
    }

    fn sequences(&self) -> usize {
        self.outline.sequences().unwrap_or(1)
    }

    /// Whether a loop of so many turns is to be taken in order. The two trees run as the automatic schedule.
    fn is_sequential(&self, turns: usize) -> bool {
        self.outline.options().schedule == Schedule::Sequential && turns <= self.hardware.longest_loop
    }

    fn real(&self) -> Element {
        Element::Float(self.outline.dtype().working())
    }

    /// Workspace with the shape and order of `model`.
    fn scratch(&mut self, model: &Operand, element: Element) -> Operand {
        let (axes, size) = model.packed_axes();
        self.plan.scratch.push(size.max(1).saturating_mul(element.size()));
        Operand { place: Place::Scratch(self.plan.scratch.len() - 1), element, first: 0, axes }
    }

    /// Where to write the gradient in `role`: in its place, or if it is a sum, in workspace like `model`.
    /// [`Self::finish`] then adds up the terms.
    fn terms(&mut self, role: Role, model: &Operand) -> Option<Operand> {
        let total = self.operand(role)?;
        let [rows, cols] = total.matrix();
        let model = model.resized(total.time().len, rows.len, cols.len);
        Some(if total.repeats() { self.scratch(&model, self.real()) } else { total })
    }

    fn finish(&mut self, role: Role, terms: Option<Operand>) {
        if let Some((total, terms)) = self.operand(role).filter(Operand::repeats).zip(terms) {
            self.sum(&total, None, &terms);
        }
    }

    fn launch(&mut self, work: Work, operands: &[(Port, Option<&Operand>)]) {
        self.plan.launches.push(Launch::new(work, self.outline.dtype().working(), operands));
    }
}
