//! Logits and scaled products.

use upsweep::ndarray::{Array1, Array3, Axis, Zip, arr0};
use upsweep::raw::{Operation, Options};

use crate::call::{Call, Tensor};
use crate::devices::Device;
use crate::promises::{INF, NAN, PLACES, STEPS, assert_same, lane, single, two};
use crate::{assert_close, draws, on_each_device};

fn logits_match_the_core(device: Device) {
    for mut draw in draws(device, 12) {
        let mut call = draw.call(device, &[Operation::Cumsum], true);
        call.operation = draw.pick(&[
            Operation::Logcumsumexp,
            Operation::Logcumsumexp,
            Operation::Entropy,
            Operation::Cumentropy,
        ]);
        call.inputs.initial.take_if(|_| call.operation != Operation::Logcumsumexp);
        call.offsets.take_if(|_| call.operation == Operation::Entropy);
        call.options.exclusive &= call.operation != Operation::Logcumsumexp || call.inputs.initial.is_some();
        let Tensor { values, form } = call.inputs.addends.take().unwrap();
        call.inputs.addends = Some(Tensor::new(draw.noise(values.shape(), 8.0), form));

        let output = call.forward(device);
        assert_close(&call, &output.values, &call.expected_forward());
        if call.operation != Operation::Cumentropy {
            let grad = Tensor::dense(output.form.dtype, draw.noise(output.values.shape(), 0.1));
            let pairs = call.backward(device, &grad, None).into_iter().zip(call.expected_backward(&grad));
            pairs.for_each(|(got, expected)| assert_close(&call, &got, &expected));
        }
    }
}

fn hard_logits(device: Device) {
    let cases: [&[f64]; 8] = [
        &[],
        &[0.0, -50.0],
        &[-INF, 3.0, 1000.0, 999.0],
        &[-3e38, 3e38, 3e38],
        &[1.0, INF, INF],
        &[1.0, NAN],
        &[NAN],
        &[NAN; 5000],
    ];
    let assert_near = |got: &[f64], expected: &[f64]| {
        for (&got, &expected) in got.iter().zip(expected) {
            if !(got - expected).abs().lt(&(1e-5 * expected.abs())) {
                assert_same(&[got], &[expected]);
            }
        }
    };
    for (logits, place) in
        cases.into_iter().flat_map(|logits| [PLACES[1], PLACES[3]].map(|place| (logits, place)))
    {
        for (operation, grad) in
            [(Operation::Entropy, single(arr0(1.0))), (Operation::Logcumsumexp, lane(&[1.0; 4], place, 0.0))]
        {
            let (call, grad) = (Call::new(operation, [None, lane(logits, place, -INF), None]), grad.unwrap());
            let found = [call.forward(device).values, call.backward(device, &grad, None).remove(0)];
            let expected = [call.expected_forward(), call.expected_backward(&grad).remove(0)];
            for (got, expected) in found.iter().zip(&expected) {
                assert_near(got.as_slice().unwrap(), expected.as_slice().unwrap());
            }
        }
    }
}

fn scaled(call: &Call) -> Call {
    Call { options: Options { scaled: true, ..call.options }, ..call.clone() }
}

fn scaled_products_match_the_plain_ones(device: Device) {
    for mut draw in draws(device, 12) {
        let call =
            draw.call(device, &[Operation::Cumprod, Operation::Cummatmul, Operation::ChainMatmul], false);
        let (mantissas, mut exponents) = scaled(&call).forward_scaled(device);
        let mut tops = mantissas.abs();
        while exponents.ndim() < mantissas.ndim() {
            tops = tops.fold_axis(Axis(tops.ndim() - 1), 0.0, |top: &f64, &size| top.max(size));
            exponents.insert_axis_inplace(Axis(exponents.ndim()));
        }
        for (&top, &exponent) in tops.iter().zip(&exponents) {
            assert!((0.5..1.0).contains(&top) || (top, exponent) == (0.0, 0.0), "{top} in {call:?}");
        }
        let values = Zip::from(&mantissas).and_broadcast(&exponents).map_collect(|m, &e| m * two(e as i32));
        assert_close(&call, &values, &call.expected_forward());
    }
}

/// The exponents pass what an `f32` holds exactly.
fn scaled_products_go_far_beyond_the_range(device: Device) {
    let steps = 4 * STEPS;
    let matrices =
        Array3::from_shape_fn((steps, 2, 2), |(_, row, col)| if row == col { 0.0 } else { two(-125) });
    let numbers = single(Array1::from_elem(steps, two(-125)));
    for (operation, factors) in [(Operation::Cumprod, numbers), (Operation::Cummatmul, single(matrices))] {
        let (mantissas, exponents) =
            scaled(&Call::new(operation, [factors, None, None])).forward_scaled(device);
        assert_eq!(
            mantissas.iter().filter(|&&mantissa| mantissa == 0.5).count(),
            steps * mantissas.ndim().min(2)
        );
        assert!(exponents.iter().zip(1..).all(|(&exponent, step)| exponent == f64::from(1 - 125 * step)));
    }
}

on_each_device!(
    logits_match_the_core,
    hard_logits,
    scaled_products_match_the_plain_ones,
    scaled_products_go_far_beyond_the_range
);
