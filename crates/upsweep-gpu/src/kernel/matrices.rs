//! Sweeps of `X = X @ A + B` over matrices of any size.
//!
//! A team of threads holds a band of the state's rows in shared memory, and multiplies it by tiles of each
//! factor in turn. The adjoint is the same sweep, against time and on transposes. So is the summary of a
//! chunk, on the rows of the identity above rows of zeros, and so is the scan of those summaries.

use cubecl::prelude::*;

use super::Real;
use super::arguments::{Arguments, Port, View};
use super::monoid::is_nonzero;
use super::sequences::boundary;
use super::wide::{Wide, real};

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
}

impl Matrices {
    /// Whether each entry has an exponent of its own. In memory it is the next float.
    pub fn is_wide(self) -> bool {
        self.summarizes || self.reads_summaries
    }

    /// An odd distance between rows keeps the entries of a column in different banks.
    pub fn pitch(self) -> usize {
        self.size | 1
    }
}

/// The entries of a `rows` by `cols` matrix are dealt to a team in their order in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Deal {
    rows: usize,
    cols: usize,
    by_columns: bool,
    members: usize,
}

impl Deal {
    fn new(rows: usize, matrices: Matrices, kind: usize) -> Self {
        Self { rows, cols: matrices.size, by_columns: matrices.by_columns[kind], members: matrices.members }
    }

    fn share(self) -> usize {
        (self.rows * self.cols).div_ceil(self.members)
    }
}

/// The row and column of a member's entry, and whether there is one.
#[cube]
fn entry(rank: usize, index: usize, #[comptime] deal: Deal) -> (usize, usize, bool) {
    let count = comptime![deal.rows * deal.cols];
    let dealt = rank + index * deal.members;
    let is_even = comptime![count.is_multiple_of(deal.members)];
    let place = if is_even { dealt } else { min(dealt, count - 1) };
    let exists = if is_even { true.runtime() } else { dealt < count };
    if deal.by_columns {
        (place % deal.rows, place / deal.rows, exists)
    } else {
        (place / deal.cols, place % deal.cols, exists)
    }
}

/// A matrix for each team, in shared memory.
#[derive(CubeType)]
struct Board {
    mantissas: Shared<[Real]>,
    exponents: Shared<[i32]>,
    first: usize,
    #[cube(comptime)]
    matrices: Matrices,
}

#[cube]
impl Board {
    fn new(#[comptime] rows: usize, #[comptime] matrices: Matrices) -> Board {
        let room = comptime![(rows * matrices.pitch()) | 1];
        Board {
            mantissas: Shared::new_slice(comptime![room * matrices.teams]),
            exponents: Shared::new_slice(comptime![if matrices.is_wide() {
                room * matrices.teams
            } else {
                1
            }]),
            first: UNIT_POS as usize / matrices.members * room,
            matrices,
        }
    }

    fn put(&mut self, row: usize, col: usize, value: Wide) {
        let index = self.first + row * comptime![self.matrices.pitch()] + col;
        self.mantissas[index] = value.mantissa;
        if comptime![self.matrices.is_wide()] {
            self.exponents[index] = value.exponent;
        }
    }

    fn get(&self, row: usize, col: usize) -> Wide {
        let index = self.first + row * comptime![self.matrices.pitch()] + col;
        let exponent =
            if comptime![self.matrices.is_wide()] { self.exponents[index] } else { 0i32.runtime() };
        Wide { mantissa: self.mantissas[index], exponent }
    }
}

/// A member's entries of a matrix, in registers.
#[derive(CubeType)]
struct Hand {
    mantissas: Array<Real>,
    exponents: Array<i32>,
}

#[cube]
impl Hand {
    fn zeros(#[comptime] deal: Deal) -> Hand {
        let share = comptime![deal.share()];
        let mut hand = Hand { mantissas: Array::new(share), exponents: Array::new(share) };
        #[unroll]
        for index in 0..share {
            hand.set(index, Wide::plain(real(0.0)));
        }
        hand
    }

    fn get(&self, index: usize) -> Wide {
        Wide { mantissa: self.mantissas[index], exponent: self.exponents[index] }
    }

    fn set(&mut self, index: usize, value: Wide) {
        self.mantissas[index] = value.mantissa;
        self.exponents[index] = value.exponent;
    }
}

/// An entry of a factor or an addend as it is stored. [`taken`] readies it, once its load has arrived.
#[cube]
fn load(view: &View, step: usize, row: usize, col: usize, #[comptime] matrices: Matrices) -> Wide {
    if matrices.reads_summaries {
        let exponent = i32::cast_from(view.load::<Real>(step, row, 2 * col + 1));
        Wide { mantissa: view.load::<Real>(step, row, 2 * col), exponent }
    } else {
        Wide::plain(view.load::<Real>(step, row, col))
    }
}

#[cube]
fn taken(value: Wide, #[comptime] matrices: Matrices) -> Wide {
    if comptime![matrices.summarizes && !matrices.reads_summaries] {
        Wide::new(value.mantissa)
    } else {
        value
    }
}

