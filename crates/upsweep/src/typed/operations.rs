//! The built-in operations.

use ndarray::{AsArray, Dimension};
use num_traits::Float;

use super::{Scan, kind};
use crate::algebra::Element;
use crate::layout::{Operation, State};

/// Every prefix product of numbers: `y[i] = y[i-1] * x[i]`.
///
/// A real result or gradient that fits its type is right to rounding, however far the products on
/// the way to it overflow or underflow. Integers are exact, or [`Error::Overflow`](crate::Error::Overflow).
///
/// ```
/// use upsweep::{cumprod, ndarray::array};
///
/// assert_eq!(cumprod().apply(&[2.0, 3.0, 4.0])?, array![2.0, 6.0, 24.0]);
///
/// let x = array![[2, 3], [4, 5]];
/// assert_eq!(cumprod().axis(1).reverse(true).apply(&x)?, array![[6, 3], [20, 5]]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn cumprod<'a, T: Element>() -> Scan<'a, kind::Cumprod, T> {
    Scan::new(Operation::Cumprod, None)
}

/// Every prefix product of the matrices in the last two axes: `Y[i] = Y[i-1] @ A[i]`.
///
/// ```
/// use upsweep::{cummatmul, ndarray::array};
///
/// let a = array![[[1, 1], [0, 1]], [[2, 0], [0, 3]]];
/// assert_eq!(cummatmul().apply(&a)?, array![[[1, 1], [0, 1]], [[2, 3], [0, 3]]]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn cummatmul<'a, T: Element>() -> Scan<'a, kind::Cummatmul, T> {
    Scan::new(Operation::Cummatmul, None)
}

/// The whole product of the matrices in the last two axes, with no prefix kept.
/// An empty chain gives `initial`, or the identity.
///
/// ```
/// use upsweep::{chain_matmul, ndarray::array};
///
/// let step = array![[1, 1], [1, 0]];
/// let fibonacci = chain_matmul().apply(step.broadcast((10, 2, 2)).unwrap())?;
/// assert_eq!(fibonacci, array![[89, 55], [55, 34]]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn chain_matmul<'a, T: Element>() -> Scan<'a, kind::ChainMatmul, T> {
    Scan::new(Operation::ChainMatmul, None)
}

/// `A, A², …, Aⁿ` along a new axis -3. The gradient is summed as it goes.
///
/// ```
/// use upsweep::{matrix_powers, ndarray::array};
///
/// let powers = matrix_powers(3).apply(&array![[1, 1], [0, 1]])?;
/// assert_eq!(powers, array![[[1, 1], [0, 1]], [[1, 2], [0, 1]], [[1, 3], [0, 1]]]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn matrix_powers<'a, T: Element>(n: usize) -> Scan<'a, kind::MatrixPowers, T> {
    Scan::new(Operation::MatrixPowers(n), None)
}

/// Every prefix sum of numbers. `f32` is summed in `f64`.
///
/// ```
/// let sums = upsweep::cumsum().offsets(&[0, 3, 5]).apply(&[1, 2, 3, 4, 5])?;
/// assert_eq!(sums.to_vec(), [1, 3, 6, 4, 9]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn cumsum<'a, T: Element>() -> Scan<'a, kind::Cumsum, T> {
    Scan::new(Operation::Cumsum, None)
}

/// `h[i] = gates[i] * h[i-1] + b[i]`, to be applied to `b`.
///
/// The two broadcast against each other, along time too. The result has the rank of `b`, so gates of
/// a higher rank need a `b` of dynamic dimension.
///
/// ```
/// let returns = upsweep::linear_scan(&[0.5]).reverse(true).record(&[0.0, 0.0, 8.0])?;
/// assert_eq!(returns.output().to_vec(), [2.0, 4.0, 8.0]);
///
/// let gradients = returns.backward(&[1.0, 0.0, 0.0])?;
/// assert_eq!(gradients.input.to_vec(), [1.0, 0.5, 0.25]);
/// assert_eq!(gradients.gates.unwrap()[0], 8.0);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn linear_scan<'a, T: Element, D: Dimension>(
    gates: impl AsArray<'a, T, D>,
) -> Scan<'a, kind::LinearScan, T> {
    Scan::new(Operation::LinearScan, Some(gates.into().into_dyn()))
}

