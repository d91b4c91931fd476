// The mathematics behind the element-wise rows, for the working types.
#pragma once
#include "numbers.cuh"

// A row with a long function is a CALL, so that it is compiled once and not for each element of a run.
#define INLINE __forceinline__
#define CALL __noinline__

template <class W> DEVICE W negate(W x) {
    if constexpr (is_float<W>) return -x;
    else return W(0 - (Unsigned<W>)x);
}

template <class W> DEVICE W magnitude(W x) {
    if constexpr (is_float<W>) return fabs(x);
    else return x < 0 ? negate(x) : x;
}

template <class W> DEVICE W multiply_add(W a, W b, W addend) {
    if constexpr (is_float<W>) return fma(a, b, addend);
    else return add(multiply(a, b), addend);
}

// The least integer over -1 overflows, which C++ leaves undefined.
template <class W> DEVICE W trunc_divide(W a, W b) {
    if constexpr (is_float<W>) return trunc(a / b);
    else return b == -1 ? negate(a) : a / b;
}

template <class W> DEVICE W trunc_rest(W a, W b) {
    if constexpr (is_float<W>) return fmod(a, b);
    else return b == -1 ? 0 : a % b;
}

// Whether a truncated division's remainder is on the other side of zero than the divisor.
template <class W> DEVICE bool overshoots(W rest, W divisor) { return divisor < 0 ? rest > 0 : rest < 0; }

template <class W> DEVICE W floor_rest(W a, W b) {
    W rest = trunc_rest(a, b);
    return overshoots(rest, b) ? rest + b : rest;
}

// The floor of the exact quotient, which the rounded quotient may have passed.
template <class W> DEVICE W floor_divide(W a, W b) {
    W rest = trunc_rest(a, b), overshot = overshoots(rest, b);
    if constexpr (is_float<W>) {
        if (b == 0) return a / b;
        W quotient = (a - rest) / b - overshot, below = floor(quotient);
        return copysign(quotient - below > W(0.5) ? below + 1 : below, copysign(W(1), a) * copysign(W(1), b));
    } else {
        return trunc_divide(a, b) - overshot;
    }
}

template <class W> DEVICE W power(W base, W exponent) {
    if constexpr (is_float<W>) {
        // The library's float32 power is a few ulps off, and 10² has to be 100.
        if (sizeof(W) == 4 && exponent == rint(exponent) && fabs(exponent) <= 64) {
            double result = 1, factor = base;
            for (int bits = (int)fabs(exponent); bits != 0; bits >>= 1, factor *= factor)
                if (bits & 1) result *= factor;
            return W(exponent < 0 ? 1 / result : result);
        }
        return pow(base, exponent);
    } else {
        if (exponent < 0 && base != 1 && base != -1) return 0;
        W result = 1;
        for (Unsigned<W> bits = magnitude(exponent); bits != 0; bits >>= 1, base = multiply(base, base))
            if (bits & 1) result = multiply(result, base);
        return result;
    }
}

template <class W> DEVICE W common_divisor(W a, W b) {
    Unsigned<W> divisor = magnitude(a), rest = magnitude(b);
    while (rest != 0) {
        Unsigned<W> next = divisor % rest;
        divisor = rest, rest = next;
    }
    return W(divisor);
}

template <class W> DEVICE W sigmoid(W x) { return 1 / (1 + exp(-x)); }

// Through erfc, which keeps its relative precision in the left tail.
DEVICE double normal_cdf(double x) { return 0.5 * erfc(x * -0.70710678118654752440); }

// The CPU's fit of the tail's logarithm. It takes a fraction of the instructions of the library's erfc.
DEVICE float normal_cdf(float x) {
    constexpr float LOG2_OF_TAIL[] = {-0.9999999f,     -1.1511126f,    -0.459141f,     -0.052715883f, 0.0073976805f,
                                      -0.00040044304f, -7.585643e-05f, 1.6247483e-05f, -9.365183e-07f};
    float size = fabs(x), logarithm = LOG2_OF_TAIL[8];
#pragma unroll
    for (int degree = 7; degree >= 0; degree--) logarithm = fma(logarithm, size, LOG2_OF_TAIL[degree]);
    float tail = size < 6.5f ? exp2(logarithm) : 0;
    return x < 0 ? tail : 1 - tail;
}

