// Products with a sparse matrix whose entries are grouped by row.
#include "common.cuh"

// A thread has one output.
template <class T>
__global__ void sparse_matmul(T* y, const T* x, const i64* starts, const i64* columns, const Wide<T>* values, i64 total,
                              i64 m, i64 n, i64 inner) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 row = i / inner, plane = row / m, output = row - plane * m;
        const T* line = x + plane * n * inner + (i - row * inner);
        Wide<T> sum = 0;
        for (i64 entry = starts[output]; entry < starts[output + 1]; entry++) {
            sum += values[entry] * widen(line[columns[entry] * inner]);
        }
        y[i] = narrow<T>(sum);
    }
}

// The same for uint8, whose halves round up.
template <class T>
__global__ void sparse_bytes(T* y, const T* x, const i64* starts, const i64* columns, const float* values, i64 total,
                             i64 m, i64 n, i64 inner) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 row = i / inner, plane = row / m, output = row - plane * m;
        const T* line = x + plane * n * inner + (i - row * inner);
        float sum = 0;
        for (i64 entry = starts[output]; entry < starts[output + 1]; entry++) {
            sum += values[entry] * line[columns[entry] * inner];
        }
        y[i] = T(sum >= 255 ? 255 : sum > 0 ? sum + 0.5f : 0);
    }
}

// A thread has one output. The smallest product is minus the largest with the `sign` -1.
template <class T>
__global__ void sparse_extreme(T* y, i64* winners, const T* x, const i64* starts, const i64* columns,
                               const Wide<T>* values, i64 total, i64 width, i64 count, i64 sign) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 row = i / width, first = starts[row], end = starts[row + 1], winner = first < end ? first : count;
        const T* line = x + (i - row * width);
        Wide<T> best = -infinity<Wide<T>>();
        for (i64 entry = first; entry < end; entry++) {
            Wide<T> term = Wide<T>(sign) * values[entry] * widen(line[columns[entry] * width]);
            if (term > best || (term != term && best == best)) best = term, winner = entry;
        }
        y[i] = narrow<T>(first < end ? Wide<T>(sign) * best : Wide<T>(0));
        if (winners) winners[i] = winner;
    }
}

// A warp has one output.
template <class T>
__global__ void sampled_dots(T* y, const T* left, const T* right, const i64* rows, const i64* columns, i64 count,
                             i64 width) {
    for (i64 entry = thread_index() / WARP; entry < count; entry += thread_count() / WARP) {
        const T *a = left + rows[entry] * width, *b = right + columns[entry] * width;
        Wide<T> sum = 0;
        for (i64 at = threadIdx.x % WARP; at < width; at += WARP) sum += widen(a[at]) * widen(b[at]);
        sum = warp_sum(sum);
        if (threadIdx.x % WARP == 0) y[entry] = narrow<T>(sum);
    }
}
