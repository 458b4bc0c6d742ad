//! Sweeps of `X = X @ A + B` over matrices of any size.
//!
//! A team of threads holds a band of the state's rows in shared memory, and multiplies it by tiles of each
//! factor in turn. The adjoint is the same sweep, against time and on transposes. So is the summary of a
//! chunk, on the rows of the identity above rows of zeros, and so is the scan of those summaries.

mod product;
mod storage;
mod task;

use cubecl::prelude::*;
use product::{Product, add, multiply};
use storage::{Board, Deal, Hand};
use task::Task;

use super::Real;
use super::arguments::{Arguments, Port, View};
use super::mantissas::store_wide;
use super::wide::Wide;

/// A launch over lanes of matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// The rows and columns of a factor.
    pub size: usize,
    /// The rows of the state that a team holds.
    pub band: usize,
    /// The rows of a factor in each tile.
    pub depth: usize,
    /// The steps whose loads are in flight together. If there are several, each factor is one tile.
    pub stretch: usize,
    /// The threads of a team, and the teams of a cube.
    pub members: usize,
    pub teams: usize,
    /// Whether a team lies within a plane.
    pub in_plane: bool,
    /// Whether factors, states and the factors' gradients lie in memory by columns.
    pub by_columns: [bool; 3],
    /// Whether time runs against the offsets.
    pub mirrored: bool,
    /// Whether a state that is given no start is the identity, or else zero.
    pub from_identity: bool,
    /// Whether a step adds before it multiplies.
    pub adds_first: bool,
    /// Whether `States` gets what each step multiplies, or else what it leaves.
    pub shows_before: bool,
    /// Whether the state is an adjoint, whose zeros stay zero whatever multiplies them.
    pub adjoint: bool,
    /// Whether `Prefixes` holds the forward state after each step, or else before it.
    pub prefixes_lag: bool,
    /// Whether the forward state starts as the identity.
    pub prefixes_from_identity: bool,
    /// Whether `Last` gets the summary of each chunk.
    pub summarizes: bool,
    /// Whether the factors and addends are such summaries.
    pub reads_summaries: bool,
    /// Whether `States`, `Last` and `Carries` hold wide numbers.
    pub scaled: bool,
}

impl Matrices {
    /// Whether each entry has an exponent of its own.
    pub fn is_wide(self) -> bool {
        self.summarizes || self.reads_summaries || self.scaled
    }
}

/// Readies factors or addends, once their loads have arrived.
#[cube]
fn taken(loaded: &Hand, #[comptime] matrices: Matrices) -> Hand {
    let mut ready = Hand::zeros(comptime![loaded.len]);
    #[unroll]
    for index in 0..comptime![loaded.len] {
        let value = loaded.get(index);
        let widens = comptime![matrices.is_wide() && !matrices.reads_summaries];
        ready.set(index, if widens { Wide::new(value.mantissa) } else { value });
    }
    ready
}

#[cube]
fn store(view: &mut View, step: usize, row: usize, col: usize, x: Wide, #[comptime] matrices: Matrices) {
    if comptime![matrices.scaled || matrices.summarizes] {
        store_wide(view, step, row, col, x);
    } else {
        view.store::<Real>(
            step,
            row,
            col,
            if matrices.reads_summaries { x.normal().round() } else { x.mantissa },
        );
    }
}

#[cube]
fn sync(#[comptime] matrices: Matrices) {
    if matrices.in_plane {
        sync_plane();
    } else {
        sync_cube();
    }
}

