//! Running chosen operations in a 16-bit type, and others in float32.

use super::{Operation, Value, flags};
use crate::{DType, Device, Result, Tensor};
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
    /// One for each kind of device.
    static SETTINGS: [Cell<Setting>; Device::KINDS.len()] = const { [const { Cell::new(Setting { is_on: false, dtype: None }) }; Device::KINDS.len()] };
}

fn with_setting<T>(device: Device, access: impl FnOnce(&Cell<Setting>) -> T) -> T {
    SETTINGS.with(|settings| access(&settings[device.kind()]))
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

/// Whether autocast is on in this thread, for any kind of device.
#[inline]
pub fn is_on() -> bool {
    SETTINGS.with(|settings| settings.iter().any(|setting| setting.get().is_on))
}

/// Turns autocast off in this thread until the result is dropped.
pub fn suspend() -> impl Drop {
    struct Resume<const KINDS: usize>([Setting; KINDS]);

    impl<const KINDS: usize> Drop for Resume<KINDS> {
        fn drop(&mut self) {
            SETTINGS.with(|settings| settings.iter().zip(self.0).for_each(|(own, before)| own.set(before)));
        }
    }

    Resume(SETTINGS.with(|settings| settings.each_ref().map(|own| own.replace(Setting { is_on: false, ..own.get() }))))
}

/// The dtype to which an operation that casts brings this argument. float64 stays, since it was asked for on purpose.
#[inline]
pub fn target(operation: &Operation, tensor: &Tensor) -> Option<DType> {
    let low = get(tensor.device()).filter(|_| tensor.dtype().is_float() && tensor.dtype() != DType::F64)?;
    Some(if operation.has(flags::CAST_DOWN) { low } else { DType::F32 })
}

pub(super) fn apply(operation: &Operation, arguments: &mut [Value]) -> Result<()> {
    for argument in arguments {
        if let Value::Tensor(tensor) = argument
            && let Some(dtype) = target(operation, tensor)
        {
            *tensor = tensor.to_dtype(dtype)?;
        }
    }
    Ok(())
}
