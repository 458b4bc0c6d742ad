//! How a pass is cut up and shared between threads.
//!
//! A tuned operation gives a schedule an [`Algebra`] on tiles, and [`Summarize`] if its time may be
//! split. [`slices`] runs every schedule on elements of any type.
//!
//! Whatever changes rounding depends on the shape alone, so results have the same bits for any
//! number of threads.

mod chunked;
mod lanes;
mod plan;
pub mod pool;
mod relay;
mod rounds;
pub mod slices;
mod windows;

pub use lanes::in_order;
pub use plan::Plan;
pub use relay::Relay;
pub use windows::in_windows;

use crate::kernel::{Layout, Lookahead, Tile, Tiles};
use crate::layout::Region;

/// One pass of one operation, on tiles.
pub trait Algebra: Sync {
    type Layout: Layout;
    /// The state of each lane of some groups.
    type Carry: Default + Send;
    /// How many times as long as in a plain recurrence a line takes, where both must copy it into a tile.
    const COST: usize = 1;

    /// Sets `carry` to the state before the first step.
    fn start(&self, carry: &mut Self::Carry, groups: usize, first: Option<Tile<Self::Layout>>);

    /// Takes `carry` across the steps of `tiles`, and writes what each yields.
    /// Meanwhile it may ask for the memory `ahead`.
    fn sweep(&self, carry: &mut Self::Carry, tiles: &Tiles<Self::Layout>, ahead: &mut Lookahead);

    /// Writes the state after the last step.
    fn finish(&self, carry: &mut Self::Carry, last: Tile<Self::Layout>);

    /// Has the last word on the lanes `at`, once all of their results are written.
    fn review(&self, _carry: &Self::Carry, _at: &Region) {}
}

/// An algebra that can cross steps without knowing the state before them.
pub trait Summarize: Algebra {
    /// What some steps would do to any state.
    type Summary: Default;

    /// Sets `summary` to that of the steps of `tiles`.
    fn summarize(&self, summary: &mut Self::Summary, tiles: &Tiles<Self::Layout>, ahead: &mut Lookahead);

    /// Takes the first lane of each group of `carry` across the lanes of `summary` in turn, and
    /// leaves the state before each in `starts`. Returns false, with `carry` unchanged, if that
    /// might have left the range where a sweep would not.
    fn apply(&self, summary: &mut Self::Summary, carry: &mut Self::Carry, starts: &mut Self::Carry) -> bool;

    /// Moves into `carry` whatever else was learned by sweeping from `starts`.
    fn absorb(&self, _carry: &mut Self::Carry, _starts: &mut Self::Carry) {}
}
