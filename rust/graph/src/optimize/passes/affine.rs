//! A factor or a shift for each channel, as in batch norm, moves into the convolution or linear layer before it.

use super::{Draft, Layouts, Node, Operand, Replacement, Result, both_ways, operands_of};
use crate::write;
use rushlight_tensor::{DType, Tensor};

const LAYERS: &[&str] = &["linear", "conv1d", "conv2d", "conv3d", "quantized_linear", "quantized_conv2d"];

/// The parameter of a layer that a factor moves into.
fn scaled_part(layer: &Node) -> &'static str {
    if layer.argument("scales").is_some() { "scales" } else { "weight" }
}

/// `x * scale + shift`, in float64, with one entry or one for each channel.
#[derive(Default)]
struct Affine {
    scale: Option<Tensor>,
    shift: Option<Tensor>,
}

/// The layer that makes `value`, its number of channels, and how many dimensions come after theirs.
fn layer_of(graph: &Draft, value: usize) -> Option<(&Node, usize, usize)> {
    let layer = graph.solely_made_by(value, LAYERS)?;
    let weight = graph
        .constant_of(layer, scaled_part(layer))
        .filter(|weight| weight.dtype().is_float() && weight.device().holds_values())?;
    let after = match (layer.name(), weight.dim()) {
        ("quantized_linear", 1) => 0,
        ("quantized_conv2d", 1) => 2,
        (_, rank) => rank.checked_sub(2)?,
    };
    let has_plain_bias =
        layer.argument("bias").is_none() || graph.constant_of(layer, "bias")?.shape() == &weight.shape()[..1];
    has_plain_bias.then_some((layer, weight.shape()[0], after))
}

fn wide(tensor: &Tensor) -> Option<Tensor> {
    tensor.to_dtype(DType::F64).ok()?.reshape(&[-1]).ok()
}

fn batch_norm(graph: &Draft, node: &Node) -> Option<(usize, Affine)> {
    let x = node.value("input").filter(|_| node.name() == "batch_norm" && node.is_off("training"))?;
    let (_, channels, _) =
        layer_of(graph, x).filter(|&(_, _, after)| graph.shape(x).is_some_and(|shape| shape.len() == after + 2))?;
    let vector = |name: &str| wide(graph.constant_of(node, name).filter(|own| own.shape() == [channels])?);
    let optional = |name: &str| node.argument(name).map_or(Some(None), |_| vector(name).map(Some));
    let (mean, variance, weight, bias, eps) = (
        vector("running_mean")?,
        vector("running_var")?,
        optional("weight")?,
        optional("bias")?,
        node.argument("eps")?.number()?,
    );
    let affine = || -> Result<Affine> {
        let inverse = variance.add(eps)?.rsqrt()?;
        let scale = weight.as_ref().map_or(Ok(inverse.clone()), |weight| inverse.mul(weight))?;
        let shift = mean.mul(&scale)?.neg()?;
        Ok(Affine { scale: Some(scale), shift: Some(bias.as_ref().map_or(Ok(shift.clone()), |bias| shift.add(bias))?) })
    };
    Some((x, affine().ok()?))
}

fn arithmetic(graph: &Draft, node: &Node) -> Option<(usize, Affine)> {
    let pairs = both_ways(node, "mul")
        .chain(both_ways(node, "add"))
        .chain(operands_of(node, "div"))
        .chain(operands_of(node, "sub"));
    { pairs }.find_map(|[x, other]| {
        let x = x.value().filter(|&x| graph.traced(x) == graph.traced(node.values[0]))?;
        let (_, channels, after) = layer_of(graph, x)?;
        let vector = match other.number() {
            Some(number) => Tensor::from_slice(&[number], &[1]).and_then(|own| own.to_device(graph.device)).ok()?,
            None => {
                let own =
                    graph.constant(other.value()?).filter(|own| own.dtype().is_float() && graph.shape(x).is_some())?;
                let is_by_channel = own.numel() == channels && own.shape().iter().rev().nth(after) == Some(&channels);
                wide(Some(own).filter(|own| own.numel() == 1 || is_by_channel)?)?
            }
        };
        Some((
            x,
            match node.name() {
                // Float16 has no room for weights times a small factor, such as a layer scale.
                "mul" | "div" if graph.dtype(x) == Some(DType::F16) => return None,
                "mul" => Affine { scale: Some(vector), ..Affine::default() },
                "div" => Affine { scale: Some(vector.reciprocal().ok()?), ..Affine::default() },
                "add" => Affine { shift: Some(vector), ..Affine::default() },
                _ => Affine { shift: Some(vector.neg().ok()?), ..Affine::default() },
            },
        ))
    })
}

fn is_finite(tensor: &Tensor) -> Result<bool> {
    Ok(tensor.mul(0)?.sum_all()?.item()?.to_f64() == 0.0)
}

fn fold(graph: &mut Draft, node: &Node, x: usize, Affine { scale, shift }: Affine) -> Result<Replacement> {
    let Some((layer, channels, _)) = layer_of(graph, x) else { return Ok(None) };
    let part = scaled_part(layer);
    let (Some(old_weight), Some(weight), old_bias) =
        (layer.value(part), graph.constant_of(layer, part).cloned(), layer.value("bias"))
    else {
        return Ok(None);
    };
    let (dtype, mut bias) = (weight.dtype(), graph.constant_of(layer, "bias").and_then(wide));
    let mut others = write::arguments(node);
    others.retain(|_, own| *own != write::operand(&x.into()));
    let recipe = format!("{} {others:?} after {old_weight} and {old_bias:?}", node.name());

    let mut new_weight = old_weight;
    if let Some(scale) = &scale {
        bias = bias.map(|bias| bias.mul(scale)).transpose()?;
        let per_filter = scale
            .reshape(&[&[-1], &vec![1; weight.dim() - 1][..]].concat())?
            .to_dtype(if dtype == DType::F64 { dtype } else { DType::F32 })?;
        new_weight = graph
            .derive(format!("weight of {recipe}"), Some(old_weight), |_| weight.mul(&per_filter)?.to_dtype(dtype))?;
    }
    if let Some(shift) = shift {
        bias = Some(bias.map_or_else(|| Tensor::zeros(&[channels], DType::F64, weight.device()), Ok)?.add(&shift)?);
    }
    let bias = bias.map(|bias| bias.to_dtype(dtype)).transpose()?;
    // A sum of infinite products is NaN, where the infinite multiple of the sum is not.
    for made in graph.constant(new_weight).filter(|_| scale.is_some()).into_iter().chain(&bias) {
        if !is_finite(made)? {
            return Ok(None);
        }
    }
    let like = old_bias.or(node.value("bias")).or(node.operands().into_iter().find(|&value| value != x));
    let bias = bias.map(|bias| graph.derive(format!("bias of {recipe}"), like, |_| Ok(bias))).transpose()?;
    graph.change_producer(x, |layer| {
        layer.set(part, new_weight);
        bias.into_iter().for_each(|bias| layer.set("bias", bias));
        layer.absorb(node);
    });
    Ok(Some(vec![Operand::Earlier(x)]))
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| match batch_norm(graph, node).or_else(|| arithmetic(graph, node)) {
        Some((x, affine)) => fold(graph, node, x, affine),
        None => Ok(None),
    })
}
