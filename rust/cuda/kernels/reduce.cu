// Reductions. The order in which elements are merged depends on shapes and strides alone.
#include "numbers.cuh"
#include "walk.cuh"

// A fold has a `Total`, which takes elements in rising position, and merges with others in any order.
template <class T> struct Arithmetic {
    using Total = Choose<is_float<T>, Work<T>, i64>;
    using Out = Choose<is_float<T>, T, i64>;
    double divisor;
    int largest;

    __device__ Out finish(Total total) const {
        if constexpr (is_float<T>) total /= (Total)divisor;
        return convert<Out>(total);
    }
};

template <class T> struct Sum : Arithmetic<T> {
    using Total = typename Arithmetic<T>::Total;
    __device__ Total identity() const { return 0; }
    __device__ Total merge(Total a, Total b) const { return add(a, b); }
    __device__ Total take(Total total, T x, i64) const { return merge(total, work(x)); }
};

template <class T> struct Squares : Sum<T> {
    __device__ Work<T> take(Work<T> total, T x, i64) const { return total + work(x) * work(x); }
};

template <class T> struct Numbers : Sum<T> {
    __device__ Work<T> take(Work<T> total, T x, i64) const { return work(x) == work(x) ? total + work(x) : total; }
};

template <class T> struct Product : Arithmetic<T> {
    using Total = typename Arithmetic<T>::Total;
    __device__ Total identity() const { return 1; }
    __device__ Total merge(Total a, Total b) const { return multiply(a, b); }
    __device__ Total take(Total total, T x, i64) const { return merge(total, work(x)); }
};

template <class T> struct Extreme {
    using Total = Work<T>;
    using Out = T;
    double divisor;
    int largest;

    __device__ Total identity() const { return largest ? lowest_value<Total>() : highest_value<Total>(); }
    __device__ Total merge(Total a, Total b) const { return largest ? maximum(a, b) : minimum(a, b); }
    __device__ Total take(Total total, T x, i64) const { return merge(total, work(x)); }
    __device__ Out finish(Total total) const { return convert<T>(total); }
};

// If no key is above the identity's then all are equal, and its position 0 is the right one.
template <class T> struct Position {
    using Total = Ranked<Unsigned<Work<T>>>;
    using Out = i64;
    double divisor;
    int largest;

    __device__ Total identity() const { return {0, 0}; }
    __device__ Total merge(Total a, Total b) const {
        return b.key > a.key || (b.key == a.key && b.position < a.position) ? b : a;
    }
    __device__ Total take(Total total, T x, i64 position) const {
        auto key = winning_key(work(x), largest);
        return key > total.key ? Total{key, position} : total;
    }
    __device__ Out finish(Total total) const { return total.position; }
};

// A thread reads runs of N elements along `x`'s innermost axis. If that axis is reduced, a run belongs to one output,
// and otherwise to N neighbouring ones. Either way those outputs are a group, which `lanes` threads of a block share,
// in each of `gridDim.y` blocks.
struct Plan {
    // Offsets in `x` and `y`, and in `x`. The one without the innermost axis has rows of one element.
    Rows<2> kept;
    Rows<1> reduced;
    int along, lanes;
    // Whether this launch merges the parts that the one before left, as `[output][part]`.
    int merges_parts;
};

constexpr int THREADS = 256;

template <class T, template <class> class Op>
__global__ void reduce(void* y, const T* x, void* partial, Op<T> fold, Plan plan) {
    using Total = typename Op<T>::Total;
    constexpr int N = sizeof(T) == 8 ? 2 : sizeof(T) == 4 ? 4 : 8;
    __shared__ Total exchange[THREADS];
    Total* parts = static_cast<Total*>(partial);

    // Neighbouring threads read neighbouring runs. So a group's lanes are `spacing` threads apart.
    int groups = blockDim.x / plan.lanes, spacing = plan.along ? 1 : groups;
    int lane = threadIdx.x / spacing % plan.lanes;
    u64 group = (u64)blockIdx.x * groups + (plan.along ? threadIdx.x / plan.lanes : threadIdx.x % groups);
    bool active = group < (u64)plan.kept.total;
    Run<2> outputs = plan.kept.template locate<N>(active ? group : 0);
    u64 steps = active ? plan.reduced.total : 0, stride = (u64)gridDim.y * plan.lanes;

    Total totals[N];
#pragma unroll
    for (int j = 0; j < N; j++) totals[j] = fold.identity();
    if (plan.merges_parts) {
        for (u64 part = lane; part < steps; part += stride)
            totals[0] = fold.merge(totals[0], parts[group * steps + part]);
    } else {
        i64 step = plan.along ? plan.reduced.steps[0] : plan.kept.steps[0];
        auto read = [&](u64 index, int& count) {
            Run<1> run = plan.reduced.template locate<N>(index);
            count = plan.along ? run.count : outputs.count;
            return load_run<N>(x + outputs.offsets[0] + run.offsets[0], step, count,
                               plan.along ? run.whole : outputs.whole);
        };
        auto take = [&](const Bundle<T, N>& values, u64 index, int count) {
#pragma unroll
            for (int j = 0; j < N; j++)
                if (j < count) totals[j] = fold.take(totals[j], values.items[j], plan.along ? index * N + j : index);
        };
        // Two loads are under way at a time.
#pragma unroll 1
        for (u64 index = (u64)blockIdx.y * plan.lanes + lane; index < steps; index += 2 * stride) {
            int count, next_count = 0;
            Bundle<T, N> values = read(index, count), next = {};
            if (index + stride < steps) next = read(index + stride, next_count);
            take(values, index, count);
            take(next, index + stride, next_count);
        }
        if (plan.along) {
#pragma unroll
            for (int j = 1; j < N; j++) totals[0] = fold.merge(totals[0], totals[j]);
        }
    }

#pragma unroll 1
    for (int j = 0; j < (plan.along ? 1 : N); j++) {
        Total total = totals[0];
        // Shifting keeps the totals in registers, which an index that varies would not.
#pragma unroll
        for (int k = 1; k < N; k++) totals[k - 1] = totals[k];

        // First within each warp, and then the first warp of a group takes the others' totals.
        int span = plan.lanes * spacing;
        for (int distance = min(span, 32) / 2; distance >= spacing; distance /= 2)
            total = fold.merge(total, shuffle_xor(total, distance));
        int far = max(spacing, 32);
        if (span > far) {
            exchange[threadIdx.x] = total;
            __syncthreads();
            if (lane == 0)
                for (int other = far; other < span; other += far)
                    total = fold.merge(total, exchange[threadIdx.x + other]);
            if (!plan.along) __syncthreads();
        }
        if (!active || lane != 0 || j >= outputs.count) continue;
        i64 at = outputs.offsets[1] + j * plan.kept.steps[1];
        if (gridDim.y > 1) parts[at * gridDim.y + blockIdx.y] = total;
        else static_cast<typename Op<T>::Out*>(y)[at] = fold.finish(total);
    }
}
