//! Sums over the axes along which an operand repeats: one axis at a time, in an order fixed by the shape.

use smallvec::SmallVec;
use upsweep::raw::{Axis, Form};

use super::{Operand, Place, Planner, Work};
use crate::kernel::{Body, Element, Port, Sizes};

const THREADS: usize = 256;

/// A thread adds at least and at most so many terms, if there are that many.
const TERMS: (usize, usize) = (32, 1024);

/// Every element of an array, as lanes of one step.
pub fn numbers_of(place: Place, form: &Form) -> Operand {
    let axes = [Axis::UNIT].into_iter().chain(form.axes.iter().copied()).chain([Axis::UNIT; 2]).collect();
    Operand { place, element: Element::Float(form.dtype), first: 0, axes }
}

impl Planner<'_> {
    pub(super) fn clear(&mut self, operand: &Operand) {
        self.sum_axis(operand, [None, None], None, operand);
    }

    /// Writes to `total` the sums of `addends`, each times its one of `factors`. All have one shape.
    /// If `total` does not repeat, that is a copy.
    pub(super) fn sum(&mut self, total: &Operand, factors: Option<&Operand>, addends: &Operand) {
        let summed = (0..total.axes.len()).filter(|&axis| total.axes[axis].repeats());
        let Some(axis) = summed.clone().max_by_key(|&axis| total.axes[axis].len) else {
            return self.sum_axis(total, [factors, Some(addends)], None, addends);
        };
        let terms = total.axes.iter().fold(1, |terms: usize, axis| terms.saturating_mul(axis.len));
        let mut rest = total.clone();
        rest.axes[axis].len =
            total.axes[axis].len.div_ceil((terms / self.hardware.threads()).clamp(TERMS.0, TERMS.1));
        if !rest.repeats() {
            return self.sum_axis(&rest, [factors, Some(addends)], Some(axis), addends);
        }
        let mut model = addends.clone();
        model.axes[axis].len = rest.axes[axis].len;
        let partial = self.scratch(&model, self.real());
        self.sum_axis(&partial, [factors, Some(addends)], Some(axis), addends);
        self.sum(&rest, None, &partial);
    }

    /// One launch, which shortens `axis` to its length in `totals`. Threads follow the order of `lead`.
    fn sum_axis(
        &mut self,
        totals: &Operand,
        terms: [Option<&Operand>; 2],
        axis: Option<usize>,
        lead: &Operand,
    ) {
        if totals.is_empty() {
            return;
        }
        let distance = |axis: usize| lead.axes[axis].stride.unsigned_abs();
        let mut kept: SmallVec<[usize; 6]> = (0..totals.axes.len())
            .filter(|&other| Some(other) != axis && totals.axes[other].len > 1)
            .collect();
        kept.sort_by_key(|&axis| std::cmp::Reverse(distance(axis)));
        let along =
            axis.is_some_and(|axis| kept.last().is_none_or(|&inner| distance(axis) < distance(inner)));
        let arranged = |operand: &Operand| {
            let time = axis.map_or(Axis::UNIT, |axis| operand.axes[axis]);
            let batch = kept.iter().map(|&axis| operand.axes[axis]);
            Operand { axes: [time].into_iter().chain(batch).chain([Axis::UNIT; 2]).collect(), ..*operand }
        };
        let (totals, [factors, addends]) = (arranged(totals), terms.map(|operand| operand.map(arranged)));
        let steps = addends.as_ref().map_or(0, |addends| addends.time().len);
        let sizes = Sizes { lanes: totals.lanes(), steps, chunks: totals.time().len, ..Sizes::default() };
        let cubes = (sizes.lanes * sizes.chunks).div_ceil(THREADS);
        self.launch(
            Work { body: Body::Sums { along }, threads: THREADS, cubes, sizes, batch: totals.batch() },
            &[
                (Port::Factors, factors.as_ref()),
                (Port::Addends, addends.as_ref()),
                (Port::States, Some(&totals)),
            ],
        );
    }
}
