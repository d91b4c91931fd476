//! The types that floats are stored in. Those of 16 bits are widened as they are loaded, and rounded as they are stored.

use super::{MAX_LANES, Real, Vector};
use rushlight_base::DType;

/// A float as it lies in memory. Narrowing rounds to the nearest, and ties to even. A NaN stays one.
pub trait Stored: Copy + Default + Send + Sync + 'static {
    /// The type that it is computed in.
    type Wide: Real;
    const KIND: DType;
    const IS_NARROW: bool = size_of::<Self>() == 2;

    fn to_wide(self) -> Self::Wide;
    fn from_wide(value: Self::Wide) -> Self;

    /// The first `count` elements, or `LANES` if that is less. Other lanes are zero.
    ///
    /// # Safety
    /// Those elements are readable.
    unsafe fn load_first<V: Vector<Elem = Self::Wide>>(source: *const Self, count: usize) -> V;

    /// # Safety
    /// The first `count` elements, or `LANES` if that is less, are writable.
    unsafe fn store_first<V: Vector<Elem = Self::Wide>>(vector: V, target: *mut Self, count: usize);

    /// # Safety
    /// `LANES` elements are readable.
    #[inline(always)]
    unsafe fn load<V: Vector<Elem = Self::Wide>>(source: *const Self) -> V {
        // SAFETY: the caller's promise.
        unsafe { Self::load_first(source, V::LANES) }
    }

    /// # Safety
    /// `LANES` elements are writable.
    #[inline(always)]
    unsafe fn store<V: Vector<Elem = Self::Wide>>(vector: V, target: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { Self::store_first(vector, target, V::LANES) }
    }
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Half(pub u16);

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct BFloat16(pub u16);

macro_rules! stored {
    ($($type:ty: $kind:ident in $wide:ty, $load:ident, $store:ident, |$x:ident| $widen:expr, $narrow:expr;)*) => {$(
        impl Stored for $type {
            type Wide = $wide;
            const KIND: DType = DType::$kind;

            #[inline(always)]
            fn to_wide(self) -> $wide {
                let $x = self;
                $widen
            }

            #[inline(always)]
            fn from_wide($x: $wide) -> Self {
                $narrow
            }

            #[inline(always)]
            unsafe fn load_first<V: Vector<Elem = $wide>>(source: *const Self, count: usize) -> V {
                // SAFETY: the caller's promise.
                unsafe { V::$load(source.cast(), count) }
            }

            #[inline(always)]
            unsafe fn store_first<V: Vector<Elem = $wide>>(vector: V, target: *mut Self, count: usize) {
                // SAFETY: the caller's promise.
                unsafe { vector.$store(target.cast(), count) }
            }
        }
    )*};
}

stored! {
    f64: F64 in f64, load_first, store_first, |x| x, x;
    f32: F32 in f32, load_first, store_first, |x| x, x;
    Half: F16 in f32, load_float16, store_float16, |x| from_half(x.0), Half(to_half(x));
    BFloat16: BF16 in f32, load_bfloat16, store_bfloat16, |x| f32::from_bits(u32::from(x.0) << 16),
        BFloat16(to_bfloat16(x));
}

/// [`Stored::load_first`] for a level with no instructions for it.
#[inline(always)]
pub(super) unsafe fn load_lanes<T: Stored<Wide = f32>, V: Vector>(source: *const T, count: usize) -> V {
    let mut lanes = [V::Elem::ZERO; MAX_LANES];
    // SAFETY: the caller's promise, and no vector is longer than the array.
    unsafe {
        for (at, lane) in lanes.iter_mut().enumerate().take(count.min(V::LANES)) {
            *lane = Real::of((*source.add(at)).to_wide().into());
        }
        V::load(lanes.as_ptr())
    }
}

/// [`Stored::store_first`] for a level with no instructions for it.
#[inline(always)]
pub(super) unsafe fn store_lanes<T: Stored<Wide = f32>, V: Vector>(vector: V, target: *mut T, count: usize) {
    for (at, lane) in vector.to_array().into_iter().enumerate().take(count.min(V::LANES)) {
        // SAFETY: the caller's promise.
        unsafe { *target.add(at) = T::from_wide(lane.to_f64() as f32) };
    }
}

