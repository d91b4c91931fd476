//! Tar archives and RecordIO shards.

use super::{detached, words_of};
use crate::generator::PyGenerator;
use parking_lot::Mutex;
use pyo3::prelude::*;
use rushlight_vision::archive::{self, Bookmark, Records, recordio, tar};
use std::path::PathBuf;
use std::sync::Arc;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<RecordStream>()?;
    module.add_class::<ShardEncoder>()?;
    module.add_class::<TarFile>()?;
    add_functions!(module: scan_shard, scan_tar);
    Ok(())
}

#[pyfunction]
fn scan_shard(py: Python<'_>, path: PathBuf) -> PyResult<Vec<(u64, u64)>> {
    detached(py, || recordio::chunks(&path))
}

/// Calls `visit(name, kind, target, offset, size)` for each member.
#[pyfunction]
fn scan_tar(path: PathBuf, visit: &Bound<'_, PyAny>) -> PyResult<TarFile> {
    let mut scanner = detached(visit.py(), || tar::Scanner::open(&path))?;
    while let Some(entry) = detached(visit.py(), || scanner.next_entry())? {
        visit.call1((entry.name, char::from(entry.kind), entry.target, entry.offset, entry.size))?;
    }
    Ok(TarFile { path, bookmarks: scanner.into_bookmarks().into() })
}

/// An archive, with the bookmarks that a scan has left in it.
#[pyclass(frozen, module = "rushlight._C")]
struct TarFile {
    path: PathBuf,
    bookmarks: Arc<[Bookmark]>,
}

#[pymethods]
impl TarFile {
    /// Without a scan, a gzipped archive is read forwards only.
    #[new]
    fn new(path: PathBuf) -> TarFile {
        TarFile { path, bookmarks: Arc::default() }
    }

    /// The offsets at which reading can start in a gzipped archive. A plain one has none.
    fn bookmarks(&self) -> Vec<u64> {
        self.bookmarks.iter().map(|mark| mark.position).collect()
    }

    fn records(&self, py: Python<'_>, members: Vec<(String, u64, u64, i64)>) -> PyResult<RecordStream> {
        let members = members.into_iter().map(|(name, offset, size, label)| tar::Member { name, offset, size, label });
        let records = detached(py, || tar::records(self.path.clone(), members.collect(), self.bookmarks.clone()))?;
        Ok(RecordStream(Mutex::new(records)))
    }
}

/// An iterator over `(name, bytes, label)`.
#[pyclass(frozen, module = "rushlight._C")]
pub struct RecordStream(Mutex<Records>);

impl RecordStream {
    /// Leaves this one empty.
    pub fn take(&self) -> Records {
        std::mem::replace(&mut self.0.lock(), Box::new(std::iter::empty()))
    }
}

#[pymethods]
impl RecordStream {
    #[staticmethod]
    fn of_shards(pieces: Vec<(PathBuf, u64, u64, u64, u64)>) -> RecordStream {
        let piece = |(path, offset, before, start, end)| recordio::Piece { path, offset, before, records: start..end };
        RecordStream(Mutex::new(recordio::records(pieces.into_iter().map(piece).collect())))
    }

    fn shuffled(&self, capacity: usize, generator: &PyGenerator) -> RecordStream {
        RecordStream(Mutex::new(archive::shuffled(self.take(), capacity, words_of(&generator.0))))
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<(String, Vec<u8>, i64)>> {
        Ok(detached(py, || self.0.lock().next().transpose())?.map(|record| (record.name, record.data, record.label)))
    }
}

#[pyclass(module = "rushlight._C")]
struct ShardEncoder(recordio::Encoder);

#[pymethods]
impl ShardEncoder {
    #[new]
    fn new() -> Self {
        ShardEncoder(recordio::Encoder::default())
    }

    fn push(&mut self, py: Python<'_>, image: &[u8], label: i64) -> PyResult<Vec<u8>> {
        detached(py, || self.0.push(image, label))
    }

    fn flush(&mut self, py: Python<'_>) -> PyResult<Vec<u8>> {
        detached(py, || self.0.flush())
    }
}
