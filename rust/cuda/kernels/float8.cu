// Conversions between float32 and the 8-bit floats, step for step as in `rushlight_base::FloatFormat`.
#include "common.cuh"

enum class Specials : int { Ieee, Finite, FiniteUnsignedZero, FiniteUnsigned };

struct FloatFormat {
    u32 exponent_bits, mantissa_bits, bias;
    Specials specials;
};

DEVICE u32 subnormal_base(FloatFormat format) { return (127 + 24 - format.bias - format.mantissa_bits) << 23; }

DEVICE u32 rebias(FloatFormat format) { return (127 - format.bias) << 23; }

DEVICE float decode(u32 bits, FloatFormat format, u32 largest) {
    if (format.specials == Specials::FiniteUnsigned) {
        return bits == 0xff ? not_a_number<float>() : __uint_as_float(bits == 0 ? 1u << 22 : bits << 23);
    }
    if (format.specials == Specials::FiniteUnsignedZero && bits == 0x80) return not_a_number<float>();
    u32 size = bits & 0x7f, base = subnormal_base(format);
    float magnitude;
    if (size > largest) {
        bool is_infinite = format.specials == Specials::Ieee && size == largest + 1;
        magnitude = is_infinite ? infinity<float>() : not_a_number<float>();
    } else if (size >> format.mantissa_bits == 0) {
        magnitude = __uint_as_float(base | size) - __uint_as_float(base);
    } else {
        magnitude = __uint_as_float((size << (23 - format.mantissa_bits)) + rebias(format));
    }
    return __uint_as_float(__float_as_uint(magnitude) | (bits & 0x80) << 24);
}

DEVICE u32 at_most(u32 value, u32 limit) { return value < limit ? value : limit; }

DEVICE u32 encode(float value, FloatFormat format, u32 largest) {
    u32 sign = (__float_as_uint(value) >> 24) & 0x80, size = __float_as_uint(value) & 0x7fffffffu;
    if (format.specials == Specials::FiniteUnsigned) {
        return at_most((size + (1u << 22) - (size >> 23 == 0 ? 1 : 0)) >> 23, 0xff);
    }
    u32 dropped = 23 - format.mantissa_bits, base = subnormal_base(format);
    u32 rounded = size < rebias(format) + (1u << 23)
                      ? __float_as_uint(__uint_as_float(size) + __uint_as_float(base)) - base
                      : (size - rebias(format) + (1u << (dropped - 1)) - 1 + ((size >> dropped) & 1)) >> dropped;
    if (format.specials == Specials::FiniteUnsignedZero) {
        return rounded > largest ? 0x80 : rounded == 0 ? 0 : sign | rounded;
    }
    if (size > 0x7f800000u) return sign | 0x7f;
    return sign | at_most(rounded, format.specials == Specials::Ieee ? largest + 1 : largest);
}

// `largest` is the bits of the format's largest finite value.
__global__ void from_float8(float* y, const u8* x, i64 n, FloatFormat format, u32 largest) {
    for (i64 i = thread_index(); i < n; i += thread_count()) y[i] = decode(x[i], format, largest);
}

__global__ void to_float8(u8* y, const float* x, i64 n, FloatFormat format, u32 largest) {
    for (i64 i = thread_index(); i < n; i += thread_count()) y[i] = (u8)encode(x[i], format, largest);
}
