//! The register tile of packed layers: a few rows by two vectors.
//!
//! It is not the tile of `gemm`, because it knows more. The weights are one stream, a row's terms are runs of
//! neighbours, and the bias, the residual and a clamp are applied in registers. It also walks a whole block by itself,
//! since a tile of a thin layer lasts only a hundred cycles.

use super::epilogue::clamp;
use crate::gemm::{opaque, prefetch};
use crate::number::{inlined, with_stored};
use crate::simd::{Simd, Stored, Vector, at_level};
use rushlight_base::DType;
use std::ptr::{null, null_mut};

const MAX_ROWS: usize = 8;
/// The most rows of a tile that widens its own weights. Only products that wait for memory use those.
const WIDENING_ROWS: usize = 4;
/// The steps in one turn of the loop.
const TURN: usize = 4;
const LINE: usize = 64;
/// How many bytes ahead a tile fetches its own weights.
const LEAD: usize = 2048;

/// Where a row's terms start. A term is a float32 or a pair of bfloat16, and need not be aligned.
pub(super) type Row = *const f32;

/// `sums = clamp(rows @ weights + bias + addend)`, for consecutive panels of weights.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// For each run, the rows' starts.
    pub table: *const Row,
    pub table_pitch: usize,
    pub runs: usize,
    /// How many terms of each run are passed over, and how many more with each further panel.
    pub skip: usize,
    pub panel_skip: usize,
    /// How many terms of each run are summed.
    pub length: usize,
    pub weights: *const u8,
    /// How many terms' weights lie unused behind each run.
    pub gap: usize,
    /// Null if there is none.
    pub bias: *const f32,
    /// Null if there is none. It has the pitch of the sums, and may be the same memory.
    pub addend: *const f32,
    pub bounds: Option<[f32; 2]>,
    pub sums: *mut f32,
    pub pitch: usize,
    /// What to fetch meanwhile. It moves on by `pace` bytes with each turn.
    pub ahead: *const u8,
    pub pace: usize,
}

impl Block {
    pub const EMPTY: Block = Block {
        table: null(),
        table_pitch: 0,
        runs: 1,
        skip: 0,
        panel_skip: 0,
        length: 0,
        weights: null(),
        gap: 0,
        bias: null(),
        addend: null(),
        bounds: None,
        sums: null_mut(),
        pitch: 0,
        ahead: null(),
        pace: 0,
    };

    /// Spreads the fetching of some bytes over so many tiles.
    #[inline]
    pub fn fetch(&mut self, start: *const u8, bytes: usize, tiles: usize) {
        let turns = tiles * self.runs * (self.length / TURN);
        (self.ahead, self.pace) = (start, bytes.div_ceil(turns.max(1)).min(LINE));
    }
}

/// Computes `[tiles, panels]` from a first row on, and returns how far it has fetched.
type Kernel = unsafe fn(&Block, usize, [usize; 2]) -> *const u8;

/// The current level's tiles for one type of weights.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub lanes: usize,
    pub most_rows: usize,
    /// The bytes of one term's weight.
    weight_size: usize,
    /// By vectors and rows.
    kernels: &'static [[Kernel; MAX_ROWS]; 2],
}

macro_rules! table {
    ($kernel:ident $($argument:ident)*) => { [table!(1, $kernel $($argument)*), table!(2, $kernel $($argument)*)] };
    ($vectors:literal, $kernel:ident $($argument:ident)*) => {
        [$kernel::<$($argument,)* 1, $vectors>, $kernel::<$($argument,)* 2, $vectors>, $kernel::<$($argument,)* 3, $vectors>,
         $kernel::<$($argument,)* 4, $vectors>, $kernel::<$($argument,)* 5, $vectors>, $kernel::<$($argument,)* 6, $vectors>,
         $kernel::<$($argument,)* 7, $vectors>, $kernel::<$($argument,)* 8, $vectors>]
    };
}

