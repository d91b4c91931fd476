//! Holds buffers to a primitive's description. Kernels trust it, so a breach would corrupt memory or results in silence.

macro_rules! require {
    ($condition:expr) => {
        ensure!($condition, Runtime, "it requires `{}`", stringify!($condition))
    };
}

mod operand;
mod overlap;
mod signature;

use super::Primitive;
use crate::{Buffer, Buffers, Layout, Result, ensure, error};
use operand::compare;

fn layout(buffer: &Buffer<'_>) -> Layout {
    Layout { shape: buffer.shape.into(), strides: buffer.strides.into(), offset: 0 }
}

impl Primitive<'_> {
    /// Answers an error unless the buffers have the dtypes, shapes and strides that the description asks for, and overlap
    /// only as it allows. No element is read.
    pub fn check(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        let check = || {
            require!(
                inputs.0.iter().chain(outputs.0).flatten().all(|buffer| buffer.shape.len() == buffer.strides.len())
            );
            let signature = self.signature(inputs, outputs)?;
            compare("input", inputs, &signature.0)?;
            compare("output", outputs, &signature.1)?;
            self.check_overlap(inputs, outputs)
        };
        check().map_err(|cause| {
            error!(Runtime, "{self:?} breaks its contract: {cause}, in {:?} → {:?}", inputs.0, outputs.0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn each_kind_of_breach_is_named() {
        let at = |address: usize| Buffer {
            address: address as *mut u8,
            dtype: DType::F32,
            shape: &[2, 2],
            strides: &[2, 1],
        };
        let (a, b, y) = (at(64), at(128), at(192));
        let check = |inputs: &[_], y| {
            let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
            Primitive::MatMul.check(Buffers(&inputs), Buffers(&[Some(y)]))
        };
        check(&[a, b, y], y).unwrap();
        let spread = Buffer { strides: &[0, 1], ..y };
        for (outcome, cause) in [
            (check(&[a], y), "input 1 is missing"),
            (check(&[a, b, a, b], y), "input 3 must be absent"),
            (check(&[a, Buffer { dtype: DType::F64, ..b }], y), "input 1 must be"),
            (check(&[a, Buffer { shape: &[1, 2], ..b }], y), "input 1 must be"),
            (check(&[a, at(130)], y), "not aligned"),
            (check(&[a, b], Buffer { strides: &[1, 2], ..y }), "must be contiguous"),
            (check(&[a, b], a), "overlaps input 0"),
            (check(&[a, b, at(196)], y), "overlaps input 2"),
            (Primitive::Copy.check(Buffers(&[Some(a)]), Buffers(&[Some(spread)])), "overlaps itself"),
        ] {
            assert!(outcome.unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