// The derivative of `x * sigmoid(u)`, given that sigmoid and `du/dx`.
template <class W> DEVICE W gated_slope(W x, W gate, W inner_slope) {
    return fma(gate * (1 - gate) * x, inner_slope, gate);
}

template <class W> DEVICE W gelu_slope(W x) {
    return fma(x, W(0.39894228040143267794) * exp(x * x * W(-0.5)), normal_cdf(x));
}

// The approximation's gate `(1 + tanh(u)) / 2` is `sigmoid(2u)`, where `2u = GELU_LINEAR * x + GELU_CUBIC * x³`.
constexpr double GELU_LINEAR = 1.59576912160573071176, GELU_CUBIC = 0.044715 * GELU_LINEAR;

template <class W> DEVICE W gelu_tanh_gate(W x) { return sigmoid(x * fma(x * x, W(GELU_CUBIC), W(GELU_LINEAR))); }

template <class W> DEVICE W gelu_tanh_slope(W x) {
    return gated_slope(x, gelu_tanh_gate(x), fma(x * x, W(3 * GELU_CUBIC), W(GELU_LINEAR)));
}

// The Bernoulli numbers B₂, B₄, …
#define BERNOULLI {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510}

__device__ inline double digamma(double x) {
    constexpr double PI = 3.14159265358979323846, NUMBERS[] = BERNOULLI;
    if (x == 0) return -1 / x;
    double skipped = 0;
    if (x < 0) {
        double offset = x - round(x);
        if (offset == 0 || offset != offset) return not_a_number<double>();
        skipped = PI / tan(PI * offset);
        x = 1 - x;
    }
    for (; x < 10; x += 1) skipped += 1 / x;
    double series = 0, inverse_square = 1 / (x * x);
#pragma unroll
    for (int k = 7; k >= 0; k--) series = (series + NUMBERS[k] / (2 * k + 2)) * inverse_square;
    return log(x) - 0.5 / x - series - skipped;
}

// The sum of `(x + k)^-exponent` over `k >= 0`, for a positive `x`: the first terms, then Euler and Maclaurin's
// estimate.
template <class W> __device__ __noinline__ W hurwitz_zeta(W exponent, W x) {
    constexpr double NUMBERS[] = BERNOULLI;
    W sum = 0;
#pragma unroll 1
    for (; x < 12 + fmin(exponent, W(200)); x += 1) sum += pow(x, -exponent);
    W next = pow(x, -exponent), inverse_square = 1 / (x * x), derivative = next * exponent / (2 * x);
#pragma unroll
    for (int k = 2; k <= 16; k += 2) {
        sum += NUMBERS[k / 2 - 1] * derivative;
        derivative *= (exponent + k - 1) * (exponent + k) * inverse_square * (W(1) / ((k + 1) * (k + 2)));
    }
    return sum + pow(x, 1 - exponent) / (exponent - 1) + W(0.5) * next;
}

// For an order of at least 1.
__device__ inline double polygamma(u32 order, double x) {
    double exponent = order + 1.0, sign = order % 2 == 1 ? 1 : -1, above = x - floor(x), sum;
    if (!(x <= 0)) sum = hurwitz_zeta(exponent, x);
    else if (above == 0) sum = infinity<double>();
    // The terms left of zero are the difference of two series, however many they are.
    else
        sum = hurwitz_zeta(exponent, above) +
              sign * (hurwitz_zeta(exponent, ceil(x) - x) - hurwitz_zeta(exponent, 1 - x));
    return sign * tgamma(exponent) * sum;
}
