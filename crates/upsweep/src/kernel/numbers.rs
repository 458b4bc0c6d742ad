//! Products of real numbers on tiles, in `f64`, behind range guards.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::simd::vectorized;
use super::vector::{Real, splat};
use super::{Tile, Tiles};
use crate::algebra::Scaled;
use crate::layout::Block;

/// Steps between renormalisations of the running product.
const SPAN: usize = 8;

/// Factors within this ratio of 1, and zeros, are tame: [`SPAN`] of them multiply to within
/// 2^±800, which leaves room for the whole range of `f32` inside that of `f64`.
const TAME: f64 = (1_u128 << 100) as f64;

/// The product of two numbers that are both above this, 2^-500, does not underflow.
pub const FAINT: f64 = f64::from_bits((1023 - 500) << 52);

/// The running products of one group of lanes, each a [`Scaled`].
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Products {
    mantissas: [[f64; 8]; 2],
    exponents: [[i64; 8]; 2],
}

impl Products {
    pub const ONE: Self =
        Self { mantissas: [[Scaled::ONE.mantissa; 8]; 2], exponents: [[Scaled::ONE.exponent; 8]; 2] };

    #[inline(always)]
    pub fn get(&self, lane: usize) -> Scaled {
        Scaled {
            mantissa: self.mantissas.as_flattened()[lane],
            exponent: self.exponents.as_flattened()[lane],
        }
    }

    #[inline(always)]
    pub fn set(&mut self, lane: usize, product: Scaled) {
        self.mantissas.as_flattened_mut()[lane] = product.mantissa;
        self.exponents.as_flattened_mut()[lane] = product.exponent;
    }
}

/// `y[i] = y[i-1] * x[i]`, for each group of `products`.
pub fn forward<T: Real>(products: &mut [Products], x: &Tile<T>, out: Option<&Tile<T>>, exclusive: bool) {
    match out {
        None => vectorized!(simd => multiply::<_, T, false>(simd, products, *x, None)),
        Some(out) if exclusive => vectorized!(simd => multiply::<_, T, true>(simd, products, *x, Some(*out))),
        Some(out) => vectorized!(simd => multiply::<_, T, false>(simd, products, *x, Some(*out))),
    }
}

#[inline(always)]
fn multiply<S: Simd, T: Real, const EXCLUSIVE: bool>(
    simd: S,
    products: &mut [Products],
    x: Tile<T>,
    out: Option<Tile<T>>,
) {
    let steps = x.len(Block::STEP);
    for (group, products) in products.iter_mut().enumerate() {
        for start in (0..steps).step_by(SPAN) {
            // Two calls, so that the usual one has a constant length and unrolls.
            let done = match steps - start {
                SPAN.. => multiply_span::<S, T, EXCLUSIVE>(simd, products, x, out, group, start, SPAN),
                len => multiply_span::<S, T, EXCLUSIVE>(simd, products, x, out, group, start, len),
            };
            if !done {
                let span = start..steps.min(start + SPAN);
                multiply_scaled(products, x.block(), out.as_ref().map(Tile::block), group, span, EXCLUSIVE);
            }
        }
    }
}

