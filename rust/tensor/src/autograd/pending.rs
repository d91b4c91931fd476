//! The gradients that wait for their nodes during a backward pass, and the order in which those nodes run.

use super::is_grad_enabled;
use super::node::{Action, Edge, Meta, Node};
use crate::{Result, Tensor};
use rushlight_base::layout::broadcasts_to;
use smallvec::{SmallVec, smallvec};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

/// The gradient of each output of a node, if it has got one.
pub(super) type Outputs = SmallVec<[Option<Tensor>; 1]>;

/// A node's turn, and then its number.
type Rank = (u64, u64);

/// The nodes that have got a gradient. The newest is always ready, since whatever feeds a node is newer than it.
#[derive(Default)]
pub(super) struct Pending {
    /// If there is one, it outranks all `others`. A chain of nodes then never enters the map.
    first: Option<(Rank, (Arc<Node>, Outputs))>,
    others: BTreeMap<Rank, (Arc<Node>, Outputs)>,
    /// For a leaf's accumulator, the oldest node that feeds it. Its turn comes right after that node's.
    turns: HashMap<u64, u64>,
}

impl Pending {
    /// While an earlier step's graph lives, the accumulators are older than this whole graph, and would all run last.
    /// That matters only to hooks that start work on each finished gradient, so only they pay for this walk.
    pub fn with_prompt_accumulators(roots: &[(Edge, Tensor)]) -> Pending {
        let (mut pending, mut seen) = (Pending::default(), HashSet::new());
        for (root, _) in roots {
            root.node.walk(&mut seen, &mut |node| {
                let inputs = node.inputs.iter().flatten();
                for edge in inputs.filter(|edge| matches!(edge.node.action, Action::Accumulate(_))) {
                    let turn = pending.turns.entry(edge.node.sequence).or_insert(u64::MAX);
                    *turn = node.sequence.min(*turn);
                }
            });
        }
        pending
    }

    #[inline]
    pub fn take_next(&mut self) -> Option<(Arc<Node>, Outputs)> {
        self.first.take().or_else(|| self.others.pop_last()).map(|(_, next)| next)
    }

    pub fn deliver(&mut self, edge: &Edge, grad: Tensor) -> Result<()> {
        let grad = fitted(grad, edge.meta())?;
        let slot = &mut self.outputs_of(&edge.node)[edge.output];
        *slot = Some(match slot.take() {
            None => grad,
            Some(total) if is_grad_enabled() => total.add(grad)?,
            Some(total) if total.is_sole_owner() => total.add_(grad).map(|()| total)?,
            Some(total) if grad.is_sole_owner() => grad.add_(total).map(|()| grad)?,
            Some(total) => total.add(grad)?,
        });
        Ok(())
    }

    #[inline]
    fn outputs_of(&mut self, node: &Arc<Node>) -> &mut Outputs {
        let rank = (self.turns.get(&node.sequence).copied().unwrap_or(node.sequence), node.sequence);
        let waiting = || match node.outputs.len() {
            1 => (node.clone(), Outputs::from_buf([None])),
            count => (node.clone(), smallvec![None; count]),
        };
        let highest = self.first.as_ref().map(|(rank, _)| rank).or_else(|| Some(self.others.last_key_value()?.0));
        if highest < Some(&rank)
            && let Some((rank, outranked)) = self.first.replace((rank, waiting()))
        {
            self.others.insert(rank, outranked);
        }
        match &mut self.first {
            Some((first, (_, outputs))) if *first == rank => outputs,
            _ => &mut self.others.entry(rank).or_insert_with(waiting).1,
        }
    }
}

/// Undoes broadcasting and type promotion, so that no derivative has to.
#[inline(always)]
pub(super) fn fitted(grad: Tensor, meta: &Meta) -> Result<Tensor> {
    if meta.fits(&grad) { Ok(grad) } else { reduced(grad, meta) }
}

fn reduced(grad: Tensor, meta: &Meta) -> Result<Tensor> {
    let shape = &meta.shape;
    ensure!(broadcasts_to(shape, grad.shape()), Runtime, "got the gradient {grad:?} for an input of shape {shape:?}");
    let grad = if grad.dtype().is_complex() && !meta.dtype.is_complex() { grad.real()? } else { grad };
    grad.sum_to(shape)?.to(meta.device, meta.dtype)
}
