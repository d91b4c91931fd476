//! Polynomials with constant coefficients, which the special functions are made of.

use crate::autograd::{Call, without_derivative};
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;

operations! {
    /// The polynomial in `input - center` whose `coefficients` start with that of the highest power.
    [INTERNAL] polynomial(input: &Tensor, coefficients: &Tensor, center: f64 = 0.0) => polynomial(input, coefficients, center);
    /// The last term of a recurrence that starts from `P(0) = 1`, and has a row `(a, b, c, d)` of `steps` for each
    /// `P(k + 1) = ((a * input + b) * P(k) - c * P(k - 1)) / d`. With `degrees`, each element takes only that many steps.
    [INTERNAL | NO_DERIVATIVE] three_terms(input: &Tensor, steps: &Tensor, degrees: Option<&Tensor> = None)
        => three_terms(input, steps, degrees);
}

fn polynomial(x: &Tensor, coefficients: &Tensor, center: f64) -> Result<Tensor> {
    x.require_wide_float()?;
    x.require_same_dtype("the input", coefficients, "the coefficients")?;
    let &[count @ (1..)] = coefficients.shape() else {
        bail!(Runtime, "the coefficients must be a vector with elements, not of shape {:?}", coefficients.shape())
    };
    ensure!(!coefficients.requires_grad(), Runtime, "the coefficients take no gradient");
    let mut call = Call::begin(&[x]);
    call.save(x)?;
    call.save(coefficients)?;
    let y = x.new_empty(x.shape())?;
    launch!(Primitive::Polynomial { center }, [&x.contiguous()?, &coefficients.contiguous()?] => [&y])?;
    call.finish("PolynomialBackward0", y, move |b| {
        let (grad, x, degree) = (b.grad()?, b.saved(0)?, count as i64 - 1);
        if degree == 0 {
            return grads![b; grad.new_zeros(grad.shape())?];
        }
        let slopes = b.saved(1)?.narrow(0, 0, degree)?.mul(Tensor::positions(count - 1, x.device())?.rsub(degree)?)?;
        grads![b; grad.mul(polynomial(&x, &slopes, center)?)?]
    })
}

fn three_terms(x: &Tensor, steps: &Tensor, degrees: Option<&Tensor>) -> Result<Tensor> {
    x.require("float64", |dtype| dtype == DType::F64)?;
    x.require_same_dtype("the input", steps, "the steps")?;
    ensure!(
        matches!(steps.shape(), [(1..), 4]),
        Runtime,
        "the steps must be rows of 4, not of shape {:?}",
        steps.shape()
    );
    let _constant = without_derivative();
    let spread = |degrees: &Tensor| {
        degrees.require("int64 degrees", |dtype| dtype == DType::I64)?;
        degrees.check_fits_into(x)?;
        degrees.to_dtype(DType::F64)?.expand_to(x.shape())?.contiguous()
    };
    let (y, degrees) = (x.new_empty(x.shape())?, degrees.map(spread).transpose()?);
    launch!(Primitive::ThreeTerms, [&x.contiguous()?, &steps.contiguous()?, &degrees] => [&y])?;
    Ok(y)
}
