//! Discrete Fourier transforms along one dimension. Python composes those along several.
//!
//! Each is linear, and its adjoint is another of them, so the derivatives of all orders are one function.

use crate::autograd::Call;
use crate::through_host::through_host;
use crate::{DType, Result, Tensor};
use rushlight_base::{Buffer, Dims, Layout};
use rushlight_fourier::{Kind, Transform};

operations! {
    /// The whole spectrum of a complex or real signal, cut or continued with zeros to `n` points.
    [INTERNAL] fft_c2c(input: &Tensor, n: Option<i64> = None, dim: i64 = -1, norm: Option<&str> = None, inverse: bool = False)
        => fourier(input, Kind::Complex, n, dim, norm, inverse);
    /// The first `n // 2 + 1` bins of the spectrum of a real signal.
    [INTERNAL] fft_r2c(input: &Tensor, n: Option<i64> = None, dim: i64 = -1, norm: Option<&str> = None, inverse: bool = False)
        => fourier(input, Kind::RealToHalf, n, dim, norm, inverse);
    /// The `n` real numbers that are the transform of a Hermitian sequence, of which `input` is the first half.
    [INTERNAL] fft_c2r(input: &Tensor, n: Option<i64> = None, dim: i64 = -1, norm: Option<&str> = None, inverse: bool = True)
        => fourier(input, Kind::HalfToReal, n, dim, norm, inverse);
}

fn fourier(input: &Tensor, kind: Kind, n: Option<i64>, dim: i64, norm: Option<&str>, inverse: bool) -> Result<Tensor> {
    ensure!(input.dim() > 0, Index, "a 0-dim tensor has no dimension {dim} to transform");
    let (dim, is_complex) = (input.wrap_dim(dim)?, input.dtype().is_complex());
    ensure!(!is_complex || kind != Kind::RealToHalf, Type, "expected a real tensor, not {}", input.describe());
    let size = input.shape()[dim] as i64;
    let points = n.unwrap_or(if kind == Kind::HalfToReal { (size - 1).saturating_mul(2) } else { size });
    ensure!(points > 0, Runtime, "a transform needs at least one point, not {points}");
    let scale = match (norm.unwrap_or("backward"), inverse) {
        ("backward", false) | ("forward", true) => 1.0,
        ("backward", true) | ("forward", false) => 1.0 / points as f64,
        ("ortho", _) => 1.0 / (points as f64).sqrt(),
        (other, _) => bail!(Runtime, "norm must be \"backward\", \"forward\", \"ortho\" or None, not {other:?}"),
    };
    let kind = if kind == Kind::Complex && !is_complex { Kind::RealToWhole } else { kind };
    let transform = Transform { kind, points: points as usize, inverse, scale, paired_scale: 1.0 };

    let precision =
        if input.dtype().is_inexact() { input.dtype().to_real() } else { crate::promotion::default_dtype() };
    // As in PyTorch, only a GPU takes half precision.
    let is_supported =
        matches!(precision, DType::F32 | DType::F64) || (precision == DType::F16 && !input.device().is_host());
    ensure!(is_supported, NotImplemented, "there is no Fourier transform in {precision} on {}", input.device());
    let wide = if precision == DType::F16 { DType::F32 } else { precision };
    let taken = if matches!(kind, Kind::Complex | Kind::HalfToReal) { wide.to_complex() } else { wide };
    let result = apply(transform, &input.to_dtype(taken)?, dim, transform.lengths()[1])?;
    result.to_dtype(if kind == Kind::HalfToReal { precision } else { precision.to_complex() })
}

fn as_buffer(tensor: &Tensor) -> Result<Buffer<'_>> {
    Ok(Buffer { address: tensor.address()?, dtype: tensor.dtype(), shape: tensor.shape(), strides: tensor.strides() })
}

/// `x` has a dtype that the transform takes. The result has `size` elements along `dim`.
fn apply(transform: Transform, x: &Tensor, dim: usize, size: usize) -> Result<Tensor> {
    let Transform { kind, paired_scale, .. } = transform;
    let (given, mut shape) = (x.shape()[dim], Dims::from(x.shape()));
    shape[dim] = size;
    rushlight_base::layout::checked_numel(&shape)?;
    let dtype = if kind == Kind::HalfToReal { x.dtype().to_real() } else { x.dtype().to_complex() };
    let call = Call::begin(&[x]);
    let mut results = through_host(&[x], &[(Layout::contiguous(&shape), dtype)], &mut |inputs, outputs| {
        // SAFETY: both are host tensors of the kind's dtypes, whose shapes differ only at `dim`. The output is new, and
        // has elements, or this would not run.
        unsafe { transform.run(&as_buffer(&inputs[0])?, &as_buffer(&outputs[0])?, dim) }
    })?;
    // The way from a half spectrum counts each paired bin twice, and the way to it once.
    let (name, opposite, paired_scale) = match kind {
        Kind::Complex => ("FftC2CBackward0", Kind::Complex, 1.0),
        Kind::RealToWhole => ("FftR2CBackward0", Kind::Complex, 1.0),
        Kind::RealToHalf => ("FftR2CBackward0", Kind::HalfToReal, paired_scale / 2.0),
        Kind::HalfToReal => ("FftC2RBackward0", Kind::RealToHalf, paired_scale * 2.0),
    };
    let adjoint = Transform { kind: opposite, inverse: !transform.inverse, paired_scale, ..transform };
    call.finish(name, results.swap_remove(0), move |b| {
        let grad = apply(adjoint, &b.grad()?, dim, given)?;
        grads![b; if kind == Kind::RealToWhole { grad.real()?.contiguous()? } else { grad }]
    })
}
