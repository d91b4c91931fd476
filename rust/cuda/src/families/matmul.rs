//! `MatMul`: operands stay where they lie whenever cuBLAS can read them there.
//!
//! Others are copied once. A bias is cuBLASLt's to add, and any other addend is copied into the result first.
//! cuBLAS has no int64, which has a tiled kernel in `matmul.cu`.

use crate::Gpu;
pub use crate::gemm::MATMUL;
use crate::gemm::{Gemm, Matrices, copy};
use rushlight_base::{Buffer, Buffers, Result};

/// From this many multiply-adds on, a call's own cost no longer shows.
const LARGE: usize = 1 << 28;

pub unsafe fn matmul(gpu: &Gpu, inputs: Buffers, y: &Buffer) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    unsafe { multiply(gpu, [inputs[0], inputs[1], *y], inputs.optional(2).copied()) }
}

/// Whether every row of an addend is the same run of numbers.
fn is_bias(addend: &Buffer) -> bool {
    let last = addend.shape.len() - 1;
    addend.strides[last] == 1 && (0..last).all(|dim| addend.shape[dim] == 1 || addend.strides[dim] == 0)
}

unsafe fn multiply(gpu: &Gpu, buffers @ [a, b, y]: [Buffer; 3], addend: Option<Buffer>) -> Result<()> {
    let rank = y.shape.len();
    let (m, k, n) = (y.shape[rank - 2], a.shape[rank - 1], y.shape[rank - 1]);
    // Batch dimensions that do not merge cost a copy, or else a call for each index of the first.
    let slices_are_large = rank > 3 && (y.numel() / y.shape[0]).saturating_mul(k) >= LARGE;
    // SAFETY: the caller's promise. A slice lies within its buffer.
    unsafe {
        if slices_are_large && [a, b].iter().any(|side| Matrices::within(side).is_none()) {
            return (0..y.shape[0]).try_for_each(|index| {
                multiply(gpu, buffers.map(|all| slice(all, index)), addend.map(|all| slice(all, index)))
            });
        }
        let ((a, _a_copy), (b, _b_copy)) = (Matrices::of(gpu, &a)?, Matrices::of(gpu, &b)?);
        let (count, c) = (y.numel() / (m * n), Matrices::by_rows(y.address, y.dtype, n, m * n));
        let is_one_tall_gemm = b.batch == 0 && a.column == 1 && a.row >= k && a.batch == m * a.row;
        let (count, m) = if is_one_tall_gemm { (1, count * m) } else { (count, m) };
        let gemm = Gemm::new(count, [m, k, n], a, b, c);
        if let Some(addend) = addend.filter(|addend| addend.address != y.address) {
            if is_bias(&addend) && gemm.run_with_bias(gpu, addend.address) {
                return Ok(());
            }
            copy(gpu, &addend, y.address, y.dtype)?;
        }
        gemm.adding(addend.is_some()).run(gpu)
    }
}

fn slice(buffer: Buffer, index: usize) -> Buffer {
    let address = buffer.address.wrapping_add(index * buffer.strides[0] * buffer.dtype.size());
    Buffer { address, shape: &buffer.shape[1..], strides: &buffer.strides[1..], ..buffer }
}
