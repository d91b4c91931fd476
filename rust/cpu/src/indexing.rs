//! Reading and writing at indices. The work never depends on the size of the table.
//!
//! All functions here require what their primitive's description says. Indices are checked where they are used, even
//! after a first check, because another thread may change them.

use crate::gemm::prefetch_near;
use crate::number::{Number, inlined, with_bits, with_copies, with_number};
use crate::strided::{GRAIN, Tile, Walk};
use crate::threads::{num_threads, parallel_for, parallel_tasks};
use parking_lot::Mutex;
use rushlight_base::primitive::Combine;
use rushlight_base::{Buffer, Result, Scalar, bail, ensure};
use std::ops::Range;

/// The lowest index that was out of range, so that the message does not depend on the threads.
#[derive(Default)]
pub(crate) struct Stray(Mutex<Option<i64>>);

impl Stray {
    #[cold]
    pub fn note(&self, index: i64) {
        let mut lowest = self.0.lock();
        *lowest = Some(lowest.map_or(index, |other| other.min(index)));
    }

    pub fn into_result(self, dim: usize, size: usize) -> Result<()> {
        match self.0.into_inner() {
            Some(index) => bail!(Index, "index {index} is out of range for dimension {dim}, of size {size}"),
            None => Ok(()),
        }
    }
}

pub(crate) unsafe fn nonzero(x: &Buffer<'_>, index: &Buffer<'_>) -> Result<()> {
    let (n, count, mut found) = (x.numel(), index.numel(), 0);
    for first in (0..n).step_by(8) {
        let mut bytes = [0u8; 8];
        // SAFETY: the bytes lie in `x`, and positions are only written below `count`.
        unsafe {
            match n - first {
                8.. => bytes = *x.address.add(first).cast(),
                rest => x.address.add(first).copy_to(bytes.as_mut_ptr(), rest),
            }
            if bytes == [0; 8] {
                continue;
            }
            // Writing every position and keeping some is faster than a branch that cannot be predicted.
            for (position, byte) in (first..).zip(bytes) {
                if found < count {
                    *index.ptr::<i64>().add(found) = position as i64;
                }
                found += usize::from(byte != 0);
            }
        }
    }
    ensure!(found == count, Runtime, "the mask changed while it was read: it had {count} true elements, then {found}");
    Ok(())
}

pub(crate) unsafe fn wrap_index(dim: usize, size: usize, index: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let stray = Stray::default();
    parallel_for(y.numel(), GRAIN, |range| {
        let (from, to) = (index.ptr::<i64>(), y.ptr::<i64>());
        for i in range {
            // SAFETY: the buffers are contiguous.
            unsafe {
                let given = *from.add(i);
                let wrapped = given + ((given >> 63) & size as i64);
                if wrapped as u64 >= size as u64 {
                    stray.note(given);
                }
                *to.add(i) = wrapped;
            }
        }
    });
    stray.into_result(dim, size)
}

/// The indexed dimension of the array that is read or written at indices.
#[derive(Clone, Copy)]
struct Table {
    size: usize,
    stride: usize,
}

/// How many rows ahead a table's row is fetched. Indices defeat the processor's own prefetching.
const LOOKAHEAD: usize = 16;
/// How many lines with the same indices go through them together.
const LINES: usize = 4;

pub(crate) unsafe fn gather(dim: usize, x: &Buffer<'_>, index: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let (table, stray) = (Table { size: x.shape[dim], stride: x.strides[dim] }, Stray::default());
    let mut strides = rushlight_base::Dims::from_slice(x.strides);
    strides[dim] = 0;
    Walk::new(&[y, index, &Buffer { strides: &strides, ..*x }], |_| true).for_each(GRAIN / 2, GRAIN / 2, &|tile| {
        // SAFETY: the tile lies in the buffers.
        with_bits!(y.dtype, T => unsafe { gather_tile::<T>(tile, table, &stray) })
    });
    stray.into_result(dim, table.size)
}

