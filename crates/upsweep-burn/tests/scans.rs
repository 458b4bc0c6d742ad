//! The extension on each device that is enabled, against loops of Burn's own operations on the CPU.

use burn::tensor::{DType, Device, Distribution, Tensor, TensorData, Tolerance, s};
use upsweep_burn::{Error, Scan, ScanExt, Schedule, Side, State};

fn devices() -> Vec<Device> {
    let plain = [
        Device::flex(),
        #[cfg(feature = "wgpu")]
        Device::wgpu(Default::default()),
    ];
    plain
        .into_iter()
        .flat_map(|device| [device.clone().autodiff(), device.autodiff().gradient_checkpointing()])
        .collect()
}

type Leaves = [Tensor<4>; 3];

/// The result of `scan` for factors, addends and an initial state of these shapes, and the gradients that it reaches.
/// Its inputs are cheap results of the leaves, which checkpointing drops, and its factors are a transposed view.
fn both_passes(
    device: &Device,
    shapes: [[usize; 4]; 3],
    scan: impl Fn(Leaves) -> Tensor<4>,
) -> Vec<Option<TensorData>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = |shape: [usize; 4]| {
        let values = (0..shape.iter().product())
            .map(|index: usize| if index % 7 == 3 { 0.0 } else { rng.f32() - 0.5 });
        Tensor::<4>::from_data(TensorData::new(values.collect(), shape), device)
    };
    let leaves = shapes.map(|shape| noise(shape).require_grad());
    let [a, b, initial] = leaves.clone().map(|leaf| leaf * 2.0);
    let y = scan([a.swap_dims(2, 3), b, initial]);
    let gradients = (y.clone() * noise(y.dims())).sum().backward();
    let found = leaves.iter().map(|leaf| leaf.grad(&gradients).map(Tensor::into_data));
    found.chain([Some(y.into_data())]).collect()
}

#[track_caller]
fn assert_agree(
    shapes: [[usize; 4]; 3],
    ours: impl Fn(Leaves) -> Tensor<4>,
    plain: impl Fn(Leaves) -> Tensor<4>,
) {
    let expected = both_passes(&Device::flex().autodiff(), shapes, plain);
    for device in devices() {
        for (got, expected) in both_passes(&device, shapes, &ours).iter().zip(&expected) {
            assert_eq!(got.is_some(), expected.is_some());
            got.iter().zip(expected).for_each(|(got, expected)| {
                got.assert_approx_eq::<f32>(expected, Tolerance::rel_abs(1e-4, 1e-5))
            });
        }
    }
}

/// Every state along dimension 1, from the initial one.
fn states(
    initial: Tensor<4>,
    steps: impl Iterator<Item = usize>,
    step: impl Fn(Tensor<4>, usize) -> Tensor<4>,
) -> Vec<Tensor<4>> {
    let mut states = vec![initial];
    steps.for_each(|index| states.push(step(states.last().unwrap().clone(), index)));
    states
}

fn at(x: &Tensor<4>, step: usize) -> Tensor<4> {
    x.clone().narrow(1, step.min(x.dims()[1] - 1), 1)
}

const STEPS: usize = 9;
const SQUARE: [[usize; 4]; 3] = [[2, STEPS, 3, 3], [2, STEPS, 3, 3], [2, 1, 3, 3]];

#[test]
fn every_operation_matches_its_loop() {
    type Ours = fn(Tensor<4>, Tensor<4>, &dyn Fn(Tensor<4>) -> Scan<4>) -> upsweep_burn::Result<Tensor<4>>;
    type Step = fn(Tensor<4>, Tensor<4>, Tensor<4>) -> Tensor<4>;
    let operations: [(Ours, Step); 6] = [
        (|a, _, scan| scan(a).cumprod(), |y, a, _| y * a),
        (|_, b, scan| scan(b).cumsum(), |y, _, b| y + b),
        (|a, b, scan| scan(b).linear_scan(a), |h, a, b| a * h + b),
        (|a, _, scan| scan(a).cummatmul(), |y, a, _| y.matmul(a)),
        (|a, _, scan| scan(a).side(Side::Left).cummatmul(), |y, a, _| a.matmul(y)),
        (|a, b, scan| scan(b).state(State::Matrix).matrix_scan(a), |h, a, b| a.matmul(h) + b),
    ];
    for (ours, step) in operations {
        assert_agree(
            SQUARE,
            |[a, b, initial]| ours(a, b, &|x| x.scan(1).initial(initial.clone())).unwrap(),
            |[a, b, initial]| {
                Tensor::cat(states(initial, 0..STEPS, |x, i| step(x, at(&a, i), at(&b, i))).split_off(1), 1)
            },
        );
    }
}

#[test]
fn options_combine() {
    let scan = |x: Tensor<4>| {
        x.scan(-3).reverse(true).exclusive(true).offsets(&[0, 4, STEPS]).schedule(Schedule::Sequential)
    };
    assert_agree(
        [[1, 1, 3, 1], SQUARE[1], [2, 2, 3, 3]],
        |[a, b, initial]| scan(b).initial(initial).linear_scan(a.squeeze_dims::<2>(&[0, 1])).unwrap(),
        |[a, b, initial]| {
            let sequence = |index, steps: std::ops::Range<usize>| {
                states(at(&initial, index), steps.skip(1).rev(), |h, i| a.clone() * h + at(&b, i))
                    .into_iter()
                    .rev()
            };
            Tensor::cat(sequence(0, 0..4).chain(sequence(1, 4..STEPS)).collect(), 1)
        },
    );
}

