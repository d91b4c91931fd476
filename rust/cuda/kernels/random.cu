// Random numbers from Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A value depends on the launch's key and
// on its own position alone.
#include "numbers.cuh"
#include "walk.cuh"

// The numbers of one counter, which is `(number, 0), (number, 1), ..`.
struct Philox {
    u64 key, number;
    u32 drawn;

    DEVICE Bundle<u32, 4> next() {
        u32 a = (u32)number, b = (u32)(number >> 32), c = drawn++, d = 0, low = (u32)key, high = (u32)(key >> 32);
#pragma unroll
        for (int round = 0; round < 10; round++, low += 0x9e3779b9u, high += 0xbb67ae85u) {
            u64 first = (u64)a * 0xd2511f53u, second = (u64)c * 0xcd9e8d57u;
            a = (u32)(second >> 32) ^ b ^ low, b = (u32)second;
            c = (u32)(first >> 32) ^ d ^ high, d = (u32)first;
        }
        return {{a, b, c, d}};
    }

    DEVICE void fill(u64 (&bits)[2]) {
        Bundle<u32, 4> block = next();
        bits[0] = (u64)block.words[0] << 32 | block.words[1], bits[1] = (u64)block.words[2] << 32 | block.words[3];
    }

    // Numbers in `[0, 1)`, with as many bits as their type holds.
    DEVICE void fill(float (&fractions)[4]) {
        Bundle<u32, 4> block = next();
#pragma unroll
        for (int j = 0; j < 4; j++) fractions[j] = (block.words[j] >> 8) * 0x1p-24f;
    }

    DEVICE void fill(double (&fractions)[2]) {
        u64 bits[2];
        fill(bits);
#pragma unroll
        for (int j = 0; j < 2; j++) fractions[j] = (bits[j] >> 11) * 0x1p-53;
    }
};

// Box and Muller's method, from two fractions to two normal numbers.
template <class W> DEVICE void box_muller(W& first, W& second) {
    W radius = sqrt(-2 * log(1 - first)), sine, cosine;
    sincospi(2 * second, &sine, &cosine);
    first = radius * cosine, second = radius * sine;
}

// A distribution turns a run of fractions into its values, given its two numbers, or the run's parameters.
#define DISTRIBUTION(Name) \
    struct Name { \
        template <class T, class W, int N> static __device__ void shape(W (&)[N], W, W, const Bundle<T, N>&, Faults*); \
    }; \
    template <class T, class W, int N> \
    DEVICE void Name::shape(W (&values)[N], W a, W b, const Bundle<T, N>& parameters, Faults* faults)

// What would round up to the end `b` in the output starts again at `a`.
DISTRIBUTION(Uniform) {
#pragma unroll
    for (int j = 0; j < N; j++) {
        W value = fma(values[j], b - a, a);
        values[j] = work(convert<T>(value)) == work(convert<T>(b)) ? a : value;
    }
}

DISTRIBUTION(Normal) {
#pragma unroll
    for (int j = 0; j < N; j += 2) box_muller(values[j], values[j + 1]);
#pragma unroll
    for (int j = 0; j < N; j++) values[j] = fma(values[j], b, a);
}

// `a` is the mean. Half a step keeps a fraction from 0, whose variate would have no logarithm.
DISTRIBUTION(Exponential) {
#pragma unroll
    for (int j = 0; j < N; j++) values[j] = -a * log1p(-fmax(values[j], W(sizeof(W) == 4 ? 0x1p-25 : 0x1p-54)));
}

DISTRIBUTION(Bernoulli) {
#pragma unroll
    for (int j = 0; j < N; j++) {
        W chance = work(parameters.items[j]);
        if (!(chance >= 0 && chance <= 1)) report(faults, BAD_CHANCE, __double_as_longlong(chance));
        values[j] = values[j] < chance;
    }
}

