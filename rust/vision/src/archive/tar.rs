//! Tar archives in the ustar, GNU and pax forms, gzipped or not.
//!
//! The `tar` crate would read a long name of any declared size, and cannot go to a member by its offset.

use super::{MAX_IMAGE_BYTES, Record, Records, as_damage, read_bytes, truncated, until_error};
use crate::{damaged, named};
use flate2::bufread::MultiGzDecoder;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Result};
use std::path::{Path, PathBuf};

const BLOCK: u64 = 512;
/// The most bytes in a long name or a pax header.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;

enum Source {
    Plain(BufReader<File>),
    Gzip(Box<MultiGzDecoder<BufReader<File>>>),
}

/// The archive's bytes, read forwards, or in any order if it is not compressed.
struct Tape {
    source: Source,
    position: u64,
}

impl Read for Tape {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let count = match &mut self.source {
            Source::Plain(file) => file.read(buffer)?,
            Source::Gzip(stream) => stream.read(buffer).map_err(as_damage)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Tape {
    fn open(path: &Path) -> Result<Tape> {
        let mut file = BufReader::new(File::open(path)?);
        let source = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Source::Gzip(Box::new(MultiGzDecoder::new(file))),
            _ => Source::Plain(file),
        };
        Ok(Tape { source, position: 0 })
    }

