//! Sorting and searching. All functions here require what their primitive's description says.

use super::reduce::arg_reduce;
use crate::kernel::{FLOATS, c_type};
use crate::walk::{Divisor, Extent, Walk, address_of, thread_each};
use crate::{Gpu, Grid, Kernel, Workspace};
use rushlight_base::{Buffer, Result};
use std::ptr::null_mut;

const ENTRIES: &[&str] = &["Short", "Long"];

pub static SORT_TILES: Kernel = Kernel::new(source!("sort"), "sort_tiles", &[&[ENTRIES]]);
pub static MERGE_STRETCHES: Kernel = Kernel::new(source!("sort"), "merge_stretches", &[&[ENTRIES]]);
pub static SEARCH_SORTED: Kernel = Kernel::new(source!("sort"), "search_sorted", &[&[FLOATS], &[&["i64"]]]);
pub static KERNELS: &[&Kernel] = &[&SORT_TILES, &MERGE_STRETCHES, &SEARCH_SORTED];

const THREADS: usize = 256;
const ITEMS: usize = 9;
const TILE: usize = THREADS * ITEMS;

#[derive(Clone, Copy)]
#[repr(C)]
struct Target {
    entries: *mut u8,
    positions: *mut u8,
    kept: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Keys {
    x: *const u8,
    n: usize,
    step: usize,
    limit: usize,
    dtype: i32,
    descending: i32,
    rows: Walk<1>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Ascending,
    Descending,
    /// Of int64 indices into a dimension of this size, which is not 0. Those out of range come last.
    Indices(usize),
}

pub unsafe fn sort(gpu: &Gpu, descending: bool, x: &Buffer, index: &Buffer) -> Result<()> {
    let (rows, n, k) = (x.shape[0], x.shape[1], index.shape[1]);
    let (line, rows) = (Extent { size: n, strides: [1] }, [Extent { size: rows, strides: [n] }]);
    // SAFETY: the caller's promise.
    unsafe {
        match descending {
            true if k == 1 => arg_reduce(gpu, true, x, index),
            true => sort_lines(gpu, Order::Descending, x, line, &rows, k, index.address),
            false => sort_lines(gpu, Order::Ascending, x, line, &rows, k, index.address),
        }
    }
}

/// Stores the first `k` positions of each line's stable sort, one line after the other.
///
/// # Safety
/// `line` and `rows` are extents of `x`, and `positions` has room for `k` int64s for each row.
pub unsafe fn sort_lines(
    gpu: &Gpu,
    order: Order,
    x: &Buffer,
    line: Extent<1>,
    rows: &[Extent<1>],
    k: usize,
    positions: *mut u8,
) -> Result<()> {
    let (n, limit) = (line.size, if let Order::Indices(size) = order { size } else { 0 });
    let is_short = n.max(limit) < u32::MAX as usize && (x.dtype.size() <= 4 || limit > 0);
    let (entry, entry_size) = if is_short { ("Short", 8) } else { ("Long", 16) };
    let (walk, rows) = (Walk::new(gpu, rows)?, rows.iter().map(|extent| extent.size).product::<usize>());
    // Where stretches of `span` elements go.
    let target = |span: usize| -> Result<(Target, Option<Workspace>)> {
        let kept = span.min(k);
        let memory = (span < n).then(|| gpu.workspace(rows * n.div_ceil(span) * kept * entry_size)).transpose()?;
        Ok((
            Target { entries: address_of(&memory), positions: if span < n { null_mut() } else { positions }, kept },
            memory,
        ))
    };

    let (descending, dtype) = ((order == Order::Descending).into(), x.dtype as i32);
    let keys = Keys { x: x.address, n, step: line.strides[0], limit, dtype, descending, rows: walk.value };
    let (tiles, lanes) = (n.div_ceil(TILE), n.div_ceil(ITEMS).next_power_of_two().min(THREADS));
    let threads = (rows * tiles * lanes).next_power_of_two().clamp(32, THREADS);
    let grid = Grid::new((rows * tiles * lanes).div_ceil(threads), threads);
    let (mut span, mut sorted) = (TILE, target(TILE)?);
    // SAFETY: the caller's promise, and each target has room for its stretches.
    unsafe {
        launch!(gpu, SORT_TILES[entry], grid, [sorted.0, rows * tiles, Divisor::new(tiles), lanes as i32, keys])?;
        while span < n {
            let (source, merged, stretches) = (sorted.0, target(2 * span)?, n.div_ceil(span));
            let (pairs, tiles) = (stretches.div_ceil(2), merged.0.kept.div_ceil(TILE));
            let grid = Grid::new(rows * pairs * tiles, merged.0.kept.min(TILE).div_ceil(ITEMS).next_multiple_of(32));
            let [pairs, tiles] = [pairs, tiles].map(Divisor::new);
            launch!(
                gpu,
                MERGE_STRETCHES[entry],
                grid,
                [merged.0, source.entries, n, span, source.kept, stretches, pairs, tiles]
            )?;
            (span, sorted) = (2 * span, merged);
        }
    }
    Ok(())
}

pub unsafe fn search_sorted(gpu: &Gpu, right: bool, sorted: &Buffer, x: &Buffer, index: &Buffer) -> Result<()> {
    let (total, n, m, right) = (x.numel(), sorted.shape[1], Divisor::new(x.shape[1]), i32::from(right));
    let grid = thread_each(total);
    // SAFETY: the buffers are contiguous, and these are their sizes.
    unsafe {
        launch!(
            gpu,
            SEARCH_SORTED[c_type(x.dtype)],
            grid,
            [index.address, sorted.address, x.address, total, n, m, right]
        )
    }
}
