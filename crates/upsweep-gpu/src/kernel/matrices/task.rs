//! Which steps and rows a team takes, and how it reads and writes them.

use cubecl::prelude::*;

use super::Matrices;
use super::product::{Product, multiply};
use super::storage::{Board, Deal, Hand, entry, within};
use crate::kernel::Real;
use crate::kernel::arguments::{Arguments, Port, View};
use crate::kernel::mantissas::load_wide;
use crate::kernel::sequences::boundary;
use crate::kernel::wide::{Wide, real};

/// A member works on up to so many entries of a gradient at once.
const MOST_TOTALS: usize = 8;

/// What a team sweeps: a band of rows through a chunk of a sequence of a lane.
#[derive(CubeType)]
pub struct Task {
    pub rank: usize,
    pub lane: usize,
    pub sequence: usize,
    pub chunk: usize,
    /// The band's first row, and how many of the rows exist for it. A summary has the rows of the
    /// factors above those of the state.
    top: usize,
    rows: usize,
    pub first: usize,
    pub len: usize,
    /// The last step, or if it has none, any of the lane.
    last: usize,
    /// The most steps of any team in the cube, and where the sequence ends.
    pub longest: usize,
    end: usize,
}

#[cube]
impl Task {
    pub fn new(arguments: &Arguments, #[comptime] matrices: Matrices) -> Task {
        let team = UNIT_POS as usize / matrices.members;
        let rows = arguments.rows + comptime![if matrices.summarizes { matrices.size } else { 0 }];
        let (bands, chunks) = (rows.div_ceil(matrices.band), arguments.chunks);
        let task = CUBE_POS * matrices.teams + team;
        let (chunk, rest) = (task / bands % chunks, task / bands / chunks);
        let (sequence, lane) = (rest % arguments.sequences, rest / arguments.sequences);
        let exists = lane < arguments.lanes;

        let offsets = arguments.view(Port::Offsets, 0);
        let start = boundary(arguments, &offsets, sequence, matrices.mirrored);
        let end = max(start, boundary(arguments, &offsets, sequence + 1, matrices.mirrored));
        let span = (end - start).div_ceil(chunks);
        let first = min(end, start + chunk * span);
        let len = select(exists, min(span, end - first), 0usize);
        let mut longest = span;
        if offsets.exists() {
            let mut lens = Shared::<[usize]>::new_slice(matrices.teams);
            if UNIT_POS as usize % matrices.members == 0 {
                lens[team] = len;
            }
            sync_cube();
            longest = 0;
            for other in 0..matrices.teams {
                longest = max(longest, lens[other]);
            }
        }
        Task {
            rank: UNIT_POS as usize % matrices.members,
            lane: min(lane, arguments.lanes - 1),
            sequence,
            chunk,
            top: task % bands * matrices.band,
            rows: select(exists, rows, 0usize),
            first,
            len,
            last: max(first + len, 1) - 1,
            longest,
            end,
        }
    }

    /// The row in the whole state and the column of one of this member's entries, and whether there is one.
    pub fn entry(&self, index: usize, #[comptime] matrices: Matrices) -> (usize, usize, bool) {
        let (row, col, exists) = entry(self.rank, index, comptime![Deal::of_state(matrices)]);
        (self.top + row, col, exists & (self.top + row < self.rows))
    }

    /// One tile of each factor in the stretch from `passed`. What is lacking is never used, and to read something else
    /// is quicker than a guard.
    pub fn fetch_tiles(
        &self,
        hand: &mut Hand,
        factors: &View,
        passed: usize,
        tile: usize,
        #[comptime] matrices: Matrices,
    ) {
        let deal = comptime![Deal::of_tile(matrices)];
        #[unroll]
        for slot in 0..comptime![hand.len] {
            let (row, col, _) = entry(self.rank, comptime![slot % deal.share()], deal);
            let step = min(self.first + passed + comptime![slot / deal.share()], self.last);
            let reach = comptime![matrices.size.next_multiple_of(matrices.depth)];
            let (row, _) = within(tile * matrices.depth + row, matrices.size, reach);
            hand.set(slot, load(factors, step, row, col, matrices));
        }
    }

    pub fn fetch_addends(
        &self,
        hand: &mut Hand,
        addends: &View,
        passed: usize,
        #[comptime] matrices: Matrices,
    ) {
        let above = comptime![if matrices.summarizes { matrices.size } else { 0 }];
        let share = comptime![Deal::of_state(matrices).share()];
        if addends.exists() {
            #[unroll]
            for slot in 0..comptime![hand.len] {
                let (row, col, exists) = self.entry(comptime![slot % share], matrices);
                let step = passed + comptime![slot / share];
                hand.set(slot, Wide::plain(real(0.0)));
                if exists & (step < self.len) & (row >= above) {
                    hand.set(slot, load(addends, self.first + step, row - above, col, matrices));
                }
            }
        }
    }

