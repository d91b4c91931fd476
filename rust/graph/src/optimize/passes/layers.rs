//! Linear layers and convolutions with constant weights become the steps that run on packed ones.

use super::{Draft, Node, Operand, Result};
use crate::fused::is_packable;

/// The padding that `"valid"` or `"same"` stands for, if it is the same on both sides.
fn padding_of(node: &Node, word: &str, kernel: &[usize]) -> Option<Operand> {
    let dilation = node.argument("dilation")?.integers().filter(|own| own.len() == 1 || own.len() == kernel.len())?;
    let is_dense = node.argument("stride")?.integers()?.iter().all(|&stride| stride == 1);
    let side =
        |(dim, &size): (usize, &usize)| match (word, (size as i64 - 1).checked_mul(dilation[dim % dilation.len()])?) {
            ("valid", _) => Some(0i64.into()),
            ("same", both) if is_dense && both % 2 == 0 => Some((both / 2).into()),
            _ => None,
        };
    kernel.iter().enumerate().map(side).collect::<Option<_>>().map(Operand::List)
}

fn packed_form(graph: &Draft, node: &Node) -> Option<Node> {
    let weight = graph.constant_of(node, "weight").filter(|weight| weight.dim() >= 2 && is_packable(weight.dtype()))?;
    let fits = |bias: &rushlight_tensor::Tensor| bias.shape() == &weight.shape()[..1] && bias.dtype() == weight.dtype();
    let is_plain = node.out.is_empty()
        && node.autocast.is_none()
        && (node.argument("bias").is_none() || graph.constant_of(node, "bias").is_some_and(fits));
    let mut arguments = Some(node.named_arguments()).filter(|_| is_plain)?;
    let name = match (node.name(), weight.dim(), &node.values[..]) {
        ("linear", 2, [_]) => "graph.linear",
        // The result will have its channels last.
        ("conv1d", 3, &[y]) | ("conv2d", 4, &[y])
            if !graph.facts(y).layout_matters && graph.traced(y)?.1.len() == weight.dim() =>
        {
            "graph.conv"
        }
        _ => return None,
    };
    for (_, padding) in arguments.iter_mut().filter(|(name, _)| *name == "padding") {
        if let Some(word) = padding.text() {
            *padding = padding_of(node, word, &weight.shape()[2..])?;
        }
    }
    let mut packed = node.calling(name, &arguments)?;
    packed.fused = node.parts();
    Some(packed)
}

pub fn run(graph: &mut Draft) -> Result<()> {
    for place in 0..graph.nodes.len() {
        if let Some(packed) = packed_form(graph, &graph.nodes[place]) {
            graph.nodes[place] = packed;
        }
    }
    Ok(())
}
