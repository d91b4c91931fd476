//! Running chosen operations in a 16-bit type, and others in float32.

use super::Value;
use crate::{DType, Device, Result};
use std::cell::Cell;

/// A thread's setting for one kind of device.
#[derive(Clone, Copy)]
pub struct Setting {
    /// Whether autocast is on.
    pub is_on: bool,
    /// The 16-bit type, once one has been chosen.
    pub dtype: Option<DType>,
}

thread_local! {
    /// For the CPU, and for GPUs.
    static SETTINGS: [Cell<Setting>; 2] = const { [const { Cell::new(Setting { is_on: false, dtype: None }) }; 2] };
}

fn with_setting<T>(device: Device, access: impl FnOnce(&Cell<Setting>) -> T) -> T {
    SETTINGS.with(|settings| access(&settings[usize::from(device != Device::Cpu)]))
}

/// This thread's setting for this kind of device.
pub fn setting(device: Device) -> Setting {
    with_setting(device, Cell::get)
}

/// Installs a setting, and answers the one before.
pub fn swap(device: Device, setting: Setting) -> Setting {
    with_setting(device, |own| own.replace(setting))
}

/// The 16-bit type in use on this thread for this kind of device, if autocast is on.
pub fn get(device: Device) -> Option<DType> {
    let Setting { is_on, dtype } = setting(device);
    dtype.filter(|_| is_on)
}

/// Turns autocast on with this type, or off.
pub fn set(device: Device, dtype: Option<DType>) {
    swap(device, Setting { is_on: dtype.is_some(), dtype: dtype.or(setting(device).dtype) });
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
