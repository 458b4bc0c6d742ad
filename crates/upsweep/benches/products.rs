//! Times the Rust interface beside the loop that one would write with `ndarray`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use upsweep::ndarray::linalg::general_mat_mul;
use upsweep::ndarray::{Array, Array4, ArrayD, Axis, s};

/// The median over a third of a second, in milliseconds.
fn milliseconds<T>(mut call: impl FnMut() -> T) -> f64 {
    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_millis(300) {
        let start = Instant::now();
        black_box(call());
        samples.push(start.elapsed());
    }
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() * 1e3
}

fn cumprod_loop(x: &ArrayD<f32>, axis: usize) -> ArrayD<f32> {
    let mut y = x.clone();
    y.accumulate_axis_inplace(Axis(axis), |&before, factor| *factor *= before);
    y
}

fn cummatmul_loop(a: &Array4<f32>) -> Array4<f32> {
    let mut y = a.clone();
    for (mut y, a) in y.outer_iter_mut().zip(a.outer_iter()) {
        for i in 1..a.len_of(Axis(0)) {
            let (before, mut after) = y.multi_slice_mut((s![i - 1, .., ..], s![i, .., ..]));
            general_mat_mul(1.0, &before, &a.index_axis(Axis(0), i), 0.0, &mut after);
        }
    }
    y
}

fn main() {
    println!("| case | loop, ms | `apply` |\n|---|--:|--:|");
    let report =
        |case: String, theirs: f64, ours: f64| println!("| {case} | {theirs:.3} | {:.1}× |", theirs / ours);
    for (shape, axis) in [(&[32, 128][..], 1), (&[4096, 192], 1), (&[2048, 512], 0), (&[1 << 24], 0)] {
        let x = ArrayD::from_elem(shape, -1.0);
        let ours = || upsweep::cumprod().axis(axis as isize).apply(&x).unwrap();
        assert_eq!(ours(), cumprod_loop(&x, axis));
        report(
            format!("cumprod {shape:?}, axis {axis}"),
            milliseconds(|| cumprod_loop(&x, axis)),
            milliseconds(ours),
        );
    }
    for (lanes, steps, size) in [(4096, 32, 4), (8, 1024, 16), (1, 1000, 64)] {
        let shift = |(_, step, row, col)| f32::from((step + row) % size == col);
        let a = Array::from_shape_fn((lanes, steps, size, size), shift);
        let ours = || upsweep::cummatmul().apply(&a).unwrap();
        assert_eq!(ours(), cummatmul_loop(&a));
        report(format!("cummatmul {:?}", a.shape()), milliseconds(|| cummatmul_loop(&a)), milliseconds(ours));
    }
}
