// What lies between attention's GEMMs: the masks, the softmax and dropout in one pass, and their gradient.
//
// A block of scores is `[heads, queries, keys]`, in rows of `pitch`, a multiple of 8. A team takes each row.
#include "mask_spec.cuh"
#include "teams.cuh"

struct Block {
    const u8* mask;
    i64 mask_strides[4];
    i64 heads_per_sample, all_queries, all_keys;
    i64 first_head, first_query, rows, queries, keys, pitch;
    u64 seed;
    double factor;
    u32 threshold;
    int has_dropout, mask_is_bool, causal;
};

// One row of a block.
template <class W> struct Query {
    const Block& block;
    i64 n;        // keys in the row, or 0 for a team past the end
    i64 visible;  // those that causality leaves
    i64 number;   // among the queries of all heads
    i64 start, mask_start;

    DEVICE Query(const Block& b, const Team& team) : block(b), start(team.index * b.pitch) {
        i64 head = b.first_head + team.index / b.queries, query = b.first_query + team.index % b.queries;
        n = team.index < b.rows ? b.keys : 0;
        visible = b.causal ? min(n, query + 1) : n;
        number = head * b.all_queries + query;
        mask_start = !b.mask ? 0
                             : head / b.heads_per_sample * b.mask_strides[0] +
                                   head % b.heads_per_sample * b.mask_strides[1] + query * b.mask_strides[2];
    }

    DEVICE W masked(W score, i64 key) const {
        if (key >= visible) return -infinity<W>();
        if (!block.mask) return score;
        i64 at = mask_start + key * block.mask_strides[3];
        return score + (block.mask_is_bool ? (block.mask[at] ? W(0) : -infinity<W>()) : ((const W*)block.mask)[at]);
    }

    DEVICE W dropout(i64 key) const {
        if (!block.has_dropout) return 1;
        return keeps(block.seed, block.threshold, number * block.all_keys + key) ? W(block.factor) : W(0);
    }
};

// Turns scores into weights, which may take their place.
template <class T>
__global__ void __launch_bounds__(512, sizeof(T) == 8 ? 1 : 2)
    attention_weights(T* weights, Wide<T>* statistics, const Wide<T>* scores, Block block, int threads) {
    using W = Wide<T>;
    constexpr int N = PACK<W>;
    Team team(threads);
    Query<W> query(block, team);
    Row<W> row(team, scores + query.start, (query.visible + N - 1) / N * N);
    auto masked = [&](Pack<W, N> pack, i64 at) {
#pragma unroll
        for (int i = 0; i < N; i++) pack[i] = query.masked(pack[i], at + i);
        return pack;
    };
    Denominator<W> total;
    for_packs<N>(team, query.visible, [&](int slot, i64 at) {
        Pack<W, N> pack = masked(row.get(slot, at), at);
        if (slot < HELD<N>) row.held[slot] = pack;
        W values[N];
#pragma unroll
        for (int i = 0; i < N; i++) values[i] = pack[i];
        total.add(values);
    });
    total.merge(team);
    // With no key taking part the factor is 0, which makes every weight 0 in the backward pass.
    W scale = total.sum == 0 ? W(0) : 1 / total.sum;
    if (team.lane == 0 && query.n > 0)
        statistics[2 * query.number] = total.shift(), statistics[2 * query.number + 1] = scale;
    for_packs<N>(team, query.n, [&](int slot, i64 at) {
        Pack<T, N> result = {};
        if (at < query.visible) {
            Pack<W, N> pack = slot < HELD<N> ? row.held[slot] : masked(row.get(slot, at), at);
#pragma unroll
            for (int i = 0; i < N; i++)
                result[i] = narrow<T>(exp(pack[i] - total.shift()) * scale * query.dropout(at + i));
        }
        *(Pack<T, N>*)(weights + query.start + at) = result;
    });
}

// `[samples, heads, queries, features]`, with any strides.
template <class T> struct Heads {
    const T* start;
    i64 strides[4];

    DEVICE const T* row(const Block& block, const Team& team) const {
        i64 head = block.first_head + team.index / block.queries, query = block.first_query + team.index % block.queries;
        return start + head / block.heads_per_sample * strides[0] + head % block.heads_per_sample * strides[1] +
               query * strides[2];
    }
};

// From the scores and the gradients of the weights, makes the weights and the gradients of the scores, which may take
// their places.
template <class T>
__global__ void __launch_bounds__(512)
    attention_weights_backward(T* weights, T* dscores, const Wide<T>* scores, const Wide<T>* dweights,
                               const Wide<T>* statistics, Heads<T> y, Heads<T> dy, i64 features, Block block,
                               int threads) {
    using W = Wide<T>;
    constexpr int N = PACK<W>;
    Team team(threads);
    Query<W> query(block, team);
    const T *y_row = y.row(block, team), *dy_row = dy.row(block, team);
    W mean = 0;
    for (i64 at = team.lane; at < features && query.n > 0; at += team.size)
        mean += widen(dy_row[at * dy.strides[3]]) * widen(y_row[at * y.strides[3]]);
    mean = team.reduce(mean, Plus());
    W shift = 0, scale = 0;
    if (query.n > 0) shift = statistics[2 * query.number], scale = statistics[2 * query.number + 1];
    for (i64 at = team.lane * N; at < query.n; at += team.size * N) {
        Pack<T, N> weight = {}, dscore = {};
        if (at < query.visible) {
            Pack<W, N> score = *(const Pack<W, N>*)(scores + query.start + at);
            Pack<W, N> dweight = *(const Pack<W, N>*)(dweights + query.start + at);
#pragma unroll
            for (int i = 0; i < N; i++) {
                if (at + i >= query.visible) break;
                W chance = exp(query.masked(score[i], at + i) - shift) * scale, factor = query.dropout(at + i);
                weight[i] = narrow<T>(chance * factor), dscore[i] = narrow<T>(chance * (dweight[i] * factor - mean));
            }
        }
        *(Pack<T, N>*)(weights + query.start + at) = weight;
        *(Pack<T, N>*)(dscores + query.start + at) = dscore;
    }
}
