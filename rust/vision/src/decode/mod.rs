//! JPEG and PNG files, told apart by their content.

pub mod jpeg;
pub mod png;

use crate::damaged;
use crate::image::{Image, Region, Size};
use std::io::Result;

fn is_jpeg(data: &[u8]) -> bool {
    data.starts_with(b"\xff\xd8\xff")
}

/// The size that the file's header declares.
pub(crate) fn size(data: &[u8]) -> Result<Size> {
    match data {
        _ if is_jpeg(data) => jpeg::size(data),
        [0x89, b'P', b'N', b'G', ..] => png::size(data),
        _ => Err(damaged("it is neither a JPEG nor a PNG image")),
    }
}

/// A region within that size, in RGBA.
pub(crate) fn region(data: &[u8], region: Region) -> Result<Image> {
    if is_jpeg(data) { jpeg::decode(data, region) } else { png::decode(data)?.cropped(region).into_colour() }
}
