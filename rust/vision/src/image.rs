//! Eight-bit images in memory.

use crate::{damaged, unfit};
use std::io::Result;

/// The most pixels in an image. It is Pillow's limit too.
pub const MAX_PIXELS: usize = 178_956_970;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    fn is_allowed(self) -> bool {
        (1..=MAX_PIXELS).contains(&self.width.saturating_mul(self.height))
    }

    /// Refuses what a file's header declares, before any memory is taken for it.
    pub(crate) fn declared(width: u32, height: u32) -> Result<Size> {
        let size = Size { width: width as usize, height: height as usize };
        if !size.is_allowed() {
            return Err(damaged(format!("the image has {width} by {height} pixels, and the limit is {MAX_PIXELS}")));
        }
        Ok(size)
    }

    pub(crate) fn checked(self) -> Result<Size> {
        if !self.is_allowed() {
            let Size { width, height } = self;
            return Err(unfit(format!("an image has from 1 to {MAX_PIXELS} pixels, not {width} by {height}")));
        }
        Ok(self)
    }
}

/// A rectangle within an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub left: usize,
    pub top: usize,
    pub size: Size,
}

impl Region {
    pub fn whole(size: Size) -> Region {
        Region { left: 0, top: 0, size }
    }
}

/// Grey with one byte a pixel, or colour with four: red, green, blue, and alpha or nothing.
pub struct Image {
    pub(crate) size: Size,
    /// Bytes in a pixel.
    pub(crate) depth: usize,
    data: Vec<u8>,
    start: usize,
    stride: usize,
}

impl Image {
    pub(crate) fn blank(size: Size, depth: usize) -> Result<Image> {
        let stride = size.checked()?.width * depth;
        Ok(Image { size, depth, data: vec![0; stride * size.height], start: 0, stride })
    }

    /// From rows without gaps, whose pixels are grey, grey and alpha, RGB or RGBA.
    pub fn from_packed(bytes: &[u8], size: Size, channels: usize) -> Result<Image> {
        if !(1..=4).contains(&channels) || bytes.len() != size.checked()?.width * size.height * channels {
            return Err(unfit(format!("{} bytes are not an image of {size:?} in {channels} channels", bytes.len())));
        }
        let mut image = Image::blank(size, if channels == 1 { 1 } else { 4 })?;
        let pixels = image.data.as_chunks_mut().0.iter_mut();
        match channels {
            2 => pixels.zip(bytes.as_chunks().0).for_each(|(pixel, &[grey, alpha])| *pixel = [grey, grey, grey, alpha]),
            3 => pixels.zip(bytes.as_chunks().0).for_each(|(pixel, &[r, g, b])| *pixel = [r, g, b, 255]),
            _ => image.data.copy_from_slice(bytes),
        }
        Ok(image)
    }

    /// Channels, height and width.
    pub(crate) fn shape(&self) -> [usize; 3] {
        [self.depth.min(3), self.size.height, self.size.width]
    }

    #[inline]
    pub(crate) fn row(&self, y: usize) -> &[u8] {
        &self.data[self.start + y * self.stride..][..self.size.width * self.depth]
    }

    #[inline]
    pub(crate) fn row_mut(&mut self, y: usize) -> &mut [u8] {
        &mut self.data[self.start + y * self.stride..][..self.size.width * self.depth]
    }

    #[inline]
    pub(crate) fn pixel(&self, x: usize, y: usize) -> &[u8] {
        &self.row(y)[x * self.depth..][..self.depth]
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.size.height).map(|y| self.row(y))
    }

    pub(crate) fn rows_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut [u8]> {
        let length = self.size.width * self.depth;
        self.data[self.start..].chunks_mut(self.stride).take(self.size.height).map(move |row| &mut row[..length])
    }

    /// A part of the image, without a copy.
    pub(crate) fn cropped(self, Region { left, top, size }: Region) -> Image {
        assert!(left + size.width <= self.size.width && top + size.height <= self.size.height);
        Image { size, start: self.start + top * self.stride + left * self.depth, ..self }
    }
}
