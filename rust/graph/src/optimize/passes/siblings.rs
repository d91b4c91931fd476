//! Linear layers on one input, such as those for queries, keys and values, become one wide product.

use super::{Draft, Layouts, Node, Operand, Result};
use crate::calls::call;
use rushlight_tensor::Tensor;
use rushlight_tensor::internal::{Value, mismatch};
use std::collections::HashMap;

/// The input and the weight of a layer that can share its product.
fn parts_of<'a>(graph: &'a Draft, node: &Node) -> Option<(usize, &'a Tensor)> {
    let is_bare = node.name() == "graph.linear"
        && node.argument("residual").is_none()
        && node.argument("activation")?.text() == Some("none");
    let (&[y], input, weight) = (&node.values[..], node.value("input")?, graph.constant_of(node, "weight")?) else {
        return None;
    };
    let has_plain_bias =
        node.argument("bias").is_none() || graph.constant_of(node, "bias")?.shape() == weight.shape().get(..1)?;
    let is_free = !graph.facts(y).layout_matters
        && !graph.facts(y).escapes
        && !graph.facts(input).is_written
        && !graph.traced(y)?.1.is_empty();
    (is_bare && has_plain_bias && is_free && weight.dim() == 2).then_some((input, weight))
}

fn merge(graph: &mut Draft, family: &[Node]) -> Result<usize> {
    let [weights, biases] =
        ["weight", "bias"].map(|name| family.iter().map(|node| node.value(name)).collect::<Vec<_>>());
    let joined = |graph: &Draft, name: &str| {
        let part = |node: &Node| {
            let weight = graph.constant_of(node, "weight").ok_or_else(mismatch)?;
            graph
                .constant_of(node, name)
                .cloned()
                .map_or_else(|| Tensor::zeros(&weight.shape()[..1], weight.dtype(), weight.device()), Ok)
        };
        call("cat", &[("tensors", Value::Tensors(family.iter().map(part).collect::<Result<_>>()?))])
    };
    let mut merged = family[0].clone();
    let weight = graph.derive(format!("rows of {weights:?}"), weights[0], |graph| joined(graph, "weight"))?;
    merged.set("weight", weight);
    if let Some(&like) = biases.iter().find(|bias| bias.is_some()) {
        merged.set(
            "bias",
            graph.derive(format!("biases {biases:?} of {weights:?}"), like, |graph| joined(graph, "bias"))?,
        );
    }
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
        let Some((input, weight)) = parts_of(graph, node) else { continue };
        let key = (input, weight.shape()[1], weight.dtype().name());
        let family = families.entry(key).or_default();
        let start: usize =
            family.iter().filter_map(|earlier| Some(graph.constant_of(earlier, "weight")?.shape()[0])).sum();
        places.insert(node.values[0], (key, start, weight.shape()[0]));
        family.push(node.clone());
    }
    let mut merged = HashMap::new();
    graph.rewrite(Layouts::Changed, |graph, node| {
        let place = node.values.first().and_then(|value| places.get(value));
        let Some(&(key, start, length)) = place.filter(|(key, ..)| families[key].len() > 1) else { return Ok(None) };
        let whole = match merged.get(&key) {
            Some(&whole) => whole,
            // The first of them, whose input an earlier merge may have renamed.
            None => merge(graph, &[std::slice::from_ref(node), &families[&key][1..]].concat())?,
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
