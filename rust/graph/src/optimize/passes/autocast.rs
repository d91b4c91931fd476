//! Autocast's conversions become steps, so that those of weights happen once.

use super::{Draft, Layouts, Result};
use rushlight_tensor::DType;
use rushlight_tensor::internal::{Kind, flags};

pub fn run(graph: &mut Draft) -> Result<()> {
    graph
        .nodes
        .iter_mut()
        .filter(|node| !node.operation.has(flags::CAST_DOWN | flags::CAST_UP))
        .for_each(|node| node.autocast = None);
    graph.rewrite(Layouts::Kept, |graph, node| {
        let (Some(low), [_]) = (node.autocast, &node.values[..]) else { return Ok(None) };
        let (wanted, mut plain) = (if node.operation.has(flags::CAST_DOWN) { low } else { DType::F32 }, node.clone());
        plain.autocast = None;
        for parameter in
            node.operation.parameters.iter().filter(|own| matches!(own.kind, Kind::Tensor | Kind::TensorOrNumber))
        {
            let Some((value, (dtype, shape))) =
                node.value(parameter.name).and_then(|value| Some((value, graph.traced(value)?.clone())))
            else {
                continue;
            };
            if dtype.is_float() && dtype != DType::F64 && dtype != wanted {
                let cast = graph.push(
                    &plain,
                    "to",
                    &[("input", value.into()), ("dtype", wanted.into())],
                    Some((wanted, shape)),
                )?;
                plain.set(parameter.name, cast);
            }
        }
        Ok(Some(vec![graph.push_node(plain).into()]))
    })
}
