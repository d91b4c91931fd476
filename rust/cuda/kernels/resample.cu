// Weighted sums of a few entries along one dimension. A thread has one output.
#include "common.cuh"

template <class T>
__global__ void resample(T* y, const T* x, const i64* starts, const i64* taps, const Wide<T>* weights, i64 total, i64 m,
                         i64 n, i64 inner) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 row = i / inner, plane = row / m, output = row - plane * m;
        const T* line = x + plane * n * inner + (i - row * inner);
        Wide<T> sum = 0;
        for (i64 term = starts[output]; term < starts[output + 1]; term++) {
            sum += weights[term] * widen(line[taps[term] * inner]);
        }
        y[i] = narrow<T>(sum);
    }
}
