//! A product or a sum of one step is that step. Setting up a state for each lane would take many times as long.

use crate::kernel::copy_operand;
use crate::layout::{Job, Operand, Role};
use crate::schedule::pool;

/// What one thread copies.
const BYTES_A_NANOSECOND: usize = 16;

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
        share_copy(to, from);
    }
}

/// Threads take parts of the longest batch axis.
fn share_copy(to: &Operand, from: &Operand) {
    let bytes = to.lanes().saturating_mul(to.entries() * to.dtype().real().size());
    let (axis, threads) = (to.longest_axis(None), pool::threads_for(bytes / BYTES_A_NANOSECOND));
    let Some(axis) = axis.filter(|_| threads > 1) else { return copy_operand(to, from) };
    pool::for_each_part(threads, to.axes()[axis].len, |part| {
        copy_operand(&to.narrow(axis, part.clone()), &from.narrow(axis, part));
    });
}
