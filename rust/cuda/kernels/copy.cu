// Filling, copying and converting. Kernels that only move data take the unsigned integer of the element's size.
#include "numbers.cuh"
#include "walk.cuh"

template <class T> __global__ void fill(T* y, u64 bits, Rows<1> rows) {
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Bundle<T, N> bundle;
#pragma unroll
    for (int j = 0; j < N; j++) bundle.items[j] = (T)bits;
    store_run(y, rows, rows.template locate<N>(thread_index()), 0, bundle);
}

template <class T> __global__ void copy(T* y, const T* x, Rows<2> rows) {
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<2> run = rows.template locate<N>(thread_index());
    store_run(y, rows, run, 0, load_run<N>(x, rows, run, 1));
}

constexpr int CONVERTED = 4;

template <class To, class From>
DEVICE Bundle<To, CONVERTED> load_as(const From* x, const Rows<2>& rows, const Run<2>& run) {
    Bundle<From, CONVERTED> from = load_run<CONVERTED>(x, rows, run, 1);
    Bundle<To, CONVERTED> to;
#pragma unroll
    for (int j = 0; j < CONVERTED; j++) to.items[j] = convert<To>(work(from.items[j]));
    return to;
}

// The conversions that training steps make.
template <class To, class From> __global__ void cast(To* y, const From* x, Rows<2> rows) {
    if (thread_index() >= rows.total) return;
    Run<2> run = rows.template locate<CONVERTED>(thread_index());
    store_run(y, rows, run, 0, load_as<To>(x, rows, run));
}

// Every other pair of dtypes.
template <class To> __global__ void cast_any(To* y, const void* x, DType dtype, Rows<2> rows) {
    if (thread_index() >= rows.total) return;
    Run<2> run = rows.template locate<CONVERTED>(thread_index());
    Bundle<To, CONVERTED> values;
    WITH_TYPE(dtype, From, values = load_as<To>(static_cast<const From*>(x), rows, run))
    store_run(y, rows, run, 0, values);
}

// From planes with contiguous columns to planes with contiguous rows. A block of 256 threads moves one tile, and
// `tiles` gives its offsets in `y` and `x`, then its first row and column.
template <class T>
__global__ void __launch_bounds__(256)
    transpose(T* y, const T* x, i64 rows, i64 cols, i64 y_row, i64 x_col, Walk<4> tiles) {
    constexpr int SIDE = sizeof(T) < 4 ? 64 : 32, LINES = 256 / SIDE;
    // The padding puts a column's elements in different banks.
    __shared__ T tile[SIDE][SIDE + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
    i64 at[4] = {};
    tiles.advance(blockIdx.x, at);
    int height = (int)min(rows - at[2], (i64)SIDE), width = (int)min(cols - at[3], (i64)SIDE);
    int lane = threadIdx.x % SIDE, line = threadIdx.x / SIDE;
#pragma unroll
    for (int pass = 0; pass < SIDE / LINES; pass++) {
        int col = line + pass * LINES;
        if (lane < height && col < width) tile[col][lane] = x[at[1] + col * x_col + lane];
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < SIDE / LINES; pass++) {
        int row = line + pass * LINES;
        if (lane < width && row < height) y[at[0] + row * y_row + lane] = tile[lane][row];
    }
}

// `start` and `step` are the bits of float64s, unless `whole`.
template <class T> __global__ void arange(T* y, i64 n, u64 start, u64 step, int whole) {
    i64 first = (i64)blockIdx.x * blockDim.x * CONVERTED + threadIdx.x;
#pragma unroll
    for (int j = 0; j < CONVERTED; j++) {
        i64 i = first + j * blockDim.x;
        if (i >= n) return;
        // A fused multiply-add would round otherwise than the CPU does.
        y[i] = whole ? convert<T>((i64)(start + step * i))
                     : convert<T>(from_bits<double>(start) + __dmul_rn(from_bits<double>(step), (double)i));
    }
}