// The output's elements are `step` apart.
template <class T, class Distribution>
__global__ void draw(T* y, const T* parameter, i64 n, i64 step, u64 key, u64 a, u64 b, Faults* faults) {
    using W = Work<T>;
    constexpr int N = VECTOR<W>;
    i64 first = thread_index() * N;
    if (first >= n) return;
    int count = (int)min(n - first, (i64)N);
    Bundle<T, N> items = {};
    if (parameter) items = load_run<N>(parameter + first, 1, count, count == N && is_aligned<N>(parameter));
    W values[N];
    Philox{key, (u64)thread_index(), 0}.fill(values);
    Distribution::shape(values, from_bits<W>(a), from_bits<W>(b), items, faults);
#pragma unroll
    for (int j = 0; j < N; j++) items.items[j] = convert<T>(values[j]);
    store_run(y + first * step, step, count, count == N && is_aligned<N>(y), items);
}

// `low` plus one of `count` whole numbers, where 0 stands for 2^64.
template <class T> __global__ void draw_integers(T* y, i64 n, i64 step, u64 key, u64 low, u64 count) {
    i64 first = thread_index() * 2;
    if (first >= n) return;
    Philox philox = {key, (u64)thread_index(), 0};
    u64 bits[2], finer[2] = {};
    philox.fill(bits);
    // A fraction of 64 bits would favour some of very many numbers, so those get 128.
    if (count >> 32) philox.fill(finer);
#pragma unroll
    for (int j = 0; j < 2; j++) {
        u64 rest = bits[j] * count, carry = rest + __umul64hi(finer[j], count) < rest;
        if (first + j < n)
            y[(first + j) * step] = convert<T>((i64)(low + (count ? __umul64hi(bits[j], count) + carry : bits[j])));
    }
}

// Marsaglia and Tsang's method.
struct Gamma {
    static __device__ double draw(Philox philox, double shape, double least, Faults*) {
        if (!(shape >= 0)) return not_a_number<double>();
        if (shape == 0 || isinf(shape)) return fmax(shape, least);
        double center = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, normal[2], tests[2];
        while (true) {
            philox.fill(normal);
            philox.fill(tests);
            box_muller(normal[0], normal[1]);
            double z = normal[0], root = 1 + z / sqrt(9 * center), cube = root * root * root, test = 1 - tests[0];
            if (root > 0 &&
                (test < 1 - 0.0331 * z * z * z * z || log(test) < 0.5 * z * z + center * (1 - cube + log(cube))))
                return fmax(center * cube * (shape < 1 ? exp(log(1 - tests[1]) / shape) : 1), least);
        }
    }
};

// Counts arrivals for a low rate, and uses Hörmann's transformed rejection for a high one.
struct Poisson {
    static __device__ double draw(Philox philox, double rate, double, Faults* faults) {
        if (!(rate >= 0)) {
            report(faults, BAD_RATE, __double_as_longlong(rate));
            return 0;
        }
        if (rate == 0 || isinf(rate)) return rate;
        double pair[2];
        if (rate < 10) {
            double threshold = exp(-rate), product = 1;
            for (int count = 0;; count += 2) {
                philox.fill(pair);
                if ((product *= pair[0]) <= threshold) return count;
                if ((product *= pair[1]) <= threshold) return count + 1;
            }
        }
        double b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
        double hat = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
        while (true) {
            philox.fill(pair);
            double u = pair[0] - 0.5, v = pair[1], margin = 0.5 - fabs(u),
                   count = floor((2 * a / margin + b) * u + rate + 0.43);
            if (margin >= 0.07 && v <= squeeze) return count;
            if (count >= 0 && (margin >= 0.013 || v <= margin) &&
                log(v * hat / (a / (margin * margin) + b)) <= count * log(rate) - rate - lgamma(count + 1))
                return count;
        }
    }
};

// Distributions that are drawn by rejection, in float64. A variate that underflows to 0 would have no logarithm, so
// a gamma variate is at least the working type's smallest normal number.
template <class T, class Distribution>
__global__ void draw_singly(T* y, const T* parameter, i64 n, i64 step, u64 key, Faults* faults) {
    i64 i = thread_index();
    if (i >= n) return;
    double least = sizeof(T) == 8 ? 0x1p-1022 : 0x1p-126;
    y[i * step] = convert<T>(Distribution::draw(Philox{key, (u64)i, 0}, work(parameter[i]), least, faults));
}