    /// The forward state before each step. The adjoint meets a step before the one that made that state.
    pub fn fetch_prefixes(
        &self,
        hand: &mut Hand,
        prefixes: &View,
        origin: &View,
        passed: usize,
        #[comptime] matrices: Matrices,
    ) {
        let share = comptime![Deal::of_state(matrices).share()];
        if prefixes.exists() {
            #[unroll]
            for slot in 0..comptime![hand.len] {
                let (row, col, exists) = self.entry(comptime![slot % share], matrices);
                let step = passed + comptime![slot / share];
                let made = self.first + step + comptime![usize::from(matrices.prefixes_lag)];
                let mut value = identity(row, col, matrices.prefixes_from_identity);
                if exists & (step < self.len) {
                    if made < self.end {
                        value = prefixes.load::<Real>(made, row, col);
                    } else if origin.exists() {
                        value = origin.load::<Real>(self.sequence, row, col);
                    }
                }
                hand.set(slot, Wide::plain(value));
            }
        }
    }

    /// Sets those entries of `hand` that are in `tile`, which has the rows of a factor from `first`.
    pub fn copy_rows(&self, hand: &mut Hand, tile: &Board, first: usize, #[comptime] matrices: Matrices) {
        #[unroll]
        for index in 0..comptime![hand.len] {
            let (row, col, _) = self.entry(index, matrices);
            if (row - first < matrices.depth) & (row < matrices.size) {
                hand.set(index, tile.get(row - first, col));
            }
        }
    }

    /// The state before the chunk.
    pub fn start(&self, arguments: &Arguments, #[comptime] matrices: Matrices) -> Hand {
        let deal = comptime![Deal::of_state(matrices)];
        let (initial, carries) =
            (arguments.view(Port::Initial, self.lane), arguments.view(Port::Carries, self.lane));
        let mut state = Hand::zeros(comptime![deal.share()]);
        #[unroll]
        for index in 0..comptime![deal.share()] {
            let (row, col, exists) = self.entry(index, matrices);
            let mut value = identity(row, col, comptime![matrices.from_identity || matrices.summarizes]);
            let record = self.sequence * arguments.chunks + self.chunk;
            if exists & comptime![!matrices.summarizes] {
                if self.chunk > 0 {
                    value = carries.load::<Real>(record, row, col);
                } else if initial.exists() {
                    value = initial.load::<Real>(self.sequence, row, col);
                }
            }
            state.set(
                index,
                if comptime![matrices.is_wide()] { Wide::new(value) } else { Wide::plain(value) },
            );
            if comptime![matrices.scaled && !matrices.summarizes] {
                if exists & (self.chunk > 0) {
                    state.set(index, load_wide(&carries, record, row, col));
                }
            }
        }
        state
    }

    /// Writes `prefixᵀ @ adjoint` for a step.
    pub fn write_gradient(
        &self,
        view: &mut View,
        prefix: &Board,
        adjoint: &Board,
        passed: usize,
        #[comptime] matrices: Matrices,
    ) {
        let deal = comptime![Deal::of_gradient(matrices)];
        let share = comptime![deal.share()];
        let len = comptime![(1..=MOST_TOTALS).rfind(|&len| share.is_multiple_of(len)).unwrap_or(1)];
        #[unroll(share == len)]
        for part in 0..comptime![share / len] {
            let mut totals = Hand::zeros(len);
            let product = comptime![Product::of_gradient(matrices)];
            multiply(&mut totals, adjoint, prefix, self.rank, part * len, 0, self.rows, product);
            #[unroll]
            for index in 0..len {
                let (row, col, exists) = entry(self.rank, part * len + index, deal);
                if exists & (passed < self.len) {
                    view.store::<Real>(self.first + passed, row, col, totals.get(index).mantissa);
                }
            }
        }
    }
}

#[cube]
fn identity(row: usize, col: usize, #[comptime] is_wanted: bool) -> Real {
    select((row == col) & is_wanted, real(1.0), real(0.0))
}

/// An entry of a factor or an addend as it is stored.
#[cube]
fn load(view: &View, step: usize, row: usize, col: usize, #[comptime] matrices: Matrices) -> Wide {
    if matrices.reads_summaries {
        load_wide(view, step, row, col)
    } else {
        Wide::plain(view.load::<Real>(step, row, col))
    }
}
