//! `upsweep._native`: buffers in, buffers out, no mathematics.

mod buffer;
mod cuda;
mod host;
mod order;
mod outline;
mod results;
mod scan;
mod streaming;
mod xla;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use upsweep::Error;

use scan::Scan;

type Object<'py> = Bound<'py, PyAny>;

/// The arrays that a pass may have. `x` is the first input, and `b` the second of a recurrence.
const SLOTS: [&str; 10] =
    ["x", "b", "initial", "offsets", "grad", "output", "exponent", "dx", "db", "dinitial"];

fn wrong(argument: &str, value: &Object, expected: &str) -> String {
    format!("{argument} is {value:?}, but must be {expected}")
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::DType { .. } | Error::Kind { .. } | Error::Missing { .. } | Error::IntegerGradient => {
            PyTypeError::new_err(message)
        }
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
    use super::host::{backward, forward};

    #[pymodule_export]
    use super::outline::{Outline, Plan};

    #[pymodule_export]
    use super::xla::xla_handlers;

    #[pymodule_export]
    use super::order::Order;

    #[pymodule_export]
    use super::streaming::Mass;

    #[pymodule_export]
    use super::{Scan, get_num_threads, set_num_threads, set_simd_level, simd_levels};

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
