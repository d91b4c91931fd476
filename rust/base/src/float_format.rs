//! How a floating-point type lays out its bits, and the conversions of the 8-bit ones.

/// Which bit patterns of a format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Specials {
    /// The highest exponent holds the infinities and NaNs.
    Ieee,
    /// "fn": all ones is NaN, with either sign. Values that are too large become the largest.
    Finite,
    /// "fnuz": the pattern of -0 is the only NaN. Values that are too large become NaN.
    FiniteUnsignedZero,
    /// "fnu": an exponent alone, with no sign and no zero. All ones is NaN.
    FiniteUnsigned,
}

/// A binary floating-point format. CUDA's kernels have the same struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: u32,
    pub specials: Specials,
}

const F32_MANTISSA_BITS: u32 = 23;
const F32_BIAS: u32 = 127;

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl FloatFormat {
    pub const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> FloatFormat {
        FloatFormat { exponent_bits, mantissa_bits, bias: (1 << (exponent_bits - 1)) - 1, specials: Specials::Ieee }
    }

    /// The bits of the largest finite value.
    #[inline(always)]
    pub const fn largest_bits(self) -> u64 {
        let ones = (1 << (self.exponent_bits + self.mantissa_bits)) - 1;
        match self.specials {
            Specials::Ieee => ones - (1 << self.mantissa_bits),
            Specials::Finite | Specials::FiniteUnsigned => ones - 1,
            Specials::FiniteUnsignedZero => ones,
        }
    }

    /// The largest finite value.
    pub const fn max(self) -> f64 {
        let (exponent, mantissa) =
            (self.largest_bits() >> self.mantissa_bits, self.largest_bits() & ((1 << self.mantissa_bits) - 1));
        (1.0 + mantissa as f64 * self.epsilon()) * power_of_two(exponent as i32 - self.bias as i32)
    }

    /// The distance from 1 to the next value.
    pub const fn epsilon(self) -> f64 {
        power_of_two(-(self.mantissa_bits as i32))
    }

    pub const fn smallest_normal(self) -> f64 {
        let least_exponent = if matches!(self.specials, Specials::FiniteUnsigned) { 0 } else { 1 };
        power_of_two(least_exponent - self.bias as i32)
    }

    /// The float32 from which on neighbours lie as far apart as this format's subnormal values do.
    #[inline(always)]
    fn subnormal_base(self) -> f32 {
        f32::from_bits((F32_BIAS + F32_MANTISSA_BITS + 1 - self.bias - self.mantissa_bits) << F32_MANTISSA_BITS)
    }

    /// The difference between float32's bias and this one, in float32's exponent field.
    #[inline(always)]
    fn rebias(self) -> u32 {
        (F32_BIAS - self.bias) << F32_MANTISSA_BITS
    }

    /// The value of an 8-bit float.
    #[inline(always)]
    pub fn decode(self, byte: u8) -> f32 {
        let bits = u32::from(byte);
        if self.specials == Specials::FiniteUnsigned {
            // The least value is a subnormal float32.
            return if byte == u8::MAX { f32::NAN } else { f32::from_bits((bits << F32_MANTISSA_BITS).max(1 << 22)) };
        }
        let (size, largest, base) = (bits & 0x7f, self.largest_bits() as u32, self.subnormal_base());
        let magnitude = if size > largest {
            if self.specials == Specials::Ieee && size == largest + 1 { f32::INFINITY } else { f32::NAN }
        } else if self.specials == Specials::FiniteUnsignedZero && byte == 0x80 {
            return f32::NAN;
        } else if size >> self.mantissa_bits == 0 {
            f32::from_bits(base.to_bits() | size) - base
        } else {
            f32::from_bits((size << (F32_MANTISSA_BITS - self.mantissa_bits)) + self.rebias())
        };
        f32::from_bits(magnitude.to_bits() | (bits & 0x80) << 24)
    }

    /// The nearest 8-bit float. Ties go to the even one, and between powers of two to the larger.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u8 {
        let (sign, size) = ((value.to_bits() >> 24) & 0x80, value.abs().to_bits());
        if self.specials == Specials::FiniteUnsigned {
            let half = (1 << 22) - u32::from(size >> F32_MANTISSA_BITS == 0);
            return ((size + half) >> F32_MANTISSA_BITS).min(0xff) as u8;
        }
        let (dropped, largest) = (F32_MANTISSA_BITS - self.mantissa_bits, self.largest_bits() as u32);
        let rounded = if size < self.rebias() + (1 << F32_MANTISSA_BITS) {
            (value.abs() + self.subnormal_base()).to_bits() - self.subnormal_base().to_bits()
        } else {
            (size - self.rebias() + (1 << (dropped - 1)) - 1 + ((size >> dropped) & 1)) >> dropped
        };
        (match self.specials {
            Specials::FiniteUnsignedZero if rounded > largest => 0x80,
            Specials::FiniteUnsignedZero if rounded == 0 => 0,
            _ if value.is_nan() => sign | 0x7f,
            Specials::Ieee => sign | rounded.min(largest + 1),
            _ => sign | rounded.min(largest),
        }) as u8
    }
}
