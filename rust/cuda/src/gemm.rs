//! Batches of GEMMs on cuBLAS, in row-major terms.

use crate::blas_lt::{self, BiasedGemm, Operand};
use crate::kernel::c_type;
use crate::{Gpu, Grid, Kernel, Workspace, settings};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType_t};
use rushlight_base::{Backend, Buffer, Buffers, DType, Dims, Layout, Primitive, Result};
use std::ffi::c_void;

pub static MATMUL: Kernel = Kernel::new(source!("matmul"), "matmul", &[&[&["i64"]]]);
pub static KERNELS: &[&Kernel] = &[&MATMUL];

/// A batch of matrices, evenly spaced unless they come in `groups`. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub address: *mut u8,
    pub dtype: DType,
    pub row: usize,
    pub column: usize,
    pub batch: usize,
    pub groups: Option<Groups>,
}

/// A second stride in a batch, as from one sample's heads to the next one's. A GEMM on such a batch needs [`Addresses`].
#[derive(Clone, Copy)]
pub struct Groups {
    /// The matrices in each.
    pub size: usize,
    pub stride: usize,
    /// The number of the batch's first matrix, where that at the address is 0.
    first: usize,
}

impl Matrices {
    pub fn by_rows(address: *mut u8, dtype: DType, row: usize, batch: usize) -> Matrices {
        Matrices { address, dtype, row, column: 1, batch, groups: None }
    }

    pub fn transposed(self) -> Matrices {
        Matrices { row: self.column, column: self.row, ..self }
    }

    /// The same strides, starting at another element.
    pub fn at(self, batch: usize, row: usize, column: usize) -> Matrices {
        let groups = self.groups.map(|groups| Groups { first: groups.first + batch, ..groups });
        let offset = if groups.is_some() { 0 } else { batch * self.batch } + row * self.row + column * self.column;
        Matrices { address: self.address.wrapping_add(offset * self.dtype.size()), groups, ..self }
    }

    fn address_of(&self, matrix: usize) -> *mut u8 {
        let offset = match self.groups {
            Some(Groups { size, stride, first }) => {
                (first + matrix) / size * stride + (first + matrix) % size * self.batch
            }
            None => matrix * self.batch,
        };
        self.address.wrapping_add(offset * self.dtype.size())
    }

    /// The first `count`, if they are evenly spaced.
    fn evenly(self, count: usize) -> Option<Matrices> {
        let is_in_one_group = self.groups.is_none_or(|groups| groups.first % groups.size + count <= groups.size);
        is_in_one_group.then(|| Matrices { address: self.address_of(0), groups: None, ..self })
    }

