//! `upsweep._native`: buffers in, buffers out, no mathematics.

mod buffer;
mod order;
mod results;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use upsweep::raw::{Call, Operation, Options};
use upsweep::{Error, Side};

use buffer::view;
use results::allocate;

type Object<'py> = Bound<'py, PyAny>;

/// An operation with those of its options that are not arrays.
#[pyclass(frozen, module = "upsweep._native")]
struct Scan {
    operation: Operation,
    options: Options,
}

#[pymethods]
impl Scan {
    #[new]
    fn new(
        operation: &str,
        axis: &Object,
        side: &Object,
        reverse: &Object,
        exclusive: &Object,
    ) -> PyResult<Self> {
        let operation = match operation {
            "cumprod" => Operation::Cumprod,
            "cummatmul" => Operation::Cummatmul,
            "chain_matmul" => Operation::ChainMatmul,
            _ => return Err(PyValueError::new_err(format!("no operation is called {operation:?}"))),
        };
        let options = Options {
            axis: axis.extract().map_err(|_| PyTypeError::new_err(wrong("axis", axis, "a small integer")))?,
            side: match side.extract() {
                Ok("right") => Side::Right,
                Ok("left") => Side::Left,
                _ => return Err(PyValueError::new_err(wrong("side", side, "'right' or 'left'"))),
            },
            reverse: flag("reverse", reverse)?,
            exclusive: flag("exclusive", exclusive)?,
        };
        Ok(Self { operation, options })
    }

    #[getter]
    fn operation(&self) -> &str {
        match self.operation {
            Operation::Cumprod => "cumprod",
            Operation::Cummatmul => "cummatmul",
            Operation::ChainMatmul => "chain_matmul",
        }
    }

    /// The same scan of an input with `ndim` axes, once its numbers have become matrices.
    fn on_matrices(&self, ndim: isize) -> Self {
        let Operation::Cumprod = self.operation else { return Self { ..*self } };
        let axis = Some(self.options.axis.unwrap_or(0).rem_euclid(ndim.max(1)));
        Self { operation: Operation::Cummatmul, options: Options { axis, ..self.options } }
    }

    #[getter]
    fn left(&self) -> bool {
        self.options.side == Side::Left
    }

    /// The result: `out`, or else a new NumPy array.
    fn forward<'py>(
        &self,
        x: &Object<'py>,
        initial: Option<Object<'py>>,
        out: Option<Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let call = self.call(x, initial.as_ref())?;
        let out = out.map_or_else(|| allocate(x, call.dtype(), &call.output_shape()), Ok)?;
        let target = view(&out)?;
        x.py().detach(|| call.forward(&target)).map_err(exception)?;
        drop((call, target));
        Ok(out)
    }

    /// New NumPy arrays of the gradients. That of `initial` has the shape it was broadcast to.
    fn backward<'py>(
        &self,
        grad: &Object<'py>,
        x: &Object<'py>,
        initial: Option<Object<'py>>,
        output: Option<Object<'py>>,
    ) -> PyResult<(Object<'py>, Option<Object<'py>>)> {
        let call = self.call(x, initial.as_ref())?;
        let x_grad = allocate(x, call.dtype(), &call.input_shape())?;
        let initial_grad =
            initial.as_ref().map(|_| allocate(x, call.dtype(), call.state_shape())).transpose()?;
        let (grad, output) = (view(grad)?, output.as_ref().map(view).transpose()?);
        let targets = (view(&x_grad)?, initial_grad.as_ref().map(view).transpose()?);
        x.py()
            .detach(|| call.backward(&grad, output.as_ref(), &targets.0, targets.1.as_ref()))
            .map_err(exception)?;
        drop((call, targets));
        Ok((x_grad, initial_grad))
    }
}

impl Scan {
    fn call<'a>(&self, x: &'a Object, initial: Option<&'a Object>) -> PyResult<Call<'a>> {
        Call::new(self.operation, self.options, view(x)?, initial.map(view).transpose()?).map_err(exception)
    }
}

fn wrong(argument: &str, value: &Object, expected: &str) -> String {
    format!("{argument} is {value:?}, but must be {expected}")
}

fn flag(argument: &str, value: &Object) -> PyResult<bool> {
    value.extract().map_err(|_| PyTypeError::new_err(wrong(argument, value, "True or False")))
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::DType { .. } | Error::IntegerGradient => PyTypeError::new_err(message),
        Error::Overflow => PyOverflowError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}

/// Sets how many threads a call may use, from 1 to 1024. Results do not depend on it.
#[pyfunction]
fn set_num_threads(n: &Object) -> PyResult<()> {
    let count =
        n.extract().map_err(|_| PyValueError::new_err(wrong("n", n, "a positive number of threads")))?;
    upsweep::set_num_threads(count).map_err(exception)
}

/// How many threads a call may use: as set, or else `OMP_NUM_THREADS`, or else one for each core.
#[pyfunction]
fn get_num_threads() -> usize {
    upsweep::num_threads()
}

/// The instruction sets that this machine runs, best first. The first is used unless another is set.
#[pyfunction]
fn simd_levels() -> Vec<&'static str> {
    upsweep::simd_levels()
}

/// Uses another of `simd_levels()` in the whole process, to test or to time it.
#[pyfunction]
fn set_simd_level(level: &str) -> PyResult<()> {
    upsweep::set_simd_level(level).map_err(exception)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::order::Order;

    #[pymodule_export]
    use super::{Scan, get_num_threads, set_num_threads, set_simd_level, simd_levels};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
