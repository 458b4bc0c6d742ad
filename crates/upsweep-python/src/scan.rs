//! An operation with its options, as a Python object.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use upsweep::raw::{Call, DType, Family, Inputs, Operation, Options};
use upsweep::{Route, Schedule, Semiring, Side, State};

use crate::buffer::view;
use crate::results::allocate;
use crate::{Object, exception, wrong};

/// The inputs of a call as Python orders them: the first, the second if there is one, and `initial`.
type Arguments<'py> = (Object<'py>, Option<Object<'py>>, Option<Object<'py>>);

/// An operation with those of its options that are not differentiable.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Scan {
    #[pyo3(get)]
    name: &'static str,
    pub operation: Operation,
    pub options: Options<'static>,
    /// A NumPy array, or a tensor on a device.
    #[pyo3(get)]
    offsets: Option<Py<PyAny>>,
}

#[pymethods]
impl Scan {
    /// `detail` is `side`, `state` or `n`, for an operation that has one of them.
    #[new]
    #[pyo3(signature = (name, axis, reverse, exclusive, offsets, schedule, detail=None, route=None, semiring=None))]
    #[expect(clippy::too_many_arguments, reason = "keywords would slow every call")]
    fn new(
        name: &str,
        axis: &Object,
        reverse: &Object,
        exclusive: &Object,
        offsets: Option<Py<PyAny>>,
        schedule: &Object,
        detail: Option<&Object>,
        route: Option<&Object>,
        semiring: Option<&Object>,
    ) -> PyResult<Self> {
        let none = axis.py().None().into_bound(axis.py());
        let detail = detail.unwrap_or(&none);
        let powers = || {
            detail.extract().map_err(|_| PyValueError::new_err(wrong("n", detail, "an integer from 0 up")))
        };
        let state = || choice("state", detail, &[("vector", State::Vector), ("matrix", State::Matrix)]);
        let known = OPERATIONS.iter().find(|(known, _)| *known == name);
        let &(name, operation) =
            known.ok_or_else(|| PyValueError::new_err(format!("no operation is called {name:?}")))?;
        let operation = match operation {
            Operation::MatrixPowers(_) => Operation::MatrixPowers(powers()?),
            Operation::MatrixScan(_) => Operation::MatrixScan(state()?),
            _ => operation,
        };
        let routes = [("recurrence", Route::Recurrence), ("layers", Route::Layers)];
        let options = Options {
            axis: axis.extract().map_err(|_| PyTypeError::new_err(wrong("axis", axis, "a small integer")))?,
            side: match operation {
                Operation::Cummatmul | Operation::ChainMatmul | Operation::LogGrowth => {
                    choice("side", detail, &[("right", Side::Right), ("left", Side::Left)])?
                }
                _ => Side::Right,
            },
            reverse: flag("reverse", reverse)?,
            exclusive: flag("exclusive", exclusive)?,
            offsets: None,
            schedule: choice("schedule", schedule, &SCHEDULES)?,
            route: route.map_or(Ok(Route::Recurrence), |route| choice("route", route, &routes))?,
            semiring: semiring
                .map_or(Ok(Semiring::Real), |semiring| choice("semiring", semiring, &SEMIRINGS))?,
            scaled: name.starts_with("scaled_"),
        };
        Ok(Self { name, operation, options, offsets })
    }

