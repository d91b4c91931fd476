//! Strided matrices, and copies that make them row-major, and widen or round them on the way.

use crate::number::{for_vectors, inlined};
use crate::simd::{MAX_LANES, Real, Stored, Vector, with_simd};
use crate::threads::{Shared, parallel_for};

/// A matrix's first element and its strides. Its size is known to its user.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<T> {
    pub start: *const T,
    pub row: usize,
    pub column: usize,
}

// SAFETY: it only describes memory. Every access through it is unsafe, and answers for races itself.
unsafe impl<T> Send for Matrix<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Matrix<T> {}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    pub fn by_rows(start: *const T, row: usize) -> Self {
        Matrix { start, row, column: 1 }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Matrix { start: self.start, row: self.column, column: self.row }
    }

    /// The same matrix, `offset` elements further on.
    #[inline(always)]
    pub fn shifted(self, offset: usize) -> Self {
        Matrix { start: self.start.wrapping_add(offset), ..self }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        self.shifted(row * self.row + column * self.column)
    }
}

/// How a copy reads its source.
pub(crate) trait Reader<T: Stored>: Copy {
    /// As [`Stored::load_first`].
    unsafe fn load<V: Vector<Elem = T::Wide>>(self, source: *const T, count: usize) -> V;
}

/// Reads each element as it is computed with.
#[derive(Clone, Copy)]
pub(crate) struct Widening;

/// Reads a bfloat16 together with the one that is this many elements further on, as one lane.
#[derive(Clone, Copy)]
pub(crate) struct Pairing(pub usize);

impl<T: Stored> Reader<T> for Widening {
    #[inline(always)]
    unsafe fn load<V: Vector<Elem = T::Wide>>(self, source: *const T, count: usize) -> V {
        // SAFETY: the caller's promise.
        unsafe { T::load_first(source, count) }
    }
}

impl<T: Stored> Reader<T> for Pairing {
    #[inline(always)]
    unsafe fn load<V: Vector<Elem = T::Wide>>(self, source: *const T, count: usize) -> V {
        // SAFETY: the caller promises the partners too.
        unsafe { T::load_first::<V>(source, count).shift_right(16) | T::load_first(source.add(self.0), count) }
    }
}

/// Evaluates `$body` with the [`Reader`] of `$type` for an optional distance to a partner, which only bfloat16 has.
macro_rules! with_reader {
    ($type:ty, $partner:expr, |$reader:ident| $body:expr) => {
        if const { matches!(<$type>::KIND, rushlight_base::DType::BF16) } {
            match $partner.map($crate::gemm::Pairing) {
                Some($reader) => $body,
                None => with_reader!(|$reader| $body),
            }
        } else {
            with_reader!(|$reader| $body)
        }
    };
    (|$reader:ident| $body:expr) => {{
        let $reader = $crate::gemm::Widening;
        $body
    }};
}

pub(crate) use with_reader;

impl<T: Stored> Matrix<T> {
    /// The matrix itself, unless it is stored in 16 bits.
    #[inline(always)]
    pub fn as_wide(self) -> Option<Matrix<T::Wide>> {
        (!T::IS_NARROW).then_some(Matrix { start: self.start.cast(), row: self.row, column: self.column })
    }

    /// Copies `rows` by `columns` elements to rows that are `stride` apart.
    ///
    /// # Safety
    /// The elements are readable, the target's are writable, and the two do not overlap.
    pub unsafe fn copy_to<U: Stored<Wide = T::Wide>>(self, rows: usize, columns: usize, target: *mut U, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(Widening, rows, columns, target, stride, false) }
    }

    /// As [`Matrix::copy_to`], but fills up each row's last vector with zeros.
    ///
    /// # Safety
    /// As there, with room for whole vectors.
    pub unsafe fn pack(self, rows: usize, columns: usize, target: *mut T::Wide, stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write(Widening, rows, columns, target, stride, true) }
    }

    /// As [`Matrix::pack`]. With a `partner`, it pairs each bfloat16 with the one that is so far after it.
    #[inline]
    pub unsafe fn pack_with(
        self,
        partner: Option<usize>,
        rows: usize,
        columns: usize,
        target: *mut T::Wide,
        stride: usize,
    ) {
        // SAFETY: the caller's promise.
        with_reader!(T, partner, |reader| unsafe { self.write(reader, rows, columns, target, stride, true) })
    }

    /// Copies a column-major matrix in bands of as many rows as a vector has lanes. They are `stride` apart, and hold a
    /// vector for each column.
    ///
    /// # Safety
    /// As for [`Matrix::pack_with`].
    pub unsafe fn pack_bands(
        self,
        partner: Option<usize>,
        rows: usize,
        columns: usize,
        target: *mut T::Wide,
        stride: usize,
    ) {
        with_reader!(T, partner, |reader| with_simd!(S => {
            type V<T> = <<T as Stored>::Wide as Real>::Vec<S>;
            let (source, lanes, target, stride) = (self, V::<T>::LANES, target, stride);
            for column in 0..columns {
                let (from, to) = (source.from(0, column).start, target.wrapping_add(column * lanes));
                for_vectors!(V<T>, rows, |row, count| {
                    // SAFETY: the caller's promise.
                    unsafe { reader.load::<V<T>>(from.add(row), count).store(to.add(row / lanes * stride)) }
                });
            }
        }))
    }

    #[inline(never)]
    unsafe fn write<U: Stored<Wide = T::Wide>>(
        self,
        reader: impl Reader<T>,
        rows: usize,
        columns: usize,
        target: *mut U,
        stride: usize,
        pad: bool,
    ) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe { write::<<T::Wide as Real>::Vec<S>, T, U>(self, reader, rows, columns, target, stride, pad) })
    }
}

