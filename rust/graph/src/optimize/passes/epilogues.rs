//! A residual sum and an activation move into the layer before them, which applies them to each tile that it finishes.

use super::{Draft, Layouts, Node, Replacement, Result, both_ways};
use crate::fused::epilogue::activation_of;

/// The steps that have the parameters `residual`, `activation`, `alpha` and `beta`.
const LAYERS: &[&str] = &["graph.linear", "graph.conv", "graph.quantized_linear", "graph.quantized_conv"];

/// The layer that makes `value` for one reader, and has no activation yet.
fn open_layer(graph: &Draft, value: usize) -> Option<&Node> {
    graph
        .solely_made_by(value, LAYERS)
        .filter(|layer| layer.argument("activation").and_then(|own| own.text()) == Some("none"))
}

fn fuse_activation(graph: &mut Draft, node: &Node) -> Replacement {
    let ((name, alpha, beta), input) = (activation_of(node)?, node.value("input")?);
    let mut product = input;
    while let Some(view) = graph.solely_made_by(product, &["reshape", "flatten", "transpose", "permute"]) {
        product = view.value("input")?;
    }
    open_layer(graph, product)?;
    graph.change_producer(product, |layer| {
        layer.set("activation", name);
        layer.set("alpha", alpha);
        layer.set("beta", beta);
        layer.absorb(node);
    });
    Some(vec![input.into()])
}

fn fuse_residual(graph: &mut Draft, node: &Node) -> Replacement {
    let candidates = both_ways(node, "add").filter_map(|[product, residual]| {
        let (product, residual) = (product.value()?, residual.value()?);
        // The layer moves down to the sum, where the residual exists. Nothing may ask for its sizes before that.
        let layer = open_layer(graph, product)
            .filter(|layer| layer.argument("residual").is_none() && graph.facts(product).size_queries == 0)?;
        let is_alike = [product, residual].iter().all(|&value| graph.traced(value) == graph.traced(node.values[0]));
        (is_alike && graph.constant(residual).is_none()).then_some((graph.facts(product).producer, layer, residual))
    });
    let (_, layer, residual) = candidates.max_by_key(|(place, ..)| *place)?;
    let mut layer = layer.clone();
    layer.set("residual", residual);
    layer.absorb(node);
    Some(vec![graph.push_node(layer).into()])
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        Ok(fuse_activation(graph, node).or_else(|| fuse_residual(graph, node)))
    })
}