unsafe fn gather_tile<T: Copy>(&Tile { rows, cols, blocks: [y, index, x, _] }: &Tile, table: Table, stray: &Stray) {
    // SAFETY: the places lie in the tile, and an index is used only once it is known to be in range.
    unsafe {
        let offset = |chosen: *const i64| match *chosen {
            chosen if (chosen as u64) < table.size as u64 => Some(chosen as usize * table.stride),
            chosen => {
                stray.note(chosen);
                None
            }
        };
        let singly = inlined!(|top: usize, steps: [usize; 3]| for row in top..rows {
            let (y, index, x) = (y.at::<T>(row, 0), index.at::<i64>(row, 0), x.at::<T>(row, 0));
            for col in 0..cols {
                if let Some(offset) = offset(index.add(col * steps[1])) {
                    *y.add(col * steps[0]) = *x.add(col * steps[2] + offset);
                }
            }
        });
        match [y.col, index.col, x.col] {
            [1, 0, 1] if cols >= 4 => {
                for row in 0..rows {
                    let ahead = *index.at::<usize>((row + LOOKAHEAD).min(rows - 1), 0);
                    prefetch_near(x.at::<T>(row + LOOKAHEAD, 0).wrapping_add(ahead.wrapping_mul(table.stride)));
                    if let Some(offset) = offset(index.at(row, 0)) {
                        y.at::<T>(row, 0).copy_from_nonoverlapping(x.at::<T>(row, 0).add(offset), cols);
                    }
                }
            }
            [1, 1, 0] if index.row == 0 && table.stride == 1 && has_runs(index.at(0, 0), cols) => {
                let (indices, mut col) = (index.at::<usize>(0, 0), 0);
                while col < cols {
                    let Some(first) = offset(indices.add(col).cast()) else {
                        col += 1;
                        continue;
                    };
                    let most = (cols - col).min(table.size - first);
                    let len = (1..most).find(|&i| *indices.add(col + i) != first + i).unwrap_or(most);
                    for row in 0..rows {
                        let (to, from) = (y.at::<T>(row, col), x.at::<T>(row, 0).add(first));
                        if len == 1 { *to = *from } else { to.copy_from_nonoverlapping(from, len) }
                    }
                    col += len;
                }
            }
            [1, 1, 0] => {
                let flips = index.row == 0 && table.stride == 1;
                let Some(last) = flips.then(|| counts_down(index.at(0, 0), cols, table.size)).flatten() else {
                    // Lines that have the same indices share the reading and checking of each.
                    let together = if index.row == 0 { rows - rows % LINES } else { 0 };
                    for row in (0..together).step_by(LINES) {
                        let (to, from, index) = (y.at::<T>(row, 0), x.at::<T>(row, 0), index.at::<i64>(0, 0));
                        for col in 0..cols {
                            if let Some(offset) = offset(index.add(col)) {
                                (0..LINES)
                                    .for_each(|line| *to.add(line * y.row + col) = *from.add(line * x.row + offset));
                            }
                        }
                    }
                    // The usual case along the last dimension gets a loop with constant steps.
                    return singly(together, [1, 1, 0]);
                };
                with_copies!(|y, x, rows, cols, last| for row in 0..rows {
                    let (to, from) = (y.at::<T>(row, 0), x.at::<T>(row, 0));
                    for col in 0..cols {
                        *to.add(col) = *from.add(last - col);
                    }
                })
            }
            steps => singly(0, steps),
        }
    }
}

/// Whether `count` contiguous indices seem to rise by one for long stretches, as those of a padding do.
unsafe fn has_runs(indices: *const usize, count: usize) -> bool {
    // SAFETY: the caller's count holds.
    let rises = |at: usize| unsafe { (1..8).all(|i| *indices.add(at + i) == (*indices.add(at)).wrapping_add(i)) };
    count >= 32 && (0..4).any(|probe| rises((count - 32) / 2 + 8 * probe))
}

