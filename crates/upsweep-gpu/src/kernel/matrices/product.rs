//! Products of a band of the state with another matrix, both in shared memory.

use cubecl::prelude::*;

use super::Matrices;
use super::storage::{Board, Deal, Hand, entry};
use crate::kernel::monoid::is_nonzero;
use crate::kernel::wide::Wide;

/// Longer sums are not unrolled.
const UNROLLED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    matrices: Matrices,
    /// Whether it is `otherᵀ @ band`, or else some columns of the band `@ other`.
    is_outer: bool,
    deal: Deal,
    terms: usize,
}

impl Product {
    /// With a tile of a factor.
    pub fn of_step(matrices: Matrices) -> Self {
        Self { matrices, is_outer: false, deal: Deal::of_state(matrices), terms: matrices.depth }
    }

    /// With the forward state, which gives the gradient of a factor.
    pub fn of_gradient(matrices: Matrices) -> Self {
        Self { matrices, is_outer: true, deal: Deal::of_gradient(matrices), terms: matrices.band }
    }
}

#[cube]
pub fn add(x: Wide, y: Wide, #[comptime] matrices: Matrices) -> Wide {
    if comptime![matrices.is_wide()] { x.plus(y) } else { Wide::plain(x.mantissa + y.mantissa) }
}

/// Adds to `totals` a member's entries of the product, from its entry `start` on.
///
/// The terms are those from `first` that are below `end`. That is no constant, or the compiler would unroll the rare loop
/// over them too, and take most of the registers.
#[cube]
pub fn multiply(
    totals: &mut Hand,
    band: &Board,
    other: &Board,
    rank: usize,
    start: usize,
    first: usize,
    end: usize,
    #[comptime] product: Product,
) {
    let (matrices, len) = comptime![(product.matrices, totals.len)];
    let is_whole = comptime![product.is_outer || matrices.size.is_multiple_of(product.terms)];
    let mut before = Hand::zeros(len);
    before.copy(&*totals);
    // Wide terms are all added at the largest of their exponents, which spares aligning the sum with each.
    if comptime![matrices.is_wide()] {
        let mut tops = Array::<i32>::new(len);
        #[unroll]
        for index in 0..len {
            tops[index] = totals.get(index).rank();
        }
        #[unroll(product.terms <= UNROLLED)]
        for inner in 0..product.terms {
            if is_whole | (first + inner < end) {
                #[unroll]
                for index in 0..len {
                    let (weight, x) = pair(band, other, rank, start + index, first, inner, product);
                    tops[index] = max(tops[index], weight.exponent + x.exponent);
                }
            }
        }
        #[unroll]
        for index in 0..len {
            totals.set(index, totals.get(index).ranked().at(tops[index]));
        }
    }
    #[unroll(product.terms <= UNROLLED)]
    for inner in 0..product.terms {
        if is_whole | (first + inner < end) {
            #[unroll]
            for index in 0..len {
                let (weight, x) = pair(band, other, rank, start + index, first, inner, product);
                let (total, term) = (totals.get(index), weight.times(x));
                let is_wide = comptime![matrices.is_wide()];
                totals.set(index, if is_wide { total.plus_lesser(term) } else { add(total, term, matrices) });
            }
        }
    }
    // Only a sum that is NaN can have multiplied a zero by what is not finite. That spares a test of each term.
    #[unroll]
    for index in 0..comptime![if matrices.adjoint { len } else { 0 }] {
        if totals.get(index).mantissa.is_nan() {
            totals.set(index, before.get(index));
            let mut inner = 0;
            while (inner < min(product.terms, end - first)) & !totals.get(index).mantissa.is_nan() {
                let (weight, x) = pair(band, other, rank, start + index, first, inner, product);
                if is_nonzero(weight.mantissa) {
                    totals.set(index, add(totals.get(index), weight.times(x), matrices));
                }
                inner += 1;
            }
        }
    }
}

/// The entries of the band and of the other matrix in one term of a member's entry.
#[cube]
fn pair(
    band: &Board,
    other: &Board,
    rank: usize,
    index: usize,
    first: usize,
    inner: usize,
    #[comptime] product: Product,
) -> (Wide, Wide) {
    let (row, col, _) = entry(rank, index, product.deal);
    if product.is_outer {
        (band.get(inner, col), other.get(inner, row))
    } else {
        (band.get(row, first + inner), other.get(inner, col))
    }
}
