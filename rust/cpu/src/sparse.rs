//! Products with a sparse matrix whose entries are grouped by row. Resizing an image is one too.
//!
//! All functions here require what their primitive's description says.
//!
//! One task sums a whole row, in the order of its entries. The rows of the dense operand are read in no order that the
//! processor foresees, so each is asked for some entries before its turn.

use crate::gemm::prefetch;
use crate::memory::Workspace;
use crate::number::{for_vectors, with_real};
use crate::simd::{MAX_LANES, Real, Vector, with_simd};
use crate::strided::{Block, GRAIN, STAGE_BYTES, Stage, convert, converter, transfer};
use crate::threads::{Shared, parallel_for, parallel_with};
use rushlight_base::{Buffer, Buffers, DType, Result};
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// How many planes go through the table together when their rows are short.
const PLANES: usize = MAX_LANES;
/// How many entries before its use a row is asked for.
const AHEAD: usize = 12;
const CACHE_LINE: usize = 64;

/// # Safety
/// The buffer is contiguous, holds `T`, and is not written to meanwhile.
unsafe fn elements<'a, T>(buffer: &Buffer<'a>) -> &'a [T] {
    // SAFETY: the caller's promise.
    if buffer.numel() == 0 { &[] } else { unsafe { from_raw_parts(buffer.ptr::<T>(), buffer.numel()) } }
}

/// Asks for `count` elements, or for the first of many: the processor's own prefetcher then follows.
#[inline(always)]
fn fetch<T>(start: *const T, count: usize) {
    for byte in (0..(count * size_of::<T>()).min(8 * CACHE_LINE)).step_by(CACHE_LINE) {
        prefetch(start.wrapping_byte_add(byte));
    }
}

#[derive(Clone, Copy)]
struct Matrix<'a, T> {
    starts: &'a [usize],
    columns: &'a [usize],
    values: &'a [T],
}

impl<'a, T: Real> Matrix<'a, T> {
    /// # Safety
    /// The buffers after the first are the three tables, and `T` is the dtype of the last.
    unsafe fn of(inputs: Buffers<'a>) -> Self {
        // SAFETY: the tables are contiguous, and the indices in them are not negative.
        unsafe { Matrix { starts: elements(&inputs[1]), columns: elements(&inputs[2]), values: elements(&inputs[3]) } }
    }

    #[inline(always)]
    fn row(self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    #[inline(always)]
    fn terms(self, row: usize) -> impl Iterator<Item = (usize, T)> + use<'a, T> {
        self.columns[self.row(row)].iter().copied().zip(self.values[self.row(row)].iter().copied())
    }

    #[inline(always)]
    fn column_ahead(self, entry: usize) -> usize {
        self.columns[(entry + AHEAD).min(self.columns.len() - 1)]
    }

    /// How many rows are worth a task, if each entry meets `width` elements.
    fn grain(self, width: usize) -> usize {
        GRAIN / (width * (self.columns.len() / (self.starts.len() - 1) + 1))
    }

    /// Writes `N` vectors of a row of the product, the last with only `lanes` lanes.
    ///
    /// # Safety
    /// They can be written at `to`, and read at `from` plus any column times `width`.
    #[inline(always)]
    unsafe fn sum<V: Vector<Elem = T>, const N: usize>(
        self,
        row: usize,
        (from, width): (*const T, usize),
        to: *mut T,
        lanes: usize,
    ) {
        let mut sums = [V::zero(); N];
        for (entry, (column, value)) in self.row(row).zip(self.terms(row)) {
            fetch(from.wrapping_add(self.column_ahead(entry) * width), N * V::LANES);
            for (vector, sum) in sums.iter_mut().enumerate() {
                let count = if vector + 1 == N { lanes } else { V::LANES };
                // SAFETY: the caller's promise.
                let term = unsafe { V::load_first(from.add(column * width + vector * V::LANES), count) };
                *sum = term.mul_add(V::splat(value), *sum);
            }
        }
        for (vector, sum) in sums.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { sum.store_first(to.add(vector * V::LANES), if vector + 1 == N { lanes } else { V::LANES }) };
        }
    }

    /// Writes a whole row of the product, holding as much of it in registers as fits.
    ///
    /// # Safety
    /// `width` elements can be written at `to`, and read at `from` plus any column times `width`.
    #[inline(always)]
    unsafe fn sum_row<V: Vector<Elem = T>>(self, row: usize, from: *const T, to: *mut T, width: usize) {
        let mut at = 0;
        while at < width {
            let (source, target, left) = ((from.wrapping_add(at), width), to.wrapping_add(at), width - at);
            // SAFETY: the caller's promise, and no more than `left` elements are taken.
            unsafe {
                match left / V::LANES {
                    8.. => self.sum::<V, 8>(row, source, target, V::LANES),
                    4.. => self.sum::<V, 4>(row, source, target, V::LANES),
                    2.. => self.sum::<V, 2>(row, source, target, V::LANES),
                    1 => self.sum::<V, 1>(row, source, target, V::LANES),
                    0 => self.sum::<V, 1>(row, source, target, left),
                }
            }
            at += V::LANES << (left / V::LANES).clamp(1, 8).ilog2();
        }
    }
}

