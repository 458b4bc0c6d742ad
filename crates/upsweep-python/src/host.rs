//! Both passes on NumPy arrays and DLPack capsules, all of one type that has a kernel.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use upsweep::raw::{Array, Call, DType, Inputs, Options};

use crate::buffer::view;
use crate::results::allocate;
use crate::{Object, Scan, exception};

pub type Offsets<'py> = Bound<'py, PyArray1<usize>>;

/// The first input, the second if there is one, `initial` and `offsets`.
type Arguments<'py> = (Object<'py>, Option<Object<'py>>, Option<Object<'py>>, Option<Offsets<'py>>);

/// The result: `out`, or else a new NumPy array. A scaled one is a pair of those.
#[pyfunction]
pub fn forward<'py>(
    scan: &Scan,
    arguments: Arguments<'py>,
    out: Option<Object<'py>>,
) -> PyResult<Object<'py>> {
    let (call, py) = (call(scan, &arguments)?, arguments.0.py());
    let alike = call.inputs().each().map(|input| input.is_some_and(|input| input.dtype() == call.dtype()));
    let like =
        objects(scan, &arguments).into_iter().zip(alike).find_map(|(like, alike)| like.filter(|_| alike));
    let out = out.map_or_else(|| allocate(py, like, call.dtype(), &call.output_shape()), Ok)?;
    let exponents =
        scan.options.scaled.then(|| allocate(py, None, DType::Int64, &call.exponents_shape())).transpose()?;
    let (call, target) = (with_exponents(call, exponents.as_ref())?, view(&out)?);
    py.detach(move || call.forward(&target)).map_err(exception)?;
    Ok(match exponents {
        Some(exponents) => PyTuple::new(py, [out, exponents])?.into_any(),
        None => out,
    })
}

/// New NumPy arrays of the gradients of the arguments. A recurrence finds only those that are `wanted`.
#[pyfunction]
pub fn backward<'py>(
    scan: &Scan,
    arguments: Arguments<'py>,
    grad: &Object<'py>,
    output: Option<Object<'py>>,
    exponents: Option<Object<'py>>,
    wanted: (bool, bool, bool),
) -> PyResult<(Option<Object<'py>>, Option<Object<'py>>, Option<Object<'py>>)> {
    let (call, py) = (with_exponents(call(scan, &arguments)?, exponents.as_ref())?, grad.py());
    let is_product = call.inputs().addends.is_none();
    let (wanted, mut gradients) =
        (scan.by_role([wanted.0 || is_product, wanted.1, wanted.2]), [None, None, None]);
    for (index, (input, like)) in call.inputs().each().into_iter().zip(objects(scan, &arguments)).enumerate()
    {
        if let (Some(input), Some(like), true) = (input, like, wanted[index]) {
            gradients[index] = Some(allocate(py, Some(like), input.dtype(), &input.shape())?);
        }
    }
    let (grad, output) = (view(grad)?, output.as_ref().map(view).transpose()?);
    let targets = views(gradients.each_ref().map(Option::as_ref))?;
    py.detach(|| call.backward(&grad, output.as_ref(), &targets)).map_err(exception)?;
    drop(targets);
    Ok(scan.by_role(gradients).into())
}

pub fn with_offsets<'a>(scan: &Scan, offsets: Option<&'a Offsets>) -> PyResult<Options<'a>> {
    // SAFETY: as for the other arrays of the call, the user's other threads must leave it alone.
    let offsets = offsets.map(|offsets| unsafe { offsets.as_slice() }).transpose()?;
    Ok(Options { offsets, ..scan.options })
}

fn objects<'a, 'py>(
    scan: &Scan,
    (first, second, initial, _): &'a Arguments<'py>,
) -> [Option<&'a Object<'py>>; 3] {
    scan.by_role([Some(first), second.as_ref(), initial.as_ref()])
}

fn call<'a>(scan: &Scan, arguments: &'a Arguments<'a>) -> PyResult<Call<'a>> {
    let inputs = views(objects(scan, arguments))?;
    Call::new(scan.operation, with_offsets(scan, arguments.3.as_ref())?, inputs).map_err(exception)
}

fn views<'a>(objects: [Option<&'a Object>; 3]) -> PyResult<Inputs<Array<'a>>> {
    let [factors, addends, initial] = objects.map(|object| object.map(view).transpose());
    Ok(Inputs { factors: factors?, addends: addends?, initial: initial? })
}

fn with_exponents<'a>(call: Call<'a>, exponents: Option<&'a Object>) -> PyResult<Call<'a>> {
    Ok(match exponents {
        Some(exponents) => call.with_exponents(view(exponents)?),
        None => call,
    })
}
