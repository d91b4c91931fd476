//! A product with a constant matrix on its right is a linear layer.

use super::{Draft, Layouts, Result};

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Kept, |graph, node| {
        let right = match node.name() {
            "matmul" => node.value("other"),
            "mm" => node.value("mat2"),
            _ => None,
        };
        let matrix = right
            .and_then(|right| graph.constant(right))
            .filter(|matrix| matrix.dim() == 2 && matrix.dtype().is_float())
            .cloned();
        let (Some(input), Some(matrix)) = (node.value("input"), matrix) else { return Ok(None) };
        let weight =
            graph.derive(format!("transpose of {right:?}"), right, |_| Ok(matrix.transpose(0, 1)?.detach()))?;
        graph.replace(node, "linear", &[("input", input.into()), ("weight", weight.into())], node.parts())
    })
}
