//! What a primitive asks of one buffer, and whether a buffer meets that.

use crate::{Buffers, DType, Dims, Result, bail, ensure};

/// What one buffer must be.
#[derive(Clone)]
pub(super) struct Operand {
    dtype: DType,
    shape: Dims,
    is_contiguous: bool,
    may_be_present: bool,
    may_be_absent: bool,
}

pub(super) fn strided(dtype: DType, shape: &[usize]) -> Operand {
    Operand { dtype, shape: shape.into(), is_contiguous: false, may_be_present: true, may_be_absent: false }
}

pub(super) fn dense(dtype: DType, shape: &[usize]) -> Operand {
    Operand { is_contiguous: true, ..strided(dtype, shape) }
}

pub(super) fn bit_mask(bits: usize) -> Operand {
    dense(DType::U8, &[bits.div_ceil(64) * 8])
}

impl Operand {
    pub fn optional(self) -> Operand {
        Operand { may_be_absent: true, ..self }
    }

    /// Required if `condition` holds, and refused otherwise.
    pub fn only_if(self, condition: bool) -> Operand {
        Operand { may_be_present: condition, may_be_absent: !condition, ..self }
    }
}

pub(super) fn compare(side: &str, buffers: Buffers<'_>, operands: &[Operand]) -> Result<()> {
    for position in 0..buffers.0.len().max(operands.len()) {
        match (buffers.optional(position), operands.get(position).filter(|operand| operand.may_be_present)) {
            (Some(buffer), Some(Operand { dtype, shape, is_contiguous, .. })) => {
                ensure!(
                    (buffer.dtype, buffer.shape) == (*dtype, shape),
                    Runtime,
                    "{side} {position} must be {dtype}{shape:?}"
                );
                ensure!(buffer.is_contiguous() || !is_contiguous, Runtime, "{side} {position} must be contiguous");
                let is_aligned = buffer.numel() == 0 || buffer.address.addr().is_multiple_of(dtype.size());
                ensure!(is_aligned, Runtime, "{side} {position} is not aligned");
            }
            (Some(_), None) => bail!(Runtime, "{side} {position} must be absent"),
            (None, operand) => {
                ensure!(operand.is_none_or(|operand| operand.may_be_absent), Runtime, "{side} {position} is missing")
            }
        }
    }
    Ok(())
}
