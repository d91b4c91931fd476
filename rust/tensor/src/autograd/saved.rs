//! Values kept for the backward pass.

use super::node::{Edge, Meta, Node};
use crate::tensor::Data;
use crate::{Result, Tensor};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Gives back a tensor that a [`Pack`] put away.
pub type Unpack = Arc<dyn Fn() -> Result<Tensor> + Send + Sync>;
/// Takes over the keeping of a saved tensor, as checkpointing does.
pub type Pack = Arc<dyn Fn(Tensor) -> Result<Unpack> + Send + Sync>;

thread_local! {
    static PACK: RefCell<Option<Pack>> = const { RefCell::new(None) };
}

/// Spares each saved tensor the look at `PACK`, until some thread has set one.
static PACK_WAS_SET: AtomicBool = AtomicBool::new(false);

/// Sets this thread's hook for saved tensors.
pub fn set_pack_hook(hook: Option<Pack>) {
    PACK_WAS_SET.store(true, Relaxed);
    drop(PACK.replace(hook));
}

#[derive(Clone)]
pub(super) struct Saved {
    value: Kept,
    pub source: Source,
}

#[derive(Clone)]
enum Kept {
    Direct { data: Arc<Data>, version: u64 },
    Packed { unpack: Unpack, like: Arc<Meta>, contiguous: bool },
}

#[derive(Clone)]
pub(super) enum Source {
    Constant,
    Input(Edge),
    /// Of the node that saves it, which must not hold itself.
    Output(usize),
}

impl Saved {
    pub fn new(tensor: &Tensor, source: Source) -> Result<Saved> {
        let value = match (PACK_WAS_SET.load(Relaxed) && !tensor.is_number())
            .then(|| PACK.with_borrow(Option::clone))
            .flatten()
        {
            Some(pack) => Kept::Packed {
                unpack: pack(tensor.detach())?,
                like: Arc::new(Meta::of(tensor)),
                contiguous: tensor.is_contiguous(),
            },
            None => Kept::Direct { data: tensor.data.clone(), version: tensor.version() },
        };
        Ok(Saved { value, source })
    }

    /// The tensor, with its place in the graph if `with_history`.
    pub fn restore(&self, owner: &Arc<Node>, with_history: bool) -> Result<Tensor> {
        let tensor = match &self.value {
            Kept::Direct { data, version } => {
                let tensor = Tensor::from_data(data.clone());
                ensure!(
                    tensor.version() == *version,
                    Runtime,
                    "a {} tensor that {} saved for its gradient has since been modified by an inplace operation (version \
                     {version}, now {}). Change a clone instead; autograd.detect_anomaly() shows the line that saved it",
                    tensor.describe(),
                    owner.name(),
                    tensor.version()
                );
                tensor
            }
            Kept::Packed { unpack, like, contiguous } => {
                let (tensor, shape) = (unpack()?.detach(), &like.shape);
                let same = *tensor.shape() == shape[..];
                ensure!(same, Runtime, "{} saved shape {shape:?}, but got back {}", owner.name(), tensor.describe());
                // Derivatives count on all else being as it was when they saved the tensor.
                let tensor = tensor.to(like.device, like.dtype)?;
                if *contiguous { tensor.contiguous()? } else { tensor }
            }
        };
        match &self.source {
            Source::Input(edge) if with_history => tensor.set_edge(edge.clone()),
            &Source::Output(output) if with_history => tensor.set_edge(Edge { node: owner.clone(), output }),
            _ => {}
        }
        Ok(tensor)
    }

    pub fn data(&self) -> Option<Arc<Data>> {
        if let Kept::Direct { data, .. } = &self.value { Some(data.clone()) } else { None }
    }

    pub fn into_node(self) -> Option<Arc<Node>> {
        if let Source::Input(edge) = self.source { Some(edge.node) } else { None }
    }
}
