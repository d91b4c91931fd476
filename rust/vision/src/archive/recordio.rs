//! RecordIO shards: chunks of records, each chunk with a header of five little-endian words.

use super::{MAX_IMAGE_BYTES, Record, Records, as_damage, gob, read_bytes, truncated, until_error};
use crate::{damaged, named, unfit};
use std::fs::File;
use std::io::{Cursor, Read, Result, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

const MAGIC: u32 = 0x0102_0304;
const HEADER_BYTES: u64 = 20;
const PLAIN: u32 = 0;
const SNAPPY: u32 = 1;
const GZIP: u32 = 2;
/// A chunk is written when the next record would take it past this.
const CHUNK_BYTES: usize = 32 << 20;
/// Room for the largest image, its record and its compressor's frames.
const MAX_CHUNK_BYTES: u64 = MAX_IMAGE_BYTES + (1 << 20);

struct Header {
    checksum: u32,
    compressor: u32,
    length: u64,
    count: u64,
}

impl Header {
    fn read(file: &mut File, offset: u64) -> Result<Header> {
        let mut words = [[0; 4]; 5];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(words.as_flattened_mut()).map_err(as_damage)?;
        let [magic, checksum, compressor, length, count] = words.map(u32::from_le_bytes);
        if magic != MAGIC {
            return Err(damaged(format!("no RecordIO chunk starts at byte {offset}")));
        }
        Ok(Header { checksum, compressor, length: length.into(), count: count.into() })
    }
}

/// A chunk that is being read.
struct Chunk {
    body: Box<dyn Read + Send>,
    left: u64,
}

impl Chunk {
    fn open(file: &mut File, offset: u64) -> Result<Chunk> {
        let header = Header::read(file, offset)?;
        let stored = read_bytes(file, header.length, MAX_CHUNK_BYTES)?;
        if crc32fast::hash(&stored) != header.checksum {
            return Err(damaged(format!("the chunk at byte {offset} has a bad checksum")));
        }
        let body: Box<dyn Read + Send> = match header.compressor {
            PLAIN => Box::new(Cursor::new(stored)),
            SNAPPY => Box::new(snap::read::FrameDecoder::new(Cursor::new(stored))),
            GZIP => Box::new(flate2::bufread::MultiGzDecoder::new(Cursor::new(stored))),
            other => return Err(damaged(format!("the chunk at byte {offset} has the unknown compressor {other}"))),
        };
        let mut chunk = Chunk { body, left: header.count };
        chunk.check_end()?;
        Ok(chunk)
    }

    /// No checksum covers the count, so it is checked against the body.
    fn check_end(&mut self) -> Result<()> {
        if self.left == 0 && self.body.read(&mut [0]).map_err(as_damage)? > 0 {
            return Err(damaged("a chunk holds more records than it declares"));
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Vec<u8>> {
        self.left = self.left.checked_sub(1).ok_or_else(|| damaged("it has changed since it was opened"))?;
        let mut length = [0; 4];
        self.body.read_exact(&mut length).map_err(as_damage)?;
        let record = read_bytes(&mut self.body, u32::from_le_bytes(length).into(), MAX_CHUNK_BYTES)?;
        self.check_end()?;
        Ok(record)
    }
}

/// The offset and the number of records of each chunk, from the headers alone.
pub fn chunks(path: &Path) -> Result<Vec<(u64, u64)>> {
    let scan = || {
        let mut file = File::open(path)?;
        let (end, mut offset, mut chunks) = (file.metadata()?.len(), 0, Vec::new());
        while offset < end {
            let header = Header::read(&mut file, offset)?;
            match header.count {
                // Nothing else will look at it.
                0 => drop(Chunk::open(&mut file, offset)?),
                count => chunks.push((offset, count)),
            }
            offset += HEADER_BYTES + header.length;
        }
        if offset == end { Ok(chunks) } else { Err(truncated()) }
    };
    scan().map_err(|error| named(path.display(), error))
}

/// Some of the records of one chunk.
pub struct Piece {
    pub path: PathBuf,
    pub offset: u64,
    /// How many records of the shard come before the chunk.
    pub before: u64,
    /// Numbered within the chunk.
    pub records: Range<u64>,
}

impl Piece {
    fn next(&mut self, chunk: &mut Option<Chunk>) -> Result<Option<Record>> {
        let Some(number) = self.records.next() else { return Ok(None) };
        let chunk = match chunk {
            Some(chunk) => chunk,
            None => {
                let chunk = chunk.insert(Chunk::open(&mut File::open(&self.path)?, self.offset)?);
                (0..number).try_for_each(|_| chunk.next().map(drop))?;
                chunk
            }
        };
        let (mut data, number) = (chunk.next()?, self.before + number);
        let (image, label) =
            gob::decode(&data).ok_or_else(|| damaged(format!("record {number} is not an image with a label")))?;
        data.truncate(image.end);
        data.drain(..image.start);
        Ok(Some(Record { name: format!("{}, record {number}", self.path.display()), data, label }))
    }
}

pub fn records(mut pieces: Vec<Piece>) -> Records {
    pieces.reverse();
    let mut chunk = None;
    until_error(move || {
        while let Some(piece) = pieces.last_mut() {
            if let Some(record) = piece.next(&mut chunk).map_err(|error| named(piece.path.display(), error))? {
                return Ok(Some(record));
            }
            pieces.pop();
            chunk = None;
        }
        Ok(None)
    })
}

/// Turns images into the bytes of a shard.
#[derive(Default)]
pub struct Encoder {
    body: Vec<u8>,
    count: usize,
}

impl Encoder {
    /// Adds a record, and returns the bytes that are ready, which is often none.
    pub fn push(&mut self, image: &[u8], label: i64) -> Result<Vec<u8>> {
        if image.len() as u64 > MAX_IMAGE_BYTES {
            return Err(unfit(format!("it has {} bytes, and the limit is {MAX_IMAGE_BYTES}", image.len())));
        }
        let record = gob::encode(image, label);
        let is_full = self.body.len() - 4 * self.count + record.len() > CHUNK_BYTES;
        let ready = if is_full { self.flush()? } else { Vec::new() };
        self.body.extend((record.len() as u32).to_le_bytes());
        self.body.extend(record);
        self.count += 1;
        Ok(ready)
    }

    /// The remaining records, as a chunk.
    pub fn flush(&mut self) -> Result<Vec<u8>> {
        let Encoder { body, count } = std::mem::take(self);
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut compressor = snap::write::FrameEncoder::new(vec![0; HEADER_BYTES as usize]);
        compressor.write_all(&body)?;
        let mut chunk = compressor.into_inner().map_err(|error| error.into_error())?;
        let (header, stored) = chunk.split_at_mut(HEADER_BYTES as usize);
        let words = [MAGIC, crc32fast::hash(stored), SNAPPY, stored.len() as u32, count as u32];
        header.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        Ok(chunk)
    }
}