/// Runs `Primitive::SparseMatMul`.
pub(crate) unsafe fn matmul(inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (&[outer, m, inner], n) = (y.shape, inputs[0].shape[1]) else { unreachable!("it has three dimensions") };
    if inner <= 4 && outer >= PLANES / 4 && n > 0 {
        // SAFETY: the caller promises the primitive's description.
        return with_real!(inputs[3].dtype, T => unsafe { across_planes::<T>(Matrix::of(inputs), &inputs[0], y) });
    }
    if y.dtype == DType::U8 {
        // SAFETY: likewise.
        unsafe { times_bytes(Matrix::of(inputs), &inputs[0], y) };
        return Ok(());
    }
    with_real!(y.dtype, T => {
        // SAFETY: likewise.
        let (matrix, x, y) = (unsafe { Matrix::<T>::of(inputs) }, Shared(inputs[0].ptr::<T>()), Shared(y.ptr::<T>()));
        if inner == 1 {
            // SAFETY: likewise.
            (0..outer).for_each(|line| unsafe { times_vector(matrix, Shared(x.at(line * n)), Shared(y.at(line * m)), m) });
            return Ok(());
        }
        parallel_for(outer * m, matrix.grain(inner), |rows| {
            with_simd!(S => {
                let (mut plane, mut output) = (rows.start / m, rows.start % m);
                for row in rows.clone() {
                    let (from, to) = (x.at(plane * n * inner), y.at(row * inner));
                    // SAFETY: the columns are below `n`, and this row is this task's alone.
                    unsafe { matrix.sum_row::<<T as Real>::Vec<S>>(output, from, to, inner) };
                    (plane, output) = if output + 1 == m { (plane + 1, 0) } else { (plane, output + 1) };
                }
            })
        })
    });
    Ok(())
}

/// A sum as the whole number that a byte holds. NaN gives 0.
#[inline(always)]
fn to_byte<V: Vector>(sum: V) -> V {
    (sum + V::of(0.5)).floor().max(V::zero()).min(V::of(255.0))
}

/// For rows too short for vectors, such as pixels: some planes are transposed, so that each has a lane.
///
/// # Safety
/// The buffers are as `Primitive::SparseMatMul` describes, and `T` is the dtype of the values.
unsafe fn across_planes<T: Real>(matrix: Matrix<'_, T>, x: &Buffer<'_>, y: &Buffer<'_>) -> Result<()> {
    let (outer, m, inner, is_bytes) = (y.shape[0], y.shape[1], y.shape[2], y.dtype == DType::U8);
    let (inputs, outputs, run) = (x.shape[1] * inner, m * inner, STAGE_BYTES / size_of::<[T; PLANES]>());
    let grain = GRAIN / (inputs + outputs + matrix.columns.len() * inner) / 4;
    let make = || Workspace::filled(inputs + run, [T::ZERO; PLANES]);
    parallel_with(outer.div_ceil(PLANES), grain, &make, &|scratch, group| {
        let (planes, mut stage) = (PLANES.min(outer - group * PLANES), Stage::new());
        let (columns, sums) = scratch.split_at_mut(inputs);
        let turned = |lanes: &mut [[T; PLANES]]| Block {
            address: lanes.as_mut_ptr().cast(),
            dtype: T::DTYPE,
            row: 1,
            col: PLANES,
        };
        let [source, target] = [(x, inputs), (y, outputs)]
            .map(|(buffer, row)| Block { row, ..Block::row_of(buffer) }.advanced(group * PLANES * row));
        // SAFETY: the caller's promise. A run of all planes fits on the stage, and these planes are this task's alone.
        unsafe {
            let done = if is_bytes { turn_bytes(source, planes, columns.as_mut_ptr().cast(), inputs / 4) } else { 0 };
            for first in (done..inputs).step_by(run) {
                let count = run.min(inputs - first);
                let part = stage.load(source.advanced(first), T::DTYPE, planes, count);
                transfer(turned(&mut columns[first..]), part, planes, count);
            }
            for top in (0..m).step_by(run / inner) {
                let rows = top..m.min(top + run / inner);
                with_simd!(S => sum_lanes::<T::Vec<S>>(matrix, rows.clone(), (columns, inner), sums, is_bytes));
                let (target, count) = (target.advanced(top * inner), rows.len() * inner);
                let wide = if is_bytes { stage.block(T::DTYPE, count) } else { target };
                transfer(wide, turned(sums), planes, count);
                if is_bytes {
                    convert(target, wide, planes, count);
                }
            }
        }
    })
}

