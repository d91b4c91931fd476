//! A linear layer, which is a convolution of images that have one pixel.

use super::{Conv, Epilogue};
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, Result};

/// The weights and the bias of a linear layer, laid out for the SIMD level that was current when they were packed.
pub struct Linear(Conv);

/// Calls `body` with a matrix whose rows have become images.
#[inline]
fn as_images<R>(matrix: &Buffer<'_>, body: impl FnOnce(&Buffer<'_>) -> R) -> R {
    let (shape, strides) = (matrix.shape, matrix.strides);
    body(&Buffer { shape: &[shape[0], shape[1], 1, 1], strides: &[strides[0], strides[1], 0, 0], ..*matrix })
}

impl Linear {
    /// # Safety
    /// `weight` is a valid `[n, k]` of float32, bfloat16 or float16, with any strides and no size of 0. `bias` is a
    /// contiguous `[n]` of float32.
    pub unsafe fn pack(weight: &Buffer<'_>, bias: Option<&Buffer<'_>>) -> Result<Linear> {
        let spec = ConvSpec { stride: [1; 3], padding: [0; 3], dilation: [1; 3], groups: 1 };
        // SAFETY: the caller's promise.
        as_images(weight, |weight| unsafe { Conv::pack(&spec, weight, bias) }).map(Linear)
    }

    /// # Safety
    /// `x` is a valid `[m, k]`, and `y` a contiguous `[m, n]` that overlaps nothing. Both have the weight's dtype, and
    /// `m` is not 0.
    pub unsafe fn run(&self, x: &Buffer<'_>, epilogue: &Epilogue<'_>, y: &Buffer<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        as_images(x, |x| as_images(y, |y| unsafe { self.0.run(x, epilogue, y) }))
    }

    /// Gives back exactly the weight that was packed.
    ///
    /// # Safety
    /// `weight` is writable, and has that shape and dtype.
    pub unsafe fn unpack(&self, weight: &Buffer<'_>) {
        // SAFETY: the caller's promise.
        as_images(weight, |weight| unsafe { self.0.unpack(weight) })
    }

    /// The memory that the layer holds. Running it adds nothing.
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
