//! Calls on arrays that lie on a device. Python owns their memory, and tells us their forms and addresses.

use std::sync::Arc;

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use upsweep::raw::{self, DType, Form, Inputs, Role};
use upsweep_gpu::{Error, Offsets, Place, cuda};

use crate::exception;
use crate::scan::{SCHEDULES, Scan, name_of};

const INPUTS: [Role; 3] = [Role::Factors, Role::Addends, Role::Initial];
const GRADIENTS: [Role; 3] = [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad];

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
        other => return Err(PyTypeError::new_err(format!("no device takes dtype {other}"))),
    };
    Ok(Form::new(dtype, shape, strides.iter().copied()))
}

fn failure(error: Error) -> PyErr {
    match error {
        Error::Call(error) => exception(error),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// A call that has been checked without its memory.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Outline {
    outline: raw::Outline,
    inputs: Inputs<Form>,
    /// The roles of the arguments, in Python's order, and of their gradients.
    roles: [[Role; 3]; 2],
}

#[pymethods]
impl Outline {
    /// `sequences` counts those of offsets that lie on the device.
    #[new]
    fn new(
        py: Python,
        scan: &Scan,
        arguments: [Option<Layout>; 3],
        sequences: Option<usize>,
    ) -> PyResult<Self> {
        let [factors, addends, initial] =
            scan.by_role(arguments).map(|layout| layout.as_ref().map(form).transpose());
        let inputs = Inputs { factors: factors?, addends: addends?, initial: initial? };
        let options = if sequences.is_some() { scan.options } else { scan.host_options(py)? };
        let outline = raw::Outline::new(scan.operation, options, sequences, &inputs).map_err(exception)?;
        Ok(Self { outline, inputs, roles: [INPUTS, GRADIENTS].map(|roles| scan.by_role(roles)) })
    }

    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.outline.output_shape().to_vec()
    }

    #[getter]
    fn exponents_shape(&self) -> Vec<usize> {
        self.outline.exponents_shape().to_vec()
    }

    /// Whether the forward pass has kernels, for its operation, type and size.
    #[getter]
    fn has_kernels(&self) -> bool {
        upsweep_gpu::Plan::check(&self.outline).is_ok()
    }

    #[getter]
    fn states_shape(&self) -> Vec<usize> {
        self.outline.states_shape().to_vec()
    }

    /// Where time is in `states_shape`.
    #[getter]
    fn axis(&self) -> usize {
        self.outline.axis()
    }

    /// How many trailing axes make up a factor, and a state.
    #[getter]
    fn ranks(&self) -> [usize; 2] {
        self.outline.operation().ranks()
    }

    /// And how many of the result stand for a state.
    #[getter]
    fn result_rank(&self) -> usize {
        self.outline.operation().result_rank()
    }

    /// The rows of a factor, and the entries of a state.
    #[getter]
    fn matrix(&self) -> (usize, usize) {
        let shape = self.outline.states_shape();
        (self.outline.factor_size(), shape[shape.len() - self.ranks()[1]..].iter().product())
    }

    #[getter]
    fn reverse(&self) -> bool {
        self.outline.options().reverse
    }

    #[getter]
    fn exclusive(&self) -> bool {
        self.outline.options().exclusive
    }

    #[getter]
    fn schedule(&self) -> &'static str {
        name_of(self.outline.options().schedule, &SCHEDULES)
    }

    /// Raises unless the result can be written into `out`.
    fn check(&self, out: Layout) -> PyResult<()> {
        self.outline.forward(&form(&out)?).map(drop).map_err(exception)
    }

    /// The forward pass into `out`, which may be the very same view as the argument `in_place`.
    fn forward(&self, gpu: &Gpu, out: Layout, in_place: Option<usize>) -> PyResult<Plan> {
        let in_place = in_place.and_then(|index| self.roles[0].get(index).copied());
        let plan = upsweep_gpu::Plan::forward(
            &self.outline,
            &form(&out)?,
            in_place,
            Offsets::Long,
            gpu.0.hardware(),
        );
        Ok(Plan { plan: plan.map_err(failure)?, device: gpu.0.clone(), roles: self.roles })
    }

    /// The backward pass, into dense gradients of the arguments that are `wanted`.
    fn backward(&self, gpu: &Gpu, grad: Layout, output: Option<Layout>, wanted: [bool; 3]) -> PyResult<Plan> {
        let gradients = [0, 1, 2].map(|index| {
            let is_wanted =
                self.roles[0].into_iter().zip(wanted).any(|argument| argument == (INPUTS[index], true));
            self.inputs.each()[index]
                .filter(|_| is_wanted)
                .map(|input| Form::dense(input.dtype, &input.shape()))
        });
        let (grad, output) = (form(&grad)?, output.as_ref().map(form).transpose()?);
        let hardware = gpu.0.hardware();
        let plan = upsweep_gpu::Plan::backward(
            &self.outline,
            &grad,
            output.as_ref(),
            &gradients.into(),
            Offsets::Long,
            hardware,
        );
        Ok(Plan { plan: plan.map_err(failure)?, device: gpu.0.clone(), roles: self.roles })
    }
}

/// An NVIDIA GPU, with the kernels that have been compiled for it.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Gpu(Arc<cuda::Device>);

#[pymethods]
impl Gpu {
    #[new]
    fn new(ordinal: i32) -> PyResult<Self> {
        cuda::Device::new(ordinal).map(Arc::new).map(Self).map_err(failure)
    }
}

/// The launches of one pass.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Plan {
    plan: upsweep_gpu::Plan,
    device: Arc<cuda::Device>,
    roles: [[Role; 3]; 2],
}

#[pymethods]
impl Plan {
    /// The bytes of workspace that it needs.
    #[getter]
    fn workspace(&self) -> usize {
        self.plan.workspace()
    }

    /// `addresses` are those of the workspace, the offsets, the output, its exponents, its gradient, the three
    /// arguments and their gradients. Any that the pass lacks is ignored.
    fn launch(&self, py: Python, stream: u64, addresses: [u64; 11]) -> PyResult<()> {
        let [workspace, offsets, arrays @ ..] = addresses;
        let roles = || {
            [Role::Output, Role::Exponents, Role::Grad].into_iter().chain(self.roles.into_iter().flatten())
        };
        let memory = |place| {
            roles()
                .zip(arrays)
                .find(|&(role, _)| place == Place::Array(role))
                .map_or(offsets, |found| found.1)
        };
        // SAFETY: the package passes the tensors that it planned for, whose allocator orders their reuse on this stream.
        py.detach(|| unsafe { self.device.launch(&self.plan, stream, workspace, memory) }).map_err(failure)
    }
}
