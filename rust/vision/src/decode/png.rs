//! PNG. Palettes are looked up, and 16-bit samples keep their high byte.

use super::Header;
use crate::damaged;
use crate::image::{Image, Size};
use png::{Decoder, DecodingError, Reader, Transformations};
use std::io::{Cursor, Error, Result};

fn refusal(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(_) => damaged("the PNG image is truncated"),
        error => damaged(format!("the PNG image is damaged: {error}")),
    }
}

fn open(data: &[u8]) -> Result<(Reader<Cursor<&[u8]>>, Header)> {
    let mut decoder = Decoder::new(Cursor::new(data));
    decoder.set_transformations(Transformations::normalize_to_color8());
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let (width, height) = decoder.read_header_info().map_err(refusal)?.size();
    let size = Size::declared(width, height)?;
    let reader = decoder.read_info().map_err(refusal)?;
    let channels = reader.output_color_type().0.samples();
    Ok((reader, Header { size, channels }))
}

pub fn header(data: &[u8]) -> Result<Header> {
    Ok(open(data)?.1)
}

pub fn decode(data: &[u8]) -> Result<Image> {
    let (mut reader, Header { size, channels }) = open(data)?;
    let mut packed = vec![0; size.width * size.height * channels];
    reader.next_frame(&mut packed).and_then(|_| reader.finish()).map_err(refusal)?;
    Image::from_packed(&packed, size, channels)
}
