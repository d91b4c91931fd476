//! JPEG, by libjpeg-turbo's decoder with its default settings, as in Pillow.
//!
//! The library reports an error by calling a function that must not return. Ours unwinds, through C code that is
//! compiled to allow it, to `with_decoder`.

use crate::colour::luma;
use crate::damaged;
use crate::image::{Image, Region, Size};
use crate::output::{Batch, write_bytes};
use mozjpeg_sys::*;
use std::ffi::CStr;
use std::io::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

const END_OF_IMAGE: &[u8] = b"\xff\xd9";
/// Chroma is interpolated from its neighbours, so a region is decoded with this many more pixels around it.
const MARGIN: usize = 8;
/// The library's `JMSG_LENGTH_MAX`.
const MESSAGE_BYTES: usize = 200;

/// Whether the library has SIMD code for this processor. On x86-64, it has none if it was built without nasm.
pub fn has_simd() -> bool {
    // SAFETY: every build of the library defines this function, which only asks for the processor's features.
    unsafe extern "C" {
        safe fn jsimd_can_ycc_rgb() -> c_int;
    }
    jsimd_can_ycc_rgb() != 0
}

unsafe extern "C-unwind" fn on_error(common: &mut jpeg_common_struct) {
    type Format = unsafe extern "C-unwind" fn(&mut jpeg_common_struct, *mut u8);
    let mut text = [0; MESSAGE_BYTES];
    // SAFETY: `err` is the manager that `with_decoder` set. Its function writes up to `MESSAGE_BYTES` through the
    // pointer, which the bindings declare as a shorter, constant array.
    unsafe {
        if let Some(format) = (*common.err).format_message {
            std::mem::transmute::<*const (), Format>(format as *const ())(common, text.as_mut_ptr());
        }
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    resume_unwind(Box::new(damaged(format!("the JPEG image is damaged or unsupported: {text}"))))
}

/// Of the warnings, only running out of data is an error. Many real files draw the others, and Pillow reads them.
unsafe extern "C-unwind" fn on_message(common: &mut jpeg_common_struct, level: c_int) {
    // SAFETY: `err` is the manager that `with_decoder` set.
    if level < 0 && unsafe { (*common.err).msg_code } == JWRN_JPEG_EOF as c_int {
        resume_unwind(Box::new(damaged("the JPEG image is truncated")))
    }
}

/// Runs `work` on a decoder that has read the header.
fn with_decoder<T>(data: &[u8], work: impl FnOnce(&mut jpeg_decompress_struct, Size) -> Result<T>) -> Result<T> {
    // SAFETY: the library expects both structures zeroed. They and `data` stay in place until the decoder is
    // destroyed, which is allowed in any state.
    unsafe {
        let (mut errors, mut decoder): (jpeg_error_mgr, jpeg_decompress_struct) = std::mem::zeroed();
        jpeg_std_error(&mut errors);
        errors.error_exit = Some(on_error);
        errors.emit_message = Some(on_message);
        decoder.common.err = &raw mut errors;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            jpeg_create_decompress(&mut decoder);
            jpeg_mem_src(&mut decoder, data.as_ptr(), data.len() as c_ulong);
            jpeg_read_header(&mut decoder, 1);
            let size = Size::declared(decoder.image_width, decoder.image_height)?;
            work(&mut decoder, size)
        }));
        jpeg_destroy_decompress(&mut decoder);
        outcome.unwrap_or_else(|payload| Err(*payload.downcast::<Error>().unwrap_or_else(|other| resume_unwind(other))))
    }
}

pub(super) fn size(data: &[u8]) -> Result<Size> {
    with_decoder(data, |_, size| Ok(size))
}

