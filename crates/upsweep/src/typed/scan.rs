//! An operation is a value, set up once and applied to arrays.

use std::marker::PhantomData;

use ndarray::{ArrayD, ArrayView, ArrayViewD, ArrayViewMut, AsArray, Dimension};

use super::arrays::{Fresh, read, write};
use super::kind;
use crate::algebra::Element;
use crate::error::Result;
use crate::layout::{Array, Inputs, Operation, Options, Route, Schedule, Semiring, Side, State};
use crate::ops::Call;

/// An operation `K` on elements `T`, with its options.
///
/// Inputs are anything that `ndarray` can view: a slice, a `&Vec`, an `&Array` or a view, with any
/// strides. Axes other than the scanned one, and a matrix's own two, are batch axes.
#[derive(Clone, Debug)]
#[must_use = "a scan does nothing until it is applied"]
pub struct Scan<'a, K, T> {
    operation: Operation,
    options: Options<'a>,
    gates: Option<ArrayViewD<'a, T>>,
    initial: Option<ArrayViewD<'a, T>>,
    kind: PhantomData<K>,
}

/// The result of a [`Scan`] of kind `K` on an input of dimension `D`.
pub type Output<K, T, D> = ndarray::Array<T, <K as kind::Kind>::Output<D>>;

/// The gradients of a [`Scan`]'s inputs, each in that input's shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Gradients<T, D: Dimension> {
    /// The gradient of what the scan was applied to.
    pub input: ndarray::Array<T, D>,
    /// The gradient of a recurrence's gates.
    pub gates: Option<ArrayD<T>>,
    /// The gradient of [`Scan::initial`], if that was set.
    pub initial: Option<ArrayD<T>>,
}

impl<'a, K: kind::Kind, T: Element> Scan<'a, K, T> {
    pub(super) fn new(operation: Operation, gates: Option<ArrayViewD<'a, T>>) -> Self {
        Self { operation, options: Options::default(), gates, initial: None, kind: PhantomData }
    }

    /// The result, in a new array in standard layout.
    pub fn apply<'x, D: Dimension>(&self, input: impl AsArray<'x, T, D>) -> Result<Output<K, T, D>> {
        let input = input.into();
        let call = self.call(read(&input))?;
        let mut out = Fresh::new(&call.output_shape())?;
        call.forward(&out.raw())?;
        // SAFETY: a forward pass that succeeds has written every element.
        Ok(unsafe { out.written() })
    }

    /// Writes the result into `out`.
    pub fn apply_into<'x, 'o, D: Dimension>(
        &self,
        input: impl AsArray<'x, T, D>,
        out: impl Into<ArrayViewMut<'o, T, K::Output<D>>>,
    ) -> Result<()> {
        self.call(read(&input.into()))?.forward(&write(&mut out.into()))
    }

    /// The result, on a [`Tape`] that keeps what the backward pass needs from being overwritten.
    pub fn record<D: Dimension>(self, input: impl AsArray<'a, T, D>) -> Result<Tape<'a, K, T, D>> {
        let input = input.into();
        Ok(Tape { output: self.apply(&input)?, scan: self, input })
    }

    /// The gradients for the upstream gradient `grad`, from the input alone. It costs a forward
    /// pass more than [`Tape::backward`]. Complex gradients follow PyTorch's convention.
    ///
    /// ```
    /// let gradients = upsweep::cumprod().backward(&[1.0; 4], &[2.0, 0.0, 3.0, 4.0])?;
    /// assert_eq!(gradients.input.to_vec(), [1.0, 32.0, 0.0, 0.0]);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn backward<'g, 'x, D: Dimension>(
        &self,
        grad: impl AsArray<'g, T, K::Output<D>>,
        input: impl AsArray<'x, T, D>,
    ) -> Result<Gradients<T, D>> {
        self.gradients(&read(&grad.into()), &input.into(), None)
    }

    fn gradients<D: Dimension>(
        &self,
        grad: &Array,
        input: &ArrayView<T, D>,
        output: Option<&Array>,
    ) -> Result<Gradients<T, D>> {
        let call = self.call(read(input))?;
        let fresh =
            |view: &Option<ArrayViewD<T>>| view.as_ref().map(|view| Fresh::new(view.shape())).transpose();
        let (mut input, mut gates, mut initial) =
            (Fresh::new(input.shape())?, fresh(&self.gates)?, fresh(&self.initial)?);
        let targets =
            self.inputs(input.raw(), gates.as_mut().map(Fresh::raw), initial.as_mut().map(Fresh::raw));
        call.backward(grad, output, &targets)?;
        drop(targets);
        // SAFETY: a backward pass that succeeds has written every element of every gradient.
        Ok(unsafe {
            Gradients {
                input: input.written(),
                gates: gates.map(|g| g.written()),
                initial: initial.map(|g| g.written()),
            }
        })
    }

    pub(super) fn scaled(&self) -> Self {
        let Self { operation, options, gates, initial, .. } = self;
        let options = Options { scaled: true, ..*options };
        Self {
            operation: *operation,
            options,
            gates: gates.clone(),
            initial: initial.clone(),
            kind: PhantomData,
        }
    }

    pub(super) fn call<'c>(&'c self, input: Array<'c>) -> Result<Call<'c>> {
        let inputs = self.inputs(input, self.gates.as_ref().map(read), self.initial.as_ref().map(read));
        Call::new(self.operation, self.options, inputs)
    }

    /// The input is the addends of an operation that has any, and otherwise its factors.
    fn inputs<A>(&self, input: A, gates: Option<A>, initial: Option<A>) -> Inputs<A> {
        match self.operation.arguments() {
            [_, Some(_)] => Inputs { factors: gates, addends: Some(input), initial },
            _ => Inputs { factors: Some(input), addends: None, initial },
        }
    }
}

