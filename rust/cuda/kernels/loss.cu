// The negative log-likelihood. Only one value of each row counts, so sums can afford float64.
#include "teams.cuh"

enum Reduction { NONE, MEAN, SUM };

struct Targets {
    const i64* classes;
    Faults* faults;
    i64 samples, class_count, inner, ignored;

    // Where a sample's class lies in `[n, class_count, inner]`.
    DEVICE i64 place(i64 sample, i64 target) const {
        i64 outer = inner == 1 ? sample : sample / inner;
        return sample + (outer * (class_count - 1) + target) * inner;
    }

    // A sample's class, or -1 if it does not count.
    DEVICE i64 of(i64 sample) const {
        i64 target = classes[sample];
        if (target == ignored) return -1;
        if (u64(target) < u64(class_count)) return target;
        report(faults, BAD_TARGET, target, class_count);
        return -1;
    }
};

struct Totals {
    double loss, weight;
};

DEVICE Totals block_totals(Totals own) {
    return block_reduce(own, [](Totals a, Totals b) { return Totals{a.loss + b.loss, a.weight + b.weight}; });
}

template <class T> DEVICE void finish(T* loss, Wide<T>* total_weight, Totals totals, int reduction) {
    if (reduction != NONE) *loss = narrow<T>(Wide<T>(reduction == MEAN ? totals.loss / totals.weight : totals.loss));
    *total_weight = Wide<T>(totals.weight);
}

// A single block finishes the sums itself. Otherwise each leaves its own in `parts`.
template <class T>
__global__ void __launch_bounds__(512) nll_loss(T* loss, Wide<T>* total_weight, Totals* parts, const T* x,
                                                const T* weights, Targets targets, int reduction) {
    using W = Wide<T>;
    Totals own{0, 0};
    for (i64 sample = thread_index(); sample < targets.samples; sample += thread_count()) {
        i64 target = targets.of(sample);
        W weight = target < 0 ? W(0) : weights ? widen(weights[target]) : W(1);
        W value = target < 0 ? W(0) : -widen(x[targets.place(sample, target)]) * weight;
        if (reduction == NONE) loss[sample] = narrow<T>(value);
        own.loss += value, own.weight += weight;
    }
    own = block_totals(own);
    if (threadIdx.x > 0) return;
    if (gridDim.x == 1) finish(loss, total_weight, own, reduction);
    else parts[blockIdx.x] = own;
}

// One block, with at least a thread for each part.
template <class T>
__global__ void __launch_bounds__(512)
    nll_loss_total(T* loss, Wide<T>* total_weight, const Totals* parts, u32 count, int reduction) {
    Totals totals = block_totals(threadIdx.x < count ? parts[threadIdx.x] : Totals{0, 0});
    if (threadIdx.x == 0) finish(loss, total_weight, totals, reduction);
}

// `dx` arrives as zeros.
template <class T>
__global__ void __launch_bounds__(256) nll_loss_backward(T* dx, const T* dloss, const T* weights,
                                                         const Wide<T>* total_weight, Targets targets, int reduction) {
    for (i64 sample = thread_index(); sample < targets.samples; sample += thread_count()) {
        i64 target = targets.of(sample);
        if (target < 0) continue;
        Wide<T> gradient = -widen(dloss[reduction == NONE ? sample : 0]);
        if (reduction == MEAN) gradient /= *total_weight;
        dx[targets.place(sample, target)] = narrow<T>(weights ? gradient * widen(weights[target]) : gradient);
    }
}
