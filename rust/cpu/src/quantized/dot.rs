//! Registers that multiply bytes, at a level chosen at run time.
//!
//! A lane is one output. It takes four terms at a time, as VNNI and Arm's dot product do. AVX2 adds only pairs of
//! products, into the lane's 16-bit halves, so its callers keep their operands small enough for those.

use crate::simd::{Simd, intrinsics, scalar::Portable};
use rushlight_base::primitive::PANEL;
use std::array::from_fn;

/// The most vectors in a row of a tile.
pub(super) const MAX_WIDTH: usize = 4;
/// The most outputs in a row of a tile.
pub(super) const STRIP: usize = 4 * PANEL;

/// A register of 32-bit lanes, which hold bytes, integers or floats. Its type proves that the processor has the level.
pub(super) trait Dot: Copy + 'static {
    const LANES: usize;
    /// How many vectors a row of a tile has. Together they are whole panels.
    const WIDTH: usize;
    /// Whether [`Dot::dot`] sums in 16-bit halves.
    const HALVES: bool = false;
    /// What [`Dot::unsigned`] takes from each byte.
    const BIAS: i32 = 0;
    /// What [`Dot::load_multipliers`] makes of 1.
    const MULTIPLIER_UNIT: f32 = 1.0;

    /// Calls `kernel`, which should be `#[inline(always)]`, from a function compiled for this level.
    fn enter<R>(kernel: impl FnOnce() -> R) -> R;

    fn splat(bits: u32) -> Self;
    /// # Safety
    /// A register's bytes are readable.
    unsafe fn load(source: *const u8) -> Self;
    /// # Safety
    /// `LANES` floats are writable.
    unsafe fn store(self, target: *mut f32);
    /// A byte for each lane, in the form that [`Dot::add_scaled`] takes.
    ///
    /// # Safety
    /// `LANES` bytes are readable.
    unsafe fn load_multipliers(source: *const i8) -> Self;

    fn low_nibbles(self) -> Self;
    fn high_nibbles(self) -> Self;
    /// Prepares bytes for [`Dot::dot`], unless they are below 128.
    #[inline(always)]
    fn unsigned(self) -> Self {
        self
    }

    /// Adds the products of each lane's bytes, and wraps. With `HALVES`, each pair of products must fit 16 bits.
    fn dot(self, unsigned: Self, signed: Self) -> Self;

    /// Adds eight terms to each whole lane. With `HALVES`, the sum of any `RUN` of them that meet must fit 16 bits.
    #[inline(always)]
    fn dot_twice<const RUN: usize>(self, unsigned: [Self; 2], signed: [Self; 2]) -> Self {
        self.dot(unsigned[0], signed[0]).dot(unsigned[1], signed[1])
    }

    fn to_float(self) -> Self;
    fn mul(self, factor: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// The floats `self + sums * multipliers * scale`, where `sums` came from [`Dot::dot`].
    #[inline(always)]
    fn add_scaled(self, sums: Self, multipliers: Self, scale: Self) -> Self {
        sums.to_float().mul(multipliers).mul_add(scale, self)
    }
}

