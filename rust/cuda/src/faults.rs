//! Bad data that a kernel met, such as an index out of range. It is raised at the next synchronisation.
//!
//! The kernel writes a record in mapped host memory, since a trap would spoil the context.

use crate::Gpu;
use crate::families::forbid::{FORBIDDEN, message};
use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};
use parking_lot::Mutex;
use rushlight_base::Result;

/// `Faults` in `common.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Record {
    claimed: u32,
    kind: u32,
    value: i64,
    size: i64,
    dim: i64,
}

/// A record in host memory that the device can write, so that looking at it costs no copy.
pub(crate) struct Faults {
    on_host: Mutex<usize>,
    on_device: u64,
}

impl Faults {
    pub fn allocate() -> Result<Faults> {
        let (mut on_host, mut on_device) = (std::ptr::null_mut(), 0);
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the new memory is page-aligned, has room for a record, and is never freed.
        unsafe {
            call!(driver::cuMemHostAlloc(&mut on_host, size_of::<Record>(), flags))?;
            on_host.cast::<Record>().write(Record::default());
            call!(driver::cuMemHostGetDevicePointer_v2(&mut on_device, on_host, 0))?;
        }
        Ok(Faults { on_host: Mutex::new(on_host as usize), on_device })
    }

    /// Answers the first fault since the last call, and forgets it.
    pub fn take(&self, device: u16) -> Result<()> {
        let on_host = self.on_host.lock();
        let record = *on_host as *mut Record;
        // SAFETY: the record is always valid. A kernel on another stream may be writing it, but sets `kind` last, and
        // none writes again until `claimed` is cleared.
        let Record { kind, value, size, dim, .. } = unsafe {
            if (&raw const (*record).kind).read_volatile() == 0 {
                return Ok(());
            }
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            let found = record.read_volatile();
            (&raw mut (*record).kind).write_volatile(0);
            (&raw mut (*record).claimed).write_volatile(0);
            found
        };
        let origin = format!("in an earlier operation on cuda:{device}; CUDA_LAUNCH_BLOCKING=1 makes that one raise");
        let number = f64::from_bits(value as u64);
        Err(match kind {
            1 => error!(Index, "index {value} is out of bounds for dimension {dim} with size {size} ({origin})"),
            2 => error!(Index, "target {value} is out of bounds for {size} classes ({origin})"),
            3 => error!(Runtime, "ZeroDivisionError: an integer was divided by zero ({origin})"),
            4 => error!(Runtime, "a chance must lie in [0, 1], but one is {number:?} ({origin})"),
            5 => error!(Runtime, "a Poisson rate must not be negative or NaN, but one is {number} ({origin})"),
            6 => error!(
                Runtime,
                "the mask changed while it was read: it had {size} true elements, then {value} ({origin})"
            ),
            FORBIDDEN => error!(Runtime, "{} ({origin})", message(value)),
            _ => error!(Runtime, "a kernel reported fault {kind} ({origin})"),
        })
    }
}

impl Gpu {
    /// The argument for a kernel's `Faults*`.
    pub fn faults(&self) -> u64 {
        self.faults.on_device
    }
}