#[test]
fn a_chain_keeps_its_dimension() {
    assert_agree(
        [SQUARE[0], SQUARE[1], [1, 1, 5, 3]],
        |[a, _, initial]| a.scan(1).initial(initial.squeeze_dims::<2>(&[0, 1])).chain_matmul().unwrap(),
        |[a, _, initial]| states(initial, 0..STEPS, |y, i| y.matmul(at(&a, i))).pop().unwrap(),
    );
}

#[test]
fn one_matrix_serves_every_step_of_a_vector() {
    assert_agree(
        [[1, 1, 3, 3], [2, STEPS, 3, 1], [2, 1, 3, 1]],
        |[a, b, _]| {
            b.squeeze_dim::<3>(3).scan(1).matrix_scan(a.squeeze_dims::<2>(&[0, 1])).unwrap().unsqueeze_dim(3)
        },
        |[a, b, _]| Tensor::cat(states(at(&b, 0), 1..STEPS, |h, i| a.clone().matmul(h) + at(&b, i)), 1),
    );
}

#[test]
fn gradients_are_right_at_zeros_and_under_underflow() {
    let tiny = 2f32.powi(-80);
    let cases = [
        [[2.0, 0.0, 3.0, 4.0], [1.0; 4], [1.0, 32.0, 0.0, 0.0]],
        [[3.0, tiny, tiny, 5.0], [0.0, 0.0, 1.0, 1.0], [0.0, 18.0 * tiny, 18.0 * tiny, 0.0]],
    ];
    for (device, [x, upstream, expected]) in
        devices().iter().flat_map(|device| cases.map(|case| (device, case)))
    {
        let x = Tensor::<1>::from_floats(x, device).require_grad();
        let y = x.clone().scan(0).cumprod().unwrap() * Tensor::from_floats(upstream, device);
        x.grad(&y.sum().backward()).unwrap().into_data().assert_eq(&expected.into(), false);
    }
}

#[test]
fn views_and_sizes_of_any_kind_work() {
    for device in devices().into_iter().step_by(2) {
        let x = Tensor::<2>::random([5, 40], Distribution::Default, &device);
        let views = [x.clone().slice(s![1..4, 3..]), x.clone().flip([1]), x.narrow(0, 2, 1).expand([3, 40])];
        // The first has more cubes than one dimension of a grid may, and the second one long lane.
        let sizes = [[9_000_000, 1], [1, 3_000_000]].map(|shape| Tensor::ones(shape, &device));
        for x in views.into_iter().chain(sizes) {
            let expected = Tensor::<2>::from_data(x.to_data(), &Device::flex()).cumsum(1).into_data();
            x.scan(1)
                .cumsum()
                .unwrap()
                .into_data()
                .assert_approx_eq::<f32>(&expected, Tolerance::relative(1e-5));
        }
        assert_eq!(Tensor::<2>::zeros([0, 3], &device).scan(0).cumprod().unwrap().dims(), [0, 3]);
        let identity = Tensor::<3>::zeros([0, 2, 2], &device).scan(0).chain_matmul().unwrap();
        identity.into_data().assert_eq(&[[[1.0, 0.0], [0.0, 1.0]]].into(), false);
    }
}

#[test]
fn half_precision_is_rounded_once() {
    let x = Tensor::<1>::ones([4096], &Device::flex()).cast(DType::F16);
    assert_eq!(x.scan(0).cumsum().unwrap().slice(s![-1]).into_scalar::<f32>(), 4096.0);
}

#[test]
fn wrong_calls_say_what_is_wrong() {
    for device in devices() {
        let x = || Tensor::<2>::ones([2, 3], &device);
        let calls = [
            (x().scan(2).cumsum(), "axis is 2"),
            (x().scan(0).cummatmul(), "square"),
            (x().scan(1).offsets(&[0, 2]).cumprod(), "offsets ends at 2"),
            (x().scan(1).initial(Tensor::<1>::ones([3], &device)).cumprod(), "initial has shape"),
            (x().scan(1).linear_scan(x().transpose()), "must broadcast together"),
            (x().scan(1).linear_scan(x().unsqueeze::<3>()), "must have the rank 2"),
        ];
        for (result, message) in calls {
            assert!(result.as_ref().unwrap_err().to_string().contains(message), "{result:?}");
        }
    }
    let x = Tensor::<1>::ones([2], &Device::flex());
    assert!(matches!(x.clone().scan(0).linear_scan(x.cast(DType::F64)), Err(Error::Call(_))));
}

#[cfg(feature = "wgpu")]
#[test]
fn a_gpu_refuses_what_it_cannot_run() {
    let (gpu, cpu) = (Device::wgpu(Default::default()), Device::flex());
    assert!(matches!(Tensor::<3>::ones([1, 1025, 1025], &gpu).scan(0).cummatmul(), Err(Error::Gpu(_))));
    let [b, a] = [gpu, cpu].map(|device| Tensor::<1>::ones([2], &device));
    assert!(matches!(b.scan(0).linear_scan(a), Err(Error::Devices(..))));
}
