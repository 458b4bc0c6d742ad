//! An operation with those of its options that are not arrays.
//!
//! A compiled program holds one as its text, such as `name=cumprod axis=1 reverse=True`.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use upsweep::raw::{Family, Operation, Options};
use upsweep::{Route, Schedule, Semiring, Side, State};

use crate::{Object, wrong};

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
const SCHEDULES: [(&str, Schedule); 4] = [
    ("auto", Schedule::Auto),
    ("sequential", Schedule::Sequential),
    ("hillis_steele", Schedule::HillisSteele),
    ("blelloch", Schedule::Blelloch),
];
const SEMIRINGS: [(&str, Semiring); 3] =
    [("real", Semiring::Real), ("log", Semiring::Log), ("max", Semiring::Max)];
const SIDES: [(&str, Side); 2] = [("right", Side::Right), ("left", Side::Left)];
const STATES: [(&str, State); 2] = [("vector", State::Vector), ("matrix", State::Matrix)];
const ROUTES: [(&str, Route); 2] = [("recurrence", Route::Recurrence), ("layers", Route::Layers)];
const FLAGS: [(&str, bool); 2] = [("False", false), ("True", true)];

/// An operation with those of its options that are not arrays.
#[pyclass(frozen, eq, hash, str, module = "upsweep._native")]
#[derive(Clone, Copy, PartialEq)]
pub struct Scan {
    #[pyo3(get)]
    name: &'static str,
    pub operation: Operation,
    pub options: Options<'static>,
}

#[pymethods]
impl Scan {
    /// `detail` is `side`, `state` or `n`, for an operation that has one of them.
    #[new]
    #[pyo3(signature = (name, axis, reverse, exclusive, schedule, detail=None, semiring=None, route=None))]
    #[expect(clippy::too_many_arguments, reason = "keywords would slow every call")]
    fn new(
        name: &str,
        axis: &Object,
        reverse: &Object,
        exclusive: &Object,
        schedule: &Object,
        detail: Option<&Object>,
        semiring: Option<&Object>,
        route: Option<&Object>,
    ) -> PyResult<Self> {
        let none = axis.py().None().into_bound(axis.py());
        let detail = detail.unwrap_or(&none);
        let mut scan = Self::named(name, Options::default())
            .ok_or_else(|| PyValueError::new_err(format!("no operation is called {name:?}")))?;
        let Self { operation, options, .. } = &mut scan;
        match operation {
            Operation::MatrixPowers(n) => {
                let expected = "an integer from 0 up";
                *n = detail.extract().map_err(|_| PyValueError::new_err(wrong("n", detail, expected)))?;
            }
            Operation::MatrixScan(state) => *state = choice("state", detail, &STATES)?,
            Operation::Cummatmul | Operation::ChainMatmul | Operation::LogGrowth => {
                options.side = choice("side", detail, &SIDES)?;
            }
            _ => {}
        }
        options.axis =
            axis.extract().map_err(|_| PyTypeError::new_err(wrong("axis", axis, "a small integer")))?;
        options.reverse = flag("reverse", reverse)?;
        options.exclusive = flag("exclusive", exclusive)?;
        options.schedule = choice("schedule", schedule, &SCHEDULES)?;
        options.semiring =
            semiring.map_or(Ok(Semiring::Real), |given| choice("semiring", given, &SEMIRINGS))?;
        options.route = route.map_or(Ok(Route::Recurrence), |given| choice("route", given, &ROUTES))?;
        Ok(scan)
    }

    /// The scan that `str` gave this text for.
    #[staticmethod]
    fn parse(text: &str) -> PyResult<Self> {
        text.parse().map_err(PyValueError::new_err)
    }

    /// The same scan with another name or other options.
    #[pyo3(signature = (**changes))]
    fn replace(&self, changes: Option<&Bound<PyDict>>) -> PyResult<Self> {
        changes.into_iter().flatten().try_fold(*self, |scan, (key, value)| {
            scan.with(&format!("{key}={value}")).map_err(PyValueError::new_err)
        })
    }

    fn __repr__(&self) -> String {
        format!("<{self}>")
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
    fn reduces(&self) -> bool {
        self.options.reduces(self.operation)
    }

    #[getter]
    fn has_factors(&self) -> bool {
        self.operation.arguments()[0].is_some()
    }

    /// How many trailing axes make up a factor, a state, and what stands for a state in the result.
    #[getter]
    fn ranks(&self) -> (usize, usize, usize) {
        let [factor, state] = self.operation.ranks();
        (factor, state, self.operation.result_rank())
    }

    #[getter]
    fn left(&self) -> bool {
        self.options.side == Side::Left
    }

    #[getter]
    fn reverse(&self) -> bool {
        self.options.reverse
    }

    #[getter]
    fn exclusive(&self) -> bool {
        self.options.exclusive
    }

    #[getter]
    fn schedule(&self) -> &'static str {
        name_of(self.options.schedule, &SCHEDULES)
    }

