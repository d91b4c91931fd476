//! Max pooling between quantised convolutions. Rounding keeps the order of values, so the largest byte is the right one.

use super::conv::channels_last;
use super::quantized_conv::by_pixels;
use crate::calls::call;
use crate::plan::{self, Kernel};
use rushlight_base::Buffers;
use rushlight_base::primitive::Sliding;
use rushlight_cpu::quantized::max_pool;
use rushlight_tensor::internal::{Operation, Value, mismatch};
use rushlight_tensor::{DType, Device, Result, Tensor, operation};
use std::sync::Arc;

pub static OPERATION: Operation = operation!("graph.max_pool_bytes", "", INTERNAL,
    (input: &Tensor, kernel_size: &[i64], stride: Option<&[i64]> = None, padding: &[i64] = 0, ceil_mode: bool = False)
    => pool(input, [kernel_size, stride.filter(|own| !own.is_empty()).unwrap_or(kernel_size), padding], ceil_mode));

fn pool(x: &Tensor, settings: [&[i64]; 3], ceil_mode: bool) -> Result<Tensor> {
    let plainly = |x: Tensor| {
        let [kernel, stride, padding] = settings.map(|values| Value::Ints(values.into()));
        let arguments = [
            ("input", x.into()),
            ("kernel_size", kernel),
            ("stride", stride),
            ("padding", padding),
            ("ceil_mode", ceil_mode.into()),
        ];
        call("max_pool2d", &arguments)
    };
    if x.dtype() != DType::U8 || x.dim() != 4 || x.numel() == 0 || x.is_sparse() || !x.device().is_host() {
        return plainly(x.clone());
    }
    // An empty batch costs nothing, and has the settings checked.
    let empty = plainly(Tensor::empty(&[&[0], &x.shape()[1..]].concat(), DType::U8, Device::Cpu)?)?;
    let shape = [&x.shape()[..1], empty.shape().get(1..).ok_or_else(mismatch)?].concat();
    let [kernel, stride, padding] = settings.map(|values| [1, values[0] as usize, values[values.len() - 1] as usize]);
    let y = Tensor::allocate(channels_last(&shape), DType::U8, Device::Cpu)?;
    let window = Arc::new(Pool(Sliding { kernel, stride, padding, dilation: [1; 3] }));
    // SAFETY: both are contiguous bytes with elements, and the new result has the input's images and channels.
    unsafe { plan::launch(window, &[Some(&by_pixels(x, x.shape())?)], &[Some(&by_pixels(&y, &shape)?)])? };
    Ok(y)
}

/// `x → y`.
struct Pool(Sliding);

impl Kernel for Pool {
    unsafe fn run(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { max_pool(&inputs[0], &self.0, &outputs[0]) };
        Ok(())
    }

    fn bytes_read_for_each_sample(&self) -> Option<usize> {
        Some(0)
    }
}
