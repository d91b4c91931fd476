//! A graph while the passes work on it.

use super::analysis::Facts;
use crate::Step;
use crate::calls::bind;
use crate::graph::Traced;
use crate::json::Json;
use crate::operand::Operand;
use rushlight_tensor::internal::mismatch;
use rushlight_tensor::{DType, Device, Result, Tensor};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};

/// A step, and the numbers of its results.
#[derive(Clone)]
pub struct Node {
    pub step: Step,
    pub values: Vec<usize>,
}

impl Deref for Node {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.step
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Step {
        &mut self.step
    }
}

impl Node {
    /// The traced operations that it stands for.
    pub fn parts(&self) -> Vec<String> {
        if self.fused.is_empty() { vec![self.name().into()] } else { self.fused.clone() }
    }

    /// Notes that it now does what `other` did too.
    pub fn absorb(&mut self, other: &Node) {
        self.fused = [self.parts(), other.parts()].concat();
    }

    /// A call of another operation in its place, with the same results.
    pub fn calling(&self, name: &str, arguments: &[(&str, Operand)]) -> Option<Node> {
        let (operation, arguments) = bind(name, arguments, Operand::Literal)?;
        let step = Step { operation, arguments, copy_back: false, is_view: false, ..self.step.clone() };
        Some(Node { step, values: self.values.clone() })
    }

    /// Its arguments by name, but for those that are `None`.
    pub fn named_arguments(&self) -> Vec<(&'static str, Operand)> {
        self.operation.parameters.iter().filter_map(|own| Some((own.name, self.argument(own.name)?.clone()))).collect()
    }
}

#[derive(Clone)]
pub struct Weight {
    pub name: String,
    pub tensor: Tensor,
    /// Python's note on it, if a step writes to it.
    pub written: Option<Json>,
}

#[derive(Clone, Default)]
pub struct Value {
    /// `None` for a number.
    pub traced: Option<Traced>,
    pub weight: Option<Weight>,
    pub facts: Facts,
}

/// Whether a rule's results lie in memory as the old ones did.
#[derive(Clone, Copy, PartialEq)]
pub enum Layouts {
    Kept,
    Changed,
}

/// What stands for a node's results from now on. `None` keeps the node.
pub type Replacement = Option<Vec<Operand>>;

#[derive(Clone)]
pub struct Draft {
    /// The inputs come first. A value keeps its number until the end.
    pub values: Vec<Value>,
    pub inputs: usize,
    pub nodes: Vec<Node>,
    pub outputs: Vec<usize>,
    pub device: Device,
    pub(super) derived: HashMap<String, usize>,
    /// That of the node that is being rewritten.
    pub(super) no_grad: bool,
}

impl Draft {
    /// Shows `rule` each node in turn, after the nodes before it have been rewritten. It may push new nodes, and change
    /// earlier ones. It is shown no guard, no node with effects, and with `Layouts::Changed` none whose layout matters.
    pub fn rewrite(
        &mut self,
        layouts: Layouts,
        mut rule: impl FnMut(&mut Draft, &Node) -> Result<Replacement>,
    ) -> Result<()> {
        let mut replaced = HashMap::<usize, Operand>::new();
        for mut node in std::mem::take(&mut self.nodes) {
            let mut current = |value| replaced.get(&value).cloned().unwrap_or(Operand::Earlier(value));
            node.arguments.iter_mut().for_each(|argument| argument.substitute(&mut current));
            let layout_is_free =
                layouts == Layouts::Kept || node.values.iter().all(|&value| !self.facts(value).layout_matters);
            self.no_grad = node.no_grad;
            let Some(results) = (if layout_is_free && self.is_free(&node) && !node.values.is_empty() {
                rule(self, &node)?
            } else {
                None
            }) else {
                node.values.iter().for_each(|&value| self.values[value].facts.producer = Some(self.nodes.len()));
                self.nodes.push(node);
                continue;
            };
            ensure!(
                results.len() == node.values.len(),
                Value,
                "the graph gives {} the wrong number of results",
                node.name()
            );
            self.count_uses(&node, -1);
            for (&old, new) in node.values.iter().zip(results) {
                if let Some(new) = new.value() {
                    let old = self.facts(old).clone();
                    self.values[new].facts.inherit(&old);
                }
                replaced.insert(old, new);
            }
        }
        for output in &mut self.outputs {
            *output = replaced.get(output).map_or(Some(*output), Operand::value).ok_or_else(mismatch)?;
        }
        Ok(())
    }

    /// Whether a node computes the same wherever it stands.
    fn is_free(&self, node: &Node) -> bool {
        let mut values = node.operands().into_iter().chain(node.values.iter().copied());
        node.is_pure() && values.all(|value| !self.facts(value).is_written)
    }

    pub fn facts(&self, value: usize) -> &Facts {
        &self.values[value].facts
    }

    pub fn new_value(&mut self, traced: Option<Traced>) -> usize {
        self.values.push(Value { traced, ..Value::default() });
        self.values.len() - 1
    }

    /// Appends a call that has `like`'s place in the source, and gives its one result.
    pub fn push(
        &mut self,
        like: &Node,
        name: &str,
        arguments: &[(&str, Operand)],
        traced: Option<Traced>,
    ) -> Result<usize> {
        let mut node = like.calling(name, arguments).ok_or_else(mismatch)?;
        (node.results, node.fused) = (vec![traced], Vec::new());
        Ok(self.push_node(node))
    }

