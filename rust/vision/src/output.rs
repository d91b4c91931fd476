//! Writing images into batches, one plane a channel.

use crate::image::Image;
use std::io::Result;
use std::mem::MaybeUninit;

type Byte = MaybeUninit<u8>;

/// The caller's memory for images.
pub trait Batch: Sized + Send + 'static {
    /// Room for float32 numbers or bytes, in row-major order.
    fn new(shape: &[usize], is_float: bool) -> Result<Self>;
    fn memory(&mut self) -> &mut [Byte];
}

/// What becomes of each byte.
#[derive(Clone, Debug)]
pub enum Output {
    Bytes,
    /// `(byte / 255 - mean) / deviation`, by channel.
    Floats {
        mean: [f32; 3],
        deviation: [f32; 3],
    },
}

vectorised! {
    fn write_floats(image: &Image, channel: usize, mean: f32, deviation: f32, plane: &mut [[Byte; 4]]) {
        // Real divisions: a product with the reciprocal differs in the last bit.
        let float = |byte: u8| ((f32::from(byte) / 255.0 - mean) / deviation).to_ne_bytes().map(Byte::new);
        for (floats, y) in plane.chunks_exact_mut(image.size.width).zip(0..) {
            if image.depth == 1 {
                for (place, &grey) in floats.iter_mut().zip(image.row(y)) {
                    *place = float(grey);
                }
            } else {
                for (place, &pixel) in floats.iter_mut().zip(image.row(y).as_chunks().0) {
                    *place = float((u32::from_le_bytes(pixel) >> (8 * channel)) as u8);
                }
            }
        }
    }
}

pub(crate) fn write_bytes(image: &Image, channel: usize, plane: &mut [Byte]) {
    for (bytes, row) in plane.chunks_exact_mut(image.size.width).zip(image.rows()) {
        bytes.iter_mut().zip(row.chunks_exact(image.depth)).for_each(|(byte, pixel)| *byte = Byte::new(pixel[channel]));
    }
}

impl Output {
    pub(crate) fn allocate<B: Batch>(&self, shape: &[usize]) -> Result<B> {
        B::new(shape, matches!(self, Output::Floats { .. }))
    }

    /// Fills place `index` of a batch of images like this one.
    pub(crate) fn write(&self, image: &Image, batch: &mut impl Batch, index: usize) {
        let [channels, height, width] = image.shape();
        let plane = height * width * if let Output::Bytes = self { 1 } else { size_of::<f32>() };
        let planes = batch.memory()[index * channels * plane..][..channels * plane].chunks_exact_mut(plane);
        for (channel, plane) in planes.enumerate() {
            match self {
                Output::Bytes => write_bytes(image, channel, plane),
                Output::Floats { mean, deviation } => {
                    write_floats(image, channel, mean[channel], deviation[channel], plane.as_chunks_mut().0)
                }
            }
        }
    }
}
