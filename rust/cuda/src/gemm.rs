//! Batches of GEMMs on cuBLAS, in row-major terms.

use crate::kernel::c_type;
use crate::{Gpu, Grid, Kernel, Workspace, settings};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType_t};
use rushlight_base::{Backend, Buffer, Buffers, DType, Dims, Layout, Primitive, Result};
use std::ffi::c_void;

pub static MATMUL: Kernel = Kernel::new(source!("matmul"), "matmul", &[&[&["i64"]]]);
pub static KERNELS: &[&Kernel] = &[&MATMUL];

/// Evenly spaced matrices. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub address: *mut u8,
    pub dtype: DType,
    pub row: usize,
    pub column: usize,
    pub batch: usize,
}

impl Matrices {
    pub fn by_rows(address: *mut u8, dtype: DType, row: usize, batch: usize) -> Matrices {
        Matrices { address, dtype, row, column: 1, batch }
    }

    pub fn transposed(self) -> Matrices {
        Matrices { row: self.column, column: self.row, ..self }
    }

    /// The same strides, starting at another element.
    pub fn at(self, batch: usize, row: usize, column: usize) -> Matrices {
        let offset = batch * self.batch + row * self.row + column * self.column;
        Matrices { address: self.address.wrapping_add(offset * self.dtype.size()), ..self }
    }

    /// A buffer's last two dimensions, if the others have one stride between them and a GEMM can read it.
    pub fn within(buffer: &Buffer) -> Option<Matrices> {
        let (&[.., rows, columns], &[.., row, column]) = (buffer.shape, buffer.strides) else { return None };
        let (mut batch, mut count) = (0, 1);
        for (&size, &stride) in buffer.shape.iter().zip(buffer.strides).rev().skip(2).filter(|(size, _)| **size > 1) {
            if count == 1 {
                batch = stride;
            } else if stride != count * batch {
                return None;
            }
            count *= size;
        }
        let matrices = Matrices { address: buffer.address, dtype: buffer.dtype, row, column, batch };
        (buffer.dtype == DType::I64 || matrices.for_blas(rows, columns).is_some()).then_some(matrices)
    }

    /// The buffer where it lies, or else a copy in the workspace that comes with it.
    pub unsafe fn of<'g>(gpu: &'g Gpu, buffer: &Buffer) -> Result<(Matrices, Option<Workspace<'g>>)> {
        if let Some(matrices) = Matrices::within(buffer) {
            return Ok((matrices, None));
        }
        let (mut shape, rank) = (Dims::from_slice(buffer.shape), buffer.shape.len());
        let repeats = (0..rank - 2).all(|dim| shape[dim] == 1 || buffer.strides[dim] == 0);
        if repeats {
            shape[..rank - 2].fill(1);
        }
        let (source, rows, columns) = (Buffer { shape: &shape, ..*buffer }, shape[rank - 2], shape[rank - 1]);
        let room = gpu.workspace(source.numel().saturating_mul(buffer.dtype.size()))?;
        // SAFETY: the caller promises the buffer, and the workspace is as large.
        unsafe { copy(gpu, &source, room.address(), buffer.dtype) }?;
        let batch = if repeats { 0 } else { rows * columns };
        Ok((Matrices::by_rows(room.address(), buffer.dtype, columns, batch), Some(room)))
    }

    /// How cuBLAS, which goes by columns, reads the transpose of each: the operation and the leading dimension.
    fn for_blas(&self, rows: usize, columns: usize) -> Option<(cublasOperation_t, i32)> {
        // The stride of a dimension of size 1 means nothing, but cuBLAS still checks it.
        let pitch = |(lines, apart): (usize, usize), (length, step): (usize, usize)| {
            let pitch = if lines == 1 { length } else { apart };
            i32::try_from(pitch).ok().filter(|_| pitch >= length && (length == 1 || step == 1))
        };
        let (down, across) = ((rows, self.row), (columns, self.column));
        let plain = pitch(down, across).map(|pitch| (cublasOperation_t::CUBLAS_OP_N, pitch));
        plain.or_else(|| pitch(across, down).map(|pitch| (cublasOperation_t::CUBLAS_OP_T, pitch)))
    }

    fn data_type(&self) -> cudaDataType_t {
        match self.dtype {
            DType::F16 => cudaDataType_t::CUDA_R_16F,
            DType::BF16 => cudaDataType_t::CUDA_R_16BF,
            DType::F32 => cudaDataType_t::CUDA_R_32F,
            _ => cudaDataType_t::CUDA_R_64F,
        }
    }
}

/// Copies `source` to a contiguous array of `dtype` at `target`.
pub unsafe fn copy(gpu: &Gpu, source: &Buffer, target: *mut u8, dtype: DType) -> Result<()> {
    let strides = &Layout::contiguous(source.shape).strides;
    let target = Buffer { address: target, dtype, shape: source.shape, strides };
    // SAFETY: the caller promises both.
    unsafe { gpu.run(&Primitive::Copy, Buffers(&[Some(*source)]), Buffers(&[Some(target)])) }
}