/// Crosses one span if its factors are tame. Otherwise returns false, with nothing written.
#[inline(always)]
fn multiply_span<S: Simd, T: Real, const EXCLUSIVE: bool>(
    simd: S,
    products: &mut Products,
    x: Tile<T>,
    out: Option<Tile<T>>,
    group: usize,
    start: usize,
    len: usize,
) -> bool {
    let x = x.narrow(Block::STEP, start..start + len);
    let mut range = Magnitudes::<T::Line<S>>::new(simd);
    for step in 0..len {
        range.include(x.load(simd, [group, step, 0, 0, 0]));
    }
    let (floor, ceiling): (T::Line<S>, T::Line<S>) = (splat(simd, 1.0 / TAME), splat(simd, TAME));
    if !(range.least.simd_ge(floor) & range.most.simd_le(ceiling)).all_true() {
        return false;
    }

    // An output is `local * scale * rest`, where `local` starts from 1 in each span.
    let one = f64x8::splat(simd, 1.0);
    let (mut local, mut scale, mut rest) = ([one; 2], [one; 2], [one; 2]);
    for half in 0..T::HALVES {
        let exponent = i64x8::load_array(simd, products.exponents[half]);
        let first = if T::HALVES == 1 { exponent >> 1 } else { exponent };
        scale[half] = f64x8::load_array(simd, products.mantissas[half]) * power_of_two(first);
        rest[half] = power_of_two(exponent - first);
    }
    let out = out.map(
        #[inline(always)]
        |out| out.narrow(Block::STEP, start..start + len),
    );
    for step in 0..len {
        let factors = T::widen(x.load(simd, [group, step, 0, 0, 0]));
        let mut outputs = local;
        for half in 0..T::HALVES {
            local[half] *= factors[half];
            outputs[half] = if EXCLUSIVE { outputs[half] } else { local[half] } * scale[half];
            if T::HALVES == 1 {
                outputs[half] *= rest[half];
            }
        }
        if let Some(out) = out {
            out.store([group, step, 0, 0, 0], T::narrow(outputs));
        }
    }

    // This is `Scaled::new` on vectors. A tame span cannot make a subnormal mantissa.
    for (half, &local) in local[..T::HALVES].iter().enumerate() {
        let product = f64x8::load_array(simd, products.mantissas[half]) * local;
        let (bits, normal): (i64x8<S>, _) = (product.bitcast(), product.is_normal());
        let field = Scaled::FIELD as i64;
        let exponent =
            i64x8::load_array(simd, products.exponents[half]) + ((bits & field) >> 52) - Scaled::BIAS;
        let mantissa: f64x8<S> = (bits & !field | Scaled::BIAS << 52).bitcast();
        products.mantissas[half] = normal.select(mantissa, product).to_array();
        products.exponents[half] = normal.select(exponent, i64x8::splat(simd, 0)).to_array();
    }
    true
}

/// The rescue: the plain loop, on numbers without a range.
#[cold]
#[inline(never)]
fn multiply_scaled(
    products: &mut Products,
    x: &Block,
    out: Option<&Block>,
    group: usize,
    steps: std::ops::Range<usize>,
    exclusive: bool,
) {
    for step in steps {
        for lane in 0..x.len(Block::LANE) {
            let (index, before) = ([group, step, 0, 0, 0, lane], products.get(lane));
            let after = before * x.get(index).into();
            products.set(lane, after);
            if let Some(out) = out {
                out.set(index, if exclusive { before } else { after }.to_f64());
            }
        }
    }
}

/// Zero below the normal range, and the largest power above it.
#[inline(always)]
fn power_of_two<S: Simd>(exponent: i64x8<S>) -> f64x8<S> {
    ((exponent.max(-1023).min(1023) + 1023) << 52).bitcast()
}

/// The running adjoints of one group of lanes, and a bit for each lane in each of three doubts.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Adjoints {
    pub values: [[f64; 8]; 2],
    /// Something was not finite, or a prefix underflowed where its adjoint is large.
    pub broken: u64,
    /// An adjoint may have underflowed.
    pub faint: u64,
    /// Something might magnify that error.
    pub grows: u64,
}

impl Adjoints {
    /// The lanes whose gradients cannot be trusted.
    pub fn doubtful(&self) -> u64 {
        self.broken | self.faint & self.grows
    }

    /// Lays the doubts of `chunks` on the first lane, which they are chunks of.
    pub fn add_doubts_of_any_lane(&mut self, chunks: &Self) {
        self.broken |= u64::from(chunks.broken != 0);
        self.faint |= u64::from(chunks.faint != 0);
        self.grows |= u64::from(chunks.grows != 0);
    }
}

/// Sets the adjoints to a tile of one step.
pub fn load_adjoints<T: Real>(adjoints: &mut [Adjoints], from: &Tile<T>) {
    vectorized!(simd => for (group, adjoints) in adjoints.iter_mut().enumerate() {
        let [low, high] = T::widen(from.load(simd, [group, 0, 0, 0, 0]));
        adjoints.values = [low.to_array(), high.to_array()];
    });
}

