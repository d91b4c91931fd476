//! Running totals along a dimension.

use super::reduce::in_dtype;
use crate::autograd::{Call, without_derivative};
use crate::registry::Named;
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::ScanOp;

operations! {
    /// The running sum along `dim`. Integers and bools add up in int64.
    [BOTH | OUT] cumsum(input: &Tensor, dim: i64; dtype: Option<DType> = None) => in_dtype(input, dtype, |input| input.cumsum(dim));
    /// In-place `cumsum`.
    [METHOD | IN_PLACE] cumsum_(input: &Tensor, dim: i64; dtype: Option<DType> = None)
        => accumulate_in_place(input, dtype, |input| input.cumsum(dim));
    /// The running product along `dim`. Integers and bools multiply in int64.
    [BOTH | OUT] cumprod(input: &Tensor, dim: i64; dtype: Option<DType> = None) => in_dtype(input, dtype, |input| input.cumprod(dim));
    /// In-place `cumprod`.
    [METHOD | IN_PLACE] cumprod_(input: &Tensor, dim: i64; dtype: Option<DType> = None)
        => accumulate_in_place(input, dtype, |input| input.cumprod(dim));
    /// `log(cumsum(exp(input)))`, without overflow.
    [BOTH | OUT] logcumsumexp(input: &Tensor, dim: i64) => input.logcumsumexp(dim);
    /// The largest `values` so far along `dim`, with their `indices`.
    [BOTH | OUT] cummax(input: &Tensor, dim: i64) => input.running_extreme("CummaxBackward0", ScanOp::ArgMax, dim);
    /// The smallest `values` so far along `dim`, with their `indices`.
    [BOTH | OUT] cummin(input: &Tensor, dim: i64) => input.running_extreme("CumminBackward0", ScanOp::ArgMin, dim);
}

fn accumulate_in_place(x: &Tensor, dtype: Option<DType>, scan: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
    ensure!(dtype.is_none_or(|dtype| dtype == x.dtype()), Runtime, "in place, the dtype must stay {}", x.dtype());
    x.update_by_copy(x.requires_grad(), |x| in_dtype(x, Some(x.dtype()), scan))
}

/// Solves `s[i] = terms[i] + links[i] * s[i + 1]` by doubling: no division, and differentiable to any order.
fn recur_backwards(mut terms: Tensor, mut links: Tensor, dim: i64) -> Result<Tensor> {
    let length = terms.size_at(terms.wrap_dim(dim)?) as i64;
    let mut reach = 1;
    while reach < length {
        terms = terms.add(links.mul(terms.shifted(dim, -reach, 0.0)?)?)?;
        links = links.mul(links.shifted(dim, -reach, 0.0)?)?;
        reach *= 2;
    }
    Ok(terms)
}

impl Tensor {
    pub(super) fn scan(&self, op: ScanOp, dim: i64) -> Result<Tensor> {
        let shape = self.shape_around(self.wrap_dim(dim)?);
        if matches!(op, ScanOp::ArgMax | ScanOp::ArgMin) {
            self.require_kernels()?;
        }
        let x = self.to_dtype(if self.dtype().is_inexact() { self.dtype() } else { DType::I64 })?.contiguous()?;
        let y =
            x.empty_as(x.shape(), if matches!(op, ScanOp::ArgMax | ScanOp::ArgMin) { DType::I64 } else { x.dtype() })?;
        launch!(Primitive::Scan(op), [x.shaped(&shape)] => [y.shaped(&shape)])?;
        Ok(y)
    }

    /// Moves the entries `by` places towards the end of `dim`, and puts `fill` in the gap.
    fn shifted(&self, dim: i64, by: i64, fill: f64) -> Result<Tensor> {
        if self.dim() == 0 || self.numel() == 0 {
            return self.new_empty(self.shape())?.filled(fill);
        }
        let mut amounts = vec![0; 2 * (self.dim() - 1 - self.wrap_dim(dim)?)];
        amounts.extend([by, -by]);
        self.pad(&amounts, fill.into())
    }

    /// For each entry, the product of those before it.
    pub(super) fn products_before(&self, dim: i64) -> Result<Tensor> {
        self.shifted(dim, 1, 1.0)?.cumprod(dim)
    }

    pub(super) fn cumsum(&self, dim: i64) -> Result<Tensor> {
        let call = Call::begin(&[self]);
        let y = self.scan(ScanOp::Sum, dim)?;
        call.finish("CumsumBackward0", y, move |b| grads![b; b.grad()?.flip(&[dim])?.cumsum(dim)?.flip(&[dim])?])
    }

    fn cumprod(&self, dim: i64) -> Result<Tensor> {
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        let y = self.scan(ScanOp::Product, dim)?;
        call.finish("CumprodBackward0", y, move |b| {
            let x = b.saved(0)?;
            grads![b; recur_backwards(b.grad()?, x.shifted(dim, -1, 0.0)?, dim)?.mul(x.products_before(dim)?)?]
        })
    }

    fn logcumsumexp(&self, dim: i64) -> Result<Tensor> {
        self.require_inexact()?;
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        call.save_output(0);
        let y = self.scan(ScanOp::LogSumExp, dim)?;
        call.finish("LogcumsumexpBackward0", y, move |b| {
            let (x, y) = (b.saved(0)?, b.saved(1)?);
            let links = y.sub(y.shifted(dim, -1, f64::INFINITY)?)?.exp()?;
            grads![b; recur_backwards(b.grad()?, links, dim)?.mul(x.sub(y)?.exp()?)?]
        })
    }

    fn running_extreme(&self, node: &'static str, op: ScanOp, dim: i64) -> Result<Named> {
        let index = {
            let _constant = without_derivative();
            self.scan(op, dim)?
        };
        Ok(Named::values_and_indices((self.gather_as(node, self.wrap_dim(dim)?, &index, self.shape())?, index)))
    }
}