#[cube]
fn add(x: Wide, y: Wide, #[comptime] matrices: Matrices) -> Wide {
    if comptime![matrices.is_wide()] { x.plus(y) } else { Wide::plain(x.mantissa + y.mantissa) }
}

#[cube]
fn rounded(x: Wide, #[comptime] matrices: Matrices) -> Real {
    if comptime![matrices.is_wide()] { x.normal().round() } else { x.mantissa }
}

#[cube]
fn sync(#[comptime] matrices: Matrices) {
    if matrices.in_plane {
        sync_plane();
    } else {
        sync_cube();
    }
}

/// What a team sweeps: a band of rows through a chunk of a sequence of a lane.
#[derive(CubeType)]
struct Task {
    rank: usize,
    lane: usize,
    sequence: usize,
    chunk: usize,
    /// The band's first row, and how many of the rows exist for it. A summary has the rows of the
    /// factors above those of the state.
    top: usize,
    rows: usize,
    first: usize,
    len: usize,
    /// The most steps of any team in the cube, and where the sequence ends.
    longest: usize,
    end: usize,
}

#[cube]
impl Task {
    fn new(arguments: &Arguments, #[comptime] matrices: Matrices) -> Task {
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
    fn entry(&self, index: usize, #[comptime] matrices: Matrices) -> (usize, usize, bool) {
        let (row, col, exists) = entry(self.rank, index, comptime![Deal::new(matrices.band, matrices, 1)]);
        (self.top + row, col, exists & (self.top + row < self.rows))
    }

    fn fetch_tile(
        &self,
        hand: &mut Hand,
        factors: &View,
        passed: usize,
        tile: usize,
        #[comptime] matrices: Matrices,
    ) {
        let deal = comptime![Deal::new(matrices.depth, matrices, 0)];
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

    fn fetch_addends(&self, hand: &mut Hand, addends: &View, passed: usize, #[comptime] matrices: Matrices) {
        let above = comptime![if matrices.summarizes { matrices.size } else { 0 }];
        if addends.exists() {
            #[unroll]
            for index in 0..comptime![Deal::new(matrices.band, matrices, 1).share()] {
                let (row, col, exists) = self.entry(index, matrices);
                hand.set(index, Wide::plain(real(0.0)));
                if exists & (passed < self.len) & (row >= above) {
                    hand.set(index, load(addends, self.first + passed, row - above, col, matrices));
                }
            }
        }
    }

    /// The forward state before a step. The adjoint meets that step before the one that made the state.
    fn fetch_prefix(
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
            for index in 0..comptime![Deal::new(matrices.band, matrices, 1).share()] {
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
    fn start(&self, arguments: &Arguments, #[comptime] matrices: Matrices) -> Hand {
        let deal = comptime![Deal::new(matrices.band, matrices, 1)];
        let (initial, carries) =
            (arguments.view(Port::Initial, self.lane), arguments.view(Port::Carries, self.lane));
        let mut state = Hand::zeros(deal);
        #[unroll]
        for index in 0..comptime![deal.share()] {
            let (row, col, exists) = self.entry(index, matrices);
            let mut value = identity(row, col, comptime![matrices.from_identity || matrices.summarizes]);
            if exists & comptime![!matrices.summarizes] {
                if self.chunk > 0 {
                    value = carries.load::<Real>(self.sequence * arguments.chunks + self.chunk, row, col);
                } else if initial.exists() {
                    value = initial.load::<Real>(self.sequence, row, col);
                }
            }
            state.set(
                index,
                if comptime![matrices.is_wide()] { Wide::new(value) } else { Wide::plain(value) },
            );
        }
        state
    }

    /// Writes `prefixᵀ @ adjoint` for a step.
    fn write_gradient(
        &self,
        view: &mut View,
        prefix: &Board,
        adjoint: &Board,
        passed: usize,
        #[comptime] matrices: Matrices,
    ) {
        let deal = comptime![Deal::new(matrices.size, matrices, 2)];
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

#[cube]
pub fn sweep(arguments: &Arguments, #[comptime] matrices: Matrices) {
    let task = Task::new(arguments, matrices);
    let (of_state, of_tile) =
        comptime![(Deal::new(matrices.band, matrices, 1), Deal::new(matrices.depth, matrices, 0))];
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
                states.store::<Real>(task.first + passed, row, col, rounded(shown, matrices));
                state.set(index, if comptime![matrices.is_wide()] { next.normal() } else { next });
            }
        }
    }

    let mut last = arguments.view(Port::Last, task.lane);
    #[unroll]
    for index in 0..share {
        let (row, col, exists) = task.entry(index, matrices);
        if exists {
            let value = state.get(index);
            if matrices.summarizes {
                let record = task.sequence * arguments.chunks + task.chunk;
                last.store::<Real>(record, row, 2 * col, value.mantissa);
                last.store::<i32>(record, row, 2 * col + 1, value.exponent);
            } else {
                last.store::<Real>(task.sequence, row, col, rounded(value, matrices));
            }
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
    let deal = comptime![Deal::new(matrices.band, matrices, 1)];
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
