//! A file's bytes by their offsets, whether it is gzipped or not.

use super::as_damage;
use super::gzip::Gzip;
use crate::damaged;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result, Seek, SeekFrom};
use std::path::Path;

/// A place in a gzipped file from which reading can go on. It takes about 43 KiB.
#[derive(Clone)]
pub struct Bookmark {
    /// In the decompressed bytes.
    pub position: u64,
    file_position: u64,
    gzip: Gzip,
}

pub(super) struct Tape {
    file: BufReader<File>,
    gzip: Option<Gzip>,
    pub position: u64,
}

impl Read for Tape {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = match &mut self.gzip {
            None => self.file.read(buffer)?,
            Some(gzip) => gzip.read(&mut self.file, buffer).map_err(as_damage)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Tape {
    pub fn open(path: &Path) -> Result<Tape> {
        let mut file = BufReader::new(File::open(path)?);
        let gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]).then(Gzip::default);
        Ok(Tape { file, gzip, position: 0 })
    }

    /// Going past the end shows at the next read.
    pub fn go_to(&mut self, offset: u64) -> Result<()> {
        if self.gzip.is_none() {
            self.file.seek_relative(offset.wrapping_sub(self.position) as i64)?;
            self.position = offset;
            return Ok(());
        }
        let distance = offset.checked_sub(self.position).ok_or_else(|| damaged("gzip is read forwards only"))?;
        io::copy(&mut self.take(distance), &mut io::sink()).map(drop)
    }

    /// A plain file needs none.
    pub fn bookmark(&mut self) -> Result<Option<Bookmark>> {
        let Some(gzip) = self.gzip.clone() else { return Ok(None) };
        Ok(Some(Bookmark { position: self.position, file_position: self.file.stream_position()?, gzip }))
    }

    pub fn resume(&mut self, Bookmark { position, file_position, gzip }: Bookmark) -> Result<()> {
        self.file.seek(SeekFrom::Start(file_position))?;
        (self.position, self.gzip) = (position, Some(gzip));
        Ok(())
    }
}
