// Teams of threads that each reduce one row or one column. Who adds what depends on the shape alone, never on an
// address, so that results repeat.
#pragma once
#include "common.cuh"

// What products of `T` are added in. Integers are unsigned there, so that they wrap.
template <class T> struct SumOf { using Type = Wide<T>; };
template <> struct SumOf<i64> { using Type = u64; };
template <class T> using Sum = typename SumOf<T>::Type;

template <class T> DEVICE Sum<T> term(T value) { return Sum<T>(widen(value)); }
template <class T> DEVICE T rounded(Sum<T> sum) { return narrow<T>(Wide<T>(sum)); }

struct Plus {
    template <class W> DEVICE W operator()(W a, W b) const { return a + b; }
};

// Loses NaN, which reaches a softmax's sum by itself.
struct Larger {
    DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
    DEVICE double operator()(double a, double b) const { return fmax(a, b); }
};

// Elements in 16 bytes.
template <class T> constexpr int PACK = 16 / sizeof(T);

// `size` neighbouring threads, a power of two. A team is part of a warp, or else its whole block.
struct Team {
    int size, lane;
    i64 index;

    DEVICE explicit Team(int threads) : size(threads), lane(threadIdx.x & (threads - 1)) {
        index = thread_index() >> (__ffs(threads) - 1);
    }

    // Gives every member the result. All threads of the block must call it.
    template <class W, class Op> DEVICE W reduce(W value, Op op) const {
        for (int step = min(size, 32) / 2; step > 0; step /= 2) value = op(value, shuffle_xor(value, step));
        if (size <= 32) return value;
        __shared__ W of_warp[32];
        if (lane % 32 == 0) of_warp[lane / 32] = value;
        __syncthreads();
        value = of_warp[0];
        for (int warp = 1; warp < size / 32; warp++) value = op(value, of_warp[warp]);
        __syncthreads();
        return value;
    }
};

// Reduces across `threadIdx.y`, in blocks of at most 512 threads. All threads of the block must call it.
template <class W, class Op> DEVICE W reduce_column(W value, Op op) {
    if (blockDim.y == 1) return value;
    __shared__ W of_thread[512];
    of_thread[threadIdx.y * blockDim.x + threadIdx.x] = value;
    __syncthreads();
    value = of_thread[threadIdx.x];
    for (u32 y = 1; y < blockDim.y; y++) value = op(value, of_thread[y * blockDim.x + threadIdx.x]);
    __syncthreads();
    return value;
}

template <class T, int N> DEVICE bool is_whole_pack(const T* start, i64 count) {
    return count >= N && (u64)start % alignof(Pack<T, N>) == 0;
}

// The first `count` elements, or `N` if there are more. The others are zero.
template <int N, class T> DEVICE Pack<T, N> load_some(const T* start, i64 count) {
    if (is_whole_pack<T, N>(start, count)) return *(const Pack<T, N>*)start;
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++) pack[i] = i < count ? start[i] : T{};
    return pack;
}

template <class T, int N> DEVICE void store_some(T* start, i64 count, const Pack<T, N>& pack) {
    if (is_whole_pack<T, N>(start, count)) {
        *(Pack<T, N>*)start = pack;
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i < count) start[i] = pack[i];
}

// The packs of a row that each thread keeps in registers. Longer rows are read again for each pass.
template <int N> constexpr int HELD = N > 4 ? 2 : 4;

// Calls `visit(slot, at)` for this thread's packs of a row of `n`. `slot` is known when compiling.
template <int N, class F> DEVICE void for_packs(const Team& team, i64 n, F visit) {
#pragma unroll
    for (int slot = 0; slot < HELD<N>; slot++) {
        int at = (slot * team.size + team.lane) * N;
        if (at < n) visit(slot, (i64)at);
    }
    for (i64 at = (HELD<N> * team.size + team.lane) * N; at < n; at += team.size * N) visit(HELD<N>, at);
}

// A thread's share of a row.
template <class T> struct Row {
    static constexpr int N = PACK<T>;
    const T* start;
    i64 n;
    Pack<T, N> held[HELD<N>];

    DEVICE Row(const Team& team, const T* first, i64 length) : start(first), n(length) {
#pragma unroll
        for (int slot = 0; slot < HELD<N>; slot++) {
            int at = (slot * team.size + team.lane) * N;
            if (at < n) held[slot] = load_some<N>(start + at, n - at);
        }
    }

    DEVICE Pack<T, N> get(int slot, i64 at) const {
        return slot < HELD<N> ? held[slot] : load_some<N>(start + at, n - at);
    }
};

// The denominator of a softmax in one pass: `sum` is that of `exp(x - top)`, and shrinks whenever `top` rises.
template <class W> struct Denominator {
    W top = -infinity<W>(), sum = 0;

    DEVICE W shift() const { return top == -infinity<W>() ? W(0) : top; }

    DEVICE void raise(W candidate) {
        if (candidate > top) sum *= exp(top - candidate), top = candidate;
    }

    template <int N> DEVICE void add(const W (&values)[N]) {
        W largest = values[0], part = 0;
#pragma unroll
        for (int i = 1; i < N; i++) largest = Larger()(largest, values[i]);
        raise(largest);
#pragma unroll
        for (int i = 0; i < N; i++) part += exp(values[i] - shift());
        sum += part;
    }

    DEVICE void merge(const Team& team) {
        raise(team.reduce(top, Larger()));
        sum = team.reduce(sum, Plus());
    }
};
