//! An operation in place becomes one with a result of its own, where no other tensor could see the difference.

use super::{Draft, Node, Operand, Result};
use crate::operand::Slot;
use crate::optimize::analysis::asks_for_sizes;
use rushlight_tensor::internal::flags;
use rushlight_tensor::{Device, Scalar, Tensor};
use std::collections::{HashMap, HashSet};

/// Keeping one write can make the layout of another matter.
const MOST_ROUNDS: usize = 4;

pub fn run(graph: &mut Draft) -> Result<()> {
    let mut kept = HashSet::new();
    for _ in 0..MOST_ROUNDS {
        let mut trial = graph.clone();
        let removed = remove(&mut trial, &kept);
        trial.analyse();
        // A new result need not lie as the old tensor did.
        let count = kept.len();
        kept.extend(
            removed.into_iter().filter(|&(_, result)| trial.facts(result).layout_matters).map(|(place, _)| place),
        );
        if kept.len() == count {
            *graph = trial;
            break;
        }
    }
    Ok(())
}

/// The form of `node` that gives a new tensor like `target`.
fn twin(graph: &Draft, node: &Node, target: usize) -> Option<Node> {
    let mut twin = match node.name() {
        "hardtanh_" => {
            let [low, high] = ["min_val", "max_val"].map(|name| node.argument(name).cloned());
            node.calling("clamp", &[("input", target.into()), ("min", low?), ("max", high?)])
        }
        name if node.copy_back => node.calling(name, &node.named_arguments()),
        name if node.operation.has(flags::IN_PLACE) && !node.operation.has(flags::VIEW) => {
            node.calling(name.strip_suffix('_')?, &node.named_arguments())
        }
        _ => None,
    }?;
    (twin.results, twin.autocast) = (vec![graph.traced(target).cloned()], None);
    // A run on the meta device shows that the arguments fit, and that promotion leaves the dtype alone.
    let (mut probe, mut slots) = (twin.step.clone(), Vec::new());
    let mut stand_in = |value: usize| {
        let tensor = graph.traced(value).and_then(|(dtype, shape)| Tensor::empty(shape, *dtype, Device::Meta).ok());
        slots.push(tensor.map_or(Slot::Number(Scalar::Float(1.0)), |tensor| Slot::Tensor(tensor.into())));
        Operand::Earlier(slots.len() - 1)
    };
    probe.arguments.iter_mut().for_each(|argument| argument.substitute(&mut stand_in));
    let _restore = crate::replay::keep_autocast(Device::Meta);
    probe.run(&mut slots, Device::Meta, None).ok()?;
    (slots.last()?.tensor().ok()?.shape() == graph.traced(target)?.1 && twin.is_pure()).then_some(twin)
}

/// Gives the place and the new result of each write that it has removed.
fn remove(graph: &mut Draft, kept: &HashSet<usize>) -> Vec<(usize, usize)> {
    let nodes = std::mem::take(&mut graph.nodes);
    let mut last_read = vec![0; graph.values.len()];
    for (place, node) in nodes.iter().enumerate().filter(|(_, node)| !asks_for_sizes(node)) {
        node.operands().into_iter().for_each(|value| last_read[value] = place);
    }
    graph.outputs.iter().for_each(|&value| last_read[value] = usize::MAX);
    // By the numbers from before this pass: which memory a step's result may lie in, and who else sees that memory.
    // Inputs and weights have no entry, since their memory is somebody else's.
    let (mut memory_of, mut sharers) = (HashMap::<usize, usize>::new(), Vec::<Vec<usize>>::new());
    let (mut renamed, mut removed) = (HashMap::<usize, usize>::new(), Vec::new());
    for (place, old) in nodes.iter().enumerate() {
        let current = |value| renamed.get(&value).copied().unwrap_or(value);
        let mut node = old.clone();
        node.arguments.iter_mut().for_each(|argument| argument.substitute(&mut |value| current(value).into()));
        node.out.iter_mut().for_each(|value| *value = current(*value));
        let mut only_one_sees = |value: usize, except: Option<usize>| {
            memory_of.get(&value).is_some_and(|&memory| {
                sharers[memory].retain(|&other| last_read[other] > place);
                sharers[memory].iter().all(|&other| Some(other) == except)
            })
        };
        let same_mode =
            |target: usize| graph.facts(target).producer.is_some_and(|made| nodes[made].no_grad == old.no_grad);
        if let [target] = old.written_values()[..]
            && old.out.is_empty()
            && old.values.is_empty()
            && !kept.contains(&place)
            && same_mode(target)
            && only_one_sees(target, Some(target))
        {
            let result = match old.value("result").filter(|_| old.name() == "write_back") {
                Some(source) => (graph.traced(source) == graph.traced(target) && only_one_sees(source, None))
                    .then(|| current(source)),
                None => twin(graph, &node, current(target)).map(|twin| graph.push_node(twin)),
            };
            if let Some(result) = result {
                renamed.insert(target, result);
                removed.push((place, result));
                continue;
            }
        }
        for &value in &old.values {
            let memory = match old.values_of(old.effects().aliases)[..] {
                [] => Some(sharers.len()),
                [source] => memory_of.get(&source).copied(),
                ref sources => {
                    // Their memories may now be one, so none of them is known any more.
                    sources
                        .iter()
                        .filter_map(|source| memory_of.get(source))
                        .for_each(|&memory| sharers[memory].push(value));
                    last_read[value] = usize::MAX;
                    None
                }
            };
            if let Some(memory) = memory {
                sharers.resize_with(sharers.len().max(memory + 1), Vec::new);
                sharers[memory].push(value);
                memory_of.insert(value, memory);
            }
        }
        graph.nodes.push(node);
    }
    graph.outputs.iter_mut().for_each(|value| *value = renamed.get(value).copied().unwrap_or(*value));
    removed
}