/// `h[i] = gates[i] @ h[i-1] + b[i]`, to be applied to `b` of shape `(…, N, D)`.
///
/// The gates broadcast to `(…, N, D, D)`, so one matrix can serve every step. See also [`Scan::state`].
///
/// ```
/// use upsweep::{matrix_scan, ndarray::array};
///
/// let (step, pushes) = (array![[1, 1], [0, 1]], array![[0, 1], [0, 1], [0, 0]]);
/// assert_eq!(matrix_scan(&step).apply(&pushes)?, array![[0, 1], [1, 2], [3, 2]]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn matrix_scan<'a, T: Element, D: Dimension>(
    gates: impl AsArray<'a, T, D>,
) -> Scan<'a, kind::MatrixScan, T> {
    Scan::new(Operation::MatrixScan(State::Vector), Some(gates.into().into_dyn()))
}

/// `log(cumsum(exp(x)))` of real numbers, whatever their range. One of `-∞` is masked: it adds nothing,
/// and its gradient is 0.
///
/// ```
/// let sums = upsweep::logcumsumexp().apply(&[f64::NEG_INFINITY, 0.0, 5000.0])?;
/// assert_eq!(sums.to_vec(), [f64::NEG_INFINITY, 0.0, 5000.0]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn logcumsumexp<'a, T: Element>() -> Scan<'a, kind::Logcumsumexp, T> {
    Scan::new(Operation::Logcumsumexp, None)
}

/// The entropy in nats of the softmax of real logits, along the last axis unless another is set.
/// It keeps its relative accuracy when one logit dominates.
///
/// ```
/// let entropy = upsweep::entropy().apply(&[0.0_f32, -50.0])?.into_scalar();
/// assert!((entropy / (51.0 * (-50.0_f32).exp()) - 1.0).abs() < 1e-6);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn entropy<'a, T: Element>() -> Scan<'a, kind::Entropy, T> {
    Scan::new(Operation::Entropy, None)
}

/// The [`entropy`] of every prefix of the logits.
///
/// ```
/// assert_eq!(upsweep::cumentropy().apply(&[3.0, 3.0])?.to_vec(), [0.0, 2.0_f64.ln()]);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn cumentropy<'a, T: Element>() -> Scan<'a, kind::Cumentropy, T> {
    Scan::new(Operation::Cumentropy, None)
}

/// `log |diag R|` of the QR factorisation of every prefix product, or of its transpose on the right side.
/// It is found by one QR after another, so small directions survive. Over N it gives Lyapunov exponents.
///
/// The result is real, so complex matrices take [`raw::Call`](crate::raw::Call).
///
/// ```
/// use upsweep::{log_growth, ndarray::array};
///
/// let step = array![[2.0, 0.0], [1.0, 0.5]];
/// let growth = log_growth().apply(step.broadcast((5000, 2, 2)).unwrap())?;
/// assert!((growth[[4999, 1]] / 5000.0 - 0.5_f64.ln()).abs() < 1e-12);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn log_growth<'a, T: Element + Float>() -> Scan<'a, kind::LogGrowth, T> {
    Scan::new(Operation::LogGrowth, None)
}

/// The log-likelihood of a hidden Markov model, to be applied to `b` of shape `(…, N, D)`: the probability of
/// each observation in each state.
///
/// `transitions` broadcast to `(…, N, D, D)`. Each leads from the state in its row into the step that it is at,
/// so the first is not used. [`Scan::initial`] is the distribution of the first state, or else that is uniform.
///
/// ```
/// use upsweep::{hmm_log_likelihood, ndarray::array};
///
/// let (swaps, emitted) = (array![[0.0, 1.0], [1.0, 0.0]], array![[0.5, 0.0], [1.0, 0.25]]);
/// let found = hmm_log_likelihood(&swaps).initial(&[1.0, 0.0]).apply(&emitted)?.into_scalar();
/// assert!((found - 0.125_f64.ln()).abs() < 1e-15);
/// # Ok::<(), upsweep::Error>(())
/// ```
pub fn hmm_log_likelihood<'a, T: Element, D: Dimension>(
    transitions: impl AsArray<'a, T, D>,
) -> Scan<'a, kind::HmmLogLikelihood, T> {
    Scan::new(Operation::HmmLogLikelihood, Some(transitions.into().into_dyn()))
}
