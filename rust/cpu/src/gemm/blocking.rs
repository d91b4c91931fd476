//! GEMMs: choosing a method, and cutting the work into blocks that fit the cache.
//!
//! A task packs for itself what it needs, so tasks never wait for each other. The method, and the order of every sum,
//! follow from shapes and strides alone. Only the cut through the outputs depends on the thread count.
//!
//! A task keeps 256 KiB of the right operand packed, or twice that if its core has 1 MiB of L2 cache. Either way, a sum
//! is added up in the same chains of at most 256 terms.

use super::{
    DEPTH, DOT_LENGTH, Dots, Matrix, Panel, Region, Rows, Step, Steps, Tiles, add_parts, chain_length, starts,
};
use crate::memory::Workspace;
use crate::simd::Real;
use crate::threads::{Shared, num_threads, parallel_with};
use rushlight_base::Result;
use smallvec::SmallVec;
use std::sync::LazyLock;

/// The bytes of `b` that a task keeps packed: a part of the L2 cache. [`packing_factor`] may double it.
const PACKED_BYTES: usize = 256 << 10;
/// The most rows of `a` that go through all of those panels together.
const STRIP: usize = 96;
/// The least cost that is worth a task: a few microseconds.
pub(crate) const TASK_COST: usize = 1 << 15;

/// `c = a @ b + addend`, where `c` is writable and has a stride of 1. No size is 0, and `addend` may be `c`.
#[derive(Clone, Copy)]
pub(crate) struct Gemm<T> {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub addend: Option<Matrix<T>>,
    pub c: Matrix<T>,
}

impl<T: Real> Gemm<T> {
    fn transposed(&self) -> Self {
        let (a, b, addend) = (self.b.transposed(), self.a.transposed(), self.addend.map(Matrix::transposed));
        Gemm { m: self.n, k: self.k, n: self.m, a, b, addend, c: self.c.transposed() }
    }

    fn block(&self, top: usize, height: usize, left: usize, width: usize) -> Self {
        let (m, n) = (height.min(self.m - top), width.min(self.n - left));
        let addend = self.addend.map(|addend| addend.from(top, left));
        Gemm { m, k: self.k, n, a: self.a.from(top, 0), b: self.b.from(0, left), addend, c: self.c.from(top, left) }
    }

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
        // SAFETY: the caller's promise.
        unsafe { self.run_batch_on(Tiles::current(), count, offsets) }
    }

    /// As [`Gemm::run_batch`], on the given tiles.
    pub unsafe fn run_batch_on(
        &self,
        tiles: Tiles<T>,
        count: usize,
        offsets: &(dyn Fn(usize) -> [usize; 3] + Sync),
    ) -> Result<()> {
        let size = self.m * self.n;
        let depth = split_depth(count * size, self.k);
        let parts = if depth < self.k { self.k.div_ceil(depth) } else { 1 };
        let plan = Plan::new(tiles, &Gemm { k: depth, ..*self });
        let partial = if parts > 1 { Some(Workspace::<T>::new((parts - 1) * count * size)?) } else { None };
        let extra = Shared(partial.as_ref().map_or(std::ptr::null_mut(), Workspace::ptr));
        let member = |index: usize| {
            let (part, batch) = if index < count { (0, index) } else { (index / count, index % count) };
            let ([a, b, addend], first) = (offsets(batch), part * depth);
            let c = if part == 0 { self.c.start.wrapping_add(batch * size) } else { extra.at((index - count) * size) };
            plan.orient(Gemm {
                k: depth.min(self.k - first),
                a: self.a.shifted(a).from(0, first),
                b: self.b.shifted(b).from(first, 0),
                addend: self.addend.filter(|_| part == 0).map(|matrix| matrix.shifted(addend)),
                c: Matrix { start: c, ..self.c },
                ..*self
            })
        };
        let first = member(0);
        let (height, width) = plan.cut(&first, count * parts);
        if count * parts == 1 && height == first.m && width == first.n {
            let scratch = plan.scratch(&first)?;
            // SAFETY: the caller's promise.
            unsafe { plan.run(&first, scratch.ptr()) };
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
            // SAFETY: the blocks are disjoint parts of the outputs, and none is larger than the first.
            unsafe { plan.run(&block, scratch.ptr()) }
        })?;
        if parts > 1 {
            // SAFETY: the workspace holds the other parts' outputs, all written.
            unsafe { add_parts(self.c.start.cast_mut(), extra.0, parts - 1, count * size) };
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
struct Plan<T: 'static> {
    tiles: Tiles<T>,
    /// Whether to compute `cᵀ = bᵀ @ aᵀ`.
    transposed: bool,
    /// Whether vectors run along the sum, and not along the rows of `c`.
    dots: bool,
    /// Whether `b` is used so few times that it is best read along its rows, a few at once.
    streams: bool,
    /// In the time of one vector multiply-add.
    cost: usize,
}

