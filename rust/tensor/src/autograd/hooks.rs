//! The user's code that runs when a gradient arrives.

use super::node::{Action, Edge, Node};
use crate::tensor::{Handle, TensorImpl};
use crate::{Result, Tensor};
use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A callback on a tensor's gradient.
pub trait Hook: Any + Send + Sync {
    /// Gets the gradient and may answer another. After accumulation it gets the leaf itself.
    fn call(&self, tensor: Tensor) -> Result<Option<Tensor>>;
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    entries: Vec<Entry>,
    /// Tensors that keep the gradient of an output.
    retainers: Vec<(usize, Weak<TensorImpl>)>,
}

#[derive(Clone)]
struct Entry {
    id: u64,
    /// `None` runs after accumulation.
    output: Option<usize>,
    hook: Arc<dyn Hook>,
}

/// Removes a hook, without keeping its tensor alive.
pub struct HookHandle {
    id: u64,
    leaf: Weak<TensorImpl>,
    node: Weak<Node>,
}

impl HookHandle {
    /// Removes the hook, if it is still there.
    pub fn remove(&self) {
        let take = |hooks: &mut Option<Box<Hooks>>| {
            let entries = &mut hooks.as_mut()?.entries;
            Some(entries.remove(entries.iter().position(|entry| entry.id == self.id)?))
        };
        drop(self.leaf.upgrade().and_then(|leaf| take(&mut leaf.state.lock().history.hooks)));
        drop(self.node.upgrade().and_then(|node| take(&mut node.state.lock().hooks)));
    }
}

impl Hooks {
    pub(super) fn apply(&self, output: usize, mut grad: Tensor) -> Result<Tensor> {
        for entry in self.entries.iter().filter(|entry| entry.output == Some(output)) {
            if let Some(new) = entry.hook.call(grad.clone())? {
                let fits = new.shape() == grad.shape() && new.dtype() == grad.dtype() && new.device() == grad.device();
                ensure!(fits, Runtime, "a hook was given the gradient {grad:?} and returned {new:?}");
                grad = new;
            }
        }
        for (_, retainer) in self.retainers.iter().filter(|(retained, _)| *retained == output) {
            if let Some(retainer) = retainer.upgrade() {
                Handle(retainer).load().accumulate_grad(grad.clone())?;
            }
        }
        Ok(grad)
    }

    pub(super) fn after_accumulation(&self, leaf: &Tensor) -> Result<()> {
        let mut entries = self.entries.iter().filter(|entry| entry.output.is_none());
        entries.try_for_each(|entry| entry.hook.call(leaf.clone()).map(drop))
    }
}

impl Tensor {
    #[doc(hidden)]
    pub fn register_hook(&self, hook: Arc<dyn Hook>, after_accumulation: bool) -> Result<HookHandle> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let Some(Edge { node, output }) = self.edge() else {
            bail!(Runtime, "a hook cannot be registered on a tensor that does not require grad");
        };
        let id = NEXT.fetch_add(1, Relaxed);
        let entry = Entry { id, output: (!after_accumulation).then_some(output), hook };
        if let Action::Accumulate(leaf) = &node.action {
            if let Some(leaf) = leaf.upgrade() {
                leaf.state.lock().history.hooks.get_or_insert_default().entries.push(entry);
            }
            return Ok(HookHandle { id, leaf: leaf.clone(), node: Weak::new() });
        }
        ensure!(!after_accumulation, Runtime, "only a leaf tensor accumulates its gradient");
        node.state.lock().hooks.get_or_insert_default().entries.push(entry);
        Ok(HookHandle { id, leaf: Weak::new(), node: Arc::downgrade(&node) })
    }

    #[doc(hidden)]
    pub fn retain_grad(&self) -> Result<()> {
        let Some(edge) = self.edge() else { bail!(Runtime, "retain_grad needs a tensor that requires grad") };
        if !self.is_leaf() && !std::mem::replace(&mut self.identity.state.lock().history.retains_grad, true) {
            self.move_retention(None, &edge);
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn retains_grad(&self) -> bool {
        self.identity.state.lock().history.retains_grad
    }

    /// A retained gradient is that of the tensor's latest value.
    pub(super) fn move_retention(&self, old: Option<&Edge>, new: &Edge) {
        let this = Arc::downgrade(&self.identity);
        if let Some(old) = old
            && let Some(hooks) = &mut old.node.state.lock().hooks
        {
            hooks.retainers.retain(|(_, retainer)| !retainer.ptr_eq(&this));
        }
        new.node.state.lock().hooks.get_or_insert_default().retainers.push((new.output, this));
    }
}

impl Handle {
    /// Shows a cycle collector the hooks and the custom function that only this handle keeps alive.
    pub fn visit_owned(&self, visit: &mut dyn FnMut(&dyn Any)) {
        let Some(state) = self.0.state.try_lock().filter(|_| Arc::strong_count(&self.0) == 1) else { return };
        let mut visit_hooks = |hooks: &Option<Box<Hooks>>| {
            let entries = hooks.iter().flat_map(|hooks| &hooks.entries);
            entries.filter(|entry| Arc::strong_count(&entry.hook) == 1).for_each(|entry| visit(&*entry.hook));
        };
        // A live graph can still call a leaf's hooks, but holds the leaf weakly, so they may go with it.
        visit_hooks(&state.history.hooks);
        if let Some(Edge { node, .. }) = state.history.edge.as_ref().filter(|edge| Arc::strong_count(&edge.node) == 1) {
            if let Some(state) = node.state.try_lock() {
                visit_hooks(&state.hooks);
            }
            if let Action::Custom(custom) = &node.action {
                visit(&**custom);
            }
        }
    }
}
