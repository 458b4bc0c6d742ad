//! Numbers with a lane in each element of a vector.

use fearless_simd::{f64x8, i64x8, prelude::*};

use super::{Adjoints, Kernels, NEAR, Products, Watch, powers_of_two};
use crate::algebra::{Scaled, power_of_two};
use crate::kernel::magnitudes::Magnitudes;
use crate::kernel::simd::vectorized;
use crate::kernel::specialize::specialized;
use crate::kernel::vector::{Real, splat};
use crate::kernel::{Across, Lookahead, Tile, Tiles};
use crate::layout::Block;

/// Steps between checks of the running product's range.
const SPAN: usize = 8;

/// The factors of a span are tame if any of them multiply to zero, or to within 2 to this power or its negative.
/// That leaves room for the whole range of `f32` inside that of `f64`.
const REACH: i64 = 800;

impl<T: Real> Kernels for Across<T> {
    fn forward(products: &mut [Products], tiles: &Tiles<Self>, exclusive: bool, ahead: &mut Lookahead) {
        match tiles.states {
            Some(out) if tiles.exponents.is_some() => {
                vectorized!(simd => multiply_apart(simd, products, tiles, out, exclusive))
            }
            None => vectorized!(simd => multiply::<_, T, false>(simd, products, tiles, None, ahead)),
            Some(out) if exclusive => {
                vectorized!(simd => multiply::<_, T, true>(simd, products, tiles, Some(out), ahead))
            }
            Some(out) => {
                vectorized!(simd => multiply::<_, T, false>(simd, products, tiles, Some(out), ahead))
            }
        }
    }

    fn backward(adjoints: &mut [Adjoints], tiles: &Tiles<Self>, exclusive: bool, ahead: &mut Lookahead) {
        specialized!(simd, tiles: FACTORS | ADDENDS | PREFIXES | GRADIENTS
            => pull_back(simd, adjoints, tiles, exclusive, ahead));
    }
}

#[inline(always)]
fn multiply<S: Simd, T: Real, const EXCLUSIVE: bool>(
    simd: S,
    products: &mut [Products],
    tiles: &Tiles<Across<T>>,
    out: Option<Tile<Across<T>>>,
    ahead: &mut Lookahead,
) {
    let (x, steps, marks) = (tiles.factors(), tiles.steps, tiles.marks(false));
    // Lanes that are read where they lie ask for the same steps of the next tile.
    let later = if tiles.lie_by_steps() { steps } else { 0 };
    for (group, products) in products.iter_mut().enumerate() {
        for start in (0..steps).step_by(SPAN) {
            if later == 0 {
                ahead.fetch(if out.is_some() { 2 * SPAN + 1 } else { SPAN + 1 });
            }
            let len = SPAN.min(steps - start);
            let starts =
                tiles.keep.map_or(0, |_| (0..len).map(|k| u32::from(marks.starts(start + k)) << k).sum());
            // Two calls, so that the usual one has a constant length and unrolls.
            let done = match (len, starts) {
                (SPAN, 0) => {
                    multiply_span::<S, T, EXCLUSIVE>(simd, products, (x, out), later, [group, start, SPAN], 0)
                }
                _ => multiply_span::<S, T, EXCLUSIVE>(
                    simd,
                    products,
                    (x, out),
                    later,
                    [group, start, len],
                    starts,
                ),
            };
            if !done {
                products.multiply_scaled(tiles, group, start..start + len, EXCLUSIVE);
            }
        }
    }
}

/// Crosses one span if its factors are tame. Otherwise returns false, with nothing written.
/// `starts` has a bit for each of its steps that starts a sequence.
#[inline(always)]
fn multiply_span<S: Simd, T: Real, const EXCLUSIVE: bool>(
    simd: S,
    products: &mut Products,
    (x, out): (Tile<Across<T>>, Option<Tile<Across<T>>>),
    ahead: usize,
    span @ [.., len]: [usize; 3],
    starts: u32,
) -> bool {
    let (mut range, x) = (Magnitudes::new(simd), x.column(span, ahead));
    for step in 0..len {
        range.include(x(step).load(simd));
    }
    if !range.are_within(power_of_two(REACH / SPAN as i64)) {
        for half in 0..T::HALVES {
            let mut extremes = Magnitudes::new(simd);
            for step in 0..len {
                extremes.compound(x(step).widen(simd)[half]);
            }
            if !extremes.are_within(power_of_two(REACH)) {
                return false;
            }
        }
    }

    // An output is `local * scale * rest`, where `local` starts from 1 in each span.
    let one = f64x8::splat(simd, 1.0);
    let (mut local, mut scale, mut rest) = ([one; 2], [one; 2], [one; 2]);
    let [low, high] = products.exponents;
    let whole = (i64x8::load_array(simd, low) | i64x8::load_array(simd, high)).simd_eq(0).all_true();
    for half in 0..T::HALVES {
        scale[half] = products.mantissas.halves(simd)[half];
        if !whole {
            let exponent = i64x8::load_array(simd, products.exponents[half]);
            let first = if T::HALVES == 1 { exponent >> 1 } else { exponent };
            scale[half] *= powers_of_two::<S, _, f64x8<S>>(first, 1023);
            rest[half] = powers_of_two(exponent - first, 1023);
        }
    }
    let out = out.as_ref().map(
        #[inline(always)]
        |out| out.column(span, ahead),
    );
    for step in 0..len {
        let factors = x(step).widen(simd);
        if starts >> step & 1 == 1 {
            (local, scale, rest, *products) = ([one; 2], [one; 2], [one; 2], Products::ONE);
        }
        let mut outputs = local;
        for half in 0..T::HALVES {
            local[half] *= factors[half];
            outputs[half] = if EXCLUSIVE { outputs[half] } else { local[half] } * scale[half];
            if T::HALVES == 1 {
                outputs[half] *= rest[half];
            }
        }
        if let Some(out) = out {
            out(step).store(T::narrow(outputs));
        }
    }

    let mut range = Magnitudes::new(simd);
    for (half, local) in local[..T::HALVES].iter_mut().enumerate() {
        *local *= products.mantissas.halves(simd)[half];
        products.mantissas.0[half] = local.to_array();
        range.include(*local);
    }
    if whole && range.are_within(power_of_two(NEAR)) {
        return true;
    }
    // This is `Scaled::new` on vectors. A tame span cannot make a subnormal mantissa.
    for (half, &product) in local[..T::HALVES].iter().enumerate() {
        let (bits, normal): (i64x8<S>, _) = (product.bitcast(), product.is_normal());
        let field = Scaled::FIELD as i64;
        let exponent =
            i64x8::load_array(simd, products.exponents[half]) + ((bits & field) >> 52) - Scaled::BIAS;
        let mantissa: f64x8<S> = (bits & !field | Scaled::BIAS << 52).bitcast();
        products.mantissas.0[half] = normal.select(mantissa, product).to_array();
        products.exponents[half] = normal.select(exponent, i64x8::splat(simd, 0)).to_array();
    }
    true
}

