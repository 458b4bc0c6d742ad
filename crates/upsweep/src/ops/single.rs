//! A product or a sum of one step is that step. Setting up a state for each lane would take many times as long.

use crate::kernel::copy_operand;
use crate::layout::{Job, Role};

/// Whether either pass of a linear `job` is a copy. A recurrence has two inputs, and `initial` would be another.
pub fn is_copy(job: &Job) -> bool {
    let inputs =
        [Role::Factors, Role::Addends, Role::Initial].into_iter().filter(|&role| job[role].is_some());
    job.lead().steps() == 1 && inputs.count() == 1 && !job.exclusive
}

/// It does nothing in place, or if no result is wanted, as in a rehearsal.
pub fn copy(job: &Job) {
    let either = |first, second| job[first].as_ref().or(job[second].as_ref());
    let (to, from) = match &job[Role::Grad] {
        None => (job[Role::Output].as_ref(), either(Role::Factors, Role::Addends)),
        Some(grad) => (either(Role::FactorsGrad, Role::AddendsGrad), Some(grad)),
    };
    if let Some((to, from)) = to.zip(from).filter(|(to, from)| !to.aliases(from)) {
        copy_operand(to, from);
    }
}
