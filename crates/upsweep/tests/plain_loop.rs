//! Random calls against the plain loop, on every instruction set.
//!
//! Factors are signed permutations and the rest small integers, so every order of summation is exact.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use upsweep::ndarray::{Array, Array2, Array3, Array4, Axis, ShapeBuilder, s};
use upsweep::num_complex::{Complex32, Complex64};
use upsweep::{Element, Side, chain_matmul, cummatmul, cumprod};

#[derive(Clone, Debug)]
struct Case {
    lanes: usize,
    steps: usize,
    size: usize,
    initial_rows: Option<usize>,
    reverse: bool,
    exclusive: bool,
    left: bool,
    by_columns: bool,
    seed: usize,
}

prop_compose! {
    fn cases()(
        (lanes, steps, size) in prop_oneof![
            (0..40_usize, 0..70_usize, Just(1_usize)),
            (1..4_usize, 0..3000_usize, 1..4_usize),
            (1..20_usize, 0..12_usize, 2..10_usize),
            (1..3_usize, 0..20_usize, 5..36_usize),
        ],
        initial_rows in proptest::option::of(1..6_usize),
        [reverse, exclusive, left, by_columns] in any::<[bool; 4]>(),
        seed in 0..1_000_000_usize,
    ) -> Case {
        Case { lanes, steps, size, initial_rows, reverse, exclusive, left, by_columns, seed }
    }
}

/// Complex matrices, indexed by lane and step.
type Stack = Array4<Complex64>;

/// The output, and the gradients of the factors and of `initial`, for products on the right.
fn plain_loop(
    case: &Case,
    a: &Stack,
    initial: &Array3<Complex64>,
    grad: &Stack,
) -> (Stack, Stack, Array3<Complex64>) {
    let adjoint = |m: &Array2<Complex64>| m.t().mapv(|z| z.conj());
    let (mut output, mut a_grad, mut initial_grad) = (grad.clone(), a.clone(), initial.clone());
    for lane in 0..case.lanes {
        let at = |k| s![lane, if case.reverse { case.steps - 1 - k } else { k }, .., ..];
        let mut y = vec![initial.index_axis(Axis(0), lane).to_owned()];
        (0..case.steps).for_each(|k| y.push(y[k].dot(&a.slice(at(k)))));
        let mut s = Array2::zeros(y[0].dim());
        for k in (0..case.steps).rev() {
            output.slice_mut(at(k)).assign(&y[k + usize::from(!case.exclusive)]);
            if !case.exclusive {
                s += &grad.slice(at(k));
            }
            a_grad.slice_mut(at(k)).assign(&adjoint(&y[k]).dot(&s));
            s = s.dot(&adjoint(&a.slice(at(k)).to_owned()));
            if case.exclusive {
                s += &grad.slice(at(k));
            }
        }
        initial_grad.index_axis_mut(Axis(0), lane).assign(&s);
    }
    (output, a_grad, initial_grad)
}

/// Checks one type, whose numbers are integer multiples of 1 and `unit`.
fn check<T: Element + PartialEq>(case: &Case, unit: Complex64, cast: fn(Complex64) -> T) {
    let Case { lanes, steps, size, .. } = *case;
    let hash = |key: [usize; 4]| key.iter().fold(case.seed, |h, k| (h + k + 1) * 48_271 % 2_147_483_647) / 7;
    let number = |key| unit.powi((hash(key) % 4) as i32);
    let rows = case.initial_rows.map_or(size, |rows| if size == 1 { 1 } else { rows });
    let a = Array::from_shape_fn((lanes, steps, size, size), |(l, k, i, j)| {
        number([l, k, i, 0]) * f64::from((i + hash([l, k, 0, 1])) % size == size - 1 - j)
    });
    let grad = Array::from_shape_fn((lanes, steps, rows, size), |(l, k, i, j)| number([j, i, k, l]));
    let initial = Array::from_shape_fn((lanes, rows, size), |(l, i, j)| match case.initial_rows {
        Some(_) => number([l, i, j, 2]) * 2.0,
        None => f64::from(i == j).into(),
    });
    let (output, a_grad, initial_grad) = plain_loop(case, &a, &initial, &grad);

    // The left side is the right side on transposes.
    let stored = |stack: &Stack| {
        let view = stack.view().permuted_axes(if case.left { [0, 1, 3, 2] } else { [0, 1, 2, 3] });
        Array::from_shape_fn(view.dim().set_f(case.by_columns), |index| cast(view[index]))
    };
    let state = |states: Array3<Complex64>| stored(&states.insert_axis(Axis(1))).remove_axis(Axis(1));
    let [a, grad, output, a_grad] = [&a, &grad, &output, &a_grad].map(stored);
    let (initial, initial_grad) = (state(initial), state(initial_grad));
    let side = if case.left { Side::Left } else { Side::Right };

    let mut scan = cummatmul().side(side).reverse(case.reverse).exclusive(case.exclusive);
    let mut chain = chain_matmul().side(side).reverse(case.reverse);
    if case.initial_rows.is_some() {
        (scan, chain) = (scan.initial(&initial), chain.initial(&initial));
    }
    let tape = scan.clone().record(&a).unwrap();
    assert_eq!(tape.output(), output);
    for gradients in [tape.backward(&grad).unwrap(), scan.backward(&grad, &a).unwrap()] {
        assert_eq!(gradients.input, a_grad);
        assert_eq!(gradients.initial, case.initial_rows.map(|_| initial_grad.clone().into_dyn()));
    }
    if rows == size {
        let mut in_place = a.clone();
        scan.apply_in_place(&mut in_place).unwrap();
        assert_eq!(in_place, output);
    }
    if steps > 0 && !case.exclusive {
        let last = if case.reverse { 0 } else { steps - 1 };
        assert_eq!(chain.apply(&a).unwrap(), output.index_axis(Axis(1), last));
    }
    if size == 1 {
        let initial = initial.view();
        let scan = cumprod().axis(1).reverse(case.reverse).exclusive(case.exclusive).initial(initial);
        assert_eq!(scan.apply(&a).unwrap(), output);
        assert_eq!(scan.backward(&grad, &a).unwrap().input, a_grad);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The only test in this process, since it sets the instruction set and the threads.
    #[test]
    fn every_level_and_type_matches(case in cases(), threads in 1..5_usize) {
        upsweep::set_num_threads(threads).unwrap();
        for level in upsweep::simd_levels() {
            upsweep::set_simd_level(level).unwrap();
            check(&case, -Complex64::ONE, |z| z.re);
            check(&case, -Complex64::ONE, |z| z.re as f32);
            check(&case, Complex64::I, |z| z);
            check(&case, Complex64::I, |z| Complex32::new(z.re as f32, z.im as f32));
        }
    }
}
