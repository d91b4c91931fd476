//! The types of elements. One table describes them, and everything else about them is computed from it.

use crate::float_format::{FloatFormat, Specials};
use crate::{Error, Result, error};
use std::fmt;

/// The kinds of number. A later kind holds the values of an earlier one, and promotion never goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Bool,
    Integer,
    Float,
    Complex,
}

/// What an element's bits mean.
#[derive(Clone, Copy)]
enum Encoding {
    Truth,
    Unsigned,
    TwosComplement,
    Float(FloatFormat),
    /// A real part and then an imaginary one, each of this dtype.
    Pair(DType),
}

struct Row {
    name: &'static str,
    size: usize,
    encoding: Encoding,
    flags: u8,
    /// `DLDataTypeCode`.
    dlpack: u8,
    /// The type string of the array interface, without the byte order.
    numpy: Option<&'static str>,
}

/// The back ends have kernels for it.
const KERNELS: u8 = 1;
/// Tensors of it may require gradients.
const GRADIENTS: u8 = 2;

const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Encoding {
    Encoding::Float(FloatFormat::ieee(exponent_bits, mantissa_bits))
}

const fn finite(exponent_bits: u32, mantissa_bits: u32, bias: u32, specials: Specials) -> Encoding {
    Encoding::Float(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident: $name:literal, $size:literal, $encoding:expr, $flags:expr, $dlpack:literal, $numpy:expr;)*) => {
        /// The type of a tensor's elements.
        ///
        /// The unsigned integers above 8 bits and the 8-bit floats are for storage. Such tensors can be made, moved,
        /// compared and converted, and most arithmetic refuses them. A complex element is a pair of floats.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every dtype, in declaration order.
            pub const ALL: &[DType] = &[$(DType::$variant),*];
        }

        const TABLE: [Row; COUNT] = {
            use {Encoding::*, Specials::*};
            [$(Row { name: $name, size: $size, encoding: $encoding, flags: $flags, dlpack: $dlpack, numpy: $numpy }),*]
        };
    };
}

// The dtypes with kernels come first, since the CUDA back end numbers them as they stand here.
dtypes! {
    /// One byte, 0 or 1.
    Bool: "bool", 1, Truth, KERNELS, 6, Some("b1");
    /// Unsigned 8-bit integer.
    U8: "uint8", 1, Unsigned, KERNELS, 1, Some("u1");
    /// Signed 8-bit integer.
    I8: "int8", 1, TwosComplement, KERNELS, 0, Some("i1");
    /// Signed 16-bit integer.
    I16: "int16", 2, TwosComplement, KERNELS, 0, Some("i2");
    /// Signed 32-bit integer.
    I32: "int32", 4, TwosComplement, KERNELS, 0, Some("i4");
    /// Signed 64-bit integer.
    I64: "int64", 8, TwosComplement, KERNELS, 0, Some("i8");
    /// IEEE half precision.
    F16: "float16", 2, ieee(5, 10), KERNELS | GRADIENTS, 2, Some("f2");
    /// The upper half of a float32.
    BF16: "bfloat16", 2, ieee(8, 7), KERNELS | GRADIENTS, 4, None;
    /// IEEE single precision.
    F32: "float32", 4, ieee(8, 23), KERNELS | GRADIENTS, 2, Some("f4");
    /// IEEE double precision.
    F64: "float64", 8, ieee(11, 52), KERNELS | GRADIENTS, 2, Some("f8");
    /// An 8-bit float with 4 bits of exponent and 3 of mantissa, and no infinities.
    F8E4M3Fn: "float8_e4m3fn", 1, finite(4, 3, 7, Finite), GRADIENTS, 10, None;
    /// The upper half of a float16.
    F8E5M2: "float8_e5m2", 1, ieee(5, 2), GRADIENTS, 12, None;
    /// An 8-bit float with 4 bits of exponent and 3 of mantissa, no infinities and no negative zero.
    F8E4M3FnUz: "float8_e4m3fnuz", 1, finite(4, 3, 8, FiniteUnsignedZero), GRADIENTS, 11, None;
    /// An 8-bit float with 5 bits of exponent and 2 of mantissa, no infinities and no negative zero.
    F8E5M2FnUz: "float8_e5m2fnuz", 1, finite(5, 2, 16, FiniteUnsignedZero), GRADIENTS, 13, None;
    /// A power of two in 8 bits, as the scale of a block of values.
    F8E8M0FnU: "float8_e8m0fnu", 1, finite(8, 0, 127, FiniteUnsigned), GRADIENTS, 14, None;
    /// Unsigned 16-bit integer.
    U16: "uint16", 2, Unsigned, 0, 1, Some("u2");
    /// Unsigned 32-bit integer.
    U32: "uint32", 4, Unsigned, 0, 1, Some("u4");
    /// Unsigned 64-bit integer.
    U64: "uint64", 8, Unsigned, 0, 1, Some("u8");
    /// A complex number of two float16.
    C32: "complex32", 4, Pair(DType::F16), GRADIENTS, 5, None;
    /// A complex number of two float32.
    C64: "complex64", 8, Pair(DType::F32), GRADIENTS, 5, Some("c8");
    /// A complex number of two float64.
    C128: "complex128", 16, Pair(DType::F64), GRADIENTS, 5, Some("c16");
}

