//! Times the cases of `bench/sweep.py` through the Rust interface, and through Burn on Flex.
//!
//! A case comes on standard input as one line, `operation;dtype;axis;layout;options;shape;…`, and then an array for each
//! shape: the inputs, and the upstream gradient. The answer is a line of seconds: forward and both passes through Rust,
//! then the same through Burn if that has the case. Burn's upstream gradient is all ones, as it takes no other.

use std::hint::black_box;
use std::io::{Read, stdin};
use std::time::{Duration, Instant};

use burn::tensor::{Device, Tensor, TensorData, s};
use upsweep::half::{bf16, f16};
use upsweep::ndarray::{ArrayD, Axis, Slice};
use upsweep::num_complex::{Complex32, Complex64};
use upsweep::{Element, Scan, kind};
use upsweep_burn::ScanExt;

/// Every case is given axes of length 1 in front, up to this rank.
const RANK: usize = 5;

struct Case<'a> {
    operation: &'a str,
    axis: isize,
    layout: &'a str,
    reverse: bool,
    exclusive: bool,
    shapes: Vec<Vec<usize>>,
}

/// The better median of two bursts.
fn seconds<T>(mut call: impl FnMut() -> T) -> f64 {
    let mut burst = || {
        let (began, mut samples) = (Instant::now(), Vec::new());
        while began.elapsed() < Duration::from_millis(15) {
            let start = Instant::now();
            black_box(call());
            samples.push(start.elapsed());
        }
        samples.sort();
        samples[samples.len() / 2].as_secs_f64()
    };
    burst().min(burst())
}

