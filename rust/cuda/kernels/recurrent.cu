// One step of a recurrent cell, and its gradient, with a thread for each hidden unit of each sequence.
//
// A row's reserve holds, in runs of `size`: the output of a plain cell; the GRU's reset, update and new gates and the
// hidden share of the new gate; the LSTM's four gates, the cell state it started from, and the tanh of its new one.
#include "size.cuh"

enum Cell { TANH, RELU, GRU, LSTM };

DEVICE int gates_of(int cell) { return cell == LSTM ? 4 : cell == GRU ? 3 : 1; }
DEVICE int runs_of(int cell) { return cell == LSTM ? 6 : cell == GRU ? 4 : 1; }
template <class W> DEVICE W logistic(W x) { return 1 / (1 + exp(-x)); }

template <class T> struct Forward {
    T *y, *state, *previous, *reserve;
    Wide<T>* cell_state;
    const T *projected, *bias;
    int cell, size;

    // `share` is the sequence's product of state and weights, if there are weights.
    DEVICE T step(i64 row, i64 sequence, int unit, const Wide<T>* share) const {
        using W = Wide<T>;
        auto input = [&](int gate) { return widen(projected[(row * gates_of(cell) + gate) * size + unit]); };
        auto hidden = [&](int gate) {
            return (share ? share[gate * size + unit] : W(0)) + (bias ? widen(bias[gate * size + unit]) : W(0));
        };
        auto keep = [&](int run, W value) {
            if (reserve) reserve[(row * runs_of(cell) + run) * size + unit] = narrow<T>(value);
            return value;
        };
        i64 at = sequence * size + unit;
        T before = state[at];
        W first = input(0) + hidden(0), output;
        if (cell == LSTM) {
            W second = input(1) + hidden(1), third = input(2) + hidden(2), fourth = input(3) + hidden(3);
            W old = cell_state[at], admit = keep(0, logistic(first)), forget = keep(1, logistic(second));
            W memory = forget * keep(4, old) + admit * keep(2, tanh(third));
            cell_state[at] = memory;
            output = keep(3, logistic(fourth)) * keep(5, tanh(memory));
        } else if (cell == GRU) {
            W second = input(1) + hidden(1), third = input(2), recalled = hidden(2);
            W fresh = keep(2, tanh(keep(0, logistic(first)) * keep(3, recalled) + third));
            output = (widen(before) - fresh) * keep(1, logistic(second)) + fresh;
        } else {
            output = keep(0, cell == TANH ? tanh(first) : first < 0 ? W(0) : first);
        }
        if (previous) previous[row * size + unit] = before;
        return y[row * size + unit] = state[at] = narrow<T>(output);
    }
};

template <class T> struct Backward {
    T *dprojected, *dhidden;
    // That of the new hidden state. A step leaves the part of the old one's that bypasses the weights.
    Wide<T>*dstate, *dcell_state;
    const T *dy, *previous, *reserve;
    int cell, size;

    DEVICE void step(i64 row, i64 sequence, int unit) const {
        using W = Wide<T>;
        auto kept = [&](int run) { return widen(reserve[(row * runs_of(cell) + run) * size + unit]); };
        auto put = [&](T* gates, int gate, W value) {
            gates[(row * gates_of(cell) + gate) * size + unit] = narrow<T>(value);
        };
        i64 at = sequence * size + unit;
        W gradient = dstate[at] + (dy ? widen(dy[row * size + unit]) : W(0)), bypass = 0;
        if (cell == LSTM) {
            W admit = kept(0), forget = kept(1), fresh = kept(2), emit = kept(3), old = kept(4), squashed = kept(5);
            W dmemory = gradient * emit * (1 - squashed * squashed) + dcell_state[at];
            put(dprojected, 0, dmemory * fresh * admit * (1 - admit));
            put(dprojected, 1, dmemory * old * forget * (1 - forget));
            put(dprojected, 2, dmemory * admit * (1 - fresh * fresh));
            put(dprojected, 3, gradient * squashed * emit * (1 - emit));
            dcell_state[at] = dmemory * forget;
        } else if (cell == GRU) {
            W reset = kept(0), update = kept(1), fresh = kept(2);
            W dfresh = gradient * (1 - update) * (1 - fresh * fresh);
            W dreset = dfresh * kept(3) * reset * (1 - reset);
            W dupdate = gradient * (widen(previous[row * size + unit]) - fresh) * update * (1 - update);
            put(dprojected, 0, dreset), put(dprojected, 1, dupdate), put(dprojected, 2, dfresh);
            put(dhidden, 0, dreset), put(dhidden, 1, dupdate), put(dhidden, 2, dfresh * reset);
            bypass = gradient * update;
        } else {
            W output = kept(0);
            put(dprojected, 0, cell == TANH ? gradient * (1 - output * output) : output <= 0 ? W(0) : gradient);
        }
        dstate[at] = bypass;
    }
};