/// Evaluates `$body` with `$dot` naming the current level's register, but without its target features.
macro_rules! at_dot_level {
    ($dot:ident => $body:expr) => {{
        #[cfg(target_arch = "x86_64")]
        use $crate::quantized::x86::{Ymm, Zmm, has_avx_vnni};
        use $crate::simd::Level;
        $crate::quantized::dot::at_dot_level!($dot => $body;
            #[cfg(target_arch = "x86_64")] Level::Avx512 if is_x86_feature_detected!("avx512vnni") => Zmm,
            #[cfg(target_arch = "x86_64")] Level::Avx512 | Level::Avx2 if has_avx_vnni() => Ymm<true>,
            #[cfg(target_arch = "x86_64")] Level::Avx512 | Level::Avx2 => Ymm<false>,
            #[cfg(target_arch = "aarch64")] Level::Neon if std::arch::is_aarch64_feature_detected!("dotprod")
                => $crate::quantized::neon::Quad<true>,
            #[cfg(target_arch = "aarch64")] Level::Neon => $crate::quantized::neon::Quad<false>,
            Level::Scalar => $crate::quantized::dot::Plain<16, 1, 0>)
    }};
    ($dot:ident => $body:expr; $($(#[$only:meta])? $level:pat $(if $has:expr)? => $type:ty),*) => {
        match $crate::simd::level() {
            $($(#[$only])? $level $(if $has)? => {
                type $dot = $type;
                $body
            })*
        }
    };
}

pub(super) use at_dot_level;

/// A register in plain Rust. It is the scalar level, and in tests it takes the shapes of the other levels.
#[derive(Clone, Copy)]
pub(super) struct Plain<const LANES: usize, const WIDTH: usize, const BIAS: i32>([u32; LANES]);

impl<const LANES: usize, const WIDTH: usize, const BIAS: i32> Plain<LANES, WIDTH, BIAS> {
    #[inline(always)]
    fn floats(value: impl Fn(usize) -> f32) -> Self {
        Plain(from_fn(|lane| value(lane).to_bits()))
    }

    #[inline(always)]
    fn float(&self, lane: usize) -> f32 {
        f32::from_bits(self.0[lane])
    }
}

impl<const LANES: usize, const WIDTH: usize, const BIAS: i32> Dot for Plain<LANES, WIDTH, BIAS> {
    const LANES: usize = LANES;
    const WIDTH: usize = WIDTH;
    const BIAS: i32 = BIAS;

    #[inline(never)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    intrinsics! {
        fn splat(bits: u32) -> Self = Plain([bits; LANES]);
        unsafe fn load(source: *const u8) -> Self = Plain(source.cast::<[u32; LANES]>().read_unaligned());
        unsafe fn store(self, target: *mut f32) = target.cast::<[u32; LANES]>().write(self.0);
        unsafe fn load_multipliers(source: *const i8) -> Self = Self::floats(|lane| (*source.add(lane)).into());
        fn low_nibbles(self) -> Self = Plain(self.0.map(|bytes| bytes & 0x0f0f_0f0f));
        fn high_nibbles(self) -> Self = Plain(self.0.map(|bytes| bytes >> 4 & 0x0f0f_0f0f));
        fn unsigned(self) -> Self = Plain(self.0.map(|bytes| bytes ^ u32::from_ne_bytes([BIAS as u8; 4])));
        fn to_float(self) -> Self = Self::floats(|lane| self.0[lane] as i32 as f32);
        fn mul(self, factor: Self) -> Self = Self::floats(|lane| self.float(lane) * factor.float(lane));
        fn mul_add(self, factor: Self, addend: Self) -> Self =
            Self::floats(|lane| self.float(lane) * factor.float(lane) + addend.float(lane));
    }

    // Unrolled in a tile, it would be long.
    #[inline(never)]
    fn dot(self, unsigned: Self, signed: Self) -> Self {
        Plain(from_fn(|lane| {
            let byte = |word: u32, term: u32| (word >> (8 * term)) as u8;
            let first = |term| match byte(unsigned.0[lane], term) {
                value if BIAS == 0 => i16::from(value),
                value => i16::from(value as i8),
            };
            let products = (0..4).map(|term| i32::from(first(term) * i16::from(byte(signed.0[lane], term) as i8)));
            self.0[lane].wrapping_add_signed(products.sum())
        }))
    }
}

/// Conversions between a level's floats and unsigned bytes.
pub(super) trait Bytes: Simd {
    /// # Safety
    /// A byte for each lane is readable.
    unsafe fn load_bytes(source: *const u8) -> Self::F32;

    /// Stores `PANEL` bytes: the nearest to `vector(first lane)`, whose values are from 0 to 255.
    ///
    /// # Safety
    /// Those bytes are writable.
    unsafe fn store_panel(target: *mut u8, vector: impl Fn(usize) -> Self::F32);
}

impl Bytes for Portable {
    intrinsics! {
        unsafe fn load_bytes(source: *const u8) -> Self::F32 = crate::simd::Vector::splat((*source).into());
        unsafe fn store_panel(target: *mut u8, vector: impl Fn(usize) -> Self::F32) = for lane in 0..PANEL {
            *target.add(lane) = (crate::simd::Vector::to_array(vector(lane))[0] + ROUNDER).to_bits() as u8;
        };
    }
}

/// Adding this rounds a small number to a whole one, and leaves that in the sum's low bits.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;
