//! A step that repeats an earlier one takes that one's results.

use super::{Draft, Layouts, Operand, Result};
use crate::write;
use std::collections::HashMap;

pub fn run(graph: &mut Draft) -> Result<()> {
    let mut known = HashMap::<String, Vec<usize>>::new();
    graph.rewrite(Layouts::Kept, |graph, node| {
        let call = format!(
            "{} {:?} {:?} {} {:?}",
            node.name(),
            write::arguments(node),
            node.autocast,
            node.no_grad,
            node.results
        );
        let earlier = known.entry(call).or_insert_with(|| node.values.clone());
        // Two outputs must not come to share memory, since the caller may write to one.
        let escapes = |values: &[usize]| values.iter().any(|&value| graph.facts(value).escapes);
        let is_repeat = *earlier != node.values && !escapes(&node.values);
        Ok(is_repeat.then(|| earlier.iter().copied().map(Operand::Earlier).collect()))
    })
}