/// Transposes and widens the first `words` runs of four bytes of each plane, and answers how many bytes those are.
/// Moving four at a time as one float saves three quarters of the transposing.
///
/// # Safety
/// The planes have that many bytes, and `columns` has an entry for each.
unsafe fn turn_bytes(source: Block, planes: usize, columns: *mut [f32; PLANES], words: usize) -> usize {
    const RUN: usize = 64;
    if cfg!(target_endian = "big") {
        return 0;
    }
    let (mut rows, mut turned) = ([[0u32; RUN]; PLANES], [[0u32; PLANES]; RUN]);
    for first in (0..words).step_by(RUN) {
        let count = RUN.min(words - first);
        let block = |address: *mut u32, row, col| Block { address: address.cast(), dtype: DType::F32, row, col };
        // SAFETY: the caller's promise, and a run fits in both arrays.
        unsafe {
            for (plane, row) in rows[..planes].iter_mut().enumerate() {
                row.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.at(plane, 4 * first), 4 * count);
            }
            transfer(
                block(turned.as_mut_ptr().cast(), 1, PLANES),
                block(rows.as_mut_ptr().cast(), RUN, 1),
                PLANES,
                count,
            );
            with_simd!(S => for (word, lanes) in (first..).zip(&turned[..count]) {
                type V = <f32 as Real>::Vec<S>;
                // A byte in the low bits of 2²³ adds itself to that.
                let (base, low) = (V::of(8_388_608.0), V::from_bits(0xff));
                for at in (0..PLANES).step_by(V::LANES) {
                    let bits = V::load(lanes.as_ptr().add(at).cast());
                    for byte in 0..4 {
                        let value = ((bits.shift_right(8 * byte as u32) & low) | base) - base;
                        value.store(columns.add(4 * word + byte).cast::<f32>().add(at));
                    }
                }
            });
        }
    }
    4 * words
}

#[inline(always)]
fn sum_lanes<V: Vector>(
    matrix: Matrix<'_, V::Elem>,
    rows: Range<usize>,
    (columns, inner): (&[[V::Elem; PLANES]], usize),
    results: &mut [[V::Elem; PLANES]],
    is_bytes: bool,
) {
    for (row, results) in rows.zip(results.chunks_exact_mut(inner)) {
        for (within, result) in results.iter_mut().enumerate() {
            let mut sums = [V::zero(); PLANES];
            for (column, value) in matrix.terms(row) {
                let lanes = columns[column * inner + within].as_ptr();
                for (vector, sum) in sums[..PLANES / V::LANES].iter_mut().enumerate() {
                    // SAFETY: the vector lies within the lanes.
                    *sum = unsafe { V::load(lanes.add(vector * V::LANES)) }.mul_add(V::splat(value), *sum);
                }
            }
            for (vector, &sum) in sums[..PLANES / V::LANES].iter().enumerate() {
                // SAFETY: likewise.
                unsafe {
                    (if is_bytes { to_byte(sum) } else { sum }).store(result.as_mut_ptr().add(vector * V::LANES))
                };
            }
        }
    }
}

/// # Safety
/// The buffers are as `Primitive::SparseMatMul` describes, and hold uint8.
unsafe fn times_bytes(matrix: Matrix<'_, f32>, x: &Buffer<'_>, y: &Buffer<'_>) {
    const RUN: usize = 1024;
    let (m, n, inner) = (y.shape[1], x.shape[1], y.shape[2]);
    let narrow = converter(DType::U8, DType::F32);
    parallel_for(y.shape[0] * m, matrix.grain(inner), |rows| {
        let mut sums = [0.0; RUN];
        with_simd!(S => for row in rows.clone() {
            type V = <f32 as Real>::Vec<S>;
            for first in (0..inner).step_by(RUN) {
                let count = RUN.min(inner - first);
                sums[..count].fill(0.0);
                // SAFETY: the caller's promise, this row is this task's alone, and the run holds whole vectors.
                unsafe {
                    for (column, value) in matrix.terms(row % m) {
                        let terms = from_raw_parts(x.address.add((row / m * n + column) * inner + first), count);
                        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += value * f32::from(term));
                    }
                    for at in (0..count).step_by(V::LANES) {
                        to_byte(V::load(sums.as_ptr().add(at))).store(sums.as_mut_ptr().add(at));
                    }
                    narrow(y.address.add(row * inner + first), sums.as_ptr().cast(), count);
                }
            }
        })
    })
}

