//! The three ways in which a task computes its block of a GEMM.
//!
//! 16-bit operands are widened, or paired, as they are packed. Their sums are collected in scratch memory, and rounded
//! when they are complete.

use super::sweep::{self, PITCH, Sweep};
use super::{DOT_LENGTH, Dots, Gemm, Matrix, Panel, Region, Rows, Step, Steps, Tiles, chain_length, starts};
use crate::simd::{Real, Stored};
use smallvec::SmallVec;

/// The most rows of `a` that go through a panel of `b` together.
pub(super) const STRIP: usize = 96;
/// The rows of a column-major `a` that are packed together for sweeps: whole tiles, whole cache lines and whole vectors.
const TURNED_ROWS: usize = 48;
/// The next block of `b` is fetched during this many rows. Any sooner, it would leave the cache again.
const FETCHING_ROWS: usize = 256;

/// Where a block's results go.
#[derive(Clone, Copy)]
pub(super) enum Output<T: Stored> {
    Wide(Matrix<T::Wide>),
    Narrow(Matrix<T>),
}

impl<T: Stored> Output<T> {
    pub fn of(c: Matrix<T>) -> Self {
        c.as_wide().map_or(Output::Narrow(c), Output::Wide)
    }

    pub fn transposed(self) -> Self {
        match self {
            Output::Wide(c) => Output::Wide(c.transposed()),
            Output::Narrow(c) => Output::Narrow(c.transposed()),
        }
    }

    pub fn from(self, row: usize, column: usize) -> Self {
        match self {
            Output::Wide(c) => Output::Wide(c.from(row, column)),
            Output::Narrow(c) => Output::Narrow(c.from(row, column)),
        }
    }

    pub fn column_stride(&mut self) -> &mut usize {
        let (Output::Wide(Matrix { column, .. }) | Output::Narrow(Matrix { column, .. })) = self;
        column
    }

    pub fn is_row_major(mut self) -> bool {
        *self.column_stride() == 1
    }

    /// The output, if tiles can sum in it.
    pub fn in_place(self) -> Option<Matrix<T::Wide>> {
        if let Output::Wide(c @ Matrix { column: 1, .. }) = self { Some(c) } else { None }
    }

    /// # Safety
    /// Both have that many rows and columns.
    unsafe fn write(self, sums: Matrix<T::Wide>, rows: usize, columns: usize) {
        unsafe fn write<C: Stored>(c: Matrix<C>, sums: Matrix<C::Wide>, rows: usize, columns: usize) {
            // SAFETY: the caller's promise, and one of the output's strides is 1.
            unsafe {
                match c.column {
                    1 => sums.copy_to(rows, columns, c.start.cast_mut(), c.row),
                    _ => sums.transposed().copy_to(columns, rows, c.start.cast_mut(), c.column),
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Output::Wide(c) => write(c, sums, rows, columns),
                Output::Narrow(c) => write(c, sums, rows, columns),
            }
        }
    }
}

pub(super) type Block<T> = Gemm<T, Output<T>>;

/// A task's scratch memory: for `a`, `b`, the sums, and one row or column of the addend.
pub(super) type Copies<W> = [*mut W; 4];

/// Terms of the sum that are added up in registers.
#[derive(Clone, Copy)]
struct Chain {
    first: usize,
    steps: usize,
    /// Whether each step takes a term of the first half, and its like in the second.
    is_paired: bool,
}

impl Chain {
    /// The chain that starts at term `first` of `k`, with at most `length` steps. It has none past the end.
    #[inline]
    fn at(first: usize, k: usize, length: usize, takes_pairs: bool) -> Chain {
        let is_paired = takes_pairs && k - first > 1;
        Chain { first, steps: length.min((k - first) >> u32::from(is_paired)), is_paired }
    }

    #[inline]
    fn terms(self) -> usize {
        self.steps << u32::from(self.is_paired)
    }

    #[inline]
    fn end(self) -> usize {
        self.first + self.terms()
    }