#[inline(always)]
unsafe fn write<V: Vector, T: Stored<Wide = V::Elem>, U: Stored<Wide = V::Elem>>(
    source: Matrix<T>,
    reader: impl Reader<T>,
    rows: usize,
    columns: usize,
    target: *mut U,
    stride: usize,
    pad: bool,
) {
    let width = if pad { columns.next_multiple_of(V::LANES) } else { columns };
    // SAFETY: every access is to one of the `rows`, and within `columns` of the source or `width` of the target.
    unsafe {
        if source.column == 1 || columns == 1 {
            let whole = columns / V::LANES * V::LANES;
            for row in 0..rows {
                let (from, to) = (source.from(row, 0).start, target.add(row * stride));
                let mut at = 0;
                while at < whole {
                    // A plain load would let the optimiser call `memcpy` for each short row.
                    let count = if T::IS_NARROW || U::IS_NARROW { V::LANES } else { columns - at };
                    U::store(reader.load::<V>(from.add(at), count), to.add(at));
                    at += V::LANES;
                }
                if whole < columns {
                    U::store_first(reader.load::<V>(from.add(whole), columns - whole), to.add(whole), width - whole);
                }
            }
        } else if source.row == 1 && rows > 2 {
            // `count` rows of the source, of `length`, become rows of `width`.
            let turn = inlined!(|from: *const T, count: usize, length: usize, to: *mut U, width: usize| {
                let mut square = [V::zero(); MAX_LANES];
                #[allow(clippy::needless_range_loop)]
                for row in 0..V::LANES {
                    if row < count {
                        square[row] = reader.load(from.add(row * source.column), length);
                    }
                }
                V::transpose(&mut square);
                #[allow(clippy::needless_range_loop)]
                for row in 0..V::LANES {
                    if row < length {
                        U::store_first(square[row], to.add(row * stride), width);
                    }
                }
            });
            for left in (0..columns).step_by(V::LANES) {
                for top in (0..rows).step_by(V::LANES) {
                    let (from, to) = (source.from(top, left).start, target.add(top * stride + left));
                    if rows - top >= V::LANES && columns - left >= V::LANES {
                        turn(from, V::LANES, V::LANES, to, V::LANES);
                    } else {
                        turn(from, columns - left, rows - top, to, width - left);
                    }
                }
            }
        } else {
            type Single<T> = <<T as Stored>::Wide as Real>::Vec<crate::simd::scalar::Portable>;
            for row in 0..rows {
                let to = target.add(row * stride);
                for column in 0..columns {
                    U::store(reader.load::<Single<T>>(source.from(row, column).start, 1), to.add(column));
                }
                (columns..width).for_each(|column| *to.add(column) = U::default());
            }
        }
    }
}

/// Adds to `total[..len]` the `count` arrays of that length in `parts`, in their order.
///
/// # Safety
/// Those elements are valid, and do not overlap.
pub(crate) unsafe fn add_parts<T: Real>(total: *mut T, parts: *mut T, count: usize, len: usize) {
    let (total, parts) = (Shared(total), Shared(parts));
    parallel_for(len, (1 << 16) / count.max(1) + 1024, |range| {
        // SAFETY: the ranges are disjoint parts of the caller's arrays.
        let total = unsafe { std::slice::from_raw_parts_mut(total.at(range.start), range.len()) };
        for part in 0..count {
            // SAFETY: as above.
            let part = unsafe { std::slice::from_raw_parts(parts.at(part * len + range.start), range.len()) };
            total.iter_mut().zip(part).for_each(|(total, &term)| *total += term);
        }
    });
}
