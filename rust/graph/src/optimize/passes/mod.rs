//! The passes, one to a file. `PASSES` in the module above gives their order.

pub mod activations;
pub mod affine;
pub mod attention;
pub mod autocast;
pub mod bytes;
pub mod constants;
pub mod epilogues;
pub mod layers;
pub mod norms;
pub mod products;
pub mod quantized;
pub mod repeats;
pub mod siblings;
pub mod views;
pub mod writes;

use super::draft::{Draft, Layouts, Node, Replacement};
use crate::operand::Operand;
use rushlight_tensor::Result;

/// The two operands of a plain `add`, `sub`, `mul` or `div`, without `alpha` or rounding.
fn operands_of<'a>(node: &'a Node, name: &str) -> Option<[&'a Operand; 2]> {
    let is_plain = node.name() == name && node.argument("alpha").is_none() && node.argument("rounding_mode").is_none();
    is_plain.then_some([node.argument("input")?, node.argument("other")?])
}

/// The number that `pow` raises its input to. Its overloads name that differently.
fn exponent_of(graph: &Draft, node: &Node) -> Option<f64> {
    graph.number(node.argument("exponent").or(node.argument("other"))?)
}

/// The operands of a sum or a product, in both orders.
fn both_ways<'a>(node: &'a Node, name: &str) -> impl Iterator<Item = [&'a Operand; 2]> + use<'a> {
    operands_of(node, name).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
}
