//! A checked call, for any element type. Its overlaps are resolved here, and its sums begun and ended.

use super::method::Method;
use super::{SCRATCH_BUDGET, expect_memory, ragged, single};
use crate::algebra::DType;
use crate::error::Result;
use crate::kernel::{DefaultFloatMode, clear, copy_operand, sum_into};
use crate::layout::{Array, Checked, Family, Inputs, Job, Operand, Operation, Options, Role, Scratch, Shape};

/// From this size on, so many lanes that share their factors are faster as the rows of one product.
const SMALLEST_SHARED_FACTOR: usize = 8;
const FEWEST_SHARING_LANES: usize = 4;

/// An operation with its inputs and options, checked and ready to run in either direction.
#[derive(Debug)]
pub struct Call<'a>(Checked<'a>);

impl<'a> Call<'a> {
    /// Checks the inputs against each other. They must have one type, but that one without axes may be
    /// `f32` beside half precision.
    pub fn new(operation: Operation, options: Options<'a>, inputs: Inputs<Array<'a>>) -> Result<Self> {
        Checked::new(operation, options, inputs).map(Self)
    }

    /// Gives a scaled product its `i64` exponents, which overlap no other array of the call.
    /// [`Self::forward`] writes them, and [`Self::backward`] reads them beside its `output`.
    pub fn with_exponents(mut self, exponents: Array<'a>) -> Self {
        self.0.exponents = Some(exponents);
        self
    }

    /// The shape of those: that of the result, without a matrix's own axes.
    pub fn exponents_shape(&self) -> Shape {
        self.0.exponents_shape()
    }

    /// The type of the result, and of its upstream gradient.
    pub fn dtype(&self) -> DType {
        self.0.output_dtype()
    }

