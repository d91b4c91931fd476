//! All that this crate asks of the CUDA back end, which is there only with the `cuda` feature.

#[cfg(not(feature = "cuda"))]
pub(crate) use absent::*;
#[cfg(feature = "cuda")]
pub(crate) use present::*;

#[cfg(not(feature = "cuda"))]
mod absent {
    use crate::{Result, Tensor};
    use rushlight_base::{Backend, Primitive};

    pub fn launcher(_: &Primitive) -> Option<(&'static str, Vec<(&'static str, &'static str)>)> {
        None
    }

    pub fn backend(index: u16) -> Result<&'static dyn Backend> {
        bail!(Runtime, "device cuda:{index} is not available: the rushlight crate was built without its `cuda` feature")
    }

    pub fn copy_bytes(_: &Tensor, _: &Tensor, _: bool) -> Result<()> {
        backend(0).map(drop)
    }

    pub fn forbid(index: u16, _: &Tensor, _: &str) -> Result<()> {
        backend(index).map(drop)
    }

    pub fn live_bytes_when_idle() -> usize {
        0
    }

    pub fn as_layer<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    pub fn current_stream_handle(_: u16) -> usize {
        0
    }

    #[derive(Default)]
    pub struct Relay {}

    pub fn take_turn<'a>(_: &mut Relay, _: u16, _: usize, _: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        Ok(())
    }
}

#[cfg(feature = "cuda")]
mod present {
    use crate::autograd::Call;
    use crate::ops::copy::MemoryFormat;
    use crate::storage::Storage;
    use crate::{Device, Result, Tensor};
    use rushlight_base::{Backend, Primitive};
    pub use rushlight_cuda::settings::as_layer;
    use rushlight_cuda::{Pinned, current_device, gpu};
    pub use rushlight_cuda::{Relay, current_stream_handle};

    /// Passes the relay to a stream that is about to use `tensors`, which may have been made on others.
    pub fn take_turn<'a>(
        relay: &mut Relay,
        index: u16,
        stream: usize,
        tensors: impl Iterator<Item = &'a Tensor>,
    ) -> Result<()> {
        relay.pass_to(index, stream)?;
        if relay.has_moved() {
            let gpu = gpu(index)?;
            // Another thread may allocate on their own streams while this one still reads them.
            tensors.flat_map(Tensor::location).for_each(|address| gpu.record_stream(address, gpu.current_stream()));
        }
        Ok(())
    }

    #[inline]
    pub fn backend(index: u16) -> Result<&'static dyn Backend> {
        Ok(gpu(index)?)
    }

    /// The path of the function that runs a primitive, with the file and name of each of its kernels.
    pub fn launcher(primitive: &Primitive) -> Option<(&'static str, Vec<(&'static str, &'static str)>)> {
        let (path, kernels) = rushlight_cuda::launcher(primitive);
        Some((path, kernels.iter().map(|kernel| (kernel.source.name, kernel.name)).collect()))
    }

    /// Waits for the GPUs in use, and sums their live bytes. An error is left for the next operation to raise.
    pub fn live_bytes_when_idle() -> usize {
        rushlight_cuda::started_gpus().inspect(|gpu| _ = gpu.drain()).map(|gpu| gpu.memory_stats().live_bytes).sum()
    }

    /// Makes `message` the error of a later synchronisation, if the one bool in `flag`, on this GPU, is true.
    pub fn forbid(index: u16, flag: &Tensor, message: &str) -> Result<()> {
        // SAFETY: the tensor has a byte there, which is not reused before the kernel has run.
        unsafe { gpu(index)?.forbid(flag.address()? as u64, message) }
    }

    /// Copies between dense tensors on two devices, which agree in dtype, shape and strides.
    pub fn copy_bytes(source: &Tensor, target: &Tensor, non_blocking: bool) -> Result<()> {
        let (from, to, bytes) = (source.address()?, target.address()?, target.numel() * target.dtype().size());
        // SAFETY: each tensor is that many bytes on its device. A copy that outlasts the call uses only pinned blocks
        // and device blocks, which are not reused before it is done.
        unsafe {
            match (source.device(), target.device()) {
                (Device::Cuda(a), Device::Cuda(b)) => gpu(b)?.copy_from_device(to, gpu(a)?, from, bytes),
                (Device::Cuda(index), Device::Cpu) => gpu(index)?.copy_to_host(to, from, bytes, non_blocking),
                (Device::Cpu, Device::Cuda(index)) => gpu(index)?.copy_from_host(to, from, bytes, non_blocking),
                (from, to) => bail!(NotImplemented, "bytes cannot be copied from {from} to {to}"),
            }
        }
    }

    impl Tensor {
        #[doc(hidden)]
        pub fn is_pinned(&self) -> bool {
            self.device() == Device::Cpu && rushlight_cuda::is_pinned(self.data.storage().extent().0)
        }

        /// The tensor itself if its memory is page-locked, else a copy in such memory.
        #[doc(hidden)]
        pub fn pin_memory(&self) -> Result<Tensor> {
            ensure!(
                self.device() == Device::Cpu,
                Runtime,
                "only a CPU tensor can be pinned, not one on {}",
                self.device()
            );
            self.strided_storage()?;
            if self.is_pinned() {
                return Ok(self.clone());
            }
            let (call, layout) = (Call::begin(&[self]), MemoryFormat::Preserve.layout_for(self)?);
            let bytes = self.numel().saturating_mul(self.dtype().size());
            let block = Pinned::allocate(gpu(current_device())?, bytes)?;
            // SAFETY: the block is that much host memory, for as long as it lives.
            let storage = unsafe { Storage::foreign(block.address(), bytes, true, Box::new(block)) };
            let pinned = Tensor::from_storage(storage, layout, self.dtype(), Device::Cpu);
            launch!(Primitive::Copy, [self] => [&pinned])?;
            call.finish("PinMemoryBackward0", pinned, |b| grads![b; b.grad_at(0)])
        }
    }
}
