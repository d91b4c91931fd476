// Formulas and norms over lists of arrays. Each block finds its array in a table.
#include "functions.cuh"
#include "walk.cuh"

// A program may hold only formulas, or only norms.
[[maybe_unused]] constexpr int THREADS = 256, ROUNDS = 4, NORM_ROUNDS = 16;

// The last job that starts at or before this block.
template <class Job> DEVICE Job own_job(const Job* jobs, int count) {
    int own = 0;
    for (int unknown = count - 1; unknown > 0; unknown /= 2) {
        int step = (unknown + 1) / 2;
        if (jobs[own + step].first_block <= blockIdx.x) own += step;
    }
    return jobs[own];
}

// `number` is the bits of the working type.
template <class T, class In> struct FormulaJob {
    T* y;
    const In* inputs[3];
    i64 n, first_block;
    u64 number;
};

// An absent operand is `s`, or with `AddScaled` 1.
template <class T, class In, class Op>
__global__ void __launch_bounds__(THREADS)
    foreach_formula(const FormulaJob<T, In>* __restrict__ jobs, const Work<In>* scale, int count) {
    using W = Work<In>;
    constexpr int N = 4;
    const FormulaJob<T, In> job = own_job(jobs, count);
    W s = scale ? from_bits<W>(job.number) * *scale : from_bits<W>(job.number);
    W absent = Op::ABSENT_IS_ONE ? W(1) : s;
    bool aligned = is_aligned<N>(job.y);
#pragma unroll
    for (int k = 0; k < Op::OPERANDS; k++) aligned &= is_aligned<N>(job.inputs[k]);
    i64 at = ((blockIdx.x - job.first_block) * ROUNDS * THREADS + threadIdx.x) * N;
#pragma unroll 1
    for (int round = 0; round < ROUNDS && at < job.n; round++, at += THREADS * N) {
        int items = (int)min(job.n - at, (i64)N);
        bool whole = aligned && items == N;
        Bundle<In, N> values[3] = {};
#pragma unroll
        for (int k = 0; k < Op::OPERANDS; k++)
            if (job.inputs[k]) values[k] = load_run<N>(job.inputs[k] + at, 1, items, whole);
        Bundle<T, N> results;
#pragma unroll
        for (int j = 0; j < N; j++) {
            W b = job.inputs[1] ? work(values[1].items[j]) : absent, c = job.inputs[2] ? work(values[2].items[j]) : s;
            results.items[j] = convert<T>(Op::apply(work(values[0].items[j]), b, c, s));
        }
        store_run(job.y + at, 1, items, whole, results);
    }
}

// The rows of the base crate's tables also name these two, which no float's formula here reads.
#define FORMULA(Name, operands, absent_is_one, linkage, first, ...) \
    struct Name { \
        static constexpr int OPERANDS = operands; \
        static constexpr bool ABSENT_IS_ONE = absent_is_one; \
        template <class W> \
        static __device__ linkage W apply(W first, W b, W c, W alpha, u32 order = 0, Faults* faults = nullptr) { \
            return __VA_ARGS__; \
        } \
    };

template <class W> DEVICE bool refuses(W, Faults*) { return false; }

#define ROW(Name, linkage, ...) FORMULA(Name, 1, false, linkage, x, __VA_ARGS__)
#include "unary_rows.cuh"
ROW(Same, INLINE, x)
ROW(Square, INLINE, x * x)
#undef ROW
#define ROW(Name, linkage, ...) FORMULA(Name, 2, false, linkage, a, __VA_ARGS__)
#include "binary_rows.cuh"

FORMULA(Zero, 0, false, INLINE, a, W(0))
FORMULA(AddTimes, 2, true, INLINE, a, fma(b, alpha, a))
FORMULA(AddProduct, 3, false, INLINE, a, fma(b * c, alpha, a))
FORMULA(AddQuotient, 3, false, INLINE, a, fma(b / c, alpha, a))
FORMULA(Blend, 3, false, INLINE, a, fabs(c) < W(0.5) ? fma(b - a, c, a) : fma(b - a, c - 1, b))

enum Norm : int { NORM_ONE, NORM_TWO, NORM_INFINITY };

template <class W> DEVICE W merged(Norm norm, W a, W b) { return norm == NORM_INFINITY ? maximum(a, b) : a + b; }

// An array, or for the second kernel a result and the parts that make it.
template <class T> struct NormJob {
    T* array;
    i64 n, first_block;
};

template <class T>
__global__ void __launch_bounds__(THREADS)
    norm_parts(double* parts, const NormJob<T>* __restrict__ jobs, int count, Norm norm) {
    using W = Work<T>;
    constexpr int N = 4;
    const NormJob<T> job = own_job(jobs, count);
    bool aligned = is_aligned<N>(job.array);
    i64 at = ((blockIdx.x - job.first_block) * NORM_ROUNDS * THREADS + threadIdx.x) * N;
    W own = 0;
#pragma unroll 4
    for (int round = 0; round < NORM_ROUNDS && at < job.n; round++, at += THREADS * N) {
        int items = (int)min(job.n - at, (i64)N);
        Bundle<T, N> values = load_run<N>(job.array + at, 1, items, aligned && items == N);
#pragma unroll
        for (int j = 0; j < N; j++) {
            W size = j < items ? fabs(work(values.items[j])) : W(0);
            own = merged(norm, own, norm == NORM_TWO ? size * size : size);
        }
    }
    double all = block_reduce(double(own), [=](double a, double b) { return merged(norm, a, b); });
    if (threadIdx.x == 0) parts[blockIdx.x] = all;
}

// A block for each result.
template <class T>
__global__ void __launch_bounds__(THREADS) norm_totals(const NormJob<T>* results, const double* parts, Norm norm) {
    const NormJob<T> job = results[blockIdx.x];
    double own = 0;
    for (i64 part = threadIdx.x; part < job.n; part += blockDim.x) own = merged(norm, own, parts[job.first_block + part]);
    double all = block_reduce(own, [=](double a, double b) { return merged(norm, a, b); });
    if (threadIdx.x == 0) *job.array = convert<T>(norm == NORM_TWO ? sqrt(all) : all);
}