/// The upper half of each float32 lane becomes the nearest bfloat16. The lower half is left over.
#[inline(always)]
pub fn round_to_bfloat16<V: Vector>(x: V) -> V {
    let rounded = x.add_bits(V::from_bits(0x7fff)).add_bits(x.shift_right(16) & V::from_bits(1));
    V::select(x.is_nan(), x | V::from_bits(0x40_0000), rounded)
}

/// The difference between the exponent biases of float32 and float16, in float32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
/// In `[0.5, 1)`, float32 has the spacing of float16's denormals.
const DENORMAL_BASE: f32 = 0.5;

#[inline(always)]
fn from_half(bits: u16) -> f32 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff));
    let denormal = (f32::from_bits(DENORMAL_BASE.to_bits() | size) - DENORMAL_BASE).to_bits();
    let normal = (size << 13) + if size >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    f32::from_bits(sign | if size < 0x400 { denormal } else { normal })
}

#[inline(always)]
fn to_half(x: f32) -> u16 {
    let (sign, size) = ((x.to_bits() >> 16) & 0x8000, x.abs().to_bits());
    let denormal = (x.abs() + DENORMAL_BASE).to_bits() - DENORMAL_BASE.to_bits();
    let normal = round_off(size.wrapping_sub(REBIAS), 13).min(0x7c00);
    let number = if size < REBIAS + (1 << 23) { denormal } else { normal };
    (sign | if x.is_nan() { 0x7e00 | ((size >> 13) & 0x3ff) } else { number }) as u16
}

#[inline(always)]
fn to_bfloat16(x: f32) -> u16 {
    std::hint::select_unpredictable(x.is_nan(), (x.to_bits() >> 16) | 0x40, round_off(x.to_bits(), 16)) as u16
}

/// Drops the low `count` bits, rounding to the nearest, and ties to even.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + ((bits >> count) & 1)) >> count
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Level, Simd, with_level, with_simd};

    /// Every 16-bit pattern loads, and numbers around it store, as the `half` crate converts them, at each count.
    fn agrees<T: Stored<Wide = f32>>(widen: fn(u16) -> f32, narrow: fn(f32) -> u16) {
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        let patterns: Vec<u16> = (0..=u16::MAX).chain(0..MAX_LANES as u16).collect();
        let check = || {
            with_simd!(S => for (at, count) in (0..1 << 16).zip((0..=MAX_LANES).cycle()) {
                type V = <S as Simd>::F32;
                // SAFETY: a whole vector follows each pattern.
                let loaded: V = unsafe { T::load_first(patterns[at..].as_ptr().cast(), count) };
                for (lane, value) in loaded.to_array().into_iter().enumerate().take(V::LANES) {
                    assert!(same(value, if lane < count { widen(patterns[at + lane]) } else { 0.0 }));
                }
                for low in [0, 1, 0xfff, 0x1000, 0x1001, 0x7fff, 0x8000, 0x8001, 0xffff] {
                    let (vector, mut stored) = (loaded | V::from_bits(low), [7u16; MAX_LANES]);
                    // SAFETY: no vector is longer than the array.
                    unsafe { T::store_first(vector, stored.as_mut_ptr().cast(), count) };
                    for (lane, value) in vector.to_array().into_iter().enumerate() {
                        let expected = if lane < count.min(V::LANES) { narrow(value) } else { 7 };
                        assert!(same(widen(stored[lane]), widen(expected)));
                    }
                }
            })
        };
        // SAFETY: the processor has these levels.
        Level::supported().into_iter().for_each(|level| unsafe { with_level(level, check) });
    }

    #[test]
    fn vectors_widen_exactly_and_round_to_even() {
        agrees::<Half>(|x| half::f16::from_bits(x).to_f32(), |x| half::f16::from_f32(x).to_bits());
        agrees::<BFloat16>(|x| half::bf16::from_bits(x).to_f32(), |x| half::bf16::from_f32(x).to_bits());
    }
}