impl Tiles {
    /// For rows of float32, and weights of this dtype.
    #[inline]
    pub fn of(weights: DType) -> Tiles {
        with_stored!(weights, W => at_level!(S => Tiles {
            lanes: <S as Simd>::F32::LANES,
            most_rows: most_rows::<S, W>(),
            weight_size: size_of::<W>(),
            kernels: const { &table!(kernel S W) },
        }))
    }

    /// For rows and weights in pairs of bfloat16, if the processor has their dot product and the level allows it.
    #[inline]
    pub fn of_pairs() -> Option<Tiles> {
        #[cfg(target_arch = "x86_64")]
        if crate::gemm::Tiles::of_pairs().is_some() {
            return Some(Tiles { kernels: const { &table!(pair_kernel) }, ..Tiles::of(DType::F32) });
        }
        None
    }

    /// How many tiles cover these rows.
    #[inline]
    pub fn count(&self, rows: usize) -> usize {
        rows.div_ceil(self.most_rows)
    }

    /// Computes `rows` from `top` on, by `columns`, which are whole vectors. Their panels are two vectors wide, except
    /// perhaps the last.
    ///
    /// # Safety
    /// All that the block describes is readable, and the sums are writable.
    #[inline]
    pub unsafe fn run(&self, block: &mut Block, top: usize, rows: usize, columns: usize) {
        let (panels, width) = (columns >> (self.lanes.trailing_zeros() + 1), 2 * self.lanes);
        // SAFETY: the caller's promise.
        unsafe {
            if panels > 0 {
                self.run_panels(block, top, rows, 2, panels);
            }
            if panels * width < columns {
                let left = panels * width;
                let moved = |start: *const f32| if start.is_null() { start } else { start.add(left) };
                let mut last = Block {
                    weights: block.weights.add(left * block.runs * (block.length + block.gap) * self.weight_size),
                    bias: moved(block.bias),
                    addend: moved(block.addend),
                    sums: block.sums.add(left),
                    ..*block
                };
                self.run_panels(&mut last, top, rows, 1, 1);
                block.ahead = last.ahead;
            }
        }
    }

    /// As [`Tiles::run`], for `panels` that are each `vectors` wide.
    #[inline]
    pub unsafe fn run_panels(&self, block: &mut Block, top: usize, rows: usize, vectors: usize, panels: usize) {
        // Two neighbouring heights cover the rows, so that no short tile is left to wait on its own latency.
        let (kernels, tiles) = (&self.kernels[vectors - 1], self.count(rows));
        let (height, taller) = (rows / tiles, rows % tiles);
        // SAFETY: the caller's promise, and the tiles cover the rows exactly.
        unsafe {
            if taller > 0 {
                block.ahead = kernels[height](block, top, [taller, panels]);
            }
            block.ahead = kernels[height - 1](block, top + taller * (height + 1), [tiles - taller, panels]);
        }
    }
}

const fn most_rows<S: Simd, W>() -> usize {
    match (size_of::<W>(), S::REGISTERS) {
        (2, _) => WIDENING_ROWS,
        (_, 16) => 6,
        _ => MAX_ROWS,
    }
}

