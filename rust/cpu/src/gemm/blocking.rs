//! GEMMs: choosing a method, and cutting the work into blocks that fit the cache.
//!
//! A task packs for itself what it needs, so tasks never wait for each other. The method, and the order of every sum,
//! follow from shapes and strides alone. Only the cut through the outputs depends on the thread count.
//!
//! A task keeps 256 KiB of the right operand packed, or twice that if its core has 1 MiB of L2 cache.

use super::methods::{Block, Output, STRIP, packs_a};
use super::{DEPTH, Matrix, Tiles, add_parts, sweep};
use crate::memory::Workspace;
use crate::simd::Stored;
use crate::threads::{Shared, num_threads, parallel_with};
use rushlight_base::Result;
use std::sync::LazyLock;

/// The bytes of `b` that a task keeps packed: a part of the L2 cache. [`packing_factor`] may double it.
const PACKED_BYTES: usize = 256 << 10;
/// The least cost that is worth a task: a few microseconds.
pub(crate) const TASK_COST: usize = 1 << 15;

/// `c = a @ b + addend`, where `c` is writable and has a stride of 1. No size is 0, and `addend` may be `c`.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<T, C = Matrix<T>> {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub addend: Option<Matrix<T>>,
    pub c: C,
}

impl<T: Stored> Block<T> {
    fn transposed(&self) -> Self {
        let (a, b, addend) = (self.b.transposed(), self.a.transposed(), self.addend.map(Matrix::transposed));
        Gemm { m: self.n, k: self.k, n: self.m, a, b, addend, c: self.c.transposed() }
    }

    fn block(&self, top: usize, height: usize, left: usize, width: usize) -> Self {
        let (m, n) = (height.min(self.m - top), width.min(self.n - left));
        let addend = self.addend.map(|addend| addend.from(top, left));
        Gemm { m, k: self.k, n, a: self.a.from(top, 0), b: self.b.from(0, left), addend, c: self.c.from(top, left) }
    }
}

impl<T: Stored> Gemm<T> {
    /// Computes the GEMM on all threads.
    ///
    /// # Safety
    /// The matrices are valid for their sizes, and `c` is contiguous and row-major.
    pub unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_batch(1, &|_| [0; 3]) }
    }

    /// Computes `count` such GEMMs. `offsets` gives the place of each one's `a`, `b` and `addend`.
    ///
    /// # Safety
    /// As for [`Gemm::run`], with the outputs one after the other.
    pub unsafe fn run_batch(&self, count: usize, offsets: &(dyn Fn(usize) -> [usize; 3] + Sync)) -> Result<()> {
        let &Gemm { m, k, n, a, b, addend, c } = self;
        let (size, tiles) = (m * n, Tiles::best_for::<T>());
        let depth = split_depth(count * size, k);
        let parts = if depth < k { k.div_ceil(depth) } else { 1 };
        let plan = Plan::new(tiles, &Gemm { m, k: depth, n, a, b, addend, c: Output::of(c) });
        // The first part of a sum goes to the output, unless that would round it.
        let in_output = usize::from(parts == 1 || !T::IS_NARROW);
        let partial = (parts > 1).then(|| Workspace::<T::Wide>::new((parts - in_output) * count * size)).transpose()?;
        let extra = Shared(partial.as_ref().map_or(std::ptr::null_mut(), Workspace::ptr));
        let member = |index: usize| {
            let (part, batch) = if index < count { (0, index) } else { (index / count, index % count) };
            let ([a_offset, b_offset, addend_offset], first) = (offsets(batch), part * depth);
            plan.orient(Gemm {
                m,
                k: depth.min(k - first),
                n,
                a: a.shifted(a_offset).from(0, first),
                b: b.shifted(b_offset).from(first, 0),
                addend: addend.filter(|_| part == 0).map(|matrix| matrix.shifted(addend_offset)),
                c: match index.checked_sub(in_output * count) {
                    Some(place) => Output::Wide(Matrix::by_rows(extra.at(place * size), n)),
                    None => Output::of(c.shifted(batch * size)),
                },
            })
        };
        let first = member(0);
        let (height, width) = plan.cut(&first, count * parts);
        if count * parts == 1 && height == first.m && width == first.n {
            let scratch = plan.scratch(&first)?;
            // SAFETY: the caller's promise.
            unsafe { plan.run(&first, 0, scratch.ptr()) };
            return Ok(());
        }
        let (down, across) = (first.m.div_ceil(height), first.n.div_ceil(width));
        let (blocks, largest) = (down * across, first.block(0, height, 0, width));
        let grain = TASK_COST / (plan.cost / blocks + 1);
        parallel_with(count * parts * blocks, grain, &|| plan.scratch(&largest), &|scratch, item| {
            let block = match blocks {
                1 => member(item),
                _ => member(item / blocks).block(item % blocks / across * height, height, item % across * width, width),
            };
            let following = width.min(first.n.saturating_sub((item % across + 1) * width));
            // SAFETY: the blocks are disjoint parts of the outputs, and none is larger than the first.
            unsafe { plan.run(&block, following, scratch.ptr()) }
        })?;
        if parts > 1 {
            // SAFETY: the workspace holds the parts that the output does not, all written.
            unsafe {
                if let Some(c) = c.as_wide() {
                    add_parts(c.start.cast_mut(), extra.0, parts - 1, count * size);
                } else {
                    add_parts(extra.0, extra.at(count * size), parts - 1, count * size);
                    Matrix::by_rows(extra.0, 0).copy_to(1, count * size, c.start.cast_mut(), 0);
                }
            }
        }
        Ok(())
    }
}

