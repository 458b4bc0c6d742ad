//! The two pieces of modular arithmetic from which the closed forms are built.
//!
//! Each takes two positive sizes whose product is at most `isize::MAX`. `docs/balanced-order.md`
//! proves their properties, as the lemmas of the same names.

use num_integer::Integer;

/// `x - y` modulo `n`.
pub(crate) fn subtract(x: usize, y: usize, n: usize) -> usize {
    (x % n + n - y % n) % n
}

/// Division by a number that is coprime to the modulus.
#[derive(Clone, Copy, Debug)]
struct Divisor {
    inverse: usize,
    modulus: usize,
}

impl Divisor {
    fn new(value: usize, modulus: usize) -> Self {
        let inverse = (value as i128).extended_gcd(&(modulus as i128)).x.rem_euclid(modulus as i128);
        Self { inverse: inverse as usize, modulus }
    }

    fn divide(self, x: usize) -> usize {
        (x as u128 * self.inverse as u128 % self.modulus as u128) as usize
    }
}

/// Every cell of a grid, one wrapped diagonal after another.
///
/// Each aligned block of `rows` cells meets every row, and each of `columns` cells every column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Diagonals {
    rows: usize,
    columns: usize,
    count: usize,
    length: usize,
    by_rows: Divisor,
}

impl Diagonals {
    pub(crate) fn new(rows: usize, columns: usize) -> Self {
        let (count, length) = rows.gcd_lcm(&columns);
        Self { rows, columns, count, length, by_rows: Divisor::new(rows / count, columns / count) }
    }

    pub(crate) fn cell(&self, k: usize) -> (usize, usize) {
        (k % self.rows, (k + k / self.length) % self.columns)
    }

    /// The inverse of `cell`, by the Chinese remainder theorem.
    pub(crate) fn position(&self, row: usize, column: usize) -> usize {
        let (gap, diagonal) = subtract(column, row, self.columns).div_rem(&self.count);
        diagonal * self.length + self.by_rows.divide(gap) * self.rows + row
    }
}

/// Walkers spaced evenly round a ring of cells, who take turns to step forward by one.
///
/// They start so that each aligned block of `cells` turns visits every cell.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    /// The greatest common divisor of the numbers of walkers and cells. The ring is so many equal arcs.
    arcs: usize,
    walkers_per_arc: usize,
    cells_per_arc: usize,
    by_cells: Divisor,
}

impl Ring {
    pub(crate) fn new(walkers: usize, cells: usize) -> Self {
        let arcs = walkers.gcd(&cells);
        let (walkers_per_arc, cells_per_arc) = (walkers / arcs, cells / arcs);
        Self { arcs, walkers_per_arc, cells_per_arc, by_cells: Divisor::new(cells_per_arc, walkers_per_arc) }
    }

    /// The first cell, not yet reduced modulo `cells`, of a walker. In the proof, `time * arcs` is τ.
    pub(crate) fn start(&self, walker: usize) -> usize {
        let (time, arc) = walker.div_rem(&self.arcs);
        // The one place in an arc whose walker is exactly on a cell at this time.
        let place = self.by_cells.divide(self.walkers_per_arc - time);
        (time + place * self.cells_per_arc) / self.walkers_per_arc + arc * self.cells_per_arc
    }
}