    /// How far apart a pair lies in an operand whose terms have this stride.
    #[inline]
    fn partner(self, stride: usize) -> Option<usize> {
        self.is_paired.then_some(self.steps * stride)
    }
}

/// Whether `a` must be copied: otherwise each step of a tile would fetch a cache line for a few elements.
pub(super) fn packs_a<T: Stored>(a: Matrix<T>, m: usize, k: usize) -> bool {
    T::IS_NARROW || (a.column > 1 && m > 8 && k.min(super::DEPTH) * a.column * size_of::<T>() > 1 << 14)
}

/// The most steps of a chain in a sum of `k` terms.
#[inline]
fn steps_of<W>(tiles: &Tiles<W>, k: usize) -> usize {
    chain_length(if tiles.takes_pairs { k.div_ceil(2) } else { k })
}

/// `rows` by `columns` of an addend as tiles take it: where it lies, or copied to `line` if it repeats one row or one
/// column, or else to `sums`.
unsafe fn prepared<T: Stored>(
    addend: Matrix<T>,
    [rows, columns]: [usize; 2],
    sums: Matrix<T::Wide>,
    line: *mut T::Wide,
) -> Matrix<T::Wide> {
    if let Some(wide) = addend.as_wide().filter(|addend| addend.column <= 1) {
        return wide;
    }
    let (source, [rows, columns], target) = match (addend.row, addend.column) {
        (0, _) => (addend, [1, columns], Matrix::by_rows(line, 0)),
        (_, 0) => (addend.transposed(), [1, rows], Matrix::by_rows(line, 0).transposed()),
        _ => (addend, [rows, columns], sums),
    };
    // SAFETY: the caller promises the addend, and room in both targets.
    unsafe { source.copy_to(rows, columns, target.start.cast_mut(), target.row) };
    target
}

impl<T: Stored> Block<T> {
    /// The sizes of the [`Copies`] for [`Block::in_sweeps`], for any block up to this one's size. So too below.
    pub fn sweep_copies(&self, tiles: &Tiles<T::Wide>) -> [usize; 4] {
        let columns = self.n.next_multiple_of(tiles.widest());
        let sums = if self.c.in_place().is_some() { 0 } else { self.m * columns };
        [TURNED_ROWS * PITCH, super::DEPTH.min(self.k) * columns, sums, columns.max(TURNED_ROWS)]
    }

    /// For each chain, all of `b` is packed, and strips of `a` sweep over it. `following` is how many columns of `b` the
    /// next block is likely to have, right of this one's.
    ///
    /// # Safety
    /// The matrices are valid, and the copies have their sizes. So too below.
    pub unsafe fn in_sweeps(&self, tiles: &Tiles<T::Wide>, following: usize, copies: Copies<T::Wide>) {
        let (&Gemm { m, k, n, a, b, addend, c }, [a_copy, b_copy, c_copy, line]) = (self, copies);
        let (width, length) = (tiles.widest(), steps_of(tiles, k));
        let (panels, height) = (n / width, if a.row == 1 { TURNED_ROWS } else { 2 * sweep::ROWS });
        let mut chain = Chain::at(0, k, length, tiles.takes_pairs);
        let (is_scratch, by_strips) = (c.in_place().is_none(), c.is_row_major());
        let out = c.in_place().unwrap_or(Matrix::by_rows(c_copy, tiles.padded(n)));
        // Sums that are written out at once can all use one strip's room, which stays in cache.
        let reuses_room = is_scratch && by_strips && chain.end() == k;
        // SAFETY: the caller's promise. The tiles cover each strip exactly.
        unsafe {
            let repeated = addend.filter(|addend| addend.row == 0).map(|row| prepared(row, [1, n], out, line));
            while chain.steps > 0 {
                let (Chain { first, steps, .. }, next) = (chain, Chain::at(chain.end(), k, length, tiles.takes_pairs));
                // A few rows go through all panels, so that each page and cache line is read at one time.
                let band = if b.column == 1 { 16 } else { steps };
                for (top, left) in starts(steps, band).flat_map(|top| starts(n, width).map(move |left| (top, left))) {
                    let (rows, slot) = (band.min(steps - top), b_copy.add(left * steps + top * width));
                    b.from(first + top, left).pack_with(chain.partner(b.row), rows, width.min(n - left), slot, width);
                }
                let (next_first, next_terms, mut next_b) = match next.steps {
                    0 => (0, k.min(length << u32::from(tiles.takes_pairs)), Some((b.from(0, n), following))),
                    _ => (next.first, next.terms(), Some((b.from(next.first, 0), n))),
                };
                let paced = |region: Region, rows: usize| {
                    (region, region.lines().div_ceil((rows / sweep::ROWS * panels * sweep::rounds(steps)).max(1)))
                };
                let mut ahead = [(Region::NONE, 0); 2];
                for top in starts(m, height) {
                    let rows = height.min(m - top);
                    let strip = a.from(top, first).as_wide().filter(|a| a.column == 1).unwrap_or_else(|| {
                        a.from(top, first).pack_with(chain.partner(a.column), rows, steps, a_copy, PITCH);
                        Matrix::by_rows(a_copy, PITCH)
                    });
                    ahead[0] = match m - top - rows {
                        0 => paced(Region::of(a.from(0, next_first), height.min(m), next_terms), rows),
                        left => paced(Region::of(a.from(top + rows, first), height.min(left), chain.terms()), rows),
                    };
                    if let Some((b, columns)) = next_b.take_if(|&mut (_, n)| n > 0 && m - top <= FETCHING_ROWS) {
                        ahead[1] = paced(Region::of(b, next_terms, columns), m - top);
                    }
                    let sums = out.from(if reuses_room { 0 } else { top }, 0);
                    let addend = match addend {
                        _ if first > 0 => Some(sums),
                        Some(_) if repeated.is_some() => repeated,
                        _ => addend.map(|addend| prepared(addend.from(top, 0), [rows, n], sums, line)),
                    };
                    let whole = rows / sweep::ROWS;
                    tiles.sweep(
                        &Sweep { tiles: whole, panels, steps, a: strip, b: b_copy, addend, c: sums },
                        &mut ahead,
                    );
                    // What is left are the last rows of the whole panels, and a narrower panel.
                    for panel in if whole * sweep::ROWS == rows { panels } else { 0 }..n.div_ceil(width) {
                        let (left, done) = (panel * width, if panel < panels { whole * sweep::ROWS } else { 0 });
                        tiles.run(Panel {
                            rows: rows - done,
                            columns: width.min(n - left),
                            steps: Steps::Every(steps, Step { a: 1, b: width }),
                            a: strip.from(done, 0).start,
                            a_rows: Rows::Every(strip.row),
                            b: b_copy.add(left * steps),
                            addend: addend.map(|addend| addend.from(done, left)),
                            c: sums.from(done, left).start.cast_mut(),
                            c_stride: sums.row,
                        });
                    }
                    if is_scratch && by_strips && next.steps == 0 {
                        c.from(top, 0).write(sums, rows, n);
                    }
                }
                chain = next;
            }
            if !by_strips {
                c.write(out, m, n);
            }
        }
    }

