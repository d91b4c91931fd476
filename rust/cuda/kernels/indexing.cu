// Reading at indices, and finding them. An index out of range is reported, and its access is skipped.
#include "numbers.cuh"
#include "walk.cuh"

// The indexed dimension.
struct Table {
    i64 size, stride, dim;
};

template <class Index>
__global__ void wrap_index(Index* y, const Index* index, i64 n, i64 size, i64 dim, Faults* faults) {
    i64 i = thread_index();
    if (i >= n) return;
    Index given = index[i], wrapped = given < 0 ? given + size : given;
    bool strays = (u64)wrapped >= (u64)size;
    if (strays) report(faults, BAD_INDEX, given, size, dim);
    // Indices are multiplied by strides and summed, and a stray one must not wrap around to another element's offset.
    // The multiples of the golden ratio stay furthest from 0.
    y[i] = strays ? (i64)0x9e3779b97f4a7c15ull : wrapped;
}

// The arrays are `y`, `index`, and `x` without its indexed dimension.
template <class T>
__global__ void gather(T* y, const i64* index, const T* x, Faults* faults, Table table, Rows<3> rows) {
    constexpr int N = sizeof(T) == 1 ? 8 : VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<3> run = rows.template locate<N>(thread_index());
    index += run.offsets[1];
    x += run.offsets[2];
    Bundle<T, N> values = {};
    bool strays = false;
    i64 stray = 0;
    if (rows.steps[1] == 0) {
        stray = *index;
        strays = (u64)stray >= (u64)table.size;
        const T* row = x + stray * table.stride;
        if (!strays) values = load_run<N>(row, rows.steps[2], run.count, run.whole && is_aligned<N>(row));
    } else {
        Bundle<i64, N> chosen = load_run<N>(index, rows.steps[1], run.count, run.whole);
#pragma unroll
        for (int j = 0; j < N; j++) {
            if ((u64)chosen.items[j] >= (u64)table.size) strays = true, stray = chosen.items[j];
            else if (j < run.count) values.items[j] = x[j * rows.steps[2] + chosen.items[j] * table.stride];
        }
    }
    if (strays) report(faults, BAD_INDEX, stray, table.size, table.dim);
    store_run(y, rows, run, 0, values);
}

// A warp takes `rounds` times 32 bytes of `x`. Without `index` it stores how many are true in `ends`. With it, `ends`
// holds the running totals of those counts.
template <class Index>
__global__ void nonzero(Index* index, Index* ends, const u8* x, i64 n, int rounds, i64 count, Faults* faults) {
    i64 warp = thread_index() / 32, first = warp * rounds * 32;
    int lane = threadIdx.x % 32;
    if (first >= n) return;
    u32 own = 0;
#pragma unroll 8
    for (int round = 0; round < rounds; round++) {
        i64 at = first + round * 32 + lane;
        if (at < n) own |= (u32)(x[at] != 0) << round;
    }
    i64 found = index && warp > 0 ? ends[warp - 1] : 0;
    for (int round = 0; round < rounds; round++) {
        u32 votes = __ballot_sync(ALL_LANES, own >> round & 1);
        i64 rank = found + __popc(votes & ((1u << lane) - 1));
        if (index && (own >> round & 1) && rank < count) index[rank] = first + round * 32 + lane;
        found += __popc(votes);
    }
    if (lane != 0) return;
    if (!index) ends[warp] = found;
    else if (first + rounds * 32 >= n && found != count) report(faults, MASK_CHANGED, found, count);
}
