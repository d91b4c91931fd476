// From a thread's number to its places in strided arrays. `src/walk.rs` makes these structures.
#pragma once
#include "divisor.cuh"

template <int K> struct Axis {
    Divisor size;
    i64 strides[K];

    // Adds the offsets of this axis's coordinate, and returns what is left for the outer axes.
    DEVICE u64 take(u64 index, i64 (&offsets)[K]) const {
        u64 outer = size.quotient(index);
        i64 coordinate = index - outer * size.size;
#pragma unroll
        for (int k = 0; k < K; k++) offsets[k] += coordinate * strides[k];
        return outer;
    }
};

// The axes of K arrays, innermost first. The outermost needs no division, and so stands apart.
template <int K> struct Walk {
    static constexpr int INLINE_AXES = 4;
    Axis<K> axes[INLINE_AXES];
    const Axis<K>* more_axes;
    int inline_count, more_count;
    i64 outermost[K];

    DEVICE void advance(u64 index, i64 (&offsets)[K]) const {
#pragma unroll 1
        for (int d = 0; d < inline_count; d++) index = axes[d].take(index, offsets);
#pragma unroll 1
        for (int d = 0; d < more_count; d++) index = more_axes[d].take(index, offsets);
#pragma unroll
        for (int k = 0; k < K; k++) offsets[k] += (i64)index * outermost[k];
    }
};

// One thread's elements: `count` of them in each array, from `offsets` on, and the rows' `steps` apart.
template <int K> struct Run {
    i64 offsets[K];
    int count;
    // Whether the run is full, and aligned in every array where its step is 1.
    bool whole;
};

// Arrays as rows, each cut into runs of N elements. Where vectors can be used, a run's elements are neighbours.
// Otherwise they are spread over the row, so that neighbouring threads still touch neighbouring elements.
template <int K> struct Rows {
    i64 total;
    Divisor runs;
    // A row's runs have `long_count` elements, and from `first_short` on `short_count`.
    u64 first_short;
    int long_count, short_count, aligned;
    i64 run_strides[K], steps[K];
    Walk<K> outer;

    template <int N> DEVICE Run<K> locate(u64 index) const {
        Run<K> run = {};
        if (index >= runs.size) {
            u64 row = runs.quotient(index);
            index -= row * runs.size;
            outer.advance(row, run.offsets);
        }
#pragma unroll
        for (int k = 0; k < K; k++) run.offsets[k] += (i64)index * run_strides[k];
        run.count = index < first_short ? long_count : short_count;
        run.whole = aligned && run.count == N;
        return run;
    }
};

// How many elements fill the widest load.
template <class T> constexpr int VECTOR = 16 / sizeof(T);

template <int BYTES> struct WordOf {
    using Type = u32;
};
template <> struct WordOf<2> {
    using Type = u16;
};
template <> struct WordOf<1> {
    using Type = u8;
};

// N elements, kept as words until they are used. Unpacking them where they are loaded would wait for that load
// before the next array's began.
template <class T, int N> union alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Bundle {
    using Word = typename WordOf<sizeof(T) * N>::Type;
    Word words[sizeof(T) * N / sizeof(Word)];
    T items[N];
};

// Places past `count` repeat the last element.
template <int N, class T> DEVICE Bundle<T, N> load_run(const T* from, i64 step, int count, bool whole) {
    if (whole && step == 1) return *reinterpret_cast<const Bundle<T, N>*>(from);
    Bundle<T, N> bundle;
#pragma unroll
    for (int j = 0; j < N; j++) bundle.items[j] = from[min(j, count - 1) * step];
    return bundle;
}

template <int N, class T> DEVICE void store_run(T* to, i64 step, int count, bool whole, const Bundle<T, N>& bundle) {
    if (whole && step == 1) {
        *reinterpret_cast<Bundle<T, N>*>(to) = bundle;
        return;
    }
#pragma unroll
    for (int j = 0; j < N; j++)
        if (j < count) to[j * step] = bundle.items[j];
}

template <int N, int K, class T>
DEVICE Bundle<T, N> load_run(const T* array, const Rows<K>& rows, const Run<K>& run, int k) {
    return load_run<N>(array + run.offsets[k], rows.steps[k], run.count, run.whole);
}

template <int N, int K, class T>
DEVICE void store_run(T* array, const Rows<K>& rows, const Run<K>& run, int k, const Bundle<T, N>& bundle) {
    store_run(array + run.offsets[k], rows.steps[k], run.count, run.whole, bundle);
}

// Whether a run of N contiguous elements at `address` can be moved as vectors.
template <int N, class T> DEVICE bool is_aligned(const T* address) { return (u64)address % alignof(Bundle<T, N>) == 0; }