impl<T: Real> Plan<T> {
    fn new(tiles: Tiles<T>, gemm: &Gemm<T>) -> Self {
        let copy = |matrix: Matrix<T>, rows: usize, columns: usize| match (matrix.row, matrix.column) {
            _ if columns == 1 || matrix.column == 1 => 3 * rows * tiles.vectors(columns),
            (1, _) if rows > 2 => 8 * tiles.padded(rows) * tiles.vectors(columns),
            _ => 2 * rows * tiles.padded(columns),
        };
        let with_tiles = |Gemm { m, k, n, a, b, c, .. }: Gemm<T>| {
            let output = if c.column == 1 || n == 1 { 0 } else { copy(c, n, m) };
            let a = if packs_a(a, m, k) { copy(a, m, k) } else { 0 };
            m * (k + 2) * tiles.vectors(n) + a + copy(b, k, n) + output
        };
        let Gemm { m, k, n, a, b, .. } = *gemm;
        let (plain, transposed) = (with_tiles(*gemm), with_tiles(gemm.transposed()));
        let gather = |rows: Matrix<T>, count| if rows.column == 1 { 0 } else { copy(rows, count, k) };
        let dots = m * n * (tiles.vectors(k) * 3 / 2 + 8) + gather(a, m) + gather(b.transposed(), n);
        let dots = if tiles.takes_pairs { usize::MAX } else { dots };
        let cost = plain.min(transposed).min(dots);
        let transposed = cost < plain && cost < dots;
        let Gemm { m, b, .. } = if transposed { gemm.transposed() } else { *gemm };
        let streams = m <= 6 && b.column == 1 && b.row * size_of::<T>() > 512;
        Plan { tiles, transposed, dots: cost == dots, streams, cost }
    }

    fn orient(&self, gemm: Gemm<T>) -> Gemm<T> {
        let mut gemm = if self.transposed { gemm.transposed() } else { gemm };
        if gemm.n == 1 {
            (gemm.b.column, gemm.c.column) = (1, 1);
        }
        gemm
    }

