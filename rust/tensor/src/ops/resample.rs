//! Weighted sums of a few entries along one dimension, which every mode of `interpolate` comes to.

use crate::autograd::Call;
use crate::ops::copy::MemoryFormat;
use crate::promotion::accumulation_type;
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;
use std::sync::Arc;

operations! {
    /// Along `dim`, entry `j` is the sum over `t` of `weights[t, j]` times the input's entry `taps[t, j]`. Bytes are
    /// rounded, halves up.
    [INTERNAL | ANY_DEVICE] resample(input: &Tensor, dim: i64, taps: &Tensor, weights: &Tensor) => resample(input, dim, taps, weights);
    /// `resample` along each of the rising `dims`. With `skip_equal`, one that would keep its size is left alone.
    [INTERNAL | ANY_DEVICE] resample_dims(input: &Tensor, dims: &[i64], taps: &[Tensor], weights: &[Tensor], skip_equal: bool) => {
        resample_dims(input, dims, taps, weights, skip_equal)
    };
}

/// The choices that follow from sizes are made here, so that a trace does not fix them.
fn resample_dims(x: &Tensor, dims: &[i64], taps: &[Tensor], weights: &[Tensor], skip_equal: bool) -> Result<Tensor> {
    let fits = x.dim() > 0 && dims.len() == taps.len() && dims.len() == weights.len();
    ensure!(
        fits && taps.iter().all(|taps| taps.dim() == 2),
        Runtime,
        "each dimension needs a matrix of taps and of weights"
    );
    let (mut passes, mut growth) = (Vec::new(), 1.0);
    for ((&dim, taps), weights) in dims.iter().zip(taps).zip(weights) {
        let (size, length) = (x.shape()[x.wrap_dim(dim)?], taps.shape()[1]);
        if !skip_equal || size != length {
            passes.push((dim, taps, weights));
            growth *= length as f64 / size as f64;
        }
    }
    // The last dimension is the dearest to resize, so its turn comes when the tensor is smallest. Bytes are rounded
    // after each pass, which fixes their order.
    if growth >= 1.0 || x.dtype() == DType::U8 {
        passes.reverse();
    }
    let Some((&(dim, taps, weights), rest)) = passes.split_first() else { return x.duplicate(MemoryFormat::Preserve) };
    rest.iter().try_fold(resample(x, dim, taps, weights)?, |y, &(dim, taps, weights)| resample(&y, dim, taps, weights))
}

/// A sparse matrix, as its entries' row, column and weight.
struct Entries(Vec<([usize; 2], f64)>);

fn resample(x: &Tensor, dim: i64, taps: &Tensor, weights: &Tensor) -> Result<Tensor> {
    x.require("floats or uint8", |dtype| dtype.is_float() || dtype == DType::U8)?;
    ensure!(x.dim() > 0, Runtime, "the input needs a dimension, but is 0-dim");
    let dim = x.wrap_dim(dim)?;
    let fits = taps.dtype() == DType::I64 && taps.dim() == 2 && taps.shape() == weights.shape();
    ensure!(fits, Runtime, "taps {} and weights {} must be matrices of one shape", taps.describe(), weights.describe());
    ensure!(!weights.requires_grad(), Runtime, "the weights take no gradient");
    let (size, outputs) = (x.shape()[dim], taps.shape()[1]);
    let entries = taps.to_vec::<i64>()?.into_iter().zip(weights.to_vec()?).enumerate().map(|(place, (tap, weight))| {
        ensure!((0..size as i64).contains(&tap), Index, "tap {tap} is out of range for a dimension of size {size}");
        Ok(([place % outputs, tap as usize], weight))
    });
    // Among floats, a weight of 0 still passes on a NaN.
    let entries = entries.filter(|entry| x.dtype().is_float() || !matches!(entry, Ok((_, 0.0))));
    apply(x, dim, outputs, Arc::new(Entries(entries.collect::<Result<_>>()?)), 0)
}

/// Multiplies `dim` by the matrix, or with `side` 1 by its transpose, which is the derivative.
fn apply(x: &Tensor, dim: usize, outputs: usize, matrix: Arc<Entries>, side: usize) -> Result<Tensor> {
    let call = Call::begin(&[x]);
    let format = x.suggested_format();
    let y = x.new_empty_in(&super::slice::resized(x.shape(), dim, outputs), format)?;
    if y.numel() > 0 {
        // A counting sort by row. Going backwards, each row's end moves down to its start.
        let (mut starts, mut taps, mut weights) =
            (vec![0; outputs + 1], vec![0; matrix.0.len()], vec![0.0; matrix.0.len()]);
        matrix.0.iter().for_each(|(place, _)| starts[place[side]] += 1);
        (0..outputs).for_each(|row| starts[row + 1] += starts[row]);
        for &(place, weight) in matrix.0.iter().rev() {
            starts[place[side]] -= 1;
            let entry = starts[place[side]] as usize;
            (taps[entry], weights[entry]) = (place[1 - side] as i64, weight);
        }
        let table = |values: &[i64]| Tensor::from_slice(values, &[values.len()])?.to_device(x.device());
        let dtype = if x.dtype() == DType::U8 { DType::F32 } else { accumulation_type(x.dtype()) };
        let weights = Tensor::from_slice(&weights, &[weights.len()])?.to_dtype(dtype)?;
        let (source, target) = (x.clone().into_stored(format)?, y.as_stored(format)?);
        let stored_dim = format.order().and_then(|order| order.iter().position(|&own| own == dim)).unwrap_or(dim);
        let [from, to] = [&source, &*target].map(|tensor| tensor.shape_around(stored_dim));
        let tables = [table(&starts)?, table(&taps)?, weights.to_device(x.device())?];
        launch!(Primitive::SparseMatMul, [source.shaped(&from), &tables[0], &tables[1], &tables[2]] => [target.shaped(&to)])?;
    }
    call.finish(
        "ResampleBackward0",
        y,
        move |b| grads![b; apply(&b.grad()?, dim, b.input_shape(0)[dim], matrix.clone(), 1 - side)?],
    )
}
