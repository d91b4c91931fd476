//! Tar archives in the ustar, GNU and pax forms, gzipped or not.
//!
//! The `tar` crate would read a long name of any declared size, and cannot go to a member by its offset.

use super::tape::{Bookmark, Tape};
use super::{MAX_IMAGE_BYTES, Record, Records, read_bytes, truncated, until_error};
use crate::{damaged, named};
use std::io::{Read, Result};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const BLOCK: u64 = 512;
/// The most bytes in a long name or a pax header.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
/// The most bookmarks in a gzipped archive, and the fewest members between two of them.
const MAX_BOOKMARKS: usize = 512;
const MIN_SPACING: u64 = 8;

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
    entries: u64,
    /// One at the data of each `spacing`th member.
    bookmarks: Vec<Bookmark>,
    spacing: u64,
}

impl Scanner {
    pub fn open(path: &Path) -> Result<Scanner> {
        let tape = Tape::open(path).map_err(|error| named(path.display(), error))?;
        Ok(Scanner { path: path.into(), tape, next_header: 0, entries: 0, bookmarks: Vec::new(), spacing: MIN_SPACING })
    }

    /// Evenly spread places, the first of which is at the first member. A plain archive has none.
    pub fn into_bookmarks(self) -> Vec<Bookmark> {
        self.bookmarks
    }

    fn count_entry(&mut self) -> Result<()> {
        if self.entries.is_multiple_of(self.spacing) {
            if self.bookmarks.len() == MAX_BOOKMARKS {
                self.bookmarks = self.bookmarks.drain(..).step_by(2).collect();
                self.spacing *= 2;
            }
            self.bookmarks.extend(self.tape.bookmark()?);
        }
        self.entries += 1;
        Ok(())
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
                    self.count_entry()?;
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

/// Reads each stretch between two bookmarks forwards, and changes between the stretches at will.
struct Reader {
    tape: Tape,
    bookmarks: Arc<[Bookmark]>,
    stretch: Option<usize>,
    /// How far each of the other stretches has been read.
    paused: Vec<Option<Bookmark>>,
}

impl Reader {
    fn read(&mut self, offset: u64, size: u64) -> Result<Vec<u8>> {
        if let Some(next) = self.bookmarks.partition_point(|mark| mark.position <= offset).checked_sub(1)
            && (self.stretch != Some(next) || offset < self.tape.position)
        {
            if let Some(last) = self.stretch.replace(next) {
                self.paused[last] = self.tape.bookmark()?;
            }
            let paused = self.paused[next].take().filter(|mark| mark.position <= offset);
            self.tape.resume(paused.unwrap_or_else(|| self.bookmarks[next].clone()))?;
        }
        self.tape.go_to(offset)?;
        read_bytes(&mut self.tape, size, MAX_IMAGE_BYTES)
    }
}

/// Reads the members in the order given. That is quick if, between any two of the scan's bookmarks, their offsets rise.
pub fn records(path: PathBuf, members: Vec<Member>, bookmarks: Arc<[Bookmark]>) -> Result<Records> {
    let tape = Tape::open(&path).map_err(|error| named(path.display(), error))?;
    let mut reader = Reader { tape, stretch: None, paused: vec![None; bookmarks.len()], bookmarks };
    let (mut members, mut repeat) = (members.into_iter().peekable(), None);
    Ok(until_error(move || {
        let Some(Member { name, offset, size, label }) = members.next() else { return Ok(None) };
        let name = format!("{}, {name}", path.display());
        let data = repeat.take().map_or_else(|| reader.read(offset, size), Ok).map_err(|error| named(&name, error))?;
        // Links share their bytes, which gzip would have to go back for.
        repeat = members.peek().filter(|next| next.offset == offset).map(|_| data.clone());
        Ok(Some(Record { name, data, label }))
    }))
}