    /// Appends a node with one result, which gets a new number.
    pub fn push_node(&mut self, mut node: Node) -> usize {
        let value = self.new_value(node.results[0].clone());
        let rank_varies = node.operands().iter().any(|&operand| self.facts(operand).rank_varies);
        self.values[value].facts = Facts { producer: Some(self.nodes.len()), rank_varies, ..Facts::default() };
        node.values = vec![value];
        self.count_uses(&node, 1);
        self.nodes.push(node);
        value
    }

    /// Appends a call that takes the place of `node` and its result, and stands for the traced operations `parts`.
    pub fn replace(
        &mut self,
        node: &Node,
        name: &str,
        arguments: &[(&str, Operand)],
        parts: Vec<String>,
    ) -> Result<Replacement> {
        let mut new = node.calling(name, arguments).ok_or_else(mismatch)?;
        new.fused = parts;
        Ok(Some(vec![self.push_node(new).into()]))
    }

    /// The operations that lead from `sources` to `node`, in order.
    pub fn parts_between(&self, sources: &[usize], node: &Node) -> Vec<String> {
        let (mut waiting, mut found) = (node.operands().to_vec(), std::collections::BTreeSet::new());
        while let Some(value) = waiting.pop() {
            let is_part = !sources.contains(&value) && self.values[value].traced.is_some();
            if let Some(place) = self.facts(value).producer.filter(|&place| is_part && found.insert(place)) {
                waiting.extend(self.nodes[place].operands());
            }
        }
        found.into_iter().flat_map(|place| self.nodes[place].parts()).chain(node.parts()).collect()
    }

    /// The node that has this one result, if a rule may build on it.
    pub fn producer(&self, value: usize) -> Option<&Node> {
        let node = self.nodes.get(self.facts(value).producer?)?;
        (node.values == [value] && node.no_grad == self.no_grad && node.autocast.is_none() && self.is_free(node))
            .then_some(node)
    }

    /// The same, if it calls one of these operations.
    pub fn made_by(&self, value: usize, names: &[&str]) -> Option<&Node> {
        self.producer(value).filter(|node| names.contains(&node.name()))
    }

    /// The same, if no second step or output reads the value's elements, so that a rule may change them.
    pub fn solely_made_by(&self, value: usize, names: &[&str]) -> Option<&Node> {
        self.made_by(value, names).filter(|_| self.facts(value).readers == 1)
    }

    /// Changes the node that `producer` gave.
    pub fn change_producer(&mut self, value: usize, change: impl FnOnce(&mut Node)) {
        if let Some(place) = self.facts(value).producer {
            self.count_uses(&self.nodes[place].clone(), -1);
            change(&mut self.nodes[place]);
            self.count_uses(&self.nodes[place].clone(), 1);
        }
    }

    pub fn traced(&self, value: usize) -> Option<&Traced> {
        self.values[value].traced.as_ref()
    }

    pub fn dtype(&self, value: usize) -> Option<DType> {
        Some(self.traced(value)?.0)
    }

    /// A tensor's traced shape, if it has as many dimensions in every run.
    pub fn shape(&self, value: usize) -> Option<&[usize]> {
        self.traced(value).filter(|_| !self.facts(value).rank_varies).map(|(_, shape)| &shape[..])
    }

    /// Whether an argument names the last dimension of `value`, and no other.
    pub fn is_last_dim(&self, dims: Option<&Operand>, value: usize) -> bool {
        let rank = self.shape(value).map(<[usize]>::len);
        matches!(dims.and_then(Operand::integers).as_deref(), Some(&[dim]) if dim == -1 || (dim >= 0 && rank == Some(dim as usize + 1)))
    }

    /// A weight that nothing writes to.
    pub fn constant(&self, value: usize) -> Option<&Tensor> {
        let weight = self.values[value].weight.as_ref().filter(|weight| weight.written.is_none());
        weight.filter(|_| !self.facts(value).is_written).map(|weight| &weight.tensor)
    }

    /// The constant that is the argument for a parameter.
    pub fn constant_of(&self, node: &Node, parameter: &str) -> Option<&Tensor> {
        self.constant(node.value(parameter)?)
    }

    /// A real number that is a literal, or a constant without dimensions.
    pub fn number(&self, operand: &Operand) -> Option<f64> {
        let constant =
            || self.constant(operand.value()?).filter(|own| own.dim() == 0 && own.dtype().is_float())?.item().ok();
        operand.number().or_else(|| Some(constant()?.to_f64()))
    }

    /// A new constant, named after the weight `like`.
    pub fn add_constant(&mut self, like: Option<usize>, tensor: Tensor) -> usize {
        let name =
            like.and_then(|like| self.values[like].weight.as_ref()).map_or("_constant", |weight| &weight.name).into();
        let value = self.new_value(Some((tensor.dtype(), tensor.shape().to_vec())));
        self.values[value].weight = Some(Weight { name, tensor, written: None });
        value
    }

    /// A constant that `recipe` describes in full. A layer that the model calls many times gets it only once.
    pub fn derive(
        &mut self,
        recipe: String,
        like: Option<usize>,
        make: impl FnOnce(&Draft) -> Result<Tensor>,
    ) -> Result<usize> {
        if let Some(&value) = self.derived.get(&recipe).filter(|&&value| self.values[value].weight.is_some()) {
            return Ok(value);
        }
        let tensor = make(self)?;
        let value = self.add_constant(like, tensor);
        self.derived.insert(recipe, value);
        Ok(value)
    }
}