impl<K: kind::Along, T: Element> Scan<'_, K, T> {
    /// The axis to scan; a negative one counts from the end. Numbers need one unless they are
    /// 1-D, but the entropies take the last. Otherwise it is the one before the state's own axes, unless set.
    pub fn axis(mut self, axis: isize) -> Self {
        self.options.axis = Some(axis);
        self
    }

    /// Whether to scan from the far end. The result stays in index order.
    pub fn reverse(mut self, reverse: bool) -> Self {
        self.options.reverse = reverse;
        self
    }

    /// The order in which steps are combined. The tree schedules compute in double precision.
    /// Only plain products, sums and recurrences have them; the rest run as [`Schedule::Auto`].
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.options.schedule = schedule;
        self
    }

    /// How a tree schedule is differentiated.
    pub fn route(mut self, route: Route) -> Self {
        self.options.route = route;
        self
    }
}

impl<'a, K: kind::Seeded, T: Element> Scan<'a, K, T> {
    /// The state before the first element. It broadcasts to the result without its scan axis,
    /// or with offsets to one entry for each sequence along that axis.
    /// For products of matrices it may be `(M, D)`, or `(D, M)` on the left side, which costs O(MD²) a step.
    ///
    /// ```
    /// use upsweep::{chain_matmul, ndarray::array};
    ///
    /// let (start, steps) = (array![[1.0, 0.0]], array![[[0.5, 0.5], [0.0, 1.0]], [[0.5, 0.5], [0.0, 1.0]]]);
    /// assert_eq!(chain_matmul().initial(&start).apply(&steps)?, array![[0.25, 0.75]]);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn initial<D: Dimension>(mut self, initial: impl AsArray<'a, T, D>) -> Self {
        self.initial = Some(initial.into().into_dyn());
        self
    }
}

macro_rules! ragged_reductions {
    ($($kind:ident => $ragged:ident),*) => {$(
        impl<'a, T: Element> Scan<'a, kind::$kind, T> {
            /// Sequences that are packed along the axis, by offsets that rise from 0 to its length.
            /// The result keeps the axis, with one entry for each.
            pub fn offsets(self, offsets: &'a [usize]) -> Scan<'a, kind::$ragged, T> {
                let Self { operation, options, gates, initial, .. } = self;
                let options = Options { offsets: Some(offsets), ..options };
                Scan { operation, options, gates, initial, kind: PhantomData }
            }
        }
    )*};
}

ragged_reductions!(ChainMatmul => RaggedChainMatmul, HmmLogLikelihood => RaggedHmmLogLikelihood);

impl<T: Element> Scan<'_, kind::MatrixScan, T> {
    /// Whether `b` holds vectors or matrices.
    pub fn state(mut self, state: State) -> Self {
        self.operation = Operation::MatrixScan(state);
        self
    }
}

impl<'a, K: kind::Prefixes, T: Element> Scan<'a, K, T> {
    /// Sequences that are packed along the axis, by offsets that rise from 0 to its length.
    /// Nothing crosses from one to the next, in either pass.
    pub fn offsets(mut self, offsets: &'a [usize]) -> Self {
        self.options.offsets = Some(offsets);
        self
    }

