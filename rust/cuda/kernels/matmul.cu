// The product of integer matrices, which cuBLAS lacks. Unsigned arithmetic wraps as int64 should.
#include "common.cuh"

struct Matrices {
    const u64* start;
    i64 row, column, batch;
};

constexpr int TILE = 32, SIDE = 8, OWN = TILE / SIDE;

// Copies a tile, with zeros beyond the edges. Neighbouring threads read along whichever stride is the smaller.
DEVICE void load_tile(u64 (&tile)[TILE][TILE + 1], const u64* start, Matrices m, i64 rows, i64 columns) {
    for (int at = threadIdx.x; at < TILE * TILE; at += SIDE * SIDE) {
        int row = m.column <= m.row ? at / TILE : at % TILE, column = m.column <= m.row ? at % TILE : at / TILE;
        tile[row][column] = row < rows && column < columns ? start[row * m.row + column * m.column] : 0;
    }
}

// `c = a @ b`, or with `adds`, `c += a @ b`. A block has one tile of `c`, and a thread `OWN × OWN` of its elements.
template <class T>
__global__ void __launch_bounds__(SIDE * SIDE)
    matmul(T* c, i64 pitch, i64 step, Matrices a, Matrices b, i64 m, i64 k, i64 n, int adds) {
    __shared__ u64 left[TILE][TILE + 1], right[TILE][TILE + 1];
    u32 across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE;
    i64 first_column = i64(blockIdx.x % across) * TILE, first_row = i64(blockIdx.x / across % down) * TILE;
    i64 batch = blockIdx.x / across / down;
    a.start += batch * a.batch + first_row * a.row, b.start += batch * b.batch + first_column * b.column;
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    u64 sums[OWN][OWN] = {};
    for (i64 done = 0; done < k; done += TILE) {
        load_tile(left, a.start + done * a.column, a, m - first_row, k - done);
        load_tile(right, b.start + done * b.row, b, k - done, n - first_column);
        __syncthreads();
        for (int at = 0; at < TILE; at++)
#pragma unroll
            for (int i = 0; i < OWN * OWN; i++)
                sums[i / OWN][i % OWN] += left[y + i / OWN * SIDE][at] * right[at][x + i % OWN * SIDE];
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < OWN * OWN; i++) {
        i64 row = first_row + y + i / OWN * SIDE, column = first_column + x + i % OWN * SIDE;
        T* target = c + batch * step + row * pitch + column;
        if (row < m && column < n) *target = T(sums[i / OWN][i % OWN] + (adds ? u64(*target) : 0));
    }
}
