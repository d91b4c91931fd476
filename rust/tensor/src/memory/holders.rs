//! Finding all the memory that some tensors keep alive.

use crate::tensor::{Body, Data};
use crate::{DType, Device, Tensor};
use rushlight_base::Dims;
use std::collections::HashSet;

/// One allocation, as some tensor sees it.
#[derive(Clone)]
pub struct Holding {
    /// The same for all tensors that share it, for as long as it lives.
    pub storage: usize,
    /// Its whole size.
    pub bytes: usize,
    /// The tensor's shape.
    pub shape: Dims,
    /// The tensor's dtype.
    pub dtype: DType,
    /// Where it is.
    pub device: Device,
}

impl Holding {
    /// `None` for memory that is not from our allocator, and where there is no memory.
    pub(super) fn of(data: &Data) -> Option<Holding> {
        let storage = data.storage().allocation().filter(|_| data.device.holds_values())?;
        let Data { layout, dtype, device, .. } = data;
        let (shape, bytes) = (layout.shape.clone(), storage.bytes());
        Some(Holding { storage: std::ptr::from_ref(storage).addr(), bytes, shape, dtype: *dtype, device: *device })
    }
}

/// Each allocation that `roots` keep alive, once, with the place of a root that holds it and, if that is through its
/// graph, the name of the node that saved it. Roots that hold it directly come first.
pub fn holdings(roots: &[Tensor]) -> Vec<(Holding, usize, Option<String>)> {
    let (mut found, mut storages, mut nodes) = (Vec::new(), HashSet::new(), HashSet::new());
    let mut add = |data: &Data, root: usize, node: Option<&str>| {
        let (values, indices) = match &data.body {
            Body::Strided(_) => (data, Vec::new()),
            Body::Sparse { pattern, values, .. } => (&**values, pattern.parts()),
        };
        for holding in indices.iter().map(|part| &**part).chain([values]).filter_map(Holding::of) {
            if storages.insert(holding.storage) {
                found.push((holding, root, node.map(String::from)));
            }
        }
    };
    let with_grads = |root: &Tensor| std::iter::successors(Some(root.clone()), Tensor::grad);
    let held: Vec<_> = roots
        .iter()
        .enumerate()
        .flat_map(|(place, root)| with_grads(root).map(move |tensor| (place, tensor)))
        .collect();
    held.iter().for_each(|(root, tensor)| add(&tensor.data, *root, None));
    for (root, tensor) in &held {
        for start in [tensor.grad_fn(), tensor.base().and_then(|base| base.grad_fn())].into_iter().flatten() {
            start.walk(&mut nodes, &mut |node| {
                node.saved_data().iter().for_each(|data| add(data, *root, Some(node.name())))
            });
        }
    }
    found
}