    pub fn panel_copies(&self, tiles: &Tiles<T::Wide>) -> [usize; 4] {
        let &Gemm { m, k, n, a, c, .. } = self;
        let (depth, columns) = (tiles.padded(super::DEPTH.min(k)), tiles.padded(n));
        let a = if packs_a(a, m, k) { tiles.padded(STRIP.min(m)) * (depth + 1) } else { 0 };
        let b = depth * if m > STRIP { columns + tiles.widest() } else { columns.min(tiles.widest()) };
        let line = if self.addend.is_some_and(|addend| T::IS_NARROW || addend.column > 1) { columns.max(m) } else { 0 };
        [a, b, if c.in_place().is_some() { 0 } else { m * columns }, line]
    }

    /// For each chain, strips of `a` pass over the panels of `b`, which the first strip packs as it comes to them. An
    /// operand that is used few times is read where it lies. One that `streams` is read a few rows at once.
    pub unsafe fn in_panels(&self, tiles: &Tiles<T::Wide>, streams: bool, copies: Copies<T::Wide>) {
        let (&Gemm { m, k, n, a, b, addend, c }, [a_copy, b_copy, c_copy, line]) = (self, copies);
        let out = c.in_place().unwrap_or(Matrix::by_rows(c_copy, tiles.padded(n)));
        let (depth, width) = (if streams { k.min(16) } else { steps_of(tiles, k) }, tiles.panel_width(n));
        let height = if m <= STRIP { m } else { m.div_ceil(m.div_ceil(STRIP)).next_multiple_of(48) };
        // A row of `b` can be read in place if it is read once, if all of them stay in the L1 cache, or if they are
        // close together and read a few times.
        let row_bytes = b.row * size_of::<T>();
        let b_in_place = b.column == 1 && (m <= 8 || depth * row_bytes <= 1 << 15 || (m <= 48 && row_bytes < 1024));
        let (pack_a, fetches) = (packs_a(a, m, k), m > 6 && (m + n) * k * size_of::<T>() > 1 << 17);
        // A column-major `a` is not transposed, but copied in bands of one vector's rows, which the tiles read by table.
        let (in_bands, band) = (pack_a && a.row == 1 && a.column > 1, (depth + 1) * tiles.lanes);
        let mut band_rows = SmallVec::<[usize; STRIP]>::new();
        if in_bands {
            band_rows.extend((0..height).map(|row| (tiles.vectors(row + 1) - 1) * band + (row & (tiles.lanes - 1))));
        }
        let region = |matrix: Matrix<T>, rows: usize, columns: usize| {
            if fetches && rows > 0 && columns > 0 { Region::of(matrix, rows, columns) } else { Region::NONE }
        };
        let panels = if fetches { n.div_ceil(width) } else { 1 };
        let mut chain = Chain::at(0, k, depth, tiles.takes_pairs);
        // SAFETY: the caller's promise, and `b` is packed wherever a vector would overrun it.
        unsafe {
            let mut addend = addend.map(|addend| prepared(addend, [m, n], out, line));
            while chain.steps > 0 {
                let (Chain { first, steps, .. }, next) = (chain, Chain::at(chain.end(), k, depth, tiles.takes_pairs));
                for top in starts(m, height) {
                    let (rows, source) = (height.min(m - top), a.from(top, first));
                    let strip = match source.as_wide() {
                        _ if in_bands => {
                            source.pack_bands(chain.partner(a.column), rows, steps, a_copy, band);
                            Matrix { start: a_copy.cast_const(), row: 1, column: tiles.lanes }
                        }
                        Some(strip) if !pack_a => strip,
                        _ => {
                            source.pack_with(chain.partner(a.column), rows, steps, a_copy, tiles.padded(steps));
                            Matrix::by_rows(a_copy, tiles.padded(steps))
                        }
                    };
                    let is_last = top + height >= m;
                    let (next_top, coming) = if is_last { (0, next) } else { (top + height, chain) };
                    let next_a = region(a.from(next_top, coming.first), height.min(m - next_top), coming.terms());
                    let mut ahead = [next_a.spread_over(panels), Region::NONE];
                    for left in starts(n, width) {
                        let (columns, source) = (width.min(n - left), b.from(first, left));
                        // A row's last vector may run on into the next row, if there is one.
                        let overrun = tiles.padded(columns) - columns;
                        let panel = match source.as_wide() {
                            Some(panel) if b_in_place && overrun <= if next.steps > 0 { b.row } else { 0 } => panel,
                            _ => {
                                let slot = b_copy.add(if m > STRIP { left * depth } else { 0 });
                                if top == 0 {
                                    source.pack_with(chain.partner(b.row), steps, columns, slot, width);
                                }
                                Matrix::by_rows(slot, width)
                            }
                        };
                        ahead[1] = match n - left - columns {
                            0 if is_last => region(b.from(next.first, 0), next.terms(), width.min(n)),
                            rest if top == 0 => region(source.from(0, width), chain.terms(), width.min(rest)),
                            _ => Region::NONE,
                        };
                        let panel = Panel {
                            rows,
                            columns,
                            steps: Steps::Every(steps, Step { a: strip.column, b: panel.row }),
                            a: strip.start,
                            a_rows: if in_bands { Rows::At(&band_rows) } else { Rows::Every(strip.row) },
                            b: panel.start,
                            addend: addend.map(|addend| addend.from(top, left)),
                            c: out.from(top, left).start.cast_mut(),
                            c_stride: out.row,
                        };
                        tiles.run_fetching(panel, &mut ahead);
                    }
                }
                (chain, addend) = (next, Some(out));
            }
            if c.in_place().is_none() {
                c.write(out, m, n);
            }
        }
    }

