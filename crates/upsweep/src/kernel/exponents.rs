//! The powers of two that a scaled product keeps apart from its mantissas.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::vector::store;
use crate::algebra::{DType, Scaled, power_of_two};
use crate::layout::Block;

/// A block of `i64`, used where it lies.
#[derive(Clone, Copy)]
pub struct Exponents<'a> {
    block: Block<'a>,
    /// Added to the bits of an `f64`, this carries into its exponent if storing the mantissa will.
    rounding: i64,
}

impl<'a> Exponents<'a> {
    /// Those of mantissas that are stored as `dtype`.
    pub fn new(block: Block<'a>, dtype: DType) -> Self {
        assert!(block.dtype() == DType::Int64);
        Self { block, rounding: rounding(dtype) }
    }

    #[inline(always)]
    pub fn block(self) -> Block<'a> {
        self.block
    }

    #[inline(always)]
    pub fn lanes(&self) -> usize {
        self.block.len(Block::LANE)
    }

    #[inline(always)]
    fn address(&self, [group, step, lane]: [usize; 3]) -> *mut i64 {
        self.block.address([group, step, 0, 0, 0, lane]).cast()
    }

    #[inline(always)]
    pub fn set(&self, index: [usize; 3], exponent: i64) {
        // SAFETY: the index and the type are checked.
        unsafe { self.address(index).write_unaligned(exponent) }
    }

    /// Writes the exponent of `number`, if there is such a lane, and returns its mantissa.
    pub fn take(&self, index: [usize; 3], number: Scaled) -> f64 {
        let carry = if number.mantissa.is_normal() { exponent_of(number.mantissa, self.rounding) } else { 0 };
        if index[2] < self.lanes() {
            self.set(index, number.exponent + carry);
        }
        number.mantissa * power_of_two(-carry)
    }

    /// The mantissas and exponents of `values · 2^apart`. None of the values is subnormal.
    #[inline(always)]
    pub fn split<S: Simd>(&self, values: f64x8<S>, apart: i64x8<S>) -> (f64x8<S>, i64x8<S>) {
        let (bits, is_normal): (i64x8<S>, _) = (values.bitcast(), values.is_normal());
        let shift = ((bits + self.rounding) & Scaled::FIELD as i64) - (Scaled::BIAS << 52);
        let shift = is_normal.select(shift, i64x8::splat(values.token(), 0));
        ((bits - shift).bitcast(), is_normal.select((shift >> 52) + apart, shift))
    }

    /// Writes the first `len` of `exponents` along `axis` from `first`, in the opposite order if `flipped`.
    #[inline(always)]
    pub fn store<S: Simd>(
        &self,
        first: [usize; 3],
        (axis, flipped): (usize, bool),
        len: usize,
        exponents: [i64x8<S>; 2],
    ) {
        let Some(last) = len.checked_sub(1) else { return };
        let mut ends = [first; 2];
        ends[usize::from(!flipped)][if axis == Block::STEP { 1 } else { 2 }] += last;
        let ([to, _], stride) = (ends.map(|end| self.address(end)), self.block.axes()[axis].stride);
        let stride = if flipped { -stride } else { stride };
        // SAFETY: both ends are checked.
        unsafe {
            if stride == 8 && len.is_multiple_of(8) {
                (0..len / 8).for_each(|half| store(to.add(8 * half).cast(), exponents[half]));
            } else {
                let each = [exponents[0].to_array(), exponents[1].to_array()];
                for (index, &exponent) in each.as_flattened()[..len].iter().enumerate() {
                    to.byte_offset(index as isize * stride).write_unaligned(exponent);
                }
            }
        }
    }
}

/// Half of the last place of `dtype`, in the bits of an `f64`. Half precision is rounded through `f32`.
pub fn rounding(dtype: DType) -> i64 {
    let half_place = |digits: u32| 1 << (f64::MANTISSA_DIGITS - digits - 1);
    match dtype.real() {
        DType::Float16 => half_place(half::f16::MANTISSA_DIGITS) + rounding(DType::Float32),
        DType::BFloat16 => half_place(half::bf16::MANTISSA_DIGITS) + rounding(DType::Float32),
        DType::Float32 => half_place(f32::MANTISSA_DIGITS),
        _ => 0,
    }
}

/// The power of two that leaves `value` in [0.5, 1) once it is rounded. It is finite and not zero.
#[inline(always)]
pub fn exponent_of(value: f64, rounding: i64) -> i64 {
    Scaled::from(f64::from_bits(value.to_bits() + rounding.cast_unsigned())).exponent
}
