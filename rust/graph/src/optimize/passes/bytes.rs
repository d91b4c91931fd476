//! A quantised convolution hands bytes to the next one, rounded as that one would have rounded its input. They may pass
//! through max pooling, and also serve as a residual, which then is rounded too.

use super::{Draft, Node, Operand, Result};
use crate::fused::quantized_conv::quantizer_of;
use rushlight_cpu::quantized::Quantizer;
use rushlight_tensor::DType;
use rushlight_tensor::internal::mismatch;
use std::collections::HashMap;

const CONV: &str = "graph.quantized_conv";

/// What the readers of a value ask of it.
#[derive(Clone, Default)]
struct Uses {
    /// One for each convolution that it reaches as the input, and whether it does so without pooling.
    quantizers: Vec<(Quantizer, bool)>,
    residuals: usize,
}

fn is_plain_pooling(node: &Node) -> bool {
    let is_dense =
        || node.argument("dilation").and_then(Operand::integers).is_some_and(|own| own.iter().all(|&step| step == 1));
    node.name() == "max_pool2d" && node.values.len() == 1 && node.out.is_empty() && is_dense()
}

/// The values whose readers could all take the same bytes.
fn wanted_as_bytes(graph: &Draft) -> HashMap<usize, Quantizer> {
    let (mut uses, mut wanted) = (HashMap::<usize, Uses>::new(), HashMap::new());
    for node in graph.nodes.iter().rev() {
        let (&[y], Some(x)) = (&node.values[..], node.value("input")) else { continue };
        let (Uses { quantizers, residuals }, facts) = (uses.remove(&y).unwrap_or_default(), graph.facts(y));
        // A range that was calibrated after pooling may be too narrow for a residual.
        let is_covered = residuals == 0 || quantizers.iter().any(|(_, is_direct)| *is_direct);
        if let Some(&(first, _)) = quantizers.first()
            && quantizers.iter().all(|(own, _)| *own == first)
            && quantizers.len() + residuals == facts.readers
            && is_covered
            && !facts.layout_matters
        {
            wanted.insert(y, first);
        }
        if node.name() == CONV {
            uses.entry(x).or_default().quantizers.extend(quantizer_of(node, "input").map(|own| (own, true)));
            node.value("residual").into_iter().for_each(|residual| uses.entry(residual).or_default().residuals += 1);
        } else if is_plain_pooling(node) {
            uses.entry(x).or_default().quantizers.extend(wanted.get(&y).map(|&own| (own, false)));
        }
    }
    wanted
}

fn set_quantizer(node: &mut Node, role: &str, quantizer: Quantizer) {
    node.set(&format!("{role}_scale"), f64::from(quantizer.scale));
    node.set(&format!("{role}_zero_point"), i64::from(quantizer.zero_point));
}

/// Adds the steps for a vector that is not finite for each image in which one of these values would not be. `known` has
/// those that exist. A later analysis drops the unused ones.
fn totals_of(graph: &mut Draft, like: &Node, values: &[usize], known: &mut HashMap<usize, usize>) -> Result<usize> {
    let traced = like.results[0].as_ref().map(|(_, shape)| (DType::F32, shape.iter().copied().take(1).collect()));
    let mut all = None;
    for &value in values {
        let own = match known.get(&value) {
            Some(&own) => own,
            None => {
                let dims = Operand::List([1i64, 2, 3].map(Operand::from).into());
                graph.push(
                    like,
                    "sum",
                    &[("input", value.into()), ("dim", dims), ("dtype", DType::F32.into())],
                    traced.clone(),
                )?
            }
        };
        // A total of memory that is written to holds only for the moment.
        known.extend((!graph.facts(value).is_written).then_some((value, own)));
        all = Some(match all.filter(|&earlier| earlier != own) {
            Some(earlier) => graph.push(
                like,
                "add",
                &[("input", Operand::Earlier(earlier)), ("other", own.into())],
                traced.clone(),
            )?,
            None => own,
        });
    }
    all.ok_or_else(mismatch)
}

pub fn run(graph: &mut Draft) -> Result<()> {
    let wanted = wanted_as_bytes(graph);
    let (mut bytes, mut totals) = (HashMap::<usize, Quantizer>::new(), HashMap::new());
    for mut node in std::mem::take(&mut graph.nodes) {
        let (x, y) = (node.value("input").unwrap_or(usize::MAX), node.values.first().copied().unwrap_or(usize::MAX));
        if node.name() == CONV {
            let operands: Vec<_> = [x].into_iter().chain(node.value("residual")).collect();
            let all = totals_of(graph, &node, &operands, &mut totals)?;
            if let Some(&quantizer) = operands.get(1).and_then(|residual| bytes.get(residual)) {
                set_quantizer(&mut node, "residual", quantizer);
            }
            if let Some(&quantizer) = wanted.get(&y) {
                set_quantizer(&mut node, "output", quantizer);
                node.set("dtype", DType::U8);
                bytes.insert(y, quantizer);
            } else if operands.iter().any(|operand| bytes.contains_key(operand)) {
                node.set("totals", all);
            }
            // Float16 may overflow by itself.
            if bytes.contains_key(&y) || (graph.dtype(y) != Some(DType::F16) && !graph.facts(y).is_written) {
                totals.insert(y, all);
            }
        } else if let Some(&quantizer) = bytes.get(&x).filter(|_| is_plain_pooling(&node)) {
            let mut arguments = node.named_arguments();
            arguments.retain(|(name, _)| !matches!(*name, "dilation" | "return_indices"));
            let parts = node.parts();
            node = node.calling("graph.max_pool_bytes", &arguments).ok_or_else(mismatch)?;
            node.fused = parts;
            bytes.insert(y, quantizer);
            totals.insert(y, totals[&x]);
        }
        if bytes.contains_key(&y) {
            for (dtype, _) in [&mut node.results[0], &mut graph.values[y].traced].into_iter().flatten() {
                *dtype = DType::U8;
            }
        }
        graph.nodes.push(node);
    }
    Ok(())
}
