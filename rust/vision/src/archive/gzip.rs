//! A gzip decoder whose state can be copied, so that reading can start again in the middle. flate2's cannot be.

use super::truncated;
use crate::damaged;
use flate2::bufread::GzDecoder;
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};
use std::io::{BufRead, Result};

#[derive(Clone)]
struct Member {
    state: Box<InflateState>,
    checksum: crc32fast::Hasher,
    length: u32,
}

impl Member {
    fn start(file: &mut impl BufRead) -> Result<Member> {
        // Making this reads the header, and no more.
        if GzDecoder::new(&mut *file).header().is_none() {
            return Err(if file.fill_buf()?.is_empty() { truncated() } else { damaged("a gzip header is damaged") });
        }
        Ok(Member { state: InflateState::new_boxed(DataFormat::Raw), checksum: crc32fast::Hasher::new(), length: 0 })
    }

    fn finish(self, file: &mut impl BufRead) -> Result<()> {
        let mut trailer = [[0; 4]; 2];
        file.read_exact(trailer.as_flattened_mut())?;
        let is_whole = trailer.map(u32::from_le_bytes) == [self.checksum.finalize(), self.length];
        if is_whole { Ok(()) } else { Err(damaged("the gzip stream has a bad checksum")) }
    }
}

/// Reads members one after another. Zeros may follow each, since bsdtar pads its output to whole blocks.
#[derive(Clone, Default)]
pub struct Gzip(Option<Member>);

impl Gzip {
    /// As `Read::read`, from a file that is where the last call left it.
    pub fn read(&mut self, file: &mut impl BufRead, buffer: &mut [u8]) -> Result<usize> {
        while !buffer.is_empty() && (self.0.is_some() || skip_zeros(file)?) {
            let mut member = self.0.take().map_or_else(|| Member::start(file), Ok)?;
            let step = inflate(&mut member.state, file.fill_buf()?, buffer, MZFlush::None);
            file.consume(step.bytes_consumed);
            member.checksum.update(&buffer[..step.bytes_written]);
            member.length = member.length.wrapping_add(step.bytes_written as u32);
            match step.status {
                Ok(MZStatus::StreamEnd) => member.finish(file)?,
                Ok(_) => self.0 = Some(member),
                Err(MZError::Buf) => return Err(truncated()),
                Err(_) => return Err(damaged("the gzip stream is damaged")),
            }
            if step.bytes_written > 0 {
                return Ok(step.bytes_written);
            }
        }
        Ok(0)
    }
}

/// Says whether anything follows them.
fn skip_zeros(file: &mut impl BufRead) -> Result<bool> {
    loop {
        let bytes = file.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => file.consume(zeros),
        }
    }
}
