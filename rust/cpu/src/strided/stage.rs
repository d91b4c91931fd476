//! Contiguous copies of blocks, in the dtype that a kernel works in.

use super::{Block, transfer};
use crate::number::{BFloat16, Half, Number, Truth, truncate_singles, with_copies, with_number, with_types};
use crate::simd::Stored;
use rushlight_base::DType;
use std::mem::MaybeUninit;

/// Small enough that every operand's stage stays in the first-level cache.
pub(crate) const STAGE_BYTES: usize = 8 << 10;

/// Room on the stack for one block.
#[repr(align(64))]
pub(crate) struct Stage(MaybeUninit<[u8; STAGE_BYTES]>);

impl Stage {
    #[inline(always)]
    pub fn new() -> Stage {
        Stage(MaybeUninit::uninit())
    }

    /// The stage, seen as rows of `cols` elements.
    #[inline(always)]
    pub fn block(&mut self, dtype: DType, cols: usize) -> Block {
        Block { address: self.0.as_mut_ptr().cast(), dtype, row: cols, col: 1 }
    }

    /// `source` with contiguous rows of `dtype`: itself if it has them, or else a copy on the stage.
    ///
    /// # Safety
    /// As for [`convert`].
    #[inline]
    pub unsafe fn load(&mut self, source: Block, dtype: DType, rows: usize, cols: usize) -> Block {
        if source.dtype == dtype && (source.col == 1 || cols == 1) {
            return Block { col: 1, ..source };
        }
        let staged = self.block(dtype, cols);
        // SAFETY: the caller's promise.
        unsafe { convert(staged, source, rows, cols) };
        staged
    }
}

/// Copies between blocks of which one is contiguous, converting if their dtypes differ.
///
/// # Safety
/// Both hold `rows` by `cols` elements, which fit on a stage in either dtype. [`converter`] knows the pair of dtypes.
#[inline]
pub(crate) unsafe fn convert(target: Block, source: Block, rows: usize, cols: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if target.dtype == source.dtype {
            transfer(target, source, rows, cols)
        } else {
            change_dtype(target, source, rows, cols)
        }
    }
}

#[inline(never)]
unsafe fn change_dtype(target: Block, source: Block, rows: usize, cols: usize) {
    let (run, mut between) = (converter(target.dtype, source.dtype), Stage::new());
    // SAFETY: as for `convert`, and `run` gets contiguous runs.
    unsafe {
        if target.col == 1 && source.col == 1 && cols >= 32 {
            for row in 0..rows {
                run(target.advanced(row * target.row).address, source.advanced(row * source.row).address, cols);
            }
        } else if target.col == 1 && target.is_flat(rows, cols) {
            let mut gathered = source;
            if source.col != 1 || !source.is_flat(rows, cols) {
                gathered = between.block(source.dtype, cols);
                transfer(gathered, source, rows, cols);
            }
            run(target.address, gathered.address, rows * cols);
        } else {
            let converted = between.block(target.dtype, cols);
            run(converted.address, source.address, rows * cols);
            transfer(target, converted, rows, cols);
        }
    }
}

/// Converts a contiguous run: `(target, source, count)`.
type Converter = unsafe fn(*mut u8, *const u8, usize);

/// Whether [`converter`] knows the pair. Any other conversion goes through `from`'s working dtype.
pub(crate) fn converts_directly(to: DType, from: DType) -> bool {
    match from {
        DType::F16 | DType::BF16 => matches!(to, DType::F32 | DType::F64),
        DType::Bool | DType::U8 | DType::I8 | DType::I16 => matches!(to, DType::I32 | DType::I64 | DType::F32),
        _ => true,
    }
}

pub(crate) fn converter(to: DType, from: DType) -> Converter {
    unsafe fn run<To: Number, From: Number>(target: *mut u8, source: *const u8, count: usize) {
        with_copies!(|target, source, count| for i in 0..count {
            // SAFETY: both runs hold `count` elements.
            unsafe { *target.cast::<To>().add(i) = To::narrow((*source.cast::<From>().add(i)).widen()) }
        })
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(converter) = f16c::converter(to, from) {
        return converter;
    }
    match from {
        DType::BF16 if to == DType::F32 => |target, source, count| {
            with_copies!(|target, source, count| for i in 0..count {
                // SAFETY: both runs hold `count` elements.
                unsafe { *target.cast::<u32>().add(i) = u32::from(*source.cast::<u16>().add(i)) << 16 }
            })
        },
        DType::F32 if to == DType::BF16 => |target, source, count| {
            with_copies!(|target, source, count| for i in 0..count {
                // SAFETY: both runs hold `count` elements.
                unsafe { *target.cast::<BFloat16>().add(i) = BFloat16::from_wide(*source.cast::<f32>().add(i)) }
            })
        },
        DType::F32 if to.is_integer() => {
            with_types!(to, To => truncate_singles::<To>; U8 u8, I8 i8, I16 i16, I32 i32, I64 i64)
        }
        DType::F16 | DType::BF16 => {
            with_types!(from, From => with_types!(to, To => run::<To, From>; F32 f32, F64 f64); F16 Half, BF16 BFloat16)
        }
        DType::Bool | DType::U8 | DType::I8 | DType::I16 => with_types!(
            from, From => with_types!(to, To => run::<To, From>; I32 i32, I64 i64, F32 f32); Bool Truth, U8 u8, I8 i8, I16 i16
        ),
        _ => with_types!(from, From => with_number!(to, To => run::<To, From>); I32 i32, I64 i64, F32 f32, F64 f64),
    }
}

/// The processor's own float16 conversions, which every level above the scalar one has.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use super::{Converter, DType, Half, Number};
    use crate::simd::{Level, level};
    use std::arch::x86_64::*;

    pub fn converter(to: DType, from: DType) -> Option<Converter> {
        match (to, from) {
            (DType::F32, DType::F16) if level() != Level::Scalar => Some(widen),
            (DType::F16, DType::F32) if level() != Level::Scalar => Some(narrow),
            _ => None,
        }
    }

    #[target_feature(enable = "avx,f16c")]
    unsafe fn widen(target: *mut u8, source: *const u8, count: usize) {
        // SAFETY: both runs hold `count` elements.
        unsafe {
            in_eights::<f32, Half>(target, source, count, |to, from| {
                _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
            })
        }
    }

    #[target_feature(enable = "avx,f16c")]
    unsafe fn narrow(target: *mut u8, source: *const u8, count: usize) {
        // SAFETY: both runs hold `count` elements.
        unsafe {
            in_eights::<Half, f32>(target, source, count, |to, from| {
                _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from)))
            })
        }
    }

    #[inline(always)]
    unsafe fn in_eights<To: Number, From: Number>(
        target: *mut u8,
        source: *const u8,
        count: usize,
        eight: impl Fn(*mut To, *const From),
    ) {
        let (target, source) = (target.cast::<To>(), source.cast::<From>());
        // SAFETY: both runs hold `count` elements.
        unsafe {
            (0..count / 8).for_each(|i| eight(target.add(8 * i), source.add(8 * i)));
            (count / 8 * 8..count).for_each(|i| *target.add(i) = To::narrow((*source.add(i)).widen()));
        }
    }
}
