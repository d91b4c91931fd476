// Layers with integer weights, which are widened as they are read. `base/src/primitive/quantized.rs` has their layout.
#include "common.cuh"

constexpr int PANEL = 16, GROUP = 32, LINE = 4 * PANEL;
// The rows of the input that a block multiplies at once.
constexpr int ROWS = 4;

struct Matrix {
    const u8* values;
    const i8* multipliers;
    const float* scales;
    i64 outputs, blocks, bits;

    DEVICE float multiplier(i64 output, i64 block) const {
        return multipliers ? multipliers[(output / PANEL * blocks + block) * PANEL + output % PANEL] : 1;
    }

    // The four integers of a step, each too large by half its range, from the lowest byte up.
    DEVICE u32 step(i64 output, i64 block, int index) const {
        const u8* at = values + ((output / PANEL * blocks + block) * bits + index * bits / 8) * LINE + output % PANEL * 4;
        u32 word = (u64)values % 4 == 0 ? *(const u32*)at : at[0] | at[1] << 8 | at[2] << 16 | u32(at[3]) << 24;
        return bits == 8 ? word : word >> (index % 2 * 4) & 0x0f0f0f0fu;
    }

    DEVICE float integer(u32 word, int term) const { return float(int(word >> (8 * term) & 255) - (1 << (bits - 1))); }
};

// A thread has one step of a row.
template <class T>
__global__ void dequantize(T* y, Matrix matrix, const i64* index, i64 rows, i64 length, Faults* faults) {
    i64 steps = (length + 3) / 4;
    for (i64 i = thread_index(); i < rows * steps; i += thread_count()) {
        i64 row = i / steps, first = (i - row * steps) * 4, output = index ? index[row] : row;
        if ((u64)output >= (u64)matrix.outputs) {
            report(faults, BAD_INDEX, output, matrix.outputs, 0);
            continue;
        }
        u32 word = matrix.step(output, first / GROUP, first % GROUP / 4);
        float scale = matrix.multiplier(output, first / GROUP) * matrix.scales[output];
        for (int term = 0; term < 4 && first + term < length; term++) {
            y[row * length + first + term] = narrow<T>(matrix.integer(word, term) * scale);
        }
    }
}

// A block of `PANEL` by `PANEL` threads has a panel for `ROWS` rows. Neighbouring threads have neighbouring outputs.
template <class T>
__global__ void quantized_linear(T* y, const T* x, Matrix matrix, const float* bias, i64 rows, i64 length) {
    __shared__ float parts[ROWS][PANEL][PANEL];
    int lane = threadIdx.x % PANEL, part = threadIdx.x / PANEL;
    i64 panels = (matrix.outputs + PANEL - 1) / PANEL, top = blockIdx.x / panels * ROWS;
    i64 output = blockIdx.x % panels * PANEL + lane;
    float totals[ROWS] = {};
    for (i64 block = part; block < matrix.blocks; block += PANEL) {
        float multiplier = matrix.multiplier(output, block);
#pragma unroll 2
        for (int step = 0; step < GROUP / 4; step++) {
            u32 word = matrix.step(output, block, step);
#pragma unroll
            for (int term = 0; term < 4; term++) {
                i64 at = block * GROUP + step * 4 + term;
                float weight = matrix.integer(word, term) * multiplier;
#pragma unroll
                for (int row = 0; row < ROWS; row++) {
                    if (at < length && top + row < rows) totals[row] += widen(x[(top + row) * length + at]) * weight;
                }
            }
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) parts[row][part][lane] = totals[row];
    __syncthreads();
    if (part >= ROWS || top + part >= rows || output >= matrix.outputs) return;
    float total = 0;
    for (int other = 0; other < PANEL; other++) total += parts[part][other][lane];
    y[(top + part) * matrix.outputs + output] = narrow<T>(total * matrix.scales[output] + (bias ? bias[output] : 0.f));
}

// The values that a convolution's input stands for once it is rounded to bytes. One that is not finite becomes NaN.
template <class T> __global__ void round_input(T* y, const T* x, const float* scale, const u8* zero_point, i64 n) {
    float step = *scale, zero = *zero_point;
    for (i64 i = thread_index(); i < n; i += thread_count()) {
        float value = widen(x[i]), byte = fminf(fmaxf(rintf(value / step) + zero, 0.f), 255.f);
        y[i] = narrow<T>((byte - zero) * step + (value - value));
    }
}

// Of the `n` weights, `each` in a row share a scale.
template <class T> __global__ void widen_filters(T* y, const i8* weight, const float* scales, i64 n, i64 each) {
    for (i64 i = thread_index(); i < n; i += thread_count()) y[i] = narrow<T>(weight[i] * scales[i / each]);
}