    /// Whether each position holds the state before its element, the first being `initial` or
    /// the identity.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.options.exclusive = exclusive;
        self
    }

    /// Replaces the input by the result, in workspace that does not grow with its length, unless under a tree schedule.
    ///
    /// ```
    /// let mut x = vec![2.0, 3.0, 4.0];
    /// upsweep::cumprod().exclusive(true).apply_in_place(&mut x)?;
    /// assert_eq!(x, [1.0, 2.0, 6.0]);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn apply_in_place<'x, D: Dimension>(&self, data: impl Into<ArrayViewMut<'x, T, D>>) -> Result<()> {
        let mut data = data.into();
        let data = write(&mut data);
        self.call(data.clone())?.forward(&data)
    }
}

impl<K: kind::Matrices, T: Element> Scan<'_, K, T> {
    /// The side on which each matrix multiplies. Suffix products in index order are
    /// `.reverse(true).side(Side::Left)`.
    pub fn side(mut self, side: Side) -> Self {
        self.options.side = side;
        self
    }
}

impl<K: kind::Matrices + kind::Products, T: Element> Scan<'_, K, T> {
    /// What stands for the sums and products of real entries. An entry of `-∞` forbids its step.
    ///
    /// ```
    /// use upsweep::{Semiring, chain_matmul, ndarray::array};
    ///
    /// let (start, scores) = (array![[0.0, -9.0]], array![[[1.0, 2.0], [0.0, 0.0]], [[5.0, 0.0], [3.0, 0.0]]]);
    /// let best = chain_matmul().semiring(Semiring::Max).initial(&start).record(&scores)?;
    /// assert_eq!(best.output(), array![[6.0, 2.0]]);
    /// let path = best.backward(&array![[1.0, 0.0]])?.input;
    /// assert_eq!(path, array![[[1.0, 0.0], [0.0, 0.0]], [[1.0, 0.0], [0.0, 0.0]]]);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn semiring(mut self, semiring: Semiring) -> Self {
        self.options.semiring = semiring;
        self
    }
}

/// A forward pass that can be differentiated. It borrows the inputs and owns the result.
///
/// ```
/// let mut x = vec![2.0, 0.0, 3.0, 4.0];
/// let tape = upsweep::cumprod().record(&x)?;
/// assert_eq!(tape.output().to_vec(), [2.0, 0.0, 0.0, 0.0]);
/// assert_eq!(tape.backward(&[1.0; 4])?.input.to_vec(), [1.0, 32.0, 0.0, 0.0]);
/// upsweep::cumprod().apply_in_place(&mut x)?; // the tape is done with
/// # Ok::<(), upsweep::Error>(())
/// ```
///
/// So overwriting an input that the backward pass needs does not compile,
///
/// ```compile_fail,E0502
/// let mut x = vec![2.0, 0.0, 3.0, 4.0];
/// let tape = upsweep::cumprod().record(&x)?;
/// upsweep::cumprod().apply_in_place(&mut x)?;
/// tape.backward(&[1.0; 4])?;
/// # Ok::<(), upsweep::Error>(())
/// ```
///
/// and neither does overwriting the result.
///
/// ```compile_fail,E0596
/// let mut tape = upsweep::cumprod().record(&[2.0, 0.0, 3.0, 4.0])?;
/// tape.output().fill(0.0);
/// # Ok::<(), upsweep::Error>(())
/// ```
#[derive(Debug)]
pub struct Tape<'a, K: kind::Kind, T, D: Dimension> {
    scan: Scan<'a, K, T>,
    input: ArrayView<'a, T, D>,
    output: Output<K, T, D>,
}

impl<K: kind::Kind, T: Element, D: Dimension> Tape<'_, K, T, D> {
    /// The result.
    pub fn output(&self) -> &Output<K, T, D> {
        &self.output
    }

    /// The result, once no gradient is wanted any more.
    pub fn into_output(self) -> Output<K, T, D> {
        self.output
    }

    /// The gradients for the upstream gradient `grad`, which has the result's shape.
    pub fn backward<'g>(&self, grad: impl AsArray<'g, T, K::Output<D>>) -> Result<Gradients<T, D>> {
        self.scan.gradients(&read(&grad.into()), &self.input, Some(&read(&self.output.view())))
    }
}
