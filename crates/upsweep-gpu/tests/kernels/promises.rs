//! Zeros, infinities, range and boundaries, wherever they fall among runs, tiles and chunks.

use upsweep::Schedule;
use upsweep::ndarray::{Array, Array1, Array2, Array3, Axis, Dimension, arr0};
use upsweep::raw::{DType, Form, Inputs, Operation, Options, Outline};
use upsweep_gpu::cuda::Target;
use upsweep_gpu::{Hardware, Offsets, Plan};

use crate::call::{Call, Tensor, Values};
use crate::devices::Device;
use crate::random::{MATRICES, NUMBERS};
use crate::{assert_close, draws, on_each_device};

pub const INF: f64 = f64::INFINITY;
pub const NAN: f64 = f64::NAN;

/// A lane of so many steps is chunked, and each place is at the end of a run, a tile or a chunk.
pub const STEPS: usize = 40_000;
pub const PLACES: [usize; 5] = [0, 14, 510, 8190, STEPS - 6];

pub fn two(power: i32) -> f64 {
    2f64.powi(power)
}

pub fn single<D: Dimension>(values: Array<f64, D>) -> Option<Tensor> {
    Some(Tensor::dense(DType::Float32, values.into_dyn()))
}

/// `values` at `place`, amid `fill`.
pub fn lane(values: &[f64], place: usize, fill: f64) -> Option<Tensor> {
    single(Array1::from_shape_fn(STEPS, |step| *values.get(step.wrapping_sub(place)).unwrap_or(&fill)))
}

/// As `f32`, where less than the smallest normal number counts as zero.
#[track_caller]
pub fn assert_same<'a>(got: impl IntoIterator<Item = &'a f64>, expected: impl IntoIterator<Item = &'a f64>) {
    for (index, (&got, &expected)) in got.into_iter().zip(expected).enumerate() {
        let (got, expected) = (got as f32, expected as f32);
        let same = got == expected
            || (got.is_nan() && expected.is_nan())
            || (got - expected).abs() < f32::MIN_POSITIVE;
        assert!(same, "[{index}] is {got}, but should be {expected}");
    }
}

fn known_products(device: Device) {
    let outputs: [[&[f64]; 2]; 5] = [
        [&[two(100), two(100), two(-100), two(-100)], &[two(100), INF, two(100), 1.0]],
        [&[two(-100), 1.0, two(100), two(100)], &[two(-100), two(-100), 1.0, two(100)]],
        [&[0.0, 1.0, 1e30, 1e30, 1.0, 1.0], &[0.0; 6]],
        [&[2.0, 0.0, INF, 1.0], &[2.0, 0.0, NAN, NAN]],
        [&[2.0, NAN, 0.0, 1.0], &[2.0, NAN, NAN, NAN]],
    ];
    let gradients: [[&[f64]; 3]; 7] = [
        [&[2.0, 0.0, 3.0, 4.0], &[1.0; 4], &[1.0, 32.0, 0.0, 0.0]],
        [
            &[3.0, two(-80), two(-80), 5.0],
            &[0.0, 0.0, 1.0, 1.0],
            &[0.0, 18.0 * two(-80), 18.0 * two(-80), 0.0],
        ],
        [&[two(70), two(70), 1.0], &[1.0, 0.0, 0.0], &[1.0, 0.0, 0.0]],
        [
            &[0.0, two(100), two(100), two(-100), two(-100)],
            &[0.0, 0.0, 0.0, 0.0, 1.0],
            &[1.0, 0.0, 0.0, 0.0, 0.0],
        ],
        [&[2.0, INF, 3.0], &[1.0; 3], &[INF, 8.0, INF]],
        [&[2.0, 3.0, INF, NAN], &[1.0, 1.0, 0.0, 0.0], &[4.0, 2.0, 0.0, 0.0]],
        [&[2.0, 3.0, 4.0], &[1.0, NAN, 0.0], &[NAN, NAN, 0.0]],
    ];
    for place in PLACES {
        let call = |x| Call::new(Operation::Cumprod, [lane(x, place, 1.0), None, None]);
        for [x, expected] in outputs {
            assert_same(call(x).forward(device).values.iter().skip(place), expected);
        }
        for [x, upstream, expected] in gradients {
            let found = call(x).backward(device, &lane(upstream, place, 0.0).unwrap(), None);
            assert_same(found[0].iter().skip(place), expected);
        }
    }
}

fn a_product_leaves_the_range_and_comes_back(device: Device) {
    for power in [-126, -1, 1, 126] {
        let powers = Array1::from_shape_fn(STEPS, |step| if step < STEPS / 2 { power } else { -power });
        let call = Call::new(Operation::Cumprod, [single(powers.mapv(two)), None, None]);
        let expected =
            Array1::from_shape_fn(STEPS, |step| two(power * (step + 1).min(STEPS - step - 1) as i32));
        assert_same(&call.forward(device).values, &expected);
        let found = call.backward(device, &lane(&[1.0], STEPS - 1, 0.0).unwrap(), None);
        assert_same(&found[0], &powers.mapv(|power| two(-power)));
    }
}

