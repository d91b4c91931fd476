// The sums over alignments of connectionist temporal classification.
#include "common.cuh"

DEVICE i64 held(i64 value, i64 most) { return value < 0 ? 0 : value > most ? most : value; }

// A block has one sample, and its threads share the states of each frame.
template <class T>
__global__ void __launch_bounds__(256)
    ctc_paths(T* y, const T* x, const i64* all_states, const i64* all_frames, const i64* label_counts, i64 time,
              i64 batch, i64 classes, i64 width, double impossible, i64 backwards) {
    const T never = T(impossible);
    for (i64 sample = blockIdx.x; sample < batch; sample += gridDim.x) {
        const i64* states = all_states + sample * width;
        i64 frames = held(all_frames[sample], time), used = held(2 * held(label_counts[sample], width) + 1, width);
        for (i64 frame = 0; frame <= time; frame++)
            for (i64 state = threadIdx.x; state < width; state += blockDim.x) {
                bool starts = backwards ? frame == frames && state < used && state + 2 >= used : frame == 0 && state == 0;
                y[(frame * batch + sample) * width + state] = starts ? T(0) : never;
            }
        for (i64 step = 0; step < frames; step++) {
            __syncthreads();
            i64 frame = backwards ? frames - 1 - step : step, way = backwards ? 1 : -1;
            const T* before = y + ((frame + backwards) * batch + sample) * width;
            auto emission = [&](i64 state) {
                T score = u64(states[state]) < u64(classes) ? x[(frame * batch + sample) * classes + states[state]] : never;
                return score < never ? never : score;
            };
            auto from = [&](i64 state) {
                return u64(state) >= u64(used) ? never : backwards ? before[state] + emission(state) : before[state];
            };
            for (i64 state = threadIdx.x; state < used; state += blockDim.x) {
                i64 far = state + 2 * way;
                T a = from(state), b = from(state + way);
                T c = u64(far) < u64(used) && states[far] != states[state] ? from(far) : never;
                T peak = fmax(fmax(a, b), c), sum = log(exp(a - peak) + exp(b - peak) + exp(c - peak)) + peak;
                y[((frame + 1 - backwards) * batch + sample) * width + state] = backwards ? sum : sum + emission(state);
            }
        }
    }
}
