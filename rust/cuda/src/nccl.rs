//! Collectives between GPUs. Each is queued on the calling thread's current stream.

use crate::deadlines::Deadlines;
use crate::driver::is_forked;
use crate::foreign::{Status, string};
use crate::{Gpu, gpu};
use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};
use parking_lot::Mutex;
use rushlight_base::{DType, Result};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

/// What the ranks of a new communicator must all be given.
pub type UniqueId = [u8; 128];

/// Contiguous elements in a device's memory.
#[derive(Clone, Copy)]
pub struct Span {
    pub device: u16,
    pub address: usize,
    pub count: usize,
    pub dtype: DType,
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Sum,
    Average,
    Product,
    Min,
    Max,
}

/// One call of all ranks. Those that only move data count bytes, and so take every dtype.
pub enum Collective<'a> {
    AllReduce(Span, Reduction),
    /// Only the root's elements change.
    Reduce(Span, Reduction, usize),
    ReduceScatter {
        output: Span,
        input: Span,
        reduction: Reduction,
    },
    Broadcast(Span, usize),
    AllGather {
        output: Span,
        input: Span,
    },
    /// Each span with its peer.
    Exchange {
        sends: &'a [(usize, Span)],
        receives: &'a [(usize, Span)],
    },
}

impl Span {
    fn pointer(self) -> *mut c_void {
        self.address as *mut c_void
    }

    fn bytes(self) -> usize {
        self.count * self.dtype.size()
    }

    fn arithmetic(self, reduction: Reduction) -> Result<(ncclDataType_t, ncclRedOp_t)> {
        let dtype = match self.dtype {
            DType::Bool | DType::U8 => ncclDataType_t::ncclUint8,
            DType::I8 => ncclDataType_t::ncclInt8,
            DType::I32 => ncclDataType_t::ncclInt32,
            DType::I64 => ncclDataType_t::ncclInt64,
            DType::F16 => ncclDataType_t::ncclFloat16,
            DType::BF16 => ncclDataType_t::ncclBfloat16,
            DType::F32 => ncclDataType_t::ncclFloat32,
            DType::F64 => ncclDataType_t::ncclFloat64,
            other => bail!(Runtime, "NCCL has no arithmetic in {other}"),
        };
        let op = match reduction {
            // A bool must stay 0 or 1.
            Reduction::Sum if self.dtype == DType::Bool => ncclRedOp_t::ncclMax,
            Reduction::Sum => ncclRedOp_t::ncclSum,
            Reduction::Average => ncclRedOp_t::ncclAvg,
            Reduction::Product => ncclRedOp_t::ncclProd,
            Reduction::Min => ncclRedOp_t::ncclMin,
            Reduction::Max => ncclRedOp_t::ncclMax,
        };
        Ok((dtype, op))
    }
}

/// NCCL's statuses say little, and it keeps the particulars of the last error apart.
fn explained(outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| {
        // SAFETY: the text belongs to the process, so NCCL does not read the communicator.
        let detail = unsafe { call_for!(nccl::ncclGetLastError(null_mut())).map(|text| string(text)) };
        error!(Runtime, "{error}. {}", detail.unwrap_or_default().trim())
    })
}

/// Also starts to listen for the ranks, so only one of them calls it.
pub fn unique_id() -> Result<UniqueId> {
    let mut id = ncclUniqueId { internal: [0; 128] };
    // SAFETY: it only fills the identifier.
    explained(unsafe { call!(nccl::ncclGetUniqueId(&mut id)) })?;
    Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
}

/// Dropping it frees nothing, because that may wait for other ranks: see `close`.
pub struct Communicator {
    gpu: &'static Gpu,
    size: usize,
    /// NCCL lets one thread at a time use a communicator. `None` once it is closed.
    handle: Mutex<Option<usize>>,
    deadlines: Deadlines,
}

impl Communicator {
    /// Waits for all ranks.
    pub fn join(device: u16, id: UniqueId, rank: u16, size: u16) -> Result<Communicator> {
        ensure!(rank < size, Value, "there is no rank {rank} among {size}");
        let (gpu, deadlines, mut handle) = (gpu(device)?, Deadlines::start()?, null_mut());
        let id = ncclUniqueId { internal: id.map(|byte| c_char::from_ne_bytes([byte])) };
        let _entered = gpu.enter()?;
        // SAFETY: NCCL takes the device from the current context.
        explained(unsafe { call!(nccl::ncclCommInitRank(&mut handle, size.into(), id, rank.into())) })?;
        Ok(Communicator { gpu, size: size.into(), handle: Mutex::new(Some(handle as usize)), deadlines })
    }

    fn peer(&self, rank: usize) -> Result<c_int> {
        ensure!(rank < self.size, Value, "there is no rank {rank} among {}", self.size);
        Ok(rank as c_int)
    }

