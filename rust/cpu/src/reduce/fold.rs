//! The inner loops of `Reduce`. Totals are kept in float64 or int64.

use super::WIDTH;
use crate::math::{maximum, minimum};
use crate::number::{Number, for_vectors, with_copies, with_real, working};
use crate::simd::{Real, Vector, with_simd};
use crate::sums::fold_terms;
use rushlight_base::DType;
use rushlight_base::primitive::{Combine, Summand};
use std::mem::MaybeUninit;

/// `(totals, outputs, x, row stride, count)`: merges `count` elements into each of `outputs` totals.
type Kernel = unsafe fn(*mut u64, usize, *const u8, usize, usize);

pub(super) struct Fold {
    pub input: DType,
    pub total: DType,
    /// The bits of an empty total.
    pub identity: u64,
    /// Each output has a row.
    pub along: Kernel,
    /// Each output has a column.
    pub across: Kernel,
}

impl Fold {
    pub fn new(op: Combine, dtype: DType) -> Fold {
        let is_byte = matches!(dtype, DType::Bool | DType::U8);
        match op {
            // An extreme needs no widening, and bytes are common: this is `any` and `all`.
            Combine::Max if is_byte => Fold::of_integers::<Max, u8>(dtype),
            Combine::Min if is_byte => Fold::of_integers::<Min, u8>(dtype),
            Combine::Sum => Fold::of::<Sum>(dtype),
            Combine::Product => Fold::of::<Product>(dtype),
            Combine::Max => Fold::of::<Max>(dtype),
            Combine::Min => Fold::of::<Min>(dtype),
        }
    }

    pub fn sum_of(summand: Summand, dtype: DType) -> Fold {
        match summand {
            Summand::Square => Fold::of_floats::<Squares>(dtype),
            Summand::UnlessNan => Fold::of_floats::<Numbers>(dtype),
        }
    }

    fn of<M: Merge>(dtype: DType) -> Fold {
        if dtype.is_float() { Fold::of_floats::<M>(dtype) } else { Fold::of_integers::<M, i64>(DType::I64) }
    }

    fn of_floats<M: Merge>(dtype: DType) -> Fold {
        let (input, identity) = (working(dtype), M::FLOAT_IDENTITY.to_bits());
        with_real!(input, T => Fold { input, total: DType::F64, identity, along: along::<M, T>, across: across::<M, T> })
    }

    fn of_integers<M: Merge, T: Number>(input: DType) -> Fold {
        let (along, across) = (integers_along::<M, T>, integers_across::<M, T>);
        Fold { input, total: DType::I64, identity: M::INTEGER_IDENTITY as u64, along, across }
    }
}

trait Merge {
    const FLOAT_IDENTITY: f64;
    const INTEGER_IDENTITY: i64;
    /// What floats become before they are merged.
    fn term<V: Vector>(a: V) -> V;
    fn vectors<V: Vector>(a: V, b: V) -> V;
    fn floats(a: f64, b: f64) -> f64;
    fn integers(a: i64, b: i64) -> i64;
}

macro_rules! merges {
    (|$a:ident, $b:ident| $($name:ident: $term:expr, $float:expr, $integer:expr, $vectors:expr, $floats:expr, $integers:expr;)*) => {$(
        struct $name;

        impl Merge for $name {
            const FLOAT_IDENTITY: f64 = $float;
            const INTEGER_IDENTITY: i64 = $integer;

            #[inline(always)]
            fn term<V: Vector>($a: V) -> V {
                $term
            }

            #[inline(always)]
            fn vectors<V: Vector>($a: V, $b: V) -> V {
                $vectors
            }

            #[inline(always)]
            fn floats($a: f64, $b: f64) -> f64 {
                $floats
            }

            #[inline(always)]
            fn integers($a: i64, $b: i64) -> i64 {
                $integers
            }
        }
    )*};
}

