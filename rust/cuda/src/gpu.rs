//! One device, with its context, as a back end.

use crate::allocator::Allocator;
use crate::blas::Handles;
use crate::blas_lt;
use crate::driver::{Properties, device_count, is_forked, properties, refuse_if_forked};
use crate::faults::Faults;
use crate::stream::StreamPool;
use cudarc::driver::sys::CUcontext;
use parking_lot::Mutex;
use rushlight_base::{Backend, Buffers, DType, MemoryStats, Primitive, Result};
use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

pub(crate) const MOST_DEVICES: usize = 64;

static GPUS: [OnceLock<&'static Gpu>; MOST_DEVICES] = [const { OnceLock::new() }; MOST_DEVICES];

thread_local! {
    static CURRENT_DEVICE: Cell<u16> = const { Cell::new(0) };
}

/// The device that "cuda" means on this thread.
pub fn current_device() -> u16 {
    CURRENT_DEVICE.get()
}

pub fn set_current_device(index: u16) -> Result<()> {
    if GPUS.get(usize::from(index)).and_then(OnceLock::get).is_none() {
        properties(index.into())?;
    }
    CURRENT_DEVICE.set(index);
    Ok(())
}

/// The device with this index, which is started on first use and lives as long as the process.
#[inline]
pub fn gpu(index: u16) -> Result<&'static Gpu> {
    refuse_if_forked()?;
    match GPUS.get(usize::from(index)).and_then(OnceLock::get) {
        Some(gpu) => Ok(gpu),
        None => start(index),
    }
}

/// The devices that have been used.
pub fn started_gpus() -> impl Iterator<Item = &'static Gpu> {
    GPUS.iter().filter_map(|gpu| gpu.get().copied()).filter(|_| !is_forked())
}

#[cold]
fn start(index: u16) -> Result<&'static Gpu> {
    static STARTING: Mutex<()> = Mutex::new(());
    let properties = properties(index.into())?;
    let slot =
        GPUS.get(usize::from(index)).ok_or_else(|| error!(Runtime, "at most {MOST_DEVICES} GPUs can be used"))?;
    let _alone = STARTING.lock();
    if let Some(gpu) = slot.get() {
        return Ok(gpu);
    }
    let mut context = Context(null_mut());
    // SAFETY: the handle is a device's. The primary context is the one that other libraries in the process share.
    unsafe { call!(driver::cuDevicePrimaryCtxRetain(&mut context.0, properties.handle)) }?;
    let _entered = context.enter()?;
    let gpu = Gpu {
        index,
        devices: device_count()?.min(MOST_DEVICES),
        properties,
        context,
        faults: Faults::allocate()?,
        allocator: Mutex::default(),
        streams: Mutex::default(),
        blas: Handles::default(),
        blas_lt: blas_lt::Handle::default(),
    };
    Ok(slot.get_or_init(|| Box::leak(Box::new(gpu))))
}

#[derive(Clone, Copy)]
pub(crate) struct Context(pub CUcontext);

// SAFETY: the driver lets any number of threads use a context.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

/// While it lives, a device's context is current on this thread.
pub struct Entered {
    /// To be restored, since other libraries take their current device from it.
    previous: CUcontext,
}

impl Context {
    #[inline]
    fn enter(self) -> Result<Entered> {
        refuse_if_forked()?;
        let mut previous = null_mut();
        // SAFETY: our contexts are never released.
        unsafe {
            call!(driver::cuCtxGetCurrent(&mut previous))?;
            if previous == self.0 {
                return Ok(Entered { previous: null_mut() });
            }
            call!(driver::cuCtxSetCurrent(self.0))?;
        }
        Ok(Entered { previous })
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if !self.previous.is_null() {
            // SAFETY: it was current on this thread a moment ago.
            let _ = unsafe { call!(driver::cuCtxSetCurrent(self.previous)) };
        }
    }
}

/// One GPU. Work goes to the calling thread's current stream on it.
pub struct Gpu {
    pub(crate) index: u16,
    /// How many there are in all.
    pub(crate) devices: usize,
    pub(crate) properties: Properties,
    pub(crate) context: Context,
    pub(crate) faults: Faults,
    pub(crate) allocator: Mutex<Allocator>,
    pub(crate) streams: Mutex<StreamPool>,
    pub(crate) blas: Handles,
    pub(crate) blas_lt: blas_lt::Handle,
}

impl Gpu {
    pub fn index(&self) -> u16 {
        self.index
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    pub fn capability(&self) -> (u32, u32) {
        self.properties.capability
    }

    /// Makes this device's context current. Kernel families need not: `run` has done it.
    #[inline]
    pub fn enter(&self) -> Result<Entered> {
        self.context.enter()
    }

    /// Waits for all streams.
    pub fn drain(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: it has no requirement but a current context.
        unsafe { call!(driver::cuCtxSynchronize()) }
    }

    /// Waits for all streams, and raises what their kernels reported.
    pub fn synchronize(&self) -> Result<()> {
        self.drain()?;
        self.faults.take(self.index)
    }

    /// The device's free and total bytes, as the driver sees them.
    pub fn memory_info(&self) -> Result<(usize, usize)> {
        let (_entered, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: it only stores two integers.
        unsafe { call!(driver::cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok((free, total))
    }
}

impl Backend for Gpu {
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.allocator.lock().allocate(self, bytes)
    }

    unsafe fn release(&self, address: NonNull<u8>, bytes: usize) {
        self.allocator.lock().release(self, address, bytes)
    }

    fn memory_stats(&self) -> MemoryStats {
        self.allocator.lock().stats()
    }

    fn reset_peak(&self) {
        self.allocator.lock().reset_peak()
    }

    fn empty_cache(&self) {
        self.allocator.lock().empty_cache(self);
        crate::pinned::empty_cache(self);
    }

    fn set_limit(&self, bytes: Option<usize>) {
        self.allocator.lock().limit = bytes;
    }

    fn takes_half(&self, _: &Primitive<'_>, _: DType) -> bool {
        true
    }

    unsafe fn run(&self, primitive: &Primitive<'_>, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe { crate::run::run(self, primitive, inputs, outputs) }
    }
}
