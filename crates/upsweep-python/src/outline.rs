//! Calls that Python describes without their memory, to check them or to launch them on a GPU.

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use upsweep::raw::{DType, Form};
use upsweep_gpu::Error;

use crate::cuda::{Addresses, Pass, Planner};
use crate::host::{Offsets, with_offsets};
use crate::{Scan, exception};

/// An array's type, shape and strides in elements.
type Layout = (PyBackedStr, Vec<usize>, Vec<isize>);

fn form((dtype, shape, strides): &Layout) -> PyResult<Form> {
    let dtype = match &**dtype {
        "float16" => DType::Float16,
        "bfloat16" => DType::BFloat16,
        "float32" => DType::Float32,
        "float64" => DType::Float64,
        "complex64" => DType::Complex64,
        "complex128" => DType::Complex128,
        "int64" => DType::Int64,
        other => return Err(PyTypeError::new_err(format!("no kernel takes dtype {other}"))),
    };
    Ok(Form::new(dtype, shape, strides.iter().copied()))
}

fn failure(error: Error) -> PyErr {
    match error {
        Error::Call(error) => exception(error),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The offsets themselves, or how many sequences they delimit if they cannot be read.
#[derive(FromPyObject)]
enum Sequences<'py> {
    Count(usize),
    Offsets(Offsets<'py>),
}

/// A call that has been checked without its memory.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Outline(Planner);

#[pymethods]
impl Outline {
    #[new]
    fn new(scan: &Scan, arguments: [Option<Layout>; 3], sequences: Option<Sequences>) -> PyResult<Self> {
        let [first, second, initial] = arguments.map(|layout| layout.as_ref().map(form).transpose());
        let (offsets, count) = match &sequences {
            Some(Sequences::Offsets(offsets)) => (Some(offsets), None),
            Some(Sequences::Count(count)) => (None, Some(*count)),
            None => (None, None),
        };
        let planner = Planner::new(scan, with_offsets(scan, offsets)?, count, [first?, second?, initial?]);
        planner.map(Self).map_err(exception)
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.outline.output_shape().to_vec()
    }

    #[getter]
    fn exponents_shape(&self) -> Vec<usize> {
        self.0.outline.exponents_shape().to_vec()
    }

    /// The shape of a state for each step.
    #[getter]
    fn states_shape(&self) -> Vec<usize> {
        self.0.outline.states_shape().to_vec()
    }

    /// Where time is in that.
    #[getter]
    fn axis(&self) -> usize {
        self.0.outline.axis()
    }

    /// Whether the forward pass has GPU kernels, for its operation, type and size.
    #[getter]
    fn has_kernels(&self) -> bool {
        upsweep_gpu::Plan::check(&self.0.outline).is_ok()
    }

    /// The rows of a factor, and the entries of a state.
    #[getter]
    fn matrix(&self) -> (usize, usize) {
        let (outline, shape) = (&self.0.outline, self.0.outline.states_shape());
        (outline.factor_size(), shape[shape.len() - outline.operation().ranks()[1]..].iter().product())
    }

    /// Raises unless the result can be written into `out`.
    fn check(&self, out: Layout) -> PyResult<()> {
        self.0.outline.forward(&form(&out)?).map(drop).map_err(exception)
    }

    /// The forward pass into `out`, which may be the very same view as the argument `in_place`.
    fn forward(&self, gpu: i32, out: Layout, in_place: Option<usize>) -> PyResult<Plan> {
        self.0.forward(gpu, &form(&out)?, in_place).map(Plan).map_err(failure)
    }

    /// The backward pass, into dense gradients of the arguments that are `wanted`.
    fn backward(&self, gpu: i32, grad: Layout, output: Option<Layout>, wanted: [bool; 3]) -> PyResult<Plan> {
        let output = output.as_ref().map(form).transpose()?;
        self.0.backward(gpu, &form(&grad)?, output.as_ref(), wanted).map(Plan).map_err(failure)
    }
}

/// The launches of one pass.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Plan(Pass);

#[pymethods]
impl Plan {
    /// The bytes of workspace that it needs.
    #[getter]
    fn workspace(&self) -> usize {
        self.0.workspace()
    }

    fn launch(&self, py: Python, stream: u64, workspace: u64, addresses: Addresses) -> PyResult<()> {
        // SAFETY: the package passes the tensors that it planned for, whose allocator orders their reuse on this stream.
        py.detach(|| unsafe { self.0.launch(stream, workspace, addresses) }).map_err(failure)
    }
}
