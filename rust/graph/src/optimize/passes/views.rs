//! Steps that change nothing but the layout, or nothing at all, go. `view` becomes `reshape`, which takes any layout,
//! so that later passes may choose one. The other views stay until a plan turns them into strides.

use super::{Draft, Layouts, Node, Result};

fn is_identity(graph: &Draft, node: &Node) -> bool {
    let keeps_dtype = || node.value("input").and_then(|input| graph.dtype(input)) == graph.dtype(node.values[0]);
    match node.name() {
        "alias" => true,
        "dropout" | "feature_dropout" => !node.is_random(),
        "contiguous" => !graph.facts(node.values[0]).layout_matters,
        // It may bring an input to the model's device.
        "to" if node.argument("device").is_some() && node.value("input").is_some_and(|input| input < graph.inputs) => {
            false
        }
        "to" => {
            node.is_off("copy")
                && keeps_dtype()
                && (node.argument("memory_format").is_none() || !graph.facts(node.values[0]).layout_matters)
        }
        _ => false,
    }
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Kept, |graph, node| {
        let (Some(input), [_]) = (node.argument("input").cloned(), &node.values[..]) else { return Ok(None) };
        match (node.name(), node.argument("size").or(node.argument("other")).cloned()) {
            _ if is_identity(graph, node) => Ok(Some(vec![input])),
            ("view", Some(size)) => graph.replace(node, "reshape", &[("input", input), ("shape", size)], Vec::new()),
            ("view_as", Some(other)) => {
                graph.replace(node, "reshape_as", &[("input", input), ("other", other)], Vec::new())
            }
            _ => Ok(None),
        }
    })
}
