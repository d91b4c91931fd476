// Functions of two elements, and `Where`. Their formulas stand with their variants, in the base crate.
#include "functions.cuh"
#include "walk.cuh"

// An array, or if that is null the bits of one number of the working type.
template <class T> struct Operand {
    const T* array;
    u64 number;

    // One of the two has no bit set. A choice between them would make the compiler copy the kernel for each case.
    DEVICE Work<T> value(T element) const { return from_bits<Work<T>>(to_bits(work(element)) | number); }
};

// Stores `function(a, b)` for the thread's run.
template <class Out, class T, class Function>
DEVICE void map_pairs(Out* y, Operand<T> a, Operand<T> b, const Rows<3>& rows, Function function) {
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<3> run = rows.template locate<N>(thread_index());
    Bundle<T, N> left = {}, right = {};
    if (a.array) left = load_run<N>(a.array, rows, run, 1);
    if (b.array) right = load_run<N>(b.array, rows, run, 2);
    Bundle<Out, N> results;
#pragma unroll
    for (int j = 0; j < N; j++) {
        results.items[j] = convert<Out>(function(a.value(left.items[j]), b.value(right.items[j])));
    }
    store_run(y, rows, run, 0, results);
}

template <class T, class Op>
__global__ void binary(T* y, Operand<T> a, Operand<T> b, u64 alpha, Faults* faults, Rows<3> rows) {
    using W = Work<T>;
    map_pairs(y, a, b, rows, [=](W first, W second) { return Op::apply(first, second, from_bits<W>(alpha), faults); });
}

// The result is `(a < b && less) || (a == b && equal)`, or with `invert` the opposite.
template <class T>
__global__ void compare(b8* y, Operand<T> a, Operand<T> b, int less, int equal, int invert, Rows<3> rows) {
    using W = Work<T>;
    map_pairs(y, a, b, rows,
              [=](W first, W second) { return (((first < second) & less) | ((first == second) & equal)) ^ invert; });
}

template <class T> __global__ void where(T* y, const u8* condition, const T* a, const T* b, Rows<4> rows) {
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<4> run = rows.template locate<N>(thread_index());
    Bundle<u8, N> holds = load_run<N>(condition, rows, run, 1);
    Bundle<T, N> chosen = load_run<N>(a, rows, run, 2), other = load_run<N>(b, rows, run, 3);
#pragma unroll
    for (int j = 0; j < N; j++) chosen.items[j] = holds.items[j] ? chosen.items[j] : other.items[j];
    store_run(y, rows, run, 0, chosen);
}

// `a` and `b` have the working type `W`.
#define ROW(Name, linkage, ...) \
    struct Name { \
        template <class W> static __device__ linkage W apply(W a, W b, W alpha, Faults* faults) { \
            return __VA_ARGS__; \
        } \
    };

// An integer that is divided by zero stays as it is, so that an operation in place loses nothing.
template <class W> DEVICE bool refuses(W divisor, Faults* faults) {
    if (is_float<W> || divisor != 0) return false;
    report(faults, DIVISION_BY_ZERO);
    return true;
}

#include "binary_rows.cuh"