/// Each state is in range, but the product of some consecutive factors, or sum of addends, is not.
fn regrouping_stays_in_range_where_the_loop_does(device: Device) {
    let power = |step: usize| if step % 40 < 20 { 12 } else { -12 };
    let gates = || single(Array1::from_shape_fn(STEPS, |step| two(power(step))));
    let swings = Array1::from_shape_fn(STEPS, |step| if (step + 1) % 4 < 2 { -two(127) } else { two(127) });
    let mut calls = vec![
        Call::new(Operation::LinearScan, [gates(), lane(&[], 0, 0.0), single(arr0(two(-120)))]),
        Call::new(Operation::Cumsum, [None, single(swings), None]),
    ];
    for size in [2, 5] {
        // The directions of one matrix grow apart by more than the whole range.
        let sign = |row: usize| if row.is_multiple_of(2) { 1 } else { -1 };
        let diagonal = |row, col, power: i32| if row == col { two(sign(row) * power) } else { 0.0 };
        let factors =
            Array3::from_shape_fn((2000, size, size), |(step, row, col)| diagonal(row, col, power(step)));
        let initial = Array2::from_shape_fn((1, size), |(_, col)| diagonal(col, col, -120));
        calls.push(Call::new(Operation::Cummatmul, [single(factors), None, single(initial)]));
    }
    for call in calls {
        assert_same(&call.forward(device).values, &call.expected_forward());
    }
}

fn the_first_product_is_the_first_factor(device: Device) {
    for steps in [1, 500] {
        let factors =
            Array3::from_shape_fn((steps, 3, 3), |index| if index == (0, 0, 0) { INF } else { 0.0 });
        let call = Call::new(Operation::Cummatmul, [single(factors.clone()), None, None]);
        assert_same(&call.forward(device).values, factors.iter().take(9));
    }
}

fn prefix_operations() -> Vec<Operation> {
    NUMBERS.iter().chain(MATRICES).copied().filter(|&operation| operation != Operation::ChainMatmul).collect()
}

fn bounds(call: &Call) -> Vec<usize> {
    call.offsets.clone().unwrap_or_else(|| vec![0, call.outline().states_shape()[call.outline().axis()]])
}

fn fill(values: &mut Values, call: &Call, steps: &[usize], with: f64) {
    let time = Axis(call.options.axis.unwrap() as usize);
    steps.iter().for_each(|&step| values.index_axis_mut(time, step).fill(with));
}

fn spoilt(call: &Call, steps: &[usize], with: f64) -> Call {
    let mut spoilt = call.clone();
    for input in [&mut spoilt.inputs.factors, &mut spoilt.inputs.addends].into_iter().flatten() {
        fill(&mut input.values, call, steps, with);
    }
    spoilt
}

fn padding_past_the_loss_adds_nothing(device: Device) {
    for mut draw in draws(device, 10) {
        let call = draw.call(device, &prefix_operations(), true);
        let trailing = |pair: &[usize]| match draw.0.usize(pair[0]..=pair[1]) {
            cut if call.options.reverse => pair[0]..cut,
            cut => cut..pair[1],
        };
        let unused: Vec<_> = bounds(&call).windows(2).flat_map(trailing).collect();
        let mut grad = Tensor::dense(call.outline().dtype(), draw.noise(&call.outline().output_shape(), 0.1));
        fill(&mut grad.values, &call, &unused, 0.0);

        let padded = spoilt(&call, &unused, draw.pick(&[INF, NAN]));
        let found = padded.backward(device, &grad, Some(&padded.forward(device)));
        found
            .iter()
            .zip(call.expected_backward(&grad))
            .for_each(|(got, expected)| assert_close(&call, got, &expected));
    }
}

/// Mesa would end the loops of such a pass without a word, if it were not cut.
fn long_padding_in_order_adds_nothing(device: Device) {
    let until = |used: usize, value: f64, padding: f64| {
        single(Array3::from_shape_fn((16_000, 2, 2), |(step, ..)| if step < used { value } else { padding }))
    };
    let mut call = Call::new(Operation::Cummatmul, [until(3, 0.5, NAN), None, None]);
    call.options.schedule = Schedule::Sequential;
    let grad = until(3, 1.0, 0.0).unwrap();
    let found = call.backward(device, &grad, Some(&call.forward(device)));
    assert_same(&found[0], &call.expected_backward(&grad)[0]);
}

