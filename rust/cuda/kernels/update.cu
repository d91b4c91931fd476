// An optimizer's step for all parameters of one dtype. `Rule` in `rushlight_base` gives the formulas.
#include "numbers.cuh"
#include "walk.cuh"

enum Rule : int { Sgd, Adam, Adamax, Adadelta, Adagrad, RmsProp };

// A running mean's weights. The second is not worked out here, where it would lose digits.
template <class W> struct Decay {
    W keep, take;

    __device__ W mean(W old, W fresh) const { return fma(fresh - old, take, old); }
    __device__ W mean_square(W old, W fresh) const { return fma(fresh * take, fresh, old * keep); }
};

// One parameter. Its numbers are the bits of the working type.
template <class T> struct Job {
    const T* gradient;
    // The parameter, and state that may be absent.
    T* arrays[4];
    i64 n, first_block;
    u64 weight_decay, shrink, rate, eps, first[2], second[2], m_rate, g_rate, root_scale;
    Rule rule;
    // `variant` is Nesterov's momentum or Adam's `adaptive`. `fresh` state is not read.
    int maximize, variant, fresh;
};

constexpr int THREADS = 256, ROUNDS = 4;

template <class T> __global__ void __launch_bounds__(THREADS) update(const Job<T>* __restrict__ jobs, int count) {
    using W = Work<T>;
    constexpr int N = VECTOR<W>;
    int own = 0;
    for (int unknown = count - 1; unknown > 0; unknown /= 2) {
        int step = (unknown + 1) / 2;
        if (jobs[own + step].first_block <= blockIdx.x) own += step;
    }
    const Job<T> job = jobs[own];
    auto number = [](u64 bits) { return from_bits<W>(bits); };
    Decay<W> first = {number(job.first[0]), number(job.first[1])},
             second = {number(job.second[0]), number(job.second[1])};
    W eps = number(job.eps), weight_decay = number(job.weight_decay), g_rate = number(job.g_rate);
    bool has_first = job.arrays[1], has_second = job.arrays[2], has_third = job.arrays[3];

    // Moves the state `s`, `t` and `u` on, and returns what the rate is multiplied by.
    auto direction = [&](W g, W& s, W& t, W& u) -> W {
        switch (job.rule) {
        case Sgd:
            s = job.fresh || !has_first ? g : fma(g, first.take, s * first.keep);
            return job.variant && has_first ? fma(s, first.keep, g) : s;
        case Adam: {
            s = first.mean(s, g), t = second.mean_square(t, g), u = has_third ? maximum(u, t) : t;
            W push = g_rate == 0 ? s * number(job.m_rate) : fma(g, g_rate, s * number(job.m_rate));
            return job.variant ? push / fma(sqrt(u), number(job.root_scale), eps) : push;
        }
        case Adamax: s = first.mean(s, g), t = maximum(t * second.keep, fabs(g) + eps); return s / t;
        case Adadelta: {
            s = first.mean_square(s, g);
            W delta = sqrt((t + eps) / (s + eps)) * g;
            t = first.mean_square(t, delta);
            return delta;
        }
        case Adagrad: s = fma(g, g, s); return g / (sqrt(s) + eps);
        default: {
            s = first.mean_square(s, g), u = first.mean(u, g);
            W delta = g / (sqrt(has_third ? fma(u, -u, s) : s) + eps);
            return t = has_second ? t * second.keep + delta : delta;
        }
        }
    };

    bool aligned = is_aligned<N>(job.gradient);
#pragma unroll
    for (int k = 0; k < 4; k++) aligned &= is_aligned<N>(job.arrays[k]);
    i64 at = ((blockIdx.x - job.first_block) * ROUNDS * THREADS + threadIdx.x) * N;
#pragma unroll 1
    for (int round = 0; round < ROUNDS && at < job.n; round++, at += THREADS * N) {
        int items = (int)min(job.n - at, (i64)N);
        bool whole = aligned && items == N;
        Bundle<T, N> gradient = load_run<N>(job.gradient + at, 1, items, whole), values[4] = {};
#pragma unroll
        for (int k = 0; k < 4; k++)
            if (k == 0 || (job.arrays[k] && !job.fresh)) values[k] = load_run<N>(job.arrays[k] + at, 1, items, whole);
#pragma unroll
        for (int j = 0; j < N; j++) {
            W p = work(values[0].items[j]), g = job.maximize ? -work(gradient.items[j]) : work(gradient.items[j]);
            W s = work(values[1].items[j]), t = work(values[2].items[j]), u = work(values[3].items[j]);
            if (weight_decay != 0) g = fma(p, weight_decay, g);
            values[0].items[j] = convert<T>(fma(direction(g, s, t, u), -number(job.rate), p * number(job.shrink)));
            values[1].items[j] = convert<T>(s), values[2].items[j] = convert<T>(t), values[3].items[j] = convert<T>(u);
        }
#pragma unroll
        for (int k = 0; k < 4; k++)
            if (job.arrays[k]) store_run(job.arrays[k] + at, 1, items, whole, values[k]);
    }
}
