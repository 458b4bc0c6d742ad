//! A checked call, apart from its tensors.

use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{DType, Shape};
use upsweep::raw::{self, Form, Inputs, Operation, Options, Outline};

use crate::{Error, Result};

/// Why a backend's pass cannot fail on its arguments.
pub const CHECKED: &str = "the call was checked";

#[derive(Debug)]
pub struct Call {
    pub operation: Operation,
    options: Options<'static>,
    offsets: Option<Vec<usize>>,
    /// Which of the inputs there are. Their tensors are listed in this order, without gaps.
    given: [bool; 3],
    /// Those of the result.
    pub shape: Shape,
    pub dtype: DType,
    /// The scanned dimension. Burn's tensors keep it where the core's arrays have lost it.
    dim: usize,
    initial_keeps_dim: bool,
}

impl Call {
    pub fn new<const D: usize>(
        operation: Operation,
        options: Options<'static>,
        offsets: Option<Vec<usize>>,
        given: [bool; 3],
        dtype: DType,
        inputs: &[DispatchTensor],
    ) -> Result<Self> {
        let device = inputs[0].device();
        if let Some(other) = inputs.iter().map(|input| input.device()).find(|other| *other != device) {
            return Err(Error::Devices(format!("{device:?}"), format!("{other:?}")));
        }
        // Only a tensor without dimensions may be wider than the others, and Burn has none.
        let expected = element(dtype)?;
        let forms: Vec<_> = inputs
            .iter()
            .map(|input| Ok(Form::dense(element(input.dtype())?, &input.shape())))
            .collect::<Result<_>>()?;
        let dim = options.axis.unwrap_or(0).rem_euclid(D as isize) as usize;
        let initial = forms.last().filter(|_| given[2]);
        if let Some(initial) = initial.filter(|initial| initial.dtype != expected) {
            return Err(upsweep::Error::DType { argument: "initial", dtype: initial.dtype, expected }.into());
        }
        let keeps = |form: &Form| offsets.is_none() && form.axes.len() == D && form.axes[dim].len == 1;
        let initial_keeps_dim = initial.is_some_and(keeps);
        let mut call =
            Self { operation, options, offsets, given, shape: Shape::new([]), dtype, dim, initial_keeps_dim };

        let outline = call.outline(forms)?;
        let mut shape = outline.output_shape();
        if outline.states_shape().len() != D {
            return Err(Error::Rank { shape: outline.states_shape().to_vec(), rank: D });
        }
        crate::backends::check(&device, &outline)?;
        if call.result_keeps_dim() {
            shape.insert(dim, 1);
        }
        call.shape = Shape::from(&shape[..]);
        Ok(call)
    }

    pub fn options(&self) -> Options<'_> {
        Options { offsets: self.offsets.as_deref(), ..self.options }
    }

    pub fn outline(&self, forms: impl IntoIterator<Item = Form>) -> upsweep::Result<Outline> {
        let inputs = self.inputs(forms.into_iter().map(Some), |form| form);
        Outline::new(self.operation, self.options(), None, &inputs)
    }

    /// One thing for each input that there is, by role.
    pub fn by_role<T>(&self, listed: impl IntoIterator<Item = Option<T>>) -> Inputs<T> {
        let mut listed = listed.into_iter();
        self.given.map(|given| given.then(|| listed.next().flatten()).flatten()).into()
    }

    /// The inputs, or their gradients, with the axes that the core expects. `form` finds those of each.
    pub fn inputs<T>(
        &self,
        listed: impl IntoIterator<Item = Option<T>>,
        form: fn(&mut T) -> &mut Form,
    ) -> Inputs<T> {
        let mut inputs = self.by_role(listed);
        if let Some(initial) = inputs.initial.as_mut().filter(|_| self.initial_keeps_dim) {
            form(initial).axes.remove(self.dim);
        }
        inputs
    }

    /// The result, or its gradient, likewise.
    pub fn result(&self, mut form: Form) -> Form {
        if self.result_keeps_dim() {
            form.axes.remove(self.dim);
        }
        form
    }

    fn result_keeps_dim(&self) -> bool {
        self.operation == Operation::ChainMatmul && self.offsets.is_none()
    }
}

pub fn element(dtype: DType) -> Result<raw::DType> {
    match dtype {
        DType::F16 => Ok(raw::DType::Float16),
        DType::BF16 => Ok(raw::DType::BFloat16),
        DType::F32 | DType::Flex32 => Ok(raw::DType::Float32),
        DType::F64 => Ok(raw::DType::Float64),
        _ => Err(Error::DType(dtype)),
    }
}