/// The first of `count` contiguous indices, if they are in range and fall by one, as those of a flip do.
unsafe fn counts_down(indices: *const usize, count: usize, size: usize) -> Option<usize> {
    // SAFETY: the caller's count holds.
    unsafe {
        let first = Some(*indices).filter(|first| (count - 1..size).contains(first))?;
        (0..count).all(|i| *indices.add(i) == first - i).then_some(first)
    }
}

/// What a scatter does with a tile: the blocks are `y`, `index` and `source` at the start of `dim`.
struct Lines {
    len: usize,
    /// Along `dim`, of `y`, `index` and `source`.
    strides: [usize; 3],
    /// Writes to other places of `y` are left to another thread.
    places: Range<usize>,
}

pub(crate) unsafe fn scatter(
    dim: usize,
    combine: Option<Combine>,
    index: &Buffer<'_>,
    source: &Buffer<'_>,
    y: &Buffer<'_>,
) -> Result<()> {
    if index.numel() == 0 {
        return Ok(());
    }
    let (size, len, stray) = (y.shape[dim], index.shape[dim], Stray::default());
    Walk::new(&[index], |dim| index.strides[dim] != 0).for_each(GRAIN, GRAIN, &|tile| {
        let &Tile { rows, cols, blocks: [index, ..] } = tile;
        with_copies!(|rows, cols, index, size| for row in 0..rows {
            // SAFETY: the places lie in the tile.
            let (chosen, mut largest) = (|col| unsafe { *index.at::<u64>(row, col) }, 0);
            for col in 0..cols {
                largest = chosen(col).max(largest);
            }
            if largest >= size as u64 {
                (0..cols).map(chosen).filter(|&chosen| chosen >= size as u64).for_each(|bad| stray.note(bad as i64));
            }
        })
    });
    stray.into_result(dim, size)?;

    let kernel = scatter_kernel(combine, y);
    let walk = Walk::new(&[&Buffer { shape: index.shape, ..*y }, index, source], |other| other != dim);
    let strides = [y.strides[dim], index.strides[dim], source.strides[dim]];
    let run = |places, capacity, grain| {
        let lines = Lines { len, strides, places };
        // SAFETY: tiles, and ranges of places, share no element of `y`.
        walk.for_each(capacity, grain, &|tile| unsafe { kernel(tile, &lines) });
    };
    let (plane, grain) = (&walk.plane, (GRAIN / 2).div_ceil(len));
    if plane.blocks[1].col == 0 && plane.cols >= 8 && walk.len() == plane.cols && plane.cols * len >= 2 * GRAIN {
        // Whole rows, with nothing else to split: each thread reads all the indices, and takes its part of the table.
        let parts = num_threads().min(plane.cols / 8);
        let share = size.div_ceil(parts);
        parallel_tasks(parts, parts, &|_, part| {
            run(part * share..size.min((part + 1) * share), usize::MAX, usize::MAX)
        });
    } else {
        run(0..size, grain.max(if plane.blocks[0].col == 1 { 128 } else { 1 }).next_multiple_of(LINES), grain);
    }
    Ok(())
}

fn scatter_kernel(combine: Option<Combine>, y: &Buffer<'_>) -> unsafe fn(&Tile, &Lines) {
    macro_rules! merging {
        ($types:ident, |$old:pat_param, $new:ident| $merge:expr) => {
            // SAFETY: `scatter` passes tiles of this dtype.
            $types!(y.dtype, T => |tile, lines| unsafe { scatter_tile::<T>(tile, lines, |$old, $new| $merge) })
        };
    }
    match combine {
        None => merging!(with_bits, |_, new| new),
        Some(Combine::Sum) => merging!(with_number, |old, new| merged(Combine::Sum, old, new)),
        Some(Combine::Product) => merging!(with_number, |old, new| merged(Combine::Product, old, new)),
        Some(Combine::Max) => merging!(with_number, |old, new| merged(Combine::Max, old, new)),
        Some(Combine::Min) => merging!(with_number, |old, new| merged(Combine::Min, old, new)),
    }
}

