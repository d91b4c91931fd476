//! Tensors in memory that several processes have mapped.

use crate::storage::Storage;
use crate::{DType, Device, Result, Tensor};
use rushlight_base::Layout;
use std::any::Any;
use std::sync::Arc;

/// A part of a shared mapping.
pub struct SharedBlock {
    pub(crate) address: *mut u8,
    pub(crate) bytes: usize,
    owner: Box<dyn Any + Send + Sync>,
}

impl SharedBlock {
    /// # Safety
    /// `bytes` of writable host memory at `address`, aligned for every dtype, stay valid while `owner` lives.
    pub unsafe fn new(address: *mut u8, bytes: usize, owner: Box<dyn Any + Send + Sync>) -> SharedBlock {
        SharedBlock { address, bytes, owner }
    }

    fn into_storage(self) -> Arc<Storage> {
        // SAFETY: the storage gets the block, and so its owner, on the next line.
        let storage = unsafe { Storage::foreign(self.address, self.bytes, true, Box::new(())) };
        storage.move_to(self);
        storage
    }

    /// Its bytes, as a tensor.
    pub fn into_tensor(self) -> Tensor {
        let layout = Layout::contiguous(&[self.bytes]);
        Tensor::from_storage(self.into_storage(), layout, DType::U8, Device::Cpu)
    }
}

#[doc(hidden)]
impl Tensor {
    /// The owner of the shared block that holds the elements.
    pub fn shared_owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.strided_storage().ok()?.root().shared_block().map(|block| &*block.owner)
    }

    /// Moves the storage, with all its views, to `block`, unless it is shared already.
    pub fn move_to_shared(&self, block: SharedBlock) -> Result<()> {
        let storage = self.strided_storage()?;
        ensure!(self.device().is_host(), NotImplemented, "only CPU tensors can be shared between processes");
        ensure!(block.bytes == storage.bytes(), Runtime, "the tensor was resized while it was being shared");
        if self.shared_owner().is_some() {
            return Ok(());
        }
        // SAFETY: both are host memory of this size, which their owners keep alive.
        unsafe { block.address.copy_from(storage.extent().0, block.bytes) };
        if self.is_only_user_of_storage() {
            // Nothing else looks at the old storage, so it can be replaced whole, which frees its block.
            let moved = block.into_storage();
            return self.set_data(&Tensor::from_storage(moved, self.layout().clone(), self.dtype(), Device::Cpu));
        }
        storage.root().move_to(block);
        Ok(())
    }
}
