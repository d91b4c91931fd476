//! A GEMM that adds a bias to each row as it writes its result, on cuBLASLt.

use crate::foreign::Status;
use crate::{Gpu, warn};
use cudarc::cublaslt::sys::{self, cublasComputeType_t, cublasLtHandle_t, cublasStatus_t, cudaDataType_t};
use parking_lot::Mutex;
use rushlight_base::{DType, ErrorKind, Result};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What every array's address must be a multiple of. Methods are chosen for no more, so they never depend on an address.
pub(crate) const ALIGNMENT: usize = 16;
const MOST_WORKSPACE: u64 = 32 << 20;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A device's handle, once it is made. Any thread may use it, on any stream.
#[derive(Default)]
pub(crate) struct Handle(Mutex<usize>);

/// A matrix by columns.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub address: *mut u8,
    /// As it is used, which is after any transposition.
    pub shape: [i32; 2],
    pub is_transposed: bool,
    pub pitch: i32,
}

/// `c = a @ b + bias`, with a number of the bias for each row. All are float32, or all have one 16-bit type.
pub(crate) struct BiasedGemm {
    pub operands: [Operand; 3],
    pub bias: *mut u8,
    pub dtype: DType,
    pub tf32: bool,
}

/// Sets an attribute to a value of the type that `cublasLt.h` gives it.
macro_rules! set {
    ($function:ident, $descriptor:expr, $attribute:expr, $value:expr) => {{
        let value = $value;
        call!(cublaslt::$function($descriptor, $attribute, (&raw const value).cast(), size_of_val(&value)))
    }};
}

struct Descriptors {
    product: sys::cublasLtMatmulDesc_t,
    layouts: [sys::cublasLtMatrixLayout_t; 3],
    preference: sys::cublasLtMatmulPreference_t,
}

impl Descriptors {
    fn new(gemm: &BiasedGemm) -> Result<Descriptors> {
        use sys::{cublasLtMatmulDescAttributes_t::*, cublasLtMatmulPreferenceAttributes_t::*};
        let data = match gemm.dtype {
            DType::F16 => cudaDataType_t::CUDA_R_16F,
            DType::BF16 => cudaDataType_t::CUDA_R_16BF,
            _ => cudaDataType_t::CUDA_R_32F,
        };
        let compute = match gemm.tf32 {
            true => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            false => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        let mut made = Descriptors { product: null_mut(), layouts: [null_mut(); 3], preference: null_mut() };
        // SAFETY: each descriptor is live when it is set, and cuBLASLt copies the values.
        unsafe {
            call!(cublaslt::cublasLtMatmulDescCreate(&mut made.product, compute, cudaDataType_t::CUDA_R_32F))?;
            for (attribute, value) in [
                (CUBLASLT_MATMUL_DESC_TRANSA, u32::from(gemm.operands[0].is_transposed)),
                (CUBLASLT_MATMUL_DESC_TRANSB, u32::from(gemm.operands[1].is_transposed)),
                (CUBLASLT_MATMUL_DESC_EPILOGUE, sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32),
            ] {
                set!(cublasLtMatmulDescSetAttribute, made.product, attribute, value)?;
            }
            set!(cublasLtMatmulDescSetAttribute, made.product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias)?;
            for (layout, Operand { shape: [rows, columns], is_transposed, pitch, .. }) in
                made.layouts.iter_mut().zip(gemm.operands)
            {
                let [rows, columns] = if is_transposed { [columns, rows] } else { [rows, columns] }.map(|n| n as u64);
                call!(cublaslt::cublasLtMatrixLayoutCreate(layout, data, rows, columns, pitch.into()))?;
            }
            call!(cublaslt::cublasLtMatmulPreferenceCreate(&mut made.preference))?;
            let (wanted, workspace) = (made.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
            set!(cublasLtMatmulPreferenceSetAttribute, wanted, workspace, MOST_WORKSPACE)?;
            // The other schemes round the parts of a split sum to the result's type.
            let in_float32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
            for (attribute, value) in [
                (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_float32 as u32),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, ALIGNMENT as u32),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, ALIGNMENT as u32),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, ALIGNMENT as u32),
                (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, ALIGNMENT as u32),
            ] {
                set!(cublasLtMatmulPreferenceSetAttribute, wanted, attribute, value)?;
            }
        }
        Ok(made)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: those that are not null are live, and are not used again.
        unsafe {
            if !self.product.is_null() {
                let _ = call!(cublaslt::cublasLtMatmulDescDestroy(self.product));
            }
            for layout in self.layouts.into_iter().filter(|layout| !layout.is_null()) {
                let _ = call!(cublaslt::cublasLtMatrixLayoutDestroy(layout));
            }
            if !self.preference.is_null() {
                let _ = call!(cublaslt::cublasLtMatmulPreferenceDestroy(self.preference));
            }
        }
    }
}

