//! Products that need not fit their type.

use std::f64::consts::LN_2;

use ndarray::{Array, ArrayD, AsArray, Dimension, IxDyn, Zip};
use num_complex::ComplexFloat;
use num_traits::ToPrimitive;

use super::arrays::{Fresh, read};
use super::{Gradients, Scan, kind};
use crate::algebra::Element;
use crate::error::Result;

/// The numbers or matrices `mantissa · 2^exponent`.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaledProduct<T, D: Dimension> {
    /// The largest magnitude in each number or matrix is in [0.5, 1). One that is zero or not finite
    /// is the product itself, with an exponent of 0.
    pub mantissa: Array<T, D>,
    /// It has the mantissa's shape, without a matrix's own axes.
    pub exponent: ArrayD<i64>,
}

impl<T: ComplexFloat, D: Dimension> ScaledProduct<T, D> {
    /// The logarithm of the magnitude of each entry.
    pub fn log(&self) -> ArrayD<f64> {
        let mut exponent = self.exponent.view();
        while exponent.ndim() < self.mantissa.ndim() {
            exponent.insert_axis_inplace(ndarray::Axis(exponent.ndim()));
        }
        Zip::from(self.mantissa.view().into_dyn()).and_broadcast(exponent).map_collect(
            |mantissa, &exponent| mantissa.abs().to_f64().map_or(f64::NAN, f64::ln) + exponent as f64 * LN_2,
        )
    }
}

impl<K: kind::Products, T: Element> Scan<'_, K, T> {
    /// The result with a power of two taken out of each product, which adds no rounding. So a chain may be
    /// of any length.
    ///
    /// ```
    /// use upsweep::{chain_matmul, ndarray::array};
    ///
    /// let step = array![[1.0, 1.0], [1.0, 0.0]];
    /// let fibonacci = chain_matmul().apply_scaled(step.broadcast((2000, 2, 2)).unwrap())?;
    /// assert!((fibonacci.log()[[0, 0]] - 962.100_143).abs() < 1e-6);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn apply_scaled<'x, D: Dimension>(
        &self,
        input: impl AsArray<'x, T, D>,
    ) -> Result<ScaledProduct<T, K::Output<D>>> {
        let (scan, input) = (self.scaled(), input.into());
        let call = scan.call(read(&input))?;
        let mut mantissa = Fresh::new(&call.output_shape())?;
        let mut exponent = Fresh::<i64, IxDyn>::new(&call.exponents_shape())?;
        call.with_exponents(exponent.raw()).forward(&mantissa.raw())?;
        // SAFETY: a forward pass that succeeds has written every element of both.
        Ok(unsafe { ScaledProduct { mantissa: mantissa.written(), exponent: exponent.written() } })
    }

    /// The gradients for `grad`, the upstream gradient of the mantissa of [`Self::apply_scaled`].
    ///
    /// ```
    /// let (scan, x) = (upsweep::cumprod(), [1e200, 1e200, 1e200]);
    /// let of_last_log = [0.0, 0.0, 1.0 / scan.apply_scaled(&x)?.mantissa[2]];
    /// assert!((scan.backward_scaled(&of_last_log, &x)?.input[0] * x[0] - 1.0_f64).abs() < 1e-15);
    /// # Ok::<(), upsweep::Error>(())
    /// ```
    pub fn backward_scaled<'g, 'x, D: Dimension>(
        &self,
        grad: impl AsArray<'g, T, K::Output<D>>,
        input: impl AsArray<'x, T, D>,
    ) -> Result<Gradients<T, D>> {
        self.scaled().backward(grad, input)
    }
}
