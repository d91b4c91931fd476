//! Strided arrays as kernels see them. `kernels/walk.cuh` has the same structures.
//!
//! The host joins dimensions and cuts the innermost into runs of 16 bytes. A thread finds its run with multiplications
//! in place of divisions, and moves it as a vector where it is aligned. So one instance of a kernel serves contiguous,
//! broadcast and strided operands, of any rank and size.

use crate::{Gpu, Grid, Workspace};
use rushlight_base::{Buffer, DType, Element, Result, Scalar};
use smallvec::SmallVec;
use std::array::from_fn;

/// Division by a number that is not 0, as a product and a shift (Granlund and Montgomery, 1994).
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Divisor {
    size: u64,
    multiplier: u64,
    shift: u64,
}

impl Divisor {
    pub fn new(size: usize) -> Divisor {
        let (size, power) = (size as u64, (size as u64).next_power_of_two());
        let multiplier = ((u128::from(power - size) << 64) / u128::from(size)) as u64 + 1;
        Divisor { size, multiplier, shift: power.ilog2().into() }
    }
}

/// One dimension of `K` arrays.
#[derive(Clone, Copy)]
pub struct Extent<const K: usize> {
    pub size: usize,
    pub strides: [usize; K],
}

impl<const K: usize> Extent<K> {
    pub const UNIT: Self = Extent { size: 1, strides: [0; K] };
}

/// Innermost first.
pub type Extents<const K: usize> = SmallVec<[Extent<K>; 6]>;

/// Drops dimensions of size 1, and makes one of neighbours that follow each other in every array.
pub fn joined<const K: usize>(extents: impl IntoIterator<Item = Extent<K>>) -> Extents<K> {
    let mut joined = Extents::<K>::new();
    for extent in extents.into_iter().filter(|extent| extent.size != 1) {
        match joined.last_mut() {
            Some(inner) if inner.strides.map(|stride| stride * inner.size) == extent.strides => {
                inner.size *= extent.size
            }
            _ => joined.push(extent),
        }
    }
    joined
}

/// Sorts strides as memory has them, with a repeating dimension outermost.
pub fn depth(stride: usize) -> usize {
    stride.wrapping_sub(1)
}

/// The `dims` of arrays of this shape, joined in the order of the first array's memory.
pub fn in_memory_order<const K: usize>(
    shape: &[usize],
    strides: [&[usize]; K],
    dims: impl DoubleEndedIterator<Item = usize>,
) -> Extents<K> {
    let mut extents: Extents<K> =
        dims.rev().map(|dim| Extent { size: shape[dim], strides: strides.map(|all| all[dim]) }).collect();
    extents.sort_by_key(|extent| depth(extent.strides[0]));
    joined(extents)
}

/// The first extent, and the others.
pub fn innermost<const K: usize>(extents: &[Extent<K>]) -> (Extent<K>, &[Extent<K>]) {
    extents.split_first().map_or((Extent::UNIT, &[]), |(inner, outer)| (*inner, outer))
}

/// A kernel's parameter, with the device memory that it points to. Keep it until the launch is queued.
pub struct Held<'a, T> {
    pub value: T,
    _memory: Option<Workspace<'a>>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Axis<const K: usize> {
    size: Divisor,
    strides: [usize; K],
}

const INLINE_AXES: usize = 4;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Walk<const K: usize> {
    axes: [Axis<K>; INLINE_AXES],
    more_axes: *const u8,
    inline_count: i32,
    more_count: i32,
    outermost: [usize; K],
}

impl<const K: usize> Walk<K> {
    pub fn new<'a>(gpu: &'a Gpu, extents: &[Extent<K>]) -> Result<Held<'a, Self>> {
        let (outermost, inner) = extents.split_last().map_or(([0; K], extents), |(last, rest)| (last.strides, rest));
        let (inline, more) = inner.split_at(inner.len().min(INLINE_AXES));
        let axis = |extent: &Extent<K>| Axis { size: Divisor::new(extent.size), strides: extent.strides };
        let memory = (!more.is_empty()).then(|| gpu.upload(&more.iter().map(axis).collect::<Vec<_>>())).transpose()?;
        let value = Walk {
            axes: from_fn(|d| inline.get(d).map_or(Axis { size: Divisor::default(), strides: [0; K] }, axis)),
            more_axes: address_of(&memory),
            inline_count: inline.len() as i32,
            more_count: more.len() as i32,
            outermost,
        };
        Ok(Held { value, _memory: memory })
    }
}

/// Null for a workspace that is absent.
pub fn address_of(workspace: &Option<Workspace>) -> *mut u8 {
    workspace.as_ref().map_or(std::ptr::null_mut(), Workspace::address)
}

/// Which of a row's elements make up a thread's run.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Neighbours { aligned: bool },
    Spread,
}

impl Cut {
    /// Vectors if the first array is contiguous along `inner`, and all that are have their runs aligned.
    pub fn best<const K: usize>(arrays: [Option<&Buffer>; K], inner: Extent<K>, outer: &[Extent<K>], n: usize) -> Cut {
        let aligned =
            inner.strides[0] == 1 && (0..K).all(|k| arrays[k].is_none_or(|x| is_aligned(x, k, inner, outer, n)));
        if aligned { Cut::Neighbours { aligned } } else { Cut::Spread }
    }
}