fn is_supported(status: cublasStatus_t, function: &str) -> Result<bool> {
    if status == cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED {
        Ok(false)
    } else {
        status.check(function).map(|()| true)
    }
}

impl BiasedGemm {
    /// Answers whether it ran. If not, the caller adds the bias in another way.
    ///
    /// # Safety
    /// The arrays lie in the device's memory at `ALIGNMENT`, `c` overlaps nothing, and the device's context is current.
    pub unsafe fn run(&self, gpu: &Gpu) -> bool {
        // SAFETY: the caller's promise.
        !HAS_FAILED.load(Relaxed)
            && unsafe { self.attempt(gpu) }.unwrap_or_else(|error| {
                if error.kind() != ErrorKind::OutOfMemory && !HAS_FAILED.swap(true, Relaxed) {
                    warn(&format!("cuBLASLt has been switched off, and biases are added by a copy: {error}"));
                }
                false
            })
    }

    #[rustfmt::skip]
    unsafe fn attempt(&self, gpu: &Gpu) -> Result<bool> {
        let (handle, made) = (gpu.blas_lt.get()?, Descriptors::new(self)?);
        let ([a, b, c], [a_layout, b_layout, c_layout]) = (self.operands.map(|own| own.address.cast()), made.layouts);
        let (one, zero) = (1f32, 0f32);
        // SAFETY: the caller's promise. Zeros are a valid method, and the workspace has the size that it asks for.
        unsafe {
            let (mut method, mut count) = (std::mem::zeroed::<sys::cublasLtMatmulHeuristicResult_t>(), 0);
            let status = call_for!(cublaslt::cublasLtMatmulAlgoGetHeuristic(
                handle, made.product, a_layout, b_layout, c_layout, c_layout, made.preference, 1, &mut method,
                &mut count))?;
            if !is_supported(status, "cublasLtMatmulAlgoGetHeuristic")? || count == 0 || method.state.number() != 0 {
                return Ok(false);
            }
            let workspace = gpu.workspace(method.workspaceSize)?;
            let room = if method.workspaceSize > 0 { workspace.address().cast() } else { null_mut() };
            let status = call_for!(cublaslt::cublasLtMatmul(
                handle, made.product, (&raw const one).cast(), a, a_layout, b, b_layout, (&raw const zero).cast(),
                c, c_layout, c, c_layout, &method.algo, room, method.workspaceSize, gpu.stream().cast()))?;
            is_supported(status, "cublasLtMatmul")
        }
    }
}

impl Handle {
    /// The device's context is current.
    fn get(&self) -> Result<cublasLtHandle_t> {
        let mut known = self.0.lock();
        if *known == 0 {
            let mut handle = null_mut();
            // SAFETY: it only stores the handle, which is never destroyed.
            unsafe { call!(cublaslt::cublasLtCreate(&mut handle)) }?;
            *known = handle as usize;
        }
        Ok(*known as cublasLtHandle_t)
    }
}

/// Descriptors need no GPU, and the real library refuses a value of the wrong size.
#[test]
fn cublaslt_takes_our_descriptors() {
    crate::libraries::use_virtual_environment();
    if crate::libraries::CUBLASLT.load().is_err() {
        return eprintln!("skipped: cuBLASLt was not found");
    }
    let operands = [([8, 5], true, 5), ([5, 3], false, 6), ([8, 3], false, 8)]
        .map(|(shape, is_transposed, pitch)| Operand { address: null_mut(), shape, is_transposed, pitch });
    for (dtype, tf32) in [(DType::F16, false), (DType::BF16, false), (DType::F32, false), (DType::F32, true)] {
        Descriptors::new(&BiasedGemm { operands, bias: std::ptr::without_provenance_mut(256), dtype, tf32 }).unwrap();
    }
}
