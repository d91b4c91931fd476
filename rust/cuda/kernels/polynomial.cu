// Polynomials. A thread has one element.
#include "common.cuh"

template <class T> __global__ void horner(T* y, const T* x, const T* coefficients, i64 total, i64 count, double center) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        T distance = x[i] - T(center), sum = coefficients[0];
        for (i64 at = 1; at < count; at++) sum = fma(sum, distance, coefficients[at]);
        y[i] = sum;
    }
}

template <class T>
__global__ void three_terms(T* y, const T* x, const T* steps, const T* degrees, i64 total, i64 count) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        T before = 0, now = 1;
        for (i64 k = 0; k < count && (!degrees || k < degrees[i]); k++) {
            const T* step = steps + 4 * k;
            T next = fma(before, -step[2], fma(x[i], step[0], step[1]) * now) / step[3];
            before = now, now = next;
        }
        y[i] = now;
    }
}
