//! The four factorisations, which are the only primitives that go through the CPU.

use crate::Gpu;
use rushlight_base::{Backend, Buffer, Buffers, Primitive, Result};
use rushlight_cpu::Cpu;
use std::ptr::NonNull;

pub(crate) fn runs_on_host(primitive: &Primitive) -> bool {
    use Primitive::*;
    matches!(primitive, Qr | Cholesky | SolveTriangular { .. } | Svd)
}

/// Host memory for a contiguous buffer.
struct HostCopy(NonNull<u8>, usize);

impl Drop for HostCopy {
    fn drop(&mut self) {
        // SAFETY: it came from `allocate` with this size, and the copies to and from it have returned.
        unsafe { Cpu.release(self.0, self.1) }
    }
}

/// # Safety
/// As for `Backend::run`. These primitives take contiguous buffers.
pub(crate) unsafe fn run_on_host(gpu: &Gpu, primitive: &Primitive, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let bytes = |buffer: &Buffer| buffer.numel() * buffer.dtype.size();
    let (mut copies, mut on_host) = (Vec::new(), Vec::new());
    for buffer in inputs.0.iter().chain(outputs.0) {
        let copy =
            buffer.map(|buffer| Cpu.allocate(bytes(&buffer)).map(|at| HostCopy(at, bytes(&buffer)))).transpose()?;
        on_host.push(buffer.zip(copy.as_ref()).map(|(buffer, copy)| Buffer { address: copy.0.as_ptr(), ..buffer }));
        copies.push(copy);
    }
    let (host_inputs, host_outputs) = on_host.split_at(inputs.0.len());
    // SAFETY: each host copy has its buffer's size, shape and strides, and `copies` keeps it to the end.
    unsafe {
        for (device, host) in inputs.0.iter().flatten().zip(host_inputs.iter().flatten()) {
            gpu.copy_to_host(host.address, device.address, bytes(device), false)?;
        }
        Cpu.run(primitive, Buffers(host_inputs), Buffers(host_outputs))?;
        for (device, host) in outputs.0.iter().flatten().zip(host_outputs.iter().flatten()) {
            gpu.copy_from_host(device.address, host.address, bytes(device), false)?;
        }
    }
    Ok(())
}
