// Layer norm and RMS norm, with a team for each row. Parameters and statistics have the wide type.
#include "teams.cuh"

// A pack's parameters, or `absent` for each if there are none.
template <int N, class W> DEVICE Pack<W, N> parameters(const W* all, i64 at, i64 n, W absent) {
    Pack<W, N> pack;
#pragma unroll
    for (int first = 0; first < N; first += PACK<W>) {
        Pack<W, PACK<W>> part;
        if (all) part = load_some<PACK<W>>(all + at + first, n - at - first);
#pragma unroll
        for (int i = 0; i < PACK<W>; i++) pack[first + i] = all ? part[i] : absent;
    }
    return pack;
}

template <class T>
__global__ void __launch_bounds__(512)
    row_norm(T* y, Wide<T>* means, Wide<T>* scales, const T* x, const Wide<T>* weight, const Wide<T>* bias, i64 rows,
             i64 length, double eps, int threads, int centered) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    Team team(threads);
    i64 n = team.index < rows ? length : 0, first = team.index * length;
    Row<T> row(team, x + first, n);
    W mean = 0, drift = 0, squares = 0;
    if (centered) {
        for_packs<N>(team, n, [&](int slot, i64 at) {
            Pack<T, N> pack = row.get(slot, at);
            W part = 0;
#pragma unroll
            for (int i = 0; i < N; i++) part += widen(pack[i]);
            mean += part;
        });
        mean = team.reduce(mean, Plus()) / W(length);
    }
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = row.get(slot, at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            W deviation = i < n - at ? widen(pack[i]) - mean : W(0);
            drift += deviation, squares += deviation * deviation;
        }
    });
    // The deviations' own mean is what rounding took from the first one.
    if (centered) drift = team.reduce(drift, Plus()) / W(length);
    else drift = 0;
    W variance = team.reduce(squares, Plus()) / W(length) - drift * drift;
    W scale = 1 / sqrt((variance < 0 ? W(0) : variance) + W(eps));
    if (isfinite(mean)) mean += drift;
    if (team.lane == 0 && n > 0) means[team.index] = mean, scales[team.index] = scale;
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = row.get(slot, at);
        Pack<W, N> gain = parameters<N>(weight, at, n, W(1)), offset = parameters<N>(bias, at, n, W(0));
#pragma unroll
        for (int i = 0; i < N; i++) pack[i] = narrow<T>((widen(pack[i]) - mean) * scale * gain[i] + offset[i]);
        store_some(y + first + at, n - at, pack);
    });
}

template <class T>
__global__ void __launch_bounds__(512)
    row_norm_backward(T* dx, const T* dy, const T* x, const Wide<T>* means, const Wide<T>* scales,
                      const Wide<T>* weight, i64 rows, i64 length, int threads, int centered) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    Team team(threads);
    i64 n = team.index < rows ? length : 0, first = team.index * length;
    Row<T> gradients(team, dy + first, n), inputs(team, x + first, n);
    W mean = n > 0 ? means[team.index] : W(0), scale = n > 0 ? scales[team.index] : W(0), sum = 0, dot = 0;
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> gradient = gradients.get(slot, at), input = inputs.get(slot, at);
        Pack<W, N> gain = parameters<N>(weight, at, n, W(1));
#pragma unroll
        for (int i = 0; i < N; i++) {
            W inner = widen(gradient[i]) * gain[i];
            if (i < n - at) sum += inner, dot += inner * ((widen(input[i]) - mean) * scale);
        }
    });
    W drift = centered ? team.reduce(sum, Plus()) / W(length) : W(0), slope = team.reduce(dot, Plus()) / W(length);
    for_packs<N>(team, n, [&](int slot, i64 at) {
        Pack<T, N> pack = gradients.get(slot, at), input = inputs.get(slot, at);
        Pack<W, N> gain = parameters<N>(weight, at, n, W(1));
#pragma unroll
        for (int i = 0; i < N; i++) {
            W normal = (widen(input[i]) - mean) * scale;
            pack[i] = narrow<T>((widen(pack[i]) * gain[i] - drift - normal * slope) * scale);
        }
        store_some(dx + first + at, n - at, pack);
    });
}

// The parameters' gradients, from each `band` of rows: `dweight` and `dbias` have a row for each `blockIdx.y`.
template <class T>
__global__ void __launch_bounds__(512)
    row_norm_parameter_sums(Wide<T>* dweight, Wide<T>* dbias, const T* dy, const T* x, const Wide<T>* means,
                            const Wide<T>* scales, i64 rows, i64 n, i64 band) {
    using W = Wide<T>;
    i64 column = thread_index(), start = blockIdx.y * band;
    i64 end = column < n ? min(rows, start + band) : 0;
    W dot = 0, sum = 0;
#pragma unroll 4
    for (i64 row = start + threadIdx.y; row < end; row += blockDim.y) {
        W gradient = widen(dy[row * n + column]);
        dot += gradient * ((widen(x[row * n + column]) - means[row]) * scales[row]);
        sum += gradient;
    }
    dot = reduce_column(dot, Plus()), sum = reduce_column(sum, Plus());
    if (column >= n || threadIdx.y > 0) return;
    if (dweight) dweight[blockIdx.y * n + column] = dot;
    if (dbias) dbias[blockIdx.y * n + column] = sum;
}
