//! Copies from one device to another.

use super::copy::MemoryFormat;
use crate::{Result, Tensor};
use rushlight_base::{Layout, Primitive};

/// Overwrites `target` with `source`, which broadcasts to it and may be on another device. Recording is off.
#[inline]
pub(super) fn copy_elements(source: &Tensor, target: &Tensor, non_blocking: bool) -> Result<()> {
    if source.device() == target.device() {
        launch!(Primitive::Copy, [source.spread(target.shape())] => [target])
    } else {
        copy_across(source, target, non_blocking)
    }
}

fn copy_across(source: &Tensor, target: &Tensor, non_blocking: bool) -> Result<()> {
    source.require_values_for_copy(target.device())?;
    if target.numel() == 0 || !target.device().holds_values() {
        return Ok(());
    }
    if source.is_number() {
        return launch!(Primitive::Fill(source.item()?), [] => [target]);
    }
    let same_order = || (0..target.dim()).all(|d| target.shape()[d] == 1 || source.strides()[d] == target.strides()[d]);
    let dense = target.layout().is_dense();
    if dense && (source.dtype(), source.shape()) == (target.dtype(), target.shape()) && same_order() {
        return crate::gpu::copy_bytes(source, target, non_blocking);
    }
    // Only a run of bytes can cross. Converting and reordering are left to a GPU, which is the faster side.
    let twin_on = |tensor: &Tensor, device| {
        Tensor::allocate(Layout { offset: 0, ..tensor.layout().clone() }, tensor.dtype(), device)
    };
    if dense && !source.device().is_host() {
        let staged = twin_on(target, source.device())?;
        copy_elements(source, &staged, false)?;
        return crate::gpu::copy_bytes(&staged, target, non_blocking);
    }
    let packed = if source.layout().is_dense() { source.clone() } else { source.duplicate(MemoryFormat::Preserve)? };
    let staged = twin_on(&packed, target.device())?;
    crate::gpu::copy_bytes(&packed, &staged, non_blocking)?;
    copy_elements(&staged, target, false)
}