impl Case<'_> {
    fn read<T: Element>(&self) -> Vec<ArrayD<T>> {
        let read = |shape: &Vec<usize>| {
            let mut array = ArrayD::<T>::zeros(&shape[..]);
            let elements = array.as_slice_mut().unwrap();
            // SAFETY: any bytes make an element.
            let bytes = unsafe {
                std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements))
            };
            stdin().read_exact(bytes).unwrap();
            array
        };
        self.shapes.iter().map(read).collect()
    }

    /// The same numbers, in the case's layout.
    fn laid_out<T: Element>(&self, array: &ArrayD<T>) -> ArrayD<T> {
        match (self.layout, array.ndim().checked_sub(1).map(Axis)) {
            ("by columns", _) => array.t().as_standard_layout().into_owned().reversed_axes(),
            ("strided", Some(last)) => {
                let mut shape = array.raw_dim();
                shape[last.0] *= 2;
                let mut spread = ArrayD::zeros(shape);
                spread.slice_axis_inplace(last, Slice::new(0, None, 2));
                spread.assign(array);
                spread
            }
            _ => array.clone(),
        }
    }

    fn through_rust<T: Element>(&self, arrays: &[ArrayD<T>]) -> Vec<f64> {
        let (grad, inputs) = arrays.split_last().unwrap();
        let inputs: Vec<_> = inputs.iter().map(|input| self.laid_out(input)).collect();
        let (gates, x) = (&inputs[0], inputs.last().unwrap());
        macro_rules! passes {
            ($scan:expr) => {{
                let scan = || $scan.axis(self.axis).reverse(self.reverse);
                let both = || scan().record(x).unwrap().backward(grad).unwrap();
                vec![seconds(|| scan().apply(x).unwrap()), seconds(both)]
            }};
        }
        match self.operation {
            "cumprod" => passes!(self.prefixes(upsweep::cumprod())),
            "cumsum" => passes!(self.prefixes(upsweep::cumsum())),
            "logcumsumexp" => passes!(self.prefixes(upsweep::logcumsumexp())),
            "cummatmul" => passes!(self.prefixes(upsweep::cummatmul())),
            "linear_scan" => passes!(self.prefixes(upsweep::linear_scan(gates))),
            "matrix_scan" => passes!(self.prefixes(upsweep::matrix_scan(gates))),
            "chain_matmul" => passes!(upsweep::chain_matmul()),
            "entropy" => passes!(upsweep::entropy()),
            other => panic!("no operation is called {other}"),
        }
    }

    fn prefixes<'a, K: kind::Prefixes, T: Element>(&self, scan: Scan<'a, K, T>) -> Scan<'a, K, T> {
        scan.exclusive(self.exclusive)
    }

    fn tensor<const R: usize, T: Element + burn::tensor::Element>(
        &self,
        array: &ArrayD<T>,
        device: &Device,
    ) -> Tensor<R> {
        let mut array = array.view();
        (array.ndim()..R).for_each(|_| array.insert_axis_inplace(Axis(0)));
        let dense = |array: upsweep::ndarray::ArrayViewD<T>| {
            let data = TensorData::new(array.iter().copied().collect(), array.shape().to_vec());
            let dtype = data.dtype();
            Tensor::<R>::from_data(data, (device, dtype))
        };
        match self.layout {
            "by columns" => dense(array.t()).permute(std::array::from_fn::<_, R, _>(|axis| R - 1 - axis)),
            "strided" => {
                let pairs = upsweep::ndarray::stack(Axis(R), &[array.view(), array.view()]).unwrap();
                let mut shape = array.shape().to_vec();
                shape[R - 1] *= 2;
                dense(pairs.to_shape(shape).unwrap().view()).slice_dim(R - 1, s![..;2])
            }
            _ => dense(array),
        }
    }

    fn through_burn<T: Element + burn::tensor::Element>(&self, arrays: &[ArrayD<T>]) -> Vec<f64> {
        if matches!(self.operation, "logcumsumexp" | "entropy") {
            return Vec::new();
        }
        let (gates, x) = (&arrays[0], &arrays[arrays.len() - 2]);
        let axis = self.axis - x.ndim() as isize;
        let time = |device: Device, differentiates: bool| {
            let numbers = (self.operation == "linear_scan").then(|| self.tensor::<RANK, T>(gates, &device));
            let matrices =
                (self.operation == "matrix_scan").then(|| self.tensor::<{ RANK + 1 }, T>(gates, &device));
            let x = self.tensor::<RANK, T>(x, &device);
            seconds(|| {
                let scan =
                    leaf(&x, differentiates).scan(axis).reverse(self.reverse).exclusive(self.exclusive);
                let y = match (self.operation, &numbers, &matrices) {
                    (_, Some(gates), _) => scan.linear_scan(leaf(gates, differentiates)),
                    (_, _, Some(gates)) => scan.matrix_scan(leaf(gates, differentiates)),
                    ("cumprod", ..) => scan.cumprod(),
                    ("cumsum", ..) => scan.cumsum(),
                    ("cummatmul", ..) => scan.cummatmul(),
                    _ => scan.chain_matmul(),
                }
                .unwrap();
                differentiates.then(|| y.backward())
            })
        };
        vec![time(Device::flex(), false), time(Device::flex().autodiff(), true)]
    }

    fn through_both<T: Element + burn::tensor::Element>(&self) -> Vec<f64> {
        let arrays = self.read::<T>();
        [self.through_rust(&arrays), self.through_burn(&arrays)].concat()
    }
}

fn leaf<const R: usize>(tensor: &Tensor<R>, differentiates: bool) -> Tensor<R> {
    if differentiates { tensor.clone().detach().require_grad() } else { tensor.clone() }
}

fn main() {
    let mut line = String::new();
    while stdin().read_line(&mut line).unwrap() > 0 {
        let fields: Vec<_> = line.trim_end_matches('\n').split(';').collect();
        let [operation, dtype, axis, layout, options, shapes @ ..] = &fields[..] else {
            panic!("{line} is no case")
        };
        let case = Case {
            operation,
            axis: axis.parse().unwrap(),
            layout,
            reverse: options.contains("reverse"),
            exclusive: options.contains("exclusive"),
            shapes: shapes
                .iter()
                .map(|shape| shape.split_whitespace().map(|len| len.parse().unwrap()).collect())
                .collect(),
        };
        let times = match *dtype {
            "float16" => case.through_both::<f16>(),
            "bfloat16" => case.through_both::<bf16>(),
            "float32" => case.through_both::<f32>(),
            "float64" => case.through_both::<f64>(),
            "complex64" => case.through_rust(&case.read::<Complex32>()),
            "complex128" => case.through_rust(&case.read::<Complex64>()),
            other => panic!("no type is called {other}"),
        };
        println!("{}", times.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
        line.clear();
    }
}
