//! Running chosen operations in a 16-bit type, and others in float32.

use super::Value;
use crate::{DType, Device, Result};
use std::cell::Cell;

thread_local! {
    /// For the CPU, and for GPUs.
    static LOW_TYPE: [Cell<Option<DType>>; 2] = const { [Cell::new(None), Cell::new(None)] };
}

/// The 16-bit type in use on this thread for this kind of device, if autocast is on.
pub fn get(device: Device) -> Option<DType> {
    LOW_TYPE.with(|types| types[usize::from(device != Device::Cpu)].get())
}

/// Turns autocast on or off on this thread, for this kind of device.
pub fn set(device: Device, dtype: Option<DType>) {
    LOW_TYPE.with(|types| types[usize::from(device != Device::Cpu)].set(dtype));
}

/// Casts the floating-point arguments, except those in float64, which was asked for on purpose.
pub(super) fn apply(down: bool, arguments: &mut [Value]) -> Result<()> {
    for argument in arguments {
        if let Value::Tensor(tensor) = argument
            && let Some(low) = get(tensor.device())
            && tensor.dtype().is_float()
            && tensor.dtype() != DType::F64
        {
            *tensor = tensor.to_dtype(if down { low } else { DType::F32 })?;
        }
    }
    Ok(())
}
