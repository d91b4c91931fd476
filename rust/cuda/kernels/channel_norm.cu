// Batch norm over `[n, c, l]`. Parameters and statistics have the wide type.
//
// Each channel has two sums, `Σ a` and `Σ a * (x - shift)`. For the statistics `a` is `x - shift`, and the shift is the
// channel's first value. For the gradient `a` is `dy`, and the shift is the mean. A thread adds a short run in the wide
// type, and all that follows is float64.
#include "size.cuh"
#include "teams.cuh"

struct Sums {
    double plain, product;
};

template <class W> DEVICE W finite_or_zero(W value) { return isfinite(value) ? value : W(0); }

// One thread's run. For the statistics it is centred on a value of its own, which keeps the squares small even if the
// channel's first value is an outlier.
template <class W> struct Run {
    W shift, plain = 0, product = 0;
    int count = 0;

    DEVICE void add(W x, W dy, bool has_gradient) {
        if (!has_gradient && count == 0) shift = finite_or_zero(x);
        W deviation = x - shift, factor = has_gradient ? dy : deviation;
        plain += factor, product += factor * deviation, count++;
    }

    DEVICE Sums around(W centre) const {
        double gap = double(shift) - double(centre);
        if (gap == 0) return {double(plain), double(product)};
        return {double(plain) + gap * count, double(product) + gap * (2 * double(plain) + gap * count)};
    }
};

template <class T> DEVICE Wide<T> centre_of(const T* x, const Wide<T>* mean, i64 channel, i64 l) {
    return mean ? mean[channel] : finite_or_zero(widen(x[channel * l]));
}

// Where the statistics go. The running ones may be null.
template <class W> struct Statistics {
    W *mean, *variance, *running_mean, *running_variance;
    double momentum;

    // From a channel's sums over all its `values`.
    DEVICE void write(i64 channel, W centre, Sums sums, double values) const {
        double offset = sums.plain / values, spread = sums.product / values - offset * offset;
        W own_mean = W(centre + offset), own_variance = W(spread < 0 ? 0 : spread);
        mean[channel] = own_mean, variance[channel] = own_variance;
        if (!running_mean) return;
        W keep = W(1 - momentum), take = W(values / (values - 1) * momentum);
        running_mean[channel] = own_mean * W(momentum) + running_mean[channel] * keep;
        running_variance[channel] = own_variance * take + running_variance[channel] * keep;
    }
};

// For long `l`. A team takes a `band` of one channel's packs, and each sample has `packs` of them. `parts` is
// `[c, gridDim.y]`. `dy` and `mean` go together. With one band, the `statistics` may take the place of the parts.
template <class T>
__global__ void __launch_bounds__(256)
    channel_sums(Sums* parts, Statistics<Wide<T>> statistics, const T* x, const T* dy, const Wide<T>* mean, i64 n, i64 c,
                 i64 l, Size packs, i64 band, int threads) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    Team team(threads);
    i64 channel = min(team.index, c - 1), end = min(n * packs.value, (blockIdx.y + 1) * band);
    W centre = centre_of(x, mean, channel, l);
    Run<W> run{centre};
    for (i64 index = blockIdx.y * band + team.lane; index < end; index += team.size) {
        i64 sample = packs.wide_quotient(index), at = (index - sample * packs.value) * N;
        i64 offset = (sample * c + channel) * l + at;
        Pack<T, N> input = load_some<N>(x + offset, l - at), gradient = dy ? load_some<N>(dy + offset, l - at) : input;
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < l - at) run.add(widen(input[i]), widen(gradient[i]), dy);
    }
    Sums own = run.around(centre), sums{team.reduce(own.plain, Plus()), team.reduce(own.product, Plus())};
    if (team.index >= c || team.lane > 0) return;
    if (statistics.mean) statistics.write(channel, centre, sums, double(n * l));
    else parts[channel * gridDim.y + blockIdx.y] = sums;
}

// For short `l`. Neighbouring threads take neighbouring columns of `[n, c * l]`, over a `band` of samples. `parts` is
// `[c, l, gridDim.y]`.
template <class T>
__global__ void __launch_bounds__(512)
    channel_column_sums(Sums* parts, const T* x, const T* dy, const Wide<T>* mean, i64 n, i64 c, i64 l, i64 band) {
    using W = Wide<T>;
    i64 own_column = thread_index(), column = min(own_column, c * l - 1);
    i64 end = min(n, (blockIdx.y + 1) * band);
    W centre = centre_of(x, mean, column / l, l);
    Run<W> run{centre};
#pragma unroll 4
    for (i64 sample = blockIdx.y * band + threadIdx.y; sample < end; sample += blockDim.y)
        run.add(widen(x[sample * c * l + column]), dy ? widen(dy[sample * c * l + column]) : W(0), dy);
    Sums own = run.around(centre), sums{reduce_column(own.plain, Plus()), reduce_column(own.product, Plus())};
    if (own_column == column && threadIdx.y == 0) parts[column * gridDim.y + blockIdx.y] = sums;
}

