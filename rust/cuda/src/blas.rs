//! cuBLAS handles. Each stream has its own, and so its own workspace, without which results need not repeat.

use crate::Gpu;
use cudarc::cublas::sys::{cublasHandle_t, cublasMath_t};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use rushlight_base::{Backend, Result};
use std::cell::RefCell;

/// Pairs of a stream and its handle.
type Table = RefCell<Vec<(usize, usize)>>;

#[derive(Default)]
pub(crate) struct Handles(ReentrantMutex<Table>);

/// A handle on the current stream. Other threads wait while it is held, since one GEMM may be several kernels
/// that share the workspace.
pub struct Blas<'a> {
    pub handle: cublasHandle_t,
    _alone: ReentrantMutexGuard<'a, Table>,
}

impl Gpu {
    pub fn blas(&self) -> Result<Blas<'_>> {
        let (table, stream) = (self.blas.0.lock(), self.stream());
        let known = table.borrow().iter().find(|(other, _)| *other == stream as usize).map(|(_, handle)| *handle);
        let mut handle = known.unwrap_or(0) as cublasHandle_t;
        if known.is_none() {
            let _entered = self.enter()?;
            // SAFETY: the context is current, and neither the handle nor the stream is ever destroyed.
            unsafe {
                let mut create = || call!(cublas::cublasCreate_v2(&mut handle));
                create().or_else(|_| {
                    // cuBLAS takes its memory from the driver, not from our cache. A lack of it can also show as
                    // CUBLAS_STATUS_NOT_INITIALIZED.
                    self.empty_cache();
                    create()
                })?;
                call!(cublas::cublasSetStream_v2(handle, stream.cast()))?;
                // Otherwise a long sum of 16-bit products may be split, and its parts rounded to 16 bits.
                let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
                call!(cublas::cublasSetMathMode(handle, mode))?;
            }
            table.borrow_mut().push((stream as usize, handle as usize));
        }
        Ok(Blas { handle, _alone: table })
    }
}
