//! What the passes must know of each value, and the removal of what nothing needs.

use super::draft::{Draft, Node};
use rushlight_tensor::internal::flags;

#[derive(Clone, Default)]
pub struct Facts {
    /// The place of its node.
    pub producer: Option<usize>,
    /// How often steps and outputs take it, other than to ask for its sizes.
    pub readers: usize,
    pub size_queries: usize,
    /// A step writes to memory that it may share.
    pub is_written: bool,
    /// An output may share its memory.
    pub escapes: bool,
    /// With other strides the model could compute something else: a step reads them, or whether a write reaches
    /// another tensor depends on them.
    pub layout_matters: bool,
    /// Its number of dimensions depends on sizes.
    pub rank_varies: bool,
}

impl Facts {
    /// For a value that takes another's place.
    pub fn inherit(&mut self, old: &Facts) {
        self.readers += old.readers;
        self.size_queries += old.size_queries;
        self.escapes |= old.escapes;
        self.layout_matters |= old.layout_matters;
    }
}

/// Values that may share memory, as a disjoint-set forest.
pub struct Aliases(Vec<usize>);

impl Aliases {
    pub fn none(values: usize) -> Aliases {
        Aliases((0..values).collect())
    }

    pub fn root(&mut self, mut value: usize) -> usize {
        while self.0[value] != value {
            self.0[value] = self.0[self.0[value]];
            value = self.0[value];
        }
        value
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}

pub fn asks_for_sizes(node: &Node) -> bool {
    matches!(node.name(), "graph.size" | "graph.dim" | "graph.numel")
}

/// Whether its result lies in memory in one way, however its arguments lie.
fn has_own_layout(node: &Node) -> bool {
    matches!(
        node.name(),
        "linear" | "matmul" | "mm" | "bmm" | "graph.linear" | "quantized_linear" | "graph.quantized_linear"
    ) || (node.name() == "contiguous" && node.argument("memory_format").is_none())
}

impl Draft {
    pub(super) fn count_uses(&mut self, node: &Node, change: isize) {
        for value in node.operands() {
            let facts = &mut self.values[value].facts;
            let count = if asks_for_sizes(node) { &mut facts.size_queries } else { &mut facts.readers };
            *count = count.saturating_add_signed(change);
        }
    }

    /// Steps without results are guards, and so are those whose results Python has counted.
    fn drop_unneeded(&mut self) {
        let mut is_needed = vec![false; self.values.len()];
        self.outputs.iter().for_each(|&value| is_needed[value] = true);
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let has_effects = node.values.is_empty() || !node.is_pure() || node.operation.has(flags::COUNT_FROM_SIZES);
            let stays = has_effects || node.values.iter().any(|&value| is_needed[value]);
            node.operands().into_iter().filter(|_| stays).for_each(|value| is_needed[value] = true);
            stays
        });
        self.nodes.reverse();
        for (value, _) in self.values.iter_mut().zip(is_needed).filter(|(_, is_needed)| !is_needed) {
            value.weight = None;
        }
    }

    /// Drops what is not needed, and finds all facts anew.
    pub fn analyse(&mut self) {
        self.drop_unneeded();
        self.values.iter_mut().for_each(|value| value.facts = Facts::default());
        let (nodes, count) = (std::mem::take(&mut self.nodes), self.values.len());
        let mut aliases = Aliases::none(count);
        for (place, node) in nodes.iter().enumerate() {
            self.count_uses(node, 1);
            let rank_varies = node.operation.has(flags::RANK_FROM_SIZES)
                || node.operands().iter().any(|&value| self.facts(value).rank_varies);
            // An operation in place gives its answer in its argument.
            for value in node.values.iter().copied().chain(node.written_values()) {
                self.values[value].facts.rank_varies |= rank_varies && self.values[value].traced.is_some();
            }
            for &value in &node.values {
                self.values[value].facts.producer = Some(place);
                node.values_of(node.effects().aliases).into_iter().for_each(|source| aliases.join(source, value));
            }
        }
        let (mut is_written, mut escapes) = (vec![false; count], vec![false; count]);
        nodes.iter().flat_map(|node| node.written_values()).for_each(|value| is_written[aliases.root(value)] = true);
        // The caller may pass one tensor twice.
        if (0..self.inputs).any(|input| is_written[aliases.root(input)]) {
            (0..self.inputs).for_each(|input| is_written[aliases.root(input)] = true);
        }
        for &output in &self.outputs {
            escapes[aliases.root(output)] = true;
            self.values[output].facts.readers += 1;
        }
        for (value, own) in self.values.iter_mut().enumerate() {
            let root = aliases.root(value);
            (own.facts.is_written, own.facts.layout_matters, own.facts.escapes) =
                (is_written[root], is_written[root], escapes[root]);
        }
        for node in nodes.iter().rev() {
            let passes_on = !has_own_layout(node) && node.values.iter().any(|&value| self.facts(value).layout_matters);
            if passes_on || node.operation.has(flags::READS_LAYOUT) {
                for value in node.operands() {
                    self.values[value].facts.layout_matters |= self.values[value].traced.is_some();
                }
            }
        }
        self.nodes = nodes;
    }
}