/// `grad[i] = y[i-1] * s[i]` and `s[i-1] = g[i-1] + s[i] * x[i]`, for each group of `adjoints`.
pub fn backward<T: Real>(adjoints: &mut [Adjoints], tiles: &Tiles<T>) {
    vectorized!(simd => pull_back(simd, adjoints, *tiles));
}

#[inline(always)]
fn pull_back<S: Simd, T: Real>(simd: S, adjoints: &mut [Adjoints], tiles: Tiles<T>) {
    let (zero, one): (T::Line<S>, T::Line<S>) = (splat(simd, 0.0), splat(simd, 1.0));
    for (group, adjoints) in adjoints.iter_mut().enumerate() {
        let mut s =
            [f64x8::load_array(simd, adjoints.values[0]), f64x8::load_array(simd, adjoints.values[1])];
        let mut s_range = [Magnitudes::<f64x8<S>>::new(simd); 2];
        let mut x_range = Magnitudes::<T::Line<S>>::new(simd);
        // A sum bounds the prefixes as a maximum would, and keeps a NaN.
        let (mut y_least, mut y_sum) = (one, zero);
        for step in 0..tiles.factors.len(Block::STEP) {
            let index = [group, step, 0, 0, 0];
            let x = tiles.factors.load(simd, index);
            let g = if let Some(upstream) = tiles.upstream { upstream.load(simd, index) } else { zero };
            if let Some(out) = tiles.out {
                let y = if let Some(prefixes) = tiles.prefixes { prefixes.load(simd, index) } else { one };
                (y_least, y_sum) = (y.abs().min(y_least), y.abs() + y_sum);
                let y = T::widen(y);
                out.store(index, T::narrow([y[0] * s[0], y[1] * s[1]]));
            }
            x_range.include(x);
            let (x, g) = (T::widen(x), T::widen(g));
            for half in 0..T::HALVES {
                s_range[half].include(s[half]);
                s[half] = s[half].mul_add(x[half], g[half]);
            }
        }

        // A prefix that underflowed is off by one subnormal at most. Times an adjoint up to
        // `magnifier`, that is still below the smallest normal number, which is allowed.
        let magnifier = 0.5 / T::epsilon().into();
        let (mut s_finite, mut s_large, mut s_faint) = (0, 0, 0);
        for half in 0..T::HALVES {
            adjoints.values[half] = s[half].to_array();
            s_finite |= s[half].is_finite().to_bitmask() << (8 * half);
            s_large |= s_range[half].most.simd_gt(magnifier).to_bitmask() << (8 * half);
            s_faint |= s_range[half].least.simd_lt(FAINT).to_bitmask() << (8 * half);
        }
        let y_lost = y_least.simd_lt(T::min_positive_value()).to_bitmask();
        adjoints.broken |=
            (s_finite & y_sum.is_finite().to_bitmask()) ^ ((1 << T::LANES) - 1) | y_lost & s_large;
        adjoints.faint |= s_faint | x_range.least.simd_lt(T::from_f64(FAINT)).to_bitmask();
        // Each of N underflows is off by 2^-1075, so prefixes up to 2^16 leave room for N = 2^37.
        adjoints.grows |= (x_range.most.simd_gt(one) | y_sum.simd_gt(T::from_f64(65536.0))).to_bitmask();
    }
}

/// The least magnitude that is not zero, and the greatest, of 1 and all that was included.
#[derive(Clone, Copy)]
struct Magnitudes<V> {
    least: V,
    most: V,
}

impl<V> Magnitudes<V> {
    #[inline(always)]
    fn new<S: Simd>(simd: S) -> Self
    where
        V: SimdFloat<S, Element: Real>,
    {
        Self { least: splat(simd, 1.0), most: splat(simd, 1.0) }
    }

    #[inline(always)]
    fn include<S: Simd>(&mut self, value: V)
    where
        V: SimdFloat<S, Element: Real>,
    {
        let (magnitude, zero): (V, V) = (value.abs(), splat(value.token(), 0.0));
        self.least = value.simd_eq(zero).select(self.least, magnitude.min(self.least));
        self.most = magnitude.max(self.most);
    }
}
