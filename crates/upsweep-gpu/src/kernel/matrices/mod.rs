//! Sweeps of `X = X @ A + B` over matrices of any size.
//!
//! A team of threads holds a band of the state's rows in shared memory, and multiplies it by tiles of each
//! factor in turn. The adjoint is the same sweep, against time and on transposes. So is the summary of a
//! chunk, on the rows of the identity above rows of zeros, and so is the scan of those summaries.

mod storage;
mod task;

use cubecl::prelude::*;
use storage::{Board, Deal, Hand, entry};
use task::Task;

use super::Real;
use super::arguments::{Arguments, Port, View};
use super::mantissas::store_wide;
use super::monoid::is_nonzero;
use super::wide::Wide;

/// Longer loops over a tile are not unrolled.
const UNROLLED: usize = 32;

/// A launch over lanes of matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrices {
    /// The rows and columns of a factor.
    pub size: usize,
    /// The rows of the state that a team holds.
    pub band: usize,
    /// The rows of a factor in each tile.
    pub depth: usize,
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

    /// An odd distance between rows keeps the entries of a column in different banks.
    pub fn pitch(self) -> usize {
        self.size | 1
    }
}

/// Readies an entry of a factor or an addend, once its load has arrived.
#[cube]
fn taken(value: Wide, #[comptime] matrices: Matrices) -> Wide {
    if comptime![matrices.is_wide() && !matrices.reads_summaries] { Wide::new(value.mantissa) } else { value }
}

#[cube]
fn add(x: Wide, y: Wide, #[comptime] matrices: Matrices) -> Wide {
    if comptime![matrices.is_wide()] { x.plus(y) } else { Wide::plain(x.mantissa + y.mantissa) }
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
    let mut band = Board::new(matrices.band, matrices);
    let mut tile = Board::new(matrices.depth, matrices);
    let mut prefix = Board::new(comptime![if fused { matrices.band } else { 0 }], matrices);

    let mut state = task.start(arguments, matrices);
    let (mut tile_ahead, mut addends_ahead, mut prefix_ahead) =
        (Hand::zeros(of_tile), Hand::zeros(of_state), Hand::zeros(of_state));
    task.fetch_tile(&mut tile_ahead, &factors, 0, 0, matrices);
    task.fetch_addends(&mut addends_ahead, &addends, 0, matrices);
    task.fetch_prefix(&mut prefix_ahead, &prefixes, &origin, 0, matrices);

    for passed in 0..task.longest {
        let (mut addend, mut product) = (Hand::zeros(of_state), Hand::zeros(of_state));
        #[unroll]
        for index in 0..share {
            let (row, col, exists) = entry(task.rank, index, of_state);
            addend.set(index, taken(addends_ahead.get(index), matrices));
            if comptime![adds && matrices.adds_first] {
                state.set(index, add(state.get(index), addend.get(index), matrices));
            }
            if exists {
                band.put(row, col, state.get(index));
                if fused {
                    prefix.put(row, col, prefix_ahead.get(index));
                }
            }
        }
        task.fetch_addends(&mut addends_ahead, &addends, passed + 1, matrices);
        task.fetch_prefix(&mut prefix_ahead, &prefixes, &origin, passed + 1, matrices);

        // A product by the identity is a copy, so that an infinity meets no zero.
        let copies = (passed == 0)
            & (comptime![matrices.summarizes && !matrices.adjoint]
                | (comptime![matrices.from_identity] & (task.chunk == 0)));
        #[unroll(tiles == 1)]
        for part in 0..tiles {
            #[unroll]
            for index in 0..comptime![of_tile.share()] {
                let (row, col, exists) = entry(task.rank, index, of_tile);
                if exists {
                    tile.put(row, col, taken(tile_ahead.get(index), matrices));
                }
            }
            let wraps = part + 1 == tiles;
            task.fetch_tile(
                &mut tile_ahead,
                &factors,
                passed + usize::cast_from(wraps),
                select(wraps, 0usize, part + 1),
                matrices,
            );
            sync(matrices);
            multiply(&mut product, &band, &tile, &task, part * matrices.depth, copies, matrices);
            if fused {
                if part == 0 {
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

/// Adds to `product` that of the band's columns from `first` and the tile.
#[cube]
fn multiply(
    product: &mut Hand,
    band: &Board,
    tile: &Board,
    task: &Task,
    first: usize,
    copies: bool,
    #[comptime] matrices: Matrices,
) {
    let deal = comptime![Deal::of_state(matrices)];
    if copies {
        #[unroll]
        for index in 0..comptime![deal.share()] {
            let (row, col, _) = task.entry(index, matrices);
            if (row - first < matrices.depth) & (row < matrices.size) {
                product.set(index, tile.get(row - first, col));
            }
        }
    } else {
        let is_even = comptime![matrices.size.is_multiple_of(matrices.depth)];
        #[unroll(matrices.depth <= UNROLLED)]
        for inner in 0..matrices.depth {
            if is_even | (first + inner < matrices.size) {
                #[unroll]
                for index in 0..comptime![deal.share()] {
                    let (row, col, _) = entry(task.rank, index, deal);
                    let (weight, total) = (band.get(row, first + inner), product.get(index));
                    let sum = add(total, weight.times(tile.get(inner, col)), matrices);
                    product.set(
                        index,
                        if matrices.adjoint {
                            Wide::select(is_nonzero(weight.mantissa), sum, total)
                        } else {
                            sum
                        },
                    );
                }
            }
        }
    }
}