/// The image's planes as torchvision gives them: grey or RGB if `is_grey` says which, or else the file's own.
pub fn planes<B: Batch>(data: &[u8], is_grey: Option<bool>) -> Result<B> {
    let (size, own) = with_decoder(data, |decoder, size| Ok((size, decoder.num_components)))?;
    let whole = Region::whole(size);
    let (image, channels) = match (is_grey, own) {
        (None, 4) => (read(data, whole, |_| JCS_CMYK)?.0, 4),
        (Some(true), 4) => {
            let mut image = decode(data, whole)?;
            image.rows_mut().flat_map(|row| row.as_chunks_mut().0).for_each(|pixel| pixel[0] = luma(*pixel));
            (image, 1)
        }
        (None, 1) | (Some(true), _) => (read(data, whole, |_| JCS_GRAYSCALE)?.0, 1),
        _ => (decode(data, whole)?, 3),
    };
    let mut batch = B::new(&[channels, size.height, size.width], false)?;
    for (channel, plane) in batch.memory().chunks_exact_mut(size.height * size.width).enumerate() {
        write_bytes(&image, channel, plane);
    }
    Ok(batch)
}

/// A region in RGBA.
pub(super) fn decode(data: &[u8], region: Region) -> Result<Image> {
    let (mut image, space) = read(data, region, |channels| if channels == 4 { JCS_CMYK } else { JCS_EXT_RGBA })?;
    if space == JCS_CMYK {
        image.rows_mut().flat_map(|row| row.as_chunks_mut().0).for_each(|pixel| *pixel = from_ink(*pixel));
    }
    Ok(image)
}

/// A region in the colour space that `choose` gives for the file's number of channels. It does little more than the
/// entropy decoding outside the region, and nothing below it.
fn read(data: &[u8], region: Region, choose: fn(c_int) -> J_COLOR_SPACE) -> Result<(Image, J_COLOR_SPACE)> {
    with_decoder(data, |decoder, size| {
        let space = choose(decoder.num_components);
        let depth = if space == JCS_GRAYSCALE { 1 } else { 4 };
        decoder.out_color_space = space;
        // SAFETY: the header has been read.
        unsafe { jpeg_start_decompress(decoder) };
        // A file without its last marker may be truncated, which only decoding all of it can tell. Files of several
        // scans are decoded whole too: their blocks may be smoothed with their neighbours, and skipping gains little.
        // SAFETY: as above.
        let is_plain = data.ends_with(END_OF_IMAGE) && unsafe { jpeg_has_multiple_scans(decoder) } == 0;
        let mut part = Region::whole(size);
        if is_plain {
            let right = size.width.min(region.left + region.size.width + MARGIN);
            let mut left = region.left.saturating_sub(MARGIN) as JDIMENSION;
            let mut width = right as JDIMENSION - left;
            // SAFETY: no row has been read, and the columns lie in the image. The call widens them to whole blocks.
            unsafe { jpeg_crop_scanline(decoder, &mut left, &mut width) };
            // Whole rows of blocks are skipped, up to a margin above the region.
            let block = 8 * decoder.max_v_samp_factor as usize;
            let top = region.top.saturating_sub(MARGIN) / block * block;
            // SAFETY: fewer rows are skipped than the image has.
            unsafe { jpeg_skip_scanlines(decoder, top as JDIMENSION) };
            let size = Size { width: width as usize, height: region.top + region.size.height - top };
            part = Region { left: left as usize, top, size };
        }
        let mut image = Image::blank(part.size, depth)?;
        assert!(decoder.output_width as usize == part.size.width && decoder.output_components as usize == depth);
        let mut rows: Vec<_> = image.rows_mut().map(<[u8]>::as_mut_ptr).collect();
        let mut rest = &mut rows[..];
        while !rest.is_empty() {
            // SAFETY: each pointer has room for a row of the output, as asserted.
            match unsafe { jpeg_read_scanlines(decoder, rest.as_mut_ptr(), rest.len() as JDIMENSION) } {
                0 => return Err(damaged("the JPEG image is truncated")),
                count => rest = &mut rest[count as usize..],
            }
        }
        Ok((image.cropped(Region { left: region.left - part.left, top: region.top - part.top, ..region }), space))
    })
}

/// CMYK, stored inverted as Adobe's programs do.
fn from_ink([cyan, magenta, yellow, paper]: [u8; 4]) -> [u8; 4] {
    let light = |stored: u8| paper - ((u32::from(255 - stored) * u32::from(paper) + 127) / 255) as u8;
    [light(cyan), light(magenta), light(yellow), 255]
}