    /// The inputs, whose shapes and types are those of their gradients.
    pub fn inputs(&self) -> &Inputs<Array<'a>> {
        &self.0.inputs
    }

    /// The shape of the result, and of its upstream gradient.
    pub fn output_shape(&self) -> Shape {
        self.0.output_shape()
    }

    /// Writes the result into `out`, which may overlap the inputs in any way.
    /// If it is the very same view as one of them, the scan runs in place.
    pub fn forward(&self, out: &Array<'a>) -> Result<()> {
        let (mut saved, mut separate) = (Scratch::default(), Scratch::default());
        let mut job: Job = self.0.forward(out)?;
        if out.is_empty() {
            self.0.exponents.iter().for_each(|exponents| clear(&Operand::of_numbers(exponents)));
            return Ok(());
        }
        let _mode = DefaultFloatMode::enter();
        let [factors, addends, initial] =
            self.0.inputs.each().map(|input| input.filter(|a| a.may_overlap(out)));
        if let (Some(_), Some(original)) = (initial, job[Role::Initial].clone()) {
            copy_operand(job[Role::Initial].insert(saved.twin(&original, original.dtype())?), &original);
        }
        let in_place = |role| !job.reduces && job[role] == job[Role::Output];
        let detour = (factors.is_some() && !in_place(Role::Factors))
            || (addends.is_some() && !in_place(Role::Addends))
            || self.0.options.offsets.is_some_and(|offsets| out.may_overlap_slice(offsets));
        let destination = job[Role::Output].take_if(|_| detour);
        if let Some(destination) = &destination {
            job[Role::Output] = Some(separate.twin(destination, self.dtype())?);
        } else if self.dtype() == DType::Int64 && factors.or(addends).or(initial).is_some() {
            // A rehearsal finds any overflow before an input is lost.
            let mut rehearsal = job.clone();
            rehearsal[Role::Output] = None;
            self.run(rehearsal)?;
        }
        let result = destination.as_ref().and_then(|_| job[Role::Output].clone());
        self.run(job)?;
        destination.zip(result).inspect(|(destination, result)| copy_operand(destination, result));
        Ok(())
    }

    /// Writes `gradients` for the upstream gradient `grad`, each in its input's shape. Any that is not
    /// wanted may be left out, but for that of a product's factors. Complex gradients follow PyTorch's
    /// convention. `output`, the result of [`Self::forward`], saves computing that again.
    ///
    /// The values written are unspecified if the gradients overlap any other array of the call.
    pub fn backward(
        &self,
        grad: &Array<'a>,
        output: Option<&Array<'a>>,
        gradients: &Inputs<Array<'a>>,
    ) -> Result<()> {
        let [mut a, mut b, mut c, mut d]: [Scratch; 4] = Default::default();
        let mut job: Job = self.0.backward(grad, output, gradients)?;
        let _mode = DefaultFloatMode::enter();
        // No step reaches the gradients, though an input that is broadcast along time has one.
        if grad.is_empty() || job.lead().steps() == 0 {
            gradients.each().into_iter().flatten().for_each(|gradient| clear(&Operand::of_numbers(gradient)));
        }
        if grad.is_empty() {
            return Ok(());
        }

        // A gradient that repeats is a sum. It starts from zero, and is rounded to half precision last.
        let (dtype, mut rounded) = (self.0.dtype.working(), Vec::new());
        for (role, scratch) in
            [(Role::FactorsGrad, &mut a), (Role::AddendsGrad, &mut b), (Role::InitialGrad, &mut c)]
        {
            let Some(total) = job[role].as_mut().filter(|gradient| gradient.repeats()) else { continue };
            if dtype != total.dtype() {
                let wide = scratch.twin(total, dtype)?;
                rounded.push((std::mem::replace(total, wide.clone()), wide));
            }
            clear(total);
        }
        let initial_total = job[Role::InitialGrad].take_if(|gradient| gradient.repeats());
        let terms =
            initial_total.as_ref().map(|total| d.spread(job.lead(), total.steps(), total)).transpose()?;
        job[Role::InitialGrad] = terms.clone().or(job[Role::InitialGrad].take());

        self.run(job)?;
        initial_total.zip(terms).inspect(|(total, terms)| sum_into(total, terms));
        rounded.iter().for_each(|(gradient, wide)| copy_operand(gradient, wide));
        Ok(())
    }

    fn run(&self, mut job: Job) -> Result<()> {
        let mut sequences = self.0.sequences();
        if let Some((count, len)) = sequences.and_then(|all| Some((all.count(), all.common_len()?))) {
            job.unpack(count, len);
            sequences = None;
        }
        let Checked { operation, options, dtype, .. } = &self.0;
        let family = Family::of(*operation, options);
        if family == Family::Linear && sequences.is_none() && single::is_copy(&job) {
            single::copy(&job);
            return Ok(());
        }
        if family == Family::Linear && job.state().1 >= SMALLEST_SHARED_FACTOR {
            job.fold_lanes_into_rows(FEWEST_SHARING_LANES);
        }
        expect_room(&job, family)?;
        let method = Method::new(&job, *operation, *dtype, options);
        if let Some(sequences) = sequences {
            return ragged::run(&method, &job, sequences);
        }
        if method.has_short_lanes(&job)
            && let Some((joined, sequences)) = job.end_to_end().filter(|(joined, _)| method.restarts(joined))
        {
            return ragged::run(&method, &joined, sequences);
        }
        method.run(&job)
    }
}

/// Fails early unless there is memory to copy a factor, which may be a view of far less. A tile cannot fail later.
fn expect_room(job: &Job, family: Family) -> Result<()> {
    let Some(factors) = job[Role::Factors].as_ref().filter(|factors| factors.entries() > SCRATCH_BUDGET)
    else {
        return Ok(());
    };
    let bytes = match family {
        Family::Linear if factors.by_columns().is_some() => return Ok(()),
        Family::Chain => 4 * size_of::<f64>(),
        _ => factors.dtype().working().real().size(),
    };
    expect_memory(factors.entries().saturating_mul(bytes), &<[usize; 2]>::from(factors.matrix()))
}
