//! Streams and events.

use crate::driver::is_forked;
use crate::foreign::Status;
use crate::gpu::MOST_DEVICES;
use crate::{Gpu, gpu};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};
use rushlight_base::Result;
use std::cell::Cell;
use std::ptr::null_mut;

/// Streams are never destroyed, so that a cached block may name one. Past this many of a priority, they are shared.
const POOL_SIZE: usize = 32;

thread_local! {
    static CURRENT: [Cell<usize>; MOST_DEVICES] = const { [const { Cell::new(0) }; MOST_DEVICES] };
}

/// For normal and for high priority: the streams, and how many have been handed out.
#[derive(Default)]
pub(crate) struct StreamPool([(Vec<usize>, usize); 2]);

/// A queue of work on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    device: u16,
    handle: usize,
}

/// The handle of this thread's current stream on a device that is in use. The default stream's is 0.
#[inline]
pub fn current_stream_handle(device: u16) -> usize {
    CURRENT.with(|current| current[usize::from(device)].get())
}

impl Gpu {
    /// This thread's current stream, for the libraries' calls.
    #[inline]
    pub fn stream(&self) -> CUstream {
        current_stream_handle(self.index) as CUstream
    }

    pub fn current_stream(&self) -> Stream {
        Stream { device: self.index, handle: self.stream() as usize }
    }

    /// A stream that does not wait for the default one.
    pub fn new_stream(&self, high_priority: bool) -> Result<Stream> {
        let mut pool = self.streams.lock();
        let (streams, given) = &mut pool.0[usize::from(high_priority)];
        if streams.len() < POOL_SIZE {
            let (_entered, mut stream) = (self.enter()?, null_mut());
            let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // SAFETY: the context is current, and the driver clamps the priority to its range.
            unsafe { call!(driver::cuStreamCreateWithPriority(&mut stream, flags, -i32::from(high_priority))) }?;
            streams.push(stream as usize);
        }
        *given += 1;
        Ok(Stream { device: self.index, handle: streams[(*given - 1) % POOL_SIZE] })
    }

    /// The default stream, or one that `new_stream` gave, by its handle.
    pub fn known_stream(&self, handle: usize) -> Result<Stream> {
        let known = handle == 0 || self.streams.lock().0.iter().any(|(streams, _)| streams.contains(&handle));
        ensure!(known, Value, "{handle:#x} is not one of rushlight's streams on cuda:{}", self.index);
        Ok(Stream { device: self.index, handle })
    }

    /// Makes another library's stream wait for the work so far on the current one.
    ///
    /// # Safety
    /// `handle` is a live stream on this device, or 1 or 2 for the legacy and the per-thread default stream.
    pub unsafe fn hand_over_to(&self, handle: usize) -> Result<()> {
        Stream { device: self.index, handle }.wait_for(&self.current_stream().mark()?)
    }
}

/// Whether a query found the work done.
fn is_done(status: CUresult, function: &str) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { status.check(function).map(|()| true) }
}

impl Stream {
    pub fn device(self) -> u16 {
        self.device
    }

    pub fn handle(self) -> usize {
        self.handle
    }

    fn raw(self) -> CUstream {
        self.handle as CUstream
    }

    /// Sends this thread's work on the stream's device to it.
    pub fn make_current(self) {
        CURRENT.with(|current| current[usize::from(self.device)].set(self.handle));
    }

    /// Waits for the stream, and raises what the device's kernels reported.
    pub fn synchronize(self) -> Result<()> {
        let gpu = gpu(self.device)?;
        let _entered = gpu.enter()?;
        // SAFETY: the stream is live, and its context current.
        unsafe { call!(driver::cuStreamSynchronize(self.raw())) }?;
        gpu.faults.take(self.device)
    }

    pub fn is_done(self) -> Result<bool> {
        let _entered = gpu(self.device)?.enter()?;
        // SAFETY: the stream is live, and its context current.
        is_done(unsafe { call_for!(driver::cuStreamQuery(self.raw())) }?, "cuStreamQuery")
    }

    /// Holds later work on this stream until the event, which may be another device's, has happened.
    pub fn wait_for(self, event: &Event) -> Result<()> {
        let _entered = gpu(self.device)?.enter()?;
        // SAFETY: both are live, and the stream's context is current.
        unsafe { call!(driver::cuStreamWaitEvent(self.raw(), event.raw(), 0)) }
    }

    /// An event that happens when the work so far is done.
    pub fn mark(self) -> Result<Event> {
        let event = Event::new(self.device, false, false)?;
        event.record(self)?;
        Ok(event)
    }
}

/// A point in a stream.
pub struct Event {
    device: u16,
    handle: usize,
}

impl Event {
    /// With `blocking`, a thread that waits for it sleeps instead of spinning.
    pub fn new(device: u16, timing: bool, blocking: bool) -> Result<Event> {
        let (_entered, mut event) = (gpu(device)?.enter()?, null_mut());
        let flags = (u32::from(!timing) * CUevent_flags::CU_EVENT_DISABLE_TIMING as u32)
            | (u32::from(blocking) * CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32);
        // SAFETY: the context is current.
        unsafe { call!(driver::cuEventCreate(&mut event, flags)) }?;
        Ok(Event { device, handle: event as usize })
    }

    fn raw(&self) -> CUevent {
        self.handle as CUevent
    }

    pub fn record(&self, stream: Stream) -> Result<()> {
        let (ours, theirs) = (self.device, stream.device);
        ensure!(ours == theirs, Runtime, "an event of cuda:{ours} cannot be recorded on a stream of cuda:{theirs}");
        let _entered = gpu(ours)?.enter()?;
        // SAFETY: both are live, and belong to the current context.
        unsafe { call!(driver::cuEventRecord(self.raw(), stream.raw())) }
    }

    pub fn is_done(&self) -> Result<bool> {
        let _entered = gpu(self.device)?.enter()?;
        // SAFETY: the event is live.
        is_done(unsafe { call_for!(driver::cuEventQuery(self.raw())) }?, "cuEventQuery")
    }

    /// Waits, and leaves any fault for the user's next synchronisation.
    pub(crate) fn wait(&self) -> Result<()> {
        let _entered = gpu(self.device)?.enter()?;
        // SAFETY: the event is live.
        unsafe { call!(driver::cuEventSynchronize(self.raw())) }
    }

    /// Waits for the event, and raises what the device's kernels reported.
    pub fn synchronize(&self) -> Result<()> {
        self.wait()?;
        gpu(self.device)?.faults.take(self.device)
    }

    pub fn milliseconds_until(&self, end: &Event) -> Result<f32> {
        ensure!(self.device == end.device, Runtime, "the events are on cuda:{} and cuda:{}", self.device, end.device);
        ensure!(self.is_done()? && end.is_done()?, Runtime, "both events must have happened: synchronize first");
        let (_entered, mut elapsed) = (gpu(self.device)?.enter()?, 0.0);
        // SAFETY: both are live. The driver refuses events that were made without timing.
        unsafe { call!(driver::cuEventElapsedTime_v2(&mut elapsed, self.raw(), end.raw())) }?;
        Ok(elapsed)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if !is_forked()
            && let Ok(_entered) = gpu(self.device).and_then(Gpu::enter)
        {
            // SAFETY: the event is live, and the driver keeps it for any stream that still waits for it.
            let _ = unsafe { call!(driver::cuEventDestroy_v2(self.raw())) };
        }
    }
}
