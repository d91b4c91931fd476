//! Launches that run together on one tile of their buffers after another, so that what they hand on stays in cache.

use super::arena;
use super::tape::{Access, Address, Launch};
use parking_lot::Mutex;
use rushlight_base::{Buffer, Dims, Result};
use rushlight_cpu::{Workspace, num_threads, parallel_with};
use smallvec::SmallVec;

/// All buffers have the same sizes up to `dim`. A tile has one entry of each dimension before that, and `rows` of it.
pub struct Group {
    pub kind: &'static str,
    pub launches: Vec<Launch>,
    dim: usize,
    rows: usize,
    scratch_bytes: usize,
}

impl Group {
    /// `tile_bytes` gives the size of a tile of each block that is to live in scratch memory. The offsets of such a block's
    /// buffers are within the tile.
    pub fn new(
        kind: &'static str,
        mut launches: Vec<Launch>,
        [dim, rows]: [usize; 2],
        tile_bytes: impl Fn(usize) -> Option<usize>,
    ) -> Group {
        let mut blocks: Vec<usize> = launches.iter().flat_map(Launch::accesses).map(|access| access.block).collect();
        blocks.sort_unstable();
        blocks.dedup();
        let own = |access: &Access| blocks.partition_point(|&block| block < access.block);
        let moments = launches.iter().map(|launch| launch.accesses().map(own).collect()).collect();
        let (offsets, scratch_bytes) = arena::assign(blocks.len(), moments, |own| tile_bytes(blocks[own]));
        for access in
            launches.iter_mut().flat_map(Launch::accesses_mut).filter(|access| tile_bytes(access.block).is_some())
        {
            (access.is_in_scratch, access.offset) = (true, access.offset + offsets[own(access)]);
        }
        Group { kind, launches, dim, rows, scratch_bytes }
    }

    /// # Safety
    /// `starts` has each block's address.
    pub unsafe fn run(&self, starts: &[*mut u8]) -> Result<()> {
        let Some(Access { shape, .. }) = self.launches[0].writes().next() else { return Ok(()) };
        let (outer, length) = (&shape[..self.dim], shape[self.dim]);
        let (pieces, failure) = (length.div_ceil(self.rows), Mutex::new(None));
        let (tiles, starts) = (outer.iter().product::<usize>() * pieces, Address(starts.as_ptr().cast_mut().cast()));
        let run_tile = |scratch: &mut Workspace<u8>, tile: usize| {
            let mut place = Dims::from_elem(tile % pieces * self.rows, self.dim + 1);
            outer.iter().zip(&mut place).rev().fold(tile / pieces, |rest, (size, entry)| {
                *entry = rest % size;
                rest / size
            });
            let rows = self.rows.min(length - place[self.dim]);
            for launch in &self.launches {
                let cut =
                    |access: &Access| [rows].into_iter().chain(access.shape[self.dim + 1..].iter().copied()).collect();
                let shapes: SmallVec<[Dims; 4]> = launch.accesses().map(cut).collect();
                let mut shapes = shapes.iter();
                let buffer = |access| {
                    let &Access { block, is_in_scratch, offset, dtype, ref strides, .. } = access;
                    let skipped =
                        dtype.size() * place.iter().zip(strides).map(|(entry, stride)| entry * stride).sum::<usize>();
                    // SAFETY: `starts` has an address for each block.
                    let start = unsafe { *{ starts }.0.cast::<*mut u8>().add(block) };
                    let address =
                        if is_in_scratch { scratch.ptr() } else { start.wrapping_add(skipped) }.wrapping_add(offset);
                    Buffer {
                        address,
                        dtype,
                        shape: shapes.next().map_or(&[], |shape| shape),
                        strides: &strides[self.dim..],
                    }
                };
                // SAFETY: the buffers are a tile of recorded ones, or of the same shape in this thread's scratch memory.
                // Whoever made the group has seen that no tile reads or writes what another one writes.
                if let Err(error) = unsafe { launch.run(buffer) } {
                    // The first tile's error is the same on any number of threads.
                    let mut failure = failure.lock();
                    if failure.as_ref().is_none_or(|(first, _)| tile < *first) {
                        *failure = Some((tile, error));
                    }
                    return;
                }
            }
        };
        // Tiles that would leave threads idle run in turn, and then the threads share each kernel.
        let is_even = tiles.is_multiple_of(num_threads())
            || tiles >= 8 * num_threads()
            || self.launches.iter().all(|launch| launch.work.is_elementwise());
        parallel_with(tiles, if is_even { 1 } else { tiles }, &|| Workspace::new(self.scratch_bytes), &run_tile)?;
        failure.into_inner().map_or(Ok(()), |(_, error)| Err(error))
    }
}
