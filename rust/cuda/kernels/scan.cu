// Running totals and running extremes.
#include "numbers.cuh"
#include "walk.cuh"

// A scan has a `State`, and `merge(earlier, later)`, which is associative.
template <class T> struct Sum {
    using State = Choose<is_float<T>, double, i64>;
    using Out = T;
    static __device__ State identity() { return 0; }
    static __device__ State lift(T x, i64, int) { return work(x); }
    static __device__ State merge(State a, State b) { return add(a, b); }
    static __device__ Out finish(State state) { return convert<T>(state); }
};

// The exponent stands apart. Otherwise a later stretch could overflow by itself, and turn an earlier 0 into NaN.
template <class T> struct Product {
    struct State {
        double fraction;
        i64 exponent;
    };
    using Out = T;
    static __device__ State normalised(double value, i64 exponent) {
        int more = 0;
        if (isfinite(value)) value = frexp(value, &more);
        return {value, exponent + more};
    }
    static __device__ State identity() { return {1, 0}; }
    static __device__ State lift(T x, i64, int) { return normalised(work(x), 0); }
    static __device__ State merge(State a, State b) {
        return normalised(a.fraction * b.fraction, a.exponent + b.exponent);
    }
    static __device__ Out finish(State state) {
        return convert<T>(ldexp(state.fraction, (int)max(min(state.exponent, (i64)4096), (i64)-4096)));
    }
};

template <> struct Product<i64> : Sum<i64> {
    static __device__ State identity() { return 1; }
    static __device__ State merge(State a, State b) { return multiply(a, b); }
};

template <class T> struct LogSumExp : Sum<T> {
    static __device__ double identity() { return -infinity<double>(); }
    static __device__ __noinline__ double merge(double a, double b) {
        return a == b && isinf(a) ? a : fmax(a, b) + log1p(exp(-fabs(a - b)));
    }
};

template <class T> struct Position {
    using State = Ranked<Unsigned<Work<T>>>;
    using Out = i64;
    static __device__ State identity() { return {0, 0}; }
    static __device__ State lift(T x, i64 position, int largest) { return {winning_key(work(x), largest), position}; }
    static __device__ State merge(State a, State b) { return b.key >= a.key ? b : a; }
    static __device__ Out finish(State state) { return state.position; }
};

// Passes a state between lanes, word by word.
template <class State, class Shuffle> DEVICE State shuffle_words(State state, Shuffle shuffle) {
    Bundle<State, 1> both;
    both.items[0] = state;
#pragma unroll
    for (int i = 0; i < (int)sizeof(State) / 4; i++) both.words[i] = shuffle(both.words[i]);
    return both.items[0];
}

// An array `[outer, n, inner]`, whose lines are cut into segments. `lanes` threads of a warp share a segment.
struct Lines {
    i64 n, length, tasks;
    Divisor inner, segments;
    int lanes;
};

// Long lines take three launches. `totals` is `[outer, segments, inner]`.
enum Phase : int {
    // Stores each segment's total.
    Totals,
    // Scans `totals` in place. Its lines are the launch's.
    Carries,
    // Scans each segment, starting from the total of those before it.
    Results,
};

template <class T, template <class> class Op>
__global__ void __launch_bounds__(128) scan(void* y, const T* x, void* totals, Phase phase, int largest, Lines lines) {
    using Scan = Op<T>;
    using State = typename Scan::State;
    constexpr int ITEMS = 4;
    State* states = static_cast<State*>(totals);
    int lanes = lines.lanes, lane = threadIdx.x & (lanes - 1);
    u64 task = thread_index() >> (__ffs(lanes) - 1), slab = lines.inner.quotient(task),
        outer = lines.segments.quotient(slab);
    i64 inner = lines.inner.size, segment = slab - outer * lines.segments.size, start = segment * lines.length;
    i64 origin = outer * lines.n * inner + (task - slab * inner);
    // Threads without a task go through the loop too, since shuffles need the whole warp.
    bool active = task < (u64)lines.tasks;
    i64 end = active ? lines.n : 0;

    State carry = active && phase == Results && segment > 0 ? states[task - inner] : Scan::identity();
    for (i64 round = start; round < start + lines.length; round += lanes * ITEMS) {
        i64 first = round + lane * ITEMS;
        State items[ITEMS];
        if (phase == Carries) {
#pragma unroll
            for (int j = 0; j < ITEMS; j++)
                items[j] = first + j < end ? states[origin + (first + j) * inner] : Scan::identity();
        } else {
            // What lies past the end reaches no result.
            Bundle<T, ITEMS> values = {};
            const T* from = x + origin + first * inner;
            if (first < end)
                values = load_run<ITEMS>(from, inner, (int)min(end - first, (i64)ITEMS),
                                         first + ITEMS <= end && is_aligned<ITEMS>(from));
#pragma unroll
            for (int j = 0; j < ITEMS; j++) items[j] = Scan::lift(values.items[j], first + j, largest);
        }
        if (lane == 0) items[0] = Scan::merge(carry, items[0]);
#pragma unroll
        for (int j = 1; j < ITEMS; j++) items[j] = Scan::merge(items[j - 1], items[j]);

        carry = items[ITEMS - 1];
        if (lanes > 1) {
            auto from_below = [=](State state, int distance) {
                return shuffle_words(state, [=](u32 word) { return __shfl_up_sync(ALL_LANES, word, distance, lanes); });
            };
            for (int distance = 1; distance < lanes; distance *= 2) {
                State earlier = from_below(carry, distance);
                if (lane >= distance) carry = Scan::merge(earlier, carry);
            }
            State before = from_below(carry, 1);
            if (lane > 0 && phase != Totals) {
#pragma unroll
                for (int j = 0; j < ITEMS; j++) items[j] = Scan::merge(before, items[j]);
            }
            carry = shuffle_words(carry, [=](u32 word) { return __shfl_sync(ALL_LANES, word, lanes - 1, lanes); });
        }

        if (phase == Carries) {
#pragma unroll
            for (int j = 0; j < ITEMS; j++)
                if (first + j < end) states[origin + (first + j) * inner] = items[j];
        } else if (phase == Results && first < end) {
            Bundle<typename Scan::Out, ITEMS> results;
#pragma unroll
            for (int j = 0; j < ITEMS; j++) results.items[j] = Scan::finish(items[j]);
            auto* to = static_cast<typename Scan::Out*>(y) + origin + first * inner;
            store_run(to, inner, (int)min(end - first, (i64)ITEMS), first + ITEMS <= end && is_aligned<ITEMS>(to),
                      results);
        }
    }
    if (active && phase == Totals && lane == 0) states[task] = carry;
}
