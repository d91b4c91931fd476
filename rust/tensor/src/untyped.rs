//! A tensor's storage as plain bytes: seeing, slicing, lending and resizing it.

use crate::storage::{Loan, Relocatable, Storage};
use crate::{DType, Result, Tensor};
use rushlight_base::{Layout, Primitive};
use std::any::Any;
use std::sync::Arc;

#[doc(hidden)]
impl Tensor {
    fn bytes_of(&self, storage: Arc<Storage>, count: usize) -> Tensor {
        Tensor::from_storage(storage, Layout::contiguous(&[count]), DType::U8, self.device())
    }

    /// The address and the size in bytes of the whole storage. Without values, the address is 0.
    pub fn storage_extent(&self) -> Result<(usize, usize)> {
        let (address, bytes) = self.strided_storage()?.extent();
        Ok((if self.device().holds_values() { address.addr() } else { 0 }, bytes))
    }

    /// All of the storage as a uint8 vector, with a version counter of its own.
    pub fn storage_bytes(&self) -> Result<Tensor> {
        let storage = self.strided_storage()?;
        Ok(self.bytes_of(storage.with_own_version(), storage.bytes()))
    }

    /// A uint8 vector whose whole storage is `count` bytes of this one, from `start`. If it is `relocatable`, it
    /// moves to memory of its own when it is viewed as a dtype that it is not aligned for.
    pub fn storage_slice(&self, start: usize, count: usize, relocatable: bool) -> Result<Tensor> {
        let (storage, loan) = (self.strided_storage()?, self.lend()?);
        let (address, bytes) = storage.extent();
        ensure!(start.saturating_add(count) <= bytes, Index, "{count} bytes from {start} exceed a storage of {bytes}");
        let (address, writable) = (address.wrapping_add(start), storage.is_writable());
        let owner: Box<dyn Any + Send + Sync> = if relocatable { Box::new(Relocatable(loan)) } else { Box::new(loan) };
        // SAFETY: the range lies within the storage, and the loan keeps that where it is.
        let slice = unsafe { Storage::foreign_on(self.device(), address, count, writable, owner) };
        Ok(self.bytes_of(slice, count))
    }

    /// Keeps valid the addresses that the tensor gives after this call.
    pub fn lend(&self) -> Result<Loan> {
        Ok(self.strided_storage()?.lend())
    }

    pub fn is_resizable(&self) -> bool {
        self.data.storage().is_resizable()
    }

    /// Gives the storage another size under all its tensors, keeping as many of its bytes as fit.
    pub fn resize_storage(&self, bytes: usize) -> Result<()> {
        let storage = self.strided_storage()?;
        ensure!(storage.is_resizable(), Runtime, "a storage over shared or borrowed memory cannot be resized");
        ensure!(bytes <= isize::MAX as usize, Runtime, "the size in bytes of this storage overflows");
        self.move_storage(bytes)
    }

    /// Whether the first element is aligned to `size`, once a storage that may relocate has done so.
    pub(crate) fn make_aligned(&self, size: usize) -> Result<bool> {
        let storage = self.strided_storage()?;
        if !self.address()?.addr().is_multiple_of(size) && storage.may_relocate() {
            self.move_storage(storage.bytes())?;
        }
        Ok(self.address()?.addr().is_multiple_of(size))
    }

    fn move_storage(&self, bytes: usize) -> Result<()> {
        let storage = self.strided_storage()?;
        let (block, kept) = (Storage::allocate(bytes, self.device())?, bytes.min(storage.bytes()));
        launch!(Primitive::Copy, [&self.bytes_of(storage.clone(), kept)] => [&self.bytes_of(block.clone(), kept)])?;
        storage.replace_block(block);
        Ok(())
    }

    /// Frees the memory that resizing the storage has left behind. Otherwise it goes with the storage.
    ///
    /// # Safety
    /// No other thread is running an operation.
    pub unsafe fn release_replaced_memory(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.data.storage().root().release_replaced() }
    }

    /// The first byte of a storage that has moved, which may since have become too small for this tensor.
    #[cold]
    pub(crate) fn moved_storage_address(&self) -> Result<*mut u8> {
        let (address, bytes) = self.data.storage().extent();
        let needed = self.storage_offset().saturating_add(self.layout().span()).saturating_mul(self.dtype().size());
        ensure!(
            needed <= bytes || self.numel() == 0,
            Runtime,
            "this {} tensor needs {needed} bytes, but its storage has been resized to {bytes}",
            self.describe()
        );
        Ok(address)
    }
}
