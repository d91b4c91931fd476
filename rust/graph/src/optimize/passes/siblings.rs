//! Linear layers on one input, such as those for queries, keys and values, become one wide product.

use super::{Draft, Layouts, Node, Operand, Result};
use crate::calls::call;
use rushlight_base::primitive::PANEL;
use rushlight_tensor::Tensor;
use rushlight_tensor::internal::{Value, mismatch};
use std::collections::HashMap;

/// The parameter of a layer whose first size is its number of outputs.
fn rows_part(node: &Node) -> &'static str {
    if node.name() == "graph.quantized_linear" { "scales" } else { "weight" }
}

/// The input of a layer that can share its product, what its siblings have in common, and its number of outputs.
fn parts_of(graph: &Draft, node: &Node) -> Option<(usize, String, usize)> {
    let is_bare = matches!(node.name(), "graph.linear" | "graph.quantized_linear")
        && node.argument("residual").is_none()
        && node.argument("activation")?.text() == Some("none");
    let (&[y], input, weight) = (&node.values[..], node.value("input")?, graph.constant_of(node, "weight")?) else {
        return None;
    };
    let &outputs = graph.constant_of(node, rows_part(node))?.shape().first()?;
    // Quantised weights are joined by whole panels.
    let can_join = if rows_part(node) == "weight" { weight.dim() == 2 } else { outputs.is_multiple_of(PANEL) };
    let has_plain_bias = node.argument("bias").is_none() || graph.constant_of(node, "bias")?.shape() == [outputs];
    let multipliers = node.argument("multipliers").map(|_| graph.constant_of(node, "multipliers").map(Tensor::dim));
    let is_free = !graph.facts(y).layout_matters
        && !graph.facts(y).escapes
        && !graph.facts(input).is_written
        && !graph.traced(y)?.1.is_empty();
    let kind = format!("{:?} {} {multipliers:?}", weight.shape().get(1..)?, weight.dtype());
    (is_bare && has_plain_bias && is_free && can_join && multipliers != Some(None)).then_some((input, kind, outputs))
}

fn merge(graph: &mut Draft, family: &[Node]) -> Result<usize> {
    let values = |name: &str| family.iter().map(|node| node.value(name)).collect::<Vec<_>>();
    let joined = |graph: &Draft, name: &str| {
        let part = |node: &Node| {
            let rows = graph.constant_of(node, rows_part(node)).ok_or_else(mismatch)?;
            graph
                .constant_of(node, name)
                .cloned()
                .map_or_else(|| Tensor::zeros(&rows.shape()[..1], rows.dtype(), rows.device()), Ok)
        };
        call("cat", &[("tensors", Value::Tensors(family.iter().map(part).collect::<Result<_>>()?))])
    };
    let mut merged = family[0].clone();
    for name in ["weight", "multipliers", "scales", "bias"] {
        if let Some(&like) = values(name).iter().find(|own| own.is_some()) {
            let recipe = format!("{name} {:?} of {:?}", values(name), values("weight"));
            merged.set(name, graph.derive(recipe, like, |graph| joined(graph, name))?);
        }
    }
    let weight = merged.value(rows_part(&merged)).ok_or_else(mismatch)?;
    family[1..].iter().for_each(|sibling| merged.absorb(sibling));
    if let [Some((_, shape))] = &mut merged.results[..] {
        shape.pop();
        shape.push(graph.traced(weight).ok_or_else(mismatch)?.1[0]);
    }
    Ok(graph.push_node(merged))
}

pub fn run(graph: &mut Draft) -> Result<()> {
    let mut families = HashMap::<_, Vec<Node>>::new();
    let mut places = HashMap::new();
    for node in &graph.nodes {
        let Some((input, kind, outputs)) = parts_of(graph, node) else { continue };
        let key = (input, kind);
        let family = families.entry(key.clone()).or_default();
        let start: usize = family.iter().filter_map(|earlier| Some(parts_of(graph, earlier)?.2)).sum();
        places.insert(node.values[0], (key, start, outputs));
        family.push(node.clone());
    }
    let mut merged = HashMap::new();
    graph.rewrite(Layouts::Changed, |graph, node| {
        let place = node.values.first().and_then(|value| places.get(value));
        let Some(&(ref key, start, length)) = place.filter(|(key, ..)| families[key].len() > 1) else {
            return Ok(None);
        };
        let whole = match merged.get(&key) {
            Some(&whole) => whole,
            // The first of them, whose input an earlier merge may have renamed.
            None => merge(graph, &[std::slice::from_ref(node), &families[key][1..]].concat())?,
        };
        merged.insert(key, whole);
        let arguments = [
            ("input", Operand::Earlier(whole)),
            ("dim", (-1i64).into()),
            ("start", (start as i64).into()),
            ("length", (length as i64).into()),
        ];
        graph.replace(node, "narrow", &arguments, Vec::new())
    })
}
