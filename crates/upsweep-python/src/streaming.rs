//! The state of a `StreamingEntropy`.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use upsweep::StreamingEntropy;

#[derive(FromPyObject)]
enum Logits<'py> {
    Single(PyReadonlyArray1<'py, f32>),
    Double(PyReadonlyArray1<'py, f64>),
}

/// What the entropy needs to know of some logits. It is borrowed only while the GIL is held.
#[pyclass(module = "upsweep._native")]
pub struct Mass(StreamingEntropy);

#[pymethods]
impl Mass {
    #[new]
    #[pyo3(signature = (parts=None))]
    fn new(parts: Option<[f64; 3]>) -> Self {
        Self(parts.map(StreamingEntropy::from_parts).unwrap_or_default())
    }

    #[getter]
    fn parts(&self) -> [f64; 3] {
        self.0.to_parts()
    }

    #[getter]
    fn entropy(&self) -> f64 {
        self.0.value()
    }

    fn push(&mut self, logit: f64) {
        self.0.push(logit);
    }

    /// Takes in a contiguous array.
    fn extend(mass: &Bound<Self>, logits: Logits) -> PyResult<()> {
        let more = match &logits {
            Logits::Single(logits) => logits.as_slice().map(|logits| mass.py().detach(|| logits.into())),
            Logits::Double(logits) => logits.as_slice().map(|logits| mass.py().detach(|| logits.into())),
        };
        mass.borrow_mut().0.merge(more?);
        Ok(())
    }

    fn merge(&mut self, parts: [f64; 3]) {
        self.0.merge(StreamingEntropy::from_parts(parts));
    }
}
