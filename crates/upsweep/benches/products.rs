//! Times the Rust interface beside the loop that one would write with `ndarray`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use upsweep::ndarray::linalg::general_mat_mul;
use upsweep::ndarray::{Array, Array2, Array4, ArrayD, Axis, s};
use upsweep::{Monoid, Schedule};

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

/// A product of square matrices, as a monoid of the user's.
struct Product(usize);

impl Monoid for Product {
    type Element = Array2<f32>;

    fn identity(&self) -> Array2<f32> {
        Array2::eye(self.0)
    }

    fn combine(&self, earlier: &Array2<f32>, later: &Array2<f32>) -> Array2<f32> {
        earlier.dot(later)
    }

    fn cost(&self) -> usize {
        100 + self.0.pow(3) / 30
    }
}

fn schedules() {
    println!("\n| monoid, ms | auto | sequential | Hillis–Steele | Blelloch |\n|---|--:|--:|--:|--:|");
    for (steps, size) in [(20_000, 4), (1000, 64)] {
        let x = vec![Array2::eye(size); steps];
        let times = [Schedule::Auto, Schedule::Sequential, Schedule::HillisSteele, Schedule::Blelloch].map(
            |schedule| {
                format!(
                    "{:.1}",
                    milliseconds(|| upsweep::associative_scan(Product(size)).schedule(schedule).apply(&x))
                )
            },
        );
        println!("| {steps} matrices of {size}×{size} | {} |", times.join(" | "));
    }
}

fn main() {
    products();
    schedules();
}

fn products() {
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