unsafe fn kernel<S: Simd, W: Stored<Wide = f32>, const ROWS: usize, const VECTORS: usize>(
    block: &Block,
    top: usize,
    counts: [usize; 2],
) -> *const u8 {
    if const { ROWS > most_rows::<S, W>() } {
        return block.ahead;
    }
    // SAFETY: the caller's promise.
    S::enter(
        #[inline(always)]
        move || unsafe {
            tiles::<S::F32, W, ROWS, VECTORS>(block, top, counts, inlined!(|a: S::F32, b, sum| a.mul_add(b, sum)))
        },
    )
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi1,bmi2")]
unsafe fn pair_kernel<const ROWS: usize, const VECTORS: usize>(
    block: &Block,
    top: usize,
    counts: [usize; 2],
) -> *const u8 {
    use crate::simd::avx512::F32x16;
    // SAFETY: the caller's promise, and `of_pairs` has detected the instruction.
    unsafe { tiles::<F32x16, f32, ROWS, VECTORS>(block, top, counts, |a, b, sum| a.dot_pairs(b, sum)) }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tiles<V: Vector<Elem = f32>, W: Stored<Wide = f32>, const ROWS: usize, const VECTORS: usize>(
    block: &Block,
    first_row: usize,
    [count, panels]: [usize; 2],
    accumulate: impl Fn(V, V, V) -> V,
) -> *const u8 {
    let (width, mut ahead) = (VECTORS * V::LANES, block.ahead);
    // SAFETY: the caller promises the block's memory, and that it has these rows and panels.
    unsafe {
        for top in (0..count).map(|tile| first_row + tile * ROWS) {
            let mut weights = block.weights.cast::<W>();
            for panel in 0..panels {
                let (corner, pitch) = (top * block.pitch + panel * width, block.pitch);
                let mut sums = [[V::zero(); VECTORS]; ROWS];
                if !block.bias.is_null() {
                    for vector in 0..VECTORS {
                        let bias = V::load(block.bias.add(panel * width + vector * V::LANES));
                        for row in 0..ROWS {
                            sums[row][vector] = bias;
                        }
                    }
                }
                fetch_rows::<ROWS>(block.sums.add(corner), pitch, width);
                if !block.addend.is_null() && block.addend != block.sums {
                    fetch_rows::<ROWS>(block.addend.add(corner), pitch, width);
                }
                for run in 0..block.runs {
                    let rows = block.table.add(run * block.table_pitch + top).cast::<[Row; ROWS]>().read();
                    let mut at = block.skip + panel * block.panel_skip;
                    let mut add_term = inlined!(|at: usize, step: usize, weights: *const W| {
                        let mut b = [V::zero(); VECTORS];
                        for vector in 0..VECTORS {
                            b[vector] = W::load(weights.add(step * width + vector * V::LANES));
                        }
                        for row in 0..ROWS {
                            let a = V::splat(rows[row].add(at).add(step).read_unaligned());
                            for vector in 0..VECTORS {
                                sums[row][vector] = accumulate(a, b[vector], sums[row][vector]);
                            }
                        }
                    });
                    let end = at + block.length;
                    let turns_end = if V::LANES > 1 { end - block.length % TURN } else { at };
                    while at < turns_end {
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(block.pace);
                        // So few rows outrun the memory, unless their weights were fetched before.
                        if const { ROWS <= WIDENING_ROWS } && block.pace == 0 {
                            for line in 0..(TURN * width * size_of::<W>()).div_ceil(LINE) {
                                prefetch(weights.wrapping_byte_add(LEAD + line * LINE));
                            }
                        }
                        add_term(at, 0, weights);
                        add_term(at, 1, weights);
                        add_term(at, 2, weights);
                        add_term(at, 3, weights);
                        (at, weights) = (opaque(at + TURN), weights.add(TURN * width));
                    }
                    while at < end {
                        add_term(at, 0, weights);
                        (at, weights) = (opaque(at + 1), weights.add(width));
                    }
                    weights = weights.add(block.gap * width);
                }
                if !block.addend.is_null() {
                    let mut from = block.addend.add(corner);
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] = sums[row][vector] + V::load(from.add(vector * V::LANES));
                        }
                        from = advanced(from, pitch);
                    }
                }
                if let Some([low, high]) = block.bounds {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] = clamp(sums[row][vector], [V::splat(low), V::splat(high)]);
                        }
                    }
                }
                let mut to = block.sums.add(corner).cast_const();
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector].store(to.add(vector * V::LANES).cast_mut());
                    }
                    to = advanced(to, pitch);
                }
            }
        }
    }
    ahead
}

/// A pointer `count` elements further, which the optimiser cannot work out in advance and keep on the stack.
#[inline(always)]
pub(super) fn advanced<T>(start: *const T, count: usize) -> *const T {
    start.with_addr(opaque(start.wrapping_add(count).addr()))
}

#[inline(always)]
fn fetch_rows<const ROWS: usize>(mut start: *const f32, pitch: usize, width: usize) {
    for _ in 0..ROWS {
        for line in 0..(width * size_of::<f32>()).div_ceil(LINE) {
            prefetch(start.wrapping_byte_add(line * LINE));
        }
        start = advanced(start, pitch);
    }
}