    fn check(&self, collective: &Collective<'_>) -> Result<()> {
        let is_here = |span: &Span| span.device == self.gpu.index();
        let fits = match collective {
            Collective::AllReduce(span, _) | Collective::Reduce(span, ..) | Collective::Broadcast(span, _) => {
                is_here(span)
            }
            Collective::ReduceScatter { output: part, input: whole, .. }
            | Collective::AllGather { output: whole, input: part } => {
                is_here(part) && is_here(whole) && part.dtype == whole.dtype && part.count * self.size == whole.count
            }
            Collective::Exchange { sends, receives } => {
                sends.iter().chain(*receives).all(|(peer, span)| *peer < self.size && is_here(span))
            }
        };
        ensure!(fits, Value, "the tensors do not fit a collective of {} ranks on cuda:{}", self.size, self.gpu.index());
        Ok(())
    }

    /// # Safety
    /// The spans stay allocated until the current stream has passed the collective. An input and an output lie apart,
    /// or the smaller is this rank's own part of the larger.
    pub unsafe fn run(&self, collective: &Collective<'_>) -> Result<()> {
        self.check(collective)?;
        let handle = self.handle.lock();
        let Some(handle) = *handle else { bail!(Runtime, "the NCCL communicator has been closed") };
        let _entered = self.gpu.enter()?;
        // SAFETY: the communicator is live and locked, the spans fit it, and the caller vouches for their memory.
        explained(unsafe { self.enqueue(collective, handle as ncclComm_t, self.gpu.stream()) })
    }

    /// # Safety
    /// As for `run`, after its checks.
    unsafe fn enqueue(&self, collective: &Collective<'_>, comm: ncclComm_t, stream: CUstream) -> Result<()> {
        const BYTE: ncclDataType_t = ncclDataType_t::ncclUint8;
        let stream = stream.cast();
        // SAFETY: the caller's promise.
        unsafe {
            match *collective {
                Collective::AllReduce(span, reduction) => {
                    let ((dtype, op), at) = (span.arithmetic(reduction)?, span.pointer());
                    call!(nccl::ncclAllReduce(at.cast_const(), at, span.count, dtype, op, comm, stream))
                }
                Collective::Reduce(span, reduction, root) => {
                    let ((dtype, op), at, root) = (span.arithmetic(reduction)?, span.pointer(), self.peer(root)?);
                    call!(nccl::ncclReduce(at.cast_const(), at, span.count, dtype, op, root, comm, stream))
                }
                Collective::ReduceScatter { output, input, reduction } => {
                    let ((dtype, op), from) = (output.arithmetic(reduction)?, input.pointer().cast_const());
                    call!(nccl::ncclReduceScatter(from, output.pointer(), output.count, dtype, op, comm, stream))
                }
                Collective::Broadcast(span, root) => {
                    let (at, root) = (span.pointer(), self.peer(root)?);
                    call!(nccl::ncclBroadcast(at.cast_const(), at, span.bytes(), BYTE, root, comm, stream))
                }
                Collective::AllGather { output, input } => {
                    let from = input.pointer().cast_const();
                    call!(nccl::ncclAllGather(from, output.pointer(), input.bytes(), BYTE, comm, stream))
                }
                Collective::Exchange { sends, receives } => {
                    // In a group, no send waits for its receive to be queued.
                    call!(nccl::ncclGroupStart())?;
                    let sent = sends.iter().try_for_each(|&(peer, span)| {
                        let from = span.pointer().cast_const();
                        call!(nccl::ncclSend(from, span.bytes(), BYTE, peer as c_int, comm, stream))
                    });
                    let received = receives.iter().try_for_each(|&(peer, span)| {
                        call!(nccl::ncclRecv(span.pointer(), span.bytes(), BYTE, peer as c_int, comm, stream))
                    });
                    let ended = call!(nccl::ncclGroupEnd());
                    sent.and(received).and(ended)
                }
            }
        }
    }

    /// Prints `last_words` and ends the process, unless the work so far on the current stream is done in `seconds`.
    pub fn set_deadline(&self, seconds: f64, last_words: String) -> Result<()> {
        self.deadlines.add(self.gpu.current_stream(), seconds, last_words)
    }

    /// Raises what went wrong after a collective was queued, such as a lost connection. It never waits.
    pub fn check_health(&self) -> Result<()> {
        let lock = self.handle.try_lock();
        let Some(handle) = lock.as_deref().copied().flatten() else { return Ok(()) };
        let mut status = ncclResult_t::ncclSuccess;
        // SAFETY: the communicator is live and locked.
        unsafe { call!(nccl::ncclCommGetAsyncError(handle as ncclComm_t, &mut status)) }?;
        explained(status.check("a collective"))
    }

    /// With `abort`, what is queued is given up, and nothing is waited for: not even another thread's call.
    pub fn close(&self, abort: bool) -> Result<()> {
        if is_forked() {
            return Ok(());
        }
        self.deadlines.clear();
        let lock = if abort { self.handle.try_lock() } else { Some(self.handle.lock()) };
        let Some(handle) = lock.and_then(|mut handle| handle.take()) else { return Ok(()) };
        let (_entered, handle) = (self.gpu.enter()?, handle as ncclComm_t);
        // SAFETY: the communicator is live, and nobody else has it any more.
        unsafe { if abort { call!(nccl::ncclCommAbort(handle)) } else { call!(nccl::ncclCommDestroy(handle)) } }
    }
}
