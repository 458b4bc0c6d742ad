//! The kernels against the CPU core: on the Vulkan device, and as CUDA source under a thread shim.

mod call;
mod devices;
mod long_range;
mod promises;
mod random;

use fastrand::Rng;
use upsweep::raw::{DType, Operation};

use call::{Call, Values};
use devices::Device;
use random::{Draw, MATRICES, NUMBERS};

/// A test on each device.
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::devices::Device;

            #[test]
            fn vulkan() {
                super::$test(Device::Vulkan);
            }

            #[test]
            fn vulkan_planes() {
                super::$test(Device::VulkanPlanes);
            }

            #[test]
            fn shim() {
                super::$test(Device::Shim);
            }
        }
    )*};
}
use on_each_device;

/// `count` generators, different for each device. `UPSWEEP_TEST_SEED` draws other cases.
fn draws(device: Device, count: u64) -> impl Iterator<Item = Draw> {
    let seed: u64 = std::env::var("UPSWEEP_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    (0..count).map(move |index| Draw(Rng::with_seed((seed * 3 + device as u64) << 32 | index)))
}

/// Rounding grows as the root of the steps, and half precision adds one rounding of its own.
#[track_caller]
fn assert_close(call: &Call, got: &Values, expected: &Values) {
    let outline = call.outline();
    let eps = match outline.dtype() {
        DType::Float16 => 2f64.powi(-10),
        DType::BFloat16 => 2f64.powi(-7),
        DType::Float32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let states = outline.states_shape();
    let terms = (states.iter().product::<usize>() / expected.len().max(1)).max(1);
    let tolerance =
        eps + 16.0 * eps.min(f32::EPSILON.into()) * (((states[outline.axis()] + 1) * terms) as f64).sqrt();
    let bound = tolerance * expected.fold(1.0, |most: f64, value| most.max(value.abs()));
    assert_eq!(got.shape(), expected.shape(), "{call:?}");
    for ((index, got), expected) in got.indexed_iter().zip(expected) {
        assert!((got - expected).abs() <= bound, "{got} at {index:?} should be {expected} in {call:?}");
    }
}

fn check_both_passes(device: Device, operations: &[Operation]) {
    for mut draw in draws(device, 24) {
        let call = draw.call(device, operations, false);
        let output = call.forward(device);
        assert_close(&call, &output.values, &call.expected_forward());

        let upstream = draw.noise(output.values.shape(), 0.1);
        let grad = draw.laid_out(output.form.dtype, upstream);
        let found = call.backward(device, &grad, draw.chance(0.7).then_some(&output));
        found
            .iter()
            .zip(call.expected_backward(&grad))
            .for_each(|(got, expected)| assert_close(&call, got, &expected));
    }
}

fn numbers_match_the_core(device: Device) {
    check_both_passes(device, NUMBERS);
}

fn matrices_match_the_core(device: Device) {
    check_both_passes(device, MATRICES);
}

fn in_place_matches_the_core(device: Device) {
    let operations = [NUMBERS, &[Operation::Cummatmul; 2], &MATRICES[2..]].concat();
    for mut draw in draws(device, 12) {
        let call = draw.call(device, &operations, true);
        assert_close(&call, &call.forward_in_place(device), &call.expected_forward());
    }
}

on_each_device!(numbers_match_the_core, matrices_match_the_core, in_place_matches_the_core);