    /// The names of its inputs, without `initial`.
    #[getter]
    fn arguments(&self) -> Vec<&'static str> {
        self.operation.arguments().into_iter().flatten().collect()
    }

    /// Whether it is `X[i] = X[i-1] @ A[i] + B[i]`.
    #[getter]
    fn is_linear(&self) -> bool {
        Family::of(self.operation, &self.options) == Family::Linear
    }

    #[getter]
    fn scaled(&self) -> bool {
        self.options.scaled
    }

    #[getter]
    fn semiring(&self) -> &'static str {
        name_of(self.options.semiring, &SEMIRINGS)
    }

    #[getter]
    fn reduces(&self) -> bool {
        self.operation.reduces()
    }

    #[getter]
    fn has_factors(&self) -> bool {
        self.operation.arguments()[0].is_some()
    }

    #[getter]
    fn left(&self) -> bool {
        self.options.side == Side::Left
    }

    #[getter]
    fn has_vectors(&self) -> bool {
        self.operation == Operation::MatrixScan(State::Vector)
    }

    fn with_offsets(&self, offsets: Py<PyAny>) -> Self {
        Self { offsets: Some(offsets), ..*self }
    }

    /// The same scan with offsets of its own, which nobody can change before its backward pass.
    /// Those on a device are a copy already.
    fn frozen(scan: Bound<Self>) -> PyResult<Bound<Self>> {
        let py = scan.py();
        match scan
            .get()
            .offsets
            .as_ref()
            .filter(|offsets| offsets.bind(py).is_instance_of::<PyArray1<usize>>())
        {
            Some(offsets) => Bound::new(py, scan.get().with_offsets(offsets.call_method0(py, "copy")?)),
            None => Ok(scan),
        }
    }

    /// The same scan, showing the state before each step.
    fn exclusive(&self, py: Python) -> Self {
        Self { options: Options { exclusive: true, ..self.options }, ..self.copy(py) }
    }

    /// The same scaled product, showing the state after each step.
    fn inclusive(&self, py: Python) -> Self {
        let (name, operation) = match self.operation {
            Operation::ChainMatmul => ("scaled_cummatmul", Operation::Cummatmul),
            operation => (self.name, operation),
        };
        Self { name, operation, options: Options { exclusive: false, ..self.options }, ..self.copy(py) }
    }

    /// The same product, without scaling.
    fn plain(&self, py: Python) -> Self {
        let name = self.name.trim_start_matches("scaled_");
        Self { name, options: Options { scaled: false, ..self.options }, ..self.copy(py) }
    }

    /// The same scan with `axis` counted from the end, where it now counts in `ndim` axes.
    fn anchored(&self, py: Python, ndim: isize) -> Self {
        let axis = self.options.axis.map(|axis| if axis < 0 { axis } else { axis - ndim });
        Self { options: Options { axis, ..self.options }, ..self.copy(py) }
    }

    /// The same product of an input with `ndim` axes, once its numbers have become matrices.
    fn on_matrices(&self, py: Python, ndim: isize) -> Self {
        let Operation::Cumprod = self.operation else { return self.copy(py) };
        let options =
            Options { axis: Some(self.options.axis.unwrap_or(0).rem_euclid(ndim.max(1))), ..self.options };
        Self { name: "cummatmul", operation: Operation::Cummatmul, options, ..self.copy(py) }
    }

    /// The result: `out`, or else a new NumPy array. A scaled one is a pair of those.
    fn forward<'py>(&self, arguments: Arguments<'py>, out: Option<Object<'py>>) -> PyResult<Object<'py>> {
        let (call, py) = (self.call(&arguments)?, arguments.0.py());
        let alike =
            call.inputs().each().map(|input| input.is_some_and(|input| input.dtype() == call.dtype()));
        let like =
            self.objects(&arguments).into_iter().zip(alike).find_map(|(like, alike)| like.filter(|_| alike));
        let out = out.map_or_else(|| allocate(py, like, call.dtype(), &call.output_shape()), Ok)?;
        let exponents = self
            .options
            .scaled
            .then(|| allocate(py, None, DType::Int64, &call.exponents_shape()))
            .transpose()?;
        let (call, target) = (with_exponents(call, exponents.as_ref())?, view(&out)?);
        py.detach(move || call.forward(&target)).map_err(exception)?;
        Ok(match exponents {
            Some(exponents) => PyTuple::new(py, [out, exponents])?.into_any(),
            None => out,
        })
    }

    /// New NumPy arrays of the gradients of the arguments. A recurrence finds only those that are `wanted`.
    fn backward<'py>(
        &self,
        grad: &Object<'py>,
        arguments: Arguments<'py>,
        output: Option<Object<'py>>,
        exponents: Option<Object<'py>>,
        wanted: (bool, bool, bool),
    ) -> PyResult<(Option<Object<'py>>, Option<Object<'py>>, Option<Object<'py>>)> {
        let (call, py) = (with_exponents(self.call(&arguments)?, exponents.as_ref())?, grad.py());
        let is_product = call.inputs().addends.is_none();
        let (wanted, mut gradients) =
            (self.by_role([wanted.0 || is_product, wanted.1, wanted.2]), [None, None, None]);
        for (index, (input, like)) in
            call.inputs().each().into_iter().zip(self.objects(&arguments)).enumerate()
        {
            if let (Some(input), Some(like), true) = (input, like, wanted[index]) {
                gradients[index] = Some(allocate(py, Some(like), input.dtype(), &input.shape())?);
            }
        }
        let (grad, output) = (view(grad)?, output.as_ref().map(view).transpose()?);
        let targets = views(gradients.each_ref().map(Option::as_ref))?;
        py.detach(|| call.backward(&grad, output.as_ref(), &targets)).map_err(exception)?;
        drop(targets);
        Ok(self.by_role(gradients).into())
    }
}