    /// A buffer of four dimensions where it lies, in groups along the first, if a GEMM can read each group.
    pub fn in_groups(buffer: &Buffer) -> Option<Matrices> {
        let one = Matrices::within(&Buffer { shape: &buffer.shape[1..], strides: &buffer.strides[1..], ..*buffer })?;
        Some(Matrices { groups: Some(Groups { size: buffer.shape[1], stride: buffer.strides[0], first: 0 }), ..one })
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
        let matrices = Matrices { address: buffer.address, dtype: buffer.dtype, row, column, batch, groups: None };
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
        let gemm = Gemm { count, sizes: [m, k, n], operands: [a, b, c], scale: 1.0, adds: false, tf32 };
        if settings::is_in_layer() { gemm.in_layer() } else { gemm }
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

    fn uses_tf32(&self, gpu: &Gpu) -> bool {
        self.tf32 && self.operands[0].dtype == DType::F32 && gpu.capability() >= (8, 0)
    }

    /// Adds the `n` numbers at `bias` to each row of a plain product, if cuBLASLt can. Otherwise nothing is done.
    ///
    /// # Safety
    /// As for `run`, and the bias has the dtype of `c`.
    pub unsafe fn run_with_bias(self, gpu: &Gpu, bias: *mut u8) -> bool {
        let Gemm { count, sizes: [m, k, n], operands: [a, b, c], .. } = self;
        let has_kernels =
            matches!(c.dtype, DType::F32 | DType::F16) || (c.dtype == DType::BF16 && gpu.capability() >= (8, 0));
        let is_aligned =
            [a.address, b.address, c.address, bias].iter().all(|at| at.addr().is_multiple_of(blas_lt::ALIGNMENT));
        // By columns, the same memory holds `cᵀ = bᵀ @ aᵀ`.
        let operand = |side: Matrices, rows: usize, columns: usize| {
            let (op, pitch) = side.for_blas(rows, columns)?;
            let shape = [columns.try_into().ok()?, rows.try_into().ok()?];
            Some(Operand { address: side.address, shape, is_transposed: op == cublasOperation_t::CUBLAS_OP_T, pitch })
        };
        let (Some(first), Some(second), Some(result)) = (operand(b, k, n), operand(a, m, k), operand(c, m, n)) else {
            return false;
        };
        let gemm = BiasedGemm { operands: [first, second, result], bias, dtype: c.dtype, tf32: self.uses_tf32(gpu) };
        // SAFETY: the caller's promise.
        count == 1 && k > 1 && n > 1 && has_kernels && is_aligned && unsafe { gemm.run(gpu) }
    }

    /// Before compute capability 8.0, cuBLAS cannot give a float32 result for bfloat16 factors. It gets float32 copies.
    #[cold]
    unsafe fn run_widened(self, gpu: &Gpu) -> Result<()> {
        let Gemm { count, sizes: [m, k, n], operands: [a, b, c], .. } = self;
        let widen = |side: Matrices, rows: usize, columns: usize| {
            let (shape, strides) =
                ([if side.batch == 0 { 1 } else { count }, rows, columns], [side.batch, side.row, side.column]);
            let source = Buffer { address: side.address, dtype: side.dtype, shape: &shape, strides: &strides };
            let (room, batch) = (gpu.workspace(4 * source.numel())?, if side.batch == 0 { 0 } else { rows * columns });
            // SAFETY: the caller promises the matrices, and the workspace has room for them.
            unsafe { copy(gpu, &source, room.address(), DType::F32) }
                .map(|()| (Matrices::by_rows(room.address(), DType::F32, columns, batch), room))
        };
        let ((a, _a_room), (b, _b_room)) = (widen(a, m, k)?, widen(b, k, n)?);
        // SAFETY: the caller's promise, and the copies have the sizes of their originals.
        unsafe { Gemm { operands: [a, b, c], ..self }.run(gpu) }
    }

    /// # Safety
    /// The matrices lie in the device's memory, and `c` overlaps nothing.
    pub unsafe fn run(self, gpu: &Gpu) -> Result<()> {
        let even = self.evenly().expect("a batch in groups is run through its addresses");
        // SAFETY: the caller's promise.
        unsafe { even.run_on(gpu, None) }
    }

    fn evenly(self) -> Option<Gemm> {
        let [a, b, c] = self.operands.map(|side| side.evenly(self.count));
        Some(Gemm { operands: [a?, b?, c?], ..self })
    }

    /// `table` is in the device's memory, and has the addresses of all of `a`, then of `b`, then of `c`.
    unsafe fn run_on(self, gpu: &Gpu, table: Option<*const *mut c_void>) -> Result<()> {
        let Gemm { count, sizes: [m, k, n], operands: [a, b, c], .. } = self;
        if c.dtype == DType::I64 {
            let [a, b] = [a, b].map(|side| [side.address as usize, side.row, side.column, side.batch]);
            let (grid, adds) = (Grid::new(count * m.div_ceil(32) * n.div_ceil(32), 64), i32::from(self.adds));
            // SAFETY: the caller's promise. An array of four words has the layout of the kernel's `Matrices`.
            return unsafe {
                launch!(gpu, MATMUL[c_type(c.dtype)], grid, [c.address, c.row, c.batch, a, b, m, k, n, adds])
            };
        }
        if (a.dtype, c.dtype) == (DType::BF16, DType::F32) && !gpu.widens_bfloat16() {
            // SAFETY: the caller's promise.
            return unsafe { self.run_widened(gpu) };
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
            _ if self.uses_tf32(gpu) => cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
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
            if let Some(table) = table {
                let [a_list, b_list, c_list] = [0, 1, 2].map(|side| table.wrapping_add(side * self.count));
                call!(cublas::cublasGemmBatchedEx(
                    handle, b_op, a_op, n, m, k, alpha, b_list.cast(), inputs, ldb, a_list.cast(), inputs, lda,
                    beta, c_list, output, ldc, count, compute, method
                ))
            } else if count == 1 {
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

impl Gpu {
    /// Whether cuBLAS gives a float32 result for bfloat16 factors.
    pub(crate) fn widens_bfloat16(&self) -> bool {
        self.capability() >= (8, 0)
    }
}

/// The addresses of the matrices in a run of GEMMs, for those whose batches are not evenly spaced. One copy takes them all
/// to the device.
pub struct Addresses<'a> {
    table: Workspace<'a>,
    used: usize,
}

impl<'a> Addresses<'a> {
    /// What each matrix's address must be a multiple of, since cuBLAS cannot see it.
    pub const ALIGNMENT: usize = 16;

    pub fn of(gpu: &'a Gpu, gemms: impl Iterator<Item = Gemm>) -> Result<Addresses<'a>> {
        let mut all = Vec::new();
        for gemm in gemms.filter(|gemm| gemm.evenly().is_none()) {
            gemm.operands.iter().for_each(|side| all.extend((0..gemm.count).map(|matrix| side.address_of(matrix))));
        }
        Ok(Addresses { table: gpu.upload(&all)?, used: 0 })
    }

    /// # Safety
    /// As for [`Gemm::run`], and the GEMMs come in the order that they were listed in. Those in groups are of floats
    /// that cuBLAS takes as they are, at `ALIGNMENT`.
    pub unsafe fn run(&mut self, gpu: &Gpu, gemm: Gemm) -> Result<()> {
        let even = gemm.evenly();
        let table =
            even.is_none().then(|| self.table.address().cast::<*mut c_void>().wrapping_add(self.used).cast_const());
        self.used += if even.is_none() { 3 * gemm.count } else { 0 };
        // SAFETY: the caller's promise.
        unsafe { even.unwrap_or(gemm).run_on(gpu, table) }
    }
}
