//! From shapes, strides and options to lanes. All checking of arguments happens here.
//!
//! | view | axes | made by |
//! |---|---|---|
//! | [`Array`] | as the caller has them | the caller |
//! | [`Operand`] | time, batch…, and a matrix | [`Checked`], which spends the options, and gathers a call's in a [`Job`] |
//! | [`Block`] | groups, steps, a matrix, lanes | a schedule, which picks a [`Region`] |
//!
//! All three are raw strided views, since an output may be its own input and threads write
//! interleaved parts of one array. Every index is checked against the view's extent, and each
//! view lies inside the one that it came from. Schedules keep their threads' regions disjoint.

mod array;
mod block;
mod buffer;
mod check;
mod job;
mod operand;
mod options;
mod outline;
mod pages;
mod sequences;
mod shapes;
mod sweep;

pub use array::{Array, Axis, Shape};
pub use block::Block;
pub use buffer::{Buffer, LINE, Scratch};
pub use check::Checked;
pub use job::{Job, Role};
pub use operand::{Operand, Region, TIME, Walk};
pub use options::{Family, Inputs, Operation, Options, Route, Schedule, Semiring, Side, State};
pub use outline::{Form, Lanes, Operands, Outline};
pub use pages::ask_for_huge_pages;
pub use sequences::Sequences;
pub use sweep::{Backward, Course, Forward, Leg, Sweep};
