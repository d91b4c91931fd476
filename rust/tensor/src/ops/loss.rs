//! The losses that are hot enough to be fused.

use super::compare::select;
use crate::autograd::Call;
use crate::promotion::accumulation_type;
use crate::{DType, Reduction, Result, Tensor};
use rushlight_base::Primitive;
use rushlight_base::primitive::LossSpec;

operations! {
    /// `-weight[target] * input[target]` for log-probabilities whose classes lie along dimension 1.
    [INTERNAL | CAST_UP] nll_loss(input: &Tensor, target: &Tensor, weight: Option<&Tensor> = None, ignore_index: i64 = -100, reduction: &str = "mean")
        => nll_loss(input, target, weight, LossSpec { reduction: reduction_named(reduction)?, ignore_index });
    /// `nll_loss` of `log_softmax(input)`. The target holds classes, or their probabilities.
    [INTERNAL | CAST_UP] cross_entropy(input: &Tensor, target: &Tensor, weight: Option<&Tensor> = None, ignore_index: i64 = -100, reduction: &str = "mean", label_smoothing: f64 = 0.0)
        => cross_entropy(input, target, weight, LossSpec { reduction: reduction_named(reduction)?, ignore_index }, label_smoothing);
    /// `(input - target)²`.
    [INTERNAL | CAST_UP] mse_loss(input: &Tensor, target: &Tensor, reduction: &str = "mean") => input.mse_loss(target, reduction_named(reduction)?);
}

fn reduction_named(name: &str) -> Result<Reduction> {
    match name {
        "none" => Ok(Reduction::None),
        "mean" => Ok(Reduction::Mean),
        "sum" => Ok(Reduction::Sum),
        _ => bail!(Value, "reduction must be \"none\", \"mean\" or \"sum\", not {name:?}"),
    }
}

fn reduced(losses: Tensor, reduction: Reduction) -> Result<Tensor> {
    match reduction {
        Reduction::Mean => losses.mean(&[], false),
        Reduction::Sum => losses.sum_all(),
        _ => Ok(losses),
    }
}

impl Tensor {
    /// The cross-entropy between these scores, with classes along dimension 1, and int64 class numbers.
    pub fn cross_entropy(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        cross_entropy(self, target, None, LossSpec { reduction, ignore_index: -100 }, 0.0)
    }

    /// The squared differences from `target`.
    pub fn mse_loss(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let dtype = self.dtype().promote(target.dtype())?;
        ensure!(
            dtype.is_float(),
            NotImplemented,
            "expected floating-point tensors, not {} and {}",
            self.describe(),
            target.describe()
        );
        let mut call = Call::begin(&[self, target]);
        call.save(self)?;
        call.save(target)?;
        let wide = accumulation_type(dtype);
        let squares = self.to_dtype(wide)?.sub(target.to_dtype(wide)?)?;
        squares.mul_(&squares)?;
        let factor = if reduction == Reduction::Mean { 2.0 / squares.numel() as f64 } else { 2.0 };
        let loss = reduced(squares, reduction)?.to_dtype(dtype)?;
        call.finish("MseLossBackward0", loss, move |b| {
            let slope = b.saved(0)?.to_dtype(dtype)?.sub(b.saved(1)?.to_dtype(dtype)?)?;
            slope.mul_(b.grad()?.mul(factor)?)?;
            grads![b; slope.clone(), slope.neg()?]
        })
    }
}

/// The dimension that holds the classes, having checked their weights.
fn class_dimension(x: &Tensor, weight: Option<&Tensor>) -> Result<usize> {
    ensure!(x.dim() > 0, Value, "the input needs a dimension of classes, but is 0-dim");
    x.require_float()?;
    let dim = usize::from(x.dim() > 1);
    if let Some(weight) = weight {
        let classes = x.shape()[dim];
        ensure!(
            weight.shape() == [classes],
            Runtime,
            "expected a weight for each of {classes} classes, not shape {:?}",
            weight.shape()
        );
        x.require_same_dtype("the input", weight, "the weight")?;
    }
    Ok(dim)
}

fn nll_loss(x: &Tensor, target: &Tensor, weight: Option<&Tensor>, spec: LossSpec) -> Result<Tensor> {
    let dim = class_dimension(x, weight)?;
    let (shape, targets) = (x.shape(), target.shape());
    if dim == 1 {
        let batch = targets.first().copied().unwrap_or(0);
        ensure!(batch == shape[0], Value, "the input's batch size ({}) differs from the target's ({batch})", shape[0]);
    }
    let fits = if dim == 1 { targets.get(1..) == Some(&shape[2..]) } else { matches!(targets, [] | [1]) };
    if !fits {
        let message =
            format!("a target of shape {targets:?} does not hold one class for each sample of shape {shape:?}");
        return Err(if dim == 0 && targets.len() == 1 {
            error!(Value, "{message}")
        } else {
            error!(Runtime, "{message}")
        });
    }
    ensure!(
        matches!(target.dtype(), DType::I64 | DType::U8),
        Runtime,
        "the target must hold int64 classes, not {}",
        target.describe()
    );
    ensure!(
        weight.is_none_or(|weight| !(weight.requires_grad() && crate::is_grad_enabled())),
        Runtime,
        "class weights take no gradient"
    );
    let rows = if dim == 1 && x.is_contiguous() { x.clone() } else { x.move_dimension(dim, x.dim() - 1)?.as_rows()? };
    let flat = target.to_dtype(DType::I64)?.flatten(0, -1)?.contiguous()?;
    let loss = pick_classes(&rows, &flat, weight.map(Tensor::contiguous).transpose()?.as_ref(), spec)?;
    if spec.reduction == Reduction::None && x.dim() != 2 {
        loss.reshape_to(if dim == 0 { &[] } else { targets })
    } else {
        Ok(loss)
    }
}

