// Conversions, wrapping arithmetic and ordering, as the CPU back end has them.
#pragma once
#include "common.cuh"

template <bool FIRST, class A, class B> struct Chosen {
    using Type = A;
};
template <class A, class B> struct Chosen<false, A, B> {
    using Type = B;
};
template <bool FIRST, class A, class B> using Choose = typename Chosen<FIRST, A, B>::Type;

// The working type: float, double, i32 or i64.
template <class T> using Work = Choose<sizeof(T) == 8, T, Choose<is_float<T>, float, i32>>;
template <class W> using Unsigned = Choose<sizeof(W) == 8, u64, u32>;

template <class T> DEVICE Work<T> work(T x) { return widen(x); }

// A number that the host has converted to the working type, and passed in the low bits of a word.
template <class W> DEVICE W from_bits(u64 bits) {
    if constexpr (same<W, float>) return __uint_as_float((u32)bits);
    else if constexpr (same<W, double>) return __longlong_as_double(bits);
    else return (W)bits;
}

template <class W> DEVICE Unsigned<W> to_bits(W x) {
    if constexpr (same<W, float>) return __float_as_uint(x);
    else if constexpr (same<W, double>) return __double_as_longlong(x);
    else return x;
}

template <class W> DEVICE W highest_value() {
    if constexpr (is_float<W>) return infinity<W>();
    else return W(~Unsigned<W>(0) >> 1);
}

template <class W> DEVICE W lowest_value() { return -highest_value<W>() - (is_float<W> ? 0 : 1); }

// `Element::from_scalar`: a float becomes an integer by way of int64, where it saturates and NaN gives 0.
template <class T, class W> DEVICE T convert(W x) {
    if constexpr (is_float<T> || same<T, b8> || !is_float<W>) return narrow<T>((Wide<T>)x);
    else return (T)(fabs(x) < W(0x1p63) ? (i64)x : x > 0 ? highest_value<i64>() : x < 0 ? lowest_value<i64>() : 0);
}

template <class W> DEVICE W add(W a, W b) {
    if constexpr (is_float<W>) return a + b;
    else return W((Unsigned<W>)a + (Unsigned<W>)b);
}

template <class W> DEVICE W multiply(W a, W b) {
    if constexpr (is_float<W>) return a * b;
    else return W((Unsigned<W>)a * (Unsigned<W>)b);
}

// NaN if either is.
template <class W> DEVICE W maximum(W a, W b) { return a > b || a != a ? a : b; }
template <class W> DEVICE W minimum(W a, W b) { return a < b || a != a ? a : b; }

// An unsigned number that orders as `x` does. Both zeros have one key, and every NaN has the largest.
template <class W> DEVICE Unsigned<W> order_key(W x) {
    using Key = Unsigned<W>;
    constexpr Key SIGN = Key(1) << (8 * sizeof(W) - 1);
    if constexpr (is_float<W>) {
        Key bits = to_bits(x);
        return x != x ? ~Key(0) : bits & SIGN ? SIGN - (bits ^ SIGN) : SIGN + bits;
    } else {
        return (Key)x ^ SIGN;
    }
}

// The largest, or else the smallest, value has the largest key. Either way NaN wins.
template <class W> DEVICE Unsigned<W> winning_key(W x, bool largest) {
    return largest || x != x ? order_key(x) : ~order_key(x);
}

template <class Key> struct Ranked {
    Key key;
    i64 position;
};

// In the order of `rushlight_base::DType`.
enum class DType : int { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

// Runs the statements with `T` naming the dtype's element. One kernel then serves every dtype.
#define WITH_TYPE(dtype, T, ...) \
    switch (dtype) { \
    case DType::Bool: { using T = b8; __VA_ARGS__; break; } \
    case DType::U8: { using T = u8; __VA_ARGS__; break; } \
    case DType::I8: { using T = i8; __VA_ARGS__; break; } \
    case DType::I16: { using T = i16; __VA_ARGS__; break; } \
    case DType::I32: { using T = i32; __VA_ARGS__; break; } \
    case DType::I64: { using T = i64; __VA_ARGS__; break; } \
    case DType::F16: { using T = f16; __VA_ARGS__; break; } \
    case DType::BF16: { using T = bf16; __VA_ARGS__; break; } \
    case DType::F32: { using T = float; __VA_ARGS__; break; } \
    default: { using T = double; __VA_ARGS__; } \
    }
