//! The back end of the meta device. Operations allocate their results before they launch, so a back end that does
//! nothing still gives every shape, dtype and stride.

use crate::{DType, Device, Result, Tensor};
use rushlight_base::{Backend, Buffers, MemoryStats, Primitive};
use std::num::NonZero;
use std::ptr::NonNull;

pub(crate) struct Meta;

impl Backend for Meta {
    /// Every block has the same aligned address, with nothing behind it. A test for overlap then errs towards a copy,
    /// which costs nothing here.
    fn allocate(&self, _bytes: usize) -> Result<NonNull<u8>> {
        Ok(NonNull::dangling().with_addr(const { NonZero::new(64).unwrap() }))
    }

    unsafe fn release(&self, _address: NonNull<u8>, _bytes: usize) {}

    fn memory_stats(&self) -> MemoryStats {
        MemoryStats::default()
    }

    fn reset_peak(&self) {}

    fn empty_cache(&self) {}

    fn set_limit(&self, _bytes: Option<usize>) {}

    fn takes_half(&self, _primitive: &Primitive<'_>, _dtype: DType) -> bool {
        true
    }

    unsafe fn run(&self, _primitive: &Primitive<'_>, _inputs: Buffers<'_>, _outputs: Buffers<'_>) -> Result<()> {
        Ok(())
    }
}

impl Tensor {
    /// Refuses to read a number from a tensor that has none.
    #[doc(hidden)]
    #[inline]
    pub fn require_values(&self) -> Result<()> {
        let device = self.device();
        ensure!(device.holds_values(), Runtime, "a tensor on the {device} device has no value to read");
        Ok(())
    }

    /// Refuses an operation whose result's shape depends on values, if there are none.
    pub(crate) fn require_values_for_shape(&self) -> Result<()> {
        ensure!(
            self.device().holds_values(),
            NotImplemented,
            "the result's shape depends on values, which a tensor on the {} device does not have",
            self.device()
        );
        Ok(())
    }

    /// Refuses a copy to `device` that would have to make up values.
    #[inline]
    pub(crate) fn require_values_for_copy(&self, device: Device) -> Result<()> {
        ensure!(
            self.device().holds_values() || !device.holds_values(),
            NotImplemented,
            "Cannot copy out of meta tensor to {device}, since it has no values. To give a module memory, call \
             to_empty(), or load_state_dict() with assign=True"
        );
        Ok(())
    }
}