    #[getter]
    fn semiring(&self) -> &'static str {
        name_of(self.options.semiring, &SEMIRINGS)
    }
}

impl Scan {
    /// From Python's order to factors, addends and `initial`, or back. A sum's one input is its addends.
    pub fn by_role<T>(&self, [first, second, initial]: [T; 3]) -> [T; 3] {
        if self.has_factors() { [first, second, initial] } else { [second, first, initial] }
    }

    fn named(name: &str, options: Options<'static>) -> Option<Self> {
        let &(name, operation) = OPERATIONS.iter().find(|(known, _)| *known == name)?;
        Some(Self { name, operation, options: Options { scaled: name.starts_with("scaled_"), ..options } })
    }

    /// The scan after one `key=value` of a text.
    fn with(mut self, setting: &str) -> Result<Self, String> {
        let mut apply = || {
            let Self { operation, options, .. } = &mut self;
            match (setting.split_once('=')?, operation) {
                (("name", name), _) => self = Self::named(name, *options)?,
                (("axis", axis), _) => options.axis = Some(axis.parse().ok()?),
                (("reverse", value), _) => options.reverse = find(value, &FLAGS)?,
                (("exclusive", value), _) => options.exclusive = find(value, &FLAGS)?,
                (("last", value), _) => options.last = find(value, &FLAGS)?,
                (("schedule", value), _) => options.schedule = find(value, &SCHEDULES)?,
                (("semiring", value), _) => options.semiring = find(value, &SEMIRINGS)?,
                (("side", value), _) => options.side = find(value, &SIDES)?,
                (("state", value), Operation::MatrixScan(state)) => *state = find(value, &STATES)?,
                (("n", value), Operation::MatrixPowers(n)) => *n = value.parse().ok()?,
                _ => return None,
            }
            Some(self)
        };
        apply().ok_or_else(|| format!("a scan has no setting {setting:?}"))
    }
}

impl std::str::FromStr for Scan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut settings = text.split(' ');
        let first =
            settings.next().and_then(|name| Self::named(name.strip_prefix("name=")?, Options::default()));
        settings.try_fold(first.ok_or_else(|| format!("{text:?} names no scan"))?, Self::with)
    }
}

/// Options that have their default are left out, and so is `route`, which only NumPy's gradients take.
impl std::fmt::Display for Scan {
    fn fmt(&self, text: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(text, "name={}", self.name)?;
        match self.operation {
            Operation::MatrixPowers(n) => write!(text, " n={n}")?,
            Operation::MatrixScan(state) => write!(text, " state={}", name_of(state, &STATES))?,
            _ => {}
        }
        if let Some(axis) = self.options.axis {
            write!(text, " axis={axis}")?;
        }
        let choices = |options: &Options| {
            [
                ("reverse", name_of(options.reverse, &FLAGS)),
                ("exclusive", name_of(options.exclusive, &FLAGS)),
                ("last", name_of(options.last, &FLAGS)),
                ("schedule", name_of(options.schedule, &SCHEDULES)),
                ("semiring", name_of(options.semiring, &SEMIRINGS)),
                ("side", name_of(options.side, &SIDES)),
            ]
        };
        let usual = choices(&Options::default());
        let mut unusual = choices(&self.options).into_iter().filter(|choice| !usual.contains(choice));
        unusual.try_for_each(|(key, value)| write!(text, " {key}={value}"))
    }
}

impl std::hash::Hash for Scan {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.name, self.options.axis).hash(state);
    }
}

fn name_of<T: PartialEq>(chosen: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == chosen).expect("all are listed").0
}

fn find<T: Copy>(name: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(known, _)| *known == name).map(|&(_, chosen)| chosen)
}

fn flag(argument: &str, value: &Object) -> PyResult<bool> {
    value.extract().map_err(|_| PyTypeError::new_err(wrong(argument, value, "True or False")))
}

fn choice<T: Copy>(argument: &str, value: &Object, choices: &[(&str, T)]) -> PyResult<T> {
    find(value.extract().unwrap_or_default(), choices).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        PyValueError::new_err(wrong(argument, value, &names.join(" or ")))
    })
}