    /// The height and width of the blocks that tasks take, when there are `count` GEMMs.
    fn cut(&self, gemm: &Gemm<T>, count: usize) -> (usize, usize) {
        let Gemm { m, k, n, a, c, .. } = *gemm;
        let widest = (PACKED_BYTES / size_of::<T>()) >> k.clamp(DEPTH / 4, DEPTH).next_power_of_two().ilog2();
        // A transposed output is collected in scratch memory.
        let (tallest, widest) =
            if self.dots { (64, 64) } else { (if c.column == 1 { 4096 } else { 4 * STRIP }, widest) };
        // Extra room takes a second chain of the sum if there is one, and more columns otherwise.
        let widest = widest
            * if self.streams {
                4
            } else if self.dots || k > DEPTH {
                1
            } else {
                packing_factor(m)
            };
        let (worth, threads) = (count.saturating_mul(self.cost) / TASK_COST, num_threads());
        if worth < 2 && m <= tallest && n <= widest {
            return (m, n);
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
            let keeps_rows = c.column == 1 && count * down < threads && m / down >= 2 * STRIP;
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

    /// The sizes of the scratch copies of `a`, `b` and `c`, for any block up to this one's size.
    fn copies(&self, Gemm { m, k, n, a, b, c, .. }: &Gemm<T>) -> [usize; 3] {
        let sizes = if self.dots {
            let length = DOT_LENGTH.min(*k);
            [if a.column == 1 { 0 } else { m * length }, if b.row == 1 { 0 } else { n * length }, 0]
        } else {
            let (depth, columns) = (self.tiles.padded((packing_factor(*m) * DEPTH).min(*k)), self.tiles.padded(*n));
            let a = if packs_a(*a, *m, *k) { self.tiles.padded(STRIP.min(*m)) * (depth + 1) } else { 0 };
            let widest_panel = 4 * self.tiles.lanes;
            let b = depth * if *m > STRIP { columns + widest_panel } else { columns.min(widest_panel) };
            [a, b, if c.column == 1 { 0 } else { m * columns }]
        };
        sizes.map(|size| size.next_multiple_of(16))
    }

    fn scratch(&self, largest: &Gemm<T>) -> Result<Workspace<T>> {
        Workspace::new(self.copies(largest).iter().sum())
    }

    /// # Safety
    /// The GEMM's matrices are valid, and `scratch` was made for a block at least as large.
    unsafe fn run(&self, gemm: &Gemm<T>, scratch: *mut T) {
        let [a, b, _] = self.copies(gemm);
        // SAFETY: the caller's promise.
        unsafe {
            let copies = [scratch, scratch.add(a), scratch.add(a + b)];
            if self.dots { run_dots(gemm, copies) } else { self.run_tiles(gemm, copies) }
        }
    }

    /// For each chain or two of the sum, strips of `a` pass over all panels of `b`, which the first strip packs.
    unsafe fn run_tiles(&self, gemm: &Gemm<T>, [a_copy, b_copy, c_copy]: [*mut T; 3]) {
        let (&Gemm { m, k, n, a, b, mut addend, c }, tiles) = (gemm, &self.tiles);
        let out = if c.column == 1 { c } else { Matrix::by_rows(c_copy, tiles.padded(n)) };
        let (chain, width) = (if self.streams { k.min(16) } else { chain_length(k) }, tiles.panel_width(n));
        let depth = k.min(packing_factor(m) * chain);
        let height = if m <= STRIP { m } else { m.div_ceil(m.div_ceil(STRIP)).next_multiple_of(48) };
        // A row of `b` can be read in place if it is read once, if all of them stay in the L1 cache, or if they are
        // close together and read a few times.
        let row_bytes = b.row * size_of::<T>();
        let b_in_place = b.column == 1 && (m <= 8 || depth * row_bytes <= 1 << 15 || (m <= 48 && row_bytes < 1024));
        let (pack_a, fetches) = (packs_a(a, m, k), m > 6 && (m + n) * k * size_of::<T>() > 1 << 17);
        // A column-major `a` is not transposed, but copied in bands of one vector's rows, which the tiles read by table.
        let (in_bands, band) = (pack_a && a.row == 1, (depth + 1) * tiles.lanes);
        let mut band_rows = SmallVec::<[usize; STRIP]>::new();
        if in_bands {
            band_rows.extend((0..height).map(|row| (tiles.vectors(row + 1) - 1) * band + (row & (tiles.lanes - 1))));
        }
        let region = |matrix: Matrix<T>, [top, height, rows]: [usize; 3], [left, width, columns]: [usize; 3]| {
            if !fetches || top >= rows || left >= columns {
                return Region::NONE;
            }
            Region::of(matrix.from(top, left), height.min(rows - top), width.min(columns - left))
        };
        let panels = if fetches { n.div_ceil(width) } else { 1 };
        // SAFETY: the copies have the sizes that `copies` gives, and `b` is packed wherever a vector would overrun it.
        unsafe {
            if let Some(strided) = addend.filter(|addend| addend.column > 1) {
                strided.copy_to(m, n, out.start.cast_mut(), out.row);
                addend = Some(out);
            }
            for first in starts(k, depth) {
                let terms = depth.min(k - first);
                for top in starts(m, height) {
                    let (rows, mut strip) = (height.min(m - top), a.from(top, first));
                    if in_bands {
                        strip.pack_bands(rows, terms, a_copy, band);
                        strip = Matrix { start: a_copy, row: 1, column: tiles.lanes };
                    } else if pack_a {
                        strip.pack(rows, terms, a_copy, tiles.padded(terms));
                        strip = Matrix::by_rows(a_copy, tiles.padded(terms));
                    }
                    let is_last = top + height >= m;
                    let (next_top, next_first) = if is_last { (0, first + depth) } else { (top + height, first) };
                    let mut ahead =
                        [region(a, [next_top, height, m], [next_first, depth, k]).spread_over(panels), Region::NONE];
                    let a_rows = if in_bands { Rows::At(&band_rows) } else { Rows::Every(strip.row) };
                    if top > 0 && !b_in_place && fetches {
                        let whole = Panel {
                            rows,
                            columns: n,
                            steps: Steps::Every(terms, Step { a: strip.column, b: width }),
                            a: strip.start,
                            a_rows,
                            b: b_copy,
                            addend: addend.map(|addend| addend.from(top, 0)),
                            c: out.from(top, 0).start.cast_mut(),
                            c_stride: out.row,
                        };
                        tiles.run_across(whole, [width, width * depth, chain], &mut ahead[0].spread_over(1));
                        continue;
                    }
                    for left in starts(n, width) {
                        let (columns, mut panel) = (width.min(n - left), b.from(first, left));
                        // A row's last vector may run on into the next row, if there is one.
                        let overrun = tiles.padded(columns) - columns;
                        if !b_in_place || overrun > if first + terms < k { b.row } else { 0 } {
                            let slot = b_copy.add(if m > STRIP { left * depth } else { 0 });
                            if top == 0 {
                                panel.pack(terms, columns, slot, width);
                            }
                            panel = Matrix::by_rows(slot, width);
                        }
                        ahead[1] = match left + width < n {
                            true if top == 0 => region(b, [first, depth, k], [left + width, width, n]),
                            false if is_last => region(b, [next_first, depth, k], [0, width, n]),
                            _ => Region::NONE,
                        };
                        let panel = Panel {
                            rows,
                            columns,
                            steps: Steps::Every(terms, Step { a: strip.column, b: panel.row }),
                            a: strip.start,
                            a_rows,
                            b: panel.start,
                            addend: addend.map(|addend| addend.from(top, left)),
                            c: out.from(top, left).start.cast_mut(),
                            c_stride: out.row,
                        };
                        tiles.run_in_chains(panel, chain, &mut ahead);
                    }
                }
                addend = Some(out);
            }
            if c.column != 1 {
                out.transposed().copy_to(n, m, c.start.cast_mut(), c.column);
            }
        }
    }
}

/// How many times [`PACKED_BYTES`] of `b` to pack for `m` rows. More means fewer passes over `a` or `c`, and the same bits.
fn packing_factor(m: usize) -> usize {
    static CACHE_BYTES: LazyLock<usize> = LazyLock::new(second_cache_bytes);
    if m > STRIP && *CACHE_BYTES >= 4 * PACKED_BYTES { 2 } else { 1 }
}

/// The size of a core's L2 cache, or 0 if it is unknown.
fn second_cache_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    return (std::arch::x86_64::__cpuid(0x8000_0006).ecx as usize >> 16) << 10;
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Whether `a` must be made row-major: otherwise each step of a tile would fetch a cache line for a few elements.
fn packs_a<T>(a: Matrix<T>, m: usize, k: usize) -> bool {
    a.column > 1 && m > 8 && k.min(DEPTH) * a.column * size_of::<T>() > 1 << 14
}

unsafe fn run_dots<T: Real>(gemm: &Gemm<T>, [a_copy, b_copy, _]: [*mut T; 3]) {
    let &Gemm { m, k, n, a, b, addend, c } = gemm;
    let (zero, out) = (T::ZERO, c.start.cast_mut());
    // SAFETY: the caller promises the matrices, and copies of the sizes that `Plan::copies` gives.
    unsafe {
        let addend = addend.unwrap_or(Matrix { start: &zero, row: 0, column: 0 });
        if addend.start != c.start {
            addend.copy_to(m, n, out, c.row);
        }
        for first in (0..k).step_by(DOT_LENGTH) {
            let length = DOT_LENGTH.min(k - first);
            let contiguous = |rows: Matrix<T>, count, copy| {
                if rows.column == 1 {
                    return (rows.from(0, first).start, rows.row);
                }
                rows.from(0, first).copy_to(count, length, copy, length);
                (copy.cast_const(), length)
            };
            let ((a, a_stride), (b, b_stride)) = (contiguous(a, m, a_copy), contiguous(b.transposed(), n, b_copy));
            let b_rows = Rows::Every(b_stride);
            Dots { rows: m, columns: n, length, a, a_stride, b, b_rows, c: out, c_stride: c.row }.run();
        }
    }
}
