//! The interface: a scan's options, and its operations.

use std::sync::Arc;

use burn::backend::{Dispatch, DispatchTensor};
use burn::tensor::Tensor;
use upsweep::raw::{Operation, Options};
use upsweep::{Schedule, Side, State};

use crate::Result;
use crate::backends::{Listed, Scans};
use crate::call::Call;

/// Gives Burn's tensors their scans.
pub trait ScanExt<const D: usize> {
    /// Starts a scan of this tensor along `dim`, which counts from the end if it is negative.
    fn scan(self, dim: isize) -> Scan<D>;
}

impl<const D: usize> ScanExt<D> for Tensor<D> {
    fn scan(self, dim: isize) -> Scan<D> {
        let options = Options { axis: Some(dim), ..Options::default() };
        Scan { tensor: self, options, offsets: None, initial: None, state: State::Vector }
    }
}

/// A tensor to be scanned, with the options so far. They combine freely.
///
/// Every result has the tensor's rank, and is differentiable in all the inputs.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until an operation is named"]
pub struct Scan<const D: usize> {
    tensor: Tensor<D>,
    options: Options<'static>,
    offsets: Option<Vec<usize>>,
    initial: Option<DispatchTensor>,
    state: State,
}

impl<const D: usize> Scan<D> {
    /// Scans from the far end. The result stays in index order.
    pub fn reverse(mut self, reverse: bool) -> Self {
        self.options.reverse = reverse;
        self
    }

    /// Puts at each position the state before its element. It has no effect on [`Self::chain_matmul`].
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.options.exclusive = exclusive;
        self
    }

    /// The state before the first element. It broadcasts to the result, either without the scanned dimension
    /// or with one position along it for each sequence. A product's may be `(M, D)`, or `(D, M)` on the left.
    pub fn initial<const R: usize>(mut self, initial: Tensor<R>) -> Self {
        self.initial = Some(initial.into_dispatch());
        self
    }

    /// Where each of the sequences that are packed along the dimension starts, then where the last ends.
    pub fn offsets(mut self, offsets: &[usize]) -> Self {
        self.offsets = Some(offsets.to_vec());
        self
    }

    /// The side on which each new matrix multiplies a product.
    pub fn side(mut self, side: Side) -> Self {
        self.options.side = side;
        self
    }

    /// What [`Self::matrix_scan`] carries from step to step.
    pub fn state(mut self, state: State) -> Self {
        self.state = state;
        self
    }

    /// The order in which steps are combined. On a GPU the two trees run as [`Schedule::Auto`].
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.options.schedule = schedule;
        self
    }

    /// `y[i] = y[i-1] * x[i]`. A result or gradient that fits its type is right, whatever the range on the way.
    pub fn cumprod(self) -> Result<Tensor<D>> {
        self.run(Operation::Cumprod, None)
    }

    /// `y[i] = y[i-1] + x[i]`
    pub fn cumsum(self) -> Result<Tensor<D>> {
        self.run(Operation::Cumsum, None)
    }

    /// `Y[i] = Y[i-1] @ A[i]`, for square matrices in the last two dimensions.
    pub fn cummatmul(self) -> Result<Tensor<D>> {
        self.run(Operation::Cummatmul, None)
    }

    /// The last of [`Self::cummatmul`]'s products alone. As in Burn's reductions the dimension stays,
    /// with one position for each sequence.
    pub fn chain_matmul(self) -> Result<Tensor<D>> {
        self.run(Operation::ChainMatmul, None)
    }

    /// `h[i] = a[i] * h[i-1] + b[i]`, where this tensor is `b`. The two broadcast, along time too.
    pub fn linear_scan<const R: usize>(self, a: Tensor<R>) -> Result<Tensor<D>> {
        self.run(Operation::LinearScan, Some(a.into_dispatch()))
    }

    /// `h[i] = a[i] @ h[i-1] + b[i]`, where this tensor is `b`, of shape `(…, N, D)`, or `(…, N, D, K)` with
    /// [`State::Matrix`]. `a` broadcasts to `(…, N, D, D)`, so one `(D, D)` serves every step.
    pub fn matrix_scan<const R: usize>(self, a: Tensor<R>) -> Result<Tensor<D>> {
        let operation = Operation::MatrixScan(self.state);
        self.run(operation, Some(a.into_dispatch()))
    }

    fn run(self, operation: Operation, factors: Option<DispatchTensor>) -> Result<Tensor<D>> {
        let Self { tensor, options, offsets, initial, .. } = self;
        let (dtype, tensor) = (tensor.dtype(), tensor.into_dispatch());
        let has_addends = operation.arguments()[1].is_some();
        let [factors, addends] = if has_addends { [factors, Some(tensor)] } else { [Some(tensor), None] };
        let inputs = [factors, addends, initial];
        let given = inputs.each_ref().map(Option::is_some);
        let inputs: Vec<_> = inputs.into_iter().flatten().collect();
        let call = Call::new::<D>(operation, options, offsets, given, dtype, &inputs)?;
        Ok(Tensor::from_dispatch(Dispatch::scan(Listed::new(inputs), Arc::new(call))))
    }
}
