//! PNG: as a picture with Pillow's colours, or as the samples that the file stores.

use crate::damaged;
use crate::image::{Image, Size};
use png::{BitDepth, ColorType, Decoder, DecodingError, Reader, Transformations};
use std::io::{Cursor, Error, Result};

const SIGNATURE_BYTES: usize = 8;
/// A chunk's length, kind and checksum.
const FRAME_BYTES: usize = 12;
const LAST_CHUNK: &[u8] = b"\0\0\0\0IEND\xae\x42\x60\x82";

/// A PNG file's samples, with what it says of their meaning.
pub struct Samples {
    /// Rows of whole bytes, with the most significant bits first.
    pub rows: Vec<u8>,
    pub size: Size,
    pub channels: usize,
    pub bits: u8,
    /// The RGB colours and their opacities, if the samples are indices.
    pub palette: Option<(Vec<u8>, Vec<u8>)>,
    pub gamma: Option<f32>,
}

fn refusal(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(_) => damaged("the PNG image is truncated"),
        error => damaged(format!("the PNG image is damaged: {error}")),
    }
}

fn open(data: &[u8], transformations: Transformations) -> Result<(Reader<Cursor<&[u8]>>, Size)> {
    let mut decoder = Decoder::new(Cursor::new(data));
    decoder.set_transformations(transformations);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let (width, height) = decoder.read_header_info().map_err(refusal)?.size();
    let size = Size::declared(width, height)?;
    Ok((decoder.read_info().map_err(refusal)?, size))
}

fn read_frame(data: &[u8], transformations: Transformations) -> Result<Samples> {
    let (mut reader, size) = open(data, transformations)?;
    let mut rows = vec![0; reader.output_buffer_size().ok_or_else(|| damaged("the PNG image is too large"))?];
    reader.next_frame(&mut rows).map_err(refusal)?;
    let (info, (colours, depth)) = (reader.info(), reader.output_color_type());
    let [palette, opacities] = [&info.palette, &info.trns].map(|chunk| chunk.as_deref().unwrap_or_default().to_vec());
    Ok(Samples {
        rows,
        size,
        channels: colours.samples(),
        bits: depth as u8,
        palette: (colours == ColorType::Indexed).then_some((palette, opacities)),
        gamma: info.gamma().map(|gamma| gamma.into_value()),
    })
}

/// The file's whole chunks, followed by the last chunk, if it lacks that.
fn with_last_chunk(data: &[u8]) -> Option<Vec<u8>> {
    let mut end = SIGNATURE_BYTES;
    while let Some(length) = data.get(end..)?.first_chunk() {
        let next = (end + FRAME_BYTES).saturating_add(u32::from_be_bytes(*length) as usize);
        match data.get(end..next) {
            Some(LAST_CHUNK) => return None,
            Some(_) => end = next,
            None => break,
        }
    }
    Some([&data[..end], LAST_CHUNK].concat())
}

/// A file that ends after its pixels has lost nothing, but the decoder must see another chunk to know that.
fn read(data: &[u8], transformations: Transformations) -> Result<Samples> {
    read_frame(data, transformations)
        .or_else(|error| with_last_chunk(data).and_then(|whole| read_frame(&whole, transformations).ok()).ok_or(error))
}

/// The samples as they are stored.
pub fn samples(data: &[u8]) -> Result<Samples> {
    read(data, Transformations::IDENTITY)
}

pub(super) fn size(data: &[u8]) -> Result<Size> {
    Ok(open(data, Transformations::IDENTITY)?.1)
}

/// As in Pillow, palettes are looked up, 16-bit grey keeps its values, and other 16-bit samples keep their high byte.
pub(super) fn decode(data: &[u8]) -> Result<Image> {
    let stored = open(data, Transformations::IDENTITY)?.0.output_color_type();
    if stored != (ColorType::Grayscale, BitDepth::Sixteen) {
        let Samples { rows, size, channels, .. } = read(data, Transformations::normalize_to_color8())?;
        return Image::from_packed(&rows, size, channels);
    }
    let Samples { rows, size, .. } = samples(data)?;
    let bytes: Option<Vec<u8>> = rows.as_chunks().0.iter().map(|&[high, low]| (high == 0).then_some(low)).collect();
    let too_bright = || damaged("its 16-bit values do not fit in RGB: pass loader=vision.io.read_image to keep them");
    Image::from_packed(&bytes.ok_or_else(too_bright)?, size, 1)
}
