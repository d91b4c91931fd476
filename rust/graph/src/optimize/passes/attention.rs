//! `softmax(q @ kᵀ * scale + mask) @ v`, written out in several operations, becomes one, which keeps no matrix of scores.
//!
//! A query that may see no key then gives zeros, where a softmax of nothing but `-inf` gives NaN.

use super::{Draft, Layouts, Node, Operand, Result, both_ways, operands_of};
use rushlight_base::layout::broadcast_shapes;
use rushlight_tensor::DType;
use rushlight_tensor::internal::mismatch;

/// Models hide a key by a score this low, or lower.
const HIDDEN: f64 = -1e4;
/// Added to any score, it gives itself, as filling in does. It is finite, so that a row of it has equal weights.
const FAR_BELOW: f64 = -1e30;
const LONGEST: usize = 8;

enum Mask {
    Added(usize),
    /// Where the bools are true, or else where they are false, the score is replaced.
    Filled {
        bools: usize,
        where_true: bool,
        is_infinite: bool,
    },
}

struct Scores {
    query: usize,
    /// Transposed.
    key: usize,
    scale: f64,
    masks: Vec<Mask>,
}

fn factors(node: &Node) -> Option<(usize, usize)> {
    matches!(node.name(), "matmul" | "bmm")
        .then_some((node.value("input")?, node.value("other").or(node.value("mat2"))?))
}

fn scores_of(graph: &Draft, value: usize, depth: usize) -> Option<Scores> {
    let node =
        graph.producer(value).filter(|_| graph.facts(value).readers == 1 && graph.facts(value).size_queries == 0)?;
    let before = |operand: &Operand| {
        let earlier = operand.value().filter(|&earlier| {
            graph.shape(earlier) == graph.shape(value) && graph.dtype(earlier).is_some_and(DType::is_float)
        })?;
        scores_of(graph, earlier, depth.checked_sub(1)?)
    };
    let scaled = |operand: &Operand, factor: f64| {
        before(operand).filter(|own| own.masks.is_empty()).map(|own| Scores { scale: own.scale * factor, ..own })
    };
    let masked = |operand: &Operand, mask: Mask| {
        // Only the last mask may replace scores, since a sum after it would tell it from one that adds.
        let mut scores =
            before(operand).filter(|own| !matches!(own.masks.last(), Some(Mask::Filled { is_infinite: false, .. })))?;
        scores.masks.push(mask);
        Some(scores)
    };
    let filled = |operand: &Operand, bools: &str, fill: &Operand, where_true: bool| {
        let (bools, fill) = (node.value(bools)?, graph.number(fill).filter(|&fill| fill <= HIDDEN)?);
        masked(operand, Mask::Filled { bools, where_true, is_infinite: fill.is_infinite() })
            .filter(|_| graph.shape(bools).is_some())
    };
    match node.name() {
        "matmul" | "bmm" => factors(node).map(|(query, key)| Scores { query, key, scale: 1.0, masks: Vec::new() }),
        "to" => before(node.argument("input")?),
        "mul" => both_ways(node, "mul").find_map(|[scores, factor]| scaled(scores, graph.number(factor)?)),
        "div" => operands_of(node, "div").and_then(|[scores, divisor]| scaled(scores, 1.0 / graph.number(divisor)?)),
        "add" => both_ways(node, "add").find_map(|[scores, mask]| {
            let mask = mask
                .value()
                .filter(|&mask| graph.shape(mask).is_some() && graph.dtype(mask).is_some_and(DType::is_float))?;
            masked(scores, Mask::Added(mask))
        }),
        "masked_fill" => filled(node.argument("input")?, "mask", node.argument("value")?, true),
        "where" => {
            let (input, other) = (node.argument("input")?, node.argument("other")?);
            filled(input, "condition", other, false).or_else(|| filled(other, "condition", input, true))
        }
        _ => None,
    }
}

/// All masks as one to add, in `dtype`.
fn push_mask(graph: &mut Draft, node: &Node, masks: &[Mask], dtype: DType) -> Result<Option<usize>> {
    let mut total = None;
    for mask in masks {
        let (&Mask::Added(source) | &Mask::Filled { bools: source, .. }) = mask;
        let mut shape = graph.shape(source).ok_or_else(mismatch)?.to_vec();
        let mut term = source;
        if let Mask::Filled { where_true, is_infinite, .. } = *mask {
            let zero = graph.push(
                node,
                "zeros",
                &[("size", Operand::List(Vec::new())), ("dtype", dtype.into()), ("device", Operand::Device)],
                Some((dtype, Vec::new())),
            )?;
            let mut sides: [Operand; 2] = [if is_infinite { f64::NEG_INFINITY } else { FAR_BELOW }.into(), zero.into()];
            sides.rotate_left(usize::from(!where_true));
            let [input, other] = sides;
            term = graph.push(
                node,
                "where",
                &[("condition", source.into()), ("input", input), ("other", other)],
                Some((dtype, shape.clone())),
            )?;
        } else if graph.dtype(source) != Some(dtype) {
            term = graph.push(
                node,
                "to",
                &[("input", source.into()), ("dtype", dtype.into())],
                Some((dtype, shape.clone())),
            )?;
        }
        if let Some(earlier) = total {
            shape = broadcast_shapes(&shape, &graph.traced(earlier).ok_or_else(mismatch)?.1)?.to_vec();
            term =
                graph.push(node, "add", &[("input", earlier.into()), ("other", term.into())], Some((dtype, shape)))?;
        }
        total = Some(term);
    }
    Ok(total)
}

fn attention_of(graph: &Draft, node: &Node) -> Option<(Scores, usize)> {
    let (mut weights, value) = factors(node)?;
    while let Some(cast) = graph.solely_made_by(weights, &["to"]) {
        weights = cast.value("input")?;
    }
    let softmax = graph
        .solely_made_by(weights, &["softmax"])
        .filter(|softmax| graph.is_last_dim(softmax.argument("dim"), weights))?;
    let scores = scores_of(graph, softmax.value("input")?, LONGEST).filter(|scores| scores.scale.is_normal())?;
    let is_batch =
        |own: usize| graph.shape(own).is_some_and(|shape| shape.len() >= 3) && graph.dtype(own) == graph.dtype(value);
    let is_float = graph.dtype(value).is_some_and(|dtype| dtype.is_float() && dtype.has_kernels());
    (is_float && [scores.query, scores.key, value].into_iter().all(is_batch)).then_some((scores, value))
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        let Some((Scores { query, key, scale, masks }, value)) = attention_of(graph, node) else { return Ok(None) };
        let (dtype, mut shape) = graph.traced(key).cloned().ok_or_else(mismatch)?;
        let mask_sources = masks.iter().map(|(Mask::Added(source) | Mask::Filled { bools: source, .. })| *source);
        let parts = graph.parts_between(&mask_sources.chain([query, key, value]).collect::<Vec<_>>(), node);
        let rank = shape.len();
        shape.swap(rank - 2, rank - 1);
        let key = graph.push(
            node,
            "transpose",
            &[("input", key.into()), ("dim0", (-2i64).into()), ("dim1", (-1i64).into())],
            Some((dtype, shape)),
        )?;
        let mask = push_mask(graph, node, &masks, if dtype == DType::F64 { dtype } else { DType::F32 })?;
        let mut arguments =
            vec![("query", query.into()), ("key", key.into()), ("value", value.into()), ("scale", scale.into())];
        arguments.extend(mask.map(|mask| ("attn_mask", mask.into())));
        graph.replace(node, "scaled_dot_product_attention", &arguments, parts)
    })
}