/// # Safety
/// No column reaches the end of `x`, and `y` has `m` elements.
unsafe fn times_vector<T: Real>(matrix: Matrix<'_, T>, x: Shared<T>, y: Shared<T>, m: usize) {
    parallel_for(m, matrix.grain(2), |rows| {
        for row in rows {
            // SAFETY: the caller's promise, and this element is this task's alone.
            unsafe { *y.at(row) = matrix.terms(row).fold(T::ZERO, |sum, (column, value)| sum + value * *x.at(column)) };
        }
    })
}

/// Runs `Primitive::SparseExtreme`.
pub(crate) unsafe fn extreme(largest: bool, inputs: Buffers<'_>, outputs: Buffers<'_>) {
    let (m, width) = (outputs[0].shape[0], outputs[0].shape[1]);
    let winners = outputs.optional(1).map(|winners| Shared(winners.ptr::<usize>()));
    with_real!(outputs[0].dtype, T => {
        // SAFETY: the caller promises the primitive's description.
        let (matrix, x) = unsafe { (Matrix::<T>::of(inputs), elements::<T>(&inputs[0])) };
        let y = Shared(outputs[0].ptr::<T>());
        parallel_for(m, matrix.grain(width), |rows| {
            with_simd!(_S => for row in rows.clone() {
                // SAFETY: this row is this task's alone, and is written before it is read.
                let (best, winners) = unsafe {
                    let of_row = |all: Shared<usize>| from_raw_parts_mut(all.at(row * width), width);
                    (from_raw_parts_mut(y.at(row * width), width), winners.map(of_row))
                };
                extreme_of_row(matrix, row, if largest { T::ONE } else { -T::ONE }, x, best, winners);
            })
        })
    })
}

/// The smallest product is minus the largest with the `sign` -1.
#[inline(always)]
#[allow(clippy::eq_op, reason = "only NaN differs from itself")]
fn extreme_of_row<T: Real + PartialOrd>(
    matrix: Matrix<'_, T>,
    row: usize,
    sign: T,
    x: &[T],
    best: &mut [T],
    mut winners: Option<&mut [usize]>,
) {
    let (entries, width) = (matrix.row(row), best.len());
    if let Some(winners) = &mut winners {
        winners.fill(if entries.is_empty() { matrix.columns.len() } else { entries.start });
    }
    if entries.is_empty() {
        return best.fill(T::ZERO);
    }
    best.fill(-T::INFINITY);
    let beats = |new: T, old: T| (new > old) | ((new != new) & (old == old));
    for (entry, (column, value)) in entries.zip(matrix.terms(row)) {
        fetch(x.as_ptr().wrapping_add(matrix.column_ahead(entry) * width), width);
        let terms = x[column * width..][..width].iter().map(|&term| sign * value * term).zip(&mut *best);
        match &mut winners {
            None => terms.for_each(|(new, old)| *old = if beats(new, *old) { new } else { *old }),
            Some(winners) => terms.zip(winners.iter_mut()).for_each(|((new, old), winner)| {
                (*old, *winner) = std::hint::select_unpredictable(beats(new, *old), (new, entry), (*old, *winner));
            }),
        }
    }
    best.iter_mut().for_each(|best| *best *= sign);
}

/// Runs `Primitive::SampledDots`.
pub(crate) unsafe fn sampled_dots(inputs: Buffers<'_>, y: &Buffer<'_>) {
    let width = inputs[0].shape[1];
    // SAFETY: the tables are contiguous, and the indices in them are not negative.
    let (rows, columns) = unsafe { (elements::<usize>(&inputs[2]), elements::<usize>(&inputs[3])) };
    with_real!(y.dtype, T => {
        let [left, right, y] = [&inputs[0], &inputs[1], y].map(|buffer| Shared(buffer.ptr::<T>()));
        parallel_for(rows.len(), GRAIN / (width + 1), |entries| {
            with_simd!(S => for entry in entries.clone() {
                type V = <T as Real>::Vec<S>;
                let operands = |entry: usize| (left.at(rows[entry] * width), right.at(columns[entry] * width));
                let ((a, b), later) = (operands(entry), operands((entry + AHEAD).min(rows.len() - 1)));
                fetch(later.0, width);
                fetch(later.1, width);
                let mut sum = V::zero();
                for_vectors!(V, width, |at, lanes| {
                    // SAFETY: the indices are in range.
                    sum = unsafe { V::load_first(a.add(at), lanes).mul_add(V::load_first(b.add(at), lanes), sum) };
                });
                // SAFETY: this element is this task's alone.
                unsafe { *y.at(entry) = sum.sum() };
            })
        })
    })
}
