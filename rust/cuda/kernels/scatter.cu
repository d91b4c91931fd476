// Writing at indices, without atomics: one thread makes all the writes to a place, in the order of their positions.
#include "numbers.cuh"
#include "walk.cuh"

enum Merge : int { Replace, Sum, Product, Max, Min };

// The rows cover the source. Their offsets leave out the indexed dimension, whose coordinate is in `RANK`.
enum Array { Y, SOURCE, INDEX, ORDER, RANK, PARTIAL, ARRAYS };

struct Line {
    // Of `y` and of the source, along the indexed dimension.
    i64 size, length, dim;
    i64 y_step, source_step, index_step, partial_step;
    // Where one index fills this many ranks, from a multiple of it on, an earlier launch has merged their values.
    Divisor chunk;
};

template <class W, class T, int N> DEVICE void take(W (&totals)[N], Merge how, const Bundle<T, N>& values) {
#pragma unroll
    for (int j = 0; j < N; j++) {
        W a = totals[j], b = work(values.items[j]);
        totals[j] = how == Sum       ? add(a, b)
                    : how == Product ? multiply(a, b)
                    : how == Max     ? maximum(a, b)
                                     : minimum(a, b);
    }
}

// `order` lists each line's positions, sorted by index. Short lines have none, and are searched instead.
// With `merges_chunks`, the coordinate in `RANK` counts chunks, and only `partial` is written.
template <class T>
__global__ void scatter(T* y, const T* source, const i64* index, const i64* order, Work<T>* partial, Faults* faults,
                        Merge how, int merges_chunks, Line line, Rows<ARRAYS> rows) {
    using W = Work<T>;
    // A gradient's long sums are read in batches, whose waits for memory overlap.
    constexpr int N = 4, BATCH = 4;
    if (thread_index() >= rows.total) return;
    Run<ARRAYS> run = rows.template locate<N>(thread_index());
    i64 chunk = line.chunk.size, rank = run.offsets[RANK] * (merges_chunks ? chunk : 1);
    auto position = [&](i64 at) { return order ? order[run.offsets[ORDER] + at] : at; };
    auto chosen = [&](i64 at) { return index[run.offsets[INDEX] + position(at) * line.index_step]; };
    auto read = [&](i64 at) {
        const T* from = source + run.offsets[SOURCE] + at * line.source_step;
        return load_run<N>(from, rows.steps[SOURCE], run.count, run.whole && is_aligned<N>(from));
    };

    i64 place = chosen(rank), end = line.length;
    if ((u64)place >= (u64)line.size) return report(faults, BAD_INDEX, place, line.size, line.dim);
    if (merges_chunks) {
        end = rank + chunk;
        if (chosen(end - 1) != place) return;
    } else {
        // The work falls to the last of the writes to a place if it replaces the others, and otherwise to the first.
        i64 direction = how == Replace ? 1 : -1;
        for (i64 other = rank + direction; other >= 0 && other < line.length; other += direction) {
            if (chosen(other) == place) return;
            if (order) break;
        }
    }
    T* target = y + run.offsets[Y] + place * line.y_step;
    bool whole = run.whole && is_aligned<N>(target);
    if (how == Replace) return store_run(target, rows.steps[Y], run.count, whole, read(position(rank)));

    if (order && !merges_chunks) {
        i64 known = rank, leap = 1;
        for (; known + leap < end && chosen(known + leap) == place; leap *= 2) known += leap;
        for (leap /= 2; leap > 0; leap /= 2)
            if (known + leap < end && chosen(known + leap) == place) known += leap;
        end = known + 1;
    }

    W totals[N];
    Bundle<T, N> values = merges_chunks ? read(position(rank++)) : load_run<N>(target, rows.steps[Y], run.count, whole);
#pragma unroll
    for (int j = 0; j < N; j++) totals[j] = work(values.items[j]);
    auto chunk_total = [&](i64 number) { return partial + run.offsets[PARTIAL] + number * line.partial_step; };

    // The whole chunks within the writes to this place.
    i64 first_chunk = line.chunk.quotient(rank + chunk - 1),
        end_chunk = partial && !merges_chunks ? line.chunk.quotient(end) : 0;
#pragma unroll 1
    while (rank < end) {
        bool has_chunks = first_chunk < end_chunk;
        if (has_chunks && rank == first_chunk * chunk) {
            take(totals, how, load_run<N>(chunk_total(first_chunk++), rows.steps[PARTIAL], run.count, false));
            rank += chunk;
        } else if (is_float<T> && how == Sum && order && rank + BATCH <= (has_chunks ? first_chunk * chunk : end)) {
            Bundle<T, N> batch[BATCH];
            i64 positions[BATCH];
#pragma unroll
            for (int b = 0; b < BATCH; b++) positions[b] = order[run.offsets[ORDER] + rank++];
#pragma unroll
            for (int b = 0; b < BATCH; b++) batch[b] = read(positions[b]);
#pragma unroll
            for (int b = 0; b < BATCH; b++) take(totals, Sum, batch[b]);
        } else {
            if (order || chosen(rank) == place) take(totals, how, read(position(rank)));
            rank++;
        }
    }

    if (merges_chunks) {
#pragma unroll
        for (int j = 0; j < N; j++)
            if (j < run.count) chunk_total(run.offsets[RANK])[j * rows.steps[PARTIAL]] = totals[j];
        return;
    }
#pragma unroll
    for (int j = 0; j < N; j++) values.items[j] = convert<T>(totals[j]);
    store_run(target, rows.steps[Y], run.count, whole, values);
}