const COUNT: usize = DType::ALL.len();

/// An array of `$value` for each `$dtype`. One load from it is cheaper than finding a row.
macro_rules! column {
    ($blank:expr, |$dtype:ident| $value:expr) => {{
        let (mut column, mut place) = ([$blank; COUNT], 0);
        while place < COUNT {
            let $dtype = DType::ALL[place];
            column[place] = $value;
            place += 1;
        }
        column
    }};
}

/// Whether `$test` holds for the row of `$dtype`, as the test of one bit in a constant.
macro_rules! holds {
    ($dtype:expr, |$row:ident| $test:expr) => {{
        const MEMBERS: u32 = {
            let (mut members, mut place) = (0, 0);
            while place < COUNT {
                let $row = &TABLE[place];
                members |= ($test as u32) << place;
                place += 1;
            }
            members
        };
        MEMBERS & (1 << $dtype as u32) != 0
    }};
}

impl DType {
    #[inline]
    const fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        const SIZES: &[usize; COUNT] = &column!(0, |dtype| dtype.row().size);
        SIZES[self as usize]
    }

    /// The name Python knows it by, such as `float32`.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether it is a real floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        holds!(self, |row| matches!(row.encoding, Encoding::Float(_)))
    }

    /// Whether it is a complex type.
    #[inline]
    pub const fn is_complex(self) -> bool {
        holds!(self, |row| matches!(row.encoding, Encoding::Pair(_)))
    }

    /// Whether it is a floating-point type, real or complex.
    #[inline]
    pub const fn is_inexact(self) -> bool {
        holds!(self, |row| matches!(row.encoding, Encoding::Float(_) | Encoding::Pair(_)))
    }

    /// The type of a complex type's parts. Any other type is its own.
    #[inline]
    pub const fn to_real(self) -> DType {
        if let Encoding::Pair(part) = self.row().encoding { part } else { self }
    }

    /// The smallest complex type that holds the values of this floating-point or complex type.
    pub const fn to_complex(self) -> DType {
        match self.to_real() {
            DType::F16 => DType::C32,
            DType::F64 => DType::C128,
            _ => DType::C64,
        }
    }

    /// Whether it is a 16-bit floating-point type.
    #[inline]
    pub const fn is_half(self) -> bool {
        holds!(self, |row| matches!(row.encoding, Encoding::Float(_)) && row.size == 2)
    }

    /// Whether it is an integer type. Bool is none.
    #[inline]
    pub const fn is_integer(self) -> bool {
        holds!(self, |row| matches!(row.encoding, Encoding::Unsigned | Encoding::TwosComplement))
    }

    /// Whether it has negative values.
    pub const fn is_signed(self) -> bool {
        match self.row().encoding {
            Encoding::Truth | Encoding::Unsigned => false,
            Encoding::TwosComplement | Encoding::Pair(_) => true,
            Encoding::Float(format) => !matches!(format.specials, Specials::FiniteUnsigned),
        }
    }

    /// Whether a tensor of this dtype may require gradients.
    #[inline]
    pub const fn is_differentiable(self) -> bool {
        holds!(self, |row| row.flags & GRADIENTS != 0)
    }

    /// Whether the back ends compute in it. The other dtypes are complex, or for storage.
    #[doc(hidden)]
    #[inline]
    pub const fn has_kernels(self) -> bool {
        holds!(self, |row| row.flags & KERNELS != 0)
    }

    /// Whether some primitives need another dtype to stand in for it.
    #[doc(hidden)]
    #[inline]
    pub const fn may_lack_kernels(self) -> bool {
        holds!(self, |row| row.flags & KERNELS == 0 || (matches!(row.encoding, Encoding::Float(_)) && row.size == 2))
    }

    /// The dtypes that the back ends compute in.
    #[doc(hidden)]
    pub const WITH_KERNELS: &[DType] = {
        let mut count = 0;
        while DType::ALL[count].has_kernels() {
            count += 1;
        }
        DType::ALL.split_at(count).0
    };

    #[doc(hidden)]
    #[inline]
    pub const fn category(self) -> Category {
        const CATEGORIES: &[Category; COUNT] = &column!(Category::Bool, |dtype| match dtype.row().encoding {
            Encoding::Truth => Category::Bool,
            Encoding::Unsigned | Encoding::TwosComplement => Category::Integer,
            Encoding::Float(_) => Category::Float,
            Encoding::Pair(_) => Category::Complex,
        });
        CATEGORIES[self as usize]
    }

    /// The least and greatest value of an integer type or bool.
    #[doc(hidden)]
    #[inline]
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self.row().encoding {
            Encoding::Truth => Some((0, 1)),
            Encoding::Unsigned => Some((0, (1 << bits) - 1)),
            Encoding::TwosComplement => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Encoding::Float(_) | Encoding::Pair(_) => None,
        }
    }

    #[doc(hidden)]
    #[inline]
    pub const fn float_format(self) -> Option<FloatFormat> {
        if let Encoding::Float(format) = self.row().encoding { Some(format) } else { None }
    }

    /// The format of an 8-bit float.
    #[doc(hidden)]
    #[inline]
    pub const fn float8_format(self) -> Option<FloatFormat> {
        if self.size() == 1 { self.float_format() } else { None }
    }

    #[doc(hidden)]
    pub const fn dlpack_code(self) -> u8 {
        self.row().dlpack
    }

    /// NumPy's letter for the kind, then the size, as in `f4`.
    #[doc(hidden)]
    pub const fn numpy_code(self) -> Option<&'static str> {
        self.row().numpy
    }

    /// The type that arithmetic between the two is done in. There is none for an 8-bit float and any other type, nor
    /// for an unsigned integer above 8 bits and any other but a float.
    #[inline]
    pub fn promote(self, other: DType) -> Result<DType> {
        static COMMON: [[Option<DType>; COUNT]; COUNT] =
            column!([None; COUNT], |left| column!(None, |right| left.common_type(right)));
        COMMON[self as usize][other as usize].ok_or_else(|| self.no_common_type(other))
    }

    #[cold]
    fn no_common_type(self, other: DType) -> Error {
        error!(NotImplemented, "{self} and {other} are not promoted to a common dtype: convert one with to()")
    }

    const fn common_type(self, other: DType) -> Option<DType> {
        if self as u8 == other as u8 {
            return Some(self);
        }
        if self.is_complex() || other.is_complex() {
            return if let Some(part) = self.to_real().common_type(other.to_real()) {
                Some(part.to_complex())
            } else {
                None
            };
        }
        let (low, high) = if self.category() as u8 <= other.category() as u8 { (self, other) } else { (other, self) };
        if !high.has_kernels() || (!low.has_kernels() && low.category() as u8 == high.category() as u8) {
            return None;
        }
        if (low.category() as u8) < high.category() as u8 {
            return if low.has_kernels() || high.is_float() { Some(high) } else { None };
        }
        let (mut smallest, mut place) = (None::<DType>, 0);
        while place < DType::WITH_KERNELS.len() {
            let candidate = DType::WITH_KERNELS[place];
            let is_smaller = !matches!(smallest, Some(found) if found.size() <= candidate.size());
            if is_smaller && candidate.holds_all_of(low) && candidate.holds_all_of(high) {
                smallest = Some(candidate);
            }
            place += 1;
        }
        smallest
    }

    /// Whether it is of the same category as `other`, and has all of its values.
    const fn holds_all_of(self, other: DType) -> bool {
        match (self.float_format(), other.float_format(), self.integer_range(), other.integer_range()) {
            (Some(own), Some(theirs), ..) => {
                own.exponent_bits >= theirs.exponent_bits && own.mantissa_bits >= theirs.mantissa_bits
            }
            (.., Some(own), Some(theirs)) => own.0 <= theirs.0 && own.1 >= theirs.1,
            _ => false,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
