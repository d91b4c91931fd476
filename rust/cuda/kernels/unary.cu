// Functions of one element. Their formulas stand with their variants, in the base crate.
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

#include "unary_rows.cuh"

// Special cases, which the launcher picks.
ROW(LogicalNot, INLINE, !x)
ROW(Square, INLINE, x * x)
ROW(Cube, INLINE, x * x * x)
ROW(InverseSquare, INLINE, 1 / (x * x))
ROW(Digamma, CALL, W(digamma(x)))
