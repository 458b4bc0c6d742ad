//! Optimal orders as formulas, each beside its inverse. `docs/balanced-order.md` has the proofs.

use num_integer::Integer;

use crate::modular::{Diagonals, Ring, subtract};
use crate::{Family, Sizes, Triple};

/// A formula, and which set plays which of its parts.
#[derive(Clone, Debug)]
pub(crate) struct ClosedForm {
    /// The formula's A is this set, and its H and T are the next two, cyclically.
    lead: usize,
    formula: Formula,
}

#[derive(Clone, Debug)]
enum Formula {
    Two(TwoFamilies),
    Three(ThreeFamilies),
}

impl ClosedForm {
    /// No size may be 0, and `families` is a subsequence of [`Family::ALL`].
    pub(crate) fn new(sizes: Sizes, families: &[Family]) -> Self {
        let lead = match families {
            // The lead's tag stays for a whole run, so take the shortest runs.
            [_, _, _] => (0..3).min_by_key(|&lead| run_length(rotate(sizes, lead))).unwrap_or(0),
            [Family::At, Family::Ht] => 2,
            [.., Family::Ht] => 1,
            _ => 0,
        };
        let formula = match families {
            [_, _, _] => Formula::Three(ThreeFamilies::new(rotate(sizes, lead))),
            _ => Formula::Two(TwoFamilies::new(rotate(sizes, lead))),
        };
        Self { lead, formula }
    }

    pub(crate) fn triple(&self, i: usize) -> Triple {
        let triple = match &self.formula {
            Formula::Two(formula) => formula.triple(i),
            Formula::Three(formula) => formula.triple(i),
        };
        rotate(triple, 3 - self.lead)
    }

    pub(crate) fn position(&self, triple: Triple) -> usize {
        match &self.formula {
            Formula::Two(formula) => formula.position(rotate(triple, self.lead)),
            Formula::Three(formula) => formula.position(rotate(triple, self.lead)),
        }
    }
}

fn rotate(values: [usize; 3], by: usize) -> [usize; 3] {
    std::array::from_fn(|i| values[(i + by) % 3])
}

fn run_length([_, h, t]: Sizes) -> usize {
    h.gcd(&t)
}

/// Balances `(a, h)`, `(a, t)` and the single tags.
///
/// The tags of A take turns. Each walks the diagonals of H × T, shifted by its starts on two rings.
#[derive(Clone, Debug)]
struct TwoFamilies {
    sizes: Sizes,
    grid: Diagonals,
    h_ring: Ring,
    t_ring: Ring,
}

impl TwoFamilies {
    fn new(sizes @ [a, h, t]: Sizes) -> Self {
        Self { sizes, grid: Diagonals::new(h, t), h_ring: Ring::new(a, h), t_ring: Ring::new(a, t) }
    }

    fn triple(&self, i: usize) -> Triple {
        let (round, a) = i.div_rem(&self.sizes[0]);
        let (h, t) = self.grid.cell(round);
        [a, (h + self.h_ring.start(a)) % self.sizes[1], (t + self.t_ring.start(a)) % self.sizes[2]]
    }

    fn position(&self, [a, h, t]: Triple) -> usize {
        let h = subtract(h, self.h_ring.start(a), self.sizes[1]);
        let t = subtract(t, self.t_ring.start(a), self.sizes[2]);
        self.grid.position(h, t) * self.sizes[0] + a
    }
}

/// Balances all three families.
///
/// H × T is cut into square tiles, as large as can be, so that the tiles form a single diagonal: a
/// ring. The tags of A walk round it, and each visit to a tile is a run along one of the tile's own
/// diagonals. A lap is as many runs as there are tiles, and its number chooses that diagonal.
#[derive(Clone, Debug)]
struct ThreeFamilies {
    walkers: usize,
    side: usize,
    tiles: usize,
    tiling: Diagonals,
    ring: Ring,
    laps: Diagonals,
}

impl ThreeFamilies {
    fn new(sizes @ [walkers, h, t]: Sizes) -> Self {
        let side = run_length(sizes);
        let tiles = (h / side) * (t / side);
        let tiling = Diagonals::new(h / side, t / side);
        Self {
            walkers,
            side,
            tiles,
            tiling,
            ring: Ring::new(walkers, tiles),
            laps: Diagonals::new(walkers, side),
        }
    }

    fn triple(&self, i: usize) -> Triple {
        let (run, along) = i.div_rem(&self.side);
        let (round, a) = run.div_rem(&self.walkers);
        let (row, column) = self.tiling.cell((round + self.ring.start(a)) % self.tiles);
        let (_, diagonal) = self.laps.cell(run / self.tiles);
        [a, row * self.side + along, column * self.side + (along + diagonal) % self.side]
    }

    fn position(&self, [a, h, t]: Triple) -> usize {
        let tile = self.tiling.position(h / self.side, t / self.side);
        let first_visit = subtract(tile, self.ring.start(a), self.tiles) * self.walkers + a;
        let (first_lap, within_lap) = first_visit.div_rem(&self.tiles);
        let lap = self.laps.position(first_lap, subtract(t, h, self.side));
        (lap * self.tiles + within_lap) * self.side + h % self.side
    }
}