/// Whether array `k`'s runs of `n` elements are aligned for vectors, or could not be loaded as such anyway.
pub fn is_aligned<const K: usize>(x: &Buffer, k: usize, inner: Extent<K>, outer: &[Extent<K>], n: usize) -> bool {
    let size = x.dtype.size();
    let starts = outer.iter().fold(x.address as usize, |bits, extent| bits | (extent.strides[k] * size));
    inner.strides[k] != 1 || starts.is_multiple_of((n * size).min(16))
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows<const K: usize> {
    /// How many runs there are in all.
    pub total: usize,
    runs: Divisor,
    first_short: usize,
    long_count: i32,
    short_count: i32,
    aligned: i32,
    run_strides: [usize; K],
    steps: [usize; K],
    outer: Walk<K>,
}

impl<const K: usize> Rows<K> {
    /// Rows along `inner`, in runs of at most `n` elements. No extent is empty.
    pub fn new<'a>(gpu: &'a Gpu, inner: Extent<K>, outer: &[Extent<K>], n: usize, cut: Cut) -> Result<Held<'a, Self>> {
        let (runs, times) = (inner.size.div_ceil(n), |factor: usize| inner.strides.map(|stride| stride * factor));
        let (first_short, long_count, short_count, run_strides, steps) = match cut {
            Cut::Neighbours { .. } => (inner.size / n, n, inner.size % n, times(n), times(1)),
            Cut::Spread => (inner.size % runs, inner.size / runs + 1, inner.size / runs, times(1), times(runs)),
        };
        let Held { value: walk, _memory } = Walk::new(gpu, outer)?;
        let value = Rows {
            total: runs * outer.iter().map(|extent| extent.size).product::<usize>(),
            runs: Divisor::new(runs),
            first_short,
            long_count: long_count as i32,
            short_count: short_count as i32,
            aligned: (cut == Cut::Neighbours { aligned: true }).into(),
            run_strides,
            steps,
            outer: walk,
        };
        Ok(Held { value, _memory })
    }

    /// For arrays of one shape, of which the first is the output. An absent one is never read.
    pub fn over<'a>(gpu: &'a Gpu, arrays: [Option<&Buffer>; K], n: usize) -> Result<Held<'a, Self>> {
        let y = arrays[0].expect("there is an output");
        let strides = arrays.map(|array| array.unwrap_or(y).strides);
        let extents = in_memory_order(y.shape, strides, 0..y.shape.len());
        let (inner, outer) = innermost(&extents);
        Rows::new(gpu, inner, outer, n, Cut::best(arrays, inner, outer, n))
    }

    pub fn grid(&self) -> Grid {
        thread_each(self.total)
    }
}

/// At least one thread for each item, however many there are.
pub fn thread_each(items: usize) -> Grid {
    let threads = items.next_multiple_of(32).clamp(32, 256);
    Grid::new(items.div_ceil(threads), threads)
}

/// `VECTOR` in a kernel: how many elements fill the widest load.
pub fn vector_length(dtype: DType) -> usize {
    16 / dtype.size()
}

/// `value` as an array of `dtype` would hold it.
pub fn rounded(value: Scalar, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => value.to_bool().into(),
        DType::U8 => u8::from_scalar(value).to_scalar(),
        DType::I8 => i8::from_scalar(value).to_scalar(),
        DType::I16 => i16::from_scalar(value).to_scalar(),
        DType::I32 => i32::from_scalar(value).to_scalar(),
        DType::I64 => value.to_i64().into(),
        DType::F16 => half::f16::from_scalar(value).to_scalar(),
        DType::BF16 => half::bf16::from_scalar(value).to_scalar(),
        DType::F32 => f32::from_scalar(value).to_scalar(),
        _ => value.to_f64().into(),
    }
}

/// A number for `from_bits` in a kernel on `dtype`. With 16-bit floats it keeps float32's precision.
pub fn working_bits(value: impl Into<Scalar>, dtype: DType) -> u64 {
    match dtype {
        DType::F64 => value.into().to_f64().to_bits(),
        _ if dtype.is_float() => f32::from_scalar(value.into()).to_bits().into(),
        _ => rounded(value.into(), dtype).to_i64() as u64,
    }
}

#[test]
fn divisors_are_exact_up_to_the_largest_dividend() {
    for size in [1, 2, 3, 7, 641, 65_535, (1 << 31) + 1, (1 << 40) - 1, (1 << 62) + 1] {
        let Divisor { size, multiplier, shift } = Divisor::new(size);
        let top = i64::MAX as u64;
        for n in [0, 1, size - 1, size, size + 1, top / size * size - 1, top / size * size, top] {
            let high = ((u128::from(n) * u128::from(multiplier)) >> 64) as u64;
            assert_eq!((high + n) >> shift, n / size, "{n} / {size}");
        }
    }
}