#[inline(always)]
fn merged<T: Number>(op: Combine, old: T, new: T) -> T {
    let pick = |replaces| if replaces { new } else { old };
    match (op, old.widen(), new.widen()) {
        (Combine::Sum, Scalar::Float(a), Scalar::Float(b)) => T::narrow(Scalar::Float(a + b)),
        (Combine::Product, Scalar::Float(a), Scalar::Float(b)) => T::narrow(Scalar::Float(a * b)),
        (Combine::Max, Scalar::Float(a), Scalar::Float(b)) => pick(b > a || b.is_nan()),
        (Combine::Min, Scalar::Float(a), Scalar::Float(b)) => pick(b < a || b.is_nan()),
        (Combine::Sum, a, b) => T::narrow(Scalar::Int(a.to_i64().wrapping_add(b.to_i64()))),
        (Combine::Product, a, b) => T::narrow(Scalar::Int(a.to_i64().wrapping_mul(b.to_i64()))),
        (Combine::Max, a, b) => pick(b.to_i64() > a.to_i64()),
        (Combine::Min, a, b) => pick(b.to_i64() < a.to_i64()),
    }
}

#[inline(always)]
unsafe fn scatter_tile<T: Copy>(tile: &Tile, lines: &Lines, merge: impl Fn(T, T) -> T) {
    let &Tile { rows, cols, blocks: [y, index, source, _] } = tile;
    let (&Lines { len, strides: [y_step, index_step, source_step], .. }, places) = (lines, lines.places.clone());
    // SAFETY: the places lie in the tile, and an index is used only once it is known to be in range.
    unsafe {
        // One element from each of `count` places, which are `steps` apart in the three buffers.
        let singly = inlined!(|y: *mut T, index: *const usize, source: *const T, count: usize, steps: [usize; 3]| {
            for i in 0..count {
                let chosen = *index.add(i * steps[1]);
                if chosen.wrapping_sub(places.start) < places.len() {
                    let target = y.add(i * steps[0] + chosen * y_step);
                    *target = merge(*target, *source.add(i * steps[2]));
                }
            }
        });
        for row in 0..rows {
            let (y_row, indices, sources) = (y.at::<T>(row, 0), index.at::<usize>(row, 0), source.at::<T>(row, 0));
            if cols < 4 || (y_step < y.col && len >= 4) {
                let together = if index.col == 0 { cols - cols % LINES } else { 0 };
                for col in (0..together).step_by(LINES) {
                    let (to, from) = (y.at::<T>(row, col), source.at::<T>(row, col));
                    for i in 0..len {
                        let chosen = *indices.add(i * index_step);
                        if chosen.wrapping_sub(places.start) < places.len() {
                            for line in 0..LINES {
                                let target = to.add(line * y.col + chosen * y_step);
                                *target = merge(*target, *from.add(line * source.col + i * source_step));
                            }
                        }
                    }
                }
                for col in together..cols {
                    singly(y.at(row, col), index.at(row, col), source.at(row, col), len, [0, index_step, source_step]);
                }
            } else if index.col == 0 && y.col == 1 && source.col == 1 {
                for i in 0..len {
                    let [chosen, ahead] = [i, (i + LOOKAHEAD).min(len - 1)].map(|i| *indices.add(i * index_step));
                    if places.contains(&ahead) {
                        prefetch_near(y_row.add(ahead * y_step));
                    }
                    if places.contains(&chosen) {
                        let to = std::slice::from_raw_parts_mut(y_row.add(chosen * y_step), cols);
                        let from = std::slice::from_raw_parts(sources.add(i * source_step), cols);
                        to.iter_mut().zip(from).for_each(|(old, new)| *old = merge(*old, *new));
                    }
                }
            } else {
                for i in 0..len {
                    singly(
                        y_row,
                        indices.add(i * index_step),
                        sources.add(i * source_step),
                        cols,
                        [y.col, index.col, source.col],
                    );
                }
            }
        }
    }
}
