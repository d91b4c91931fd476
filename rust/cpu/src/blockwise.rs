//! Runs a float32 kernel on 16-bit arrays a block at a time, so that the float32 copies stay small and in cache.

use crate::Cpu;
use crate::gemm::Tiles;
use crate::memory::Workspace;
use crate::strided::converter;
use crate::threads::parallel_with;
use parking_lot::Mutex;
use rushlight_base::{Backend, Buffer, Buffers, DType, Dims, Layout, Primitive, Result};
use smallvec::SmallVec;

/// About how many elements of the largest array a block has.
const BLOCK: usize = 1 << 14;

type Few<T> = SmallVec<[T; 4]>;

/// Whether [`run`] serves a primitive.
pub(crate) fn serves(primitive: &Primitive<'_>) -> bool {
    use Primitive::*;
    matches!(primitive, Softmax { .. } | SoftmaxBackward { .. })
        || matches!(primitive, MaxPool(_) | MaxPoolBackward(_) | AvgPool(_) | AvgPoolBackward(_))
}

/// # Safety
/// The primitive is served, and describes the buffers, whose floats have 16 bits.
#[inline(never)]
pub(crate) unsafe fn run(primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let all = || inputs.0.iter().chain(outputs.0);
    if matches!(primitive, Primitive::Softmax { .. } | Primitive::SoftmaxBackward { .. })
        || !all().flatten().all(Buffer::is_contiguous)
    {
        // SAFETY: the caller's promise. Lines and images are independent.
        return unsafe { in_blocks(primitive, inputs, outputs, 1) };
    }
    // Pooling takes each plane as an image of its own, and a vector's worth of them at once.
    let planes = |buffer: &Buffer<'_>| {
        Layout::contiguous(&[buffer.shape[0] * buffer.shape[1], 1, buffer.shape[2], buffer.shape[3], buffer.shape[4]])
    };
    let layouts: Few<_> = all().map(|buffer| buffer.as_ref().map(planes)).collect();
    let mut buffers = Few::new();
    for (buffer, layout) in all().zip(&layouts) {
        let both = buffer.zip(layout.as_ref());
        buffers.push(both.map(|(buffer, Layout { shape, strides, .. })| Buffer { shape, strides, ..buffer }));
    }
    let (inputs, outputs) = buffers.split_at(inputs.0.len());
    // SAFETY: the caller's promise. Planes are independent.
    unsafe { in_blocks(primitive, Buffers(inputs), Buffers(outputs), Tiles::<f32>::current().lanes) }
}

/// Runs a primitive for runs of the first dimension, in multiples of `unit` indices, with float32 for 16-bit floats.
///
/// # Safety
/// The buffers have elements, lie without gaps, and share their first dimension, which is the outermost. The primitive
/// treats each of its indices alone, and describes the buffers.
unsafe fn in_blocks(primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>, unit: usize) -> Result<()> {
    let (count, all) = (outputs[0].shape[0], || inputs.0.iter().chain(outputs.0));
    let halves = || all().flatten().filter(|buffer| buffer.dtype.is_half()).map(|buffer| buffer.numel() / count);
    let largest = halves().max().unwrap_or(1);
    let step = (BLOCK / largest).max(1).next_multiple_of(unit).min(count);
    let room = |size: usize| (step * size).next_multiple_of(16);
    let failure = Mutex::new(Ok(()));
    let make = || Workspace::<f32>::new(halves().map(room).sum());
    parallel_with(count.div_ceil(step), 2, &make, &|scratch, block| {
        let (first, mut free) = (block * step, scratch.ptr());
        let taken = step.min(count - first);
        let shape = |buffer: &Buffer<'_>| [taken].into_iter().chain(buffer.shape[1..].iter().copied()).collect();
        let shapes: Few<Dims> = all().map(|buffer| buffer.as_ref().map_or_else(Dims::new, shape)).collect();
        let start =
            |buffer: &Buffer<'_>| buffer.address.wrapping_add(buffer.numel() / count * first * buffer.dtype.size());
        let mut parts = Few::new();
        for (buffer, shape) in all().zip(&shapes) {
            parts.push(buffer.map(|buffer| match buffer.dtype.is_half() {
                true => {
                    let address = free.cast();
                    free = free.wrapping_add(room(buffer.numel() / count));
                    Buffer { address, dtype: DType::F32, shape, ..buffer }
                }
                false => Buffer { address: start(&buffer), shape, ..buffer },
            }));
        }
        let (wide_inputs, wide_outputs) = parts.split_at(inputs.0.len());
        let convert = |wholes: Buffers<'_>, parts: &[Option<Buffer<'_>>], widens: bool| {
            for (whole, part) in wholes.0.iter().flatten().zip(parts.iter().flatten()) {
                // SAFETY: the part stands for that run of the whole, which is this task's alone.
                unsafe {
                    match whole.dtype.is_half() {
                        true if widens => converter(DType::F32, whole.dtype)(part.address, start(whole), part.numel()),
                        true => converter(whole.dtype, DType::F32)(start(whole), part.address, part.numel()),
                        false => (),
                    }
                }
            }
        };
        convert(inputs, wide_inputs, true);
        // SAFETY: the parts are buffers of the same description.
        match unsafe { Cpu.run(primitive, Buffers(wide_inputs), Buffers(wide_outputs)) } {
            Ok(()) => convert(outputs, wide_outputs, false),
            error => *failure.lock() = error,
        }
    })?;
    failure.into_inner()
}