/// `rows` has the classes along dimension 1. The loss is linear in it, so it and `spread_classes` are each other's derivatives.
fn pick_classes(rows: &Tensor, target: &Tensor, weight: Option<&Tensor>, spec: LossSpec) -> Result<Tensor> {
    let mut call = Call::begin(&[rows]);
    let mut loss = rows.new_empty(if spec.reduction == Reduction::None { target.shape() } else { &[] })?;
    let total_weight = rows.empty_as(&[], accumulation_type(rows.dtype()))?;
    if rows.numel() == 0 {
        ensure!(
            !target.ne(spec.ignore_index)?.any_true()?,
            Index,
            "no target is in bounds, since there are no classes"
        );
        loss = loss.filled(if spec.reduction == Reduction::Mean { f64::NAN } else { 0.0 })?;
    } else {
        launch!(Primitive::NllLoss(spec), [&rows.contiguous()?, target, weight] => [&loss, &total_weight])?;
    }
    [Some(target), weight, Some(&total_weight)].into_iter().try_for_each(|tensor| call.save(tensor))?;
    call.finish(if rows.dim() > 2 { "NllLoss2DBackward0" } else { "NllLossBackward0" }, loss, move |b| {
        grads![b; spread_classes(&b.grad()?, &b.saved(0)?, b.saved_optional(1)?.as_ref(), &b.saved(2)?, b.input_shape(0), spec)?]
    })
}

fn spread_classes(
    grad: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    total: &Tensor,
    shape: &[usize],
    spec: LossSpec,
) -> Result<Tensor> {
    let mut call = Call::begin(&[grad]);
    call.save(target)?;
    call.save(weight)?;
    let dx = grad.new_empty(shape)?;
    launch!(Primitive::NllLossBackward(spec), [&grad.contiguous()?, target, weight, total] => [&dx])?;
    call.finish(
        "NllLossBackwardBackward0",
        dx,
        move |b| grads![b; pick_classes(&b.grad()?, &b.saved(0)?, b.saved_optional(1)?.as_ref(), spec)?],
    )
}

fn cross_entropy(
    x: &Tensor,
    target: &Tensor,
    weight: Option<&Tensor>,
    spec: LossSpec,
    smoothing: f64,
) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&smoothing), Runtime, "label_smoothing must be from 0 to 1, not {smoothing}");
    ensure!(x.dim() > 0, Index, "the input needs a dimension of classes, but is 0-dim");
    let dim = class_dimension(x, weight)?;
    let log_chances = x.log_softmax(dim as i64)?;
    let floor = smoothing / x.shape()[dim] as f64;
    // Minus the weighted sum over each sample's classes.
    let over_classes = |terms: Tensor| {
        let along_classes: Vec<_> = (dim..x.dim()).map(|other| if other == dim { -1 } else { 1 }).collect();
        let terms = weight.map_or(Ok(terms.clone()), |weight| terms.mul(weight.reshape(&along_classes)?))?;
        terms.sum(&[dim as i64], false)?.neg()
    };
    if x.shape() == target.shape() {
        ensure!(
            target.dtype().is_float(),
            Runtime,
            "a target shaped as the input holds probabilities, so it cannot be {}",
            target.dtype()
        );
        ensure!(spec.ignore_index < 0, Runtime, "ignore_index does not apply to a target of probabilities");
        let chances = if smoothing > 0.0 { target.mul(1.0 - smoothing)?.add(floor)? } else { target.clone() };
        return reduced(over_classes(log_chances.mul(chances)?)?, spec.reduction);
    }
    let loss = nll_loss(&log_chances, target, weight, spec)?;
    if smoothing == 0.0 {
        return Ok(loss);
    }
    let counted = target.ne(spec.ignore_index)?;
    let mut uniform = select(&counted, over_classes(log_chances)?, 0)?;
    if spec.reduction != Reduction::None {
        uniform = uniform.sum_all()?;
    }
    if spec.reduction == Reduction::Mean {
        let classes = select(&counted, target.to_dtype(DType::I64)?, 0)?.flatten(0, -1)?;
        let weights = weight
            .map_or(Ok(counted.clone()), |weight| weight.index_select(0, &classes)?.mul(counted.flatten(0, -1)?))?;
        uniform = uniform.div(weights.sum_all()?)?;
    }
    loss.mul(1.0 - smoothing)?.add(uniform.mul(floor)?)
}
