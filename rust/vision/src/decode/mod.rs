//! JPEG and PNG files, told apart by their content.

mod jpeg;
mod png;

use crate::colour::luma;
use crate::image::{Image, Region, Size};
use crate::output::{Batch, write_bytes};
use crate::{damaged, unfit};
use std::io::Result;

/// What a file says of itself.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub size: Size,
    /// Grey, grey and alpha, RGB, or RGBA.
    channels: usize,
}

fn is_jpeg(data: &[u8]) -> bool {
    data.starts_with(b"\xff\xd8\xff")
}

pub(crate) fn header(data: &[u8]) -> Result<Header> {
    match data {
        _ if is_jpeg(data) => jpeg::header(data),
        [0x89, b'P', b'N', b'G', ..] => png::header(data),
        _ => Err(damaged("it is neither a JPEG nor a PNG image")),
    }
}

/// A region within the size that the header gives, in RGBA.
pub(crate) fn region(data: &[u8], region: Region) -> Result<Image> {
    if is_jpeg(data) { jpeg::decode(data, region) } else { png::decode(data)?.cropped(region).into_colour() }
}

/// The bytes of an image as planes: grey, grey and alpha, RGB or RGBA for 1 to 4 `channels`, or else the file's own.
pub fn planes<B: Batch>(data: &[u8], channels: Option<usize>) -> Result<B> {
    let Header { size, channels: own } = header(data)?;
    let sources: &[usize] = match channels.unwrap_or(own) {
        1 => &[0],
        2 => &[0, 3],
        3 => &[0, 1, 2],
        4 => &[0, 1, 2, 3],
        other => return Err(unfit(format!("an image has 1 to 4 channels, not {other}"))),
    };
    let mut image = region(data, Region::whole(size))?;
    if sources.len() < 3 {
        image.rows_mut().flat_map(|row| row.as_chunks_mut().0).for_each(|pixel| pixel[0] = luma(*pixel));
    }
    let mut batch = B::new(&[sources.len(), size.height, size.width], false)?;
    for (plane, &source) in batch.memory().chunks_exact_mut(size.height * size.width).zip(sources) {
        write_bytes(&image, source, plane);
    }
    Ok(batch)
}
