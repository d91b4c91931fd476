//! Files that hold many images. No length in them is believed: memory grows only as the bytes arrive.

mod gob;
mod gzip;
pub mod recordio;
mod tape;
pub mod tar;

pub use tape::Bookmark;

use crate::{Words, below, damaged};
use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result};
use std::path::Path;

/// The most bytes in one image's file.
pub const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// An image's file, and its label.
pub struct Record {
    /// For messages.
    pub name: String,
    pub data: Vec<u8>,
    pub label: i64,
}

pub type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;

fn truncated() -> Error {
    damaged("it is truncated")
}

/// Decompressors report damage under several kinds.
fn as_damage(error: Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => truncated(),
        _ if error.raw_os_error().is_some() => error,
        _ => damaged(error),
    }
}

fn read_bytes(reader: impl Read, length: u64, limit: u64) -> Result<Vec<u8>> {
    if length > limit {
        return Err(damaged(format!("it declares {length} bytes in one piece, and the limit is {limit}")));
    }
    let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
    reader.take(length).read_to_end(&mut bytes).map_err(as_damage)?;
    if bytes.len() as u64 == length { Ok(bytes) } else { Err(truncated()) }
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    read_bytes(&file, file.metadata()?.len(), MAX_IMAGE_BYTES)
}

/// Gives a random one of the `capacity` records that it holds, each time.
pub fn shuffled(mut records: Records, capacity: usize, mut words: Box<Words>) -> Records {
    let mut buffer = Vec::new();
    Box::new(std::iter::from_fn(move || {
        for record in records.by_ref().take(capacity.max(1) - buffer.len()) {
            match record {
                Ok(record) => buffer.push(record),
                error => return Some(error),
            }
        }
        (!buffer.is_empty()).then(|| Ok(buffer.swap_remove(below(&mut words, buffer.len()))))
    }))
}

/// The records that `next` gives, until it has no more or fails.
fn until_error(mut next: impl FnMut() -> Result<Option<Record>> + Send + 'static) -> Records {
    let mut failed = false;
    Box::new(std::iter::from_fn(move || {
        let record = if failed { None } else { next().transpose() };
        failed = !matches!(record, Some(Ok(_)));
        record
    }))
}