template <class T>
__global__ void __launch_bounds__(256)
    recurrent_step(Forward<T> layer, const Wide<T>* shares, i64 first_row, i64 count, Size size) {
    i64 index = thread_index(), sequence = size.wide_quotient(index);
    if (index >= count) return;
    const Wide<T>* share = shares ? shares + sequence * gates_of(layer.cell) * layer.size : nullptr;
    layer.step(first_row + sequence, sequence, int(index - sequence * layer.size), share);
}

template <class T>
__global__ void __launch_bounds__(256) recurrent_step_backward(Backward<T> layer, i64 first_row, i64 count, Size size) {
    i64 index = thread_index(), sequence = size.wide_quotient(index);
    if (index < count) layer.step(first_row + sequence, sequence, int(index - sequence * layer.size));
}

// A small layer would spend its time on launches, so a block runs one sequence through all its steps, and the weights
// come from the cache. `steps` has each one's first row and number of sequences, in the order of the visits.
struct Step {
    i64 first_row, sequences;
};

// The dot product of `vector`, from `first` to `end`, with one column of a matrix that is `width` wide.
template <class T>
DEVICE Wide<T> dot_column(const Wide<T>* vector, const T* column, int first, int end, int width) {
    Wide<T> sum = 0;
#pragma unroll 8
    for (int at = first; at < end; at++) sum += vector[at] * widen(column[at * width]);
    return sum;
}

// `transposed` is the weights as `[size, gates * size]`. The block has a thread for each of its columns.
template <class T>
__global__ void __launch_bounds__(512)
    recurrent_sequence(Forward<T> layer, const T* __restrict__ transposed, const Step* steps, i64 count) {
    __shared__ Wide<T> state[512], share[512];
    int own = threadIdx.x, size = layer.size, width = gates_of(layer.cell) * size;
    if (own < size) state[own] = widen(layer.state[(i64)blockIdx.x * size + own]);
    for (i64 step = 0; step < count; step++) {
        if (blockIdx.x >= steps[step].sequences) continue;
        __syncthreads();
        if (own < width) share[own] = dot_column(state, transposed + own, 0, size, width);
        __syncthreads();
        if (own < size) state[own] = widen(layer.step(steps[step].first_row + blockIdx.x, blockIdx.x, own, share));
    }
}

// Each thread sends one gate's gradients back to one unit.
template <class T>
__global__ void __launch_bounds__(512)
    recurrent_sequence_backward(Backward<T> layer, const T* __restrict__ weight, const Step* steps, i64 count) {
    __shared__ Wide<T> gradients[512], sent[512];
    int own = threadIdx.x, size = layer.size, width = gates_of(layer.cell) * size, unit = own % size;
    for (i64 step = 0; step < count; step++) {
        if (blockIdx.x >= steps[step].sequences) continue;
        i64 row = steps[step].first_row + blockIdx.x;
        if (own < size) {
            layer.step(row, blockIdx.x, own);
            for (int at = own; at < width; at += size) gradients[at] = widen(layer.dhidden[row * width + at]);
        }
        __syncthreads();
        if (own < width) sent[own] = dot_column(gradients, weight + unit, own - unit, own - unit + size, size);
        __syncthreads();
        if (own < size) {
            Wide<T> sum = 0;
            for (int at = own; at < width; at += size) sum += sent[at];
            layer.dstate[(i64)blockIdx.x * size + own] += sum;
        }
    }
}
