//! A call that runs on a device, and in double precision on the CPU core.

use upsweep::half::{bf16, f16};
use upsweep::ndarray::{ArrayD, Dimension};
use upsweep::raw::{self, Array, Axis, DType, Form, Inputs, Operation, Options, Outline, Role};
use upsweep_gpu::{Offsets, Place, Plan};

use crate::devices::{Device, Memory};

pub type Values = ArrayD<f64>;

/// Values that are to lie in memory in some form.
#[derive(Clone)]
pub struct Tensor {
    pub values: Values,
    pub form: Form,
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let strides: Vec<_> = self.form.axes.iter().map(|axis| axis.stride).collect();
        write!(f, "{} {:?} by {strides:?}", self.form.dtype, self.values.shape())
    }
}

impl Tensor {
    /// The values are rounded to the form's type.
    pub fn new(values: Values, form: Form) -> Self {
        let mut tensor = Self { values, form };
        tensor.values = tensor.decode(&tensor.encode());
        tensor
    }

    pub fn dense(dtype: DType, values: Values) -> Self {
        let form = Form::dense(dtype, values.shape());
        Self::new(values, form)
    }

    fn unwritten(dtype: DType, shape: &[usize]) -> Self {
        Self::dense(dtype, Values::from_elem(shape, f64::NAN))
    }

    fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.form.axes).map(|(index, axis)| index * axis.stride as usize).sum::<usize>()
            * self.form.dtype.size()
    }

    /// The gaps between elements are NaN.
    fn encode(&self) -> Vec<u8> {
        let last: Vec<_> = self.values.shape().iter().map(|len| len.saturating_sub(1)).collect();
        let mut bytes = vec![0xff; (self.position(&last) + 8).next_multiple_of(8)];
        for (index, &value) in self.values.indexed_iter() {
            let encoded = match self.form.dtype {
                DType::Float16 => f16::from_f64(value).to_le_bytes().to_vec(),
                DType::BFloat16 => bf16::from_f64(value).to_le_bytes().to_vec(),
                DType::Float32 => (value as f32).to_le_bytes().to_vec(),
                DType::Int64 => (value as i64).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            bytes[self.position(index.slice())..][..encoded.len()].copy_from_slice(&encoded);
        }
        bytes
    }

    fn decode(&self, bytes: &[u8]) -> Values {
        Values::from_shape_fn(self.values.shape(), |index| {
            let bytes = &bytes[self.position(index.slice())..];
            match self.form.dtype {
                DType::Float16 => f16::from_le_bytes(*bytes.first_chunk().unwrap()).into(),
                DType::BFloat16 => bf16::from_le_bytes(*bytes.first_chunk().unwrap()).into(),
                DType::Float32 => f32::from_le_bytes(*bytes.first_chunk().unwrap()).into(),
                DType::Int64 => i64::from_le_bytes(*bytes.first_chunk().unwrap()) as f64,
                _ => f64::from_le_bytes(*bytes.first_chunk().unwrap()),
            }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub operation: Operation,
    pub options: Options<'static>,
    pub offsets: Option<Vec<usize>>,
    pub inputs: Inputs<Tensor>,
    /// The multiprocessors to plan for. With few, a small call is cut up as a large one is.
    pub units: usize,
}

const INPUTS: [Role; 3] = [Role::Factors, Role::Addends, Role::Initial];
const GRADIENTS: [Role; 3] = [Role::FactorsGrad, Role::AddendsGrad, Role::InitialGrad];

impl Call {
    pub fn new(operation: Operation, inputs: [Option<Tensor>; 3]) -> Self {
        Self { operation, options: Options::default(), offsets: None, inputs: inputs.into(), units: 2 }
    }

    pub fn outline(&self) -> Outline {
        let sequences = self.offsets.as_ref().map(|offsets| offsets.len() - 1);
        Outline::new(self.operation, self.options, sequences, &self.inputs.map(|input| input.form.clone()))
            .unwrap()
    }

    pub fn forward_plan(&self, device: Device, out: &Form, in_place: Option<Role>) -> Plan {
        Plan::forward(&self.outline(), out, in_place, Offsets::Short, device.hardware(self.units)).unwrap()
    }

    pub fn backward_plan(&self, device: Device, grad: &Form, output: Option<&Form>) -> Plan {
        let gradients = self.inputs.map(|input| Form::dense(input.form.dtype, input.values.shape()));
        Plan::backward(&self.outline(), grad, output, &gradients, Offsets::Short, device.hardware(self.units))
            .unwrap()
    }

    pub fn forward(&self, device: Device) -> Tensor {
        let out = Tensor::unwritten(self.outline().dtype(), &self.outline().output_shape());
        let memory =
            self.run(device, &self.forward_plan(device, &out.form, None), [(Role::Output, Some(&out))]);
        Tensor { values: out.decode(&memory[0].1), ..out }
    }

    /// The mantissas of a scaled product, and its exponents.
    pub fn forward_scaled(&self, device: Device) -> (Values, Values) {
        let outline = self.outline();
        let out = Tensor::unwritten(outline.dtype(), &outline.output_shape());
        let powers = Tensor::dense(DType::Int64, Values::from_elem(&outline.exponents_shape()[..], -7.0));
        let written = [(Role::Output, Some(&out)), (Role::Exponents, Some(&powers))];
        let memory = self.run(device, &self.forward_plan(device, &out.form, None), written);
        (out.decode(&memory[0].1), powers.decode(&memory[1].1))
    }

    /// The result, written over the last input that is not `initial`.
    pub fn forward_in_place(&self, device: Device) -> Values {
        let (role, out) = INPUTS
            .into_iter()
            .zip(self.inputs.each())
            .take(2)
            .filter_map(|(role, x)| Some((role, x?)))
            .next_back()
            .unwrap();
        let memory = self.run(device, &self.forward_plan(device, &out.form, Some(role)), []);
        out.decode(&memory.iter().find(|(place, _)| *place == Place::Array(role)).unwrap().1)
    }

    /// The gradient of each input that there is.
    pub fn backward(&self, device: Device, grad: &Tensor, output: Option<&Tensor>) -> Vec<Values> {
        let plan = self.backward_plan(device, &grad.form, output.map(|output| &output.form));
        let gradients = self.inputs.map(|input| Tensor::unwritten(input.form.dtype, input.values.shape()));
        let others = GRADIENTS
            .into_iter()
            .zip(gradients.each())
            .chain([(Role::Grad, Some(grad)), (Role::Output, output)]);
        let memory = self.run(device, &plan, others);
        gradients
            .each()
            .into_iter()
            .flatten()
            .zip(memory)
            .map(|(gradient, (_, bytes))| gradient.decode(&bytes))
            .collect()
    }

    /// Returns the memory of `others`, and then that of the inputs.
    fn run<'a>(
        &'a self,
        device: Device,
        plan: &Plan,
        others: impl IntoIterator<Item = (Role, Option<&'a Tensor>)>,
    ) -> Memory {
        let arrays = others.into_iter().chain(INPUTS.into_iter().zip(self.inputs.each()));
        let mut memory: Memory =
            arrays.filter_map(|(role, tensor)| Some((Place::Array(role), tensor?.encode()))).collect();
        if let Some(offsets) = &self.offsets {
            memory.push((
                Place::Offsets,
                offsets.iter().flat_map(|&offset| (offset as u32).to_le_bytes()).collect(),
            ));
        }
        device.run(plan, &mut memory);
        memory
    }

    fn on_cpu(&self) -> raw::Call<'_> {
        let options = Options { offsets: self.offsets.as_deref(), ..self.options };
        raw::Call::new(self.operation, options, self.inputs.map(|input| view(&input.values, None))).unwrap()
    }

    pub fn expected_forward(&self) -> Values {
        let mut out = Values::zeros(&self.on_cpu().output_shape()[..]);
        self.on_cpu().forward(&view_mut(&mut out)).unwrap();
        out
    }

    pub fn expected_backward(&self, grad: &Tensor) -> Vec<Values> {
        let mut gradients = self.inputs.each().map(|input| input.map(|input| input.values.clone()));
        let targets = gradients.each_mut().map(|gradient| gradient.as_mut().map(view_mut));
        self.on_cpu().backward(&view(&grad.values, None), None, &targets.into()).unwrap();
        gradients.into_iter().flatten().collect()
    }
}

fn view<'a>(values: &Values, writable: Option<*mut f64>) -> Array<'a> {
    let axes = values.shape().iter().zip(values.strides()).map(|(&len, stride)| Axis::new(len, stride * 8));
    let data = writable.unwrap_or(values.as_ptr().cast_mut());
    // SAFETY: the callers keep the values until the core has returned.
    unsafe { Array::from_raw(data.cast(), DType::Float64, axes, writable.is_some()) }
}

fn view_mut<'a>(values: &mut Values) -> Array<'a> {
    let data = values.as_mut_ptr();
    view(values, Some(data))
}