merges! { |a, b|
    Sum: a, 0.0, 0, a + b, a + b, a.wrapping_add(b);
    Squares: a * a, 0.0, 0, a + b, a + b, a.wrapping_add(b);
    Numbers: V::select(a.eq(a), a, V::zero()), 0.0, 0, a + b, a + b, a.wrapping_add(b);
    Product: a, 1.0, 1, a * b, a * b, a.wrapping_mul(b);
    Max: a, f64::NEG_INFINITY, i64::MIN, maximum(b, a), if b > a || b.is_nan() { b } else { a }, a.max(b);
    Min: a, f64::INFINITY, i64::MAX, minimum(b, a), if b < a || b.is_nan() { b } else { a }, a.min(b);
}

unsafe fn along<M: Merge, T: Real>(totals: *mut u64, outputs: usize, x: *const u8, stride: usize, count: usize) {
    #[inline(always)]
    unsafe fn run<M: Merge, V: Vector>(total: &mut f64, x: *const V::Elem, count: usize) {
        let block = 128 * V::LANES;
        for first in (0..count).step_by(block) {
            let (len, identity) = (block.min(count - first), V::of(M::FLOAT_IDENTITY));
            // SAFETY: the block lies in the row.
            let part = unsafe {
                fold_terms(
                    x.add(first),
                    len,
                    identity,
                    #[inline(always)]
                    |x| M::term(x),
                    #[inline(always)]
                    |a, b| M::vectors(a, b),
                )
            };
            *total = M::floats(*total, part.to_f64());
        }
    }
    with_simd!(S => for row in 0..outputs {
        // SAFETY: there is a total for each row.
        unsafe { run::<M, T::Vec<S>>(&mut *totals.add(row).cast(), x.cast::<T>().add(row * stride), count) }
    })
}

unsafe fn across<M: Merge, T: Real>(totals: *mut u64, outputs: usize, x: *const u8, stride: usize, count: usize) {
    #[inline(always)]
    unsafe fn run<M: Merge, V: Vector>(totals: &mut [f64], x: *const V::Elem, stride: usize, rows: usize) {
        let mut room = MaybeUninit::<[V::Elem; WIDTH]>::uninit();
        let parts = room.as_mut_ptr().cast::<V::Elem>();
        // SAFETY: the counts keep every access within the rows, and `WIDTH` is a multiple of every vector's length.
        unsafe {
            for_vectors!(V, totals.len(), |at, count| {
                let mut part = M::term(V::load_first(x.add(at), count));
                for row in 1..rows {
                    part = M::vectors(part, M::term(V::load_first(x.add(row * stride + at), count)));
                }
                part.store(parts.add(at));
            });
            for (col, total) in totals.iter_mut().enumerate() {
                *total = M::floats(*total, (*parts.add(col)).to_f64());
            }
        }
    }
    // SAFETY: there is a total for each column.
    with_simd!(S => unsafe { run::<M, T::Vec<S>>(std::slice::from_raw_parts_mut(totals.cast(), outputs), x.cast(), stride, count) })
}

unsafe fn integers_along<M: Merge, T: Number>(
    totals: *mut u64,
    outputs: usize,
    x: *const u8,
    stride: usize,
    count: usize,
) {
    let (totals, x) = (totals.cast::<i64>(), x.cast::<T>());
    with_copies!(|totals, outputs, x, stride, count| for row in 0..outputs {
        // SAFETY: there is a total for each row.
        unsafe {
            let mut part = *x.add(row * stride);
            for col in 1..count {
                let next = *x.add(row * stride + col);
                part = T::narrow(M::integers(part.widen().to_i64(), next.widen().to_i64()).into());
            }
            *totals.add(row) = M::integers(*totals.add(row), part.widen().to_i64());
        }
    })
}

unsafe fn integers_across<M: Merge, T: Number>(
    totals: *mut u64,
    outputs: usize,
    x: *const u8,
    stride: usize,
    count: usize,
) {
    let (totals, x) = (totals.cast::<i64>(), x.cast::<T>());
    with_copies!(|totals, outputs, x, stride, count| for row in 0..count {
        for col in 0..outputs {
            // SAFETY: there is a total for each column.
            unsafe { *totals.add(col) = M::integers(*totals.add(col), (*x.add(row * stride + col)).widen().to_i64()) };
        }
    })
}
