//! `MatMul`: operands stay where they lie whenever cuBLAS can read them there.
//!
//! Others are copied once. cuBLAS has no int64, which has a tiled kernel in `matmul.cu`.

use crate::Gpu;
pub use crate::gemm::MATMUL;
use crate::gemm::{Gemm, Matrices, copy};
use rushlight_base::{Buffer, Buffers, Result};

/// From this many multiply-adds on, a call's own cost no longer shows.
const LARGE: usize = 1 << 28;

pub unsafe fn matmul(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    let addend = inputs.optional(2);
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        if let Some(addend) = addend.filter(|addend| addend.address != y.address) {
            copy(gpu, addend, y.address, y.dtype)?;
        }
        multiply(gpu, [inputs[0], inputs[1], *y], addend.is_some())
    }
}

unsafe fn multiply(gpu: &Gpu, buffers @ [a, b, y]: [Buffer; 3], adds: bool) -> Result<()> {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], a.shape[rank - 1], y.shape[rank - 1]);
    // Batch dimensions that do not merge cost a copy, or else a call for each index of the first.
    let slices_are_large = rank > 3 && (y.numel() / y.shape[0]).saturating_mul(k) >= LARGE;
    // SAFETY: the caller's promise. A slice lies within its buffer.
    unsafe {
        if slices_are_large && [a, b].iter().any(|side| Matrices::within(side).is_none()) {
            return (0..y.shape[0]).try_for_each(|index| multiply(gpu, buffers.map(|all| slice(all, index)), adds));
        }
        let ((a, _a_copy), (b, _b_copy)) = (Matrices::of(gpu, &a)?, Matrices::of(gpu, &b)?);
        let (count, c) = (y.numel() / (m * n), Matrices::by_rows(y.address, y.dtype, n, m * n));
        let is_one_tall_gemm = b.batch == 0 && a.column == 1 && a.row >= k && a.batch == m * a.row;
        let (count, m) = if is_one_tall_gemm { (1, count * m) } else { (count, m) };
        Gemm::new(count, [m, k, n], a, b, c).adding(adds).run(gpu)
    }
}

fn slice(buffer: Buffer, index: usize) -> Buffer {
    let address = buffer.address.wrapping_add(index * buffer.strides[0] * buffer.dtype.size());
    Buffer { address, shape: &buffer.shape[1..], strides: &buffer.strides[1..], ..buffer }
}