#[cube]
pub fn sweep(arguments: &Arguments, #[comptime] matrices: Matrices) {
    let task = Task::new(arguments, matrices);
    let (of_state, of_tile) = comptime![(Deal::of_state(matrices), Deal::of_tile(matrices))];
    let (share, tiles) = comptime![(of_state.share(), matrices.size.div_ceil(matrices.depth))];
    let (factors, addends) =
        (arguments.view(Port::Factors, task.lane), arguments.view(Port::Addends, task.lane));
    let (prefixes, origin) =
        (arguments.view(Port::Prefixes, task.lane), arguments.view(Port::Origin, task.lane));
    let mut states = arguments.view(Port::States, task.lane);
    let mut factors_grad = arguments.view(Port::FactorsGrad, task.lane);
    let (adds, fused) = (addends.exists(), prefixes.exists());
    let stretch = comptime![matrices.stretch];
    let mut band = Board::new(1usize, of_state, matrices);
    let mut tile = Board::new(stretch, of_tile, matrices);
    let mut prefix = Board::new(comptime![if fused { stretch } else { 0 }], of_state, matrices);

    let mut state = task.start(arguments, matrices);
    let mut tiles_ahead = Hand::zeros(comptime![stretch * of_tile.share()]);
    let mut addends_ahead = Hand::zeros(comptime![stretch * share]);
    let mut prefixes_ahead = Hand::zeros(comptime![stretch * share]);
    let mut queue = Hand::zeros(comptime![stretch * share]);
    task.fetch_tiles(&mut tiles_ahead, &factors, 0, 0, matrices);
    task.fetch_addends(&mut addends_ahead, &addends, 0, matrices);
    task.fetch_prefixes(&mut prefixes_ahead, &prefixes, &origin, 0, matrices);

    for passed in 0..task.longest {
        let turn = passed % stretch;
        if turn == 0 {
            queue.copy(&taken(&addends_ahead, matrices));
            prefix.put(&prefixes_ahead, task.rank);
            task.fetch_addends(&mut addends_ahead, &addends, passed + stretch, matrices);
            task.fetch_prefixes(&mut prefixes_ahead, &prefixes, &origin, passed + stretch, matrices);
        }
        let (addend, mut product) = (queue.pop(share), Hand::zeros(share));
        #[unroll]
        for index in 0..comptime![if adds && matrices.adds_first { share } else { 0 }] {
            state.set(index, add(state.get(index), addend.get(index), matrices));
        }
        band.put(&state, task.rank);

        // A product by the identity is a copy, so that an infinity meets no zero.
        let copies = (passed == 0)
            & (comptime![matrices.summarizes && !matrices.adjoint]
                | (comptime![matrices.from_identity] & (task.chunk == 0)));
        #[unroll(tiles == 1)]
        for part in 0..tiles {
            if turn == 0 {
                tile.put(&taken(&tiles_ahead, matrices), task.rank);
                let wraps = part + 1 == tiles;
                let (later, next) =
                    (select(wraps, passed + stretch, passed), select(wraps, 0usize, part + 1));
                task.fetch_tiles(&mut tiles_ahead, &factors, later, next, matrices);
            }
            sync(matrices);
            tile.show(turn);
            let first = part * matrices.depth;
            if copies {
                task.copy_rows(&mut product, &tile, first, matrices);
            } else {
                multiply(
                    &mut product,
                    &band,
                    &tile,
                    task.rank,
                    0,
                    first,
                    arguments.cols,
                    comptime![Product::of_step(matrices)],
                );
            }
            if fused {
                if part == 0 {
                    prefix.show(turn);
                    task.write_gradient(&mut factors_grad, &prefix, &band, passed, matrices);
                }
            }
            sync(matrices);
        }

        #[unroll]
        for index in 0..share {
            let (row, col, exists) = task.entry(index, matrices);
            if exists & (passed < task.len) {
                let mut next = product.get(index);
                if comptime![adds && !matrices.adds_first] {
                    next = add(next, addend.get(index), matrices);
                }
                let shown = if matrices.shows_before { state.get(index) } else { next };
                store(&mut states, task.first + passed, row, col, shown, matrices);
                state.set(index, if comptime![matrices.is_wide()] { next.normal() } else { next });
            }
        }
    }

    let mut last = arguments.view(Port::Last, task.lane);
    #[unroll]
    for index in 0..share {
        let (row, col, exists) = task.entry(index, matrices);
        if exists {
            let record = if matrices.summarizes {
                task.sequence * arguments.chunks + task.chunk
            } else {
                task.sequence
            };
            store(&mut last, record, row, col, state.get(index), matrices);
        }
    }
}