    /// Going past the end shows at the next read.
    fn go_to(&mut self, offset: u64) -> Result<()> {
        if let Source::Plain(file) = &mut self.source {
            file.seek_relative(offset.wrapping_sub(self.position) as i64)?;
            self.position = offset;
            return Ok(());
        }
        let distance = offset.checked_sub(self.position).ok_or_else(|| damaged("gzip is read forwards only"))?;
        io::copy(&mut self.take(distance), &mut io::sink()).map(drop)
    }
}

/// A member of the archive.
pub struct Entry {
    pub name: Vec<u8>,
    /// The header's type flag.
    pub kind: u8,
    /// What a link leads to.
    pub target: Vec<u8>,
    pub offset: u64,
    pub size: u64,
}

fn text(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn digits(field: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(text(field).trim_ascii()).ok()?;
    if digits.is_empty() { Some(0) } else { u64::from_str_radix(digits, radix).ok() }
}

/// Octal digits, or GNU's big-endian bytes.
fn number(field: &[u8]) -> Option<u64> {
    match field {
        [0x80, bytes @ ..] => {
            bytes.iter().try_fold(0u64, |value, &byte| Some(value.checked_mul(256)? | u64::from(byte)))
        }
        _ => digits(field, 8),
    }
}

fn has_right_checksum(header: &[u8]) -> bool {
    let bytes = header[..148].iter().chain(b"        ").chain(&header[156..]);
    let unsigned: i64 = bytes.clone().map(|&byte| i64::from(byte)).sum();
    // Some old writers summed signed bytes.
    let signed: i64 = bytes.map(|&byte| i64::from(byte as i8)).sum();
    number(&header[148..156]).is_some_and(|sum| [unsigned, signed].contains(&(sum as i64)))
}

/// What earlier headers say of the next member.
#[derive(Default)]
struct Overrides {
    name: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
    size: Option<u64>,
    is_sparse: bool,
}

impl Overrides {
    /// Lines of the form `length key=value`.
    fn read_pax(&mut self, mut lines: &[u8]) -> Option<()> {
        while lines.first().is_some_and(|&byte| byte != 0) {
            let space = lines.iter().position(|&byte| byte == b' ')?;
            let (line, rest) = lines.split_at_checked(digits(&lines[..space], 10)?.try_into().ok()?)?;
            let mut parts = line.get(space + 1..)?.strip_suffix(b"\n")?.splitn(2, |&byte| byte == b'=');
            match (parts.next()?, parts.next()?) {
                (b"path" | b"GNU.sparse.name", value) => self.name = Some(value.to_vec()),
                (b"linkpath", value) => self.target = Some(value.to_vec()),
                (b"size", value) => self.size = Some(digits(value, 10)?),
                (key, _) => self.is_sparse |= key.starts_with(b"GNU.sparse."),
            }
            lines = rest;
        }
        Some(())
    }
}

/// Goes through the headers. A gzipped archive is read to its end, which verifies its checksum.
pub struct Scanner {
    path: PathBuf,
    tape: Tape,
    next_header: u64,
}

impl Scanner {
    pub fn open(path: &Path) -> Result<Scanner> {
        let tape = Tape::open(path).map_err(|error| named(path.display(), error))?;
        Ok(Scanner { path: path.into(), tape, next_header: 0 })
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.tape.source, Source::Gzip(_))
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.read_entry().map_err(|error| named(self.path.display(), error))
    }

    /// Blocks of zeros end an archive, but another may have been joined on.
    fn read_header(&mut self) -> Result<Option<Vec<u8>>> {
        self.tape.go_to(self.next_header)?;
        let (mut header, mut has_ended) = (Vec::with_capacity(BLOCK as usize), false);
        loop {
            let start = self.tape.position;
            header.clear();
            let is_whole = self.tape.by_ref().take(BLOCK).read_to_end(&mut header)? == BLOCK as usize;
            match (header.iter().all(|&byte| byte == 0), is_whole) {
                (true, true) => has_ended = true,
                (true, false) if has_ended => return Ok(None),
                (false, true) if has_right_checksum(&header) => return Ok(Some(header)),
                _ if start == 0 => return Err(damaged("it is not a tar archive, plain or gzipped")),
                (_, true) => return Err(damaged(format!("the header at byte {start} has a bad checksum"))),
                (_, false) => return Err(truncated()),
            }
        }
    }

    fn read_entry(&mut self) -> Result<Option<Entry>> {
        let mut overrides = Overrides::default();
        while let Some(header) = self.read_header()? {
            let (kind, offset) = (header[156], self.tape.position);
            let bad = || damaged(format!("the header at byte {} is malformed", offset - BLOCK));
            let size = match kind {
                b'1'..=b'6' => Some(0),
                b'L' | b'K' | b'x' | b'g' => number(&header[124..136]),
                _ => overrides.size.or_else(|| number(&header[124..136])),
            };
            let size = size.filter(|&size| size < 1 << 44).ok_or_else(bad)?;
            self.next_header = offset + size.next_multiple_of(BLOCK);
            let mut extension = || read_bytes(&mut self.tape, size, MAX_EXTENSION_BYTES);
            match kind {
                b'L' => overrides.name = Some(text(&extension()?).to_vec()),
                b'K' => overrides.target = Some(text(&extension()?).to_vec()),
                b'x' => overrides.read_pax(&extension()?).ok_or_else(bad)?,
                b'g' => {}
                _ => {
                    let name = overrides.name.unwrap_or_else(|| match text(&header[345..500]) {
                        prefix @ [_, ..] if &header[257..263] == b"ustar\0" => {
                            [prefix, text(&header[..100])].join(&b'/')
                        }
                        _ => text(&header[..100]).to_vec(),
                    });
                    let target = overrides.target.unwrap_or_else(|| text(&header[157..257]).to_vec());
                    let kind = if overrides.is_sparse { b'S' } else { kind };
                    return Ok(Some(Entry { name, kind, target, offset, size }));
                }
            }
        }
        Ok(None)
    }
}

/// An image that the scan found.
pub struct Member {
    pub name: String,
    pub offset: u64,
    pub size: u64,
    pub label: i64,
}

/// Reads the members in the order given, which in a gzipped archive must be that of their offsets.
pub fn records(path: PathBuf, members: Vec<Member>) -> Result<Records> {
    let mut tape = Tape::open(&path).map_err(|error| named(path.display(), error))?;
    let (mut members, mut repeat) = (members.into_iter().peekable(), None);
    Ok(until_error(move || {
        let Some(Member { name, offset, size, label }) = members.next() else { return Ok(None) };
        let name = format!("{}, {name}", path.display());
        let mut read = || tape.go_to(offset).and_then(|()| read_bytes(&mut tape, size, MAX_IMAGE_BYTES));
        let data = repeat.take().map_or_else(&mut read, Ok).map_err(|error| named(&name, error))?;
        // Links share their bytes, which gzip cannot go back for.
        repeat = members.peek().filter(|next| next.offset == offset).map(|_| data.clone());
        Ok(Some(Record { name, data, label }))
    }))
}
