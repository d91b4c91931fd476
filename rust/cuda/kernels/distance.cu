// Distances between all pairs of rows. With `is_own`, `b` is `a`, and only the pairs `i < j` are kept.
#include "common.cuh"

// In the order of `Metric` in the base crate.
enum Metric { MANHATTAN, EUCLIDEAN, CHEBYSHEV };

struct Sizes {
    i64 m, n, k;
    int metric, is_own;

    DEVICE i64 pair(i64 i, i64 j) const { return i * (2 * m - i - 1) / 2 + j - i - 1; }
};

constexpr int SIDE = 16;

// A block has one tile of the pairs, and a thread one pair.
template <class T>
__global__ void __launch_bounds__(SIDE * SIDE) distances(T* y, const T* a, const T* b, i64 tiles, Sizes s) {
    __shared__ T left[SIDE][SIDE + 1], right[SIDE][SIDE + 1];
    int column = threadIdx.x % SIDE, row = threadIdx.x / SIDE;
    i64 across = (s.n + SIDE - 1) / SIDE, down = (s.m + SIDE - 1) / SIDE;
    for (i64 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        i64 first = tile % across * SIDE, top = tile / across % down * SIDE, batch = tile / across / down;
        if (s.is_own && first < top) continue;
        i64 i = top + row, j = first + column;
        T total = 0;
        for (i64 done = 0; done < s.k; done += SIDE) {
            bool has_term = done + column < s.k;
            left[row][column] = has_term && i < s.m ? a[(batch * s.m + i) * s.k + done + column] : T(0);
            right[row][column] = has_term && first + row < s.n ? b[(batch * s.n + first + row) * s.k + done + column] : T(0);
            __syncthreads();
            T sum = 0;
            for (int at = 0; at < SIDE; at++) {
                T gap = fabs(left[row][at] - right[column][at]);
                if (s.metric == CHEBYSHEV) total = gap > total || gap != gap ? gap : total;
                else sum += s.metric == EUCLIDEAN ? gap * gap : gap;
            }
            total += sum;
            __syncthreads();
        }
        if (i >= s.m || j >= s.n || (s.is_own && i >= j)) continue;
        i64 place = s.is_own ? batch * (s.m * (s.m - 1) / 2) + s.pair(i, j) : (batch * s.m + i) * s.n + j;
        y[place] = s.metric == EUCLIDEAN ? sqrt(total) : total;
    }
}

template <class T> struct Pairs {
    const T* start;
    i64 strides[3];

    DEVICE T at(i64 batch, i64 i, i64 j, const Sizes& s) const {
        i64 within = s.is_own ? (i < j ? s.pair(i, j) : s.pair(j, i)) * strides[1] : i * strides[1] + j * strides[2];
        return start[batch * strides[0] + within];
    }
};

// A thread has one element of `da`.
template <class T>
__global__ void distances_backward(T* da, const T* a, const T* b, Pairs<T> dy, Pairs<T> y, i64 total, Sizes s) {
    for (i64 place = thread_index(); place < total; place += thread_count()) {
        i64 i = place / s.k % s.m, batch = place / s.k / s.m;
        T sum = 0, part = 0;
        for (i64 j = 0; j < s.n; j++) {
            if (j % 256 == 0) sum += part, part = 0;
            if (s.is_own && i == j) continue;
            T gap = a[place] - b[(batch * s.n + j) * s.k + place % s.k], grad = dy.at(batch, i, j, s);
            T length = y.at(batch, i, j, s), sign = gap > 0 ? 1 : gap < 0 ? -1 : gap, shortfall = fabs(gap) - length;
            if (s.metric == EUCLIDEAN) part += gap * (length == 0 ? T(0) : grad / length);
            else part += sign * (s.metric == MANHATTAN ? T(1) : shortfall < 0 ? T(0) : shortfall + 1) * grad;
        }
        da[place] = sum + part;
    }
}
