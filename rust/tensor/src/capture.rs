//! Shows a recorder all that one thread does with memory, so that it can repeat the launches without the operations.

use crate::storage::Storage;
use crate::watch::{INTEREST, WATCH};
use crate::{Result, Tensor};
use rushlight_base::{Buffers, Primitive};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

/// What a recorder is told.
#[derive(Clone, Copy)]
pub struct Listener {
    /// A primitive is about to run on these inputs and outputs, which lie in these tensors, in the same order.
    pub launched: fn(&Primitive<'_>, [Buffers<'_>; 2], &[Option<&Tensor>]),
    /// Something other than a launch has asked for a tensor's address, and so may read or write its elements.
    pub touched: fn(&Tensor),
}

thread_local! {
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
}

/// Runs `work`, and tells `listener` what this thread does meanwhile.
pub fn listen<R>(listener: Listener, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Listener>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LISTENER.set(self.0);
            INTEREST.fetch_sub(WATCH, Relaxed);
        }
    }
    INTEREST.fetch_add(WATCH, Relaxed);
    let _restore = Restore(LISTENER.replace(Some(listener)));
    work()
}

#[cold]
pub(crate) fn listener() -> Option<Listener> {
    LISTENER.get()
}

/// The memory that a tensor lies in.
pub struct Block {
    /// Tells it from other blocks, also from later ones at the same address, for as long as this value lives.
    pub identity: usize,
    /// Its first byte, and its size.
    pub extent: (*mut u8, usize),
    /// Whether it has been resized or shared, and so has had another address.
    pub has_moved: bool,
    _keeps_identity: Weak<Storage>,
}

impl Block {
    /// The block under `tensor`, which it does not keep alive.
    pub fn of(tensor: &Tensor) -> Result<Block> {
        let root = tensor.strided_storage()?.root();
        let (identity, has_moved) = (Arc::as_ptr(root).addr(), root.first_address().is_none());
        Ok(Block { identity, extent: root.extent(), has_moved, _keeps_identity: Arc::downgrade(root) })
    }
}
