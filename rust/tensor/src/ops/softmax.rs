//! Softmax and its logarithm.

use super::reduce::in_dtype;
use crate::autograd::Call;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;

operations! {
    /// `exp(x) / sum(exp(x))` along `dim`, without overflow.
    [BOTH | OUT] softmax(input: &Tensor, dim: i64, dtype: Option<DType> = None) => in_dtype(input, dtype, |input| input.softmax(dim));
    /// `x - log(sum(exp(x)))` along `dim`, without overflow.
    [BOTH | OUT] log_softmax(input: &Tensor, dim: i64, dtype: Option<DType> = None) => in_dtype(input, dtype, |input| input.log_softmax(dim));
}

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`, without overflow.
    pub fn softmax(&self, dim: i64) -> Result<Tensor> {
        softmax(self, dim, false)
    }

    /// `x - log(sum(exp(x)))` along `dim`, without overflow.
    pub fn log_softmax(&self, dim: i64) -> Result<Tensor> {
        softmax(self, dim, true)
    }

    /// For a backward kernel that may overwrite its contiguous gradient: that gradient, and where to write.
    pub(super) fn reused_or_new(self) -> Result<(Tensor, Tensor)> {
        let grad = if self.is_contiguous() { self } else { self.contiguous()? };
        let result = if grad.is_sole_owner() { grad.clone() } else { grad.new_empty(grad.shape())? };
        Ok((grad, result))
    }
}

fn softmax(x: &Tensor, dim: i64, log: bool) -> Result<Tensor> {
    let shape = x.shape_around(x.wrap_dim(dim)?);
    x.require_float()?;
    let mut call = Call::begin(&[x]);
    call.save_output(0);
    let y = x.new_empty(x.shape())?;
    launch!(Primitive::Softmax { log }, [x.contiguous()?.shaped(&shape)] => [y.shaped(&shape)])?;
    call.finish(if log { "LogSoftmaxBackward0" } else { "SoftmaxBackward0" }, y, move |b| {
        let (grad, y) = (b.grad()?, b.saved(0)?);
        if is_grad_enabled() {
            let weighted = if log { grad } else { grad.mul(&y)? };
            return grads![b; weighted.sub(if log { y.exp()? } else { y }.mul(weighted.sum(&[dim], true)?)?)?];
        }
        let (grad, dx) = grad.reused_or_new()?;
        launch!(Primitive::SoftmaxBackward { log }, [grad.shaped(&shape), y.contiguous()?.shaped(&shape)] => [dx.shaped(&shape)])?;
        grads![b; dx]
    })
}
