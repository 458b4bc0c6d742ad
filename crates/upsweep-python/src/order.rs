//! The `balanced-order` crate for Python. Tags cross as their numbers, and `_order.py` names them.

use std::time::{Duration, Instant};

use balanced_order::{Error, Family, Meter, Method, Sizes, Triple};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyTuple};

type Object<'py> = Bound<'py, PyAny>;

/// How often long work looks for Ctrl-C. A look may wait 5 ms for the GIL, so this costs a tenth at most.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// An order of triples of numbers.
#[pyclass(frozen, module = "upsweep._native")]
pub struct Order(balanced_order::Order);

#[pymethods]
impl Order {
    #[new]
    fn new(
        py: Python,
        sizes: Sizes,
        families: Vec<String>,
        method: &Object,
        budget: &Object,
    ) -> PyResult<Self> {
        let families: Vec<Family> =
            families.iter().map(|name| name.parse()).collect::<Result<_, _>>().map_err(exception)?;
        let method = parse_method(method, budget)?;
        let (mut looked, mut signals) = (Instant::now(), Ok(()));
        let stop = || {
            if looked.elapsed() >= SIGNAL_INTERVAL {
                signals = Python::attach(|py| py.check_signals());
                looked = Instant::now();
            }
            signals.is_err()
        };
        let order = py.detach(|| balanced_order::Order::interruptible(sizes, &families, method, stop));
        signals?;
        order.map(Self).map_err(exception)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn position(&self, triple: Triple) -> Option<usize> {
        self.0.position(triple)
    }

    /// The triples at some positions, with each number looked up in its sequence of `tags`.
    fn take<'py>(&self, positions: &Object<'py>, tags: [Object<'py>; 3]) -> PyResult<Bound<'py, PyList>> {
        let tag = |set: usize, number: usize| match tags[set].cast_exact::<PyTuple>() {
            Ok(tuple) => tuple.get_item(number),
            Err(_) => tags[set].get_item(number),
        };
        let triples = PyList::empty(positions.py());
        for position in positions.try_iter()? {
            let triple = self.0.get(position?.extract()?);
            let [a, h, t] = triple.ok_or_else(|| PyValueError::new_err("positions runs past the end"))?;
            triples.append((tag(0, a)?, tag(1, h)?, tag(2, t)?))?;
        }
        Ok(triples)
    }

    /// The worst imbalance of each family, by name, over an iterable of triples of numbers.
    #[staticmethod]
    fn imbalance<'py>(triples: &Object<'py>, sizes: Sizes) -> PyResult<Bound<'py, PyDict>> {
        let mut meter = Meter::new(sizes).map_err(exception)?;
        for triple in triples.try_iter()? {
            meter.push(triple?.extract::<(usize, usize, usize)>()?.into()).map_err(exception)?;
        }
        Family::ALL.map(Family::name).into_iter().zip(meter.worst()).into_py_dict(triples.py())
    }
}

fn parse_method(method: &Object, budget: &Object) -> PyResult<Method> {
    let plain = match method.extract() {
        Ok("closed_form") => Method::ClosedForm,
        Ok("greedy") => Method::Greedy,
        Ok("search") => return Ok(Method::Search { budget: parse_budget(budget)? }),
        _ => {
            let message = format!("method is {method:?}, but must be 'closed_form', 'greedy' or 'search'");
            return Err(PyValueError::new_err(message));
        }
    };
    if budget.is_none() {
        return Ok(plain);
    }
    Err(PyValueError::new_err(format!("budget is {budget:?}, but must be None unless method is 'search'")))
}

fn parse_budget(budget: &Object) -> PyResult<u64> {
    let message = || format!("budget is {budget:?}, but must be a number of steps from 1 to 2**64 - 1");
    match budget.extract::<Option<u64>>() {
        Ok(None) => Ok(Method::DEFAULT_BUDGET),
        Ok(Some(steps @ 1..)) => Ok(steps),
        Err(error) if error.is_instance_of::<PyTypeError>(budget.py()) => {
            Err(PyTypeError::new_err(message()))
        }
        _ => Err(PyValueError::new_err(message())),
    }
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::BudgetSpent { .. } => PyRuntimeError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}