/// How many terms of the sum one task takes: all, unless the outputs are too few to share out.
fn split_depth(outputs: usize, k: usize) -> usize {
    if k < 2048 || outputs > 1 << 14 {
        return k;
    }
    let parts = (k / 1024.max((1 << 16) / outputs)).clamp(1, ((1 << 18) / outputs).min(256));
    k.div_ceil(parts).next_multiple_of(DEPTH).min(k)
}

/// How to compute GEMMs of one shape and layout.
struct Plan<T: Stored> {
    tiles: Tiles<T::Wide>,
    /// Whether to compute `cᵀ = bᵀ @ aᵀ`.
    transposed: bool,
    /// Whether vectors run along the sum, and not along the rows of `c`.
    dots: bool,
    /// Whether `b` is used so few times that it is best read along its rows, a few at once.
    streams: bool,
    /// Whether `b` is used so often that it pays to pack a wide block of it.
    sweeps: bool,
    /// In the time of one vector multiply-add.
    cost: usize,
}

impl<T: Stored> Plan<T> {
    fn new(tiles: Tiles<T::Wide>, gemm: &Block<T>) -> Self {
        let copy = |matrix: Matrix<T>, rows: usize, columns: usize| match (matrix.row, matrix.column) {
            _ if columns == 1 || matrix.column == 1 => 3 * rows * tiles.vectors(columns),
            (1, _) if rows > 2 => 8 * tiles.padded(rows) * tiles.vectors(columns),
            _ => 2 * rows * tiles.padded(columns),
        };
        let with_tiles = |Gemm { m, k, n, a, b, c, .. }: Block<T>| {
            let output = if c.is_row_major() || n == 1 { 0 } else { copy(Matrix { row: 1, column: m, ..a }, n, m) };
            let a = if packs_a(a, m, k) { copy(a, m, k) } else { 0 };
            m * ((k >> u32::from(tiles.takes_pairs)) + 2) * tiles.vectors(n) + a + copy(b, k, n) + output
        };
        let Gemm { m, k, n, a, b, .. } = *gemm;
        let (plain, transposed) = (with_tiles(*gemm), with_tiles(gemm.transposed()));
        let gather = |rows: Matrix<T>, count| if rows.column == 1 && !T::IS_NARROW { 0 } else { copy(rows, count, k) };
        let dots = m * n * (tiles.vectors(k) * 3 / 2 + 8) + gather(a, m) + gather(b.transposed(), n);
        let cost = plain.min(transposed).min(dots);
        let transposed = cost < plain && cost < dots;
        let Gemm { m, n, b, .. } = if transposed { gemm.transposed() } else { *gemm };
        let streams = m <= 6 && b.column == 1 && b.row * size_of::<T>() > 512;
        // Panels would read a row-major `b` a cache line at a time, so it sweeps at half the height.
        let (is_tall, is_large) = (
            m > STRIP || (m > STRIP / 2 && b.column == 1),
            (m * n + (m + n) * k) * size_of::<T::Wide>() > PACKED_BYTES,
        );
        let (dots, sweeps) = (cost == dots, cost != dots && is_tall && is_large && n > 2 * tiles.widest());
        Plan { tiles, transposed, dots, streams, sweeps, cost }
    }

    fn orient(&self, gemm: Block<T>) -> Block<T> {
        let mut gemm = if self.transposed { gemm.transposed() } else { gemm };
        if gemm.n == 1 {
            (gemm.b.column, *gemm.c.column_stride()) = (1, 1);
        }
        gemm
    }

