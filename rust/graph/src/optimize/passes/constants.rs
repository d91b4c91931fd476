//! Steps that take only weights and numbers run now, and their results become weights.

use super::{Draft, Layouts, Node, Operand, Result};
use crate::operand::Slot;
use crate::replay::keep_autocast;
use rushlight_tensor::internal::{MemoryFormat, Value, flags};
use rushlight_tensor::{Device, Tensor};

/// A result may be this large, or as large as the step's arguments. A model must not grow by what it can compute.
const SMALL: usize = 1 << 20;

fn bytes(tensor: &Tensor) -> usize {
    tensor.numel() * tensor.dtype().size()
}

fn evaluate(graph: &Draft, node: &Node) -> Option<Vec<Slot>> {
    let tensors: Vec<&Tensor> =
        node.operands().into_iter().map(|value| graph.constant(value)).collect::<Option<_>>()?;
    let size = |(dtype, shape): &crate::graph::Traced| {
        shape.iter().fold(dtype.size(), |size, &length| size.saturating_mul(length))
    };
    let made = node.results.iter().flatten().map(size).fold(0, usize::saturating_add);
    // A file keeps no offset, so strides are read when the model runs.
    if made > SMALL.max(tensors.iter().copied().map(bytes).sum())
        || node.operation.has(flags::READS_LAYOUT)
        || graph.device == Device::Meta
    {
        return None;
    }
    let (mut step, mut slots) = (node.step.clone(), Vec::new());
    let mut load = |value: usize| {
        slots.extend(graph.constant(value).map(|tensor| Slot::Tensor(tensor.clone().into())));
        Operand::Earlier(slots.len() - 1)
    };
    step.arguments.iter_mut().for_each(|argument| argument.substitute(&mut load));
    let (first, _restore) = (slots.len(), keep_autocast(graph.device));
    // A step that fails stays, and fails each run with its line.
    step.run(&mut slots, graph.device, None).ok()?;
    let results = slots.split_off(first);
    results.iter().all(|slot| !slot.tensor().is_ok_and(|tensor| tensor.is_sparse())).then_some(results)
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        let Some(results) = evaluate(graph, node) else { return Ok(None) };
        let like = node.operands().into_iter().max_by_key(|&value| graph.constant(value).map(bytes));
        let whole = like.and_then(|like| graph.constant(like).cloned());
        let constant = |slot: Slot| match slot {
            Slot::Number(number) => Ok(Operand::Literal(Value::Scalar(number))),
            slot => {
                // A part of a weight must not keep the rest in memory.
                let tensor = slot.tensor()?;
                let is_part =
                    whole.as_ref().is_some_and(|whole| whole.shares_storage(&tensor) && tensor.numel() < whole.numel());
                let tensor = if is_part { tensor.duplicate(MemoryFormat::Preserve)? } else { tensor.detach() };
                Ok(graph.add_constant(like, tensor).into())
            }
        };
        results.into_iter().map(constant).collect::<Result<_>>().map(Some)
    })
}
