//! Which steps and rows a team takes, and how it reads and writes them.

use cubecl::prelude::*;

use super::storage::{Board, Deal, Hand, entry};
use super::{Matrices, UNROLLED};
use crate::kernel::Real;
use crate::kernel::arguments::{Arguments, Port, View};
use crate::kernel::mantissas::load_wide;
use crate::kernel::monoid::is_nonzero;
use crate::kernel::sequences::boundary;
use crate::kernel::wide::{Wide, real};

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
            longest,
            end,
        }
    }

    /// The row in the whole state and the column of one of this member's entries, and whether there is one.
    pub fn entry(&self, index: usize, #[comptime] matrices: Matrices) -> (usize, usize, bool) {
        let (row, col, exists) = entry(self.rank, index, comptime![Deal::of_state(matrices)]);
        (self.top + row, col, exists & (self.top + row < self.rows))
    }

    pub fn fetch_tile(
        &self,
        hand: &mut Hand,
        factors: &View,
        passed: usize,
        tile: usize,
        #[comptime] matrices: Matrices,
    ) {
        let deal = comptime![Deal::of_tile(matrices)];
        #[unroll]
        for index in 0..comptime![deal.share()] {
            let (row, col, exists) = entry(self.rank, index, deal);
            let row = tile * matrices.depth + row;
            hand.set(index, Wide::plain(real(0.0)));
            if exists & (passed < self.len) & (row < matrices.size) {
                hand.set(index, load(factors, self.first + passed, row, col, matrices));
            }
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
        if addends.exists() {
            #[unroll]
            for index in 0..comptime![Deal::of_state(matrices).share()] {
                let (row, col, exists) = self.entry(index, matrices);
                hand.set(index, Wide::plain(real(0.0)));
                if exists & (passed < self.len) & (row >= above) {
                    hand.set(index, load(addends, self.first + passed, row - above, col, matrices));
                }
            }
        }
    }

    /// The forward state before a step. The adjoint meets that step before the one that made the state.
    pub fn fetch_prefix(
        &self,
        hand: &mut Hand,
        prefixes: &View,
        origin: &View,
        passed: usize,
        #[comptime] matrices: Matrices,
    ) {
        if prefixes.exists() {
            let step = self.first + passed + comptime![usize::from(matrices.prefixes_lag)];
            #[unroll]
            for index in 0..comptime![Deal::of_state(matrices).share()] {
                let (row, col, exists) = self.entry(index, matrices);
                let mut value = identity(row, col, matrices.prefixes_from_identity);
                if exists & (passed < self.len) {
                    if step < self.end {
                        value = prefixes.load::<Real>(step, row, col);
                    } else if origin.exists() {
                        value = origin.load::<Real>(self.sequence, row, col);
                    }
                }
                hand.set(index, Wide::plain(value));
            }
        }
    }

    /// The state before the chunk.
    pub fn start(&self, arguments: &Arguments, #[comptime] matrices: Matrices) -> Hand {
        let deal = comptime![Deal::of_state(matrices)];
        let (initial, carries) =
            (arguments.view(Port::Initial, self.lane), arguments.view(Port::Carries, self.lane));
        let mut state = Hand::zeros(deal);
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
        #[unroll(share * matrices.band <= 4 * UNROLLED)]
        for index in 0..share {
            let (row, col, exists) = entry(self.rank, index, deal);
            let mut total = real(0.0);
            #[unroll(matrices.band <= UNROLLED)]
            for inner in 0..matrices.band {
                let weight = adjoint.get(inner, col).mantissa;
                total = select(is_nonzero(weight), total + prefix.get(inner, row).mantissa * weight, total);
            }
            if exists & (passed < self.len) {
                view.store::<Real>(self.first + passed, row, col, total);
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