    /// The height and width of the blocks that tasks take, when there are `count` GEMMs.
    fn cut(&self, gemm: &Block<T>, count: usize) -> (usize, usize) {
        let Gemm { m, k, n, a, c, .. } = *gemm;
        let widest = (PACKED_BYTES / size_of::<T::Wide>()) >> k.clamp(DEPTH / 4, DEPTH).next_power_of_two().ilog2();
        // An output that is transposed or rounded is collected in scratch memory.
        let tallest = match c.in_place() {
            Some(_) => 4096,
            None => STRIP * if c.is_row_major() { 8 } else { 4 },
        };
        let (tallest, widest) = match self {
            Plan { dots: true, .. } => (64, if T::IS_NARROW { 16 } else { 64 }),
            Plan { streams: true, .. } => (tallest, 4 * widest),
            Plan { sweeps: true, .. } => (tallest, packing_factor() * widest),
            _ => (tallest, widest),
        };
        let (worth, threads) = (count.saturating_mul(self.cost) / TASK_COST, num_threads());
        if worth < 2 && m <= tallest && n <= widest {
            return (m, n);
        }
        if self.sweeps {
            return self.cut_for_sweeps([m, n], [m.div_ceil(tallest), n.div_ceil(widest)], count, worth);
        }
        // Spare tasks even out threads of unequal speed. They can be small if no task repeats another's work.
        let least = if m <= STRIP && n >= 4 * m && !packs_a(a, m, k) { 4 } else { 16 };
        let wanted = if threads == 1 || worth < threads {
            worth.min(threads)
        } else {
            threads * (worth / threads / least).clamp(1, 4)
        };
        let unit = if self.dots { 4 } else { self.tiles.panel_width(n) };
        let (mut down, mut across, units) = (m.div_ceil(tallest), n.div_ceil(widest), n.div_ceil(unit));
        // A cut across the rows repeats the packing of `b`. One across the columns repeats that of `a`, if any.
        let bias = if self.dots || packs_a(a, m, k) { 1 } else { 2 };
        while count * down * across < wanted {
            // Whole rows are what a thread has of `a` from the kernel before, and will have of `c` in the next.
            let keeps_rows = c.is_row_major() && count * down < threads && m / down >= 2 * STRIP;
            if !keeps_rows && across < units && n / across * bias >= m / down {
                across = units.min(2 * across);
            } else if m / down >= 12 {
                down *= 2;
            } else {
                break;
            }
        }
        (m.div_ceil(down), n.min(units.div_ceil(across) * unit))
    }

    /// Every cut repeats the packing of an operand, so spare tasks are made only while the blocks stay large.
    fn cut_for_sweeps(
        &self,
        [m, n]: [usize; 2],
        [mut down, mut across]: [usize; 2],
        count: usize,
        worth: usize,
    ) -> (usize, usize) {
        let (threads, unit) = (num_threads(), self.tiles.widest());
        let spare = if threads == 1 { 1 } else { ((count * m * n / threads) >> 17).clamp(1, 4) };
        let (wanted, units) = (worth.min(threads * spare), n.div_ceil(unit));
        // A few tasks must also come out even.
        let is_enough =
            |tasks: usize| tasks >= wanted && (tasks >= worth.min(4 * threads) || tasks.is_multiple_of(threads));
        while !is_enough(count * down * units.div_ceil(units.div_ceil(across))) {
            // Whole rows are what a thread has of `a` from the kernel before, and will have of `c` in the next.
            let keeps_rows = count * down < threads && m / down >= 4 * STRIP;
            if !keeps_rows && across < units && 2 * n / across >= m / down {
                across += 1;
            } else if m / down >= 4 * sweep::ROWS {
                down += 1;
            } else {
                break;
            }
        }
        (m.min(m.div_ceil(down).next_multiple_of(sweep::ROWS)), n.min(units.div_ceil(across) * unit))
    }

    /// The sizes of the scratch copies, for any block up to this one's size.
    fn copies(&self, block: &Block<T>) -> [usize; 4] {
        let sizes = match self {
            Plan { dots: true, .. } => block.dot_copies(),
            Plan { sweeps: true, .. } => block.sweep_copies(&self.tiles),
            _ => block.panel_copies(&self.tiles),
        };
        sizes.map(|size| size.next_multiple_of(16))
    }

    fn scratch(&self, largest: &Block<T>) -> Result<Workspace<T::Wide>> {
        Workspace::new(self.copies(largest).iter().sum())
    }

    /// # Safety
    /// The block's matrices are valid, and `scratch` was made for a block at least as large.
    unsafe fn run(&self, block: &Block<T>, following: usize, scratch: *mut T::Wide) {
        let [a, b, c, _] = self.copies(block);
        // SAFETY: the caller's promise.
        unsafe {
            let copies = [0, a, a + b, a + b + c].map(|offset| scratch.add(offset));
            match self {
                Plan { dots: true, .. } => block.in_dots(copies),
                Plan { sweeps: true, .. } => block.in_sweeps(&self.tiles, following, copies),
                _ => block.in_panels(&self.tiles, self.streams, copies),
            }
        }
    }
}

/// How many times [`PACKED_BYTES`] of `b` to pack for sweeps. More means fewer passes over `a`, and the same bits.
fn packing_factor() -> usize {
    static CACHE_BYTES: LazyLock<usize> = LazyLock::new(second_cache_bytes);
    if *CACHE_BYTES >= 4 * PACKED_BYTES { 2 } else { 1 }
}

/// The size of a core's L2 cache, or 0 if it is unknown.
fn second_cache_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    return (std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16) << 10;
    #[cfg(not(target_arch = "x86_64"))]
    0
}