fn nothing_crosses_a_boundary(device: Device) {
    for mut draw in draws(device, 8) {
        let mut call = draw.call(device, &prefix_operations(), true);
        (call.inputs.initial, call.offsets) = (None, Some(draw.offsets(*bounds(&call).last().unwrap())));
        let poisoned: Vec<_> =
            bounds(&call).windows(2).filter(|_| draw.chance(0.4)).flat_map(|pair| pair[0]..pair[1]).collect();
        let mut grad = Tensor::dense(call.outline().dtype(), draw.noise(&call.outline().output_shape(), 0.1));
        let expected = [vec![call.expected_forward()], call.expected_backward(&grad)].concat();

        fill(&mut grad.values, &call, &poisoned, NAN);
        let call = spoilt(&call, &poisoned, NAN);
        let output = call.forward(device);
        let found = [vec![output.values.clone()], call.backward(device, &grad, Some(&output))].concat();
        for (mut got, mut expected) in found.into_iter().zip(expected) {
            [&mut got, &mut expected].into_iter().for_each(|values| fill(values, &call, &poisoned, 0.0));
            assert_close(&call, &got, &expected);
        }
    }
}

fn offsets_are_clamped(device: Device) {
    let calls = [
        Call::new(Operation::Cumsum, [None, single(Array1::ones(50)), None]),
        Call::new(Operation::Cummatmul, [single(Array3::from_elem((50, 1, 1), 2.0)), None, None]),
    ];
    for call in calls {
        let expected = Call { offsets: Some(vec![0, 20, 50, 50]), ..call.clone() }.expected_forward();
        assert_same(
            &Call { offsets: Some(vec![7, 20, 1 << 30, 3]), ..call }.forward(device).values,
            &expected,
        );
    }
}

on_each_device!(
    known_products,
    a_product_leaves_the_range_and_comes_back,
    regrouping_stays_in_range_where_the_loop_does,
    the_first_product_is_the_first_factor,
    padding_past_the_loss_adds_nothing,
    long_padding_in_order_adds_nothing,
    nothing_crosses_a_boundary,
    offsets_are_clamped,
);

/// Both passes on an H100, along the second axis of the factors or else the addends.
fn plans(operation: Operation, shape: &[usize]) -> [Plan; 2] {
    let [has_factors, has_addends] = operation.arguments().map(|name| name.is_some());
    let [factor_rank, state_rank] = operation.ranks();
    let [factors, states] = [shape.len(), shape.len() - factor_rank + state_rank]
        .map(|rank| Form::dense(DType::Float32, &shape[..rank]));
    let inputs = Inputs {
        factors: has_factors.then_some(factors),
        addends: has_addends.then_some(states),
        initial: None,
    };
    let outline =
        Outline::new(operation, Options { axis: Some(1), ..Options::default() }, None, &inputs).unwrap();
    let (out, hardware) = (Form::dense(DType::Float32, &outline.output_shape()), Hardware::cuda(132));
    [
        Plan::forward(&outline, &out, None, Offsets::Long, hardware).unwrap(),
        Plan::backward(&outline, &out, Some(&out), &inputs, Offsets::Long, hardware).unwrap(),
    ]
}

#[test]
fn a_pass_is_one_launch_if_there_are_lanes_enough() {
    for operation in prefix_operations() {
        let matrix = &[4, 4][..operation.ranks()[0]];
        for outer in [&[1 << 16, 5000][..], &[64, 5000, 1024]] {
            assert_eq!(plans(operation, &[outer, matrix].concat()).map(|plan| plan.launch_count()), [1, 1]);
        }
    }
}

/// Their summaries outnumber their steps, and must not be cut again for that.
#[test]
fn many_short_sequences_take_few_launches_where_loops_are_limited() {
    let form = Form::dense(DType::Float32, &[40_000, 2, 2]);
    let inputs = Inputs { factors: Some(form.clone()), addends: None, initial: None };
    let outline = Outline::new(Operation::Cummatmul, Options::default(), Some(20_000), &inputs).unwrap();
    let hardware = Hardware { longest_loop: 1 << 14, ..Hardware::cuda(4) };
    let plan = Plan::backward(&outline, &form, Some(&form), &inputs, Offsets::Long, hardware).unwrap();
    assert_eq!(plan.launch_count(), 3);
}

/// Such a lane needs addresses of 64 bits.
#[test]
fn a_lane_of_billions_takes_few_launches_that_compile() {
    for (operation, shape, most) in
        [(Operation::Cumprod, &[1, 1 << 33][..], 2), (Operation::Cummatmul, &[1, 1 << 31, 2, 2], 13)]
    {
        for plan in plans(operation, shape) {
            assert!(plan.launch_count() <= most);
            let sources: Vec<_> =
                plan.invocations(0, |_| 0).map(|invocation| invocation.source().unwrap()).collect();
            assert!(sources[0].text.contains("uint64_t scalars"));
            sources
                .iter()
                .for_each(|source| drop(source.cubin(Target { capability: 75, release: 13 }).unwrap()));
        }
    }
}