    pub fn dot_copies(&self) -> [usize; 4] {
        let (&Gemm { m, k, n, a, b, c, .. }, copied) = (self, |stride: usize| usize::from(T::IS_NARROW || stride != 1));
        let (length, sums) = (DOT_LENGTH.min(k), if c.in_place().is_some() { 0 } else { m * n });
        [copied(a.column) * m * length, copied(b.row) * n * length, sums, 0]
    }

    /// Vectors run along the sum.
    pub unsafe fn in_dots(&self, [a_copy, b_copy, c_copy, _]: Copies<T::Wide>) {
        let &Gemm { m, k, n, a, b, addend, c } = self;
        let (zero, out) = (T::Wide::ZERO, c.in_place().unwrap_or(Matrix::by_rows(c_copy, n)));
        let (sums, c_stride) = (out.start.cast_mut(), out.row);
        // SAFETY: the caller's promise.
        unsafe {
            match addend {
                Some(addend) if addend.start.addr() == sums.addr() => (),
                Some(addend) => addend.copy_to(m, n, sums, c_stride),
                None => Matrix { start: &zero, row: 0, column: 0 }.copy_to(m, n, sums, c_stride),
            }
            for first in starts(k, DOT_LENGTH) {
                let length = DOT_LENGTH.min(k - first);
                let contiguous = |rows: Matrix<T>, count, copy: *mut T::Wide| match rows.from(0, first).as_wide() {
                    Some(Matrix { start, row, column: 1 }) => (start, row),
                    _ => {
                        rows.from(0, first).copy_to(count, length, copy, length);
                        (copy.cast_const(), length)
                    }
                };
                let ((a, a_stride), (b, b_stride)) = (contiguous(a, m, a_copy), contiguous(b.transposed(), n, b_copy));
                let b_rows = Rows::Every(b_stride);
                Dots { rows: m, columns: n, length, a, a_stride, b, b_rows, c: sums, c_stride }.run();
            }
            if c.in_place().is_none() {
                c.write(out, m, n);
            }
        }
    }
}