impl Scan {
    fn objects<'a, 'py>(&self, (first, second, initial): &'a Arguments<'py>) -> [Option<&'a Object<'py>>; 3] {
        self.by_role([Some(first), second.as_ref(), initial.as_ref()])
    }

    fn call<'a>(&'a self, arguments @ (first, ..): &'a Arguments<'a>) -> PyResult<Call<'a>> {
        let inputs = views(self.objects(arguments))?;
        Call::new(self.operation, self.host_options(first.py())?, inputs).map_err(exception)
    }

    /// The options, with offsets that must lie on the CPU.
    pub fn host_options<'a>(&'a self, py: Python<'a>) -> PyResult<Options<'a>> {
        let Some(offsets) = &self.offsets else { return Ok(self.options) };
        let offsets = offsets.bind(py).cast::<PyArray1<usize>>().map_err(|_| {
            PyTypeError::new_err("offsets is on a device, but must be on the CPU, as the input is")
        })?;
        // SAFETY: as for the other arrays of the call, the user's other threads must leave it alone.
        Ok(Options { offsets: Some(unsafe { offsets.as_slice() }?), ..self.options })
    }

    fn copy(&self, py: Python) -> Self {
        Self { offsets: self.offsets.as_ref().map(|offsets| offsets.clone_ref(py)), ..*self }
    }

    /// From Python's order to factors, addends and `initial`, or back. A sum's one input is its addends.
    pub fn by_role<T>(&self, [first, second, initial]: [T; 3]) -> [T; 3] {
        if self.has_factors() { [first, second, initial] } else { [second, first, initial] }
    }
}

const OPERATIONS: [(&str, Operation); 15] = [
    ("cumprod", Operation::Cumprod),
    ("cumsum", Operation::Cumsum),
    ("linear_scan", Operation::LinearScan),
    ("cummatmul", Operation::Cummatmul),
    ("chain_matmul", Operation::ChainMatmul),
    ("matrix_powers", Operation::MatrixPowers(0)),
    ("matrix_scan", Operation::MatrixScan(State::Vector)),
    ("scaled_cumprod", Operation::Cumprod),
    ("scaled_cummatmul", Operation::Cummatmul),
    ("scaled_chain_matmul", Operation::ChainMatmul),
    ("logcumsumexp", Operation::Logcumsumexp),
    ("cumentropy", Operation::Cumentropy),
    ("entropy", Operation::Entropy),
    ("log_growth", Operation::LogGrowth),
    ("hmm_log_likelihood", Operation::HmmLogLikelihood),
];

const SEMIRINGS: [(&str, Semiring); 3] =
    [("real", Semiring::Real), ("log", Semiring::Log), ("max", Semiring::Max)];

pub const SCHEDULES: [(&str, Schedule); 4] = [
    ("auto", Schedule::Auto),
    ("sequential", Schedule::Sequential),
    ("hillis_steele", Schedule::HillisSteele),
    ("blelloch", Schedule::Blelloch),
];

fn views<'a>(objects: [Option<&'a Object>; 3]) -> PyResult<Inputs<upsweep::raw::Array<'a>>> {
    let [factors, addends, initial] = objects.map(|object| object.map(view).transpose());
    Ok(Inputs { factors: factors?, addends: addends?, initial: initial? })
}

fn with_exponents<'a>(call: Call<'a>, exponents: Option<&'a Object>) -> PyResult<Call<'a>> {
    Ok(match exponents {
        Some(exponents) => call.with_exponents(view(exponents)?),
        None => call,
    })
}

pub fn name_of<T: PartialEq>(chosen: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == chosen).expect("all are listed").0
}

fn flag(argument: &str, value: &Object) -> PyResult<bool> {
    value.extract().map_err(|_| PyTypeError::new_err(wrong(argument, value, "True or False")))
}

fn choice<T: Copy>(argument: &str, value: &Object, choices: &[(&str, T)]) -> PyResult<T> {
    let given = value.extract::<&str>().unwrap_or_default();
    choices.iter().find(|(name, _)| *name == given).map(|&(_, chosen)| chosen).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        PyValueError::new_err(wrong(argument, value, &names.join(" or ")))
    })
}