DEVICE Sums total(const Team& team, const Sums* parts, i64 channel, i64 count) {
    Sums own{0, 0};
    for (i64 part = team.lane; part < count; part += team.size)
        own.plain += parts[channel * count + part].plain, own.product += parts[channel * count + part].product;
    return {team.reduce(own.plain, Plus()), team.reduce(own.product, Plus())};
}

template <class T>
__global__ void __launch_bounds__(256) channel_stats(Statistics<Wide<T>> statistics, const Sums* parts, const T* x,
                                                     i64 count, i64 n, i64 c, i64 l, int threads) {
    Team team(threads);
    Sums sums = total(team, parts, min(team.index, c - 1), count);
    if (team.index >= c || team.lane > 0) return;
    statistics.write(team.index, centre_of<T>(x, nullptr, team.index, l), sums, double(n * l));
}

// `out = (x - shift) * slope + dy * gain + offset`.
template <class W> struct __align__(16) Line {
    W shift, slope, gain, offset;
};

// The parameters' gradients, and each channel's line for `dx`. Each run of `sharing` channels has statistics of its
// own, and 0 means that they were fixed.
template <class W>
__global__ void __launch_bounds__(256)
    channel_gradients(Line<W>* lines, W* dweight, W* dbias, const Sums* parts, const W* mean, const W* variance,
                      const W* weight, i64 count, i64 c, double values, double eps, i64 sharing, int threads) {
    Team team(threads);
    i64 channel = team.index;
    Sums sums = total(team, parts, min(channel, c - 1), count);
    Sums shared{0, 0};
    i64 first = sharing ? min(channel, c - 1) / sharing * sharing : 0;
    for (i64 part = team.lane; part < sharing * count; part += team.size) {
        double factor = weight ? weight[first + part / count] : 1;
        Sums term = parts[first * count + part];
        shared.plain += factor * term.plain, shared.product += factor * term.product;
    }
    shared = {team.reduce(shared.plain, Plus()), team.reduce(shared.product, Plus())};
    if (channel >= c || team.lane > 0) return;
    double scale = 1 / sqrt(variance[channel] + eps), gain = weight ? scale * weight[channel] : scale;
    if (dweight) dweight[channel] = W(sums.product * scale);
    if (dbias) dbias[channel] = W(sums.plain);
    double pull = -scale / (values * sharing);
    W slope = W(pull * scale * scale * shared.product), offset = W(pull * shared.plain);
    lines[channel] = sharing ? Line<W>{mean[channel], slope, W(gain), offset} : Line<W>{0, W(gain), 0, 0};
}

// A thread for each pack of the whole array, which may straddle channels. `line_of(channel)` gives a `Line`.
template <class T, class F>
DEVICE void apply_lines(T* out, const T* x, const T* dy, i64 count, Size c, Size l, F line_of) {
    using W = Wide<T>;
    constexpr int N = PACK<T>;
    i64 at = thread_index() * N;
    if (at >= count) return;
    Pack<T, N> pack = load_some<N>(x + at, count - at), gradient = dy ? load_some<N>(dy + at, count - at) : pack;
    i64 plane = l.wide_quotient(at);
    u32 left = u32((plane + 1) * l.value - at), channel = u32(plane - c.wide_quotient(plane) * c.value);
    Line<W> line = line_of(channel);
#pragma unroll
    for (int i = 0; i < N; i++, left--) {
        if (left == 0) left = l.value, channel = channel + 1 == c.value ? 0 : channel + 1, line = line_of(channel);
        W offset = dy ? widen(gradient[i]) * line.gain + line.offset : line.offset;
        pack[i] = narrow<T>((widen(pack[i]) - line.shift) * line.slope + offset);
    }
    store_some(out + at, count - at, pack);
}

template <class T>
__global__ void __launch_bounds__(256)
    channel_norm(T* y, const T* x, const Wide<T>* mean, const Wide<T>* variance, const Wide<T>* weight,
                 const Wide<T>* bias, i64 count, Size c, Size l, double eps) {
    using W = Wide<T>;
    apply_lines<T>(y, x, nullptr, count, c, l, [&](u32 channel) {
        W scale = rsqrt(variance[channel] + W(eps));
        return Line<W>{mean[channel], weight ? weight[channel] * scale : scale, 0, bias ? bias[channel] : W(0)};
    });
}

template <class T>
__global__ void __launch_bounds__(256)
    channel_norm_backward(T* dx, const T* x, const T* dy, const Line<Wide<T>>* lines, i64 count, Size c, Size l) {
    apply_lines<T>(dx, x, dy, count, c, l, [&](u32 channel) { return lines[channel]; });
}
