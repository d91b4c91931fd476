//! Layer norm and RMS norm over the last dimension, written out in several operations, become one.

use super::{Draft, Layouts, Node, Operand, Replacement, Result, both_ways, exponent_of, operands_of};
use rushlight_tensor::DType;

const NORMS: &[&str] = &["layer_norm", "rms_norm"];

/// The input of this reduction over the last dimension, which keeps that dimension.
fn reduced(graph: &Draft, value: usize, name: &str) -> Option<usize> {
    let node =
        graph.made_by(value, &[name]).filter(|node| node.argument("keepdim").is_some() && !node.is_off("keepdim"))?;
    node.value("input")
        .filter(|&input| graph.is_last_dim(node.argument("dim"), input) && graph.dtype(input) == graph.dtype(value))
}

/// The input of `value`, if that is its power `exponent`.
fn base_of(graph: &Draft, value: usize, exponent: f64) -> Option<usize> {
    let node = graph.producer(value)?;
    let own = match node.name() {
        "pow" => exponent_of(graph, node)?,
        "mul" if node.value("input") == node.value("other") => 2.0,
        "sqrt" => 0.5,
        "rsqrt" => -0.5,
        _ => return None,
    };
    node.value("input").filter(|_| own == exponent)
}

/// `x`, if `value` is `x` less its mean.
fn uncentered(graph: &Draft, value: usize) -> Option<usize> {
    let [x, mean] = operands_of(graph.producer(value)?, "sub")?.map(Operand::value);
    x.filter(|_| mean.and_then(|mean| reduced(graph, mean, "mean")) == x)
}

/// The norm that `top * (spread + eps) ** -0.5` is, with its input and `eps`.
fn norm_of(graph: &Draft, top: usize, sum: usize) -> Option<(&'static str, usize, f64)> {
    let (spread, eps) =
        both_ways(graph.producer(sum)?, "add").find_map(|[spread, eps]| spread.value().zip(graph.number(eps)))?;
    let is_mean_square = reduced(graph, spread, "mean").and_then(|squares| base_of(graph, squares, 2.0)) == Some(top);
    let is_biased = || graph.producer(spread).is_some_and(|node| node.is_off("unbiased") || node.is_off("correction"));
    match uncentered(graph, top) {
        Some(x) if is_mean_square || (reduced(graph, spread, "var") == Some(x) && is_biased()) => {
            Some(("layer_norm", x, eps))
        }
        _ => is_mean_square.then_some(("rms_norm", top, eps)),
    }
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        let ways =
            both_ways(node, "mul").map(|pair| (pair, -0.5)).chain(operands_of(node, "div").map(|pair| (pair, 0.5)));
        let found = { ways }.find_map(|([top, factor], exponent)| {
            norm_of(graph, top.value()?, base_of(graph, factor.value()?, exponent)?)
        });
        let fits = |x: usize| {
            graph.traced(x).is_some_and(|own| own.0.is_float() && !own.1.is_empty())
                && graph.traced(x) == graph.traced(node.values[0])
        };
        let Some((name, x, eps)) = found.filter(|&(_, x, _)| fits(x)) else { return Ok(None) };
        let parts = graph.parts_between(&[x], node);
        let length = graph.push(node, "graph.size", &[("input", x.into()), ("dim", (-1i64).into())], None)?;
        graph.replace(
            node,
            name,
            &[("input", x.into()), ("normalized_shape", Operand::List(vec![length.into()])), ("eps", eps.into())],
            parts,
        )
    })
}

/// `norm(x.float()).to(x.dtype)`: the kernels compute in float32 as it is.
fn absorb_casts(graph: &mut Draft, node: &Node) -> Option<Replacement> {
    let mut norm = graph.solely_made_by(node.value("input").filter(|_| node.name() == "to")?, NORMS)?.clone();
    let cast =
        graph.made_by(norm.value("input")?, &["to"]).filter(|cast| graph.dtype(cast.values[0]) == Some(DType::F32))?;
    let x = cast
        .value("input")
        .filter(|&x| graph.traced(x) == graph.traced(node.values[0]) && graph.dtype(x).is_some_and(DType::is_half))?;
    norm.set("input", x);
    norm.results = node.results.clone();
    norm.absorb(node);
    // The length was asked of the float32 copy, which would then have to stay.
    if let Some(Operand::List(lengths)) =
        norm.argument("normalized_shape").filter(|lengths| lengths.integers().is_none())
    {
        (lengths.len() == 1).then_some(())?;
        let length = graph.push(node, "graph.size", &[("input", x.into()), ("dim", (-1i64).into())], None).ok()?;
        norm.set("normalized_shape", Operand::List(vec![length.into()]));
    }
    Some(Some(vec![graph.push_node(norm).into()]))
}

/// `norm(x) * weight` and `norm(x) + bias`.
fn absorb_parameter(graph: &mut Draft, node: &Node) -> Option<Replacement> {
    let (parameter, norms) = if node.name() == "mul" { ("weight", NORMS) } else { ("bias", &NORMS[..1]) };
    let (value, vector) = both_ways(node, "mul").chain(both_ways(node, "add")).find_map(|[value, vector]| {
        let (value, vector) = (value.value()?, vector.value()?);
        let (norm, (dtype, shape)) = (graph.solely_made_by(value, norms)?, graph.traced(value)?);
        let is_one_dim = matches!(norm.argument("normalized_shape")?, Operand::List(lengths) if lengths.len() == 1);
        let fits = graph.constant(vector).is_some_and(|own| {
            own.dtype() == *dtype && own.numel() > 1 && Some(own.shape()) == shape.last().map(std::slice::from_ref)
        });
        (fits && is_one_dim && norm.argument(parameter).is_none() && norm.argument("bias").is_none())
            .then_some((value, vector))
    })?;
    graph.change_producer(value, |norm| {
        norm.set(parameter, vector);
        norm.absorb(node);
    });
    Some(Some(vec![value.into()]))
}

/// Norms take in the casts around them, and their weights and biases.
pub fn absorb(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        Ok(absorb_casts(graph, node).or_else(|| absorb_parameter(graph, node)).flatten())
    })
}
