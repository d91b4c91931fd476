//! Quantised layers with constant weights become the steps that can take an epilogue.

use super::{Draft, Node, Operand, Result};
use crate::fused::quantized_conv::quantizer;
use rushlight_tensor::DType;

fn linear(graph: &Draft, node: &Node) -> Option<Node> {
    graph.constant_of(node, "values")?;
    let mut arguments = node.named_arguments();
    arguments.iter_mut().filter(|(name, _)| *name == "values").for_each(|(name, _)| *name = "weight");
    // It has no default, so it is named even if it is `None`.
    arguments.push(("multipliers", Operand::Literal(rushlight_tensor::internal::Value::None)));
    node.calling("graph.quantized_linear", &arguments)
}

fn conv(graph: &Draft, node: &Node) -> Option<Node> {
    graph.constant_of(node, "weight")?;
    // The result will have its channels last.
    let y = *node
        .values
        .first()
        .filter(|&&y| !graph.facts(y).layout_matters && graph.shape(y).is_some_and(|shape| shape.len() == 4))?;
    let number = |name: &str, dtype| {
        graph.constant_of(node, name).filter(|own| own.dim() == 0 && own.dtype() == dtype)?.item().ok()
    };
    let (scale, zero_point) =
        (number("input_scale", DType::F32)?.to_f64(), number("input_zero_point", DType::U8)?.to_i64());
    quantizer(scale, zero_point).ok()?;
    let numbers =
        [("input_scale", scale.into()), ("input_zero_point", zero_point.into()), ("dtype", graph.dtype(y)?.into())];
    // The first argument of a name counts.
    node.calling("graph.quantized_conv", &[&numbers[..], &node.named_arguments()].concat())
}

pub fn run(graph: &mut Draft) -> Result<()> {
    for place in 0..graph.nodes.len() {
        let node = &graph.nodes[place];
        let fused = match node.name() {
            _ if !node.out.is_empty() || node.autocast.is_some() => None,
            "quantized_linear" => linear(graph, node),
            "quantized_conv2d" => conv(graph, node),
            _ => None,
        };
        if let Some(mut fused) = fused {
            fused.fused = node.parts();
            graph.nodes[place] = fused;
        }
    }
    Ok(())
}
