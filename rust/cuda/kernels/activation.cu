// The activations that have settings. They are bound by memory, so one instance serves them all.
#include "functions.cuh"
#include "walk.cuh"

// In the order of `Activation` in `families/activation.rs`.
enum Kind { HARDSIGMOID, HARDSWISH, ELU, SOFTPLUS, MISH, HUBER, THRESHOLD, SHRINK, NAN_TO_NUM, FRACTION };

// `x` held to the limit on either side. NaN passes.
template <class W> DEVICE W within(W x, W limit) { return x < -limit ? -limit : x > limit ? limit : x; }
template <class W> DEVICE W ramp(W x) { return (within(x, W(3)) + 3) / 6; }

// tanh(softplus(x)), which is 1 in every dtype from 40 on.
template <class W> DEVICE W mish_gate(W x) {
    W power = exp(x > 40 ? W(40) : x), n = power * (power + 2);
    return n / (n + 2);
}

template <class W> __device__ __noinline__ W value(int kind, W x, W a, W b, W c) {
    switch (kind) {
    case HARDSIGMOID: return ramp(x);
    case HARDSWISH: return x * ramp(x);
    case ELU: return x > 0 ? x * a : expm1(x * c) * b;
    case SOFTPLUS: return x * a > b ? x : ((x * a > 0 ? x * a : 0) + log1p(exp(-fabs(x * a)))) / a;
    case MISH: return x * mish_gate(x);
    case THRESHOLD: return x <= a ? b : x;
    case SHRINK: return fabs(x) <= a ? 0 : x - copysign(b, x);
    case NAN_TO_NUM: return fabs(x) < infinity<W>() ? x : x != x ? a : x > 0 ? b : c;
    case FRACTION: return x - trunc(x);
    default: return within(x, a) * (x - within(x, a) / 2) * b;
    }
}

template <class W> __device__ __noinline__ W gradient(int kind, W dy, W x, W a, W b, W c) {
    switch (kind) {
    case HARDSIGMOID: return fabs(x) < 3 ? dy / 6 : 0;
    case HARDSWISH: return x <= -3 ? 0 : dy * (ramp(x) + (fabs(x) < 3 ? x / 6 : 0));
    case ELU: return dy * (x > 0 ? a : exp(x * c) * b * c);
    case SOFTPLUS: return x * a > b ? dy : dy * sigmoid(x * a);
    case MISH: {
        W gate = mish_gate(x);
        return dy * (gate + x * sigmoid(x) * (1 - gate * gate));
    }
    case THRESHOLD: return x <= a ? 0 : dy;
    case SHRINK: return fabs(x) <= a ? 0 : dy;
    case NAN_TO_NUM: return dy * W(fabs(x) < infinity<W>());
    case FRACTION: return dy;
    default: return dy * within(x, a) * b;
    }
}

// The value, or if there is a `dy` the gradient.
template <class T>
__global__ void activate(T* y, const T* x, const T* dy, int kind, double a, double b, double c, Rows<3> rows) {
    using W = Work<T>;
    constexpr int N = VECTOR<T>;
    if (thread_index() >= rows.total) return;
    Run<3> run = rows.template locate<N>(thread_index());
    Bundle<T, N> values = load_run<N>(x, rows, run, 1), grads = {};
    if (dy) grads = load_run<N>(dy, rows, run, 2);
#pragma unroll
    for (int j = 0; j < N; j++) {
        W at = work(values.items[j]);
        values.items[j] = convert<T>(dy ? gradient<W>(kind, work(grads.items[j]), at, a, b, c) : value<W>(kind, at, a, b, c));
    }
    store_run(y, rows, run, 0, values);
}