/// `c[m, n] = a[m, k] @ b[k, n]`, `count` times. `c` goes by rows, and has the dtype of the others or its wide type.
#[derive(Clone, Copy)]
pub struct Gemm {
    count: usize,
    sizes: [usize; 3],
    operands: [Matrices; 3],
    scale: f64,
    adds: bool,
    tf32: bool,
}

impl Gemm {
    pub fn new(count: usize, [m, k, n]: [usize; 3], a: Matrices, b: Matrices, c: Matrices) -> Gemm {
        let tf32 = settings::MATMUL_TF32.get();
        Gemm { count, sizes: [m, k, n], operands: [a, b, c], scale: 1.0, adds: false, tf32 }
    }

    /// Whether the GEMM is added to `c`, which is otherwise not read.
    pub fn adding(self, adds: bool) -> Gemm {
        Gemm { adds, ..self }
    }

    /// For floats only.
    pub fn scaled(self, scale: f64) -> Gemm {
        Gemm { scale, ..self }
    }

    /// Follows the TF32 switch of convolutions and recurrent layers. It is on by default, so a GEMM too small to
    /// outlast its launch keeps its precision.
    pub fn in_layer(self) -> Gemm {
        const LEAST_TERMS: usize = 1 << 22;
        let terms = self.sizes.iter().fold(self.count, |terms, size| terms.saturating_mul(*size));
        Gemm { tf32: terms >= LEAST_TERMS && settings::CONV_TF32.get(), ..self }
    }

    /// # Safety
    /// The matrices lie in the device's memory, and `c` overlaps nothing.
    pub unsafe fn run(self, gpu: &Gpu) -> Result<()> {
        let Gemm { count, sizes: [m, k, n], operands: [a, b, c], .. } = self;
        if c.dtype == DType::I64 {
            let [a, b] = [a, b].map(|side| [side.address as usize, side.row, side.column, side.batch]);
            let (grid, adds) = (Grid::new(count * m.div_ceil(32) * n.div_ceil(32), 64), i32::from(self.adds));
            // SAFETY: the caller's promise. An array of four words has the layout of the kernel's `Matrices`.
            return unsafe {
                launch!(gpu, MATMUL[c_type(c.dtype)], grid, [c.address, c.row, c.batch, a, b, m, k, n, adds])
            };
        }
        let (
            Some((a_op, lda)),
            Some((b_op, ldb)),
            Some((cublasOperation_t::CUBLAS_OP_N, ldc)),
            [Ok(m), Ok(k), Ok(n), Ok(count)],
        ) = (a.for_blas(m, k), b.for_blas(k, n), c.for_blas(m, n), [m, k, n, count].map(i32::try_from))
        else {
            bail!(
                NotImplemented,
                "cuBLAS takes sizes below 2^31, not {count} matrix products of [{m}, {k}] and [{k}, {n}]"
            );
        };
        let compute = match a.dtype {
            DType::F64 => cublasComputeType_t::CUBLAS_COMPUTE_64F,
            DType::F32 if self.tf32 => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => cublasComputeType_t::CUBLAS_COMPUTE_32F,
        };
        // The factors have the type that sums are made in.
        let doubles = [self.scale, f64::from(u8::from(self.adds))];
        let singles = doubles.map(|factor| factor as f32);
        let [alpha, beta]: [*const c_void; 2] = [0, 1].map(|which| match a.dtype {
            DType::F64 => (&raw const doubles[which]).cast(),
            _ => (&raw const singles[which]).cast(),
        });
        let [a_start, b_start] = [a, b].map(|side| side.address.cast::<c_void>().cast_const());
        let [a_step, b_step, c_step] = [a, b, c].map(|side| side.batch as i64);
        let (blas, c_start, method) = (gpu.blas()?, c.address.cast::<c_void>(), cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT);
        let (handle, inputs, output) = (blas.handle, a.data_type(), c.data_type());
        // SAFETY: the caller's promise. By columns, the same memory holds `cᵀ = bᵀ @ aᵀ`.
        #[rustfmt::skip]
        return unsafe {
            if count == 1 {
                call!(cublas::cublasGemmEx(
                    handle, b_op, a_op, n, m, k, alpha, b_start, inputs, ldb, a_start, inputs, lda,
                    beta, c_start, output, ldc, compute, method
                ))
            } else {
                call!(cublas::cublasGemmStridedBatchedEx(
                    handle, b_op, a_op, n, m, k, alpha, b_start, inputs, ldb, b_step, a_start, inputs, lda, a_step,
                    beta, c_start, output, ldc, c_step, count, compute, method
                ))
            }
        };
    }
}