/// The same, with the exponent of each output apart.
#[inline(always)]
fn multiply_apart<S: Simd, T: Real>(
    simd: S,
    products: &mut [Products],
    tiles: &Tiles<Across<T>>,
    out: Tile<Across<T>>,
    exclusive: bool,
) {
    let (x, exponents) = (tiles.factors(), tiles.exponents.expect("they are wanted"));
    for step in 0..tiles.steps {
        for (group, products) in products.iter_mut().enumerate() {
            let (before, span) = (*products, [group, step, 1]);
            if !multiply_span::<S, T, false>(simd, products, (x, None), 0, span, 0) {
                products.multiply_scaled(&tiles.inputs(), group, step..step + 1, false);
            }
            let shown = if exclusive { &before } else { &*products };
            let mut halves = [(f64x8::splat(simd, 0.0), i64x8::splat(simd, 0)); 2];
            for (half, split) in halves[..T::HALVES].iter_mut().enumerate() {
                let mantissas = shown.mantissas.halves(simd)[half];
                *split = exponents.split(mantissas, i64x8::load_array(simd, shown.exponents[half]));
            }
            let [low, high] = halves;
            out.store([group, step, 0, 0, 0], T::narrow([low.0, high.0]));
            exponents.store([group, step, 0], (Block::LANE, false), exponents.lanes(), [low.1, high.1]);
        }
    }
}

#[inline(always)]
fn pull_back<S: Simd, T: Real>(
    simd: S,
    adjoints: &mut [Adjoints],
    tiles: &Tiles<Across<T>>,
    exclusive: bool,
    ahead: &mut Lookahead,
) {
    let (zero, one): (T::Line<S>, _) = (splat(simd, 0.0), splat(simd, 1.0));
    let (marks, by_steps) = (tiles.marks(false), tiles.lie_by_steps());
    for (group, adjoints) in adjoints.iter_mut().enumerate() {
        let mut s = adjoints.values.halves(simd);
        let mut watch = Watch::<S, T>::new(simd);
        tiles.for_each_step(
            group,
            if by_steps { tiles.steps } else { 0 },
            #[inline(always)]
            |step, here| {
                if !by_steps {
                    ahead.fetch(4);
                }
                let starts = marks.starts(step);
                let x = match here.factors {
                    Some(factors) if !starts => factors.load(simd),
                    _ => zero,
                };
                let g = match here.addends {
                    Some(upstream) if !(starts && exclusive) => upstream.load(simd),
                    _ => zero,
                };
                if let (Some(prefixes), Some(out)) = (here.prefixes, here.gradients) {
                    let y = if starts { one } else { prefixes.load(simd) };
                    let [low, high] = T::widen(y);
                    let gradient = T::narrow([low * s[0], high * s[1]]);
                    watch.prefix(y);
                    watch.gradient(gradient);
                    out.store(gradient);
                }
                watch.factors.include(x);
                let (x, g) = (T::widen(x), T::widen(g));
                for half in 0..T::HALVES {
                    watch.adjoints[half].include(s[half]);
                    s[half] = s[half].mul_add(x[half], g[half]);
                }
            },
        );
        adjoints.doubts.add(watch.doubts(
            #[inline(always)]
            |lanes| lanes,
        ));
        for (half, s) in s[..T::HALVES].iter().enumerate() {
            adjoints.values.0[half] = s.to_array();
            adjoints.doubts.broken |= (!s.is_finite()).to_bitmask() << (8 * half);
        }
    }
}
