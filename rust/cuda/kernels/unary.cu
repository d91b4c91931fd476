// Functions of one element. An operation is one row here, and its name in `src/families/elementwise.rs`.
#include "functions.cuh"
#include "walk.cuh"

template <class T, class Op> __global__ void unary(T* y, const T* x, u32 order, Rows<2> rows) {
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<2> run = rows.template locate<N>(thread_index());
    Bundle<T, N> values = load_run<N>(x, rows, run, 1);
#pragma unroll
    for (int j = 0; j < N; j++) values.items[j] = convert<T>(Op::apply(work(values.items[j]), order));
    store_run(y, rows, run, 0, values);
}

// `x` has the working type `W`.
#define ROW(Name, linkage, ...) \
    struct Name { \
        template <class W> static __device__ linkage W apply(W x, u32 order) { return __VA_ARGS__; } \
    };

ROW(Neg, INLINE, negate(x))
ROW(Abs, INLINE, magnitude(x))
ROW(Sign, INLINE, W((x > 0) - (x < 0)))
ROW(BitwiseNot, INLINE, ~x)
ROW(LogicalNot, INLINE, !x)
ROW(Floor, INLINE, floor(x))
ROW(Ceil, INLINE, ceil(x))
ROW(Round, INLINE, rint(x))
ROW(Trunc, INLINE, trunc(x))
ROW(Reciprocal, INLINE, 1 / x)
ROW(Square, INLINE, x * x)
ROW(Cube, INLINE, x * x * x)
ROW(InverseSquare, INLINE, 1 / (x * x))
ROW(Sqrt, INLINE, sqrt(x))
ROW(Rsqrt, INLINE, rsqrt(x))
ROW(Exp, INLINE, exp(x))
ROW(Exp2, INLINE, exp2(x))
ROW(Expm1, INLINE, expm1(x))
ROW(Log, INLINE, log(x))
ROW(Log2, INLINE, log2(x))
ROW(Log10, CALL, log10(x))
ROW(Log1p, INLINE, log1p(x))
ROW(Sin, CALL, sin(x))
ROW(Cos, CALL, cos(x))
ROW(Tan, CALL, tan(x))
ROW(Asin, CALL, asin(x))
ROW(Acos, CALL, acos(x))
ROW(Atan, CALL, atan(x))
ROW(Sinh, CALL, sinh(x))
ROW(Cosh, CALL, cosh(x))
ROW(Tanh, INLINE, tanh(x))
ROW(Asinh, CALL, asinh(x))
ROW(Acosh, CALL, acosh(x))
ROW(Atanh, CALL, atanh(x))
ROW(Erf, INLINE, erf(x))
ROW(Erfc, CALL, erfc(x))
ROW(Erfinv, CALL, erfinv(x))
ROW(Lgamma, CALL, lgamma(x))
ROW(Digamma, CALL, W(digamma(x)))
ROW(Polygamma, CALL, W(polygamma(order, x)))
ROW(Sigmoid, INLINE, sigmoid(x))
ROW(Silu, INLINE, x * sigmoid(x))
ROW(Gelu, INLINE, x * normal_cdf(x))
ROW(GeluTanh, INLINE, x * gelu_tanh_gate(x))
