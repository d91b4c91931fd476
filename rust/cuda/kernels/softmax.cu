// Softmax and log-softmax. A team takes each row; when the lines are columns, neighbouring threads take neighbouring
// ones.
#include "teams.cuh"

template <class W> DEVICE W normalise(W x, W top, W scale, bool logarithm) {
    return logarithm ? x - top - scale : exp(x - top) * scale;
}

template <class W> DEVICE W input_gradient(W dy, W y, W sum, bool logarithm) {
    return logarithm ? dy - exp(y) * sum : y * (dy - sum);
}

template <class T>
__global__ void __launch_bounds__(512)
    softmax_rows(T* y, const T* x, i64 rows, i64 length, int threads, int logarithm) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    Team team(threads);
    i64 n = team.index < rows ? length : 0, first = team.index * length;
    Row<T> row(team, x + first, n);
    Denominator<W> total;
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = row.get(slot, at);
        W values[N];
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = i < n - at ? widen(pack[i]) : -infinity<W>();
        total.add(values);
    });
    total.merge(team);
    W scale = logarithm ? log(total.sum) : 1 / total.sum;
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = row.get(slot, at);
#pragma unroll
        for (int i = 0; i < N; i++) pack[i] = narrow<T>(normalise(widen(pack[i]), total.top, scale, logarithm));
        store_some(y + first + at, n - at, pack);
    });
}

template <class T>
__global__ void __launch_bounds__(512)
    softmax_rows_backward(T* dx, const T* dy, const T* y, i64 rows, i64 length, int threads, int logarithm) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    Team team(threads);
    i64 n = team.index < rows ? length : 0, first = team.index * length;
    Row<T> gradients(team, dy + first, n), results(team, y + first, n);
    W sum = 0;
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> gradient = gradients.get(slot, at), result = logarithm ? gradient : results.get(slot, at);
        W part = 0;
#pragma unroll
        for (int i = 0; i < N; i++) part += widen(gradient[i]) * (logarithm ? W(1) : widen(result[i]));
        sum += part;
    });
    sum = team.reduce(sum, Plus());
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = gradients.get(slot, at), result = results.get(slot, at);
#pragma unroll
        for (int i = 0; i < N; i++)
            pack[i] = narrow<T>(input_gradient(widen(pack[i]), widen(result[i]), sum, logarithm));
        store_some(dx + first + at, n - at, pack);
    });
}

// This thread's places in one of the `columns` lines of `[outer, n, inner]`.
struct Column {
    i64 first, end, step;

    DEVICE Column(i64 columns, i64 n, i64 inner) : step(blockDim.y * inner) {
        i64 column = thread_index(), start = column + column / inner * (n - 1) * inner;
        first = start + threadIdx.y * inner;
        end = column < columns ? start + n * inner : 0;
    }
};

template <class T>
__global__ void __launch_bounds__(512) softmax_columns(T* y, const T* x, i64 columns, i64 n, i64 inner, int logarithm) {
    using W = Wide<T>;
    Column column(columns, n, inner);
    Denominator<W> total;
    for (i64 at = column.first; at < column.end; at += 4 * column.step) {
        W values[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            values[i] = at + i * column.step < column.end ? widen(x[at + i * column.step]) : -infinity<W>();
        total.add(values);
    }
    total.raise(reduce_column(total.top, Larger()));
    W sum = reduce_column(total.sum, Plus()), scale = logarithm ? log(sum) : 1 / sum;
    for (i64 at = column.first; at < column.end; at += column.step)
        y[at] = narrow<T>(normalise(widen(x[at]), total.top, scale, logarithm));
}

template <class T>
__global__ void __launch_bounds__(512)
    softmax_columns_backward(T* dx, const T* dy, const T* y, i64 columns, i64 n, i64 inner, int logarithm) {
    using W = Wide<T>;
    Column column(columns, n, inner);
    W sum = 0;
    for (i64 at = column.first; at < column.end; at += column.step)
        sum += widen(dy[at]) * (logarithm ? W(1) : widen(y[at]));
    sum = reduce_column(sum, Plus());
    for (i64 at = column.first; at < column.end; at += column.step)
        dx[at] = narrow<T>(input_gradient(widen(dy[at]), widen(y[at]), sum, logarithm));
}
