//! Who keeps the user's hooks and custom functions alive, for a cycle collector that cannot see into the graph.

use super::hooks::Hooks;
use super::node::{Action, Node};
use crate::tensor::Handle;
use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

/// Is shown a `Hook`, a `Custom` or a `Wrapper`.
type Visit<'a> = &'a mut dyn FnMut(&dyn Any);

/// Something counted that can hold the user's objects.
#[derive(Clone)]
#[allow(missing_docs, reason = "each variant is what its name says")]
pub enum Holder {
    Tensor(Handle),
    Node(Arc<Node>),
}

fn visit_hooks(hooks: &Option<Box<Hooks>>, visit: Visit) {
    hooks.iter().for_each(|hooks| hooks.visit(visit));
}

impl Node {
    fn visit_contents(&self, visit: Visit) {
        if let Some(state) = self.state.try_lock() {
            visit_hooks(&state.hooks, visit);
            visit_hooks(&state.own_hooks, visit);
        }
        if let Action::Custom(custom) = &self.action {
            visit(&**custom);
        }
    }

    /// Shows what only this reference keeps alive.
    pub fn visit_owned(self: &Arc<Node>, visit: Visit) {
        if Arc::strong_count(self) == 1 {
            self.visit_contents(visit);
        }
    }
}

impl Handle {
    fn visit_contents(&self, with_hooks: bool, visit: Visit) {
        let Some(state) = self.0.state.try_lock() else { return };
        let history = &state.history;
        if with_hooks || !history.is_in_a_graph() {
            visit_hooks(&history.hooks, visit);
        }
        history
            .base_wrapper
            .iter()
            .chain(history.grad.iter().flat_map(|grad| &grad.wrapper))
            .for_each(|own| visit(own));
        history.edge.iter().for_each(|edge| edge.node.visit_owned(visit));
    }

    /// Shows what only this handle keeps alive.
    pub fn visit_owned(&self, visit: Visit) {
        if Arc::strong_count(&self.0) == 1 {
            self.visit_contents(false, visit);
        }
    }
}

impl Holder {
    fn address(&self) -> usize {
        match self {
            Holder::Tensor(handle) => Arc::as_ptr(&handle.0).addr(),
            Holder::Node(node) => Arc::as_ptr(node).addr(),
        }
    }

    /// How many counted references there are to it.
    pub fn references(&self) -> usize {
        match self {
            Holder::Tensor(handle) => Arc::strong_count(&handle.0),
            Holder::Node(node) => Arc::strong_count(node),
        }
    }

    /// Shows what it holds itself.
    pub fn visit(&self, visit: Visit) {
        match self {
            Holder::Tensor(handle) => handle.visit_contents(true, visit),
            Holder::Node(node) => node.visit_contents(visit),
        }
    }

    /// One entry for each counted reference that it has.
    fn held(&self) -> Vec<Holder> {
        match self {
            Holder::Tensor(handle) => {
                let history = &handle.0.state.lock().history;
                let tensors =
                    history.grad.iter().map(|grad| &grad.handle).chain(history.view.iter().map(|to| &to.base));
                let made_by = history.edge.iter().map(|edge| Holder::Node(edge.node.clone()));
                tensors.cloned().map(Holder::Tensor).chain(made_by).collect()
            }
            Holder::Node(node) => {
                let state = node.state.lock();
                let saved = state.saved.iter().flatten().flatten().filter_map(|saved| saved.clone().into_node());
                node.inputs.iter().flatten().map(|edge| edge.node.clone()).chain(saved).map(Holder::Node).collect()
            }
        }
    }
}

/// The graph of references under some roots.
#[derive(Default)]
pub struct Ownership {
    /// Everything that the roots lead to, once.
    pub holders: Vec<Holder>,
    /// For each holder, the places of those that it keeps alive or can call.
    pub edges: Vec<Vec<usize>>,
    /// For each holder, whether something other than the roots can reach it.
    pub is_held_elsewhere: Vec<bool>,
    /// The place of each root.
    pub roots: Vec<usize>,
}

impl Ownership {
    /// Each of `roots` is a copy of one reference that the collector knows. No other thread may change the graph meanwhile.
    pub fn under(roots: Vec<Holder>) -> Ownership {
        let (mut found, mut places, mut known) = (Ownership::default(), HashMap::new(), Vec::new());
        let mut count = |holders: &mut Vec<Holder>, holder: Holder| {
            let place = *places.entry(holder.address()).or_insert(holders.len());
            if place == holders.len() {
                holders.push(holder);
                known.push(1);
            }
            known[place] += 1;
            place
        };
        found.roots = roots.into_iter().map(|root| count(&mut found.holders, root)).collect();
        while let Some(held) = found.holders.get(found.edges.len()).map(Holder::held) {
            found.edges.push(held.into_iter().map(|holder| count(&mut found.holders, holder)).collect());
        }
        let mut elsewhere: Vec<_> =
            (0..known.len()).filter(|&at| found.holders[at].references() != known[at]).collect();
        // An accumulator calls its leaf's hooks, though it does not own the leaf.
        for (place, holder) in found.holders.iter().enumerate() {
            let Holder::Tensor(handle) = holder else { continue };
            let history = &handle.0.state.lock().history;
            if history.hooks.is_some() && history.is_in_a_graph() {
                match places.get(&history.accumulator.as_ptr().addr()) {
                    Some(&accumulator) => found.edges[accumulator].push(place),
                    None => elsewhere.push(place),
                }
            }
        }
        found.is_held_elsewhere = vec![false; known.len()];
        while let Some(place) = elsewhere.pop() {
            if !std::mem::replace(&mut found.is_held_elsewhere[place], true) {
                elsewhere.extend(&found.edges[place]);
            }
        }
        found
    }
}
