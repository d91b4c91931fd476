//! Between complex tensors and their parts.
//!
//! The gradient of a complex tensor is that of its real part, plus `i` times that of its imaginary part. So whatever is
//! composed from these views has PyTorch's gradient without further thought.

use super::copy::{MemoryFormat, result_layout};
use crate::autograd::Call;
use crate::complex::layout_of_pairs;
use crate::{DType, Result, Tensor};
use rushlight_base::primitive::{BinaryOp, Immediate, UnaryOp};
use rushlight_base::{Layout, Primitive};
use std::sync::OnceLock;

operations! {
    /// A view of a complex tensor as real numbers, with a last dimension that holds the real and the imaginary part.
    [FUNCTION | VIEW] view_as_real(input: &Tensor) => input.view_as_real();
    /// A view of real numbers as complex ones. The last dimension has size 2 and stride 1, and holds the parts.
    [FUNCTION | VIEW | READS_LAYOUT] view_as_complex(input: &Tensor) => input.view_as_complex();
    /// The complex conjugate, in new memory. A real tensor is returned as it is.
    [BOTH | OUT_CAST | PASSES_THROUGH | COPIES_BACK | KEEPS_ZERO] conj_physical(input: &Tensor) => input.conj();
}

static WARN: OnceLock<fn() -> Result<()>> = OnceLock::new();

/// Sets what to call when a conversion that the user asked for drops an imaginary part.
pub fn on_dropped_imaginary_part(warn: fn() -> Result<()>) {
    WARN.get_or_init(|| warn);
}

impl Tensor {
    /// A view of a complex tensor as real numbers, with a last dimension that holds the real and the imaginary part.
    pub fn view_as_real(&self) -> Result<Tensor> {
        ensure!(self.dtype().is_complex(), Runtime, "expected a complex tensor, not {}", self.describe());
        let layout = layout_of_pairs(self.layout());
        rushlight_base::layout::checked_numel(&layout.shape)?;
        let call = Call::begin(&[self]);
        let view = call.view_in(self, layout, self.dtype().to_real())?;
        call.finish("ViewAsRealBackward0", view, |b| grads![b; b.grad()?.pairs_to_complex()?])
    }

    /// A view of real numbers as complex ones. The last dimension has size 2 and stride 1, and holds the parts.
    pub fn view_as_complex(&self) -> Result<Tensor> {
        let is_part = matches!(self.dtype(), DType::F16 | DType::F32 | DType::F64);
        ensure!(is_part, Runtime, "expected float16, float32 or float64, not {}", self.describe());
        ensure!(
            self.shape().last() == Some(&2),
            Runtime,
            "the last size must be 2, not as in shape {:?}",
            self.shape()
        );
        let Some(layout) = self.complex_layout()? else {
            let (strides, offset) = (self.strides(), self.storage_offset());
            bail!(
                Runtime,
                "the last stride must be 1, and the others and the storage offset even, not {strides:?} and {offset}: \
                 view a contiguous clone"
            );
        };
        let call = Call::begin(&[self]);
        let view = call.view_in(self, layout, self.dtype().to_complex())?;
        call.finish("ViewAsComplexBackward0", view, |b| grads![b; b.grad()?.view_as_real()?])
    }

    /// The layout of this tensor's pairs as complex numbers, if they lie as those do.
    fn complex_layout(&self) -> Result<Option<Layout>> {
        let (rank, offset) = (self.dim() - 1, self.storage_offset());
        let (shape, strides) = (&self.shape()[..rank], &self.strides()[..rank]);
        let are_even = shape.iter().zip(strides).all(|(&size, stride)| size == 1 || stride.is_multiple_of(2));
        let fits = self.numel() == 0
            || (self.strides()[rank] == 1
                && are_even
                && offset.is_multiple_of(2)
                && self.make_aligned(2 * self.dtype().size())?);
        let strides = strides.iter().map(|stride| stride / 2).collect();
        Ok(fits.then(|| Layout { shape: shape.into(), strides, offset: offset / 2 }))
    }

    /// `view_as_complex`, of a copy if the strides do not allow a view.
    pub(crate) fn pairs_to_complex(&self) -> Result<Tensor> {
        match self.complex_layout()? {
            Some(_) => self.view_as_complex(),
            None => self.duplicate(MemoryFormat::Contiguous)?.view_as_complex(),
        }
    }

    /// A view of the real part. A real tensor is its own.
    pub fn real(&self) -> Result<Tensor> {
        if self.dtype().is_complex() { self.view_as_real()?.select(-1, 0) } else { Ok(self.clone()) }
    }

    /// A view of a complex tensor's imaginary part.
    pub fn imag(&self) -> Result<Tensor> {
        self.view_as_real()?.select(-1, 1)
    }

    /// The complex conjugate, in new memory. A real tensor is its own.
    #[inline]
    pub fn conj(&self) -> Result<Tensor> {
        if self.dtype().is_complex() { self.conjugated() } else { Ok(self.clone()) }
    }

    #[cold]
    fn conjugated(&self) -> Result<Tensor> {
        if self.is_number() {
            let (real, imaginary) = self.item()?.to_complex();
            return Ok(Tensor::number(crate::Scalar::Complex(real, -imaginary)));
        }
        let call = Call::begin(&[self]);
        let y = Tensor::allocate(result_layout(self.shape(), &[self]), self.dtype(), self.device())?;
        if self.dtype() == DType::C64 && cfg!(target_endian = "little") {
            // One pass, which flips the top bit of each pair.
            let flip = Primitive::Binary(BinaryOp::BitwiseXor, Some(Immediate::Right(i64::MIN.into())));
            launch!(flip, [&self.reinterpret(DType::I64)?] => [&y.reinterpret(DType::I64)?])?;
        } else {
            launch!(Primitive::Copy, [self] => [&y])?;
            let imaginary = y.imag()?;
            launch!(Primitive::Unary(UnaryOp::Neg), [&imaginary] => [&imaginary])?;
        }
        call.finish("ConjPhysicalBackward0", y, |b| grads![b; b.grad()?.conj()?])
    }

    /// `abs` of a complex tensor.
    #[cold]
    pub(super) fn magnitude(&self) -> Result<Tensor> {
        let mut call = Call::begin(&[self]);
        call.save(self)?;
        call.save_output(0);
        let y = self.real()?.hypot(self.imag()?)?;
        call.finish("AbsBackward0", y, |b| {
            let size = b.saved(1)?;
            let direction = b.saved_unconjugated(0)?.div(super::compare::select(&size.eq(0)?, 1, &size)?)?;
            grads![b; direction.mul(b.grad()?)?]
        })
    }

    /// What a conversion to `dtype` that the user asked for starts from. No other conversion drops an imaginary part.
    #[inline]
    #[doc(hidden)]
    pub fn convertible_to(&self, dtype: DType) -> Result<std::borrow::Cow<'_, Tensor>> {
        use std::borrow::Cow;
        if !self.dtype().is_complex() || dtype.is_complex() || dtype == DType::Bool {
            return Ok(Cow::Borrowed(self));
        }
        self.without_imaginary_part().map(Cow::Owned)
    }

    #[cold]
    fn without_imaginary_part(&self) -> Result<Tensor> {
        WARN.get().map_or(Ok(()), |warn| warn())?;
        let real = |z: Tensor| z.real()?.duplicate(MemoryFormat::Preserve);
        if self.is_sparse() { self.map_values(real) } else { real(self.clone()) }
    }
}
