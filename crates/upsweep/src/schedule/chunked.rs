//! The chunked schedule: threads take chunks of time in turn, and relay the carry between them.
//!
//! A thread summarizes its chunk without the carry, waits for that, takes it across the summary,
//! hands it on, and only then sweeps. A chunk stays in cache throughout, so memory is read once.

use super::{Relay, pool};
use crate::error::Result;

/// A scan that is cut into chunks.
pub trait Chunked: Sync {
    type Carry: Send;
    /// What a thread keeps from one chunk to the next.
    type Workspace: Default;
    /// A chunk that has been summarized.
    type Chunk<'w>
    where
        Self: 'w;

    fn summarize<'w>(&'w self, index: usize, workspace: &'w mut Self::Workspace) -> Self::Chunk<'w>;

    /// Takes `carry` across the chunk, which keeps what it needs of it. This alone is serial.
    fn apply<'w>(&'w self, chunk: &mut Self::Chunk<'w>, carry: &mut Self::Carry);

    /// Writes the chunk's results.
    fn sweep<'w>(&'w self, chunk: Self::Chunk<'w>);

    /// Moves into `carry` whatever else a thread has learned.
    fn absorb(&self, _workspace: &mut Self::Workspace, _carry: &mut Self::Carry) {}
}

/// Takes `carry` across `count` chunks. A lone thread works in `workspace`.
pub fn chunked<C: Chunked>(
    scan: &C,
    count: usize,
    threads: usize,
    carry: &mut C::Carry,
    workspace: &mut C::Workspace,
) -> Result<()> {
    let relay = Relay::new(carry);
    let work = |share: &mut dyn Iterator<Item = usize>, workspace: &mut C::Workspace| {
        for index in share {
            let turn = relay.turn(index);
            let mut chunk = scan.summarize(index, workspace);
            scan.apply(&mut chunk, &mut turn.wait());
            drop(turn);
            scan.sweep(chunk);
        }
        scan.absorb(workspace, &mut relay.lock());
        Ok(())
    };
    if threads == 1 {
        return work(&mut (0..count), workspace);
    }
    pool::share(threads, count, &|mut tickets| work(&mut tickets, &mut Default::default()))
}
